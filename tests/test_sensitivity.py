"""Sensitivity, against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxeit as je

TIMES = np.linspace(0, 1, 20)


def test_local_sensitivity_of_a_power_law_is_its_exponents():
    found = je.local_sensitivity(lambda x: x["b"] ** 2 / x["a"], {"b": 3.0, "a": 2.0})
    np.testing.assert_allclose(found, [[2 * 4.5, -4.5]])


def test_the_cramer_rao_bound_of_a_line_is_the_error_of_least_squares():
    design = np.c_[np.ones(20), TIMES]
    found = je.identifiability(lambda x: design @ x, np.array([0.0, 500]), 0.1)
    np.testing.assert_allclose(
        found.cramer_rao**2, 0.01 * np.diag(np.linalg.inv(design.T @ design))
    )
    np.testing.assert_allclose(
        je.fisher_information(lambda x: design @ x, np.ones(2), 0.1), design.T @ design / 0.01
    )


def test_a_product_hides_its_factors():
    found = je.identifiability(lambda x: x[0] * x[1] * TIMES + x[2], np.array([2.0, 3, 1]), 0.1)
    assert found.rank == 2
    assert np.isinf(found.cramer_rao).tolist() == [True, True, False]
    np.testing.assert_allclose(abs(found.directions[-1]), [0.5**0.5, 0.5**0.5, 0], atol=1e-9)


def test_sobol_indices_of_the_ishigami_function():
    def ishigami(x):
        return jnp.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * jnp.sin(x[1]) ** 2

    found = je.sobol_indices(ishigami, dist.Uniform(-np.pi, np.pi).expand([3]), 4096)
    np.testing.assert_allclose(found.first, [0.3139, 0.4424, 0], atol=0.015)
    np.testing.assert_allclose(found.total, [0.5576, 0.4424, 0.2437], atol=0.015)
    assert je.sobol_indices(jnp.square, dist.Uniform(0, 1), 256).total == pytest.approx(
        [1], abs=0.05
    )
    with pytest.raises(ValueError, match="independent"):
        je.sobol_indices(ishigami, dist.MultivariateNormal(np.zeros(3), np.eye(3) + 1))
    with pytest.raises(ValueError, match="NaN in"):
        je.sobol_indices(jnp.log, dist.Normal(), 64)


def test_protocols_rank_by_the_information_of_a_gaussian_channel():
    models = {"same twice": lambda x: x[np.array([0, 0])], "each once": lambda x: x}
    ranking = je.rank_protocols(models, dist.Normal(0, 3).expand([2]), 1.0)
    assert list(ranking) == ["each once", "same twice"]
    assert list(ranking.values()) == pytest.approx([np.log2(10), np.log2(19) / 2])
