"""Choose the cells and the time step from an accuracy, and the parameters a model must serve.

Time is measured in beats here, since a model takes the same number of steps at any heart rate.
With a cell that a wave crosses in `transit` and a time `step`, MacCormack's scheme slows a harmonic
of angular frequency w by the share w² (transit² - step²) / 6. The root of that difference is called
the blur. The linear solution shows how much of it the accuracy allows. The box scheme errs by half
as much, and is stable on either side of `transit = step`.
"""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from jaxeit.arteries.circuit import Circuit
from jaxeit.arteries.expansions import jet_loss, widening
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.inlets import Inlet
from jaxeit.arteries.losses import Blood
from jaxeit.arteries.network import Network
from jaxeit.arteries.small_waves import POSITIONS, small_waves
from jaxeit.arteries.variations import Lesion
from jaxeit.arteries.wall import datum, friction, wall_at
from jaxeit.backend.arrays import Floats

Range = tuple[float, float]

COURANT = 0.98  # at the fastest wave that the ranges allow
PULSE_MARGIN = 1.25  # for what the linear estimate of the pulse misses
WIDENING = 1.15  # a ratio of areas, from which an expansion's loss is computed
BOX_MARGIN = 0.4  # for the box scheme's other errors, and for waves that change their own speed
#: The time of a step, in explicit cells: for a vessel's ends, for an implicit cell, and for any.
ENDS_COST, IMPLICIT_COST, SYSTEM_COST = 10, 8, 200
MAX_HARMONICS = 1024
MAX_CELL_STEPS = 10**9
MAX_RECORDED = 5 * 10**7


class Demand(NamedTuple):
    """What one set of parameters asks of a grid. Speeds are in vessel lengths a beat."""

    blur: float
    fastest: Floats
    typical: Floats


def plan(
    network: Network,
    accuracy: float,
    extremes: Sequence[Network],
    sites: Sequence[tuple[int, float]],
    samples: int | None,
    refinement: int,
    implicit: bool,
) -> Grid:
    """The cheapest grid on which each of the extremes is stable and about as accurate as asked."""
    demands = healthy = [_demand(each, accuracy) for each in extremes]
    if network.lesions:  # they leave the step as it was
        healthy = [_demand(_without_lesions(each), accuracy) for each in extremes]
    is_implicit = implicit | (network.wall_viscosity > 0) | (widening(network) > WIDENING)
    is_implicit[with_parts(network)] = True

    # Tapers and friction need cells and steps of their own.
    plain, fineness = dataclasses.replace(network, variations=()), np.sqrt(accuracy)
    damping = friction(network) * extremes[0].period / wall_at(plain, positions=POSITIONS).rest_area
    damping = damping.max(axis=0)
    taper = abs(np.log(network.distal_radius / network.proximal_radius)) / (2 * fineness)
    viscous = damping / demands[0].typical > fineness
    fewest = np.maximum(np.ceil(taper), 1 + viscous)
    fewest_implicit = np.maximum(np.ceil(taper / 3), 1 + _is_doubled(network))
    fastest = np.max([demand.fastest for demand in demands], axis=0) / COURANT
    needs = np.maximum(fewest * fastest, damping / (4 * fineness))
    middling = np.prod([demand.typical ** (1 / len(demands)) for demand in demands], axis=0)

    def cells_for(steps: float) -> tuple[Floats, Floats]:
        """If explicit, and if implicit."""
        wanted = np.max([1 / (d.typical * np.hypot(d.blur, 1 / steps)) for d in demands], axis=0)
        explicit = np.clip(np.ceil(wanted), np.maximum(fewest, 2), np.floor(steps / fastest))
        return explicit, np.maximum(
            np.minimum(np.ceil(wanted), np.round(steps / middling)), fewest_implicit
        )

    def cost(steps: float) -> float:
        chosen, (explicit, boxes) = is_implicit | (needs > steps), cells_for(steps)
        each = ENDS_COST + np.where(chosen, IMPLICIT_COST * (boxes + 1), explicit)
        return steps * (each.sum() + SYSTEM_COST * chosen.any())

    wave_steps = _box_steps(healthy) if is_implicit.all() else _maccormack_steps(healthy)
    choices = np.append(wave_steps, np.unique(needs[~is_implicit & (needs > wave_steps)]))
    choices = choices[np.unique(np.linspace(0, len(choices) - 1, 30).astype(int))]
    if not network.lesions and cost(choices[-1]) < 1.3 * min(map(cost, choices)):
        choices = choices[-1:]  # for so little, a second kind of flux is not worth compiling
    steps = min(choices, key=cost)

    if samples is None:
        stride = int(steps / wave_steps)
        samples = 10 * int(np.ceil(steps / stride / 10))
    steps = samples * int(np.ceil(steps / samples))
    is_implicit |= needs > steps
    cells = np.where(is_implicit, *cells_for(steps)[::-1])
    uneven = {v: _faces(knots, cells[v], refinement) for v, knots in network.knots.items()}
    transit = max((1 / (each.typical * cells)).max() for each in demands) / refinement
    cells, steps = refinement * cells, refinement * steps
    cells[list(uneven)] = [len(faces) - 1 for faces in uneven.values()]

    if cells.sum() * steps > MAX_CELL_STEPS or len(sites) * steps > MAX_RECORDED:
        raise ValueError(
            f"A beat would take {steps:,} steps, on {cells.sum():,.0f} cells and {len(sites):,} "
            f"sites. The limits are {MAX_CELL_STEPS:.0e} steps times cells, and "
            f"{MAX_RECORDED:.0e} steps times sites. Ask for less accuracy, narrower ranges, or "
            "fewer sites or samples."
        )
    return Grid(
        topology=network.topology,
        inlet_is_flow=tuple(inlet.is_flow for inlet in network.inlets),
        cells=tuple(cells.astype(int).tolist()),
        implicit=tuple(np.flatnonzero(is_implicit).tolist()),
        uneven=tuple(sorted(uneven.items())),
        steps=steps,
        samples=samples,
        sites=tuple(sites),
        longest_transit=float(f"{2 * transit:.2g}"),
    )


def with_parts(network: Network) -> list[int]:
    """The vessels that have a variation, a loss or a wall law, and so need implicit fluxes."""
    placed = [each.vessel for each in (*network.variations, *network.losses)]
    laws = network.topology.laws if network.walls else ()
    return placed + [vessel for vessel, law in enumerate(laws) if law >= 0]


def _maccormack_steps(demands: Sequence[Demand]) -> float:
    """Each demand is met where the cells are as short as stability allows."""
    fastest, lengths = (
        np.max([x.fastest for x in demands], axis=0) / COURANT,
        1 / demands[0].typical,
    )
    spans = [np.average((fastest / x.typical) ** 2, weights=lengths) for x in demands]
    return max(np.sqrt(span - 1) / x.blur for span, x in zip(spans, demands, strict=True))


def _box_steps(demands: Sequence[Demand]) -> float:
    """Each demand is met where a wave of middling speed crosses a cell in a step."""
    middling = np.prod([x.typical ** (1 / len(demands)) for x in demands], axis=0)
    spans = [
        np.average(abs((middling / x.typical) ** 2 - 1), weights=1 / middling) for x in demands
    ]
    return max(np.sqrt((s + BOX_MARGIN) / 2) / x.blur for s, x in zip(spans, demands, strict=True))


def _without_lesions(network: Network) -> Network:
    kept = [each for each in network.variations if not isinstance(each, Lesion)]
    return network.replace(variations=kept)


def _is_doubled(network: Network) -> np.ndarray:
    """(vessels,) whether another joins the same two nodes. One cell would make them one link."""
    pairs = np.sort(network.topology.ends, axis=0)
    _, pair, counts = np.unique(pairs, axis=1, return_inverse=True, return_counts=True)
    return counts[pair.ravel()] > 1


def _faces(knots: Floats, count: float, refinement: int) -> tuple[float, ...]:
    """Positions that hold the knots, for about so many cells and no fewer."""
    pieces = refinement * np.ceil(np.diff(knots) * count).astype(int)
    parts = (np.linspace(*pair, n + 1)[1:] for pair, n in zip(pairwise(knots), pieces, strict=True))
    return (0.0, *np.concatenate(list(parts)).tolist())


def corners(
    network: Network, stiffness: Range, heart_rate: Range, resistance: Range, inflow: Range
) -> list[Network]:
    """The parameters that are hardest on a grid: every extreme of stiffness and heart rate, at the
    highest pressure and flow."""
    highest = network.replace(
        distal_resistance=network.distal_resistance * resistance[1],
        inlets=[
            x.scaled(inflow[1]) if isinstance(x, Inlet) and x.is_flow else x for x in network.inlets
        ],
    )
    pairs = product(sorted(set(stiffness)), sorted(set(heart_rate)))
    return [highest.scaled(stiffness=factor).replace(heart_rate=rate) for factor, rate in pairs]


def _demand(diseased: Network, accuracy: float) -> Demand:
    circuit = Circuit.of(diseased, 4 * MAX_HARMONICS)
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
    blur = 0.05 * np.sqrt(accuracy)
    if pulses.max() > 1e-9 * abs(heads).max():
        head, nudge = waves.head[:, 1], 1e-7
        per_delay = (small_waves(circuit, spectra, area, nudge, added).head[:, 1] - head) / nudge
        delays = (2 * np.pi * np.arange(len(spectra))[:, None]) ** 2 / 6
        for _ in range(20):
            errors = per_delay * delays * blur**2
            errors *= np.minimum(1, 2**0.5 * abs(head) / (abs(errors) + 1e-300))  # out of phase
            errors = in_time(errors) / pulses
            worst = max(errors.std(axis=0).max(), abs(errors).max() / 8)
            if worst <= accuracy:
                break
            blur *= 0.99 * np.sqrt(accuracy / worst)
    return Demand(blur, fastest, typical)


def _loss_resistance(network: Network, circuit: Circuit, spectra: Floats) -> Floats:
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


def _spectra(circuit: Circuit, accuracy: float) -> Floats:
    """(harmonics, drives) up to where the rest is a small part of the error allowed."""
    signals = np.stack([each.wave for each in circuit.drives], axis=1)
    spectra = np.fft.rfft(signals, axis=0, norm="forward")[:MAX_HARMONICS]
    rest = np.sqrt(2 * np.cumsum(abs(spectra[::-1]) ** 2, axis=0)[::-1])
    matters = rest > accuracy / 4 * np.ptp(signals, axis=0) + 1e-9 * abs(spectra[0])
    return spectra[: max(8, matters.any(axis=1).sum())]
