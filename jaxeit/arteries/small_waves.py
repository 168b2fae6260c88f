"""The periodic beat in the linear limit, harmonic by harmonic, with each vessel a line whose
impedance varies exponentially.

It runs on the host in milliseconds, and tells the planner how fast and how sharp the waves will be.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import spsolve

from jaxeit.arteries.circuit import ArterialCircuit
from jaxeit.arteries.wall import datum, wall_at, wall_damping
from jaxeit.backend.arrays import Floats

POSITIONS = np.array([[0.0], [0.5], [1.0]])


class Harmonics(NamedTuple):
    """(harmonics, 3 positions, vessels) Fourier coefficients, from the mean up."""

    head: Floats
    flow: Floats


def small_waves(
    circuit: ArterialCircuit,
    spectra: Floats,
    area: Floats,
    delay: complex = 0,
    added: Floats | float = 0,
) -> Harmonics:
    """Heads above each vessel's pressure at rest, and flows, at the start, middle and end.

    Args:
        spectra: (harmonics, drives) Fourier coefficients of the drives' flows or pressures.
        area: (vessels,) about which the waves are small.
        delay: the share by which every wave is slowed, at an unchanged impedance.
        added: (vessels,) more resistance.
    """
    (network, factors, loads, drives), count = circuit, len(spectra)
    topology, loaded = network.topology, circuit.node(loads.end)
    rate = 2j * np.pi / network.period * np.maximum(np.arange(count), 1e-9)[:, None]
    stretched = rate * network.length * (1 + delay)
    series = circuit.resistance(area) + added + stretched * factors[1] / area
    elastance = wall_at(network).elastance(area) + rate * wall_damping(network) / np.sqrt(area)
    shunt = stretched * factors[2] / elastance
    wall = wall_at(network, positions=POSITIONS)
    impedances = wall.impedance(wall.rest_area)
    flare = np.log(impedances[0] / impedances[2]) / 2
    travel = np.sqrt(series * shunt + flare**2)
    decay, half, widening = np.exp(-travel), np.exp(-travel / 2), np.exp(flare / 2)
    mutual = 2 * travel / series * decay / -np.expm1(-2 * travel)
    own_start = (mutual * decay + (travel + flare) / series) / widening**2
    own_end = (mutual * decay + (travel - flare) / series) * widening**2
    drain = 1 / (loads.proximal + loads.distal / (1 + rate * loads.distal * loads.compliance))

    (starts, ends), nodes = topology.ends, topology.node_count
    inflow = np.zeros((count, nodes), complex)
    inflow[0, loaded] = drain[0] * loads.head
    for drive, spectrum in zip(drives, spectra.T, strict=True):
        if drive.is_flow:
            inflow[:, circuit.node(drive.end)] = spectrum
        else:
            load = np.argmax(loads.end == drive.end)
            inflow[1:, loaded[load]] = drain[1:, load] * spectrum[1:] / network.density

    offsets = nodes * np.arange(count)[:, None]
    rows = offsets + np.concatenate([starts, ends, starts, ends, loaded])
    columns = offsets + np.concatenate([starts, ends, ends, starts, loaded])
    entries = np.hstack([own_start, own_end, -mutual, -mutual, drain])
    matrix = csc_array((entries.ravel(), (rows.ravel(), columns.ravel())))
    heads = spsolve(matrix, inflow.ravel(), "MMD_AT_PLUS_A").reshape(count, nodes)

    start, end = heads[:, starts], heads[:, ends]
    middle = (start / widening + end * widening) * half / (1 + decay)
    fall = (start / widening - end * widening) * travel * half / -np.expm1(-travel)
    head = np.stack([start, middle, end], axis=1)
    head[0] -= datum(network, positions=POSITIONS)
    entering, leaving = own_start * start - mutual * end, mutual * start - own_end * end
    return Harmonics(head, np.stack([entering, (fall + flare * middle) / series, leaving], axis=1))
