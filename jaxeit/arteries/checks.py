"""Refuse a bad network before it runs, and name the vessel."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxeit.arteries.inlets import Inlet
from jaxeit.arteries.network import Network, require_inflow
from jaxeit.arteries.parts import Part
from jaxeit.arteries.topology import NetworkTopology
from jaxeit.arteries.wall import stiffness_at, wall_at
from jaxeit.arteries.wall_laws import WallLaw
from jaxeit.backend.arrays import Numbers, is_positive, namespace

MAX_VESSELS = 10_000


class Rule(NamedTuple):
    """Whether some values are good, and what they should be. Unless the rule has a `vessel`, its
    values are one for each vessel, or one for the whole network."""

    name: str
    values: Numbers
    good: Numbers
    demand: str
    vessel: int | None = None


def require_count(count: int) -> None:
    if not 0 < count <= MAX_VESSELS:
        raise ValueError(f"A network has 1 to {MAX_VESSELS:,} vessels, not {count:,}.")


def require_joined(topology: NetworkTopology, node_names: Sequence[Hashable]) -> None:
    """One connected network, with an inlet or an outlet at each free end and nowhere else."""
    (label, repeats), *_ = Counter(topology.labels).most_common(1)
    if repeats > 1:
        raise ValueError(f"The label {label!r} is repeated: {repeats} vessels have it.")
    if "" in topology.labels:
        raise ValueError(f"Vessel number {topology.labels.index('') + 1} has no label.")
    (starts, ends), count = topology.ends, topology.node_count

    def refuse(faulty: np.ndarray, fault: str) -> None:
        for vessel in np.flatnonzero(faulty):
            where = fault.format(start=node_names[starts[vessel]], end=node_names[ends[vessel]])
            raise ValueError(f"Vessel {topology.describe(vessel)} {where}.")

    refuse(starts == ends, "starts and ends at the same node, {start}")
    if not topology.inlets:
        raise ValueError(f"The network has no inlet. Its first vessel is {topology.describe(0)}.")
    graph = coo_array((np.ones(len(topology)), (starts, ends)), (count, count))
    parts = connected_components(graph, directed=False)[1][starts]
    first = topology.inlets[0]
    inlet = topology.describe(first).replace("{", "{{").replace("}", "}}")
    refuse(parts != parts[first], f"is not connected to the inlet, at {inlet}")
    is_free = np.bincount(topology.ends.ravel()) == 1
    fed, closed = np.isin(np.arange(len(topology)), topology.inlets), ~topology.closed_by("")
    refuse(is_free[ends] & ~closed, "has no outlet, and no other vessel meets its end, node {end}")
    refuse(
        is_free[starts] & ~fed, "has no inlet, and no other vessel meets its start, node {start}"
    )
    refuse(~is_free[ends] & closed, "has an outlet, but other vessels meet its end, node {end}")
    refuse(~is_free[starts] & fed, "has an inlet, but other vessels meet its start, node {start}")


def require_level_nodes(network: Network) -> None:
    """Vessels that meet do so at one elevation."""
    nodes = network.topology.ends.ravel()
    elevations = np.r_[network.proximal_elevation, network.distal_elevation]
    first = np.unique(nodes, return_index=True)[1][nodes]
    for end in np.flatnonzero(abs(elevations - elevations[first]) > 1e-3):
        one, other = (
            network.topology.describe(x % len(network.topology)) for x in (first[end], end)
        )
        raise ValueError(
            f"Vessels {one} and {other} meet, but at the elevations {elevations[first[end]]:g} and "
            f"{elevations[end]:g} m."
        )


def require_wall_law(label: str, law: object) -> None:
    if not isinstance(law, WallLaw):
        raise ValueError(f"Vessel {label!r} has {law!r}, which is not a wall law.")
    stresses = np.asarray(law.stress(np.array([-0.05, 0.0, 0.05])))
    if not (stresses[0] < 0 < stresses[2] and abs(stresses[1]) < 1e-9):
        raise ValueError(
            f"Vessel {label!r}: the stress of {type(law).__name__} must be 0 at a strain of 0, and "
            f"rise. At -0.05, 0 and 0.05 it is {', '.join(f'{x:.3g}' for x in stresses)}."
        )


def require_valid(network: Network) -> None:
    """Values that the equations can take."""
    _require(network.topology, _validity(network))


def invalid_vessels(network: Network) -> Numbers:
    """(vessels,) where `require_valid` would object; for traced values."""
    vessels = np.arange(len(network.topology))
    invalid = np.zeros(len(vessels), bool)
    for rule in _validity(network):
        bad = ~rule.good if rule.vessel is None else ~rule.good.all() & (vessels == rule.vessel)
        invalid = invalid | bad
    return invalid


def require_arterial(network: Network) -> None:
    """Values that an artery or a lab's tube could have. Others are slips of unit or sign."""
    advice = " If the value is right, pass any_size=True, or --any-size to the command."
    _require(network.topology, _plausibility(network), advice)
    require_inflow(network)


def _require(topology: NetworkTopology, rules: Iterator[Rule], advice: str = "") -> None:
    for name, values, good, demand, vessel in rules:
        if not np.all(good):
            first = int(np.argmin(good))
            vessel = first if vessel is None and np.ndim(good) else vessel
            subject = "The" if vessel is None else f"Vessel {topology.describe(vessel)}: the"
            value = np.ravel(values)[first]
            raise ValueError(f"{subject} {name} is {value:.4g}, but {demand}.{advice}")


def _validity(network: Network) -> Iterator[Rule]:
    xp = namespace(network)
    kinds = {
        "must be positive": (
            is_positive,
            "length proximal_radius distal_radius thickness profile density heart_rate",
        ),
        "must be zero or more": (
            lambda values: (values >= 0) & (values < np.inf),
            "proximal_resistance distal_resistance compliance viscosity wall_viscosity "
            "expansion_loss stiffness_k1 stiffness_k3",
        ),
        "must be finite": (
            xp.isfinite,
            "reference_pressure outlet_pressure external_pressure proximal_elevation "
            "distal_elevation gravity stiffness_k2",
        ),
        "must lie from -1 to 1": (lambda values: abs(values) <= 1, "reflection"),
    }
    for demand, (is_good, names) in kinds.items():
        fields = {
            name.replace("_", " "): xp.asarray(getattr(network, name)) for name in names.split()
        }
        if xp is not np or not is_good(np.concatenate(list(fields.values()), axis=None)).all():
            yield from (Rule(name, x, is_good(x), demand) for name, x in fields.items())
    modulus = xp.asarray(network.modulus)
    is_stiff = is_positive(modulus + network.stiffness_k1 + network.stiffness_k3) & (modulus >= 0)
    yield Rule("modulus", modulus, is_stiff, "must be positive")
    for vessel, part in _parts(network):
        name = "inlet" if isinstance(part, Inlet) else type(part).__name__
        for leaf in map(xp.asarray, jax.tree.leaves(part)):
            yield Rule(f"{name}'s value", leaf, xp.isfinite(leaf), "must be finite", vessel)
        for name, values, good, demand in part.requirements(network.period):
            yield Rule(name, values, xp.asarray(good), demand, vessel)


def _parts(network: Network) -> Iterator[tuple[int, Part]]:
    """Each with its vessel, or with the first that has it."""
    topology = network.topology
    yield from zip(topology.inlets, network.inlets, strict=True)
    if network.outlets:
        vessels = np.flatnonzero(topology.closed_by("coupling")).tolist()
        yield from zip(vessels, network.outlets, strict=True)
    yield from ((topology.laws.index(index), law) for index, law in enumerate(network.walls))
    yield from ((each.vessel, each) for each in network.variations)
    yield from ((each.vessel, each.loss) for each in network.losses)


def _plausibility(network: Network) -> Iterator[Rule]:
    def within(name: str, values: Numbers, low: Numbers, high: Numbers, unit: str) -> Rule:
        return Rule(name, values, (low <= values) & (values <= high), f"should be in {unit}")

    # A tube for the study of waves may be long, but one that ends in a Windkessel is in a body.
    in_body = np.any(network.compliance)
    radius = np.maximum(network.proximal_radius, network.distal_radius)
    longest = 2.5 if in_body else np.clip(1500 * radius, 2.5, 20)
    yield within("length", network.length, 1e-4, longest, "metres")
    for end in network.proximal_radius, network.distal_radius:
        yield within("radius", end, 1e-5, 0.05, "metres")
    yield within("wall's thickness", network.thickness, 1e-3 * radius, 2 * radius, "metres")
    has_modulus = network.modulus > 0
    yield within("modulus", network.modulus, 1e4 * has_modulus, 1e10, "Pa")
    stiffness = stiffness_at(network, slice(None), radius)
    yield within("E h / r", stiffness, 1e3 * ~has_modulus, np.inf, "Pa")
    yield within("wall's viscosity", network.wall_viscosity, 0, 1e6, "Pa s")
    rise = abs(network.distal_elevation - network.proximal_elevation)
    yield within("change in elevation", rise, 0, 1.001 * network.length, "metres, up to the length")
    for name, least in (
        ("reference pressure", 200),
        ("outlet pressure", 30),
        ("external pressure", 0),
    ):
        size = abs(pressure := getattr(network, name.replace(" ", "_")))
        yield within(name, size, least * (size > 0), 2e5, "Pa")._replace(values=pressure)
    yield within("density", network.density, 500, 3000, "kg/m³")
    yield within("viscosity", network.viscosity, 0, 0.5, "Pa s")
    yield within("period", network.period, 0.02, 60, "seconds")
    wall = wall_at(network, positions=1)
    # A test case's wall may be nearly rigid, while its outlets are an artery's.
    impedance = network.density * wall.speed(wall.rest_area).clip(max=50) / wall.rest_area
    for resistance in network.proximal_resistance, network.distal_resistance:
        yield within(
            "outlet's resistance", resistance, 1e-3 * impedance * (resistance > 0), 1e17, "Pa s/m³"
        )
    yield within("outlet's compliance", network.compliance, 0, 1e-5, "m³/Pa")
    for vessel, inlet in _parts(network):
        if not isinstance(inlet, Inlet):
            continue
        peak, wall = abs(inlet.means(200, network.period)).max(), wall_at(network, vessel, 0)
        if inlet.is_flow:  # ten times the flow that would outrun the waves
            most = 10 * wall.rest_area * wall.speed(wall.rest_area)
            yield within("peak inflow", peak, 0, most, "m³/s")._replace(vessel=vessel)
        else:
            least = 300 * int(in_body and (peak > 0 or vessel in network.topology.inlets))
            yield within("peak pressure", peak, least, 1e6, "Pa")._replace(vessel=vessel)
