"""An arterial network as a table with a row for each vessel, joined by parents or by nodes."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxeit.arteries import builtin, checks
from jaxeit.arteries.adult import Adult
from jaxeit.arteries.building import Outlet, Vessel, build_network
from jaxeit.arteries.inlets import HalfSine, Inlet
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import MatchedWindkessel, Resistor, Windkessel
from jaxeit.arteries.wall import usual_thickness, usual_wall_viscosity, wall_at
from jaxeit.arteries.wall_laws import OlufsenStiffness
from jaxeit.io.records import as_id, as_number
from jaxeit.io.table_parser import read_table
from jaxeit.io.tables import Table, require_no_thousands, require_one_decimal_mark
from jaxeit.io.vessel_columns import Column, columns_of, names_of, unsupported, with_unit

OUTLET = {"r0", "r1", "total_resistance", "bed_resistance", "c", "outlet_pressure"}
#: The first of these that a table has sets the stiffness.
STIFFNESSES = "young_modulus", "eh", "c0"
#: They go to `Vessel` as they are, and may be left empty.
OPTIONS = "reference_pressure", "wall_viscosity", "external_pressure", "profile", "expansion_loss"
ADULT_AGE = 25  # for a table without a stiffness
#: As R, NumPy, databases and people mark a cell that does not apply.
NOTHING = {"na", "n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"}


class _Row:
    """A vessel's cells by their columns' keys, with numbers in SI units."""

    def __init__(self, table: Table, index: int, columns: dict[int, Column]) -> None:
        line, cells = table.lines[index], dict(enumerate(table.cells(index)))
        filled = {place: column for place, column in columns.items() if cells.get(place)}
        self.cells = {column.key: cells[place] for place, column in filled.items()}
        self.numbers = dict[str, float]()
        keys = {column.key for column in columns.values()}
        if "id" not in self.cells and ("id" in keys or "start_node" not in keys):
            raise ValueError(f"Line {line} has no id.")
        self.id = self.reference("id") if "id" in keys else str(index + 1)
        self.label = self.cells.get("label", f"a{self.id}" if self.id.isdigit() else self.id)
        name = f" ({self.cells['name']})" if "name" in self.cells else ""
        self.place = f"Vessel {self.label!r}{name}, line {line}"
        for place, (key, size) in filled.items():
            if not key:
                raise self.error(unsupported(table, place, columns))
            if size is not None:
                self._take(table.names[place], key, cells[place], size)
            elif key != "notes" and self.cells[key] != cells[place]:
                raise self.error(f"two columns give its {key}, and they differ.")
        # A row may stop before its outlet, but not part of the way through anything.
        optional = set() if self.numbers.keys() & OUTLET else OUTLET
        for place, (key, size) in columns.items():
            if size is not None and place not in cells and key not in optional:
                raise self.error(
                    f"the row stops before the column {table.names[place]!r}. Is it cut off?"
                )
        self.start, self.end = self.reference("parent"), self.id
        if "start_node" in keys:
            self.start, self.end = self._node("start_node"), self._node("end_node")

    def _take(self, column: str, key: str, cell: str, size: float) -> None:
        if key in OUTLET and cell.lower() in NOTHING:
            return
        if (value := as_number(cell)) is None or not math.isfinite(value):
            raise self.error(f"{column} is {cell!r}, which is not a number.")
        if key.startswith("diameter"):
            key, size = key.replace("diameter", "radius"), size / 2
        if key in self.numbers:
            raise self.error(f"{key} is given in two units, or under two names.")
        self.numbers[key] = value * size

    def _node(self, key: str) -> str:
        if self.cells.get(key, "-").lower() in NOTHING:
            raise self.error(f"{key} is missing.")
        return as_id(self.cells[key]).lower()

    def error(self, fault: str) -> ValueError:
        return ValueError(f"{self.place}: {fault}")

    def reference(self, column: str) -> str:
        """An id, or "0" for none."""
        cell = self.cells.get(column, "0")
        return "0" if cell.lower() in NOTHING else as_id(cell)

    def need(self, key: str) -> float:
        if key not in self.numbers:
            raise self.error(f"{with_unit(key)} is missing.")
        return self.numbers[key]

    def along(self, name: str) -> tuple[float, float]:
        """At the start and at the end."""
        start = self.need(f"{name}_prox")
        return start, self.numbers.get(f"{name}_dist", start)

    def outlet(self) -> Outlet | None:
        """A bed still lacks its proximal resistance."""
        if not any(self.numbers.get(key) for key in OUTLET):
            return None
        given, pressure = self.numbers.keys(), self.numbers.get("outlet_pressure", 0.0)
        single = given & {"total_resistance", "bed_resistance"}
        if len(single) + bool(given & {"r0", "r1"}) > 1:
            raise self.error("an outlet has one of a total resistance, a bed's, or R0 with R1.")
        if "bed_resistance" in given:
            return Windkessel(0, self.need("bed_resistance"), self.need("c"), pressure)
        if "total_resistance" in given and "c" in given:
            return MatchedWindkessel(self.need("total_resistance"), self.need("c"), pressure)
        if "r1" in given or "c" in given:
            return Windkessel(self.need("r0"), self.need("r1"), self.need("c"), pressure)
        return Resistor(self.need("total_resistance" if single else "r0"), pressure)


def read_vessel_table(path: Path, inlet: Inlet | None, any_size: bool) -> Network:
    table = read_table(path, *names_of("length"), "parent", "start_node", least=3)
    checks.require_count(len(table.rows))
    columns = columns_of(table)
    keys = {column.key for column in columns.values()}
    if "start_node" not in keys and not set(names_of("parent")) & set(table.names):
        raise ValueError("The file has no header with 'parent', or 'start_node' and 'end_node'.")
    _require_plain_numbers(table, [place for place, x in columns.items() if x.size is not None])
    rows = [_Row(table, index, columns) for index in range(len(table.rows))]
    _require_joined(rows, by_nodes="start_node" in keys)

    stiffness = next((key for key in STIFFNESSES if key in keys), None)
    adult = None if stiffness else Adult(ADULT_AGE).network()
    settings: dict[str, Any] = builtin.BLOOD
    if adult:
        settings = {"density": adult.density, "viscosity": adult.viscosity}
        settings["heart_rate"] = None if inlet else adult.heart_rate
    heart = adult.inlets[0] if adult else HalfSine(builtin.STROKE_VOLUME)
    vessels = [_vessel(row, stiffness, adult) for row in rows]
    meeting = Counter(node for row in rows for node in (row.start, row.end))
    root = next((index for index, row in enumerate(rows) if meeting[row.start] == 1), 0)
    vessels[root] = replace(vessels[root], inlet=inlet or heart)
    network = build_network(vessels, **settings, any_size=any_size)
    _require_consistent(rows, network)

    wall, has_bed = wall_at(network, positions=1), [x.numbers.get("bed_resistance") for x in rows]
    impedance = network.density * wall.impedance(wall.rest_area)
    proximal = np.where(list(map(bool, has_bed)), impedance, network.proximal_resistance)
    return network.replace(proximal_resistance=proximal)


def _vessel(row: _Row, stiffness: str | None, adult: Network | None) -> Vessel:
    """With no column for the `stiffness`, the `adult` gives the wall."""
    radii, thickness = row.along("radius"), row.numbers.get("wall_thickness")
    radius = abs(sum(radii)) / 2
    options: dict[str, Any] = {"reference_pressure": builtin.REFERENCE_PRESSURE}
    modulus: float | OlufsenStiffness
    if adult:
        if thickness is not None:
            raise row.error("it has a wall thickness, but no young_modulus_pa to go with it.")
        laws = adult.stiffness_k1, adult.stiffness_k2, adult.stiffness_k3
        modulus = OlufsenStiffness(*(float(values[0]) for values in laws))
        options["reference_pressure"] = float(adult.reference_pressure[0])
        if radius:
            thickness = usual_thickness(radius)
            options["wall_viscosity"] = usual_wall_viscosity(radius, thickness)
    elif stiffness == "c0":
        modulus = OlufsenStiffness(0, 0, 1.5 * builtin.BLOOD["density"] * row.need("c0") ** 2)
    elif stiffness == "eh":
        thickness = usual_thickness(radius) if thickness is None else thickness
        modulus = row.need("eh") / (thickness or 1)  # which is refused by its own name
    else:
        modulus = row.need("young_modulus")
    options |= {key: row.numbers[key] for key in OPTIONS if key in row.numbers}
    if row.numbers.keys() & {"elevation_prox", "elevation_dist"}:
        options["elevation"] = row.need("elevation_prox"), row.need("elevation_dist")
    return Vessel(
        row.label,
        row.start,
        row.end,
        length=row.need("length"),
        radius=radii,
        modulus=modulus,
        thickness=thickness,
        outlet=row.outlet(),
        name=row.cells.get("name", ""),
        cluster=row.cells.get("cluster", "").lower(),
        **options,
    )


def _require_plain_numbers(table: Table, places: list[int]) -> None:
    rows = [(line, table.cells(index)) for index, line in enumerate(table.lines)]
    rows = [(line, [cells[x] for x in places if x < len(cells)]) for line, cells in rows]
    require_one_decimal_mark(rows)
    require_no_thousands(table, [cell for _, cells in rows for cell in cells])
    if cut := table.cut_short(places):
        raise ValueError(cut)


def _require_joined(rows: list[_Row], by_nodes: bool) -> None:
    """Parents and children must be rows of the table, and agree with any nodes."""
    seen, leaving = dict[str, _Row](), defaultdict(set)
    for row in rows:
        if row.id == "0" and not by_nodes:
            raise row.error("ids count from 1, since the parent 0 marks the first vessel.")
        if seen.setdefault(row.id, row) is not row:
            raise row.error(f"the id {row.id} is repeated.")
        leaving[row.start].add(row.id)
    for row in rows:
        if (parent := row.reference("parent")) != "0" and parent not in seen:
            raise row.error(f"it is not connected, since no row has its parent's id, {parent}.")
        if parent != "0" and seen[parent].end != row.start:
            raise row.error(f"it starts at node {row.start}, where its parent does not end.")
    for row in [row for row in rows if row.start == "0" and not by_nodes][1:]:
        raise row.error("it is not connected, since it is the second vessel without a parent.")
    for row in rows:
        for child in {row.reference("child1"), row.reference("child2")} - {"0"} - leaving[row.end]:
            raise row.error(f"it lists the child {child}, but no such row has it for a parent.")


def _require_consistent(rows: list[_Row], network: Network) -> None:
    """Columns that follow from others must agree with them, so that no edit is passed over."""
    walls = [wall_at(network, positions=position) for position in (0, 1)]
    speeds = zip(*(wall.speed(wall.rest_area) for wall in walls), strict=True)
    for row, product, speed in zip(rows, network.modulus * network.thickness, speeds, strict=True):
        for key, values in ("eh", [product]), ("c0", speed):
            given = row.numbers.get(key, values[0])
            if not 0.98 * min(values) <= given <= 1.02 * max(values):
                raise row.error(
                    f"{key} is {given:g}, but the modulus, wall and radius give "
                    f"{values[0]:.4g}. Correct them, or remove that column."
                )
