"""Choose the cells and the time step from an accuracy, and the parameters a model must serve.

Time is measured in beats here, since a model takes the same number of steps at any heart rate.
MacCormack's scheme needs cells that a wave takes at least a step to cross. The box scheme has no
such limit, and errs by half as much for the same blur, but each of its cells costs more.
"""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from jaxeit.arteries.demands import Demand, demand_of
from jaxeit.arteries.expansions import widening
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.inlets import Inlet
from jaxeit.arteries.network import Network
from jaxeit.arteries.small_waves import POSITIONS
from jaxeit.arteries.wall import friction, wall_at
from jaxeit.backend.arrays import Floats

Range = tuple[float, float]

COURANT = 0.98  # at the fastest wave that the ranges allow
WIDENING = 1.15  # a ratio of areas, from which an expansion's loss is computed
BOX_MARGIN = 0.4  # for the box scheme's other errors, and for waves that change their own speed
#: The time of a step, in explicit cells: for a vessel's ends, for an implicit cell, and for any.
ENDS_COST, IMPLICIT_COST, SYSTEM_COST = 10, 6, 200
ROUNDING_MARGIN = 1.5  # on the squared blur, for whole numbers of cells
STEEP = 3.0  # the estimated growth of the error, from which a grid is tried before it is taken
MAX_CELL_STEPS = 10**9
MAX_RECORDED = 5 * 10**7


def plan(
    network: Network,
    accuracy: float,
    extremes: Sequence[Network],
    sites: Sequence[tuple[int, float]],
    samples: int | None,
    implicit: bool,
) -> tuple[Grid, list[Network]]:
    """The cheapest grid on which the network and the extremes are stable, and small waves about as
    accurate as asked; and the networks to try it on, if waves may steepen, or an inlet's wave is
    not known in advance."""
    served = [*extremes, network]
    demands = healthy = [demand_of(each, accuracy) for each in served]
    if network.lesions:  # they leave the step as it was
        healthy = [demand_of(each.without_lesions(), accuracy) for each in served]
    is_implicit = implicit | (network.wall_viscosity > 0) | (widening(network) > WIDENING)
    is_implicit[with_parts(network)] = True

    # Tapers and friction need cells and steps of their own.
    wall = wall_at(dataclasses.replace(network, variations=()), positions=POSITIONS)
    damping = friction(network) * extremes[0].period / wall.rest_area.min(axis=0)
    fineness = np.sqrt(accuracy)
    taper = abs(np.log(network.distal_radius / network.proximal_radius)) / (2 * fineness)
    fewest = np.maximum(np.ceil(taper), 1 + (damping / demands[0].typical > fineness))
    fewest_boxes = np.maximum(np.ceil(taper / 3), 1 + _is_doubled(network))
    fastest, middling = _fastest(demands), _middling(demands)
    needs = np.maximum(fewest * fastest, damping / (4 * fineness))

    def cells_for(steps: float) -> tuple[Floats, Floats]:
        """If implicit, and if explicit."""
        transits = [1 / (x.typical * np.hypot(x.blur, 1 / steps)) for x in demands]
        wanted = np.ceil(np.max(transits, axis=0))
        boxes = np.maximum(np.minimum(wanted, steps / middling), fewest_boxes)
        boxes = np.where(
            boxes > 3, 2 * np.round(boxes / 2), np.round(boxes)
        )  # a face at mid-vessel
        return boxes, np.clip(wanted, np.maximum(fewest, 2), np.floor(steps / fastest))

    def cost(steps: float) -> float:
        chosen, (boxes, explicit) = is_implicit | (needs > steps), cells_for(steps)
        each = ENDS_COST + np.where(chosen, IMPLICIT_COST * (boxes + 1), explicit)
        return steps * (each.sum() + SYSTEM_COST * chosen.any())

    def excess(steps: float) -> float:
        """The squared blur over what is allowed, with whole cells. Few of them make it large."""
        chosen, (boxes, explicit) = is_implicit | (needs > steps), cells_for(steps)
        cells, weights = np.where(chosen, boxes, explicit), np.where(chosen, 0.5, 1) / middling
        blurs = [(abs((x.typical * cells) ** -2 - steps**-2), x.blur) for x in healthy]
        return max(each @ weights / (1 / middling).sum() / allowed**2 for each, allowed in blurs)

    wave_steps = _box_steps(healthy) if is_implicit.all() else _maccormack_steps(healthy)
    choices = np.append(wave_steps, np.unique(needs[~is_implicit & (needs > wave_steps)]))
    choices = choices[np.unique(np.linspace(0, len(choices) - 1, 30).astype(int))]
    steps = min(choices, key=cost)
    while steps < choices[-1] and excess(steps) > ROUNDING_MARGIN:
        steps = min(1.05 * steps, choices[-1])
    if not is_implicit.any() and cost(choices[-1]) < 1.3 * cost(steps):
        steps = choices[-1]  # for so little, a second kind of flux is not worth compiling

    if samples is None:
        stride = int(steps / wave_steps)
        samples = 10 * int(np.ceil(steps / stride / 10))
    steps = samples * int(np.ceil(steps / samples))
    is_implicit |= needs > steps
    cells = np.where(is_implicit, *cells_for(steps))
    transit = max((1 / (np.minimum(x.typical, x.at_rest) * cells)).max() for x in demands)
    uneven = {v: _divided(at, np.ceil(np.diff(at) * cells[v])) for v, at in network.knots.items()}
    cells[list(uneven)] = [len(faces) - 1 for faces in uneven.values()]
    grid = Grid(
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
    steepest = int(np.argmax([each.steepening for each in demands]))
    suspects = [served[index] for index in {steepest, len(extremes)}]
    is_known = all(isinstance(inlet, Inlet) for inlet in network.inlets)
    return grid, [] if is_known and demands[steepest].steepening <= STEEP else suspects


def refined(grid: Grid, factor: int) -> Grid:
    """With so many times the cells and the steps, unless that is too large."""
    cells, steps, sites = factor * sum(grid.cells), factor * grid.steps, len(grid.sites)
    if cells * steps > MAX_CELL_STEPS or sites * steps > MAX_RECORDED:
        raise ValueError(
            f"A beat would take {steps:,} steps, on {cells:,} cells and {sites:,} sites. The "
            f"limits are {MAX_CELL_STEPS:.0e} steps times cells, and {MAX_RECORDED:.0e} steps "
            "times sites. Ask for less accuracy, narrower ranges, or fewer sites or samples."
        )
    return dataclasses.replace(
        grid,
        cells=tuple(factor * count for count in grid.cells),
        uneven=tuple((v, _divided(at, np.full(len(at) - 1, factor))) for v, at in grid.uneven),
        steps=steps,
        longest_transit=grid.longest_transit / factor,
    )


def with_parts(network: Network) -> list[int]:
    """The vessels that have a variation, a loss or a wall law, and so need implicit fluxes."""
    placed = [x.vessel for x in network.variations] + [x.vessel for x in network.losses]
    laws = network.topology.laws if network.walls else ()
    return placed + [vessel for vessel, law in enumerate(laws) if law >= 0]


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


def _fastest(demands: Sequence[Demand]) -> Floats:
    return np.max([each.fastest for each in demands], axis=0) / COURANT


def _middling(demands: Sequence[Demand]) -> Floats:
    speeds = [each.typical for each in demands]
    return np.sqrt(np.min(speeds, axis=0) * np.max(speeds, axis=0))


def _maccormack_steps(demands: Sequence[Demand]) -> float:
    """Each demand is met where the cells are as short as stability allows."""
    fastest, lengths = _fastest(demands), 1 / demands[0].typical
    spans = [np.average((fastest / x.typical) ** 2, weights=lengths) for x in demands]
    return max(np.sqrt(span - 1) / x.blur for span, x in zip(spans, demands, strict=True))


def _box_steps(demands: Sequence[Demand]) -> float:
    """Each demand is met where a wave of middling speed crosses a cell in a step."""
    speeds = _middling(demands)
    spans = [np.average(abs((speeds / x.typical) ** 2 - 1), weights=1 / speeds) for x in demands]
    return max(np.sqrt((s + BOX_MARGIN) / 2) / x.blur for s, x in zip(spans, demands, strict=True))


def _is_doubled(network: Network) -> np.ndarray:
    """(vessels,) whether another joins the same two nodes. One cell would make them one link."""
    pairs = np.sort(network.topology.ends, axis=0)
    _, pair, counts = np.unique(pairs, axis=1, return_inverse=True, return_counts=True)
    return counts[pair.ravel()] > 1


def _divided(faces: Sequence[float] | Floats, pieces: Floats) -> tuple[float, ...]:
    """The faces, with each gap between them cut into so many equal cells."""
    gaps = zip(pairwise(faces), pieces.astype(int), strict=True)
    return (0.0, *np.concatenate([np.linspace(*gap, n + 1)[1:] for gap, n in gaps]).tolist())
