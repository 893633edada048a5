"""A table in the coordinates that the structural model is sampled in, which no change of units alters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray, IntArray
from mixlap.errors import InvalidProblem
from mixlap.regression.design import Basis, orthonormal, square_root, upper_factor
from mixlap.regression.errors import ErrorCovariance, RowErrors
from mixlap.spec.regression import Regression

# A row whose error variance is over this many times the data's own says next to nothing about their scale.
_WILD = 10
_PRIOR_WIDTH = 10


@dataclass(frozen=True, eq=False)
class Whitened:
    """The noisy covariates and the response of row m are `fitted @ w_m + factor @ values[:, m]`.

    w_m: row m of `basis.values`, which spans the constant and the `exact` covariates.
    factor: lower triangular, such that `values` have a covariance near I.
    errors: the covariances of the errors in `values`.
    weights: of each row's log likelihood. `steady` is these, less the rows whose errors are wild.
    prior_sd: of the noisy covariates' slopes.
    """

    noisy: IntArray
    exact: IntArray
    basis: Basis
    fitted: FloatArray
    factor: FloatArray
    values: FloatArray
    errors: RowErrors
    weights: FloatArray
    steady: FloatArray
    prior_sd: FloatArray


def whiten(regression: Regression, errors: ErrorCovariance, weights: FloatArray) -> Whitened:
    noisy = errors.columns[:-1]
    exact = np.setdiff1d(np.arange(len(regression.names)), noisy)
    measured = np.column_stack([regression.covariates[:, noisy], regression.response])
    steady = weights * _tameness(measured, errors.variances)
    count = steady.sum()
    basis = orthonormal(regression.covariates[:, exact], steady, [regression.names[one] for one in exact])
    fitted = (measured.T * steady) @ basis.values
    residuals = measured - basis.values @ fitted.T
    spread = upper_factor(residuals * np.sqrt(steady / count)[:, None])
    # With the errors added, a table that lies exactly on a line still has a scale across it.
    mean_error = errors.mean(steady)
    factor = upper_factor(np.vstack([spread, square_root(mean_error)])).T
    unmixing = _triangular_inverse(factor)
    given_others = 1 / np.linalg.norm(_triangular_inverse(spread[:-1, :-1].T), axis=0)
    response_sd = max(float(np.linalg.norm(spread[:, -1])), np.sqrt(mean_error[-1, -1]))
    if not response_sd > 1e-14 * np.abs(regression.response).max():
        raise InvalidProblem(
            f"{regression.response_name!r} does not vary, given the exact covariates; check the column."
        )
    return Whitened(
        noisy=noisy,
        exact=exact,
        basis=basis,
        fitted=fitted,
        factor=factor,
        values=unmixing @ residuals.T,
        errors=errors.transformed(unmixing),
        weights=weights,
        steady=steady,
        prior_sd=_PRIOR_WIDTH * response_sd / given_others,
    )


def _triangular_inverse(lower: FloatArray) -> FloatArray:
    """Rows are scaled first, so that pivoting does not depend on units."""
    diagonal = np.maximum(np.diag(lower), 1e-150)
    return np.tril(np.linalg.inv(np.tril(lower, -1) / diagonal[:, None] + np.eye(len(lower))) / diagonal)


def _tameness(measured: FloatArray, variances: FloatArray) -> FloatArray | float:
    if len(variances) == 1:
        return 1.0
    step = max(len(measured) // 2000, 1)
    lower, upper = np.quantile(measured[::step], [0.16, 0.84], axis=0)
    typical = np.maximum(np.square((upper - lower) / 2), np.median(variances[::step], axis=0))
    excess = (variances / np.where(typical > 0, typical, np.inf)).max(axis=1) / _WILD
    return 1 / np.maximum(excess, 1)
