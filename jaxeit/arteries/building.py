"""Describe a network vessel by vessel."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxeit.arteries import checks
from jaxeit.arteries.couplings import Coupling
from jaxeit.arteries.expansions import BLUNT_PLUG
from jaxeit.arteries.inlets import TabulatedInlet
from jaxeit.arteries.network import Network, Site, locate
from jaxeit.arteries.outlets import MatchedWindkessel, Reflection, Resistor, Windkessel
from jaxeit.arteries.topology import NetworkTopology, OutletKind
from jaxeit.arteries.variations import VesselProfile
from jaxeit.arteries.ventricle import Ventricle
from jaxeit.arteries.wall import usual_thickness, wall_at
from jaxeit.arteries.wall_laws import OlufsenStiffness, WallLaw
from jaxeit.backend.arrays import Fixed, Floats, Indices, as_parameter

Outlet = Windkessel | MatchedWindkessel | Resistor | Coupling
#: One value; values at even spacings from the start to the end; or a function of that position.
AlongVessel = float | Sequence[float] | Floats | Callable[[float], float]

SAMPLED = 4097  # positions at which a function along a vessel is taken
PROFILE_TOLERANCE, MOST_KNOTS = 3e-3, 400  # to which those samples are thinned


@dataclass(frozen=True)
class Vessel:
    """An artery between two nodes, in SI units. Flow is positive from `start` to `end`.

    Attributes:
        start, end: numbers or names. Vessels that share a node meet there.
        radius: at the reference pressure. It is one value, values at even spacings from the start
            to the end and linear between them, or a function of the position from 0 to 1.
        modulus: Young's, in the same ways; or an `OlufsenStiffness`.
        thickness: of the wall; by default, what is usual at each radius along the vessel.
        wall: its law; by default the pressure is linear in the radius.
        wall_viscosity: φ in Pa s. The pressure gains (2/3) sqrt(π) φ h / (A0 sqrt(A)) dA/dt.
        external_pressure: around the vessel, as under a cuff.
        elevation: of the start and the end, along the body towards the head, from the heart.
        expansion_loss: the coefficient of the loss where the lumen widens in the vessel or just
            after it; 0 for none.
        profile: the exponent of the velocity profile; 2 is parabolic, and 9 is blunt.
        inlet, outlet: for a start and an end that join no other vessel.
        cluster: a group that `Network.scaled` can change as one.
    """

    label: str
    start: Hashable
    end: Hashable
    _: KW_ONLY
    length: float
    radius: AlongVessel
    modulus: AlongVessel | OlufsenStiffness
    thickness: float | None = None
    wall: WallLaw | None = None
    wall_viscosity: float = 0.0
    reference_pressure: float = 0.0
    external_pressure: float = 0.0
    elevation: tuple[float, float] = (0.0, 0.0)
    expansion_loss: float = BLUNT_PLUG
    profile: float = 2.0
    inlet: Coupling | None = None
    outlet: Outlet | None = None
    name: str = ""
    cluster: str = ""


def build_network(
    vessels: Sequence[Vessel],
    *,
    heart_rate: float | None = None,
    density: float = 1060.0,
    viscosity: float = 4e-3,
    any_size: bool = False,
    sites: Mapping[str, Site] | None = None,
) -> Network:
    """Join vessels into a network, or raise an error that names the vessel at fault.

    Args:
        heart_rate: beats a minute; by default that of the inlets' tables, or else 70.
        viscosity: dynamic, in Pa s.
        any_size: accept values far from any artery's, which are otherwise taken for wrong units.
        sites: places that can then go by these names.
    """
    checks.require_count(len(vessels))
    numbers: dict[Hashable, int] = {}
    nodes = [[numbers.setdefault(n, len(numbers)) for n in (v.start, v.end)] for v in vessels]
    kinds, *loads = zip(*(_outlet_values(vessel) for vessel in vessels), strict=True)
    inlets = {index: v.inlet for index, v in enumerate(vessels) if v.inlet is not None}
    outlets = {i: v.outlet for i, v in enumerate(vessels) if kinds[i] == "coupling"}
    walls, laws = _wall_laws(vessels)
    topology = NetworkTopology(
        labels=tuple(str(vessel.label) for vessel in vessels),
        nodes=tuple((start, end) for start, end in nodes),
        outlets=kinds,
        inlets=tuple(inlets),
        graded=tuple(vessel.thickness is None for vessel in vessels),
        names=tuple(vessel.name for vessel in vessels),
        clusters=tuple(vessel.cluster for vessel in vessels),
        laws=laws,
    )
    checks.require_joined(topology, list(numbers))
    named = tuple((name, *locate(topology, site)) for name, site in (sites or {}).items())

    shapes, profiles = zip(*(_shape(*each) for each in enumerate(vessels)), strict=True)
    shape_fields = "proximal_radius distal_radius modulus stiffness_k1 stiffness_k2 stiffness_k3"
    outlet_fields = "proximal_resistance distal_resistance compliance outlet_pressure reflection"
    own_fields = "length wall_viscosity reference_pressure external_pressure expansion_loss profile"
    usual = usual_thickness(abs(np.array(shapes)[:, :2]).mean(axis=1))
    elevations = np.array([np.broadcast_to(vessel.elevation, 2) for vessel in vessels], float)
    values: dict[str, Any] = {
        **dict(zip(shape_fields.split(), np.transpose(shapes), strict=True)),
        **dict(zip(outlet_fields.split(), loads, strict=True)),
        **{name: [getattr(vessel, name) for vessel in vessels] for name in own_fields.split()},
        "proximal_elevation": elevations[:, 0],
        "distal_elevation": elevations[:, 1],
        "thickness": np.where(topology.graded, usual, [v.thickness or 0 for v in vessels]),
        "density": density,
        "viscosity": viscosity,
        "heart_rate": _heart_rate(topology, inlets, outlets) if heart_rate is None else heart_rate,
        "gravity": 0.0,
    }
    parts: dict[str, Any] = {
        "inlets": tuple(inlets.values()),
        "outlets": tuple(outlets.values()),
        "walls": walls,
        "variations": tuple(filter(None, profiles)),
    }
    network = Network(
        replace(topology, sites=named),
        **{name: as_parameter(value, name.replace("_", " ")) for name, value in values.items()},
        **jax.tree.map(lambda leaf: as_parameter(leaf, "parts' parameters"), parts),
    )
    checks.require_valid(network)
    checks.require_level_nodes(network)
    if not any_size:
        checks.require_arterial(network)
    return _match(network, np.array([isinstance(v.outlet, MatchedWindkessel) for v in vessels]))


def _wall_laws(vessels: Sequence[Vessel]) -> tuple[tuple[WallLaw, ...], tuple[int, ...]]:
    """The distinct laws, and each vessel's place among them."""
    walls: list[WallLaw] = []
    for vessel in vessels:
        if not isinstance(vessel.inlet, Coupling | None) or isinstance(vessel.inlet, Reflection):
            raise ValueError(
                f"Vessel {vessel.label!r} has {vessel.inlet!r}, which is not an inlet."
            )
        if vessel.wall is not None and vessel.wall not in walls:
            checks.require_wall_law(vessel.label, vessel.wall)
            walls.append(vessel.wall)
    return tuple(walls), tuple(-1 if v.wall is None else walls.index(v.wall) for v in vessels)


def _shape(index: int, vessel: Vessel) -> tuple[tuple[float, ...], VesselProfile | None]:
    """The radius at both ends, the modulus and Olufsen's three; and how the vessel departs."""
    (places, radii), law = _along(vessel, "radius"), vessel.modulus
    if isinstance(law, OlufsenStiffness):
        (others, moduli), stiffness = (places[:1], np.ones(1)), (0.0, law.k1, law.k2, law.k3)
    else:
        others, moduli = _along(vessel, "modulus")
        stiffness = moduli.mean(), 0.0, 0.0, 0.0
    values = radii[0], radii[-1], *stiffness
    if len(radii) < 3 and len(moduli) < 2:
        return values, None
    if not (radii > 0).all() or not (moduli > 0).all():
        raise ValueError(f"Vessel {vessel.label!r}: the radius and the modulus must be positive.")
    at = np.union1d(places.round(9), others.round(9))
    wider = np.interp(at, places, radii) / (radii[0] + (radii[-1] - radii[0]) * at)
    stiffer = np.interp(at, others, moduli) / moduli.mean()
    return values, VesselProfile(index, 0.0, 1.0, Fixed(at), wider, stiffer)


def _along(vessel: Vessel, name: str) -> tuple[Floats, Floats]:
    """Positions, and the values there."""
    if is_function := callable(given := getattr(vessel, name)):
        given = [given(position) for position in np.linspace(0, 1, SAMPLED)]
    values = np.atleast_1d(as_parameter(given, name)).astype(float)
    if values.ndim != 1 or not 0 < len(values) <= 10_000:
        raise ValueError(
            f"Vessel {vessel.label!r}: the {name} is one value, a list of up to 10,000 along the "
            f"vessel, or a function of the position, not an array of shape {values.shape}."
        )
    if len(values) < 3:
        return np.arange(len(values), dtype=float), values
    positions = np.linspace(0, 1, len(values))
    kept = _thinned(positions, values) if is_function and (values > 0).all() else slice(None)
    return positions[kept], values[kept]


def _thinned(positions: Floats, values: Floats) -> Indices:
    """The samples to keep, so that lines between them pass close to the rest."""
    kept = np.array([0, len(values) - 1])
    while len(kept) < MOST_KNOTS:
        errors = abs(np.interp(positions, positions[kept], values[kept]) / values - 1)
        if errors.max() <= PROFILE_TOLERANCE:
            break
        kept = np.union1d(kept, [errors.argmax()])
    return kept


def _outlet_values(vessel: Vessel) -> tuple[OutletKind, float, float, float, float, float]:
    match vessel.outlet:
        case None:
            return "", 0, 0, 0, 0, 0
        case Windkessel(proximal, distal, compliance, pressure):
            return "windkessel", proximal, distal, compliance, pressure, 0
        case MatchedWindkessel(total, compliance, pressure, follows):
            return "matched" if follows else "windkessel", 0, total, compliance, pressure, 0
        case Resistor(resistance, pressure):
            return "windkessel", resistance, 0, 0, pressure, 0
        case Reflection(coefficient=coefficient):
            return "reflection", 0, 0, 0, 0, coefficient
        case Coupling() if not (vessel.outlet.is_flow or isinstance(vessel.outlet, Ventricle)):
            return "coupling", 0, 0, 0, 0, 0
    raise ValueError(f"Vessel {vessel.label!r} has {vessel.outlet!r}, which is not an outlet.")


def _match(network: Network, matched: np.ndarray) -> Network:
    """Move the vessel's impedance from the distal resistance to the proximal."""
    wall = wall_at(network, positions=1)
    moved = matched * network.density * wall.impedance(wall.rest_area)
    for vessel in np.flatnonzero(moved > network.distal_resistance):
        raise ValueError(
            f"Vessel {network.topology.describe(vessel)}: the outlet's total resistance, "
            f"{network.distal_resistance[vessel]:.4g} Pa s/m³, is below the vessel's impedance, "
            f"{moved[vessel]:.4g}, so it cannot be split there. Give both resistances."
        )
    return network.replace(
        proximal_resistance=network.proximal_resistance + moved,
        distal_resistance=network.distal_resistance - moved,
    )


def _heart_rate(
    topology: NetworkTopology, inlets: Mapping[int, Coupling], outlets: Mapping[int, object]
) -> float:
    """That of the tables. A constant one fits any period."""
    ends = [
        *inlets.items(),
        *((i, getattr(x, "myocardial_pressure", x)) for i, x in outlets.items()),
    ]
    tables = [(index, part) for index, part in ends if isinstance(part, TabulatedInlet)]
    varying = [(index, table) for index, table in tables if np.ptp(table.values) > 0]
    if not varying and not all(isinstance(x, TabulatedInlet) for x in inlets.values()):
        return 70.0
    (first, table), *others = varying or tables
    for index, other in others if varying else []:
        if abs(other.period / table.period - 1) > 1e-4:
            raise ValueError(
                f"The table of vessel {topology.describe(first)} repeats every {table.period:g} s, "
                f"and that of {topology.describe(index)} every {other.period:g} s. They must agree."
            )
    return 60 / table.period
