"""A network as an electrical circuit, which is what small waves and the mean flow see.

Resistances and compliances are for heads, as in `wall.py`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxeit.arteries.couplings import Coupling, End, Equivalent
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import port_at
from jaxeit.arteries.wall import datum, friction, head_of, rest_pressure, wall_at
from jaxeit.backend.arrays import Indices, Numbers, namespace

#: The least resistance, as a share of the vessel's impedance, so that conductances are finite.
FLOOR = 1e-4
USUAL_VELOCITY = 0.2  # m/s, about which a coupling is linearised


class Loads(NamedTuple):
    """Every free end whose flow is not given, as a Windkessel to a steady head.

    Attributes:
        end: its vessel's index at a start, and that plus the count of vessels at an end.
    """

    end: Indices
    proximal: Numbers
    distal: Numbers
    compliance: Numbers
    head: Numbers


class Drive(NamedTuple):
    """A wave at a free end: an inflow, or the pressure behind that end's load."""

    end: int
    is_flow: bool
    wave: Numbers


class ArterialCircuit(NamedTuple):
    """Uniform vessels, with loads and drives at their free ends.

    Attributes:
        plain: the network without its variations.
        factors: (3, vessels) what those do to each one's resistance, inertance and compliance.
        drives: for each inlet, then for each outlet that is a coupling.
    """

    plain: Network
    factors: Numbers
    loads: Loads
    drives: tuple[Drive, ...]

    @staticmethod
    def of(network: Network, samples: int) -> "ArterialCircuit":
        """With so many samples of each drive."""
        topology, xp, count = network.topology, namespace(network), len(network.topology)
        loads, drives = [_beds(network)], []

        def add(end: int, coupling: Coupling, afterload: Numbers) -> None:
            vessel, position = end % count, end // count
            found = _equivalent(network, vessel, position, coupling, samples, afterload)
            drives.append(Drive(end, found.is_flow, found.wave))
            if not found.is_flow:
                wall, density = wall_at(network, vessel, position), network.density
                floor = FLOOR * wall.impedance(wall.rest_area)
                values = (
                    floor + found.proximal / density,
                    floor + found.distal / density,
                    found.compliance * density,
                    head_of(network, found.wave.mean()),
                )
                loads.append(Loads(np.array([end]), *(xp.reshape(x, 1) for x in values)))

        outlets = count + np.flatnonzero(topology.closed_by("coupling"))
        for end, coupling in zip(outlets.tolist(), network.outlets, strict=True):
            add(end, coupling, np.inf)
        afterload = network.density / (
            sum((1 / (x.proximal + x.distal)).sum() for x in loads) + 1e-30
        )
        for end, coupling in zip(topology.inlets, network.inlets, strict=True):
            add(end, coupling, afterload)
        ends, *values = zip(*loads, strict=True)
        plain = dataclasses.replace(network, variations=())
        return ArterialCircuit(
            plain,
            _factors(network, plain),
            Loads(np.concatenate(ends), *map(xp.concatenate, values)),
            (*drives[len(outlets) :], *drives[: len(outlets)]),
        )

    def node(self, end: Indices | int) -> Numbers:
        return self.plain.topology.ends.ravel()[end]

    def resistance(self, area: Numbers) -> Numbers:
        """(vessels,) to steady flow, if the plain ones were uniform with this area."""
        viscous = self.factors[0] * friction(self.plain) * self.plain.length / area**2
        return namespace(viscous).maximum(viscous, FLOOR * wall_at(self.plain).impedance(area))


def _beds(network: Network) -> Loads:
    """The Windkessels and the reflections."""
    xp, topology, density = namespace(network), network.topology, network.density
    vessels = np.flatnonzero(topology.closed_by("windkessel", "matched", "reflection"))
    wall, reflects = wall_at(network, vessels, 1), topology.closed_by("reflection")[vessels]
    impedance, share = wall.impedance(wall.rest_area), network.reflection[vessels]
    equivalent = impedance * (1 + share) / (1 + FLOOR - share)
    proximal = xp.where(reflects, equivalent, network.proximal_resistance[vessels] / density)
    beyond = xp.where(reflects, rest_pressure(network, vessels), network.outlet_pressure[vessels])
    return Loads(
        end=len(topology) + vessels,
        proximal=FLOOR * impedance + proximal,
        distal=FLOOR * impedance + network.distal_resistance[vessels] / density,
        compliance=network.compliance[vessels] * density,
        head=head_of(network, beyond),
    )


def _equivalent(
    network: Network,
    vessel: int,
    position: int,
    coupling: Coupling,
    samples: int,
    afterload: Numbers,
) -> Equivalent:
    port = port_at(network, vessel, position, coupling, samples)
    area, times = port.wall.rest_area, np.arange(samples) * port.step
    flow, signal = (2 * position - 1) * USUAL_VELOCITY * area, coupling.signal(samples, port.period)
    end = port.end(flow, datum(network, vessel, position), area, times, signal)
    xp = namespace(network)
    found = coupling.equivalent(End(*(xp.asarray(each, float) for each in end)), afterload)
    return Equivalent(xp.asarray(found.wave), found.is_flow, *map(xp.asarray, found[2:]))


def _factors(network: Network, plain: Network) -> Numbers:
    xp = namespace(network)
    factors = np.ones((3, len(network.topology)))
    for vessel, knots in network.knots.items():
        edges = np.union1d(knots, np.linspace(0, 1, 9))
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        ours, theirs = (
            xp.stack([x.rest_area**-2, 1 / x.rest_area, 1 / x.elastance(x.rest_area)]) @ widths
            for x in (wall_at(each, vessel, middles) for each in (network, plain))
        )
        factors = xp.where(np.arange(factors.shape[1]) == vessel, (ours / theirs)[:, None], factors)
    return factors
