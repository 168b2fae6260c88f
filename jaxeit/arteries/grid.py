"""Where each cell, vessel end and sampling site lies in the solver's flat arrays.

The vessels form two blocks: those whose fluxes are explicit, and those whose fluxes are implicit.
A state holds the slots of each block's layouts in turn.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from jaxeit.arteries.layouts import CellPanel, CellRow, Layout
from jaxeit.arteries.topology import NetworkTopology
from jaxeit.backend.arrays import Floats, Indices
from jaxeit.backend.elimination import JoinedChains

#: The fewest vessels that get a panel of their own, and the counts of cells that may.
PANEL_VESSELS, PANEL_CELLS = 100, (2, 3, 4)


class Ends(NamedTuple):
    """The ends of a block's vessels, sorted into groups that are closed in the same way.

    Attributes:
        outward: 1 at a vessel's end, and -1 at its start.
        junctions: those of explicit vessels alone. For each number of branches, a slice for each
            branch, across the junctions.
        joined: the ends at all other junctions.
        free: those that a coupling closes: Windkessels, reflections, other outlets, then inlets.
    """

    vessel: Indices
    outward: Indices
    node: Indices
    junctions: list[list[slice]]
    joined: slice
    free: slice

    @property
    def of_ports(self) -> tuple[Indices, Indices]:
        """The free ends' vessels, and which way is outward."""
        return self.vessel[self.free], self.outward[self.free]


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
    def layouts(self) -> list[Layout]:
        return [layout for block in self.blocks for layout in block.layouts]

    @cached_property
    def vessel(self) -> Indices:
        """(slots,) of all layouts in turn, as are the next three."""
        return np.concatenate([each.vessel.ravel() for each in self.layouts])

    @cached_property
    def position(self) -> Floats:
        """Of the cell's centre along its vessel."""
        return np.concatenate([each.position.ravel() for each in self.layouts])

    @cached_property
    def width(self) -> Floats:
        """The cell's share of its vessel."""
        return np.concatenate([np.ptp(each.edges, axis=0).ravel() for each in self.layouts])

    @cached_property
    def is_cell(self) -> np.ndarray:
        return self.width > 0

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
        """(probes,) each one's place in the records, which hold each layout's in turn."""
        owners = np.zeros(len(self.cells), int)
        for index, layout in enumerate(self.layouts):
            owners[layout.vessel] = index
        return np.argsort(np.argsort(owners[self.probes[0]], kind="stable"))


@dataclass(frozen=True, eq=False)
class VesselBlock:
    """The vessels that are its `members`, a mask over all."""

    grid: Grid
    members: np.ndarray

    @cached_property
    def layouts(self) -> list[Layout]:
        """Any panels, then the row. Only explicit vessels go into panels."""
        grid, ends, in_row = self.grid, self.ends, self.members

        def probes(mask: np.ndarray) -> tuple[Indices, Floats]:
            return grid.probes[0][kept := mask[grid.probes[0]]], grid.probes[1][kept]

        layouts: list[Layout] = []
        for count in PANEL_CELLS:
            alike = self.members & ~grid.is_implicit & (grid.counts == count)
            alike[list(grid.topology.inlets)] = False  # so only their ends can be free
            if alike.sum() >= PANEL_VESSELS:
                layouts.append(CellPanel(np.flatnonzero(alike), count, probes(alike)))
                in_row = in_row & ~alike
        if in_row.any():
            own = ends.vessel[in_row[ends.vessel]], (ends.outward[in_row[ends.vessel]] + 1) // 2
            layouts.append(CellRow(in_row * grid.counts, dict(grid.uneven), own, probes(in_row)))
        return layouts

    @property
    def has_panels(self) -> bool:
        return isinstance(self.layouts[0], CellPanel)

    @property
    def row(self) -> CellRow:
        """The implicit block's only layout."""
        (row,) = self.layouts
        assert isinstance(row, CellRow)
        return row

    @cached_property
    def end_order(self) -> Indices:
        """For each of `ends`, its place among those of all layouts in turn."""
        return self._places([3 * x.end_vessel + x.outward for x in self.layouts], slice(None))

    @cached_property
    def free_order(self) -> Indices:
        """For each free end, its place among the layouts' `outer` ends."""
        keys = [x.outer(3 * x.end_vessel + x.outward) for x in self.layouts]
        return self._places(keys, self.ends.free)

    def _places(self, keys: list[Indices], wanted: slice) -> Indices:
        by_key = np.argsort(flat := np.concatenate(keys, axis=None))
        own = (3 * self.ends.vessel + self.ends.outward)[wanted]
        return by_key[np.searchsorted(flat[by_key], own)]

    @cached_property
    def ends(self) -> Ends:
        # Here an end's number is its vessel's for the start, and that plus the count for the end.
        topology, count = self.grid.topology, len(self.members)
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
        branches = [[next(slices) for _ in each] for each in junctions]
        return Ends(vessel, 2 * is_end - 1, nodes[numbers], branches, *slices)

    @cached_property
    def node_faces(self) -> Indices:
        """(nodes,) one of the row's faces at each node that it reaches."""
        faces = np.zeros(self.grid.topology.node_count, int)
        faces[self.ends.node] = self.row.face
        return faces

    @cached_property
    def chains(self) -> JoinedChains:
        """The row's faces, as unknowns that cells link and that junctions merge."""
        merged = np.arange(len(self.row.vessel) + 1)
        merged[self.row.face] = self.node_faces[self.ends.node]
        return JoinedChains(self.row.is_cell, merged)
