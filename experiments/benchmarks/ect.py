"""Speed of capacitance tomography: `python -m experiments.benchmarks.ect`.

Python has no maintained ECT toolbox, so the forward model is raced against our own EIT model.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import jaxeit as je
from experiments.benchmarks import harness
from experiments.benchmarks.harness import Row, race, row

MESHES = {
    "disc12": partial(je.disc, 12),
    "fine_disc12": partial(je.disc, 12, size=0.02),
    "rings576": partial(je.ring_disc, 12, 12),
    "disc8": partial(je.disc, 8),
    "chest16": partial(je.chest, 16),
}
UNSEEN = ("disc8", "chest16")


def batch(name: str) -> Iterator[Row]:
    body = MESHES[name]()
    models = je.ECT(*body), je.EIT(*body, je.Protocol.adjacent(len(body.electrodes)))
    cells = len(body.mesh.cells)
    stack = np.random.default_rng(0).uniform(1, 80, (64 * max(1, 100_000 // cells), cells))
    ours, theirs = race([stack], *(partial(je.simulate, each) for each in models), seconds=5)
    yield row(f"simulate, {cells} cells", ours / len(stack), "EIT", theirs / len(stack))


def run_case(_: str, name: str, __: Path) -> list[Row]:
    return [each | {"mesh": name} for each in batch(name)]


def main() -> None:
    options = harness.arguments(__doc__, "ect", run_case)
    cases = [("batch", name) for name in MESHES if not (options.quick and name in UNSEEN)]
    harness.run_cases("ect", cases, [], options)


if __name__ == "__main__":
    main()
