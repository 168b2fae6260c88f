"""What closes a vessel's free end: an inlet, a heart, an outlet.

Over each time step a coupling gives the scheme one linear relation between the pressure and the
flow at the end, and then advances its own state with the pair that was found.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.arteries.parts import Part
from jaxeit.backend.arrays import Numbers

#: An entry for each name in `Coupling.states`.
CouplingState = tuple[Numbers, ...]


class End(NamedTuple):
    """A vessel's end in the middle of a time step, in SI units.

    Under gravity, a coupling's pressures are those at an elevation of 0, the heart's: the blood in
    the veins weighs as much as that in the arteries.

    Attributes:
        flow, pressure, area, wave_speed: estimates. The flow counts out of the vessel.
        rest_pressure, rest_wave_speed: where the wall is unstretched.
        time: since the beat began.
        step, period: the lengths of the step and of the beat.
        signal: this step's entry of `Coupling.signal`.
    """

    flow: Numbers
    pressure: Numbers
    area: Numbers
    wave_speed: Numbers
    rest_pressure: Numbers
    rest_wave_speed: Numbers
    density: Numbers
    time: Numbers
    step: Numbers
    period: Numbers
    signal: Numbers


class Relation(NamedTuple):
    """`openness * pressure = behind + resistance * flow`, with the flow out of the vessel.

    An openness of 0 sets the flow, as a pump or a closed valve does.
    """

    behind: Numbers
    resistance: Numbers
    openness: Numbers = 1


class Equivalent(NamedTuple):
    """Roughly what a coupling does, for planning the grid and the first guess.

    Attributes:
        wave: at each of the times asked for: the inflow if `is_flow`; else the pressure behind a
            Windkessel with these three elements.
    """

    wave: Numbers
    is_flow: bool = False
    proximal: Numbers = 0.0
    distal: Numbers = 0.0
    compliance: Numbers = 0.0


class Coupling(Part):
    """A lumped model at a vessel's free end, for `Vessel(inlet=...)` or `Vessel(outlet=...)`.

    To write one, subclass it, declare its parameters as fields, name its `states`, and define
    `pressure` and `rates`. Write them with `jax.numpy`, entry by entry, since like couplings are
    stepped together. The
    scheme integrates them implicitly, to second order, so any time constant is stable. One that
    sets the flow, or has a step of its own, defines `relation`, `advance` and `equivalent` instead.

    Attributes:
        states: names, under which `Waveforms.inlets` and `Waveforms.outlets` give their waves.
        is_flow: whether it is an inflow given in advance, which `Network.scaled` can multiply.
        sweeps: how often in a step `relation` is asked, each time with better estimates. Three
            serve a valve, and one is enough for a linear coupling.
    """

    states: ClassVar[tuple[str, ...]] = ()
    is_flow: ClassVar[bool] = False
    sweeps: ClassVar[int] = 3

    def pressure(self, state: CouplingState, flow: Numbers, end: End) -> Numbers:
        """The static pressure at the end, in Pa, for a flow out of the vessel in m³/s."""
        raise NotImplementedError

    def rates(self, state: CouplingState, flow: Numbers, end: End) -> CouplingState:
        """The states' derivatives by time."""
        return ()

    def state_scales(self) -> CouplingState:
        """The Pa that a unit of each state stands for, when beats are compared. Define it unless
        the states are pressures."""
        return (1.0,) * len(self.states)

    def signal(self, count: int, period: Numbers) -> Numbers | None:
        """(count,) any wave over the beat that is best computed once, for `End.signal`."""
        return None

    def following(self, interval: Numbers, period: Numbers) -> "Coupling":
        """In an irregular rhythm, itself after a beat of `interval` s, where `period` is usual."""
        return self

    def prepared(self, step: Numbers) -> "Coupling":
        """What takes its place in the time steps, with any constants worked out."""
        return self

    def relation(self, state: CouplingState, end: End) -> Relation:
        changes, per_flow = self._changes(state, end)
        weight = implicit_weight(end.step / end.period)
        pressure, slope = jax.linearize(lambda x, q: self.pressure(x, q, end), state, end.flow)
        resistance = slope(tuple(weight * x for x in per_flow), jnp.ones_like(end.flow))
        pressure += slope(tuple(weight * x for x in changes), jnp.zeros_like(end.flow))
        return Relation(pressure - resistance * end.flow, resistance)

    def advance(
        self, state: CouplingState, flow: Numbers, pressure: Numbers, end: End
    ) -> CouplingState:
        """The state a step later, given the flow and the pressure in the step's middle."""
        terms = zip(state, *self._changes(state, end), strict=True)
        return tuple(x + change + slope * (flow - end.flow) for x, change, slope in terms)

    def recorded(self, state: CouplingState, flow: Numbers, end: End) -> dict[str, Numbers]:
        """The waves that a result keeps, by name, from the state in a step's middle."""
        return dict(zip(self.states, state, strict=True))

    def steady(self, end: End) -> CouplingState:
        """About the state that this end's flow and pressure would hold. A run starts from it."""
        state = tuple(jnp.zeros_like(end.flow) for _ in self.states)
        for _ in range(4 if state else 0):  # implicit steps, each far longer than a beat
            changes = self._changes(state, end._replace(step=1e4 * end.period, period=np.inf), 1)[0]
            state = tuple(x + change for x, change in zip(state, changes, strict=True))
        return state

    def equivalent(self, end: End, afterload: Numbers) -> Equivalent:
        """By default, from the impedance at rest, at the heart's frequency and far above it.

        Args:
            end: a typical one, with (times,) `time` and `signal`.
            afterload: the resistance of all outlets together, for an inlet.
        """
        usual = end._replace(time=end.period / 2, signal=end.signal.mean())
        state = self.steady(usual)

        def resistance(step: Numbers) -> Numbers:
            per_flow = self._changes(state, usual._replace(step=step), 1)[1]
            at, moved = (state, usual.flow), (per_flow, jnp.ones_like(usual.flow))
            return jax.jvp(lambda x, q: self.pressure(x, q, usual), at, moved)[1]

        step = end.period / (2 * np.pi)
        proximal, between, total = (abs(resistance(x * step)) for x in (0, 1, 1e5))
        distal, felt = (total - proximal).clip(0), (between - proximal).clip(0)
        compliance = step * (distal - felt).clip(0) / (distal * felt + 1)
        wave = self.pressure(state, usual.flow, end) - (proximal + distal) * usual.flow
        return Equivalent(wave + 0 * end.time, False, proximal, distal, compliance)

    def _changes(
        self, state: CouplingState, end: End, weight: Numbers | None = None
    ) -> tuple[CouplingState, CouplingState]:
        """Over a linearly implicit step at the estimated flow; and their slopes by the flow."""
        if not state:
            return (), ()
        weight = implicit_weight(end.step / end.period) if weight is None else weight
        count = len(state)
        rates, slope = jax.linearize(lambda x, q: self.rates(x, q, end), state, end.flow)

        def by(which: int) -> CouplingState:
            *moves, flow = (jnp.full_like(x, i == which) for i, x in enumerate((*state, end.flow)))
            return slope(tuple(moves), flow)

        *columns, by_flow = map(by, range(count + 1))
        rows: list[list[Array]] = [
            [(i == j) - weight * end.step * columns[j][i] for j in range(count)]
            + [end.step * rates[i], end.step * by_flow[i]]
            for i in range(count)
        ]
        for i in range(count):  # Gauss-Jordan, which for so few states fuses into the step
            pivot = [x / rows[i][i] for x in rows[i]]
            rows = [[x - row[i] * p for x, p in zip(row, pivot, strict=True)] for row in rows]
            rows[i] = pivot
        return tuple(row[-2] for row in rows), tuple(row[-1] for row in rows)


def implicit_weight(step: Numbers) -> Numbers:
    """Of the next state, in an implicit step that is this share of a beat.

    A half would leave a mode that flips at every step undamped. With this much more it loses all
    but e^-6 in a beat, and the order stays second.
    """
    return 0.5 + 1.5 * step
