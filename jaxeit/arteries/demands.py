"""What one set of parameters asks of a grid, from the linear solution. Time is measured in beats.

With a cell that a wave crosses in `transit` and a time `step`, MacCormack's scheme slows a harmonic
of angular frequency w by the share w² (transit² - step²) / 6. The root of that difference is called
the blur. The linear solution shows how much of it the accuracy allows.
"""

from typing import NamedTuple

import numpy as np

from jaxeit.arteries.circuit import ArterialCircuit
from jaxeit.arteries.expansions import jet_loss
from jaxeit.arteries.losses import Blood
from jaxeit.arteries.network import Network
from jaxeit.arteries.small_waves import POSITIONS, small_waves
from jaxeit.arteries.steepening import error_growth
from jaxeit.arteries.wall import datum, wall_at
from jaxeit.backend.arrays import Floats

PULSE_MARGIN = 1.25  # for what the linear estimate of the pulse misses
NUDGE = 1e-7  # a share by which waves are slowed, for a derivative
MAX_HARMONICS = 1024


class Demand(NamedTuple):
    """Speeds are in vessel lengths a beat.

    Attributes:
        steepening: roughly, the factor by which steepening would raise the error.
    """

    blur: float
    fastest: Floats
    typical: Floats
    at_rest: Floats
    steepening: float


def demand_of(diseased: Network, accuracy: float) -> Demand:
    circuit = ArterialCircuit.of(diseased, 4 * MAX_HARMONICS)
    network, spectra = circuit.plain, _spectra(circuit, accuracy)
    middle = wall_at(network)
    area, added = middle.rest_area, _loss_resistance(diseased, circuit, spectra)
    for _ in range(2):
        mean = small_waves(circuit, spectra[:1], area, added=added)
        area = middle.plausible_area(mean.head[0, 1].real)
    waves = small_waves(circuit, spectra, area, added=added)

    def in_time(harmonics: Floats) -> Floats:
        return np.fft.irfft(harmonics, 4 * len(spectra), axis=0, norm="forward")

    wall, heads = wall_at(network, positions=POSITIONS), in_time(waves.head)
    areas = wall.plausible_area(heads + (PULSE_MARGIN - 1) * (heads - waves.head[0].real))
    speeds = wall.speed(areas)
    # From rest, the blood also surges by any step in pressure that it meets at the start, and
    # by as much again where that is reflected.
    pressed = [divmod(x.end, len(area)) for x in circuit.drives if not x.is_flow]
    jumps = [abs(heads[:, 2 * is_end, vessel]).max() for is_end, vessel in pressed]
    surge = 2 * max([*jumps, np.ptp(datum(network, positions=POSITIONS))]) / speeds
    speeds += np.minimum(PULSE_MARGIN * (abs(in_time(waves.flow)) / areas + surge), speeds)
    per_beat = network.period / network.length
    fastest, typical = speeds.max(axis=(0, 1)) * per_beat, middle.speed(area) * per_beat

    # Errors are shares of the local pulse, or of half the largest where little of it arrives.
    pulses = np.ptp(heads[:, 1], axis=0)
    pulses = np.maximum(pulses, np.ptp(heads, axis=0).max() / 2)
    blur, steepening = 0.05 * np.sqrt(accuracy), 0.0
    if pulses.max() > 1e-9 * abs(heads).max():
        slowed = (small_waves(circuit, spectra, area, NUDGE, added).head - waves.head) / NUDGE
        head, per_delay = waves.head[:, 1], slowed[:, 1]
        rates = 2 * np.pi * np.arange(len(spectra))[:, None]
        delays = rates**2 / 6
        for _ in range(20):
            errors = per_delay * delays * blur**2
            errors *= np.minimum(1, 2**0.5 * abs(head) / (abs(errors) + 1e-300))  # out of phase
            errors = in_time(errors) / pulses
            worst = max(errors.std(axis=0).max(), abs(errors).max() / 8)
            if worst <= accuracy:
                break
            blur *= 0.99 * np.sqrt(accuracy / worst)
        steepening = error_growth(network, area, waves.head, slowed, blur)
    return Demand(blur, fastest, typical, middle.speed(middle.rest_area) * per_beat, steepening)


def _loss_resistance(network: Network, circuit: ArterialCircuit, spectra: Floats) -> Floats:
    """(vessels,) the resistances that lose about as much as the losses do at the peak flow."""
    added, area = np.zeros(len(network.topology)), wall_at(circuit.plain).rest_area
    jets, blood = jet_loss(network), Blood(network.density, network.viscosity)
    for turn in range(5 if jets.any() or network.losses else 0):
        flows = small_waves(circuit, spectra[:8], area, added=added).flow[:, 1]
        peak = abs(np.fft.irfft(flows, 32, axis=0, norm="forward")).max(axis=0) + 1e-12
        found = jets * peak
        for each in network.losses:
            drop = each.loss.pressure_drop(peak[each.vessel], area[each.vessel], blood)
            found[each.vessel] += abs(drop) / (peak[each.vessel] * blood.density)
        added = np.sqrt(added * found) if turn else found
    return added


def _spectra(circuit: ArterialCircuit, accuracy: float) -> Floats:
    """(harmonics, drives) up to where the rest is a small part of the error allowed."""
    signals = np.stack([each.wave for each in circuit.drives], axis=1)
    spectra = np.fft.rfft(signals, axis=0, norm="forward")[:MAX_HARMONICS]
    rest = np.sqrt(2 * np.cumsum(abs(spectra[::-1]) ** 2, axis=0)[::-1])
    matters = rest > accuracy / 4 * np.ptp(signals, axis=0) + 1e-9 * abs(spectra[0])
    return spectra[: max(8, matters.any(axis=1).sum())]
