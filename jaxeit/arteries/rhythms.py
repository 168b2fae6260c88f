"""Irregular heart rhythms, as the intervals that `Arteries.transient` takes."""

import numpy as np

from jaxeit.backend.arrays import Floats, require_counts

SHORTEST = 0.28  # seconds: the atrioventricular node conducts no sooner
RATES = 30, 180


def atrial_fibrillation(
    beats: int, heart_rate: float = 80.0, *, variation: float = 0.24, seed: int = 0
) -> Floats:
    """(beats,) independent intervals in seconds, skewed to the long side, none under 0.28 s.

    They are a refractory time plus a gamma variate, whose tail is exponential as in recordings
    (Hennig et al. 2006, arXiv:cond-mat/0605295).

    Args:
        heart_rate: 60 over the expected interval.
        variation: the intervals' standard deviation over their mean.
    """
    period = _period(beats, heart_rate)
    if not 0 < variation <= 0.5:
        raise ValueError(f"The variation is a share, above 0 and up to 0.5, not {variation:g}.")
    wait, variance = period - max(SHORTEST, period / 2), (variation * period) ** 2
    waits = np.random.default_rng(seed).gamma(wait**2 / variance, variance / wait, beats)
    return period - wait + waits


def ectopic_beats(
    beats: int,
    heart_rate: float = 70.0,
    *,
    share: float = 0.1,
    coupling: float = 0.6,
    seed: int = 0,
) -> Floats:
    """(beats,) intervals in seconds of a regular rhythm with premature ventricular beats.

    A full compensatory pause follows each, so the two intervals make two periods.

    Args:
        share: of the beats that are premature, on average. 0.5 is bigeminy.
        coupling: the interval before such a beat, as a share of the period; at least 0.28 s.
    """
    period = _period(beats, heart_rate)
    if not 0 <= share <= 0.5:
        raise ValueError(f"The share of premature beats must be 0 to 0.5, not {share:g}.")
    if not 0 < coupling < 1:
        raise ValueError(f"The coupling is a share of the period, below 1, not {coupling:g}.")
    short = max(coupling * period, SHORTEST)
    premature = np.random.default_rng(seed).random(beats) < share / (1 - share)
    runs = [(short, 2 * period - short) if each else (period,) for each in premature]
    return np.concatenate(runs)[:beats]


def _period(beats: int, heart_rate: float) -> float:
    require_counts(beats=beats)
    if not RATES[0] <= heart_rate <= RATES[1]:
        raise ValueError(
            "The heart rate must be {} to {} beats a minute, not {:g}.".format(*RATES, heart_rate)
        )
    return 60 / heart_rate
