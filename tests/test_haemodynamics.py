"""Wave intensity, wall shear stress and the photoplethysmogram, against analytic solutions."""

import jax
import numpy as np
import pytest
from scipy.special import jve

import jaxeit as je

T = np.arange(400) / 500
RATE = 2 * np.pi / 0.8
VISCOSITY, DENSITY = 3.5e-3, 1060.0


def test_intensity_of_two_waves_that_cross():
    speeds = np.array([5.0, 9.0])
    impedance = DENSITY * speeds[:, None]
    ahead, back = 2000 * np.sin(RATE * T), 700 * np.sin(2 * RATE * T + 1)
    velocity = 0.2 + (ahead - back) / impedance
    found = je.wave_intensity(T, 1e4 + ahead + back, velocity, speeds, DENSITY)
    forward = (2000 * RATE * np.cos(RATE * T)) ** 2 / impedance
    backward = -((1400 * RATE * np.cos(2 * RATE * T + 1)) ** 2) / impedance
    np.testing.assert_allclose(found, [forward + backward, forward, backward], rtol=2e-3, atol=30)


@pytest.mark.parametrize("womersley", [0.01, 1, 4, 15, 60, 300])
def test_shear_balances_the_pressure_gradient_in_womersley_flow(womersley):
    radius = womersley * (VISCOSITY / DENSITY / RATE) ** 0.5
    z, area, gradient = 1j**1.5 * womersley, np.pi * radius**2, 900 * np.exp(1j * RATE * T)
    velocity = gradient / (1j * RATE * DENSITY) * (1 - 2 * jve(1, z) / (z * jve(0, z)))
    expected = radius / 2 * (gradient - 1j * RATE * DENSITY * velocity).real
    found = je.wall_shear_stress(T, area * velocity.real, area, VISCOSITY, DENSITY)
    np.testing.assert_allclose(found.stress, expected, atol=1e-5 * expected.max())
    assert found.time_averaged == pytest.approx(2 / np.pi * expected.max(), rel=1e-4)
    assert found.oscillatory_index == pytest.approx(0.5)


def test_steady_shear_is_poiseuilles_and_still_blood_has_none():
    flows = np.outer([5e-6, -5e-6, 0], np.ones(400))
    found = je.wall_shear_stress(T, flows, np.pi * 0.003**2, VISCOSITY, DENSITY)
    np.testing.assert_allclose(found.stress, 4 * VISCOSITY * flows / (np.pi * 0.003**3))
    np.testing.assert_allclose(found.oscillatory_index, 0, atol=1e-12)


def test_the_oscillatory_index_of_a_fixed_profile():
    flow = np.pi * 1e-6 * (1 + 2 * np.sin(RATE * T))
    found = je.wall_shear_stress(T, flow, np.pi * 1e-4, VISCOSITY, DENSITY, profile=9)
    size = 1 / 3 + 2 * 3**0.5 / np.pi  # the mean of |1 + 2 sin|
    assert found[1:] == pytest.approx((11 * VISCOSITY * size, (1 - 1 / size) / 2), rel=1e-4)


def windkessel(compliance):
    """The pressure, the flow and the volume held, with three elements that drain to 4 kPa."""
    held = 8000 + 1500 * np.sin(RATE * T) + 600 * np.cos(2 * RATE * T)
    filling = compliance * RATE * (1500 * np.cos(RATE * T) - 1200 * np.sin(2 * RATE * T))
    flow = held / 3e9 + filling
    return 4000 + held + 1e9 * flow, flow, (held - held.min()) / np.ptp(held)


def test_the_photoplethysmogram_is_the_volume_in_a_windkessel():
    pressure, flow, volume = windkessel(2e-11)
    found = je.photoplethysmogram(T, pressure, np.stack([flow, -flow]), 4000)
    np.testing.assert_allclose(found, [volume, volume], atol=1e-9)
    assert np.isnan(je.photoplethysmogram(T, *windkessel(0)[:2], 4000)).all()


def test_bad_blood_is_refused():
    with pytest.raises(ValueError, match="viscosity must be finite and positive"):
        je.wall_shear_stress(T, T, 1e-4, 0, DENSITY)
    with pytest.raises(ValueError, match="density must be finite and positive"):
        je.wave_intensity(T, T, T, 5, -1)


@pytest.mark.slow
def test_gradients_match_differences():
    pressure, flow, _ = windkessel(4e-10)

    def measures(x):
        t, area = T * x[0], 3e-5 * x[1]
        shear = je.wall_shear_stress(t, flow, area, VISCOSITY * x[2], DENSITY)
        intensity = je.wave_intensity(t, pressure, flow / area, 6 * x[2], DENSITY)
        light = je.photoplethysmogram(t, pressure, flow, 4000 * x[1])
        return [*shear[1:], intensity.backward.mean(), light[150]]

    x = np.array([1.0, 1.1, 0.9])
    differences = [np.subtract(measures(x + h), measures(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    slopes = jax.jit(jax.jacrev(measures))(x)
    np.testing.assert_allclose(slopes, np.transpose(differences), rtol=1e-4, atol=1e-8)


@pytest.mark.slow
def test_a_simulated_tube():
    outlet = je.Windkessel(2.5e8, 1.9e9, 1.8e-10, 4000)
    sizes = {"length": 0.2, "radius": 0.003, "modulus": 7e5, "reference_pressure": 1.2e4}
    tube = je.Vessel("v", 0, 1, inlet=je.HalfSine(4e-6), outlet=outlet, profile=9, **sizes)
    network = je.build_network([tube], density=DENSITY, viscosity=VISCOSITY)
    beat = je.Arteries(network, sites=[("v", 0), "v", ("v", 1)])(network)
    t, pressure, flow = np.asarray(beat.t), np.asarray(beat.pressure), np.asarray(beat.flow)
    np.testing.assert_allclose(np.pi * beat.diameter**2 / 4, beat.area)

    # The solver's profile gives the friction that makes its mean total pressure fall.
    shear = je.wall_shear_stress(t, flow, beat.area, VISCOSITY, DENSITY, profile=9)
    total = (pressure + DENSITY * beat.velocity**2 / 2).mean(axis=1)
    friction = 0.2 * (4 * shear.stress / beat.diameter).mean(axis=1) @ np.array([1, 4, 1]) / 6
    assert float(total[0] - total[2]) == pytest.approx(float(friction), rel=0.02)

    # At the outlet the light follows the Windkessel; upstream, the tube's volume too.
    held = pressure[2] - 2.5e8 * flow[2]
    light = je.photoplethysmogram(t, pressure, flow, 4000)
    np.testing.assert_allclose(light[2], (held - held.min()) / np.ptp(held), atol=5e-3)
    volume = 1.8e-10 * held + 0.2 * np.array([1, 4, 1]) / 6 @ beat.area
    np.testing.assert_allclose(light[0], (volume - volume.min()) / np.ptp(volume), atol=0.05)
