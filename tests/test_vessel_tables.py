"""Tables of vessels that are joined by nodes, or whose columns have other names."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_networks import same

import jaxeit as je
from jaxeit.arteries.wall import wall_at
from jaxeit.io import vessel_columns

RING = """\
id,start_node,end_node,length_m,radius_prox_m,radius_dist_m,young_modulus_Pa,R0_Pa_s_per_m3,\
R1_Pa_s_per_m3,C_m3_per_Pa
1,0,1,0.1,0.01,0.008,400000,,,
2,1,2,0.2,0.005,0.004,500000,,,
3,1,2,0.3,0.004,0.004,600000,,,
4,2,3,0.1,0.006,0.006,700000,2e7,1e8,5e-9
"""
HEADER, *ROWS = RING.splitlines()
SPELLINGS = [
    {"No.": 1, "Vessel": 1, "Segment ID": 1},
    {"From": 1, "sn": 1, "Inlet node": 1},
    {"To": 1, "tn": 1, "Outlet node": 1},
    {"L (cm)": 100, "Length [mm]": 1e3},
    {"Rp (mm)": 1e3, "R_in_cm": 100, "Proximal radius, mm": 1e3, "inlet diameter (mm)": 2e3},
    {"Rd (mm)": 1e3, "R_out_cm": 100, "Distal radius/mm": 1e3, "D_dist_mm": 2e3},
    {"E (kPa)": 1e-3, "Young's modulus (MPa)": 1e-6},
    {"Rp (dyn s/cm5)": 1e-5, "proximal resistance (Pa s/m^3)": 1},
    {"Rd (dyn s/cm5)": 1e-5, "distal resistance (mmHg s/mL)": 1e-6 / je.MMHG},
    {"Cc (cm5/dyn)": 1e5, "Compliance (mL/mmHg)": 1e6 * je.MMHG},
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("vessels") / "ring.csv"

    def read(text=RING, old="", new="", **options):
        assert old in text
        path.write_text(text.replace(old, new), "utf-8")
        return je.read_network(path, **options)

    return read


def with_column(name, *cells):
    return "".join(f"{x},{row}\n" for x, row in zip((name, *cells), (HEADER, *ROWS), strict=True))


def test_a_loop(read):
    network = read()
    assert network.topology.nodes == ((0, 1), (1, 2), (1, 2), (2, 3))
    assert read("\n".join([HEADER, *ROWS[::-1], ""])).topology.inlets == (3,)
    assert same(read("".join(row.partition(",")[2] + "\n" for row in (HEADER, *ROWS))), network)
    assert same(read(RING, "\n4,2,3,", "\n4.0,2.000e+00,3,"), network)
    assert same(read(with_column("parent", 0, 1, 1, 3)), network)
    assert same(read(RING.replace("R1_", "R2_"), "R0_", "R1_"), network)


@given(st.randoms(use_true_random=False), st.sampled_from(";\t|"))
def test_names_units_order_and_case_change_nothing(read, random, separator):
    columns = []
    for names, cells in zip(SPELLINGS, np.transpose([x.split(",") for x in ROWS]), strict=True):
        name, factor = random.choice(list(names.items()))
        numbers = [cell and f"{float(cell) * factor:.15g}" for cell in cells]
        columns.append([random.choice([str, str.lower, str.upper])(name), *numbers])
    random.shuffle(columns)
    text = "".join(separator.join(row) + "\n" for row in zip(*columns, strict=True))
    assert same(read(text), read())


def test_no_name_is_shared_by_two_columns_in_one_unit():
    numbers, texts = vessel_columns.NUMBERS, vessel_columns.TEXTS
    names = [(x, numbers[key][0]) for key in numbers for x in set(vessel_columns.names_of(key))]
    names += [(x, "") for key in texts for x in vessel_columns.names_of(key)]
    assert len(set(names)) == len(names)


def test_other_ways_to_give_the_stiffness(read):
    wall = wall_at(read(RING.replace("00000,", ","), "young_modulus_Pa", "PWV (m/s)"))
    np.testing.assert_allclose(wall.speed(wall.rest_area), [4, 5, 6, 7])
    network = read(RING.replace("000,", ","), "young_modulus_Pa", "Eh_Pa_m")
    np.testing.assert_allclose(network.modulus * network.thickness, [400, 500, 600, 700])


def test_properties_of_the_wall(read):
    for column, name, size in [
        ("phi (kPa s)", "wall_viscosity", 1e3),
        ("external_pressure_mmHg", "external_pressure", je.MMHG),
        ("Profile", "profile", 1),
        ("expansion_loss", "expansion_loss", 1),
    ]:
        values = getattr(read(with_column(column, 2, 3, 4, 5)), name)
        np.testing.assert_allclose(values, size * np.arange(2, 6))
    heights = "0,-10", "-10,-30", "-10,-30", "-30,-40"
    network = read(with_column("elevation_prox_cm,elevation_dist_cm", *heights))
    np.testing.assert_allclose(network.distal_elevation, [-0.1, -0.3, -0.3, -0.4])


def test_outlets_by_one_resistance(read):
    text = RING.replace("R0_Pa_s_per_m3,", "Pout_Pa,").replace("2e7", "600")
    total, bed = (read(text, "R1_", name) for name in ("total_resistance_", "bed_resistance_"))
    wall = wall_at(bed, 3, 1)
    impedance = 1060 * wall.impedance(wall.rest_area)
    for network, distal in (total, 1e8 - impedance), (bed, 1e8):
        np.testing.assert_allclose(network.proximal_resistance, [0, 0, 0, impedance])
        assert network.distal_resistance[3] == pytest.approx(distal)
        assert network.outlet_pressure[3] == 600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RING.replace("4,2,3", "4,2,"), "'a4', line 5: end_node is missing"),
        (RING.replace("3,1,2", "3,7,2"), "'a3' has no inlet"),
        (RING.replace("3,1,2", "3,1,7"), "'a3' has no outlet"),
        (RING.replace("start_node", "strat_node"), "'start_node' and 'end_node'"),
        (RING.replace("young_modulus", "young_modullus"), "Is it 'young_modulus_pa'"),
        (RING.replace("500000", ""), "'a2'.*young_modulus_pa is missing"),
        (RING.replace("young_modulus_Pa", "h_um"), "thickness, but no young_modulus"),
        (RING.replace("R1_", "bed_resistance_"), "'a4'.*one of a total resistance"),
        (RING.replace("radius_prox_m", "radius"), "unit of the column 'radius' is not given"),
        (with_column("parent", 0, 1, 1, 1), "'a4'.*node 2, where its parent does not end"),
        (with_column("diameter_mm", 20, 10, 8, 12), "radius_prox is given in two"),
        (with_column("from", 0, 1, 2, 2), "'a3'.*two columns give its start_node"),
        (with_column("elevation_dist_m", 0, 0, 0, 0), "elevation_prox_m is missing"),
    ],
)
def test_a_bad_table_names_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.slow
def test_a_table_without_a_stiffness_beats_like_a_young_adult(artery_data):
    network = je.read_network(artery_data / "arteries116.csv")
    assert len(network.labels) == 116 >= network.topology.node_count
    beat = je.Arteries(network, sites=[("a1", 0), ("a21", 0.75)])(network).check()
    systolic, diastolic, *_ = np.array(je.pressures(beat.pressure)) / je.MMHG
    # The Pulse Wave Database's 25-year-old, at the root and in the arm.
    np.testing.assert_allclose([systolic, diastolic], [[100, 113], [76, 73]], atol=5)
