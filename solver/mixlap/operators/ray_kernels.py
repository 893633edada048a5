"""Joseph's method ray by ray, on blocks of vectors. Importing this module loads numba.

Each kernel takes one strip of the image's lines, from `top` on. It follows a bundle of rays of like slope
across it from left to right, so that the cells which they share are read from the first cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mixlap.operators.compiled import kernel
from mixlap.operators.emitter import CACHE_LINE, prefetch
from mixlap.operators.ray_paths import FRACTION_BITS, MARGIN
from mixlap.operators.ray_steps import BANDS, add_tents, carry, follow

# How many rays early a ray's data are asked for.
_AHEAD = 12
_RAYS_PER_CELL = 16
# Cells that are copied in a row: few enough for a strip of columns to be read in order too.
_RUN = 8
_CROSSING = np.dtype(
    [("start", "i8"), ("slope", "i8"), ("weight", "f8"), ("row", "i4"), ("line", "i2"), ("steps", "i2")]
)


@kernel
def _crossings(paths: Any, weights: Any, top: int, bottom: int, slots: Any, found: Any) -> int:
    """Lists in `found` the rays that cross the strip, by where they do, and counts them.

    `slots` is scratch space, with an entry for each cell of a line and one more.
    """
    middle = (top + bottom) // 2
    for cell in range(len(slots)):
        slots[cell] = 0
    for is_placing in range(2):
        for ray in range(len(paths)):
            first, end, slope = max(paths[ray, 1], top), min(paths[ray, 2], bottom), paths[ray, 4]
            if first < end:
                start = paths[ray, 3] + (first - paths[ray, 1]) * slope
                key = np.uint64(start + (min(max(middle, first), end - 1) - first) * slope >> FRACTION_BITS)
                if is_placing:
                    own = found[np.uint64(slots[key])]
                    own.row, own.line, own.steps = paths[ray, 0], first - top, end - first
                    own.start, own.slope, own.weight = start, slope, weights[ray]
                slots[key] += 1
        count = 0
        for cell in range(0 if is_placing else len(slots)):
            count, slots[cell] = count + slots[cell], count
    return slots[-1]


@kernel
def follow_strip(
    image: Any,
    layout: Any,
    strip: Any,
    data: Any,
    paths: Any,
    weights: Any,
    lanes: Any,
    pitch: Any,
    power: Any,
    back: Any,
) -> None:
    """Adds the rays' sums over a strip of `image` to `data`; or going backward, their spread to `image`.

    `layout` is (top, bottom, cells in a line, rows of `image` from line to line, and from cell to cell).
    `strip` is scratch space of the shape (lines, stride, len(pitch)), with zeros in its margins.
    """
    top, bottom, size, down, along = layout
    slots, found = np.empty(strip.shape[1], np.int64), np.empty(_RAYS_PER_CELL * size, _CROSSING)
    # The strip is filled before the rays going forward, and emptied after them going backward.
    for phase in range(2):
        if phase + 1 == len(back):
            for run in range(0, size, _RUN):
                for line in range(bottom - top):
                    for cell in range(run, min(run + _RUN, size)):
                        pixel, place = (top + line) * down + cell * along, line * len(slots) + MARGIN + cell
                        carry(image, strip, pixel, place, lanes, pitch, back)
        for begin in range(0, 0 if phase else len(paths), len(found)):
            count = _crossings(paths[begin : begin + len(found)], weights[begin:], top, bottom, slots, found)
            for slot in range(count):
                own, later = found[slot], found[np.uint64(min(slot + _AHEAD, count - 1))]
                for lane in range(0, len(lanes), CACHE_LINE // data.itemsize):
                    prefetch(data, later.row * len(lanes) + lane)
                span = np.int64(own.line), own.start, own.slope, np.int64(own.steps)
                follow(strip, data, own.row, span, own.weight, lanes, pitch, power, back)


@kernel
def largest_on_strip(strip: Any, top: int, data: Any, paths: Any, weights: Any, is_backward: bool) -> None:
    """As `follow_strip` on one vector, with the largest term in place of each sum. `strip` has margins."""
    for ray in range(len(paths)):
        first, end, slope = max(paths[ray, 1], top), min(paths[ray, 2], top + len(strip)), paths[ray, 4]
        position, row, best = paths[ray, 3] + (first - paths[ray, 1]) * slope, paths[ray, 0], 0.0
        carried = weights[ray] * data[row]
        for line in range(first - top, end - top):
            at, cell = np.uint64(line), np.uint64(position >> FRACTION_BITS)
            beyond, next_cell = (position & (2**FRACTION_BITS - 1)) * 2.0**-FRACTION_BITS, cell + np.uint64(1)
            position += slope
            if is_backward:
                strip[at, cell] = max(strip[at, cell], (1 - beyond) * carried)
                strip[at, next_cell] = max(strip[at, next_cell], beyond * carried)
            else:
                best = max(best, max((1 - beyond) * strip[at, cell], beyond * strip[at, next_cell]))
        if not is_backward:
            data[row] = max(data[row], weights[ray] * best)


@kernel
def bands_on_strip(
    strip: Any, top: int, size: int, transposed: bool, paths: Any, weights: Any, distances: Any
) -> None:
    """Adds weights[m] a[m, j] a[m, j + distances[k]] to band k of pixel j in `strip`, which has margins.

    a[m, j] is the share of pixel j in ray m. Pixels past the image's last row count as if it went on.
    """
    # The partner lies some rows down and columns right; or, past the edge, one more down and far to the left.
    downs, rights, shifts = np.zeros(BANDS), np.zeros(BANDS), np.zeros((3, BANDS))
    for band in range(len(distances)):
        downs[band], rights[band] = divmod(distances[band], size)
        shifts[0, band] = size - rights[band]
    slots, found = np.empty(strip.shape[1], np.int64), np.empty(_RAYS_PER_CELL * size, _CROSSING)
    for begin in range(0, len(paths), len(found)):
        rays = paths[begin : begin + len(found)]
        for slot in range(_crossings(rays, weights[begin:], top, top + len(strip), slots, found)):
            own = found[slot]
            position, slope, weight = own.start, own.slope * 2.0**-FRACTION_BITS, own.weight
            per_down, per_right = (-1.0, slope) if transposed else (slope, -1.0)
            for band in range(len(distances)):
                shifts[1, band] = downs[band] * per_down + rights[band] * per_right
                shifts[2, band] = (downs[band] + 1) * per_down - shifts[0, band] * per_right
            for line in range(own.line, own.line + own.steps):
                cell, beyond = (
                    position >> FRACTION_BITS,
                    (position & (2**FRACTION_BITS - 1)) * 2.0**-FRACTION_BITS,
                )
                position += own.slope
                for side in range(2):
                    column, offset = float(top + line if transposed else cell + side - MARGIN), beyond - side
                    numbers = weight * (1 - abs(offset)), offset, column
                    add_tents(strip, shifts, line * len(slots) + cell + side, numbers)
