"""Markov chains on a problem, in the coordinates that its Laplace approximation makes white."""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeit import storage
from jaxeit.arrays import Floats, Numbers
from jaxeit.files import PathLike
from jaxeit.infer import dream, laplace
from jaxeit.infer.laplace import Gaussian
from jaxeit.infer.problem import Problem
from jaxeit.progress import progress

CHECKPOINT = "sampler checkpoint", 1
CHECKPOINT_SECONDS = 20
SEGMENT = 10  # draws in one compiled call
MOST_CLIMBS = 8
CANDIDATES = 8  # prior draws tried for each start that is needed


@dataclass(frozen=True)
class Plan:
    """All that fixes the chains, apart from the problem and how long they run. See `posterior`."""

    method: str
    chains: int
    warmup: int
    thin: int
    start: str
    moves: dream.Moves
    seed: int


class Walk(NamedTuple):
    """The chains between two draws.

    Attributes:
        sampler: a `dream.Population`, or NumPyro's state for NUTS.
        log_density: (chains,) under the true model.
    """

    frame: Gaussian
    sampler: Any
    log_density: Array
    key: Array
    drawn: Array


class Draws(NamedTuple):
    """(draws, chains, ...): latent points, and for each what the sampler reports."""

    points: Floats
    log_density: Floats
    acceptance: Floats
    diverging: Floats


def run(problem: Problem, plan: Plan, draws: int, checkpoint: PathLike | None) -> Draws:
    """The draws after the warm-up. They are the same however often the run is resumed."""
    identity = {"plan": dataclasses.asdict(plan), "has_stand_in": problem.stand_in is not None}
    resumes = checkpoint is not None and Path(checkpoint).exists()
    frame, positions, archive = _blank_starts(problem, plan) if resumes else _starts(problem, plan)
    walk, parts = _begin(problem, plan, frame, positions, archive), list[Draws]()
    if checkpoint is not None:
        probes = np.random.default_rng(0).normal(0, 0.5, (CANDIDATES * plan.chains, problem.size))
        signature = np.asarray(_densities(problem, probes))
    if checkpoint is not None and resumes:
        details, arrays = storage.fetch(checkpoint, *CHECKPOINT)
        if details != identity or not np.allclose(arrays["signature"], signature, rtol=1e-7):
            raise ValueError(
                f"{checkpoint} is from a run with another model, prior, data or settings. Only "
                "`draws` may change. Delete it, or choose another name."
            )
        walk, parts = (
            storage.with_leaves(walk, arrays),
            [Draws(*(arrays[f"draws/{x}"] for x in Draws._fields))],
        )

    def joined() -> Draws:
        return Draws(*map(np.concatenate, zip(*parts, strict=True)))

    saved, counts = time.monotonic(), range(int(walk.drawn), plan.warmup + draws, SEGMENT)
    for count in progress(counts, "Sampling"):
        walk, part = _advance(problem, plan, walk)
        parts.append(Draws(*(np.asarray(x)[max(plan.warmup - count, 0) :] for x in part)))
        if checkpoint is not None and (
            count == counts[-1] or time.monotonic() > saved + CHECKPOINT_SECONDS
        ):
            arrays = storage.named_leaves(walk) | storage.named_leaves({"draws": joined()})
            storage.store(checkpoint, *CHECKPOINT, identity, arrays | {"signature": signature})
            saved = time.monotonic()
    return Draws(*(each[:draws] for each in joined()))


def prior_points(problem: Problem, count: int, random: np.random.Generator) -> Floats:
    """(count, size) draws from the prior at which the model is finite."""
    found = np.empty((0, problem.size))
    for _ in range(50):
        points = random.normal(size=(CANDIDATES * count, problem.size))
        found = np.r_[found, points[np.isfinite(_densities(problem, points))]]
        if len(found) >= count:
            return found[:count]
    # Compiled code answers bad input with NaN. Called alone, a model may name the cause.
    problem.misfits(points[0, : problem.parameters.size])
    raise ValueError("The model is NaN for nearly all the parameters that the prior allows.")


@eqx.filter_jit
def _densities(problem: Problem, points: Numbers) -> Numbers:
    return lax.map(problem.log_density, points)


def _archive_rows(problem: Problem) -> int:
    return max(100, dream.ROWS_PER_DIMENSION * problem.size)


def _starts(problem: Problem, plan: Plan) -> tuple[Gaussian, Floats, Floats]:
    """The frame, and in it the chains' positions and the first archive."""
    random, rows = np.random.default_rng(plan.seed), _archive_rows(problem)
    starts, archive = (
        prior_points(problem, plan.chains, random),
        random.normal(size=(rows, problem.size)),
    )
    if plan.start == "prior":
        return Gaussian.standard(problem.size), starts, archive
    # Each chain starts near a peak that was climbed from its own draw. Several peaks then show in
    # R-hat, and their differences are in the archive.
    found = laplace.peaks(problem, starts[:MOST_CLIMBS])

    def near_peaks(count: int) -> Floats:
        normals = random.normal(size=(count, problem.size))
        points = np.array([each.colour(normals) for each in found])
        return points[np.arange(count) % len(found), np.arange(count)]

    points = near_peaks(CANDIDATES * plan.chains)
    is_finite = np.isfinite(_densities(problem, points)).reshape(CANDIDATES, -1)
    picked = points.reshape(CANDIDATES, plan.chains, -1)[
        is_finite.argmax(axis=0), np.arange(plan.chains)
    ]
    positions = np.where(is_finite.any(axis=0)[:, None], picked, found[0].centre)
    archive = np.r_[archive[: rows // 2], near_peaks(2 * rows)]
    return found[0], np.asarray(found[0].whiten(positions)), np.asarray(found[0].whiten(archive))


def _blank_starts(problem: Problem, plan: Plan) -> tuple[Gaussian, Floats, Floats]:
    """Of the right shapes, for a checkpoint to fill."""
    frame = Gaussian.standard(problem.size)
    if plan.start != "prior":
        rank = min(problem.parameters.size, len(problem.data))
        frame = frame._replace(directions=jnp.zeros((rank, problem.size)), shrink=jnp.zeros(rank))
    return frame, np.zeros((plan.chains, problem.size)), np.zeros((3, problem.size))


def _nuts(
    plan: Plan, log_density: dream.LogDensity, positions: Array, key: Array
) -> tuple[Any, Any]:
    """NumPyro's first state and its step, which works only after that was made."""
    from numpyro.infer.hmc import hmc

    begin, step = hmc(lambda point: -log_density(point), algo="NUTS")
    keys = jax.random.split(key, plan.chains)
    return jax.vmap(lambda x, k: begin(x, plan.warmup, step_size=0.5, rng_key=k))(
        positions, keys
    ), jax.vmap(step)


@eqx.filter_jit
def _begin(
    problem: Problem, plan: Plan, frame: Gaussian, positions: Numbers, archive: Numbers
) -> Walk:
    def guide(point: Array) -> Array:
        return problem.log_density(frame.colour(point), problem.stand_in)

    key, other = jax.random.split(jax.random.PRNGKey(plan.seed))
    if plan.method == "nuts":
        sampler = _nuts(plan, guide, positions, other)[0]
        densities = -sampler.potential_energy
    else:
        capacity = dream.usual_capacity(problem.size, plan.chains)
        sampler = dream.populate(plan.moves, guide, positions, archive, capacity)
        densities = sampler.log_density
    if problem.stand_in is not None:
        densities = jax.vmap(problem.log_density)(frame.colour(positions))
    return Walk(frame, sampler, densities, key, jnp.array(0, int))


@eqx.filter_jit
def _advance(problem: Problem, plan: Plan, walk: Walk) -> tuple[Walk, Draws]:
    is_nuts, frame = plan.method == "nuts", walk.frame
    moved = ("z", "potential_energy", "z_grad") if is_nuts else ("positions", "log_density")

    def guide(point: Array) -> Array:
        return problem.log_density(frame.colour(point), problem.stand_in)

    def guide_density(sampler: Any) -> Array:
        return -sampler.potential_energy if is_nuts else sampler.log_density

    def draw(walk: Walk, _: None) -> tuple[Walk, Draws]:
        key, verdict, steps = jax.random.split(walk.key, 3)
        is_warming = walk.drawn < plan.warmup

        def step(sampler: Any, key: Array) -> tuple[Any, Any]:
            if is_nuts:
                sampler = _nuts(plan, guide, sampler.z, key)[1](sampler)
                return sampler, (sampler.accept_prob, sampler.diverging)
            sampler = dream.move(plan.moves, guide, sampler, key, is_warming)
            return sampler, (1.0 * sampler.accepted, jnp.zeros(plan.chains, bool))

        keys = jax.random.split(steps, plan.thin)
        sampler, (accepted, diverged) = lax.scan(step, walk.sampler, keys)
        density, acceptance = guide_density(sampler), accepted.mean(axis=0)
        if problem.stand_in is not None:
            # Delayed acceptance: the steps are reversible for the stand-in, so together they are
            # one proposal, and the true model corrects it.
            exact = jax.vmap(problem.log_density)(frame.colour(getattr(sampler, moved[0])))
            ratio = exact - density - (walk.log_density - guide_density(walk.sampler))
            stays = jnp.log(jax.random.uniform(verdict, (plan.chains,))) < ratio
            choose = jax.vmap(jnp.where)
            kept = {x: choose(stays, getattr(sampler, x), getattr(walk.sampler, x)) for x in moved}
            sampler, density = sampler._replace(**kept), choose(stays, exact, walk.log_density)
            acceptance = 1.0 * stays
        if not is_nuts:
            sampler = dream.remember(sampler, True, is_warming)
        points: Any = (
            frame.colour(getattr(sampler, moved[0])),
            density,
            acceptance,
            diverged.any(axis=0),
        )
        return Walk(frame, sampler, density, key, walk.drawn + 1), Draws(*points)

    return lax.scan(draw, walk, length=SEGMENT)
