"""The structural model's posterior density.

With k noisy covariates, their true values are N(B w, T) given the exact ones, and the true response is
g'w + x'(true values) + N(0, tau^2). Together they have the covariance L L', for L = [L_T, 0; x'L_T, tau].
A point holds L's lower triangle in whitened units, with logs on the diagonal, and then the means M.

The priors are flat on B, g and tau, det(T + mean C)^(-(k + 1)/2) on T, and Gaussian on x.
"""

from __future__ import annotations

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.regression import stacks
from mixlap.regression.likelihoods import Likelihood, Pooled
from mixlap.regression.whitening import Whitened


class Density:
    """Points are the columns of an array. `scatter` fixes tau."""

    def __init__(self, table: Whitened, likelihood: Likelihood, scatter: float | None) -> None:
        self.table, self.likelihood, self._scatter = table, likelihood, scatter
        self._size = size = len(table.values)
        self._entries = i, j = tuple(
            one[: -1 if scatter is not None else None] for one in np.tril_indices(size)
        )
        self._logs = np.flatnonzero(i == j)
        self.scatter_index = int(self._logs[-1]) if scatter is None else None
        # The coordinates in each covariate's column of L, from its diagonal down.
        self.columns = [np.flatnonzero(j == column) for column in range(size - 1)]
        # The Jacobian from (T, x, tau), as powers of the diagonal.
        self._powers = np.append(np.arange(size - 1, 0, -1), 1)[: self._logs.size]
        self._error = table.errors.mean(table.weights)[:-1, :-1, None]
        self._slope_map = np.linalg.inv(table.factor[:-1, :-1].T * table.prior_sd / table.factor[-1, -1])
        self._slope_offset = self._slope_map @ table.factor[-1, :-1, None] / table.factor[-1, -1]

    def using(self, likelihood: Likelihood) -> Density:
        return Density(self.table, likelihood, self._scatter)

    def start(self, pooled: Pooled) -> FloatArray:
        """The moment estimate, moved inside where it is not a covariance."""
        table = self.table
        count = table.steady.sum()
        variances, axes = np.linalg.eigh(pooled.scatter / count - table.errors.mean(table.steady))
        factor = np.linalg.cholesky((axes * np.maximum(variances, 0.5 / np.sqrt(count))) @ axes.T)
        entries = factor[self._entries]
        entries[self._logs] = np.log(entries[self._logs])
        return np.append(entries, np.zeros(table.fitted.size))

    def natural(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """What a likelihood takes."""
        factor, means = self._unpacked(points)
        return stacks.gram(factor), means

    def value(self, points: FloatArray) -> FloatArray:
        """The log density, up to a constant."""
        factor, means = self._unpacked(points)
        spread = stacks.gram(factor)
        log_determinant = stacks.inverse(spread[:-1, :-1] + self._error)[1]
        prior = self._prior(points, log_determinant, self._slopes(factor)[1])
        return _finite(prior + self.likelihood.value(spread, means))

    def slope(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log density and its gradient."""
        factor, means = self._unpacked(points)
        spread = stacks.gram(factor)
        value, by_spread, by_means = self.likelihood.slope(spread, means)
        precision, log_determinant = stacks.inverse(spread[:-1, :-1] + self._error)
        by_spread[:-1, :-1] -= self._size / 2 * precision
        by_factor = 2 * stacks.product(by_spread, factor)
        whitened, scores = self._slopes(factor)
        pull = stacks.solve_lower(factor[:-1, :-1], -self._slope_map.T @ scores)
        by_factor[-1, :-1] += pull
        by_factor[:-1, :-1] -= whitened[:, None] * pull
        by_entries = by_factor[self._entries]
        by_entries[self._logs] = by_entries[self._logs] * np.exp(points[self._logs]) + self._powers[:, None]
        gradient = np.vstack([by_entries, by_means.reshape(-1, points.shape[1])])
        return _finite(value + self._prior(points, log_determinant, scores)), gradient

    def outputs(self, points: FloatArray) -> FloatArray:
        """The coefficients and then tau, with one draw in each row."""
        table = self.table
        factor, means = self._unpacked(points)
        slopes = self._slopes(factor)[1] * table.prior_sd[:, None]
        centres = self._centres(means)
        others = centres[-1] - np.einsum("kep,kp->ep", centres[:-1], slopes)
        outputs = np.empty((table.noisy.size + table.exact.size + 2, points.shape[1]))
        outputs[np.append(0, table.exact + 1)], outputs[table.noisy + 1] = others, slopes
        outputs[-1] = factor[-1, -1] * table.factor[-1, -1]
        return outputs.T

    def population(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """B and T in the user's units, with the draws along the first axis."""
        factor, means = self._unpacked(points)
        root = self.table.factor[:-1, :-1] @ np.moveaxis(factor[:-1, :-1], -1, 0)
        return np.ascontiguousarray(np.moveaxis(self._centres(means)[:-1], -1, 0)), root @ root.swapaxes(1, 2)

    def _centres(self, means: FloatArray) -> FloatArray:
        """The regression of the noisy covariates and the response on the exact covariates."""
        table = self.table
        return table.basis.restore @ (table.fitted[..., None] + np.tensordot(table.factor, means, 1))

    def _unpacked(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        count = self._entries[0].size
        entries = points[:count].copy()
        entries[self._logs] = np.exp(entries[self._logs])
        factor = np.zeros((self._size, self._size, points.shape[1]))
        factor[self._entries] = entries
        if self._scatter is not None:
            factor[-1, -1] = self._scatter / self.table.factor[-1, -1]
        return factor, points[count:].reshape(self._size, -1, points.shape[1])

    def _slopes(self, factor: FloatArray) -> tuple[FloatArray, FloatArray]:
        """x in whitened units, and in prior sds."""
        whitened = stacks.solve_transposed(factor[:-1, :-1], factor[-1, :-1])
        return whitened, self._slope_map @ whitened + self._slope_offset

    def _prior(self, points: FloatArray, log_determinant: FloatArray, scores: FloatArray) -> FloatArray:
        return (
            self._powers @ points[self._logs] - (self._size * log_determinant + (scores**2).sum(axis=0)) / 2
        )


def _finite(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), values, -np.inf)
