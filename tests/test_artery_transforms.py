"""Derivatives and batches of the arterial model, and runs that fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxeit as je
from jaxeit.arteries import scheme
from jaxeit.arteries.failures import Cause
from jaxeit.arteries.mean_flow import first_guess

TIMES = np.linspace(0, 0.8, 9)


@pytest.fixture(scope="module")
def network():
    pressure = je.PressureTable(TIMES, 1.2e4 + 1e3 * np.sin(2 * np.pi * TIMES / 0.8))
    rows = [
        ("heart", 0, 1, (0.012, 0.01), {"inlet": je.HalfSine(6e-5)}),
        ("pump", 2, 1, 1.5e-3, {"inlet": pressure}),
        ("left", 1, 3, 7e-3, {"outlet": je.Windkessel(4e7, 2e8, 6e-9, 500)}),
        ("right", 1, 4, 5e-3, {"outlet": je.MatchedWindkessel(6e8, 2e-9, 300, follows=True)}),
        ("side", 1, 5, 2e-3, {"outlet": je.Reflection(0.4)}),
    ]
    sizes = {"length": 0.12, "modulus": 4e5, "reference_pressure": 1e4}
    return je.build_network([je.Vessel(*r[:3], radius=r[3], **sizes, **r[4]) for r in rows])


@pytest.fixture(scope="module")
def model(network):
    ranges = {"stiffness": (0.7, 2), "heart_rate": (55, 100)}
    return je.Arteries(network, samples=50, accuracy=0.01, tolerance=1e-10, **ranges)


def waves(result):
    return jnp.stack([result.pressure / 1e4, result.flow * 1e4, result.area * 1e4])


def moved(network, direction, step):
    return jax.tree.map(lambda x, d: x + step * d, network, direction)


def directions(network):
    """For each leaf in turn, random shares of it. Other tests have those of no effect here."""
    leaves, structure = jax.tree.flatten(network)
    for index, leaf in enumerate(leaves):
        if not np.any(leaf) or leaf is network.expansion_loss:
            continue
        parts = [0 * each for each in leaves]
        parts[index] = leaf * np.random.default_rng(index).uniform(0.2, 1, np.shape(leaf))
        yield structure.unflatten(parts)


@pytest.mark.slow
def test_both_modes_match_finite_differences_for_every_parameter(network, model):
    weights = np.random.default_rng(0).normal(size=(3, 5, 50))
    gradient = jax.jit(jax.grad(lambda n: (weights * waves(model(n))).sum()))(network)
    tangent = jax.jit(lambda d: jax.jvp(lambda n: waves(model(n)), (network,), (d,))[1])
    for direction in directions(network):
        up, down = (waves(model(moved(network, direction, step))) for step in (1e-6, -1e-6))
        expected, pushed = (up - down) / 2e-6, tangent(direction)
        assert abs(expected).max() > 1e-5
        np.testing.assert_allclose(pushed, expected, atol=1e-5 * abs(expected).max() + 1e-8)
        pulled = ravel_pytree(gradient)[0] @ ravel_pytree(direction)[0]
        assert pulled == pytest.approx(float((weights * pushed).sum()), rel=1e-6)


@pytest.mark.slow
def test_batched_gradients_and_memory(network, model):
    """One compiled gradient serves other heart rates, and does not store the beats it took."""

    def loss(values, model):
        varied = network.scaled(stiffness=values[0]).replace(heart_rate=values[1])
        return model(varied).pressure[0].max() / 1e4

    stack = np.array([[0.8, 60.0], [1.8, 95.0], [40.0, 70.0]])
    compiled = jax.jit(jax.vmap(jax.grad(loss), (0, None))).lower(stack, model).compile()
    gradients = compiled(stack, model)
    for values, gradient in zip(stack[:2], gradients, strict=False):
        steps = 1e-6 * np.diag(values)
        changes = [(loss(values + s, model) - loss(values - s, model)) / 2 for s in steps]
        np.testing.assert_allclose(steps @ gradient, changes, rtol=1e-5)
    assert np.isnan(gradients[2]).all()
    one_beat = model.grid.steps * 16 * len(model.grid.vessel)
    assert compiled.memory_analysis().temp_size_in_bytes < 5 * one_beat


@pytest.mark.slow
def test_transient_gradients_with_sparse_storage(network, model, monkeypatch):
    def loss(factor):
        return waves(model.transient(network.scaled(length=factor), 2)).std()

    np.testing.assert_allclose(jax.grad(loss)(1.0), (loss(1 + 1e-6) - loss(1 - 1e-6)) / 2e-6, 1e-5)

    given = jax.jit(scheme.discretise, static_argnums=0)(model.grid, network)
    start = jax.jit(first_guess, static_argnums=0)(model.grid, network)[0]

    def pulled():
        return jax.jit(jax.grad(lambda s: scheme.beat(model.grid, given, s)[1].head.sum()))(start)

    dense = pulled()
    monkeypatch.setattr(scheme, "STORED_BYTES", 0)
    np.testing.assert_allclose(pulled().area, dense.area, atol=1e-9 * abs(dense.area).max())


@pytest.mark.slow
def test_in_a_batch_the_failed_samples_are_flagged_and_the_others_survive(network, model):
    networks = [
        network.replace(heart_rate=58),
        network.scaled(stiffness={"left": 12}),
        network.scaled(stiffness=1.9).replace(heart_rate=99),
        network.scaled(radius={"right": -1}),
        network.scaled(stiffness={"side": 0.01}),
    ]
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *networks)
    batch = je.simulate(model, stack)
    assert batch.converged.tolist() == [True, False, True, False, False]
    assert batch.failure.cause.tolist() == [0, Cause.UNSTABLE, 0, Cause.INVALID, Cause.TOO_COARSE]
    assert batch.failure.vessel[[1, 3, 4]].tolist() == [2, 3, 4]
    assert np.isnan(batch.pressure[~batch.converged]).all()
    for row in 0, 2:
        alone = model(networks[row])
        np.testing.assert_allclose(batch[row].pressure, alone.pressure, rtol=1e-9)
        np.testing.assert_allclose(batch.t[row], np.arange(50) * networks[row].period / 50)
    with pytest.raises(je.SimulationError, match="Sample 1: .* 'left' at t = 0 s.*stability"):
        batch.check()


@pytest.mark.slow
def test_the_path_for_accelerators(network, model):
    """Samples run side by side there."""

    def swing(stiffness):
        given = jax.tree.map(lambda x: jnp.asarray(x, stiffness.dtype), network)
        beat = model(given.scaled(stiffness=stiffness))
        return beat.pressure.std(), beat

    factors, batched = np.array([0.8, 30, 1.6]), jax.vmap(jax.grad(swing, has_aux=True))
    with je.wide_steps():
        slopes, batch = jax.jit(batched)(factors)
        single = jax.jit(swing)(np.float32(1.6))[1].pressure
        traced = jax.jit(batched).trace(factors.astype(np.float32))
        for platform in "cuda", "tpu":
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            assert "while" in text and "xla_cpu" not in text and "callback" not in text
    assert batch.converged.tolist() == [True, False, True]
    expected, above, below = (
        model(network.scaled(stiffness=1.6 + x)).pressure for x in (0, 1e-4, -1e-4)
    )
    np.testing.assert_allclose(batch.pressure[2], expected, rtol=1e-8)
    np.testing.assert_allclose(single, expected, rtol=2e-4)
    np.testing.assert_allclose(slopes[2], (above.std() - below.std()) / 2e-4, rtol=1e-4)


@pytest.mark.slow
def test_nothing_past_the_stability_limit_gets_a_wrong_answer(network, model):
    wide = je.Arteries(network, samples=50, stiffness=(2, 9))
    verdicts = set()
    for factor in np.geomspace(2, 9, 40):
        stiff = network.scaled(stiffness=factor)
        result = jax.jit(model)(stiff)
        verdicts.add(bool(result.converged))
        expected = wide(stiff).pressure if result.converged else np.nan
        np.testing.assert_allclose(result.pressure, expected, rtol=0.01)
    assert verdicts == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outlet_pressure": -1e6}, r"(collapsed|choked).* t = \d"),
        ({"stroke_volume": 5e-3}, r"'(heart|pump|side)' .*at t = 0"),
    ],
)
def test_failures_name_the_vessel_and_the_time(network, model, change, message):
    for call in model, model.transient:
        with pytest.warns(UserWarning, match=message):
            result = call(network.replace(**change))
        assert not result.converged and np.isnan(result.flow).all()


@pytest.mark.slow
def test_float32(network, model):
    result = model(jax.tree.map(np.float32, network))
    assert result.converged and result.pressure.dtype == result.t.dtype == np.float32
    np.testing.assert_allclose(result.pressure, model(network).pressure, rtol=1e-4)


def test_what_the_model_refuses(network, model):
    stack = jax.tree.map(lambda x: np.stack([x, x]), network)
    for call, message in [
        (lambda: model(je.builtin_network("aorta")), "other vessels"),
        (lambda: model(stack), "stack of networks"),
        (lambda: model(network.scaled(length={"side": -1})), "'side'.*length is -0.12"),
        (lambda: model.transient(network, 10**7), "in parts"),
        (lambda: jax.jit(je.Arteries)(network), "outside"),
        (lambda: je.Arteries(network, sites=[("left", 1.5)]), "from 0 to 1"),
        (lambda: je.Arteries(network, sites=["lift"]), "'lift'"),
        (lambda: je.Arteries(network, stiffness=2), "range"),
        (lambda: je.Arteries(network, samples=0), "samples"),
        (lambda: je.Arteries(network, refinement=1000), "The limits are"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
