"""DREAM(ZS), after ter Braak and Vrugt 2008 and Laloy and Vrugt 2012, as pure steps.

Chains jump by differences between rows of an archive of past states. They never read each other, so
a generation is one batch, and with the archive fixed each chain is reversible by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

LogDensity = Callable[[Array], Array]

ROWS_PER_DIMENSION = 10  # the fewest in the archive
#: Proposals read the newer half of the archive, which has forgotten the start. This share reads
#: all of it, and so can still reach a mode that was left long ago.
WHOLE_ARCHIVE = 0.1
NUDGE = 1e-5  # of the archive's spread
CROSSOVER_FLOOR = 0.1  # of the probabilities, shared out evenly


@dataclass(frozen=True)
class Moves:
    """The mix of moves in DREAM(ZS).

    Attributes:
        pairs: the most pairs of archive rows that one jump adds up.
        crossovers: how many shares of the coordinates a jump may move: 3 gives 1/3, 2/3 and all.
        snooker: the probability of a move along the line to an archive row.
        unit_jump: the probability that any other move is one whole difference, as between modes.
        tries: proposals for each move. More than one costs `2 tries - 1` evaluations, and pays
            only where a larger batch is nearly free, as on a GPU.
    """

    pairs: int = 1
    crossovers: int = 3
    snooker: float = 0.1
    unit_jump: float = 0.2
    tries: int = 1

    def __post_init__(self) -> None:
        counts, shares = (self.pairs, self.crossovers, self.tries), (self.snooker, self.unit_jump)
        if any(x < 1 or x % 1 for x in counts) or not all(0 <= x <= 1 for x in shares):
            raise ValueError(f"Counts start at 1, and probabilities lie from 0 to 1: {self}.")


class Population(NamedTuple):
    """The chains, and what they have learned.

    Attributes:
        archive: (capacity, d) a ring, into which `rows` have been written so far.
        variance: (d,) of the archive, by which jumps are compared.
        distance, uses: (crossovers,) the squared distance jumped under each, and how often.
        accepted: (chains,) in the last generation.
    """

    positions: Array
    log_density: Array
    archive: Array
    rows: Array
    variance: Array
    distance: Array
    uses: Array
    accepted: Array

    @property
    def crossover_probabilities(self) -> Array:
        rates = self.distance / self.uses
        return (1 - CROSSOVER_FLOOR) * rates / rates.sum() + CROSSOVER_FLOOR / len(rates)


class _Choice(NamedTuple):
    """What all the tries of one chain share in a generation."""

    is_snooker: Array
    is_unit: Array
    crossover: Array
    window: Array
    anchor: Array


def usual_capacity(dimensions: int, chains: int) -> int:
    return max(100_000 // dimensions, 100 * dimensions, 20 * chains)


def populate(
    moves: Moves, log_density: LogDensity, positions: Array, archive: Array, capacity: int
) -> Population:
    """Start (chains, d) positions, with (rows, d) for the archive, oldest first."""
    if not 3 <= len(archive) <= capacity or len(positions) > capacity:
        raise ValueError(f"The archive holds {capacity} rows, but starts with {len(archive)}.")
    ones = jnp.ones(moves.crossovers, positions.dtype)
    return Population(
        positions=positions,
        log_density=_evaluate(log_density, positions),
        archive=jnp.pad(archive, ((0, capacity - len(archive)), (0, 0))),
        rows=jnp.array(len(archive), int),
        variance=archive[len(archive) // 2 :].var(axis=0) + jnp.finfo(archive.dtype).tiny ** 0.5,
        distance=0.1 * ones,
        uses=10 * ones,
        accepted=jnp.zeros(len(positions), bool),
    )


def move(
    moves: Moves, log_density: LogDensity, before: Population, key: Array, is_warming: Array
) -> Population:
    """One generation. It leaves the archive alone, and adapts the crossover only when warming."""
    (chains, size), tries, dtype = before.positions.shape, moves.tries, before.positions.dtype
    # One call for all the random numbers is several times faster than one for each purpose.
    width = 2 + 2 * moves.pairs + size
    random = jax.random.uniform(key, (chains, 7 + (2 * tries - 1) * width), dtype)
    shared, own = random[:, :7].T, random[:, 7:].reshape(chains, -1, width)

    filled = jnp.minimum(before.rows, len(before.archive))
    newer = jnp.minimum(
        filled, jnp.maximum(filled // jnp.where(is_warming, 4, 2), ROWS_PER_DIMENSION * size)
    )
    window = jnp.where(shared[0] < WHOLE_ARCHIVE, filled, newer)
    choice = _Choice(
        is_snooker=shared[1] < moves.snooker,
        is_unit=shared[2] < moves.unit_jump,
        crossover=(shared[3, :, None] > jnp.cumsum(before.crossover_probabilities)[:-1]).sum(
            axis=1
        ),
        window=window,
        anchor=_row(before, (shared[4] * window).astype(int)),
    )

    def attempt(origins: Array, random: Array) -> tuple[Array, Array, Array]:
        """(chains, tries) points, their log densities, and their log weights."""
        propose = jax.vmap(lambda *each: _propose(moves, before, *each), (None, None, 0))
        points = jax.vmap(propose)(choice, origins, random)
        densities = _evaluate(log_density, points.reshape(-1, size)).reshape(chains, -1)
        return points, densities, _weights(choice, points, densities)

    points, densities, weights = attempt(before.positions, own[:, :tries])
    picked = (shared[5, :, None] > jnp.cumsum(jax.nn.softmax(weights), axis=1)[:, :-1]).sum(axis=1)
    point, density = points[jnp.arange(chains), picked], densities[jnp.arange(chains), picked]
    against = _weights(choice, before.positions[:, None], before.log_density[:, None])
    if tries > 1:
        against = jnp.hstack([against, attempt(point, own[:, tries:])[2]])
    accepted = jnp.log(shared[6]) < logsumexp(weights, axis=1) - logsumexp(against, axis=1)
    positions = jnp.where(accepted[:, None], point, before.positions)

    counted = (choice.crossover[:, None] == jnp.arange(moves.crossovers)) & is_warming
    counted &= ~(choice.is_snooker | choice.is_unit)[:, None]
    jumped = ((positions - before.positions) ** 2 / before.variance).sum(axis=1, keepdims=True)
    return before._replace(
        positions=positions,
        log_density=jnp.where(accepted, density, before.log_density),
        distance=before.distance + (counted * jumped).sum(axis=0),
        uses=before.uses + counted.sum(axis=0),
        accepted=accepted,
    )


def remember(population: Population, is_due: Array | bool, is_warming: Array) -> Population:
    """Add the chains to the archive. After the warm-up, a full one stays as it is."""
    positions, archive, rows = population.positions, population.archive, population.rows
    is_due &= is_warming | (rows + len(positions) <= len(archive))
    places = jnp.where(is_due, (rows + jnp.arange(len(positions))) % len(archive), len(archive))
    # Reading only the new archive lets XLA write it in place.
    after = population._replace(
        archive=archive.at[places].set(positions, mode="drop"), rows=rows + is_due * len(positions)
    )
    ages = jnp.arange(1, 9) * jnp.minimum(rows, len(archive)) // 32
    spread = ((_row(after, ages) - positions.mean(axis=0)) ** 2).mean(axis=0)
    rate = (0.05 * (is_due & is_warming)).astype(spread.dtype)
    return after._replace(variance=after.variance + rate * (spread - after.variance))


def _row(population: Population, age: Array) -> Array:
    return population.archive[(population.rows - 1 - age) % len(population.archive)]


def _propose(
    moves: Moves, population: Population, choice: _Choice, origin: Array, random: Array
) -> Array:
    """One try of one chain. Its distribution is symmetric, in space or along the snooker's line."""
    firsts, seconds = random[2 : 2 + 2 * moves.pairs].reshape(2, -1)
    inclusion = random[2 + 2 * moves.pairs :]
    jitter = inclusion * 1024 % 1  # its later digits
    first = (firsts * choice.window).astype(int)
    second = (first + 1 + (seconds * (choice.window - 1)).astype(int)) % choice.window
    differences = _row(population, first) - _row(population, second)

    pairs = 1 + (random[0] * moves.pairs).astype(int)
    included = inclusion <= jnp.maximum((choice.crossover + 1) / moves.crossovers, inclusion.min())
    summed = (differences * (jnp.arange(moves.pairs) < pairs)[:, None]).sum(axis=0)
    scaled = included * summed * 2.38 * lax.rsqrt(2.0 * pairs * included.sum()).astype(origin.dtype)
    # The nudge frees chains whose archive has collapsed. Like the jump, it flips with the rows.
    nudge = NUDGE * jnp.sign(first - second)[0] * (jitter - 0.5) * jnp.sqrt(population.variance)
    parallel = (0.95 + 0.1 * jitter) * jnp.where(choice.is_unit, differences[0], scaled) + nudge

    line = origin - choice.anchor
    snooker = (1.2 + random[1]) * (differences[0] * line).sum() / (line * line).sum() * line
    return origin + jnp.where(choice.is_snooker, snooker, parallel)


def _weights(choice: _Choice, points: Array, densities: Array) -> Array:
    """Along the snooker's line, the density gains the distance from the anchor to the power d - 1.

    A chain that sits on its anchor has no line. Its weight is NaN, which refuses the move.
    """
    squares = ((points - choice.anchor[:, None]) ** 2).sum(axis=-1)
    volume = (points.shape[-1] - 1) / 2 * jnp.log(jnp.where(squares > 0, squares, jnp.nan))
    return densities + jnp.where(choice.is_snooker[:, None], volume, 0)


def _evaluate(log_density: LogDensity, points: Array) -> Array:
    densities = jax.vmap(log_density)(points).astype(points.dtype)
    return jnp.where(jnp.isfinite(densities), densities, -jnp.inf)
