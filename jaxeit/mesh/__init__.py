"""Meshes, their builders, and maps to regions and pixels."""

from jaxeit.mesh.core import Body, Mesh
from jaxeit.mesh.maps import Pixels, Regions, locate
from jaxeit.mesh.planar import chest, disc, outline, rectangle
from jaxeit.mesh.structured import cylinder, extrude, refined, ring_disc

__all__ = [
    "Body",
    "Mesh",
    "Pixels",
    "Regions",
    "chest",
    "cylinder",
    "disc",
    "extrude",
    "locate",
    "outline",
    "rectangle",
    "refined",
    "ring_disc",
]
