"""A linear problem in the modes that its prior and its data share, and the choice of strength."""

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.reconstruct.priors import Prior
from jaxeit.reconstruct.problem import LinearProblem

#: The least error assumed in the data, as a share of the signal. It stands for what the model
#: leaves out, the linearisation above all, which is smooth and so cannot be told from signal.
MODEL_ERROR = 0.03


class Spectrum:
    """The eigenvectors of J C J.T, for the prior's covariance C.

    Attributes:
        powers: (k,) eigenvalues, falling, with a mean of one. A strength is on the same scale:
            the variance of the noise over the mean variance of the signal.
        modes: (n, k) the data of each mode.
        images: (k, E) the image of each mode, scaled to give `powers` times its data.
    """

    def __init__(
        self, problem: LinearProblem, prior: Prior, estimate: Floats | None = None
    ) -> None:
        spread = prior.apply(problem.reduced, problem, estimate)
        powers, vectors = np.linalg.eigh(spread @ problem.reduced.T)
        if not powers[-1] > 0:
            raise ValueError("The measurements do not depend on the conductivity.")
        kept = np.flatnonzero(powers > 1e-13 * powers[-1])[::-1]
        scale = powers[kept].mean()
        self.powers, vectors = powers[kept] / scale, vectors[:, kept]
        self.modes = vectors if problem.basis is None else problem.basis @ vectors
        self.images = vectors.T @ spread / scale

    def strengths(self, data: Floats, model_error: float = MODEL_ERROR) -> Floats:
        """(frames, 1): for each row of data the strength under which it is likeliest.

        The signal's scale is fitted with it. The least strength is `model_error` squared.
        """
        candidates = np.geomspace(model_error**2, 1e4, 121)
        energies = (data @ self.modes) ** 2
        rest = np.maximum((data**2).sum(axis=1) - energies.sum(axis=1), 0)[:, None]
        variances, count = self.powers[:, None] + candidates, data.shape[1]
        misfit = energies @ (1 / variances) + rest / candidates
        volume = np.log(variances).sum(axis=0) + (count - len(self.powers)) * np.log(candidates)
        cost = count * np.log(np.maximum(misfit, np.finfo(float).tiny)) + volume
        return candidates[cost.argmin(axis=1), None]

    def invert(self, data: Floats, passed: Floats) -> Floats:
        """(frames, E) images that explain the share `passed` (frames, k) of each mode's data."""
        return (data @ self.modes * passed / self.powers) @ self.images

    def tikhonov(
        self, data: Floats, strength: float | None = None, model_error: float = MODEL_ERROR
    ) -> Floats:
        """(frames, E) the likeliest images, at a fixed strength or at each frame's own."""
        strengths = self.strengths(data, model_error) if strength is None else strength
        return self.invert(data, self.powers / (self.powers + strengths))
