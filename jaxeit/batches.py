"""Run any forward model over many samples."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxeit.arrays import is_traced
from jaxeit.progress import progress

CHUNK_BYTES = 2**21
MAX_CHUNK = 256


def simulate(model: Callable[[Any], Any], stack: Any, *, chunk: int | None = None) -> Any:
    """Apply a forward model along the leading axis of `stack`, on every core and local device.

    Choose it over `jax.vmap` for many samples: working memory does not grow with their number,
    and progress shows. A sample that the model would refuse alone raises the same error here.

    Args:
        stack: an array, such as conductivities (samples, E), or a pytree of them.
        chunk: samples per compiled call; by default about 2 MB of them.

    Returns:
        The model's results, stacked as NumPy arrays; inside a transformation, as JAX arrays.
    """
    traced = is_traced((model, stack))
    convert: Any = jax.numpy.asarray if is_traced(stack) else np.asarray
    stack = jax.tree.map(convert, stack, is_leaf=lambda part: isinstance(part, list))
    leaves = jax.tree.leaves(stack)
    counts = {leaf.shape[:1] for leaf in leaves}
    if len(counts) != 1 or counts == {()}:
        raise ValueError("Every array in the stack needs the same leading axis of samples.")
    count = len(leaves[0])
    if chunk is not None and chunk < 1:
        raise ValueError(f"A chunk must hold at least one sample, not {chunk}.")
    if count == 0:
        shapes = eqx.filter_eval_shape(_apply, model, stack)
        return jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
    devices = jax.local_devices()
    workers = max(len(devices), _cores() if devices[0].platform == "cpu" else 1)
    size = chunk or _chunk_size(count, sum(leaf.nbytes for leaf in leaves) // count, workers)
    if traced:
        return jax.lax.map(lambda sample: model(sample), stack, batch_size=size)

    def run(start: int) -> Any:
        # The last chunk repeats its final sample, so that one shape is compiled.
        rows = slice(start, start + size)
        padded = np.minimum(np.arange(start, start + size), count - 1)
        part = jax.tree.map(lambda x: x[rows if start + size <= count else padded], stack)
        with jax.default_device(devices[start // size % len(devices)]):
            results = jax.tree.map(lambda x: np.asarray(x)[: count - start], _apply(model, part))
        _raise_for_bad_sample(model, part, results, start)
        return results

    def store(start: int) -> None:
        for whole, part in zip(jax.tree.leaves(outputs), jax.tree.leaves(run(start)), strict=True):
            whole[start : start + size] = part

    sample = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), stack)
    shapes = eqx.filter_eval_shape(_apply, model, sample)
    outputs = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), shapes)
    starts = range(0, count, size)
    pool = ThreadPoolExecutor(workers)  # compiled calls release the interpreter's lock
    try:
        for _ in progress(pool.map(store, starts), "Simulating", len(starts)):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
    return outputs


@eqx.filter_jit
def _apply(model: Callable[[Any], Any], samples: Any) -> Any:
    return jax.vmap(lambda sample: model(sample))(samples)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _chunk_size(count: int, sample_bytes: int, workers: int) -> int:
    """A power of two, so that few sizes are ever compiled, that gives every worker some."""
    most = min(MAX_CHUNK, CHUNK_BYTES // max(sample_bytes, 1), count // workers)
    return 2 ** (max(most, 4).bit_length() - 1)


def _raise_for_bad_sample(
    model: Callable[[Any], Any], samples: Any, results: Any, start: int
) -> None:
    """Compiled code answers bad input with NaN. Called alone, the model names the cause."""
    for leaf in jax.tree.leaves(results):
        for row in np.flatnonzero(np.isnan(leaf).reshape(len(leaf), -1).all(axis=1)):
            try:
                model(jax.tree.map(lambda x, row=row: x[row], samples))
            except ValueError as error:
                raise ValueError(f"Sample {start + row}: {error}") from None
