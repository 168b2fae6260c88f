"""The adult's 116 arteries: built once as published, then resized and stiffened for a person."""

from functools import cache

import numpy as np

from jaxeit.arteries import published
from jaxeit.arteries.building import Vessel, build_network
from jaxeit.arteries.ejection import Ejection
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import Windkessel
from jaxeit.arteries.wall import stiffness_at, usual_thickness, usual_wall_viscosity
from jaxeit.arteries.wall_laws import OlufsenStiffness
from jaxeit.backend.arrays import Floats, Numbers, namespace

DENSITY = 1060.0
K1, K2 = 3e5, -1350.0  # E h / r = K1 exp(K2 r) + k3, in Pa and metres
#: Of the resistance that the mean pressure implies; the vessels add their own. It is fitted.
BED_SHARE = 0.99
LARGE = 4.24e-3  # the radius from which arteries widen with age

#: A site's vessel on the left and on the right, and its position. The plain name is the left's.
PAIRED_SITES = {
    "carotid": (15, 5, 0.5),
    "brachial": (21, 7, 0.75),
    "radial": (22, 8, 1.0),
    "finger": (112, 102, 1.0),
    "femoral": (46, 52, 0.0),
    "ankle": (49, 55, 1.0),
}
#: The way to mid-thigh less that to mid-carotid, as shares of each vessel's length.
PATH = dict.fromkeys((14, 18, 27, 28, 35, 37, 39, 41, 42, 44), 1.0) | {46: 0.5, 15: -0.5}


@cache
def template() -> Network:
    """The 25-year-old's vessels. Each outlet holds only its bed, as the distal resistance."""
    elevations, vessels = _elevations(), []
    for number, row in enumerate(published.ARTERIES_116, 1):
        name, start, end, cluster, length, proximal, distal, _, *bed = row
        radius = (proximal + distal) / 2e3
        thickness = float(usual_thickness(radius))
        vessel = Vessel(
            f"a{number}",
            start,
            end,
            length=length / 1e3,
            radius=(proximal / 1e3, distal / 1e3),
            modulus=OlufsenStiffness(K1, K2, 5.4e4),
            thickness=thickness,
            wall_viscosity=usual_wall_viscosity(radius, thickness),
            reference_pressure=75 * MMHG,
            elevation=(elevations[start], elevations[end]),
            inlet=Ejection(66e-6) if number == 1 else None,
            outlet=Windkessel(0, bed[0] * 1e9, bed[1] * 1e-12) if bed else None,
            name=name,
            cluster=cluster,
        )
        vessels.append(vessel)
    sites = {"aortic_root": ("a1", 0.0)}
    sites |= {name: (f"a{left}", at) for name, (left, _, at) in PAIRED_SITES.items()}
    sites |= {f"right_{name}": (f"a{right}", at) for name, (_, right, at) in PAIRED_SITES.items()}
    return build_network(vessels, density=DENSITY, viscosity=2.5e-3, sites=sites)


def arteries(
    *,
    size: Numbers,
    arch_length: Numbers,
    large_diameter: Numbers,
    small_diameter: Numbers,
    wave_speed: Numbers,
    small_stiffness: Numbers,
) -> Network:
    """The template, with factors on it, and as stiff as the wave speed in m/s requires.

    The `size` multiplies every length and radius. Neither it nor `small_diameter` changes any
    vessel's wave speed.
    """
    base, xp = template(), namespace(size, arch_length, large_diameter, small_diameter)
    is_large = base.proximal_radius + base.distal_radius >= 2 * LARGE
    starts, ends = base.topology.ends
    leaves_large = is_large | np.isin(starts, ends[is_large])
    proximal = base.proximal_radius * xp.where(leaves_large, large_diameter, 1)
    distal = base.distal_radius * xp.where(is_large, large_diameter, 1)
    length = base.length * xp.where(np.arange(len(starts)) < 2, arch_length, 1)
    width, k1 = size * xp.where(is_large, 1, small_diameter), K1 * small_stiffness
    return base.replace(
        length=length * size,
        proximal_radius=proximal * width,
        distal_radius=distal * width,
        thickness=base.thickness * size,
        proximal_elevation=base.proximal_elevation * size,
        distal_elevation=base.distal_elevation * size,
        stiffness_k1=k1,
        stiffness_k2=K2 / width,
        stiffness_k3=_large_stiffness(length, proximal, distal, k1, wave_speed),
        compliance=base.compliance * size**3,
    )


def with_beds(network: Network, resistance: Numbers, arms: Numbers, legs: Numbers) -> Network:
    """Each outlet's total is its bed plus its vessel's impedance, scaled to this in parallel.

    The proximal part is that impedance, times a factor in the arms and one in the legs and the
    pelvis, but never the whole total.
    """
    xp = namespace(network, resistance, arms, legs)
    is_outlet, radius = network.topology.closed_by("windkessel"), network.distal_radius
    stiffness = stiffness_at(network, slice(None), radius)
    impedance = xp.sqrt(2 / 3 * DENSITY * stiffness) / (np.pi * radius**2)
    total = impedance + network.distal_resistance
    total = total * resistance * (is_outlet / total).sum()
    arm, leg, pelvis = map(network.topology.members, ("arm", "leg", "pelvis"))
    wanted = impedance * xp.where(arm, arms, xp.where(leg | pelvis, legs, 1))
    proximal = wanted / (1 + (wanted / (0.95 * total)) ** 16) ** (1 / 16)
    return network.replace(
        proximal_resistance=is_outlet * proximal, distal_resistance=is_outlet * (total - proximal)
    )


def _large_stiffness(
    length: Numbers, proximal: Numbers, distal: Numbers, k1: Numbers, wave_speed: Numbers
) -> Numbers:
    """The k3 at which waves cover `PATH` at this speed."""
    xp = namespace(length, proximal, distal, k1, wave_speed)
    vessels, shares = np.array(list(PATH)) - 1, np.array(list(PATH.values()))
    radius = proximal[vessels] + (distal - proximal)[vessels] * abs(shares) / 2
    lengths, narrow = shares * length[vessels], k1 * xp.exp(K2 * radius)
    wanted = k3 = 1.5 * DENSITY * wave_speed**2
    for _ in range(4):  # each round gains about two digits
        found = (lengths.sum() / (lengths / xp.sqrt(narrow + k3)).sum()) ** 2
        k3 = k3 * wanted / found
    return k3


def _elevations() -> Floats:
    """Of each node above the aortic valve, in metres. Loops share out what their rises miss by."""
    starts, ends, lengths, rises = np.transpose(
        [(row[1], row[2], row[4] / 1e3, row[7]) for row in published.ARTERIES_116]
    )
    nodes = np.arange(2, ends.max() + 1)
    incidence = 1.0 * (ends[:, None] == nodes) - (starts[:, None] == nodes)
    heights = np.linalg.solve(incidence.T / lengths @ incidence, incidence.T @ rises)
    return np.append([0, 0], heights)
