"""Two ways to lay vessels' cells out in an array, whose first axis runs along the vessels.

Both offer the same reads and writes at the vessels' ends. A read returns the array too: go on with
that one, as `read_at` asks.
"""

from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.backend.arrays import Floats, Indices, Numbers, count_within
from jaxeit.backend.routines import add_at, end_to_end, read_at

Places = tuple[Indices, Floats]  # vessels, and positions along them


class CellRow:
    """Vessels of any length in one row of slots, with an idle slot before, between and after them.

    Face i lies before slot i, so each vessel has a face of its own at both ends.

    Args:
        counts: (vessels,) of cells; 0 for those that lie elsewhere.
        uneven: the faces' positions, for vessels whose cells differ in length.
        ends: the vessel of each end, and 1 at a vessel's end or 0 at its start.

    Attributes:
        first: (vessels,) the slot of each one's first cell.
        vessel: (slots,) an idle slot goes with a vessel beside it.
        edges: (2, slots) the positions of each cell's faces; equal in an idle slot.
        cell, neighbour, face: for each end. A cell that is alone is its own neighbour.
    """

    def __init__(
        self,
        counts: Indices,
        uneven: dict[int, tuple[float, ...]],
        ends: tuple[Indices, Indices],
        probes: Places,
    ) -> None:
        members, self.probes = np.flatnonzero(counts), probes
        runs = counts[members] + 1
        runs[-1] += -runs.sum() % (32 if runs.sum() > 32 else 8)  # to fill a vector loop's turn
        self.first = np.cumsum(counts + (counts > 0)) - counts
        self.vessel = np.append(members[0], np.repeat(members, runs))
        along = np.append(-1, count_within(runs))
        self.edges = (np.stack([along, along + 1]) / counts[self.vessel]).clip(0, 1)
        for vessel in uneven.keys() & members.tolist():
            cells = self.first[vessel] + np.arange(counts[vessel])
            self.edges[:, cells] = uneven[vessel][:-1], uneven[vessel][1:]
        self.position, self.is_cell = self.edges.mean(axis=0), self.edges[1] > self.edges[0]

        self.end_vessel, is_end = ends
        self.outward = 2 * is_end - 1
        self.cell = self.first[self.end_vessel] + is_end * (counts[self.end_vessel] - 1)
        self.neighbour = self.cell - self.outward * (counts[self.end_vessel] > 1)
        self.face, self.end_position = self.cell + is_end, self.position[self.cell]

    def outer(self, ends: Numbers) -> Numbers:
        """Of values at the ends, those where an end may be free."""
        return ends

    def at_ends(self, cells: Array) -> tuple[Array, Array]:
        return read_at(cells, self.cell)

    def change_at_ends(self, cells: Array) -> tuple[Array, Array]:
        """The last cell's value less its neighbour's; or the value itself, where it is alone."""
        cells, pairs = read_at(cells, np.r_[self.cell, self.neighbour])
        sloped, count = (self.neighbour != self.cell).astype(cells.dtype), len(self.cell)
        return cells, pairs[:count] - sloped * pairs[count:]

    def inner_faces(self, doubled: Array) -> tuple[Array, Array]:
        """From twice the flux between each two slots: the faces, and the one nearest each end."""
        half = np.where(self.is_cell[1:] & self.is_cell[:-1], 0.5, 0).astype(doubled.dtype)
        return read_at(jnp.pad(half * doubled, 1), self.face - self.outward)

    def with_ends(self, faces: Array, values: Array) -> Array:
        return add_at(faces, self.face, values)

    def advanced(self, cells: Array, faces: Array) -> Array:
        return cells - self.is_cell.astype(cells.dtype) * (faces[1:] - faces[:-1])

    def probed(self, faces: Array) -> tuple[Array, Array]:
        before, weight = self.probe_faces
        return _between(faces, before, before + 1, weight)

    def cells_at(self, vessels: Indices, positions: Floats) -> Indices:
        starts = (2 * self.vessel + self.edges[0])[self.is_cell]
        found = np.searchsorted(starts, 2 * vessels + positions + 1e-10) - 1
        return np.flatnonzero(self.is_cell)[found]

    @cached_property
    def probe_faces(self) -> tuple[Indices, Floats]:
        """The face before each probe, and the weight of the one after."""
        start, end = self.edges[:, cells := self.cells_at(*self.probes)]
        return cells, (self.probes[1] - start) / (end - start)

    def probed_cells(self, values: Array) -> Array:
        """Values at the cells' centres, carried to the probes from the two nearest."""
        cells, weight = self.probe_faces
        toward = np.where(weight < 0.5, -1, 1)
        others = np.where(self.is_cell[cells + toward], cells + toward, cells - toward)
        others = np.where(self.is_cell[others], others, cells)
        gap = np.where(others == cells, np.inf, self.position[others] - self.position[cells])
        return _between(values, cells, others, (self.probes[1] - self.position[cells]) / gap)[1]


class CellPanel:
    """Many vessels with the same few cells, side by side: (cells, vessels), and (2, vessels) ends.

    Their ends are then whole rows, and need not be picked out one by one.
    """

    def __init__(self, vessels: Indices, count: int, probes: Places) -> None:
        self.members, self.probes, faces = vessels, probes, np.arange(count + 1)[:, None] / count
        self.vessel = np.broadcast_to(vessels, (count, len(vessels)))
        self.edges = np.stack([faces[:-1], faces[1:]]) + 0 * vessels
        self.position, self.is_cell = self.edges.mean(axis=0), np.ones(self.vessel.shape, bool)
        self.end_vessel, self.outward = vessels, np.array([[-1], [1]])
        self.end_position = self.position[[0, -1]]

    def outer(self, ends: Numbers) -> Numbers:
        return ends[1]

    def at_ends(self, cells: Array) -> tuple[Array, Array]:
        return cells, _rows(cells, 0, len(cells) - 1)

    def change_at_ends(self, cells: Array) -> tuple[Array, Array]:
        return cells, self.at_ends(cells)[1] - _rows(cells, 1, len(cells) - 2)

    def inner_faces(self, doubled: Array) -> tuple[Array, Array]:
        return self.at_ends(doubled / 2)

    def with_ends(self, faces: Array, values: Array) -> Array:
        return end_to_end([values[0], faces, values[1]]).reshape(-1, len(self.members))

    def advanced(self, cells: Array, faces: Array) -> Array:
        return cells - (faces[1:] - faces[:-1])

    def probed(self, faces: Array) -> tuple[Array, Array]:
        (vessels, positions), count = self.probes, len(self.vessel)
        rows = np.minimum((positions * count).astype(int), count - 1)
        weight = positions * count - rows
        if np.array_equal(vessels, self.members) and not np.ptp(positions):
            before, after = faces[rows[0]], faces[rows[0] + 1]
            return faces, before + float(weight[0]) * (after - before) if weight[0] else before
        first = rows * len(self.members) + np.searchsorted(self.members, vessels)
        flat, found = _between(faces.ravel(), first, first + len(self.members), weight)
        return flat.reshape(faces.shape), found


Layout = CellRow | CellPanel


def _rows(array: Array, first: int, second: int) -> Array:
    """(2, columns) by one slice, which is quicker than stacking them."""
    low, high = sorted((first, second))
    pair = array[low : high + 1 : max(high - low, 1)]
    return jnp.broadcast_to(pair[::-1] if first > second else pair, (2, array.shape[1]))


def _between(values: Array, first: Indices, second: Indices, weight: Floats) -> tuple[Array, Array]:
    if not len(first):
        return values, values[:0]
    values, pairs = read_at(values, np.r_[first, second])
    before, after = pairs[: len(first)], pairs[len(first) :]
    return values, before + weight.astype(values.dtype) * (after - before)
