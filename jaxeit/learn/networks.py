"""Networks that know no physics."""

from collections.abc import Sequence
from itertools import pairwise

from flax import nnx
from jax import Array


class MLP(nnx.Module):
    """Dense layers of these widths, from the input's to the output's, with GELU between them."""

    def __init__(self, widths: Sequence[int], *, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List([nnx.Linear(a, b, rngs=rngs) for a, b in pairwise(widths)])

    def features(self, inputs: Array) -> Array:
        """What the last layer takes."""
        for layer in self.layers[:-1]:
            inputs = nnx.gelu(layer(inputs))
        return inputs

    def __call__(self, inputs: Array) -> Array:
        return self.layers[-1](self.features(inputs))
