"""Wan, Li and Gao's networks, from square images (batch, side, side) to logits of that shape.

The side is a multiple of 32. The paper does not give the decoders' widths; these are usual ones.
"""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxeit.learn.encoders import DenseNet, EfficientNet
from jaxeit.learn.layers import normed, resized

UNET_WIDTHS = (256, 128, 64, 32)
PYRAMID, PYRAMID_WIDTH = (1, 2, 3, 6), 128


class EfficientUNet(nnx.Module):
    """EfficientNet-B0 under four U-Net blocks, each of which doubles the side and takes a skip."""

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.encoder, (inputs, *skips) = EfficientNet(rngs=rngs), EfficientNet.CHANNELS[::-1]
        self.blocks = nnx.List[nnx.Sequential]([])
        for skip, width in zip(skips, UNET_WIDTHS, strict=True):
            pair = (normed(each, width, 3, nnx.relu, rngs) for each in (inputs + skip, width))
            self.blocks.append(nnx.Sequential(*pair))
            inputs = width
        self.head = nnx.Linear(inputs, 1, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        features, *skips = self.encoder(images[..., None])[::-1]
        for block, skip in zip(self.blocks, skips, strict=True):
            features = block(jnp.concatenate([resized(features, skip.shape[1]), skip], axis=-1))
        return resized(self.head(features), images.shape[1])[..., 0]


class DensePSPNet(nnx.Module):
    """DenseNet-121 under PSPNet's pyramid of pooled features.

    The encoder ends at 1/32 of the side, too coarse to draw on. So its output joins its
    features at 1/4, and the pyramid is built on both.
    """

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        width, (_, early, *_, last) = PYRAMID_WIDTH, DenseNet.CHANNELS
        self.encoder, self.deep = DenseNet(rngs=rngs), normed(last, 2 * width, 1, nnx.relu, rngs)
        self.join = normed(2 * width + early, width, 1, nnx.relu, rngs)
        self.levels = nnx.List([normed(width, width // 4, 1, nnx.relu, rngs) for _ in PYRAMID])
        self.head = nnx.Sequential(
            normed(2 * width, width // 2, 3, nnx.relu, rngs), nnx.Linear(width // 2, 1, rngs=rngs)
        )

    def __call__(self, images: Array) -> Array:
        _, early, *_, last = self.encoder(images[..., None])
        side = early.shape[1]
        features = self.join(jnp.concatenate([resized(self.deep(last), side), early], axis=-1))
        pooled = (
            resized(level(resized(features, bins)), side)
            for level, bins in zip(self.levels, PYRAMID, strict=True)
        )
        return resized(self.head(jnp.concatenate([features, *pooled], axis=-1)), images.shape[1])[
            ..., 0
        ]
