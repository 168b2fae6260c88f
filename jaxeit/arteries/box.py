"""Implicit fluxes, by the box scheme, for vessels that would otherwise shrink the time step.

In the middle of a step, the mean of a cell's two faces has the cell's own flow and head. Linearised
about the present state, which keeps the second order, that makes the flows at both faces linear in
their heads. Conserving flow at every face then gives one system for the heads, over all implicit
vessels and their junctions. Any wave speed, wall viscosity or loss is stable. Units are SI.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.arteries.couplings import CouplingState, End, implicit_weight
from jaxeit.arteries.expansions import expansion_losses
from jaxeit.arteries.grid import VesselBlock
from jaxeit.arteries.losses import Blood, PlacedLoss
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import Closed, Port
from jaxeit.arteries.wall import Wall, datum, friction, shape_at, wall_damping
from jaxeit.backend.arrays import Floats, Indices
from jaxeit.backend.routines import add_at, read_at

INSIDE = 1e-7  # of a vessel: how far from a face a cell's own radius there is taken


class ImplicitCells(NamedTuple):
    """A network's parameters on the implicit block, (slots,).

    Attributes:
        speed: a cell in a step; and `inertia`, the same with the effect of a taper.
        damping: the wall's viscous head is this, times the step's change in area, over sqrt(A).
        drag: friction takes this head, times the velocity, over the area.
        forward_loss, backward_loss: expansions take this head, times the velocity's square.
        entry: beside an end whose pressure is held, the inward direction over the wave speed.
    """

    wall: Wall
    datum: Array
    speed: Array
    inertia: Array
    damping: Array
    drag: Array
    forward_loss: Array
    backward_loss: Array
    entry: Array
    losses: tuple[PlacedLoss, ...]
    blood: Blood


class Linear(eqx.Module):
    """(slots,) a quantity as a function of the heads at the faces before and after each cell."""

    constant: Array
    before: Array
    after: Array

    def __call__(self, heads: Array) -> Array:
        return self.constant + self.before * heads[:-1] + self.after * heads[1:]


class Linearised(NamedTuple):
    """A step of each cell.

    Attributes:
        swelling: the change in area.
        entering, leaving: the flows at its two faces.
        mobility, lost, lost_by_area: the velocity changes by `mobility` times the fall in head less
            `lost + lost_by_area * swelling`.
        viscous: the wall's head for each unit of swelling.
        static: its static head now.
    """

    swelling: Linear
    entering: Linear
    leaving: Linear
    mobility: Array
    lost: Array
    lost_by_area: Array
    viscous: Array
    static: Array


class Solved(NamedTuple):
    """A step of the block.

    Attributes:
        cells: the next area and velocity.
        probes: the flow and the total head there; and `viscous`, the wall's viscous head.
        joined_heads: the total heads where explicit vessels meet the block.
        closed: for each port.
    """

    cells: tuple[Array, Array]
    probes: tuple[Array, Array]
    viscous: Array
    joined_heads: Array
    closed: list[Closed]


def discretise(block: VesselBlock, network: Network, wall: Wall) -> ImplicitCells:
    vessel, (start, end) = block.row.vessel, block.row.edges
    step = network.period / block.grid.steps
    length = network.length[vessel] * np.where(block.row.is_cell, end - start, 1)
    inward = INSIDE * block.row.is_cell
    left, middle, right = (
        shape_at(network, vessel, at).radius
        for at in (start + inward, block.row.position, end - inward)
    )

    def mean(power: int) -> Array:
        """Of the middle's area over the local one, to this power, by Simpson's rule."""
        return ((middle / left) ** (2 * power) + 4 + (middle / right) ** (2 * power)) / 6

    forward, backward, entrance = expansion_losses(block, network, (left, middle, right))
    return ImplicitCells(
        wall=wall,
        datum=datum(network, vessel, block.row.position),
        speed=length / step,
        inertia=length / step * mean(1),
        damping=wall_damping(network, vessel, block.row.position) / step,
        drag=friction(network)[vessel] * (length * mean(2) + entrance),
        forward_loss=forward,
        backward_loss=backward,
        entry=_inward(block) / wall.speed(wall.rest_area),
        losses=network.losses,
        blood=Blood(network.density, network.viscosity),
    )


def _inward(block: VesselBlock) -> Floats:
    """(slots,) the direction into the vessel, in the last cell at a free end with no given flow."""
    grid, ends, inward = block.grid, block.ends, np.zeros(len(block.row.vessel))
    vessels, outward = ends.of_ports
    is_fed = np.isin(vessels, np.compress(grid.inlet_is_flow, grid.topology.inlets)) & (outward < 0)
    inward[block.row.cell[ends.free][~is_fed]] = -outward[~is_fed]
    return inward


def _linearise(
    block: VesselBlock, given: ImplicitCells, area: Array, velocity: Array
) -> Linearised:
    # Blood that enters at a held pressure amplifies a mode that flips from face to face, by twice
    # its Mach number. No cell's friction feels that mode, so the first cell damps it.
    weight = implicit_weight(1 / block.grid.steps) + jnp.maximum(given.entry * velocity, 0)
    is_cell = block.row.is_cell.astype(area.dtype)
    viscous_drag = given.drag / area
    jet = jnp.where(velocity > 0, given.forward_loss, given.backward_loss) * abs(velocity)
    lost, by_velocity = (viscous_drag + jet) * velocity, viscous_drag + 2 * jet
    by_area = -viscous_drag * velocity / area
    if given.losses:
        extra = _placed_losses(block, given, area, velocity)
        lost, by_velocity, by_area = (
            add_at(whole, extra[0], part)
            for whole, part in zip((lost, by_velocity, by_area), extra[1:], strict=True)
        )
    mobility, by_area = is_cell / (given.inertia + weight * by_velocity), weight * by_area

    static, viscous = given.datum + given.wall.head(area), given.damping / jnp.sqrt(area)
    carry, conductance = weight * velocity * mobility, weight * area * mobility
    give = is_cell / (weight * given.wall.elastance(area) + viscous - carry * by_area)
    constant = carry * lost - static - velocity * velocity / 2
    swelling = Linear(give * constant, give * (0.5 - carry), give * (0.5 + carry))

    # An idle slot keeps its velocity for ever, so that must act on nothing: else its cotangent
    # would have no periodic state.
    carried = is_cell * area * velocity

    def flow(side: float) -> Linear:
        per_swelling = weight * velocity - conductance * by_area + side * given.speed
        return Linear(
            carried - conductance * lost + per_swelling * swelling.constant,
            per_swelling * swelling.before + conductance,
            per_swelling * swelling.after - conductance,
        )

    return Linearised(swelling, flow(0.5), flow(-0.5), mobility, lost, by_area, viscous, static)


def step(
    block: VesselBlock,
    given: ImplicitCells,
    area: Array,
    velocity: Array,
    joined: tuple[Array, Array] | None,
    ports: Sequence[tuple[Port, CouplingState, Array | None]],
    time: Array,
) -> Solved:
    """Advance the block by one time step.

    Args:
        joined: the admittance and what is carried, at the explicit ends that meet the block.
        ports: the block's, each with its state and signal.
    """
    row, cells, free = block.row, _linearise(block, given, area, velocity), block.ends.free
    explicit, outward = block.grid.blocks[0].ends, block.ends.outward[free].astype(area.dtype)
    faces = np.r_[block.node_faces[explicit.node[explicit.joined]], row.face[free]]
    loads, ends = [] if joined is None else [joined], []
    if ports:  # their ends are estimated from the last cells
        values = area * velocity, cells.static, area / given.wall.rest_area
        flow, static, swell = (read_at(each, row.cell[free])[1] for each in values)
    for port, state, signal in ports:
        last = (flow * outward)[port.span], static[port.span], swell[port.span]
        ends.append(_estimated(port, state, *last, time, signal))
        loads.append(_load(port, state, ends[-1]))
    conductances, sources = map(jnp.concatenate, zip(*loads, strict=True))
    heads, at_loads = read_at(_face_heads(block, cells, faces, conductances, sources), faces)
    at_joined, at_free = jnp.split(at_loads, [len(faces) - len(outward)])

    swelling = cells.swelling(heads)
    fall = heads[:-1] - heads[1:] - cells.lost - cells.lost_by_area * swelling
    is_last = (row.is_cell & ~np.roll(row.is_cell, -1)).astype(area.dtype)
    flows = jnp.pad(cells.entering(heads), (0, 1)) + jnp.pad(is_last * cells.leaving(heads), (1, 0))
    if ports:
        flows, outflows = read_at(flows, row.face[free])
    closed = [
        _settled((outflows * outward)[port.span], at_free[port.span], end)
        for (port, _, _), end in zip(ports, ends, strict=True)
    ]
    return Solved(
        cells=(area + swelling, velocity + cells.mobility * fall),
        probes=(row.probed(flows)[1], row.probed(heads)[1]),
        viscous=row.probed_cells(cells.viscous * swelling),
        joined_heads=at_joined,
        closed=closed,
    )


def _estimated(
    port: Port,
    state: CouplingState,
    flow: Array,
    static: Array,
    swell: Array,
    time: Array,
    signal: Array | None,
) -> End:
    """From the last cell's flow, static head and A / A0. The coupling is then solved against
    the wave that leaves the vessel, so that everything is linearised near the answer."""
    end = port.end(flow, static, swell * port.wall.rest_area, time, signal)
    impedance = end.wave_speed / end.area
    arriving = static + impedance * flow
    for _ in range(0 if port.coupling.is_flow else max(port.coupling.sweeps - 1, 1)):
        behind, resistance, openness = port.relation(state, end)
        flow = (openness * arriving - behind) / (openness * impedance + resistance)
        rise = arriving - impedance * flow - static
        area = swell * port.wall.rest_area * (1 + rise / end.wave_speed**2)
        end = end._replace(flow=flow, pressure=port.pressure(static + rise), area=area)
    return end


def _load(port: Port, state: CouplingState, end: End) -> tuple[Array, Array]:
    """The conductance and source of a port: it takes `conductance * total head - source`."""
    behind, resistance, openness = port.relation(state, end)
    velocity = end.flow / end.area
    resistance += openness * velocity / end.area
    least = max(1e-8, float(jnp.finfo(velocity.dtype).eps) ** 0.6) * openness
    least *= jax.lax.stop_gradient(end.rest_wave_speed / end.area)
    inverse = 1 / (resistance + jnp.where(resistance < 0, -least, least))
    return openness * inverse, (behind - openness * velocity**2 / 2) * inverse


def _settled(flow: Array, total: Array, end: End) -> Closed:
    """The flow and the static head at a port's ends, from the flow and the total head."""
    velocity = end.flow / end.area
    return Closed(flow, total - velocity * (flow / end.area - velocity / 2), end)


def _face_heads(
    block: VesselBlock, cells: Linearised, faces: Indices, conductances: Array, sources: Array
) -> Array:
    """(faces,) total heads, when these faces also lose `conductance * head - source`."""
    entering, leaving = cells.entering, cells.leaving
    diagonal = jnp.pad(entering.before, (0, 1)) - jnp.pad(leaving.after, (1, 0))
    right = jnp.pad(leaving.constant, (1, 0)) - jnp.pad(entering.constant, (0, 1))
    diagonal, right = add_at(diagonal, faces, conductances), add_at(right, faces, sources)
    return block.chains.solve(diagonal, entering.after, -leaving.before, right)


def _placed_losses(
    block: VesselBlock, given: ImplicitCells, area: Array, velocity: Array
) -> tuple[Indices, Array, Array, Array]:
    """Their cells; the heads that they take; and those heads' slopes by velocity and by area."""
    places = [(each.vessel, each.position) for each in given.losses]
    cells = block.row.cells_at(*map(np.array, zip(*places, strict=True)))

    def lost(velocities: Array, areas: Array) -> Array:
        drops = [
            each.loss.pressure_drop(u * a, a, given.blood)
            for each, u, a in zip(given.losses, velocities, areas, strict=True)
        ]
        return jnp.stack(drops) / given.blood.density

    heads, slope = jax.linearize(lost, read_at(velocity, cells)[1], read_at(area, cells)[1])
    one, zero = jnp.ones_like(heads), jnp.zeros_like(heads)
    return cells, heads, slope(one, zero), slope(zero, one)
