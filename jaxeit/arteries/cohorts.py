"""Simulate many adults on one grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeit.arteries import ageing, anatomy
from jaxeit.arteries.adult import Adult
from jaxeit.arteries.features import MMHG, pressures
from jaxeit.arteries.model import Arteries
from jaxeit.arteries.network import Site, locate_all
from jaxeit.arteries.waveforms import Waveforms
from jaxeit.backend.arrays import Floats
from jaxeit.backend.batches import simulate

SITES = ("aortic_root", *anatomy.PAIRED_SITES)
JUDGED = "aortic_root", "brachial"
HEALTHY_SCORE = 2.575  # 99% of a normal distribution lies within it
MAX_SAMPLES = 2 * 10**8  # over all people and sites


class CohortResult(NamedTuple):
    """Each field has a leading axis of people.

    Attributes:
        waves: their periodic beats. Each has its own times `t`, and all have as many samples.
        scores: for seven measures of aortic and brachial pressure, how many standard deviations
            each lies above that of healthy people of the same age (McEniery et al. 2005).
    """

    people: Adult
    waves: Waveforms
    scores: dict[str, Floats]

    @property
    def plausible(self) -> np.ndarray:
        """(people,) whether the run converged, with each measure in the healthy 99% range."""
        return np.all([abs(each) <= HEALTHY_SCORE for each in self.scores.values()], axis=0)


def cohort_model(people: Adult, *, sites: Sequence[Site] = SITES, **options: Any) -> Arteries:
    """A model whose grid serves these people, and those between them: `model(person.network())`.

    Choose it for a fit, or to change each network, as with a lesion or a posture.

    Args:
        options: `samples`, `accuracy`, `tolerance`, `max_beats` or `refinement`, of `Arteries`.
    """
    people = _stacked(people)
    crossing = people.height / people.wave_speed  # about how long a wave takes
    share = crossing * people.heart_rate
    demands = (
        share,
        -share,
        crossing / people.time_to_peak,
        -people.heart_rate * people.time_to_peak,
    )
    rows = dict.fromkeys(int(np.argmax(each)) for each in demands)
    middle = jax.tree.map(np.median, people).network()
    rates = people.heart_rate.min(), people.heart_rate.max()
    hardest = [people[row].network() for row in rows]
    return Arteries(
        middle, sites=sites, heart_rate=rates, implicit=True, serving=hardest, **options
    )


def simulate_cohort(
    people: Adult,
    *,
    sites: Sequence[Site] = SITES,
    samples: int = 200,
    accuracy: float = 5e-3,
    tolerance: float = 1e-4,
    **options: Any,
) -> CohortResult:
    """Everyone's periodic beat, on every core or device, and whether each person is plausible.

    Args:
        sites: by default the seven named ones. `aortic_root` and `brachial` are added if missing.
        samples, accuracy, tolerance, options: as for `Arteries`.
    """
    people, topology = _stacked(people), anatomy.template().topology
    places = locate_all(topology, sites)
    pairs = zip(JUDGED, locate_all(topology, JUDGED), strict=True)
    sites = [*sites, *(name for name, place in pairs if place not in places)]
    if len(people) * len(sites) * samples > MAX_SAMPLES:
        raise ValueError(
            f"The waves of {len(people):,} people would hold over {MAX_SAMPLES:.0e} samples. Take "
            "fewer sites or samples, or simulate them in parts, such as `people[:10_000]`."
        )
    options |= {"samples": samples, "accuracy": accuracy, "tolerance": tolerance}
    model = cohort_model(people, sites=sites, **options)
    waves = simulate(jax.tree_util.Partial(_beat, model), people)
    return CohortResult(people, waves, _scores(people, waves))


def _beat(model: Arteries, person: Adult) -> Waveforms:
    return model(person.network())


def _stacked(people: Adult) -> Adult:
    if not isinstance(people, Adult):
        raise ValueError(
            f"Expected an Adult, as from `Adult.random`, not {type(people).__name__}. One Adult "
            "holds many people: `Adult(age=[30, 50])`."
        )
    if not len(people):
        raise ValueError("The cohort has no people.")
    return jax.tree.map(np.atleast_1d, people)


def _scores(people: Adult, waves: Waveforms) -> dict[str, Floats]:
    aortic, brachial = (pressures(waves.pressure[:, waves.index(x)] / MMHG) for x in JUDGED)
    measures = {f"brachial {name}": values for name, values in brachial._asdict().items()}
    measures |= {"aortic systolic": aortic.systolic, "aortic pulse": aortic.pulse}
    measures["amplification"] = brachial.pulse / aortic.pulse
    return {
        name: (measures[name] - ageing.by_age(means, people.age)) / ageing.by_age(sds, people.age)
        for name, (means, sds) in ageing.HEALTHY.items()
    }
