"""Reading with one clear error, and writing without loss."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 2**30

_outputs: ContextVar[tuple[Path, ...]] = ContextVar("outputs", default=())


@contextmanager
def guarding(*outputs: Path) -> Iterator[None]:
    """Refuse to read any file that these outputs will replace, even one that another file names."""
    for output in outputs:
        _require_no_folder(output)
    token = _outputs.set(outputs)
    try:
        yield
    finally:
        _outputs.reset(token)


@contextmanager
def reading(path: PathLike, most_bytes: int | None = None) -> Iterator[Path]:
    """Check that a file can be read, and put its name before any error about its content."""
    path, most_bytes = Path(path), most_bytes or MAX_FILE_BYTES
    try:
        if not path.is_file():
            raise ValueError("This is a folder, not a file." if path.is_dir() else "No such file.")
        if any(output.exists() and output.samefile(path) for output in _outputs.get()):
            raise ValueError("This is an input. Choose another name for the output.")
        if not 0 < (size := path.stat().st_size) <= most_bytes:
            limit = f"The file is too large: the limit is {most_bytes:,} bytes."
            raise ValueError(limit if size else "The file is empty.")
        yield path
    except UnicodeDecodeError:
        raise ValueError(f"{path}: This is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


@contextmanager
def writing(*paths: PathLike) -> Iterator[list[Path]]:
    """Stand-ins for the paths, with the same names, which replace them only if all goes well."""
    targets = [Path(path).resolve() for path in paths]
    with ExitStack() as stack:
        drafts = []
        for target in targets:
            _require_no_folder(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".jaxeit-", dir=target.parent)
            drafts.append(Path(stack.enter_context(folder), target.name))
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def _require_no_folder(output: Path) -> None:
    if output.is_dir():
        raise ValueError(f"{output} is a folder, so it cannot be written as a file.")
