"""Write up an arterial run: the waves as CSV, a figure, and a table in clinical units."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxeit.apps.pulse_findings import findings, needed_sites
from jaxeit.arteries import features
from jaxeit.arteries.augmentation import augmentation_index
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.network import Network, Site, locate_all
from jaxeit.arteries.waveforms import Waveforms
from jaxeit.backend import kinds
from jaxeit.backend.arrays import Numbers
from jaxeit.backend.files import PathLike
from jaxeit.backend.outputs import Outputs, named
from jaxeit.io.records import as_text

FEATURE_SAMPLES = 400  # the fewest in a beat, however few the CSV keeps
WAVES = "pressure", "flow", "area"
SHOWN = 8  # sites in the figure and in the printed table
#: Those that clinicians measure, where a network has them by these names.
LANDMARKS = ("Ascending aorta", "R. carotid", "R. subclavian II", "R. radial", "R. femoral")
NAMED_LANDMARKS = ("aortic_root", "carotid", "brachial", "radial", "finger", "femoral", "ankle")
HEADINGS = (
    ("Systolic", "mmHg", ".1f"),
    ("Diastolic", "mmHg", ".1f"),
    ("Mean", "mmHg", ".1f"),
    ("Flow", "mL/min", ".1f"),
    ("Peak", "cm/s", ".1f"),
    ("Delay", "ms", ".1f"),
    ("PWV", "m/s", ".2f"),
    ("AIx", "%", ".0f"),
)


def outputs_of(out: PathLike) -> Outputs:
    out = named(out, ".csv")
    return Outputs(
        {
            kinds.WAVES: out,
            kinds.WAVES_PICTURE: out.with_suffix(".png"),
            kinds.WAVES_SUMMARY: out.with_suffix(".summary.txt"),
        }
    )


Asked = Sequence[Site] | None


def sampled(network: Network, asked: Asked) -> list[Site]:
    """The sites asked for, or else every vessel's middle; then any more that the report needs."""
    sites = [*(asked or _middles(network)), *needed_sites(network)]
    return list(dict(zip(locate_all(network.topology, sites), sites, strict=True)).values())


def save(
    network: Network, result: Waveforms, outputs: Outputs, asked: Asked = None, stride: int = 1
) -> None:
    """Write all the files, or none.

    Args:
        result: at the `sampled` sites, of which the CSV keeps those asked for.
        stride: the CSV keeps one sample in so many.
    """
    from jaxeit import plot

    listed = _only(result, _listed(network, asked))
    shown = [listed.sites[row] for row in _shown(network, listed)]
    with outputs.writing() as drafts:
        _write_waves(result, asked or _middles(network), drafts[kinds.WAVES], stride)
        drafts.draw(kinds.WAVES_PICTURE, plot.pulse_sheet(result, shown))
        summary = report(network, result, asked, every_site=True)
        drafts[kinds.WAVES_SUMMARY].write_text(summary + "\n", "utf-8")


def report(
    network: Network, result: Waveforms, asked: Asked = None, *, every_site: bool = False
) -> str:
    """The run, features for each site or a few, and any findings. All of the last beat.

    Delay and pulse wave velocity count from the site nearest to an inlet.
    """
    last = slice(-result.grid.samples, None)
    waves: dict[str, Numbers] = {
        name: np.asarray(getattr(result, name))[..., last] for name in ("t", *WAVES)
    }
    beat = replace(result, **waves)
    table, found = (
        _table(network, _only(beat, _listed(network, asked)), every_site),
        findings(network, beat),
    )
    return "\n\n".join(filter(None, [_headline(network, result), table, "\n".join(found)]))


def _table(network: Network, result: Waveforms, every_site: bool) -> str:
    t, pressure, flow, velocity = result.t, result.pressure, result.flow, result.velocity
    distances = network.distances(result.sites)
    first, farther = distances.argmin(), distances - distances.min()
    feet, period = features.foot(t, pressure), float(network.period)
    delays = (feet - feet[first] + period / 10) % period - period / 10  # hardly any are early
    pulses = features.pressures(pressure).pulse
    pulsing = np.where(pulses > 1e-4 * pulses.max(), 1, np.nan)  # not so beyond an occlusion
    delays = delays * pulsing
    columns = [
        *(each / MMHG for each in features.pressures(pressure)[:3]),
        flow.mean(axis=1) * 6e7,
        abs(velocity).max(axis=1) * 1e2,
        delays * 1e3,
        farther / np.where((delays > 1e-6) & (farther > 0), delays, np.nan),
        augmentation_index(t, pressure) * pulsing * 1e2,
    ]
    titles, rows = result.titles, range(len(pressure)) if every_site else _shown(network, result)
    table = [["Site", *(name for name, *_ in HEADINGS)], ["", *(unit for _, unit, _ in HEADINGS)]]
    for row in rows:
        pairs = zip(columns, HEADINGS, strict=True)
        cells = ["-" if np.isnan(x[row]) else format(x[row], "z" + spec) for x, (*_, spec) in pairs]
        table.append([titles[row], *cells])
    width = max(len(title) for title, *_ in table)
    lines = [title.ljust(width) + "".join(f"{x:>10}" for x in cells) for title, *cells in table]
    if len(rows) < len(titles):
        lines.append(f"and {len(titles) - len(rows):,} more sites")
    return "\n".join(lines)


def _headline(network: Network, result: Waveforms) -> str:
    grid, volume = result.grid, float(network.stroke_volume)
    inflow = f", {volume * 1e6:.3g} mL a beat, {volume * network.heart_rate * 1e3:.3g} L/min"
    return (
        f"Vessels: {len(grid.cells):,}; {network.heart_rate:.4g} beats a minute"
        + (inflow if any(grid.inlet_is_flow) else "")
        + f".\n{sum(grid.cells):,} cells, {grid.steps:,} steps a beat. Beat {result.beats} repeats "
        f"to {100 * float(result.residual):.2g}% of the pulse pressure."
    )


def _middles(network: Network) -> list[Site]:
    return [(label, 0.5) for label in network.labels]


def _listed(network: Network, asked: Asked) -> Sequence[Site]:
    return asked or [*network.topology.named_sites, *_middles(network)]


def _only(result: Waveforms, sites: Sequence[Site]) -> Waveforms:
    """With a row for each of these sites, once."""
    every = {place: row for row, place in enumerate(result.grid.sites)}
    places = tuple(dict.fromkeys(locate_all(result.grid.topology, sites)))
    rows, names = [every[place] for place in places], (*WAVES, "wave_speed", "impedance")
    kept: dict[str, Numbers] = {name: np.asarray(getattr(result, name))[rows] for name in names}
    return replace(result, grid=replace(result.grid, sites=places), **kept)


def _shown(network: Network, result: Waveforms) -> list[int]:
    """The rows of any landmarks, and others spread from the inlet to the farthest site."""
    order = np.argsort(network.distances(result.sites), kind="stable")
    if len(order) <= SHOWN:
        return list(range(len(order)))
    names = [network.topology.names[vessel] for vessel, _ in result.grid.sites]
    named = {name: row for row, name in enumerate(result.names) if name}
    usual = sorted(named, key=lambda name: name not in NAMED_LANDMARKS)[: SHOWN - 1]
    chosen = {named[x] for x in usual} or {names.index(x) for x in LANDMARKS if x in names}
    chosen |= set(order[np.linspace(0, len(order) - 1, SHOWN - len(chosen)).astype(int)])
    return [int(row) for row in order if row in chosen]


def _write_waves(result: Waveforms, sites: Sequence[Site], path: Path, stride: int) -> None:
    """A site's columns go by the name that it was asked for by."""
    names = [
        x if isinstance(x, str) else x[0] if x[1] == 0.5 else f"{x[0]}_at_{x[1]:g}" for x in sites
    ]
    every = {place: row for row, place in enumerate(result.grid.sites)}
    rows = [every[place] for place in locate_all(result.grid.topology, sites)]
    header = [as_text(f"{name}_{x}") for name in names for x in ("P_Pa", "Q_m3_per_s", "A_m2")]
    waves = np.stack([result.pressure, result.flow, result.area], axis=1)[rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(["t_s", *header])
        np.savetxt(file, np.vstack([result.t, *waves]).T[::stride], "%.9g", ",")
