"""Sparse Cholesky by CHOLMOD. Every call into scikit-sparse is in this file."""

from __future__ import annotations

from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.linalg.patterns import analysed, canonical
from mixlap.linalg.solver import NotDefinite
from mixlap.linalg.supernodal import SupernodalFactor

if TYPE_CHECKING:
    from mixlap.linalg.panels import Panels

# Bytes of a factor for each stored entry of its matrix, as on a large 2-D mesh.
_BYTES_FOR_ENTRY = 100


@cache
def _library() -> Any:
    try:
        return import_module("sksparse.cholmod")
    except ImportError:
        return None


def is_installed() -> bool:
    return _library() is not None


def _columns(matrix: sparse.csr_array) -> sparse.csc_matrix:
    """A symmetric matrix's rows are its columns. Long indices let the factor pass 2**31 entries."""
    rows = canonical(matrix)
    columns = sparse.csc_matrix((rows.data, rows.indices, rows.indptr), rows.shape)
    columns.indices, columns.indptr = columns.indices.astype(np.int64), columns.indptr.astype(np.int64)
    return columns


def minimum_degree(pattern: sparse.csr_array) -> IntArray:
    return _library().analyze(_columns(pattern), mode="simplicial", ordering_method="amd", use_long=True).P()


class _Analysis:
    def __init__(self, matrix: sparse.csr_array) -> None:
        # The other modes accept an indefinite matrix.
        self.symbolic = _library().analyze(_columns(matrix), mode="supernodal", use_long=True)
        self.order = self.symbolic.P()
        self.places = np.argsort(self.order)


class CholmodFactor(SupernodalFactor):
    def _factorise(self, matrix: sparse.csr_array) -> None:
        self._analysis = analysed(_Analysis, matrix, self.form.base)
        try:
            self._factor = self._analysis.symbolic.cholesky(_columns(matrix))
        except _library().CholmodNotPositiveDefiniteError:
            raise NotDefinite from None
        self.foreign_bytes = _BYTES_FOR_ENTRY * matrix.nnz

    def _panels(self) -> Panels:
        """CHOLMOD has no selected inverse, and factoring again in its order costs less than reading its L."""
        from mixlap.linalg.panels import Panels
        from mixlap.linalg.structure import Structure

        matrix = self.form.assembled()
        structure = Structure(matrix, lambda _: self._analysis.order)
        self.foreign_bytes = 8 * int(structure.offsets[-1])
        return Panels(matrix, structure)

    def whiten(self, block: FloatArray) -> FloatArray:
        return self._factor.solve_L(block[self._analysis.order], use_LDLt_decomposition=False)

    def colour(self, block: FloatArray) -> FloatArray:
        return self._factor.solve_Lt(block, use_LDLt_decomposition=False)[self._analysis.places]

    @cached_property
    def log_determinant(self) -> float:
        return float(self._factor.logdet())
