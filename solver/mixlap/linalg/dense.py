"""Dense Cholesky, for small problems."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from mixlap import tiled
from mixlap.arrays import FloatArray
from mixlap.linalg.forms import Form
from mixlap.linalg.solver import Factor, NotDefinite, require_positive_diagonal
from mixlap.operators.base import Operator, column_dots, row_dots
from mixlap.operators.grams import mirrored


def cholesky(matrix: FloatArray) -> FloatArray | None:
    """The factor L' of a symmetric matrix, or None where that is not positive definite.

    Only the result's upper triangle belongs to it.
    """
    upper = np.array(matrix.T, float, order="F")
    return upper if tiled.factor(upper) and np.isfinite(upper.diagonal()).all() else None


def schatten_norm(matrices: FloatArray, squarings: int) -> FloatArray:
    """For symmetric matrices, the eigenvalues' norm of order 2**(squarings + 1), which bounds the largest."""
    scales = np.maximum(np.abs(matrices).max(axis=(-2, -1)), np.finfo(float).tiny)
    powers = matrices / scales[..., None, None]
    for _ in range(squarings):
        powers = _outer_square(powers) if powers.ndim == 2 else powers @ np.swapaxes(powers, -2, -1)
    return scales * np.einsum("...ij,...ij->...", powers, powers) ** (0.5 / 2**squarings)


def _outer_square(matrix: FloatArray) -> FloatArray:
    """matrix matrix'."""
    total = np.zeros((len(matrix), len(matrix)))
    tiled.add_gram(total.T, 1.0, np.asfortranarray(matrix.T, float))
    return mirrored(total)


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
        solved = np.array(block, float, order="C")
        tiled.substitute(self._upper, solved, transposed=not is_upper)
        return solved

    @cached_property
    def _inverse_lower(self) -> FloatArray:
        lower = np.eye(len(self._upper))
        tiled.invert(self._upper, lower.T)
        return lower

    @cached_property
    def inverse_diagonal(self) -> FloatArray:
        return column_dots(self._inverse_lower, self._inverse_lower)

    def inverse(self) -> FloatArray:
        return mirrored(lapack.dlauum(self._inverse_lower.T)[0].T)

    def whitened(self, symmetric: FloatArray) -> FloatArray:
        """inv(L) symmetric inv(L')."""
        return mirrored(lapack.dsygst(symmetric.T, self._upper)[0].T)

    @cached_property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._upper.diagonal()).sum())

    def row_variances(self, operator: Operator) -> FloatArray:
        """The diagonal of B inv(H) B'."""
        variances = np.empty(operator.shape[0])
        for rows, slab in operator.slabs():
            whitened = np.array(slab, float, order="C")
            tiled.substitute(self._upper, whitened.T, transposed=True)
            variances[rows] = row_dots(whitened, whitened)
        return variances
