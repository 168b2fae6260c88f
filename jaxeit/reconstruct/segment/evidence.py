"""What one frame says about the transfers, once noise, drift and missing values are allowed for."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxeit.arrays import Floats
from jaxeit.reconstruct.noise import Nuisance
from jaxeit.reconstruct.segment.calibration import LEVEL, Calibration
from jaxeit.tomography.recording import electrodes_used

FAINTEST = 0.1  # the least ratio of signal to noise of a direction that is kept
ROUNDS, WIDENING = 3, 3.0  # of the fit that finds the noise; of its prior, for objects at the wall
LEAST_NOISE = 1e-4  # of the reference's RMS


class Sight(NamedTuple):
    """A frame shows `gains * (directions @ a)` plus white noise of size 1, where the transfers are
    `prior @ a`. `directions` (k, K) is orthonormal."""

    directions: Floats
    gains: Floats

    def estimate(self, readings: Floats) -> Floats:
        """(..., K) the mean of `a`, if it is white, given readings (..., k)."""
        return readings * (self.gains / (1 + self.gains**2)) @ self.directions


class Evidence(NamedTuple):
    """Attributes:
    readings: (k,) through the `sight`.
    level: the background's conductivity over the reference's.
    impossible: the share of the change that neither objects nor drift can cause.
    """

    sight: Sight
    readings: Floats
    level: float
    impossible: float


class Examiner:
    """Turns a calibrated rig's frames into evidence. `prior` (K, K) is a root of the transfers'
    covariance over the phantoms."""

    def __init__(self, calibration: Calibration, prior: Floats) -> None:
        self.calibration, self._prior = calibration, prior.astype(float)
        self._effects = calibration.change(1e-3 * self._prior.T).T / 1e-3
        protocol = calibration.rigs.model.protocol
        self._probes = protocol.pairs[:, 1]
        self.is_driven = (abs(protocol.currents).T @ abs(protocol.probes))[*protocol.pairs.T] > 0
        self.used, self.probed = electrodes_used(protocol), protocol.probes.T[self._probes] != 0
        self.size = float(np.sqrt(np.nanmean(calibration.reference**2)))

    def sight(self, noise: Floats) -> tuple[Sight, Floats]:
        """For (n,) deviations, infinite where missing; and the (k, n) map to the readings."""
        present = np.isfinite(noise)
        weights = 1 / noise[present, None]
        drifts = Nuisance(weights * self.calibration.drifts[present])
        effects = drifts.whiten(weights * self._effects[present])
        powers, directions = linalg.eigh(effects.T @ effects)
        kept = (powers > FAINTEST**2) | (powers == powers[-1])
        sight = Sight(directions[:, kept].T, np.sqrt(powers[kept].clip(1e-30)))
        reader = np.zeros((kept.sum(), len(noise)))
        reader[:, present] = (weights * drifts.whiten(effects @ sight.directions.T / sight.gains)).T
        return sight, reader

    def examine(self, frame: Floats) -> Evidence:
        """`frame` (n,) is in the reference's unit, with NaN where missing."""
        calibration = self.calibration
        change = frame / calibration.scale - calibration.reference
        present = ~np.isnan(change)
        design = np.c_[calibration.drifts, WIDENING * self._effects][present]
        change, first = change[present], calibration.drifts.shape[1]
        noise = np.full(len(frame), np.inf)
        noise[present] = np.hypot(0.01 * change.std(), LEAST_NOISE * self.size)
        linear = change
        for _ in range(ROUNDS):
            weighted = design / noise[present, None]
            system = linalg.cho_factor(weighted.T @ weighted + np.eye(design.shape[1]))
            fit = linalg.cho_solve(system, weighted.T @ (linear / noise[present]))
            # Take off what is not linear: the leak's share, and the level's effect on the objects.
            exact = calibration.change(WIDENING * self._prior @ fit[first:], fit[0])[present]
            level = float(np.exp(fit[0] * LEVEL.drift))
            left = (change - exact - design[:, 1:first] @ fit[1:first]) * level
            linear = design @ fit + left
            used = len(fit) - np.trace(linalg.cho_solve(system, np.eye(len(fit))))
            noise[present] = self._noise(left / np.sqrt(max(1 - used / len(left), 0.1)), present)
        sight, reader = self.sight(noise)
        impossible = np.linalg.norm(left) / np.linalg.norm(np.r_[change, 0.1 * self.size])
        return Evidence(sight, reader[:, present] @ linear, level, float(impossible))

    def _noise(self, left: Floats, present: Floats) -> Floats:
        """Each value's deviation: that of its probe or of its kind, unless it is far off."""
        squares = left**2
        variances = np.maximum(squares / 4, (LEAST_NOISE * self.size) ** 2)
        for groups in self._probes[present], self.is_driven[present]:
            for members in (groups == group for group in np.unique(groups)):
                usual = np.quantile(squares[members], 0.68)
                variances[members] = np.maximum(variances[members], usual)
        return np.sqrt(variances)
