"""Move a network's edges until the solver explains the voltages.

The network's logits are taken to be off by a smooth random field. That moves an edge by as much as
the network was unsure of it, and leaves alone what it was sure of. Gauss-Newton finds the field.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import scipy.sparse as sp

from jaxeit.arrays import Floats
from jaxeit.reconstruct.learned.canvas import RASTER, Canvas
from jaxeit.reconstruct.learned.circles import fit_circles
from jaxeit.reconstruct.learned.encoding import Calibration, Encoding
from jaxeit.tomography.eit import EIT, Solution
from jaxeit.tomography.phantoms import ratio_of

SPREAD, LENGTH = 1.5, 0.12  # of that field: in logits, and in radii of the body
STEPS = 4


class Refiner:
    """Joins logits (C, RASTER²) to a rig's coordinates, through its model at the `background`."""

    def __init__(
        self,
        model: EIT,
        background: float,
        calibration: Calibration,
        encoding: Encoding,
        canvas: Canvas,
    ) -> None:
        self._model, self._background, self._canvas = model, background, canvas
        self._nominal, self._reduction = calibration.nominal, encoding.basis.T * calibration.weights
        # A cell takes the mean contrast over the centres of its nine similar parts.
        thirds = [
            each
            for each in product(range(1, 8), repeat=3)
            if sum(each) == 9 and len({x % 3 for x in each}) == 1
        ]
        points = np.array(thirds) / 9 @ model.mesh.corners
        self._sampling = canvas.sampling(points.reshape(-1, 2))
        self._pooling = sp.kron(
            sp.eye_array(len(points)), np.full((1, len(thirds)), 1 / len(thirds)), "csr"
        )
        steps = np.arange(RASTER) * 2 / RASTER / LENGTH
        self._blur = SPREAD * np.exp(-((steps[:, None] - steps) ** 2) / 2)

    def ratios(self, logits: Floats) -> Floats:
        """(E,) each cell's conductivity over the background's."""
        return ratio_of(self._pooling @ self._canvas.contrasts(logits @ self._sampling.T)[0])

    def explain(self, logits: Floats) -> tuple[Solution, Floats]:
        """The fields, and (k,) the coordinates that this image would give."""
        return self._solve(self.ratios(logits))

    def refine(
        self, first: Floats, coordinates: Floats, errors: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        """The logits, and what they leave of the coordinates; `errors` is their covariance."""
        logits, pull = first, np.zeros_like(first)  # the field is the prior's covariance times pull
        solution, explained = self.explain(logits)

        def cost(logits: Floats, pull: Floats, explained: Floats) -> float:
            left = coordinates - explained
            return float(left @ np.linalg.solve(errors, left) + np.vdot(pull, logits - first))

        for _ in range(steps):
            slopes = self._slopes(solution, logits)
            spread = self._covariance(slopes)
            flat, left = slopes.reshape(len(slopes), -1), coordinates - explained
            # Far from the fit, the linearisation errs by a share of what is left.
            noise = errors * max(1, 0.1 * left @ np.linalg.solve(errors, left) / len(left))
            seen = flat @ spread.reshape(flat.shape).T
            weights = np.linalg.solve(seen + noise, left + flat @ (logits - first).ravel())
            target = first + np.tensordot(weights, spread, 1), np.tensordot(weights, slopes, 1)
            for length in 1, 0.4:
                trial = logits + length * (target[0] - logits), pull + length * (target[1] - pull)
                found = self.explain(trial[0])
                if cost(*trial, found[1]) < cost(logits, pull, explained):
                    (logits, pull), (solution, explained) = trial, found
                    break
            else:
                break
        return logits, coordinates - explained

    def as_circles(
        self, logits: Floats, left: Floats, coordinates: Floats, errors: Floats
    ) -> tuple[Floats, Floats]:
        """The result of `refine`, as circles if they explain the voltages about as well."""
        whiten, best = np.linalg.inv(np.linalg.cholesky(errors)), [left]

        def misfits(ratios: Floats) -> tuple[Floats, Callable[[], Floats]]:
            solution, explained = self._solve(ratios)
            best.append(coordinates - explained)
            return -whiten @ best[-1], lambda: whiten @ self._by_ratio(solution)

        circles = fit_circles(logits, self._canvas, self._model.mesh, misfits)
        costs = [((whiten @ each) ** 2).sum() for each in best]
        if circles is None or min(costs[1:]) > 3 * (costs[0] + len(left)):
            return logits, left
        return circles, best[1 + int(np.argmin(costs[1:]))]

    def _solve(self, ratios: Floats) -> tuple[Solution, Floats]:
        solution = self._model.solve(self._background * ratios)
        return solution, self._reduction @ (np.asarray(solution.voltages) - self._nominal)

    def _by_ratio(self, solution: Solution) -> Floats:
        """(k, E) slopes of the coordinates."""
        return self._background * self._reduction @ np.asarray(solution.jacobian())

    def _slopes(self, solution: Solution, logits: Floats) -> Floats:
        """(k, C, RASTER²) of the coordinates."""
        contrasts, slopes = self._canvas.contrasts(logits @ self._sampling.T)
        by_cell = self._by_ratio(solution) * (2 / (1 - self._pooling @ contrasts) ** 2)
        return np.stack(
            [by_cell @ ((self._pooling * each).tocsr() @ self._sampling) for each in slopes], axis=1
        )

    def _covariance(self, rows: Floats) -> Floats:
        return (self._blur @ rows.reshape(-1, RASTER, RASTER) @ self._blur).reshape(rows.shape)
