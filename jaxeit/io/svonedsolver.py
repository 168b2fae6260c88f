"""The `.in` files of SimVascular's svOneDSolver, in centimetres, grams and seconds."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxeit.arteries import checks
from jaxeit.arteries.building import Outlet, Vessel, build_network
from jaxeit.arteries.inlets import FlowTable, Inlet, PressureTable, TabulatedInlet
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import CoronaryBed, Resistor, Windkessel
from jaxeit.arteries.wall_laws import OlufsenStiffness, OlufsenWall
from jaxeit.backend.arrays import Floats
from jaxeit.io.cards import Card, read_cards
from jaxeit.io.inlets import in_order
from jaxeit.io.records import as_id
from jaxeit.io.tables import Table

# The file's units, in SI.
LENGTH, PRESSURE, FLOW, DENSITY, VISCOSITY = 1e-2, 0.1, 1e-6, 1e3, 0.1
RESISTANCE, COMPLIANCE = PRESSURE / FLOW, FLOW / PRESSURE
STEADY_PERIOD = 1.0  # seconds, for a constant table, whose own may be very long
OUTLETS = "NOBOUND", "PRESSURE", "PRESSURE_WAVE", "RESISTANCE", "RCR", "CORONARY"

Wave = TypeVar("Wave", bound=TabulatedInlet)


class _Deck:
    """A file's cards by keyword, and by name in any letter case."""

    def __init__(self, cards: list[Card]) -> None:
        self.cards = defaultdict[str, dict[str, Card]](dict)
        for card in cards:
            if card.keyword == "COUPLING" and card.text("status").upper() != "OFF":
                raise card.error("coupling to another solver is not supported.")
            if card.keyword not in ("MODEL", "NODE", "OUTPUT", "COUPLING"):
                name = "" if card.keyword == "SOLVEROPTIONS" else card.text("name").upper()
                if (first := self.cards[card.keyword].setdefault(name, card)) is not card:
                    raise card.error(f"it repeats line {first.line}{first.origin}.")

    def every(self, keyword: str) -> list[Card]:
        return list(self.cards[keyword].values())

    def named(self, keyword: str, user: Card, field: str) -> Card:
        """The card whose name stands in a field of another."""
        if (card := self.cards[keyword].get(user.text(field).upper())) is None:
            raise user.error(f"there is no {keyword} named {user.text(field)}.")
        return card


def read_svonedsolver(path: Path, inlet: Inlet | None, any_size: bool) -> Network:
    deck = _Deck(read_cards(path))
    if not (segments := deck.every("SEGMENT")):
        raise ValueError("The file has no SEGMENT card.")
    checks.require_count(len(segments))
    starts, ends = _joints(deck, segments)
    root = next((card for card in segments if _id(card) not in starts), segments[0])
    vessels = []
    for card in segments:
        start, end = starts.get(_id(card)), ends.get(_id(card))
        vessel = _vessel(deck, card)
        if (start is None) != (card is root):
            raise card.error(
                "every segment starts at a joint, so none can take the inlet."
                if start
                else f"no joint's JOINTOUTLET lists it, and the inlet is at {root.text('name')}."
            )
        if (end is None) == (vessel.outlet is None):
            raise card.error(
                f"it has a boundary condition, but also ends at the joint {end}."
                if end
                else "it has no boundary condition, and no joint's JOINTINLET lists it."
            )
        fed = (inlet or _inlet(deck)) if card is root else None
        vessels.append(replace(vessel, start=start, end=end or (vessel.label,), inlet=fed))
    density, viscosity = _blood([deck.named("MATERIAL", card, "material") for card in segments])
    try:
        network = build_network(vessels, density=density, viscosity=viscosity, any_size=True)
        if not any_size:  # the solver's own examples drain to as little as 10 Pa
            checks.require_arterial(network.replace(outlet_pressure=0.0))
    except ValueError as error:
        hint = " Values are shown in SI units, but the file must be in CGS units."
        raise ValueError(f"{error}{hint * (', but ' in str(error))}") from None
    return network


def _id(segment: Card) -> str:
    return as_id(segment.text("id"))


def _joints(deck: _Deck, segments: list[Card]) -> tuple[dict[str, str], dict[str, str]]:
    """By a segment's id, the joint at its start, and that at its end. Nodes only draw the model."""
    known: dict[str, Card] = {}
    for card in segments:
        if (first := known.setdefault(_id(card), card)) is not card:
            raise card.error(f"the id {_id(card)} is also that of {first.text('name')}.")
    starts: dict[str, str] = {}
    ends: dict[str, str] = {}
    for joint in deck.every("JOINT"):
        for side, joined in ("inlet", ends), ("outlet", starts):
            card = deck.named(f"JOINT{side.upper()}", joint, side)
            listed = list(map(as_id, card.words[2:]))
            if not listed or card.number("count") != len(listed):
                raise card.error(f"it counts {card.text('count')} segments, and has {len(listed)}.")
            for segment in listed:
                if segment not in known:
                    raise card.error(f"no SEGMENT has the id {segment}.")
                if segment in joined:
                    raise card.error(
                        f"segment {segment} is already an {side} of {joined[segment]}."
                    )
                joined[segment] = joint.text("name")
    return starts, ends


def _vessel(deck: _Deck, card: Card) -> Vessel:
    """Without its nodes and inlet. The radius is linear between the two areas."""
    material = deck.named("MATERIAL", card, "material")
    if material.choice("type", "LINEAR", "OLUFSEN") == "LINEAR":
        # That law has no factor of 4/3.
        stiffness, wall = OlufsenStiffness(0, 0, 0.75 * material.number("k1") * PRESSURE), None
    elif not material.text("k3", ""):
        raise material.error(
            "OLUFSEN takes a density, a viscosity, a reference pressure, an exponent, k1, k2 and "
            "k3. Old files lack the reference pressure, which was 113324."
        )
    else:
        k1, k2, k3 = map(material.number, ("k1", "k2", "k3"))
        stiffness, wall = OlufsenStiffness(k1 * PRESSURE, k2 / LENGTH, k3 * PRESSURE), OlufsenWall()
    areas = card.number("inlet_area"), card.number("outlet_area")
    if min(areas) <= 0:
        raise card.error(f"an area is {min(areas):g}, but must be positive.")
    proximal, distal = (math.sqrt(area / math.pi) * LENGTH for area in areas)
    vessel = Vessel(
        card.text("name"),
        None,
        None,
        length=card.number("length") * LENGTH,
        radius=(proximal, distal),
        modulus=stiffness,
        wall=wall,
        reference_pressure=material.number("reference_pressure") * PRESSURE,
        profile=material.number("exponent"),
        outlet=_outlet(deck, card),
    )
    is_stenosis = card.choice("loss", "NONE", "STENOSIS") == "STENOSIS"
    return vessel if is_stenosis else replace(vessel, expansion_loss=0.0)


def _blood(materials: list[Card]) -> tuple[float, float]:
    first = materials[0]
    for card in materials:
        for name in "density", "viscosity":
            if card.number(name) != first.number(name):
                raise card.error(
                    f"its {name} differs from that of {first.text('name')}, which is not "
                    "supported: a network has one blood."
                )
    return first.number("density") * DENSITY, first.number("viscosity") * VISCOSITY


def _inlet(deck: _Deck) -> Inlet:
    if not (cards := deck.every("SOLVEROPTIONS")):
        raise ValueError("The file has no SOLVEROPTIONS card, which names the inlet's table.")
    is_flow = cards[0].choice("boundary", "FLOW", "PRESSURE_WAVE") == "FLOW"
    table = deck.named("DATATABLE", cards[0], "table")
    return _wave(table, _pairs(table), FlowTable if is_flow else PressureTable)


def _outlet(deck: _Deck, segment: Card) -> Outlet | None:
    if (kind := segment.choice("boundary", *OUTLETS)) == "NOBOUND":
        return None
    if kind == "PRESSURE" and segment.text("table").upper() == "NONE":
        return Resistor(0)
    pairs = _pairs(table := deck.named("DATATABLE", segment, "table"))
    _, times, values = pairs.T
    if kind == "CORONARY":
        return _coronary(table, pairs)
    if kind.startswith("PRESSURE"):
        if not np.ptp(values):
            return Resistor(0, values[0] * PRESSURE)
        if kind == "PRESSURE":
            raise segment.error("its PRESSURE table is not constant. Make it a PRESSURE_WAVE.")
        return _wave(table, pairs, PressureTable)
    count, names = (1, "the resistance") if kind == "RESISTANCE" else (3, "Rp, C, Rd")
    if len(values) not in (count, count + 1):
        raise table.error(
            f"it has {len(values)} values, but {kind} takes {names}, and perhaps a distal "
            "pressure, each after a time that is not used."
        )
    if kind == "RESISTANCE" and times[-1] > times[0] and values[-1] == values[0]:
        table.note("its second value is a distal pressure, as it is to svOneDSolver.")
    pressure = values[count] * PRESSURE if len(values) > count else 0.0
    if kind == "RESISTANCE":
        return Resistor(values[0] * RESISTANCE, pressure)
    proximal, compliance, distal = values[:3] * [RESISTANCE, COMPLIANCE, RESISTANCE]
    return Windkessel(proximal, distal, compliance, pressure)


def _coronary(table: Card, pairs: Floats) -> CoronaryBed:
    _, times, values = pairs.T
    if len(times) < 7 or (times[:6] >= 0).any() or times[6] < 0:
        raise table.error(
            "CORONARY takes Ra1, Ra2, Ca, Cc, Rv1 and P_v, each after a negative time, and then "
            "the pressure in the myocardium over a beat."
        )
    if offset := values[5] * PRESSURE:
        table.note(
            f"svOneDSolver adds P_v to the outlet's pressure, so the bed drains to {-offset:.4g} "
            "Pa. For a venous pressure above zero, make P_v negative."
        )
    return CoronaryBed(
        arterial_resistance=values[0] * RESISTANCE,
        microvascular_resistance=values[1] * RESISTANCE,
        arterial_compliance=values[2] * COMPLIANCE,
        myocardial_compliance=values[3] * COMPLIANCE,
        venous_resistance=values[4] * RESISTANCE,
        venous_pressure=-offset,
        myocardial_pressure=_wave(table, pairs[6:], PressureTable),
    )


def _pairs(table: Card) -> Floats:
    """(pairs, 3) The line, the time and the value of each pair. A line may hold any number."""
    table.choice("type", "LIST")
    for line, words in table.rows:
        if len(words) % 2:
            raise table.error(f"line {line} does not have a time before each value.")
    if not table.rows:
        raise table.error("it is empty.")
    lines = [line for line, words in table.rows for _ in words[::2]]
    numbers = [table.as_number(x, f"line {line} has") for line, words in table.rows for x in words]
    return np.column_stack([lines, np.reshape(numbers, (-1, 2))])


def _wave(table: Card, pairs: Floats, kind: type[Wave]) -> Wave:
    lines, times, values = pairs.T
    values = values * (FLOW if kind.is_flow else PRESSURE)
    if not np.ptp(values):
        return kind([0, STEADY_PERIOD], values[[0, 0]])
    try:
        rows = Table(table.path, " ", 2, lines=lines.astype(int).tolist())
        return kind(*in_order(rows, times, values))
    except ValueError as error:
        raise table.error(str(error)) from None
