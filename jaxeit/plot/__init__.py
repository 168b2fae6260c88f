"""Figures. Each function draws on the Axes that it is given, or on the current one."""

from jaxeit.plot.images import image, mesh, reconstruction, sheet
from jaxeit.plot.pulses import pulse_sheet, waveforms

__all__ = ["image", "mesh", "pulse_sheet", "reconstruction", "sheet", "waveforms"]
