"""How a wall's pressure rises as it stretches, and how its stiffness follows its radius."""

from dataclasses import dataclass

from jaxeit.arteries.parts import Part
from jaxeit.backend.arrays import Numbers


class WallLaw(Part):
    """P = P_ref + (4/3) (E h / r) stress(strain). A vessel without one has stress = strain.

    To write one, subclass it, declare its parameters as fields, and define `stress`.
    """

    def stress(self, strain: Numbers) -> Numbers:
        """Entry by entry, of strain = sqrt(A / A0) - 1. It must be 0 at 0, and rise."""
        raise NotImplementedError


class OlufsenWall(WallLaw):
    """stress = 1 - sqrt(A0 / A), as in Olufsen's model and svOneDSolver's `OLUFSEN` material.

    Its waves slow as the pressure rises, unlike an artery's. Choose it to match those models.
    """

    def stress(self, strain: Numbers) -> Numbers:
        return strain / (1 + strain)


@dataclass(frozen=True)
class OlufsenStiffness:
    """E h / r = k1 exp(k2 r) + k3 at each radius r: a `Vessel`'s `modulus`, stiffer where narrow.

    `k1` and `k3` are in Pa, and `k2`, which is negative, in 1/m.
    """

    k1: float
    k2: float
    k3: float
