"""Falls in total pressure at a point: a bend, a branch, a clamp, a device."""

from typing import NamedTuple

import equinox as eqx

from jaxeit.arteries.parts import Part, Requirement
from jaxeit.backend.arrays import Numbers, namespace


class Blood(NamedTuple):
    """In kg/m³ and Pa s."""

    density: Numbers
    viscosity: Numbers


class Loss(Part):
    """To write one, subclass it, declare its parameters as fields, and define `pressure_drop`."""

    def pressure_drop(self, flow: Numbers, area: Numbers, blood: Blood) -> Numbers:
        """Pa, from before the place to after it, for a flow in m³/s through an area in m²."""
        raise NotImplementedError


class MinorLoss(Loss):
    """`coefficient` times the kinetic pressure, as tables of bends and branches give it."""

    coefficient: Numbers

    def pressure_drop(self, flow: Numbers, area: Numbers, blood: Blood) -> Numbers:
        return self.coefficient * blood.density / 2 * flow * abs(flow) / area**2

    def requirements(self, period: Numbers) -> list[Requirement]:
        value = namespace(self).asarray(self.coefficient)
        return [("loss coefficient", value, value >= 0, "must be zero or more")]


class PlacedLoss(eqx.Module):
    """A loss at a position along the vessel with this index."""

    vessel: int = eqx.field(static=True)
    position: float = eqx.field(static=True)
    loss: Loss
