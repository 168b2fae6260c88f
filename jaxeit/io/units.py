"""The units that a table's header may give its columns."""

import math
import re
from typing import NamedTuple

from jaxeit.arteries.features import MMHG
from jaxeit.io.records import as_key

CMH2O = 98.0665
BRACKETS = re.compile(r"[(\[]([^(\[]*)[)\]]$")
SECOND = "(s|secs?|seconds?)"
#: By quantity: the usual spelling, the size in SI, and a pattern for the others after `as_key`.
_SPELLINGS: dict[str, list[tuple[str, float, str]]] = {
    "time": [
        ("s", 1, SECOND),
        ("ms", 1e-3, "msecs?|milliseconds?"),
        ("us", 1e-6, "usecs?|microseconds?"),
        ("min", 60, "mins|minutes?"),
    ],
    "length": [("m", 1, "met(re|er)s?"), ("cm", 1e-2, ""), ("mm", 1e-3, ""), ("um", 1e-6, "")],
    "pressure": [
        ("Pa", 1, "n_per_m2"),
        ("kPa", 1e3, "k_pa"),
        ("MPa", 1e6, ""),
        ("hPa", 100, "mbar"),
        ("mmHg", MMHG, "mm_hg|torr"),
        ("cmH2O", CMH2O, "cm_h2o"),
        ("dyn/cm2", 0.1, "dynes?_per_cm2"),
    ],
    "velocity": [
        (f"{name}/s", size, f"{name}_(per_{SECOND}|{SECOND}(_1)?)")
        for name, size in (("m", 1), ("cm", 1e-2), ("mm", 1e-3))
    ],
    "flow": [
        (f"{name}/{time}", size / seconds, f"({volume})_(per_{per}|{per}(_1)?)")
        for name, size, volume in (
            ("m3", 1, "m3"),
            ("mL", 1e-6, "ml|cm3|cc"),
            ("L", 1e-3, "l"),
            ("uL", 1e-9, "ul|mm3"),
        )
        for time, seconds, per in (("s", 1, SECOND), ("min", 60, "min"))
    ],
    "resistance": [
        ("Pa s/m3", 1, "pa_?s_(per_m3|m_3)"),
        ("mmHg s/mL", MMHG * 1e6, ""),
        ("dyn s/cm5", 1e5, ""),
    ],
    "compliance": [
        ("m3/Pa", 1, "m3_pa_1"),
        ("mL/mmHg", 1e-6 / MMHG, ""),
        ("cm5/dyn", 1e-5, ""),
    ],
    "viscosity": [("Pa s", 1, ""), ("kPa s", 1e3, ""), ("poise", 0.1, "dyn_s_per_cm2")],
    "tension": [("Pa m", 1, "n_per_m")],
    "voltage": [
        ("V", 1, "volts?"),
        ("mV", 1e-3, "millivolts?|m_v"),
        ("uV", 1e-6, "microvolts?"),
        ("nV", 1e-9, ""),
    ],
    "capacitance": [("nF", 1e-9, ""), ("pF", 1e-12, ""), ("fF", 1e-15, "")],
    "impedance": [("ohm", 1, "ohms|ω"), ("milliohm", 1e-3, "mohms?|mω"), ("kohm", 1e3, "kω")],
    "angle": [("rad", 1, "radians?"), ("mrad", 1e-3, ""), ("deg", math.pi / 180, "degrees?")],
    "frequency": [("Hz", 1, "hertz"), ("kHz", 1e3, "k_hz"), ("MHz", 1e6, "")],
}


class Unit(NamedTuple):
    """`size` is in SI. A unit that is not known has no `quantity`."""

    name: str
    quantity: str = ""
    size: float = 1.0


_UNITS = [
    (Unit(name, quantity, float(size)), "|".join(filter(None, (as_key(name), others))))
    for quantity, spellings in _SPELLINGS.items()
    for name, size, others in spellings
]
VOLTS = {name: float(size) for name, size, _ in _SPELLINGS["voltage"]}
_ANY = "|".join(f"(?P<u{i}>{pattern})" for i, (_, pattern) in enumerate(_UNITS))
_ENDING = re.compile(f"(?:^|_)(?:in_)?(?:{_ANY})$")


def split_unit(name: str) -> tuple[str, Unit | None]:
    """`Q (mL/s)` or `Q/(mL/s)` as `q` and its unit. A unit alone leaves an empty stem."""
    key = as_key(name.replace("**", "^"))
    if not (match := _ENDING.search(key.replace("\N{GREEK SMALL LETTER MU}", "u"))):
        return key, None
    stem = key[: match.start()]
    # The last word of `Q (gal/min)` or `Q_gal_per_min` is no unit of the column.
    if stem.endswith("_per") and not re.match(r"[^(\[]*/", name):
        return key, None
    return stem.removesuffix("_per"), _UNITS[int(str(match.lastgroup)[1:])][0]


def as_stem(name: str) -> str:
    """A column's name as a key, without its unit, even an unknown one in brackets."""
    stem, unit = split_unit(name)
    return (stem if unit else as_key(BRACKETS.sub("", name))) or as_key(name)


def as_unit(cell: str) -> Unit | None:
    """The unit, if the cell holds nothing else."""
    stem, unit = split_unit(cell)
    return None if stem else unit


def unit_names(quantity: str) -> str:
    *others, last = (name for name, _, _ in _SPELLINGS[quantity])
    return f"{', '.join(others)} or {last}" if others else last
