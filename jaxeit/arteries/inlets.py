"""What drives a network: a flow or a pressure that repeats with each beat."""

from typing import ClassVar

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from jaxeit.arteries.couplings import Coupling, CouplingState, End, Equivalent, Relation
from jaxeit.arteries.parts import Requirement
from jaxeit.backend.arrays import Fixed, Numbers, as_numbers, as_parameter, is_traced, namespace

MAX_HALF_SINE_RATE = 220  # beats a minute; ejection would take no time at 243
FILLING_START, FILLING_TIME = 0.25, 0.3  # seconds


class Inlet(Coupling):
    """A waveform at a vessel's start, over one beat."""

    is_flow: ClassVar[bool] = True
    sweeps: ClassVar[int] = 1

    def integral(self, phases: Numbers, period: Numbers) -> Numbers:
        """The waveform's integral over the phase, from 0 up to phases between 0 and 1."""
        raise NotImplementedError

    def scaled(self, factor: Numbers) -> "Inlet":
        """With every value multiplied by the factor."""
        return eqx.tree_at(lambda inlet: inlet.size, self, self.size * factor)

    @property
    def size(self) -> Numbers:
        """The parameter that the waveform is proportional to."""
        raise NotImplementedError

    def signal(self, count: int, period: Numbers) -> Numbers:
        return self.means(count, period)

    def relation(self, state: CouplingState, end: End) -> Relation:
        return Relation(end.signal, 1, 0) if self.is_flow else Relation(end.signal, 0)

    def equivalent(self, end: End, afterload: Numbers) -> Equivalent:
        return Equivalent(end.signal, self.is_flow)

    def means(self, count: int, period: Numbers) -> Numbers:
        """(count,) means over equal steps, the first of them centred on time 0.

        Unlike point samples, they keep the stroke volume exact and are smooth in the heart rate.
        """
        xp = namespace(self, period)
        totals = self.integral(np.append((np.arange(count) + 0.5) / count, 1), period)
        return count * xp.diff(totals[:-1], prepend=totals[-2:-1] - totals[-1])


class TabulatedInlet(Inlet):
    """A waveform that is linear between rows. Another heart rate stretches it in time.

    Args:
        times: (rows,) seconds, rising from 0. The last is the period.
        values: (rows,) in SI units.
    """

    times: Fixed = eqx.field(static=True)
    values: Numbers

    def __init__(self, times: ArrayLike, values: ArrayLike) -> None:
        times, values = as_numbers(times, "inlet's times"), as_numbers(values, "inlet's values")
        if times.ndim != 1 or times.shape != values.shape or len(times) < 2:
            raise ValueError("An inlet's table needs two rows or more, of a time and a value each.")
        gaps = np.diff(times)
        if not (rising := (gaps > 0) & np.isfinite(gaps)).all():
            pair = times[rising.argmin() :][:2]
            raise ValueError(
                "An inlet's times must rise, but {:g} comes before {:g}.".format(*pair)
            )
        if not 0 <= times[0] <= 1.01 * gaps[0]:
            raise ValueError(f"An inlet's times must start at 0, not at {times[0]:g} s.")
        if times[0] > 0:  # the row for time 0 is left out, since it equals the last
            times, values = np.append(0, times), values[np.arange(-1, len(values))]
        self.times, self.values = Fixed(times), as_parameter(values, "inlet's values")

    @property
    def period(self) -> float:
        """Seconds, as the table was given."""
        return float(self.times.values[-1])

    @property
    def size(self) -> Numbers:
        return self.values

    def integral(self, phases: Numbers, period: Numbers) -> Numbers:
        xp, knots = namespace(self), self.times.values / self.period
        gaps, starts, ends = np.diff(knots), self.values[:-1], self.values[1:]
        areas = gaps * (starts + ends) / 2
        rows = (np.searchsorted(knots, phases) - 1).clip(0, len(gaps) - 1)
        part = phases - knots[rows]
        middle = starts[rows] + (ends - starts)[rows] * (part / (2 * gaps[rows]))
        return (xp.cumsum(areas) - areas)[rows] + part * middle


class FlowTable(TabulatedInlet):
    """Inflow in m³/s, at times in seconds that end on the period."""

    def __init__(self, times: ArrayLike, flows: ArrayLike) -> None:
        super().__init__(times, flows)

    def following(self, interval: Numbers, period: Numbers) -> "FlowTable":
        raise ValueError(
            "A table of flows cannot follow an irregular rhythm. Take an Ejection, a HalfSine or "
            "a Ventricle as the inlet."
        )


class PressureTable(TabulatedInlet):
    """Static pressure in Pa, at times in seconds that end on the period. It is an outlet too."""

    is_flow: ClassVar[bool] = False

    def __init__(self, times: ArrayLike, pressures: ArrayLike) -> None:
        super().__init__(times, pressures)


class HalfSine(Inlet):
    """A heart that ejects its stroke volume, in m³, as half a sine that starts at time 0.

    Ejection lasts 0.413 - 0.0017 HR seconds, at a heart rate HR in beats a minute, unless an
    `ejection_time` in seconds is given.
    """

    stroke_volume: Numbers = eqx.field(converter=lambda value: as_parameter(value, "stroke volume"))
    ejection_time: Numbers | None = eqx.field(
        default=None, converter=lambda x: None if x is None else as_parameter(x, "ejection time")
    )

    @property
    def size(self) -> Numbers:
        return self.stroke_volume

    def integral(self, phases: Numbers, period: Numbers) -> Numbers:
        xp = namespace(self, phases, period)
        angle = np.pi * xp.minimum(phases * period / self._duration(period), 1)
        return self.stroke_volume / period * (1 - xp.cos(angle)) / 2

    def following(self, interval: Numbers, period: Numbers) -> "HalfSine":
        """The beat after an interval of so many seconds, where `period` is the usual one.

        Its volume and duration follow that interval, by `after_interval`, and not its own length.
        """
        volume, time = after_interval(interval, period)
        return HalfSine(self.stroke_volume * volume, self._duration(period) * time)

    def requirements(self, period: Numbers) -> list[Requirement]:
        volume, time, rate = self.stroke_volume, self.ejection_time, 60 / period
        filled = "stroke volume", volume, volume >= 0, "must be zero or more"
        if time is not None:
            return [filled, ("ejection time", time, (time > 0) & (time < 2), "must be 0 to 2 s")]
        limit = f"a half sine takes at most {MAX_HALF_SINE_RATE}"
        return [filled, ("heart rate", rate, period >= 60 / MAX_HALF_SINE_RATE, limit)]

    def _duration(self, period: Numbers) -> Numbers:
        return ejection_time(period) if self.ejection_time is None else self.ejection_time


def after_interval(interval: Numbers, period: Numbers) -> tuple[Numbers, Numbers]:
    """Factors on the stroke volume and the ejection time of a beat that follows this interval.

    Stroke volume rises with the preceding interval, which is the time to fill (Rawles 1988, Int J
    Biomed Comput 23:57). The curve is assumed: 1 - exp(-(interval - 0.25 s) / 0.3 s). Ejection time
    is linear in it, close to the regression of Weissler et al. 1961, Am Heart J 62.
    """
    if not is_traced(interval) and not 0 < np.min(interval) <= np.max(interval) <= 60:
        raise ValueError(f"An interval between beats must be 0 to 60 seconds, not {interval}.")
    if not is_traced(period) and not np.all(np.asarray(period) > FILLING_START):
        raise ValueError(f"The usual period must exceed {FILLING_START} s, to let the heart fill.")
    xp = namespace(interval, period)
    filled, usual = (
        -xp.expm1(xp.minimum(FILLING_START - xp.asarray(time), 0) / FILLING_TIME)
        for time in (interval, period)
    )
    return filled / usual, (0.45 + filled) / (0.45 + usual)


def ejection_time(period: Numbers) -> Numbers:
    """Seconds of systole in a beat of this many seconds."""
    return 0.413 - 0.0017 * 60 / period
