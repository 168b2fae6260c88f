"""openBF's YAML model files, versions 1 and 2."""

import math
from collections import Counter
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from jaxeit.arteries import outlets
from jaxeit.arteries.building import Outlet, Vessel, build_network
from jaxeit.arteries.inlets import Inlet
from jaxeit.arteries.network import Network
from jaxeit.arteries.wall import usual_thickness, usual_wall_viscosity
from jaxeit.io.inlets import read_inlet
from jaxeit.io.records import as_id, as_key, as_number
from jaxeit.io.text import read_text

# Some of these steer openBF's grid, start and output. They leave the periodic beat as it is.
# `heart_function` only records what the inlet file was made from.
FILE_KEYS = (
    "project_name inlet_file blood solver network write_results output_directory results_folder "
    "heart_function"
)
SOLVER_KEYS = "Ccfl cycles jump convergence_tolerance"
OUTLET_KEYS = "outlet R1 R2 Cc Rt Pout inlet_impedance_matching"
VESSEL_KEYS = (
    "label sn tn L E R0 Rp Rd h0 Pext gamma_profile inlet inlet_file inlet_number "
    f"{OUTLET_KEYS} visco-elastic phi M to_save initial_flow initial_pressure"
)


class _Entries:
    """A mapping's values by key, whatever the keys' letter case and spacing. None is left over."""

    def __init__(self, mapping: Any, place: str, known: str) -> None:
        if not isinstance(mapping, dict):
            raise ValueError(f"{place} must be a set of keys with values.")
        self.place, spellings = place, {as_key(key): key for key in known.split()}
        for key in mapping:
            if as_key(key) not in spellings:
                close = get_close_matches(as_key(key), spellings, 1)
                hint = f"Is it {spellings[close[0]]!r}?" if close else f"Known keys: {known}."
                raise self.error(f"the key {key!r} is not supported. {hint}")
        self.values = {spellings[as_key(key)]: value for key, value in mapping.items()}

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def error(self, fault: str) -> ValueError:
        return ValueError(f"{self.place}: {fault}")

    def get(self, key: str) -> Any:
        if key not in self:
            raise self.error(f"{key} is missing.")
        return self.values[key]

    def text(self, key: str, default: str | None = None) -> str:
        value = self.get(key) if key in self or default is None else default
        if not isinstance(value, str) or (key in self and not value.strip()):
            raise self.error(f"{key} must have one value.")
        return value.strip()

    def number(self, key: str, default: float | None = None) -> float:
        text = self.text(key, None if default is None else str(default))
        if "," in text or (value := as_number(text)) is None or not math.isfinite(value):
            raise self.error(f"{key} is {text!r}, which is not a number in SI units.")
        return value

    def choice(self, key: str, *choices: str) -> str:
        """One of the choices, in lower case; by default the first."""
        text = self.text(key, choices[0])
        if text.lower() not in choices:
            raise self.error(
                f"{key} is {text!r}, but must be one of {', '.join(filter(None, choices))}."
            )
        return text.lower()

    def flag(self, key: str) -> bool:
        return self.choice(key, "false", "true", "no", "yes", "off", "on") in ("true", "yes", "on")


def read_openbf(path: Path, inlet: Inlet | None, any_size: bool) -> Network:
    document = _load(read_text(path))
    file = _Entries(document, "The file", FILE_KEYS)
    is_old = any(key.lower() == "project name" for key in document)
    project, blood = file.text("project_name"), _Entries(file.get("blood"), "blood", "rho mu")
    _Entries(file.values.get("solver") or {}, "solver", SOLVER_KEYS)
    if not isinstance(rows := file.get("network"), list) or not rows:
        raise ValueError("The network must be a list of vessels.")
    entries = [_Entries(row, _place(row, n), VESSEL_KEYS) for n, row in enumerate(rows, 1)]
    meeting = Counter(as_id(each.text(key)) for each in entries for key in ("sn", "tn"))
    vessels = [_vessel(each, is_old, meeting) for each in entries]

    fed = [index for index, each in enumerate(entries) if "inlet" in each or "inlet_file" in each]
    if is_old != bool(fed):
        _require_no_defaults(entries, vessels)
    fed = fed or [_root(vessels)]
    if inlet is not None and len(fed) > 1:
        raise ValueError(f"The network has {len(fed)} inlets, so one cannot take their place.")
    if "inlet_file" in file and all("inlet_file" in entries[index] for index in fed):
        raise ValueError("inlet_file is given both for the whole file and for its vessels.")
    for index in fed:
        name = entries[index].text("inlet_file", file.text("inlet_file", f"{project}_inlet.dat"))
        is_pressure = entries[index].choice("inlet", "q", "p") == "p"
        table = inlet or read_inlet(path.parent / name, pressure=is_pressure)
        vessels[index] = replace(vessels[index], inlet=table)
    return build_network(
        vessels, density=blood.number("rho"), viscosity=blood.number("mu"), any_size=any_size
    )


def _load(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Keeps every scalar as typed, so that the label `no` is not false, nor `1e-13` special."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
            keys = Counter(as_key(key.value) for key, _ in node.value)
            for key, _ in reversed(node.value):
                if keys[as_key(key.value)] > 1:
                    raise ValueError(
                        f"Line {key.start_mark.line + 1} repeats the key {key.value!r}."
                    )
            return super().construct_mapping(node, deep)

    Loader.yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # merges
    kept = [None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map"))]
    Loader.yaml_constructors = {tag: yaml.SafeLoader.yaml_constructors[tag] for tag in kept}
    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"This is not valid YAML: {' '.join(str(error).split())}") from None


def _place(row: Any, number: int) -> str:
    pairs = row.items() if isinstance(row, dict) else ()
    labels = [value for key, value in pairs if as_key(key) == "label" and isinstance(value, str)]
    return f"Vessel {labels[0]!r}" if labels else f"Vessel number {number}"


def _root(vessels: list[Vessel]) -> int:
    """Version 2 feeds node 1. Without one, the first start that nothing leads to is meant."""
    ends = {vessel.end for vessel in vessels}
    ranks = [(vessel.start in ends, vessel.start != "1") for vessel in vessels]
    return ranks.index(min(ranks))


def _require_no_defaults(entries: list[_Entries], vessels: list[Vessel]) -> None:
    for each, vessel in zip(entries, vessels, strict=True):
        for key in "gamma_profile", *["h0"] * bool(np.ptp(np.array(vessel.radius))):
            if not each.number(key, 0):
                raise each.error(
                    f"{key} is missing, and its default depends on the version, which is unclear: "
                    "version 1 has 'project name' and inlets on its vessels, version 2 neither."
                )


def _vessel(entries: _Entries, is_old: bool, meeting: Counter[str]) -> Vessel:
    if "R0" in entries or not ("Rp" in entries or "Rd" in entries):
        radii = (entries.number("R0"),) * 2
        if any(entries.number(key, radii[0]) != radii[0] for key in ("Rp", "Rd")):
            raise entries.error("give either R0, or Rp with Rd.")
    else:
        radii = entries.number("Rp"), entries.number("Rd", entries.number("Rp"))
    radius = abs(sum(radii)) / 2
    thickness, viscosity = entries.number("h0", 0), entries.number("phi", 0)
    if entries.flag("visco-elastic") and not viscosity and radius:
        viscosity = usual_wall_viscosity(radius, thickness or usual_thickness(radius))
    elif viscosity and "visco-elastic" in entries and not entries.flag("visco-elastic"):
        raise entries.error("phi asks for a viscous wall, but visco-elastic is false.")
    start, end = (as_id(entries.text(key)) for key in ("sn", "tn"))
    outlet = _outlet(entries)
    if meeting[end] > 1 and outlet == outlets.Reflection(0) and "outlet" not in entries:
        outlet = None  # only openBF's default, written out
    return Vessel(
        entries.text("label"),
        start,
        end,
        length=entries.number("L"),
        radius=(radii[0], radii[1]),
        modulus=entries.number("E"),
        thickness=thickness or (usual_thickness(radius) if is_old else None),
        wall_viscosity=viscosity,
        reference_pressure=entries.number("Pext", 0),
        profile=entries.number("gamma_profile", 9 if is_old else 2),
        outlet=outlet,
    )


def _outlet(entries: _Entries) -> Outlet | None:
    kind = entries.choice("outlet", "", "wk3", "wk2", "reflection", "rt")
    first, second, compliance, pressure = (entries.number(k, 0) for k in ("R1", "R2", "Cc", "Pout"))
    follows = entries.flag("inlet_impedance_matching")
    drains = any((first, second, compliance, pressure, follows))
    if kind in ("reflection", "rt") or (not kind and "Rt" in entries and not drains):
        if drains:
            raise entries.error("a reflecting outlet takes only Rt.")
        if entries.number("initial_flow", 0):
            raise entries.error(
                "initial_flow would shift what Rt reflects, which is not supported."
            )
        return outlets.Reflection(entries.number("Rt"))
    if entries.number("Rt", 0):
        raise entries.error("an outlet has either Rt, or R1 with R2 and Cc.")
    if not (kind or drains or "R1" in entries):
        return None
    first = entries.number("R1")
    if kind == "wk2" and second:
        raise entries.error("a wk2 outlet has no R2.")
    if not (kind or second or compliance or follows):
        return outlets.Resistor(first, pressure)
    if follows or not second:
        return outlets.MatchedWindkessel(first + second, entries.number("Cc"), pressure, follows)
    return outlets.Windkessel(first, second, entries.number("Cc"), pressure)
