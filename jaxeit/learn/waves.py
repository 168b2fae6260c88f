"""An ensemble of networks from several waves and a few numbers, after Zhou et al."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

#: Kernels, and their length in time. The first spans all the waves.
CONVOLUTIONS, STRIDE = ((16, 10), (32, 5), (32, 5)), 3
BRANCH, HEAD = (6, 12), (128, 64)


class _Dense(nnx.Module):
    """One layer for each member, on (members, ..., inputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        draw = nnx.initializers.lecun_normal(batch_axis=0)
        self.kernel = nnx.Param(draw(rngs.params(), (members, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros((members, 1, outputs), jnp.float32))

    def __call__(self, values: Array) -> Array:
        flat = values.reshape(len(values), -1, values.shape[-1])
        return (flat @ self.kernel[...] + self.bias[...]).reshape(*values.shape[:-1], -1)


class MultiInputNetworks(nnx.Module):
    """Independent members, which run as one batch: ReLU convolutions along the waves and a dense
    branch on the numbers, joined by a dense head."""

    def __init__(
        self, members: int, waves: int, samples: int, numbers: int, outputs: int, *, rngs: nnx.Rngs
    ) -> None:
        def stack(inputs: int, widths: tuple[int, ...]) -> nnx.List[_Dense]:
            pairs = zip((inputs, *widths), widths, strict=False)
            return nnx.List([_Dense(members, *pair, rngs) for pair in pairs])

        self.convolutions = nnx.List[_Dense]([])
        for kernels, length in CONVOLUTIONS:
            self.convolutions.append(_Dense(members, length * waves, kernels, rngs))
            waves, samples = kernels, (samples - length) // STRIDE + 1
        self.branch, self.head = stack(numbers, BRANCH), stack(waves * samples + BRANCH[-1], HEAD)
        self.last = _Dense(members, HEAD[-1], outputs, rngs)

    def __call__(self, waves: Array, numbers: Array) -> Array:
        """(members, batch, outputs), from (members, batch, samples, waves) and (..., numbers)."""
        for layer, (_, length) in zip(self.convolutions, CONVOLUTIONS, strict=True):
            waves = nnx.relu(layer(_patches(waves, length)))
        for layer in self.branch:
            numbers = nnx.relu(layer(numbers))
        joined = jnp.concatenate([waves.reshape(*numbers.shape[:-1], -1), numbers], axis=-1)
        for layer in self.head:
            joined = nnx.relu(layer(joined))
        return self.last(joined)


def _patches(waves: Array, length: int) -> Array:
    """(..., places, length * waves). A convolution is then a product, which XLA trains faster."""
    *leading, samples, count = waves.shape
    places, groups = (samples - length) // STRIDE + 1, -(-length // STRIDE)
    missing = STRIDE * (places + groups - 1) - samples
    padded = jnp.pad(waves, [(0, 0)] * len(leading) + [(0, max(missing, 0)), (0, 0)])
    rows = padded[..., : samples + missing, :].reshape(*leading, -1, STRIDE * count)
    shifted = [rows[..., first : first + places, :] for first in range(groups)]
    return jnp.concatenate(shifted, axis=-1)[..., : length * count]
