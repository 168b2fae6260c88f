"""Fast, differentiable electrical impedance tomography in JAX."""

import os

import jax

from jaxeit.batches import simulate
from jaxeit.io.meshes import read_eidors, read_mesh, write_vtk
from jaxeit.io.tanks import read_tank
from jaxeit.mesh import *
from jaxeit.reconstruct import *
from jaxeit.tomography.eit import EIT, Solution
from jaxeit.tomography.phantoms import inclusions
from jaxeit.tomography.protocol import Protocol

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
