"""`jaxeit pulse`."""

import warnings
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from jaxeit.arteries.network import Network, Site

NETWORK = (
    "An openBF YAML file, an svOneDSolver .in file, a CSV table of vessels, or one of those built "
    "in: adult, arteries55, carotid, aorta, bifurcation."
)
OUT = "The .csv file to write. A figure and a table of features are written beside it."
FACTOR = "A factor on {}: 1.5 for all, or arm=1.5 for a cluster or a vessel. Can be repeated."
AGE = "The adult's, from 18 to 100 years; 45 by default."
HEIGHT = "The adult's; 175 by default."
AT = (
    "Sample only here: a named site such as brachial, LABEL for mid-vessel, or LABEL:0.9 along it. "
    "Can be repeated."
)
INFLOW = "A file of seconds and m³/s, in place of the network's inlet."
ACCURACY = "The RMS error in pressure to aim for, as a share of the pulse pressure."
BEATS = "Run so many beats from rest, and not the periodic one."
LESION = "{} at a site, as for --at: {}. Add ,30 for a length of 30 mm. Can be repeated."
STENOSIS = LESION.format("A narrowing", "femoral=70 takes 70% of the diameter, and 100 occludes")
ANEURYSM = LESION.format("A bulge", "a39=2 doubles the diameter")
STENT = LESION.format("A stent", "femoral=20 is 20 times as stiff")
TILT = "Posture in degrees: 0 lies flat, and 90 stands."
ANY_SIZE = "Accept values that look like wrong units."

Texts = list[str] | None


def pulse(
    network: Annotated[str, Argument(help=NETWORK)],
    out: Annotated[Path, Option(help=OUT)] = Path("jaxeit-pulse.csv"),
    age: Annotated[float | None, Option(help=AGE)] = None,
    height_cm: Annotated[float | None, Option(help=HEIGHT)] = None,
    heart_rate: Annotated[float | None, Option(min=5, help="Beats a minute.")] = None,
    stroke_volume: Annotated[float | None, Option(min=1e-3, help="Millilitres a beat.")] = None,
    stiffness: Annotated[Texts, Option(help=FACTOR.format("E h"))] = None,
    resistance: Annotated[Texts, Option(help=FACTOR.format("distal resistance"))] = None,
    stenosis: Annotated[Texts, Option(help=STENOSIS)] = None,
    aneurysm: Annotated[Texts, Option(help=ANEURYSM)] = None,
    stent: Annotated[Texts, Option(help=STENT)] = None,
    tilt: Annotated[float | None, Option(min=-90, max=90, help=TILT)] = None,
    inflow: Annotated[Path | None, Option(help=INFLOW)] = None,
    at: Annotated[Texts, Option(help=AT)] = None,
    samples: Annotated[int | None, Option(min=1, help="Rows for each beat.")] = None,
    accuracy: Annotated[float, Option(help=ACCURACY)] = 2e-3,
    beats: Annotated[int | None, Option(min=1, help=BEATS)] = None,
    max_beats: Annotated[int, Option(min=1, help="When to give up on a periodic beat.")] = 200,
    any_size: Annotated[bool, Option("--any-size", help=ANY_SIZE)] = False,
) -> None:
    """Simulate pulse waves in a network of arteries."""
    from jaxeit.apps import pulse as app
    from jaxeit.arteries.model import Arteries

    outputs = app.outputs_of(out)
    with outputs.guarding():
        tree = _load(network, inflow, any_size, age, height_cm)
    outputs.claim()
    for name, texts in ("stiffness", stiffness), ("resistance", resistance):
        for text in texts or []:
            tree = tree.scaled(**{name: _factor(text)})
    for name, texts in ("stenosis", stenosis), ("aneurysm", aneurysm), ("stent", stent):
        for text in texts or []:
            tree = _with_lesion(tree, name, text)
    if tilt is not None:
        tree = tree.tilted(tilt) if tilt else tree.replace(gravity=0)
    if heart_rate is not None:
        tree = tree.replace(heart_rate=heart_rate)
    if stroke_volume is not None:
        tree = tree.replace(stroke_volume=stroke_volume * 1e-6)

    sites = list(dict.fromkeys(_site(text, tree) for text in at)) if at else None
    stride = -(-app.FEATURE_SAMPLES // samples) if samples else 1
    samples = samples and samples * stride
    sampled = app.sampled(tree, sites)
    model = Arteries(tree, sites=sampled, samples=samples, accuracy=accuracy, max_beats=max_beats)
    # Loading matplotlib takes half a second, which can pass while the solver compiles.
    Thread(target=import_module, args=["jaxeit.plot"]).start()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # `check` says it
        result = (model(tree) if beats is None else model.transient(tree, beats)).check()
    app.save(tree, result, outputs, sites, stride)
    print(app.report(tree, result, sites))
    print(outputs.summary)


def _load(
    source: str, inflow: Path | None, any_size: bool, age: float | None, height_cm: float | None
) -> "Network":
    from jaxeit.arteries import adult, builtin, checks
    from jaxeit.io.inlets import read_inlet
    from jaxeit.io.networks import read_network

    for option, value in ("--age", age), ("--height-cm", height_cm):
        if value is not None and source.lower() != "adult":
            raise ValueError(f"{option} is only for the network adult, and not for {source}.")
    height, (low, high, _) = None if height_cm is None else height_cm / 100, adult.LIMITS["height"]
    if height is not None and not low <= height <= high:
        raise ValueError(
            f"--height-cm takes {100 * low:g} to {100 * high:g} centimetres, not {height_cm:g}."
        )
    inlet = read_inlet(inflow) if inflow else None
    if Path(source).suffix:
        return read_network(source, inlet=inlet, any_size=any_size)
    network = builtin.builtin_network(source.lower(), age=age, height=height)
    if inlet is not None:
        network = network.replace(inlets=[inlet], heart_rate=60 / inlet.period)
        if not any_size:
            checks.require_arterial(network)
    return network


def _factor(text: str) -> float | dict[str, float]:
    group, _, number = text.rpartition("=")
    try:
        value = float(number)
    except ValueError:
        raise ValueError(f"{text!r} is not a factor, such as 1.5 or arm=1.5.") from None
    return {group.strip(): value} if group else value


def _with_lesion(network: "Network", kind: str, text: str) -> "Network":
    place, _, numbers = text.rpartition("=")
    try:
        size, *lengths = map(float, numbers.split(","))
        if not place or len(lengths) > 1:
            raise ValueError
    except ValueError:
        raise ValueError(f"--{kind} takes SITE=X or SITE=X,MILLIMETRES, not {text!r}.") from None
    if kind == "stenosis" and not (size == 0 or 1 < size <= 100):
        raise ValueError(
            f"--stenosis takes a percentage of the diameter, such as 70, not {size:g}."
        )
    site, size = _site(place.strip(), network), size / 100 if kind == "stenosis" else size
    length = {"length": lengths[0] / 1e3} if lengths else {}
    return getattr(network, f"with_{kind}")(site, size, **length)


def _site(text: str, network: "Network") -> "Site":
    if text in network.topology.named_sites:
        return text
    label, _, position = text.rpartition(":")
    if not label or text in network.labels:
        return network.labels[network.index(text)], 0.5
    try:
        return network.labels[network.index(label)], float(position)
    except ValueError as error:
        raise ValueError(f"A site is NAME, LABEL or LABEL:0.9, not {text!r}. {error}") from None
