"""Roots of a stationary field's precision: exact for few unknowns, and else Vecchia's.

Vecchia's approximation writes the density as a product of conditionals, and conditions each unknown only on
its nearest predecessors. Coarse-to-fine order lets those few carry the long-range correlation too.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.linalg import lapack

from mixlap.arrays import FloatArray, IntArray, Matrix
from mixlap.errors import InvalidProblem
from mixlap.progress import tick
from mixlap.spec.fields import Field, KernelPrior, MaternPrior, neighbour_count

_SLAB_NUMBERS, _SLAB_ROWS = 2**21, 32
# Distances that agree to this many digits are ties, whatever the units' rounding.
_DIGITS = 9


def correlation(field: Field, distances: FloatArray) -> FloatArray:
    """At distances in correlation lengths, without the nugget."""
    if isinstance(field, MaternPrior):
        return _matern(field.smoothness, math.sqrt(2 * field.smoothness) * distances)
    assert isinstance(field, KernelPrior)
    if field.kernel == "exponential":
        return np.exp(-distances)
    if field.kernel == "gaussian":
        return np.exp(-np.square(distances) / 2)
    if field.kernel == "cauchy":
        return 1 / (1 + np.square(distances))
    inside = np.minimum(distances, 1)
    return 1 - 1.5 * inside + 0.5 * inside**3


def _matern(smoothness: float, scaled: FloatArray) -> FloatArray:
    polynomials = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}
    if smoothness in polynomials:
        return np.polyval(polynomials[smoothness], scaled) * np.exp(-scaled)
    # The Bessel function is slow, and a grid has few distinct distances.
    distinct, where = np.unique(scaled, return_inverse=True)
    safe = distinct.clip(1e-25, 800)
    values = 2 * (safe / 2) ** smoothness * special.kv(smoothness, safe) / special.gamma(smoothness)
    return np.where(distinct > 0, np.minimum(values, 1), 1.0)[where].reshape(scaled.shape)


class FieldRoots:
    """G with G G' = inv(correlations), at any length. Taken in `order`, G is upper triangular.

    The neighbours are found once, for the shape of the field's own length.
    """

    def __init__(self, field: Field) -> None:
        self._field, cells = field, None
        if field.grid is None:
            self.places = field.points - field.points.min(axis=0)
        else:
            kept = np.arange(math.prod(field.grid)) if field.mask is None else np.flatnonzero(field.mask)
            cells = np.column_stack(np.unravel_index(kept, field.grid))
            self.places = cells * np.asarray(field.spacing)
        size = len(self.places)
        count = neighbour_count(size, field.neighbours)
        self.order: IntArray = np.arange(size)
        self._sets: IntArray | None = None
        if count is None:
            return
        places = self.places / (1.0 if field.length is None else field.length)
        places /= places.max() or 1.0
        self.order = _coarse_to_fine(np.floor(places * 2**20 + 0.5).astype(int) if cells is None else cells)
        earlier = _predecessors(places[self.order], min(count, size - 1))
        # Each row holds an unknown's neighbours, with -1 for none, and then the unknown itself.
        self._sets = np.column_stack([np.where(earlier < 0, -1, self.order[earlier]), self.order])
        self._distinct, self._alike = _distinct_shapes(self._sets, cells)

    def at(self, length: Any) -> Matrix:
        places = self.places / length
        if self._sets is None:
            upper, failed = lapack.dpotrf(self._all_correlations(places), overwrite_a=True)
            if failed:
                raise _singular()
            return lapack.dtrtri(upper, overwrite_c=True)[0]
        width = self._sets.shape[1]
        slabs = np.array_split(
            self._sets[self._distinct], 1 + len(self._distinct) * width**2 // _SLAB_NUMBERS
        )
        weights = np.concatenate([self._conditionals(places, sets) for sets in slabs])[self._alike]
        real = self._sets >= 0
        rows, columns = self._sets[real].astype(np.int32), np.repeat(self.order, real.sum(axis=1))
        return sparse.csr_array((weights[real], (rows, columns.astype(np.int32))), (len(places),) * 2)

    def covariance_times(self, root: Any, block: FloatArray) -> FloatArray:
        """inv(G G') block, for a multiple G of a result of `at`."""
        if self._sets is None:
            return lapack.dtrtrs(root, lapack.dtrtrs(root, block)[0], trans=1)[0]
        from scipy.sparse.linalg import spsolve_triangular

        upper, result = root[self.order][:, self.order], np.empty_like(block)
        half = spsolve_triangular(upper, block[self.order], lower=False)
        result[self.order] = spsolve_triangular(upper.T, half, lower=True)
        return result

    def _between(self, distances: FloatArray) -> FloatArray:
        """The correlations of different unknowns."""
        return (1 - self._field.nugget) * correlation(self._field, distances)

    def _all_correlations(self, places: FloatArray) -> FloatArray:
        """Only the upper triangle is complete. It is made in slabs that stay in the cache."""
        from scipy.spatial.distance import cdist

        matrix = np.zeros((len(places), len(places)))
        for start in range(0, len(places), _SLAB_ROWS):
            stop = start + _SLAB_ROWS
            matrix[start:stop, :stop] = self._between(cdist(places[start:stop], places[:stop]))
        np.fill_diagonal(matrix, 1)
        return matrix.T

    def _conditionals(self, places: FloatArray, sets: IntArray) -> FloatArray:
        """The weights that give each last unknown's standardised error of prediction from the others."""
        tick()
        identity, real = np.eye(sets.shape[1]), sets >= 0
        squares = sum(np.square(axis[sets][:, :, None] - axis[sets][:, None, :]) for axis in places.T)
        is_pair = real[:, :, None] & real[:, None, :] & (identity == 0)
        blocks = np.where(is_pair, self._between(np.sqrt(squares)), identity)
        columns = np.linalg.solve(blocks, identity[-1])
        if not np.all(columns[:, -1] > 0):
            raise _singular()
        return columns / np.sqrt(columns[:, -1:])


def _singular() -> InvalidProblem:
    return InvalidProblem("The field's covariance is singular in float64; give it a larger nugget.")


def _coarse_to_fine(cells: IntArray) -> IntArray:
    """Each level adds one point to each box that has none, and halves the boxes along one more axis."""
    levels = np.full(len(cells), np.iinfo(int).max)
    bits, axes = int(cells.max()).bit_length(), cells.shape[1]
    for level in range(bits * axes + 1):
        shifts = bits - (level + np.arange(axes)) // axes
        boxes = np.ravel_multi_index(tuple((cells >> shifts).T), tuple((cells.max(axis=0) >> shifts) + 1))
        waiting = np.flatnonzero(~np.isin(boxes, boxes[levels < level]))
        levels[waiting[np.unique(boxes[waiting], return_index=True)[1]]] = level
    return np.argsort(levels, kind="stable")


def _predecessors(places: FloatArray, count: int) -> IntArray:
    """For each row, the nearest of the rows before it, with -1 where fewer are found."""
    from scipy.spatial import KDTree

    size = len(places)
    found, start = np.full((size, count), -1), 1
    while start < size:
        stop = min(max(start + start // 2, 2 * count), size)
        tree, asked = KDTree(places[:stop]), min(2 * count + 8, stop)
        for rows in np.array_split(np.arange(start, stop), 1 + (stop - start) * asked // _SLAB_NUMBERS):
            tick()
            distances, near = tree.query(places[rows], list(range(1, asked + 1)))
            distances = np.where(near < rows[:, None], np.round(distances, _DIGITS), np.inf)
            best = np.lexsort((near, distances))[:, :count]
            is_earlier = np.isfinite(np.take_along_axis(distances, best, 1))
            found[rows] = np.where(is_earlier, np.take_along_axis(near, best, 1), -1)
        start = stop
    return found


def _distinct_shapes(sets: IntArray, cells: IntArray | None) -> tuple[IntArray, IntArray]:
    """On a grid most sets are shifted copies. Gives one set of each shape, and each set's shape."""
    if cells is None:
        return np.arange(len(sets)), np.arange(len(sets))
    codes = np.ravel_multi_index(tuple(cells.T), tuple(2 * cells.max(axis=0) + 1))
    offsets = np.where(sets < 0, 0, codes[sets] - codes[sets[:, -1:]]).astype(np.int32)
    rows = offsets.view(np.dtype((np.void, offsets.strides[0])))[:, 0]
    _, distinct, alike = np.unique(rows, return_index=True, return_inverse=True)
    return distinct, alike
