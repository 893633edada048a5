"""Convolution by direct sums, a line at a time. Importing this module loads numba.

A grid has three axes here, and a line runs along the last. It holds each cell's numbers side by side, so a
sum over the kernel is a sum of shifted lines, whatever the block's width.

An axis is (cells, rows, taps, margin, edges). Row m has the tap t on the place m + t - margin, and a place
past the edges stands for a cell or for none. Beside a mirror, two taps of a row share one cell.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixlap.operators.compiled import kernel
from mixlap.operators.emitter import CACHE_LINE, SUM_BYTES, WHOLE, Emitter
from mixlap.spec.declared import EDGES

_REFLECT, _PERIODIC = EDGES.index("reflect"), EDGES.index("periodic")


def _type_combine(_: Any, source: Any, out: Any, run: Any, offsets: Any, weights: Any, count: Any) -> Any:
    """out[start + i] = the sum over t < count of weights[t] * source[offsets[t] + i], for i < length.

    `run` is (start, length).
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = Emitter(context, builder, signature, arguments)
        given, wanted, shifts, factors = map(emit.array, (0, 1, 3, 4))
        start, length = cgutils.unpack_tuple(builder, arguments[2])
        done = emit.variable(WHOLE(0))
        for lanes in (8 * SUM_BYTES // emit.bits, 32, 8, 1):
            with cgutils.for_range(
                builder, builder.udiv(builder.sub(length, builder.load(done)), WHOLE(lanes))
            ):
                at, total = emit.advanced(done, WHOLE(lanes)), emit.zeros(lanes)
                with cgutils.for_range(builder, arguments[5]) as tap:
                    seen = emit.load(emit.place(given, builder.add(at, emit.entry(shifts, tap.index)), lanes))
                    emit.add_to(total, emit.spread(emit.entry(factors, tap.index), lanes), seen)
                emit.store(emit.place(wanted, builder.add(start, at), lanes), builder.load(total))
        return context.get_dummy_value()

    return types.void(source, out, run, offsets, weights, types.int64), generate


_combine: Any = intrinsic(_type_combine)


@kernel
def _taps(axis: Any, row: int, cell: int) -> tuple[int, int]:
    """The two taps of a row that lie on a cell. None is the index of the zero that pads the kernel."""
    cells, _, taps, margin, edges = axis
    direct, mirrored = cell - row + margin, taps
    if edges == _PERIODIC:
        direct %= cells
    elif edges == _REFLECT:
        mirrored = margin - row - cell - 1 + (2 * cells if margin <= row + cell else 0)
    if not 0 <= cell < cells:
        return taps, taps
    return direct if 0 <= direct < taps else taps, min(mirrored, taps)


@kernel
def _link(axis: Any, place: int, tap: int, transposed: bool) -> tuple[int, int, int]:
    """The place that the result's `place` reads through `tap`, or -1; and which is the row and the cell."""
    cells, rows, _, margin, edges = axis
    other = place + (margin - tap if transposed else tap - margin)
    if edges == _PERIODIC:
        other %= cells
    if not 0 <= other < (rows if transposed else cells):
        other = -1
    return (other, other, place) if transposed else (other, place, other)


@kernel
def _filter_line(
    source: Any,
    first_plane: int,
    out: Any,
    start: int,
    line: Any,
    span: Any,
    stage: Any,
    mode: Any,
    scratch: Any,
) -> None:
    """Writes the cells `span` of the result's `line`, whose cell 0 is at `out[start]`.

    `source` is flat, and starts at `first_plane`. `stage` is (padded kernel, axes, partner's shift).
    """
    (values, axes, shift), (width, transposed, is_paired, is_largest) = stage, mode
    offsets, weights, bases, folded, links = scratch
    planes, lines, cells = axes[0][int(transposed)], axes[1][int(transposed)], axes[2][int(transposed)]
    # The kernel's lines, folded at the mirrors: for each entry, and for its partner.
    count, taps = 0, axes[2][2]
    for deep in range(axes[0][2]):
        z, row_z, cell_z = _link(axes[0], line[0], deep, transposed)
        for down in range(axes[1][2] if z >= 0 else 0):
            y, row_y, cell_y = _link(axes[1], line[1], down, transposed)
            if y >= 0:
                bases[count] = (((z - first_plane) % planes) * lines + y) * cells * width
                for side in range(1 + is_paired):
                    a, b = _taps(axes[0], row_z, cell_z + side * shift[0])
                    c, d = _taps(axes[1], row_y, cell_y + side * shift[1])
                    for tap in range(taps + 1):
                        folded[side, count, tap] = (
                            values[a, c, tap] + values[a, d, tap] + values[b, c, tap] + values[b, d, tap]
                        )
                count += 1
    # Between the rims, all cells have the same weights.
    rim = taps - 1 if transposed and axes[2][0] != axes[2][1] else taps // 2
    inner_start, inner_end = (
        rim + max(-shift[2], 0),
        min(axes[2][int(not transposed)] - rim - max(shift[2], 0), span[1]),
    )
    place = span[0]
    while place < span[1]:
        length, used = inner_end - place if inner_start <= place < inner_end else 1, 0
        for tap in range(taps):
            x, row, cell = _link(axes[2], place, tap, transposed)
            links[tap, 0] = x
            links[tap, 1], links[tap, 2] = _taps(axes[2], row, cell)
            links[tap, 3], links[tap, 4] = _taps(axes[2], row, cell + shift[2])
        # Line by line, since lines that lie far apart may evict each other from the cache.
        for k in range(count):
            for tap in range(taps):
                x, a, b, c, d = links[tap, 0], links[tap, 1], links[tap, 2], links[tap, 3], links[tap, 4]
                if x >= 0:
                    weight = folded[0, k, a] + folded[0, k, b]
                    weights[used] = weight * (folded[1, k, c] + folded[1, k, d]) if is_paired else weight
                    offsets[used] = bases[k] + x * width
                    used += weight != 0
        if is_largest:
            for i in range(length):
                best = 0.0
                for k in range(used):
                    best = max(best, weights[k] * source[np.uint64(offsets[k] + i)])
                out[start + place + i] = best
        else:
            _combine(source, out, (start + place * width, length * width), offsets, weights, used)
        place += length


@kernel
def filter_planes(
    source: Any,
    out: Any,
    firsts: Any,
    planes: Any,
    span: Any,
    stages: Any,
    is_separable: bool,
    mode: Any,
    scales: Any,
) -> None:
    """Writes the cells `span` of each line in the range `planes` of the result, times `scales` if it has any.

    `source` and `out` are flat, and start at the planes `firsts`; a plane out of range is wrapped or skipped.
    A separable kernel's two `stages` go across the lines and then along them. Any other is the first alone.
    `mode` is (width, transposed, is_paired, is_largest). A paired entry (m, j) is multiplied by its partner
    (m, j + shift). With `is_largest`, the largest term stands for each sum, and the width is 1.
    """
    (values, axes, _), width, side = stages[0], mode[0], int(not mode[1])
    lines, cells = axes[1][side], stages[1][1][2][side]
    most, taps = values.shape[0] * values.shape[1], stages[1][0].shape[2]
    offsets, bases, links = (
        np.empty(most * taps, np.int64),
        np.empty(most, np.int64),
        np.empty((taps, 5), np.int64),
    )
    scratch = offsets, np.empty(most * taps, out.dtype), bases, np.empty((2, most, taps)), links
    between = np.empty(axes[2][0] * width * is_separable + CACHE_LINE, out.dtype)
    between = between[-np.int64(between.ctypes.data) % CACHE_LINE // out.itemsize :]
    for plane in range(planes[0], planes[1]):
        z = plane % axes[0][side] if axes[0][4] == _PERIODIC else plane
        for y in range(lines if 0 <= z < axes[0][side] else 0):
            start = ((plane - firsts[1]) * lines + y) * cells * width
            for stage in range(1 + is_separable):
                given, first, line = (between, 0, (0, 0)) if stage else (source, firsts[0], (z, y))
                wanted, at, part = (
                    (out, start, span) if stage == is_separable else (between, 0, (0, axes[2][0]))
                )
                _filter_line(given, first, wanted, at, line, part, stages[stage], mode, scratch)
            for x in range(span[0], span[1] if len(scales) else 0):
                scale, own = out.dtype.type(scales[(z * lines + y) * cells + x]), out[start + x * width :]
                for lane in range(width):
                    own[lane] *= scale
