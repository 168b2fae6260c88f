"""What every forward model shares."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax

Method = TypeVar("Method", bound=Callable[..., Any])


class ForwardModel(eqx.Module):
    """A pure function from parameters to measurements, whose own arrays are pytree leaves.

    It is hashed and compared by identity, as functions are, since `jax.jit(model)` needs a hash
    and arrays have none. Compare values with `equinox.tree_equal`.
    """

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def transformable(method: Method) -> Method:
    """Let `jax.jit` take a model's bound method, which Equinox would hash by the model's arrays."""
    bound: Any = property(lambda self: jax.tree_util.Partial(method, self), doc=method.__doc__)
    return bound
