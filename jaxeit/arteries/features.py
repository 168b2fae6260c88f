"""What clinicians read from a waveform.

Each function takes one beat along the last axis, evenly sampled and without the closing sample,
which may start anywhere in the beat. Other axes broadcast, so `t` is (T,) or, for a batch of
(sites, T) waves, (samples, 1, T). They work on measured beats, and inside `jit` and `grad`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeit.backend.arrays import Numbers, as_numbers, is_traced, namespace, require_positive

#: Pascals in a millimetre of mercury.
MMHG = 133.322387415


class Pressures(NamedTuple):
    """In the unit of the wave."""

    systolic: Numbers
    diastolic: Numbers
    mean: Numbers
    pulse: Numbers


def pressures(pressure: ArrayLike) -> Pressures:
    """The highest, the lowest, the mean over time, and the highest less the lowest."""
    pressure = as_numbers(pressure, "pressure")
    high, low = pressure.max(axis=-1), pressure.min(axis=-1)
    return Pressures(high, low, pressure.mean(axis=-1), high - low)


def foot(
    t: ArrayLike, wave: ArrayLike, *, smoothing: float = 0.004, first_rise: bool = True
) -> Numbers:
    """When the upstroke begins, in seconds, by intersecting tangents. NaN for a flat wave.

    The tangent to the upstroke meets the level of the lowest point in the fifth of a beat before
    the steepest rise. The wave may be of pressure, flow or velocity.

    Args:
        smoothing: a Gaussian filter's standard deviation in seconds. Noisy waves need about 0.01.
        first_rise: take the tangent where the slope first peaks, at 40% of the steepest or more.
            Otherwise it is taken at the steepest, which in the arm may be an early reflection.
    """
    beat = SmoothBeat(t, wave, smoothing)
    xp, level = beat.xp, beat.derivative(0)
    slope = beat.derivative(1)
    steepest = slope.argmax(axis=-1)[..., None]
    earlier = (steepest - np.arange(beat.count)) % beat.count
    trough = xp.where(earlier <= beat.count / 5, level, np.inf).argmin(axis=-1)[..., None]
    lowest = beat.at(level, trough)
    if first_rise:
        is_peak = (slope >= xp.roll(slope, -1, -1)) & (slope >= 0.4 * beat.at(slope, steepest))
        is_peak &= earlier <= beat.at(earlier, trough)
        steepest = xp.where(is_peak, earlier, -1).argmax(axis=-1)[..., None]
    # The steepest point lies between samples: take the peak of a parabola through three slopes.
    early, middle, late = (beat.at(slope, steepest + shift) for shift in (-1, 0, 1))
    offset = (early - late) / (2 * xp.minimum(early - 2 * middle + late, -1e-30))
    peak = middle + (late - early) * offset / 4
    rise = beat.at(level, steepest) + (middle + 2 * peak) / 3 * offset * beat.step - lowest
    time = (steepest + offset) * beat.step - rise / xp.where(is_flat(level), np.nan, peak)
    return (beat.t[..., :1] + time % beat.period)[..., 0]


def transit_time(
    t: ArrayLike, first: ArrayLike, second: ArrayLike, *, smoothing: float = 0.004
) -> Numbers:
    """Seconds from the first wave's foot to the second's, within half a beat either way."""
    period = SmoothBeat(t, first).period[..., 0]
    delay = foot(t, second, smoothing=smoothing) - foot(t, first, smoothing=smoothing)
    return (delay + period / 2) % period - period / 2


def pulse_wave_velocity(
    t: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    distance: Numbers,
    *,
    smoothing: float = 0.004,
) -> Numbers:
    """Foot to foot, in m/s.

    Args:
        distance: how many metres farther from the heart the second site is than the first; see
            `Network.distances`.
    """
    return distance / transit_time(t, first, second, smoothing=smoothing)


def pressure_ratio(proximal: ArrayLike, distal: ArrayLike) -> Numbers:
    """The mean pressure beyond a lesion over that before it.

    At the highest flow that the bed allows, it is the fractional flow reserve.
    """
    return pressures(distal).mean / pressures(proximal).mean


def ankle_brachial_index(
    ankle: ArrayLike,
    brachial: ArrayLike,
    *,
    other_ankle: ArrayLike | None = None,
    other_brachial: ArrayLike | None = None,
) -> Numbers:
    """The systolic pressure at one ankle over that in the arm, of a person who is lying down.

    Args:
        other_ankle, other_brachial: the same ankle's second artery, and the other arm. As in the
            clinic, the higher of each pair counts.
    """
    maximum = namespace(ankle, brachial, other_ankle, other_brachial).maximum
    leg, arm = (
        maximum(pressures(wave).systolic, pressures(wave if other is None else other).systolic)
        for wave, other in ((ankle, other_ankle), (brachial, other_brachial))
    )
    return leg / arm


def separate_waves(
    pressure: ArrayLike, flow: ArrayLike, impedance: ArrayLike
) -> tuple[Numbers, Numbers]:
    """The forward and the backward pressure, (P ± Z Q) / 2, which add up to the pressure.

    Args:
        impedance: one for each wave, such as `Waveforms.impedance`. For a velocity in place of
            the flow, give the density times the wave speed.
    """
    pressure, flow = as_numbers(pressure, "pressure"), as_numbers(flow, "flow")
    carried = as_numbers(impedance, "impedance")[..., None] * flow
    return (pressure + carried) / 2, (pressure - carried) / 2


def is_flat(wave: Numbers) -> Numbers:
    """(..., 1) whether the wave has no pulse, but for rounding."""
    pulse = namespace(wave).ptp(wave, axis=-1, keepdims=True)
    return pulse <= 1e-9 * abs(wave).max(axis=-1, keepdims=True)


class SmoothBeat:
    """A periodic wave under a Gaussian filter."""

    def __init__(self, t: ArrayLike, wave: ArrayLike, smoothing: float = 0.004) -> None:
        self.t, self.wave = as_numbers(t, "times"), as_numbers(wave, "wave")
        if self.t.shape[-1:] != self.wave.shape[-1:] or self.t.shape[-1:] < (8,):
            raise ValueError(
                f"A beat needs 8 samples or more on its last axis, and a time for each. The wave "
                f"has the shape {self.wave.shape}, and the times {self.t.shape}."
            )
        if self.t.ndim not in (1, self.wave.ndim):
            raise ValueError("For a batch, give the times an axis for the sites: `t[:, None]`.")
        require_positive(smoothing=smoothing)
        self.xp, self.count, self.smoothing = namespace(t, wave), self.t.shape[-1], smoothing
        self.step = (self.t[..., -1:] - self.t[..., :1]) / (self.count - 1)
        self.period = self.count * self.step
        if not is_traced(t) and not (abs(np.diff(self.t) - self.step) < 0.25 * self.step).all():
            raise ValueError("The times must rise in even steps. Resample the beat first.")
        #: Of the harmonics, in radians a second.
        self.rates = 2 * np.pi * np.arange(self.count // 2 + 1) / self.period

    def derivative(self, order: int) -> Numbers:
        """By time, at the samples. A filter narrower than they are would ring at corners."""
        width = self.xp.maximum(self.smoothing, 0.8 * self.step)
        gain = 1j**order * self.rates**order * self.xp.exp(-((self.rates * width) ** 2) / 2)
        return self.filtered(gain)

    def filtered(self, gain: Numbers, count: int | None = None) -> Numbers:
        """The wave with each harmonic times a gain, at so many even times."""
        fft = namespace(self.wave, gain).fft
        series = fft.rfft(self.wave, norm="forward") * gain
        return fft.irfft(series, count or self.count, norm="forward")

    def at(self, values: Numbers, index: Numbers) -> Numbers:
        return self.xp.take_along_axis(values, index % self.count, axis=-1)
