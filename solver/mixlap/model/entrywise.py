"""Independent errors on the nonzero entries."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, Matrix
from mixlap.linalg.dense import DenseFactor, schatten_norm
from mixlap.linalg.forms import Base, Form, Term
from mixlap.model.covariance import Directions, RowCovariance
from mixlap.operators.base import Operator, row_dots
from mixlap.operators.blocks import aligned_like, by_slabs
from mixlap.operators.composed import ColumnScaled, PlusRowScaled
from mixlap.operators.formula import Formula
from mixlap.operators.sparse import KERNEL_FROM_ENTRIES, SparseOperator
from mixlap.operators.stored import stored_operator

_MOST_EIGENVALUE_WORK = 2e9


class EntrywiseCovariance(RowCovariance):
    """C_m = diag(V_m), with V = share * S**2. A relative error shares S with the operator.

    An S that is a formula is stored only for what needs its entries one by one, such as a draw of it.
    """

    def __init__(self, sds: SparseOperator | Formula, share: float = 1.0) -> None:
        squares = sds.squared()
        assert squares is not None
        self._sds, self._squares, self._share = sds, squares, share
        self.atom_count = sds.shape[1]

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return self._sds.entries() if isinstance(self._sds, SparseOperator) else self._sds.probe()

    def with_entries(self) -> EntrywiseCovariance:
        is_stored = isinstance(self._sds, SparseOperator)
        return self if is_stored else EntrywiseCovariance(SparseOperator(self._matrix), self._share)

    @property
    def uncertain_entries(self) -> int:
        return int(np.count_nonzero(self._matrix.data))

    def across_rows(self, atoms: FloatArray) -> FloatArray:
        return self._squares.apply(self._shared(atoms))

    def down_columns(self, weights: FloatArray) -> FloatArray:
        return self._squares.apply_adjoint(self._shared(weights))

    def largest_in_columns(self, scales: FloatArray) -> FloatArray:
        return self._squares.largest_in_rows(self._share * scales, transposed=True)

    def forms(self, left: FloatArray, right: FloatArray) -> FloatArray:
        return self._squares.apply(self._shared(left, right))

    def summed_forms(self, block: FloatArray) -> FloatArray:
        return self.across_rows(row_dots(block, block)[:, None])[:, 0]

    def combine(self, weights: FloatArray, block: FloatArray) -> FloatArray:
        return self._shared(self._squares.apply_adjoint(weights), block)

    def _shared(self, *factors: FloatArray) -> FloatArray:
        """The share times the blocks' product, in one pass over memory."""
        first, *others = np.broadcast_arrays(*factors)
        product = aligned_like(first, np.result_type(*factors))

        def multiply(rows: slice) -> None:
            np.multiply(first[rows], self._share, out=product[rows])
            for other in others:
                product[rows] *= other[rows]

        by_slabs(multiply, product)
        return product

    def atom_form(self, base: Base, coefficients: FloatArray) -> Form:
        return Form(base, shift=coefficients, base_weight=0.0)

    def directions(self, point: FloatArray) -> Directions:
        return _EntrywiseDirections(self._squares, self._share * point)

    def trace_bounds(self, variances: FloatArray) -> FloatArray:
        return self._squares.times(self._share * variances)

    def top_bounds(self, ceiling: FloatArray) -> FloatArray:
        return self._squares.largest_in_rows(self._share * ceiling)

    def traces(self, factor: DenseFactor) -> FloatArray:
        return self.trace_bounds(factor.inverse_diagonal)

    def top_eigenvalues(self, covariance: FloatArray) -> FloatArray | float:
        sds = self._matrix
        lengths = np.diff(sds.indptr)
        if np.sum(lengths.astype(float) ** 3) > _MOST_EIGENVALUE_WORK:
            return np.inf
        tops = np.zeros(len(lengths))
        for length in np.unique(lengths[lengths > 0]).tolist():
            alike = np.flatnonzero(lengths == length)
            for rows in np.array_split(alike, min(1 + len(alike) * length**2 // 2**17, len(alike))):
                positions = sds.indptr[rows, None] + np.arange(length)
                columns, scales = sds.indices[positions].astype(np.intp), sds.data[positions]
                blocks = covariance.take(columns[:, :, None] * len(covariance) + columns[:, None, :])
                blocks *= scales[:, :, None]
                blocks *= scales[:, None, :]
                tops[rows] = schatten_norm(blocks, squarings=2)
        return self._share * tops

    def diagonalised(self) -> tuple[None, FloatArray]:
        return None, self._share * np.square(self._matrix.toarray())

    def row_variances(self, row: int) -> FloatArray:
        return self.summed(np.eye(1, self._sds.shape[0], row)[0])

    def row_errors(self, rows: slice, generator: np.random.Generator) -> sparse.csr_array:
        sds = self._matrix[rows]
        errors = np.sqrt(self._share) * sds.data * generator.standard_normal(sds.nnz)
        return sparse.csr_array((errors, sds.indices, sds.indptr), sds.shape)

    def error_penalty(self, rows: slice, errors: Matrix) -> float:
        sds = np.sqrt(self._share) * self._matrix[rows].data
        return float(np.square(sparse.csr_array(errors).data[sds != 0] / sds[sds != 0]).sum())


class _EntrywiseDirections(Directions):
    def __init__(self, squares: SparseOperator | Formula, scales: FloatArray) -> None:
        self.operator = ColumnScaled(squares, scales)
        self._squares, self._scales = squares, scales

    def apply(self, block: FloatArray) -> FloatArray:
        return self.operator.apply(block)

    def term(self, weights: FloatArray) -> Term:
        return self.operator, weights

    def variances(self, of_rows: FloatArray) -> FloatArray:
        return of_rows

    def square_norms(self, scales: FloatArray) -> FloatArray:
        # Fourth powers of the sds could underflow, so one factor of V is taken at its largest.
        weighted = self._squares.times(np.abs(self._scales))
        return weighted * self._squares.largest_in_rows(np.abs(self._scales) * scales)

    def added_to(self, operator: Operator, tilts: FloatArray) -> Operator:
        entries = operator.entries()
        if entries is None or self._squares.entries() is None or operator.work >= 10 * KERNEL_FROM_ENTRIES:
            return PlusRowScaled(operator, sparse.diags_array(tilts, format="csr"), self.operator)
        return stored_operator(entries + sparse.diags_array(tilts) @ self.operator.entries())
