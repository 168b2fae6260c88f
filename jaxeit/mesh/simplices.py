"""Geometry of segments, triangles and tetrahedra, on NumPy or JAX arrays of their corners."""

from math import factorial

from jaxeit.arrays import Numbers


def _normal(sides: list[Numbers]) -> Numbers:
    """A vector across one side in 2D or two in 3D, as long as they span."""
    xp = sides[0].__array_namespace__()
    if len(sides) == 1:
        return xp.stack([sides[0][:, 1], -sides[0][:, 0]], axis=1)
    return xp.cross(*sides)


def _sides(corners: Numbers) -> list[Numbers]:
    return [corners[:, i] - corners[:, 0] for i in range(1, corners.shape[1])]


def signed_volumes(corners: Numbers) -> Numbers:
    """(E,) areas or volumes of cells with corners (E, d + 1, d); the sign is the orientation."""
    first, *others = _sides(corners)
    return (first * _normal(others)).sum(axis=1) / factorial(corners.shape[2])


def barycentric_gradients(corners: Numbers) -> tuple[list[Numbers], Numbers]:
    """The gradient (E, d) of each corner's hat function, and the signed volumes (E,)."""
    sides, dimension = _sides(corners), corners.shape[2]
    volumes = signed_volumes(corners)
    scale = 1 / (factorial(dimension) * volumes[:, None])
    gradients = [
        (-1) ** i * scale * _normal(sides[:i] + sides[i + 1 :]) for i in range(dimension)
    ]
    return [-sum(gradients), *gradients], volumes


def facet_sizes(corners: Numbers) -> Numbers:
    """(F,) lengths or areas of facets with corners (F, d, d)."""
    return (_normal(_sides(corners)) ** 2).sum(axis=1) ** 0.5 / (corners.shape[1] - 1)


def is_flat(corners: Numbers) -> Numbers:
    """(E,) whether a cell's volume is lost in the rounding of its sides."""
    reach = sum((side**2).sum(axis=1) for side in _sides(corners)) ** (corners.shape[2] / 2)
    return ~(abs(signed_volumes(corners)) > 1e-12 * reach)
