"""A field with more unknowns than data, cut down to the directions that the data see.

With A = B U' for orthonormal U, the data depend only on w = U'x, whose covariance is U'K U. So B and w have
the marginal likelihood of A and x, and factors that are only as large as the data are many.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas

from mixlap.arrays import FloatArray, IntArray
from mixlap.model.fields import FieldRoots
from mixlap.model.target import Target
from mixlap.operators.dense import DenseOperator
from mixlap.operators.stored import stored_operator
from mixlap.spec.fields import Field, neighbour_count

# With more data than this for each unknown, the rotation costs more than it spares.
_MOST_ROWS = 0.8


class SeenRoots(FieldRoots):
    """Roots for w. U picks the unknowns `cells`, and then multiplies them by `basis`, if there is one."""

    def __init__(self, field: Field, cells: IntArray, basis: FloatArray | None) -> None:
        super().__init__(field)
        self._cells, self._basis = cells, basis

    def _all_correlations(self, places: FloatArray) -> FloatArray:
        among = super()._all_correlations(places[self._cells])
        if self._basis is None:
            return among
        return blas.dgemm(1.0, self._basis, blas.dsymm(1.0, among, self._basis), trans_a=True)


def can_be_cut(field: Field, target: Target) -> bool:
    rows, columns = target.operator.shape
    is_dense = neighbour_count(columns, field.neighbours) is None
    return is_dense and target.covariance is None and rows <= _MOST_ROWS * columns


def cut_down(field: Field, target: Target) -> tuple[Target, SeenRoots]:
    """The target for w about its prior mean, and the roots from which its prior is still to be made."""
    entries = sparse.csr_array(target.with_entries().operator.entries())
    # Even an operator of zeros keeps an unknown, so that it is refused as any other would be.
    cells = np.unique(entries.indices) if entries.nnz else np.zeros(1, int)
    entries, offsets = entries[:, cells], target.residuals(target.prior.mean[:, None])[:, 0]
    if entries.shape[0] > _MOST_ROWS * len(cells):
        return replace(target, operator=stored_operator(entries), data=offsets), SeenRoots(field, cells, None)
    basis, upper = linalg.qr(entries.toarray().T, mode="economic", overwrite_a=True, check_finite=False)
    operator = DenseOperator(np.ascontiguousarray(upper.T))
    return replace(target, operator=operator, data=offsets), SeenRoots(field, cells, basis)
