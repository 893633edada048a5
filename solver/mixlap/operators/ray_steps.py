"""The innermost loops of Joseph's method, in vector instructions. Importing this module loads numba.

Each step interpolates between two neighbouring cells, which hold one number for each vector of the block.
The tuples `lanes`, `pitch`, `power` and `back` only carry their lengths, which numba knows at compile time:
the block's width, the numbers from one cell to the next, the power of the entries, and 2 to go backward.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixlap.operators.emitter import CACHE_LINE, SUM_BYTES, WHOLE, Emitter
from mixlap.operators.ray_paths import FRACTION_BITS

# Bands of a Gram matrix that are found in one pass.
BANDS = 16
_MOST_STEPS = 4
_MANTISSA_BITS = {32: 23, 64: 52}


def _cut(emit: Emitter, position: Any) -> Any:
    """A cell and its shares must come from the same bits, of which a lane holds only so many."""
    return emit.builder.and_(position, WHOLE(-(2 ** max(FRACTION_BITS - emit.bits, 0))))


def _fractions(emit: Emitter, position: Any, count: int) -> Any:
    """The position's fraction fills each lane, so that a sum of them overflows and stays a fraction."""
    top = emit.builder.lshr(emit.builder.shl(position, WHOLE(64 - FRACTION_BITS)), WHOLE(64 - emit.bits))
    return emit.spread(emit.builder.trunc(top, ir.IntType(emit.bits)), count)


class _Walk:
    """A ray's steps across a strip. A step reads its two cells as one vector."""

    def __init__(self, emit: Emitter, span: Any, lanes: int, pitch: int, is_squared: bool) -> None:
        self._emit, self._lanes, self._pitch, self._is_squared = emit, lanes, pitch, is_squared
        builder, (line, start, slope), self._strip = emit.builder, span, emit.array(0)
        self._position, self._slope = emit.variable(_cut(emit, start)), _cut(emit, slope)
        self._stride = builder.mul(builder.extract_value(self._strip.shape, 1), WHOLE(pitch))
        self._line = emit.variable(builder.mul(line, self._stride))

    def take(self, rounds: Any, together: int, carried: Any) -> Any:
        """Takes `rounds` times `together` steps. Returns their sum, or else spreads `carried` over them."""
        emit, builder, pair = self._emit, self._emit.builder, 2 * self._lanes
        # One register of fractions serves one wide step, or several narrow ones.
        count = min(together * pair, 8 * CACHE_LINE // emit.bits)
        apart = max(count // pair, 1)
        start, turn = (_fractions(emit, own, count) for own in (builder.load(self._position), self._slope))
        ahead = [turn.type([step + k // pair for k in range(count)]) for step in range(0, together, apart)]
        fractions = [emit.variable(builder.add(start, builder.mul(turn, steps))) for steps in ahead]
        leap, sums = (
            builder.mul(turn, turn.type([together] * count)),
            [emit.zeros(apart * pair) for _ in ahead],
        )
        with cgutils.for_range(builder, rounds):
            for own, total in zip(fractions, sums, strict=True):
                shares, places = (
                    self._shares(emit.advanced(own, leap), apart),
                    [self._step() for _ in range(apart)],
                )
                if carried is None:
                    emit.add_to(total, shares, emit.joined([emit.load(place) for place in places]))
                else:
                    for k, place in enumerate(places):
                        emit.add_to(place, emit.picked(shares, range(k * pair, (k + 1) * pair)), carried)
        return emit.folded(sums, self._lanes)

    def _step(self) -> Any:
        emit, builder = self._emit, self._emit.builder
        cell = builder.lshr(emit.advanced(self._position, self._slope), WHOLE(FRACTION_BITS))
        offset = builder.add(emit.advanced(self._line, self._stride), builder.mul(cell, WHOLE(self._pitch)))
        return emit.place(self._strip, offset, 2 * self._lanes)

    def _shares(self, fractions: Any, steps: int) -> Any:
        """1 - f for each step's first cell, and f for its second."""
        emit, builder, whole, count = self._emit, self._emit.builder, fractions.type, fractions.type.count
        reals, lanes = ir.VectorType(emit.real, count), range(2 * steps * self._lanes)
        # Below the exponent of 1, the bits of f read as 1 + f.
        mantissa = builder.lshr(fractions, whole([emit.bits - _MANTISSA_BITS[emit.bits]] * count))
        shifted = builder.bitcast(builder.or_(mantissa, builder.bitcast(reals([1.0] * count), whole)), reals)
        if count < len(lanes):
            sides = builder.fsub(reals([2.0] * count), shifted), builder.fsub(shifted, reals([1.0] * count))
            shares = emit.picked(sides[0], [k % count + count * (k // self._lanes) for k in lanes], sides[1])
        else:
            # Both cells lie in one register, and one multiply-add serves them.
            signs, starts = (
                reals([own[k // self._lanes % 2] for k in lanes]) for own in ((-1.0, 1.0), (2.0, -1.0))
            )
            shares = builder.fadd(
                builder.fmul(shifted, signs, flags=["contract"]), starts, flags=["contract"]
            )
        return builder.fmul(shares, shares) if self._is_squared else shares


def _type_follow(
    _: Any,
    strip: Any,
    data: Any,
    row: Any,
    span: Any,
    weight: Any,
    lanes: Any,
    pitch: Any,
    power: Any,
    back: Any,
) -> Any:
    """Adds `weight` times a ray's sum over a strip to `data[row]`, or spreads `data[row]` back over it.

    `span` is (first line, position on it, slope, number of lines), with position and slope in fixed point.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit, width, carried = Emitter(context, builder, signature, arguments), len(lanes), None
        *start, count = cgutils.unpack_tuple(builder, arguments[3])
        walk = _Walk(emit, start, width, len(pitch), len(power) == 2)
        scale = emit.spread(context.cast(builder, arguments[4], weight, strip.dtype), width)
        own = emit.place(emit.array(1), builder.mul(arguments[2], WHOLE(width)), width)
        if len(back) == 2:
            carried = emit.picked(builder.fmul(emit.load(own), scale), [*range(width)] * 2)
        together = min(4 * SUM_BYTES // (width * emit.bits), _MOST_STEPS)
        most = walk.take(builder.udiv(count, WHOLE(together)), together, carried)
        rest = walk.take(builder.urem(count, WHOLE(together)), 1, carried)
        if carried is None:
            emit.add_to(own, scale, builder.fadd(most, rest))
        return context.get_dummy_value()

    return types.void(strip, data, types.int64, span, weight, lanes, pitch, power, back), generate


def _type_carry(
    _: Any, image: Any, strip: Any, pixel: Any, cell: Any, lanes: Any, pitch: Any, back: Any
) -> Any:
    """Copies a pixel to its cell in the flattened strip, or going backward adds the cell to the pixel.

    Where a cell has room for it, it repeats its right neighbour, so that no step straddles cache lines or a
    part of an earlier write.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit, width = Emitter(context, builder, signature, arguments), len(lanes)
        own = emit.place(emit.array(0), builder.mul(arguments[2], WHOLE(width)), width)
        for before in range(0, len(pitch), width):
            offset = builder.sub(builder.mul(arguments[3], WHOLE(len(pitch))), WHOLE(before))
            place = emit.place(emit.array(1), offset, width)
            if len(back) == 2:
                emit.add_to(own, emit.load(place))
            else:
                emit.store(place, emit.load(own))
        return context.get_dummy_value()

    return types.void(image, strip, types.int64, types.int64, lanes, pitch, back), generate


def _type_add_tents(_: Any, strip: Any, shifts: Any, cell: Any, numbers: Any) -> Any:
    """Adds height * max(0, 1 - |offset + shift|) to each of the BANDS numbers of a cell.

    `numbers` is (height, offset, column). The rows of `shifts` are limits, the shifts where the column is
    below them, and the shifts elsewhere.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = Emitter(context, builder, signature, arguments)
        height, offset, column = (
            emit.spread(own, BANDS) for own in cgutils.unpack_tuple(builder, arguments[3])
        )
        limits, near, far = (emit.load(emit.place(emit.array(1), WHOLE(k * BANDS), BANDS)) for k in range(3))
        gaps = builder.fadd(offset, builder.select(builder.fcmp_ordered("<", column, limits), near, far))
        one, zero = gaps.type([1.0] * BANDS), gaps.type(None)
        left, right = builder.fadd(one, gaps), builder.fsub(one, gaps)
        tents = builder.select(builder.fcmp_ordered("<", left, right), left, right)
        tents = builder.select(builder.fcmp_ordered(">", tents, zero), tents, zero)
        emit.add_to(emit.place(emit.array(0), builder.mul(arguments[2], WHOLE(BANDS)), BANDS), height, tents)
        return context.get_dummy_value()

    return types.void(strip, shifts, types.int64, numbers), generate


follow: Any = intrinsic(_type_follow)
carry: Any = intrinsic(_type_carry)
add_tents: Any = intrinsic(_type_add_tents)
