"""Convolutions over images (batch, rows, columns, channels)."""

from collections.abc import Callable
from itertools import product

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

Activation = Callable[[Array], Array]


def batch_norm(channels: int, rngs: nnx.Rngs) -> nnx.BatchNorm:
    return nnx.BatchNorm(channels, momentum=0.9, rngs=rngs)


class Convolution(nnx.Module):
    """With no bias. A size of 1 is a matrix product, which XLA trains much faster."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        shape = size, size, inputs, outputs
        self.kernel = nnx.Param(nnx.initializers.he_normal()(rngs.params(), shape, jnp.float32))
        self.stride = stride

    def __call__(self, images: Array) -> Array:
        kernel = self.kernel[...]
        if len(kernel) == 1:
            return images @ kernel[0, 0]
        layout, padding = ("NHWC", "HWIO", "NHWC"), [(len(kernel) // 2,) * 2] * 2
        return jax.lax.conv_general_dilated(
            images, kernel, (self.stride,) * 2, padding, dimension_numbers=layout
        )


class Depthwise(nnx.Module):
    """Each channel by itself, as a sum of shifted slices: XLA's own form trains slowly on a CPU."""

    def __init__(self, channels: int, size: int, stride: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(
            jax.random.normal(rngs.params(), (size, size, channels), jnp.float32) / size
        )
        self.stride = stride

    def __call__(self, images: Array) -> Array:
        kernel, (_, rows, columns, _), stride = self.kernel[...], images.shape, self.stride
        half = len(kernel) // 2
        padded = jnp.pad(images, [(0, 0), (half, half), (half, half), (0, 0)])
        total = jnp.zeros((), images.dtype)
        for i, j in product(range(len(kernel)), repeat=2):
            if abs(i - half) < rows and abs(j - half) < columns:  # other taps see only padding
                total += kernel[i, j] * padded[:, i : i + rows : stride, j : j + columns : stride]
        return total


def normed(
    inputs: int, outputs: int, size: int, activation: Activation, rngs: nnx.Rngs, stride: int = 1
) -> nnx.Sequential:
    """A convolution, batch normalisation and an activation."""
    return nnx.Sequential(
        Convolution(inputs, outputs, size, stride, rngs=rngs), batch_norm(outputs, rngs), activation
    )


def resized(images: Array, side: int) -> Array:
    """Bilinear; a smaller image averages."""
    return jax.image.resize(images, (len(images), side, side, images.shape[-1]), "linear")
