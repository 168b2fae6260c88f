"""The wall at any place in a network: P = P_ref + (4/3) (E h / r) stress(sqrt(A / A0) - 1).

Inside the solver, pressures are divided by the blood's density and called heads, in m²/s².
"""

from typing import NamedTuple

import numpy as np

from jaxeit.arteries.network import Network
from jaxeit.arteries.variations import Lesion, Stent
from jaxeit.arteries.wall_laws import WallLaw
from jaxeit.backend.arrays import Indices, Numbers, namespace

Vessels = int | slice | Indices
EVERY = slice(None)
NUDGE = 1e-3  # of the strain, for a law's slope


class Wall(NamedTuple):
    """The wall at some places.

    Attributes:
        root: sqrt(A0).
        stiffness: the head gained for each metre that sqrt(A) grows, under the usual, linear law.
        laws: each other law, with 1 at the places that have it and 0 at the rest.
    """

    root: Numbers
    stiffness: Numbers
    laws: tuple[tuple[WallLaw, Numbers], ...] = ()

    @property
    def rest_area(self) -> Numbers:
        return self.root * self.root

    def head(self, area: Numbers) -> Numbers:
        """Above the reference pressure; exactly 0 at the rest area."""
        return self._head(namespace(area).sqrt(area))

    def area(self, head: Numbers) -> Numbers:
        if not self.laws:
            return (self.root + head / self.stiffness) ** 2
        xp, low, width = namespace(self, head), 0.4 * self.root, 2.6 * self.root
        for _ in range(7):  # bisection first, since Newton's method overshoots on a steep law
            width = width / 2
            low = xp.where(self._head(low + width) < head, low + width, low)
        root = low + width / 2
        for _ in range(4):
            root = root - xp.clip((self._head(root) - head) / self._slope(root), -width, width)
        return root * root

    def plausible_area(self, head: Numbers) -> Numbers:
        """For estimates, which must stay finite where the wall would collapse or burst."""
        least, most = self._head(0.6 * self.root), self._head(3 * self.root)
        return self.area(namespace(self, head).clip(head, least, most))

    def speed(self, area: Numbers) -> Numbers:
        """Of small waves, relative to the blood."""
        xp = namespace(self, area)
        return xp.sqrt(self._slope(root := xp.sqrt(area)) * root / 2)

    def impedance(self, area: Numbers) -> Numbers:
        """Head over flow in a wave that travels one way."""
        return self.speed(area) / area

    def elastance(self, area: Numbers) -> Numbers:
        """Head gained for each unit of area."""
        return self._slope(root := namespace(area).sqrt(area)) / (2 * root)

    def area_carrying(self, flow: Numbers, total_head: Numbers) -> Numbers:
        """The area at which `head + velocity² / 2` is the total, by Newton's method."""
        root = (
            self.area(total_head) ** 0.5 if self.laws else self.root + total_head / self.stiffness
        )
        for _ in range(4):
            square = (root * root) ** 2  # of the area, by which both are multiplied: one division
            excess = (self._head(root) - total_head) * square + flow * flow / 2
            root = root - root * excess / (self._slope(root) * root * square - 2 * flow * flow)
        return root * root

    def _head(self, root: Numbers) -> Numbers:
        stretch = stressed = root - self.root
        for law, has_it in self.laws:
            stressed = stressed + has_it * (
                self.root * law.stress(has_it * stretch / self.root) - stretch
            )
        return self.stiffness * stressed

    def _slope(self, root: Numbers) -> Numbers:
        if not self.laws:
            return self.stiffness
        nudge = NUDGE * self.root
        return (self._head(root + nudge) - self._head(root - nudge)) / (2 * nudge)


class Shape(NamedTuple):
    """The radius at rest, with and without lesions; and the variations' factor on E h / r."""

    radius: Numbers
    healthy: Numbers
    stiffening: Numbers


def wall_at(network: Network, vessels: Vessels = EVERY, positions: Numbers = 0.5) -> Wall:
    """The wall of these vessels, at positions from 0 at their starts to 1 at their ends."""
    radius, healthy, factor = shape_at(network, vessels, positions)
    root, stiffness = np.pi**0.5 * radius, factor * stiffness_at(network, vessels, healthy)
    laws = np.array(network.topology.laws)[vessels] if network.walls else -1
    return Wall(
        root,
        4 / 3 * stiffness / (root * network.density),
        tuple((x, 1.0 * (laws == i)) for i, x in enumerate(network.walls) if np.any(laws == i)),
    )


def shape_at(network: Network, vessels: Vessels, positions: Numbers) -> Shape:
    start, end = network.proximal_radius[vessels], network.distal_radius[vessels]
    healthy, own, xp = start + (end - start) * positions, 1.0, namespace(network)
    widened, stiffened = 1.0, 1.0
    for each in network.variations:
        along = (positions - each.start) / (each.end - each.start)
        is_its = np.arange(len(network.topology))[vessels] == each.vessel
        if not np.any(is_in := is_its & (abs(along - 0.5) <= 0.5)):
            continue
        wider, stiffer = each.factors(along := np.clip(along, 0, 1))
        if isinstance(each, Stent):
            span = np.array([each.start, each.end])
            first, last = shape_at(network.without_lesions(), each.vessel, span).radius
            healthy = xp.where(is_in, first + (last - first) * along, healthy)
        if isinstance(each, Lesion):
            widened, stiffened = (
                xp.where(is_in, wider, widened),
                xp.where(is_in, stiffer, stiffened),
            )
        else:
            healthy, own = healthy * xp.where(is_in, wider, 1), own * xp.where(is_in, stiffer, 1)
    return Shape(healthy * widened, healthy, own * stiffened)


def stiffness_at(network: Network, vessels: Vessels, radius: Numbers) -> Numbers:
    """E h / r in Pa, where the vessels have this radius."""
    decay = namespace(network).exp(network.stiffness_k2[vessels] * radius)
    empirical = network.stiffness_k1[vessels] * decay + network.stiffness_k3[vessels]
    return network.modulus[vessels] * _thickness(network, vessels, radius) / radius + empirical


def wall_damping(network: Network, vessels: Vessels = EVERY, positions: Numbers = 0.5) -> Numbers:
    """The wall's viscous head is this, times dA/dt, over sqrt(A). Variations leave the wall's
    relaxation time as it was."""
    radius, healthy, factor = shape_at(network, vessels, positions)
    viscosity = network.wall_viscosity[vessels] * _thickness(network, vessels, healthy) * factor
    return 2 / 3 * np.pi**-0.5 * viscosity / (radius * healthy * network.density)


def usual_thickness(radius: Numbers) -> Numbers:
    """Of a human artery's wall, in metres: the fit that openBF takes when a file gives none."""
    exp = namespace(radius).exp
    return radius * (0.2802 * exp(-505.3 * radius) + 0.1324 * exp(-11.14 * radius))


def usual_wall_viscosity(radius: Numbers, thickness: Numbers) -> Numbers:
    """Pa s, by the fit of the Pulse Wave Database and openBF for (2/3) sqrt(π) φ h, in kg/s."""
    return (0.6 + 7.5e-4 / radius) / (2 / 3 * np.sqrt(np.pi) * thickness)


def friction(network: Network) -> Numbers:
    """(vessels,) m²/s: viscosity slows the blood by this, times its velocity, over the area."""
    return 2 * np.pi * (network.profile + 2) * network.viscosity / network.density


def head_of(network: Network, pressure: Numbers) -> Numbers:
    """Counting from a reference pressure keeps a network at rest exactly so."""
    return (pressure - network.reference_pressure[0]) / network.density


def rest_pressure(network: Network, vessels: Vessels = EVERY) -> Numbers:
    """At which the wall is unstretched."""
    return network.reference_pressure[vessels] + network.external_pressure[vessels]


def potential(network: Network, vessels: Vessels = EVERY, positions: Numbers = 0.5) -> Numbers:
    """Gravity's part of the total head."""
    start, end = network.proximal_elevation[vessels], network.distal_elevation[vessels]
    return network.gravity * (start + (end - start) * positions)


def datum(network: Network, vessels: Vessels = EVERY, positions: Numbers = 0.5) -> Numbers:
    """The total head of still blood in an unstretched wall."""
    return head_of(network, rest_pressure(network, vessels)) + potential(
        network, vessels, positions
    )


def _thickness(network: Network, vessels: Vessels, radius: Numbers) -> Numbers:
    thickness = network.thickness[vessels]
    if not any(network.topology.graded):
        return thickness
    middle = (network.proximal_radius[vessels] + network.distal_radius[vessels]) / 2
    ratio = usual_thickness(radius) / usual_thickness(middle)
    return thickness * namespace(ratio).where(np.array(network.topology.graded)[vessels], ratio, 1)
