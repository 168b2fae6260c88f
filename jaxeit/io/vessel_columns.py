"""The columns of a table of vessels, under the names that people give them."""

from difflib import get_close_matches
from typing import NamedTuple

from jaxeit.io.tables import Table

#: For each column of numbers: the quantity of its unit, that unit in SI, and its other names.
#: A name that two share, such as `Rp`, is told by its unit.
NUMBERS = {
    "length": ("length", "m", "l len vessel_length segment_length"),
    "r0": ("resistance", "pa_s_per_m3", "rp proximal_resistance resistance_prox"),
    "r1": ("resistance", "pa_s_per_m3", "r2 rd distal_resistance resistance_dist"),
    "total_resistance": (
        "resistance",
        "pa_s_per_m3",
        "resistance terminal_resistance peripheral_resistance rt r",
    ),
    "bed_resistance": ("resistance", "pa_s_per_m3", ""),
    "c": (
        "compliance",
        "m3_per_pa",
        "compliance bed_compliance terminal_compliance peripheral_compliance cc ct",
    ),
    "outlet_pressure": ("pressure", "pa", "pout p_out venous_pressure"),
    "radius_prox": ("length", "m", "radius r r0 rp rin r_top"),
    "radius_dist": ("length", "m", "rd rout r_bottom"),
    "diameter_prox": ("length", "m", "diameter d din"),
    "diameter_dist": ("length", "m", "dout"),
    "wall_thickness": ("length", "m", "thickness h h0"),
    "young_modulus": ("pressure", "pa", "youngs_modulus young_s_modulus elastic_modulus modulus e"),
    "eh": ("tension", "pa_m", ""),
    "c0": ("velocity", "m_per_s", "wave_speed pulse_wave_velocity pwv c"),
    "wall_viscosity": ("viscosity", "pa_s", "phi"),
    "reference_pressure": ("pressure", "pa", "pref p_ref"),
    "external_pressure": ("pressure", "pa", ""),
    "elevation_prox": ("length", "m", ""),
    "elevation_dist": ("length", "m", ""),
    "profile": ("", "", "gamma_profile profile_exponent"),
    "expansion_loss": ("", "", ""),
}
TEXTS = {
    "id": "no nr number vessel_id segment_id artery_id vessel_number segment_number segment_no",
    "parent": "parent_id",
    "start_node": "start from source sn from_node inlet_node node_in node1 node_1",
    "end_node": "end to target tn to_node outlet_node node_out node2 node_2",
    "child1": "child_1",
    "child2": "child_2",
    "label": "",
    "name": "vessel_name segment_name artery_name",
    "cluster": "",
    "notes": "note comment comments remarks description",
}
#: These hold the id, or the name if another column has that.
EITHER = "vessel", "segment", "artery"
SIDES = {"prox": "prox proximal in inlet start", "dist": "dist distal out outlet end"}


class Column(NamedTuple):
    """A key of `NUMBERS` or `TEXTS`, or empty if it is not known; for numbers, its unit in SI."""

    key: str
    size: float | None = None


def names_of(key: str) -> list[str]:
    """Among them, `radius_prox` as `proximal_radius`, `inlet_radius`, `r_in` and so on."""
    names = [key, *(NUMBERS[key][2] if key in NUMBERS else TEXTS[key]).split()]
    base, _, side = key.rpartition("_")
    for word in SIDES.get(side, "").split():
        names += [f"{base}_{word}", f"{word}_{base}", f"{base[0]}_{word}"]
    return names


def with_unit(key: str) -> str:
    return f"{key}_{NUMBERS[key][1]}".removesuffix("_")


def columns_of(table: Table) -> dict[int, Column]:
    """By place, those with a name, and with a unit or a value."""
    columns = {
        place: _column(table, place)
        for place, name in enumerate(table.names)
        if name and (not table.is_empty(place) or (_candidates(table, place) and table.unit(place)))
    }
    keys = {column.key for column in columns.values()}
    for place, column in columns.items():
        if table.names[place] in EITHER:
            columns[place] = Column("name" if "id" in keys else "id")
            keys.add("id")
        elif table.stems[place] == "r1" and "r2" in table.stems and "r0" not in keys:
            columns[place] = column._replace(key="r0")  # as openBF counts them
    return columns


def unsupported(table: Table, place: int, columns: dict[int, Column]) -> str:
    """What to say of a column that is not known."""
    unused = {*NUMBERS, *TEXTS} - {column.key for column in columns.values()}
    spellings = sorted(with_unit(key) if key in NUMBERS else key for key in unused)
    close = get_close_matches(name := table.names[place], spellings, 1)
    hint = f"Is it {close[0]!r}?" if close else "Remove it, or name it 'notes'."
    return f"the column {name!r} is not supported. {hint}"


def _candidates(table: Table, place: int) -> list[str]:
    return [key for key in NUMBERS if table.stems[place] in names_of(key)]


def _column(table: Table, place: int) -> Column:
    if not (keys := _candidates(table, place)):
        return Column(next((key for key in TEXTS if table.names[place] in names_of(key)), ""))
    unit = table.unit(place)
    key = next((key for key in keys if unit and unit.quantity == NUMBERS[key][0]), keys[0])
    return Column(key, table.size(place, NUMBERS[key][0]) if NUMBERS[key][0] else 1.0)
