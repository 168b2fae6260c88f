"""The order in which unknowns are eliminated, and their grouping into tiles."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from jaxeit.arrays import Indices

MAX_FACTOR_ENTRIES = 50_000_000
MAX_MULTIPLICATIONS = 10_000_000_000


def _upper_pattern(edges: Indices, size: int) -> sp.csr_array:
    """Strict upper triangle, (size, size), of the graph with these (M, 2) edges."""
    low, high = edges.min(axis=1), edges.max(axis=1)
    apart = low != high
    ones = np.ones(apart.sum(), bool)
    return sp.csr_array((ones, (low[apart], high[apart])), shape=(size, size))


def filled_rows(edges: Indices, size: int) -> Iterator[set[int]]:
    """The columns right of the diagonal in each row of the Cholesky factor.

    A set is valid until the next is drawn: rows are merged into their parents in place.
    """
    upper = _upper_pattern(edges, size)
    starts, columns = upper.indptr.tolist(), upper.indices.tolist()
    inherited: dict[int, set[int]] = {}
    for row in range(size):
        filled = inherited.pop(row, set())
        filled.discard(row)
        filled.update(columns[starts[row] : starts[row + 1]])
        yield filled
        if filled:
            parent = min(filled)
            smaller, larger = sorted((filled, inherited.get(parent, set())), key=len)
            larger |= smaller
            inherited[parent] = larger


def tile_positions(edges: Indices, size: int, free: int, tile: int) -> Indices:
    """Matrix rows, with gaps, for the first `free` of `size` nodes, joined by (M, 2) edges.

    The order keeps fill low, and each run of `tile` rows has much the same fill.
    """
    rank = np.r_[_minimum_degree(edges[edges.max(axis=1) < free], free), np.arange(free, size)]
    rows = islice(filled_rows(rank[edges], size), free)
    parents, lengths = np.array([(min(row, default=free), len(row)) for row in rows]).T
    parents = np.minimum(parents, free)
    entries, multiplications = lengths.sum(), (lengths**2).sum() // 2
    if entries > MAX_FACTOR_ENTRIES or multiplications > MAX_MULTIPLICATIONS:
        raise ValueError(
            f"The mesh is too large: its factor has {entries:,} entries (limit "
            f"{MAX_FACTOR_ENTRIES:,}) and takes {multiplications:,} multiplications (limit "
            f"{MAX_MULTIPLICATIONS:,}). Use a coarser mesh."
        )

    # Keep each subtree together, for the cache's sake.
    order = _postorder(parents)
    visit = np.argsort(order)
    parents, lengths = np.r_[visit, free][parents[order]], lengths[order]
    rank[:free] = visit[rank[:free]]

    # Rows with the same fill may stand in any order. Sorting them by their earliest neighbour
    # lines a separator up along the mesh, so that each subtree touches few of its tiles.
    continues = (parents[:-1] == np.arange(1, free)) & (lengths[:-1] == lengths[1:] + 1)
    earliest = np.arange(size)
    np.minimum.at(earliest, rank[edges].max(axis=1), rank[edges].min(axis=1))
    lined_up = np.lexsort((earliest[:free], np.r_[0, np.cumsum(~continues)]))
    return _group(parents, tile)[np.argsort(lined_up)[rank[:free]]]


def _group(parents: Indices, tile: int) -> Indices:
    """Cut a postordered elimination tree into connected groups of up to `tile` rows."""
    groups: list[list[int]] = []
    waiting: dict[int, list[list[int]]] = {}
    for row, parent in enumerate(parents.tolist()):
        group: list[int] = []
        for part in sorted(waiting.pop(row, []), key=len):
            if len(group) + len(part) < tile:
                group += part
            else:
                groups.append(part)
        waiting.setdefault(parent, []).append([*group, row])
    groups += waiting[len(parents)]
    positions = np.empty(len(parents), np.int64)
    for number, group in enumerate(sorted(groups, key=max)):
        positions[group] = range(number * tile, number * tile + len(group))
    return positions


def _minimum_degree(edges: Indices, size: int) -> Indices:
    upper = _upper_pattern(edges, size).astype(float)
    graph = upper + upper.T
    # SciPy offers SuperLU's ordering only through a factorisation; this one drops every entry.
    return spilu(
        (sp.diags_array(graph.sum(axis=1) + 1) - graph).tocsc(),
        drop_tol=1e9,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    ).perm_c


def _postorder(parents: Indices) -> Indices:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for row, parent in enumerate(parents.tolist()):
        children[parent].append(row)
    order, stack = [], children[-1]
    while stack:
        order.append(stack.pop())
        stack += children[order[-1]]
    return np.array(order[::-1])
