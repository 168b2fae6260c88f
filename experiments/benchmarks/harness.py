"""What the benchmarks share: each case in a new process, pinned to its cores, and fair races."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments import common

Row = dict[str, Any]
#: A measure, and the mesh or network that it is taken on.
Case = tuple[str, str]

COSTS = ("forward", "one beat")  # ratios to these are costs; those to anything else are gains


def race(inputs: Any, *contenders: Callable[[Any], Any], seconds: float = 2) -> list[float]:
    """Median seconds per call of each contender, cycling through the inputs."""
    times: list[list[float]] = [[] for _ in contenders]
    for contender in contenders:
        jax.block_until_ready(contender(inputs[0]))
    deadline, rounds = time.perf_counter() + seconds, 0
    while time.perf_counter() < deadline or rounds < 3:
        rounds += 1
        for contender, taken in zip(contenders, times, strict=True):
            turn_ends = time.perf_counter() + 0.03
            while (start := time.perf_counter()) < turn_ends:
                jax.block_until_ready(contender(inputs[len(taken) % len(inputs)]))
                taken.append(time.perf_counter() - start)
    return [float(np.median(taken)) for taken in times]


def row(work: str, seconds: float, against: str = "", peer_seconds: float | None = None) -> Row:
    versus = {"against": against, "its_ms": 1e3 * peer_seconds} if peer_seconds else {}
    return {"work": work, "ms": 1e3 * seconds, **versus}


def peak_memory() -> Row:
    """Of the whole process so far."""
    return {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def arguments(
    description: str | None, subject: str, run_case: Callable[[str, str, Path], list[Row]]
) -> argparse.Namespace:
    """The options. In the process for one case, this runs the case and exits."""
    parser = common.parser(description, subject)
    parser.add_argument("--only", nargs="+", help="measures or inputs to run; nothing is saved")
    parser.add_argument("--quick", action="store_true", help="leave out the unseen inputs")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(run_case(options.case[0], options.case[1], options.data)))
        raise SystemExit
    return options


def run_cases(
    subject: str, cases: Sequence[Case], needs_data: Sequence[Case], options: argparse.Namespace
) -> None:
    cores, rows = sorted(os.sched_getaffinity(0)), []
    # These two, where set, hold the peers' BLAS to an older processor's kernels.
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    for measure, name in cases:
        if options.only and not {measure, name} & set(options.only):
            continue
        if not options.data.is_dir() and (measure, name) in needs_data:
            print(f"{measure} {name}: skipped, since {options.data} is missing")
            continue
        os.sched_setaffinity(0, cores[: 2 if measure.startswith("two_cores") else 1])
        module = f"experiments.benchmarks.{subject}"
        line = [sys.executable, "-m", module, "--data", options.data, "--case", measure, name]
        for each in json.loads(subprocess.check_output(line, env=environment)):
            print(_line(each, each.get("mesh", name)), flush=True)
            rows.append(each)
    if not options.only:
        result = {"python": platform.python_version(), "jax": jax.__version__, "rows": rows}
        common.save(options.out, f"{subject}_speed_jax{jax.__version__}", result)


def _line(each: Row, name: str) -> str:
    text = f"{each['work']:36}{name:16}{each['ms']:10.4g} ms"
    if "against" in each:
        ratio = each["its_ms"] / each["ms"]
        ratio, word = (1 / ratio, "of") if each["against"] in COSTS else (ratio, "over")
        text += f"{ratio:8.1f}x {word} {each['against']} ({each['its_ms']:.4g} ms)"
    return text + (f"   {each['peak_gb']:.2f} GB" if "peak_gb" in each else "")
