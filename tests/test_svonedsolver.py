"""svOneDSolver's input files."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_networks import same

import jaxeit as je
from experiments import svonedsolver as cases
from jaxeit.arteries.wall import wall_at

FORK = """\
MODEL fork
JOINT J 1 IN OUT
JOINTINLET IN 1 0
JOINTOUTLET OUT 2 1 2
SEGMENT trunk 0 10.0 50 0 1 3.0 2.0 0.0 SOFT NONE 0.0 0 0 NOBOUND NONE
SEGMENT left 1 20.0 50 7 2 1.0 1.0 0.0 SOFT STENOSIS 0.0 0 0 RCR BED
SEGMENT right 2 30.0 50 8 3 0.5 0.5 0.0 HARD NONE 0.0 0 0 RESISTANCE DRAIN
MATERIAL SOFT OLUFSEN 1.06 0.04 113324.0 9.0 2.0e7 -22.5 8.65e5
MATERIAL HARD LINEAR 1.06 0.04 0.0 2.0 4.0e6
DATATABLE BED LIST
0.0 700.0
0.0 4.0e-5
0.0 9000.0
ENDDATATABLE
DATATABLE DRAIN LIST
0.0 8000.0
0.0 100.0
ENDDATATABLE
DATATABLE INFLOW LIST
0.0 0.0
0.2 100.0
0.4 0.0
0.8 0.0
ENDDATATABLE
SOLVEROPTIONS 0.001 10 1000 2 INFLOW FLOW 1.0e-8 1 1
OUTPUT TEXT
"""
CORONARY = """\
DATATABLE HEART LIST
-1.0 1.0e4
-1.0 2.0e4
-1.0 8.0e-7
-1.0 7.0e-6
-1.0 5.0e3
-1.0 0.0
0.0 1.0e4
0.2 1.5e5
0.8 1.0e4
ENDDATATABLE
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("cards") / "fork.in"

    def read(text=FORK, old="", new="", **options):
        assert old in text
        path.write_text(text.replace(old, new), "utf-8")
        return je.read_network(path, **options)

    return read


def test_units_and_joints(read):
    network = read()
    assert network.labels == ("trunk", "left", "right")
    assert network.topology.nodes == ((0, 1), (1, 2), (1, 3))
    assert network.heart_rate == 75 and network.stroke_volume == pytest.approx(2e-5)
    for name, expected in {
        "length": [0.1, 0.2, 0.3],
        "distal_radius": np.sqrt(np.array([2e-4, 1e-4, 5e-5]) / np.pi),
        "reference_pressure": [11332.4, 11332.4, 0],
        "profile": [9, 9, 2],
        "expansion_loss": [0, 1.52, 0],
        "proximal_resistance": [0, 7e7, 8e8],
        "distal_resistance": [0, 9e8, 0],
        "compliance": [0, 4e-10, 0],
        "outlet_pressure": [0, 0, 10],
        "density": 1060,
        "viscosity": 4e-3,
    }.items():
        np.testing.assert_allclose(getattr(network, name), expected, err_msg=name)


def test_the_wall_laws_at_twice_the_area(read):
    network = read()
    radius = (np.sqrt(3 / np.pi) + np.sqrt(2 / np.pi)) / 2  # cm
    olufsen = 4 / 3 * (2e7 * np.exp(-22.5 * radius) + 8.65e5) * (1 - 0.5**0.5)
    for vessel, area, baryes in (0, np.pi * radius**2, olufsen), (2, 0.5, 4e6 * (2**0.5 - 1)):
        assert wall_at(network, vessel).head(2e-4 * area) * 1060 == pytest.approx(baryes / 10)


def test_pressures_at_the_ends(read):
    fed = read(FORK.replace(" 100.0\n0.4", " 1.0e5\n0.4"), "INFLOW FLOW", "INFLOW PRESSURE_WAVE")
    assert not fed.inlets[0].is_flow and fed.inlets[0].values.max() == pytest.approx(1e4)
    held = read(FORK.replace("8000.0\n0.0 100.0", "8000.0"), "RESISTANCE", "PRESSURE")
    assert held.outlet_pressure[2] == 800 and held.proximal_resistance[2] == 0
    assert read(FORK, "RESISTANCE DRAIN", "PRESSURE NONE").outlet_pressure[2] == 0
    wave = FORK.replace("0.0 8000.0\n0.0 100.0", "0.0 8000.0\n0.3 9000.0\n0.8 8000.0")
    (table,) = read(wave, "RESISTANCE", "PRESSURE_WAVE").outlets
    np.testing.assert_allclose(table.values, [800, 900, 800])


def test_a_coronary_bed(read):
    text = FORK.replace("RESISTANCE DRAIN", "CORONARY HEART") + CORONARY
    (bed,) = read(text).outlets
    resistances = bed.arterial_resistance, bed.microvascular_resistance, bed.venous_resistance
    np.testing.assert_allclose(resistances, [1e9, 2e9, 5e8])
    np.testing.assert_allclose([bed.arterial_compliance, bed.myocardial_compliance], [8e-12, 7e-11])
    np.testing.assert_allclose(bed.myocardial_pressure.values, [1e3, 1.5e4, 1e3])
    with pytest.warns(UserWarning, match="Line 27.*drains to -3000 Pa"):
        assert read(text, "-1.0 0.0", "-1.0 3.0e4").outlets[0].venous_pressure == -3000
    with pytest.raises(ValueError, match="Line 27.*negative time"):
        read(text, "-1.0 0.0\n", "")


@pytest.mark.parametrize("rows", ["0.0 14.0\n1000.0 14.0", "0.0 14.0"])
def test_a_steady_table_takes_a_second(read, rows):
    network = read(FORK, "0.0 0.0\n0.2 100.0\n0.4 0.0\n0.8 0.0", rows)
    assert network.period == 1 and network.stroke_volume == pytest.approx(14e-6)


def test_another_inlet_takes_its_place(read):
    assert read(inlet=je.HalfSine(5e-6)).stroke_volume == pytest.approx(5e-6)


def test_a_resistance_written_as_a_steady_wave_is_pointed_out(read):
    with pytest.warns(UserWarning, match="DRAIN.*distal pressure"):
        assert read(FORK, "0.0 100.0\nEND", "10.0 8000.0\nEND").outlet_pressure[2] == 800


@given(st.randoms(use_true_random=False), st.sampled_from([" ", "\t", ", ", ",", "   "]))
def test_order_case_separators_and_comments_change_nothing(read, random, separator):
    cards = re.findall(r"DATATABLE.*?ENDDATATABLE\n|[^\n]+\n", FORK, re.S)
    segments = [card for card in cards if card.startswith("SEGMENT")]
    random.shuffle(cards)
    lines = "".join(segments.pop(0) if x.startswith("SEGMENT") else x for x in cards).splitlines()
    text = "".join(
        random.choice(["", "  ", "\n", "# a remark, é\n"])
        + random.choice([str, str.lower])(line).replace(" ", separator)
        + random.choice(["\n", "\r\n", " # more\n"])
        for line in lines
    )
    assert same(read(text), read())


@given(st.integers(0, len(FORK.split()) - 1), st.sampled_from(["", "x", "-1", "0", "1e999", "nan"]))
def test_any_wrong_word_is_read_or_refused_in_one_sentence(read, index, word):
    words = iter([word if place == index else x for place, x in enumerate(FORK.split())])
    try:
        network = read(re.sub(r"\S+", lambda _: next(words), FORK))
    except ValueError as error:
        assert re.search(r"fork\.in: (Line \d+|Vessel '|The )", str(error))
    else:
        assert len(network.labels) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RCR BED", "IMPEDANCE BED", "Line 6, SEGMENT left: the boundary IMPEDANCE is not supp"),
        ("RCR BED", "FLOW INFLOW", "Line 6.*FLOW is not supported"),
        ("STENOSIS", "BIFURCATION_BRANCH", "Line 6.*loss BIFURCATION_BRANCH is not supported"),
        ("BED LIST", "BED RCRADMITTANCE", "Line 10.*RCRADMITTANCE is not supported"),
        ("INFLOW FLOW", "INFLOW AREA", "Line 25.*AREA is not supported"),
        ("LINEAR", "MOONEY", "Line 9.*MOONEY is not supported"),
        ("OUTPUT TEXT", "COUPLING ON NEU 10", "Line 26, COUPLING.*not supported"),
        ("LINEAR 1.06 0.04", "LINEAR 1.06 0.05", "Line 9.*viscosity differs"),
        (" 113324.0", "", "Line 8.*Old files lack the reference pressure"),
        ("SEGMENT left", "SEGMNT left", "Line 6.*Is it SEGMENT"),
        ("20.0 50", "20,0 50", "Line 6.*17 fields"),
        ("20.0 50", "2O.0 50", "Line 6.*length is '2O.0'"),
        ("20.0 50", "2000.0 50", "'left'.*length is 20,.*CGS"),
        ("0.5 0.5", "0.5 -0.5", "Line 7.*area is -0.5"),
        ("right 2", "right 1", "Line 7.*id 1 is also that of left"),
        ("right 2", "LEFT 2", "Line 7.*repeats line 6"),
        ("OUT 2 1 2", "OUT 2 1", "Line 4.*counts 2 segments, and has 1"),
        ("OUT 2 1 2", "OUT 2 1 5", "Line 4.*no SEGMENT has the id 5"),
        ("OUT 2 1 2", "OUT 1 1", "Line 7.*no joint's JOINTOUTLET lists it"),
        ("OUT 2 1 2", "OUT 3 1 2 0", "Line 5.*none can take the inlet"),
        ("OUT 2 1 2", "OUT 2 1 1", "Line 4.*already an outlet of J"),
        ("RCR BED", "NOBOUND NONE", "Line 6.*no boundary condition"),
        ("NOBOUND NONE", "RCR BED", "Line 5.*also ends at the joint J"),
        ("RCR BED", "RCR BAD", "Line 6.*no DATATABLE named BAD"),
        ("RCR BED", "RCR DRAIN", "Line 15.*2 values, but RCR takes"),
        ("RCR BED", "PRESSURE BED", "Line 6.*PRESSURE_WAVE"),
        ("0.0 9000.0", "9000.0", "line 13 does not have a time"),
        ("0.2 100.0", "0,2 100,0", "line 21.*decimal commas"),
        ("0.2 100.0", "0.6 100.0", "Line 22 is out of order"),
        ("0.2 100.0", "0.2 -100.0", "mean inflow is negative"),
        ("9000.0\nENDDATATABLE", "9000.0", "Line 10.*no ENDDATATABLE"),
        ("SOLVEROPTIONS", "# SOLVEROPTIONS", "no SOLVEROPTIONS"),
        ("SEGMENT", "#", "no SEGMENT"),
    ],
)
def test_a_bad_file_names_the_cause(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(FORK, old, new)


def test_included_files(read, tmp_path, run):
    head, tables = FORK.split("DATATABLE BED")
    Path("model/parts").mkdir(parents=True)
    main, part = Path("model/main.in"), Path("model/parts/tables.csv")
    main.write_text(head + "INCLUDE parts/tables.csv TRUE\nINCLUDE absent.in FALSE\n")
    part.write_text(tables := "DATATABLE BED" + tables)
    assert same(je.read_network(main), read())
    assert "is an input" in run("pulse", main, "--out", part, fails=True)
    Path("outside.in").write_text("OUTPUT TEXT\n")
    for line, message in [
        ("INCLUDE ../main.in TRUE", "Line 18 of tables.csv.*already part"),
        ("INCLUDE ../../outside.in TRUE", "Move it into the folder of main.in"),
        ("INCLUDE absent.in TRUE", "absent.in: No such file"),
    ]:
        part.write_text(tables + line)
        with pytest.raises(ValueError, match=message):
            je.read_network(main)


def test_every_published_case_is_read(artery_data):
    networks = [je.read_network(path) for path in artery_data.glob("svonedsolver/*.in")]
    assert sorted(len(each.labels) for each in networks) == [1] * 6 + [3] * 4 + [124]


@pytest.mark.slow
def test_the_analytic_stenosis(artery_data):
    assert cases.steady(artery_data / "svonedsolver/tube_stenosis_r.in")["error"] < 1e-3


@pytest.mark.slow
def test_the_aortofemoral_model_by_the_command(artery_data, run):
    path = artery_data / "svonedsolver" / cases.AORTOFEMORAL
    run("pulse", path, "--out", "waves.csv")
    waves, network = np.genfromtxt("waves.csv", delimiter=",", names=True), je.read_network(path)
    volume = waves["aorta_0_Q_m3_per_s"].mean() * network.period
    assert volume == pytest.approx(network.stroke_volume, rel=1e-3)
    beds = (network.proximal_resistance + network.distal_resistance)[network.compliance > 0]
    least = volume / network.period / (1 / beds).sum()
    assert least < waves["aorta_0_P_Pa"].mean() < 1.15 * least
