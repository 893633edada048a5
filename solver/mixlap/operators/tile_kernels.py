"""Kernels that lay out and multiply the tiles of `tiles`. Importing this module loads numba."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixlap.operators.compiled import kernel
from mixlap.operators.emitter import CACHE_LINE, SUM_BYTES, WHOLE, Emitter, _type_prefetch, prefetch

SLICE_ROWS = 8
# The processor's own prefetcher falls behind the entries, by a third of the time on wide blocks.
_AHEAD = 768


def _type_slice_product(
    _: Any,
    block: Any,
    out: Any,
    columns: Any,
    singles: Any,
    tails: Any,
    rows: Any,
    first_column: Any,
    first_row: Any,
    begin: Any,
    end: Any,
    squared: Any,
    lanes: Any,
) -> Any:
    """Adds the slice that holds entries `begin:end`, times `block`, to its rows of `out`: rows[first_row:].

    `squared` is 1 to square each entry, and else 0. The tuple `lanes` only carries the block's width.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit, width = Emitter(context, builder, signature, arguments), len(lanes)
        block, out, columns, singles, tails, rows = map(emit.array, range(6))
        first_column, first_row, begin, end, squared = arguments[6:11]
        together = min(SUM_BYTES * 8 // (width * emit.bits), SLICE_ROWS)
        switch = emit.spread(builder.sitofp(squared, emit.real), together)
        opposite = builder.fsub(switch.type([1.0] * together), switch)
        panel = builder.gep(block.data, [builder.mul(first_column, WHOLE(width))])

        def stored(array: Any, position: Any) -> Any:
            kind = ir.VectorType(array.data.type.pointee, together)
            return builder.load(
                builder.bitcast(builder.gep(array.data, [position]), kind.as_pointer()), align=4
            )

        def values_at(position: Any) -> Any:
            values = stored(singles, position)
            if emit.bits == 64:
                whole = ir.VectorType(WHOLE, together)
                bits = builder.bitcast(builder.fpext(values, switch.type), whole)
                bits = builder.add(bits, builder.sext(stored(tails, position), whole))
                values = builder.bitcast(bits, switch.type)
            # Exactly 1 or the entry, with neither a branch nor a second kernel to compile.
            factors = builder.fadd(
                builder.fmul(values, switch, flags=["contract"]), opposite, flags=["contract"]
            )
            return builder.fmul(values, factors)

        def columns_at(position: Any) -> Iterator[Any]:
            """Read a word at a time, since loads are what the processor is short of. Little-endian."""
            word = ir.IntType(16 * min(together, 4))
            for first in range(0, together, 4):
                place = builder.gep(columns.data, [builder.add(position, WHOLE(first))])
                packed = builder.load(builder.bitcast(place, word.as_pointer()), align=2)
                for shift in range(0, word.width, 16):
                    yield builder.trunc(builder.lshr(packed, word(shift)), ir.IntType(16))

        def row_of(data: Any, index: Any) -> Any:
            start = builder.gep(data, [builder.mul(builder.zext(index, WHOLE), WHOLE(width))])
            return builder.bitcast(start, ir.VectorType(emit.real, width).as_pointer())

        def ask_for(argument: int, offset: Any) -> None:
            call, emit_prefetch = _type_prefetch(None, signature.args[argument], types.int64)
            emit_prefetch(context, builder, call, [arguments[argument], offset])

        for first in range(0, SLICE_ROWS, together):
            # Rows of one number share a vector; wider rows each have their own.
            sums = [emit.zeros(together)] if width == 1 else [emit.zeros(width) for _ in range(together)]
            start = builder.add(begin, WHOLE(first))
            with cgutils.for_range_slice(builder, start, end, WHOLE(SLICE_ROWS)) as (position, _):
                for argument in () if first else range(2, 5 if emit.bits == 64 else 4):
                    ask_for(argument, builder.add(position, WHOLE(_AHEAD)))
                values = values_at(position)
                gathered = [emit.load(row_of(panel, column)) for column in columns_at(position)]
                if width == 1:
                    emit.add_to(sums[0], values, emit.joined(gathered))
                else:
                    for lane, total in enumerate(sums):
                        emit.add_to(total, emit.picked(values, [lane] * width), gathered[lane])
            for lane in range(together):
                total = emit.picked(builder.load(sums[0]), [lane]) if width == 1 else builder.load(sums[lane])
                row = emit.entry(rows, builder.add(first_row, WHOLE(first + lane)))
                place = row_of(out.data, builder.ashr(row, row.type(1)))
                is_new = builder.trunc(row, ir.IntType(1))
                emit.store(
                    place, builder.fadd(total, builder.select(is_new, total.type(None), emit.load(place)))
                )
        return context.get_dummy_value()

    return types.void(block, out, columns, singles, tails, rows, *[types.int64] * 5, lanes), generate


_slice_product: Any = intrinsic(_type_slice_product)


@kernel
def tiled_product(
    entries: Any,
    starts: Any,
    rows: Any,
    spans: Any,
    shift: Any,
    block: Any,
    out: Any,
    squared: Any,
    lanes: Any,
) -> None:
    """Fills the rows of `out` in the slices spans[panel, 0]:spans[panel, 1], which are whole windows."""
    columns, singles, tails = entries
    width, line = len(lanes), CACHE_LINE // block.itemsize
    for panel in range(len(spans)):
        for number in range(spans[panel, 0], spans[panel, 1]):
            first = number * SLICE_ROWS
            if width >= line:
                for lane in range(SLICE_ROWS):
                    for offset in range(0, width, line):
                        prefetch(out, (rows[np.uint64(first + lane)] >> 1) * width + offset)
            begin, end = starts[number], starts[number + 1]
            _slice_product(
                block, out, columns, singles, tails, rows, panel << shift, first, begin, end, squared, lanes
            )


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
