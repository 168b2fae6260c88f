"""What `jaxeit pulse` reports of lesions and named sites."""

import re
from pathlib import Path

import numpy as np
import pytest

import jaxeit as je
from jaxeit.apps import pulse

STEADY = """\
project_name: tube
blood: {rho: 1060, mu: 0.004}
network:
  - {label: leg, sn: 1, tn: 2, L: 0.2, E: 2e6, R0: 0.004, Pext: 12000, R1: 1e8, R2: 9e8, Cc: 1e-10}
"""


def tube():
    Path("tube.yaml").write_text(STEADY)
    Path("tube_inlet.dat").write_text("0 1e-5\n0.8 1e-5\n")
    return "tube.yaml"


def number(text, before):
    return float(re.search(rf"{before}\D*?(-?\d+\.\d+)", text)[1])


@pytest.mark.slow
def test_the_ratio_across_a_stenosis_is_young_and_tsais_and_adds_no_columns(run):
    printed = run("pulse", tube(), "--stenosis", "leg:0.3=70,30", "--out", "x.csv")
    velocity, ratio = 1e-5 / (np.pi * 0.004**2), 1 / 0.3**2
    drop = 32 * (0.83 * 0.03 + 1.64 * 0.0024) * ratio**2 * 0.004 * velocity / 0.008**2
    drop += 0.76 * 1060 * ((ratio - 1) * velocity) ** 2
    assert "Stenosis in 'leg' at 0.3" in printed and "nan" not in printed
    assert number(printed, "pressure ratio") == pytest.approx(1e4 / (1e4 + drop), abs=0.015)
    assert Path("x.csv").read_text().startswith("t_s,leg_P_Pa,leg_Q_m3_per_s,leg_A_m2\n")
    assert "pressure ratio" in Path("x.summary.txt").read_text()


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--stenosis", "leg=0.7", "a percentage of the diameter"),
        ("--stenosis", "leg=120", "a percentage of the diameter"),
        ("--stenosis", "70", "takes SITE=X"),
        ("--stenosis", "arm=70", "No vessel has the label 'arm'"),
        ("--stent", "leg=20,300", "does not fit"),
        ("--aneurysm", "leg=big", "takes SITE=X"),
        ("--aneurysm", "leg=0.5", "ratio of diameters"),
        ("--tilt", "90", "elevations"),
    ],
)
def test_bad_lesions_and_postures_are_refused(run, option, value, message):
    assert message in run("pulse", tube(), option, value, "--out", "x.csv", fails=True)


@pytest.mark.slow
def test_a_leg_with_a_stenosis_has_a_low_ankle_brachial_index(run):
    options = "--stenosis", "femoral=85", "--at", "radial", "--out", "x.csv"
    printed = run("pulse", "adult", *options)
    assert number(printed, "Ankle-brachial index") < 0.9 < number(printed, "at ankle,")
    assert 5 < number(printed, "pulse wave velocity") < 12
    assert 1.1 < number(printed, "amplification") < 1.8 and "\nradial " in printed
    assert Path("x.csv").read_text().splitlines()[0].count(",") == 3


@pytest.mark.slow
def test_distal_follows_the_flow_and_a_transient_run_reports_its_last_beat():
    sizes = {"length": 0.2, "radius": 0.004, "modulus": 2e6, "reference_pressure": 1.2e4}
    vessels = [
        je.Vessel("in", 0, 1, inlet=je.HalfSine(9e-6), **sizes),
        je.Vessel("with", 1, 2, **sizes),
        je.Vessel("against", 2, 1, **sizes),
        je.Vessel("out", 2, 3, outlet=je.Windkessel(1e8, 9e8, 1e-10), **sizes),
    ]
    network = je.build_network(vessels).with_stenosis("with", 0.7).with_stenosis("against", 0.7)
    result = je.Arteries(network, sites=pulse.sampled(network, None)).transient(network, 5)
    forward, backward = (x.split(": ")[1] for x in pulse.report(network, result).splitlines()[-2:])
    assert forward == backward and number(forward, "ratio") < 0.9
    last = np.asarray(result.pressure)[5, -result.grid.samples :]
    assert number(forward, " to") == pytest.approx(last.mean() / je.MMHG, abs=0.06)
