"""Kernels on CSR matrices. Importing this module loads numba."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixlap.operators.compiled import kernel
from mixlap.operators.emitter import prefetch

# Independent sums for each row, which hide the latency of a fused multiply-add.
_CHAINS = 4
_FLAGS = ("contract", "reassoc", "nsz")


def _type_row_product(
    _: Any,
    values: Any,
    indices: Any,
    begin: Any,
    end: Any,
    block: Any,
    out: Any,
    row: Any,
    lanes: Any,
    power: Any,
) -> Any:
    """out[row] = sum(values[k]**len(power) * block[indices[k]] for k in range(begin, end)).

    A row of `block` is held as one vector of `len(lanes)` numbers, so the sums stay in registers. The two
    tuples only carry their lengths, which numba knows at compile time.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value_data, index_data, block_data, out_data = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1, 4, 5)
        )
        index_type = context.get_value_type(types.intp)
        vector = ir.VectorType(context.get_value_type(block.dtype), len(lanes))
        alignment = block.dtype.bitwidth // 8

        def spread(scalar: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), len(lanes))(None))

        def row_of(data: Any, index: Any) -> Any:
            start = builder.gep(data, [builder.mul(index, index_type(len(lanes)))])
            return builder.bitcast(start, vector.as_pointer())

        def accumulate(total: Any, position: Any) -> None:
            value = builder.load(builder.gep(value_data, [position]))
            if len(power) == 2:
                value = builder.fmul(value, value)
            column = builder.zext(builder.load(builder.gep(index_data, [position])), index_type)
            entries = builder.load(row_of(block_data, column), align=alignment, typ=vector)
            term = builder.fmul(spread(value), entries, flags=_FLAGS)
            builder.store(builder.fadd(builder.load(total), term, flags=_FLAGS), total)

        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_CHAINS)]
        start, stop = arguments[2], arguments[3]
        split = builder.sub(stop, builder.urem(builder.sub(stop, start), index_type(_CHAINS)))
        with cgutils.for_range_slice(builder, start, split, index_type(_CHAINS)) as (position, _):
            for offset, total in enumerate(totals):
                accumulate(total, builder.add(position, index_type(offset)))
        with cgutils.for_range_slice(builder, split, stop, index_type(1)) as (position, _):
            accumulate(totals[0], position)
        result = builder.load(totals[0])
        for total in totals[1:]:
            result = builder.fadd(result, builder.load(total))
        builder.store(result, row_of(out_data, arguments[6]), align=alignment)
        return context.get_dummy_value()

    index = types.intp
    return types.void(values, indices, index, index, block, out, index, lanes, power), generate


_row_product: Any = intrinsic(_type_row_product)


@kernel
def sparse_product(
    indptr: Any, indices: Any, values: Any, block: Any, out: Any, rows: Any, lanes: Any, power: Any
) -> None:
    """Fill the range `rows` of `out` with a CSR matrix times `block`."""
    for row in range(rows[0], rows[1]):
        _row_product(values, indices, indptr[row], indptr[row + 1], block, out, row, lanes, power)


@kernel
def gram_bands(
    indptr: Any, indices: Any, values: Any, power: Any, weights: Any, distances: Any, out: Any, columns: Any
) -> None:
    """out[j, k] += sum_m weights[m] B[m, j] B[m, j + distances[k]], for j in the range `columns`.

    B is a CSR matrix with its entries to `power`, 1 or 2, and the distances are a nonnegative tuple.
    """
    scattered = np.zeros(len(out) + max(distances))
    for row in range(len(indptr) - 1):
        begin, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        for position in range(begin, end):
            value = values[position]
            scattered[np.uint64(indices[position])] += value if power == 1 else value * value
        for position in range(begin, end):
            column, value = np.int64(indices[position]), values[position]
            if columns[0] <= column < columns[1]:
                own = weights[row] * (value if power == 1 else value * value)
                # Columns of a row are often too far apart for the processor to foresee.
                ahead = np.int64(indices[min(position + np.uint64(16), end - np.uint64(1))]) * len(distances)
                prefetch(out, ahead)
                prefetch(out, ahead + len(distances) - 1)
                for band in range(len(distances)):
                    out[np.uint64(column), band] += own * scattered[np.uint64(column + distances[band])]
        for position in range(begin, end):
            scattered[np.uint64(indices[position])] = 0.0


@kernel
def largest_scaled(
    indptr: Any, indices: Any, values: Any, scales: Any, transposed: Any, largest: Any, rows: Any
) -> None:
    """Lifts largest[i] to max_j |B[i, j]| scales[j], for these `rows` of a CSR matrix, or B transposed."""
    for row in range(rows[0], rows[1]):
        begin, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        if transposed:
            scale = scales[row]
            for position in range(begin, end):
                column = np.uint64(indices[position])
                value = abs(values[position]) * scale
                # A new largest is rare, so a branch is faster than a maximum. A NaN stays.
                if value > largest[column] or value != value:
                    largest[column] = value
        else:
            for position in range(begin, end):
                value = abs(values[position]) * scales[np.uint64(indices[position])]
                if value > largest[row] or value != value:
                    largest[row] = value
