"""The cosine transform as a product of sparse stages, run on many lines at once. Importing this loads numba.

SciPy's transform takes four lines at a time and copies each, which cost as much as a scan's two products.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.executor import free_threads, thread_map
from mixlap.operators.blocks import aligned
from mixlap.operators.compiled import kernel
from mixlap.operators.emitter import WHOLE, Emitter

# Rows of a stage that are found together, from one reading of their inputs.
_TOGETHER = 4
_THREADS_FROM = 2**18


def cosine_stages(side: int, radices: list[int]) -> Iterator[sparse.coo_array]:
    """Makhoul's method: the reordered line, read as complex numbers, has a Stockham FFT of half the length.

    `radices` multiply to half of `side`. The stages come in the order that they act in.
    """
    half, stride = side // 2, 1
    places = np.r_[np.arange(0, side, 2), np.arange(side - 1, 0, -2)]
    for radix in radices:
        rest = half // stride // radix
        p, q, j, k = np.indices((rest, stride, radix, radix)).reshape(4, -1)
        turns = np.exp(-2j * np.pi * (p * j / (rest * radix) + j * k / radix))
        rows, columns = 2 * (q + stride * (radix * p + j)), 2 * (q + stride * (p + k * rest))
        yield sparse.coo_array(
            (
                np.r_[turns.real, -turns.imag, turns.imag, turns.real],
                (
                    np.r_[rows, rows, rows + 1, rows + 1],
                    places[np.r_[columns, columns + 1, columns, columns + 1]],
                ),
            ),
            (side, side),
        )
        places, stride = np.arange(side), stride * radix
    # Coefficient k is the real part of own Z_k + other conj(Z_-k).
    k = np.arange(side)
    turn, shift = np.exp(-0.5j * np.pi * k / side), -1j * np.exp(-2j * np.pi * k / side)
    own, other = (np.sqrt(np.where(k, 2, 1) / side) / 2 * turn * (1 + sign * shift) for sign in (1, -1))
    near, far = 2 * (k % half), 2 * (-k % half)
    values, columns = np.r_[own.real, -own.imag, other.real, other.imag], np.r_[near, near + 1, far, far + 1]
    yield sparse.coo_array((values, (np.tile(k, 4), places[columns])), (side, side))


class Butterflies:
    """A product of two or more square stages."""

    def __init__(self, stages: list[sparse.coo_array]) -> None:
        self._side = stages[0].shape[0]
        rows, counts, columns, values = map(np.concatenate, zip(*map(_grouped, stages), strict=True))
        self._pattern = rows.reshape(len(stages), -1, _TOGETHER), np.append(0, np.cumsum(counts)), columns
        self._values = {kind: values.astype(kind).ravel() for kind in (np.float32, np.float64)}

    def transform(self, lines: FloatArray) -> None:
        """In place, along the middle axis of a contiguous array whose last axis is a multiple of 8 long."""
        outer, side, inner = lines.shape
        assert lines.flags.c_contiguous and side == self._side and inner % 8 == 0
        lanes, values = 8 if inner % 32 else 32, self._values[lines.dtype.type]
        parts = free_threads() if lines.size >= _THREADS_FROM else 1

        def run(panels: tuple[int, int]) -> None:
            spare = aligned(2 * side, lanes, lines.dtype).reshape(-1)
            _run_stages(lines.reshape(-1), spare, side, inner, panels, *self._pattern, values, (0,) * lanes)

        thread_map(run, pairwise([outer * inner // lanes * part // parts for part in range(parts + 1)]))


def _grouped(stage: sparse.coo_array) -> tuple[Any, ...]:
    """Rows that read the same inputs, in fours: the rows, each group's inputs, and a value for each pair."""
    matrix, side = stage.tocsr(), stage.shape[0]
    order = np.argsort(matrix.indices[matrix.indptr[:-1]], kind="stable")
    # The last row is repeated to fill its group.
    order = np.pad(order, (0, -side % _TOGETHER), "edge").astype(np.int64)
    entries = matrix[order].tocoo()
    group, place = np.divmod(entries.row.astype(np.int64), _TOGETHER)
    keys, slots = np.unique(group * side + entries.col, return_inverse=True)
    values = np.zeros((len(keys), _TOGETHER))
    values[slots, place] = entries.data
    return order, np.bincount(keys // side), keys % side, values


def _type_group(
    _: Any, values: Any, columns: Any, span: Any, rows: Any, source: Any, target: Any, steps: Any, lanes: Any
) -> Any:
    """Writes one group's `rows`. `steps` holds the start and the row stride in `source`, then in `target`.

    `lanes` only carries its length, the lines in a panel, which numba knows at compile time.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit, width = Emitter(context, builder, signature, arguments), len(lanes)
        weights, inputs, read, written = map(emit.array, (0, 1, 4, 5))
        span, rows, steps = (cgutils.unpack_tuple(builder, arguments[index]) for index in (2, 3, 6))
        sums = [emit.zeros(width) for _ in rows]
        with cgutils.for_range_slice(builder, span[0], span[1], WHOLE(1)) as (slot, _):
            offset = builder.add(steps[0], builder.mul(emit.entry(inputs, slot), steps[1]))
            line, first = emit.load(emit.place(read, offset, width)), builder.mul(slot, WHOLE(_TOGETHER))
            for place, total in enumerate(sums):
                weight = emit.entry(weights, builder.add(first, WHOLE(place)))
                emit.add_to(total, emit.spread(weight, width), line)
        for row, total in zip(rows, sums, strict=True):
            offset = builder.add(steps[2], builder.mul(row, steps[3]))
            emit.store(emit.place(written, offset, width), builder.load(total))
        return context.get_dummy_value()

    return types.void(values, columns, span, rows, source, target, steps, lanes), generate


_group: Any = intrinsic(_type_group)


@kernel
def _run_stages(
    flat: Any,
    spare: Any,
    side: int,
    inner: int,
    panels: Any,
    rows: Any,
    starts: Any,
    columns: Any,
    values: Any,
    lanes: Any,
) -> None:
    """A panel goes from `flat` back and forth between the halves of `spare`, which stay in the cache."""
    stages, groups, width = rows.shape[0], rows.shape[1], len(lanes)
    for panel in range(panels[0], panels[1]):
        home = panel * width // inner * side * inner + panel * width % inner
        for stage in range(stages):
            source, start, stride = (spare, (stage + 1) % 2 * side * width, width)
            if stage == 0:
                source, start, stride = flat, home, inner
            target, steps = spare, (start, stride, stage % 2 * side * width, width)
            if stage == stages - 1:
                target, steps = flat, (start, stride, home, inner)
            for group in range(groups):
                at = stage * groups + group
                own = (
                    rows[stage, group, 0],
                    rows[stage, group, 1],
                    rows[stage, group, 2],
                    rows[stage, group, 3],
                )
                _group(values, columns, (starts[at], starts[at + 1]), own, source, target, steps, lanes)
