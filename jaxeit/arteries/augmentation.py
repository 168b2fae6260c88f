"""The early and the late systolic pressure, P1 and P2, and the augmentation index.

The usual rules take the n-th zero of a derivative, which a wave may lack, and which jumps when a
ripple appears. Here each landmark is a mean of times, weighted by the same derivatives and by where
in systole it is expected. So a clear landmark is found where those rules find it, a faint one is
drawn towards its usual place, and the result is continuous in the wave.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeit.arteries.features import SmoothBeat, is_flat
from jaxeit.backend.arrays import Numbers, namespace

POINTS = 512  # to which a beat is resampled, from its onset
PHASES = np.arange(POINTS) / POINTS
EJECTION = 0.32  # seconds that it usually lasts in a beat of 1 s; it goes with the square root


class SystolicPoints(NamedTuple):
    """Pressures are in the unit of the wave, and times on its clock.

    Attributes:
        early, late: P1 and P2, each a peak or a shoulder. The higher is the systolic pressure.
        pulse: the systolic pressure less the diastolic.
        notch_time: the end of ejection.
    """

    early: Numbers
    late: Numbers
    pulse: Numbers
    early_time: Numbers
    late_time: Numbers
    notch_time: Numbers


def augmentation_index(
    t: ArrayLike, pressure: ArrayLike, flow: ArrayLike | None = None, *, smoothing: float = 0.015
) -> Numbers:
    """(P2 - P1) / PP, as a fraction, for one beat along the last axis. NaN for a flat wave.

    It is positive if the late systolic pressure is the higher (Murgo's types A and B), and negative
    if the early one is (type C, and most waves in the limbs). See `systolic_points`.

    Args:
        flow: has no effect, since the index is defined by the pressure alone.
    """
    points = systolic_points(t, pressure, smoothing=smoothing)
    return (points.late - points.early) / points.pulse


def systolic_points(
    t: ArrayLike, pressure: ArrayLike, *, smoothing: float = 0.015
) -> SystolicPoints:
    """P1, P2 and the dicrotic notch of one beat along the last axis. NaN for a flat wave.

    Where one is no peak, it is a shoulder, at a zero of the fourth derivative: the third is highest
    at the early shoulder, and lowest at the late one.

    Args:
        smoothing: the standard deviation of the derivatives' Gaussian filter, in seconds for a beat
            of 1 s. It goes with the square root of the period, as systole does.
    """
    beat = SmoothBeat(t, pressure, smoothing)
    xp, usual = beat.xp, EJECTION * beat.period**0.5
    spread = (beat.rates * smoothing) ** 2 * beat.period / 2
    # Heights need a lighter filter, with a flat pass band that leaves peaks as high as they are.
    heavy, light = xp.exp(-spread), (1 + spread / 4) * xp.exp(-spread / 4)
    with np.errstate(invalid="ignore"):  # NaN goes through, for a flat wave or a failed run
        onset = _onset(beat, light, usual)
        to_onset = xp.exp(1j * beat.rates * onset)
        wave = beat.filtered(to_onset * light, POINTS)
    since, pulse = beat.period * PHASES, xp.ptp(wave, axis=-1, keepdims=True)
    depth = (wave.max(axis=-1, keepdims=True) - wave) / pulse
    level, bend, jerk = (
        beat.filtered(to_onset * (1j * beat.rates * usual) ** order * heavy, POINTS) / pulse
        for order in (0, 2, 3)
    )
    notch = usual * _notch(since / usual, depth, bend)
    split = notch * _split(since / notch, depth, level, jerk)
    early, early_time = _highest(since, wave, 0, split)
    late, late_time = _highest(since, wave, split, notch)
    times = (beat.t[..., :1] + (onset + x) % beat.period for x in (early_time, late_time, notch))
    return SystolicPoints(*(each[..., 0][()] for each in (early, late, pulse, *times)))


def _onset(beat: SmoothBeat, gain: Numbers, usual: Numbers) -> Numbers:
    """Seconds from the first sample to where the wave is low, steep, and amid its greatest rise.

    That is some 10 ms after its `foot`, which can jump, or take a steep late rise for the upstroke.
    """
    xp, across = beat.xp, 2j * beat.xp.sin(0.3 * usual * beat.rates)
    wave, slope, rise = (beat.filtered(gain * x, POINTS) for x in (1, 1j * beat.rates, across))
    pulse = xp.where(is_flat(wave), np.nan, xp.ptp(wave, axis=-1, keepdims=True))
    height = (wave - wave.min(axis=-1, keepdims=True)) / pulse
    weights = ((slope / pulse).clip(0) * (rise / pulse).clip(0) / xp.exp(4 * height)) ** 4
    sine, cosine = (_mean(part(2 * np.pi * PHASES), weights) for part in (np.sin, np.cos))
    return xp.arctan2(sine, cosine) / (2 * np.pi) * beat.period


def _notch(time: Numbers, depth: Numbers, bend: Numbers) -> Numbers:
    """The sharpest upward bend near the usual end of ejection, which is the unit of time.

    The dip between P1 and P2 may be as sharp, but the pressure stays higher after it.
    """
    xp = namespace(time, depth)
    fallen = _least_after(xp.where(time < 1.6, depth, 1))
    evidence = (bend.clip(0) + 0.5) * xp.exp(2 * fallen)
    return _mean(time, (evidence * _window(time, 0.55, 0.95, 1.1, 1.7)) ** 4)


def _split(time: Numbers, depth: Numbers, level: Numbers, jerk: Numbers) -> Numbers:
    """The time that parts early from late systole, as a share of ejection.

    It is the early shoulder if the wave peaks late, and the late shoulder if it peaks early.
    """
    xp = namespace(time, depth)
    # A dip between two peaks settles where the first one ends, however round that is.
    systolic = _ramp(time, 0.9, 1.1) - level
    sides = xp.minimum.accumulate(systolic, axis=-1), _least_after(systolic)
    dip = (systolic - xp.maximum(*sides)) * _window(time, 0.2, 0.35, 0.62, 0.8)
    usual = 30 * _window(time, 0.1, 0.26, 0.26, 0.44)  # about when the heart's outflow peaks
    first = (jerk.clip(0) * _window(time, 0.1, 0.26, 0.3, 0.68) + usual + 5000 * dip) ** 3
    second = (((-jerk).clip(0) + 15) * _window(time, 0.35, 0.68, 0.72, 0.98)) ** 3
    early, late = _mean(time, first), _mean(time, second)
    peak = _mean(time, xp.exp(-depth.clip(0, 0.5) / 0.01) * _window(time, -1, 0, 0.9, 1.1))
    # A peak in mid-systole belongs with the shoulder that is nearer to it in height, and
    # one that follows a dip is the second.
    lateness = peak + 0.2 * _mean(depth, first) - 0.3 * _mean(depth, second)
    lateness += 8 * (dip * _ramp(peak - time, 0, 0.1)).max(axis=-1, keepdims=True)
    return late + (early - late) * _ramp(lateness, 0.41, 0.55)


def _highest(
    since: Numbers, wave: Numbers, first: Numbers, last: Numbers
) -> tuple[Numbers, Numbers]:
    """The highest value between two times, which may lie between samples; and when it is."""
    xp, times = namespace(since, wave), since.clip(first, last)
    place = times / since[..., 1:2]
    index = xp.nan_to_num(place).astype(int).clip(0, POINTS - 2)
    before, after = (xp.take_along_axis(wave, index + shift, -1) for shift in (0, 1))
    values = before + (place - index) * (after - before)
    best = values.argmax(axis=-1)[..., None]
    return xp.take_along_axis(values, best, -1), xp.take_along_axis(times, best, -1)


def _least_after(values: Numbers) -> Numbers:
    return namespace(values).minimum.accumulate(values[..., ::-1], axis=-1)[..., ::-1]


def _mean(values: Numbers, weights: Numbers) -> Numbers:
    return (values * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)


def _window(time: Numbers, opens: float, full: float, wanes: float, shut: float) -> Numbers:
    return _ramp(time, opens, full) * _ramp(time, shut, wanes)


def _ramp(x: Numbers, zero: float, one: float) -> Numbers:
    """A smooth step from 0 to 1."""
    share = ((x - zero) / (one - zero)).clip(0, 1)
    return share**2 * (3 - 2 * share)
