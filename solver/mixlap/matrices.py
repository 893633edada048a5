"""The entry points for a positive definite matrix's log determinant, and the trace of its inverse."""

from __future__ import annotations

from typing import Any

from scipy import sparse

from mixlap.errors import InvalidProblem
from mixlap.posterior.analyses import Estimate
from mixlap.spec import validation as check
from mixlap.spec.options import Options
from mixlap.spec.priors import symmetric_matrix


def log_determinant(
    matrix: Any, *, accuracy: float = 1.0, confidence: float = 0.95, seed: int = 0
) -> Estimate:
    """The natural log of the determinant of a symmetric positive definite array or sparse matrix.

    The interval reaches about `accuracy` to either side at most, and covers with that `confidence`. A
    Cholesky factor gives the value exactly where that costs less than random probes would.
    """
    from mixlap.estimators.spectral import LogDeterminantSum

    return _estimate(LogDeterminantSum, matrix, accuracy, confidence, seed)


def trace_of_inverse(
    matrix: Any, *, relative_accuracy: float = 1e-3, confidence: float = 0.95, seed: int = 0
) -> Estimate:
    """As `log_determinant`, but for the trace of the inverse, and to a share of the value."""
    from mixlap.estimators.spectral import InverseTraceSum

    return _estimate(InverseTraceSum, matrix, relative_accuracy, confidence, seed)


def _estimate(kind: Any, matrix: Any, accuracy: float, confidence: float, seed: int) -> Estimate:
    from mixlap.computing import numerics
    from mixlap.linalg.solver import NotDefinite

    accuracy, confidence = check.number(accuracy, "The accuracy"), check.number(confidence, "The confidence")
    check.require_positive(accuracy, "The accuracy")
    if not 0 < confidence < 1:
        raise InvalidProblem(f"The confidence is {confidence:g}; give a number between 0 and 1.")
    seed = Options(seed=seed).seed
    if not sparse.issparse(matrix):
        matrix = sparse.csr_array(check.matrix(matrix, "The matrix"))
    with numerics(None):
        try:
            return kind(symmetric_matrix(matrix, "The matrix")).estimate(accuracy, confidence, seed)
        except NotDefinite:
            raise InvalidProblem(
                "The matrix is not positive definite in float64; check its signs, or add a ridge."
            ) from None
