"""The orthonormal cosine transform of each column of a block, seen as a grid."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.executor import free_threads
from mixlap.operators.blocks import aligned_like

if TYPE_CHECKING:
    from mixlap.linalg.butterflies import Butterflies

# Up to these sides a matrix product is faster than the FFT: for any side, and for one with a large factor.
_MATRIX_SIDE, _AWKWARD_MATRIX_SIDE = 100, 400
# Below this many numbers, the FFT's threads take longer to wake than to work.
_THREADS_FROM = 2**18
# Stages win from this many numbers, for sides whose panels fit in the cache and whose factors are small.
_STAGES_FROM, _LEAST_STAGED_SIDE, _MOST_STAGED_SIDE, _MOST_RADIX = 2**17, 40, 4096, 100


class CosineTransform:
    """Both directions use their block up."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        self.grid = grid
        self._bases = {side: _basis(side) for side in grid if _suits_matrix(side)}

    def forward(self, block: FloatArray) -> FloatArray:
        return self._along_axes(block, inverse=False)

    def inverse(self, block: FloatArray) -> FloatArray:
        return self._along_axes(block, inverse=True)

    def _along_axes(self, block: FloatArray, *, inverse: bool) -> FloatArray:
        for axis, side in enumerate(self.grid):
            lines = block.reshape(math.prod(self.grid[:axis]), side, -1)
            if lines.shape[2] % 8 == 0 and block.size >= _STAGES_FROM and (staged := _staged(side)):
                block = np.ascontiguousarray(block)
                staged[inverse].transform(block.reshape(lines.shape))
            elif side in self._bases:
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


@lru_cache(32)
def _staged(side: int) -> tuple[Butterflies, Butterflies] | None:
    """The transform and its inverse, for an even side whose factors are small enough."""
    radices, left = [], side // 2
    for factor in (4, *range(2, _MOST_RADIX)):
        while left > 1 and left % factor == 0:
            radices.append(factor)
            left //= factor
    if side % 2 or left > 1 or not _LEAST_STAGED_SIDE <= side <= _MOST_STAGED_SIDE:
        return None
    from mixlap.linalg.butterflies import Butterflies, cosine_stages

    stages = list(cosine_stages(side, radices))
    return Butterflies(stages), Butterflies([stage.T for stage in reversed(stages)])


def _basis(side: int) -> FloatArray:
    basis = np.cos(np.pi / side * np.outer(np.arange(side), np.arange(side) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def _suits_matrix(side: int) -> bool:
    has_small_factors = (2 * 3 * 5 * 7 * 11 * 13) ** 10 % side == 0
    return side <= (_MATRIX_SIDE if has_small_factors else _AWKWARD_MATRIX_SIDE)
