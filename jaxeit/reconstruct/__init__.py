"""Images from tomography data: methods, priors and image metrics."""

from jaxeit.reconstruct import metrics
from jaxeit.reconstruct.checks import ProtocolMismatch, check_protocol
from jaxeit.reconstruct.flow.imager import FlowImager
from jaxeit.reconstruct.flow.normalisation import Normalisation, threshold_filter
from jaxeit.reconstruct.flow.prior import FlowPrior, train_flow_prior
from jaxeit.reconstruct.flow.result import FlowImages
from jaxeit.reconstruct.gauss_newton import Fit, fit_background
from jaxeit.reconstruct.imaging import DifferenceImager, absolute, difference
from jaxeit.reconstruct.lungs import LungImager
from jaxeit.reconstruct.methods import ART, GREIT, GVSPM, TSVD, BackProjection, Landweber, Tikhonov
from jaxeit.reconstruct.priors import NOSER, GaussianField, Identity, Laplacian, TotalVariation
from jaxeit.reconstruct.problem import LinearProblem
from jaxeit.reconstruct.result import Reconstruction
from jaxeit.reconstruct.sparse import SplitBregman

__all__ = [
    "ART",
    "GREIT",
    "GVSPM",
    "NOSER",
    "TSVD",
    "BackProjection",
    "DifferenceImager",
    "Fit",
    "FlowImager",
    "FlowImages",
    "FlowPrior",
    "GaussianField",
    "Identity",
    "Landweber",
    "Laplacian",
    "LinearProblem",
    "LungImager",
    "Normalisation",
    "ProtocolMismatch",
    "Reconstruction",
    "SplitBregman",
    "Tikhonov",
    "TotalVariation",
    "absolute",
    "check_protocol",
    "difference",
    "fit_background",
    "metrics",
    "threshold_filter",
    "train_flow_prior",
]
