"""The augmentation index, on waves built with a known one and on other people's waves."""

import jax
import numpy as np
import pytest
from scipy.signal import find_peaks

import jaxeit as je
from experiments import augmentation
from experiments.augmentation import built_wave

T = np.arange(400) / 500


def gaussians(reflected, delay=0.13):
    """A forward, a reflected and a dicrotic wave."""
    parts = (1, 0.15, 0.04), (reflected, 0.15 + delay, 0.05), (0.2, 0.48, 0.07)
    return sum(size * np.exp(-(((T - at) / width) ** 2) / 2) for size, at, width in parts)


@pytest.mark.parametrize("index", [-0.26, 0.06, 0.3], ids=["type C", "type B", "type A"])
@pytest.mark.parametrize(("dip", "error"), [(0.7, 0.015), (1, 0.015), (None, 0.04)])
def test_built_waves_at_any_rate_and_start(index, dip, error):
    for heart_rate, sampling in (40, 100), (70, 1000), (100, 125), (150, 100), (150, 500):
        t, wave = built_wave(index, heart_rate, sampling, dip=dip)
        starts = np.stack([np.roll(wave, shift) for shift in range(0, len(t), len(t) // 7)])
        np.testing.assert_allclose(je.augmentation_index(t + 3, starts), index, atol=error)


def test_a_flow_changes_nothing_and_noise_little():
    t, wave = built_wave(-0.26)
    flow = np.sin(np.pi * t / 0.3).clip(0) * (t < 0.3)
    assert je.augmentation_index(t, wave, flow) == je.augmentation_index(t, wave)
    noisy = np.random.default_rng(0).normal(wave, 0.8, (50, len(t)))
    np.testing.assert_allclose(je.augmentation_index(t, noisy), -0.26, atol=0.03)


@pytest.mark.parametrize("reflected", [0.5, 0.74, 1, 1.4])
def test_the_points_are_the_systolic_peaks_and_not_the_dicrotic_one(reflected):
    wave = gaussians(reflected)
    first, second, dicrotic = find_peaks(wave)[0]
    points = je.systolic_points(T, wave)
    assert points[:3] == pytest.approx((wave[first], wave[second], np.ptp(wave)), abs=3e-3)
    assert points[3:5] == pytest.approx(T[[first, second]], abs=3e-3)
    assert T[second] + 0.05 < points.notch_time < T[dicrotic]


@pytest.mark.parametrize(("reflected", "sign"), [(1.5, 1), (0.6, -1)])
def test_a_shoulder_is_at_a_zero_of_the_fourth_derivative(reflected, sign):
    wave = gaussians(reflected, 0.1)
    third = np.gradient(np.gradient(np.gradient(wave)))
    shoulder = np.where((T > 0.15) & (T < 0.25), sign * third, -1).argmax()
    expected = sign * (wave.max() - wave[shoulder]) / np.ptp(wave)
    assert je.augmentation_index(T, wave) == pytest.approx(expected, abs=0.02)


def test_the_index_rises_without_a_jump_as_the_reflection_grows():
    waves = gaussians(np.linspace(0.3, 2, 300)[:, None], 0.11)
    steps = np.diff(je.augmentation_index(T, waves))
    assert steps.min() > 0 and steps.max() < 0.01


def test_a_flat_or_failed_wave_has_no_index_and_spoils_no_other():
    waves = np.stack([np.full(400, 7.0), np.zeros(400), np.full(400, np.nan), gaussians(0.74)])
    found = je.augmentation_index(T, waves)
    assert np.isnan(found[:3]).all() and found[3] == pytest.approx(-0.26, abs=0.02)


@pytest.mark.slow
def test_batched_gradients_match_differences():
    def index(x):
        return je.augmentation_index(T * x[1], 80 + gaussians(x[0], 0.09))

    points = np.array([[0.6, 1.0], [1.5, 1.1]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(index)))(points)
    np.testing.assert_allclose(values, [index(x) for x in points], atol=1e-12)
    differences = [[(index(x + h) - index(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)] for x in points]
    np.testing.assert_allclose(slopes, differences, rtol=1e-4, atol=1e-8)


@pytest.mark.slow
def test_the_database_ages_and_every_wave_has_an_index(artery_data):
    ages, beats = augmentation.subjects(artery_data)
    found = np.array([je.augmentation_index(*beat) for beat in beats])
    assert (np.diff(found[:6, :2], axis=0) > 0.02).all() and (found[:6, 2] < found[:6, 1]).all()
    assert np.corrcoef(ages, found[:, 1])[0, 1] > 0.7
    notches = [je.systolic_points(t, waves[0]).notch_time for t, waves in beats]
    truth = np.genfromtxt(artery_data / "pwdb" / "truth.csv", delimiter=",", names=True)
    np.testing.assert_allclose(notches, truth["lvet_s"], atol=0.02)
    others = [beat for line in augmentation.arterial_lines(artery_data) for beat in line]
    others += augmentation.reference_waves(artery_data)
    everything = np.hstack([found.ravel(), *(je.augmentation_index(*beat) for beat in others)])
    assert len(everything) > 900 and (abs(everything) < 1).all()


def test_a_round_first_peak_is_p1(artery_data):
    table = np.genfromtxt(artery_data / "reference" / "adan56.csv", delimiter=",", names=True)
    t, wave = table["t_s"], table["aortic_arch_I_P_Pa"]
    first, second = wave[find_peaks(wave, prominence=0.01 * np.ptp(wave))[0][:2]]
    assert je.augmentation_index(t, wave) == pytest.approx(
        (second - first) / np.ptp(wave), abs=5e-3
    )
