"""From files of measurements to files of labels; and from a rig to a tested segmenter."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxeit.apps.pretrained import SEGMENTERS, path_of
from jaxeit.apps.tank import LISTED_FRAMES, Measurements
from jaxeit.files import PathLike, writing
from jaxeit.learn.trainer import History
from jaxeit.reconstruct.segment.result import Segmentation
from jaxeit.reconstruct.segment.score import segmentation_score
from jaxeit.reconstruct.segment.segmenter import Segmenter
from jaxeit.reconstruct.segment.trials import simulate_trials
from jaxeit.tomography.eit import EIT
from jaxeit.tomography.phantoms import Phantoms

TESTED, TEST_SAMPLES = 8, 16


def shipped_for(rig: EIT) -> Segmenter:
    """The pretrained segmenter of this rig."""
    for name in SEGMENTERS:
        if not (segmenter := Segmenter.load(path_of(name))).difference_from(rig):
            return segmenter
    raise ValueError(
        "No segmenter ships for this rig. Make one with `jaxeit train RIG.toml --segment`, and "
        "pass it with --model."
    )


def output_paths(out: PathLike) -> list[Path]:
    """The labels, the probabilities and the figure."""
    if (out := Path(out)).suffix.lower() != ".npy":
        raise ValueError(f"{out}: The output's name must end in .npy.")
    return [out, out.with_suffix(".probabilities.npy"), out.with_suffix(".png")]


def save(result: Segmentation, names: Sequence[str], paths: Sequence[Path]) -> None:
    """Write the files that `output_paths` names: all of them, or none."""
    from jaxeit import plot

    with writing(*paths) as (*drafts, picture):
        for draft, array in zip(drafts, (result.labels, result.probabilities), strict=True):
            with draft.open("wb") as file:
                np.save(file, array)
        plot.segmentation_sheet(result, names).savefig(picture, dpi=100)


def report(result: Segmentation, measured: Measurements) -> str:
    """The calibration, and a line for each of the first frames."""
    lines = [
        *measured.notes,
        f"Calibration leaves {result.calibration_misfit:.2%} of the reference.",
    ]
    pixel = (2 * result.body.mesh.radius / result.labels.shape[-1]) ** 2
    for i, name in enumerate(measured.names[:LISTED_FRAMES]):
        areas = (1e4 * pixel * (result.labels[i] == label).sum() for label in (1, 2))
        parts = ["{:.1f} cm^2 resistive, {:.1f} cm^2 conductive".format(*areas)]
        parts += [f"background {result.level[i] - 1:+.1%}"]
        parts += [f"misfit {result.misfit[i]:.1f} deviations"]
        if missing := np.isnan(measured.frames[i]).sum():
            parts.append(f"{missing} values missing")
        parts += [f"NOT TO BE TRUSTED: {result.doubt[i]}"] * bool(result.doubt[i])
        lines.append(f"{name}: {'; '.join(parts)}")
    if len(measured.names) > LISTED_FRAMES:
        lines.append(f"and {len(measured.names) - LISTED_FRAMES:,} more frames")
    return "\n".join(lines)


def finish(
    segmenter: Segmenter, history: History, phantoms: Phantoms, paths: Sequence[Path]
) -> str:
    """Save the segmenter, test it on a finer mesh of an imperfect rig, draw that, and report."""
    from jaxeit import plot

    segmenter.save(paths[0])
    paths[2].unlink(missing_ok=True)
    frames, reference, truths = simulate_trials(
        segmenter.model, segmenter.background, phantoms, TESTED
    )
    with warnings.catch_warnings(action="ignore"):  # the report says how well it did
        found = segmenter(frames, reference, samples=TEST_SAMPLES, check=False)
    with writing(paths[1]) as (draft,):
        plot.segmentation_sheet(found, truths=truths).savefig(draft, dpi=70)
    score = np.mean(list(map(segmentation_score, found.labels, truths)))
    return (
        f"Trained for {history.steps[-1]:,.0f} steps; validation loss "
        f"{history.validation.min():.4f}.\nOn {TESTED} new phantoms, from a finer mesh and an "
        f"imperfect rig: mean score {score:.3f}."
    )
