"""Least squares, and the orthonormal columns that every fit starts from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.spec.regression import Regression

# A column with less than this share of its length outside the others' span is taken to lie in it.
COLLINEAR = 1e-11
_SLAB_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Basis:
    """A constant and some columns as `values`, with values' diag(weights) values = I.

    `restore @ c` is the intercept and slopes that equal `values @ c`.
    """

    values: FloatArray
    restore: FloatArray


def orthonormal(columns: FloatArray, weights: FloatArray, names: Sequence[str]) -> Basis:
    centre = weights @ columns / weights.sum()
    design = with_constant(columns - centre)
    root = np.sqrt(weights)[:, None]
    triangle = upper_factor(design * root)
    # Against the columns before centring, whose rounding is what is left of a constant one.
    lengths = np.sqrt(weights @ np.square(columns))
    for index in np.flatnonzero(np.diag(triangle)[1:] <= COLLINEAR * lengths)[:1]:
        raise InvalidProblem(
            f"The column {names[index]!r} is constant, or a combination of the others; leave it out "
            "(the intercept is always fitted)."
        )
    restore = np.linalg.inv(triangle)
    values = design @ restore
    restore[0] -= centre @ restore[1:]
    return Basis(values, restore)


def upper_factor(tall: FloatArray) -> FloatArray:
    """R with R'R = tall'tall and a diagonal that is not negative."""
    height = max(_SLAB_ROWS, 8 * tall.shape[1])
    if len(tall) > height:
        # Slabs are factored in the cache, and their triangles have the same R.
        tall = np.vstack(
            [np.linalg.qr(tall[top : top + height], mode="r") for top in range(0, len(tall), height)]
        )
    triangle = np.asarray(np.linalg.qr(tall, mode="r"))
    return triangle * np.where(np.diag(triangle) < 0, -1, 1)[:, None]


def square_root(covariance: FloatArray) -> FloatArray:
    """R with R'R = covariance, whatever the units. A negative eigenvalue is rounding, and counts as zero."""
    sizes = np.sqrt(np.abs(np.diag(covariance)))
    units = np.where(sizes > 0, sizes, 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(units, units))
    return (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T * sizes


def with_constant(columns: FloatArray) -> FloatArray:
    return np.column_stack([np.ones(len(columns)), columns])


def row_weights(regression: Regression) -> FloatArray:
    """Scaled so that they sum to Kish's effective number of rows."""
    if regression.weights is None:
        return np.ones(regression.response.size)
    weights = regression.weights / regression.weights.max()
    return weights * weights.sum() / (weights @ weights)


def require_enough_rows(weights: FloatArray, least: int, remedy: str = "") -> None:
    if weights.sum() < least - 1e-9:
        worth = "" if np.all(weights == 1) else f", worth {weights.sum():.1f} of equal weight"
        raise InvalidProblem(
            f"There are {weights.size} rows{worth}, and this fit needs {least}; "
            f"give more rows or fewer columns{remedy}."
        )


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Weighted by `weights`, with the textbook sds. `basis` spans the constant and the covariates."""

    basis: Basis
    weights: FloatArray
    mean: FloatArray
    sd: FloatArray
    residuals: FloatArray
    residual_sd: float


def least_squares(regression: Regression) -> LeastSquares:
    weights, count = row_weights(regression), len(regression.names) + 1
    require_enough_rows(weights, count + 1)
    basis = orthonormal(regression.covariates, weights, regression.names)
    offset = weights @ regression.response / weights.sum()
    centred = regression.response - offset
    found = (weights * centred) @ basis.values
    residuals = centred - basis.values @ found
    residual_sd = float(np.sqrt(weights @ np.square(residuals) / (weights.sum() - count)))
    mean = basis.restore @ found
    mean[0] += offset
    sd = residual_sd * np.linalg.norm(basis.restore, axis=1)
    return LeastSquares(basis, weights, mean, sd, residuals, residual_sd)


def require_noise(regression: Regression, plain: LeastSquares) -> None:
    if plain.residual_sd <= 1e-14 * np.abs(regression.response).max():
        raise InvalidProblem(
            f"The covariates give {regression.response_name!r} exactly, so there is no noise; "
            "check the columns, or give the measurement sds."
        )
