"""Measured pulse waves, from a table whose columns name their sites and units."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.patient import CHANNELS, Channel
from jaxeit.files import PathLike, reading
from jaxeit.io.records import as_key, read_records
from jaxeit.io.tables import as_number, require_one_decimal_mark

MAX_BYTES = 2**26
SECONDS = {"_s": 1.0, "": 1.0, "_sec": 1.0, "_seconds": 1.0, "_ms": 1e-3}
TIMES = {name + unit: size for name in ("t", "time") for unit, size in SECONDS.items()}
#: How a column's name may end, and that unit in SI.
ENDINGS = {
    "pressure": {"mm_?hg": MMHG, "kpa": 1e3, "pa": 1.0},
    "velocity": {f"{x}(_per)?_s(ec)?": size for x, size in (("cm", 0.01), ("mm", 1e-3), ("m", 1))},
    "flow": {"ml(_per)?_s": 1e-6, "ml(_per)?_min": 1e-6 / 60, "m3(_per)?_s": 1.0},
}
ALIASES = {"brachial": ("abp", "art")}  # as bedside monitors name the line in an arm


class MeasuredWaves(NamedTuple):
    """Times (T,) in seconds, and waves (T,) by channel, in SI units and NaN where missing.

    Attributes:
        notes: on how a file's columns were taken.
    """

    t: Floats
    waves: Mapping[str, Floats]
    notes: tuple[str, ...] = ()


def read_waves(path: PathLike, channels: Mapping[str, Channel] = CHANNELS) -> MeasuredWaves:
    """A CSV with a time, such as `t_s`, and columns such as `brachial_mmHg` or `femoral (kPa)`."""
    with reading(path, MAX_BYTES) as path:
        records = read_records(path, *TIMES, least=2)
        if not records:
            raise ValueError("The file has no rows under its header.")
        names = list(records[0][1])
        time, *others = (name for name in names if name in TIMES)
        found, notes = {}, []
        for name, channel in channels.items():
            if (match := _column(names, name, channel)) is not None:
                found[name] = match
                if as_key(name) not in match[0]:
                    notes.append(
                        f"The column {match[0]} is taken for the {name} {channel.quantity}."
                    )
        if not found:
            raise ValueError(
                f"No column is named for a site ({', '.join(channels)}) and a unit, as "
                f"brachial_mmHg is. The file has {', '.join(names)}."
            )
        used = [time, *(column for column, _ in found.values())]
        if ignored := [name for name in names if name not in used + others]:
            notes.append(f"These columns are not used: {', '.join(ignored)}.")
        rows = [(number, _cells(number, row, used)) for number, row in records]
        require_one_decimal_mark(rows)
        t, *columns = np.array([list(map(as_number, cells)) for _, cells in rows]).T
        if not (is_rising := np.diff(t, prepend=-np.inf) > 0).all():
            raise ValueError(
                f"The time on line {rows[is_rising.argmin()][0]} is missing or does not rise."
            )
        waves = {name: found[name][1] * each for name, each in zip(found, columns, strict=True)}
        return MeasuredWaves(TIMES[time] * t, waves, tuple(notes))


def _column(names: list[str], name: str, channel: Channel) -> tuple[str, float] | None:
    """The channel's column, and its unit in SI."""
    for word in as_key(name), *ALIASES.get(name, ()):
        named = [column for column in names if f"_{word}_" in f"_{column}_"]
        fitting = [
            (column, size)
            for column in named
            for ending, size in ENDINGS[channel.quantity].items()
            if re.search(f"_{ending}$", column)
        ]
        if len(fitting) > 1:
            raise ValueError(f"Both {fitting[0][0]} and {fitting[1][0]} could be the {name} wave.")
        if named and not fitting:
            units = {"pressure": "mmHg, kPa or Pa", "velocity": "cm_per_s, mm_per_s or m_per_s"}
            raise ValueError(
                f"The column {named[0]} must end in its unit of {channel.quantity}: "
                f"{units.get(channel.quantity, 'mL_per_s, mL_per_min or m3_per_s')}."
            )
        if fitting:
            return fitting[0]
    return None


def _cells(number: int, row: dict[str, str | None], names: list[str]) -> list[str]:
    cells = [row[name] for name in names]
    for name, cell in zip(names, cells, strict=True):
        if cell is None:
            raise ValueError(f"Line {number} ends before {name}. The file may be truncated.")
        if (value := as_number(cell)) is None or np.isinf(value):
            raise ValueError(f"Line {number} has {cell!r} for {name}, which is not a number.")
    return [cell or "" for cell in cells]
