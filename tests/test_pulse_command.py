"""`jaxeit pulse`, and every file that openBF ships."""

import csv
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import jaxeit as je

TUBE = """\
project_name: tube
blood: {rho: 1060, mu: 0.004}
network:
  - {label: "=A1,$x^$", sn: 1, tn: 2, L: 0.2, E: 5e5, R0: 0.005, R1: 1e8, R2: 1e9, Cc: 1e-9}
"""


def tube(flow):
    Path("tube.yaml").write_text(TUBE)
    Path("tube_inlet.dat").write_text(f"0 0\n0.2 {flow}\n0.4 0\n0.8 0\n")
    return "tube.yaml"


def test_the_55(run):
    printed = run("pulse", "arteries55", "--out", "waves/55.csv")
    table = np.genfromtxt("waves/55.csv", delimiter=",", names=True)
    assert table.dtype.names[:4] == ("t_s", "a1_P_Pa", "a1_Q_m3_per_s", "a1_A_m2")
    assert len(table.dtype.names) == 1 + 3 * 55 and table["t_s"][0] == 0
    assert table["a1_Q_m3_per_s"].mean() == pytest.approx(70e-6 * 70 / 60, rel=1e-4)
    assert table["a7_P_Pa"].max() / je.MMHG == pytest.approx(108.3, abs=0.1)
    assert "mmHg" in printed and "108.3" in printed and len(printed.splitlines()) < 18
    assert imread("waves/55.png").std() > 0.05
    assert "a54 L. post. tibial" in Path("waves/55.summary.txt").read_text()


@pytest.mark.slow
def test_options_and_labels_that_look_like_formulas(run):
    options = ["--heart-rate=100", "--stroke-volume=6", "--resistance=1.2", "--samples=50"]
    run("pulse", tube(3e-5), *options, "--at", "=A1,$x^$:1", "--out", "x.csv")
    header, *rows = csv.reader(Path("x.csv").read_text().splitlines())
    assert header[1] == "'=A1,$x^$_at_1_P_Pa"
    t, pressure, *_ = np.array(rows, float).T
    np.testing.assert_allclose(t, np.arange(50) * 0.6 / 50)
    assert pressure.mean() == pytest.approx(1e-5 * 1.3e9, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flow", "options", "message"),
    [
        (-3e-4, ["--any-size"], "t = "),
        (3e-5, ["--max-beats", "1"], "did not converge: at t = 0.8 s"),
        (3e-5, ["--stiffness", "leg=2"], "No vessel has the label 'leg'"),
        (3e-5, ["--stiffness", "-2"], "modulus is -1e+06"),
    ],
)
def test_a_failed_run_writes_nothing(run, flow, options, message):
    Path("x.csv").write_text(earlier := "t_s,a_P_Pa,a_Q_m3_per_s,a_A_m2\n0,1,2,3\n")
    error = run("pulse", tube(flow), *options, "--out", "x.csv", fails=True)
    assert message in error and "=A1" in error and len(error.splitlines()) == 1
    assert Path("x.csv").read_text() == earlier and not Path("x.png").exists()


def test_inputs_are_not_overwritten(run):
    Path("tree.csv").write_text("id,parent")
    Path("named.yaml").write_text(TUBE + "inlet_file: tree.csv")
    assert "is an input" in run("pulse", "named.yaml", "--out", "tree.csv", fails=True)
    assert "is an input" in run("pulse", "tree.csv", "--out", "./tree.csv", fails=True)
    assert "arteries55, carotid" in run("pulse", "arteries56", fails=True)


@pytest.mark.slow
def test_every_openbf_file_runs(artery_data):
    paths = sorted(artery_data.glob("openbf/*/*/*.y*ml"))
    assert len(paths) == 8
    for path in paths:
        network = je.read_network(path)
        outlets = np.flatnonzero(~network.topology.closed_by(""))
        model = je.Arteries(network, sites=[(network.labels[vessel], 1) for vessel in outlets])
        outflow = model(network).check().flow.mean(axis=1).sum()
        assert outflow * network.period == pytest.approx(network.stroke_volume, rel=1e-3)
