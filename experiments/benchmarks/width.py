"""Every feature, by its call and by its command: `python -m experiments.benchmarks.width`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax

from experiments.benchmarks import harness
from experiments.benchmarks.harness import Row, row
from experiments.benchmarks.workloads import JOBS

# A child starts with its parent's peak, so a small parent stands between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(work: str, folder: Path, words: str) -> Row:
    """A whole process, which keeps its compiled code in the folder; with its peak memory."""
    line = [sys.executable, "-c", PEAK, sys.executable, "-m", "jaxeit", *words.split()]
    settings, began = os.environ | {"JAX_COMPILATION_CACHE_DIR": "compiled"}, time.perf_counter()
    peak = subprocess.check_output(line, cwd=folder, env=settings)
    return row(work, time.perf_counter() - began) | {"peak_gb": int(peak) / 2**20}


def rows(name: str, folder: Path) -> Iterator[Row]:
    if name == "help":
        yield from (command(f"jaxeit {x}", folder, x) for x in ("--help", "demo", "demo"))
        return
    for large in False, True:
        job = JOBS[name](folder, large)
        for work in "first call", "next call":
            began = time.perf_counter()
            jax.block_until_ready(job.call())
            yield row(work, time.perf_counter() - began) | {"size": job.size}
        for work in ("first command", "next command") if job.words else ():
            yield command(work, folder, job.words) | {"size": job.size}


def run_case(_: str, name: str, __: Path) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return [{"job": name} | each for each in rows(name, Path(folder))]


def main() -> None:
    options = harness.arguments(__doc__, "eit", run_case)
    names = ["help", *(["difference"] if options.quick else JOBS)]
    harness.run_cases("width", [("two_cores", name) for name in names], [], options)


if __name__ == "__main__":
    main()
