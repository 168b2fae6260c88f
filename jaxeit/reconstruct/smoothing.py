"""Operators that tie cells to their neighbours, at a cost that grows linearly with the mesh."""

from collections.abc import Callable
from itertools import product

import numpy as np
import scipy.sparse as sp

from jaxeit.arrays import Floats
from jaxeit.mesh.core import Mesh
from jaxeit.mesh.simplices import facet_sizes

MAX_GRID_POINTS = 4_000_000


def jumps(mesh: Mesh) -> tuple[sp.csr_array, Floats, Floats]:
    """For I inner facets: the (I, E) difference across each, its size, and its cells' distance."""
    pairs, centres = mesh.topology.neighbours, mesh.centres
    entries = np.tile([1.0, -1.0], len(pairs)), (np.arange(pairs.size) // 2, pairs.ravel())
    difference = sp.csr_array(entries, shape=(len(pairs), len(centres)))
    sizes = facet_sizes(np.asarray(mesh.nodes)[mesh.topology.interior])
    return difference, sizes, np.linalg.norm(difference @ centres, axis=1)


def gaussian_kernel(mesh: Mesh, length: float) -> Callable[[Floats], Floats]:
    """A function that multiplies rows (k, E) by exp(-distance^2 / (2 length^2)) between cells.

    The kernel is separable, so it is applied on a grid, to which the cells are interpolated.
    """
    spacing = length / (3 if mesh.dimension == 2 else 2)
    places = (mesh.centres - mesh.bounds[0]) / spacing
    below = places.astype(int)
    shape = tuple(below.max(axis=0) + 2)
    if (size := np.prod(shape, dtype=float)) > MAX_GRID_POINTS:
        raise ValueError(f"A smoothing length of {length:g} m is too short for a body this large.")
    offsets = np.array(list(product((0, 1), repeat=mesh.dimension)))[:, None]
    weights = (1 - abs(places - below - offsets)).prod(axis=2).ravel()
    points = np.ravel_multi_index(tuple(np.moveaxis(below + offsets, 2, 0)), shape).ravel()
    cells = np.tile(np.arange(len(places)), len(offsets))
    to_grid = sp.csr_array((weights, (cells, points)), shape=(len(places), int(size)))
    steps = (np.arange(count) * spacing / length for count in shape)
    kernels = [np.exp(-((line[:, None] - line) ** 2) / 2) for line in steps]

    def apply(rows: Floats) -> Floats:
        grid = (rows @ to_grid).reshape(len(rows), *shape)
        for kernel in kernels:
            grid = np.tensordot(grid, kernel, axes=(1, 0))
        return grid.reshape(len(rows), -1) @ to_grid.T

    return lambda rows: np.concatenate(
        [apply(part) for part in np.array_split(rows, int(len(rows) * size // MAX_GRID_POINTS) + 1)]
    )
