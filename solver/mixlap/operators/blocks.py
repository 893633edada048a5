"""Blocks of vectors, laid out as the kernels need them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.executor import thread_map
from mixlap.operators.base import BLOCK_WIDTH, column_dots

Item = TypeVar("Item")
Result = TypeVar("Result")

_KERNEL_WIDTHS = (1, 8, BLOCK_WIDTH)
_CACHE_LINE = 64
# Slabs of this many bytes, from a few blocks, fit in a core's own cache.
_SLAB_BYTES = 2**18
_SLABS_IN_TASK = 8
_HUGE_ROWS = 2**18
_NOISE_PART = 2**19


def kernel_width(used: int) -> int:
    return next(width for width in _KERNEL_WIDTHS if width >= used)


def kernel_block(block: FloatArray) -> FloatArray:
    """The block itself where a kernel can read it, or else a padded copy."""
    width = kernel_width(block.shape[1])
    fits = width == block.shape[1] and block.flags.c_contiguous and not block.ctypes.data % _CACHE_LINE
    return block if fits else padded(block, width, block.dtype)


def aligned(rows: int, width: int, dtype: np.dtype[Any]) -> FloatArray:
    """A block whose rows do not straddle cache lines."""
    size = rows * width * dtype.itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(rows, width)


def padded(block: FloatArray, width: int, dtype: np.dtype[Any]) -> FloatArray:
    copy = aligned(block.shape[0], width, dtype)
    copy[:, : block.shape[1]], copy[:, block.shape[1] :] = block, 0
    return copy


def aligned_like(block: FloatArray, dtype: Any = None) -> FloatArray:
    return aligned(block.shape[0], block.shape[1], np.dtype(dtype or block.dtype))


def by_slabs(function: Callable[[slice], Result], block: FloatArray) -> list[Result]:
    """`function` of each slab of rows, so that several passes cost one trip to memory and run on all threads.

    The slabs depend only on the block's size, so sums over them do not depend on the threads.
    """
    step = max(_SLAB_BYTES // (max(block.shape[1], 1) * block.itemsize), 1)
    slabs = [slice(start, start + step) for start in range(0, len(block), step)]
    tasks = [slabs[start : start + _SLABS_IN_TASK] for start in range(0, len(slabs), _SLABS_IN_TASK)]
    return [result for task in thread_map(lambda task: list(map(function, task)), tasks) for result in task]


def scale_rows(scales: FloatArray, block: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """diag(scales) times `block`, in the type of `out`, which is by default a new block."""
    product = aligned_like(block) if out is None else out
    column = scales.astype(block.dtype, copy=False).reshape(-1, 1)
    by_slabs(lambda rows: np.multiply(column[rows], block[rows], out=product[rows]), block)
    return product


def add_to(total: FloatArray, block: FloatArray) -> None:
    by_slabs(lambda rows: np.add(total[rows], block[rows], out=total[rows]), total)


def dots(left: FloatArray, right: FloatArray) -> FloatArray:
    """Of each pair of columns."""
    return np.sum(by_slabs(lambda rows: column_dots(left[rows], right[rows]), left), axis=0)


def add_multiples(total: FloatArray, block: FloatArray, multiples: FloatArray) -> None:
    """Adds its own multiple of each column."""
    by_slabs(lambda rows: np.add(total[rows], block[rows] * multiples, out=total[rows]), total)


def cross(left: FloatArray, right: FloatArray) -> FloatArray:
    """left' right."""
    return np.sum(by_slabs(lambda rows: left[rows].T @ right[rows], left), axis=0)


def weighted_gram(weights: FloatArray, block: FloatArray) -> FloatArray:
    """block' diag(weights) block."""
    column = weights.astype(block.dtype, copy=False)[:, None]
    return np.sum(by_slabs(lambda rows: block[rows].T @ (column[rows] * block[rows]), block), axis=0)


def weighted_squares(weights: FloatArray, block: FloatArray) -> FloatArray:
    """sum_j weights_j block_j**2, for each column."""
    return np.sum(by_slabs(lambda rows: weights[rows] @ np.square(block[rows]), block), axis=0)


def white_noise(generator: np.random.Generator, rows: int, width: int) -> FloatArray:
    """A large block is filled in parts that only its size decides, each from a stream of its own."""
    noise = aligned(rows, width, np.dtype(np.float64))
    if noise.size <= _NOISE_PART:
        return generator.standard_normal(out=noise)
    parts = np.array_split(noise, -(-noise.size // _NOISE_PART))
    streams = [np.random.Generator(np.random.SFC64(generator.integers(2**63, size=4))) for _ in parts]
    thread_map(lambda pair: pair[0].standard_normal(out=pair[1]), zip(streams, parts, strict=True))
    return noise


def is_huge(rows: int) -> bool:
    """Whether work on blocks this tall is better done one block at a time, by all threads, for memory."""
    return rows > _HUGE_ROWS


def map_blocks(function: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """For parts that each work on blocks with this many rows."""
    return list(map(function, items)) if is_huge(rows) else thread_map(function, items)


def shifted(block: FloatArray, vector: FloatArray) -> FloatArray:
    """Each column plus `vector`."""
    total = aligned_like(block)
    by_slabs(lambda rows: np.add(block[rows], vector[rows, None], out=total[rows]), block)
    return total
