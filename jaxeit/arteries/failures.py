"""Why a run gave no waveforms, where and when."""

from enum import IntEnum
from typing import NamedTuple

from jaxeit.arteries.topology import NetworkTopology
from jaxeit.backend.arrays import Numbers


class Cause(IntEnum):
    """Of two that arise in one step, the earlier here is reported."""

    NONE = 0
    INVALID = 1
    TOO_COARSE = 2
    COLLAPSE = 3
    SWOLLEN = 4
    CHOKED = 5
    UNSTABLE = 6
    NOT_PERIODIC = 7
    FRICTIONLESS_LOOP = 8
    NOT_PLAIN = 9


class Failure(NamedTuple):
    """A `Cause`, the vessel's index, and the time in seconds: since a transient run began, or
    within the periodic beat."""

    cause: Numbers
    vessel: Numbers
    time: Numbers


class SimulationError(ValueError):
    """A run failed. The message names the vessel and the time."""


RANGES = "Build the model for these parameters, or with ranges that hold them."
MESSAGES = {
    Cause.INVALID: "Vessel {vessel} has a parameter that is not finite, or has the wrong sign.",
    Cause.TOO_COARSE: "The grid is too coarse for vessel {vessel}, from t = {time:.4g} s: its wall "
    f"is far softer, or the heart far faster, than the model was built for. {RANGES}",
    Cause.NOT_PLAIN: "Vessel {vessel} has a viscous wall, or opens into a far wider lumen, and had "
    "neither when the model was built. Build the model for this network.",
    Cause.FRICTIONLESS_LOOP: "The network has a loop, and vessel {vessel} next to no friction, so "
    "any flow could circle for ever. Give the blood a viscosity, or take a transient run.",
    Cause.COLLAPSE: "Vessel {vessel} collapsed at t = {time:.4g} s. Its pressure fell too far "
    "below the reference pressure: check that, the inflow and the outlets.",
    Cause.SWOLLEN: "Vessel {vessel} blows up at t = {time:.4g} s, to eight times its area at rest. "
    "The pressure is too high for so soft a wall: check the modulus, the inflow and the outlets.",
    Cause.CHOKED: "The flow choked in vessel {vessel} at t = {time:.4g} s: the blood outran the "
    "pulse waves, and the solution would blow up. The flow is too large for so narrow or soft "
    "a vessel.",
    Cause.UNSTABLE: "The solution blows up in vessel {vessel} at t = {time:.4g} s: waves cross "
    "more than a cell in a step, which is the stability limit. The wall is stiffer, the pressure "
    "higher or the heart slower than the grid allows for. Check that the outlets drain the inflow. "
    + RANGES,
    Cause.NOT_PERIODIC: "The beat did not converge: at t = {time:.4g} s it still changes, most in "
    "vessel {vessel}. Allow more beats, or check that the outlets drain the inflow and damp waves.",
}


def describe(failure: Failure, topology: NetworkTopology) -> str:
    vessel = topology.describe(int(failure.vessel))
    return MESSAGES[Cause(int(failure.cause))].format(vessel=vessel, time=float(failure.time))
