"""Posterior marginals with certified error bounds, for linear inverse problems with an uncertain operator."""

from mixlap.errors import (
    Cancelled,
    InvalidFile,
    InvalidProblem,
    MixlapError,
    NotConverged,
    SolverUnavailable,
    TooLarge,
    Unreliable,
)
from mixlap.imaging import ct, deblur, traveltime
from mixlap.io.results import load
from mixlap.matrices import log_determinant, trace_of_inverse
from mixlap.posterior.learned import Learned, LearnedValue
from mixlap.posterior.report import Certificate, Status
from mixlap.posterior.result import Marginals, Posterior
from mixlap.posterior.stacks import Stack
from mixlap.progress import Progress
from mixlap.regressing import regress
from mixlap.reuse import Cache
from mixlap.solving import solve
from mixlap.spec import questions
from mixlap.spec.analyses import CorrectionRequest, DiagnosticsRequest
from mixlap.spec.credible_sets import CredibleSetRequest
from mixlap.spec.declared import Convolution, FanBeam, ParallelBeam, StraightRays
from mixlap.spec.families import BlurFamily, FanBeamFamily, FunctionFamily, LinearFamily, ParallelBeamFamily
from mixlap.spec.fields import KernelPrior, MaternPrior
from mixlap.spec.layouts import Coordinate, Layout
from mixlap.spec.operators import MatrixFree, WeightedSum
from mixlap.spec.options import Options
from mixlap.spec.priors import BasisPrior, DifferencePrior, GaussianPrior, SmoothnessPrior
from mixlap.spec.problem import Problem
from mixlap.spec.regression import Regression
from mixlap.spec.regression_models import Instruments, MeasurementErrors, RandomDesign
from mixlap.spec.regression_tables import describe_regression
from mixlap.spec.surveys import StraightRayFamily
from mixlap.spec.uncertainty import (
    DenseUncertainty,
    EntrywiseUncertainty,
    ExactOperator,
    SmoothRowUncertainty,
)

__all__ = [
    "BasisPrior",
    "BlurFamily",
    "Cache",
    "Cancelled",
    "Certificate",
    "Convolution",
    "Coordinate",
    "CorrectionRequest",
    "CredibleSetRequest",
    "DenseUncertainty",
    "DiagnosticsRequest",
    "DifferencePrior",
    "EntrywiseUncertainty",
    "ExactOperator",
    "FanBeam",
    "FanBeamFamily",
    "FunctionFamily",
    "GaussianPrior",
    "Instruments",
    "InvalidFile",
    "InvalidProblem",
    "KernelPrior",
    "Layout",
    "Learned",
    "LearnedValue",
    "LinearFamily",
    "Marginals",
    "MaternPrior",
    "MatrixFree",
    "MeasurementErrors",
    "MixlapError",
    "NotConverged",
    "Options",
    "ParallelBeam",
    "ParallelBeamFamily",
    "Posterior",
    "Problem",
    "Progress",
    "RandomDesign",
    "Regression",
    "SmoothRowUncertainty",
    "SmoothnessPrior",
    "SolverUnavailable",
    "Stack",
    "Status",
    "StraightRayFamily",
    "StraightRays",
    "TooLarge",
    "Unreliable",
    "WeightedSum",
    "ct",
    "deblur",
    "describe_regression",
    "load",
    "log_determinant",
    "questions",
    "regress",
    "solve",
    "trace_of_inverse",
    "traveltime",
]
