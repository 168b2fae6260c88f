"""Solve a tridiagonal system some of whose unknowns are one and the same: chains joined in a graph.

It is made for a small system that changes at every step of a long loop. Gaussian elimination
without pivoting is planned once, as a list of updates `v[t] -= v[a] v[b] / v[p]` to one array. A
CPU runs the list in a loop. An accelerator runs it in a few rounds of independent updates.
"""

from collections import defaultdict
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeit.backend.arrays import Indices
from jaxeit.backend.routines import add_at, read_at, uses_routines

Update = tuple[int, int, int, int]


class JoinedChains:
    """The pattern of such a system of n unknowns.

    Args:
        is_linked: (n - 1,) whether unknown i is coupled to unknown i + 1.
        merged: (n,) the unknown that each one equals; itself, for most. Merged rows are summed. No
            two links may join the same pair.
    """

    def __init__(self, is_linked: np.ndarray, merged: Indices) -> None:
        self.links, self.merged = np.flatnonzero(is_linked), merged
        self.copies = np.flatnonzero(merged != np.arange(len(merged)))
        self.is_own = np.isin(np.arange(len(merged)), merged[np.r_[self.links, self.links + 1]])

    def solve(self, diagonal: Array, upper: Array, lower: Array, right: Array) -> Array:
        """(n,) with `upper[i]` in row i and `lower[i]` in row i + 1. It has derivatives of any
        order, which are those of the equations."""
        diagonal = self._folded(diagonal) + (~self.is_own).astype(diagonal.dtype)

        def times(x: Array) -> Array:
            spread = self._spread(x)
            beside = jnp.pad(upper * spread[1:], (0, 1)) + jnp.pad(lower * spread[:-1], (1, 0))
            return diagonal * x + self._folded(beside)

        found = lax.custom_linear_solve(
            times,
            self._folded(right),
            lambda _, b: self._eliminate(diagonal, b, upper, lower),
            lambda _, b: self._eliminate(diagonal, b, lower, upper),
        )
        return self._spread(found)

    def _folded(self, values: Array) -> Array:
        return self._moved(values, self.copies, self.merged[self.copies])

    def _spread(self, values: Array) -> Array:
        return self._moved(values, self.merged[self.copies], self.copies)

    def _moved(self, values: Array, sources: Indices, targets: Indices) -> Array:
        if not len(sources):
            return values * self.is_own.astype(values.dtype)
        values, taken = read_at(values, sources)
        return add_at(values * self.is_own.astype(values.dtype), targets, taken)

    def _eliminate(self, diagonal: Array, right: Array, upper: Array, lower: Array) -> Array:
        count, in_loop = len(diagonal), uses_routines()
        rounds, filled = self._in_turn if in_loop else self._in_rounds
        values = jnp.concatenate([diagonal, right, upper, lower, jnp.zeros(filled, right.dtype)])
        if in_loop:
            values = _run(values, np.concatenate(rounds).astype(np.uint32))
        for target, first, second, pivot in () if in_loop else map(np.transpose, rounds):
            values = values.at[target].add(-values[first] * values[second] / values[pivot])
        return values[count : 2 * count] / values[:count]

    @cached_property
    def _in_turn(self) -> tuple[list[Indices], int]:
        """Leaves first, which fills in nothing."""
        return self._plan(1)

    @cached_property
    def _in_rounds(self) -> tuple[list[Indices], int]:
        """Every other unknown of each chain at once."""
        return self._plan(2)

    def _plan(self, degree: int) -> tuple[list[Indices], int]:
        """Rounds of (updates, 4), and how many entries they fill in."""
        count = len(self.merged)
        size = given = 4 * count - 2
        entries: dict[int, dict[int, int]] = defaultdict(dict)  # by row and column
        for link in self.links.tolist():
            before, after = self.merged[link : link + 2].tolist()
            entries[before][after], entries[after][before] = 2 * count + link, 3 * count - 1 + link
        forward: list[list[Update]] = []
        backward: list[list[Update]] = []
        touched: dict[int, None] = {}
        while entries:
            chosen = [node for node in touched if len(entries[node]) <= 1] if degree == 1 else []
            if not chosen:
                most = max(degree, min(map(len, entries.values())))
                chosen = [node for node, row in entries.items() if len(row) <= most]
            touched = {}
            forward.append([])
            backward.append([])
            for node in (node for node in chosen if node not in touched):
                row = entries.pop(node)
                touched |= dict.fromkeys(row)
                for other, entry in row.items():
                    factor = entries[other].pop(node)
                    forward[-1].append((other, factor, entry, node))
                    forward[-1].append((count + other, factor, count + node, node))
                    backward[-1].append((count + node, entry, count + other, other))
                    for third in row.keys() - {other}:
                        if third not in entries[other]:
                            entries[other][third], size = size, size + 1
                        forward[-1].append((entries[other][third], factor, row[third], node))
        return [np.array(each) for each in forward + backward[::-1] if each], size - given


def _run(values: Array, updates: np.ndarray) -> Array:
    columns = [jnp.asarray(column) for column in updates.T]

    def entry(array: Array, index: Array) -> Array:
        return lax.dynamic_slice_in_dim(array, index, 1, allow_negative_indices=False)

    def update(count: Array, values: Array) -> Array:
        places = [entry(column, count)[0] for column in columns]
        old, first, second, pivot = (entry(values, place) for place in places)
        new = old - first * second / pivot
        return lax.dynamic_update_slice_in_dim(
            values, new, places[0], 0, allow_negative_indices=False
        )

    return lax.fori_loop(np.uint32(0), np.uint32(len(updates)), update, values)
