"""The flow out of a human left ventricle."""

from math import comb

import equinox as eqx
import numpy as np
from numpy.polynomial import Polynomial

from jaxeit.arteries.inlets import Inlet, after_interval
from jaxeit.arteries.parts import Requirement
from jaxeit.backend.arrays import Floats, Numbers, as_parameter, is_positive, is_traced, namespace

#: Systole lasts as the period to this power: the slope of Weissler's 0.413 - 0.0017 HR at 70 beats
#: a minute. That line itself would leave only 0.11 s at 180.
TIMING_EXPONENT = 0.4


def _volume_polynomial(*bernstein_weights: float) -> Floats:
    """The integral from 0 of a flow over the interval from 0 to 1, highest power first."""
    x, degree = Polynomial([0, 1]), len(bernstein_weights) - 1
    flow = Polynomial(0)
    for k, weight in enumerate(bernstein_weights):
        flow += weight * comb(degree, k) * x**k * (1 - x) ** (degree - k)
    return flow.integ().coef[::-1]


# Flows as shares of the peak. The fall is the mean of the Pulse Wave Database's and ADAN56's.
RISE = _volume_polynomial(0, 0.75, 1, 1)
FALL = _volume_polynomial(1, 1, 0.49, 0.28, 0.4, 0)
CLOSURE = _volume_polynomial(0, 0.5, 1, 0, 0)


class Ejection(Inlet):
    """A realistic aortic inflow: a quick rise, a slower fall, and backflow as the valve closes.

    It starts at time 0. Choose it over `HalfSine` for a realistic peak velocity and dicrotic notch.

    Args:
        stroke_volume: m³ a beat, net of the backflow, at any heart rate.
        ejection_time: seconds of forward flow.
        time_to_peak: seconds.
        backflow: m³. It takes a tenth of the ejection time, and longer if the valve leaks.
        heart_rate: beats a minute at which the two times hold. At another rate, they scale as the
            period to the power 0.4. With None they hold at any rate.
    """

    stroke_volume: Numbers
    ejection_time: Numbers
    time_to_peak: Numbers
    backflow: Numbers
    heart_rate: Numbers | None

    def __init__(
        self,
        stroke_volume: Numbers,
        ejection_time: Numbers = 0.282,
        time_to_peak: Numbers = 0.079,
        backflow: Numbers = 0.73e-6,
        heart_rate: Numbers | None = 70.0,
    ) -> None:
        self.stroke_volume = as_parameter(stroke_volume, "stroke volume")
        self.ejection_time = as_parameter(ejection_time, "ejection time")
        self.time_to_peak = as_parameter(time_to_peak, "time to peak")
        self.backflow = as_parameter(backflow, "backflow")
        self.heart_rate = None if heart_rate is None else as_parameter(heart_rate, "heart rate")
        if not is_traced(self):
            for name, values, good, demand in self._own_requirements():
                for value in np.broadcast_to(values, np.shape(good))[~good]:
                    raise ValueError(f"The {name} is {value:.4g}, but {demand}.")

    @property
    def size(self) -> Numbers:
        return self.stroke_volume

    def scaled(self, factor: Numbers) -> "Ejection":
        volumes = self.stroke_volume * factor, self.backflow * factor
        return eqx.tree_at(lambda inlet: (inlet.stroke_volume, inlet.backflow), self, volumes)

    def times(self, period: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Seconds to the peak, the end of ejection and the end of backflow, at this period."""
        forward = self.stroke_volume + self.backflow
        leak = self.backflow / namespace(forward).where(forward > 0, forward, 1)
        ratio = 1 if self.heart_rate is None else period * self.heart_rate / 60
        stretch = ratio**TIMING_EXPONENT
        end = self.ejection_time * stretch
        return self.time_to_peak * stretch, end, end * (1.08 + 2 * leak)

    def integral(self, phases: Numbers, period: Numbers) -> Numbers:
        xp, (peak, end, shut) = namespace(self, phases, period), self.times(period)

        def volume(polynomial: Floats, start: Numbers, stop: Numbers) -> Numbers:
            part, total = xp.clip((phases * period - start) / (stop - start), 0, 1), 0
            for coefficient in polynomial.tolist():
                total = total * part + coefficient
            return total

        forward = peak * volume(RISE, 0, peak) + (end - peak) * volume(FALL, peak, end)
        forward = forward / (peak * float(RISE.sum()) + (end - peak) * float(FALL.sum()))
        backward = volume(CLOSURE, end, shut) / float(CLOSURE.sum())
        return (self.stroke_volume * forward + self.backflow * (forward - backward)) / period

    def following(self, interval: Numbers, period: Numbers) -> "Ejection":
        """The beat after an interval of so many seconds, where `period` is the usual one.

        Its volumes and times follow that interval, by `after_interval`, and not its own length.
        """
        (volume, time), (peak, end, _) = after_interval(interval, period), self.times(period)
        return Ejection(
            self.stroke_volume * volume, end * time, peak * time, self.backflow * volume, None
        )

    def requirements(self, period: Numbers) -> list[Requirement]:
        if self.heart_rate is None:  # a premature beat may cut it short
            return self._own_requirements()
        shut = self.times(period)[2]
        name = "time that ejection and backflow take"
        return [
            *self._own_requirements(),
            (name, shut, shut < period, "must be less than the period"),
        ]

    def _own_requirements(self) -> list[Requirement]:
        volume, time, peak, back = (
            self.stroke_volume,
            self.ejection_time,
            self.time_to_peak,
            self.backflow,
        )
        rate = np.ones(()) if self.heart_rate is None else self.heart_rate
        return [
            ("stroke volume", volume, (volume >= 0) & (volume < 1e-2), "must be 0 to 0.01 m³"),
            ("ejection time", time, (time > 0) & (time < 2), "must be between 0 and 2 seconds"),
            ("time to peak", peak, (peak > 0) & (peak < time), "must lie within the ejection time"),
            (
                "backflow",
                back,
                (back >= 0) & (back <= 3 * volume),
                "must be in m³, from 0 to three times the stroke volume",
            ),
            ("ejection's heart rate", rate, is_positive(rate), "must be positive"),
        ]
