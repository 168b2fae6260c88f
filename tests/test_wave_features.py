"""Features of waves whose answers are known, and of measured ones."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import find_peaks

import jaxeit as je

T = np.arange(400) / 500


def bump(centre, width=0.04, t=T):
    return np.exp(-(((t - centre + 0.4) % 0.8 - 0.4) ** 2) / (2 * width**2))


@given(st.floats(0, 0.8), st.floats(0.1, 100), st.floats(-100, 100))
def test_a_gaussian_has_its_foot_two_deviations_before_its_peak(centre, height, level):
    found = je.foot(T, level + height * bump(centre))
    assert abs((found - centre + 0.08 + 0.4) % 0.8 - 0.4) < 6e-4


@given(st.floats(0, 0.8), st.floats(-0.35, 0.35))
def test_transit_time_anywhere_in_the_beat(centre, delay):
    found = je.transit_time(T, bump(centre), 3 * bump(centre + delay))
    assert found == pytest.approx(delay, abs=1e-5)


def test_the_foot_ignores_backflow_and_a_flat_wave_has_none():
    flow = bump(0.2) - 0.4 * bump(0.45, 0.06)
    assert je.foot(T, flow) == pytest.approx(0.12, abs=1e-3)
    assert np.isnan(je.foot(T, np.full(400, 7.0)))


def test_the_first_rise_marks_the_foot_when_a_reflection_is_steeper():
    wave = np.interp(T, [0.1, 0.14, 0.18, 0.21, 0.7], [0, 0.3, 0.4, 0.8, 0])
    assert je.foot(T, wave, first_rise=False) == pytest.approx(0.15, abs=1e-3)
    assert je.foot(T, wave) == pytest.approx(0.1, abs=1e-3)


def test_batches_and_derivatives():
    rates = np.array([1, 1.25])[:, None, None]
    waves = np.broadcast_to([bump(0.2), bump(0.3)], (2, 2, 400))
    speeds = je.pulse_wave_velocity(T * rates, waves[:, :1], waves[:, 1:], 0.5)
    np.testing.assert_allclose(speeds[:, 0], [5, 4], rtol=1e-4)
    early = bump(0.2013)
    slope = jax.jvp(lambda wave: je.foot(T, wave), (early,), (-np.gradient(early, T),))[1]
    assert slope == pytest.approx(1, rel=0.01)


def test_the_pressure_ratio_is_of_means_and_the_ankle_brachial_index_of_the_higher_peaks():
    sine = np.sin(2 * np.pi * T / 0.8)
    arm, ankle = 100 + 20 * sine, np.stack([100 + 32 * sine, 56 + 4 * sine])
    np.testing.assert_allclose(je.pressure_ratio(arm, ankle), [1, 0.56])
    np.testing.assert_allclose(je.ankle_brachial_index(ankle, arm), [1.1, 0.5])
    both = je.ankle_brachial_index(ankle, arm - 30, other_ankle=arm - 30, other_brachial=arm)
    np.testing.assert_allclose(both, [1.1, 0.75])


def test_pressures_and_separation():
    assert je.pressures(100 + 20 * np.sin(2 * np.pi * T / 0.8)) == pytest.approx((120, 80, 100, 40))
    forward, backward = bump(0.2), 0.3 * bump(0.35)
    found = je.separate_waves(forward + backward, (forward - backward) / 7e7, 7e7)
    np.testing.assert_allclose(found, [forward, backward], atol=1e-12)


def test_bad_beats_are_refused():
    with pytest.raises(ValueError, match="even steps"):
        je.foot(T**2, bump(0.2))
    with pytest.raises(ValueError, match="a time for each"):
        je.foot(T[1:], bump(0.2))


@pytest.mark.parametrize("name", ["gaddum_TestData01_Doppler", "gaddum_TestData03_Pressure"])
def test_measured_beats_agree_on_the_transit_time(name, artery_data):
    t, *waves = np.loadtxt(artery_data / "measured" / f"{name}.csv", delimiter=",", skiprows=1).T
    peaks = find_peaks(waves[0], prominence=np.ptp(waves[0]) / 2)[0]
    count = int(np.median(np.diff(peaks)))
    beats = [slice(peak - count // 2, peak + count // 2) for peak in peaks[1:-1]]
    delays = [je.transit_time(t[b], waves[0][b], waves[1][b], smoothing=0.01) for b in beats]
    assert len(delays) >= 2 and min(delays) > 0 and np.ptp(delays) < 0.5 * np.mean(delays)
