"""Figures. Most functions draw on the Axes that they are given, or on the current one; those that
have several panels return a new Figure."""

from jaxeit.plot.flows import animate, flow_sheet
from jaxeit.plot.images import comparison, image, mesh, reconstruction, sheet
from jaxeit.plot.posteriors import marginal, posterior_maps, posterior_sheet, trace
from jaxeit.plot.pulses import pulse_sheet, waveforms
from jaxeit.plot.segments import segmentation_sheet

__all__ = [
    "animate",
    "comparison",
    "flow_sheet",
    "image",
    "marginal",
    "mesh",
    "posterior_maps",
    "posterior_sheet",
    "pulse_sheet",
    "reconstruction",
    "segmentation_sheet",
    "sheet",
    "trace",
    "waveforms",
]
