"""Waves that steepen on their way grow harmonics that a grid planned for small waves may miss."""

import warnings
from collections.abc import Callable

import numpy as np

from jaxeit.arteries.network import Network
from jaxeit.arteries.wall import wall_at, wall_damping
from jaxeit.backend.arrays import Floats
from jaxeit.backend.progress import progress

HARMONICS = 256
DOUBLINGS = 4
STEEPEST = 20  # vessels that are looked at


def error_growth(
    network: Network, area: Floats, head: Floats, slowed: Floats, blur: float
) -> float:
    """Roughly, the factor by which the new harmonics raise the error of dispersion.

    Each wave is distorted as a simple wave would be, whose crest outruns its foot by 5/4 of its
    head over the wave speed's square. That acts on its way from an inlet, and for as long as it
    then echoes. Times are in beats.

    Args:
        area: (vessels,) the mean.
        head: (harmonics, positions, vessels) of small waves.
        slowed: its derivative by the share by which all waves are slowed.
    """
    wall, count = wall_at(network), max(HARMONICS, len(head))
    times, rates = np.arange(2 * count) / (2 * count), 2 * np.pi * np.arange(count + 1)[:, None]
    swing = head / wall.speed(area) ** 2
    sizes = np.linalg.norm(swing[1:], axis=0) + 1e-300
    transits = network.length / (wall.speed(area) * network.period)
    on_the_way = network.replace(length=transits * sizes.mean(axis=0))
    direct = on_the_way.distances([(label, 1.0) for label in network.labels]) / sizes.max(axis=0)
    lifetime = abs(slowed[1:]).sum(axis=(0, 1))
    lifetime /= (rates[: len(head)] * abs(head).sum(axis=1)).sum(axis=0) + 1e-300
    travel = direct + (lifetime - 1).clip(0)

    vessels = np.argsort(-travel * sizes.max(axis=0))[:STEEPEST]
    largest, travel = swing[:, sizes.argmax(axis=0)[vessels], vessels], travel[vessels]
    relaxation = wall_damping(network) / (np.sqrt(area) * wall.elastance(area) * network.period)
    waves = np.fft.irfft(largest * (rates[: len(swing)] > 0), 2 * count, axis=0, norm="forward")
    arrivals = times[:, None] - 1.25 * travel * waves
    steep = [np.interp(times, *pair, period=1) for pair in zip(arrivals.T, waves.T, strict=True)]
    before, after = (abs(np.fft.rfft(x, axis=0)) for x in (waves, np.transpose(steep)))
    after = before + (after - before) / (1 + rates**2 * relaxation[vessels] * travel / 2)
    lag = np.minimum(travel * rates**3 * blur**2 / 6, 1)
    return float(np.linalg.norm(after * lag) / np.linalg.norm(before * lag))


def sufficient_refinement(pressures: Callable[[int], Floats | None], accuracy: float) -> int:
    """Double a grid until its error, judged from the one before, is within the accuracy.

    Args:
        pressures: (..., sites, T) for a refinement; None if that grid would be too large.
    """
    factor, coarse, change, error = 1, None, np.nan, np.inf
    for _ in progress(range(DOUBLINGS), "Trying finer grids"):
        if (fine := pressures(2 * factor)) is None:
            break
        coarse = pressures(1) if coarse is None else coarse
        if np.isnan(fine).all():  # the call will say why
            return factor
        pulses = np.maximum(np.ptp(fine, axis=-1), 1e-2 * abs(fine).max(axis=-1))  # if steady
        pulses = np.maximum(pulses, pulses.max(axis=-1, keepdims=True) / 2)
        changes = np.nan_to_num(np.std(fine - coarse, axis=-1), nan=np.inf) / pulses
        earlier, change = change, np.nanmax(changes)
        if 4 / 3 * change <= accuracy:
            return factor
        # A doubling quarters the error of a smooth wave, and only halves that of a shock.
        gain = np.clip(earlier / change, 2, 4) if np.isfinite(earlier + change) else 2
        factor, coarse, error = 2 * factor, fine, change / (gain - 1)
        if error <= accuracy:
            return factor
    size = f"Their error is about {error:.1%} of the pulse pressure. " if error < 1 else ""
    warnings.warn(
        f"The waves are so steep that the grid may miss the accuracy. {size}Compare with "
        "refinement=2, or give the walls a viscosity, which smooths a shock.",
        stacklevel=3,
    )
    return factor
