"""An inlet's waveform from a table."""

import numpy as np

from jaxeit.arteries.inlets import FlowTable, PressureTable, TabulatedInlet
from jaxeit.backend.arrays import Floats
from jaxeit.backend.files import PathLike, reading
from jaxeit.io import tables
from jaxeit.io.table_parser import read_table
from jaxeit.io.units import as_stem

MAX_BYTES = 2**24
JITTER = 0.005  # of the period: how far a time may step back, as in a curve digitised from a figure


def read_inlet(path: PathLike, *, pressure: bool = False) -> TabulatedInlet:
    """Two columns: the time from 0 to the period, and the flow or the `pressure`.

    They are in s and m³/s or Pa, unless a header gives other units.
    """
    with reading(path, MAX_BYTES) as path:
        table = read_table(path, least=2)
        if table.damaged:
            raise ValueError(f"Line {table.damaged[0]} lacks its time or its value.")
        time, value = places = _places(table)
        quantity = "pressure" if pressure else "flow"
        sizes = table.size(time, "time", 1.0), table.size(value, quantity, 1.0)
        times, values = in_order(table, *(table.numbers(places) * sizes).T)
        return (PressureTable if pressure else FlowTable)(times, values)


def _places(table: tables.Table) -> list[int]:
    """Of the time and the value."""
    places = [place for place in range(table.width) if not table.is_empty(place)]
    for place in places[:]:
        if len(places) > 2 and table.has_labels(place):
            places.remove(place)
    if len(places) != 2:
        raise ValueError(
            f"Line {table.lines[0]} has {' | '.join(table.cells(0))[:80]!r}, but an inlet has two "
            "columns of numbers: the time and the value."
        )
    is_time = [any(as_stem(row[x]) in ("t", "time") for row in table.header) for x in places]
    return places[::-1] if is_time == [False, True] else places


def in_order(table: tables.Table, times: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Rows with rising times. A time that is given twice makes a jump."""
    if (np.diff(times) > 0).all():
        return times, values
    latest, span = np.maximum.accumulate(times), np.ptp(times)
    behind = latest - times
    if (is_far := behind >= JITTER * span).any():
        row = max(1, is_far.argmax())
        raise ValueError(
            f"Line {table.lines[row]} is out of order. An inlet's times must rise, but "
            f"{latest[row - 1]:g} comes before {times[row]:g}."
        )
    late = np.flatnonzero(times[1:] <= latest[:-1]) + 1
    if (np.diff(times) == 0).sum() > max(2, len(times) / 4):
        raise ValueError(
            f"Line {table.lines[late[0]]} repeats a time, as do many others. Save the times with "
            "more digits, and one waveform to a file."
        )
    more = f" and {len(late) - 1} more" * (len(late) > 1)
    fault = f"steps back by up to {1e3 * behind.max():.2g} ms" if behind.any() else "repeats"
    table.note(f"The time {fault} on line {table.lines[late[0]]}{more}. Rows are taken by time.")
    order = np.argsort(times, kind="stable")
    steps = 1e-12 * span * np.arange(len(times))
    times, values = np.maximum.accumulate(times[order] - steps) + steps, values[order]
    return times, values
