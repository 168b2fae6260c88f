"""Stretches of a vessel whose radius or stiffness departs from its taper: profiles and lesions."""

from typing import ClassVar

import equinox as eqx
import numpy as np

from jaxeit.arteries.parts import Part, Requirement
from jaxeit.backend.arrays import Floats, Numbers, as_parameter, namespace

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
    def pieces(self) -> int:
        """The fewest equal cells that follow its shape."""
        return 2

    @property
    def knots(self) -> Floats:
        """Positions along the vessel where cells must meet."""
        return np.linspace(self.start, self.end, self.pieces + 1)

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        """On the radius and on E h / r, from 0 at its start to 1 at its end."""
        raise NotImplementedError


class VesselProfile(Variation):
    """Factors at evenly spaced positions along a whole vessel, linear between them."""

    radius: Numbers
    stiffness: Numbers
    positive: ClassVar[tuple[str, ...]] = "radius", "stiffness"

    @property
    def pieces(self) -> int:
        return max(self.radius.shape[-1], self.stiffness.shape[-1]) - 1

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        def at(values: Numbers) -> Numbers:
            return namespace(self).interp(along, np.linspace(0, 1, len(values)), values)

        return at(self.radius), at(self.stiffness)


class Lesion(Variation):
    """A variation that is put into an existing network. It leaves the time step as it was."""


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
    def pieces(self) -> int:
        return 12

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        bulge = np.sin(np.pi * along) ** 2
        return 1 + (self.dilation - 1) * bulge, 1 + (self.stiffness - 1) * bulge

    def requirements(self, period: Numbers) -> list[Requirement]:
        is_ratio = (self.dilation >= 1) & (self.dilation <= 10)
        widened = "dilation", self.dilation, is_ratio, "must be a ratio of diameters, 1 to 10"
        return [widened, *super().requirements(period)]


class Stent(Lesion):
    """A stretch whose E h / r is `stiffness` times, and diameter `dilation` times, the vessel's."""

    stiffness: Numbers = eqx.field(converter=_parameter)
    dilation: Numbers = eqx.field(converter=_parameter)
    positive: ClassVar[tuple[str, ...]] = "stiffness", "dilation"

    def factors(self, along: Floats) -> tuple[Numbers, Numbers]:
        return self.dilation, self.stiffness
