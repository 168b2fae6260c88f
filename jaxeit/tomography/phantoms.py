"""Known conductivities, to simulate measurements from."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.mesh.core import Mesh


def inclusions(
    mesh: Mesh, background: complex, objects: Iterable[tuple[Sequence[float], float, complex]]
) -> Floats:
    """(E,) values: the background, and each object's (centre, radius, value) over it.

    A cell belongs to an object if its centroid does. In a 3D mesh, a centre (x, y, z) makes a ball
    and a centre (x, y) an upright rod.
    """
    centres, values = mesh.centres, np.full(len(mesh.cells), 1.0 * background)
    for centre, radius, value in objects:
        inside = np.linalg.norm(centres[:, : len(centre)] - centre, axis=1) < radius
        values = np.where(inside, value, values)
    return values
