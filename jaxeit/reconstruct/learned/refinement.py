"""Move a network's edges until the solver explains the voltages.

The network's logits are taken to be off by a smooth random field. That moves an edge by as much as
the network was unsure of it, and leaves alone what it was sure of. Gauss-Newton finds the field.
"""

from itertools import product

import numpy as np
import scipy.sparse as sp

from jaxeit.arrays import Floats
from jaxeit.reconstruct.learned.canvas import RASTER, Canvas
from jaxeit.reconstruct.learned.encoding import Calibration, Encoding
from jaxeit.tomography.eit import EIT, Solution
from jaxeit.tomography.phantoms import ratio_of

SPREAD, LENGTH = 1.5, 0.12  # of that field: in logits, and in radii of the body
SHARPENING = 2.0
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
        solution = self._model.solve(self._background * self.ratios(logits))
        return solution, self._reduction @ (np.asarray(solution.voltages) - self._nominal)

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
        if steps and self._canvas.is_binary:
            # Here a soft edge is only doubt, which shrinks with each pattern that the data fixed.
            logits = logits * (
                1 + SHARPENING * np.trace(np.linalg.solve(seen + noise, seen)) / len(seen)
            )
        return logits, coordinates - explained

    def _slopes(self, solution: Solution, logits: Floats) -> Floats:
        """(k, C, RASTER²) of the coordinates."""
        contrasts, slopes = self._canvas.contrasts(logits @ self._sampling.T)
        by_cell = (
            self._reduction
            @ np.asarray(solution.jacobian())
            * (2 * self._background / (1 - self._pooling @ contrasts) ** 2)
        )
        return np.stack(
            [by_cell @ ((self._pooling * each).tocsr() @ self._sampling) for each in slopes], axis=1
        )

    def _covariance(self, rows: Floats) -> Floats:
        return (self._blur @ rows.reshape(-1, RASTER, RASTER) @ self._blur).reshape(rows.shape)
