"""Catch voltages that do not belong to the model, before they turn into a plausible image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxeit.arrays import Floats, Indices, as_numbers
from jaxeit.tomography.eit import EIT
from jaxeit.tomography.protocol import Protocol

HOPELESS = 0.55  # the mismatch beyond which two frames are not the same kind of measurement
SUSPECT = 0.12  # above this, an alternative that halves the mismatch is believed
LARGEST_RATIO = 30

Layout = tuple[Floats, Floats, Indices]  # currents, probes, and the pairs that are read


class ProtocolMismatch(ValueError):
    """The voltages do not fit the declared protocol."""


def as_frames(voltages: Any, model: EIT, name: str) -> Floats:
    """(frames, n) real voltages, with NaN for missing ones."""
    array, count = np.asarray(as_numbers(voltages, name)), len(model.protocol)
    if array.ndim not in (1, 2) or array.shape[-1] != count or not array.size:
        raise ValueError(
            f"The {name} must have {count} values a frame, as the protocol has, but the shape is "
            f"{array.shape}."
        )
    if np.iscomplexobj(array) or np.iscomplexobj(model.contact_impedance):
        raise ValueError("Images are made from real voltages and contacts: pass the real parts.")
    frames = np.atleast_2d(array).astype(float)
    if (infinite := np.isinf(frames).any(axis=1)).any():
        raise ValueError(f"Frame {infinite.argmax() + 1} of the {name} has an infinite value.")
    if (blank := ~(abs(frames) > 0).any(axis=1)).any():
        raise ValueError(f"Frame {blank.argmax() + 1} of the {name} has only zeros or missing values.")
    return frames


def mismatch(measured: Floats, expected: Floats) -> float:
    """How unlike two frames are, whatever their scales: 0 for the same, 2 for opposite signs.

    Values are compressed first, so that the few large ones near the drive do not decide it.
    """
    present = ~np.isnan(measured + expected)
    first, second = (np.arcsinh(v[present] / _typical(v[present])) for v in (measured, expected))
    return float(np.linalg.norm(first - second) / max(np.linalg.norm(second), 1e-300))


def _typical(voltages: Floats) -> float:
    sizes = abs(voltages[voltages != 0])
    return max(float(np.median(sizes)), 1e-3 * sizes.max()) if sizes.size else 1.0


def check_against_reference(frames: Floats, reference: Floats) -> None:
    """Raise if a frame has another unit, order or sign than the reference."""
    for number, frame in enumerate(frames, 1):
        present = ~np.isnan(frame + reference)
        ratio = _typical(frame[present]) / _typical(reference[present])
        if not 1 / LARGEST_RATIO < ratio < LARGEST_RATIO:
            raise ProtocolMismatch(
                f"Frame {number} is {ratio:.3g} times the reference. Check that both have the same "
                "unit and current."
            )
        if mismatch(frame, reference) > HOPELESS:
            raise ProtocolMismatch(
                f"Frame {number} is unlike the reference. Check that both have the same protocol, "
                "order and signs."
            )


def check_protocol(model: EIT, voltages: Any) -> None:
    """Raise `ProtocolMismatch`, with the likely fix, unless one frame fits the model's protocol.

    The frame is compared with a uniform body under the declared protocol and under the common
    mistakes. On a symmetric body, no frame can show which way round the electrodes run.
    """
    (measured,), protocol = as_frames(voltages, model, "frame"), model.protocol
    # The contacts are unknown, so try good, fair and poor ones.
    contact = model.mesh.radius / np.mean(model.contact_impedance)
    solutions = (model.solve(share * contact) for share in (1e-3, 3e-2, 0.3))
    resistances = [np.asarray(each.fields)[-protocol.electrodes :] for each in solutions]

    def misfits(drives: Floats, probes: Floats, pairs: Indices, flip: bool, magnitudes: bool) -> float:
        tables = ((drives.T @ each @ probes)[pairs[:, 0], pairs[:, 1]] for each in resistances)
        expected = (abs(table) if magnitudes else table for table in tables)
        return min(mismatch(-measured if flip else measured, each) for each in expected)

    declared = misfits(protocol.currents, protocol.probes, protocol.pairs, False, protocol.magnitudes)
    if declared < SUSPECT:
        return
    options = [
        (misfits(*layout, flip, magnitudes), [*layout_fixes, *sign_fixes])
        for layout, layout_fixes in _layouts(protocol)
        for flip, magnitudes, sign_fixes in _signs(protocol)
    ]
    best, fixes = min(options, key=lambda option: (option[0] + 0.02) * 1.3 ** len(option[1]))
    problem = f"The voltages do not fit the declared protocol (mismatch {declared:.0%})."
    if best < min(declared / 2, HOPELESS):
        raise ProtocolMismatch(f"{problem} They fit ({best:.0%}) if {'; and if '.join(fixes)}.")
    if declared > HOPELESS:
        raise ProtocolMismatch(
            f"{problem} No common change of order, sign or pattern helps. Check the drive and "
            "probe pairs, the electrodes' positions, and that these are voltages and not changes."
        )


def _signs(protocol: Protocol) -> Iterator[tuple[bool, bool, list[str]]]:
    """Whether to negate the data, whether they are magnitudes, and what to say."""
    reverse = (
        "every sign is reversed, as when the current or the probes run the other way: negate the "
        "voltages, or switch `negated` in the rig file"
    )
    signed = ["the voltages have signs: set magnitudes = false"] * protocol.magnitudes
    yield False, False, signed
    yield True, False, [*signed, reverse]
    unsigned = "the voltages are magnitudes: set magnitudes = true"
    yield False, True, [unsigned] * (not protocol.magnitudes)


def _layouts(protocol: Protocol) -> Iterator[tuple[Layout, list[str]]]:
    """Currents, probes and pairs that give as many values as the declared ones, and what to say."""
    count, drives, probes = protocol.electrodes, protocol.currents, protocol.probes
    yield (drives, probes, protocol.pairs), []
    mirror = -np.arange(count) % count
    yield (drives[mirror], probes[mirror], protocol.pairs), ["the electrodes run the other way round"]
    yield from _orders(protocol, [], _is_rotated(protocol))
    driven = count < 6 or len(protocol) == count**2
    for skip in range(min(count // 2, 17)):
        for probe_skip in sorted({0, skip}):
            other = Protocol.skip(count, skip, probe_skip=probe_skip, driven=driven)
            if len(other) == len(protocol):
                pattern = f"the pattern is skip = {skip} with probe_skip = {probe_skip}"
                yield from _orders(other, [pattern], _is_rotated(protocol))


def _is_rotated(protocol: Protocol) -> bool:
    injection, probe = protocol.pairs.T
    return bool(((np.diff(probe) < 0) & (np.diff(injection) == 0)).any())


def _orders(
    protocol: Protocol, fixes: list[str], was_rotated: bool
) -> Iterator[tuple[Layout, list[str]]]:
    drives, probes, pairs = protocol.currents, protocol.probes, protocol.pairs
    injection, probe = pairs.T
    ahead = (probes.argmax(axis=0)[probe] - drives.argmax(axis=0)[injection]) % protocol.electrodes
    fixed = "each injection's readings start from the first electrode: set rotated = false"
    rotated = "each injection's readings start from the driven electrode: set rotated = true"
    transposed = "the values go probe by probe: transpose each frame to go injection by injection"
    for keys, order_fixes in (
        ((probe, injection), [fixed] * was_rotated),
        ((ahead, injection), [rotated] * (not was_rotated)),
        ((injection, probe), [*[fixed] * was_rotated, transposed]),
        ((injection, ahead), [*[rotated] * (not was_rotated), transposed]),
    ):
        yield (drives, probes, pairs[np.lexsort(keys)]), [*fixes, *order_fixes]
