"""The steps of a PEEP trial, and a chest's outline, from tables."""

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.files import PathLike, reading
from jaxeit.io.records import read_records
from jaxeit.io.tables import as_number, require_one_decimal_mark

MAX_BYTES = 2**22
STEP_COLUMNS = "start_s", "end_s", "peep_cmh2o", "driving_cmh2o"


def read_steps(path: PathLike) -> Floats:
    """(steps, 4) from the columns `start_s`, `end_s`, `peep_cmH2O` and `driving_cmH2O`."""
    return _read_columns(path, STEP_COLUMNS)


def read_outline(path: PathLike) -> Floats:
    """(V, 2) from the columns `x`, towards the subject's left, and `y`, towards the front."""
    return _read_columns(path, ("x", "y"))


def _read_columns(path: PathLike, names: tuple[str, ...]) -> Floats:
    with reading(path, MAX_BYTES) as path:
        records = read_records(path, names[0], least=2)
        if not records or not set(names) <= set(records[0][1]):
            raise ValueError(f"The file needs rows under the columns {', '.join(names)}.")
        rows = [(number, [row[name] or "" for name in names]) for number, row in records]
        require_one_decimal_mark(rows)
        table = np.array([list(map(as_number, cells)) for _, cells in rows], float)
        if len(bad := np.argwhere(~np.isfinite(table))):
            (number, cells), column = rows[bad[0, 0]], bad[0, 1]
            raise ValueError(f"Line {number} has {cells[column]!r} for {names[column]}: no number.")
        return table
