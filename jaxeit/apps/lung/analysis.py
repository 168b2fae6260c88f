"""From a recording to breaths, images and indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxeit.apps.lung import indices, rhythms
from jaxeit.apps.lung.indices import Layout
from jaxeit.apps.lung.result import LungAnalysis, PeepStep
from jaxeit.apps.lung.rhythms import Breaths
from jaxeit.arrays import Floats, require_positive
from jaxeit.reconstruct.faults import find_faults
from jaxeit.reconstruct.lungs import LungImager
from jaxeit.tomography.chests import Chest, chest_model
from jaxeit.tomography.recording import Recording

MODES, BLOCK, SAMPLED = 48, 8192, 4000  # patterns that are kept; frames at once; frames that choose
# The least rise in the mean image for a breath; and for one so quick that it could be a heartbeat.
LEAST_RISE, LEAST_QUICK_RISE, QUICK = 0.002, 0.008, 40 / 60
ONE_SIGN = 0.4  # the least sum of a tidal image, over that of its magnitudes
FEWEST_FRAMES, INSPIRATION = 8, 21  # of a recording; and samples of the mean inspiration


def analyse_lungs(
    recording: Recording,
    chest: Chest | None = None,
    *,
    steps: Sequence[PeepStep] = (),
    **imaging: Any,
) -> LungAnalysis:
    """Leave out faulty channels, image the rest, take out the heartbeat, and measure each breath.

    Args:
        chest: by default an adult's, with a belt from the sternum to the left.
        steps: of a PEEP trial, for collapse and overdistension.
        imaging: `movement`, `strength` and `outside`, as for `LungImager`.
    """
    voltages, rate = recording.voltages, recording.frame_rate
    if rate is None:
        advice = "The frame rate is not known: give it, as --frame-rate or `frame_rate`."
        raise ValueError(" ".join([*recording.notes, advice]))
    require_positive(frame_rate=rate)
    chest = chest or chest_model("adult", recording.protocol)
    if np.shape(voltages)[1:] != (len(recording.protocol),) or len(voltages) < FEWEST_FRAMES:
        raise ValueError(
            f"At least {FEWEST_FRAMES} frames of {len(recording.protocol)} values are needed."
        )
    if not np.array_equal(chest.model.protocol.pairs, recording.protocol.pairs):
        raise ValueError("The chest has another protocol. Give the recording's to `chest_model`.")
    faults = find_faults(recording, np.asarray(chest.model(chest.conductivity)))
    sampled = _blanked(voltages[:: -(-len(voltages) // SAMPLED)])
    reference = np.where(
        faults.kept, np.ma.masked_invalid(sampled).mean(axis=0).filled(np.nan), np.nan
    )
    imager = LungImager(chest, reference, **imaging)
    coordinates, modes, bridged = _reduced(voltages, sampled, imager)
    notes = [*recording.notes, *faults.described(recording.protocol)]
    notes += [f"{bridged:,} frames lack values, and are interpolated."] * bool(bridged)

    to_curve, maps = modes.mean(axis=1), dict[str, Floats]()
    breathing = rhythms.breathing_rate(coordinates @ to_curve, rate)
    if heart := rhythms.heart_rate(coordinates, rate, breathing):
        beats = rhythms.filtered(
            coordinates[: round(600 * rate)], rate, 0.85 * heart, min(1.15 * heart, 0.44 * rate)
        )
        maps["heartbeat"] = np.sqrt(((np.cov(beats.T) @ modes) * modes).sum(axis=0).clip(0))
    else:
        notes.append(
            "No heartbeat is seen" + (", since the frames are too slow." if rate < 2 else ".")
        )
    for column in coordinates.T:
        column[:] = rhythms.filtered(column, rate, None, rhythms.cutoff(breathing, heart))
    curve = coordinates @ to_curve
    breaths = rhythms.find_breaths(curve, rate, breathing, LEAST_RISE)
    tidal = (coordinates[breaths.ends] - coordinates[breaths.starts]) @ modes
    found, by_breath = dict[str, Any](), dict[str, Floats]()
    if not (problem := _problem(tidal, breathing)):
        layout = Layout.of(chest.model.mesh, imager.pixels)
        maps["tidal"], by_breath = (
            tidal.mean(axis=0),
            _by_breath(curve, rate, breaths, tidal, layout),
        )
        found = _overall(by_breath) | {
            k: float(x) for k, x in indices.distribution(maps["tidal"], layout).items()
        }
        found |= {"heartbeats_per_minute": heart and 60 * heart, "ventilation_delay_sd": None}
        if np.median(breaths.ends - breaths.starts) >= 5:
            delays = indices.ventilation_delay(_mean_inspiration(coordinates, breaths) @ modes)
            maps["delay"] = np.where(
                maps["tidal"] > indices.LUNG * maps["tidal"].max(), delays, np.nan
            )
            found["ventilation_delay_sd"] = float(np.nanstd(maps["delay"]))
        if steps:
            found["peep_steps"] = _trial(steps, by_breath, tidal, layout)
    else:
        breaths = Breaths(breaths.starts[:0], breaths.ends[:0])
    maps = {name: imager.pixels.filled(each) for name, each in maps.items()}
    return LungAnalysis(
        recording,
        rate,
        imager,
        faults,
        notes,
        problem,
        found,
        by_breath,
        maps,
        breaths,
        curve,
        coordinates,
        modes,
    )


def _blanked(voltages: Floats) -> Floats:
    """With NaN for the zeros and infinities that stand for no value."""
    return np.where(np.isfinite(voltages) & (voltages != 0), voltages, np.nan)


def _reduced(voltages: Floats, sampled: Floats, imager: LungImager) -> tuple[Floats, Floats, int]:
    """All images as coordinates (frames, k) times modes (k, pixels); and how many were bridged."""
    kept, matrix = imager.kept, imager.matrix[imager.kept]
    reference, (axes, gains, patterns) = imager.reference[kept], np.linalg.svd(matrix, False)
    seen = np.nan_to_num(sampled[:, kept] - reference) @ (axes * gains)
    turn = np.linalg.eigh(seen.T @ seen)[1][:, ::-1][:, :MODES]
    projection = (axes * gains) @ turn
    blocks = (voltages[first : first + BLOCK, kept] for first in range(0, len(voltages), BLOCK))
    coordinates = np.concatenate(
        [np.float32((_blanked(x) - reference) @ projection) for x in blocks]
    )
    is_lost, frames = np.isnan(coordinates[:, 0]), np.arange(len(coordinates))
    if is_lost.mean() > 0.5:
        raise ValueError("Most frames lack some of their values.")
    for column in coordinates.T if is_lost.any() else ():
        column[is_lost] = np.interp(frames[is_lost], frames[~is_lost], column[~is_lost])
    return coordinates, turn.T @ patterns, int(is_lost.sum())


def _problem(tidal: Floats, breathing: float) -> str:
    if not len(tidal):
        cause = "no whole inspiration rises far enough"
    elif (mean := tidal.mean(axis=0)).sum() < ONE_SIGN * abs(mean).sum():
        cause = "what swings does not fill the chest as air does"
    elif breathing > QUICK and np.median(tidal.mean(axis=1)) < LEAST_QUICK_RISE:
        cause = f"the swing at {60 * breathing:.0f} a minute is as weak as a heartbeat"
    else:
        return ""
    return f"No breathing was found: {cause}. There are no indices."


def _by_breath(
    curve: Floats, rate: float, breaths: Breaths, tidal: Floats, layout: Layout
) -> dict[str, Floats]:
    starts, ends = breaths
    rises = tidal.mean(axis=1)
    return {
        "start_s": starts / rate,
        "inspiration_s": (ends - starts) / rate,
        "tidal_change": rises,
        "end_expiratory_level": (curve[starts] - curve[starts[0]]) / rises.mean(),
        **indices.distribution(tidal, layout),
    }


def _overall(by_breath: dict[str, Floats]) -> dict[str, Any]:
    gaps, levels = (
        np.diff(by_breath["start_s"] + by_breath["inspiration_s"]),
        by_breath["end_expiratory_level"],
    )
    ends = min(5, max(1, len(levels) // 3))
    return {
        "breaths": len(levels),
        "breaths_per_minute": float(60 / gaps[gaps < 3 * np.median(gaps)].mean())
        if len(gaps)
        else None,
        "tidal_change": float(by_breath["tidal_change"].mean()),
        "end_expiratory_change": float(levels[-ends:].mean() - levels[:ends].mean()),
    }


def _mean_inspiration(coordinates: Floats, breaths: Breaths) -> Floats:
    """(21, k), each breath stretched to one length."""
    places = np.linspace(*breaths, INSPIRATION)
    below = places.astype(int).clip(max=len(coordinates) - 2)
    past = (places - below)[..., None]
    return ((1 - past) * coordinates[below] + past * coordinates[below + 1]).mean(axis=1)


def _trial(
    steps: Sequence[PeepStep], by_breath: dict[str, Floats], tidal: Floats, layout: Layout
) -> list[dict[str, Any]]:
    starts, ends, peeps, driving = np.array(steps, float).T
    require_positive(driving_pressure=driving)
    if len(set(peeps)) < max(len(peeps), 2) or not np.isfinite(peeps).all():
        raise ValueError("A trial needs two PEEP steps or more, all different: give only one limb.")
    begun = by_breath["start_s"]
    members = (begun >= starts[:, None]) & (begun + by_breath["inspiration_s"] <= ends[:, None])
    if not (counts := members.sum(axis=1)).all():
        raise ValueError(
            "There is no breath in the step from {:g} to {:g} s.".format(*steps[counts.argmin()])
        )
    means = members / counts[:, None]
    losses = indices.collapse_and_overdistension(means @ tidal, peeps, driving, layout)
    columns = peeps, driving, counts, *losses, means @ by_breath["end_expiratory_level"]
    names = (
        "peep_cmH2O",
        "driving_cmH2O",
        "breaths",
        "collapse",
        "overdistension",
        "end_expiratory_level",
    )
    return [
        dict(zip(names, row, strict=True))
        for row in zip(*(x.tolist() for x in columns), strict=True)
    ]
