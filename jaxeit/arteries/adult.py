"""A healthy adult's personal parameters, and populations of adults."""

import dataclasses
from collections.abc import Mapping
from itertools import product

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxeit.arteries import ageing, anatomy
from jaxeit.arteries.ejection import Ejection
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.inlets import Requirement
from jaxeit.arteries.network import Network
from jaxeit.backend.arrays import Numbers, as_numbers, is_traced, namespace, require_counts

MAX_PEOPLE = 10**6
MAX_SCORE = 2.5  # of random draws
DESIGN = [
    "heart_rate",
    "stroke_volume",
    "ejection_time",
    "mean_pressure",
    "wave_speed",
    "large_diameter",
]
#: What a living adult may have. Other values are taken for wrong units.
LIMITS = {
    "age": (18, 100, "years"),
    "height": (1.2, 2.3, "metres"),
    "heart_rate": (25, 220, "beats a minute"),
    "stroke_volume": (5e-6, 3e-4, "m³"),
    "ejection_time": (0.08, 0.7, "seconds"),
    "time_to_peak": (0.015, 0.3, "seconds"),
    "backflow": (0, 2e-4, "m³"),
    "mean_pressure": (4e3, 3e4, "Pa"),
    "outlet_pressure": (0, 1.2e4, "Pa"),
    "wave_speed": (3, 50, "m/s"),
    "large_diameter": (0.5, 2, "as a factor"),
    "small_stiffness": (0.1, 5, "as a factor"),
    "small_diameter": (0.5, 2, "as a factor"),
    "peripheral_compliance": (0.01, 10, "as a factor"),
    "wall_viscosity": (0, 10, "as a factor"),
    "arm_impedance": (0.1, 10, "as a factor"),
    "leg_impedance": (0.1, 10, "as a factor"),
}


class Adult(eqx.Module):
    """One person's parameters, or many people's along a leading axis: `Adult(60).network()`.

    A parameter that is not given takes the value that is usual for the age and for the parameters
    before it. It is a pytree, and making it and its network both work under `jit`, `vmap` and
    `grad`. Factors are relative to the published 25-year-old, scaled to the height.

    Args:
        age: 18 to 100 years. The laws are published for 25 to 75, and extended beyond.
        height: metres; 1.75 by default.
        scores: for any parameters but the age, how many standard deviations each lies above its
            usual value. In a fit, these are the unknowns, with standard normal priors.
        values: any other attributes.

    Attributes:
        heart_rate: beats a minute.
        stroke_volume, ejection_time, time_to_peak, backflow: as for `Ejection`, at that rate.
        mean_pressure: Pa, which sets the beds' resistance. The aorta's is 1 to 2 mmHg higher.
        outlet_pressure: Pa, to which the beds drain.
        wave_speed: m/s from carotid to mid-thigh at the diastolic pressure, which sets the large
            arteries' stiffness.
        large_diameter: a factor on the arteries over 4.2 mm in radius.
        small_stiffness: a factor on the stiffness that narrow arteries have above the large ones'.
        small_diameter: a factor on the other arteries.
        peripheral_compliance, wall_viscosity: factors.
        arm_impedance, leg_impedance: factors on the proximal resistance of those limbs' outlets,
            whose totals stay. At 1 they match their vessels, and above it they reflect more.
    """

    age: Numbers
    height: Numbers
    heart_rate: Numbers
    stroke_volume: Numbers
    ejection_time: Numbers
    time_to_peak: Numbers
    backflow: Numbers
    mean_pressure: Numbers
    outlet_pressure: Numbers
    wave_speed: Numbers
    large_diameter: Numbers
    small_stiffness: Numbers
    small_diameter: Numbers
    peripheral_compliance: Numbers
    wall_viscosity: Numbers
    arm_impedance: Numbers
    leg_impedance: Numbers

    def __init__(
        self,
        age: ArrayLike = 45.0,
        height: ArrayLike | None = None,
        *,
        scores: Mapping[str, ArrayLike] | None = None,
        **values: ArrayLike | None,
    ) -> None:
        given = {"age": age, "height": height, **values}
        known = {name: _real(x, name) for name, x in given.items() if x is not None}
        shifts = {name: _real(x, f"score of {name}") for name, x in (scores or {}).items()}
        for name in *given, *shifts:
            if name not in LIMITS:
                raise ValueError(f"An adult has no {name!r}. It has {', '.join(LIMITS)}.")
            if name in known and name in shifts:
                raise ValueError(f"The {name.replace('_', ' ')} has a value, so it takes no score.")
        shapes = {x.shape for x in (*known.values(), *shifts.values())} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or shape == (0,) for shape in shapes):
            raise ValueError("Each parameter takes one number, or one for each of the same people.")
        shape = shapes.pop() if shapes else ()
        for name in LIMITS:
            if name not in known:
                known[name] = ageing.spread(name, known).at(shifts.get(name, 0.0))
            _require_within(name, known[name])
            setattr(self, name, namespace(known[name]).broadcast_to(known[name], shape)[()])
        for name, values_, good, demand in _joint_limits(self):
            if not is_traced(good) and not np.all(good):
                raise ValueError(f"The {name} is {values_[~good][0]:.4g}, but {demand}.")

    @classmethod
    def random(
        cls,
        count: int,
        age: float | tuple[float, float] = (25, 75),
        *,
        seed: int = 0,
        **values: ArrayLike,
    ) -> "Adult":
        """People whose scores are independent and normal, within 2.5 standard deviations.

        Args:
            age: one, or a range to draw evenly from.
            values: parameters that are not to be drawn, such as `height=1.6`.
        """
        from scipy.special import ndtr, ndtri

        require_counts(count=count)
        if count > MAX_PEOPLE:
            raise ValueError(f"At most {MAX_PEOPLE:,} people are drawn at once, not {count:,}.")
        if np.shape(age) not in ((), (2,)):
            raise ValueError(f"The age is one number or a range, (least, greatest), not {age!r}.")
        _require_within("age", _real(age, "age"))
        shares, *draws = np.random.default_rng(seed).random((count, len(LIMITS))).T
        tail, (youngest, oldest) = ndtr(-MAX_SCORE), np.broadcast_to(age, 2)
        pairs = zip(list(LIMITS)[1:], ndtri(tail + (1 - 2 * tail) * np.array(draws)), strict=True)
        scores = {name: score for name, score in pairs if name not in values}
        return cls(youngest + shares * (oldest - youngest), scores=scores, **values)

    @classmethod
    def factorial(cls) -> "Adult":
        """The 4,374 people of the Pulse Wave Database's design, in order of age.

        At 25, 35, ... 75 years, it has every combination of the scores -1, 0 and 1 for heart rate,
        stroke volume, ejection time, mean pressure, wave speed and the large arteries' diameter.
        """
        ages, *scores = np.transpose(list(product(range(25, 76, 10), *[(-1, 0, 1)] * len(DESIGN))))
        return cls(ages, scores=dict(zip(DESIGN, scores, strict=True)))

    @property
    def parameters(self) -> dict[str, Numbers]:
        """By name, as for `pandas.DataFrame`."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def standard_deviations(self) -> dict[str, Numbers]:
        """Of each parameter but the age, among people who share the parameters before it."""
        spreads = {name: ageing.spread(name, self.parameters) for name in list(LIMITS)[1:]}
        return {name: x.median * (x.below + x.above) / 2 for name, x in spreads.items()}

    def __len__(self) -> int:
        return np.size(self.age)

    def __getitem__(self, people: int | slice | Numbers) -> "Adult":
        """One of many people, or several."""
        return jax.tree.map(lambda values: values[people], self)

    def network(self) -> Network:
        """This person's 116 arteries. Under a transformation, impossible values fail the run."""
        if np.ndim(self.age):
            raise ValueError(
                f"These are {len(self):,} people, and a network is one person's. Take `people[i]`, "
                "or use `simulate_cohort` or `jax.vmap`."
            )
        is_possible = True
        for name, (low, high, _) in LIMITS.items():
            is_possible &= (low <= getattr(self, name)) & (getattr(self, name) <= high)
        for _, _, good, _ in _joint_limits(self):
            is_possible &= good
        timing = self.ejection_time, self.time_to_peak
        network = anatomy.arteries(
            size=self.height / ageing.USUAL_HEIGHT,
            arch_length=ageing.arch_length(self.age),
            large_diameter=self.large_diameter,
            small_diameter=self.small_diameter,
            wave_speed=self.wave_speed,
            small_stiffness=self.small_stiffness,
        )
        flow = self.stroke_volume * self.heart_rate / 60
        resistance = anatomy.BED_SHARE * (self.mean_pressure - self.outlet_pressure) / flow
        network = anatomy.with_beds(network, resistance, self.arm_impedance, self.leg_impedance)
        return network.replace(
            compliance=network.compliance * self.peripheral_compliance,
            outlet_pressure=network.topology.closed_by("windkessel") * self.outlet_pressure,
            wall_viscosity=network.wall_viscosity * self.wall_viscosity,
            reference_pressure=ageing.by_age(ageing.DIASTOLIC_PRESSURE, self.age) * MMHG,
            heart_rate=namespace(self).where(is_possible, self.heart_rate, np.nan),
            inlets=[Ejection(self.stroke_volume, *timing, self.backflow, self.heart_rate)],
        )


def _real(values: ArrayLike, name: str) -> Numbers:
    array = as_numbers(values, name.replace("_", " "))
    if array.dtype.kind == "c":
        raise ValueError(f"The {name.replace('_', ' ')} must be real.")
    return array.astype(float)


def _require_within(name: str, values: Numbers) -> None:
    low, high, unit = LIMITS[name]
    if not is_traced(values):
        for value in np.asarray(values)[~((low <= values) & (values <= high))]:
            hint = ""
            if name == "height" and low <= value / 100 <= high:
                hint = f" For {value:g} centimetres, give {value / 100:g}."
            raise ValueError(
                f"The {name.replace('_', ' ')} is {value:.4g}, but an adult's must be {low:g} to "
                f"{high:g} {unit}.{hint}"
            )


def _joint_limits(person: Adult) -> list[Requirement]:
    pressure, peak = person.mean_pressure, person.time_to_peak
    return [
        ("mean pressure", pressure, pressure > person.outlet_pressure, "must exceed the outlets'"),
        ("time to peak", peak, peak < person.ejection_time, "must lie within the ejection time"),
    ]
