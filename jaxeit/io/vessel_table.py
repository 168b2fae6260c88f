"""An arterial tree as a table with a row for each vessel."""

import math
from collections import defaultdict
from difflib import get_close_matches
from pathlib import Path

from jaxeit.arteries import builtin
from jaxeit.arteries.building import Outlet, Vessel, build_network
from jaxeit.arteries.inlets import HalfSine, Inlet
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import Resistor, Windkessel
from jaxeit.arteries.wall import wall_at
from jaxeit.io.records import as_id, as_number
from jaxeit.io.table_parser import read_table
from jaxeit.io.tables import Table, require_no_thousands, require_one_decimal_mark

#: The columns of numbers, each with the quantity of its unit, and that unit in SI.
QUANTITIES = {
    **dict.fromkeys(("length", "radius_prox", "radius_dist", "wall_thickness"), ("length", "m")),
    **dict.fromkeys(("young_modulus", "reference_pressure"), ("pressure", "pa")),
    **dict.fromkeys(("r0", "r1"), ("resistance", "pa_s_per_m3")),
    "c": ("compliance", "m3_per_pa"),
    "eh": ("tension", "pa_m"),
    "c0": ("velocity", "m_per_s"),
}
REMARKS = "notes", "note", "comment", "comments", "remarks", "description"
TEXTS = "id", "parent", "child1", "child2", "label", "name", "cluster", *REMARKS
OUTLET = {"r0", "r1", "c"}
#: As R, NumPy, databases and people mark a cell that does not apply.
NOTHING = {"na", "n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"}


class _Row:
    """A vessel's cells, with numbers in SI units by quantity."""

    def __init__(self, table: Table, index: int, sizes: dict[int, float]) -> None:
        """`sizes` has the unit of each column of numbers, by its place."""
        line, cells = table.lines[index], dict(enumerate(table.cells(index)))
        names, stems = table.names, table.stems
        filled = [place for place, name in enumerate(names) if name and cells.get(place)]
        self.cells = {names[place]: cells[place] for place in filled}
        self.numbers = dict[str, float]()
        if "id" not in self.cells:
            raise ValueError(f"Line {line} has no id.")
        self.id, self.parent = self.reference("id"), self.reference("parent")
        self.label = self.cells.get("label", f"a{self.id}" if self.id.isdigit() else self.id)
        name = f" ({self.cells['name']})" if "name" in self.cells else ""
        self.place = f"Vessel {self.label!r}{name}, line {line}"
        for place in filled:
            if place in sizes:
                self._take(names[place], stems[place], cells[place], sizes[place])
            elif (column := names[place]) not in TEXTS:
                known = {f"{x}_{unit}" for x, (_, unit) in QUANTITIES.items() if x not in stems}
                close = get_close_matches(column, {*known, *TEXTS} - set(names), 1)
                hint = f"Is it {close[0]!r}?" if close else "Remove it, or name it 'notes'."
                raise self.error(f"the column {column!r} is not supported. {hint}")
        # A row may stop before its outlet, but not part of the way through anything.
        optional = set() if self.numbers.keys() & OUTLET else OUTLET
        for place in sizes:
            if place not in cells and stems[place] not in optional:
                raise self.error(
                    f"the row stops before the column {names[place]!r}. Is it cut off?"
                )

    def _take(self, column: str, quantity: str, cell: str, size: float) -> None:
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
            raise self.error(f"{quantity}_{QUANTITIES[quantity][1]} is missing.")
        return self.numbers[quantity]

    def outlet(self) -> Outlet | None:
        if not any(self.numbers.get(quantity) for quantity in OUTLET):
            return None
        if "r1" in self.numbers or "c" in self.numbers:
            return Windkessel(self.need("r0"), self.need("r1"), self.need("c"))
        return Resistor(self.need("r0"))


def read_vessel_table(path: Path, inlet: Inlet | None, any_size: bool) -> Network:
    table = read_table(path, "parent", least=3)
    sizes = {
        place: table.size(place, QUANTITIES[stem][0])
        for place, stem in enumerate(table.stems)
        if stem in QUANTITIES and (table.unit(place) or not table.is_empty(place))
    }
    _require_plain_numbers(table, list(sizes))
    rows = [_Row(table, index, sizes) for index in range(len(table.rows))]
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


def _require_plain_numbers(table: Table, places: list[int]) -> None:
    rows = [(line, table.cells(index)) for index, line in enumerate(table.lines)]
    rows = [(line, [cells[x] for x in places if x < len(cells)]) for line, cells in rows]
    require_one_decimal_mark(rows)
    require_no_thousands(table, [cell for _, cells in rows for cell in cells])
    if cut := table.cut_short(places):
        raise ValueError(cut)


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
