"""The couplings at a block's free ends, stacked so that like ones are stepped together."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.arteries.couplings import Coupling, CouplingState, End, Relation
from jaxeit.arteries.grid import VesselBlock
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import Drain, Reflection
from jaxeit.arteries.wall import Wall, datum, rest_pressure, wall_at
from jaxeit.backend.arrays import Indices, Numbers, namespace


class Clock(NamedTuple):
    """The middle of a time step: seconds since the beat began, and each port's signal."""

    time: Array
    signals: tuple[Array | None, ...]


class Closed(NamedTuple):
    """What a step found at a port's ends: the outward flow and the static head."""

    flow: Array
    static: Array
    end: End


class Port(eqx.Module):
    """Like couplings, at a run of a block's free ends. Its static heads include gravity's part.

    Attributes:
        wall: at the very ends.
        root: that wall's sqrt(A) under the usual law, as an intercept and a slope over the head.
        zero_pressure: at a head of 0.
    """

    start: int = eqx.field(static=True)
    stop: int = eqx.field(static=True)
    coupling: Coupling
    wall: Wall
    root: tuple[Numbers, Numbers]
    zero_pressure: Numbers
    rest_pressure: Numbers
    density: Numbers
    step: Numbers
    period: Numbers

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def root_at(self, static: Numbers) -> Numbers:
        return self.root[0] + self.root[1] * static

    def pressure(self, static: Numbers) -> Numbers:
        return self.zero_pressure + self.density * static

    def end(
        self, flow: Numbers, static: Numbers, area: Numbers, time: Numbers, signal: Numbers | None
    ) -> End:
        speeds = self.wall.speed(area), self.wall.speed(self.wall.rest_area)
        places = flow, self.pressure(static), area, speeds[0], self.rest_pressure, speeds[1]
        signal = 0 * time if signal is None else signal
        return End(*places, self.density, time, self.step, self.period, signal)

    def relation(self, state: CouplingState, end: End) -> Relation:
        """The coupling's, for the static head in place of the pressure."""
        behind, resistance, openness = self.coupling.relation(state, end)
        inverse = 1 / self.density
        behind = behind - openness * self.zero_pressure
        return Relation(behind * inverse, resistance * inverse, openness)

    def advance(
        self, state: CouplingState, found: Closed
    ) -> tuple[CouplingState, dict[str, Array]]:
        """The coupling's next state, and what it records."""
        flow, static, end = found
        after = self.coupling.advance(state, flow, self.pressure(static), end)
        after = tuple(jnp.asarray(x, flow.dtype) for x in after)
        middle = tuple((old + new) / 2 for old, new in zip(state, after, strict=True))
        return after, self.coupling.recorded(middle, flow, end)

    def chokes(self, found: Closed) -> Array:
        """Whether the blood outruns the waves at the very end, which no cell may show."""
        if self.coupling.is_flow:
            return jnp.zeros(found.flow.shape, bool)
        return 2 * self.root[1] * found.flow**2 >= self.root_at(found.static) ** 5


def ports(block: VesselBlock, network: Network) -> Iterator[tuple[Port, Numbers | None]]:
    """Each with its (steps, ends) signal. Their couplings are not yet `prepared`."""
    start, steps, (all_vessels, outward) = 0, block.grid.steps, block.ends.of_ports
    for count, coupling, signal in _stacks(block, network):
        span = slice(start, start := start + count)
        vessels, positions = all_vessels[span], (outward[span] + 1) / 2
        yield port_at(network, vessels, positions, coupling, steps, span), signal


def port_at(
    network: Network,
    vessels: Indices | int,
    positions: Numbers,
    coupling: Coupling,
    steps: int,
    span: slice = slice(0, 1),
) -> Port:
    wall = wall_at(network, vessels, positions)
    return Port(
        start=span.start,
        stop=span.stop,
        coupling=coupling,
        wall=wall,
        root=(wall.root - datum(network, vessels, positions) / wall.stiffness, 1 / wall.stiffness),
        zero_pressure=network.reference_pressure[0],
        rest_pressure=rest_pressure(network, vessels),
        density=network.density,
        step=network.period / steps,
        period=network.period,
    )


def _stacks(block: VesselBlock, network: Network) -> Iterator[tuple[int, Coupling, Numbers | None]]:
    topology, xp = network.topology, namespace(network)

    def closed(is_of_kind: np.ndarray) -> Indices:
        return np.flatnonzero(block.members & is_of_kind)

    if len(vessels := closed(topology.closed_by("windkessel", "matched"))):
        follows = topology.closed_by("matched")[vessels]
        drain = Drain(
            network.proximal_resistance[vessels],
            network.distal_resistance[vessels],
            network.compliance[vessels],
            network.outlet_pressure[vessels],
            1.0 * follows if follows.any() else None,
        )
        yield len(vessels), drain, None
    if len(vessels := closed(topology.closed_by("reflection"))):
        yield len(vessels), Reflection(network.reflection[vessels]), None

    owners = *np.flatnonzero(topology.closed_by("coupling")), *topology.inlets
    pairs = zip(owners, network.outlets + network.inlets, strict=True)
    for _, run in groupby((part for vessel, part in pairs if block.members[vessel]), _structure):
        parts = list(run)
        signals = [part.signal(block.grid.steps, network.period) for part in parts]
        coupling, signal = jax.tree.map(
            lambda *leaves: xp.stack(leaves, axis=-1), *zip(parts, signals, strict=True)
        )
        yield len(parts), coupling, signal


def _structure(part: Coupling) -> tuple[object, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(part)
    return structure, [np.shape(leaf) for leaf in leaves]
