"""Whole runs of `lung` and `personalise`: `python -m experiments.benchmarks.commands`."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxeit as je
from experiments.benchmarks import harness
from experiments.benchmarks.harness import Row, race, row
from experiments.breathing import Breather
from experiments.browser import rendered

SECONDS = {"lung_minute": 60, "lung_hour": 3600, "waves_5s": 5, "waves_10min": 600}


def timed(work: str, folder: Path, words: str) -> Row:
    """With the peak memory of that process."""
    began = time.perf_counter()
    line = [sys.executable, "-c", PEAK, sys.executable, "-m", "jaxeit", *words.split()]
    peak = subprocess.run(line, cwd=folder, check=True, capture_output=True).stdout.split()[-1]
    return row(work, time.perf_counter() - began) | {"peak_gb": int(peak) / 2**20}


# A child starts with its parent's peak, so a small parent stands between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def lung(seconds: float, folder: Path) -> Iterator[Row]:
    voltages = Breather.of().recording(seconds, 50).voltages
    np.pad(voltages, [(0, 0), (0, 48)]).astype("<f4").tofile(folder / "chest.get")
    yield timed("jaxeit lung, 50 Hz", folder, "lung chest.get --frame-rate 50 --out report")
    page = folder / "report/report.html"
    if shutil.which("chromium"):
        (folder / "blank.html").write_text("<p>")
        opened, blank = race(
            [folder], *(lambda x, p=p: rendered(p, x) for p in (page, folder / "blank.html"))
        )
        yield row("Chromium, beyond a blank page", opened - blank) | {
            "page_mb": page.stat().st_size / 1e6
        }
    imager = je.LungImager(je.chest_model(), voltages[0])
    yield row("LungImager, a frame a call", race(voltages[:1000], imager)[0])


def personalise(seconds: float, folder: Path) -> Iterator[Row]:
    patient, t = je.Patient(), np.arange(250 * seconds) / 250
    beat = patient([1.4, 2.1, 0.9, 1.2, 62e-6], 75) / patient.units
    waves = np.random.default_rng(0).normal(np.asarray(beat)[:, np.arange(len(t)) % 200], 1.5)
    names = ["t_s", "brachial_mmHg", "femoral_mmHg", "carotid_cm_per_s"]
    for work, columns in (
        ("jaxeit personalise, 250 Hz", [0, 1, 2, 3]),
        ("the same, two channels", [0, 2, 3]),
    ):
        table, header = np.r_[[t], waves][columns].T, ",".join(np.take(names, columns))
        np.savetxt(folder / "waves.csv", table, "%.3f", ",", header=header, comments="")
        yield timed(work, folder, "personalise waves.csv --out person.json")


def run_case(_: str, name: str, __: Path) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        rows = (lung if "lung" in name else personalise)(SECONDS[name], Path(folder))
        return [each | {"mesh": name} for each in rows]


def main() -> None:
    options = harness.arguments(__doc__, "eit", run_case)
    names = list(SECONDS)[:: 2 if options.quick else 1]
    harness.run_cases("commands", [("command", name) for name in names], [], options)


if __name__ == "__main__":
    main()
