"""The augmentation index on many kinds of wave: `python -m experiments.augmentation`.

`--data` holds the folders `pwdb`, `icu` and `reference`. The method's constants were chosen on
built waves, the reference waves, the `adult`, and half of the subjects and of the arterial lines.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator
from scipy.signal import find_peaks, resample

import jaxeit as je
from experiments import common
from jaxeit.backend.arrays import Floats

Beat = tuple[Floats, Floats]
SITES = ("aortic_root", "carotid", "brachial", "femoral")
DESIGN = [*range(6), *range(6, 114, 2)]  # rows of the truth table


def built_wave(
    index: float,
    heart_rate: float = 70,
    sampling: float = 500,
    *,
    times: Sequence[float] = (0.33, 0.72, 1),
    dip: float | None = 0.85,
) -> Beat:
    """A beat in mmHg, with this index.

    Args:
        times: of P1 and P2 as shares of ejection, and of ejection as a share of the usual.
        dip: between P1 and P2, as a share of the lower. With 1, that is a flat shoulder; with
            None, only a point on a smooth flank.
    """
    period, ejection = 60 / heart_rate, times[2] * (0.413 - 0.0017 * heart_rate)
    early, late = min(1, 1 - index), min(1, 1 + index)
    knots = [(0, 0), (times[0], early), (times[1], late), (1, 0.65 * late), (1.15, 0.7 * late)]
    if dip is not None:
        knots.insert(2, ((times[0] + times[1]) / 2, dip * min(early, late)))
    curve = PchipInterpolator(*np.transpose([*knots, (period / ejection, 0)]))
    t = np.linspace(0, period, round(period * sampling), endpoint=False)
    return t, 80 + 40 * curve(t / ejection)


def built_errors(count: int, dip: float | None, noise: float) -> Floats:
    """In points of the index, over heart rates, sampling rates, timings and starts."""
    random, errors = np.random.default_rng(17), []
    for _ in range(count):
        index, rate, *times = random.uniform(
            [-0.5, 40, 0.25, 0.62, 0.9], [0.35, 150, 0.42, 0.82, 1.25]
        )
        t, wave = built_wave(
            index, rate, float(random.choice([100, 250, 1000])), times=times, dip=dip
        )
        wave = np.roll(wave, random.integers(len(t))) + random.normal(0, 40 * noise, len(t))
        errors.append(100 * (je.augmentation_index(t, wave) - index))
    return np.array(errors)


def subjects(data: Path) -> tuple[Floats, list[Beat]]:
    """The database's ages, and each subject's times and (4, T) pressures."""
    truth = np.genfromtxt(data / "pwdb" / "truth.csv", delimiter=",", names=True)
    tables = [_columns(data / "pwdb" / f"s{number:04.0f}.csv") for number in truth["subject"]]
    return truth["age_y"], [(table[0], table[1:5]) for table in tables]


def arterial_lines(data: Path) -> Iterator[list[Beat]]:
    """Each record's beats, cut at the lowest pressure in the later half between two peaks."""
    for path in sorted(data.glob("icu/*.csv")):
        t, wave = _columns(path)
        peaks = find_peaks(wave, prominence=np.ptp(np.percentile(wave, [5, 95])) / 2, distance=80)
        spans = [((earlier + peak) // 2, peak) for earlier, peak in pairwise(peaks[0])]
        cuts = [first + wave[first:last].argmin() for first, last in spans]
        yield [(t[first:last], wave[first:last]) for first, last in pairwise(cuts)]


def reference_waves(data: Path) -> Iterator[Beat]:
    for name in "carotid", "aorta", "bifurcation", "arteries55", "adan56":
        table = _columns(data / "reference" / f"{name}.csv")
        yield table[0], table[1::3]


def changes(beat: Beat, other: Floats, random: np.random.Generator) -> dict[str, Floats]:
    """(4,) by how many points the index moves, for each way of disturbing a subject's waves."""
    t, waves = beat
    period, index = len(t) * t[1], je.augmentation_index(t, waves)
    sparse = np.linspace(0, period, round(100 * period), endpoint=False) + random.uniform()
    thinned = np.array([np.interp(sparse, t, wave, period=period) for wave in waves])
    noise = 0.01 * np.ptp(waves, axis=1)[:, None]
    shares = np.linspace(0, 1, 1001)[:, None, None]
    blend = je.augmentation_index(t, waves + shares * (resample(other, len(t), axis=1) - waves))
    moved = {
        "100 Hz": je.augmentation_index(sparse, thinned) - index,
        "1% noise, 500 Hz": je.augmentation_index(t, random.normal(waves, noise)) - index,
        "1% noise, 100 Hz": je.augmentation_index(sparse, random.normal(thinned, noise)) - index,
        "largest step of 1,000 to another subject": abs(np.diff(blend, axis=0)).max(axis=0),
    }
    return {name: 100 * each for name, each in moved.items()}


def sheet(rows: dict[str, list[Beat]]) -> Figure:
    figure = Figure(figsize=(12, 1.8 * len(rows)), layout="constrained")
    for axes, (name, beats) in zip(figure.subplots(len(rows), 6), rows.items(), strict=True):
        axes[0].set_ylabel(name)
        for ax, (t, wave) in zip(axes, beats, strict=True):
            points = je.systolic_points(t, wave)
            ax.plot(t - t[0], wave, "k", linewidth=1)
            ax.plot(points.early_time - t[0], points.early, "o", label="P1")
            ax.plot(points.late_time - t[0], points.late, "s", label="P2")
            ax.axvline(points.notch_time - t[0], color="grey", linewidth=0.6, label="notch")
            ax.set(title=f"{je.augmentation_index(t, wave):z.0%}", yticks=[], xlim=(0, 0.6))
    figure.axes[0].legend(fontsize="small")
    figure.supxlabel("Time (s)")
    return figure


def _columns(path: Path) -> Floats:
    return np.loadtxt(path, delimiter=",", skiprows=1).T


def _sizes(values: Floats) -> dict[str, float]:
    sizes = np.percentile(np.abs(values), [50, 95, 100])
    return dict(zip(("median", "95%", "largest"), sizes, strict=True))


def main() -> None:
    options = common.parser(__doc__, "arteries").parse_args()
    (ages, beats), lines = subjects(options.data), list(arterial_lines(options.data))
    found = 100 * np.array([je.augmentation_index(*beat) for beat in beats])
    held, random = np.setdiff1d(np.arange(len(beats)), DESIGN), np.random.default_rng(0)
    moved = [changes(beats[row], beats[random.choice(held)][1], random) for row in held]
    measured = [100 * np.array([je.augmentation_index(*beat) for beat in x]) for x in lines]
    references = [je.augmentation_index(*beat) for beat in reference_waves(options.data)]
    groups = {"subjects": found, "line beats": np.hstack(measured), "other": np.hstack(references)}
    results: dict[str, Any] = {
        "error on 1,000 built waves": {
            f"{name}, {noise:.0%} noise": _sizes(built_errors(1000, dip, noise))
            for name, dip in (
                ("two peaks", 0.85),
                ("a flat shoulder", 1),
                ("no clear shoulder", None),
            )
            for noise in (0, 0.01)
        },
        "baselines at 25 to 75": dict(zip(SITES, found[:6].T, strict=True)),
        "held-out mean at 25 to 75": {
            site: [column[held][ages[held] == age].mean() for age in ages[:6]]
            for site, column in zip(SITES, found.T, strict=True)
        },
        "held-out change": {name: _sizes(np.array([x[name] for x in moved])) for name in moved[0]},
        "held-out lines": {
            "sd from beat to beat": _sizes(np.array([x.std() for x in measured[1::2]]))
        },
        "finite, of all": {name: [np.isfinite(x).sum(), x.size] for name, x in groups.items()},
    }
    rows = {
        f"{site.replace('_', ' ')}, 25 to 75": [(t, waves[row]) for t, waves in beats[:6]]
        for row, site in enumerate(SITES[:3])
    }
    rows["arterial lines"] = [line[2] for line in lines[1::6]]
    common.save(options.out, "augmentation", results, {"augmentation": sheet(rows)})


if __name__ == "__main__":
    main()
