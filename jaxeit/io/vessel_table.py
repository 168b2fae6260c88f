"""An arterial tree as a table with a row for each vessel."""

import math
import re
from collections import defaultdict
from difflib import get_close_matches
from pathlib import Path

from jaxeit.arteries import builtin
from jaxeit.arteries.building import Outlet, Resistor, Vessel, Windkessel, build_network
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.inlets import HalfSine, Inlet
from jaxeit.arteries.network import Network
from jaxeit.arteries.wall import wall_at
from jaxeit.io.records import as_id, read_records
from jaxeit.io.tables import as_number, require_one_decimal_mark

LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
PRESSURES = {"pa": 1.0, "kpa": 1e3, "mpa": 1e6, "mmhg": MMHG}
#: A column's name is a quantity, then one of its units.
QUANTITIES = {
    **dict.fromkeys(("length", "radius_prox", "radius_dist", "wall_thickness"), LENGTHS),
    **dict.fromkeys(("young_modulus", "reference_pressure"), PRESSURES),
    **dict.fromkeys(("r0", "r1"), {"pa_s_per_m3": 1.0}),  # noqa: RUF024
    "c": {"m3_per_pa": 1.0},
    "eh": {"pa_m": 1.0},
    "c0": {"m_per_s": 1.0},
}
NUMBERS = {
    f"{q}_{unit}": (q, size) for q, units in QUANTITIES.items() for unit, size in units.items()
}
TEXTS = ("id", "parent", "child1", "child2", "label", "name", "cluster", "notes", "comment")
OUTLET = {"r0", "r1", "c"}
NOTHING = {"na", "nan", "-"}  # as R, NumPy and people mark a cell that does not apply


class _Row:
    """A vessel's cells, with numbers in SI units by quantity."""

    def __init__(self, line: int, cells: dict[str, str | None]) -> None:
        self.cells, self.numbers = (
            {k: cell for k, cell in cells.items() if cell},
            dict[str, float](),
        )
        if "id" not in self.cells:
            raise ValueError(f"Line {line} has no id.")
        self.id, self.parent = self.reference("id"), self.reference("parent")
        self.label = self.cells.get("label", f"a{self.id}" if self.id.isdigit() else self.id)
        name = f" ({self.cells['name']})" if "name" in self.cells else ""
        self.place = f"Vessel {self.label!r}{name}, line {line}"
        for column, cell in self.cells.items():
            if column in NUMBERS:
                self._take(column, cell)
            elif column not in TEXTS:
                close = get_close_matches(column, {*NUMBERS, *TEXTS} - set(cells), 1)
                hint = f"Is it {close[0]!r}?" if close else "Remove it, or name it 'notes'."
                raise self.error(f"the column {column!r} is not supported. {hint}")
        # A row may stop before its outlet, but not part of the way through anything.
        optional = set() if self.numbers.keys() & OUTLET else OUTLET
        for column, (quantity, _) in NUMBERS.items():
            if cells.get(column, "") is None and quantity not in optional:
                raise self.error(f"the row stops before the column {column!r}. Is it cut off?")

    def _take(self, column: str, cell: str) -> None:
        quantity, size = NUMBERS[column]
        if quantity in OUTLET and cell.lower() in NOTHING:
            return
        if (value := as_number(cell)) is None or not math.isfinite(value):
            raise self.error(f"{column} is {cell!r}, which is not a number.")
        if quantity in self.numbers:
            raise self.error(f"{quantity} is given in two units.")
        self.numbers[quantity] = value * size

    def error(self, fault: str) -> ValueError:
        return ValueError(f"{self.place}: {fault}")

    def reference(self, column: str) -> str:
        """An id, or "0" for none."""
        cell = self.cells.get(column, "0")
        return "0" if cell.lower() in NOTHING else as_id(cell)

    def need(self, quantity: str) -> float:
        if quantity not in self.numbers:
            raise self.error(f"{quantity}_{next(iter(QUANTITIES[quantity]))} is missing.")
        return self.numbers[quantity]

    def outlet(self) -> Outlet | None:
        if not any(self.numbers.get(quantity) for quantity in OUTLET):
            return None
        if "r1" in self.numbers or "c" in self.numbers:
            return Windkessel(self.need("r0"), self.need("r1"), self.need("c"))
        return Resistor(self.need("r0"))


def read_vessel_table(path: Path, inlet: Inlet | None, any_size: bool) -> Network:
    records = read_records(path, "parent")
    _require_plain_numbers([(n, [row[c] or "" for c in row if c in NUMBERS]) for n, row in records])
    rows = [_Row(line, cells) for line, cells in records]
    _require_one_tree(rows)
    vessels = [
        Vessel(
            row.label,
            row.parent,
            row.id,
            length=row.need("length"),
            radius=(
                row.need("radius_prox"),
                row.numbers.get("radius_dist", row.need("radius_prox")),
            ),
            modulus=row.need("young_modulus"),
            thickness=row.numbers.get("wall_thickness"),
            reference_pressure=row.numbers.get("reference_pressure", builtin.REFERENCE_PRESSURE),
            inlet=(inlet or HalfSine(builtin.STROKE_VOLUME)) if row.parent == "0" else None,
            outlet=row.outlet(),
            name=row.cells.get("name", ""),
            cluster=row.cells.get("cluster", "").lower(),
        )
        for row in rows
    ]
    network = build_network(vessels, **builtin.BLOOD, any_size=any_size)
    _require_consistent(rows, network)
    return network


def _require_plain_numbers(rows: list[tuple[int, list[str]]]) -> None:
    require_one_decimal_mark(rows)
    commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        raise ValueError(
            "Line {} has {!r}. Write it with a decimal point, or with no separator.".format(
                *commas[0]
            )
        )


def _require_one_tree(rows: list[_Row]) -> None:
    seen: dict[str, _Row] = {}
    for row in rows:
        if row.id == "0":
            raise row.error("ids count from 1, since the parent 0 marks the first vessel.")
        if seen.setdefault(row.id, row) is not row:
            raise row.error(f"the id {row.id} is repeated.")
    for row in rows:
        if row.parent != "0" and row.parent not in seen:
            raise row.error(f"it is not connected, since no row has its parent's id, {row.parent}.")
    for row in [row for row in rows if row.parent == "0"][1:]:
        raise row.error("it is not connected, since it is the second vessel without a parent.")


def _require_consistent(rows: list[_Row], network: Network) -> None:
    """Columns that follow from others must agree with them, so that no edit is passed over."""
    children = defaultdict(set)
    for row in rows:
        children[row.parent].add(row.id)
    walls = [wall_at(network, positions=position) for position in (0, 1)]
    speeds = zip(*(wall.speed(wall.rest_area) for wall in walls), strict=True)
    for row, product, speed in zip(rows, network.modulus * network.thickness, speeds, strict=True):
        for child in {row.reference("child1"), row.reference("child2")} - {"0"} - children[row.id]:
            raise row.error(f"it lists the child {child}, but no such row has it for a parent.")
        for quantity, values in ("eh", [product]), ("c0", speed):
            given = row.numbers.get(quantity, values[0])
            if not 0.98 * min(values) <= given <= 1.02 * max(values):
                raise row.error(
                    f"{quantity} is {given:g}, but the modulus, wall and radius give "
                    f"{values[0]:.4g}. Correct them, or remove that column."
                )
