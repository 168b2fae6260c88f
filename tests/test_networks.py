"""Building and reading arterial networks, and refusing bad ones."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxeit as je
from jaxeit.arteries.wall import usual_thickness, wall_at

YAML = """\
project_name: fork
blood: {rho: 1060.0, mu: 4.e-3}
solver: {Ccfl: 0.9, cycles: 10}
network:
  - {label: trunk, sn: 1, tn: 2, L: 0.1, E: 400.0e3, Rp: 0.01, Rd: 0.008}
  - {label: no, sn: 2, tn: 3, L: 0.2, E: 7e5, R0: 0.005, R1: 7e7, R2: 3e9, Cc: 1e-13}
  - {label: right, sn: 2, tn: 4, L: 0.3, E: 7e5, R0: 0.004, h0: 5e-4, Rt: 0.5}
"""
TABLE = """\
id,name,parent,child1,child2,cluster,length_m,radius_prox_m,wall_thickness_m,young_modulus_Pa,\
Eh_Pa_m,R0_Pa_s_per_m3,R1_Pa_s_per_m3,C_m3_per_Pa
1,Main trunk,0,2,3,core,0.1,0.01,0.001,400000,400,,,
2,Left,1,0,0,limb,0.2,0.005,0.0005,800000,400,7e7,3e8,2.5e-9
3,Right,1,0,0,limb,0.3,0.004,0.0005,800000,400,4e8,,
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "fork_inlet.dat").write_text("0 0\n0.2 1e-4\n0.4 0\n0.8 0\n")

    def read(text, old="", new="", **options):
        assert old in text
        path = tmp_path / ("fork.yaml" if "blood" in text.lower() else "fork.csv")
        path.write_text(text.replace(old, new), "utf-8")
        return je.read_network(path, **options)

    return read


def same(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return first.labels == second.labels and all(np.allclose(*p, rtol=1e-12, atol=0) for p in pairs)


def test_version_2(read):
    network = read(YAML)
    assert network.labels == ("trunk", "no", "right")
    assert network.heart_rate == 75 and network.stroke_volume == pytest.approx(2e-5)
    assert network.compliance[1] == 1e-13 and network.reflection[2] == 0.5
    assert network.profile.tolist() == [2, 2, 2]
    stiffness = 4 / 3 * 4e5 * usual_thickness(0.008) / 0.008
    assert wall_at(network, 0, 1).head(4 * np.pi * 0.008**2) * 1060 == pytest.approx(stiffness)
    assert read(YAML, "L: 0.1,", "L: 0.1, gamma profile: 9,").profile.tolist() == [9, 2, 2]


def test_version_1(read):
    fed = YAML.replace("L: 0.1,", "L: 0.1, inlet: Q, inlet file: fork_inlet.dat, inlet number: 1,")
    network = read(fed := fed.replace("project_name", "project name"))
    assert network.profile.tolist() == [9, 9, 9]
    assert not any(network.topology.graded)
    assert network.thickness[0] == pytest.approx(usual_thickness(0.009))
    assert not read(fed, "inlet: Q", "inlet: P", any_size=True).inlets[0].is_flow


def test_viscous_walls(read):
    assert read(YAML, "L: 0.2,", "L: 0.2, phi: 300,").wall_viscosity.tolist() == [0, 300, 0]
    network = read(YAML, "E: 7e5,", "E: 7e5, visco-elastic: true,")
    gamma = 2 / 3 * np.sqrt(np.pi) * network.wall_viscosity * network.thickness
    np.testing.assert_allclose(gamma, [0, 0.6 + 0.0015 / 0.01, 0.6 + 0.0015 / 0.008])


def test_spellings_of_the_dashboard_and_of_version_1(read):
    assert same(read(YAML, "Rt: 0.5", "outlet: Rt, Rt: 0.5"), read(YAML))
    assert same(
        read(YAML, "blood:", "results folder: out\nHeart function: {HR: 75}\nblood:"), read(YAML)
    )
    old = YAML.replace("project_name", "project name")
    old = old.replace("L: 0.1,", "L: 0.1, inlet: Q, inlet file: fork_inlet.dat,")
    for text in YAML, old:
        assert same(read(text, "L: 0.1,", "L: 0.1, h0: 0,"), read(text))


def test_a_negative_mean_inflow_is_refused_however_it_comes(read, run, tmp_path):
    network, times = read(YAML), [0, 0.2, 0.4, 0.8]
    backward = je.FlowTable(times, [0, -1e-4, 1e-5, 0])
    (tmp_path / "sv.flow").write_text("0 0\n0.2 -1e-4\n0.4 0\n0.8 0\n")
    assert "negate" in run("pulse", "aorta", "--inflow", "sv.flow", fails=True)
    for attempt in lambda: read(YAML, inlet=backward), lambda: network.replace(inlets=[backward]):
        with pytest.raises(ValueError, match="mean inflow is negative"):
            attempt()
    assert je.Arteries(drawn := read(YAML, inlet=backward, any_size=True)).grid.steps > 0
    assert drawn.stroke_volume < 0
    about_zero = je.FlowTable(times, [0, 1e-5, -0.67e-5, 0])
    assert -1e-8 < network.replace(inlets=[about_zero]).stroke_volume < 0


def test_outlets_without_r2(read):
    split = read(YAML, "R1: 7e7, R2: 3e9", "R1: 3e9")
    wall = wall_at(split, 1)
    assert split.proximal_resistance[1] == pytest.approx(1060 * wall.impedance(wall.rest_area))
    assert split.proximal_resistance[1] + split.distal_resistance[1] == pytest.approx(3e9)
    resistor = read(YAML, "R1: 7e7, R2: 3e9, Cc: 1e-13", "R1: 3e9, Pout: 600")
    assert resistor.proximal_resistance[1] == 3e9 and resistor.distal_resistance[1] == 0
    assert resistor.outlet_pressure[1] == 600
    matched = read(YAML, "R2: 3e9", "R2: 3e9, inlet_impedance_matching: true")
    assert matched.topology.outlets[1] == "matched"
    assert matched.proximal_resistance[1] + matched.distal_resistance[1] == pytest.approx(3.07e9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", Rt: 0.5", "", "'right' has no outlet"),
        ("label: right", "label: trunk", "'trunk' is repeated"),
        ("sn: 2, tn: 4", "sn: 8, tn: 9", "'right' is not connected"),
        ("sn: 2, tn: 4", "sn: 2, tn: 2", "'right' starts and ends"),
        ("Rd: 0.008", "Rd: 0.008, Rt: 0.5", "'trunk' has an outlet, but"),
        ("R0: 0.004", "R0: -0.004", "'right'.*radius is -0.004"),
        ("R0: 0.004", "R0: 0.4", "'right'.*radius is 0.4.*metres"),
        ("L: 0.2", "L: 20", "'no'.*length is 20.*metres"),
        ("E: 400.0e3", "E: 400", "'trunk'.*modulus.*Pa"),
        ("L: 0.2", "L: 20 cm", "'no'.*L is '20 cm'"),
        ("L: 0.2,", "", "'no'.*L is missing"),
        ("L: 0.2", "L: 0.2, l: 0.3", "Line 6 repeats"),
        ("L: 0.2", "L: 0.2, phi: 300, visco-elastic: no", "'no'.*phi.*visco-elastic is false"),
        ("L: 0.2", "L: 0.2, phi: -300", "'no'.*wall viscosity is -300"),
        ("L: 0.2", "L: 0.2, Pexxt: 1e4", "'no'.*'Pexxt'.*'Pext'"),
        ("mu: 4.e-3", "mu: 4.e-3, hematocrit: 0.4", "hematocrit"),
        ("Rt: 0.5", "Rt: 1.5", "'right'.*-1 to 1"),
        ("Rt: 0.5", "Rt: 0.5, R1: 1e9", "'right'.*either"),
        ("R1: 7e7, R2: 3e9", "R1: 1e7", "'no'.*below the vessel's impedance"),
        (", Cc: 1e-13", "", "'no'.*Cc is missing"),
        ("project_name: fork", "project_name: other", "other_inlet.dat: No such file"),
        ("project_name", "project name", "'trunk'.*version, which is unclear"),
        ("L: 0.2", "L: 0.2, Pext: 75", "'no'.*reference pressure is 75.*Pa"),
        ("network:", "network: [", "not valid YAML"),
    ],
)
def test_bad_yaml_names_the_cause(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(YAML, old, new)


def test_a_table(read):
    network = read(TABLE)
    assert network.labels == ("a1", "a2", "a3") and network.index("Left") == 1
    assert network.stroke_volume == pytest.approx(70e-6) and network.heart_rate == 70
    scaled = network.scaled(stiffness={"limb": 2, "a3": 1.5}, resistance=3)
    assert (scaled.modulus / network.modulus).tolist() == [1, 2, 3]
    assert scaled.distal_resistance.tolist() == [0, 9e8, 0]
    assert scaled.proximal_resistance.tolist() == [0, 7e7, 4e8]
    with pytest.raises(ValueError, match="'Core' has no Windkessel"):
        network.scaled(resistance={"Core": 2})
    np.testing.assert_allclose(network.distances(["a1", ("a3", 1)]), [0.05, 0.4])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeffMy tree, 2026\n\n" + text.replace("\n", "\r\n,,,\r\n"),
        lambda text: text.replace("C_m3_per_Pa", "C (m³/Pa)").replace("400,,,", "400,NA,NA,NA"),
        lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
        lambda text: text.upper().replace(",", "\t"),
        lambda text: (
            text.replace("length_m", "Length (mm)")
            .replace("core,0.1", "core,100")
            .replace("limb,0.2", "limb,200")
            .replace("limb,0.3", "limb,300")
        ),
        lambda text: text.replace("\n2,Left,1,", '\n2.0,"Left, upper",1.0,').replace(
            "400,,,", "400"
        ),
    ],
)
def test_a_table_as_people_save_it(read, saved):
    assert same(read(saved(TABLE)), read(TABLE))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3,Right", "2,Right", "'a2' .Right.*id 2 is repeated"),
        ("Right,1", "Right,9", "'a3'.*not connected"),
        ("4e8,,", ",,", "'a3' .Right. has no outlet"),
        ("0.2,0.005", "20,0.5", "'a2'.*metres"),
        ("400000,400", "400000,600", "'a1'.*eh is 600"),
        ("0,2,3", "0,2,4", "'a1'.*child 4"),
        ("cluster", "viscosity", "'viscosity' is not supported"),
        ("3e8,2.5e-9", "3e8,", "'a2'.*c_m3_per_pa is missing"),
        ("0.2,0.005", "0.2O,0.005", "line 3.*'0.2O'"),
        ("3e8,2.5e-9\n", "3e8\n", "'a2'.*cut off"),
        ("0.005,0.0005", "0.005,#N/A", "'a2'.*'#N/A'"),
        ("2,Left", '2,"Left', "Line 3 has a stray quote"),
        ("3,Right", "#3,Right", "Line 4 starts like a comment"),
        ("parent", "mother", "no header"),
    ],
)
def test_a_bad_table_names_the_cause(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(TABLE, old, new)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0\n0.5 1e-4\n0.4 0\n", "0.5 comes before 0.4"),
        ("0 0 0\n1 1e-4 0\n", "two columns"),
        ("0 0\n0.1O 1e-4\n0.4 0\n", "Line 2 has '0.1O"),
        ("5 0\n5.4 1e-4\n5.8 0\n", "start at 0"),
        ("0 0\n0.4 100\n0.8 0\n", "'trunk'.*m³/s"),
        ("0 0\n400 1e-4\n800 0\n", "seconds"),
    ],
)
def test_a_bad_inlet_names_the_cause(read, tmp_path, text, message):
    (tmp_path / "fork_inlet.dat").write_text(text)
    with pytest.raises(ValueError, match=message):
        read(YAML)


@pytest.mark.parametrize(
    "text",
    [
        "Inflow 2026\nTime (s);Flow\n0,25;1,5e-4\n0,5;0\n\n0,75;1e-5\n",
        "0 1e-5 # start\n0.25 1.5e-4\n0.5\t0\n0.75\t\t1e-5\n",
        ",t,Q\n0,0,1e-5\n1,0.25,1.5e-4\n2,0.5,0\n3,0.75,1e-5\n",
    ],
)
def test_an_inlet_as_people_save_it(tmp_path, text):
    (tmp_path / "in.csv").write_text(text)
    inlet = je.read_inlet(tmp_path / "in.csv")
    assert eqx.tree_equal(inlet, je.FlowTable([0, 0.25, 0.5, 0.75], [1e-5, 1.5e-4, 0, 1e-5]))


@given(st.integers(0, 999), st.integers(2, 40), st.integers(1, 300))
def test_step_means_keep_the_volume(seed, rows, steps):
    random = np.random.default_rng(seed)
    times, flows = np.cumsum(np.r_[0, random.uniform(0.01, 1, rows)]), random.normal(size=rows + 1)
    means = je.FlowTable(times, flows).means(steps, 1.0)
    assert means.mean() == pytest.approx(np.trapezoid(flows, times) / times[-1])
    assert flows.min() - 1e-9 <= means.min() and means.max() <= flows.max() + 1e-9
    assert je.HalfSine(7e-5).means(steps, 0.6).mean() * 0.6 == pytest.approx(7e-5)


def test_inlets_must_share_their_period():
    inlet = je.FlowTable([0, 0.5, 1], [0, 1e-5, 0])
    first = je.Vessel("first", 0, 1, length=0.1, radius=5e-3, modulus=5e5, inlet=inlet)
    out = replace(first, label="out", start=1, end=2, inlet=None, outlet=je.Reflection())
    second = replace(
        first, label="second", start=3, inlet=je.FlowTable([0, 0.4, 0.8], [0, 1e-5, 0])
    )
    with pytest.raises(ValueError, match="'first' repeats every 1 s.*'second' every 0.8"):
        je.build_network([first, second, out])
    steady = replace(second, inlet=je.FlowTable([0, 0.8], [1e-6, 1e-6]))
    assert je.build_network([steady, first, out]).heart_rate == 60


@given(st.integers(1, 60), st.integers(0, 99))
def test_every_end_of_a_random_tree_is_closed_once(count, seed):
    grid = je.Arteries(je.random_tree(count, seed), accuracy=0.02).grid
    assert sum(len(block.ends.vessel) for block in grid.blocks) == 2 * count
    for row in grid.layouts:
        assert len(set(row.face)) == len(row.face) == 2 * len(set(row.vessel))
        assert row.is_cell[row.cell].all() and row.is_cell[row.neighbour].all()
    assert grid.is_cell.sum() == sum(grid.cells)


@pytest.mark.parametrize("name", ["arteries55", "carotid", "aorta", "bifurcation"])
def test_the_builtin_networks_are_the_published_ones(name, artery_data):
    ours, theirs = je.builtin_network(name), je.read_network(artery_data / f"networks/{name}.yaml")
    for mine, other in zip(jax.tree.leaves(ours)[:-1], jax.tree.leaves(theirs), strict=False):
        np.testing.assert_allclose(mine, other, rtol=1e-5)
    mine, other = (each.inlets[0].means(200, ours.period) for each in (ours, theirs))
    np.testing.assert_allclose(mine, other, atol=5e-4 * other.max())
    if name == "arteries55":
        table = je.read_network(artery_data / "arteries55.csv")
        assert same(table, ours) and table.topology.clusters == ours.topology.clusters
