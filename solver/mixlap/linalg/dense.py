"""Dense Cholesky, for small problems."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from mixlap.arrays import FloatArray
from mixlap.blas_threads import blas_threads
from mixlap.linalg.forms import Form
from mixlap.linalg.solver import Factor, NotDefinite, require_positive_diagonal
from mixlap.operators.base import Operator, column_dots, row_dots
from mixlap.operators.grams import mirrored


def cholesky(matrix: FloatArray) -> FloatArray | None:
    """The upper factor L' of a symmetric matrix, or None where it is not positive definite."""
    with blas_threads(len(matrix) ** 3 / 6):
        upper, failed = lapack.dpotrf(matrix.T)
    return None if failed or not np.isfinite(upper.diagonal()).all() else upper


def schatten_norm(matrices: FloatArray, squarings: int) -> FloatArray:
    """For symmetric matrices, the eigenvalues' norm of order 2**(squarings + 1), which bounds the largest."""
    scales = np.maximum(np.abs(matrices).max(axis=(-2, -1)), np.finfo(float).tiny)
    powers = matrices / scales[..., None, None]
    for _ in range(squarings):
        powers = _outer_square(powers) if powers.ndim == 2 else powers @ np.swapaxes(powers, -2, -1)
    return scales * np.einsum("...ij,...ij->...", powers, powers) ** (0.5 / 2**squarings)


def _outer_square(matrix: FloatArray) -> FloatArray:
    """matrix matrix'."""
    with blas_threads(len(matrix) ** 3 / 2):
        return mirrored(blas.dsyrk(1.0, matrix.T, trans=1).T)


class DenseFactor(Factor):
    def __init__(self, form: Form) -> None:
        self.form, self.metric = form, form.dense.diagonal()
        require_positive_diagonal(self.metric)
        upper = cholesky(form.dense)
        if upper is None:
            raise NotDefinite
        self._upper = upper

    def whiten(self, block: FloatArray) -> FloatArray:
        return self._substitute(block, is_upper=False)

    def colour(self, block: FloatArray) -> FloatArray:
        return self._substitute(block, is_upper=True)

    def _substitute(self, block: FloatArray, *, is_upper: bool) -> FloatArray:
        if block.shape[1] == 1:
            # The block routine would first repack the factor, which takes four times as long.
            return blas.dtrsv(self._upper, block[:, 0], trans=not is_upper)[:, None]
        with blas_threads(block.size * len(block) / 2):
            # Solving from the right on the transpose spares a copy of a row-major block.
            return blas.dtrsm(1.0, self._upper, block.T, side=1, trans_a=is_upper).T

    @cached_property
    def _inverse_lower(self) -> FloatArray:
        with blas_threads(self.form.size**3 / 6):
            return lapack.dtrtri(self._upper)[0].T

    @cached_property
    def inverse_diagonal(self) -> FloatArray:
        return column_dots(self._inverse_lower, self._inverse_lower)

    def inverse(self) -> FloatArray:
        inverse_upper = self._inverse_lower.T
        with blas_threads(self.form.size**3 / 6):
            return mirrored(lapack.dlauum(inverse_upper)[0].T)

    def whitened(self, symmetric: FloatArray) -> FloatArray:
        """inv(L) symmetric inv(L')."""
        with blas_threads(self.form.size**3 / 2):
            return mirrored(lapack.dsygst(symmetric.T, self._upper)[0].T)

    @cached_property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._upper.diagonal()).sum())

    def row_variances(self, operator: Operator) -> FloatArray:
        """The diagonal of B inv(H) B'."""
        variances = np.empty(operator.shape[0])
        for rows, slab in operator.slabs():
            with blas_threads(slab.size * self.form.size / 2):
                whitened = blas.dtrsm(1.0, self._upper, slab.T, trans_a=1).T
            variances[rows] = row_dots(whitened, whitened)
        return variances
