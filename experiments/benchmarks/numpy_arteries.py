"""The baseline for the arterial solver: its scheme, on its grid, in vectorised NumPy.

All vessels share one flat array and all junctions are closed at once, so the only Python loop is
over the time steps. It takes one flow inlet and Windkessel outlets.
"""

from collections.abc import Callable

import jax
import numpy as np

import jaxeit as je
from jaxeit.arteries import maccormack, scheme
from jaxeit.arteries.layouts import CellRow
from jaxeit.backend.arrays import Floats


def numpy_beat(model: je.Arteries, network: je.Network) -> Callable[[scheme.State], Floats]:
    """From a result's `state` to the (sites, steps) flows of the next beat, in m³/s."""
    grid, ends = model.grid, model.grid.blocks[0].ends
    if grid.implicit:
        raise ValueError("The baseline has only explicit fluxes.")
    row = CellRow(grid.counts, {}, (ends.vessel, (ends.outward + 1) // 2), grid.probes)
    speed = np.asarray(scheme.speed_unit(grid, network))
    given = maccormack.discretise(row, network, scheme.slot_walls(row, network), speed, grid.steps)
    whole, density = jax.device_get(scheme.discretise(grid, network)), network.density
    (root, stiffness, _), drag, (drain, _) = given.wall, given.drag, whole.ports[0]
    (flow_out, head_out), (flow_in, head_in) = given.to_physical, given.to_grid
    outlets, inlet, (end_root, end_give) = slice(ends.free.start, -1), slice(-1, None), drain.root
    resistance, felt, kept, per_flow = drain.coupling.weights
    resistance, per_flow = resistance / density, per_flow / density
    outlet_head = (drain.coupling.outlet_pressure - drain.zero_pressure) / density
    joined = slice(0, outlets.start)
    junction = np.unique(ends.node[joined], return_inverse=True)[1]
    half, is_cell = 0.5 * (row.is_cell[1:] & row.is_cell[:-1]), 1.0 * row.is_cell
    cell, neighbour, face, nearest = row.cell, row.neighbour, row.face, row.face - row.outward
    sloped, (before, weight) = 1.0 * (neighbour != cell), row.probe_faces
    after, slots = before + 1, row.cells_at(grid.vessel[grid.is_cell], grid.position[grid.is_cell])

    def beat(state: scheme.State) -> Floats:
        area, velocity = root**2, 0 * root
        area[slots] *= np.asarray(state.area)[grid.is_cell]
        velocity[slots] = np.asarray(state.velocity)[grid.is_cell] / speed[row.vessel[slots]]
        charge = np.array(state.couplings[0][0]) / network.density
        flows, heads = np.zeros((2, len(area) + 1))
        records, closed = np.empty((2, grid.steps, len(before))), np.empty(len(cell))
        for step, inflow in enumerate(whole.clock.signals[1]):
            velocity *= (area - drag) / (area + drag)
            flow, head = area * velocity, 0.5 * velocity**2 + stiffness * (np.sqrt(area) - root)
            a, u = area[:-1] - (flow[1:] - flow[:-1]), velocity[:-1] - (head[1:] - head[:-1])
            flows[1:-1] = half * (flow[1:] + a * u)
            heads[1:-1] = half * (head[1:] + 0.5 * u**2 + stiffness[:-1] * (np.sqrt(a) - root[:-1]))

            q = (flows[nearest] + flow[cell] - sloped * flow[neighbour]) * flow_out
            h = (heads[nearest] + head[cell] - sloped * head[neighbour]) * head_out + given.datum
            last = area[cell]
            y = given.admittance[0] + given.admittance[1] * last
            carried = q + y * h
            shared = np.bincount(junction, carried[joined]) / np.bincount(junction, y[joined])
            closed[joined] = shared[junction]
            guess, yo = 0.5 * (q[outlets] / last[outlets]) ** 2, y[outlets]
            behind = outlet_head + felt * charge
            out = (carried[outlets] - yo * (behind + guess)) / (1 + yo * resistance)
            static = behind + resistance * out
            end_area = (end_root + end_give * static) ** 2
            end_speed = out / end_area
            slope = resistance + end_speed / end_area
            excess = (0.5 * end_speed**2 - guess) / (1 + yo * slope)
            charge = kept * charge + per_flow * (out - yo * excess)
            closed[outlets] = static + guess + excess
            closed[inlet] = (carried[inlet] + inflow) / y[inlet]
            flows[face] = (carried - y * closed) * flow_in
            heads[face] = (closed - given.datum) * head_in

            for record, faces in zip(records, (flows, heads), strict=True):
                near = faces[before]
                record[step] = near + weight * (faces[after] - near)
            area -= is_cell * (flows[1:] - flows[:-1])
            velocity -= is_cell * (heads[1:] - heads[:-1])
        return (records[0] * speed[grid.probes[0]]).T[: len(grid.sites)]

    return beat
