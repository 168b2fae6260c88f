"""Tables whose columns go by name, as spreadsheets save and open them."""

import csv
import re
import unicodedata
from collections import Counter
from pathlib import Path

from jaxeit.io.tables import BLANK_OR_COMMENT, DELIMITERS, split_line


def read_records(path: Path, *keys: str, least: int = 3) -> list[tuple[int, dict[str, str | None]]]:
    """The line number of each row under the header, and its cells by `as_key` of the column's name.

    The header is the first line of at `least` so many columns, one of them named by a key. A cell
    is None past a short row's end.
    """
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    headers = (
        (index, delimiter, names)
        for index, line in enumerate(lines[:100])
        for delimiter in DELIMITERS.replace(" ", "")
        if len(names := list(map(as_key, split_line(line, delimiter)))) >= least
        and not set(keys).isdisjoint(names)
    )
    index, delimiter, names = next(headers, (0, "", []))
    if not names:
        raise ValueError(f"The file has no header with a column named {keys[0]!r}.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"The column {repeated[0]!r} is repeated.")

    records = []
    for number, line in enumerate(lines[index + 1 :], index + 2):
        if BLANK_OR_COMMENT.match(line):
            if line.strip(' \t,;|"') and line.count(delimiter) >= len(names) - 1:
                raise ValueError(
                    f"Line {number} starts like a comment, but has the cells of a row. Delete it, "
                    "or change its first character."
                )
            continue
        try:  # line by line, since a stray quote would swallow the rows after it
            cells = next(
                csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            raise ValueError(
                f"Line {number} has a stray quote, or a line break in a cell."
            ) from None
        row: dict[str, str | None] = dict.fromkeys(filter(None, names))
        for place, cell in enumerate(map(str.strip, cells)):
            if place < len(names) and names[place]:
                row[names[place]] = cell
            elif cell and place:  # a first column without a name holds row numbers
                raise ValueError(f"Line {number} has {cell!r} in a column without a name.")
        records.append((number, row))
    return records


def as_key(name: object) -> str:
    """A column's or a key's name, whatever its letter case, spaces and brackets."""
    plain = unicodedata.normalize("NFKC", str(name)).lower().replace("/", "_per_").replace("^", "")
    return re.sub(r"[\W_]+", "_", plain).strip("_")


def as_id(cell: str) -> str:
    """A spreadsheet may have written 7 as 7.0."""
    return whole[1] if (whole := re.fullmatch(r"0*(\d+?)([.,]0*)?", cell)) else cell


def as_text(cell: str) -> str:
    """For writing: a spreadsheet would take a cell that starts so for a formula."""
    return "'" + cell if cell.startswith(tuple("=+-@\t\r")) else cell
