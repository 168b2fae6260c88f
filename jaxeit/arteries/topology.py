"""The part of a network that has no derivative: its names and what joins what."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, SupportsIndex

import numpy as np

from jaxeit.backend.arrays import Indices

OutletKind = Literal["", "windkessel", "matched", "reflection", "coupling"]


@dataclass(frozen=True)
class NetworkTopology:
    """Each tuple has an entry for every vessel, except `inlets` and `sites`.

    Attributes:
        nodes: the start and the end, numbered from 0.
        outlets: what closes the vessel's end; empty at a junction.
        inlets: the vessel that each inlet feeds.
        graded: whether the wall's thickness follows the radius along the vessel.
        laws: the place of the wall's law in `Network.walls`; -1 for the usual one.
        names: descriptions, which may be empty or repeat. Labels may not.
        sites: the places that go by a name: each one's name, vessel and position.
    """

    labels: tuple[str, ...]
    nodes: tuple[tuple[int, int], ...] = field(repr=False)
    outlets: tuple[OutletKind, ...] = field(repr=False)
    inlets: tuple[int, ...] = field(repr=False)
    graded: tuple[bool, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    clusters: tuple[str, ...] = field(repr=False)
    laws: tuple[int, ...] = field(repr=False)
    sites: tuple[tuple[str, int, float], ...] = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def ends(self) -> Indices:
        """(2, vessels) start nodes and end nodes."""
        return np.array(self.nodes).T

    @cached_property
    def node_count(self) -> int:
        return int(self.ends.max()) + 1

    @cached_property
    def opposite(self) -> Indices:
        """(2 vessels,) for each start, then each end, the only other one at its node; else -1."""
        nodes = self.ends.ravel()
        numbers = np.arange(len(nodes))
        others = np.bincount(nodes, numbers).astype(int)[nodes] - numbers
        return np.where(np.bincount(nodes)[nodes] == 2, others, -1)

    @cached_property
    def named_sites(self) -> dict[str, tuple[int, float]]:
        return {name: (vessel, position) for name, vessel, position in self.sites}

    @cached_property
    def _outlet_kinds(self) -> np.ndarray:
        return np.array(self.outlets)

    def closed_by(self, *kinds: OutletKind) -> np.ndarray:
        """(vessels,) whether the outlet is of one of these kinds."""
        return np.any([self._outlet_kinds == kind for kind in kinds], axis=0)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def index(self, vessel: str) -> int:
        """A vessel's place, from its label or else from a name that only it has."""
        if vessel in self._indices:
            return self._indices[vessel]
        if vessel and self.names.count(vessel) == 1:
            return self.names.index(vessel)
        known = ", ".join(self.labels[:6]) + (", ..." if len(self) > 6 else "")
        sites = f" The named sites are {', '.join(self.named_sites)}." if self.sites else ""
        raise ValueError(f"No vessel has the label {vessel!r}. The labels are {known}.{sites}")

    def members(self, group: str) -> np.ndarray:
        """(vessels,) which belong to a cluster, or are the one vessel of this label."""
        if group and any(members := [c.lower() == group.lower() for c in self.clusters]):
            return np.array(members)
        try:
            return np.arange(len(self)) == self.index(group)
        except ValueError as error:
            clusters = ", ".join(sorted(set(self.clusters) - {""}))
            raise ValueError(f"{error} The clusters are {clusters or 'not named'}.") from None

    def describe(self, vessel: SupportsIndex) -> str:
        """For messages: `'a7' (R. subclavian II)`."""
        name = self.names[vessel]
        return repr(self.labels[vessel]) + (f" ({name})" if name else "")
