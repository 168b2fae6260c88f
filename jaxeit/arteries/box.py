"""Implicit fluxes, by the box scheme, for vessels that would otherwise shrink the time step.

In the middle of a step, the mean of a cell's two faces has the cell's own flow and head. Linearised
about the present state, which keeps the second order, that makes the flows at both faces linear in
their heads. Conserving flow at every face then gives one system for the heads, over all implicit
vessels and their junctions. Any wave speed, wall viscosity or loss is stable. Units are SI.
"""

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
from jaxeit.arteries.maccormack import probed
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import Port
from jaxeit.arteries.wall import Wall, datum, friction, shape_at, wall_damping
from jaxeit.backend.arrays import Indices
from jaxeit.backend.routines import add_at, read_at

INSIDE = 1e-7  # of a vessel: how far from a face a cell's own radius there is taken


class ImplicitCells(NamedTuple):
    """A network's parameters on the implicit block, (slots,).

    Attributes:
        speed: a cell in a step; and `inertia`, the same with the effect of a taper.
        damping: the wall's viscous head is this, times the step's change in area, over sqrt(A).
        drag: friction takes this head, times the velocity, over the area.
        forward_loss, backward_loss: expansions take this head, times the velocity's square.
    """

    wall: Wall
    datum: Array
    speed: Array
    inertia: Array
    damping: Array
    drag: Array
    forward_loss: Array
    backward_loss: Array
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


def discretise(block: VesselBlock, network: Network, wall: Wall) -> ImplicitCells:
    vessel, (start, end) = block.vessel, block.edges
    step = network.period / block.grid.steps
    length = network.length[vessel] * np.where(block.is_cell, end - start, 1)
    inward = INSIDE * block.is_cell
    left, middle, right = (
        shape_at(network, vessel, at).radius
        for at in (start + inward, block.position, end - inward)
    )

    def mean(power: int) -> Array:
        """Of the middle's area over the local one, to this power, by Simpson's rule."""
        return ((middle / left) ** (2 * power) + 4 + (middle / right) ** (2 * power)) / 6

    forward, backward, entrance = expansion_losses(block, network, (left, middle, right))
    return ImplicitCells(
        wall=wall,
        datum=datum(network, vessel, block.position),
        speed=length / step,
        inertia=length / step * mean(1),
        damping=wall_damping(network, vessel, block.position) / step,
        drag=friction(network)[vessel] * (length * mean(2) + entrance),
        forward_loss=forward,
        backward_loss=backward,
        losses=network.losses,
        blood=Blood(network.density, network.viscosity),
    )


def linearise(block: VesselBlock, given: ImplicitCells, area: Array, velocity: Array) -> Linearised:
    weight, is_cell = implicit_weight(1 / block.grid.steps), block.is_cell.astype(area.dtype)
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


def at_free_ends(
    block: VesselBlock, given: ImplicitCells, cells: Linearised, area: Array, velocity: Array
) -> tuple[Array, Array, Array]:
    """Estimates from the last cells: the outward flow, the static head, and A / A0."""
    ends = block.ends
    values = area * velocity, cells.static, area / given.wall.rest_area
    flow, static, swell = (read_at(each, ends.cell[ends.free])[1] for each in values)
    return flow * ends.outward[ends.free].astype(flow.dtype), static, swell


def load(port: Port, state: CouplingState, end: End) -> tuple[Array, Array]:
    """The conductance and source of a port: it takes `conductance * total head - source`."""
    behind, resistance, openness = port.relation(state, end)
    velocity = end.flow / end.area
    resistance += openness * velocity / end.area
    least = max(1e-8, float(jnp.finfo(velocity.dtype).eps) ** 0.6) * openness
    least *= jax.lax.stop_gradient(end.rest_wave_speed / end.area)
    inverse = 1 / (resistance + jnp.where(resistance < 0, -least, least))
    return openness * inverse, (behind - openness * velocity**2 / 2) * inverse


def settled(flow: Array, total: Array, end: End) -> tuple[Array, Array]:
    """The flow and the static head at a port's ends, from the flow and the total head."""
    velocity = end.flow / end.area
    return flow, total - velocity * (flow / end.area - velocity / 2)


def face_heads(
    block: VesselBlock, cells: Linearised, faces: Indices, conductances: Array, sources: Array
) -> Array:
    """(faces,) total heads, when these faces also lose `conductance * head - source`."""
    entering, leaving = cells.entering, cells.leaving
    diagonal = jnp.pad(entering.before, (0, 1)) - jnp.pad(leaving.after, (1, 0))
    right = jnp.pad(leaving.constant, (1, 0)) - jnp.pad(entering.constant, (0, 1))
    diagonal, right = add_at(diagonal, faces, conductances), add_at(right, faces, sources)
    return block.chains.solve(diagonal, entering.after, -leaving.before, right)


def correct(
    block: VesselBlock, cells: Linearised, area: Array, velocity: Array, heads: Array
) -> tuple[tuple[Array, Array], Array, list[Array]]:
    """The next area and velocity; the faces' flows; and the probes' flow, head and viscous head."""
    swelling = cells.swelling(heads)
    fall = heads[:-1] - heads[1:] - cells.lost - cells.lost_by_area * swelling
    is_last = (block.is_cell & ~np.roll(block.is_cell, -1)).astype(area.dtype)
    flows = jnp.pad(cells.entering(heads), (0, 1)) + jnp.pad(is_last * cells.leaving(heads), (1, 0))
    (flows, flow), (_, head), viscous = probed(block, flows), probed(block, heads), swelling[:0]
    if len(flow):
        pairs, weight = block.probe_cells
        near, other = read_at(cells.viscous * swelling, pairs.ravel())[1].reshape(2, -1)
        viscous = near + weight.astype(area.dtype) * (other - near)
    return (area + swelling, velocity + cells.mobility * fall), flows, [flow, head, viscous]


def _placed_losses(
    block: VesselBlock, given: ImplicitCells, area: Array, velocity: Array
) -> tuple[Indices, Array, Array, Array]:
    """Their cells; the heads that they take; and those heads' slopes by velocity and by area."""
    places = [(each.vessel, each.position) for each in given.losses]
    cells = block.cells_at(*map(np.array, zip(*places, strict=True)))

    def lost(velocities: Array, areas: Array) -> Array:
        drops = [
            each.loss.pressure_drop(u * a, a, given.blood)
            for each, u, a in zip(given.losses, velocities, areas, strict=True)
        ]
        return jnp.stack(drops) / given.blood.density

    heads, slope = jax.linearize(lost, read_at(velocity, cells)[1], read_at(area, cells)[1])
    one, zero = jnp.ones_like(heads), jnp.zeros_like(heads)
    return cells, heads, slope(one, zero), slope(zero, one)
