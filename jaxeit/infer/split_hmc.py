"""Hamiltonian Monte Carlo that follows a standard normal exactly, and is kicked by the rest.

After Shahbaba et al. 2014 and Casas et al. 2022. Only a target's departure from that normal limits
the step, so a nearly Gaussian posterior takes one or two gradients for an independent draw, in any
number of dimensions. All chains share the step and the path's length, so none waits for another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

ACCEPTANCE = 0.9  # the aim of the warm-up
MOST_STEPS = 256  # in a quarter turn
DIVERGENT = 1000.0  # an error in energy


class Particles(NamedTuple):
    """(chains, ...) and the step, in radians, which `tunings` moves have tuned."""

    positions: Array
    log_density: Array
    gradient: Array
    step: Array
    tunings: Array


def begin(log_density: Callable[[Array], Array], positions: Array) -> Particles:
    densities, gradient = jax.vmap(jax.value_and_grad(log_density))(positions)
    return Particles(positions, densities, gradient, *jnp.array([0.5, 0], positions.dtype))


def move(
    log_density: Callable[[Array], Array], before: Particles, key: Array, is_warming: Array
) -> tuple[Particles, Array, Array]:
    """About a quarter turn; and for each chain, its probability and whether it diverged."""
    dtype, keys = before.positions.dtype, jax.random.split(key)
    first = jax.random.normal(keys[0], before.positions.shape, dtype)
    random = jax.random.uniform(keys[1], (1 + len(first),), dtype)
    angle = np.pi * (0.25 + 0.5 * random[0])
    count = jnp.ceil(angle / before.step)
    step = angle / count

    def energy(state: Particles, momenta: Array) -> Array:
        return (momenta**2).sum(axis=1) / 2 - state.log_density

    def leap(_: Array, carry: tuple[Particles, Array, Array]) -> tuple[Particles, Array, Array]:
        state, momenta, error = carry
        momenta += step / 2 * (state.gradient + state.positions)
        positions = jnp.cos(step) * state.positions + jnp.sin(step) * momenta
        momenta = jnp.cos(step) * momenta - jnp.sin(step) * state.positions
        state = begin(log_density, positions)
        momenta += step / 2 * (state.gradient + positions)
        change = energy(state, momenta) - energy(before, first)
        return state, momenta, jnp.where(jnp.isfinite(change), change, error)

    start = before, first, jnp.zeros(len(first), dtype)
    after, momenta, error = lax.fori_loop(0, count.astype(int), leap, start)
    # No step is short enough to avoid a region where the model is NaN, so such a path tunes the
    # step by its error up to there.
    is_finite, kept = jnp.isfinite(energy(after, momenta)), jnp.exp(-error.clip(0))
    rate = is_warming * 2 * (5 + before.tunings) ** -0.7
    tuned = (before.step * jnp.exp(rate * (kept.mean() - ACCEPTANCE))).astype(dtype)
    probability = jnp.where(is_finite, kept, 0)
    choose: Any = partial(jax.vmap(jnp.where), random[1:] < probability)
    moved = Particles(
        positions=choose(after.positions, before.positions),
        log_density=choose(after.log_density, before.log_density),
        gradient=choose(after.gradient, before.gradient),
        step=tuned.clip(np.pi / 2 / MOST_STEPS, 0.75 * np.pi),
        tunings=before.tunings + is_warming,
    )
    return moved, probability, ~is_finite | (error > DIVERGENT)
