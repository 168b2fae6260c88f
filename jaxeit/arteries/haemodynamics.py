"""Waves derived from pressure and flow: wave intensity, wall shear stress, the photoplethysmogram.

Beats and batches are as in `features`. A property of the blood or the vessel is one number, or one
for each wave.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeit.arteries.features import SmoothBeat
from jaxeit.backend.arrays import Numbers, as_numbers, namespace, require_positive

TERMS = 24  # of the continued fraction, which is then good to 1e-5 at any Womersley number


class WaveIntensity(NamedTuple):
    """(..., T) in W/m²/s². `net` is `forward`, never negative, plus `backward`, never positive."""

    net: Numbers
    forward: Numbers
    backward: Numbers


class ShearStress(NamedTuple):
    """The drag of the blood on the wall.

    Attributes:
        stress: (..., T) pascals, positive in the direction of positive flow.
        time_averaged: the mean of its magnitude (TAWSS).
        oscillatory_index: (1 - |mean stress| / TAWSS) / 2 (OSI), which is 0 if the stress never
            reverses, and 0.5 if it has no mean.
    """

    stress: Numbers
    time_averaged: Numbers
    oscillatory_index: Numbers


def wave_intensity(
    t: ArrayLike,
    pressure: ArrayLike,
    velocity: ArrayLike,
    wave_speed: ArrayLike,
    density: ArrayLike,
    *,
    smoothing: float = 0.002,
) -> WaveIntensity:
    """dP/dt dU/dt, and its parts ±(dP/dt ± rho c dU/dt)² / (4 rho c), from SI units.

    These are rates, so they do not depend on the sampling. For Parker's dP dU in W/m², multiply by
    the square of the sampling interval.

    Args:
        wave_speed: c at the site, such as `Waveforms.wave_speed`.
        smoothing: a Gaussian filter's standard deviation in seconds. Noisy waves need about 0.01.
    """
    require_positive(density=density)
    impedance = _for_each(density, "density") * _for_each(wave_speed, "wave speed")
    push, acceleration = (SmoothBeat(t, x, smoothing).derivative(1) for x in (pressure, velocity))
    forward, backward = (
        sign * (push + sign * impedance * acceleration) ** 2 / (4 * impedance) for sign in (1, -1)
    )
    return WaveIntensity(push * acceleration, forward, backward)


def wall_shear_stress(
    t: ArrayLike,
    flow: ArrayLike,
    area: ArrayLike,
    viscosity: ArrayLike,
    density: ArrayLike,
    *,
    profile: ArrayLike | None = None,
) -> ShearStress:
    """From Womersley's velocity profile for each harmonic, in a straight tube. SI units.

    Args:
        area: (..., T), or one number.
        viscosity: dynamic, in Pa s.
        profile: an exponent, for the stress of that fixed profile: (profile + 2) mu U / r. It is
            the solver's own friction, and Poiseuille's for 2. It follows the flow without a lead,
            so it misses much of the peak and of the reversal in a large artery.
    """
    require_positive(viscosity=viscosity, density=density)
    xp = namespace(t, flow, area, viscosity, density, profile)
    flow, area = xp.broadcast_arrays(as_numbers(flow, "flow"), as_numbers(area, "area"))
    beat, radius = SmoothBeat(t, flow / area), xp.sqrt(area / np.pi)
    viscosity = _for_each(viscosity, "viscosity")
    if profile is None:
        inertia = _for_each(density, "density") * radius.mean(axis=-1, keepdims=True) ** 2
        gradient = beat.filtered(_wall_gradient(beat.rates * inertia / viscosity))
    else:
        gradient = (_for_each(profile, "profile") + 2) * beat.wave
    stress = viscosity * gradient / radius
    size = abs(stress).mean(axis=-1)
    return ShearStress(
        stress, size, (size - abs(stress.mean(axis=-1))) / xp.where(size == 0, 1, 2 * size)
    )


def photoplethysmogram(
    t: ArrayLike, pressure: ArrayLike, flow: ArrayLike, outlet_pressure: ArrayLike
) -> Numbers:
    """(..., T) the volume of blood beyond a site, scaled from 0 to 1, as by Charlton et al. 2019.

    It is the integral of the inflow less an outflow (P - outlet_pressure) / R, with the R that
    balances them over the beat. At a Windkessel, that is the volume which its compliance holds.
    The wave is NaN where nothing is stored, as at a plain resistor.

    Args:
        outlet_pressure: to which the beds beyond the site drain, in the unit of the pressure.
    """
    xp = namespace(t, pressure, flow, outlet_pressure)
    drive = as_numbers(pressure, "pressure") - _for_each(outlet_pressure, "outlet pressure")
    flow = SmoothBeat(t, flow).wave
    mean = flow.mean(axis=-1, keepdims=True)
    # In a loop the beds may lie against the vessel's direction.
    stored = (flow - mean * drive / drive.mean(axis=-1, keepdims=True)) * xp.where(mean < 0, -1, 1)
    beat = SmoothBeat(t, stored)
    volume = beat.filtered(1 / (1j * xp.maximum(beat.rates, beat.rates[..., 1:2])))
    swing = xp.ptp(volume, axis=-1, keepdims=True)
    is_empty = swing <= 1e-6 * beat.period * abs(flow).max(axis=-1, keepdims=True)
    return (volume - volume.min(axis=-1, keepdims=True)) / xp.where(is_empty, np.nan, swing)


def _wall_gradient(womersley_squared: Numbers) -> Numbers:
    """The shear rate at the wall over U / r: z J1(z) / J2(z), where z² = -i alpha².

    JAX has no Bessel function of a complex argument, so this is the ratio's continued fraction.
    """
    square, last = 1j * womersley_squared, TERMS + 2
    ratio = last - 0.5 + namespace(square).sqrt(square + last**2 - 0.25)
    with np.errstate(invalid="ignore"):  # a failed run's NaN goes through
        for order in range(last - 1, 1, -1):
            ratio = 2 * order + square / ratio
    return ratio


def _for_each(values: ArrayLike, name: str) -> Numbers:
    return as_numbers(values, name)[..., None]
