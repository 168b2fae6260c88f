"""A network with some unknown parameters, and the waves that are measured in it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.arteries.builtin import builtin_network
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.model import Arteries
from jaxeit.arteries.network import Network, Site
from jaxeit.arteries.planning import Range
from jaxeit.arteries.wall import wall_at
from jaxeit.backend.arrays import ArrayTree, Floats, Numbers, as_numbers, require_counts
from jaxeit.backend.batches import simulate
from jaxeit.backend.model import ForwardModel

SAMPLES = 200  # in a beat
FACTORS = ("stiffness", "resistance", "compliance", "radius", "length")
#: For each quantity that can be measured: its clinical unit, and that in SI.
UNITS = {"pressure": ("mmHg", MMHG), "velocity": ("cm/s", 0.01), "flow": ("mL/s", 1e-6)}


class Unknown(NamedTuple):
    """A factor of `Network.scaled` on a cluster, a vessel or all; or the `stroke volume` in m³.

    Body height is a factor on every `length`.
    """

    quantity: str
    low: float
    high: float
    group: str | None = None


class Channel(NamedTuple):
    """The `pressure`, mean `velocity` or `flow` at a site."""

    quantity: str
    site: Site


UNKNOWNS = {
    **{group: Unknown("stiffness", 0.7, 2.5, group) for group in ("arm", "aortic", "carotid")},
    "resistance": Unknown("resistance", 0.7, 1.5),
    "stroke_volume": Unknown("stroke volume", 50e-6, 100e-6),
}
CHANNELS = {
    "brachial": Channel("pressure", "a7"),
    "femoral": Channel("pressure", "a38"),
    "carotid": Channel("velocity", "a5"),
}


class Cohort(NamedTuple):
    """Simulated people: values (count, d), heart rates (count,) and waves (count, C, 200)."""

    values: Floats
    heart_rates: Floats
    waves: Floats


class Patient(ForwardModel):
    """`patient(values, heart_rate)` gives the channels' periodic beat, (C, 200) in SI units.

    By default it is the 55 arteries, with the unknowns and channels of Zhou et al.

    Args:
        unknowns: by name. Their ranges are the prior.
        channels: by name. The default ones take a network's sites of the same names.
        heart_rate: the range that the grid serves, in beats a minute.
        accuracy, tolerance, max_beats, refinement: as for `Arteries`.
    """

    network: Network
    model: Arteries
    heart_rate: Range = eqx.field(static=True)
    _unknowns: tuple[tuple[str, Unknown], ...] = eqx.field(static=True)
    _channels: tuple[tuple[str, Channel], ...] = eqx.field(static=True)
    _options: tuple[tuple[str, Any], ...] = eqx.field(static=True)

    def __init__(
        self,
        network: Network | None = None,
        unknowns: Mapping[str, Unknown] = UNKNOWNS,
        channels: Mapping[str, Channel] | None = None,
        *,
        heart_rate: Range = (55, 100),
        accuracy: float = 5e-3,
        tolerance: float = 1e-5,
        max_beats: int = 200,
        refinement: int = 1,
    ) -> None:
        self.network = network = builtin_network("arteries55") if network is None else network
        if channels is None:
            named = network.topology.named_sites
            channels = {k: x._replace(site=k) if k in named else x for k, x in CHANNELS.items()}
        self._unknowns, self._channels = tuple(unknowns.items()), tuple(channels.items())
        options: dict[str, Any] = {"accuracy": accuracy, "tolerance": tolerance}
        options |= {"max_beats": max_beats, "refinement": refinement}
        self.heart_rate, self._options = (heart_rate[0], heart_rate[1]), tuple(options.items())
        _require_sound(unknowns, channels)
        # Each factor speeds or slows the waves in its vessels as some stiffness would.
        is_slowing = np.array([each.quantity in ("radius", "length") for each in unknowns.values()])
        ends = [
            self.with_values(each) for each in np.where(is_slowing, self.bounds[::-1], self.bounds)
        ]
        walls = [(wall_at(x, positions=0), x.length) for x in (network, *ends)]
        rates = [(wall.speed(wall.rest_area) / length) ** 2 for wall, length in walls]
        is_drained = network.distal_resistance > 0
        loads = [
            x.distal_resistance[is_drained] / network.distal_resistance[is_drained] for x in ends
        ]
        has_flow = any(each.quantity == "stroke volume" for each in unknowns.values())
        inflows = [x.stroke_volume / network.stroke_volume if has_flow else 1 for x in ends]
        central = network.labels[network.topology.inlets[0]]
        self.model = Arteries(
            network,
            sites=[*(each.site for each in channels.values()), central],
            samples=SAMPLES,
            stiffness=(min(rates[1] / rates[0]), max(rates[2] / rates[0])),
            resistance=(loads[0].min(initial=1), loads[1].max(initial=1)),
            inflow=(inflows[0], inflows[1]),
            heart_rate=heart_rate,
            **options,
        )

    def __call__(self, values: ArrayTree, heart_rate: Numbers) -> Array:
        """Args:
        values: of the unknowns, (d,) or by name.
        """
        return self.waves(values, heart_rate)[0]

    def waves(self, values: ArrayTree, heart_rate: Numbers) -> tuple[Array, Array]:
        """The channels; and (C + 1, 200) the pressures at their sites and by the first inlet."""
        beat = self.model(self.with_values(values, heart_rate))
        rows = [getattr(beat, each.quantity)[row] for row, (_, each) in enumerate(self._channels)]
        return jnp.stack(rows), beat.pressure

    def with_values(self, values: ArrayTree, heart_rate: Numbers | None = None) -> Network:
        """The network of one person."""
        names, network = list(self.unknowns), self.network
        listed: Any = values
        if isinstance(values, Mapping):
            listed = [values[name] for name in names] if set(values) == set(names) else []
        if (row := as_numbers(listed, "values")).shape != (len(names),):
            raise ValueError(f"Give one value for each of {', '.join(names)}.")
        if heart_rate is not None:
            network = network.replace(heart_rate=heart_rate)
        for value, (_, (quantity, _, _, group)) in zip(row, self._unknowns, strict=True):
            if quantity in FACTORS:
                network = network.scaled(**{quantity: value if group is None else {group: value}})
            else:
                network = network.replace(stroke_volume=value)
        return network

    def serving(self, heart_rate: float) -> "Patient":
        """Itself; or, for a heart rate outside its range, one with a grid for that."""
        if self.heart_rate[0] <= heart_rate <= self.heart_rate[1]:
            return self
        rates, options = (0.98 * heart_rate, 1.02 * heart_rate), dict(self._options)
        return Patient(self.network, self.unknowns, self.channels, heart_rate=rates, **options)

    def cohort(self, count: int, *, seed: int = 0, mean_pressure: Range = (60, 140)) -> Cohort:
        """People from a scrambled Sobol sequence over the unknowns and the heart rate.

        Those whose mean central pressure is outside `mean_pressure`, in mmHg, are passed over.
        """
        from scipy.stats import qmc

        require_counts(count=count)
        low, high = np.c_[self.bounds, self.heart_rate]
        shares = qmc.Sobol(len(low), rng=seed).random_base2((8 * count).bit_length())
        points, parts, used, kept = low + shares * (high - low), [], 0, 0
        while kept < count:
            if not len(batch := points[used : used + max(count - kept, 8)]):
                raise ValueError(
                    f"Only {kept} of {used} people have a periodic beat with a mean pressure of "
                    "{} to {} mmHg. Check the ranges.".format(*mean_pressure)
                )
            sample = jax.tree_util.Partial(_sample, self)
            waves, means = simulate(sample, batch, chunk=8, strict=False)
            is_kept = (means >= mean_pressure[0] * MMHG) & (means <= mean_pressure[1] * MMHG)
            parts.append(Cohort(batch[is_kept, :-1], batch[is_kept, -1], waves[is_kept]))
            used, kept = used + len(batch), kept + is_kept.sum()
        return Cohort(*(np.concatenate(each)[:count] for each in zip(*parts, strict=True)))

    @property
    def unknowns(self) -> dict[str, Unknown]:
        return dict(self._unknowns)

    @property
    def channels(self) -> dict[str, Channel]:
        return dict(self._channels)

    @property
    def bounds(self) -> Floats:
        """(2, d) the unknowns' least and greatest."""
        return np.array([each[1:3] for _, each in self._unknowns], float).T

    @property
    def units(self) -> Floats:
        """(C, 1) a mmHg, a cm/s or a mL/s in each channel."""
        return np.array([[UNITS[each.quantity][1]] for _, each in self._channels])


def _sample(patient: Patient, point: Array) -> tuple[Array, Array]:
    waves, pressures = patient.waves(point[:-1], point[-1])
    return waves, pressures[-1].mean()


def _require_sound(unknowns: Mapping[str, Unknown], channels: Mapping[str, Channel]) -> None:
    if not unknowns or not channels:
        raise ValueError("A patient needs an unknown and a channel, at the least.")
    for name, (quantity, low, high, _) in unknowns.items():
        if quantity not in (known := (*FACTORS, "stroke volume")):
            raise ValueError(f"The unknown {name!r} must be one of {', '.join(known)}.")
        if not 0 < low < high < (np.inf if quantity in FACTORS else 0.01):
            raise ValueError(f"The unknown {name!r} needs a positive, rising range, in SI units.")
    for name, channel in channels.items():
        if channel.quantity not in UNITS:
            raise ValueError(f"The channel {name!r} must measure one of {', '.join(UNITS)}.")
