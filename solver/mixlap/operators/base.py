"""The interface of a linear map."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray, Matrix

# Vectors in a block. Fixed, so that the answer does not depend on the machine.
BLOCK_WIDTH = 32
EPS = float(np.finfo(float).eps)
# SciPy's sparse product costs about this many BLAS multiplications for each of its own.
SPARSE_GRAM_COST = 100
_SLAB_ENTRIES = 2**22


class Operator(ABC):
    """A real (rows, columns) map on blocks with one vector in each column.

    The result is a new array of the block's type, float32 or float64. Inputs are never changed or kept.
    """

    shape: tuple[int, int]
    # An allowance for the relative error of its products, beyond the few eps of any product.
    inexactness: float = 0.0

    @abstractmethod
    def apply(self, block: FloatArray, /) -> FloatArray: ...

    @abstractmethod
    def apply_adjoint(self, block: FloatArray, /) -> FloatArray: ...

    def normal(self, weights: FloatArray, block: FloatArray, /) -> FloatArray:
        """A' diag(weights) A times `block`. The weights are float64, and of either sign."""
        # Imported here, since that module builds on this one.
        from mixlap.operators.blocks import scale_rows

        image = self.apply(block)
        return self.apply_adjoint(scale_rows(weights, image, image))

    @property
    def work(self) -> int:
        """Multiplications in one product with a vector."""
        return self.shape[0] * self.shape[1]

    def entries(self) -> Matrix | None:
        return None

    def squared(self) -> Operator | None:
        """The map whose entries are the squares of these, where they are known."""
        return None

    def times(self, vector: FloatArray) -> FloatArray:
        return self.apply(vector[:, None])[:, 0]

    def adjoint_times(self, vector: FloatArray) -> FloatArray:
        return self.apply_adjoint(vector[:, None])[:, 0]

    def probe(self) -> sparse.csr_array:
        """The entries, from one product for each column."""
        columns = self.shape[1]
        slabs = [
            sparse.csc_array(self.apply(np.eye(columns, min(BLOCK_WIDTH, columns - start), -start)))
            for start in range(0, columns, BLOCK_WIDTH)
        ]
        return sparse.csr_array(sparse.hstack(slabs))

    def slabs(self) -> Iterator[tuple[slice, FloatArray]]:
        """The rows as dense arrays of bounded size."""
        entries = self.entries()
        assert entries is not None
        step = max(_SLAB_ENTRIES // self.shape[1], 1)
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            slab = entries[rows] if step < self.shape[0] else entries
            yield rows, slab.toarray() if isinstance(slab, sparse.csr_array) else slab

    def gram(self, weights: FloatArray) -> FloatArray:
        """A' diag(weights) A as a dense matrix."""
        # Imported here, since that module builds on this one.
        from mixlap.operators.grams import dense_gram

        entries = self.entries()
        assert entries is not None
        return dense_gram(entries, weights)

    def gram_bands(self, weights: FloatArray, distances: IntArray) -> FloatArray | None:
        """The entries (j, j + distance) of A' diag(weights) A, one column for each distance, where cheap."""
        return None

    @property
    def work_if_dense(self) -> int:
        """Multiplications in a dense Gram matrix."""
        return self.shape[0] * self.shape[1] ** 2


def gram_work(matrix: sparse.csr_array) -> float:
    """Multiplications in A'A, which also bounds its stored entries."""
    return float(np.square(np.diff(matrix.indptr), dtype=float).sum())


def sparse_gram(matrix: Matrix, weights: FloatArray) -> sparse.csr_array:
    rows = sparse.csr_array(matrix)
    gram = sparse.csr_array(rows.T @ (sparse.diags_array(weights) @ rows))
    gram.sort_indices()
    return gram


def column_dots(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", left, right)


def row_dots(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->i", left, right)
