"""Time steps of the one-dimensional equations in area A and velocity U:

    dA/dt + dQ/dx = 0,        Q = A U,
    dU/dt + dH/dx = -k U / A, H = U² / 2 + P / density + g z.

Each cell changes by the difference of the fluxes Q and H at its faces, which conserves volume to
rounding. `maccormack.py` gives them explicitly, and `box.py` implicitly. They meet at junctions.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeit.arteries import box, maccormack
from jaxeit.arteries.couplings import CouplingState
from jaxeit.arteries.failures import Cause
from jaxeit.arteries.grid import Grid, VesselBlock
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import Clock, Port, ports
from jaxeit.arteries.wall import Wall, wall_at
from jaxeit.backend.devices import is_wide
from jaxeit.backend.routines import as_one_routine, one_at_a_time, read_at

#: Reverse mode stores the state at every step of a beat, or past this size only at some.
STORED_BYTES = 2**28
COLLAPSED, SWOLLEN = 0.2, 8  # times the rest area
WATCHED_EVERY = 4  # steps


class State(NamedTuple):
    """Area and velocity in each slot, and the states of each port's couplings."""

    area: Array
    velocity: Array
    couplings: tuple[CouplingState, ...]


class Records(NamedTuple):
    """What a step leaves at the probes, halfway through it, in the order of `Grid.probe_columns`.

    Attributes:
        head: the total one.
        viscous: the wall's viscous head, at the implicit block's probes.
        couplings: what each port records.
    """

    flow: Array
    head: Array
    viscous: Array
    couplings: tuple[dict[str, Array], ...]


class Coefficients(NamedTuple):
    """A network's parameters on a grid.

    Attributes:
        ports: those of the explicit block, and those of the implicit one.
        clock: with an axis for the steps.
        inlet_units: the head that a unit of each inlet's record stands for.
        stiffest: the largest wall's head for a strain of 1, which sizes rounding errors.
    """

    explicit: maccormack.ExplicitCells | None
    implicit: box.ImplicitCells | None
    ports: tuple[tuple[Port, ...], tuple[Port, ...]]
    clock: Clock
    inlet_units: Array
    stiffest: Array


class _Split(NamedTuple):
    """The state within a beat: area and velocity of each block apart."""

    explicit: tuple[Array, Array]
    implicit: tuple[Array, Array]
    couplings: tuple[CouplingState, ...]


def precision(network: Network) -> np.dtype:
    return jnp.result_type(network.length)


def speed_unit(grid: Grid, network: Network) -> Array:
    """(vessels,) m/s: a cell in a step, in the explicit block."""
    speed = network.length / grid.counts * grid.steps / network.period
    return jnp.where(grid.is_implicit, 1, speed) if grid.implicit else speed


def slot_walls(slots: Grid | VesselBlock, network: Network) -> Wall:
    """(slots,) Idle slots are so wide that no neighbour's flow could empty them."""
    wall = wall_at(network, slots.vessel, slots.position)
    return wall._replace(root=wall.root + ~slots.is_cell)


def discretise(grid: Grid, network: Network) -> Coefficients:
    (explicit, implicit), speed = grid.blocks, speed_unit(grid, network)
    closing = [list(ports(block, network)) for block in grid.blocks]

    def prepared(port: Port) -> Port:
        return eqx.tree_at(lambda x: x.coupling, port, port.coupling.prepared(port.step))

    first, second = (tuple(prepared(port) for port, _ in each) for each in closing)
    signals = tuple(signal for each in closing for _, signal in each)
    walls = [slot_walls(block, network) for block in grid.blocks]
    cells = wall_at(network, grid.vessel, grid.position)
    coefficients = Coefficients(
        explicit=maccormack.discretise(explicit, network, walls[0], speed) if explicit else None,
        implicit=box.discretise(implicit, network, walls[1]) if implicit else None,
        ports=(first, second),
        clock=Clock(np.arange(grid.steps) / grid.steps * network.period, signals),
        inlet_units=speed[np.array(grid.topology.inlets)] ** 2,
        stiffest=(cells.stiffness * cells.root).max(),
    )
    return jax.tree.map(lambda array: jnp.asarray(array, precision(network)), coefficients)


def _step(
    grid: Grid, given: Coefficients, state: _Split, clock: Clock
) -> tuple[_Split, Records, Array]:
    """The next state; the records; and which of the free ends choke."""
    (explicit, implicit), dtype = grid.blocks, clock.time.dtype
    pending = iter(zip(state.couplings, clock.signals, strict=True))
    closed, heads, probes = [], [], []
    faces, conductances, sources = [], [], []

    if given.explicit is not None:
        area, velocity, inner, arriving = maccormack.predict(
            explicit, given.explicit, *state.explicit
        )
        for port, (stored, signal) in zip(given.ports[0], pending, strict=False):
            flow, static, total, end = maccormack.meet(port, stored, arriving, clock.time, signal)
            closed.append((port, stored, flow, static, end))
            heads.append(total)
        if len(joined := implicit.node_faces[explicit.ends.node[explicit.ends.joined]]):
            faces.append(joined)
            conductances.append(arriving.admittance[explicit.ends.joined])
            sources.append(arriving.carried[explicit.ends.joined])

    if given.implicit is not None:
        ends, cells = implicit.ends, box.linearise(implicit, given.implicit, *state.implicit)
        waiting, free = [], ends.face[ends.free]
        if len(free):
            estimates = box.at_free_ends(implicit, given.implicit, cells, *state.implicit)
            faces.append(free)
        for port, (stored, signal) in zip(given.ports[1], pending, strict=True):
            span = slice(port.start - ends.free.start, port.stop - ends.free.start)
            flow, static, swell = (each[span] for each in estimates)
            end = port.end(flow, static, swell * port.wall.rest_area, clock.time, signal)
            conductance, source = box.load(port, stored, end)
            conductances.append(conductance)
            sources.append(source)
            waiting.append((port, stored, span, end))
        loads = np.concatenate(faces), jnp.concatenate(conductances), jnp.concatenate(sources)
        face_heads, at_loads = read_at(box.face_heads(implicit, cells, *loads), loads[0])
        at_joined, at_free = jnp.split(at_loads, [len(loads[0]) - len(free)])
        heads.insert(0, at_joined)
        advanced, flows, probed = box.correct(implicit, cells, *state.implicit, face_heads)
        state = state._replace(implicit=advanced)
        probes.append(probed)
        if len(free):
            outflows = read_at(flows, free)[1] * ends.outward[ends.free].astype(dtype)
        for port, stored, span, end in waiting:
            closed.append((port, stored, *box.settled(outflows[span], at_free[span], end), end))

    if given.explicit is not None:
        at_ends = jnp.concatenate([*maccormack.junction_heads(explicit, arriving), *heads])
        advanced, probed = maccormack.correct(
            explicit, given.explicit, (area, velocity), inner, arriving, at_ends
        )
        state = state._replace(explicit=advanced)
        probes.insert(0, [*probed, probed[0][:0]])

    couplings, recorded = zip(*(port.advance(*rest) for port, *rest in closed), strict=True)
    chokes = jnp.concatenate([port.chokes(flow, static) for port, _, flow, static, _ in closed])
    flow, head, viscous = (jnp.concatenate(each) for each in zip(*probes, strict=True))
    return state._replace(couplings=couplings), Records(flow, head, viscous, recorded), chokes


def beat(grid: Grid, given: Coefficients, state: State) -> tuple[State, Records]:
    """The state a beat later, and the records of every step."""
    advance = jax.checkpoint(lambda *now: _step(grid, given, *now)[:2], prevent_cse=False)
    if grid.steps * 2 * state.area.nbytes <= STORED_BYTES:
        after, records = lax.scan(advance, _split(grid, state), given.clock)
        return _joined(after), records
    divisors = [each for each in range(1, grid.steps + 1) if grid.steps % each == 0]
    count = divisors[len(divisors) // 2]
    blocks = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), given.clock)
    block = jax.checkpoint(partial(lax.scan, advance), prevent_cse=False)
    after, records = lax.scan(block, _split(grid, state), blocks)
    return _joined(after), jax.tree.map(lambda x: x.reshape(grid.steps, *x.shape[2:]), records)


def watched_beat(grid: Grid, given: Coefficients, state: State) -> tuple[State, Records, Array]:
    """As `beat`, and when each slot, then each free end, first broke a limit, as
    `len(Cause) * step + cause`."""

    def watch(broken: Array, state: _Split, stamp: Array) -> Array:
        return jnp.minimum(broken, stamp + _broken_limits(*lax.stop_gradient((given, state))))

    def advance(carry: tuple[_Split, Array, Array], now: tuple) -> tuple[tuple, Records]:
        (state, broken, choked), (clock, stamp, is_due) = carry, now
        if is_wide():  # a branch would make the device wait for the host at every step
            broken = jnp.where(is_due, watch(broken, state, stamp), broken)
        else:
            broken = lax.cond(is_due, watch, lambda broken, *_: broken, broken, state, stamp)
        state, record, chokes = _step(grid, given, state, clock)
        choked = jnp.minimum(choked, jnp.where(chokes, stamp + float(Cause.CHOKED), jnp.inf))
        return (state, broken, choked), record

    stamps = len(Cause) * jnp.arange(grid.steps, dtype=state.area.dtype)
    due = np.arange(grid.steps) % WATCHED_EVERY == 0
    start = (
        _split(grid, state),
        jnp.full_like(state.area, jnp.inf),
        jnp.full_like(state.area, jnp.inf, shape=len(grid.free_vessels)),
    )
    advance = jax.checkpoint(advance, prevent_cse=False)
    (after, broken, choked), records = lax.scan(advance, start, (given.clock, stamps, due))
    broken = jnp.concatenate([jnp.where(grid.is_cell, broken, jnp.inf), choked])
    return _joined(after), records, broken


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def quick_beat(grid: Grid, given: Coefficients, state: State) -> tuple[State, Records, Array]:
    """`watched_beat` as one routine. Derivatives go through its steps."""
    return one_at_a_time(as_one_routine(partial(watched_beat, grid)))(given, state)


quick_beat.defjvp(lambda grid, *pairs: jax.jvp(partial(watched_beat, grid), *pairs))


def inlet_heads(grid: Grid, given: Coefficients, records: Records) -> Array:
    """(steps, inlets) total heads, above some constant."""
    return records.head[:, grid.probe_columns[len(grid.sites) :]] * given.inlet_units


def _split(grid: Grid, state: State) -> _Split:
    count, (area, velocity, couplings) = len(grid.blocks[0].vessel), state
    return _Split((area[:count], velocity[:count]), (area[count:], velocity[count:]), couplings)


def _joined(state: _Split) -> State:
    area, velocity = map(jnp.concatenate, zip(state.explicit, state.implicit, strict=True))
    return State(area, velocity, state.couplings)


def _broken_limits(given: Coefficients, state: _Split) -> Array:
    """(slots,) a cause, or infinity. Speeds are compared as fourth powers, which need no root."""

    def cause(wall: Wall, area: Array, waves: Array, blood: Array, is_stable: Array) -> Array:
        found = jnp.where(is_stable, jnp.inf, float(Cause.UNSTABLE))
        found = jnp.where(blood**4 >= waves, float(Cause.CHOKED), found)
        found = jnp.where(area > SWOLLEN * wall.rest_area, float(Cause.SWOLLEN), found)
        return jnp.where(area < COLLAPSED * wall.rest_area, float(Cause.COLLAPSE), found)

    causes = []
    if given.explicit is not None:
        wall, (area, velocity) = given.explicit.wall, state.explicit
        waves, blood = wall.stiffness**2 / 4 * area, abs(velocity)
        causes.append(cause(wall, area, waves, blood, waves <= (1 - blood) ** 4))
    if given.implicit is not None:
        wall, (area, velocity) = given.implicit.wall, state.implicit
        waves = (area * wall.elastance(area)) ** 2
        causes.append(cause(wall, area, waves, velocity, jnp.isfinite(waves + velocity)))
    return jnp.concatenate(causes)
