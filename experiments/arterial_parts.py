"""Walls, lesions, gravity and the heart against theory: `python -m experiments.arterial_parts`."""

from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

import jaxeit as je
from experiments import common
from experiments.pulse_waves import Row, gradient_errors, order_of_convergence, rms
from jaxeit.arteries import planning
from jaxeit.backend.arrays import Floats, Numbers

DENSITY, VISCOSITY = 1060.0, 4e-3
FEMORAL: dict[str, Any] = {"modulus": 8e5, "thickness": 6e-4, "reference_pressure": 1e4}


class StiffeningWall(je.WallLaw):
    """A law as a user would write it."""

    exponent: float

    def stress(self, strain: Numbers) -> Numbers:
        return ((1 + strain) ** self.exponent - 1) / self.exponent


class FourElements(je.Coupling):
    """An outlet as a user would write it: an inertance lies beside the proximal resistance."""

    proximal: float
    inertance: float
    compliance: float
    distal: float
    states: ClassVar[tuple[str, ...]] = "stored", "bypass"

    def state_scales(self) -> tuple[Numbers, ...]:
        return 1.0, self.proximal

    def pressure(self, state: tuple[Numbers, ...], flow: Numbers, end: je.End) -> Numbers:
        return state[0] + self.proximal * (flow - state[1])

    def rates(self, state: tuple[Numbers, ...], flow: Numbers, end: je.End) -> tuple[Numbers, ...]:
        stored, bypass = state
        drained = stored / self.distal
        return (flow - drained) / self.compliance, self.proximal * (flow - bypass) / self.inertance


def viscous_tube(amplitude: float, wall_viscosity: float = 2e3) -> je.Network:
    """Half a metre, driven at 1, 4 and 8 Hz."""
    times = np.linspace(0, 1, 2001)
    inlet = je.FlowTable(times, amplitude * np.sin(2 * np.pi * np.outer(times, [1, 4, 8])).sum(1))
    sizes: dict[str, Any] = {"length": 0.5, "radius": 5e-3, "thickness": 7e-4, "modulus": 4e5}
    ends: dict[str, Any] = {"inlet": inlet, "outlet": je.Resistor(1e8)}
    return je.build_network(
        [je.Vessel("tube", 0, 1, **sizes, **ends, wall_viscosity=wall_viscosity)]
    )


def dispersion() -> list[Row]:
    """Three evenly spaced pressures give a wave number, whatever the end reflects."""
    network = viscous_tube(1e-8)
    result = je.Arteries(network, sites=[("tube", at) for at in (0, 0.5, 1)])(network).check()
    (first, middle, last), area = np.fft.rfft(result.pressure)[:, [1, 4, 8]], np.pi * 5e-3**2
    found = np.arccos((first + last) / (2 * middle)) / 0.25

    rates = 2 * np.pi * np.array([1, 4, 8])
    speed, relaxation = np.sqrt(2 * 4e5 * 7e-4 / (3 * DENSITY * 5e-3)), 2e3 / 4e5
    drag = 8 * np.pi * VISCOSITY / (DENSITY * area)
    theory = rates / speed * np.sqrt((1 + drag / (1j * rates)) / (1 + 1j * rates * relaxation))
    return [
        {"hz": rate / (2 * np.pi), "speed": rate / ours.real, "speed_in_theory": rate / k.real}
        | {"decay_per_m": -ours.imag, "decay_in_theory": -k.imag}
        for rate, ours, k in zip(rates, found, theory, strict=True)
    ]


def young_tsai(flow: float, severity: float, length: float, radius: float = 4e-3) -> float:
    """Pa, with Seeley and Young's length."""
    velocity, ratio = flow / (np.pi * radius**2), (1 - severity) ** -2
    viscous = 32 * (0.83 * length + 3.28 * radius * (1 - severity)) * ratio**2 / (2 * radius) ** 2
    return viscous * VISCOSITY * velocity + 0.76 * DENSITY * ((ratio - 1) * velocity) ** 2


def narrowing(way: str, flow: float = 1e-5, severity: float = 0.6, length: float = 0.02) -> Row:
    """The fall in pressure over a narrowing in steady flow, which is made in one of three ways."""
    ends: dict[str, Any] = {
        "inlet": je.FlowTable([0, 1], [flow] * 2),
        "outlet": je.Resistor(1e4 / flow),
    }
    throat, whole = 4e-3 * (1 - severity), 4 * length
    if way == "three vessels":
        network = je.build_network(
            [
                je.Vessel("a", 0, 1, length=0.1, radius=4e-3, inlet=ends["inlet"], **FEMORAL),
                je.Vessel("throat", 1, 2, length=length, radius=throat, **FEMORAL),
                je.Vessel("b", 2, 3, length=0.1, radius=4e-3, outlet=ends["outlet"], **FEMORAL),
            ]
        )
        sites = [("a", 1.0), ("b", 0.0)]
    else:

        def stepped(position: float) -> float:
            return throat if 0.375 <= position < 0.625 else 4e-3

        radius = stepped if way == "profile" else 4e-3
        tube = je.Vessel("a", 0, 1, length=whole, radius=radius, **ends, **FEMORAL)
        network, sites = je.build_network([tube]), [("a", 0.35), ("a", 0.65)]
        if way == "one call":
            network = network.with_stenosis("a", severity, length)
    before, after = je.Arteries(network, sites=sites)(network).check().pressure[:, 0]
    return {
        "way": way,
        "drop_Pa": float(before - after),
        "law_Pa": young_tsai(flow, severity, length),
    }


def heart_loops(afterloads: Floats) -> tuple[list[Row], list[dict[str, Floats]]]:
    """A ventricle on the aorta of Boileau et al., as the distal resistance is scaled."""
    heart = je.Ventricle()
    network = je.builtin_network("aorta").replace(inlets=[heart])
    sites = [("aorta", 0), ("aorta", 1)]
    model = je.Arteries(network, sites=sites, samples=1500, resistance=(0.6, 1.6))  # every step
    rows, loops = [], []
    for factor in afterloads:
        result = model(network.scaled(resistance=factor)).check()
        inside = {name: np.asarray(wave) for name, wave in result.inlets["aorta"].items()}
        ejected, drained = np.asarray(result.flow).mean(axis=1) * network.period
        stressed = inside["volume"] - heart.unstressed_volume
        corner = (inside["pressure"] / stressed).argmax()
        # Sunagawa's: the stroke volume is where the ventricle's line meets the arteries'.
        arterial = inside["pressure"][corner] / ejected
        rows.append(
            {
                "afterload": factor,
                "stroke_volume_mL": ejected * 1e6,
                "in_theory_mL": stressed.max() / (1 + arterial / heart.max_elastance) * 1e6,
                "end_systolic_mmHg": inside["pressure"][corner] / je.MMHG,
                "elastance_share": (inside["pressure"] / stressed).max() / heart.max_elastance,
                "drained_error": abs(drained / ejected - 1),
                "filled_error": abs(inside["filling"].mean() * network.period / ejected - 1),
            }
        )
        loops.append(inside)
    return rows, loops


def every_part() -> je.Network:
    """A small network, upright, in which each kind of parameter has an effect."""
    times = np.linspace(0, 0.8, 9)
    squeeze = je.PressureTable(times, 6e3 * np.sin(np.pi * times / 0.8) ** 2)
    held = je.PressureTable(times, 1.1e4 + 300 * np.sin(2 * np.pi * times / 0.8))
    law = je.OlufsenStiffness(3e5, -300, 6e4)
    rows: list[tuple[str, int, int, dict[str, Any]]] = [
        ("root", 0, 1, {"radius": [0.014, 0.015, 0.012], "inlet": je.Ventricle()}),
        ("trunk", 1, 2, {"radius": 0.01, "modulus": law, "wall_viscosity": 2e3, "length": 0.3}),
        ("heart", 1, 3, {"outlet": je.CoronaryBed(3e8, 1e-11, 2e9, 2e-10, 5e8, squeeze, 500)}),
        ("arm", 1, 4, {"outlet": FourElements(2e8, 1e7, 5e-10, 1e9), "external_pressure": 1e3}),
        ("leg", 2, 5, {"outlet": je.Windkessel(1e8, 6e8, 2e-9), "elevation": (0, -0.1)}),
        ("gut", 2, 6, {"radius": 7e-3, "wall": StiffeningWall(6.0), "outlet": je.Resistor(3e8)}),
        ("shunt", 2, 7, {"radius": 1e-3, "outlet": held}),
        ("tiny", 2, 8, {"length": 1e-3, "radius": 2e-3}),
        ("side", 8, 9, {"radius": 2e-3, "outlet": je.Resistor(5e9), "elevation": (0, 0.05)}),
    ]
    usual: dict[str, Any] = {
        "length": 0.12,
        "radius": 4e-3,
        "modulus": 4e5,
        "reference_pressure": 1e4,
    }
    network = je.build_network([je.Vessel(*row[:3], **usual | row[3]) for row in rows])
    network = network.with_stenosis("leg", 0.6).with_aneurysm("trunk", 1.8, stiffness=1.5)
    network = network.with_stent(("trunk", 0.9), 10, dilation=1.05)
    return network.with_loss(("gut", 0), je.MinorLoss(0.8)).tilted(60)


def steep_wave(peak: float = 1.3e-4) -> Row:
    """A pulse that nears a shock in a tube of 5 m: on the grid for small waves, and by default."""
    times = np.linspace(0, 1, 401)
    inlet = je.FlowTable(times, peak * np.exp(-(((times - 0.3) / 0.06) ** 2)))
    sizes: dict[str, Any] = {"length": 5, "radius": 0.01, "thickness": 1.5e-3, "modulus": 4e5}
    tube = je.Vessel("tube", 0, 1, **sizes, inlet=inlet, outlet=je.Reflection(0))
    network, sites = je.build_network([tube]), [("tube", 1.0)]
    model, fine = (je.Arteries(network, sites=sites, refinement=each) for each in (1, 3))
    with patch.object(planning, "STEEP", np.inf):
        small = je.Arteries(network, sites=sites)
    exact = fine(network).check().pressure
    errors = [rms(x(network).check().pressure - exact)[0] / np.ptp(exact) for x in (small, model)]
    return {
        "unrefined": errors[0],
        "default": errors[1],
        "steps": [small.grid.steps, model.grid.steps],
    }


def picture(loops: list[dict[str, Floats]]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for loop in loops:
        left.plot(loop["volume"] * 1e6, loop["pressure"] / je.MMHG)
    heart, volumes = je.Ventricle(), np.array([10e-6, 75e-6])
    left.plot(
        volumes * 1e6, heart.max_elastance * (volumes - heart.unstressed_volume) / je.MMHG, "k:"
    )
    left.set(
        xlabel="Volume (mL)", ylabel="Pressure (mmHg)", title="The ventricle, as afterload rises"
    )

    network, severities = je.builtin_network("arteries55"), np.linspace(0, 0.95, 20)
    sites = [("a38", 0.4), ("a38", 0.6)]
    model = je.Arteries(network.with_stenosis("a38", 0.7), sites=sites)
    beats = je.simulate(lambda x: model(network.with_stenosis("a38", x)), severities).check()
    right.plot(100 * severities, je.pressure_ratio(*beats.pressure.swapaxes(0, 1)))
    right.set(
        xlabel="Diameter lost (%)", ylabel="Pressure ratio", title="A femoral stenosis at rest"
    )
    return figure


def main() -> None:
    options = common.arguments(__doc__, "arteries")
    rows, loops = heart_loops(np.array([0.6, 1.0, 1.6]))
    results: dict[str, Any] = {
        "dispersion": dispersion(),
        "narrowing": [narrowing(way) for way in ("three vessels", "profile", "one call")],
        "heart": rows,
    }
    if not options.quick:
        results["order"] = {"viscous_tube": order_of_convergence(viscous_tube(1e-5))}
        results["steep_wave"] = steep_wave()
        results["gradient"] = gradient_errors(every_part())
    common.save(options.out, "arterial_parts", results, {"arterial_parts": picture(loops)})


if __name__ == "__main__":
    main()
