"""What images are expected to look like. No prior depends on how finely the mesh is cut."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from jaxeit.arrays import Floats, require_positive
from jaxeit.mesh.core import Mesh
from jaxeit.reconstruct.problem import LinearProblem
from jaxeit.reconstruct.smoothing import gaussian_kernel, jumps


class Prior(Protocol):
    """A covariance between cells, known up to its scale."""

    def apply(self, rows: Floats, problem: LinearProblem, estimate: Floats | None) -> Floats:
        """Rows (k, E) times the covariance. A prior that is not Gaussian gives the covariance
        that matches it at the current `estimate` (E,)."""
        ...


@dataclass(frozen=True)
class Identity:
    """Penalise the integral of the squared image. It favours cells near the electrodes."""

    def apply(self, rows: Floats, problem: LinearProblem, estimate: Floats | None) -> Floats:
        return rows / problem.mesh.volumes


@dataclass(frozen=True)
class NOSER:
    """As `Identity`, weighted by diag(J.T J) ** exponent, which evens out centre and rim."""

    exponent: float = 0.5

    def apply(self, rows: Floats, problem: LinearProblem, estimate: Floats | None) -> Floats:
        volumes = problem.mesh.volumes
        density = np.linalg.norm(problem.reduced, axis=0) / volumes
        return rows / (volumes * np.maximum(density / density.max(), 1e-8) ** (2 * self.exponent))


@dataclass(frozen=True)
class Laplacian:
    """Penalise the integral of the squared gradient: smooth images, with no length to choose."""

    def apply(self, rows: Floats, problem: LinearProblem, estimate: Floats | None) -> Floats:
        return _solve_weighted_laplacian(problem.mesh, rows, 1.0)


@dataclass(frozen=True)
class GaussianField:
    """A smooth random field with a Gaussian correlation function. The default.

    Args:
        length: the correlation length in metres; by default `LENGTH` of the body's radius.
    """

    length: float | None = None
    LENGTH = 0.2

    def apply(self, rows: Floats, problem: LinearProblem, estimate: Floats | None) -> Floats:
        length = self.LENGTH * problem.mesh.radius if self.length is None else self.length
        require_positive(correlation_length=length)
        return gaussian_kernel(problem.mesh, length)(rows)


@dataclass(frozen=True)
class TotalVariation:
    """Penalise the integral of the gradient's size: flat regions with sharp edges.

    It is slower than the others, since it is reweighted for each frame.

    Args:
        rounding: gradients below this share of (the image's range / the body's radius) are
            penalised quadratically.
    """

    rounding: float = 0.02

    def apply(self, rows: Floats, problem: LinearProblem, estimate: Floats | None) -> Floats:
        require_positive(rounding=self.rounding)
        mesh = problem.mesh
        if estimate is None or not np.ptp(estimate):
            return _solve_weighted_laplacian(mesh, rows, 1.0)
        difference, sizes, distances = jumps(mesh)
        # Facets lie in every direction, so their squared jumps add up to a cell's squared gradient.
        energies = abs(difference).T @ ((difference @ estimate) ** 2 * sizes / distances) / 2
        slopes = np.sqrt(energies / mesh.volumes) * mesh.radius / np.ptp(estimate)
        weights = abs(difference) @ (1 / np.hypot(slopes, self.rounding)) / 2
        return _solve_weighted_laplacian(mesh, rows, weights)


def _solve_weighted_laplacian(mesh: Mesh, rows: Floats, weights: Floats | float) -> Floats:
    difference, sizes, distances = jumps(mesh)
    stiffness = difference.T @ sp.diags_array(weights * sizes / distances) @ difference
    precision = stiffness + sp.diags_array(mesh.volumes / mesh.radius**2)  # pins the mean
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
    return splu(precision.tocsc(), **options, options={"SymmetricMode": True}).solve(rows.T).T
