"""Seeded samples from any random function, in memory or in a folder."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxeit import hosts, storage
from jaxeit.arrays import Numbers, require_counts
from jaxeit.batches import simulate
from jaxeit.files import PathLike
from jaxeit.progress import progress

#: From a random key to one sample: any pytree of arrays.
Sample = Callable[[Array], Any]

FORMAT = "dataset shard", 1
SHARD_BYTES, MAX_BYTES = 2**26, 2**33


def generate(
    sample: Sample,
    count: int,
    split: str = "train",
    *,
    seed: int = 0,
    first: int = 0,
    alone: bool = False,
) -> Any:
    """`count` samples, stacked, through `simulate`.

    Each depends on the seed, the split's name and its own number alone. So splits are disjoint, and
    a dataset is the same however it is cut up. `alone` is as for `simulate`.
    """
    require_counts(count=count)
    if count * _bytes_of(sample) > MAX_BYTES:
        raise ValueError(f"{count:,} samples would take over {MAX_BYTES:,} bytes. Use a `Dataset`.")
    stream = jax.random.fold_in(jax.random.key(seed), zlib.crc32(split.encode()))
    return simulate(Partial(_numbered, sample, stream), first + np.arange(count), alone=alone)


def add_noise(values: Numbers, snr: Numbers, key: Array) -> Array:
    """White noise on frames (..., n), `snr` decibels below each frame's RMS."""
    level = jnp.sqrt((abs(values) ** 2).mean(axis=-1, keepdims=True)) * 10 ** (-snr / 20)
    return values + (level * jax.random.normal(key, values.shape, level.dtype)).astype(values.dtype)


class Dataset:
    """What `generate` gives, in a folder of shards of up to 64 MB, of which one is in memory.

    `Dataset(folder)` opens one. Iterate over it for the shards, or give it to `train` as the data.
    A sample is a dict of arrays.
    """

    def __init__(self, folder: PathLike) -> None:
        self._folder = Path(folder)
        details = storage.fetch(self._path(folder, 0), *FORMAT)[0]
        self.count, self.shards = details["count"], -(-details["count"] // details["each"])
        for number in range(self.shards):
            if not self._path(folder, number).exists():
                raise ValueError(f"{folder} lacks shard {number}. Finish it with `Dataset.write`.")

    @staticmethod
    def write(
        folder: PathLike, sample: Sample, count: int, split: str = "train", *, seed: int = 0
    ) -> "Dataset":
        """Generate the shards that the folder does not hold yet. Several hosts share them out."""
        require_counts(count=count)
        part = partial(generate, sample, split=split, seed=seed, alone=True)
        probe = part(4)
        if not isinstance(probe, dict) or not all(
            isinstance(x, np.ndarray) for x in probe.values()
        ):
            raise ValueError("A sample that is stored must be a dict of arrays.")
        each = max(1, SHARD_BYTES // _bytes_of(sample))
        details = {"count": int(count), "each": each, "split": split, "seed": int(seed)}
        if (path := min(Path(folder).glob("shard-[0-9]*.npz"), default=None)) is not None:
            stored, arrays = storage.fetch(path, *FORMAT)
            first = int(path.stem.removeprefix("shard-")) * each
            if stored != details or not _begins_with(arrays, part(4, first=first)):
                raise ValueError(f"{folder} holds another dataset. Choose another folder.")
        paths = {first: Dataset._path(folder, first // each) for first in range(0, count, each)}
        missing = [first for first, path in paths.items() if not path.exists()]
        hosts.require_shared(folder, len(missing))  # so none writes before all have looked
        for first in progress(missing[jax.process_index() :: jax.process_count()], "Shards"):
            arrays = part(min(each, count - first), first=first)
            named = {f"sample/{name}": values for name, values in arrays.items()}
            storage.store(paths[first], *FORMAT, details, named)
        hosts.wait_for_all("dataset")
        return Dataset(folder)

    def __call__(self, number: int) -> dict[str, Any]:
        """A shard; after the last comes the first again."""
        arrays = storage.fetch(self._path(self._folder, number % self.shards), *FORMAT)[1]
        return {name.removeprefix("sample/"): values for name, values in arrays.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self, range(self.shards))

    @staticmethod
    def _path(folder: PathLike, number: int) -> Path:
        return Path(folder, f"shard-{number:05}.npz")


def _numbered(sample: Sample, stream: Array, number: Array) -> Any:
    return sample(jax.random.fold_in(stream, number))


def _bytes_of(sample: Sample) -> int:
    shapes = jax.eval_shape(lambda key: sample(key), jax.random.key(0))
    return max(1, sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)))


def _begins_with(arrays: dict[str, Any], probe: dict[str, Any]) -> bool:
    if set(arrays) != {f"sample/{name}" for name in probe}:
        return False
    pairs = [(arrays[f"sample/{name}"], values) for name, values in probe.items()]
    return all(
        a.shape[1:] == b.shape[1:] and np.allclose(a[: len(b)], b[: len(a)], 1e-5, 0, True)
        for a, b in pairs
    )
