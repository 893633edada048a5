"""An operator that acts along each axis of a grid in turn, as a Gaussian blur does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.operators.base import Operator

# Up to here the entries are given, as the dense solver's steps expect.
_DENSE_UNKNOWNS = 3000
# Along a longer side, a fast transform beats a product with a matrix.
_LONGEST_SIDE = 512
# BLAS does about this many multiplications in the time of one of a sparse product's.
_BLAS_GAIN = 8


def suits(grid: tuple[int, ...]) -> bool:
    """The second condition keeps the work space of `gram` within its result."""
    return max(grid) <= _LONGEST_SIDE and max(grid) ** 3 <= math.prod(grid) ** 2


class Separable(Operator):
    """The Kronecker product of square matrices, one for each axis."""

    def __init__(self, factors: Sequence[FloatArray]) -> None:
        self._factors, self._grid = factors, [len(factor) for factor in factors]
        self.shape = (math.prod(self._grid), math.prod(self._grid))

    def apply(self, block: FloatArray, /) -> FloatArray:
        return self._along_axes(self._factors, block)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return self._along_axes([factor.T for factor in self._factors], block)

    def _along_axes(self, factors: Sequence[FloatArray], block: FloatArray) -> FloatArray:
        for axis, factor in enumerate(factors):
            block = factor.astype(block.dtype) @ block.reshape(math.prod(self._grid[:axis]), len(factor), -1)
        return block.reshape(self.shape[0], -1)

    @property
    def work(self) -> int:
        return self.shape[0] * math.ceil(sum(self._grid) / _BLAS_GAIN)

    @property
    def work_if_dense(self) -> int:
        return self.shape[0] ** 2 * max(self._grid)

    def entries(self) -> FloatArray | None:
        return self._entries if self.shape[0] <= _DENSE_UNKNOWNS else None

    @cached_property
    def _entries(self) -> FloatArray:
        return reduce(np.kron, self._factors)

    def squared(self) -> Separable:
        return Separable([np.square(factor) for factor in self._factors])

    def gram(self, weights: FloatArray) -> FloatArray:
        """Sums the weights along one axis at a time, against the pairs of that factor's columns."""
        total = weights.reshape(self._grid)
        for factor in self._factors:
            total = np.tensordot(total, factor[:, :, None] * factor[:, None, :], (0, 0))
        return total.transpose(*range(0, total.ndim, 2), *range(1, total.ndim, 2)).reshape(self.shape)
