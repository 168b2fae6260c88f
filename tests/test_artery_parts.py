"""Walls, lesions, gravity, hearts and outlets against theory, and the implicit fluxes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxeit as je
from experiments import arterial_parts as parts
from experiments import pulse_waves
from experiments.benchmarks.numpy_arteries import numpy_beat
from jaxeit.backend.elimination import JoinedChains

slow = pytest.mark.slow


def vessel(label, start, end, radius=4e-3, **options):
    options = {"length": 0.1, "modulus": 8e5, "thickness": 6e-4} | options
    return je.Vessel(label, start, end, radius=radius, **options)


def steady(flow):
    return je.FlowTable([0, 1], [flow, flow])


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([1, 2]))
def test_the_planned_elimination_solves_chains_joined_in_any_graph(seed, degree):
    random = np.random.default_rng(seed)
    links = random.integers(3, 7, random.integers(1, 9))
    is_linked = np.concatenate([[True] * count + [False] for count in links])[:-1]
    last = np.cumsum(links + 1) - 1
    ends, size = np.r_[last - links, last], len(is_linked) + 1
    nodes, merged = random.integers(0, len(links) + 1, len(ends)), np.arange(size)
    merged[ends] = ends[(nodes[:, None] == nodes).argmax(axis=1)]
    upper, lower = random.uniform(-1, 1, (2, size - 1)) * is_linked
    chains, right = JoinedChains(is_linked, merged), random.normal(size=size)
    spread = np.eye(size)[merged][:, chains.is_own]
    matrix = spread.T @ (3 * np.eye(size) + np.diag(upper, 1) + np.diag(lower, -1)) @ spread

    rounds, filled = chains._plan(degree)
    folded = np.bincount(merged, right, size)
    values = np.r_[3.0 * np.bincount(merged, minlength=size), folded, upper, lower, [0] * filled]
    for target, first, second, pivot in map(np.transpose, rounds):
        np.add.at(values, target, -values[first] * values[second] / values[pivot])
    found = values[size : 2 * size][chains.is_own] / values[:size][chains.is_own]
    np.testing.assert_allclose(matrix @ found, folded[chains.is_own], atol=1e-12)


@slow
def test_a_viscous_wall_follows_its_dispersion_relation_to_second_order():
    for row in parts.dispersion():
        assert row["speed"] == pytest.approx(row["speed_in_theory"], rel=3e-3)
        assert row["decay_per_m"] == pytest.approx(row["decay_in_theory"], rel=0.02)
    assert pulse_waves.order_of_convergence(parts.viscous_tube(1e-5)) == pytest.approx(2, abs=0.25)


@slow
def test_narrowings_lose_what_young_and_tsai_measured_however_they_are_made():
    """Six in one stiff tube. The last is too gentle for the flow to separate."""
    flow, throat = 1e-5, 1.6e-3
    rows = [
        ({"inlet": steady(flow)}, False),
        ({"radius": throat, "length": 0.02}, False),
        ({}, False),
        ({"radius": throat, "length": 0.02}, True),
        ({}, False),
        ({"radius": (4e-3, throat), "length": 0.008}, False),
        ({"radius": (throat, 4e-3), "length": 0.008}, False),
        ({}, False),
        ({"radius": lambda x: 4e-3 - 2.4e-3 * np.sin(np.pi * x) ** 2, "length": 0.02}, False),
        ({"length": 0.2}, False),
        ({"radius": [4e-3, 3e-3, 4e-3], "length": 0.3}, False),
        ({"outlet": je.Resistor(1e9)}, False),
    ]
    vessels = [
        vessel(f"v{n}", n + backwards, n + 1 - backwards, modulus=8e7, **options)
        for n, (options, backwards) in enumerate(rows)
    ]
    network = je.build_network(vessels).with_stenosis("v9", 0.6)
    sites = [(f"v{n}", at) for n in (0, 2, 4, 7, 9, 11) for at in (0, 1)]
    model = je.Arteries(network, sites=[*sites, ("v9", 0.44), ("v9", 0.56)])
    pressure = model(network).check().pressure[:, 0]
    plain, backwards, cones, cosine, gentle = (pressure[1:10:2] - pressure[2:11:2]).tolist()

    def poiseuille(radii, length):
        return 8 * 4e-3 * flow / np.pi * length * np.mean(radii**-4.0)

    law, along = parts.young_tsai(flow, 0.6, 0.02), np.linspace(0, 1, 2001)
    jet = 0.76 * 1060 * (flow / np.pi * (throat**-2 - 4e-3**-2)) ** 2
    assert [plain, backwards, pressure[-2] - pressure[-1]] == pytest.approx([law] * 3, rel=0.03)
    assert cones == pytest.approx(jet + poiseuille(4e-3 - 2.4e-3 * along, 0.016), rel=0.05)
    radii = 4e-3 - 2.4e-3 * np.sin(np.pi * along) ** 2
    assert cosine == pytest.approx(jet + poiseuille(radii, 0.02), rel=0.05)
    assert gentle == pytest.approx(poiseuille(4e-3 - 1e-3 * along, 0.3), rel=0.03)


@slow
def test_a_narrowing_keeps_its_loss_whatever_surrounds_it():
    """Side by side between one pressure and like beds, so each should carry the plug's flow."""
    stiff = {"modulus": 8e7, "reference_pressure": 1e4}
    vessels = [vessel("hub", "in", "h", 0.03, inlet=je.PressureTable([0, 1], [13e3] * 2), **stiff)]

    def branch(name, *middle):
        vessels.append(vessel(f"{name} in", "h", f"{name}0", **stiff))
        vessels.extend(vessel(*x[:4], **stiff | x[4]) for x in middle)
        vessels.append(vessel(f"{name} out", f"{name}1", name, outlet=je.Resistor(1.5e9), **stiff))

    plug, twig = {"length": 0.02}, {"length": 0.3, "outlet": je.Resistor(1e14)}
    branch("a", ("plain", "a0", "a1", 1.2e-3, plug))
    branch(
        "b",
        ("merges", "b0", "b1", 1.2e-3, plug),
        ("collateral", "h", "b1", 1e-4, {"thickness": 1e-4}),
    )
    branch("c", ("backwards", "c1", "c0", 1.2e-3, plug), ("twig", "c1", "end", 5e-4, twig))
    branch("d", ("lossless", "d0", "d1", 4e-3, {"length": 0.03, "expansion_loss": 0}))
    branch("e", ("stented", "e0", "e1", [4e-3, 4e-3, 1.2e-3, 4e-3, 4e-3], {"length": 0.04}))
    branch("f", ("healthy", "f0", "f1", 4e-3, {"length": 0.04}))

    def short(at):
        return np.interp(abs(at - 0.5037), [0, 0.0125], [1.2e-3, 4e-3])

    branch("g", ("long", "g0", "g1", short, {"length": 0.4}))
    network = (
        je.build_network(vessels).with_stenosis("lossless", 0.3).with_stenosis("lossless", 0.7)
    )
    network = network.with_stenosis("stented", 0.5, 0.01).with_stent("stented", length=0.025)
    sites = [f"{name} out" for name in "abcdefg"]
    flows = je.Arteries(network, sites=sites)(network).check().flow.mean(axis=1)
    np.testing.assert_allclose(flows[1:4], flows[0], rtol=3e-3)
    assert flows[0] < 0.85 * flows[5] and flows[6] < 0.87 * flows[5]
    np.testing.assert_allclose(flows[4], flows[5], rtol=1e-3)


@slow
def test_fast_flow_between_two_held_pressures_is_stable_under_implicit_fluxes():
    inlet, outlet = je.PressureTable([0, 1], [1e4, 1e4]), je.Resistor(1e7, 12e3)
    vessels = [vessel("a", 0, 1, inlet=inlet), vessel("b", 1, 2, 2e-3, outlet=outlet)]
    network = je.build_network(vessels).replace(reference_pressure=1e4)
    result = je.Arteries(network, sites=[("a", 0), ("b", 1)], implicit=True)(network).check()
    assert result.velocity[1].max() < -2
    np.testing.assert_allclose(
        result.pressure, np.c_[[1e4, 12e3]] + np.c_[[0, 1e7]] * result.flow, 1e-4
    )


class DiodeHeart(je.Coupling):
    contractility: float
    states = ("volume",)

    def state_scales(self):
        return (self.contractility,)

    def inside(self, state, end):
        return (8e6 + self.contractility * jnp.exp(-(((end.time - 0.25) / 0.1) ** 2))) * state[0]

    def pressure(self, state, flow, end):
        return self.inside(state, end) + jnp.where(flow < 0, 3e6, 1e11) * flow

    def rates(self, state, flow, end):
        return (flow + jnp.maximum(1e3 - self.inside(state, end), 0) / 1e6,)


@slow
@pytest.mark.parametrize("implicit", [False, True])
def test_a_users_valve_stays_shut(implicit):
    network = je.builtin_network("aorta").replace(inlets=[DiodeHeart(3e8)])
    model = je.Arteries(network, sites=[("aorta", 0)], accuracy=0.02, implicit=implicit)
    flow = model(network).check().flow
    assert flow.min() > -2e-7 and flow.mean() > 5e-5


def test_a_part_written_with_numpy_is_told_so():
    class Exponential(je.WallLaw):
        def stress(self, strain):
            return np.expm1(strain)

    ends = {"inlet": steady(5e-6), "outlet": je.Resistor(1e9)}
    network = je.build_network([vessel("a", 0, 1, wall=Exponential(), **ends)])
    with pytest.raises(ValueError, match="Write it with `jax.numpy`"):
        je.Arteries(network)(network)


@slow
def test_panels_and_a_last_sampled_beat_change_nothing(monkeypatch):
    monkeypatch.setattr("jaxeit.arteries.grid.PANEL_VESSELS", 3)
    monkeypatch.setattr("jaxeit.arteries.periodic.RECORDED_APART", 0)
    network = je.random_tree(41, seed=7)
    model = je.Arteries(network, sites=[*network.labels, ("v40", 0.9)], tolerance=1e-9)
    assert len(model.grid.layouts) > 2

    def pulse(stiffness):
        beat = model(network.scaled(stiffness=stiffness))
        return beat.pressure.std(), beat

    slope, beat = (found := jax.jit(jax.grad(pulse, has_aux=True)))(1.0)
    flows = numpy_beat(model, network)(beat.state)[:, :: model.grid.steps // len(beat.t)]
    np.testing.assert_allclose(flows, beat.flow, atol=1e-13)
    above, below = (found(1 + x)[1].pressure.std() for x in (1e-4, -1e-4))
    np.testing.assert_allclose(slope, (above - below) / 2e-4, rtol=1e-4)


@slow
def test_a_stenosis_of_any_severity_runs_on_the_healthy_step():
    network = je.builtin_network("bifurcation")
    sites = [("iliac_R", 0.3), ("iliac_R", 0.7)]
    model = je.Arteries(network.with_stenosis("iliac_R", 0.7), sites=sites)
    assert model.grid.steps <= je.Arteries(network).grid.steps
    beats = [model(network.with_stenosis("iliac_R", x)).check() for x in (0, 0.6, 0.8, 0.95)]
    np.testing.assert_allclose(beats[0].pressure, model(network).pressure, rtol=1e-6)
    ratios = [je.pressure_ratio(*beat.pressure) for beat in beats]
    assert ratios[0] > 0.999 and (np.diff(ratios) < 0).all() and ratios[-1] < 0.5
    closed = model(network.with_occlusion("iliac_R")).check()
    assert abs(closed.flow[1]).max() < 1e-6 * beats[0].flow.max()


def test_no_vessel_shrinks_the_step():
    network = je.builtin_network("arteries55")
    steps = je.Arteries(network).grid.steps
    for changed in (
        network.scaled(length={"a27": 0.02}),
        network.with_stent("a38", 1000).with_aneurysm("a31", 2.5).with_stenosis("a5", 0.9),
    ):
        assert je.Arteries(changed).grid.steps <= steps


@slow
def test_tiny_vessels_are_as_accurate_as_the_rest():
    """A vessel cut in three, with half a millimetre in the middle, is the same vessel."""
    ends = {"inlet": je.HalfSine(5e-6)}, {"outlet": je.Windkessel(2e8, 1.5e9, 4e-10)}
    whole = je.build_network([vessel("a", 0, 1, length=0.4005, **ends[0], **ends[1])])
    cut = [vessel("a", 0, 1, length=0.2, **ends[0]), vessel("b", 1, 2, length=5e-4)]
    cut = je.build_network([*cut, vessel("c", 2, 3, length=0.2, **ends[1])])
    model = je.Arteries(cut, sites=[("a", 0), "b", ("c", 1)], samples=100)
    fine = je.Arteries(whole, sites=[("a", x) for x in (0, 0.5, 1)], samples=100, refinement=3)
    assert model.grid.implicit == (1,) and model.grid.steps < fine.grid.steps / 2
    expected = fine(whole).pressure
    assert pulse_waves.rms(model(cut).pressure - expected).max() < 2e-3 * np.ptp(expected)


@slow
@pytest.mark.parametrize("name", ["aorta", "arteries55"])
def test_implicit_fluxes_against_the_reference_solver(name, artery_data):
    row = pulse_waves.against_reference(name, artery_data, implicit=True)[0]
    assert row["pressure_error"] < 0.003 and row["volume_error"] < 1e-5


@pytest.fixture(scope="module")
def body():
    network = parts.every_part()
    sites = [(label, at) for label in network.labels for at in (0, 1)]
    return network, je.Arteries(network, sites=sites, samples=500, accuracy=0.03, tolerance=1e-11)


@slow
def test_each_part_obeys_its_law(body):
    network, model = body
    result = jax.device_get(model(network).check())
    assert 0 < len(model.grid.implicit) < len(network.labels)
    rates = 2j * np.pi * np.arange(3) / network.period

    def harmonics(wave):
        return np.fft.rfft(wave, norm="forward")[..., :3]

    def at(site):
        row = result.index(site)
        return result.pressure[row], result.flow[row], result.area[row]

    pressure, flow, _ = map(harmonics, at(("arm", 1)))
    impedance = 2e8 * rates * 1e7 / (2e8 + rates * 1e7) + 1e9 / (1 + rates * 0.5)
    np.testing.assert_allclose(pressure / flow, impedance, rtol=3e-3)

    bed, (pressure, flow, _) = network.outlets[0], map(harmonics, at(("heart", 1)))
    squeeze = harmonics(bed.myocardial_pressure.means(len(result.t), network.period))
    arterial = pressure - 3e8 * flow
    myocardial = arterial - 2e9 * (flow - rates * 1e-11 * arterial)
    drained = (myocardial - [500, 0, 0]) / 5e8 + rates * 2e-10 * (myocardial - squeeze)
    np.testing.assert_allclose(drained, (arterial - myocardial) / 2e9, rtol=0.01)
    np.testing.assert_allclose(
        harmonics(result.outlets["heart"]["arterial_pressure"]), arterial, 5e-3
    )

    held = network.outlets[2].means(len(result.t), network.period)
    np.testing.assert_allclose(at(("shunt", 1))[0], held, rtol=1e-4)

    pressure, _, area = at(("gut", 1))
    stiffness = 4 / 3 * 4e5 * network.thickness[5] / 7e-3
    np.testing.assert_allclose(
        pressure - 1e4, stiffness * ((area / np.pi / 49e-6) ** 3 - 1) / 6, atol=1
    )
    pressure, _, area = at(("arm", 1))
    stiffness = 4 / 3 * 4e5 * network.thickness[3] / 4e-3
    np.testing.assert_allclose(
        pressure - 11e3, stiffness * ((area / np.pi) ** 0.5 / 4e-3 - 1), atol=1
    )

    # Olufsen's stiffness and the wall's viscosity, as the ratio of pressure to radius.
    pressure, _, area = at(("trunk", 0))
    root, rest = harmonics(area**0.5)[1:], 0.01 * np.pi**0.5
    elastic = 4 / 3 * (3e5 * np.exp(-3) + 6e4) / rest
    viscous = 4 / 3 * np.pi**0.5 * 2e3 * network.thickness[1] / rest**2
    np.testing.assert_allclose(harmonics(pressure)[1:] / root, elastic + rates[1:] * viscous, 5e-3)

    flows = result.flow.reshape(len(network.labels), 2, -1) * np.array([[-1], [1]])
    heads = result.pressure / 1060 + result.velocity**2 / 2
    for node in 1, 2, 8:
        meeting = node == network.topology.ends.T
        assert abs(flows[meeting].sum(axis=0)).max() < 1e-9 * flows.max()
        assert np.ptp(heads[meeting.ravel()], axis=0).max() < 1e-8


@slow
def test_standing_adds_the_weight_of_the_blood(body):
    """In an implicit vessel that falls, and an explicit one that rises."""
    network, model = body
    lying, standing = (model(network.tilted(x)).check() for x in (0, 90))
    for label, rise in ("leg", -0.1), ("side", 0.05):
        start, end = ((standing.pressure - lying.pressure)[lying.index((label, x))] for x in (0, 1))
        assert (end - start).mean() == pytest.approx(-1060 * 9.80665 * rise, rel=0.02)
    np.testing.assert_allclose(standing.flow.mean(axis=1), lying.flow.mean(axis=1), rtol=0.01)


@slow
def test_gradients_by_every_part(body):
    errors = pulse_waves.gradient_errors(*body)
    assert len(errors) >= 45 and np.max([*errors.values()]) < 1e-4, errors


@slow
def test_parts_on_the_path_for_accelerators_in_a_batch_and_in_float32(body):
    network, model = body

    def pressure(factor):
        given = jax.tree.map(lambda x: jnp.asarray(x, factor.dtype), network)
        return model(given.scaled(resistance=factor)).pressure

    factors = np.float32([0.95, 1.05])
    with je.wide_steps():
        traced = jax.jit(jax.vmap(pressure)).trace(factors)
        for platform in "cuda", "tpu":
            assert "xla_cpu" not in traced.lower(lowering_platforms=(platform,)).as_text()
        found = traced.lower().compile()(factors)
    assert found.dtype == np.float32
    expected = [model(network.scaled(resistance=float(x))).pressure for x in factors]
    np.testing.assert_allclose(found, expected, rtol=2e-3)


@slow
def test_the_heart_conserves_volume_and_answers_afterload():
    rows, _ = parts.heart_loops([0.6, 1.0, 1.6])
    for row in rows:
        assert row["drained_error"] < 1e-5 and row["filled_error"] < 1e-4
        assert row["stroke_volume_mL"] == pytest.approx(row["in_theory_mL"], rel=0.03)
    volumes, pressures = (
        [row[x] for row in rows] for x in ("stroke_volume_mL", "end_systolic_mmHg")
    )
    # The loops' corners lie on one line, whose slope is the contractility.
    np.testing.assert_allclose(np.diff(pressures) / -np.diff(volumes), 2.4, rtol=0.15)


@slow
def test_ejection_follows_the_preceding_interval():
    network = je.builtin_network("aorta").replace(inlets=[je.Ejection(7e-5)], heart_rate=75)
    model = je.Arteries(network, sites=[("aorta", 0)], heart_rate=(50, 120), accuracy=0.01)
    intervals = np.array([0.8, 0.5, 1.2, 0.8])
    result = model.transient(network, intervals=intervals).check()
    count = model.grid.samples
    np.testing.assert_allclose(result.t[::count], [0, 0.8, 1.3, 2.5])
    np.testing.assert_allclose(result.pressure[:, :count], model(network).pressure, rtol=1e-6)
    volumes = result.flow.reshape(4, count).mean(axis=1) * intervals
    assert volumes[:2] == pytest.approx([7e-5] * 2) and volumes[2] < 6e-5 < 7.5e-5 < volumes[3]
    traced = jax.jit(lambda x: model.transient(network, intervals=x).pressure)(intervals)
    np.testing.assert_allclose(traced, result.pressure, rtol=1e-9)
    with pytest.raises(ValueError, match=r"heart_rate=\(30, 75\)"):
        model.transient(network, intervals=[0.8, 2])


@slow
def test_a_steepening_wave_gets_a_finer_grid():
    row = parts.steep_wave()
    assert row["default"] < 2e-3 < 5e-3 < row["unrefined"]


@slow
def test_a_plain_model_does_not_pass_over_new_physics():
    network = je.build_network(
        [vessel("a", 0, 1, inlet=steady(5e-6)), vessel("b", 1, 2, outlet=je.Resistor(1e9))]
    )
    model = je.Arteries(network)
    for changed in network.replace(wall_viscosity=1e3), network.scaled(radius={"b": 1.4}):
        with pytest.warns(UserWarning, match="'a' has a viscous wall, or opens"):
            assert not model(changed).converged
    for changed in network.with_stenosis("b", 0.5), network.with_loss("b", je.MinorLoss(1.0)):
        with pytest.raises(ValueError, match="'b' has a lesion"):
            model(changed)


def test_a_patient_takes_the_networks_own_sites():
    unknowns = {"resistance": je.Unknown("resistance", 0.9, 1.1)}
    patient = je.Patient(je.builtin_network("adult"), unknowns, heart_rate=(70, 70))
    assert patient.channels["femoral"].site == "femoral"


def test_bad_parts_are_refused_by_name():
    class Falling(je.WallLaw):
        def stress(self, strain):
            return -strain

    def built(**options):
        ends = {"inlet": steady(5e-6), "outlet": je.Resistor(1e9)}
        return je.build_network([vessel("a", 0, 1, **ends | options)])

    table = je.PressureTable([0, 1], [0, 0])
    for call, message in [
        (lambda: je.Arteries(built().with_stenosis("a", 70)), "'a'.*severity is 70.*0 to 1"),
        (lambda: je.Arteries(built().with_aneurysm("a", 0.5)), "dilation is 0.5"),
        (lambda: built().with_stenosis("a", 0.5, length=20), "20 m does not fit"),
        (lambda: built().with_stenosis("a", [0.5, 0.6]), "one number"),
        (lambda: built().with_loss("a", 0.5), "Expected a Loss"),
        (lambda: built().tilted(90), "elevations"),
        (lambda: built(elevation=(0, 50)), "change in elevation is 50"),
        (lambda: built(wall=Falling()), "Falling must be 0 at a strain of 0, and rise"),
        (lambda: built(wall="voigt"), "not a wall law"),
        (lambda: built(radius=[4e-3, -1e-3, 4e-3]), "must be positive"),
        (lambda: built(wall_viscosity=-1), "wall viscosity is -1"),
        (lambda: built(inlet=je.Ventricle(valve_area=0)), "valve area is 0"),
        (lambda: built(inlet=je.Ventricle(max_elastance=2.4)), "elastance is 2.4.*Pa/m³"),
        (lambda: built(outlet=je.Ventricle()), "not an outlet"),
        (lambda: built(inlet=je.Resistor(1e9)), "not an inlet"),
        (lambda: built(outlet=steady(1e-6)), "not an outlet"),
        (lambda: built(outlet=je.CoronaryBed(1e9, np.nan, 1e9, 1e-10, 1e9, table)), "finite"),
        (lambda: built().replace(inlets=[]), "1 of its inlets, not 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
