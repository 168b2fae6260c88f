"""The aortic inflow, and irregular rhythms."""

import jax
import numpy as np
import pytest
from scipy.stats import skew

import jaxeit as je

STEPS = 4000


def flow_of(inlet, period):
    return np.arange(STEPS) / STEPS * period, inlet.means(STEPS, period)


def landmarks(times, flow):
    """Time to peak, ejection time, and the volume that flows back."""
    peak = flow.argmax()
    end = peak + np.argmax(flow[peak:] <= 1e-9 * flow[peak])
    return times[peak], times[end], -flow.clip(max=0).sum() * times[1]


@pytest.mark.parametrize("backflow", [0, 2e-6, 30e-6])
def test_an_ejection_has_the_volumes_and_times_that_it_is_given(backflow):
    times, flow = flow_of(je.Ejection(60e-6, 0.31, 0.1, backflow, heart_rate=60), 1.0)
    assert flow.mean() == pytest.approx(60e-6, rel=1e-12)
    np.testing.assert_allclose(landmarks(times, flow), [0.1, 0.31, backflow], 2e-3, 1e-12)


def test_ejection_shortens_with_the_heart_rate_and_leaves_a_diastole():
    rates = np.array([35, 50, 70, 100, 140, 180])
    runs = [flow_of(je.Ejection(70e-6), 60 / rate) for rate in rates]
    ends = np.array([landmarks(*run)[1] for run in runs])
    np.testing.assert_allclose([flow.mean() for _, flow in runs], 70e-6 * rates / 60)
    np.testing.assert_allclose(ends[:4], 0.413 - 0.0017 * rates[:4], rtol=0.06)
    assert (np.diff(ends) < 0).all()
    assert 0.17 < ends[-1] < 0.6 * 60 / 180


def test_scaling_an_ejection_keeps_its_shape():
    heart = je.Ejection(70e-6, backflow=5e-6)
    np.testing.assert_allclose(heart.scaled(2).means(50, 0.8), 2 * heart.means(50, 0.8), atol=1e-18)
    assert not heart.scaled(0).means(50, 0.8).any()


@pytest.mark.parametrize(
    ("file", "column", "limit"),
    [("pwdb/s0131.csv", 5, 0.015), ("networks/aorta_inlet.dat", 1, 0.07)],
)
def test_an_ejection_is_shaped_like_published_inflows(artery_data, file, column, limit):
    options = {"delimiter": ",", "skiprows": 1} if file.endswith("csv") else {}
    table = np.loadtxt(artery_data / file, **options)
    period = table[-1, 0]
    times = np.arange(STEPS) / STEPS * period
    theirs = np.interp(times, table[:, 0], table[:, column] / table[:, column].max()) * 4e-4
    peak, end, back = landmarks(times, theirs)
    ours = je.Ejection(theirs.mean() * period, end, peak, back, None).means(STEPS, period)
    assert np.std(ours - theirs) < limit * theirs.max()


def test_an_ejections_derivatives_match_finite_differences():
    weights = np.random.default_rng(0).normal(size=300)

    def loss(values):
        *parameters, interval, period = values
        heart = je.Ejection(*parameters)
        return weights @ (heart.means(300, period) + heart.following(interval, 0.8).means(300, 1.0))

    values = np.array([70e-6, 0.282, 0.079, 0.73e-6, 70, 0.6, 0.9])
    differences = [(loss(values + x) - loss(values - x)) / 2e-6 for x in np.diag(values * 1e-6)]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(values) * values, differences, rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"stroke_volume": 70}, "stroke volume is 70, but .* m³"),
        ({"stroke_volume": -7e-5}, "stroke volume"),
        ({"ejection_time": 282}, "ejection time is 282, but .* seconds"),
        ({"time_to_peak": 0.3}, "time to peak is 0.3, but must lie within"),
        ({"backflow": 0.73}, "backflow is 0.73, but must be in m³"),
        ({"backflow": np.nan}, "backflow is nan"),
        ({"heart_rate": 0}, "heart rate is 0"),
    ],
)
def test_an_impossible_ejection_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        je.Ejection(**{"stroke_volume": 7e-5} | values)


def test_an_ejection_must_end_within_its_beat():
    network = je.builtin_network("aorta").replace(inlets=[je.Ejection(7e-5, 0.5)], heart_rate=180)
    with pytest.raises(ValueError, match="ejection and backflow take .* less than the period"):
        je.Arteries(network)


@pytest.mark.parametrize("heart", [je.Ejection(70e-6), je.HalfSine(70e-6)])
def test_a_beat_follows_the_interval_before_it_and_not_its_own(heart):
    def beat(interval, length):
        times, flow = flow_of(heart.following(interval, 0.8), length)
        return flow.mean() * length, landmarks(times, flow)[1]

    same = heart.following(0.8, 0.8).means(99, 0.8)
    np.testing.assert_allclose(same, heart.means(99, 0.8), atol=1e-16)
    np.testing.assert_allclose(beat(0.5, 0.45), beat(0.5, 1.5), rtol=2e-3)
    intervals = np.array([0.4, 0.6, 0.8, 1.2])
    volumes, ends = np.transpose([beat(interval, 0.8) for interval in intervals])
    assert (np.diff(volumes) > 0).all()
    weissler = ends[2] + 1100 * (volumes - 70e-6) - 0.0009 * (60 / intervals - 75)
    np.testing.assert_allclose(ends, weissler, rtol=0.11)
    assert not heart.following(0.2, 0.8).means(99, 0.8).any()
    with pytest.raises(ValueError, match="interval between beats"):
        heart.following(800, 0.8)


@pytest.mark.parametrize("rate", [50, 110, 180])
def test_fibrillation_has_its_rate_and_variation(rate):
    intervals = je.atrial_fibrillation(40_000, rate, variation=0.2, seed=1)
    assert intervals.mean() == pytest.approx(60 / rate, rel=0.01)
    assert intervals.std() == pytest.approx(12 / rate, rel=0.04)
    assert intervals.min() >= 0.28 - 1e-12
    assert skew(intervals) > 0.5
    assert (je.atrial_fibrillation(9, rate, variation=0.2, seed=1) == intervals[:9]).all()


def test_a_compensatory_pause_follows_each_ectopic_beat():
    np.testing.assert_allclose(je.ectopic_beats(4, 60, share=0.5), [0.6, 1.4, 0.6, 1.4])
    intervals = je.ectopic_beats(10_000, 60, share=0.1)
    assert np.mean(intervals < 0.9) == pytest.approx(0.1, abs=0.01)
    np.testing.assert_allclose(intervals[1:][intervals[:-1] < 0.9], 1.4)
    with pytest.raises(ValueError, match="heart rate must be 30 to 180"):
        je.ectopic_beats(10, 1.2)
