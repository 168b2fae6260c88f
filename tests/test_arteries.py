"""The arterial solver against theory, an independent solver and published solutions."""

import jax
import numpy as np
import pytest

import jaxeit as je
from experiments import pulse_waves
from experiments.benchmarks.numpy_arteries import numpy_beat
from jaxeit.arteries.circuit import ArterialCircuit
from jaxeit.arteries.small_waves import small_waves
from jaxeit.arteries.wall import wall_at

TIMES = np.linspace(0, 0.8, 401)
WAVE = np.sin(2 * np.pi * TIMES / 0.8) + 0.5 * np.cos(6 * np.pi * TIMES / 0.8)


def vessel(label, start, end, radius=4e-3, **options):
    options = {"length": 0.15, "modulus": 5e5, "thickness": 6e-4} | options
    return je.Vessel(label, start, end, radius=radius, **options)


@pytest.fixture(scope="module")
def mixed():
    """Both kinds of inlet, every outlet, a loop, tapers, and junctions of 2, 3 and 5 vessels."""
    network = je.build_network(
        [
            vessel("pressed", "p", "b", inlet=je.PressureTable(TIMES, 9e3 + 500 * WAVE)),
            vessel("fed", "q", "a", (8e-3, 6e-3), inlet=je.FlowTable(TIMES, 1e-5 * (2 + WAVE))),
            vessel("loop1", "a", "b", (5e-3, 3e-3), thickness=None),
            vessel("loop2", "a", "c", length=0.012),
            vessel("loop3", "b", "c"),
            vessel("three", "a", 1, outlet=je.Windkessel(2e8, 2e9, 2e-10)),
            vessel("two", "a", 2, outlet=je.Windkessel(0, 3e9, 1e-10, pressure=1e3)),
            vessel("link", "c", "d"),
            vessel("on", "d", "e", (4e-3, 3e-3)),
            vessel("resistor", "e", 3, 2e-3, outlet=je.Resistor(4e9)),
            vessel("matched", "e", 4, 2e-3, outlet=je.MatchedWindkessel(5e9, 1e-10, follows=True)),
            vessel("reflects", "e", 5, 2e-3, outlet=je.Reflection(0.6)),
        ]
    )
    sites = [(label, position) for position in (0, 0.5, 1) for label in network.labels]
    return network, je.Arteries(network, sites=sites, tolerance=1e-9)


def by_position(waves):
    return np.reshape(waves, (3, -1, waves.shape[-1]))


def test_junctions_conserve_mass_and_total_pressure(mixed):
    network, model = mixed
    result = model(network).check()
    flow = by_position(result.flow)[::2] * np.array([-1, 1])[:, None, None]
    total = by_position(result.pressure + network.density * result.velocity**2 / 2)[::2]
    degrees = np.bincount(network.topology.ends.ravel())
    assert set(degrees) == {1, 2, 3, 4, 5}
    for node in np.flatnonzero(degrees > 1):
        meeting = network.topology.ends == node
        assert abs(flow[meeting].sum(axis=0)).max() < 1e-12 * flow.max()
        assert np.ptp(total[meeting], axis=0).max() < 1e-8
    np.testing.assert_allclose(flow[0].mean(axis=1), -flow[1].mean(axis=1), rtol=1e-6)


def test_inlets_and_outlets_obey_their_laws(mixed):
    network, model = mixed
    result = jax.device_get(model(network))
    (p_in, _, p_out), (q_in, _, q_out) = by_position(result.pressure), by_position(result.flow)
    wave = np.interp(result.t, TIMES, WAVE)
    np.testing.assert_allclose(p_in[0], 9e3 + 500 * wave, atol=0.5)
    np.testing.assert_allclose(q_in[1], 1e-5 * (2 + wave), atol=5e-9)

    def impedance(label):
        row = network.index(label)
        return (np.fft.rfft(p_out[row]) / np.fft.rfft(q_out[row]))[[1, 3]]

    rates = 2j * np.pi / 0.8 * np.array([1, 3])
    np.testing.assert_allclose(impedance("three"), 2e8 + 2e9 / (1 + rates * 0.4), rtol=2e-3)
    np.testing.assert_allclose(impedance("two"), 3e9 / (1 + rates * 0.3), rtol=2e-3)
    np.testing.assert_allclose(impedance("resistor"), 4e9, rtol=1e-5)
    own = 1060 * wall_at(network, 10, 1).impedance(by_position(result.area)[2, 10])
    stored = p_out[10] - own * q_out[10]
    filling = 1e-10 * np.gradient(stored, result.t) + stored / (5e9 - own)
    np.testing.assert_allclose(filling[1:-1], q_out[10, 1:-1], rtol=2e-3)
    assert p_out[6].mean() == pytest.approx(1e3 + 3e9 * q_out[6].mean(), rel=1e-4)

    area, wall = result.area[-1], wall_at(network, -1, 1)
    swell = 4 * (wall.speed(area) - wall.speed(wall.rest_area))
    velocity = result.velocity[-1]
    np.testing.assert_allclose(velocity - swell, -0.6 * (velocity + swell), rtol=1e-7)


def test_small_waves_match_transmission_lines(mixed):
    """A solver in the frequency domain shares only the wall law with the time steps."""
    network, model = mixed
    inlets = [je.PressureTable(TIMES, 0.5 * WAVE), je.FlowTable(TIMES, 1e-8 * WAVE)]
    radii = network.proximal_radius
    uniform = network.replace(inlets=inlets, distal_radius=radii, outlet_pressure=0)
    result = model(uniform).check()
    means = np.stack([inlet.means(len(result.t), 0.8) for inlet in inlets], axis=1)
    spectra = np.fft.rfft(means, axis=0, norm="forward")[:8]
    heads = small_waves(ArterialCircuit.of(uniform, 8), spectra, np.pi * radii**2).head
    expected = uniform.density * np.fft.irfft(heads, len(result.t), axis=0, norm="forward")
    errors = by_position(result.pressure) - np.moveaxis(expected, 0, -1)
    assert abs(errors).max() < 5e-3 * np.ptp(expected)


def test_tapered_vessels_stay_at_rest(mixed):
    """To rounding: at the reference pressure, and under any other."""
    network, model = mixed
    inlets = [je.PressureTable(TIMES, 0 * TIMES), je.FlowTable(TIMES, 0 * TIMES)]
    still = network.replace(inlets=inlets, outlet_pressure=0)
    for result in model(still), model.transient(still, 2):
        assert result.converged
        assert abs(result.velocity).max() < 1e-14 and abs(result.pressure).max() < 1e-10
    inlets[0] = je.PressureTable(TIMES, 0 * TIMES + 1e4)
    swollen = still.replace(inlets=inlets, outlet_pressure=1e4, reflection=1)
    result = model(swollen)
    assert abs(result.velocity).max() < 1e-9
    np.testing.assert_allclose(result.pressure, 1e4, rtol=1e-9)


def test_a_transient_run_settles_on_the_periodic_beat(mixed):
    network, model = mixed
    network = network.replace(reference_pressure=9e3)
    periodic, first = model(network), model.transient(network, 3)
    later = model.transient(network, 40, start=first.state)
    count = len(periodic.t)
    np.testing.assert_allclose(np.diff(first.t), 0.8 / count)
    assert first.pressure.shape == (36, 3 * count) and first.beats == 3
    assert first.residual > 100 * later.residual
    np.testing.assert_allclose(later.pressure[:, -count:], periodic.pressure, atol=0.01)
    again = model.transient(network, start=periodic.state)
    np.testing.assert_allclose(again.pressure, periodic.pressure, rtol=1e-10)


def test_a_loop_without_friction_has_no_single_periodic_beat(mixed):
    network, model = mixed
    with pytest.warns(UserWarning, match="circle for ever"):
        assert not model(network.replace(viscosity=0)).converged


def test_steady_flow_follows_poiseuille_and_bernoulli():
    inlet, outlet = je.FlowTable([0, 1], [5e-6, 5e-6]), je.Resistor(2e9)
    cone = vessel("cone", 0, 1, (4e-3, 2e-3), modulus=5e7, inlet=inlet, outlet=outlet)
    network = je.build_network([cone])
    result = je.Arteries(network, sites=[("cone", 0), ("cone", 1)])(network).check()
    viscous = 8 * 4e-3 * 5e-6 / np.pi * 0.15 / (3 * 2e-3) * (2e-3**-3 - 4e-3**-3)
    kinetic = 1060 / 2 * (5e-6 / np.pi) ** 2 * (2e-3**-4 - 4e-3**-4)
    np.testing.assert_allclose(result.pressure[1], 1e4, rtol=1e-4)
    np.testing.assert_allclose(result.pressure[0] - result.pressure[1], viscous + kinetic, 0.01)


@pytest.mark.parametrize(("length", "flow"), [(0.2, 5e-6), (0.01, 2e-5)])
def test_an_open_end_and_a_pressure_inlet_hold_their_static_pressures(length, flow):
    """The short tube has one cell, and a kinetic pressure of ten times its drop."""
    drop = 8 * 4e-3 * length * flow / (np.pi * 2e-3**4)
    ends = {"inlet": je.PressureTable([0, 1], [drop, drop]), "outlet": je.Resistor(0)}
    network = je.build_network([vessel("tube", 0, 1, 2e-3, length=length, modulus=2.5e5, **ends)])
    result = je.Arteries(network, sites=[("tube", 0), ("tube", 1)])(network).check()
    assert abs(result.pressure - np.array([[drop], [0]])).max() < 1e-4 * drop


@pytest.mark.slow
def test_an_open_end_chokes_though_no_cell_does():
    inlet, outlet = je.FlowTable([0, 1], [4e-5, 4e-5]), je.Resistor(0)
    tube = vessel("tube", 0, 1, 2e-3, modulus=5e4, inlet=inlet, outlet=outlet)
    network = je.build_network([tube])
    model = je.Arteries(network, sites=[("tube", 1)], inflow=(0.5, 2))
    wall = wall_at(network, 0)
    critical = wall.rest_area * wall.speed(wall.rest_area) / 4e-5
    assert abs(model(network.scaled(inflow=0.7 * critical)).pressure).max() < 1
    with pytest.warns(UserWarning, match="choked in vessel 'tube'"):
        assert not model(network.scaled(inflow=1.1 * critical)).converged


def test_a_single_pulse_has_the_speed_and_decay_of_theory():
    found = pulse_waves.single_pulse()
    assert found["speed"] == pytest.approx(6.172, rel=1e-3)
    assert found["inviscid_peak_kept"] == pytest.approx(1, abs=0.009)
    assert found["viscous_peak_kept"] == pytest.approx(found["viscous_peak_in_theory"], rel=0.01)


@pytest.mark.slow
def test_convergence_is_of_second_order():
    tapered = je.builtin_network("aorta").replace(proximal_radius=0.016)
    sites = [("aorta", position) for position in (0, 0.3, 1)]
    assert pulse_waves.order_of_convergence(tapered, sites=sites) == pytest.approx(2, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", pulse_waves.NETWORKS)
def test_against_the_reference_solver(name, artery_data):
    row = pulse_waves.against_reference(name, artery_data)[0]
    assert row["pressure_error"] < 0.003
    assert row["volume_error"] < 1e-5


@pytest.mark.slow
def test_the_carotid_against_the_3d_solution(artery_data):
    row = pulse_waves.carotid_against_3d(artery_data)
    assert row["pressure_error"] < 0.003 and row["flow_error"] < 0.004


@pytest.mark.slow
def test_the_55_converge_in_six_beats_across_the_ranges():
    network = je.builtin_network("arteries55")
    model = je.Arteries(network, stiffness=(0.7, 2.5), resistance=(0.7, 1.5))
    for stiffness in 0.7, 1.3, 2.5, {"arm": 2.5, "aortic": 0.7}:
        for resistance in 0.7, 1.5:
            result = model(network.scaled(stiffness=stiffness, resistance=resistance))
            assert result.converged and result.beats <= 6 and result.residual < 1e-5

    result = model(network)
    brachial = je.pressures(result.pressure[network.index("a7")] / je.MMHG)
    assert (round(brachial.systolic), round(brachial.diastolic)) == (108, 81)
    flows = numpy_beat(model, network)(result.state)[:, :: model.grid.steps // len(result.t)]
    np.testing.assert_allclose(flows, result.flow, atol=1e-14)
