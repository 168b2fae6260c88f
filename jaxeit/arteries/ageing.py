"""How healthy people's hearts and arteries change with age, and how they vary at one age.

The laws are those from which Charlton et al. 2019 (doi:10.1152/ajpheart.00218.2019) made the Pulse
Wave Database, unless a comment says that a value is assumed. The authors named are their sources.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxeit.arteries.ejection import TIMING_EXPONENT
from jaxeit.arteries.features import MMHG
from jaxeit.backend.arrays import Numbers, namespace

USUAL_HEIGHT = 1.75  # metres, assumed of the published anatomy
OUTLET_IMPEDANCES = {"arm_impedance": 1.7, "leg_impedance": 1.2}

# Each table has a value for 15, 25, ... years, and holds its last one beyond.
HEART_RATE = 72.9, 72.9, 76.8, 77.7, 77.3, 76.5, 74.4, 72.1, 71.9  # Yashin 2006
MEAN_PRESSURE = 88, 88.9, 91.9, 95, 95, 94.1, 93.1, 92.1, 92  # McEniery 2005, men, mmHg
DIASTOLIC_PRESSURE = 73, 74.9, 76.9, 79, 79, 78.1, 76.1, 75, 75
#: One standard deviation of the wave speed below and above its median, as shares.
SLOWER = 0.104, 0.104, 0.132, 0.119, 0.135, 0.150, 0.192, 0.192
FASTER = 0.130, 0.130, 0.168, 0.186, 0.193, 0.242, 0.288, 0.288

#: Carotid-femoral wave speed is a + b age + c age², by mean pressure (Mattace-Raso 2010). The first
#: row extends the next two. A row holds the mmHg, a, b and c.
WAVE_SPEED = np.array(
    [
        (57.5, 4.85, 0, 0.03e-3),
        (92.5, 5.55, 0, 0.83e-3),
        (99.5, 5.69, 0, 0.99e-3),
        (106.5, 5.91, 0, 1.05e-3),
        (117.0, 6.17, 0, 1.18e-3),
        (131.0, 5.73, 0.044, 0.85e-3),
    ]
)

#: Means and standard deviations in healthy men and women (McEniery 2005), in mmHg or as a ratio.
HEALTHY = {
    "brachial systolic": (
        (118.6, 120.7, 119.2, 121.2, 123.4, 126.0, 127.0, 129.0),
        (11.2, 10.9, 11.3, 10.7, 10.2, 9.6, 9.5, 9.1),
    ),
    "brachial diastolic": (
        (72.6, 74.3, 75.6, 76.8, 76.9, 75.8, 74.0, 72.5),
        (8.0, 9.4, 9.1, 8.7, 8.2, 8.2, 8.7, 8.9),
    ),
    "brachial mean": (
        (87.1, 87.9, 90.1, 92.3, 93.9, 93.5, 92.5, 91.0),
        (8.1, 8.1, 8.7, 8.5, 7.6, 7.6, 7.5, 8.1),
    ),
    "brachial pulse": (
        (46.1, 46.8, 44.2, 44.4, 46.0, 50.1, 52.5, 56.0),
        (9.7, 8.8, 9.0, 8.3, 8.6, 8.1, 8.7, 10.1),
    ),
    "aortic systolic": (
        (100.8, 103.6, 107.1, 110.8, 115.0, 117.5, 118.5, 120.0),
        (8.8, 8.6, 10.2, 10.3, 10.1, 9.6, 9.0, 9.6),
    ),
    "aortic pulse": (
        (27.3, 28.9, 30.5, 33.5, 36.6, 41.2, 49.1, 47.0),
        (5.8, 6.5, 7.0, 7.2, 7.7, 7.8, 10.3, 10.8),
    ),
    "amplification": (
        (1.70, 1.66, 1.46, 1.34, 1.27, 1.23, 1.21, 1.22),
        (0.13, 0.17, 0.19, 0.16, 0.15, 0.12, 0.11, 0.14),
    ),
}


class Spread(NamedTuple):
    """A positive quantity: its median, and a standard deviation below and above, as shares."""

    median: Numbers
    below: Numbers
    above: Numbers

    def at(self, score: Numbers) -> Numbers:
        """So many standard deviations from the median: exact at -1, 0 and 1, and positive."""
        xp = namespace(self, score)
        up, down = xp.log1p(self.above), xp.log1p(-self.below)
        skew = score**2 / xp.sqrt((1 + score**2) / 2)
        return self.median * xp.exp(((up - down) * score + (up + down) * skew) / 2)


def spread(name: str, known: Mapping[str, Numbers]) -> Spread:
    """Of one of `Adult`'s parameters, given the values of those before it."""
    age = known["age"]

    def even(median: Numbers, deviation: Numbers) -> Spread:
        return Spread(median, deviation / median, deviation / median)

    match name:
        case "height":  # assumed
            return even(USUAL_HEIGHT, 0.08)
        case "heart_rate":
            return even(by_age(HEART_RATE, age), 11.2)
        case "stroke_volume":  # Poppe 2015; the square of the height is assumed
            size = 1e-6 * (known["height"] / USUAL_HEIGHT) ** 2
            return even(size * (72.645 - 0.25245 * age), size * (18.06 - 0.081 * age))
        case "ejection_time":  # the powers are after Weissler; the 4% that is left is assumed
            rate, volume = (
                known[x] / spread(x, known).median for x in ("heart_rate", "stroke_volume")
            )
            return Spread(0.282 * rate**-TIMING_EXPONENT * volume**0.3, 0.04, 0.04)
        case "time_to_peak":  # Kamimura 2016; that it follows the heart rate is assumed
            rate = known["heart_rate"] / spread("heart_rate", known).median
            return Spread(0.079 * rate**-TIMING_EXPONENT, 11 / 79, 11 / 79)
        case "backflow":  # Bensalah 2014
            return even(0.73e-6, 0.63e-6)
        case "mean_pressure":
            return even(by_age(MEAN_PRESSURE, age) * MMHG, (7.98 - 0.0095 * age) * MMHG)
        case "outlet_pressure":  # Parazynski 1993
            return even(33.2 * MMHG, 5.4 * MMHG)
        case "wave_speed":
            xp, (pressures, *terms) = namespace(known), WAVE_SPEED.T
            a, b, c = (xp.interp(known["mean_pressure"] / MMHG, pressures, x) for x in terms)
            return Spread(a + b * age + c * age**2, by_age(SLOWER, age), by_age(FASTER, age))
        case "large_diameter":  # Hickson 2010, Hansen 1995, Agmon 2003
            return Spread(1 + 0.003653 * (age - 25), 0.09, 0.09)
        case "small_diameter":  # assumed
            return even(1.0, 0.09)
        case "peripheral_compliance":  # McVeigh 1999, Resnick 2000
            return Spread((113 - age) / 88, 0.274, 0.274)
        case "small_stiffness" | "wall_viscosity":  # assumed
            return Spread(1.0, 0.25, 1 / 3)
        case "arm_impedance" | "leg_impedance":  # fitted to the database; the spread is assumed
            return Spread(OUTLET_IMPEDANCES[name], 1 / 3, 0.5)
    raise ValueError(f"An adult has no parameter {name!r}.")


def arch_length(age: Numbers) -> Numbers:
    """Of the ascending aorta and the first part of the arch, as a factor (Hickson 2010)."""
    return 1 + 0.008004 * (age - 25)


def by_age(table: Sequence[float], age: Numbers) -> Numbers:
    """A table at any age, by a cubic whose slope is continuous."""
    xp, values = namespace(age), np.array(table, float)
    slopes = np.append(np.gradient(values)[:-1], 0)
    decades = xp.clip((age - 15) / 10, 0, len(values) - 1)
    row = xp.minimum(decades.astype(int), len(values) - 2)
    (start, leaving), (end, arriving) = (xp.asarray([values, slopes])[:, row + k] for k in (0, 1))
    x, rise = decades - row, end - start
    return start + x * rise + x * (1 - x) * ((1 - x) * (leaving - rise) - x * (arriving - rise))
