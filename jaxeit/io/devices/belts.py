"""The formats of 16-electrode chest devices. All give the 208 values of `belt_protocol`."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.io.mat import load_mat
from jaxeit.tomography.chests import belt_protocol
from jaxeit.tomography.recording import Recording, reciprocals

#: From a file and its first bytes.
Reader = Callable[[Path, bytes], Recording]

MAX_FRAMES, BLOCK = 1_000_000, 4096
DRIVES, AHEAD = np.arange(208) // 13, np.arange(208) % 13 + 2
PAIRS = (DRIVES + AHEAD) % 16
GOE, SHEFFIELD = np.dtype(("<f4", 256)), np.dtype(("<f4", 104))
DRAEGER = np.dtype([("days", "<f8"), ("values", "<f8", 600), ("others", "V687")])
# These gains, and Dräger's weights below, are EIDORS's.
SHEFFIELD_GAINS = np.array([849, 213, 87, 45, 28, 21, 19, 21, 28, 45, 87, 213, 849])


def is_goe(head: bytes) -> bool:
    return _has_belt_pattern(_whole(head, GOE)[:, :208])


def is_sheffield(head: bytes) -> bool:
    records = _whole(head, SHEFFIELD)
    # The gains alone make the pattern, so it is the likeness of several frames that decides.
    return len(records) > 2 and _has_belt_pattern(_from_sheffield(records))


def is_draeger(head: bytes) -> bool:
    return b"Draeger EIT" in head[:200]


def read_goe(path: Path, _: bytes) -> Recording:
    voltages, notes = _frames(path, GOE, lambda block: block[:, :208])
    rate, is_half = None, _fill_by_reciprocity(voltages, notes)
    for log in path.parent.iterdir():
        if log.stem == path.stem and log.suffix.lower() == ".prl":
            with log.open("rb") as file:
                text = file.read(2**16)
            rate, count = _number(text, rb"Framerate\s*="), _number(text, rb"Number of frames\s*=")
            # Such logs have been seen to give the rate of whole frames, which is over thrice lower.
            if rate and count and (len(voltages) > count or (is_half and len(voltages) != count)):
                notes.append(
                    f"{log.name} is for {count:.0f} frames, so its frame rate is not used."
                )
                rate = None
    return Recording(voltages, belt_protocol(), rate, "Goe-MF II", tuple(notes))


def read_sheffield(path: Path, _: bytes) -> Recording:
    voltages, notes = _frames(path, SHEFFIELD, _from_sheffield)
    _fill_by_reciprocity(voltages, [])
    notes += [
        "The first record is a mean and not a frame, and is dropped.",
        "The file holds no frame rate: 1 Hz is assumed.",
    ]
    return Recording(voltages[1:], belt_protocol(), 1.0, "Sheffield", tuple(notes))


def read_draeger(path: Path, head: bytes) -> Recording:
    version, offset = np.frombuffer(head, "<i4", 2).tolist()
    if version != 51:
        raise ValueError(f"This is Dräger's format {version}. Only format 51 is read.")
    if not 12 < offset < path.stat().st_size:
        raise ValueError("The Dräger header is damaged, or cut off.")

    def voltages_of(block: Floats) -> Floats:
        return 0.00098242 * block["values"][:, :208] - 0.00019607 * block["values"][:, 322:530]

    voltages, notes = _frames(path, DRAEGER, voltages_of, offset + 8)
    rate = _number(head[:offset].rpartition(b"System Data")[2], rb"\nFramerate \[Hz\]:")
    return Recording(voltages, belt_protocol(), rate, "Dräger", tuple(notes))


def read_eidors_vectors(path: Path, name: str | None) -> Recording:
    """A column for each frame: of 256 values, or of the 208 that leave out the driven pairs."""
    variables = load_mat(path, simplify=True)
    found = {}
    for key, value in variables.items():
        each = value if isinstance(value, list) else [value]  # an array of data structs is a list
        if each and all(isinstance(x, dict) and "meas" in x for x in each):
            value = np.column_stack([x["meas"] for x in each])
        is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "iufc" and value.ndim < 3
        if is_numbers and {208, 256} & set(value.shape) and name in (None, key):
            found[key] = value.reshape(len(value), -1)
    if len(found) != 1:
        raise ValueError(
            "This is not a whole KIT4 or KTC2023 file, nor has it one variable with EIDORS's "
            f"frames of 208 or 256 values: it holds {', '.join(found or variables) or 'none'}. "
            "Pick one of several as FILE.mat:NAME; for another protocol, use --rig."
        )
    (array,) = found.values()
    frames = array.T if len(array) in (208, 256) else array
    if frames.shape[1] == 256:
        orders = [16 * DRIVES + PAIRS]
    else:  # EIDORS's own order, or a device's
        orders = [np.argsort(np.argsort(16 * DRIVES + PAIRS)), np.arange(208)]
    for order in orders:
        if _has_belt_pattern(abs(frames[:32, order])):
            voltages, notes = abs(frames[:, order]).astype(np.float32), list[str]()
            _fill_by_reciprocity(voltages, notes)
            return Recording(voltages, belt_protocol(), None, "EIDORS vectors", tuple(notes))
    raise ValueError("These are not the voltages of 16 electrodes under the adjacent protocol.")


def _whole(head: bytes, record: np.dtype) -> Floats:
    return np.frombuffer(head, record, len(head) // record.itemsize)


def _has_belt_pattern(frames: Floats) -> bool:
    """Whether frames are alike, and fall away from the drive as any body's do."""
    with np.errstate(all="ignore"):
        logs = np.ma.fix_invalid(np.log(abs(frames.astype(float))), fill_value=0)
    if not len(logs) or (logs.count(axis=0) > 0).sum() < 52:
        return False
    usual, expected = np.ma.median(logs, axis=0), -np.log(np.sin(np.pi * AHEAD / 16))
    steps = logs[1:] - logs[:-1]
    if (
        steps.count()
        and np.ma.median(abs(steps - np.ma.median(steps, axis=1, keepdims=True))) > 0.06
    ):
        return False
    by_place = np.ma.median(usual.reshape(16, 13), axis=0)  # a loose electrode spoils a few rows
    return bool(np.ma.corrcoef(by_place, expected[:13])[0, 1] > 0.8 and np.ma.ptp(by_place) > 1)


def _from_sheffield(records: Floats) -> Floats:
    frames, is_held = np.zeros((len(records), 208), np.float32), PAIRS > DRIVES
    with np.errstate(all="ignore"):
        frames[:, is_held] = records * SHEFFIELD_GAINS[AHEAD[is_held] - 2]
    return frames


def _frames(
    path: Path, record: np.dtype, convert: Callable[[Floats], Floats], offset: int = 0
) -> tuple[Floats, list[str]]:
    """(frames, 208), read in blocks; and a note if the last is cut off."""
    count, rest = divmod(max(path.stat().st_size - offset, 0), record.itemsize)
    if count > MAX_FRAMES:
        raise ValueError(f"{count:,} frames are too many: the limit is {MAX_FRAMES:,}.")
    voltages = np.empty((count, 208), np.float32)
    for first in range(0, count, BLOCK):
        at, size = offset + first * record.itemsize, min(BLOCK, count - first)
        voltages[first : first + size] = convert(np.fromfile(path, record, size, offset=at))
    note = f"The file ends within a frame: its last {rest:,} bytes are dropped."
    return voltages, [note] if rest else []


def _fill_by_reciprocity(voltages: Floats, notes: list[str]) -> bool:
    """Whether these are half frames, whose empty channels then take their reciprocals' values."""
    is_empty, others = (
        ~(np.fmax.reduce(voltages, axis=0, initial=0) > 0),
        reciprocals(belt_protocol()),
    )
    if is_half := bool(len(voltages)) and (is_empty | is_empty[others]).all():
        for channel in np.flatnonzero(is_empty):
            voltages[:, channel] = voltages[:, others[channel]]
        notes.append("These are half frames, filled in by reciprocity.")
    return bool(is_half)


def _number(text: bytes, label: bytes) -> float | None:
    match = re.search(label + rb"\s*(\d+([.,]\d+)?)", text, re.IGNORECASE)
    return (float(match[1].replace(b",", b".")) or None) if match else None
