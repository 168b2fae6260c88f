"""The trained networks that ship with the package."""

from pathlib import Path

from jaxeit.reconstruct.learned.imager import LearnedImager

NAMES = ("pipe16",)


def path_of(name: str) -> Path:
    if name not in NAMES:
        raise ValueError(
            f"There is no pretrained network {name!r}. Choose from {', '.join(NAMES)}."
        )
    return Path(__file__).with_name("weights") / f"{name}.npz"


def pretrained(name: str) -> LearnedImager:
    """`"pipe16"` images one to four round insulators in a pipe of 0.01 S/m.

    The pipe is 300 mm across, with 16 electrodes 20 mm wide under the adjacent protocol. Call it on
    voltages (frames, 208) and a reference (208,), at any current, for (frames, 64, 64) in S/m.
    """
    return LearnedImager.load(path_of(name))
