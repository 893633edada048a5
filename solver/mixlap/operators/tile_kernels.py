"""Kernels that multiply by the tiles of `tiles`. Importing this module loads numba."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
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


class _Slice(Emitter):
    """The instructions for one slice, from the arguments of `_slice_product`."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        super().__init__(context, builder, signature, arguments)
        self._block, self._out, self._columns, self._singles, self._tails, self._rows = map(
            self.array, range(6)
        )
        self._first_column, self._first_row, self._begin, self._end, squared = arguments[6:11]
        self._width = len(signature.args[11])
        # So many of the slice's rows fit in the registers at once.
        self.together = min(SUM_BYTES * 8 // (self._width * self.bits), SLICE_ROWS)
        self._switch = self.spread(builder.sitofp(squared, self.real), self.together)

    def gather(self, first: int) -> None:
        builder, width, lanes = self.builder, self._width, range(self.together)
        panel = self._row(self._block.data, self._first_column)
        # Rows of one number share a vector; wider rows each have their own.
        sums = [self.zeros(self.together)] if width == 1 else [self.zeros(width) for _ in lanes]
        with self._steps(first) as (values, columns):
            gathered = [self.load(self._row(panel, column)) for column in columns]
            if width == 1:
                self.add_to(sums[0], values, self.joined(gathered))
            else:
                for lane in lanes:
                    self.add_to(sums[lane], self.picked(values, [lane] * width), gathered[lane])
        for lane in lanes:
            total = self.picked(builder.load(sums[0]), [lane]) if width == 1 else builder.load(sums[lane])
            row, is_new = self._marked_row(first + lane)
            place = self._row(self._out.data, row)
            self.store(place, builder.fadd(total, builder.select(is_new, total.type(None), self.load(place))))

    def scatter(self, first: int) -> None:
        builder, panel = self.builder, self._row(self._out.data, self._first_column)
        rows = [self._marked_row(first + lane)[0] for lane in range(self.together)]
        # The block has no spare row. Only zeros multiply it, so any other will do.
        spare = builder.extract_value(self._block.shape, 0)
        rows = [builder.select(builder.icmp_unsigned("<", row, spare), row, WHOLE(0)) for row in rows]
        held = [self.load(self._row(self._block.data, row)) for row in rows]
        with self._steps(first) as (values, columns):
            for lane, column in enumerate(columns):
                self.add_to(self._row(panel, column), self.picked(values, [lane] * self._width), held[lane])

    @contextmanager
    def _steps(self, first: int) -> Iterator[tuple[Any, list[Any]]]:
        """The loop over the values and columns of the rows from `first` on."""
        builder = self.builder
        start = builder.add(self._begin, WHOLE(first))
        with cgutils.for_range_slice(builder, start, self._end, WHOLE(SLICE_ROWS)) as (position, _):
            for argument in () if first else range(2, 5 if self.bits == 64 else 4):
                call, generate = _type_prefetch(None, self._kinds[argument], types.int64)
                ahead = builder.add(position, WHOLE(_AHEAD))
                generate(self._context, builder, call, [self._arguments[argument], ahead])
            yield self._values(position), list(self._columns_at(position))

    def _values(self, position: Any) -> Any:
        builder, reals = self.builder, self._switch.type
        values = self._stored(self._singles, position, ir.VectorType(ir.FloatType(), self.together))
        if self.bits == 64:
            wholes = ir.VectorType(WHOLE, self.together)
            tails = self._stored(self._tails, position, ir.VectorType(ir.IntType(32), self.together))
            bits = builder.bitcast(builder.fpext(values, reals), wholes)
            values = builder.bitcast(builder.add(bits, builder.sext(tails, wholes)), reals)
        # Exactly 1 or the entry, with neither a branch nor a second kernel to compile.
        opposite = builder.fsub(reals([1.0] * self.together), self._switch)
        factors = builder.fadd(
            builder.fmul(values, self._switch, flags=["contract"]), opposite, flags=["contract"]
        )
        return builder.fmul(values, factors)

    def _columns_at(self, position: Any) -> Iterator[Any]:
        """Read a little-endian word at a time, since loads are what the processor is short of."""
        builder, word = self.builder, ir.IntType(16 * min(self.together, 4))
        for first in range(0, self.together, 4):
            packed = self._stored(self._columns, builder.add(position, WHOLE(first)), word)
            for shift in range(0, word.width, 16):
                yield builder.zext(builder.trunc(builder.lshr(packed, word(shift)), ir.IntType(16)), WHOLE)

    def _stored(self, array: Any, position: Any, kind: Any) -> Any:
        place = self.builder.gep(array.data, [position])
        return self.builder.load(self.builder.bitcast(place, kind.as_pointer()), align=2)

    def _marked_row(self, lane: int) -> tuple[Any, Any]:
        """The row, and whether this is its first segment."""
        builder = self.builder
        marked = builder.zext(self.entry(self._rows, builder.add(self._first_row, WHOLE(lane))), WHOLE)
        return builder.lshr(marked, WHOLE(1)), builder.trunc(marked, ir.IntType(1))

    def _row(self, start: Any, index: Any) -> Any:
        rows = self.builder.bitcast(start, ir.VectorType(self.real, self._width).as_pointer())
        return self.builder.gep(rows, [index])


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
    flips: Any,
) -> Any:
    """Adds to `out` the slice with entries `begin:end` and rows `rows[first_row:]`, times `block`.

    `squared` is 1 to square each entry, and else 0. The two tuples only carry their lengths: the block's
    width, and 1 to multiply by the slice's transpose or else 0.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Slice(context, builder, signature, arguments)
        for first in range(0, SLICE_ROWS, emit.together):
            (emit.scatter if len(flips) else emit.gather)(first)
        return context.get_dummy_value()

    return types.void(block, out, columns, singles, tails, rows, *[types.int64] * 5, lanes, flips), generate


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
    flips: Any,
) -> None:
    """Multiplies by the slices spans[panel, 0]:spans[panel, 1] of each panel, which are whole windows."""
    columns, singles, tails = entries
    width, line = len(lanes), CACHE_LINE // block.itemsize
    for panel in range(len(spans)):
        for number in range(spans[panel, 0], spans[panel, 1]):
            first = number * SLICE_ROWS
            if width >= line:
                for lane in range(SLICE_ROWS):
                    for offset in range(0, width, line):
                        place = (rows[np.uint64(first + lane)] >> 1) * width + offset
                        if len(flips):
                            prefetch(block, place)
                        else:
                            prefetch(out, place)
            corner, begin, end = panel << shift, starts[number], starts[number + 1]
            _slice_product(
                block, out, columns, singles, tails, rows, corner, first, begin, end, squared, lanes, flips
            )
