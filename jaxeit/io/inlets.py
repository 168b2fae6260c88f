"""An inlet's waveform from a text file."""

import math
import re
from itertools import dropwhile

import numpy as np

from jaxeit.arteries.inlets import FlowTable, PressureTable, Table
from jaxeit.files import PathLike, reading
from jaxeit.io import tables

MAX_BYTES = 2**24
STARTS_WITH_NUMBER = re.compile(r"""[\s"]*[-+]?[.,]?\d|[\s",;|]+-?\d""")


def read_inlet(path: PathLike, *, pressure: bool = False) -> Table:
    """Two columns: seconds from 0 to the period, and the flow in m³/s or the `pressure` in Pa.

    Every row counts, so unlike in a table of frames, any that starts with a number must be sound.
    """
    with reading(path, MAX_BYTES) as path:
        lines = [
            (number, re.sub(r"\s+#\s.*", "", line))
            for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1)
            if not tables.BLANK_OR_COMMENT.match(line)
        ]
        lines = list(dropwhile(lambda each: not STARTS_WITH_NUMBER.match(each[1]), lines))
        delimiter = max(
            tables.DELIMITERS,
            key=lambda each: sum(_is_row(_cells(line, each)) for _, line in lines[:100]),
        )
        rows = [(number, _cells(line, delimiter)) for number, line in lines]
        if tables.is_count([tables.as_number(cells[0]) for _, cells in rows if len(cells) == 3]):
            rows = [(number, cells[1:]) for number, cells in rows]
        for number, cells in rows:
            if len(cells) != 2 or not _is_row(cells):
                raise ValueError(
                    f"Line {number} has {' | '.join(cells)[:80]!r}, but an inlet has two columns "
                    "of numbers: the time and the value."
                )
        tables.require_one_decimal_mark(rows)
        table = np.reshape([tables.as_number(c) for _, cells in rows for c in cells], (-1, 2))
        return (PressureTable if pressure else FlowTable)(*table.T)


def _cells(line: str, delimiter: str) -> list[str]:
    return list(filter(None, tables.split_line(line, delimiter)))


def _is_row(cells: list[str]) -> bool:
    values = map(tables.as_number, cells)
    return len(cells) > 1 and all(value is not None and math.isfinite(value) for value in values)
