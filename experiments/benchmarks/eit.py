"""Speed of the EIT solver against its peers: `python -m experiments.benchmarks.eit --data DIR`.

Needs Linux, two idle cores and the `benchmark` extra. Each case runs in a new process, pinned to
its cores. The contenders take turns, with a new conductivity each call, and medians are compared.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxeit as je
from experiments.benchmarks import harness, peers
from experiments.benchmarks.harness import Row, race, row

RINGS = {"576": 12, "3136": 28, "16384": 64, "65536": 128}
UNSEEN = ("disc16", "disc32", "chest32", "fine_disc32", "cylinder32")


def body(name: str, data: Path) -> je.Body:
    if name in RINGS:
        return je.ring_disc(RINGS[name])
    if name == "chest3d":
        return je.Body(*je.read_eidors(data / "shapes" / "male_t_mdl.mat", scale=1e-3)[:2])
    return {
        "disc16": partial(je.disc, 16),
        "disc32": partial(je.disc, 32),
        "chest32": partial(je.chest, 32),
        "fine_disc32": partial(je.disc, 32, size=0.018),
        "cylinder32": partial(je.cylinder, 16, rings=[0.3, 0.7], size=0.1),
    }[name]()


def model_of(shape: je.Body) -> je.EIT:
    return je.EIT(*shape, je.Protocol.adjacent(len(shape.electrodes)))


def samples(model: je.EIT, count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 2, (count, len(model.mesh.cells)))


def checked(model: je.EIT, variants: list[peers.Forward]) -> list[peers.Forward]:
    """A peer counts only if it gives the same voltages."""
    conductivity = samples(model, 1)[0]
    for variant in variants:
        np.testing.assert_allclose(variant(conductivity), model(conductivity), rtol=1e-6)
    return variants


def single(shape: je.Body) -> Iterator[Row]:
    model = model_of(shape)
    stack = samples(model, 16)
    ours, *theirs = race(stack, model, *checked(model, peers.superlu(model)))
    yield row("one solve", ours, "splu", min(theirs))
    if model.mesh.dimension == 2:
        ours, pyeit = race(stack, model, peers.pyeit_forward(model).solve_eit)
        yield row("one solve", ours, "pyEIT", pyeit)


def jacobian(shape: je.Body) -> Iterator[Row]:
    model = model_of(shape)
    ours, pyeit = race(samples(model, 16), model.jacobian, peers.pyeit_forward(model).compute_jac)
    yield row("Jacobian", ours, "pyEIT", pyeit)


def batch(shape: je.Body) -> Iterator[Row]:
    model = model_of(shape)
    stack = samples(model, batch_size(model))
    loops = [
        lambda stack, variant=variant: [variant(each) for each in stack[: len(stack) // 4]]
        for variant in checked(model, peers.cholmod(model))
    ]
    ours, *theirs = race([stack], partial(je.simulate, model), *loops, seconds=5)
    yield row("simulate, per sample", ours / len(stack), "CHOLMOD", 4 * min(theirs) / len(stack))


def batch_size(model: je.EIT) -> int:
    return 64 * max(1, 100_000 // len(model.mesh.cells))


def two_cores(shape: je.Body) -> Iterator[Row]:
    model, cores = model_of(shape), sorted(os.sched_getaffinity(0))
    stack = samples(model, batch_size(model))

    def on(count: int, stack: np.ndarray) -> Any:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):  # it has just ended
                os.sched_setaffinity(int(thread.name), cores[:count])
        return je.simulate(model, stack)

    two, one = race([stack], partial(on, 2), partial(on, 1), seconds=20)
    yield row("simulate on two cores, per sample", two / len(stack), "one core", one / len(stack))


def gradient(shape: je.Body) -> Iterator[Row]:
    model = model_of(shape)
    target = model(1.0)

    def loss(conductivity: jax.Array) -> jax.Array:
        return ((model(conductivity) - target) ** 2).sum()

    both = jax.value_and_grad(loss)
    forward, ours = race(samples(model, 16), jax.jit(loss), jax.jit(both))
    yield row("value and gradient", ours, "forward", forward)
    for count in (32, 256) if len(model.mesh.cells) < 5000 else (8,):
        batched = jax.jit(jax.vmap(loss)), jax.jit(jax.vmap(both))
        forward, ours = race([samples(model, count)], *batched)
        yield row(f"value and gradient, vmap of {count}", ours / count, "forward", forward / count)


def first_result(shape: je.Body) -> Iterator[Row]:
    start = time.perf_counter()
    fresh = je.Mesh(shape.mesh.nodes, shape.mesh.cells[::-1])  # nothing about it is cached
    model_of(je.Body(fresh, shape.electrodes))(np.ones(len(fresh.cells))).block_until_ready()
    yield row("first result", time.perf_counter() - start) | harness.peak_memory()


MEASURES: dict[str, Callable[[je.Body], Iterator[Row]]] = {
    each.__name__: each for each in (batch, two_cores, single, jacobian, gradient, first_result)
}
CASES = [
    *((measure, name) for measure in ("batch", "two_cores") for name in ("576", "3136")),
    *(("single", name) for name in (*RINGS, "chest3d")),
    ("jacobian", "3136"),
    *(("gradient", name) for name in (*RINGS, "chest3d")),
    *(("first_result", name) for name in ("3136", "65536", "chest3d")),
    *((measure, name) for measure in ("batch", "single", "gradient") for name in UNSEEN),
    ("jacobian", "disc16"),
    ("jacobian", "disc32"),
]


def run_case(measure: str, name: str, data: Path) -> list[Row]:
    shape = body(name, data)
    return [
        each | {"mesh": name, "cells": len(shape.mesh.cells)} for each in MEASURES[measure](shape)
    ]


def main() -> None:
    options = harness.arguments(__doc__, "eit", run_case)
    cases = [case for case in CASES if not (options.quick and case[1] in UNSEEN)]
    needs_data = [case for case in cases if case[1] == "chest3d"]
    harness.run_cases("eit", cases, needs_data, options)


if __name__ == "__main__":
    main()
