"""Arterial waveforms, in clinical units."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeit.arteries.features import MMHG
from jaxeit.arteries.network import Site
from jaxeit.arteries.waveforms import Waveforms
from jaxeit.backend.arrays import require_choice
from jaxeit.plot.axes import given_or_current

QUANTITIES = {
    "pressure": ("Pressure (mmHg)", 1 / MMHG),
    "flow": ("Flow (mL/s)", 1e6),
    "velocity": ("Velocity (cm/s)", 1e2),
    "area": ("Area (mm²)", 1e6),
    "diameter": ("Diameter (mm)", 1e3),
}
MAX_LEGEND = 12  # sites
MAX_TITLE = 40  # characters


def waveforms(
    result: Waveforms,
    quantity: str = "pressure",
    sites: Sequence[Site] | None = None,
    ax: Axes | None = None,
    *,
    legend: bool = True,
) -> Axes:
    """Draw the pressure, flow, velocity, area or diameter, at these sites or at all."""
    require_choice("quantity", quantity, *QUANTITIES)
    if np.ndim(result.t) != 1:
        raise ValueError("This is a batch. Draw one sample of it, as `result[0]`.")
    ax, (label, factor) = given_or_current(ax), QUANTITIES[quantity]
    rows = [result.index(site) for site in sites or result.sites]
    lines = ax.plot(result.t, factor * np.asarray(getattr(result, quantity))[rows].T, linewidth=1.2)
    ax.set(xlabel="Time (s)", ylabel=label, xmargin=0)
    ax.grid(linewidth=0.3)
    if legend and len(rows) <= MAX_LEGEND:
        titles = [title[:MAX_TITLE].replace("$", r"\$") for title in np.take(result.titles, rows)]
        ax.legend(lines, titles, fontsize="small")
    return ax


def pulse_sheet(result: Waveforms, sites: Sequence[Site] | None = None) -> Figure:
    """Pressure, flow and velocity side by side."""
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    for ax, quantity in zip(figure.subplots(1, 3), QUANTITIES, strict=False):
        waveforms(result, quantity, sites, ax, legend=quantity == "flow")
    return figure
