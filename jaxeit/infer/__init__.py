"""Bayesian inversion and sensitivity, for any forward model.

`DREAMZS` is in `kernel.py`, and is left out here since it loads NumPyro.
"""

from jaxeit.infer.dream import Moves
from jaxeit.infer.inversion import map_estimate, posterior
from jaxeit.infer.kalman import kalman_filter
from jaxeit.infer.optimisers import differential_evolution, levenberg_marquardt
from jaxeit.infer.problem import Noise
from jaxeit.infer.result import Posterior
from jaxeit.infer.sensitivity import (
    expected_information,
    fisher_information,
    identifiability,
    local_sensitivity,
    rank_protocols,
    sobol_indices,
)

__all__ = [
    "Moves",
    "Noise",
    "Posterior",
    "differential_evolution",
    "expected_information",
    "fisher_information",
    "identifiability",
    "kalman_filter",
    "levenberg_marquardt",
    "local_sensitivity",
    "map_estimate",
    "posterior",
    "rank_protocols",
    "sobol_indices",
]
