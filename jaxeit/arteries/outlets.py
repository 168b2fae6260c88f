"""The beds that drain a network. Resistances are in Pa s/m³, and compliances in m³/Pa."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp

from jaxeit.arteries.couplings import Coupling, CouplingState, End, Relation
from jaxeit.arteries.inlets import PressureTable
from jaxeit.backend.arrays import Numbers


@dataclass(frozen=True)
class Windkessel:
    """A resistance, then a compliance, which drains through a second resistance to `pressure`.

    Resistances are in Pa s/m³, the compliance in m³/Pa. With `proximal=0` it has two elements.
    """

    proximal: float
    distal: float
    compliance: float
    pressure: float = 0.0


@dataclass(frozen=True)
class MatchedWindkessel:
    """A Windkessel whose proximal resistance is the vessel's impedance, and so reflects least.

    Choose it when only the `total` of both resistances is known. The impedance is that at the
    reference pressure, unless it `follows` the vessel's area through the beat.
    """

    total: float
    compliance: float
    pressure: float = 0.0
    follows: bool = False


@dataclass(frozen=True)
class Resistor:
    """One resistance, in Pa s/m³, that drains to `pressure`. A resistance of 0 holds that."""

    resistance: float
    pressure: float = 0.0


class Reflection(Coupling):
    """Returns this share of each wave's pressure: 0 absorbs, 1 is closed, and -1 is open."""

    coefficient: Numbers = 0.0
    sweeps: ClassVar[int] = 5

    def relation(self, state: CouplingState, end: End) -> Relation:
        """Of the invariants U ± 4 (c - c0), the one that returns is a share of the other."""
        impedance = end.density * (end.wave_speed + end.rest_wave_speed) / (2 * end.area)
        openness = 1 - self.coefficient
        return Relation(openness * end.rest_pressure, (1 + self.coefficient) * impedance, openness)


class CoronaryBed(Coupling):
    """A bed that the heart's muscle squeezes, so that most blood enters it in diastole.

    In series: the arterial resistance, the arterial compliance, the microvascular resistance, the
    myocardial compliance, with the muscle's pressure outside it, and the venous resistance.

    Attributes:
        myocardial_pressure: over a beat; for the left coronary arteries, about the ventricle's.
    """

    arterial_resistance: Numbers
    arterial_compliance: Numbers
    microvascular_resistance: Numbers
    myocardial_compliance: Numbers
    venous_resistance: Numbers
    myocardial_pressure: PressureTable
    venous_pressure: Numbers = 0.0

    sweeps: ClassVar[int] = 1
    states: ClassVar[tuple[str, ...]] = "arterial_pressure", "transmural_pressure"
    positive: ClassVar[tuple[str, ...]] = (
        "arterial_resistance",
        "arterial_compliance",
        "microvascular_resistance",
        "myocardial_compliance",
        "venous_resistance",
    )

    def signal(self, count: int, period: Numbers) -> Numbers:
        return self.myocardial_pressure.means(count, period)

    def pressure(self, state: CouplingState, flow: Numbers, end: End) -> Numbers:
        return state[0] + self.arterial_resistance * flow

    def rates(self, state: CouplingState, flow: Numbers, end: End) -> CouplingState:
        arterial, myocardial = state[0], state[1] + end.signal
        through = (arterial - myocardial) / self.microvascular_resistance
        drained = (myocardial - self.venous_pressure) / self.venous_resistance
        return (
            (flow - through) / self.arterial_compliance,
            (through - drained) / self.myocardial_compliance,
        )


class Drain(Coupling):
    """A network's Windkessels in the time steps. A step is solved exactly for a steady flow.

    Attributes:
        follows: 1 where the proximal resistance follows the vessel's impedance, while the total
            stays; None if none does.
        weights: for one step, unless any follows: see `_weights`.
    """

    proximal: Numbers
    distal: Numbers
    compliance: Numbers
    outlet_pressure: Numbers
    follows: Numbers | None
    weights: tuple[Numbers, ...] = ()

    sweeps: ClassVar[int] = 1
    states: ClassVar[tuple[str, ...]] = ("charge",)  # the compliance's pressure, over the outlet's

    def prepared(self, step: Numbers) -> "Drain":
        if self.follows is not None:
            return self
        weights = _weights(self.proximal, self.distal, self.compliance / step)
        return Drain(None, None, None, self.outlet_pressure, None, weights)

    def relation(self, state: CouplingState, end: End) -> Relation:
        resistance, felt, _, _ = self._weights(end)
        return Relation(self.outlet_pressure + felt * state[0], resistance)

    def advance(
        self, state: CouplingState, flow: Numbers, pressure: Numbers, end: End
    ) -> CouplingState:
        _, _, kept, per_flow = self._weights(end)
        return (kept * state[0] + per_flow * flow,)

    def recorded(self, state: CouplingState, flow: Numbers, end: End) -> dict[str, Numbers]:
        return {}

    def steady(self, end: End) -> CouplingState:
        return (end.pressure - self.outlet_pressure - self.proximal * end.flow,)

    def _weights(self, end: End) -> tuple[Numbers, ...]:
        if self.follows is None:
            return self.weights
        impedance = end.density * end.wave_speed / end.area
        moved = self.follows * jnp.minimum(impedance - self.proximal, self.distal)
        return _weights(self.proximal + moved, self.distal - moved, self.compliance / end.step)


def _weights(proximal: Numbers, distal: Numbers, compliance: Numbers) -> tuple[Numbers, ...]:
    """For a compliance over the time step: the resistance over the step, the shares of the charge
    that are felt during it and kept after it, and the charge gained for each unit of flow."""
    steps = jnp.maximum(distal * compliance, 1e-9)  # the time constant
    lost = -jnp.expm1(-1 / steps)
    return proximal + (1 - steps * lost) * distal, steps * lost, 1 - lost, lost * distal
