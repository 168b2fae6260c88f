"""Explicit fluxes, by MacCormack's scheme, for plain elastic vessels.

A taper and gravity enter only through the wall law inside the head, so they have no source term to
balance. Within a vessel, lengths count in cells and times in steps, so that speeds are Courant
numbers.

Along the characteristic that leaves a vessel, `flow + admittance * head` is carried to the end from
inside, with flow counted outward. A junction or a coupling supplies the second equation. At a
junction that is linear, so mass and total pressure are conserved exactly, with no iteration.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.arteries.couplings import CouplingState, End
from jaxeit.arteries.grid import VesselBlock
from jaxeit.arteries.network import Network
from jaxeit.arteries.ports import Port
from jaxeit.arteries.wall import Wall, friction, head_of, potential, rest_pressure, wall_at
from jaxeit.backend.arrays import Numbers
from jaxeit.backend.routines import add_at, read_at


class ExplicitCells(NamedTuple):
    """A network's parameters on the explicit block.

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
    head: Array
    area: Array
    admittance: Array
    carried: Array


def discretise(block: VesselBlock, network: Network, wall: Wall, speed: Numbers) -> ExplicitCells:
    """For the slots' wall, and each vessel's speed of a cell in a step."""
    ends, vessel = block.ends, block.vessel
    root = wall.root - potential(network, vessel, block.position) / wall.stiffness
    inside = wall_at(network, ends.vessel, block.position[ends.cell])
    waves = inside.speed(inside.rest_area)
    to_physical = speed[ends.vessel] * ends.outward, speed[ends.vessel] ** 2
    return ExplicitCells(
        wall=Wall(root, wall.stiffness * block.is_cell / speed[vessel] ** 2),
        drag=friction(network)[vessel] * network.period / (2 * block.grid.steps),
        to_physical=to_physical,
        to_grid=(1 / to_physical[0], 1 / to_physical[1]),
        datum=head_of(network, rest_pressure(network, ends.vessel)),
        admittance=(0.25 * inside.rest_area / waves, 0.75 / waves),
    )


def predict(
    block: VesselBlock, given: ExplicitCells, area: Array, velocity: Array
) -> tuple[Array, Array, list[Array], Arriving]:
    """The area; the velocity after friction; and the flow and head at the inner faces."""
    ends, dtype = block.ends, area.dtype
    area, end_area = read_at(area, ends.cell)

    # Friction acts between the steps, by the trapezoidal rule.
    velocity = velocity * (2 * area / (area + given.drag) - 1)
    fluxes, inside = zip(
        *(
            read_at(flux, np.r_[ends.cell, ends.neighbour])
            for flux in _fluxes(given.wall, area, velocity)
        ),
        strict=True,
    )

    # The predictor takes forward differences. The corrector's backward ones follow from the faces.
    predicted = (x[:-1] - _change(flux) for x, flux in zip((area, velocity), fluxes, strict=True))
    later = _fluxes(Wall(given.wall.root[:-1], given.wall.stiffness[:-1]), *predicted)
    half = np.where(block.is_cell[1:] & block.is_cell[:-1], 0.5, 0).astype(dtype)
    faces = [jnp.pad(half * (now[1:] + then), 1) for now, then in zip(fluxes, later, strict=True)]

    # Each end's estimate is the nearest face's flux, plus the change over a cell.
    estimates, count = [], len(ends.cell)
    sloped = (ends.neighbour != ends.cell).astype(dtype)
    for which, (cells, factor) in enumerate(zip(inside, given.to_physical, strict=True)):
        faces[which], nearest = read_at(faces[which], ends.face - ends.outward)
        estimates.append((nearest + cells[:count] - sloped * cells[count:]) * factor)
    flow, head = estimates[0], estimates[1] + given.datum
    admittance = given.admittance[0] + given.admittance[1] * end_area
    return (
        area,
        velocity,
        faces,
        Arriving(flow, head, end_area, admittance, flow + admittance * head),
    )


def junction_heads(block: VesselBlock, arriving: Arriving) -> list[Array]:
    """The total head at each branch of the junctions where only explicit vessels meet."""
    heads = []
    for branches in block.ends.junctions:
        carried = sum(arriving.carried[part] for part in branches)
        heads += [carried / sum(arriving.admittance[part] for part in branches)] * len(branches)
    return heads


def meet(
    port: Port, state: CouplingState, arriving: Arriving, time: Array, signal: Array | None
) -> tuple[Array, Array, Array, End]:
    """The outward flow, the static head and the total head at a port's ends, and their `End`.

    A coupling sets the static head. The kinetic one is guessed from the area half a cell inside,
    and one Newton step replaces the guess by the end's own.
    """
    flow, total, area, weight, carried = (each[port.span] for each in arriving)
    guess = (flow / area) ** 2 / 2
    static = total - guess
    for _ in range(port.coupling.sweeps):
        end = port.end(flow, static, port.root_at(static) ** 2, time, signal)
        behind, resistance, openness = port.relation(state, end)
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
    return flow, static, total, end


def correct(
    block: VesselBlock,
    given: ExplicitCells,
    cells: tuple[Array, Array],
    faces: list[Array],
    arriving: Arriving,
    heads: Array,
) -> tuple[tuple[Array, Array], list[Array]]:
    """From the total heads at the ends: the next area and velocity, and the fluxes at all faces."""
    closed = arriving.carried - arriving.admittance * heads, heads - given.datum
    faces = [
        add_at(inner, block.ends.face, values * factor)
        for inner, values, factor in zip(faces, closed, given.to_grid, strict=True)
    ]
    (flows, flow), (heads, head) = (probed(block, each) for each in faces)
    is_cell = block.is_cell.astype(flows.dtype)
    return (cells[0] - is_cell * _change(flows), cells[1] - is_cell * _change(heads)), [flow, head]


def probed(block: VesselBlock, faces: Array) -> tuple[Array, Array]:
    """The values at the faces, and those at the block's probes."""
    before, weight = block.probe_faces
    if not len(before):
        return faces, faces[:0]
    faces, pair = read_at(faces, np.r_[before, before + 1])
    return faces, pair[: len(before)] + weight.astype(faces.dtype) * _change(pair.reshape(2, -1))[0]


def _fluxes(wall: Wall, area: Array, velocity: Array) -> tuple[Array, Array]:
    return area * velocity, velocity * velocity / 2 + wall.head(area)


def _change(values: Array) -> Array:
    return values[1:] - values[:-1]
