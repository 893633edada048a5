"""A CSR matrix as an operator: through SciPy while it is small, and then by tiles or the CSR kernel."""

from __future__ import annotations

import copy
import threading
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.executor import free_threads, thread_map
from mixlap.operators.base import BLOCK_WIDTH, EPS, Operator
from mixlap.operators.blocks import aligned, kernel_block, kernel_width, padded
from mixlap.operators.shares import equal_ranges

if TYPE_CHECKING:
    from mixlap.operators.tiles import Tiles

# Below this many entries the kernel cannot win back the time that loading numba takes.
KERNEL_FROM_ENTRIES = 150_000
# Smaller matrices gain little from tiles, since their blocks already stay in a core's cache.
_TILES_FROM_ENTRIES = 1_000_000
# Here memory counts for more than time, so one set of tiles serves both ways. Threads share the columns.
_FLIP_FROM_ENTRIES, _FLIP_FROM_COLUMNS = 2**27, 2**16
# Entries times the bytes in a row of the block, or 16 if that is more.
_THREADS_FROM_WORK = 16_000_000


class StoredCopies:
    """A matrix, and the tiles, transposes, roundings and powers of it that products have asked for."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        self._copies: dict[tuple[bool, type, int], sparse.csr_array] = {(False, np.float64, 1): matrix}
        self._tiles: dict[bool, Tiles | None] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[sparse.csr_array]]:
        """The copies are quicker to make again than to send."""
        return StoredCopies, (self._matrix,)

    def get(self, transposed: bool, dtype: type, power: int) -> sparse.csr_array:
        with self._lock:
            key = (transposed, dtype, power)
            if key not in self._copies:
                if key == (True, np.float64, 1):
                    self._copies[key] = sparse.csr_array(self._matrix.T)
                else:
                    source = self.get(transposed, np.float64, 1)
                    values = (source.data if power == 1 else source.data**power).astype(dtype, copy=False)
                    self._copies[key] = sparse.csr_array(
                        (values, source.indices, source.indptr), source.shape
                    )
            return self._copies[key]

    def tiles(self, transposed: bool) -> Tiles | None:
        if self._matrix.nnz < _TILES_FROM_ENTRIES:
            return None
        from mixlap.operators.tiles import tiled

        with self._lock:
            if transposed not in self._tiles:
                self._tiles[transposed] = tiled(self._matrix, transposed)
            return self._tiles[transposed]


class SparseOperator(Operator):
    def __init__(self, matrix: sparse.csr_array, *, compiled: bool | None = None) -> None:
        self.shape = (matrix.shape[0], matrix.shape[1])
        self._entry_count = int(matrix.nnz)
        self._compiled = matrix.nnz >= KERNEL_FROM_ENTRIES if compiled is None else compiled
        self._power = 1
        # Rounding in a long sum of equal terms does not cancel.
        self.inexactness = EPS * _longest_line(matrix) / 4
        # Shared with the squared operator, whose kernel squares each entry as it reads it.
        self._copies = StoredCopies(matrix)

    @property
    def work(self) -> int:
        return self._entry_count

    def apply(self, block: FloatArray, /) -> FloatArray:
        return self._product(False, block)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return self._product(True, block)

    def entries(self) -> sparse.csr_array:
        return self._copies.get(False, np.float64, self._power)

    def squared(self) -> SparseOperator:
        if self._power == 2:
            return SparseOperator(self.entries(), compiled=self._compiled).squared()
        twin = copy.copy(self)
        twin._power = 2
        return twin

    def gram_bands(self, weights: FloatArray, distances: IntArray) -> FloatArray | None:
        if not self._compiled:
            return None
        from mixlap.operators.kernels import gram_bands

        matrix, out = self._copies.get(False, np.float64, 1), np.zeros((self.shape[1], len(distances)))
        arrays = (
            matrix.indptr,
            matrix.indices,
            matrix.data,
            self._power,
            weights,
            tuple(distances.tolist()),
            out,
        )
        shares = equal_ranges(np.arange(len(out) + 1), self._threads(out))
        thread_map(lambda columns: gram_bands(*arrays, columns), shares)
        return out

    def largest_in_rows(self, scales: FloatArray, *, transposed: bool = False) -> FloatArray:
        """max_j entry[i, j] * scales[j] for each row i, where both are nonnegative."""
        root = scales ** (1 / self._power)
        if not self._compiled:
            matrix, largest = self._copies.get(transposed, np.float64, 1), np.zeros(self.shape[transposed])
            filled, values = (
                np.flatnonzero(np.diff(matrix.indptr)),
                np.abs(matrix.data) * root[matrix.indices],
            )
            largest[filled] = np.maximum.reduceat(values, matrix.indptr[filled])
            return largest**self._power
        from mixlap.operators.kernels import largest_scaled

        matrix = self._copies.get(False, np.float64, 1)

        def part(rows: tuple[int, int]) -> FloatArray:
            largest = np.zeros(self.shape[transposed])
            largest_scaled(matrix.indptr, matrix.indices, matrix.data, root, transposed, largest, rows)
            return largest

        parts = thread_map(part, equal_ranges(matrix.indptr, self._threads(root[:, None])))
        return np.max(parts, axis=0) ** self._power

    def _threads(self, block: FloatArray) -> int:
        work = self._entry_count * max(block.shape[1] * block.itemsize, 16)
        return free_threads() if work >= _THREADS_FROM_WORK else 1

    def _product(self, transposed: bool, block: FloatArray) -> FloatArray:
        if not self._compiled:
            return self._copies.get(transposed, block.dtype.type, self._power) @ block
        parts = [
            self._kernel_product(transposed, block[:, start : start + BLOCK_WIDTH])
            for start in range(0, block.shape[1], BLOCK_WIDTH)
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _kernel_product(self, transposed: bool, block: FloatArray) -> FloatArray:
        used, block = block.shape[1], kernel_block(block)
        if transposed and self._entry_count >= _FLIP_FROM_ENTRIES and self.shape[1] >= _FLIP_FROM_COLUMNS:
            tiles = self._copies.tiles(False)
            if tiles is not None and tiles.serves(block, flipped=True):
                return tiles.flipped_product(block, self._power)[:, :used]
        tiles = self._copies.tiles(transposed)
        if tiles is not None and tiles.serves(block, flipped=False):
            return tiles.product(block, self._power, self._threads(block))[:, :used]
        matrix = self._copies.get(transposed, block.dtype.type, 1)
        return _csr_product(matrix, block, self._power, self._threads(block))[:, :used]


def _longest_line(matrix: sparse.csr_array) -> int:
    """About the most entries in a row or a column; the columns are judged from a sample."""
    stride = matrix.nnz // 200_000 * 2 + 1
    return int(
        max(np.diff(matrix.indptr).max(), stride * np.bincount(matrix.indices[::stride], minlength=1).max())
    )


def _csr_product(matrix: sparse.csr_array, block: FloatArray, power: int, threads: int) -> FloatArray:
    from mixlap.operators.kernels import sparse_product

    out = aligned(matrix.shape[0], block.shape[1], block.dtype)
    arrays, lengths = (
        (matrix.indptr, matrix.indices, matrix.data, block, out),
        ((0,) * block.shape[1], (0,) * power),
    )
    thread_map(lambda rows: sparse_product(*arrays, rows, *lengths), equal_ranges(matrix.indptr, threads))
    return out


def sweep(matrix: sparse.csr_array, block: FloatArray) -> FloatArray:
    """The product with a block, where each row already sees the results of the rows before it."""
    from mixlap.operators.kernels import sparse_product

    width = kernel_width(block.shape[1])
    out = padded(block, width, matrix.dtype)
    sparse_product(matrix.indptr, matrix.indices, matrix.data, out, out, (0, len(out)), (0,) * width, (0,))
    return out[:, : block.shape[1]]
