"""Figures. Each function draws on the Axes that it is given, or on the current one."""

from jaxeit.plot.images import image, mesh, reconstruction, sheet

__all__ = ["image", "mesh", "reconstruction", "sheet"]
