"""Kernels that sort the entries of a CSR matrix into `tiles`. Importing this module loads numba."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixlap.operators.compiled import kernel
from mixlap.operators.tile_kernels import SLICE_ROWS


@kernel
def count_entries(
    indptr: Any,
    indices: Any,
    transposed: Any,
    shifts: Any,
    places: Any,
    mask: Any,
    counts: Any,
    lasts: Any,
    span: Any,
) -> None:
    """Counts each entry of the CSR rows `span` in counts[places[panel, window] + (row & mask)].

    The same place in `lasts` gets the last such entry's column within its panel.
    """
    for i in range(span[0], span[1]):
        for position in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.int64(indices[position])
            row, column = (j, i) if transposed else (i, j)
            tile = places[np.uint64(column >> shifts[0]), np.uint64(row >> shifts[1])]
            segment = np.uint64(tile + (row & mask))
            counts[segment] += 1
            lasts[segment] = column & ((1 << shifts[0]) - 1)


@kernel
def place_entries(
    indptr: Any,
    indices: Any,
    data: Any,
    transposed: Any,
    shifts: Any,
    places: Any,
    cursors: Any,
    entries: Any,
    span: Any,
) -> bool:
    """Writes each entry of the CSR rows `span` at its segment's cursor. True if every tail fits."""
    columns, singles, tails = entries
    column_mask, row_mask, fits = (1 << shifts[0]) - 1, (1 << shifts[1]) - 1, True
    for i in range(span[0], span[1]):
        for position in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.int64(indices[position])
            row, column = (j, i) if transposed else (i, j)
            tile = places[np.uint64(column >> shifts[0]), np.uint64(row >> shifts[1])]
            segment = np.uint64(tile + (row & row_mask))
            to = np.uint64(cursors[segment])
            cursors[segment] += SLICE_ROWS
            single = np.float32(data[position])
            tail = np.float64(data[position]).view(np.int64) - np.float64(single).view(np.int64)
            columns[to], singles[to] = column & column_mask, single
            # Entries that came as float32 leave these pages untouched, and so take no memory here.
            if tail:
                tails[to] = tail
            fits &= np.int32(tail) == tail and np.isfinite(single)
    return fits
