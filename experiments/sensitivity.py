"""What measurements can tell, in EIT and in the arteries: `python -m experiments.sensitivity`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial
from matplotlib.figure import Figure

import jaxeit as je
from experiments import common, heads

Row = dict[str, Any]
CLUSTERS = ("arm", "aortic", "carotid")
SITES = {"carotid": "a5", "brachial": "a7", "femoral": "a38"}
PRESSURE_NOISE = 1.5  # mmHg


def analysed(forward: Any, prior: Any, point: Any, noise: float, samples: int) -> Row:
    local, bounds = je.local_sensitivity(forward, point), je.identifiability(forward, point, noise)
    sobol, values = je.sobol_indices(forward, prior, samples), np.asarray(point)
    return {
        "rms_sensitivity_in_noise": np.sqrt(np.mean(local**2, axis=0)) / noise,
        "cramer_rao_share": bounds.cramer_rao / values,
        "sobol_first": sobol.first,
        "sobol_total": sobol.total,
    }


def _image(model: je.EIT, modes: Array, weights: Array) -> Array:
    return model(0.2 * jnp.exp(0.3 * weights @ modes))


def protocols() -> dict[str, float]:
    """Bits about a smooth image of a tank, at 1 mA and 10 µV, with driven electrodes unread."""
    body = je.disc(16, 0.15)
    modes = je.GaussianField().modes(body.mesh)
    drives = {f"skip {count}": je.Protocol.skip(16, count) for count in (2, 4)}
    drives |= {"adjacent": je.Protocol.adjacent(16), "opposite": je.Protocol.opposite(16)}
    drives["skip 4, adjacent probes"] = je.Protocol.skip(16, 4, probe_skip=0)
    models = {
        name: Partial(_image, je.EIT(*body, each, depth=0.05), modes)
        for name, each in drives.items()
    }
    return je.rank_protocols(models, dist.Normal().expand([len(modes)]), 1e-5, samples=4)


def arteries(samples: int) -> tuple[Row, dict[str, float], Any]:
    """Three stiffnesses and the resistance, from pressure waves of 100 samples at three sites."""
    network = je.builtin_network("arteries55")
    ranges: dict[str, Any] = {"stiffness": (0.7, 2.5), "resistance": (0.7, 1.5)}
    model = je.Arteries(network, sites=list(SITES.values()), samples=100, **ranges)

    def pressures(factors: Array) -> Array:
        stiffness = dict(zip(CLUSTERS, factors[:3], strict=True))
        return model(network.scaled(stiffness=stiffness, resistance=factors[3])).pressure / je.MMHG

    prior, point = (
        dist.Uniform(np.full(4, 0.7), np.array([2.5, 2.5, 2.5, 1.5])),
        np.array([1.5, 1.5, 1.5, 1]),
    )
    sites = {
        name: Partial(lambda row, x: pressures(x)[row], np.array(row))
        for row, name in enumerate(SITES)
    }
    ranking = je.rank_protocols(sites, prior, PRESSURE_NOISE, samples=8)
    curves = je.local_sensitivity(pressures, point).reshape(len(SITES), -1, 4)
    return analysed(pressures, prior, point, PRESSURE_NOISE, samples), ranking, curves


def picture(by_electrode: Any, curves: Any) -> Figure:
    figure = Figure((13, 3.4), layout="constrained")
    first, *others = figure.subplots(1, 4)
    electrodes = [number for number in range(1, 17) if number != heads.REFERENCE]
    first.plot(electrodes, 1e3 * by_electrode, ".-", label=heads.LAYERS)
    first.set(title="Head, drive 1 to 9", xlabel="Electrode", ylabel="x df/dx (mV)")
    for ax, site, curve in zip(others, SITES, curves, strict=True):
        ax.plot(np.arange(len(curve)) / len(curve), curve, label=(*CLUSTERS, "resistance"))
        ax.set(title=f"Pressure, {site}", xlabel="Share of the beat", ylabel="x df/dx (mmHg)")
    for ax in first, others[0]:
        ax.legend(fontsize=8)
    return figure


def main() -> None:
    options, head = common.arguments(__doc__), heads.layered()
    samples = 32 if options.quick else 1024
    in_arteries, sites, curves = arteries(samples)
    results = {
        "head": {"parameters": heads.LAYERS}
        | analysed(head.forward, head.prior, head.truth, heads.NOISES["20 µV"], samples),
        "arteries": {"parameters": (*CLUSTERS, "resistance")} | in_arteries,
        "protocol_bits": protocols(),
        "site_bits": sites,
    }
    figure = picture(je.local_sensitivity(head.forward, head.truth), curves)
    common.save(options.out, "sensitivity", results, {"sensitivity": figure})


if __name__ == "__main__":
    main()
