"""Reference problems that carry their truth, shared by the tests, the demo and the benchmarks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.operators.declared import realised
from mixlap.operators.formula import Formula
from mixlap.operators.joseph import beam_matrix
from mixlap.spec.declared import Convolution, ParallelBeam, length
from mixlap.spec.priors import SmoothnessPrior
from mixlap.spec.problem import Problem
from mixlap.spec.uncertainty import DenseUncertainty, EntrywiseUncertainty, ExactOperator, Uncertainty

_TWO_PERCENT = EntrywiseUncertainty(relative_sd=0.02)

# Ellipses on [-1, 1]^2, as (x, y, half-width, half-height, contrast).
_BODY = (0.0, 0.0, 0.8, 0.9, 1.0)
_INCLUSIONS = (
    (0.15, 0.5, 0.25, 0.18, 0.5),
    (-0.35, -0.05, 0.18, 0.35, -0.5),
    (0.3, -0.35, 0.15, 0.15, 0.5),
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Reference:
    """A problem, the flat image that its data came from, and which pixels lie inside the object."""

    problem: Problem
    truth: FloatArray
    object_mask: NDArray[np.bool_]


def ct(
    n: int,
    *,
    views: int | None = None,
    uncertainty: Uncertainty | None = _TWO_PERCENT,
    noise_sd: float | FloatArray | None = None,
    seed: int = 0,
    declared: bool = False,
) -> Reference:
    """Parallel-beam CT of an n x n phantom, with n detector columns and n views over 180 degrees.

    The noise sd defaults to `0.15 n/32`. The data come from a true operator drawn from `uncertainty`;
    None is an exact operator. The operator is a sparse matrix, or with `declared` a `ParallelBeam`, which
    needs no matrix at a large size.
    """
    views = n if views is None else views
    noise_sd = 0.15 * n / 32 if noise_sd is None else noise_sd
    beam = ParallelBeam(size=n, angles=np.linspace(0, 180, views, endpoint=False), bins=n)
    return _simulated(beam if declared else beam_matrix(beam), n, uncertainty, noise_sd, seed)


def deblurring(
    n: int,
    *,
    width: float = 1.5,
    uncertainty: Uncertainty | None = _TWO_PERCENT,
    noise_sd: float | FloatArray = 0.05,
    seed: int = 0,
) -> Reference:
    """The phantom and prior of `ct`, under a Gaussian blur of this sd that is mirrored at the edges.

    The kernel is cut off at 2.5 widths, rounded up to whole pixels: 9x9 by default.
    """
    reach = math.ceil(2.5 * length(width, "The blur width"))
    line = np.exp(-((np.arange(-reach, reach + 1) / width) ** 2) / 2)
    blur = Convolution(np.outer(line, line) / line.sum() ** 2, grid=(n, n))
    return _simulated(blur, n, uncertainty, noise_sd, seed)


def _simulated(operator: Any, n: int, uncertainty: Uncertainty | None, noise_sd: Any, seed: int) -> Reference:
    uncertainty, built = uncertainty or ExactOperator(), realised(operator)
    truth = np.sum([_ellipse(n, *shape) for shape in (_BODY, *_INCLUSIONS)], axis=0)
    uncertainty.require_fit(operator.shape, has_entries=True)
    # Row m of the operator's error enters the data only through its product with the truth, which is
    # Gaussian. Drawing that product is drawing the operator, without its p*q numbers.
    sd = np.sqrt(np.square(noise_sd) + _operator_variance(uncertainty, built, truth))
    clean = built.times(truth) if isinstance(built, Formula) else built @ truth
    data = clean + sd * np.random.default_rng(seed).standard_normal(len(clean))
    prior = SmoothnessPrior((n, n), strength=25, ridge=0.01)
    return Reference(
        problem=Problem(operator, data, noise_sd=noise_sd, prior=prior, uncertainty=uncertainty),
        truth=truth,
        object_mask=_ellipse(n, *_BODY) > 0,
    )


def _ellipse(n: int, x: float, y: float, width: float, height: float, contrast: float) -> FloatArray:
    centres = (2 * np.arange(n) + 1) / n - 1
    return (
        contrast * (np.add.outer(((-centres - y) / height) ** 2, ((centres - x) / width) ** 2) <= 1).ravel()
    )


def _operator_variance(uncertainty: Uncertainty, operator: sparse.csr_array | Formula, x: FloatArray) -> Any:
    """The variance of each row of the true operator times x: one number, or one for each row."""
    if isinstance(uncertainty, ExactOperator):
        return 0.0
    if isinstance(uncertainty, DenseUncertainty):
        if uncertainty.per == "column":
            return np.sum((uncertainty.sd * x) ** 2)
        return np.square(uncertainty.sd) * (x @ x)
    if not isinstance(uncertainty, EntrywiseUncertainty):
        raise InvalidProblem("A reference problem has exact, dense or entrywise errors; give one of those.")
    if isinstance(operator, Formula):
        if isinstance(uncertainty.relative_sd, float) and (squares := operator.squared()) is not None:
            return uncertainty.relative_sd**2 * squares.times(x**2)
        operator = operator.probe()
    if uncertainty.sd is None:
        sd = operator.multiply(uncertainty.relative_sd)
    else:
        sd = operator.sign() * uncertainty.sd if isinstance(uncertainty.sd, float) else uncertainty.sd
    return sd**2 @ x**2
