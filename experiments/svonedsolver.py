"""svOneDSolver's own cases: `python -m experiments.svonedsolver --data DIR`.

`DIR` holds the folder `svonedsolver`. Every model has the default settings. Pressures are in the
files' unit, dyn/cm².
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

import jaxeit as je
from experiments import common
from jaxeit.arteries.network import Site
from jaxeit.backend.progress import progress

Row = dict[str, Any]
BARYE = 0.1  # Pa
PULSATILE, AORTOFEMORAL = "bifurcation_RCR.in", "14_AortoFem_Pulse_RCR.in"
#: The mean, greatest and least pressure in the second beat from rest, as svOneDSolver's tests
#: expect them of that solver. The file's comments are of a bed with 3% of its resistance.
SECOND_BEAT = {
    ("seg0", 0.0): (123878.022943, 168182.372624, 89237.6441223),
    ("seg1", 1.0): (123855.677783, 171598.373528, 87624.0897929),
}


def stated_pressures(path: Path, network: je.Network) -> dict[Site, float]:
    """From the comments that end the file."""
    text = re.split("(?i)results to be checked", path.read_text("utf-8"))[1]
    first, *_, last = *network.labels, network.labels[-1]
    stated: dict[Site, float] = {}
    for end, value in re.findall(r"pressure (inlet|outlet).*?([\d.]+)$", text, re.M):
        stated[(first, 0.0) if end == "inlet" else (last, 1.0)] = float(value)
    for segment, end, value in re.findall(r"^# P_(\d)_(in|out)\s+([\d.]+)", text, re.M):
        stated[f"seg{segment}", float(end == "out")] = float(value)
    return stated


def steady(path: Path) -> Row:
    """The largest error, at any stated place and any time, as a share of the stated pressure."""
    stated = stated_pressures(path, network := je.read_network(path))
    result = je.Arteries(network, sites=list(stated))(network).check()
    errors = result.pressure.T / BARYE / np.array(list(stated.values())) - 1
    return {"case": path.stem, "pressures": len(stated), "error": float(abs(errors).max())}


def pulsatile(path: Path) -> Row:
    """Against that solver, not against theory. The error is a share of the pulse pressure."""
    network = je.read_network(path)
    model = je.Arteries(network, sites=list(SECOND_BEAT))
    beat = model.transient(network, 2).check().pressure[:, -model.grid.samples :] / BARYE
    ours = np.stack([beat.mean(axis=1), beat.max(axis=1), beat.min(axis=1)], axis=1)
    theirs = np.array(list(SECOND_BEAT.values()))
    error = abs(ours - theirs) / np.ptp(theirs, axis=1, keepdims=True)
    return {"ours": ours, "theirs": theirs, "error": float(error.max())}


def aortofemoral(path: Path) -> Row:
    """`joint_mmHg` is the largest jump in static pressure at a joint; that solver has none."""
    network = je.read_network(path)
    model = je.Arteries(network, sites=[(x, end) for end in (0.0, 1.0) for x in network.labels])
    result, nodes = model(network).check(), network.topology.ends.ravel()
    pressure, flow = np.asarray(result.pressure) / je.MMHG, np.asarray(result.flow)
    outflow = flow[len(network.labels) :][network.compliance > 0].mean(axis=1).sum()
    jumps = np.array([np.ptp(pressure[nodes == node], axis=0) for node in np.unique(nodes)])
    return {
        "segments": len(network.labels),
        "cells": sum(model.grid.cells),
        "steps": model.grid.steps,
        "beats": int(result.beats),
        "inlet_mmHg": [float(each) for each in je.pressures(pressure[0])[:3]],
        "volume_error": float(abs(outflow * network.period / network.stroke_volume - 1)),
        "joint_mmHg": {"at_any_time": jumps.max(), "over_a_beat": jumps.mean(axis=1).max()},
    }


def steady_cases(folder: Path) -> list[Path]:
    return [x for x in sorted(folder.glob("*.in")) if x.name not in (PULSATILE, AORTOFEMORAL)]


def main() -> None:
    options = common.parser(__doc__, "arteries").parse_args()
    folder = options.data / "svonedsolver"
    results = {
        "steady": [steady(path) for path in progress(steady_cases(folder), "Cases")],
        "pulsatile": pulsatile(folder / PULSATILE),
        "aortofemoral": aortofemoral(folder / AORTOFEMORAL),
    }
    common.save(options.out, "svonedsolver", results)


if __name__ == "__main__":
    main()
