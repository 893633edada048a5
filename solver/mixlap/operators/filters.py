"""Convolution by direct sums, with each entry exact: for short or separable kernels, and for squares."""

from __future__ import annotations

import copy
import itertools
import math
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.executor import free_threads, thread_map
from mixlap.operators.base import EPS
from mixlap.operators.blocks import aligned, padded
from mixlap.operators.formula import Formula
from mixlap.spec.declared import EDGES, Convolution

# A sum of shifted lines does this many multiplications in the time of one with a sparse matrix.
_SPEED = 3
_THREADS_FROM_WORK = 4_000_000
_ALIGN_FROM_TERMS = 40
# The data of a band of planes stay in the cache between a product and its adjoint.
_BAND_BYTES = 2**23
# How far an entry may be from the product of its factors, in units of EPS.
_SEPARABLE_ROUNDING = 16
_NO_SHIFT, _NO_SCALES = (0, 0, 0), np.zeros(0)


class DirectConvolution(Formula):
    """An image's lines are held as planes of one line each, so that bands always cut the first axis."""

    def __init__(self, description: Convolution) -> None:
        self.shape, self._description, self._is_squared = description.shape, description, False
        cells, rows, taps = map(_three, (description.grid, description.data_grid, description.kernel.shape))
        margins = [0 if description.edges == "valid" else (count - 1) // 2 for count in taps]
        edges = [EDGES.index(description.edges)] * 3
        self._axes = tuple(zip(cells, rows, taps, margins, edges, strict=True))
        factors = _factors(np.flip(description.kernel).reshape(taps))
        self._is_separable, self._factors = len(factors) == 2, [np.pad(factor, (0, 1)) for factor in factors]
        self.entry_bound = description.kernel.size * self.shape[0]
        self.terms = sum(int(np.count_nonzero(factor)) for factor in factors)
        # Rounding in a long sum of equal terms does not cancel, and the factors are rounded too.
        self.inexactness = EPS * (self.terms / 4 + _SEPARABLE_ROUNDING)

    @property
    def work(self) -> int:
        return self.shape[0] * (2 + self.terms // _SPEED)

    def squared(self) -> DirectConvolution | None:
        twin = copy.copy(self)
        twin._is_squared = True
        return None if self._is_squared else twin

    def _matrix(self) -> sparse.csr_array:
        return convolution_matrix(self._description).power(1 + self._is_squared)

    def apply(self, block: FloatArray, /) -> FloatArray:
        return self._product(block, transposed=False)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return self._product(block, transposed=True)

    def normal(self, weights: FloatArray, block: FloatArray, /) -> FloatArray:
        (planes, rows, taps, margin, _), width = self._axes[0], block.shape[1]
        plane = self.shape[0] // rows * width
        step = max(_BAND_BYTES // (plane * block.itemsize), 8 * taps)
        if step + taps > rows:
            return super().normal(weights, block)
        source, scales, out = self._source(block), _flat(weights), aligned(self.shape[1], width, block.dtype)

        def of_part(part: tuple[int, int]) -> None:
            band = aligned(step + taps, plane, block.dtype).ravel()
            for first in range(*part, step):
                end, low = min(first + step, part[1]), first + margin - taps + 1
                self._filter(source, band, (0, low), (low, end + margin), width, False, scales=scales)
                self._filter(band, out.ravel(), (low, 0), (first, end), width, True)

        thread_map(of_part, self._parts(planes, width))
        return out

    def largest_in_rows(self, scales: FloatArray, *, transposed: bool = False) -> FloatArray:
        return self._product(scales[:, None], transposed, is_largest=True)[:, 0]

    def gram_bands(self, weights: FloatArray, distances: IntArray) -> FloatArray | None:
        if self._is_squared:
            return None
        bands, column = np.zeros((len(distances), self.shape[1])), np.asarray(weights, float)[:, None]
        for band, distance in zip(bands, distances.tolist(), strict=True):
            for shift in self._shifts(distance):
                band += self._product(column, True, shift=shift)[:, 0]
        return bands.T

    def _shifts(self, distance: int) -> list[tuple[int, ...]]:
        """The steps along the axes that go this far in the flat grid, between cells that may share a row."""
        (_, lines, cells), found = [axis[0] for axis in self._axes], []
        for carry_x, carry_y in itertools.product((0, 1), repeat=2):
            z, y = divmod(distance // cells + carry_x, lines)
            found.append((z + carry_y, y - carry_y * lines, distance % cells - carry_x * cells))

        def is_near(step: int, axis: tuple[int, ...]) -> bool:
            around = axis[0] - abs(step) if self._description.edges == "periodic" else math.inf
            return abs(step) < axis[0] and min(abs(step), around) < axis[2]

        return [shift for shift in found if all(map(is_near, shift, self._axes))]

    def _product(self, block: FloatArray, transposed: bool, **how: Any) -> FloatArray:
        width, side = block.shape[1], int(not transposed)
        source, out = self._source(block), aligned(self.shape[transposed], width, block.dtype)
        planes, cells = self._axes[0][side], self._axes[2][side]
        parts = [(part, (0, cells)) for part in self._parts(planes, width)]
        if planes == 1 and not self._is_separable:
            parts = [((0, 1), part) for part in self._parts(cells, width)]
        thread_map(
            lambda part: self._filter(
                source, out.ravel(), (0, 0), part[0], width, transposed, span=part[1], **how
            ),
            parts,
        )
        return out

    def _filter(
        self,
        source: FloatArray,
        out: FloatArray,
        firsts: tuple[int, int],
        planes: tuple[int, int],
        width: int,
        transposed: bool,
        *,
        span: tuple[int, int] | None = None,
        shift: tuple[int, ...] | None = None,
        is_largest: bool = False,
        scales: FloatArray = _NO_SCALES,
    ) -> None:
        from mixlap.operators.filter_kernels import filter_planes

        mode = width, transposed, self._is_squared or shift is not None, is_largest
        (deep, down, along), (z, y, x) = self._axes, shift or _NO_SHIFT
        stages = ((self._factors[0], self._axes, (z, y, x)),) * 2
        if self._is_separable:
            read, single = along[transposed], (1, 1, 1, 0, along[4])
            across = self._factors[0], (deep, down, (read, read, 1, 0, along[4])), (z, y, 0)
            stages = across, (self._factors[1], (single, single, along), (0, 0, x))
        span = span or (0, along[not transposed])
        filter_planes(source, out, firsts, planes, span, stages, self._is_separable, mode, scales)

    def _source(self, block: FloatArray) -> FloatArray:
        """Reads that straddle cache lines take twice as long, which is worse than a copy if they are many."""
        is_costly = self.terms >= _ALIGN_FROM_TERMS and block.ctypes.data % 64
        return _flat(padded(block, block.shape[1], block.dtype) if is_costly else block)

    def _parts(self, length: int, width: int) -> list[tuple[int, int]]:
        count = free_threads() if self.work * width >= _THREADS_FROM_WORK else 1
        return list(itertools.pairwise(sorted({length * k // count for k in range(count + 1)})))


def _factors(kernel: FloatArray) -> list[FloatArray]:
    """Two, across the lines and along them, if every entry is their product to rounding; else the kernel."""
    z, y, x = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    across, along = kernel[:, :, x, None], kernel[None, None, z, y] / (kernel[z, y, x] or 1)
    is_product = np.allclose(
        across * along, kernel, rtol=_SEPARABLE_ROUNDING * EPS, atol=EPS**2 * abs(kernel[z, y, x])
    )
    return [across, along] if is_product and across.size + along.size < kernel.size else [kernel]


def _three(sides: tuple[int, ...]) -> tuple[int, ...]:
    return (*sides[:-1], *(1,) * (3 - len(sides)), sides[-1])


def _flat(array: FloatArray) -> FloatArray:
    return np.require(array, requirements=["C", "W"]).ravel()


def convolution_matrix(description: Convolution) -> sparse.csr_array:
    rows, weights = description.shape[0], np.flip(description.kernel).ravel()
    windows = np.lib.stride_tricks.sliding_window_view(extended_cells(description), description.kernel.shape)
    cells = windows.reshape(rows, -1)
    kept = (cells >= 0) & (weights != 0)
    starts = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32)
    values = np.broadcast_to(weights, cells.shape)[kept]
    matrix = sparse.csr_array((values, cells[kept], starts), description.shape)
    matrix.sum_duplicates()
    return matrix


def extended_cells(description: Convolution) -> IntArray:
    """The cell that stands at each place that the kernel reaches, or -1 for none."""
    cells = np.arange(description.shape[1], dtype=np.int32).reshape(description.grid)
    margins = [((width - 1) // 2, width // 2) for width in description.kernel.shape]
    if description.edges == "valid":
        return cells
    if description.edges == "zero":
        return np.pad(cells, margins, constant_values=-1)
    return np.pad(cells, margins, "wrap" if description.edges == "periodic" else "symmetric")
