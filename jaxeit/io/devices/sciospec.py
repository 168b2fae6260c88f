"""Sciospec's text files, of one frame each."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.files import reading
from jaxeit.progress import progress
from jaxeit.tomography.protocol import Protocol
from jaxeit.tomography.recording import Recording

VERSION = 2
CHANNELS = "MeasurementChannels:"


class _CutOff(ValueError):
    pass


class _Frame(NamedTuple):
    """`potentials` (injections, wired channels) are in phase, at the first frequency."""

    setting: tuple[float, float, int, tuple[int, ...], tuple[tuple[int, ...], ...]]
    potentials: Floats


def is_sciospec(head: bytes) -> bool:
    return re.match(rb"\d+\s*\n\d+\s*\n.*\n\d{4}\.\d\d\.\d\d", head) is not None


def read_file(path: Path, _: bytes) -> Recording:
    frame = _frame(path)
    drives, wired = len(frame.potentials), frame.potentials.shape[1]
    note = f"The frame has {drives} injections for {wired} electrodes, so it may be cut off."
    return _recording([frame], [note] * (drives < wired))


def read_folder(folder: Path) -> Recording:
    """Its .eit files, in the order of the numbers that their names end in."""
    paths = [path for path in folder.iterdir() if path.suffix.lower() == ".eit"]
    numbers = {path: int(("0", *re.findall(r"\d+", path.stem))[-1]) for path in paths}
    if not paths or len(set(numbers.values())) < len(paths):
        raise ValueError(f"{folder}: A folder must hold one run of Sciospec's numbered .eit files.")
    paths.sort(key=numbers.__getitem__)
    frames, notes = list[_Frame](), []
    for path in progress(paths, "Frames"):
        if frames and path == paths[-1] and not path.stat().st_size:
            notes.append(f"The last frame, {path.name}, is cut off and dropped.")
            break
        with reading(path):
            try:
                frames.append(_frame(path))
                if frames[-1].setting != frames[0].setting:
                    is_short = len(frames.pop().potentials) < len(frames[0].potentials)
                    raise (_CutOff if is_short else ValueError)(f"It differs from {paths[0].name}.")
            except _CutOff:
                if path != paths[-1] or not frames:
                    raise
                notes.append(f"The last frame, {path.name}, is cut off and dropped.")
    if lacking := numbers[paths[-1]] - numbers[paths[0]] + 1 - len(paths):
        notes.append(f"{lacking:,} frames are absent; the others are taken to follow each other.")
    return _recording(frames, notes)


def _frame(path: Path) -> _Frame:
    lines = path.read_text("latin-1").split("\n")
    if not is_sciospec("\n".join(lines[:4]).encode("latin-1")):
        raise (_CutOff if len(lines) < 5 else ValueError)("This is not a Sciospec frame.")
    if int(lines[1]) != VERSION:
        raise ValueError(f"This is Sciospec's version {int(lines[1])}. Only {VERSION} is read.")
    header, body = lines[: int(lines[0])], [x for x in lines[int(lines[0]) :] if x.strip()]
    try:
        stride, current, rate = 1 + int(header[7]), float(header[8]), float(header[9])
        (listed,) = (line.removeprefix(CHANNELS) for line in header if line.startswith(CHANNELS))
        wired = tuple(map(int, listed.split(",")))
        drives = tuple(tuple(map(int, line.split())) for line in body[::stride])
        values = np.array([line.split() for line in body[1::stride]], float)
        potentials = values.reshape(len(drives), -1, 2)[:, np.subtract(wired, 1), 0]
    except (IndexError, ValueError):
        raise _CutOff("The frame is damaged, or cut off.") from None
    return _Frame((current, rate, stride - 1, wired, drives), potentials)


def _recording(frames: list[_Frame], notes: list[str]) -> Recording:
    """The differences between neighbouring electrodes that are not driven."""
    current, rate, frequencies, wired, drives = frames[0].setting
    if not set(np.ravel(drives)) <= set(wired):
        raise ValueError("An injection uses a channel that the header does not list as wired.")
    around, pairs = np.arange(len(wired)), [list(map(wired.index, pair)) for pair in drives]
    protocol = Protocol.from_pairs(len(wired), pairs, np.c_[around, np.roll(around, -1)], current)
    table = np.array([frame.potentials for frame in frames]) @ protocol.probes
    notes += [f"Of {frequencies} frequencies, the first is used."] * (frequencies > 1)
    return Recording(table[:, *protocol.pairs.T], protocol, rate or None, "Sciospec", tuple(notes))
