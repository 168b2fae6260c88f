"""Two-phase flows, still and moving."""

from collections.abc import Sequence

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure

from jaxeit.files import PathLike
from jaxeit.plot.images import MAX_PANELS, PIXELS, image, panels, spaced
from jaxeit.progress import progress
from jaxeit.reconstruct.flow.result import FlowImages

LABEL, LIMITS = "Share of the second phase", (0.0, 1.0)
MAX_ANIMATED = 200


def flow_sheet(result: FlowImages, titles: Sequence[str] | None = None) -> Figure:
    """A new figure of all frames with their phase fractions; of more than 30, a spaced choice."""
    fractions = np.atleast_1d(result.phase_fraction)
    frames = spaced(len(fractions), MAX_PANELS)
    names = [f"{titles[i] if titles else f'Frame {i + 1}'}: {fractions[i]:.1%}" for i in frames]
    pictures = result.image(PIXELS, frames).reshape(-1, PIXELS, PIXELS)
    return panels(pictures, result.body, names, LABEL, False, LIMITS)


def animate(result: FlowImages, path: PathLike, frames_per_second: int = 10) -> None:
    """Write a GIF of the frames beside the phase fraction; of more than 200, a spaced choice."""
    fractions = 100 * np.atleast_1d(result.phase_fraction)
    frames = spaced(len(fractions), MAX_ANIMATED)
    pictures = result.image(128, frames).reshape(-1, 128, 128)
    figure = Figure((9, 3.8), layout="constrained")
    pipe, curve = figure.subplots(1, 2)
    drawn = image(pictures[0], result.body, pipe, label=LABEL, limits=LIMITS).images[0]
    curve.plot(np.arange(len(fractions)) + 1, fractions)
    curve.set(xlabel="Frame", ylabel="Phase fraction (%)", ylim=(0, 1.1 * fractions.max() + 0.1))
    cursor = curve.axvline(1, color="black", linewidth=1)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    with (writer := PillowWriter(frames_per_second)).saving(figure, str(path), dpi=70):
        for frame, picture in zip(progress(frames, "Animating"), pictures, strict=True):
            drawn.set_data(picture)
            cursor.set_xdata([frame + 1] * 2)
            writer.grab_frame()
