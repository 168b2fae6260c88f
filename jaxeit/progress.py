"""Progress bars for long work."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """The items, with a bar on standard error once they have taken two seconds."""
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=2, mininterval=0.5)
