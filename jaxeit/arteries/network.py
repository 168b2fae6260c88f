"""An arterial network's physical parameters, as a pytree."""

import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict, Unpack

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from jaxeit.arteries.couplings import Coupling
from jaxeit.arteries.inlets import Inlet
from jaxeit.arteries.losses import Loss, PlacedLoss
from jaxeit.arteries.topology import NetworkTopology
from jaxeit.arteries.variations import Aneurysm, Lesion, Stenosis, Stent, Variation
from jaxeit.arteries.wall_laws import WallLaw
from jaxeit.backend.arrays import Floats, Numbers, as_numbers, is_traced, namespace

#: One number, a number for each vessel, or numbers by cluster or label, with 1 for the rest.
Factor = ArrayLike | Mapping[str, ArrayLike]
#: A site's name; a vessel's label, for its middle; or the label and a position from 0 to 1.
Site = str | tuple[str, float]

GRAVITY = 9.80665  # m/s²
PARTS = "inlets", "outlets", "walls", "variations", "losses"
HEALTHY_ENDS = 0.01  # the share of a vessel that a lesion leaves at each end


class NetworkValues(TypedDict, total=False):
    """The attributes that `Network.replace` sets."""

    length: ArrayLike
    proximal_radius: ArrayLike
    distal_radius: ArrayLike
    thickness: ArrayLike
    modulus: ArrayLike
    stiffness_k1: ArrayLike
    stiffness_k2: ArrayLike
    stiffness_k3: ArrayLike
    wall_viscosity: ArrayLike
    reference_pressure: ArrayLike
    external_pressure: ArrayLike
    proximal_elevation: ArrayLike
    distal_elevation: ArrayLike
    expansion_loss: ArrayLike
    profile: ArrayLike
    proximal_resistance: ArrayLike
    distal_resistance: ArrayLike
    compliance: ArrayLike
    outlet_pressure: ArrayLike
    reflection: ArrayLike
    density: ArrayLike
    viscosity: ArrayLike
    heart_rate: ArrayLike
    gravity: ArrayLike
    inlets: Sequence[Coupling]
    outlets: Sequence[Coupling]
    walls: Sequence[WallLaw]
    variations: Sequence[Variation]
    losses: Sequence[PlacedLoss]


class Network(eqx.Module):
    """Vessels, blood, inlets and outlets, in SI units. Every leaf has a derivative.

    Make one with `read_network`, `builtin_network` or `build_network`, and vary it with `scaled`
    and `replace`. Arrays are (vessels,), in file order; those of outlets hold 0 where a vessel has
    no such outlet.

    Attributes:
        proximal_radius, distal_radius: at the reference pressure, and linear between the ends.
        thickness: of the wall, at mid-vessel.
        modulus: Young's.
        stiffness_k1, stiffness_k2, stiffness_k3: k1 exp(k2 r) + k3 adds to E h / r. A vessel has
            either these or a modulus.
        wall_viscosity, external_pressure, expansion_loss: see `Vessel`.
        proximal_elevation, distal_elevation: along the body, towards the head, from the heart.
        profile: the exponent of the velocity profile; 2 is parabolic.
        proximal_resistance, distal_resistance, compliance: of the Windkessel. A plain resistor
            has only the first.
        outlet_pressure: beyond the Windkessel, as measured at the heart's level.
        reflection: the coefficient, from -1 for an open end to 1 for a closed one.
        viscosity: dynamic, in Pa s.
        heart_rate: beats a minute.
        gravity: m/s² along the body, towards the feet; see `tilted`.
        outlets: those that are no Windkessel, resistor or reflection, in the vessels' order.
        walls: each distinct wall law.
        variations: profiles of radius and stiffness, and lesions.
    """

    topology: NetworkTopology = eqx.field(static=True)
    length: Numbers
    proximal_radius: Numbers
    distal_radius: Numbers
    thickness: Numbers
    modulus: Numbers
    stiffness_k1: Numbers
    stiffness_k2: Numbers
    stiffness_k3: Numbers
    wall_viscosity: Numbers
    reference_pressure: Numbers
    external_pressure: Numbers
    proximal_elevation: Numbers
    distal_elevation: Numbers
    expansion_loss: Numbers
    profile: Numbers
    proximal_resistance: Numbers
    distal_resistance: Numbers
    compliance: Numbers
    outlet_pressure: Numbers
    reflection: Numbers
    density: Numbers
    viscosity: Numbers
    heart_rate: Numbers
    gravity: Numbers
    inlets: tuple[Coupling, ...]
    outlets: tuple[Coupling, ...] = ()
    walls: tuple[WallLaw, ...] = ()
    variations: tuple[Variation, ...] = ()
    losses: tuple[PlacedLoss, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return self.topology.labels

    @property
    def period(self) -> Numbers:
        """Seconds."""
        return 60 / self.heart_rate

    @property
    def stroke_volume(self) -> Numbers:
        """Cubic metres a beat, through all flow inlets together."""
        return self.period * sum(x.integral(np.ones(1), self.period)[0] for x in self._inflows)

    @property
    def lesions(self) -> tuple[Lesion, ...]:
        return tuple(each for each in self.variations if isinstance(each, Lesion))

    @property
    def knots(self) -> dict[int, Floats]:
        """For each vessel with variations, the positions where its cells must meet."""
        knots: dict[int, Floats] = {}
        for each in self.variations:
            knots[each.vessel] = np.union1d(knots.get(each.vessel, [0, 1]), each.knots.round(9))
        return knots

    @property
    def _inflows(self) -> list[Inlet]:
        return [inlet for inlet in self.inlets if isinstance(inlet, Inlet) and inlet.is_flow]

    def index(self, label: str) -> int:
        """A vessel's place in the arrays."""
        return self.topology.index(label)

    def replace(
        self, *, stroke_volume: Numbers | None = None, **values: Unpack[NetworkValues]
    ) -> "Network":
        """With new values for any attributes. One number stands for every vessel.

        A `stroke_volume` in m³ scales the flow inlets, after any change of heart rate.
        """
        known = [field.name for field in dataclasses.fields(self)][1:]
        changes: dict[str, Any] = dict(values)
        for name, value in changes.items():
            if name not in known:
                raise ValueError(f"A network has no {name!r}. It has {', '.join(known)}.")
            changes[name] = tuple(value) if name in PARTS else self._like(name, value)
            if name in PARTS[:3] and len(value) != (count := len(getattr(self, name))):
                raise ValueError(f"The network has {count} of its {name}, not {len(value)}.")
        network = dataclasses.replace(self, **changes)
        if "inlets" in values and not _is_drawn_out(self):
            require_inflow(network)
        if stroke_volume is None:
            return network
        if not is_traced(present := network.stroke_volume) and not present > 0:
            raise ValueError("A stroke volume needs a flow inlet whose mean flow is positive.")
        return network.scaled(inflow=stroke_volume / present)

    def scaled(
        self,
        *,
        stiffness: Factor | None = None,
        resistance: Factor | None = None,
        compliance: Factor | None = None,
        radius: Factor | None = None,
        length: Factor | None = None,
        inflow: Numbers | None = None,
    ) -> "Network":
        """With parameters multiplied by factors, such as `stiffness={"arm": 1.5, "a38": 2}`.

        Args:
            stiffness: multiplies E h.
            resistance: multiplies the distal resistance of the Windkessels, and no other.
            compliance: multiplies that of the Windkessels.
            inflow: one number, which multiplies every flow inlet.
        """
        factors = {
            "distal_resistance": resistance,
            "compliance": compliance,
            "proximal_radius": radius,
            "distal_radius": radius,
            "length": length,
            **dict.fromkeys(("modulus", "stiffness_k1", "stiffness_k3"), stiffness),
        }
        if length is not None and not isinstance(length, Mapping) and not np.ndim(length):
            factors |= dict.fromkeys(("proximal_elevation", "distal_elevation"), length)
        values = {}
        for name, factor in factors.items():
            if factor is not None:
                values[name] = getattr(self, name) * self._spread(name, factor)
        if inflow is not None:
            if np.ndim(inflow) or not self._inflows:
                raise ValueError("An inflow factor is one number, and needs a flow inlet.")
            values["inlets"] = tuple(
                x.scaled(inflow) if isinstance(x, Inlet) and x.is_flow else x for x in self.inlets
            )
        return dataclasses.replace(self, **values)

    def tilted(self, degrees: Numbers) -> "Network":
        """In another posture: 0 lies flat, 90 stands, and a negative angle lowers the head."""
        elevations = self.proximal_elevation, self.distal_elevation
        if not is_traced(elevations) and not np.any(elevations):
            raise ValueError("Posture needs the vessels' elevations, and this network has none.")
        xp = namespace(degrees)
        return self.replace(gravity=GRAVITY * xp.sin(xp.radians(degrees)))

    def with_stenosis(self, site: Site, severity: Numbers, length: float = 0.02) -> "Network":
        """With a narrowing of `length` metres centred on the site, which loses pressure by the law
        of Young and Tsai. `severity` is the share of the diameter that is lost: 0.7 for "70%"."""
        return self._with(Stenosis(*self._span(site, length), severity))

    def with_occlusion(self, site: Site, length: float = 0.02) -> "Network":
        """With a stenosis that closes the vessel. Only a loop can then supply what lies beyond."""
        return self.with_stenosis(site, 1.0, length)

    def with_aneurysm(
        self, site: Site, dilation: Numbers, length: float = 0.05, stiffness: Numbers = 1.0
    ) -> "Network":
        """With a fusiform bulge. At its widest, the diameter is `dilation` times the healthy one,
        and E h / r `stiffness` times."""
        return self._with(Aneurysm(*self._span(site, length), dilation, stiffness))

    def with_stent(
        self, site: Site, stiffness: Numbers = 20.0, length: float = 0.02, dilation: Numbers = 1.0
    ) -> "Network":
        """With a straight tube, which opens any narrowing that it covers. Its E h / r is
        `stiffness` times the vessel's, and its diameter `dilation` times."""
        return self._with(Stent(*self._span(site, length), stiffness, dilation))

    def without_lesions(self) -> "Network":
        kept = tuple(each for each in self.variations if not isinstance(each, Lesion))
        return dataclasses.replace(self, variations=kept)

    def with_loss(self, site: Site, loss: Loss) -> "Network":
        """With a fall in total pressure at the site. At a vessel's end it is a junction's loss."""
        if not isinstance(loss, Loss):
            raise ValueError(f"Expected a Loss, such as MinorLoss(0.5), not {loss!r}.")
        return self.replace(losses=(*self.losses, PlacedLoss(*locate(self.topology, site), loss)))

    def distances(self, sites: Sequence[Site]) -> Floats:
        """(sites,) metres from the nearest inlet, by the shortest way. They have no derivative."""
        vessels, positions = map(np.array, zip(*locate_all(self.topology, sites), strict=True))
        ends, lengths, count = self.topology.ends, np.asarray(self.length), self.topology.node_count
        by_length = np.argsort(lengths)  # of vessels side by side, only the shortest counts
        kept = by_length[np.unique(ends[:, by_length], axis=1, return_index=True)[1]]
        graph = coo_array((lengths[kept], ends[:, kept].astype(np.int32)), (count, count)).tocsr()
        inlets = ends[0, list(self.topology.inlets)]
        to_nodes = dijkstra(graph, directed=False, indices=inlets, min_only=True)
        along = lengths[vessels] * np.stack([positions, 1 - positions])
        return (to_nodes[ends[:, vessels]] + along).min(axis=0)

    def _span(self, site: Site, length: float) -> tuple[int, float, float]:
        """A lesion's vessel, start and end. Near an end of the vessel, it moves inward to fit."""
        vessel, position = locate(self.topology, site)
        if is_traced((self.length, length)):
            raise ValueError(
                "A lesion's place and length fix the grid, so they have no derivative. Put it in "
                "before the vessels' lengths are varied."
            )
        whole = float(self.length[vessel])
        if not 0 < (half := length / whole / 2) <= 0.5 - HEALTHY_ENDS:
            raise ValueError(
                f"A lesion of {length:g} m does not fit into vessel "
                f"{self.topology.describe(vessel)}, which is {whole:g} m long."
            )
        centre = min(max(position, half + HEALTHY_ENDS), 1 - half - HEALTHY_ENDS)
        return vessel, round(centre - half, 9), round(centre + half, 9)

    def _with(self, lesion: Lesion) -> "Network":
        if any(np.ndim(leaf) for leaf in jax.tree.leaves(lesion)):
            raise ValueError("A lesion takes one number for each. For a batch, use `simulate`.")
        return self.replace(variations=(*self.variations, lesion))

    def _spread(self, name: str, factor: Factor) -> Numbers:
        total, present = 1.0, getattr(self, name)
        for group, value in factor.items() if isinstance(factor, Mapping) else [(None, factor)]:
            members = True if group is None else self.topology.members(group)
            is_bed = name in ("distal_resistance", "compliance")
            if is_bed and not is_traced(present) and not np.any(members * np.asarray(present)):
                place = "The network" if group is None else repr(group)
                raise ValueError(f"{place} has no Windkessel with a {name.replace('_', ' ')}.")
            total = total * namespace(value).where(members, self._like(name, value), 1)
        return self._like(name, total)

    def _like(self, name: str, value: ArrayLike) -> Numbers:
        """The value, with the shape and precision of the attribute."""
        present, value = getattr(self, name), as_numbers(value, name.replace("_", " "))
        if value.shape not in ((), np.shape(present)) or value.dtype.kind == "c":
            raise ValueError(
                f"The {name.replace('_', ' ')} takes one real number"
                + (f", or {len(present)} of them" if np.ndim(present) else "")
                + f", not {value.dtype}{list(value.shape)}. For a batch, use `simulate` or `vmap`."
            )
        return namespace(value).broadcast_to(value, np.shape(present)).astype(present.dtype)


def require_inflow(network: Network) -> None:
    """Refuse flow inlets that together draw blood out: their sign is almost surely wrong."""
    if _is_drawn_out(network):
        raise ValueError(
            f"The mean inflow is negative, {network.stroke_volume / network.period:.3g} m³/s. Flow "
            "into the network counts as positive here, and as negative in SimVascular's files: "
            "negate the values. To draw blood out on purpose, build or read the network with "
            "any_size=True, or --any-size."
        )


def _is_drawn_out(network: Network) -> bool:
    """A pressure inlet may supply what is drawn, and a wave about zero is not a net flow."""
    inlets, period = network._inflows, network.period
    if is_traced((inlets, period)) or np.ndim(period) or len(inlets) < len(network.inlets):
        return False
    flows = np.array([inlet.means(200, period) for inlet in inlets])
    return bool(flows.sum() < -0.05 * abs(flows).sum())


def locate(topology: NetworkTopology, site: Site) -> tuple[int, float]:
    """A site's vessel, and its position along it."""
    match site:
        case str() if site in topology.named_sites:
            return topology.named_sites[site]
        case str():
            return topology.index(site), 0.5
        case (str(label), position) if isinstance(position, Real) and 0 <= float(position) <= 1:
            return topology.index(label), float(position)
    raise ValueError(f"A site is a label, or a label and a position from 0 to 1, not {site!r}.")


def locate_all(topology: NetworkTopology, sites: Sequence[Site]) -> list[tuple[int, float]]:
    if isinstance(sites, str) or len(sites) == 0:
        raise ValueError(f"The sites must be a list of one or more, not {sites!r}.")
    return [locate(topology, site) for site in sites]
