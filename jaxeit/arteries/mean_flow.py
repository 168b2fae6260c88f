"""Where the search for the periodic beat starts, and the slow mode that would hold it up.

Waves die within a beat or two, but the network's total compliance fills over many. A circuit of
resistances and compliances describes that filling well enough to jump over it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxeit.arteries import circuit
from jaxeit.arteries.boundaries import head_of
from jaxeit.arteries.fixed_point import SlowMode
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.network import Network
from jaxeit.arteries.scheme import State, grid_speed, precision, slot_walls
from jaxeit.arteries.wall import wall_at

SLOWEST = 1e3  # beats: a network that drains more slowly has no useful periodic state


def first_guess(grid: Grid, network: Network) -> tuple[State, State, SlowMode]:
    """The state to start from; the head that a unit of each entry stands for; and the slow mode,
    in those heads."""
    topology, loads, middle = network.topology, circuit.loads(network), wall_at(network)
    datum = head_of(network, network.reference_pressure)

    # Each load's compliance has a node of its own, after those of the network.
    stores = topology.node_count + np.arange(len(loads.node))
    size = topology.node_count + len(stores)
    starts, ends = np.concatenate([topology.ends, [loads.node, stores]], axis=1)
    links = 1 / jnp.concatenate([circuit.resistance(network, middle.rest_area), loads.proximal])
    drains = jnp.zeros(size).at[stores].set(1 / loads.distal)

    def at_nodes(at_starts: Array, at_ends: Array) -> Array:
        return jnp.zeros(size).at[np.append(starts, ends)].add(jnp.append(at_starts, at_ends))

    def outflow(heads: Array) -> Array:
        flows = links * (heads[starts] - heads[ends])
        return drains * heads + at_nodes(flows, -flows)

    def storage(areas: Array) -> Array:
        halves = middle.compliance(areas) * network.length / 2
        return at_nodes(jnp.append(halves, 0 * stores), jnp.append(halves, loads.compliance))

    def heads_for(inflows: Array) -> Array:
        scale, peak = (drains + at_nodes(links, links)) ** -0.5, abs(inflows).max() + 1e-30
        found = cg(
            lambda x: scale * outflow(scale * x),
            scale * inflows / peak,
            tol=1e-10,
            maxiter=4 * size,
        )[0]
        return scale * found * peak

    pairs = zip(topology.inlets, network.inlets, strict=True)
    fed = [(starts[v], x.means(64, network.period)) for v, x in pairs if x.is_flow]
    inflows = jnp.zeros(size).at[stores].set(loads.head / loads.distal)
    for node, flows in fed:
        inflows = inflows.at[node].add(flows.mean())
    # The slow mode is close to the heads at which every compliance drains at the same rate.
    heads, mode = jax.vmap(heads_for)(jnp.stack([inflows, storage(middle.rest_area)]))
    mode /= mode.max()
    at_ends = heads[topology.ends]
    capacity = storage(middle.plausible_area(at_ends.mean(axis=0) - datum)) @ mode**2
    decay = jnp.maximum(network.period * (mode @ outflow(mode)) / capacity, 1 / SLOWEST)

    # At time 0 the mode still holds a part of each earlier departure from the mean inflow.
    remaining = jnp.exp(-decay * (-np.arange(64) % 64) / 64) / -jnp.expm1(-decay)
    remaining = remaining.at[0].set(remaining[0] - 0.5)
    stored = sum(mode[node] * (flows - flows.mean()) @ remaining for node, flows in fed)
    heads += mode * stored * network.period / 64 / capacity

    def along(values: Array) -> Array:
        start, end = values[topology.ends[:, grid.vessel]]
        return start + (end - start) * grid.position

    wall, speed = slot_walls(grid, network), grid_speed(grid, network)[grid.vessel]
    area = wall.plausible_area(grid.is_cell * (along(heads) - datum[grid.vessel]))
    flow = (links[: len(topology)] * (at_ends[0] - at_ends[1]))[grid.vessel]
    limit = wall.speed(area) / 2
    velocity = grid.is_cell * jnp.clip(flow / area, -limit, limit) / speed
    drained = np.flatnonzero(~topology.closed_by("reflection")[~topology.closed_by("")])
    start = State(area, velocity, (heads[stores] - loads.head)[drained])

    units = State(1 / wall.compliance(area), wall.speed(area) * speed, jnp.ones(len(drained)))
    shape = [grid.is_cell * along(mode), jnp.zeros_like(area), mode[stores[drained]]]
    cell_length = (network.length / grid.counts)[grid.vessel]
    volumes = [wall.compliance(area) * cell_length, shape[1], loads.compliance[drained]]
    direction, weights = jnp.concatenate(shape), jnp.concatenate(volumes)
    slow = SlowMode(direction, weights * direction / (weights @ direction**2) / jnp.expm1(decay))
    return jax.tree.map(lambda array: array.astype(precision(network)), (start, units, slow))
