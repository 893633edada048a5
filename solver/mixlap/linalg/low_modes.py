"""An exact solve on the smooth directions of a part of the grid, for forms that no one spectrum fits.

A scan's corners, a limited angle or an image's margin leave smooth directions that only the prior holds,
beside equally smooth ones that the data hold a hundred thousand times more tightly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from mixlap.arrays import FloatArray, IntArray
from mixlap.executor import thread_map
from mixlap.linalg.cosine import CosineTransform
from mixlap.linalg.forms import Form
from mixlap.linalg.preconditioners import CosinePreconditioner
from mixlap.linalg.solver import power_norm
from mixlap.operators.base import BLOCK_WIDTH, Operator
from mixlap.operators.blocks import aligned, map_blocks, scale_rows
from mixlap.progress import tick

# A cell is slow where its error is at least this share of that in the typical slow cell.
_SLOW_SHARE = 0.02
# The share of the coarse space whose part of each variance is worth finding exactly.
_WEAK_SHARE = 0.25
# The triangular factor is kept as this many panels of rows, which spares most of its zeros.
_PANELS = 8
# Columns in one thread's share of a dense product.
_WIDE = 128


class CoarseSpace(Operator):
    """Columns Z, orthonormal in the metric: smooth bumps, one at each chosen cell of a coarser grid."""

    def __init__(self, cosine: CosinePreconditioner, slowness: FloatArray, count: int) -> None:
        """The grid is as fine as `count` cells allow, where they cover all that `slowness` marks."""
        self.cosine = cosine
        self._sides, self._cells = _slow_cells(slowness.reshape(cosine.grid), count)
        self._transform = CosineTransform(self._sides)
        self.shape = (len(slowness), len(self._cells))

    def apply(self, block: FloatArray, /) -> FloatArray:
        spectrum = aligned(self.shape[0], block.shape[1], block.dtype)
        spectrum.fill(0)
        self.add_to(spectrum, block)
        return self.cosine.synthesise(spectrum)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return self.read(self.cosine.analyse(block))

    def read(self, spectrum: FloatArray) -> FloatArray:
        return self._transform.inverse(self._low(spectrum).copy().reshape(-1, spectrum.shape[1]))[self._cells]

    def add_to(self, spectrum: FloatArray, block: FloatArray) -> None:
        image, low = np.zeros((math.prod(self._sides), block.shape[1]), block.dtype), self._low(spectrum)
        image[self._cells] = block
        low += self._transform.forward(image).reshape(low.shape)

    def _low(self, spectrum: FloatArray) -> FloatArray:
        return spectrum.reshape(*self.cosine.grid, -1)[tuple(map(slice, self._sides))]


class Product(Operator):
    """`inner @ mixing`, for a dense `mixing`."""

    def __init__(self, inner: Operator, mixing: FloatArray) -> None:
        self.shape, self._inner, self._mixing = (inner.shape[0], mixing.shape[1]), inner, mixing

    def apply(self, block: FloatArray, /) -> FloatArray:
        return self._inner.apply(self._mixing @ block)

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return self._mixing.T @ self._inner.apply_adjoint(block)


class LowModes:
    """With G = Z'HZ = inv(R'R), this is the cosine preconditioner plus Z inv(G) Z'."""

    def __init__(self, form: Form, space: CoarseSpace, kind: type[np.floating]) -> None:
        """G is found in the type `kind`. Raises `LinAlgError` where it is not definite."""
        self.smoother, self.space, size = space.cosine, space, space.shape[1]
        gram = np.empty((size, size), kind, order="F")

        def fill(start: int) -> None:
            tick()
            units = np.eye(size, min(BLOCK_WIDTH, size - start), -start, kind)
            gram[:, start : start + BLOCK_WIDTH] = space.apply_adjoint(form.apply(space.apply(units)))

        map_blocks(fill, range(0, size, BLOCK_WIDTH), form.rows)
        potrf, trtri = lapack.get_lapack_funcs(("potrf", "trtri"), [gram])
        factor, failed = potrf(gram, lower=True, overwrite_a=True)
        if failed or not np.isfinite(factor.diagonal()).all():
            raise np.linalg.LinAlgError
        tick()
        root = trtri(factor, lower=True, overwrite_c=True)[0]
        cuts = np.unique(np.linspace(0, size, _PANELS + 1).astype(int))
        self._single = [
            np.array(root[first:end, :end], np.float32, order="C") for first, end in pairwise(cuts)
        ]

    @cached_property
    def _double(self) -> list[FloatArray]:
        return [panel.astype(np.float64) for panel in self._single]

    def __call__(self, block: FloatArray) -> FloatArray:
        spectrum = self.smoother.analyse(block)
        pulls = self.space.read(spectrum)
        scale_rows(self.smoother.gains, spectrum, spectrum)
        self.space.add_to(spectrum, self._colour(self._whiten(pulls)))
        return self.smoother.synthesise(spectrum)

    def loosest(self) -> float:
        """About the largest eigenvalue of inv(G)."""
        return power_norm(
            lambda block: self._colour(self._whiten(block.astype(np.float32))), self.space.shape[1]
        )

    def weakest(self) -> Operator:
        """About the directions that G holds least, orthonormal in G, by subspace iteration on inv(G)."""
        size = self.space.shape[1]
        count = min(math.ceil(_WEAK_SHARE * size / BLOCK_WIDTH) * BLOCK_WIDTH, size)
        basis: FloatArray = np.random.default_rng(0).standard_normal((size, count), np.float32)

        def by_columns(function: Callable[[FloatArray], FloatArray]) -> FloatArray:
            tick()
            return np.hstack(thread_map(function, np.array_split(basis, -(-count // _WIDE), axis=1)))

        for _ in range(2):
            images = by_columns(lambda part: self._whiten(self._colour(part)))
            basis = linalg.qr(images, mode="economic", overwrite_a=True, check_finite=False)[0]
        return Product(self.space, by_columns(self._colour).astype(np.float64))

    def _whiten(self, block: FloatArray) -> FloatArray:
        """R block."""
        return np.vstack([panel @ block[: panel.shape[1]] for panel in self._panels(block)])

    def _colour(self, block: FloatArray) -> FloatArray:
        """R' block."""
        total = np.zeros_like(block)
        for panel in self._panels(block):
            rows, end = panel.shape
            total[:end] += panel.T @ block[end - rows : end]
        return total

    def _panels(self, block: FloatArray) -> list[FloatArray]:
        return self._single if block.dtype == np.float32 else self._double


def _slow_cells(slowness: FloatArray, count: int) -> tuple[tuple[int, ...], IntArray]:
    """A coarser grid, and its `count` slowest cells. Each refinement shows the slow area more closely."""
    area = 1.0
    for _ in range(3):
        means = _cell_means(slowness, _sides(slowness.shape, count / area))
        area = float(np.mean(means >= _SLOW_SHARE * (means @ means) / means.sum()))
    sides = _sides(slowness.shape, count / area)
    return sides, np.sort(np.argsort(-_cell_means(slowness, sides), kind="stable")[:count])


def _cell_means(image: FloatArray, sides: tuple[int, ...]) -> FloatArray:
    """Over the pixels in and just around each cell."""
    for axis, count in enumerate(sides):
        side = image.shape[axis]
        sums = np.insert(np.cumsum(image, axis), 0, 0, axis)
        centres = (np.arange(count) + 0.5) * side / count
        first = np.floor(centres - side / count).clip(0).astype(int)
        end = np.ceil(centres + side / count).clip(max=side).astype(int)
        widths = (end - first).reshape(-1, *[1] * (image.ndim - axis - 1))
        image = (sums.take(end, axis) - sums.take(first, axis)) / widths
    return image.ravel()


def _sides(grid: tuple[int, ...], cells: float) -> tuple[int, ...]:
    """At most this many cells, with the same share of each axis but at least one."""
    sides, order = list(grid), sorted(range(len(grid)), key=grid.__getitem__)
    for rank, axis in enumerate(order):
        share = (cells / math.prod(grid[other] for other in order[rank:])) ** (1 / (len(grid) - rank))
        sides[axis] = min(max(int(share * grid[axis]), 1), grid[axis])
        cells /= sides[axis]
    return tuple(sides)
