"""The lines of an svOneDSolver input file, which its manual calls cards."""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from jaxeit.backend.files import reading
from jaxeit.io.records import as_number
from jaxeit.io.text import read_text

MAX_BYTES = 2**23  # of a file together with those that it includes
MAX_FILES = 100
#: Each card's fields in order. Those in brackets may be left out, and any number may follow `...`.
FIELDS = {
    "MODEL": "name ...",
    "NODE": "name x y z",
    "JOINT": "name node inlet outlet",
    "JOINTINLET": "name count ...",
    "JOINTOUTLET": "name count ...",
    "SEGMENT": "name id length elements inlet_node outlet_node inlet_area outlet_area initial_flow "
    "material loss angle upstream branch boundary table",
    "MATERIAL": "name type density viscosity reference_pressure exponent k1 [k2] [k3]",
    "DATATABLE": "name type",
    "SOLVEROPTIONS": "time_step save_interval steps quadrature table boundary tolerance form "
    "stabilisation [output]",
    "OUTPUT": "format [option]",
    "COUPLING": "status type substeps",
    "INCLUDE": "name [active]",
}


@dataclass
class Card:
    """A keyword and its fields.

    Attributes:
        origin: for messages; empty unless the card is in an included file.
        rows: of a data table, the number and the words of each line up to its end.
    """

    keyword: str
    words: list[str]
    path: Path
    line: int
    origin: str
    rows: list[tuple[int, list[str]]] = field(default_factory=list)

    @property
    def place(self) -> str:
        is_named = self.words and FIELDS.get(self.keyword, "").startswith("name")
        name = f" {self.words[0]}" if is_named else ""
        return f"Line {self.line}{self.origin}, {self.keyword}{name}"

    def error(self, fault: str) -> ValueError:
        return ValueError(f"{self.place}: {fault}")

    def note(self, text: str) -> None:
        warnings.warn(f"{self.path}: {self.place}: {text}", stacklevel=2)

    def text(self, name: str, default: str | None = None) -> str:
        index = re.findall(r"\w+", FIELDS[self.keyword]).index(name)
        if index < len(self.words):
            return self.words[index]
        if default is None:
            raise self.error(f"{name} is missing.")
        return default

    def number(self, name: str) -> float:
        return self.as_number(self.text(name), f"the {name.replace('_', ' ')} is")

    def as_number(self, word: str, subject: str) -> float:
        if (value := as_number(word)) is None or not math.isfinite(value):
            raise self.error(f"{subject} {word[:40]!r}, which is not a number.")
        return value

    def choice(self, name: str, *choices: str) -> str:
        """One of the choices, in capitals."""
        if (text := self.text(name).upper()) not in choices:
            raise self.error(
                f"the {name} {text[:40]} is not supported. Those that are: {', '.join(choices)}."
            )
        return text


def read_cards(path: Path) -> list[Card]:
    """In order, with the cards of each included file in its place."""
    sizes = {path.resolve(): path.stat().st_size}

    def expanded(file: Path, text: str) -> Iterator[Card]:
        for card in _cards(file, text, "" if file == path else f" of {file.name}"):
            if card.keyword != "INCLUDE":
                yield card
            elif len(card.words) == 1 or card.choice("active", "TRUE", "FALSE") == "TRUE":
                other = file.parent / card.text("name").replace("\\", "/")
                yield from expanded(other, included(card, other))

    def included(card: Card, file: Path) -> str:
        try:
            with reading(file, MAX_BYTES):
                if not (target := file.resolve()).is_relative_to(path.parent.resolve()):
                    raise ValueError(f"Move it into the folder of {path.name}, or one within that.")
                if target in sizes:
                    raise ValueError("It is already part of the model.")
                sizes[target] = file.stat().st_size
                if len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
                    raise ValueError(f"A model has {MAX_FILES} files, {MAX_BYTES:,} bytes at most.")
                return read_text(file)
        except ValueError as error:
            raise card.error(str(error)) from None

    return list(expanded(path, read_text(path)))


def _cards(path: Path, text: str, origin: str) -> Iterator[Card]:
    table = None
    for number, whole in enumerate(text.replace("\ufeff", "").split("\n"), 1):
        line = re.sub(r"(^|[\s,])#.*", "", whole)
        if not (words := line.replace(",", " ").split()):
            continue
        card = Card(words[0].upper(), words[1:], path, number, origin)
        if table and card.keyword == "ENDDATATABLE":
            yield table
            table = None
        elif table and card.keyword in FIELDS:
            break
        elif table:
            if len(words) > 2 and re.search(r"\d,\d", line) and not re.search(r"\d\.\d", line):
                raise table.error(f"line {number} seems to have decimal commas. Use points.")
            table.rows.append((number, words))
        else:
            _require_fields(card)
            if card.keyword == "DATATABLE":
                table = card
            else:
                yield card
    if table:
        raise table.error("no ENDDATATABLE ends it.")


def _require_fields(card: Card) -> None:
    if card.keyword not in FIELDS:
        close = get_close_matches(card.keyword[:40], FIELDS, 1, 0.8)
        raise ValueError(
            f"Line {card.line}{card.origin} starts with {card.keyword[:40]!r}, which is no card of "
            "svOneDSolver's format. "
            + (f"Is it {close[0]}?" if close else "A comment starts with #.")
        )
    names = FIELDS[card.keyword].split()
    least = sum(name[0].isalpha() for name in names)
    if len(card.words) < least or (len(card.words) > len(names) and "..." not in names):
        raise card.error(
            f"it has {len(card.words)} fields, but takes these: {', '.join(names)}. Spaces or "
            "commas separate them, and the decimal mark is a point."
        )
