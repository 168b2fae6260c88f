"""The pipe of Wan, Li and Gao's study, and the network that ships for it.

`python -m experiments.pipes --minutes 30` trains `pretrained("pipe16")` into the package.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

import jaxeit as je

RADIUS, WIDTH, BACKGROUND, OBJECTS = 0.15, 0.02, 0.01, 5e-4  # metres, and S/m
ERRORS = je.Errors(
    snr=(26, 90), relative=False, model=(2e-3, 0.02), contacts=0.7, drift=0, level=0, shape=0
)


def pipe(refinement: float = 1) -> je.EIT:
    body = je.disc(16, RADIUS, width=WIDTH, size=0.008 / refinement, edge_size=0.003 / refinement)
    return je.EIT(*body, je.Protocol.adjacent(16), 0.01, depth=1)


def circles(model: je.EIT) -> je.Phantoms:
    ratios = [(OBJECTS / BACKGROUND,) * 2]
    return je.Phantoms(model.mesh, "circle", radius=(0.015, 0.045), ratios=ratios, gap=0.001)


def sampler(model: je.EIT, blend: float = 1) -> Partial:
    """For `generate`: the voltages, and the (64, 64) pixels whose centres lie in a circle."""
    return Partial(
        _sample, model, circles(model), blend, je.Pixels(model.mesh).points.reshape(-1, 2)
    )


def _sample(
    model: je.EIT, phantoms: je.Phantoms, blend: float, points: Array, key: Array
) -> dict[str, Any]:
    objects = phantoms.draw(key)
    voltages = model(BACKGROUND * phantoms.on(objects, model.mesh, blend))
    return {"voltages": voltages, "mask": (phantoms.at(objects, points) < 1).reshape(64, 64)}


def scores(images: Any, masks: Any) -> dict[str, float]:
    """Means over the images of conductivity, which are NaN outside the pipe."""
    truths = np.where(masks, OBJECTS, BACKGROUND)
    return {
        "RIE": float(np.mean(list(map(je.metrics.relative_error, images, truths)))),
        "ICC": float(np.mean(np.nan_to_num(list(map(je.metrics.correlation, images, truths))))),
    }


def noisy(voltages: Any, snr: float | None) -> Any:
    return voltages if snr is None else np.asarray(je.add_noise(voltages, snr, jax.random.key(1)))


def main() -> None:
    from jaxeit.apps.pretrained import path_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--out", type=Path, default=path_of("pipe16"))
    parser.add_argument("--checkpoint", type=Path, help="to resume from")
    options, model = parser.parse_args(), pipe()
    imager, history = je.train_imager(
        model,
        BACKGROUND,
        circles(model),
        ERRORS,
        minutes=options.minutes,
        checkpoint=options.checkpoint,
    )
    imager.save(options.out)
    print(f"{history.steps[-1]:.0f} steps; validation loss {history.validation.min():.5f}")


if __name__ == "__main__":
    main()
