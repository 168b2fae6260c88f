"""Frames of voltages or capacitances from CSV, NPY and MAT files."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxeit.arrays import Floats, as_numbers
from jaxeit.files import PathLike, reading
from jaxeit.io.mat import load_mat
from jaxeit.io.tables import read_table
from jaxeit.tomography.protocol import Protocol


def split_variable(source: PathLike) -> tuple[Path, str | None]:
    """`data.mat:name` as the file and the variable."""
    match = re.fullmatch(r"(?i)(.+\.mat):(\w+)", str(source))
    return (Path(match[1]), match[2]) if match else (Path(source), None)


def read_frames(source: PathLike, protocol: Protocol | int) -> Floats:
    """(frames, n) values from a `.npy` file, a `.mat` file or text, with NaN where missing.

    A frame is a row, a column, or a block with a row for each injection. In a square array it is a
    row. `data.mat:name` picks one of several variables.

    Args:
        protocol: for capacitances, their number n.
    """
    path, variable = split_variable(source)
    if isinstance(protocol, int):
        owner, count, readings = "sensor", protocol, protocol
    else:
        per_injection = set(np.bincount(protocol.pairs[:, 0]).tolist())
        owner, count = "protocol", len(protocol)
        readings = per_injection.pop() if len(per_injection) == 1 else count
    with reading(path):
        if path.suffix.lower() == ".npy":
            array = _load_npy(path)
        elif path.suffix.lower() == ".mat":
            array = _pick(load_mat(path, simplify=True), variable, count, readings)
        elif path.suffix.lower() in (".npz", ".xls", ".xlsx"):
            raise ValueError("This format is not read. Save the frames as CSV, NPY or MAT.")
        else:
            array = read_table(path, {count, readings})
        frames = _arrange(as_numbers(array, "values"), count, readings)
        if frames is None:
            raise ValueError(
                f"The {owner} has {count} values a frame, but the file holds an array of "
                f"{' by '.join(map(str, array.shape or (1,)))}.{_hint(array, protocol)}"
            )
        return frames


def _load_npy(path: Path) -> Floats:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # a damaged header raises many kinds
        raise ValueError(
            f"The file is truncated, or not an NPY array of numbers ({error})."
        ) from None


def _pick(variables: dict[str, Any], name: str | None, count: int, readings: int) -> Floats:
    # EIDORS keeps voltages in the field `meas` of a struct.
    values = {k: v.get("meas") if isinstance(v, dict) else v for k, v in variables.items()}
    arrays = {
        k: v for k, v in values.items() if isinstance(v, np.ndarray) and v.dtype.kind in "iufc"
    }
    fitting = [k for k, v in arrays.items() if _arrange(v, count, readings) is not None] or list(
        arrays
    )
    if name in arrays or (name is None and len(fitting) == 1):
        return arrays[name or fitting[0]]
    shapes = ", ".join(f"{key} {array.shape}" for key, array in arrays.items()) or "no arrays"
    raise ValueError(
        f"Say which variable has the frames, {count} a frame, as FILE.mat:NAME. It has {shapes}."
    )


def _arrange(array: Floats, count: int, readings: int) -> Floats | None:
    injections = count // readings
    if not array.size or array.size % count:
        return None
    if array.shape[-1:] == (count,) or array.shape[-2:] == (injections, readings):
        return array.reshape(-1, count)
    if array.ndim == 2 and (len(array) == count or array.shape == (readings, injections)):
        return array.T.reshape(-1, count)
    if array.ndim == 3 and array.shape[:2] == (readings, injections):  # as MATLAB stacks them
        return array.T.reshape(-1, count)
    return array.reshape(-1, count) if array.shape[1:] == (readings,) else None


def _hint(array: Floats, protocol: Protocol | int) -> str:
    if isinstance(protocol, int):
        return " A frame has one capacitance for each pair of electrodes."
    with_driven = protocol.currents.shape[1] * protocol.probes.shape[1]
    if with_driven != len(protocol) and with_driven in (*array.shape, array.size):
        return " If the driven electrodes are read too, set driven = true in the rig file."
    if len(protocol) + 1 in array.shape[1:]:
        return " If one column is a time or an index, head it `time` or `frame`."
    return " Check the rig file's protocol, that the file is not truncated, and that gaps are NaN."
