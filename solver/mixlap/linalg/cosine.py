"""The orthonormal cosine transform of each column of a block, seen as a grid."""

from __future__ import annotations

import math

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.executor import free_threads
from mixlap.operators.blocks import aligned_like

# Up to these sides a matrix product is faster than the FFT: for any side, and for one with a large factor.
_MATRIX_SIDE, _AWKWARD_MATRIX_SIDE = 100, 400
# Below this many numbers, the FFT's threads take longer to wake than to work.
_THREADS_FROM = 2**18


class CosineTransform:
    """Both directions use their block up."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        self.grid = grid
        self._bases = {side: cosine_basis(side, side) for side in grid if _suits_matrix(side)}

    def forward(self, block: FloatArray) -> FloatArray:
        return self._along_axes(block, inverse=False)

    def inverse(self, block: FloatArray) -> FloatArray:
        return self._along_axes(block, inverse=True)

    def _along_axes(self, block: FloatArray, *, inverse: bool) -> FloatArray:
        for axis, side in enumerate(self.grid):
            lines = block.reshape(math.prod(self.grid[:axis]), side, -1)
            if side in self._bases:
                basis = self._bases[side].astype(block.dtype, copy=False)
                basis, block = basis.T if inverse else basis, aligned_like(block)
                if lines.shape[2] == 1:
                    np.matmul(lines[:, :, 0], basis.T, out=block.reshape(-1, side))
                else:
                    np.matmul(basis, lines, out=block.reshape(lines.shape))
            else:
                from scipy import fft

                workers = free_threads() if block.size >= _THREADS_FROM else 1
                block = (fft.idct if inverse else fft.dct)(
                    lines, axis=1, norm="ortho", overwrite_x=True, workers=workers
                ).reshape(block.shape)
        return block


def cosine_basis(side: int, count: int) -> FloatArray:
    """The first `count` rows of the orthonormal cosine transform."""
    basis = np.cos(np.pi / side * np.outer(np.arange(count), np.arange(side) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def _suits_matrix(side: int) -> bool:
    has_small_factors = (2 * 3 * 5 * 7 * 11 * 13) ** 10 % side == 0
    return side <= (_MATRIX_SIDE if has_small_factors else _AWKWARD_MATRIX_SIDE)
