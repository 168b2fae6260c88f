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
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.layouts import Layout
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import Clock, Port, ports
from jaxeit.arteries.wall import Wall, wall_at
from jaxeit.backend.devices import is_wide
from jaxeit.backend.routines import as_one_routine, end_to_end, one_at_a_time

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
        explicit: for each of that block's layouts.
        ports: those of the explicit block, and those of the implicit one.
        clock: with an axis for the steps.
        inlet_units: the head that a unit of each inlet's record stands for.
        stiffest: the largest wall's head for a strain of 1, which sizes rounding errors.
    """

    explicit: tuple[maccormack.ExplicitCells, ...]
    implicit: box.ImplicitCells | None
    ports: tuple[tuple[Port, ...], tuple[Port, ...]]
    clock: Clock
    inlet_units: Array
    stiffest: Array


class _Split(NamedTuple):
    """The state within a beat: the area and velocity of each layout apart."""

    cells: tuple[tuple[Array, Array], ...]
    couplings: tuple[CouplingState, ...]


def precision(network: Network) -> np.dtype:
    return jnp.result_type(network.length)


def speed_unit(grid: Grid, network: Network) -> Array:
    """(vessels,) m/s: a cell in a step, in the explicit block."""
    speed = network.length / grid.counts * grid.steps / network.period
    return jnp.where(grid.is_implicit, 1, speed) if grid.implicit else speed


def slot_walls(slots: Grid | Layout, network: Network) -> Wall:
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
    cells = wall_at(network, grid.vessel, grid.position)
    coefficients = Coefficients(
        explicit=tuple(
            maccormack.discretise(layout, network, slot_walls(layout, network), speed, grid.steps)
            for layout in explicit.layouts
        ),
        implicit=box.discretise(implicit, network, slot_walls(implicit.row, network))
        if grid.implicit
        else None,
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
    (explicit, implicit), count = grid.blocks, len(given.ports[0])
    ports = list(zip(given.ports[0] + given.ports[1], state.couplings, clock.signals, strict=True))
    layouts = list(zip(explicit.layouts, given.explicit, strict=True))
    predicted = [maccormack.predict(*x, *y) for x, y in zip(layouts, state.cells, strict=False)]

    # Explicit ends close one by one, but for those that meet implicit vessels.
    closed, heads, joined = [], [], None
    if predicted:
        arriving = maccormack.gathered(explicit, predicted)
        for port, stored, signal in ports[:count]:
            found, total = maccormack.meet(port, stored, arriving, clock.time, signal)
            closed.append(found)
            heads.append(total)
        joined = arriving.admittance[explicit.ends.joined], arriving.carried[explicit.ends.joined]

    cells, probes, viscous = [], [], clock.time[None][:0]
    if given.implicit is not None:
        solved = box.step(
            implicit, given.implicit, *state.cells[-1], joined, ports[count:], clock.time
        )
        closed += solved.closed
        heads.insert(0, solved.joined_heads)
        cells, probes, viscous = [solved.cells], [solved.probes], solved.viscous
    if predicted:
        pieces = zip(
            layouts, predicted, maccormack.end_heads(explicit, arriving, heads), strict=True
        )
        corrected = [maccormack.correct(*layout, inner, ends) for layout, inner, ends in pieces]
        cells, probes = [x for x, _ in corrected] + cells, [x for _, x in corrected] + probes

    ended = [(port, stored, found) for (port, stored, _), found in zip(ports, closed, strict=True)]
    couplings, recorded = zip(*(port.advance(x, found) for port, x, found in ended), strict=True)
    chokes = jnp.concatenate([port.chokes(found) for port, _, found in ended])
    flow, head = map(end_to_end, zip(*probes, strict=True))
    return _Split(tuple(cells), couplings), Records(flow, head, viscous, recorded), chokes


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
    shapes = [layout.vessel.shape for layout in grid.layouts]
    cuts = np.cumsum([layout.vessel.size for layout in grid.layouts])[:-1]
    area, velocity = (map(jnp.reshape, jnp.split(x, cuts), shapes) for x in state[:2])
    return _Split(tuple(zip(area, velocity, strict=True)), state.couplings)


def _joined(state: _Split) -> State:
    area, velocity = (
        jnp.concatenate([x.ravel() for x in xs]) for xs in zip(*state.cells, strict=True)
    )
    return State(area, velocity, state.couplings)


def _broken_limits(given: Coefficients, state: _Split) -> Array:
    """(slots,) a cause, or infinity. Speeds are compared as fourth powers, which need no root."""

    def cause(wall: Wall, area: Array, waves: Array, blood: Array, is_stable: Array) -> Array:
        found = jnp.where(is_stable, jnp.inf, float(Cause.UNSTABLE))
        found = jnp.where(blood**4 >= waves, float(Cause.CHOKED), found)
        found = jnp.where(area > SWOLLEN * wall.rest_area, float(Cause.SWOLLEN), found)
        return jnp.where(area < COLLAPSED * wall.rest_area, float(Cause.COLLAPSE), found)

    causes = []
    for (wall, *_), (area, velocity) in zip(given.explicit, state.cells, strict=False):
        waves, blood = wall.stiffness**2 / 4 * area, abs(velocity)
        causes.append(cause(wall, area, waves, blood, waves <= (1 - blood) ** 4))
    if given.implicit is not None:
        wall, (area, velocity) = given.implicit.wall, state.cells[-1]
        waves = (area * wall.elastance(area)) ** 2
        causes.append(cause(wall, area, waves, velocity, jnp.isfinite(waves + velocity)))
    return end_to_end(causes)
