"""Speed of capacitance tomography: `python -m experiments.benchmarks.ect`.

Python has no maintained ECT toolbox, so the forward model is raced against our own EIT model.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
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
UNSEEN = ("disc8", "chest16", "pipe16")
RIG = """
[body]
shape = "disc"
radius_m = 0.05
[electrodes]
count = {count}
width_m = {width}
[capacitance]
permittivities = [3, 80]
wall_m = 0.005
wall_permittivity = 3
screen_radius_m = 0.065
guards = true
"""


def batch(name: str) -> Iterator[Row]:
    body = MESHES[name]()
    models = je.ECT(*body), je.EIT(*body, je.Protocol.adjacent(len(body.electrodes)))
    cells = len(body.mesh.cells)
    stack = np.random.default_rng(0).uniform(1, 80, (64 * max(1, 100_000 // cells), cells))
    ours, theirs = race([stack], *(partial(je.simulate, each) for each in models), seconds=5)
    yield row(f"simulate, {cells} cells", ours / len(stack), "EIT", theirs / len(stack))


def imaging(name: str, folder: Path) -> Iterator[Row]:
    """Milliseconds a frame, on 1,024 frames of swirling drops; and whole commands."""
    count = int(name.removeprefix("pipe"))
    (folder / "rig.toml").write_text(RIG.format(count=count, width=0.288 / count))
    sensor = je.read_rig(folder / "rig.toml").model
    flows = je.Flows(sensor.pipe, "drops", drops=(3, 3))
    moving = flows.sequence(jax.random.key(0), 1024)
    frames = je.simulate(lambda flow: sensor(flows.on(flow, sensor.pipe)), moving)
    for file, values in {"empty": sensor(0.0), "full": sensor(1.0), "frames": frames[:100]}.items():
        np.savetxt(folder / f"{file}.csv", 1e12 * np.atleast_2d(values), delimiter=",")
    imaged = "reconstruct frames.csv --rig rig.toml --empty empty.csv --full full.csv --out x.npz"
    for work, words in {
        "jaxeit train": "train rig.toml --out prior.npz",
        "jaxeit reconstruct, 100 frames": imaged,
        "the same, --model and elm": f"{imaged} --model prior.npz --method elm",
    }.items():
        began = time.perf_counter()
        line = [sys.executable, "-m", "jaxeit", *words.split()]
        subprocess.run(line, cwd=folder, check=True, capture_output=True)
        yield row(work, time.perf_counter() - began)

    prior = je.FlowPrior.load(folder / "prior.npz")
    imager = partial(je.FlowImager, sensor, sensor(0.0), sensor(1.0), prior=prior)
    for work, method, inputs in [
        ("elm, in a batch", imager("elm"), frames[None]),
        ("elm, with the temporal term", imager("elm", temporal=0.1), frames[None]),
        ("elm, a frame a call", imager("elm"), frames[:, None]),
        ("nonlinear", imager("nonlinear"), frames[:, None]),
    ]:
        yield row(work, race(inputs, method)[0] / inputs.shape[1])


def run_case(measure: str, name: str, _: Path) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        rows = batch(name) if measure == "batch" else imaging(name, Path(folder))
        return [each | {"mesh": name} for each in rows]


def main() -> None:
    options = harness.arguments(__doc__, "ect", run_case)
    cases = [
        *(("batch", name) for name in MESHES),
        ("two_cores", "pipe12"),
        ("two_cores", "pipe16"),
    ]
    chosen = [case for case in cases if not (options.quick and case[1] in UNSEEN)]
    harness.run_cases("ect", chosen, [], options)


if __name__ == "__main__":
    main()
