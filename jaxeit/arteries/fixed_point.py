"""Solve x = advance(x) in few calls: jump over one known slow mode, then mix by Anderson's rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

MEMORY = 12  # earlier iterates that are mixed
#: Times the first scale. An iteration that runs away must not pass as converged by its own size.
LARGEST_SCALE = 1e4


class SlowMode(NamedTuple):
    """After a change `r`, what is still to come along the mode is `direction * (remainder @ r)`."""

    direction: Array
    remainder: Array

    @property
    def transposed(self) -> "SlowMode":
        return SlowMode(self.remainder, self.direction)


class FixedPoint(NamedTuple):
    """The last call of `advance`.

    Attributes:
        point: where it started.
        change: how far it moved each entry, over the scale.
        error: the largest estimated distance from the fixed point, over the scale.
    """

    point: Array
    change: Array
    error: Array
    calls: Array
    result: Any


class _Iteration(NamedTuple):
    last: FixedPoint
    next_point: Array
    plain: Array  # where the last call ended
    is_fresh: Array  # whether the history is empty
    targets: Array
    moves: Array
    first_scale: Array


def fixed_point(
    advance: Callable[[Array], tuple[Array, Array, Any]],
    start: Array,
    slow: SlowMode,
    tolerance: float,
    most_calls: int,
) -> FixedPoint:
    """Iterate until the error is within the tolerance, is NaN, or the calls are used up.

    Args:
        advance: gives the next point, the scale that errors are shares of, and any result.
    """

    def iterate(search: _Iteration) -> _Iteration:
        point, calls = search.next_point, search.last.calls
        after, scale, result = advance(point)
        first_scale = jnp.where(calls == 0, scale, search.first_scale)
        change, scale = after - point, jnp.minimum(scale, LARGEST_SCALE * first_scale)
        move = change + slow.direction * (slow.remainder * change).sum()
        error, is_finite = (
            jnp.maximum(abs(change), abs(move)).max() / scale,
            jnp.isfinite(move.sum()),
        )
        # Rows that are not filled yet repeat the first, which the ridge in `_mix` allows.
        written = (calls % MEMORY == jnp.arange(MEMORY))[:, None] | search.is_fresh
        targets = jnp.where(written, point + move, search.targets)
        moves = jnp.where(written, move, search.moves)
        weights = lax.stop_gradient(_mix(moves / scale, move / scale))
        mixed = point + move + (weights[:, None] * (targets - (point + move))).sum(axis=0)
        # A mixed point may overshoot into NaN. Then start afresh where the last call ended.
        error = jnp.where(is_finite, error, jnp.where(search.is_fresh, jnp.nan, jnp.inf))
        last = FixedPoint(point, change / scale, error, calls + 1, result)
        next_point = jnp.where(is_finite, mixed, search.plain)
        return _Iteration(last, next_point, after, ~is_finite, targets, moves, first_scale)

    def unfinished(search: _Iteration) -> Array:
        return (search.last.error > tolerance) & (search.last.calls < most_calls)

    advance = jax.jit(advance)  # traced once, for its shapes and for the loop
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(advance, start)[2])
    first = FixedPoint(start, start, jnp.full((), jnp.inf, start.dtype), jnp.int32(0), blank)
    history = jnp.zeros((MEMORY, len(start)), start.dtype)
    search = _Iteration(first, start, start, jnp.array(True), history, history, first.error)
    return lax.while_loop(unfinished, iterate, search).last


def _mix(moves: Array, latest: Array) -> Array:
    """The weights of earlier iterates, against the latest, that make the mixed move smallest."""
    differences = moves - latest
    gram = jnp.matmul(differences, differences.T, precision="highest")
    limits = jnp.finfo(gram.dtype)
    scale = lax.rsqrt(jnp.diag(gram) + limits.tiny**0.5)
    system = gram * scale * scale[:, None] + limits.eps**0.6 * jnp.eye(MEMORY, dtype=gram.dtype)
    return -scale * cho_solve(cho_factor(system), scale * (differences * latest).sum(axis=1))
