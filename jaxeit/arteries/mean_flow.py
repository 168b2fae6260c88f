"""Where the search for the periodic beat starts, and the slow mode that would hold it up.

Waves die within a beat or two, but the network's total compliance fills over many. A circuit of
resistances and compliances describes that filling well enough to jump over it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxeit.arteries.circuit import ArterialCircuit
from jaxeit.arteries.couplings import CouplingState
from jaxeit.arteries.fixed_point import SlowMode
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import Drain
from jaxeit.arteries.ports import Port, ports
from jaxeit.arteries.scheme import State, precision, slot_walls, speed_unit
from jaxeit.arteries.wall import datum, wall_at

SAMPLES = 64  # of each drive
SLOWEST = 1e3  # beats: a network that drains more slowly has no useful periodic state


def first_guess(grid: Grid, network: Network) -> tuple[State, State, SlowMode]:
    """The state to start from; the head that a unit of each entry stands for; and the slow mode,
    in those heads."""
    circuit, topology = ArterialCircuit.of(network, SAMPLES), network.topology
    loads, middle = circuit.loads, wall_at(circuit.plain)

    # Each load's compliance has a node of its own, after those of the network.
    stores = topology.node_count + np.arange(len(loads.end))
    size = topology.node_count + len(stores)
    starts, ends = np.concatenate([topology.ends, [circuit.node(loads.end), stores]], axis=1)
    links = 1 / jnp.concatenate([circuit.resistance(middle.rest_area), loads.proximal])
    drains = jnp.zeros(size).at[stores].set(1 / loads.distal)

    def at_nodes(at_starts: Array, at_ends: Array) -> Array:
        return jnp.zeros(size).at[np.append(starts, ends)].add(jnp.append(at_starts, at_ends))

    def outflow(heads: Array) -> Array:
        flows = links * (heads[starts] - heads[ends])
        return drains * heads + at_nodes(flows, -flows)

    def storage(areas: Array) -> Array:
        halves = circuit.factors[2] * network.length / (2 * middle.elastance(areas))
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

    fed = [(circuit.node(x.end), x.wave) for x in circuit.drives if x.is_flow]
    inflows = jnp.zeros(size).at[stores].set(loads.head / loads.distal)
    for node, flows in fed:
        inflows = inflows.at[node].add(flows.mean())
    # The slow mode is close to the heads at which every compliance drains at the same rate.
    heads, mode = jax.vmap(heads_for)(jnp.stack([inflows, storage(middle.rest_area)]))
    mode /= mode.max()
    at_ends = heads[topology.ends]
    capacity = storage(middle.plausible_area(at_ends.mean(axis=0) - datum(network))) @ mode**2
    decay = jnp.maximum(network.period * (mode @ outflow(mode)) / capacity, 1 / SLOWEST)

    # At time 0 the mode still holds a part of each earlier departure from the mean inflow.
    remaining = jnp.exp(-decay * (-np.arange(SAMPLES) % SAMPLES) / SAMPLES) / -jnp.expm1(-decay)
    remaining = remaining.at[0].set(remaining[0] - 0.5)
    stored = sum(mode[node] * (flows - flows.mean()) @ remaining for node, flows in fed)
    heads += mode * stored * network.period / SAMPLES / capacity

    def along(values: Array) -> Array:
        start, end = values[topology.ends[:, grid.vessel]]
        return start + (end - start) * grid.position

    wall, speed = slot_walls(grid, network), speed_unit(grid, network)[grid.vessel]
    at_rest = datum(network, grid.vessel, grid.position)
    area = wall.plausible_area(grid.is_cell * (along(heads) - at_rest))
    flows = links[: len(topology)] * (at_ends[0] - at_ends[1])
    limit = wall.speed(area) / 2
    velocity = grid.is_cell * jnp.clip(flows[grid.vessel] / area, -limit, limit) / speed

    load_at = np.zeros(2 * len(topology), int)
    load_at[loads.end] = np.arange(len(stores))
    steady, scales, shapes, volumes = [], [], [], []
    for block in grid.blocks:
        for port, signal in ports(block, network):
            vessel, outward, node = (x[block.ends.free][port.span] for x in block.ends[:3])
            outflow_now, static = flows[vessel] * outward, heads[node]
            signal = None if signal is None else signal.mean(axis=0)
            end = port.end(outflow_now, static, port.wall.rest_area, 0 * network.period, signal)
            steady.append(port.coupling.steady(end))
            scales.append(head_scales(port))
            if isinstance(port.coupling, Drain):
                load = load_at[len(topology) + vessel]
                shapes.append(mode[stores[load]])
                volumes.append(loads.compliance[load])
            else:
                shapes += [0 * static] * len(steady[-1])
                volumes += [0 * static] * len(steady[-1])

    start = State(area, velocity, tuple(steady))
    units = State(wall.elastance(area), wall.speed(area) * speed, tuple(scales))
    lengths = network.length[grid.vessel] * grid.width
    direction = jnp.concatenate([grid.is_cell * along(mode), 0 * area, *shapes])
    weights = jnp.concatenate([lengths / units.area, 0 * area, *volumes])
    slow = SlowMode(direction, weights * direction / (weights @ direction**2) / jnp.expm1(decay))
    return jax.tree.map(lambda array: array.astype(precision(network)), (start, units, slow))


def head_scales(port: Port) -> CouplingState:
    """(ends,) the head that a unit of each of the coupling's states stands for."""
    return tuple(
        scale / port.density * jnp.ones(port.stop - port.start)
        for scale in port.coupling.state_scales()
    )
