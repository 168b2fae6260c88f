"""JAX primitives for `linear_map`, `read_at`, `add_at` and `end_to_end`, if they are `usable`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxeit.backend.arrays import Fixed
from jaxeit.backend.linear_map import Map

LINEAR_MAP = Primitive("linear_map")


def _evaluate(*arguments: Array, forward: Map, transpose: Map) -> Array:
    return forward(*arguments)


def _shape(*arguments: Any, forward: Map, transpose: Map) -> Any:
    return jax.make_jaxpr(forward)(*arguments).out_avals[0]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, forward: Map, transpose: Map) -> Any:
    return jax.jvp(forward, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _transpose(cotangent: Any, _: Any, *fixed: Array, forward: Map, transpose: Map) -> list[Any]:
    return [transpose(ad.instantiate_zeros(cotangent), *fixed), *[None] * len(fixed)]


def _batch(arguments: Sequence[Array], axes: Sequence[Any], *, forward: Map, transpose: Map) -> Any:
    size = next(a.shape[axis] for a, axis in zip(arguments, axes, strict=True) if axis is not None)
    vector = batching.bdim_at_front(arguments[0], axes[0], size)
    forward, transpose = (jax.vmap(each, (0, *axes[1:])) for each in (forward, transpose))
    return LINEAR_MAP.bind(vector, *arguments[1:], forward=forward, transpose=transpose), 0


LINEAR_MAP.def_impl(_evaluate)
LINEAR_MAP.def_abstract_eval(_shape)
mlir.register_lowering(LINEAR_MAP, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[LINEAR_MAP] = _jvp
ad.primitive_transposes[LINEAR_MAP] = _transpose
batching.primitive_batchers[LINEAR_MAP] = _batch


# The two are linear, and each is the other's transpose. The axes of any `vmap` trail.
READ, ADD = Primitive("read_at"), Primitive("add_at")
READ.multiple_results = True


def _gather(array: Array, *, indices: Fixed) -> tuple[Array, Array]:
    return array, jnp.asarray(array).at[indices.values].get(mode="promise_in_bounds")


def _gather_apart(array: Array, *, indices: Fixed) -> tuple[Array, Array]:
    """XLA would fuse the gather with the arithmetic around it, which then runs on scalars."""
    from jax.experimental.scheduling_groups import xla_metadata_call

    call = xla_metadata_call(lambda x: _gather(x, indices=indices)[1], inlineable="false")
    return array, call(array)


def _scatter(array: Array, values: Array, *, indices: Fixed) -> Array:
    return jnp.asarray(array).at[indices.values].add(values, mode="promise_in_bounds")


def _scatter_by_loop(array: Array, values: Array, *, indices: Fixed) -> Array:
    table = jnp.asarray(indices.values)

    def row(rows: Array, index: Array) -> Array:
        return lax.dynamic_slice_in_dim(rows, index, 1, allow_negative_indices=False)

    def add(count: Array, array: Array) -> Array:
        index = row(table, count)[0]
        total = row(array, index) + row(values, count)
        return lax.dynamic_update_slice_in_dim(array, total, index, 0, allow_negative_indices=False)

    return lax.fori_loop(np.uint32(0), np.uint32(len(table)), add, array)


def _trailing_batch(primitive: Primitive) -> Callable[..., Any]:
    def rule(arguments: Sequence[Array], axes: Sequence[Any], *, indices: Fixed) -> Any:
        pairs = list(zip(arguments, axes, strict=True))
        size = next(array.shape[axis] for array, axis in pairs if axis is not None)
        moved = [jnp.moveaxis(batching.bdim_at_front(*pair, size), 0, -1) for pair in pairs]
        last = moved[0].ndim - 1
        return primitive.bind(*moved, indices=indices), (last, last) if primitive is READ else last

    return rule


READ.def_impl(_gather)
ADD.def_impl(_scatter)
READ.def_abstract_eval(
    lambda array, indices: (array, array.update(shape=(len(indices.values), *array.shape[1:])))
)
ADD.def_abstract_eval(lambda array, _, indices: array)
mlir.register_lowering(READ, mlir.lower_fun(_gather_apart, multiple_results=True))
mlir.register_lowering(ADD, mlir.lower_fun(_scatter_by_loop, multiple_results=False))
ad.deflinear2(
    READ, lambda pair, _, indices: [ADD.bind(*map(ad.instantiate_zeros, pair), indices=indices)]
)
ad.deflinear2(ADD, lambda cotangent, *_, indices: READ.bind(cotangent, indices=indices))
batching.primitive_batchers[READ] = _trailing_batch(READ)
batching.primitive_batchers[ADD] = _trailing_batch(ADD)


JOIN = Primitive("end_to_end")


def _join(*arrays: Array) -> Array:
    return jnp.concatenate([array.ravel() for array in arrays])


def _join_apart(*arrays: Array) -> Array:
    """XLA would fuse the arithmetic before it into one loop, which then runs on scalars."""
    from jax.experimental.scheduling_groups import xla_metadata_call

    return xla_metadata_call(_join, inlineable="false")(*arrays)


def _join_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    return JOIN.bind(*primals), _join(*map(ad.instantiate_zeros, tangents))


JOIN.def_impl(_join)
JOIN.def_abstract_eval(lambda *arrays: arrays[0].update(shape=(sum(x.size for x in arrays),)))
mlir.register_lowering(JOIN, mlir.lower_fun(_join_apart, multiple_results=False))
ad.primitive_jvps[JOIN] = _join_jvp
batching.primitive_batchers[JOIN] = lambda arrays, axes: (jax.vmap(_join, tuple(axes))(*arrays), 0)
