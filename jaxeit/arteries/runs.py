"""From a network to waveforms: the periodic beat, and beats in turn from a given state."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeit.arteries import scheme
from jaxeit.arteries.checks import invalid_vessels
from jaxeit.arteries.expansions import widening
from jaxeit.arteries.failures import Cause, Failure
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.mean_flow import first_guess, head_scales
from jaxeit.arteries.network import Network
from jaxeit.arteries.periodic import Search, periodic_beat, pulse_scale
from jaxeit.arteries.ports import Port, ports
from jaxeit.arteries.scheme import Records, State
from jaxeit.arteries.wall import datum, friction, potential, rest_pressure, wall_at
from jaxeit.arteries.waveforms import Waveforms
from jaxeit.backend.arrays import Indices, Numbers, namespace

#: A widening, as a ratio of areas, whose loss a vessel with explicit fluxes cannot do without.
LOSSY = 1.5
LEAST_DAMPING = 1e-4  # the share of a loop's circulation that friction takes in a beat


def periodic(search: Search, network: Network) -> Waveforms:
    grid, given = search.grid, scheme.discretise(search.grid, network)
    guess = first_guess(grid, lax.stop_gradient(network))
    state, records, outcome = periodic_beat(search, given, *guess)

    changes = abs(jnp.concatenate(jax.tree.leaves(outcome.change)))
    closed = zip(_port_ends(grid, given.ports), state.couplings, strict=True)
    owners = [grid.vessel, grid.vessel, *(ends[0] for ends, stored in closed for _ in stored)]
    cause = jnp.where(outcome.error <= search.tolerance, Cause.NONE, Cause.NOT_PERIODIC)
    restless = Failure(
        cause, jnp.concatenate(owners)[changes.argmax()], outcome.beats * network.period
    )
    failure = _either(_failure(grid, network, outcome.broken, 0), restless)
    if len(grid.topology) >= grid.topology.node_count:
        damping = friction(network) * network.period / wall_at(network).rest_area
        cause = (damping.min() < LEAST_DAMPING) * int(Cause.FRICTIONLESS_LOOP)
        failure = _either(Failure(cause, damping.argmin(), 0.0), failure)
    return _waveforms(grid, network, given, state, records, changes.max(), outcome.beats, failure)


def rest(grid: Grid, network: Network) -> State:
    """Still blood at the reference pressure, in the units of `Waveforms.state`."""
    area, couplings = jnp.ones(len(grid.vessel)), []
    for block in grid.blocks:
        for port, signal in ports(block, network):
            vessels, outward = (each[port.span] for each in block.ends.of_ports)
            static = datum(network, vessels, (outward + 1) / 2)
            first = None if signal is None else signal[0]
            end = port.end(0 * static, static, port.wall.rest_area, 0 * network.period, first)
            couplings.append(port.coupling.steady(end))
    return State(area, 0 * area, tuple(couplings))


def next_beat(
    grid: Grid, network: Network, start: State, earlier: Array, began: Array
) -> Waveforms:
    """One beat from a result's state, after so many earlier ones, which took `began` seconds."""
    given, dtype = scheme.discretise(grid, network), scheme.precision(network)
    wall, speed = scheme.slot_walls(grid, network), scheme.speed_unit(grid, network)[grid.vessel]
    before = State(start.area * wall.rest_area, start.velocity / speed, start.couplings)
    before = jax.tree.map(lambda part: part.astype(dtype), before)
    after, records, broken = scheme.quick_beat(grid, given, before)

    scales = tuple(head_scales(port) for each in given.ports for port in each)
    heads = State(wall.elastance(after.area), wall.speed(after.area) * speed, scales)
    changes = jax.tree.map(lambda new, old, head: abs(new - old) * head, after, before, heads)
    residual = jnp.concatenate(jax.tree.leaves(changes)).max()
    residual /= pulse_scale(grid, given, records, 1e-3)
    failure = _failure(grid, network, broken, began)
    beat = _waveforms(grid, network, given, after, records, residual, earlier + 1, failure)
    return dataclasses.replace(beat, t=beat.t + jnp.asarray(began, dtype))


def joined(beats: Waveforms) -> Waveforms:
    """One run from its beats, which are stacked along a leading axis."""
    last, failure = beats[-1], beats[beats.converged.argmin()].failure
    spoil = namespace(beats).where(last.converged, 1, jnp.nan).astype(last.pressure.dtype)
    names = "pressure", "flow", "area", "inlets", "outlets"
    waves = jax.tree.map(
        lambda x: spoil * namespace(x).moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1),
        {name: getattr(beats, name) for name in names},
    )
    return dataclasses.replace(last, t=beats.t.ravel(), failure=failure, **waves)


def _port_ends(
    grid: Grid, closing: tuple[tuple[Port, ...], ...]
) -> Iterator[tuple[Indices, np.ndarray]]:
    """Each port's vessels, and whether it closes their ends."""
    for block, each in zip(grid.blocks, closing, strict=True):
        for port in each:
            vessels, outward = block.ends.of_ports
            yield vessels[port.span], outward[port.span] > 0


def _failure(grid: Grid, network: Network, broken: Array, began: Numbers) -> Failure:
    """What is wrong with the parameters, or else the first limit that a beat broke."""
    network, slot = lax.stop_gradient(network), broken.argmin()
    step, cause = jnp.divmod(jnp.where(broken[slot] < jnp.inf, broken[slot], 0), len(Cause))
    owners = jnp.concatenate([grid.vessel, grid.free_vessels])
    failure = Failure(cause.astype(int), owners[slot], began + step / grid.steps * network.period)

    wall = wall_at(dataclasses.replace(network, variations=()))
    transits = network.length / (grid.counts * wall.speed(wall.rest_area) * network.period)
    is_plain = (network.wall_viscosity == 0) & (widening(network, backflow=False) <= LOSSY)
    for faulty, fault in (
        (transits > grid.longest_transit, Cause.TOO_COARSE),
        (~is_plain & ~grid.is_implicit, Cause.NOT_PLAIN),
        (invalid_vessels(network), Cause.INVALID),
    ):
        failure = _either(
            Failure(faulty.any() * int(fault), faulty.argmax(), jnp.zeros(())), failure
        )
    return failure


def _either(first: Failure, second: Failure) -> Failure:
    return jax.tree.map(lambda *pair: jnp.where(first.cause != Cause.NONE, *pair), first, second)


def _waveforms(
    grid: Grid,
    network: Network,
    given: scheme.Coefficients,
    state: State,
    records: Records,
    residual: Array,
    beats: Array,
    failure: Failure,
) -> Waveforms:
    count, dtype = len(grid.sites), records.flow.dtype
    vessels, positions = (each[:count, None] for each in grid.probes)
    wall = jax.tree.map(lambda part: jnp.asarray(part, dtype), wall_at(network, vessels, positions))
    speeds = scheme.speed_unit(grid, network).astype(dtype)
    # A factor, unlike a choice, makes a failed run's derivatives NaN too.
    converged = failure.cause == Cause.NONE
    spoil = jnp.where(converged, 1, jnp.nan).astype(dtype)

    kept = jax.tree.map(lambda x: x[:: grid.steps // grid.samples], records)
    columns = grid.probe_columns[:count] if len(grid.layouts) > 1 else slice(count)

    def by_site(wave: Array) -> Array:
        return wave.T[columns]

    flow = spoil * by_site(kept.flow) * speeds[vessels]
    # Only the implicit block's heads count from the same pressure in every vessel.
    below = potential(network, vessels, positions)
    below = jnp.where(grid.is_implicit[vessels], datum(network, vessels, positions), below)
    total = elastic = by_site(kept.head) * speeds[vessels] ** 2 - below.astype(dtype)
    if kept.viscous.size:
        explicit = kept.head.shape[1] - kept.viscous.shape[1]
        elastic = total - by_site(jnp.pad(kept.viscous, ((0, 0), (explicit, 0))))
    area = wall.area_carrying(flow, elastic)
    mean_area, head = area.mean(axis=1, keepdims=True), total - (flow / area) ** 2 / 2

    lumped: tuple[dict[str, dict[str, Array]], ...] = {}, {}
    for ends, waves in zip(_port_ends(grid, given.ports), kept.couplings, strict=True):
        for column, (vessel, is_end) in enumerate(zip(*ends, strict=True) if waves else ()):
            own = {name: spoil * wave[:, column] for name, wave in waves.items()}
            lumped[int(is_end)][grid.topology.labels[vessel]] = own
    rest_area = scheme.slot_walls(grid, network).rest_area
    state = State(state.area / rest_area, state.velocity * speeds[grid.vessel], state.couplings)
    waveforms = Waveforms(
        t=jnp.arange(grid.samples) * network.period / grid.samples,
        pressure=rest_pressure(network, vessels) + network.density * head,
        flow=flow,
        area=area,
        inlets=lumped[0],
        outlets=lumped[1],
        wave_speed=wall.speed(mean_area)[:, 0],
        impedance=network.density * wall.impedance(mean_area)[:, 0],
        residual=lax.stop_gradient(residual),
        converged=converged,
        beats=beats.astype(int),
        failure=lax.stop_gradient(failure),
        state=jax.tree.map(lambda part: spoil * part, state),
        grid=grid,
    )
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, waveforms)
