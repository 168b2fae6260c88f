"""An inlet's waveform from a text file."""

import numpy as np

from jaxeit.arteries.inlets import FlowTable, PressureTable, Table
from jaxeit.io.files import PathLike, reading
from jaxeit.io.tables import read_table

MAX_BYTES = 2**24


def read_inlet(path: PathLike, *, pressure: bool = False) -> Table:
    """Two columns: seconds from 0 to the period, and the flow in m³/s or the `pressure` in Pa."""
    with reading(path, MAX_BYTES) as path:
        table = read_table(path, {2}, times=True)
        if table.shape[1] != 2:
            raise ValueError(f"An inlet has two columns, time and value, not {table.shape[1]}.")
        for row in np.flatnonzero(~np.isfinite(table).all(axis=1)):
            raise ValueError(f"Row {row + 1} of the numbers lacks a finite time or value.")
        return (PressureTable if pressure else FlowTable)(*table.T)
