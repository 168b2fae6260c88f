"""Fast, differentiable electrical impedance tomography and arterial pulse waves in JAX.

Importing it turns on JAX's 64-bit mode, unless `JAX_ENABLE_X64` is set.

The imports below are the table of contents: one line for each public name, under its subject in the
API reference. Type checkers read them as they stand. At run time each name loads on first use.
"""

# ruff: noqa: I001
import typing as _typing

from jaxeit.backend import lazy as _lazy, precision as _precision

_precision.prefer_x64()
_lazy.load_on_demand(__name__)

if _typing.TYPE_CHECKING:
    # Meshes
    from jaxeit.mesh.core import Body as Body
    from jaxeit.mesh.core import Mesh as Mesh
    from jaxeit.mesh.maps import Pixels as Pixels
    from jaxeit.mesh.maps import Regions as Regions
    from jaxeit.mesh.maps import locate as locate
    from jaxeit.mesh.planar import chest as chest
    from jaxeit.mesh.planar import disc as disc
    from jaxeit.mesh.planar import outline as outline
    from jaxeit.mesh.planar import rectangle as rectangle
    from jaxeit.mesh.structured import cylinder as cylinder
    from jaxeit.mesh.structured import extrude as extrude
    from jaxeit.mesh.structured import refined as refined
    from jaxeit.mesh.structured import ring_disc as ring_disc

    # Tomography models
    from jaxeit.tomography.chests import chest_model as chest_model
    from jaxeit.tomography.ect import ECT as ECT
    from jaxeit.tomography.eit import EIT as EIT
    from jaxeit.tomography.eit import Solution as Solution
    from jaxeit.tomography.instrument import Instrument as Instrument
    from jaxeit.tomography.protocol import Protocol as Protocol
    from jaxeit.tomography.sensor import Sensor as Sensor
    from jaxeit.tomography.sensor import pipe_sensor as pipe_sensor

    # Phantoms
    from jaxeit.reconstruct.segment.training import tank_phantoms as tank_phantoms
    from jaxeit.tomography.flows import Flows as Flows
    from jaxeit.tomography.phantoms import Phantoms as Phantoms
    from jaxeit.tomography.phantoms import inclusions as inclusions

    # Recordings and files
    from jaxeit.io.recordings import read_recording as read_recording
    from jaxeit.io.eidors import read_eidors as read_eidors
    from jaxeit.io.frames import read_frames as read_frames
    from jaxeit.io.meshes import read_mesh as read_mesh
    from jaxeit.io.meshes import write_vtk as write_vtk
    from jaxeit.io.rigs import read_rig as read_rig
    from jaxeit.io.tanks import read_tank as read_tank
    from jaxeit.reconstruct.checks import ProtocolMismatch as ProtocolMismatch
    from jaxeit.reconstruct.checks import check_protocol as check_protocol
    from jaxeit.tomography.recording import Recording as Recording
    from jaxeit.tomography.recording import without_electrodes as without_electrodes

    # Imaging
    from jaxeit.reconstruct.calibration import Calibration as Calibration
    from jaxeit.reconstruct.calibration import fit_background as fit_background
    from jaxeit.reconstruct.imaging import DifferenceImager as DifferenceImager
    from jaxeit.reconstruct.absolute import absolute as absolute
    from jaxeit.reconstruct.imaging import difference as difference
    from jaxeit.reconstruct.frequencies import frequency_difference as frequency_difference
    from jaxeit.reconstruct.frequencies import tissue_fractions as tissue_fractions
    from jaxeit.reconstruct.problem import LinearProblem as LinearProblem
    from jaxeit.reconstruct.result import Reconstruction as Reconstruction

    # Reconstruction methods
    from jaxeit.reconstruct.methods import ART as ART
    from jaxeit.reconstruct.methods import BackProjection as BackProjection
    from jaxeit.reconstruct.methods import GREIT as GREIT
    from jaxeit.reconstruct.methods import GVSPM as GVSPM
    from jaxeit.reconstruct.methods import Landweber as Landweber
    from jaxeit.reconstruct.methods import TSVD as TSVD
    from jaxeit.reconstruct.methods import Tikhonov as Tikhonov
    from jaxeit.reconstruct.nonlinear import GaussNewton as GaussNewton
    from jaxeit.reconstruct.sparse import SplitBregman as SplitBregman

    # Priors for images
    from jaxeit.reconstruct.priors import GaussianField as GaussianField
    from jaxeit.reconstruct.priors import Identity as Identity
    from jaxeit.reconstruct.priors import Laplacian as Laplacian
    from jaxeit.reconstruct.priors import NOSER as NOSER
    from jaxeit.reconstruct.priors import Penalty as Penalty
    from jaxeit.reconstruct.priors import Prior as Prior
    from jaxeit.reconstruct.priors import TotalVariation as TotalVariation

    # Learned imaging and segmentation
    from jaxeit.apps.pretrained import pretrained as pretrained
    from jaxeit.reconstruct.learned.imager import LearnedImager as LearnedImager
    from jaxeit.reconstruct.learned.training import Errors as Errors
    from jaxeit.reconstruct.learned.training import train_imager as train_imager
    from jaxeit.reconstruct.segment.score import segmentation_score as segmentation_score
    from jaxeit.reconstruct.segment.segmenter import Segmenter as Segmenter
    from jaxeit.reconstruct.segment.training import train_segmenter as train_segmenter
    from jaxeit.reconstruct.segment.trials import simulate_trials as simulate_trials

    # Pipe flow
    from jaxeit.reconstruct.flow.imager import FlowImager as FlowImager
    from jaxeit.reconstruct.flow.normalisation import Normalisation as Normalisation
    from jaxeit.reconstruct.flow.normalisation import threshold_filter as threshold_filter
    from jaxeit.reconstruct.flow.prior import FlowPrior as FlowPrior
    from jaxeit.reconstruct.flow.prior import train_flow_prior as train_flow_prior
    from jaxeit.reconstruct.flow.result import FlowImages as FlowImages

    # Lungs
    from jaxeit.apps.lung.report import write_lung_report as write_lung_report
    from jaxeit.lungs.analysis import analyse_lungs as analyse_lungs
    from jaxeit.lungs.result import PeepStep as PeepStep
    from jaxeit.reconstruct.lungs import LungImager as LungImager

    # Arterial networks
    from jaxeit.arteries.outlets import MatchedWindkessel as MatchedWindkessel
    from jaxeit.arteries.outlets import Reflection as Reflection
    from jaxeit.arteries.outlets import Resistor as Resistor
    from jaxeit.arteries.building import Vessel as Vessel
    from jaxeit.arteries.outlets import Windkessel as Windkessel
    from jaxeit.arteries.building import build_network as build_network
    from jaxeit.arteries.builtin import builtin_network as builtin_network
    from jaxeit.arteries.builtin import random_tree as random_tree
    from jaxeit.arteries.ejection import Ejection as Ejection
    from jaxeit.arteries.inlets import FlowTable as FlowTable
    from jaxeit.arteries.inlets import HalfSine as HalfSine
    from jaxeit.arteries.inlets import PressureTable as PressureTable
    from jaxeit.arteries.network import Network as Network
    from jaxeit.arteries.rhythms import atrial_fibrillation as atrial_fibrillation
    from jaxeit.arteries.rhythms import ectopic_beats as ectopic_beats
    from jaxeit.arteries.couplings import Coupling as Coupling
    from jaxeit.arteries.couplings import End as End
    from jaxeit.arteries.inlets import Inlet as Inlet
    from jaxeit.arteries.losses import Loss as Loss
    from jaxeit.arteries.losses import MinorLoss as MinorLoss
    from jaxeit.arteries.outlets import CoronaryBed as CoronaryBed
    from jaxeit.arteries.ventricle import Ventricle as Ventricle
    from jaxeit.arteries.wall_laws import WallLaw as WallLaw
    from jaxeit.arteries.wall_laws import OlufsenWall as OlufsenWall
    from jaxeit.arteries.wall_laws import OlufsenStiffness as OlufsenStiffness
    from jaxeit.io.inlets import read_inlet as read_inlet
    from jaxeit.io.networks import read_network as read_network

    # Adults and cohorts
    from jaxeit.arteries.adult import Adult as Adult
    from jaxeit.arteries.cohorts import CohortResult as CohortResult
    from jaxeit.arteries.cohorts import cohort_model as cohort_model
    from jaxeit.arteries.cohorts import simulate_cohort as simulate_cohort

    # Pulse waves
    from jaxeit.arteries.augmentation import augmentation_index as augmentation_index
    from jaxeit.arteries.augmentation import systolic_points as systolic_points
    from jaxeit.arteries.failures import SimulationError as SimulationError
    from jaxeit.arteries.features import MMHG as MMHG
    from jaxeit.arteries.features import ankle_brachial_index as ankle_brachial_index
    from jaxeit.arteries.features import foot as foot
    from jaxeit.arteries.features import pressure_ratio as pressure_ratio
    from jaxeit.arteries.features import pressures as pressures
    from jaxeit.arteries.features import pulse_wave_velocity as pulse_wave_velocity
    from jaxeit.arteries.features import separate_waves as separate_waves
    from jaxeit.arteries.features import transit_time as transit_time
    from jaxeit.arteries.haemodynamics import photoplethysmogram as photoplethysmogram
    from jaxeit.arteries.haemodynamics import wall_shear_stress as wall_shear_stress
    from jaxeit.arteries.haemodynamics import wave_intensity as wave_intensity
    from jaxeit.arteries.model import Arteries as Arteries
    from jaxeit.arteries.waveforms import Waveforms as Waveforms

    # Personalisation
    from jaxeit.arteries.patient import Channel as Channel
    from jaxeit.arteries.patient import Cohort as Cohort
    from jaxeit.arteries.patient import Patient as Patient
    from jaxeit.arteries.patient import Unknown as Unknown
    from jaxeit.io.waves import read_waves as read_waves
    from jaxeit.personalise.ensemble import Ensemble as Ensemble
    from jaxeit.personalise.ensemble import train_ensemble as train_ensemble
    from jaxeit.personalise.estimate import personalise as personalise

    # Bayesian inversion
    from jaxeit.infer.dream import Moves as Moves
    from jaxeit.infer.inversion import map_estimate as map_estimate
    from jaxeit.infer.inversion import posterior as posterior
    from jaxeit.infer.kalman import kalman_filter as kalman_filter
    from jaxeit.infer.kernel import DREAMZS as DREAMZS
    from jaxeit.infer.optimisers import differential_evolution as differential_evolution
    from jaxeit.infer.optimisers import levenberg_marquardt as levenberg_marquardt
    from jaxeit.infer.problem import Noise as Noise
    from jaxeit.infer.result import Posterior as Posterior

    # Sensitivity and design
    from jaxeit.infer.sensitivity import expected_information as expected_information
    from jaxeit.infer.sensitivity import fisher_information as fisher_information
    from jaxeit.infer.sensitivity import identifiability as identifiability
    from jaxeit.infer.sensitivity import local_sensitivity as local_sensitivity
    from jaxeit.infer.sensitivity import rank_protocols as rank_protocols
    from jaxeit.infer.sensitivity import sobol_indices as sobol_indices

    # Batches, datasets and training
    from jaxeit.backend.batches import simulate as simulate
    from jaxeit.backend.devices import wide_steps as wide_steps
    from jaxeit.learn.datasets import Dataset as Dataset
    from jaxeit.learn.datasets import add_noise as add_noise
    from jaxeit.learn.datasets import generate as generate
    from jaxeit.learn.elm import ELM as ELM
    from jaxeit.learn.surrogate import Surrogate as Surrogate
    from jaxeit.learn.surrogate import train_surrogate as train_surrogate
    from jaxeit.learn.trainer import train as train

    # Image metrics
    from jaxeit.reconstruct import metrics as metrics

    # Figures
    from jaxeit import plot as plot
