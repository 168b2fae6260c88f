"""Where each cell, vessel end and sampling site lies in the solver's flat arrays.

The vessels form two blocks: those whose fluxes are explicit, and those whose fluxes are implicit.
Each block has one array of slots, with an idle slot before, between and after its vessels. Face i
lies before slot i, so each vessel has a face of its own at both ends.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from jaxeit.arteries.topology import NetworkTopology
from jaxeit.backend.arrays import Floats, Indices, count_within
from jaxeit.backend.elimination import JoinedChains


class Ends(NamedTuple):
    """The ends of a block's vessels, sorted into groups that are closed in the same way.

    Attributes:
        outward: 1 at a vessel's end, and -1 at its start.
        neighbour: the cell next to the last, or that cell itself where it is alone.
        junctions: those of explicit vessels alone. For each number of branches, a slice for each
            branch, across the junctions.
        joined: the ends at all other junctions.
        free: those that a coupling closes: Windkessels, reflections, other outlets, then inlets.
    """

    vessel: Indices
    outward: Indices
    node: Indices
    cell: Indices
    neighbour: Indices
    face: Indices
    junctions: list[list[slice]]
    joined: slice
    free: slice


@dataclass(frozen=True)
class Grid:
    """The cells and time steps of a model.

    Attributes:
        inlet_is_flow: for each inlet.
        cells: in each vessel.
        implicit: the vessels whose fluxes are implicit, in rising order.
        uneven: those of them whose cells differ in length, each with its faces' positions.
        steps: in a beat, whatever the heart rate.
        samples: returned for a beat; a divisor of the steps.
        sites: each one's vessel, and position along it from 0 to 1.
        longest_transit: the share of a beat that a wave may take to cross a cell.
    """

    topology: NetworkTopology
    inlet_is_flow: tuple[bool, ...]
    cells: tuple[int, ...]
    implicit: tuple[int, ...]
    uneven: tuple[tuple[int, tuple[float, ...]], ...]
    steps: int
    samples: int
    sites: tuple[tuple[int, float], ...]
    longest_transit: float

    def __repr__(self) -> str:
        return f"Grid({sum(self.cells)} cells, {self.steps} steps, {len(self.sites)} sites)"

    @cached_property
    def counts(self) -> Indices:
        return np.array(self.cells)

    @cached_property
    def is_implicit(self) -> np.ndarray:
        """(vessels,)"""
        return np.isin(np.arange(len(self.cells)), self.implicit)

    @cached_property
    def blocks(self) -> tuple["VesselBlock", "VesselBlock"]:
        """The explicit one, and the implicit one. Either may be empty."""
        return VesselBlock(self, ~self.is_implicit), VesselBlock(self, self.is_implicit)

    @cached_property
    def vessel(self) -> Indices:
        """(slots,) of both blocks in turn, as are the next two."""
        return np.concatenate([block.vessel for block in self.blocks])

    @cached_property
    def position(self) -> Floats:
        return np.concatenate([block.position for block in self.blocks])

    @cached_property
    def is_cell(self) -> np.ndarray:
        return np.concatenate([block.is_cell for block in self.blocks])

    @cached_property
    def free_vessels(self) -> Indices:
        """The vessel of each free end, of both blocks in turn."""
        return np.concatenate([block.ends.vessel[block.ends.free] for block in self.blocks])

    @cached_property
    def probes(self) -> tuple[Indices, Floats]:
        """The vessel and position of each site, then of each inlet, where the pulse is sized."""
        vessels, positions = zip(
            *self.sites, *((v, 0.0) for v in self.topology.inlets), strict=True
        )
        return np.array(vessels), np.array(positions)

    @cached_property
    def probe_columns(self) -> Indices:
        """(probes,) each one's place in the records, where the explicit block's come first."""
        return np.argsort(np.argsort(self.is_implicit[self.probes[0]], kind="stable"))


@dataclass(frozen=True, eq=False)
class VesselBlock:
    """The slots of the vessels that are its `members`, a mask over all vessels."""

    grid: Grid
    members: np.ndarray

    def __bool__(self) -> bool:
        return bool(self.members.any())

    @cached_property
    def first(self) -> Indices:
        """(vessels,) the slot of each member's first cell."""
        return np.cumsum(self.members * (self.grid.counts + 1)) - self.grid.counts

    @cached_property
    def _runs(self) -> Indices:
        """Each member's cells and the idle slots after them. The last fill a vector loop's turn."""
        runs = self.grid.counts[self.members] + 1
        runs[-1:] += -runs.sum() % (32 if runs.sum() > 32 else 8)
        return runs

    @cached_property
    def vessel(self) -> Indices:
        """(slots,) an idle slot goes with a vessel beside it."""
        members = np.flatnonzero(self.members)
        return np.append(members[:1], np.repeat(members, self._runs))

    @cached_property
    def edges(self) -> Floats:
        """(2, slots) the positions of each cell's faces along its vessel; equal in an idle slot."""
        along = np.append(-1, count_within(self._runs))[: len(self.vessel)]
        edges = (np.stack([along, along + 1]) / self.grid.counts[self.vessel]).clip(0, 1)
        for vessel, faces in self.grid.uneven:
            if self.members[vessel]:
                edges[:, self.first[vessel] + np.arange(len(faces) - 1)] = faces[:-1], faces[1:]
        return edges

    @cached_property
    def position(self) -> Floats:
        """(slots,) of the cell's centre along its vessel."""
        return self.edges.mean(axis=0)

    @cached_property
    def is_cell(self) -> np.ndarray:
        return self.edges[1] > self.edges[0]

    @cached_property
    def ends(self) -> Ends:
        # Here an end's number is its vessel's for the start, and that plus the count for the end.
        topology, counts, count = self.grid.topology, self.grid.counts, len(self.members)
        nodes, is_own = topology.ends.ravel(), np.tile(self.members, 2)
        degrees = np.bincount(nodes)[nodes]
        is_explicit = np.bincount(nodes, np.tile(self.grid.is_implicit, 2))[nodes] == 0
        by_node = np.argsort(nodes, kind="stable")
        by_node = by_node[(is_own & is_explicit & (degrees > 1))[by_node]]
        junctions = [
            by_node[degrees[by_node] == d].reshape(-1, d).T for d in np.unique(degrees[by_node])
        ]
        kinds = ("windkessel", "matched"), ("reflection",), ("coupling",)
        outlets = [count + np.flatnonzero(topology.closed_by(*kind)) for kind in kinds]
        free = np.concatenate([*outlets, topology.inlets])
        groups = [
            *(branch for branches in junctions for branch in branches),
            np.flatnonzero(is_own & ~is_explicit & (degrees > 1)),
            free[is_own[free]],
        ]
        slices = (slice(*pair) for pair in pairwise(accumulate(map(len, groups), initial=0)))
        is_end, vessel = np.divmod(numbers := np.concatenate(groups), count)
        outward, cell = 2 * is_end - 1, self.first[vessel] + is_end * (counts[vessel] - 1)
        neighbour = cell - outward * (counts[vessel] > 1)
        branches = [[next(slices) for _ in each] for each in junctions]
        places = vessel, outward, nodes[numbers], cell, neighbour, cell + is_end
        return Ends(*places, branches, *slices)

    @cached_property
    def node_faces(self) -> Indices:
        """(nodes,) one of the block's faces at each node that it reaches."""
        faces = np.zeros(self.grid.topology.node_count, int)
        faces[self.ends.node] = self.ends.face
        return faces

    @cached_property
    def chains(self) -> JoinedChains:
        """The faces, as unknowns that cells link and that junctions merge."""
        merged = np.arange(len(self.vessel) + 1)
        merged[self.ends.face] = self.node_faces[self.ends.node]
        return JoinedChains(self.is_cell, merged)

    def cells_at(self, vessels: Indices, positions: Floats) -> Indices:
        """The slots that hold these places."""
        starts = (2 * self.vessel + self.edges[0])[self.is_cell]
        found = np.searchsorted(starts, 2 * vessels + positions + 1e-10) - 1
        return np.flatnonzero(self.is_cell)[found]

    @cached_property
    def probe_faces(self) -> tuple[Indices, Floats]:
        """The face before each of the block's probes, and the weight of the one after."""
        vessels, positions = (each[self.members[self.grid.probes[0]]] for each in self.grid.probes)
        start, end = self.edges[:, cells := self.cells_at(vessels, positions)]
        return cells, (positions - start) / (end - start)

    @cached_property
    def probe_cells(self) -> tuple[Indices, Floats]:
        """(2, probes) the two cells nearest to each probe, and (probes,) the second's weight."""
        cells, weight = self.probe_faces
        toward = np.where(weight < 0.5, -1, 1)
        others = np.where(self.is_cell[cells + toward], cells + toward, cells - toward)
        others = np.where(self.is_cell[others], others, cells)
        gap = np.where(others == cells, np.inf, self.position[others] - self.position[cells])
        return np.stack([cells, others]), (weight - 0.5) * np.ptp(
            self.edges[:, cells], axis=0
        ) / gap
