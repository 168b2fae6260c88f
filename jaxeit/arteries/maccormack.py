"""Explicit fluxes, by MacCormack's scheme, for plain elastic vessels.

A taper and gravity enter only through the wall law inside the head, so they have no source term to
balance. Within a vessel, lengths count in cells and times in steps, so that speeds are Courant
numbers.

Along the characteristic that leaves a vessel, `flow + admittance * head` is carried to the end from
inside, with flow counted outward. A junction or a coupling supplies the second equation. At a
junction that is linear, so mass and total pressure are conserved exactly, with no iteration.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxeit.arteries.couplings import CouplingState
from jaxeit.arteries.grid import VesselBlock
from jaxeit.arteries.layouts import Layout
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import Closed, Port
from jaxeit.arteries.wall import Wall, friction, head_of, potential, rest_pressure, wall_at
from jaxeit.backend.arrays import Indices, Numbers
from jaxeit.backend.routines import end_to_end, read_at


class ExplicitCells(NamedTuple):
    """A network's parameters on one layout of the explicit block.

    Attributes:
        wall: (slots,) with speeds as Courant numbers, and shifted by gravity.
        drag: (slots,) friction over half a step, as an area.
        to_physical, to_grid: (ends,) factors for the outward flow, and for the head.
        datum: (ends,) the head of the pressure at rest.
        admittance: (ends,) an intercept and a slope over the last cell's area. It only weighs two
            estimates of one value, so need not be exact.
    """

    wall: Wall
    drag: Array
    to_physical: tuple[Array, Array]
    to_grid: tuple[Array, Array]
    datum: Array
    admittance: tuple[Array, Array]


class Arriving(NamedTuple):
    """(ends,) what reaches the ends from inside over a step; `area` is the last cell's."""

    flow: Array
    area: Array
    admittance: Array
    carried: Array


class Predicted(NamedTuple):
    """A layout's area, its velocity after friction, and the flow and head at its inner faces."""

    area: Array
    velocity: Array
    faces: tuple[Array, Array]
    arriving: Arriving


def discretise(
    layout: Layout, network: Network, wall: Wall, speed: Numbers, steps: int
) -> ExplicitCells:
    """For the slots' wall, and each vessel's speed of a cell in a step."""
    ends, vessel = layout.end_vessel, layout.vessel
    root = wall.root - potential(network, vessel, layout.position) / wall.stiffness
    inside = wall_at(network, ends, layout.end_position)
    waves = inside.speed(inside.rest_area)
    to_physical = speed[ends] * layout.outward, speed[ends] ** 2
    return ExplicitCells(
        wall=Wall(root, wall.stiffness * layout.is_cell / speed[vessel] ** 2),
        drag=friction(network)[vessel if vessel.ndim == 1 else ends] * network.period / (2 * steps),
        to_physical=to_physical,
        to_grid=(1 / to_physical[0], 1 / to_physical[1]),
        datum=head_of(network, rest_pressure(network, ends)),
        admittance=(0.25 * inside.rest_area / waves, 0.75 / waves),
    )


def predict(layout: Layout, given: ExplicitCells, area: Array, velocity: Array) -> Predicted:
    area, end_area = layout.at_ends(area)

    # Friction acts between the steps, by the trapezoidal rule.
    velocity = velocity * (2 * area / (area + given.drag) - 1)
    fluxes, changes = zip(
        *map(layout.change_at_ends, _fluxes(given.wall, area, velocity)), strict=True
    )

    # The predictor takes forward differences. The corrector's backward ones follow from the faces.
    predicted = (x[:-1] - (f[1:] - f[:-1]) for x, f in zip((area, velocity), fluxes, strict=True))
    later = _fluxes(Wall(given.wall.root[:-1], given.wall.stiffness[:-1]), *predicted)
    (flows, near_flow), (heads, near_head) = (
        layout.inner_faces(now[1:] + then) for now, then in zip(fluxes, later, strict=True)
    )

    # Each end's estimate is the nearest face's flux, plus the change over a cell.
    flow = (near_flow + changes[0]) * given.to_physical[0]
    head = (near_head + changes[1]) * given.to_physical[1] + given.datum
    admittance = given.admittance[0] + given.admittance[1] * end_area
    arriving = Arriving(flow, end_area, admittance, flow + admittance * head)
    return Predicted(area, velocity, (flows, heads), arriving)


def gathered(block: VesselBlock, parts: Sequence[Predicted]) -> Arriving:
    """In the order of the block's ends. The flow and the area are only those of its free ends."""
    flows, areas, *others = zip(*(part.arriving for part in parts), strict=True)
    if not block.has_panels:
        free = block.ends.free
        return Arriving(flows[0][free], areas[0][free], *(field[0] for field in others))

    def picked(fields: Sequence[Array], places: Indices) -> Array:
        return read_at(end_to_end(fields), places)[1] if len(places) else fields[0].ravel()[:0]

    outer = ([x.outer(y) for x, y in zip(block.layouts, f, strict=True)] for f in (flows, areas))
    at_free = (picked(field, block.free_order) for field in outer)
    return Arriving(*at_free, *(picked(field, block.end_order) for field in others))


def end_heads(block: VesselBlock, arriving: Arriving, others: Sequence[Array]) -> list[Array]:
    """The total head at each layout's ends.

    Args:
        others: the heads at the ends that are not at junctions of explicit vessels alone.
    """
    junctions = block.ends.junctions
    heads: list[Numbers] = [
        sum(arriving.carried[x] for x in branches) / sum(arriving.admittance[x] for x in branches)
        for branches in junctions
    ]
    if not block.has_panels:
        repeated = (head for head, branches in zip(heads, junctions, strict=True) for _ in branches)
        return [end_to_end([*repeated, *others])]
    nodes, whole = block.ends.node, end_to_end([*heads, *others])
    spans = *(branches[0] for branches in junctions), slice(block.ends.joined.start, None)
    distinct = np.concatenate([nodes[span] for span in spans])
    places = np.zeros(block.grid.topology.node_count, int)
    places[distinct] = np.arange(len(distinct))
    owners = [block.grid.topology.ends[(x.outward + 1) // 2, x.end_vessel] for x in block.layouts]
    return [read_at(whole, places[each].ravel())[1].reshape(each.shape) for each in owners]


def meet(
    port: Port, state: CouplingState, arriving: Arriving, time: Array, signal: Array | None
) -> tuple[Closed, Array]:
    """What a step finds at a port's ends, and the total head there.

    A coupling sets the static head. The kinetic one is guessed from the area half a cell inside,
    and one Newton step replaces the guess by the end's own.
    """
    free = slice(-len(arriving.flow), None)
    flow, area = arriving.flow[port.span], arriving.area[port.span]
    weight, carried = arriving.admittance[free][port.span], arriving.carried[free][port.span]
    guess = (flow / area) ** 2 / 2
    static = (carried - flow) / weight - guess
    for _ in range(port.coupling.sweeps):
        end = port.end(flow, static, port.root_at(static) ** 2, time, signal)
        behind, resistance, openness = port.relation(state, end)
        if isinstance(openness, int) and openness == 0:  # the flow is given
            total = (carried + behind / resistance) / weight
            return Closed(-behind / resistance, total - guess, end), total
        flow = openness * (carried - weight * guess) - weight * behind
        flow /= openness + weight * resistance
        is_open = isinstance(openness, int) and openness == 1  # which saves a division
        static = behind + resistance * flow if is_open else (carried - flow) / weight - guess
        per_area = 1 / port.root_at(static) ** 2
        velocity = flow * per_area
        slope = openness + weight * (resistance + openness * velocity * per_area)
        excess = (velocity**2 / 2 - guess) / slope
        total = static + guess + openness * excess
        flow, static = flow - weight * openness * excess, static - weight * resistance * excess
        guess = total - static
    return Closed(flow, static, end), total


def correct(
    layout: Layout, given: ExplicitCells, predicted: Predicted, heads: Array
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """From the total heads at the ends: the next area and velocity, and the probes' fluxes."""
    area, velocity, inner, arriving = predicted
    closed = arriving.carried - arriving.admittance * heads, heads - given.datum
    (flows, flow), (heads, head) = (
        layout.probed(layout.with_ends(faces, values * factor))
        for faces, values, factor in zip(inner, closed, given.to_grid, strict=True)
    )
    return (layout.advanced(area, flows), layout.advanced(velocity, heads)), (flow, head)


def _fluxes(wall: Wall, area: Array, velocity: Array) -> tuple[Array, Array]:
    return area * velocity, velocity * velocity / 2 + wall.head(area)
