"""What a segmentation returns."""

from dataclasses import dataclass

from jaxeit.arrays import Floats
from jaxeit.mesh.core import Body


@dataclass(frozen=True)
class Segmentation:
    """Images cover the body's bounding square, with row 0 on top. Each array has a leading axis of
    frames if the voltages had one.

    Attributes:
        labels: (size, size) 0 for the background and outside, 1 for resistive, 2 for conductive.
        probabilities: (3, size, size) of each label.
        expected_score: the mean `segmentation_score` of the labels against the samples. Errors that
            all samples share are not in it.
        misfit: what the best sample leaves of the data, in deviations of their error; 1 is perfect.
        level: the background's conductivity over the reference's.
        calibration_misfit: the share of the reference that the calibrated rig leaves; one value.
    """

    body: Body
    labels: Floats
    probabilities: Floats
    expected_score: Floats
    misfit: Floats
    level: Floats
    calibration_misfit: float
