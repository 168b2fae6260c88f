"""Derivatives of the arterial model's derivatives, against finite differences of the first."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeit as je

pytestmark = pytest.mark.slow
FACTORS = np.array([1.02, 0.97])


def tube(wall_viscosity):
    """Its pressure, from factors for the stiffness and the resistance."""
    ends = {"inlet": je.HalfSine(1e-5), "outlet": je.Windkessel(2e8, 1e9, 4e-10)}
    wall = {"radius": 4e-3, "modulus": 7e5, "wall_viscosity": wall_viscosity}
    network = je.build_network([je.Vessel("a", 0, 1, length=0.3, **wall, **ends)])
    model = je.Arteries(network, samples=10, accuracy=0.03, tolerance=1e-11)

    def run(factors, beats=None):
        varied = network.scaled(stiffness=factors[0], resistance=factors[1])
        return (model.transient(varied, beats) if beats else model(varied)).pressure[0] / 1e3

    return run


def differences(function):
    steps = 1e-5 * np.eye(2)
    return np.array([function(FACTORS + x) - function(FACTORS - x) for x in steps]) / 2e-5


@pytest.mark.parametrize(("wall_viscosity", "beats"), [(1e3, None), (0, 2)])
def test_the_gradient_of_a_fisher_matrix(wall_viscosity, beats):
    pressure = tube(wall_viscosity)

    @jax.jit
    @jax.value_and_grad
    def information(factors):
        jacobian = jax.jacfwd(pressure)(factors, beats)
        return jnp.linalg.slogdet(jacobian.T @ jacobian)[1]

    expected = differences(lambda factors: information(factors)[0])
    np.testing.assert_allclose(information(FACTORS)[1], expected, rtol=1e-5)


def test_reverse_mode_twice():
    pressure = tube(0)

    @jax.jit
    @jax.value_and_grad
    def steepness(factors):
        return (jax.grad(lambda x: pressure(x).std())(factors) ** 2).sum()

    expected = differences(lambda factors: steepness(factors)[0])
    np.testing.assert_allclose(steepness(FACTORS)[1], expected, rtol=1e-5)
