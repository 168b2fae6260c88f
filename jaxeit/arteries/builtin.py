"""Networks that need no file."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeit.arteries import published
from jaxeit.arteries.adult import Adult
from jaxeit.arteries.building import Vessel, build_network
from jaxeit.arteries.checks import require_count
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.inlets import FlowTable, HalfSine
from jaxeit.arteries.network import Network
from jaxeit.arteries.outlets import MatchedWindkessel, Windkessel

NAMES = ("adult", "arteries55", "carotid", "aorta", "bifurcation")

# The setting of the 55 arteries, which also serves tables of vessels that give none.
STROKE_VOLUME = 70e-6
REFERENCE_PRESSURE = 85 * MMHG
BLOOD: dict[str, Any] = {"density": 1060.0, "viscosity": 1060 * 4.43e-6}


def builtin_network(
    name: str, *, age: ArrayLike | None = None, height: ArrayLike | None = None
) -> Network:
    """`adult`; `arteries55`; or the `carotid`, `aorta` or `bifurcation` of Boileau et al. 2015.

    Choose `adult` for realistic waves. Its 116 arteries have the sites `aortic_root`, `carotid`,
    `brachial`, `radial`, `finger`, `femoral` and `ankle`; `Adult` has its other parameters. The 55
    are labelled `a1` to `a55`, and fall into the clusters `arm`, `carotid` and `aortic`.

    Args:
        age: the adult's, from 18 to 100 years; 45 by default.
        height: the adult's, in metres; 1.75 by default.
    """
    if name not in NAMES:
        raise ValueError(f"No network is named {name!r}. Those built in are {', '.join(NAMES)}.")
    personal: dict[str, Any] = {"age": age, "height": height}
    personal = {key: value for key, value in personal.items() if value is not None}
    if name == "adult":
        return Adult(**personal).network()
    for key in personal:
        raise ValueError(f"Only the network 'adult' has an adjustable {key}, and not {name!r}.")
    return _arteries_55() if name == "arteries55" else _benchmark(name)


def random_tree(vessels: int, seed: int = 0) -> Network:
    """A tree of about human size, for trials and timing.

    The widest open branch divides unevenly, by Murray's law, until there are enough vessels.
    """
    require_count(vessels)
    random, radii, parents = np.random.default_rng(seed), [0.0125], [-1]
    tips = [0]
    while len(radii) < vessels:
        parent = max(tips, key=radii.__getitem__)
        share = random.uniform(0.15, 0.5)
        shares = [share, 1 - share] if len(radii) + 1 < vessels else [1]
        tips.remove(parent)
        tips += range(len(radii), len(radii) + len(shares))
        radii += [radii[parent] * each ** (1 / 3) for each in shares]
        parents += [parent] * len(shares)
    flows = {tip: (radii[tip] / radii[0]) ** 3 for tip in tips}
    return build_network(
        [
            Vessel(
                f"v{index + 1}",
                parent,
                index,
                length=0.02 + radius * random.uniform(5, 15),
                radius=radius,
                modulus=4e5,
                reference_pressure=REFERENCE_PRESSURE,
                inlet=None if index else HalfSine(STROKE_VOLUME),
                outlet=MatchedWindkessel(1.5e8 / flows[index], 4e-9 * flows[index])
                if index in flows
                else None,
            )
            for index, (radius, parent) in enumerate(zip(radii, parents, strict=True))
        ],
        **BLOOD,
    )


def _arteries_55() -> Network:
    vessels = [
        Vessel(
            f"a{number}",
            parent,
            number,
            length=length / 1e3,
            radius=radius / 1e3,
            thickness=wall / 1e3,
            modulus=modulus * 1e3,
            reference_pressure=REFERENCE_PRESSURE,
            inlet=None if parent else HalfSine(STROKE_VOLUME),
            outlet=Windkessel(*np.multiply(load, [1e9, 1e9, 1e-12])) if load else None,
            name=name,
            cluster=cluster,
        )
        for number, row in enumerate(published.ARTERIES_55, 1)
        for name, parent, cluster, length, radius, wall, modulus, *load in [row]
    ]
    return build_network(vessels, **BLOOD)


def _benchmark(name: str) -> Network:
    period, mean, amplitudes, phases = published.INFLOWS[name]
    times = np.linspace(0, period, 1001)
    angles = 2 * np.pi / period * np.outer(times, np.arange(1, len(phases) + 1)) + phases
    inlet = FlowTable(times, 1e-6 * (mean + np.sin(angles) @ amplitudes))

    def vessel(label: str, length: float, radius: float, wall: float, modulus: float) -> Vessel:
        sizes: dict[str, Any] = {"length": length, "radius": radius, "thickness": wall}
        return Vessel(
            label, 0, 1, **sizes, modulus=modulus, reference_pressure=28400 / 3, profile=9
        )

    if name == "carotid":
        carotid = replace(vessel(name, 0.126, 3e-3, 3e-4, 7e5), reference_pressure=10933, profile=2)
        vessels = [replace(carotid, outlet=Windkessel(2.4875e8, 1.8697e9, 1.7529e-10))]
    elif name == "aorta":
        aorta = vessel(name, 0.24137, 0.012, 1.2e-3, 4e5)
        vessels = [replace(aorta, outlet=Windkessel(1.1752e7, 1.1167e8, 1.0163e-8))]
    else:
        iliac = vessel("iliac", 0.085, 6e-3, 7.2e-4, 7e5)
        outlet = Windkessel(6.8123e7, 3.1013e9, 3.6664e-10)
        vessels = [vessel("aorta", 0.086, 8.6e-3, 1.032e-3, 5e5)] + [
            replace(iliac, label=f"iliac_{side}", start=1, end=side, outlet=outlet) for side in "RL"
        ]
    return build_network([replace(vessels[0], inlet=inlet), *vessels[1:]])
