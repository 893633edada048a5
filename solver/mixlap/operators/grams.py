"""A' diag(w) A as a dense matrix, by whichever of BLAS, SciPy and a kernel is quickest for A."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from mixlap import tiled
from mixlap.arrays import FloatArray, Matrix
from mixlap.executor import free_threads, thread_map
from mixlap.operators.base import SPARSE_GRAM_COST, gram_work, sparse_gram

# Costs are in BLAS multiplications, as `SPARSE_GRAM_COST` is.
_KERNEL_COST = 16
_SCIPY_OVERHEAD = 1e7
# A solve's twenty or so cheaper Gram matrices cannot win back the time that loading numba takes.
_KERNEL_FROM_COST = 2e8
_SLAB_ENTRIES = 2**20
_TILE = 64


def dense_gram(matrix: Matrix, weights: FloatArray) -> FloatArray:
    """The weights may have either sign."""
    if isinstance(matrix, sparse.csr_array):
        pairs, by_blas = gram_work(matrix), matrix.shape[0] * matrix.shape[1] ** 2
        by_scipy = SPARSE_GRAM_COST * pairs + _SCIPY_OVERHEAD
        if min(by_scipy, by_blas) >= _KERNEL_FROM_COST and _KERNEL_COST * pairs < by_blas:
            return mirrored(_lower_by_kernel(matrix, weights))
        if by_scipy < by_blas:
            return sparse_gram(matrix, weights).toarray()
    return mirrored(_lower_by_blas(matrix, weights))


def mirrored(lower: FloatArray) -> FloatArray:
    """Copy the lower triangle over the upper, in place, in tiles that stay in the cache."""
    is_upper = ~np.tri(_TILE, dtype=bool)
    for start in range(0, len(lower), _TILE):
        band = slice(start, start + _TILE)
        lower[:start, band] = lower[band, :start].T
        corner = lower[band, band]
        np.copyto(corner, corner.T, where=is_upper[: len(corner), : len(corner)])
    return lower


def _lower_by_blas(matrix: Matrix, weights: FloatArray) -> FloatArray:
    rows, size = matrix.shape
    total, step = np.zeros((size, size), order="F"), max(_SLAB_ENTRIES // size, 256)
    for start in range(0, rows, step):
        slab = matrix[start : start + step] if step < rows else matrix
        slab = slab.toarray() if isinstance(slab, sparse.csr_array) else slab
        own = weights[start : start + step]
        # A NaN weight must reach the result.
        for sign, chosen in ((1.0, ~(own <= 0)), (-1.0, own < 0)):
            if chosen.any():
                part = slice(None) if chosen.all() else chosen
                root = np.multiply(np.sqrt(sign * own[part])[:, None], slab[part], dtype=float, order="F")
                tiled.add_gram(total, sign, root)
    return total.T


def _lower_by_kernel(matrix: sparse.csr_array, weights: FloatArray) -> FloatArray:
    from mixlap.operators.gram_kernel import add_lower_gram

    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    size = matrix.shape[1]
    total = np.zeros((size, size))
    # Equal shares of the triangle. Each entry is summed by one thread, in one order.
    edges = np.rint(size * np.sqrt(np.linspace(0, 1, free_threads() + 1))).astype(int).tolist()
    arrays = matrix.indptr, matrix.indices, matrix.data, np.ascontiguousarray(weights, float), total
    thread_map(lambda part: add_lower_gram(*arrays, edges[part], edges[part + 1]), range(len(edges) - 1))
    return total
