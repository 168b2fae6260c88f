"""A left ventricle of time-varying elastance, with its valves."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxeit.arteries.couplings import Coupling, CouplingState, End, Equivalent, Relation
from jaxeit.arteries.ejection import Ejection
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.parts import Requirement
from jaxeit.backend.arrays import Numbers, namespace

USUAL_PERIOD = 0.8  # seconds, for which `contraction_time` is given
SOFTNESS = 10.0  # Pa, over which the mitral valve opens
QUICKEST = 0.004  # seconds, the least time constant of the aortic valve's leaflets
LONGEST_SHARE = 0.75  # of a beat, that contraction may take
OPEN_RESISTANCE = 2e5  # Pa s/m³, of the aortic valve at low flows


class Ventricle(Coupling):
    """An inlet whose flow answers its load: P = E(t) (V - V0) (1 - k Q), E a double Hill curve.

    It fills from an atrium at a steady pressure, and ejects through a valve that opens and closes
    at a rate in proportion to the pressure across it, so that a little blood flows back. Choose it
    over `Ejection` when the stroke volume should follow from the arteries. Contraction begins at
    time 0. `Waveforms.inlets` gives its `volume`, `pressure`, `filling` flow and valve's `opening`.

    Attributes:
        max_elastance, min_elastance: Pa/m³. The first is the contractility.
        unstressed_volume: m³, V0.
        filling_pressure: Pa, in the atrium.
        contraction_time: seconds until the elastance has fallen by half, at 75 beats a minute. It
            goes with the root of the preceding beat's length.
        valve_area: m², the aortic valve's effective orifice. Under 1e-4 is a severe stenosis.
        valve_rate: 1/(Pa s), at which it opens and closes.
        mitral_resistance: Pa s/m³.
        source_resistance: s/m³, k.
        preceding_interval: seconds, if that is not the period.
    """

    max_elastance: Numbers = 2.4e6 * MMHG
    min_elastance: Numbers = 0.065e6 * MMHG
    unstressed_volume: Numbers = 10e-6
    filling_pressure: Numbers = 8 * MMHG
    contraction_time: Numbers = 0.36
    valve_area: Numbers = 4e-4
    valve_rate: Numbers = 2.0
    mitral_resistance: Numbers = 0.008e6 * MMHG
    source_resistance: Numbers = 500.0
    preceding_interval: Numbers | None = None

    states: ClassVar[tuple[str, ...]] = "volume", "opening", "valve_flow", "valve_speed"
    sweeps: ClassVar[int] = 1
    positive: ClassVar[tuple[str, ...]] = "valve_rate", "mitral_resistance"

    def requirements(self, period: Numbers) -> list[Requirement]:
        """The limits hold from a mouse to a horse. Beyond them lie slips of unit."""

        def within(name: str, low: Numbers, high: Numbers, demand: str) -> Requirement:
            value = namespace(self).asarray(getattr(self, name))
            return name.replace("_", " "), value, (low < value) & (value < high), demand

        return [
            within("min_elastance", 1e4, np.inf, "must be in Pa/m³"),
            within("max_elastance", self.min_elastance, np.inf, "must exceed the least, in Pa/m³"),
            within("unstressed_volume", -0.01, 0.01, "must be in m³"),
            within("filling_pressure", 50, 1e4, "must be in Pa"),
            within("contraction_time", 0, 5, "must be in seconds"),
            within("valve_area", 0, 0.01, "must be in m², and positive"),
            within("source_resistance", -1e-30, np.inf, "must be zero or more"),
            *super().requirements(period),
        ]

    def state_scales(self) -> CouplingState:
        return self.max_elastance, 1e2, 1e7, 1.0

    def signal(self, count: int, period: Numbers) -> Numbers:
        """The elastance."""
        interval = period if self.preceding_interval is None else self.preceding_interval
        duration = self.contraction_time * (interval / USUAL_PERIOD) ** 0.5
        duration = namespace(duration, period).minimum(duration, LONGEST_SHARE * period)
        activation = _double_hill(np.arange(count) / count * period / duration) / _PEAK
        return self.min_elastance + (self.max_elastance - self.min_elastance) * activation

    def following(self, interval: Numbers, period: Numbers) -> "Ventricle":
        return dataclasses.replace(self, preceding_interval=interval)

    def relation(self, state: CouplingState, end: End) -> Relation:
        """The valve's loss is Bernoulli's, by one Newton step from the last flow."""
        last, opening = state[2], _moved(state[1], state[3] * end.step / 2)
        pressure, resistance, _ = self._source(state[0], end)
        slope = end.density * abs(last) / self.valve_area**2
        return Relation(
            opening**2 * pressure - slope * last / 2,
            opening**2 * resistance + slope + OPEN_RESISTANCE,
            opening**2,
        )

    def advance(
        self, state: CouplingState, flow: Numbers, pressure: Numbers, end: End
    ) -> CouplingState:
        inside, resistance, filling = self._source(state[0], end)
        push = self.valve_rate * (inside + resistance * flow - pressure)
        speed = jnp.tanh(QUICKEST * push) / QUICKEST
        return (
            state[0] + end.step * (filling + flow),
            _moved(state[1], speed * end.step),
            flow,
            speed,
        )

    def recorded(self, state: CouplingState, flow: Numbers, end: End) -> dict[str, Numbers]:
        volume, opening, *_ = state
        pressure = end.signal * (volume - self.unstressed_volume)
        return {
            "volume": volume,
            "pressure": pressure * (1 + self.source_resistance * flow),
            "filling": self._filling(pressure),
            "opening": opening,
        }

    def steady(self, end: End) -> CouplingState:
        filled = self.unstressed_volume + self.filling_pressure / self.min_elastance
        return filled + 0 * end.flow, *[0 * end.flow] * 3

    def equivalent(self, end: End, afterload: Numbers) -> Equivalent:
        """The stroke volume is where the ventricle's and the arteries' elastances meet."""
        stressed = self.filling_pressure / self.min_elastance
        volume = stressed / (1 + afterload / end.period / self.max_elastance)
        duration = 0.75 * self.contraction_time * (end.period / USUAL_PERIOD) ** 0.5
        duration = namespace(duration).minimum(duration, end.period / 2)
        inflow = Ejection(volume, duration, 0.25 * duration, 0.02 * volume, None)
        return Equivalent(inflow.means(len(end.time), end.period), is_flow=True)

    def _source(self, volume: Numbers, end: End) -> tuple[Numbers, Numbers, Numbers]:
        """Over a step: the pressure with no ejection, the resistance to that, and the filling."""
        pressure = end.signal * (volume - self.unstressed_volume)
        stiffness = end.signal * end.step / 2
        filling = self._filling(pressure) / (1 + stiffness / self.mitral_resistance)
        pressure += stiffness * filling
        return pressure, stiffness + self.source_resistance * pressure, filling

    def _filling(self, pressure: Numbers) -> Numbers:
        push = jax.nn.softplus((self.filling_pressure - pressure) / SOFTNESS)
        return SOFTNESS * push / self.mitral_resistance


def _moved(opening: Numbers, travel: Numbers) -> Numbers:
    """After so many time constants towards open, or towards shut if they are negative."""
    kept = jnp.exp(-abs(travel))
    return opening * kept + (travel > 0) * (1 - kept)


def _double_hill(time: Numbers) -> Numbers:
    """Of time in contraction times."""
    rising, falling = ((time + 1e-9) / 0.6) ** 1.9, namespace(time).minimum(time, 3) ** 22
    return rising / (1 + rising) / (1 + falling)


_PEAK = float(_double_hill(np.linspace(0, 1, 1001)).max())
