"""Draws of the operator given x, regenerated from a seed so that no p*q numbers are stored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, Matrix
from mixlap.errors import TooLarge
from mixlap.model.target import Target
from mixlap.operators.base import Operator
from mixlap.operators.composed import PlusRowScaled
from mixlap.operators.grams import dense_gram
from mixlap.operators.stored import stored_operator
from mixlap.progress import Monitor

SLAB_ENTRIES = 2**22
# Every product draws each entry of a dense error afresh, and a solve needs thousands of products.
MAX_REGENERATED_ENTRIES = 2**26


@dataclass(frozen=True, eq=False)
class DrawnOperator:
    """`penalty` is sum_m e_m' inv(C_m) e_m, for the rows' departures e_m from their means."""

    operator: Operator
    penalty: float


def require_regenerable(target: Target) -> None:
    assert target.covariance is not None
    rows, columns = target.operator.shape
    first = target.covariance.row_errors(slice(0, 1), np.random.default_rng(0))
    if not sparse.issparse(first) and rows * columns > MAX_REGENERATED_ENTRIES:
        raise TooLarge(
            f"A draw of this operator has {rows * columns:,} entries, over the mixture's limit of "
            f"{MAX_REGENERATED_ENTRIES:,}; use the default method, which integrates the operator out."
        )


def draw_operator(target: Target, point: FloatArray, seed: int, monitor: Monitor) -> DrawnOperator:
    """A draw of the operator given the data and x = `point`, by Matheron's rule.

    Row m is A_m + e_m + t_m C_m x, with e_m from N(0, C_m) and t_m = (r_m - e_m.x - noise_m) / s_m.
    """
    covariance = target.covariance
    assert covariance is not None
    errors = _RowErrors(target, seed, monitor)
    images, penalty, kept = np.empty(errors.shape[0]), 0.0, []
    for rows, slab in errors.parts():
        images[rows] = slab @ point
        penalty += covariance.error_penalty(rows, slab)
        if sparse.issparse(slab) or slab.shape == errors.shape:
            kept.append(slab)
    column = point[:, None]
    spreads = covariance.forms(column, column)[:, 0]
    noise = np.sqrt(target.noise_variance) * _generator(seed, 0).standard_normal(len(images))
    tilts = (target.residuals(column)[:, 0] - images - noise) / (target.noise_variance + spreads)
    penalty += float(tilts @ (2 * images + tilts * spreads))
    untilted = _sum(
        target.operator, errors, sparse.vstack(kept, "csr") if len(kept) > 1 else next(iter(kept), None)
    )
    return DrawnOperator(covariance.directions(point).added_to(untilted, tilts), penalty)


def _generator(seed: int, key: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([seed, key]))


def _sum(mean: Operator, errors: _RowErrors, stored: Matrix | None) -> Operator:
    """Errors that are sparse, or that fit in one slab, are `stored`."""
    if stored is None:
        return _PlusErrors(mean, errors)
    if (entries := mean.entries()) is not None:
        return stored_operator(entries + stored)
    return PlusRowScaled(mean, sparse.eye_array(mean.shape[0], format="csr"), stored_operator(stored))


class _RowErrors:
    """One draw from N(0, C_m) for every row, a slab at a time."""

    def __init__(self, target: Target, seed: int, monitor: Monitor) -> None:
        assert target.covariance is not None
        self.shape = target.operator.shape
        self._covariance, self._seed, self._monitor = target.covariance, seed, monitor

    def parts(self) -> Iterator[tuple[slice, Matrix]]:
        step = max(SLAB_ENTRIES // self.shape[1], 1)
        for start in range(0, self.shape[0], step):
            self._monitor.tick()
            rows = slice(start, start + step)
            yield rows, self._covariance.row_errors(rows, _generator(self._seed, 1 + start))


class _PlusErrors(Operator):
    def __init__(self, mean: Operator, errors: _RowErrors) -> None:
        self.shape = mean.shape
        self._mean, self._errors = mean, errors

    def apply(self, block: FloatArray, /) -> FloatArray:
        total = self._mean.apply(block)
        for rows, slab in self._errors.parts():
            total[rows] += slab.astype(block.dtype, copy=False) @ block
        return total

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        total = self._mean.apply_adjoint(block)
        for rows, slab in self._errors.parts():
            total += slab.astype(block.dtype, copy=False).T @ block[rows]
        return total

    def gram(self, weights: FloatArray) -> FloatArray:
        return reduce(np.add, (dense_gram(slab, weights[rows]) for rows, slab in self.slabs()))

    def slabs(self) -> Iterator[tuple[slice, FloatArray]]:
        entries = self._mean.entries()
        assert entries is not None
        for rows, slab in self._errors.parts():
            yield rows, entries[rows] + slab
