"""The arterial forward model."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxeit.arteries import checks, planning, runs
from jaxeit.arteries.failures import SimulationError
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.network import Network, Site, locate_all
from jaxeit.arteries.periodic import Search
from jaxeit.arteries.planning import Range
from jaxeit.arteries.scheme import State, precision
from jaxeit.arteries.steepening import sufficient_refinement
from jaxeit.arteries.waveforms import Waveforms
from jaxeit.backend.arrays import (
    Floats,
    Numbers,
    as_numbers,
    is_traced,
    namespace,
    require_counts,
    require_positive,
)
from jaxeit.backend.model import (
    ForwardModel,
    compiled,
    inside_transformation,
    outside_transformation,
    transformable,
)
from jaxeit.backend.progress import progress

MAX_TRANSIENT_SAMPLES = 10**8  # over all sites
MAX_TRIED = 10**8  # cells times steps, up to which the constructor refines a grid unasked


@contextmanager
def _tracing_parts() -> Iterator[None]:
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise ValueError(
            "A wall law, a coupling or a loss cannot be compiled. Write it with `jax.numpy`, and "
            "with `jax.numpy.where` in place of `if`."
        ) from error


_periodic = _tracing_parts()(compiled(runs.periodic))
_next_beat = _tracing_parts()(compiled(runs.next_beat))
_rest = _tracing_parts()(compiled(runs.rest))
_plan = _tracing_parts()(planning.plan)


class Arteries(ForwardModel):
    """Pulse waves in a network of arteries: `Arteries(network)(network)`.

    The constructor fixes the grid. The call takes any network with the same vessels, inlets and
    outlets, and returns its periodic beat as `Waveforms`. It composes with `jit`, `vmap`, `grad`
    and `jvp`. The four ranges say what the grid must serve, and wider ones cost time.

    Args:
        sites: where to sample: names, labels for mid-vessel, or (label, position from 0 to 1).
            By default, the middle of every vessel in order.
        samples: for each beat; by default as many as resolve the waves.
        accuracy: the RMS error in pressure to aim for, as a share of the pulse pressure. Where
            waves may steepen, the constructor tries finer grids until it is met.
        stiffness, resistance, inflow: the least and greatest factors, as in `Network.scaled`.
        heart_rate: the least and greatest, in beats a minute; by default within 5% of the given.
        tolerance: how closely the beat must repeat, as a share of the pulse pressure.
        max_beats: after which the search for the periodic beat has failed.
        refinement: multiplies the cells and the steps, for a check on convergence.
        implicit: gives every vessel implicit fluxes, and not only those that need them. Choose it
            to add viscous walls or narrowings later, or for ranges far wider than the given.
        serving: other networks with the same vessels that the grid must serve, as they are.
    """

    search: Search = eqx.field(static=True)
    heart_rate: Range = eqx.field(static=True)

    def __init__(
        self,
        network: Network,
        *,
        sites: Sequence[Site] | None = None,
        samples: int | None = None,
        accuracy: float = 2e-3,
        stiffness: Range = (0.9, 1.1),
        heart_rate: Range | None = None,
        resistance: Range = (0.9, 1.1),
        inflow: Range = (0.9, 1.1),
        tolerance: float = 2e-6,
        max_beats: int = 200,
        refinement: int = 1,
        implicit: bool = False,
        serving: Sequence[Network] = (),
    ) -> None:
        _require_one(network)
        if is_traced(network):
            raise ValueError(
                "The grid depends on the network's values, so build the model outside `jit`, "
                "`grad` and `vmap`, and call it inside."
            )
        network = jax.tree.map(lambda part: np.asarray(part, float), network)
        checks.require_valid(network)
        require_positive(accuracy=accuracy, tolerance=tolerance)
        if max(accuracy, tolerance) > 0.05:
            raise ValueError("The accuracy and the tolerance are shares of 0.05 at most.")
        require_counts(
            samples=1 if samples is None else samples, max_beats=max_beats, refinement=refinement
        )
        if heart_rate is None:
            heart_rate = 0.95 * float(network.heart_rate), 1.05 * float(network.heart_rate)
        ranges = _ranges(
            stiffness=stiffness, heart_rate=heart_rate, resistance=resistance, inflow=inflow
        )
        for other in serving:
            _require_one(other)
            if other.topology != network.topology:
                raise ValueError("The networks that a model is serving must have the same vessels.")
            checks.require_valid(other)
        places = locate_all(network.topology, network.labels if sites is None else sites)
        extremes = [*planning.corners(network, **ranges), *serving]
        grid, steep = _plan(network, accuracy, extremes, places, samples, implicit)
        search = Search(planning.refined(grid, 1), float(tolerance), int(max_beats))
        if steep:
            refinement *= sufficient_refinement(partial(_trial, search, steep), accuracy)
        self.search = search._replace(grid=planning.refined(grid, refinement))
        self.heart_rate = ranges["heart_rate"]

    @property
    def grid(self) -> Grid:
        """Its `cells`, a count for each vessel, and its `steps` in a beat."""
        return self.search.grid

    def __call__(self, network: Network) -> Waveforms:
        """The periodic beat. A run that fails has NaN waves, and `converged` is false."""
        self._require_served(network)
        return _reported(_periodic(self.search, network))

    @transformable
    def transient(
        self,
        network: Network,
        beats: int | None = None,
        start: State | None = None,
        *,
        intervals: ArrayLike | None = None,
    ) -> Waveforms:
        """So many beats in turn, one by default. Choose it for a start-up, a sudden change or an
        irregular rhythm.

        Args:
            start: the `state` of an earlier result of this model. By default, still blood at the
                reference pressure; or, with `intervals`, the periodic beat.
            intervals: (beats,) the seconds that each lasts, in place of the network's period. The
                model's `heart_rate` must hold them all. A heart's ejection follows the interval
                before it, and every beat has the same number of samples.
        """
        self._require_served(network)
        periods = _periods(network, beats, intervals, self.heart_rate)
        if len(periods) * self.grid.samples * len(self.grid.sites) > MAX_TRANSIENT_SAMPLES:
            raise ValueError(
                f"{len(periods):,} beats would hold over {MAX_TRANSIENT_SAMPLES:.0e} samples. Take "
                "fewer sites or samples, or run in parts, each from the last one's state."
            )
        still = _rest(self.grid, network)
        if start is None:
            start = still if intervals is None else self(network).state
        shapes = [jax.tree.map(np.shape, each) for each in (start, still)]
        if not isinstance(start, State) or shapes[0] != shapes[1]:
            raise ValueError("The start must be the `state` of one result of this model.")
        state = jax.tree.map(lambda part: jnp.asarray(part, precision(network)), start)

        def advance(state: State, timing: tuple[Numbers, ...]) -> tuple[State, Waveforms]:
            (earlier, began, previous, period), beating = timing, network
            if intervals is not None:
                inlets = [each.following(previous, network.period) for each in network.inlets]
                beating = network.replace(inlets=inlets, heart_rate=60 / period)
            beat = _next_beat(self.grid, beating, state, earlier, began)
            return beat.state, beat

        xp = namespace(periods)
        previous = xp.append(network.period, periods[:-1])
        timings = np.arange(len(periods)), xp.cumsum(periods) - periods, previous, periods
        if inside_transformation():
            return runs.joined(lax.scan(jax.checkpoint(advance), state, timings)[1])
        results = []
        for timing in progress(list(zip(*timings, strict=True)), "Beats"):
            state, beat = advance(state, timing)
            results.append(jax.device_get(beat))
        return _reported(runs.joined(jax.tree.map(lambda *parts: np.stack(parts), *results)))

    def _require_served(self, network: Network) -> None:
        _require_one(network)
        ours, theirs = self.grid.topology, network.topology
        kinds = tuple(inlet.is_flow for inlet in network.inlets)
        joints = [(each.labels, each.nodes, each.outlets, each.inlets) for each in (ours, theirs)]
        if joints[0] != joints[1] or kinds != self.grid.inlet_is_flow:
            raise ValueError(
                "This model was built for a network with other vessels, inlets or outlets. "
                "Build one for this network."
            )
        faces = dict(self.grid.uneven)
        unfit = [v for v, at in network.knots.items() if not np.isin(at, faces.get(v, [])).all()]
        unfit += [v for v in planning.with_parts(network) if not self.grid.is_implicit[v]]
        if unfit:
            raise ValueError(
                f"Vessel {theirs.describe(unfit[0])} has a lesion, a profile, a loss or a wall law "
                "that this model was not built for. Build one for this network."
            )
        if not is_traced(network):
            checks.require_valid(network)


def _trial(search: Search, networks: Sequence[Network], refinement: int) -> Floats | None:
    """(networks, sites, T) pressures; None if the grid would be too large."""
    grid = search.grid
    work, recorded = sum(grid.cells) * grid.steps * refinement**2, len(grid.sites) * grid.steps
    if work > MAX_TRIED or recorded * refinement > planning.MAX_RECORDED:
        return None
    search = search._replace(grid=planning.refined(grid, refinement))
    return np.array([outside_transformation(_periodic, search, x).pressure for x in networks])


def _periods(
    network: Network, beats: int | None, intervals: ArrayLike | None, rates: Range
) -> Numbers:
    """(beats,) seconds."""
    if intervals is None:
        require_counts(beats=(beats := 1 if beats is None else beats))
        return namespace(network.period).broadcast_to(network.period, (beats,))
    periods = as_numbers(intervals, "intervals")
    if periods.ndim != 1 or not len(periods) or beats not in (None, len(periods)):
        raise ValueError("The intervals are a list of seconds, with one for each beat.")
    require_positive(intervals=periods)
    if not is_traced(periods):
        low, high = 60 / periods.max(), 60 / periods.min()
        if low < rates[0] * (1 - 1e-9) or high > rates[1] * (1 + 1e-9):
            raise ValueError(
                f"These intervals need a model built with heart_rate=({np.floor(low):g}, "
                f"{np.ceil(high):g}). This one has ({rates[0]:.4g}, {rates[1]:.4g})."
            )
    return periods


def _require_one(network: object) -> None:
    if not isinstance(network, Network):
        raise ValueError(
            f"Expected a Network, as from `read_network`, not {type(network).__name__}."
        )
    if np.shape(network.length) != (len(network.topology),) or np.ndim(network.heart_rate):
        raise ValueError("This is a stack of networks. Run it with `simulate` or `jax.vmap`.")


def _ranges(**ranges: Range) -> dict[str, Range]:
    for name, pair in ranges.items():
        if np.shape(pair) != (2,) or not 0 < pair[0] <= pair[1] < np.inf:
            raise ValueError(f"`{name}` must be a positive range, (least, greatest), not {pair!r}.")
    return {name: (float(low), float(high)) for name, (low, high) in ranges.items()}


def _reported(waveforms: Waveforms) -> Waveforms:
    if not is_traced(waveforms.converged):
        try:
            waveforms.check()
        except SimulationError as error:
            warnings.warn(f"{error} The waveforms are NaN.", stacklevel=3)
    return waveforms
