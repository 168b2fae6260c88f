"""What a sensor sees of a grid of pixels: its linear model."""

import numpy as np

from jaxeit.arrays import Floats
from jaxeit.mesh.maps import Pixels
from jaxeit.reconstruct.flow.normalisation import Normalisation
from jaxeit.reconstruct.problem import LinearProblem
from jaxeit.tomography.sensor import Sensor

GRID = 32


class View:
    """Args:
        usable: (n,) the channels that the measurements offer.

    Attributes:
        normalisation: by the model's own empty and full pipe.
        kept: (n,) those of them that have a span in the model too.
        problem: the empty pipe's sensitivity maps for the kept channels, each summing to 1.
    """

    def __init__(self, sensor: Sensor, usable: Floats | bool = True) -> None:
        self.sensor, self.pixels = sensor, Pixels(sensor.pipe, GRID)
        empty, jacobian = map(np.asarray, sensor.linearised(0.0))
        self.normalisation = Normalisation(empty, sensor(1.0))
        maps = jacobian @ self.pixels.shares()
        self.kept = usable & self.normalisation.kept & (maps.sum(axis=1) > 0)
        if self.kept.sum() < 2:
            raise ValueError("Fewer than two channels have a span between the empty and full pipe.")
        maps = maps[self.kept]
        self.problem = LinearProblem(maps / maps.sum(axis=1, keepdims=True), self.pixels)

    def data(self, capacitances: Floats, scale: str = "logarithmic") -> Floats:
        """(frames, kept channels) from the model's capacitances (frames, n)."""
        return self.normalisation(capacitances, scale)[:, self.kept]
