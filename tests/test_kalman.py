"""Kalman filters, against the closed form of a linear model and the peak of a curved one."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxeit as je

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"passes": 3}, 0.05),
        ({"windows": 40}, 0.05),
        ({"method": "ensemble", "members": 800}, 0.15),
    ],
)
def test_a_linear_model_gives_its_exact_posterior(options, tolerance):
    matrix = RANDOM.normal(size=(2, 15, 3))
    data = RANDOM.normal(matrix @ [-1, 0.5, 3], 0.5)
    data[0, 4] = np.nan
    rows, values = matrix[~np.isnan(data)], data[~np.isnan(data)]
    covariance = np.linalg.inv(rows.T @ rows / 0.5**2 + np.eye(3) / 4)
    mean, sd = covariance @ (values @ rows / 0.5**2 + 1 / 4), covariance.diagonal() ** 0.5
    found = je.kalman_filter(lambda x: matrix @ x, dist.Normal(np.ones(3), 2), data, 0.5, **options)
    assert (abs(found.mean - mean) < tolerance * sd).all()
    np.testing.assert_allclose(found.sd, sd, rtol=0.1)


@pytest.mark.parametrize("method", ["unscented", "ensemble"])
def test_a_curved_model_within_bounds(method):
    t, prior = np.linspace(0, 2, 60), {"size": dist.Uniform(1, 3), "rate": dist.Uniform(0.5, 2)}

    def decay(x):
        return x["size"] * jnp.exp(-x["rate"] * t)

    data = RANDOM.normal(decay({"size": 2.5, "rate": 0.8}), 0.05)
    found = je.kalman_filter(decay, prior, data, 0.05, method=method, passes=4)
    for name, best in je.map_estimate(decay, prior, data, 0.05).items():
        np.testing.assert_allclose(found.mean[name], best, rtol=0.03)
    assert "R-hat" not in repr(found)
