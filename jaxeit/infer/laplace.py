"""The Gaussian that matches a posterior at its peak, with the Gauss-Newton Hessian.

The prior is white in the latent coordinates, so the data change it in at most as many directions as
there are data. No matrix has the unknowns along both sides, unless they are the fewer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeit.arrays import Floats, Numbers
from jaxeit.infer.layout import value_and_jacobian
from jaxeit.infer.optimisers import levenberg_marquardt, slope_and_curvature
from jaxeit.infer.problem import Problem
from jaxeit.model import compiled_for_arrays

NOISE_ROUNDS = 5
NOISE_GRID = np.linspace(-6, 6, 6001)  # of the level's coordinate
NEGLIGIBLE = 15.0  # a peak whose mass is this far below the best, in logarithms, is dropped


class Gaussian(NamedTuple):
    """`colour` maps standard normal points to it.

    Attributes:
        directions: (k, size) orthonormal; `shrink` (k,) is what the data leave along them, less 1.
        log_mass: of the posterior around this peak, up to a constant.
    """

    centre: Array
    scale: Array
    directions: Array
    shrink: Array
    log_mass: Array
    converged: Array

    @staticmethod
    def standard(size: int) -> "Gaussian":
        none = jnp.zeros(0)
        return Gaussian(
            jnp.zeros(size),
            jnp.ones(size),
            none.reshape(0, size),
            none,
            none.sum(),
            jnp.array(True),
        )

    def colour(self, white: Numbers) -> Numbers:
        along = (white @ self.directions.T * self.shrink) @ self.directions
        return self.centre + self.scale * (white + along)

    def whiten(self, points: Numbers) -> Numbers:
        scaled = (points - self.centre) / self.scale
        return scaled + (scaled @ self.directions.T * (1 / (1 + self.shrink) - 1)) @ self.directions


@compiled_for_arrays
def peak(problem: Problem, start: Numbers, of_values: Numbers) -> Gaussian:
    """From a start, climb the density of the coordinates, or else that `of_values`.

    An unknown noise level is set by its evidence between climbs. Its joint peak with the
    parameters would lie far too low, since they can fit the noise.
    """
    latent, count = problem.parameters, problem.parameters.size

    def penalty(point: Array) -> Array:
        return -jnp.where(of_values, latent.log_prior(point), latent.log_density(point))

    def climb(_: int, carry: tuple[Array, Gaussian]) -> tuple[Array, Gaussian]:
        level, reach = problem.noise_level(carry[0]), latent.reach()
        found = levenberg_marquardt(
            lambda point: problem.misfits(point) / level,
            carry[0][:count],
            (-reach, reach),
            penalty=penalty,
            tolerance=1e-9,
        )
        gaussian = _gaussian(problem, found.point, found.converged)
        return gaussian.centre, gaussian

    if problem.level is None:
        return climb(0, (start, Gaussian.standard(0)))[1]
    shapes = jax.eval_shape(climb, 0, (start, Gaussian.standard(0)))[1]
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return lax.fori_loop(0, NOISE_ROUNDS, climb, (start, blank))[1]


def peaks(problem: Problem, starts: Floats) -> list[Gaussian]:
    """Those reached from the starts that hold any of the posterior, the greatest first."""
    found = [jax.device_get(peak(problem, start, np.array(False))) for start in starts]
    found = sorted((x for x in found if np.isfinite(x.log_mass)), key=lambda x: -x.log_mass)
    if not found:
        raise ValueError(
            "The model's derivatives are NaN at every start. If it has none, sample with "
            "method='dream' and start='prior'."
        )
    return [each for each in found if each.log_mass > found[0].log_mass - NEGLIGIBLE]


def _gaussian(problem: Problem, point: Array, converged: Array) -> Gaussian:
    misfits, jacobian = value_and_jacobian(problem.misfits, point)
    slope, curvature = slope_and_curvature(lambda x: -problem.parameters.log_density(x), point)
    scale = lax.rsqrt(curvature.clip(1e-2))
    modes, gains, directions = jnp.linalg.svd(jacobian * scale, full_matrices=False)
    centre, level = point, jnp.ones(())
    if problem.level is not None:
        # What the linearised model leaves of the data at the centre of the prior.
        left = jacobian @ (slope * scale**2) - misfits
        mean, spread = _noise_coordinate(problem, modes.T @ left, left @ left, gains)
        centre, scale = jnp.append(point, mean), jnp.append(scale, spread)
        level, directions = problem.noise_level(centre), jnp.pad(directions, ((0, 0), (0, 1)))
    kept = lax.rsqrt(1 + (gains / level) ** 2)
    log_mass = problem.log_density(centre) + jnp.log(kept).sum() + jnp.log(scale).sum()
    return Gaussian(centre, scale, directions, kept - 1, log_mass, converged)


def _noise_coordinate(
    problem: Problem, along: Array, energy: Array, gains: Array
) -> tuple[Array, Array]:
    """Its mean and deviation, with the parameters integrated out of the linearised model."""
    assert problem.level is not None
    rest, others = (energy - along @ along).clip(0), (problem.weights > 0).sum() - len(gains)

    def log_evidence(log_prior: Array, level: Array) -> Array:
        variances = gains**2 + level**2
        fit = (along**2 / variances + jnp.log(variances)).sum() + rest / level**2
        return log_prior - fit / 2 - others * jnp.log(level)

    points = jnp.asarray(NOISE_GRID)[:, None]
    logs = jax.vmap(log_evidence)(
        jax.vmap(problem.level.log_density)(points), jax.vmap(problem.noise_level)(points)
    )
    shares = jax.nn.softmax(jnp.where(jnp.isnan(logs), -jnp.inf, logs))
    mean = shares @ NOISE_GRID
    return mean, jnp.sqrt(shares @ (NOISE_GRID - mean) ** 2 + 1e-6)
