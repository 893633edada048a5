"""The log likelihood of values_m ~ N(M w_m, S + E_m), for many (S, M) at once, along their last axis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.progress import tick
from mixlap.regression import stacks
from mixlap.regression.whitening import Whitened

# The numbers in one piece of work, which then stays in the cache.
_PIECE = 2**17

Slope = tuple[FloatArray, FloatArray, FloatArray]


class Likelihood(Protocol):
    def value(self, spread: FloatArray, means: FloatArray) -> FloatArray: ...

    def slope(self, spread: FloatArray, means: FloatArray) -> Slope:
        """The value, and its derivatives by each entry of S and of M."""


class Pooled:
    """From sufficient statistics, at a cost that does not depend on the rows. Exact where they share E."""

    def __init__(self, table: Whitened) -> None:
        self._count = table.steady.sum()
        self._error = table.errors.mean(table.steady)[..., None]
        self.scatter = (table.values * table.steady) @ table.values.T

    def value(self, spread: FloatArray, means: FloatArray) -> FloatArray:
        return self._parts(spread, means)[0]

    def slope(self, spread: FloatArray, means: FloatArray) -> Slope:
        value, precision, scatter = self._parts(spread, means)
        pulled = stacks.product(stacks.product(precision, scatter), precision)
        return value, (pulled - self._count * precision) / 2, -stacks.product(precision, means)

    def _parts(self, spread: FloatArray, means: FloatArray) -> Slope:
        precision, log_determinant = stacks.inverse(spread + self._error)
        scatter = self.scatter[..., None] + stacks.gram(means)
        return (
            -(self._count * log_determinant + (precision * scatter).sum(axis=(0, 1))) / 2,
            precision,
            scatter,
        )


class ByRows:
    """Exact for any errors."""

    def __init__(self, table: Whitened) -> None:
        self._table = table
        self._basis = np.ascontiguousarray(table.basis.values.T)

    def value(self, spread: FloatArray, means: FloatArray) -> FloatArray:
        total = np.zeros(spread.shape[-1])
        for points, rows, covariance, residuals in self._pieces(spread, means):
            total[points] -= stacks.deviance(covariance, residuals) @ self._table.weights[rows] / 2
        return total

    def slope(self, spread: FloatArray, means: FloatArray) -> Slope:
        total, by_spread, by_means = np.zeros(spread.shape[-1]), np.zeros(spread.shape), np.zeros(means.shape)
        for points, rows, covariance, residuals in self._pieces(spread, means):
            weights = self._table.weights[rows]
            precision, log_determinant = stacks.inverse(covariance)
            pull = np.einsum("ij...,j...->i...", precision, residuals)
            total[points] -= (log_determinant + (pull * residuals).sum(axis=0)) @ weights / 2
            by_spread[..., points] += (pull[:, None] * pull - precision) @ weights / 2
            by_means[..., points] += (pull @ (self._basis[:, rows] * weights).T).swapaxes(1, 2)
        return total, by_spread, by_means

    def derivatives(self, spread: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The gradient and the Hessian at one point, by `packed` coordinates."""
        size, width = means.shape[:2]
        i, j = np.tril_indices(size)
        place = np.zeros((size, size), int)
        place[i, j] = place[j, i] = np.arange(i.size)
        sums: list[FloatArray] = []
        for _, rows, covariance, residuals in self._pieces(spread, means):
            weights, basis = self._table.weights[rows], self._basis[:, rows]
            precision = stacks.inverse(covariance[:, :, 0])[0]
            pull = np.einsum("ijm,jm->im", precision, residuals[:, 0])
            entries, squares = precision[i, j], pull[i] * pull[j]
            weighted, pulled = entries * weights, (pull[:, None] * basis).reshape(size * width, -1)
            piece = [
                (squares - entries) @ weights,
                pulled @ weights,
                weighted @ (entries / 2 - squares).T,
                weighted @ pulled.T,
                (weighted[:, None] * basis).reshape(-1, weights.size) @ basis.T,
            ]
            sums = [old + new for old, new in zip(sums, piece, strict=True)] if sums else piece
        by_spread, by_means, fourth, third, second = sums
        # An entry off the diagonal stands for two.
        share = np.where(i == j, 0.5, 1)
        a, b, c, d = i[:, None], j[:, None], i, j
        both = fourth + fourth.T
        spread_spread = (both[place[a, c], place[b, d]] + both[place[a, d], place[b, c]]) * np.outer(
            share, share
        )
        third = third.reshape(i.size, size, width)
        spread_means = -(third[place[a, np.arange(size)], b] + third[place[b, np.arange(size)], a])
        spread_means = spread_means.reshape(i.size, -1) * share[:, None]
        means_means = -second.reshape(i.size, width, width)[place].swapaxes(1, 2).reshape(size * width, -1)
        hessian = np.block([[spread_spread, spread_means], [spread_means.T, means_means]])
        return np.append(by_spread * share, by_means), hessian

    def _pieces(
        self, spread: FloatArray, means: FloatArray
    ) -> Iterator[tuple[slice, slice, FloatArray, FloatArray]]:
        table, size, count = self._table, len(spread), self._table.weights.size
        pairs = max(_PIECE // size**2, 512)
        height, width = min(count, pairs), max(pairs // count, 1)
        for start in range(0, count, height):
            rows = slice(start, start + height)
            errors = table.errors.at(rows)[:, :, None]
            for first in range(0, spread.shape[-1], width):
                tick()
                points = slice(first, first + width)
                fitted = np.einsum("iep,em->ipm", means[..., points], self._basis[:, rows])
                yield points, rows, spread[..., points, None] + errors, table.values[:, None, rows] - fitted


class Corrected:
    """The pooled likelihood, plus the quadratic that gives it the exact gradient and Hessian at one point.

    What is left is the difference of two third-order terms, which falls as the root of the number of rows.
    """

    def __init__(self, pooled: Pooled, exact: ByRows, spread: FloatArray, means: FloatArray) -> None:
        self._pooled, self.centre = pooled, packed(spread, means)
        gradient, self.hessian = exact.derivatives(spread, means)
        size = len(spread)
        self._triangle = i, j = np.tril_indices(size)
        self._counts = np.append(np.where(i == j, 1, 2), np.ones(means.size))[:, None]
        steps = 1e-3 * np.diag(1 / np.sqrt(np.abs(np.diag(self.hessian))))
        points = self.centre + np.hstack([steps, -steps, np.zeros((len(steps), 1))])
        slopes = packed(*pooled.slope(*self._unpacked(points, means.shape[:2]))[1:]) * self._counts
        curvature = (slopes[:, : len(steps)] - slopes[:, len(steps) : -1]) / (2 * np.diag(steps))
        self._gradient = gradient[:, None] - slopes[:, -1:]
        self._curvature = self.hessian - (curvature + curvature.T) / 2

    def value(self, spread: FloatArray, means: FloatArray) -> FloatArray:
        return self._pooled.value(spread, means) + self._quadratic(spread, means)[0]

    def slope(self, spread: FloatArray, means: FloatArray) -> Slope:
        value, by_spread, by_means = self._pooled.slope(spread, means)
        added, gradient = self._quadratic(spread, means)
        more_spread, more_means = self._unpacked(gradient / self._counts, means.shape[:2])
        return value + added, by_spread + more_spread, by_means + more_means

    def _quadratic(self, spread: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
        step = packed(spread, means) - self.centre
        bent = self._curvature @ step
        return (step * (self._gradient + bent / 2)).sum(axis=0), self._gradient + bent

    def _unpacked(self, points: FloatArray, shape: tuple[int, ...]) -> tuple[FloatArray, FloatArray]:
        i, j = self._triangle
        spread = np.empty((shape[0], shape[0], points.shape[1]))
        spread[i, j] = spread[j, i] = points[: i.size]
        return spread, points[i.size :].reshape(*shape, -1)


def packed(spread: FloatArray, means: FloatArray) -> FloatArray:
    """The lower triangle of S, then M."""
    return np.vstack([spread[np.tril_indices(len(spread))], means.reshape(-1, means.shape[-1])])
