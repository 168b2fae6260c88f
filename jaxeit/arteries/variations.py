"""Stretches of a vessel whose radius or stiffness departs from its taper: profiles and lesions."""

from typing import ClassVar

import equinox as eqx
import numpy as np

from jaxeit.arteries.parts import Part, Requirement
from jaxeit.backend.arrays import Fixed, Floats, Numbers, as_parameter, namespace

PINHOLE = 1e-3  # of the diameter, which an occlusion leaves so that its resistance is finite
STIFFEST = 100  # times the healthy wall, that of a tight stenosis


def _parameter(value: Numbers) -> Numbers:
    return as_parameter(value, "lesion's parameters")


class Variation(Part):
    """It spans the positions `start` to `end` of the vessel with this index."""

    vessel: int = eqx.field(static=True)
    start: float = eqx.field(static=True)
    end: float = eqx.field(static=True)

    @property
    def knots(self) -> Floats:
        """Positions along the vessel where cells must meet."""
        return np.linspace(self.start, self.end, 3)

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        """On the radius and on E h / r, from 0 at its start to 1 at its end."""
        raise NotImplementedError


class VesselProfile(Variation):
    """Factors at rising `positions` along a whole vessel, linear between them."""

    positions: Fixed = eqx.field(static=True)
    radius: Numbers
    stiffness: Numbers
    positive: ClassVar[tuple[str, ...]] = "radius", "stiffness"

    @property
    def knots(self) -> Floats:
        return self.positions.values

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        interpolate = namespace(self).interp
        return interpolate(along, self.knots, self.radius), interpolate(
            along, self.knots, self.stiffness
        )


class Lesion(Variation):
    """A variation that is put into an existing network. It leaves the time step as it was, and
    over its span it takes the place of any earlier lesion."""


class Stenosis(Lesion):
    """A blunt plug that takes the share `severity` of the diameter.

    Its wall stiffens as its blood speeds up, so that the jet does not suck it shut.
    """

    severity: Numbers = eqx.field(converter=_parameter)

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        left = ((1 - self.severity) ** 2 * (1 - PINHOLE**2) + PINHOLE**2) ** 0.5
        return left, STIFFEST / (1 + (STIFFEST - 1) * left**4)

    def requirements(self, period: Numbers) -> list[Requirement]:
        is_share = (self.severity >= 0) & (self.severity <= 1)
        return [("severity", self.severity, is_share, "must be a share of the diameter, 0 to 1")]


class Aneurysm(Lesion):
    """A fusiform bulge, cosine-shaped. At its widest, the diameter is `dilation` times the healthy
    one, and E h / r `stiffness` times."""

    dilation: Numbers = eqx.field(converter=_parameter)
    stiffness: Numbers = eqx.field(converter=_parameter)
    positive: ClassVar[tuple[str, ...]] = ("stiffness",)

    @property
    def knots(self) -> Floats:
        return np.linspace(self.start, self.end, 13)

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        bulge = np.sin(np.pi * along) ** 2
        return 1 + (self.dilation - 1) * bulge, 1 + (self.stiffness - 1) * bulge

    def requirements(self, period: Numbers) -> list[Requirement]:
        is_ratio = (self.dilation >= 1) & (self.dilation <= 10)
        widened = "dilation", self.dilation, is_ratio, "must be a ratio of diameters, 1 to 10"
        return [widened, *super().requirements(period)]


class Stent(Lesion):
    """A straight tube that joins the lumen at its two ends, and so opens what it covers. Its
    E h / r is `stiffness` times the vessel's, and its diameter `dilation` times."""

    stiffness: Numbers = eqx.field(converter=_parameter)
    dilation: Numbers = eqx.field(converter=_parameter)
    positive: ClassVar[tuple[str, ...]] = "stiffness", "dilation"

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        return self.dilation, self.stiffness
