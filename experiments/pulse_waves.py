"""Accuracy of the arterial solver: `python -m experiments.pulse_waves --data DIR`.

`DIR` holds the folders `networks`, `reference` and `openbf`. Every model has the default settings.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxeit as je
from experiments import common
from jaxeit.arteries.network import Site
from jaxeit.backend.arrays import Floats
from jaxeit.backend.progress import progress

Row = dict[str, Any]
NETWORKS = ("carotid", "aorta", "bifurcation", "arteries55", "adan56")
#: Reference columns that are not named after a vessel's middle.
SITES = {
    "in": ("v", 0.0),
    "mid": ("v", 0.5),
    "out": ("v", 1.0),
    "aorta_mid": ("a", 0.5),
    "aorta_end": ("a", 1.0),
    "iliac_mid": ("i1", 0.5),
}
CAROTID_3D_START = 0.056  # seconds of inflow time


def rms(errors: Floats) -> Floats:
    return np.sqrt(np.mean(np.square(errors), axis=-1))


def resampled(result: je.Waveforms, waves: Floats, times: Floats) -> Floats:
    period = len(result.t) * float(result.t[1])
    return np.array([np.interp(times, result.t, wave, period=period) for wave in waves])


def against_reference(
    name: str, data: Path, implicit: bool = False
) -> tuple[Row, je.Waveforms, Any]:
    """The errors at the worst site, as shares of the reference's swing; the run; the reference."""
    table = np.genfromtxt(data / "reference" / f"{name}.csv", delimiter=",", names=True)
    columns = [each.removesuffix("_P_Pa") for each in table.dtype.names or () if "_P_Pa" in each]
    network = je.read_network(data / "networks" / f"{name}.yaml")
    sites = [SITES.get(column, (column, 0.5)) for column in columns]
    outlets = [(network.labels[v], 1.0) for v in np.flatnonzero(network.compliance)]
    result = je.Arteries(network, sites=[*sites, *outlets], implicit=implicit)(network).check()

    row: Row = {"network": name, "sites": len(sites)}
    for quantity, suffix in ("pressure", "P_Pa"), ("flow", "Q_m3_per_s"):
        theirs = np.array([table[f"{column}_{suffix}"] for column in columns])
        ours = resampled(result, getattr(result, quantity)[: len(sites)], table["t_s"])
        row[f"{quantity}_error"] = float((rms(ours - theirs) / np.ptp(theirs, axis=1)).max())
    outflow = result.flow[len(sites) :].mean(axis=1).sum() * network.period
    row["volume_error"] = float(abs(outflow / network.stroke_volume - 1))
    return row, result, {column: (table["t_s"], table[f"{column}_P_Pa"]) for column in columns}


def carotid_against_3d(data: Path) -> Row:
    """Pressure relative to each sample and flow relative to the peak, as Boileau et al. have it."""
    path = data / "reference" / "carotid_3D_every20ms.csv"
    times, kilopascals, millilitres = np.loadtxt(path, delimiter=",", skiprows=1).T
    network = je.builtin_network("carotid")
    result = je.Arteries(network)(network)
    waves = np.concatenate([result.pressure / 1e3, result.flow * 1e6])
    pressure, flow = resampled(result, waves, times + CAROTID_3D_START)
    return {
        "pressure_error": float(rms(pressure / kilopascals - 1)),
        "flow_error": float(rms((flow - millilitres) / millilitres.max())),
    }


def pulse_tube(viscosity: float) -> je.Network:
    """Boileau et al.'s single pulse, in a tube 10 m long with an absorbing end."""
    times = np.linspace(0, 2, 20001)
    inlet = je.FlowTable(times, 1e-6 * np.exp(-1e4 * (times - 0.05) ** 2))
    sizes: dict[str, Any] = {"length": 10, "radius": 0.01, "thickness": 1.5e-3, "modulus": 4e5}
    tube = je.Vessel("tube", 0, 1, **sizes, profile=9, inlet=inlet, outlet=je.Reflection(0))
    return je.build_network([tube], density=1050, viscosity=viscosity)


def single_pulse() -> Row:
    """Between 1 m and 9 m. Theory is that of small waves with slight friction."""
    inviscid, viscous = pulse_tube(0), pulse_tube(4e-3)
    model = je.Arteries(viscous, sites=[("tube", 0.1), ("tube", 0.9)])
    plain, damped = model.transient(inviscid), model.transient(viscous)
    speed = np.sqrt(2 * 4e5 * 1.5e-3 / (3 * 1050 * 0.01))
    return {
        "speed": float(8 / np.diff(je.foot(plain.t, plain.flow))[0]),
        "speed_in_theory": speed,
        "inviscid_peak_kept": float(plain.pressure[1].max() / plain.pressure[0].max()),
        "viscous_peak_kept": float(damped.flow[1].max() / damped.flow[0].max()),
        "viscous_peak_in_theory": np.exp(-11 * 4e-3 * 8 / (1050 * 0.01**2 * speed)),
    }


def order_of_convergence(network: je.Network, sites: Sequence[Site] | None = None) -> float:
    """From the pressure on three grids, each twice as fine as the last."""
    models = [je.Arteries(network, refinement=each, sites=sites) for each in (1, 2, 4)]
    coarse, middle, fine = (np.ravel(model(network).check().pressure) for model in models)
    return float(np.log2(rms(coarse - middle) / rms(middle - fine)))


def grid_errors(data: Path) -> Iterator[Row]:
    """Against a grid three times as fine, at the worst vessel: does `accuracy` hold?"""
    paths = sorted(data.glob("openbf/*/*/*.y*ml"))
    networks = {"/".join(path.parts[-3:-1]): je.read_network(path) for path in paths}
    networks |= {"arteries55": je.builtin_network("arteries55"), "tree500": je.random_tree(500, 1)}
    for name, network in progress(networks.items(), "Networks"):
        coarse, fine = (je.Arteries(network, refinement=each)(network).check() for each in (1, 3))
        errors = rms(coarse.pressure - fine.pressure) / np.ptp(fine.pressure, axis=1)
        yield {"network": name, "beats": int(coarse.beats), "pressure_error": float(errors.max())}


def gradient_errors(network: je.Network, exact: je.Arteries | None = None) -> Row:
    """Of the default model's gradient, or this one's, as each parameter grows by random shares.

    The central differences are taken between beats that repeat to 1e-10, since a difference
    quotient magnifies what is left of the residual.
    """
    model, exact = exact or je.Arteries(network), exact or je.Arteries(network, tolerance=1e-10)
    random = np.random.default_rng(0)

    @jax.jit
    def loss(network: je.Network, model: je.Arteries) -> jax.Array:
        result = model(network)
        volumes = sum(1e4 * heart["volume"].mean() for heart in result.inlets.values())
        return ((result.pressure / 1e4) ** 2).mean() + (result.velocity**2).mean() + volumes

    (leaves, structure), errors = jax.tree.flatten(network), {}
    for index, (path, slope) in enumerate(
        jax.tree.leaves_with_path(jax.grad(loss)(network, model))
    ):
        if np.any(change := leaves[index] * random.uniform(0, 1e-5, np.shape(slope))):
            if abs((slope * change).sum()) < 1e-9:  # so small a difference would be mostly noise
                change = 30 * change
            moved = (
                [*leaves[:index], leaves[index] + x, *leaves[index + 1 :]]
                for x in (change, -change)
            )
            up, down = (loss(jax.tree.unflatten(structure, each), exact) for each in moved)
            name = jax.tree_util.keystr(path).removeprefix(".")
            if up != down or np.any(slope):  # a loss coefficient, say, may have no effect
                errors[name] = float(abs(2 * (slope * change).sum() / (up - down) - 1))
    return errors


def picture(runs: dict[str, tuple[Row, je.Waveforms, Any]]) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for ax, name in zip(
        figure.subplots(1, 3), ("bifurcation", "arteries55", "adan56"), strict=True
    ):
        _, result, reference = runs[name]
        rows = np.unique(np.linspace(0, len(reference) - 1, 4).astype(int))
        je.plot.waveforms(result, "pressure", [result.sites[row] for row in rows], ax)
        for times, pressure in np.array(list(reference.values()))[rows]:
            ax.plot(times[::20], pressure[::20] / je.MMHG, "k.", markersize=2.5)
        ax.set_title(f"{name}; dots are the reference")
    return figure


def main() -> None:
    options = common.arguments(__doc__, "arteries")
    runs = {
        name: against_reference(name, options.data) for name in progress(NETWORKS, "References")
    }
    results: dict[str, Any] = {
        "reference": [row for row, *_ in runs.values()],
        "implicit": [against_reference(name, options.data, True)[0] for name in NETWORKS],
        "carotid_3d": carotid_against_3d(options.data),
        "single_pulse": single_pulse(),
    }
    if not options.quick:
        aorta = je.builtin_network("aorta")
        orders = {
            "single_pulse": order_of_convergence(pulse_tube(4e-3)),
            "aorta": order_of_convergence(aorta),
            "tapered_aorta": order_of_convergence(aorta.replace(proximal_radius=0.016)),
        }
        results["order"] = orders
        results["gradient"] = gradient_errors(je.builtin_network("arteries55"))
        results["grid"] = list(grid_errors(options.data))
    common.save(options.out, "pulse_waves", results, {"pulse_waves": picture(runs)})


if __name__ == "__main__":
    main()
