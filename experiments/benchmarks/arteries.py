"""Speed of the arterial solver: `python -m experiments.benchmarks.arteries --data DIR`.

Needs Linux and two idle cores. The baseline is the same scheme on the same grid in NumPy. The time
of a beat is that of the whole public call, divided by the beats that it computed.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

import jaxeit as je
from experiments.benchmarks import harness
from experiments.benchmarks.harness import Row, race, row
from experiments.benchmarks.numpy_arteries import numpy_beat
from jaxeit.arteries import planning, scheme
from jaxeit.arteries.mean_flow import first_guess
from jaxeit.backend.model import compiled

Beat = Callable[[object], object]
FILES = {"adan56": "networks/adan56.yaml", "matthys": "openbf/v2/matthys2007/invitro_model.yaml"}
UNSEEN = ("carotid", "matthys", "tree50", "tree500", "tree5000")


def network_of(name: str, data: Path) -> je.Network:
    if name in FILES:
        return je.read_network(data / FILES[name])
    return je.random_tree(int(name[4:]), 1) if name.startswith("tree") else je.builtin_network(name)


def varied(network: je.Network, count: int) -> je.Network:
    """A stack, with stiffness and heart rate within the default ranges."""
    factors = np.random.default_rng(0).uniform([0.9, 0.95], [1.1, 1.05], (count, 2))
    rows = [
        network.scaled(stiffness=a).replace(heart_rate=b * network.heart_rate) for a, b in factors
    ]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def baseline(model: je.Arteries, network: je.Network) -> Beat:
    """It counts only if it gives the same flows. Where the model has implicit vessels, it takes the
    grid that explicit fluxes need for the same accuracy, and leaves out any losses."""
    if model.grid.implicit:
        with patch.object(planning, "SYSTEM_COST", 1e12):
            model = je.Arteries(network := network.replace(expansion_loss=0))
    result, beat = jax.device_get(model(network)), numpy_beat(model, network)
    flows = beat(result.state)[:, :: model.grid.steps // model.grid.samples]
    np.testing.assert_allclose(flows, result.flow, atol=1e-9 * result.flow.max())
    return _ignoring_input(partial(beat, result.state))


def _ignoring_input(call: Callable[[], object]) -> Beat:
    return lambda _: call()


def single(network: je.Network) -> Iterator[Row]:
    start = time.perf_counter()
    model = je.Arteries(network)
    beats = int(model(network).beats)
    yield row("first result", time.perf_counter() - start) | harness.peak_memory()
    ours, theirs = race([network], model, baseline(model, network), seconds=4)
    sizes = {"cells": sum(model.grid.cells), "steps": model.grid.steps, "beats": beats}
    yield row("periodic beat", ours) | sizes
    cost = {"ns_per_cell_step": 1e9 * ours / beats / sizes["cells"] / sizes["steps"]}
    yield row("one beat", ours / beats, "NumPy", theirs) | cost


def adult(network: je.Network) -> Iterator[Row]:
    """Against the elastic 55, and with a lesion."""
    elastic, diseased = je.builtin_network("arteries55"), network.with_stenosis("a46", 0.7)
    start = time.perf_counter()
    model = je.Arteries(network)
    beats = int(model(network).beats)
    yield row("first result", time.perf_counter() - start) | harness.peak_memory()
    others = (_ignoring_input(partial(je.Arteries(each), each)) for each in (diseased, elastic))
    ours, lesion, theirs = race([network], model, *others, seconds=6)
    sizes = {"cells": sum(model.grid.cells), "steps": model.grid.steps, "beats": beats}
    yield row("periodic beat", ours, "55 arteries", theirs) | sizes
    yield row("periodic beat with a stenosis", lesion, "55 arteries", theirs)


def two_cores_cohort(_: je.Network) -> Iterator[Row]:
    """The whole call, with planning and compiling."""
    start = time.perf_counter()
    converged = je.simulate_cohort(je.Adult.factorial()).waves.converged
    yield row("4,374 people", time.perf_counter() - start) | {"converged": int(converged.sum())}


def transient(network: je.Network) -> Iterator[Row]:
    model = je.Arteries(network)
    run = partial(model.transient, beats=20)
    ours, theirs = race([network], run, baseline(model, network), seconds=4)
    yield row("transient, one beat", ours / 20, "NumPy", theirs)


def batch(network: je.Network) -> Iterator[Row]:
    model, count = je.Arteries(network), 64
    stack, mapped = varied(network, count), jax.jit(jax.vmap(model))
    beats = int(je.simulate(model, stack).check().beats.sum())
    contenders = partial(je.simulate, model), mapped, baseline(model, network)
    ours, by_vmap, theirs = race([stack], *contenders, seconds=8)
    yield row("simulate, per sample", ours / count)
    yield row("simulate, one beat", ours / beats, "NumPy", theirs)
    yield row("vmap, one beat", by_vmap / beats, "NumPy", theirs)


def two_cores(network: je.Network) -> Iterator[Row]:
    model, count = je.Arteries(network), 256
    (ours,) = race([varied(network, count)], partial(je.simulate, model), seconds=4)
    yield row("simulate on two cores, per sample", ours / count)


def corners(network: je.Network) -> Iterator[Row]:
    """The hardest of 20 points across the ranges, against the bare compiled loop over one beat."""
    grid = [(a, b) for a in (0.7, 1, 1.5, 2, 2.5) for b in (0.7, 1, 1.25, 1.5)]
    networks = [network.scaled(stiffness=a, resistance=b) for a, b in grid]
    settings: dict[str, dict[str, Any]] = {"0.1%": {"tolerance": 1e-3}, "the default": {}}
    for label, options in settings.items():
        model = je.Arteries(network, stiffness=(0.7, 2.5), resistance=(0.7, 1.5), **options)
        beats = [int(model(each).check().beats) for each in networks]
        hardest = networks[int(np.argmax(beats))]
        given = jax.device_put(scheme.discretise(model.grid, hardest))
        still = jax.device_put(first_guess(model.grid, hardest)[0])
        bare = partial(compiled(scheme.quick_beat), model.grid, given, still)
        ours, beat = race([hardest], model, _ignoring_input(bare), seconds=4)
        counts = {"fewest_beats": min(beats), "most_beats": max(beats)}
        yield row(f"periodic beat, to {label}", ours, "one beat", beat) | counts


def gradient(network: je.Network) -> Iterator[Row]:
    model = je.Arteries(network)

    def loss(network: je.Network) -> jax.Array:
        return (model(network).pressure ** 2).mean()

    tangent = jax.jit(lambda network: jax.jvp(loss, (network,), (network,)))
    contenders = jax.jit(loss), jax.jit(jax.value_and_grad(loss)), tangent
    forward, reverse, pushed = race([network], *contenders, seconds=4)
    yield row("value and gradient", reverse, "forward", forward) | harness.peak_memory()
    yield row("value and one tangent", pushed, "forward", forward)


MEASURES = {
    each.__name__: each
    for each in (single, adult, two_cores_cohort, transient, batch, two_cores, corners, gradient)
}
CASES = [
    *(("single", name) for name in ("arteries55", "adan56", *UNSEEN)),
    *((measure, "arteries55") for measure in ("transient", "batch", "two_cores", "corners")),
    *((measure, "adult") for measure in ("adult", "two_cores_cohort")),
    *(("gradient", name) for name in ("arteries55", "adult", "adan56", "carotid", "tree500")),
]


def run_case(measure: str, name: str, data: Path) -> list[Row]:
    rows = MEASURES[measure](network_of(name, data))
    return [each | {"network": name} for each in rows]


def main() -> None:
    options = harness.arguments(__doc__, "arteries", run_case)
    cases = [case for case in CASES if not (options.quick and case[1] in UNSEEN)]
    harness.run_cases("arteries", cases, [case for case in cases if case[1] in FILES], options)


if __name__ == "__main__":
    main()
