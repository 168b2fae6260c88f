"""The beat that repeats, and its derivatives.

The derivatives are those of the equation `state = beat(state)`, not of the search for its solution.
Tangents and cotangents have periodic states of their own, found by the same iteration, so memory
holds one beat however many the search took.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxeit.arteries import scheme
from jaxeit.arteries.fixed_point import FixedPoint, SlowMode, fixed_point
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.scheme import Coefficients, Records, State
from jaxeit.backend.linear_map import Map, linear_map
from jaxeit.backend.routines import as_one_routine, one_at_a_time

#: Sites times steps, past which it is quicker to sample and to watch only in one more beat.
RECORDED_APART = 10**6


class Search(NamedTuple):
    """The grid, and when to stop."""

    grid: Grid
    tolerance: float
    most_beats: int


class Outcome(NamedTuple):
    """How the search ended: see `FixedPoint`, and `scheme.watched_beat` for `broken`."""

    change: State
    error: Array
    beats: Array
    broken: Array


def pulse_scale(grid: Grid, given: Coefficients, records: Records, tolerance: float) -> Array:
    """The head that residuals are shares of: the largest pulse at an inlet.

    A steady flow has none, so it is at least a hundredth of the head there, and what rounding
    errors allow for the tolerance.
    """
    heads = scheme.inlet_heads(grid, given, records)
    rounding = 16 * jnp.finfo(heads.dtype).eps * given.stiffest
    floor = jnp.maximum(rounding / tolerance, 1e-2 * abs(heads).max())
    return jnp.maximum(jnp.ptp(heads, axis=0).max(), floor)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def periodic_beat(
    search: Search, given: Coefficients, start: State, units: State, slow: SlowMode
) -> tuple[State, Records, Outcome]:
    """The periodic state and the records of its beat; the last three are from `first_guess`."""
    grid = search.grid
    if is_recorded_apart := len(grid.sites) * grid.steps > RECORDED_APART:
        grid = dataclasses.replace(grid, sites=())

    @one_at_a_time
    def solve(given: Coefficients, start: State, units: State, slow: SlowMode) -> Any:
        weights, unravel = ravel_pytree(units)
        watched = as_one_routine(partial(scheme.watched_beat, search.grid))
        beat = as_one_routine(partial(scheme.beat, grid)) if is_recorded_apart else watched

        def advance(point: Array) -> tuple[Array, Array, Any]:
            state, *result = beat(given, unravel(origin + point / weights))
            scale = pulse_scale(grid, given, result[0], search.tolerance)
            return (_flat(state) - origin) * weights, scale, result

        origin = _flat(start)
        found = fixed_point(advance, 0 * origin, slow, search.tolerance, search.most_beats)
        state = unravel(origin + found.point / weights)
        records, broken = watched(given, state)[1:] if is_recorded_apart else found.result
        beats = (found.calls + is_recorded_apart).astype(origin.dtype)
        return state, records, Outcome(unravel(found.change), found.error, beats, broken)

    return solve(given, start, units, slow)


@periodic_beat.defjvp
def _periodic_beat_jvp(search: Search, primals: Any, tangents: Any) -> Any:
    given, _, units, slow = primals
    state, records, outcome = periodic_beat(search, *primals)
    fixed, structure = jax.tree.flatten((given, state, units, slow))
    as_inputs, as_outputs = ravel_pytree((state, given))[1], ravel_pytree((state, records))[1]

    def bound(solve: Any, sweep: Any, unravel: Any, unravel_result: Any) -> Map:
        """`solve` on flat arrays. Its derivative is the same solve with other sources, so either
        mode can be taken of it, any number of times."""

        def flat_solve(x: Array, *fixed: Array) -> Array:
            return _flat(solve(search, *unravel(x), *jax.tree.unflatten(structure, fixed)))

        def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
            (x, *fixed), (dx, *moves) = primals, tangents
            y = linear_map(call, transposes[call], x, *fixed)
            source, direct = jax.jvp(
                partial(sweep, search.grid, unravel_result(y)[0], unravel(x)[1]),
                *(jax.tree.unflatten(structure, each)[:2] for each in (fixed, moves)),
            )[1]
            dx += _flat((source, _zeros(unravel(x)[1])))
            dy = linear_map(call, transposes[call], dx, *fixed)
            return y, dy + _flat((_zeros(source), direct))

        call = jax.custom_jvp(one_at_a_time(flat_solve))
        call.defjvp(rule)
        return call

    forward = bound(_tangent, _pushed, as_inputs, as_outputs)
    backward = bound(_cotangent, _pulled, as_outputs, as_inputs)
    transposes = {forward: backward, backward: forward}
    moved = linear_map(forward, backward, _flat((_zeros(state), tangents[0])), *fixed)
    return (state, records, outcome), (*as_outputs(moved), _zeros(outcome))


def _pushed(
    grid: Grid, moved: State, nudge: Coefficients, given: Coefficients, state: State
) -> Any:
    """The tangents of the state a beat later, and of the records."""
    return jax.jvp(partial(scheme.beat, grid), (given, state), (nudge, moved))[1]


def _pulled(grid: Grid, on_state: State, on_records: Any, given: Coefficients, state: State) -> Any:
    """The cotangents of the state a beat earlier, and of the coefficients."""
    return jax.vjp(partial(scheme.beat, grid), given, state)[1]((on_state, on_records))[::-1]


def _tangent(
    search: Search,
    source: State,
    nudge: Coefficients,
    given: Coefficients,
    state: State,
    units: State,
    slow: SlowMode,
) -> tuple[Array, Any]:
    """The tangents of the periodic state, flat, and of the records, where the coefficients' is
    `nudge` and each beat adds `source` to the state's."""
    weights, unravel = ravel_pytree(units)
    beat = as_one_routine(partial(_pushed, search.grid))

    def advance(point: Array) -> tuple[Array, Array, Any]:
        after, records = beat(unravel(point / weights), nudge, given, state)
        moved = (_flat(after) + _flat(source)) * weights
        # A pulse may have left by the end of the beat, so the inlets count towards the scale too.
        at_inlets = abs(scheme.inlet_heads(search.grid, given, records)).max()
        return moved, _above_zero(jnp.maximum(abs(moved).max(), 1e-2 * at_inlets)), records

    found = _solve_linear(search, advance, slow)
    return found.point / weights, found.result


def _cotangent(
    search: Search,
    on_state: State,
    on_records: Any,
    given: Coefficients,
    state: State,
    units: State,
    slow: SlowMode,
) -> tuple[Array, Coefficients]:
    """The transpose of `_tangent`."""
    weights, unravel = ravel_pytree(units)
    backward = as_one_routine(lambda *at: jax.vjp(partial(scheme.beat, search.grid), *at)[1])
    stored = backward(given, state)
    beat = as_one_routine(lambda stored, *pulls: stored(pulls))

    def advance(point: Array) -> tuple[Array, Array, Coefficients]:
        on_given, before = beat(stored, unravel(point * weights), on_records)
        moved = (_flat(before) + _flat(on_state)) / weights
        return moved, _above_zero(abs(moved).max()), on_given

    found = _solve_linear(search, advance, slow.transposed)
    return found.point * weights, found.result


def _solve_linear(search: Search, advance: Any, slow: SlowMode) -> FixedPoint:
    """Its result is NaN unless it converged."""
    tolerance = max(search.tolerance, 1e3 * float(jnp.finfo(slow.direction.dtype).eps))
    found = fixed_point(advance, 0 * slow.direction, slow, tolerance, 2 * search.most_beats)
    spoil = jnp.where(found.error <= tolerance, 1, jnp.nan)
    return found._replace(result=jax.tree.map(lambda array: array * spoil, found.result))


def _flat(tree: Any) -> Array:
    return ravel_pytree(tree)[0]


def _zeros(tree: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, tree)


def _above_zero(scale: Array) -> Array:
    return jnp.where(scale == 0, 1, scale)
