"""What the training of imagers and of segmenters shares."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.reconstruct.learned.canvas import Canvas
from jaxeit.tomography.eit import EIT
from jaxeit.tomography.phantoms import Phantoms
from jaxeit.tomography.shapes import Objects

PROBED = 32  # points along each side at which a step compares the images
MOST_ELECTRODES, MOST_CELLS = 64, 50_000


def require_trainable(model: EIT) -> None:
    if model.protocol.electrodes > MOST_ELECTRODES or len(model.mesh.cells) > MOST_CELLS:
        raise ValueError(
            f"Training takes up to {MOST_ELECTRODES} electrodes and {MOST_CELLS:,} cells."
        )
    if np.iscomplexobj(model.contact_impedance):
        raise ValueError("Images are made from real voltages and contacts: pass the real parts.")


def cross_entropy(
    canvas: Canvas, phantoms: Phantoms, outputs: Array, objects: Objects, moves: Array, key: Array
) -> Array:
    """The mean over a batch, on a grid that the key shifts; `moves` (batch, 2, 3) act on each."""
    across, down = (jnp.arange(PROBED) + jax.random.uniform(key, (2, 1), jnp.float32)) / PROBED
    logits = canvas.spline(outputs, across, down).reshape(len(outputs), -1, PROBED**2)
    points = canvas.points(across, down).reshape(-1, 2)

    def labels(objects: Objects, move: Array) -> Any:
        x, y = (points - move[:, 2]).T
        origins = jnp.stack([x * move[0, k] + y * move[1, k] for k in (0, 1)], axis=1)
        # One object at a time, which XLA fuses into a single vectorised pass.
        each = (
            jax.tree.map(lambda x, k=k: x[k : k + 1], objects) for k in range(len(objects.ratio))
        )
        return sum(canvas.labels(x.ratio) * (phantoms.depths(x, origins) > 0) for x in each)

    wanted = jax.vmap(labels)(objects, moves)
    top = jax.lax.stop_gradient(logits.max(axis=1).clip(0))
    normaliser = top + jnp.log(jnp.exp(-top) + jnp.exp(logits - top[:, None]).sum(axis=1))
    is_near = phantoms.clearance(points) > -0.03 * (canvas.extent[1] - canvas.extent[0])
    return ((normaliser - (wanted * logits).sum(axis=1)) * is_near).mean(0).sum() / is_near.sum()


def in_single(tree: Any) -> Any:
    """With its floats in single precision."""
    return jax.tree.map(lambda x: x.astype(np.float32) if eqx.is_inexact_array(x) else x, tree)
