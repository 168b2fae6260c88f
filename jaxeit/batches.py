"""Run any forward model over many samples."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxeit.arrays import is_traced
from jaxeit.fingerprints import fingerprint
from jaxeit.model import WIDE_VECTORS, inside_transformation
from jaxeit.progress import progress

CHUNK_BYTES = 2**22
MAX_CHUNK = 512
# Each core has its own chunk, so an operation that is split between threads would only wait.
ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def simulate(
    model: Callable[[Any], Any], stack: Any, *, chunk: int | None = None, strict: bool = True
) -> Any:
    """Apply a forward model along the leading axis of `stack`, on every core and local device.

    Choose it over `jax.vmap` for many samples: working memory does not grow with their number,
    and progress shows. A sample that the model would refuse alone raises the same error here,
    unless the result has a `converged` flag to report it, as that of `Arteries` has.

    Args:
        stack: an array, such as conductivities (samples, E), or a pytree of them.
        chunk: samples per compiled call; by default about 4 MB of them.
        strict: if false, a sample that the model would refuse is NaN.

    Returns:
        The model's results, stacked as NumPy arrays; inside a transformation, as JAX arrays.
    """
    convert: Any = jax.numpy.asarray if is_traced(stack) else np.asarray
    stack = jax.tree.map(convert, stack, is_leaf=lambda part: isinstance(part, list))
    leaves = jax.tree.leaves(stack)
    counts = {leaf.shape[:1] for leaf in leaves}
    if len(counts) != 1 or counts == {()}:
        raise ValueError("Every array in the stack needs the same leading axis of samples.")
    count = len(leaves[0])
    if chunk is not None and chunk < 1:
        raise ValueError(f"A chunk must hold at least one sample, not {chunk}.")
    devices = jax.local_devices()
    workers = max(len(devices), _cores() if devices[0].platform == "cpu" else 1)
    size = chunk or _chunk_size(count, _sample_bytes(stack), workers)
    if inside_transformation():
        return jax.lax.map(lambda sample: model(sample), stack, batch_size=size)

    # Split the model once; `filter_jit` would do it for each chunk, holding the interpreter's lock.
    parts, structure = jax.tree.flatten(model)
    arrays = [part if eqx.is_array(part) else None for part in parts]
    version = fingerprint(
        model, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), stack)
    )
    static = structure, tuple(None if eqx.is_array(part) else part for part in parts), version
    sample = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), stack)
    shapes = _apply.eval_shape(static, arrays, sample)
    outputs = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), shapes)
    if chunk is None:  # results may be far larger than the parameters
        size = min(size, _chunk_size(count, _sample_bytes(outputs) // 4, workers))

    def run(start: int) -> None:
        # The last chunk repeats its final sample, so that one shape is compiled.
        rows = slice(start, start + size)
        taken = rows if rows.stop <= count else np.arange(start, rows.stop).clip(max=count - 1)
        with jax.default_device(devices[start // size % len(devices)]):
            results = _apply(static, arrays, jax.tree.map(lambda x: x[taken], stack))
        blank = False
        for whole, part in zip(jax.tree.leaves(outputs), jax.tree.leaves(results), strict=True):
            whole[rows] = np.asarray(part)[: count - start]
            if strict and not hasattr(outputs, "converged"):
                blank = blank | np.isnan(whole[rows]).all(axis=tuple(range(1, whole.ndim)))
        for row in np.flatnonzero(blank):
            _call_alone(model, stack, start + int(row))

    starts = range(0, count, size)
    pool = ThreadPoolExecutor(workers)  # compiled calls release the interpreter's lock
    try:
        for _ in progress(pool.map(run, starts), "Simulating", len(starts)):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
    return outputs


@partial(jax.jit, static_argnums=0, compiler_options=ONE_THREAD | WIDE_VECTORS)
def _apply(static: Any, arrays: list[Any], samples: Any) -> Any:
    structure, others, _ = static
    model = structure.unflatten(eqx.combine(arrays, list(others)))
    return jax.vmap(lambda sample: model(sample))(samples)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _sample_bytes(stack: Any) -> int:
    return sum(leaf[:1].nbytes for leaf in jax.tree.leaves(stack))


def _chunk_size(count: int, sample_bytes: int, workers: int) -> int:
    """A power of two, so that few sizes are ever compiled, that gives every worker several."""
    share = max(count // (8 * workers), min(64, count // workers))
    most = min(MAX_CHUNK, CHUNK_BYTES // max(sample_bytes, 1), share)
    return 2 ** (max(most, 4).bit_length() - 1)


def _call_alone(model: Callable[[Any], Any], stack: Any, row: int) -> None:
    """Compiled code answers bad input with NaN. Called alone, the model names the cause."""
    try:
        model(jax.tree.map(lambda x: x[row], stack))
    except ValueError as error:
        raise ValueError(f"Sample {row}: {error}") from None
