"""What a user of SciPy would run in mixlap's place, written to be as fast as SciPy allows."""

from types import SimpleNamespace

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from benchmarks.speed_reference import symmetric_factor

# About a known mean, n draws give an sd a relative error of 1 / sqrt(2 n).
_DRAWS = 200
_SHORT_ROW = 40


def by_lapack(task):
    """Exact means and sds for an exact operator, from the inverse of a dense Cholesky factor."""
    A = task.A / task.noise_sd
    if A.nnz <= _SHORT_ROW * A.shape[0]:
        H = (A.T @ A + task.precision).toarray().T
    else:
        H = blas.dsyrk(1.0, A.toarray().T, 1.0, task.precision.toarray().T, lower=True, overwrite_c=True)
    factor = linalg.cholesky(H, lower=True, overwrite_a=True, check_finite=False)
    mean = linalg.cho_solve((factor, True), A.T @ task.z / task.noise_sd, check_finite=False)
    inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return SimpleNamespace(mean=mean, sd=np.sqrt(np.einsum("ij,ij->j", inverse, inverse)))


def by_superlu(task):
    """The exact mean for an exact operator, and sds from as many draws as the tolerance needs."""
    stacked, rng = sparse.vstack([task.A / task.noise_sd, task.prior_root], "csr"), np.random.default_rng(0)
    factor, squares = symmetric_factor(sparse.csc_array(stacked.T @ stacked)), 0.0
    for _ in range(_DRAWS // 20):
        squares += np.sum(factor.solve(stacked.T @ rng.standard_normal((stacked.shape[0], 20))) ** 2, axis=1)
    return SimpleNamespace(
        mean=factor.solve(task.A.T @ task.z / task.noise_sd**2), sd=np.sqrt(squares / _DRAWS)
    )


def by_sandwich(table):
    """Least squares with HC3 sds."""
    design = np.column_stack([np.ones(len(table.response)), table.covariates])
    gains = design @ linalg.inv(design.T @ design)
    mean = table.response @ gains
    scaled = (table.response - design @ mean) / (1 - np.einsum("ij,ij->i", design, gains))
    return SimpleNamespace(mean=mean, sd=np.sqrt(scaled**2 @ gains**2))


def by_liml(table):
    """Limited-information maximum likelihood, as a k-class estimator."""
    y, design = table.response, np.column_stack([np.ones(len(table.response)), table.covariates])
    inside = 1 + table.model.endogenous
    exact, both = np.delete(design, inside, axis=1), np.column_stack([y, design[:, inside]])

    def left_by(columns):
        return both - columns @ linalg.solve(columns.T @ columns, columns.T @ both)

    short, long = left_by(exact), left_by(np.hstack([exact, table.model.values]))
    k, moved = linalg.eigvalsh(short.T @ short, long.T @ long)[0], design.copy()
    moved[:, inside] -= k * long[:, 1:]
    inverse = linalg.inv(moved.T @ design)
    mean = inverse @ (moved.T @ y)
    variance = np.sum((y - design @ mean) ** 2) / (len(y) - len(mean))
    return SimpleNamespace(mean=mean, sd=np.sqrt(variance * inverse.diagonal()))
