"""What `jaxeit pulse` reports from pairs of sites, such as the pressure ratio across a lesion."""

from collections.abc import Iterator

import numpy as np

from jaxeit.arteries import features
from jaxeit.arteries.features import MMHG
from jaxeit.arteries.network import Network, Site
from jaxeit.arteries.variations import Lesion
from jaxeit.arteries.waveforms import Waveforms

CLEARANCE = 2  # diameters between a lesion and where its pressures are taken
SIDES = "", "left_", "right_"  # with which a site's name may begin


def needed_sites(network: Network) -> list[Site]:
    """The named ones, and both sides of each lesion."""
    beside = [site for lesion in network.lesions for site in _beside(network, lesion)]
    return [*network.topology.named_sites, *beside]


def findings(network: Network, beat: Waveforms) -> Iterator[str]:
    """Lines of text, from one beat that has the `needed_sites`."""
    named = {name: beat.pressure[beat.index(name)] for name in network.topology.named_sites}
    if {"carotid", "femoral"} <= named.keys():
        near, far = network.distances(["carotid", "femoral"])
        delay = features.transit_time(beat.t, named["carotid"], named["femoral"])
        speed = f"{(far - near) / delay:.2f} m/s" if delay > 0 and far > near else "-"
        yield f"Carotid-femoral pulse wave velocity: {speed}"
    if {"aortic_root", "brachial"} <= named.keys():
        arm, root = (features.pressures(named[x]).pulse for x in ("brachial", "aortic_root"))
        ratio = f"{arm / root:.2f}" if root > 0 else "-"
        yield f"Pulse pressure amplification, aortic root to brachial: {ratio}"
    arms, legs = ([s + x for s in SIDES if s + x in named] for x in ("brachial", "ankle"))
    if arms and legs:
        higher = max((named[arm] for arm in arms), key=np.max)
        each = [f"{features.ankle_brachial_index(named[x], higher):z.2f} at {x}" for x in legs]
        posture = (
            " (the clinical limits hold only lying flat)" if abs(network.gravity) > 0.1 else ""
        )
        yield f"Ankle-brachial index: {', '.join(each)}{posture}"
    for lesion in network.lesions:
        rows = [beat.index(site) for site in _beside(network, lesion)]
        is_reversed = beat.flow[rows].mean() < 0  # as it may be in a loop
        before, beyond = beat.pressure[rows[::-1] if is_reversed else rows]
        yield (
            f"{type(lesion).__name__} in {network.topology.describe(lesion.vessel)} at "
            f"{(lesion.start + lesion.end) / 2:.2g}: pressure ratio "
            f"{features.pressure_ratio(before, beyond):z.2f}, from a mean of "
            f"{before.mean() / MMHG:.1f} to {beyond.mean() / MMHG:z.1f} mmHg"
        )


def _beside(network: Network, lesion: Lesion) -> list[Site]:
    """Clear of the lesion, but inside its vessel and at most halfway to the next lesion."""
    vessel, start, end = lesion.vessel, lesion.start, lesion.end
    diameter = network.proximal_radius[vessel] + network.distal_radius[vessel]
    gap = float(CLEARANCE * diameter / network.length[vessel])
    others = [each for each in network.lesions if each.vessel == vessel]
    first = max(0.0, start - gap, *((x.end + start) / 2 for x in others if x.end <= start))
    last = min(1.0, end + gap, *((x.start + end) / 2 for x in others if x.start >= end))
    return [(network.labels[vessel], first), (network.labels[vessel], last)]
