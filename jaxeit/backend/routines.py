"""Long loops of small steps, compiled into one routine on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeit.backend.arrays import Fixed, Indices
from jaxeit.backend.devices import is_wide
from jaxeit.backend.unstable import usable

Function = Callable[..., Any]


def uses_routines() -> bool:
    """Whether the solvers run as compiled loops, and not in wide batched steps."""
    return not is_wide() and usable("routines")


def as_one_routine(function: Function) -> Function:
    """XLA's CPU backend dispatches each step of a loop apart, which is far slower here, unless it
    takes the loop for a small one. These attributes say so, for this call alone."""
    if not uses_routines():
        return function
    from jax.experimental.scheduling_groups import xla_metadata_call

    # JAX 0.10 aborts on a routine with constant arguments, hence the barrier; empty arrays are
    # constants even so, and stay outside. It aborts on an unused argument, and fails on a routine
    # that ends in an operation large enough to share between threads: hence a second result, which
    # touches every argument.
    def routine(*arguments: Any) -> Any:
        empty, filled = eqx.partition(arguments, lambda array: jnp.size(array) == 0)
        blanks = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), empty)

        def body(filled: Any) -> tuple[Any, Array | int]:
            touched = sum(jnp.ravel(array)[0] for array in jax.tree.leaves(filled))
            return function(*eqx.combine(filled, blanks)), touched

        call = xla_metadata_call(body, xla_cpu_small_call="true", inlineable="false")
        return call(lax.optimization_barrier(filled))[0]

    return routine


def one_at_a_time(function: Function) -> Function:
    """On a CPU, make `vmap` run its samples in turn: each stays in the cache, and stops iterating
    when it is done. An accelerator takes them side by side."""
    if not uses_routines():
        return function

    def in_turn(_: int, is_mapped: list[Any], *arguments: Any) -> tuple[Any, Any]:
        mapped, shared = eqx.partition(list(arguments), is_mapped)
        if any_mapped := bool(jax.tree.leaves(mapped)):
            results = lax.map(lambda sample: call(*eqx.combine(sample, shared)), mapped)
        else:  # only tangents are mapped, as in a Hessian, where JAX's `sequential_vmap` fails
            results = function(*arguments)
        return results, jax.tree.map(lambda _: any_mapped, results)

    call = with_batching_rule(function, in_turn)
    return call


def with_batching_rule(function: Function, rule: Function) -> Function:
    """`rule(size, is_mapped, *arguments)` gives the results under `vmap`, and which are mapped.

    Without `custom_vmap` the function is batched like any other.
    """
    if not usable("custom_vmap"):
        return function
    from jax.custom_batching import custom_vmap

    call = custom_vmap(function)
    call.def_vmap(rule)
    return call


def read_at(array: Array, indices: Indices) -> tuple[Array, Array]:
    """`array, array[indices]`. Go on with the array returned: reverse mode then adds to its
    cotangent in place, where plain indexing would fill a new one."""
    if not uses_routines():
        return array, jnp.asarray(array).at[indices].get(mode="promise_in_bounds")
    from jaxeit.backend.primitives import READ

    return tuple(READ.bind(array, indices=Fixed(indices.astype(np.uint32))))


def add_at(array: Array, indices: Indices, values: Array) -> Array:
    """`array.at[indices].add(values)`, in a form that a routine can hold under every JAX."""
    if not uses_routines():
        return jnp.asarray(array).at[indices].add(values, mode="promise_in_bounds")
    from jaxeit.backend.primitives import ADD

    return ADD.bind(array, values, indices=Fixed(indices.astype(np.uint32)))


def end_to_end(arrays: Sequence[Array]) -> Array:
    """The arrays' entries in turn, flat, without slowing the loops that compute them."""
    arrays = [array for array in arrays if array.size] or arrays[:1]
    if len(arrays) == 1 or not uses_routines():
        return jnp.concatenate([array.ravel() for array in arrays])
    from jaxeit.backend.primitives import JOIN

    return JOIN.bind(*arrays)
