"""Pulse waves in networks of elastic arteries."""

from jaxeit.arteries.building import (
    MatchedWindkessel,
    Reflection,
    Resistor,
    Vessel,
    Windkessel,
    build_network,
)
from jaxeit.arteries.builtin import builtin_network, random_tree
from jaxeit.arteries.failures import SimulationError
from jaxeit.arteries.features import (
    MMHG,
    augmentation_index,
    foot,
    pressures,
    pulse_wave_velocity,
    separate_waves,
    transit_time,
)
from jaxeit.arteries.inlets import FlowTable, HalfSine, PressureTable
from jaxeit.arteries.model import Arteries
from jaxeit.arteries.network import Network
from jaxeit.arteries.patient import Channel, Cohort, Patient, Unknown
from jaxeit.arteries.waveforms import Waveforms

__all__ = [
    "MMHG",
    "Arteries",
    "Channel",
    "Cohort",
    "FlowTable",
    "HalfSine",
    "MatchedWindkessel",
    "Network",
    "Patient",
    "PressureTable",
    "Reflection",
    "Resistor",
    "SimulationError",
    "Unknown",
    "Vessel",
    "Waveforms",
    "Windkessel",
    "augmentation_index",
    "build_network",
    "builtin_network",
    "foot",
    "pressures",
    "pulse_wave_velocity",
    "random_tree",
    "separate_waves",
    "transit_time",
]
