"""Convolution by transforms: with a long kernel, and with a Gaussian, which cosines diagonalise."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
from scipy import fft, sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.executor import free_threads
from mixlap.operators.base import EPS
from mixlap.operators.filters import DirectConvolution, extended_cells
from mixlap.operators.formula import Formula
from mixlap.spec.declared import Convolution
from mixlap.spec.operators import MatrixFree

# Two transforms cost about this many sparse multiplications for each cell.
_FFT_WORK = 100
# Past this many widths the kernel is below the rounding of its sum.
_REACH = 9
# Direct sums beat the transform up to this reach in 1, 2 and 3 dimensions, where numba is worth loading.
_MOST_REACH, _DIRECT_FROM_CELLS = (200, 100, 10), 10_000


class FourierConvolution(Formula):
    """Extends the image past its edges, convolves by the FFT, and keeps the part that nothing wraps into.

    The FFT's rounding is relative to the largest value anywhere, and could make a small variance negative.
    So all that concerns single entries is left to direct sums.
    """

    def __init__(self, description: Convolution) -> None:
        self.shape, kernel, cells = description.shape, description.kernel, extended_cells(description)
        self._sides = tuple(fft.next_fast_len(side, real=True) for side in cells.shape)
        self._kept = tuple(
            slice(width - 1, side) for width, side in zip(kernel.shape, cells.shape, strict=True)
        )
        self._data_grid, self._gains = description.data_grid, fft.rfftn(kernel, self._sides)[..., None]
        spare = [(0, fast - side) for fast, side in zip(self._sides, cells.shape, strict=True)]
        cells = np.pad(cells, spare, constant_values=-1).ravel()
        filled = np.flatnonzero(cells >= 0)
        ones = np.ones(filled.size, np.float32)
        self._extend = sparse.csr_array((ones, (filled, cells[filled])), (cells.size, self.shape[1]))
        self._direct = DirectConvolution(description)
        self.entry_bound = self._direct.entry_bound
        self.inexactness = 4 * EPS * math.log2(cells.size + 1)

    @property
    def work(self) -> int:
        return _FFT_WORK * math.prod(self._sides)

    def squared(self) -> Formula | None:
        return self._direct.squared()

    def largest_in_rows(self, scales: FloatArray, *, transposed: bool = False) -> FloatArray:
        return self._direct.largest_in_rows(scales, transposed=transposed)

    def gram_bands(self, weights: FloatArray, distances: IntArray) -> FloatArray | None:
        return self._direct.gram_bands(weights, distances)

    def _matrix(self) -> sparse.csr_array:
        return self._direct.probe()

    def apply(self, block: FloatArray, /) -> FloatArray:
        blurred = self._filter((self._extend @ block).reshape(*self._sides, -1), self._gains)
        return blurred[self._kept].reshape(self.shape[0], -1)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        placed = np.zeros((*self._sides, block.shape[1]), block.dtype)
        placed[self._kept] = block.reshape(*self._data_grid, -1)
        return self._extend.T @ self._filter(placed, self._gains.conj()).reshape(-1, block.shape[1])

    def _filter(self, images: FloatArray, gains: FloatArray) -> FloatArray:
        axes, workers = tuple(range(len(self._sides))), free_threads()
        spectrum = fft.rfftn(images, axes=axes, workers=workers)
        spectrum *= gains.astype(spectrum.dtype)
        return fft.irfftn(spectrum, self._sides, axes, overwrite_x=True, workers=workers)


def gaussian_blur(grid: tuple[int, ...], width: float) -> Convolution | MatrixFree:
    """Convolution with exp(-k**2 / (2 width**2)) at whole offsets k along each axis, scaled to sum to 1.

    It is `scipy.ndimage.gaussian_filter` in the mode "reflect", without the cut-off that would make the
    operator jump as the width changes.
    """
    reach = math.ceil(_REACH * width)
    if math.prod(grid) >= _DIRECT_FROM_CELLS and 0 < reach <= min(min(grid) // 8, _MOST_REACH[len(grid) - 1]):
        line = np.exp(-((np.arange(-reach, reach + 1) / width) ** 2) / 2)
        return Convolution(
            reduce(np.multiply.outer, [line / line.sum()] * len(grid)), grid=grid, stored=False
        )
    gains = np.ones(())
    for side in grid:
        gains = np.multiply.outer(gains, _transfer(side, width))
    axes = tuple(range(len(grid)))

    def apply(block: FloatArray) -> FloatArray:
        spectrum = fft.dctn(block.reshape(*grid, -1), axes=axes)
        spectrum *= gains[..., None]
        return fft.idctn(spectrum, axes=axes, overwrite_x=True).reshape(block.shape)

    return MatrixFree((gains.size, gains.size), apply, apply, blocks=True)


def _transfer(side: int, width: float) -> FloatArray:
    frequencies = np.pi * np.arange(side) / side
    if width < 1:
        offsets = np.arange(-_REACH, _REACH + 1)
        gains = np.cos(np.outer(frequencies, offsets)) @ np.exp(-((offsets / width) ** 2) / 2)
    else:
        # Poisson's summation formula, whose terms fall the faster the wider the kernel.
        aliases = 2 * math.pi * np.arange(-2, 3)
        gains = np.exp(-((width * np.add.outer(frequencies, aliases)) ** 2) / 2).sum(axis=1)
    return gains / gains[0]
