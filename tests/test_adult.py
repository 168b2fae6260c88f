"""The adult, its population, and both against the Pulse Wave Database."""

import csv
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxeit as je
from experiments import adult as study
from jaxeit.arteries.anatomy import BED_SHARE
from jaxeit.arteries.wall import wall_at

SITES = ["aortic_root", "carotid", "brachial", "radial", "finger", "femoral", "ankle"]


@pytest.fixture(scope="module")
def subjects(artery_data):
    return study.read_subjects(artery_data)


@pytest.fixture(scope="module")
def model():
    return study.the_model()


def test_the_anatomy_is_the_published_one(artery_data):
    table = np.genfromtxt(artery_data / "arteries116.csv", delimiter=",", skip_header=1).T
    network = je.builtin_network("adult", age=25)
    ours = network.length, network.proximal_radius, network.distal_radius, network.compliance
    np.testing.assert_allclose(ours, np.nan_to_num(table[[4, 5, 6, 8]]), rtol=1e-12)
    assert len(set(zip(network.topology.ends.ravel(), table[2:4].ravel(), strict=True))) == 109
    assert network.topology.node_count == 109


def test_the_ageing_laws_give_the_databases_baseline_subjects(subjects):
    for subject in subjects[:6]:
        truth, network = subject.truth, je.builtin_network("adult", age=subject.truth["age_y"])
        totals = (network.proximal_resistance + network.distal_resistance)[network.compliance > 0]
        ours = {
            "period_s": network.period,
            "root_radius_m": network.proximal_radius[0],
            "root_femoral_m": network.distances(["femoral"])[0],
            "R_T_Wk": 1 / (1 / totals).sum() / BED_SHARE,
            "C_T_Wk": network.compliance.sum(),
        }
        assert ours == pytest.approx({name: truth[name] for name in ours}, rel=3e-3, abs=0)


@pytest.mark.parametrize("speed", [4, 8, 20])
@pytest.mark.parametrize("others", [{}, {"height": 1.5, "small_diameter": 0.7}])
def test_the_stiffness_gives_the_wave_speed_that_is_asked_for(speed, others):
    network = je.Adult(60, wave_speed=speed, **others).network()
    vessels = np.array([14, 18, 27, 28, 35, 37, 39, 41, 42, 44, 46, 15]) - 1
    shares = np.array([1] * 10 + [0.5, -0.5])
    wall = wall_at(network, vessels, np.linspace(0.05, 0.95, 10)[:, None] * abs(shares))
    lengths = shares * network.length[vessels]
    time = (lengths / wall.speed(wall.rest_area)).mean(axis=0).sum()
    assert lengths.sum() / time == pytest.approx(speed, rel=2e-3)


def test_height_scales_the_body():
    usual, short = (je.builtin_network("adult", height=each) for each in (1.75, 1.4))
    np.testing.assert_allclose(short.distances(SITES), 0.8 * usual.distances(SITES))
    np.testing.assert_allclose(short.distal_elevation, 0.8 * usual.distal_elevation)
    assert short.stroke_volume / usual.stroke_volume == pytest.approx(0.64)
    rises = abs(short.distal_elevation - short.proximal_elevation)
    assert (rises <= short.length * (1 + 1e-9)).all()
    assert -1.3 < usual.distal_elevation.min() < -1.1 and 0.3 < usual.distal_elevation.max() < 0.45


def test_scores_are_standard_deviations_and_later_parameters_follow_earlier_ones():
    usual = je.Adult(55)
    for name, deviation in usual.standard_deviations.items():
        values = getattr(je.Adult(55, scores={name: np.arange(-3, 4)}), name)
        assert values[3] == getattr(usual, name) and (np.diff(values) > 0).all()
        assert (values[4] - values[2]) / 2 == pytest.approx(deviation, abs=0, rel=1e-9)
    assert usual.standard_deviations["heart_rate"] == pytest.approx(11.2)
    assert je.Adult(55, mean_pressure=120 * je.MMHG).wave_speed > 1.15 * usual.wave_speed
    faster = usual.network().replace(heart_rate=120)
    assert je.Adult(55, heart_rate=120).ejection_time == pytest.approx(
        faster.inlets[0].times(0.5)[1]
    )


def test_random_people_and_the_factorial_design():
    people = je.Adult.random(4000, 65, seed=3, height=1.6)
    usual = je.Adult(65, 1.6)
    assert (people.height == 1.6).all() and (people.age == 65).all()
    for name in "heart_rate", "stroke_volume", "mean_pressure":
        values = getattr(people, name)
        assert np.median(values) == pytest.approx(getattr(usual, name), rel=0.015)
        assert values.std() == pytest.approx(usual.standard_deviations[name], rel=0.08)
    assert (je.Adult.random(5, 65, seed=3, height=1.6).backflow == people[:5].backflow).all()
    assert np.ptp(je.Adult.random(100_000, (18, 100)).age) > 81  # and none is refused
    design = je.Adult.factorial()
    assert len(np.unique(list(design.parameters.values()), axis=1).T) == len(design) == 4374
    assert design[364].parameters == pytest.approx(je.Adult(25).parameters, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: je.builtin_network("adult", height=172), "For 172 centimetres, give 1.72"),
        (lambda: je.builtin_network("adult", age=8), "age is 8, but .* 18 to 100 years"),
        (lambda: je.builtin_network("adult", age=np.nan), "age is nan"),
        (lambda: je.builtin_network("adult", age="old"), "age must be numbers"),
        (lambda: je.builtin_network("adult", age=[30, 40]), "2 people"),
        (lambda: je.builtin_network("aorta", age=30), "Only the network 'adult'"),
        (lambda: je.Adult(mean_pressure=95), "mean pressure is 95, but .* Pa"),
        (lambda: je.Adult(stroke_volume=70), "stroke volume is 70, but .* m³"),
        (lambda: je.Adult(mean_pressure=4200), "mean pressure is 4200, but must exceed"),
        (lambda: je.Adult(ejection_time=0.1, time_to_peak=0.2), "within the ejection time"),
        (lambda: je.Adult(weight=70), "no 'weight'"),
        (lambda: je.Adult(heart_rate=60, scores={"heart_rate": 1}), "takes no score"),
        (lambda: je.Adult([30, 40], [1.6, 1.7, 1.8]), "the same people"),
        (lambda: je.Adult.random(10**7), "At most"),
        (lambda: je.Adult.random(5, (10, 50)), "age is 10"),
        (lambda: je.simulate_cohort([je.Adult()]), "Expected an Adult"),
        (lambda: je.simulate_cohort(je.Adult.factorial(), samples=10**4), "in parts"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_command_refuses_an_age_or_a_height_that_it_cannot_use(run):
    assert "only for the network adult" in run("pulse", "tree.csv", "--age=60", fails=True)
    assert "120 to 230 centimetres" in run("pulse", "adult", "--height-cm=1.7", fails=True)


@pytest.mark.slow
def test_the_command_names_its_columns_as_they_were_asked_for(run):
    sites = [f"--at={each}" for each in ("brachial", "carotid", "a15", "aortic_root")]
    printed = run("pulse", "adult", "--age=65", "--height-cm=175", *sites, "--out=x.csv")
    header, *rows = csv.reader(Path("x.csv").read_text().splitlines())
    assert header[1::3] == ["brachial_P_Pa", "carotid_P_Pa", "a15_P_Pa", "aortic_root_P_Pa"]
    systolic = np.array(rows, float)[:, 1::3].max(axis=0) / je.MMHG
    np.testing.assert_allclose(systolic[[0, 3]], [121, 114], atol=3)
    assert systolic[1] == systolic[2] and "\nbrachial " in printed


@pytest.mark.slow
def test_the_baseline_subjects_given_their_inflow(model, subjects):
    """As published, five of the 24 waves miss 3%: see the manual for why."""

    for subject in subjects[:6]:
        found = study.given_inflow(model, je.Adult(subject.truth["age_y"]), subject)
        assert study.errors(found, subject).max() < 3


@pytest.mark.slow
def test_the_adult_by_age_alone(model, subjects):
    rows = [study.by_age_alone(model, each) for each in subjects[:6]]
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    for site in "aortic_root", "brachial":
        np.testing.assert_allclose(found[f"{site}_mmHg"], found[f"{site}_database_mmHg"], atol=5)
    assert (np.diff(found["wave_speed_m_per_s"]) > 0).all()
    assert (np.diff(found["augmentation_index"]) > 0).all()
    assert (np.diff(found["amplification"]) < 0).all()
    assert (found["notch_mmHg"] > 0.5).all()
    peaks = [x.inflow.max() / (np.pi * x.truth["root_radius_m"] ** 2) for x in subjects[:6]]
    np.testing.assert_allclose(found["peak_aortic_m_per_s"][:, 0], peaks, rtol=0.12)
    lags = study.femoral_site(model, subjects[:6])
    assert abs(lags.pop("a46 at 0")) < 2 < min(map(abs, lags.values()))


@pytest.mark.slow
def test_the_design_holds_the_databases_other_subjects(model, subjects):
    people, misses = study.in_design(subjects[6:])
    assert max(misses.values()) < 2.5
    for row in range(0, len(people), 6):
        ours, theirs = model(people[row].network()).pressure[:4], subjects[6 + row].pressure
        np.testing.assert_allclose(np.ptp(ours, axis=1), np.ptp(theirs, axis=1), rtol=0.16)


@pytest.mark.slow
def test_gradients_by_every_personal_parameter():
    person, names = je.Adult(47, 1.68), list(je.Adult().parameters)
    model = je.Arteries(person.network(), sites=SITES, tolerance=1e-10, accuracy=0.01)

    def loss(values):
        """Age and height act through the ageing laws; then each parameter has its own factor."""
        factors = jax.tree.unflatten(jax.tree.structure(person), list(values[2:]))
        beat = model(jax.tree.map(lambda x, y: x * y, je.Adult(*values[:2]), factors).network())
        return ((beat.pressure / 1e4) ** 2).mean() + (beat.velocity**2).mean()

    values = np.array([47, 1.68, *np.ones(len(names))])
    differences = [(loss(values + x) - loss(values - x)) / 2e-5 for x in np.diag(values * 1e-5)]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(values) * values, differences, rtol=1e-4)


@pytest.mark.slow
def test_a_cohort_of_extremes_runs_on_one_grid_and_flags_the_implausible():
    people = je.Adult(
        age=[45, 18, 100, 45, 45, 80],
        height=[1.75, 2.1, 1.4, 1.75, 1.75, 1.75],
        heart_rate=[75, 70, 70, 35, 180, 70],
        mean_pressure=np.array([95, 88, 92, 95, 95, 150]) * je.MMHG,
    )
    cohort = je.simulate_cohort(people, sites=["radial"])
    assert cohort.waves.names == ["radial", "aortic_root", "brachial"]
    assert cohort.waves.converged.all()
    means = cohort.waves.pressure[:, 1].mean(axis=1)
    assert (abs(means - people.mean_pressure - 3 * je.MMHG) < 3 * je.MMHG).all()
    assert cohort.plausible[0] and not cohort.plausible[-1]
    assert cohort.scores["brachial mean"][-1] > 6


def test_impossible_values_under_a_transformation_make_an_invalid_network():
    rates = jax.jit(jax.vmap(lambda height: je.Adult(40, height).network().heart_rate))
    assert np.isnan(rates(np.array([1.7, 170]))).tolist() == [False, True]
