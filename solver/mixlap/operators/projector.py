"""A scan's projector without a matrix: it keeps a few numbers for each ray."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.executor import Item, Result, free_threads, thread_map
from mixlap.operators.base import BLOCK_WIDTH, EPS
from mixlap.operators.blocks import aligned, kernel_width, padded
from mixlap.operators.formula import Formula
from mixlap.operators.joseph import beam_matrix
from mixlap.operators.ray_paths import MARGIN, RayPaths, ray_paths
from mixlap.spec.declared import Beam

_CACHE_LINE = 64
# A bundle of rays reads about four columns of a strip at once, and they should fit the first cache.
_COLUMN_BYTES, _FEWEST_LINES, _MOST_LINES = 6144, 32, 96
_THREADS_FROM_WORK = 1_000_000


class Projector(Formula):
    """Each thread writes its own rays or its own lines, so the sums do not depend on the threads."""

    def __init__(self, beam: Beam) -> None:
        self.shape, self._beam, self._size = beam.shape, beam, beam.size
        self._paths, self._power = ray_paths(beam), 1
        self.entry_bound = 2 * sum(
            int((paths.table[:, 2] - paths.table[:, 1]).sum()) for paths in self._paths
        )
        # Rounding in a long sum of equal terms does not cancel.
        self.inexactness = EPS * max(beam.size, self.entry_bound / beam.size**2) / 2
        # Lines of this length fall into different sets of the cache, at any slope.
        self._stride = beam.size + 2 * MARGIN + 1 + (6 - beam.size - 2 * MARGIN) % 32

    @property
    def work(self) -> int:
        return self.entry_bound

    def squared(self) -> Projector | None:
        twin = copy.copy(self)
        twin._power = 2
        return twin if self._power == 1 else None

    def _matrix(self) -> sparse.csr_array:
        return beam_matrix(self._beam).power(self._power)

    def apply(self, block: FloatArray, /) -> FloatArray:
        return _by_blocks(self._project, block)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return _by_blocks(partial(self._back_project, None), block)

    def normal(self, weights: FloatArray, block: FloatArray, /) -> FloatArray:
        return _by_blocks(lambda image: self._back_project(weights, self._project(image)), block)

    def largest_in_rows(self, scales: FloatArray, *, transposed: bool = False) -> FloatArray:
        from mixlap.operators.ray_kernels import largest_on_strip

        roots, size = scales ** (1 / self._power), self._size

        def of_group(paths: RayPaths) -> FloatArray:
            lines, data = np.zeros((size, self._stride)), roots if transposed else np.zeros(self.shape[0])
            image = self._image_in(lines, paths)
            if not transposed:
                image[...] = roots.reshape(size, size)
            for top in range(0, size, _MOST_LINES):
                largest_on_strip(
                    lines[top : top + _MOST_LINES], top, data, paths.table, paths.weights, transposed
                )
            return image if transposed else data

        return np.maximum(*self._map(of_group, self._paths)).ravel() ** self._power

    def gram_bands(self, weights: FloatArray, distances: IntArray) -> FloatArray | None:
        from mixlap.operators.ray_kernels import bands_on_strip
        from mixlap.operators.ray_steps import BANDS

        if self._power != 1:
            return None
        size, out = self._size, np.zeros((self._size, self._size, len(distances)))

        def add(paths: RayPaths, scales: FloatArray, top: int) -> None:
            lines = slice(top, min(top + _FEWEST_LINES, size))
            for first in range(0, len(distances), BANDS):
                bands = np.array(distances[first : first + BANDS], np.int64)
                strip = _zeros((lines.stop - top) * self._stride, BANDS, out.dtype).reshape(
                    -1, self._stride, BANDS
                )
                bands_on_strip(strip, top, size, paths.transposed, paths.table, scales, bands)
                part = out[:, lines] if paths.transposed else out[lines]
                part[..., first : first + len(bands)] += self._image_in(strip[..., : len(bands)], paths)

        for paths in self._paths:
            scales = weights[paths.table[:, 0]] * paths.weights**2
            self._map(partial(add, paths, scales), range(0, size, _FEWEST_LINES))
        flat = out.reshape(size**2, len(distances))
        for band, distance in zip(flat.T, distances, strict=True):
            band[max(size**2 - distance, 0) :] = 0
        return flat

    def _project(self, image: FloatArray) -> FloatArray:
        data = _zeros(self.shape[0], image.shape[1], image.dtype)
        # Each part copies the whole image, so there are no more than the threads need.
        count = math.ceil(self._threads / len(self._paths))
        parts = [(paths, slice(*cut)) for paths in self._paths for cut in _cuts(len(paths.table), count)]

        self._map(lambda part: self._follow(image, data, *part, 1.0, (0, self._size), back=False), parts)
        return data

    def _back_project(self, weights: FloatArray | None, data: FloatArray) -> FloatArray:
        image = _zeros(self.shape[1], data.shape[1], data.dtype)
        for paths in self._paths:
            scales = 1.0 if weights is None else weights[paths.table[:, 0]]
            spread = partial(self._follow, image, data, paths, slice(None), scales, back=True)
            self._map(spread, _cuts(self._size, self._threads, self._strip_lines(image)))
        return image

    def _follow(
        self,
        image: FloatArray,
        data: FloatArray,
        paths: RayPaths,
        rays: slice,
        scales: FloatArray | float,
        lines: tuple[int, int],
        *,
        back: bool,
    ) -> None:
        from mixlap.operators.ray_kernels import follow_strip

        size, width, height = self._size, image.shape[1], self._strip_lines(image)
        pitch = width * (2 if width * image.itemsize < _CACHE_LINE else 1)
        strip = aligned(height * self._stride, pitch, image.dtype).reshape(-1, self._stride, pitch)
        arrays = strip, data, paths.table[rays], scales * paths.weights[rays] ** self._power
        constants = (0,) * width, (0,) * pitch, (0,) * self._power, (0,) * (1 + back)
        strides = (1, size) if paths.transposed else (size, 1)
        for top in range(*lines, height):
            if back or top == lines[0]:
                strip.fill(0)
            follow_strip(image, (top, min(top + height, size), size, *strides), *arrays, *constants)

    def _strip_lines(self, image: FloatArray) -> int:
        """An even number of like strips, whose lines are whole rounds of the kernel's steps."""
        most = min(max(_COLUMN_BYTES // image[0].nbytes, _FEWEST_LINES), _MOST_LINES)
        return 4 * math.ceil(self._size / (2 * math.ceil(self._size / (2 * most))) / 4)

    def _image_in(self, lines: FloatArray, paths: RayPaths) -> FloatArray:
        """The view, as a part of the image, of an array in the layout that these rays step through."""
        inner = lines[:, MARGIN : MARGIN + self._size]
        return inner.swapaxes(0, 1) if paths.transposed else inner

    @property
    def _threads(self) -> int:
        return free_threads() if self.entry_bound >= _THREADS_FROM_WORK else 1

    def _map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return thread_map(function, items) if self._threads > 1 else list(map(function, items))


def _cuts(length: int, parts: int, unit: int = 1) -> list[tuple[int, int]]:
    """Nonempty ranges that start at multiples of `unit`."""
    units = math.ceil(length / unit)
    return list(pairwise(sorted({min(unit * (units * k // parts), length) for k in range(parts + 1)})))


def _zeros(rows: int, width: int, dtype: np.dtype[Any]) -> FloatArray:
    block = aligned(rows, width, dtype)
    block.fill(0)
    return block


def _by_blocks(product: Callable[[FloatArray], FloatArray], block: FloatArray) -> FloatArray:
    parts = []
    for start in range(0, block.shape[1], BLOCK_WIDTH):
        piece = block[:, start : start + BLOCK_WIDTH]
        width = kernel_width(used := piece.shape[1])
        fits = width == used and piece.flags.c_contiguous and piece.flags.writeable
        parts.append(product(piece if fits else padded(piece, width, piece.dtype))[:, :used])
    return parts[0] if len(parts) == 1 else np.hstack(parts)
