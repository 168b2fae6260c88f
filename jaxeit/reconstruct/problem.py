"""A linearised imaging problem, which is all that a method or a prior needs to know."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.mesh.core import Mesh

#: A function from rows of data (frames, n) to rows of cell values (frames, E).
Inverse = Callable[[Floats], Floats]


@dataclass(frozen=True)
class LinearProblem:
    """data = jacobian @ values + noise, where the noise has the same deviation in every datum.

    Args:
        jacobian: (n, E).
        rank: an upper bound on its rank, if one below n is known. It only saves time.
    """

    jacobian: Floats
    mesh: Mesh
    rank: int | None = None

    @cached_property
    def basis(self) -> Floats:
        """(n, k) orthonormal columns that span all the data that the model can give."""
        count, cells = self.jacobian.shape
        if self.rank is None or self.rank + 8 >= count:
            return np.eye(count)
        mixing = np.random.default_rng(0).standard_normal((cells, self.rank + 8))
        return np.linalg.qr(self.jacobian @ mixing)[0]

    @cached_property
    def reduced(self) -> Floats:
        """(k, E) the Jacobian in that basis."""
        count, size = self.basis.shape
        return self.jacobian if count == size else self.basis.T @ self.jacobian


class Method(Protocol):
    """A way to invert a linear problem. What can be shared between frames is done in the call."""

    def __call__(self, problem: LinearProblem) -> Inverse: ...
