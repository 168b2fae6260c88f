"""The cells of a table's row: numbers, names and ids."""

import csv
import math
import re
import unicodedata

MISSING = {"", "nan", "na", "n/a", "#n/a", "#nv", "<na>", "null", "none"}
#: What instruments and spreadsheets write in place of a number. It is never a name or a title.
FAULT = re.compile(
    r"(?i)[-+]?(ovf|ovl|ovld|o\.?l\.?|(over|under) ?(flow|load|range)?|err(or)?\W*\d*|sat(urated)?"
    r"|invalid|time ?out|fail(ed)?)|#[\w/]+[!?]|##+|[-*?\N{EN DASH}\N{EM DASH}]+"
)


def split_line(line: str, delimiter: str, *, strict: bool = False) -> list[str]:
    """The cells. A space stands for any run of white space. A stray quote may raise `csv.Error`."""
    if '"' not in line:
        return line.split() if delimiter == " " else [x.strip() for x in line.split(delimiter)]
    line = line.replace("\t", " ").strip() if delimiter == " " else line.strip(" ")
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=strict)
    return [cell.strip() for cell in next(reader)]


def as_number(cell: str) -> float | None:
    """With either decimal mark; NaN if the cell is empty, and None if it is text."""
    if not cell or "_" in cell:  # Python takes 1_2 for 12
        return None if cell else math.nan
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan if cell.lower() in MISSING else None


def is_number(cell: str) -> bool:
    """Neither text nor missing."""
    return (value := as_number(cell)) is not None and not math.isnan(value)


def is_word(cell: str) -> bool:
    """Text that may be a name: no number, nor anything that stands for one."""
    return as_number(cell) is None and not FAULT.fullmatch(cell)


def is_count(cells: list[str], least: int = 3) -> bool:
    """Whether they number things from 0 or 1."""
    if len(cells) < least or (first := as_number(cells[0])) not in (0, 1):
        return False
    return all(as_number(cell) == n for n, cell in enumerate(cells, int(first or 0)))


def as_key(name: object) -> str:
    """A column's or a key's name, whatever its letter case, spaces and brackets."""
    plain = unicodedata.normalize("NFKC", str(name)).lower().replace("/", "_per_").replace("^", "")
    return re.sub(r"[\W_]+", "_", plain).strip("_")


def as_id(cell: str) -> str:
    """A spreadsheet may have written 7 as 7.0, and NumPy as 7.000e+00."""
    if re.fullmatch(r"\d([.,]\d*)?[eE]\+\d\d", cell) and not (value := as_number(cell) or 0) % 1:
        return str(int(value))
    return whole[1] if (whole := re.fullmatch(r"0*(\d+?)([.,]0*)?", cell)) else cell


def as_text(cell: str) -> str:
    """For writing: a spreadsheet would take a cell that starts so for a formula."""
    return "'" + cell if cell.startswith(tuple("=+-@\t\r")) else cell
