"""Two published image encoders. Each gives its features at 1/2 to 1/32 of the image's side."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxeit.learn.layers import Convolution, Depthwise, batch_norm, normed

#: EfficientNet-B0's stages: expansion, kernel size, stride, channels and blocks.
B0 = (
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
)
DENSE_LAYERS, GROWTH = (6, 12, 24, 16), 32


class _Inverted(nnx.Module):
    """MBConv: widen, filter each channel, squeeze and excite, and narrow again."""

    def __init__(
        self, inputs: int, outputs: int, expansion: int, size: int, stride: int, rngs: nnx.Rngs
    ) -> None:
        wide, squeezed = inputs * expansion, inputs // 4
        widen = [normed(inputs, wide, 1, nnx.silu, rngs)] if expansion > 1 else []
        self.filter = nnx.Sequential(
            *widen, Depthwise(wide, size, stride, rngs=rngs), batch_norm(wide, rngs), nnx.silu
        )
        self.excite = nnx.Sequential(
            nnx.Linear(wide, squeezed, rngs=rngs),
            nnx.silu,
            nnx.Linear(squeezed, wide, rngs=rngs),
            nnx.sigmoid,
        )
        self.narrow = normed(wide, outputs, 1, nnx.identity, rngs)

    def __call__(self, images: Array) -> Array:
        wide = self.filter(images)
        result = self.narrow(wide * self.excite(wide.mean(axis=(1, 2), keepdims=True)))
        return result + images if result.shape == images.shape else result


class EfficientNet(nnx.Module):
    """B0 (Tan and Le 2019) up to its 320 channels, without stochastic depth."""

    CHANNELS = (16, 24, 40, 112, 320)

    def __init__(self, channels: int = 1, *, rngs: nnx.Rngs) -> None:
        blocks, inputs = [normed(channels, 32, 3, nnx.silu, rngs, 2)], 32
        self.blocks: Any = nnx.List(blocks)
        for expansion, size, stride, outputs, count in B0:
            for step in stride, *[1] * (count - 1):
                self.blocks.append(_Inverted(inputs, outputs, expansion, size, step, rngs))
                inputs = outputs

    def __call__(self, images: Array) -> list[Array]:
        by_side = {}
        for block in self.blocks:
            images = block(images)
            by_side[images.shape[1]] = images
        return list(by_side.values())


class DenseNet(nnx.Module):
    """DenseNet-121 (Huang et al. 2017) without its classifier."""

    CHANNELS = (64, 256, 512, 1024, 1024)

    def __init__(self, channels: int = 1, *, rngs: nnx.Rngs) -> None:
        def layer(inputs: int) -> nnx.Sequential:
            bottleneck = normed(inputs, 4 * GROWTH, 1, nnx.relu, rngs)
            return nnx.Sequential(
                batch_norm(inputs, rngs),
                nnx.relu,
                bottleneck,
                Convolution(4 * GROWTH, GROWTH, 3, rngs=rngs),
            )

        self.stem = normed(channels, 64, 7, nnx.relu, rngs, 2)
        pairs = list(zip(self.CHANNELS[1:], DENSE_LAYERS, strict=True))
        self.blocks = nnx.List(
            [
                nnx.List([layer(n) for n in range(last - count * GROWTH, last, GROWTH)])
                for last, count in pairs
            ]
        )
        self.norms = nnx.List([batch_norm(last, rngs) for last, _ in pairs])
        self.transitions = nnx.List(
            [Convolution(last, last // 2, 1, rngs=rngs) for last, _ in pairs[:-1]]
        )

    def __call__(self, images: Array) -> list[Array]:
        features = [self.stem(images)]
        images = nnx.max_pool(features[0], (3, 3), (2, 2), ((1, 1), (1, 1)))
        for number, (block, norm) in enumerate(zip(self.blocks, self.norms, strict=True)):
            if number:  # pooling and a 1 x 1 convolution commute, and this order is cheaper
                count, side, _, width = features[-1].shape
                pooled = features[-1].reshape(count, side // 2, 2, -1, 2, width).mean(axis=(2, 4))
                images = self.transitions[number - 1](pooled)
            for layer in block:
                images = jnp.concatenate([images, layer(images)], axis=-1)
            features.append(nnx.relu(norm(images)))
        return features
