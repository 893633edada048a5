"""A sparse matrix, or its transpose, cut into tiles whose part of a block stays in a core's own cache.

Columns are cut into panels and rows into windows, and a tile is where the two cross. A row's entries in one
panel are a segment. A slice interleaves eight segments of a tile, padded with zeros to the longest, so that
their sums run side by side and neighbouring rows reuse what they load. An entry takes ten bytes: its column
within the panel, its float32 rounding, and the tail that restores the float64's bits.

Every row is summed panel by panel, in an order that the threads do not change.
Importing this module loads numba.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.executor import thread_count, thread_map
from mixlap.operators.blocks import aligned
from mixlap.operators.shares import equal_ranges
from mixlap.operators.tile_kernels import SLICE_ROWS, tiled_product
from mixlap.operators.tile_layout_kernels import count_entries, place_entries

# 4,096 rows of a float32 block are 512 KiB. Wider panels serve where those would cut the rows too short.
_PANEL_SHIFTS = (12, 13)
_WINDOW_SHIFT = 10
# With fewer entries than this in the average row or segment, plain CSR is as fast on wide blocks.
_LEAST_ROW, _LEAST_SEGMENT = 40, 12
# Sorting a tile's segments by length saves padding but parts neighbours, so it waits for this much.
_SORT_FROM_PADDING = 1.12
_MOST_PADDING = 1.4
# Every panel adds to the same rows of the result, so this many at a time stay in the shared cache.
_BAND_ROWS = 2**15
_ENTRIES_IN_TASK = 2**20


@dataclass(frozen=True, kw_only=True)
class Tiles:
    row_count: int
    column_count: int
    shifts: tuple[int, int]  # of a panel's columns and a window's rows
    entries: tuple[Any, Any, Any]  # columns, float32 values and tails
    starts: IntArray  # each slice's first entry
    # Twice each segment's row, plus one for a row's first. Row `row_count` is a spare.
    rows: IntArray
    empty_rows: IntArray
    first_slices: IntArray  # by panel and window
    work_before: IntArray  # by window
    # False where an entry is beyond float32's range, so that no tail restores it.
    is_exact: bool

    def serves(self, block: FloatArray, *, flipped: bool) -> bool:
        """Padding would spread an infinity in a row that it multiplies by zero. Unflipped, those are few."""
        is_precise = self.is_exact or block.dtype == np.float32
        return is_precise and bool(np.isfinite(block[:: 1 if flipped else 1 << self.shifts[0]]).all())

    def product(self, block: FloatArray, power: int, threads: int) -> FloatArray:
        """The entries to `power`, 1 or 2, times a block that is laid out for the kernels."""
        out = aligned(self.row_count + 1, block.shape[1], block.dtype)
        out[self.empty_rows] = 0

        def band(windows: tuple[int, int]) -> None:
            layout = self.entries, self.starts, self.rows, self.first_slices.take(windows, axis=1)
            tiled_product(*layout, self.shifts[0], block, out, power - 1, (0,) * block.shape[1], ())

        thread_map(
            band, equal_ranges(self.work_before, threads * -(-self.row_count // (threads * _BAND_ROWS)))
        )
        return out[:-1]

    def flipped_product(self, block: FloatArray, power: int) -> FloatArray:
        """The same with the transpose, in up to twice the time that its own tiles would take."""
        out, shift = aligned(self.column_count, block.shape[1], block.dtype), self.shifts[0]

        def panel(number: int) -> None:
            part = out[number << shift : (number + 1) << shift]
            part[:] = 0
            layout = (
                self.entries,
                self.starts,
                self.rows,
                self.first_slices[number, None].take((0, -1), axis=1),
            )
            tiled_product(*layout, shift, block, part, power - 1, (0,) * block.shape[1], (0,))

        thread_map(panel, range(len(self.first_slices)))
        return out


def tiled(matrix: sparse.csr_array, transposed: bool) -> Tiles | None:
    """None where tiles would not be faster than CSR. No transposed copy is made on the way."""
    rows = matrix.shape[transposed]
    if matrix.nnz < _LEAST_ROW * rows or rows >= 2**30:
        return None
    # Few rows still give the threads some windows each.
    window_shift = min(max((rows // 16).bit_length(), 5), _WINDOW_SHIFT)
    # Not the shared pool, whose threads may all be waiting for these tiles.
    with ThreadPoolExecutor(thread_count()) as pool:
        for panel_shift in _PANEL_SHIFTS:
            if tiles := _Cutter(matrix, transposed, (panel_shift, window_shift), pool).tiles():
                return tiles
    return None


class _Cutter:
    def __init__(
        self, matrix: sparse.csr_array, transposed: bool, shifts: tuple[int, int], pool: ThreadPoolExecutor
    ) -> None:
        self._matrix, self._transposed, self._shifts, self._pool = matrix, transposed, shifts, pool
        self._row_count, self._window = matrix.shape[transposed], 1 << shifts[1]
        self._grid = -(-matrix.shape[not transposed] >> shifts[0]), -(-self._row_count >> shifts[1])

    def tiles(self) -> Tiles | None:
        count, (panels, windows) = self._matrix.nnz, self._grid
        if _LEAST_SEGMENT * panels * windows > count:
            return None
        sizes, _ = self._counts(np.arange(panels * windows), 0, panels * windows)
        filled = np.flatnonzero(sizes)
        if 2 * len(filled) * self._window > count:
            return None
        places = np.zeros(panels * windows, np.int64)
        places[filled] = self._window * np.arange(len(filled))
        lengths, last_columns = self._counts(places, self._window - 1, len(filled) * self._window)
        if _LEAST_SEGMENT * np.count_nonzero(lengths) > count:
            return None
        segments, steps = _slices(lengths.reshape(-1, self._window), last_columns.reshape(-1, self._window))
        starts = np.concatenate([[0], SLICE_ROWS * steps.cumsum()])
        if starts[-1] > _MOST_PADDING * count:
            return None
        cursors = np.zeros(len(lengths), np.int64)
        cursors[segments] = starts[:-1, None] + np.arange(SLICE_ROWS)
        entries = (
            np.zeros(starts[-1], np.uint16),
            np.zeros(starts[-1], np.float32),
            np.zeros(starts[-1], np.int32),
        )
        fits = self._each_span(place_entries, self._matrix.data, *self._geometry(places), cursors, entries)
        tile_of_slice = filled[segments[:, 0] >> self._shifts[1]]
        rows = (tile_of_slice % windows * self._window)[:, None] + (segments & (self._window - 1))
        rows = np.minimum(rows, self._row_count).ravel()
        firsts = np.full(self._row_count + 1, len(rows))
        np.minimum.at(firsts, rows, np.arange(len(rows)))
        marked = (2 * rows).astype(np.int32)
        marked[firsts[firsts < len(rows)]] += 1
        corners = windows * np.arange(panels)[:, None] + np.arange(windows + 1)
        return Tiles(
            row_count=self._row_count,
            column_count=self._matrix.shape[not self._transposed],
            shifts=self._shifts,
            entries=entries,
            starts=starts,
            rows=marked,
            empty_rows=np.flatnonzero(firsts == len(rows)),
            first_slices=np.searchsorted(tile_of_slice, corners),
            work_before=np.concatenate([[0], sizes.reshape(self._grid).sum(axis=0).cumsum()]),
            is_exact=all(fits),
        )

    def _geometry(self, places: IntArray) -> tuple[bool, tuple[int, int], IntArray]:
        return self._transposed, self._shifts, places.reshape(self._grid)

    def _counts(self, places: IntArray, mask: int, size: int) -> tuple[IntArray, Any]:
        counts, last_columns = np.zeros(size, np.int64), np.full(size, 2**16 - 1, np.uint16)
        self._each_span(count_entries, *self._geometry(places), mask, counts, last_columns)
        return counts, last_columns

    def _each_span(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The spans of CSR rows end where tiles do, so no two write to the same place."""
        indptr, indices = self._matrix.indptr, self._matrix.indices
        step, rows = 1 << self._shifts[not self._transposed], len(indptr) - 1
        ranges = equal_ranges(np.append(indptr[:-1:step], indptr[-1]), len(indices) // _ENTRIES_IN_TASK + 1)
        spans = [(first * step, min(last * step, rows)) for first, last in ranges]
        return list(self._pool.map(lambda span: function(indptr, indices, *arguments, span), spans))


def _slices(lengths: IntArray, last_columns: Any) -> tuple[IntArray, IntArray]:
    """From the segments' lengths by tile: each slice's segments, as flat indices, and its longest."""
    # Segments that end near each other tend to share their columns. The empty ones go last.
    order = np.argsort(last_columns, axis=1, kind="stable")
    padded = SLICE_ROWS * _longest(np.take_along_axis(lengths, order, axis=1)).reshape(len(order), -1).sum(
        axis=1
    )
    ragged = padded > _SORT_FROM_PADDING * lengths.sum(axis=1)
    # Keys of 16 bits get a radix sort.
    order[ragged] = np.argsort(
        ~np.minimum(lengths[ragged], 2**16 - 1).astype(np.uint16), axis=1, kind="stable"
    )
    order += lengths.shape[1] * np.arange(len(order))[:, None]
    steps = _longest(lengths.take(order))
    return order.reshape(-1, SLICE_ROWS)[steps > 0], steps[steps > 0]


def _longest(lengths: IntArray) -> IntArray:
    return np.maximum.reduceat(lengths.ravel(), np.arange(0, lengths.size, SLICE_ROWS))
