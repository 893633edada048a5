"""The covariance of a row's measurement errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.spec.regression_models import MeasurementErrors

_ROWS_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class RowErrors:
    """E_m = sum_k entries[m, k] patterns[k], which takes far less room than the matrices themselves."""

    entries: FloatArray
    patterns: FloatArray

    @property
    def is_shared(self) -> bool:
        return len(self.entries) == 1

    def mean(self, weights: FloatArray) -> FloatArray:
        entries = self.entries[0] if self.is_shared else weights @ self.entries / weights.sum()
        return np.tensordot(entries, self.patterns, 1)

    def at(self, rows: slice) -> FloatArray:
        """With the rows along the last axis."""
        return np.tensordot(self.patterns, self.entries if self.is_shared else self.entries[rows], (0, 1))


class ErrorCovariance:
    """E_m, over the covariates and then the response. Arrays over the rows have length 1 where all agree."""

    def __init__(self, errors: MeasurementErrors) -> None:
        sd = _collapsed(errors.sd)
        width = sd.shape[1]
        self.columns = np.append(errors.noisy, width - 1)
        # The entries that can differ from zero: the diagonal, then one for each correlated pair.
        self._first, self._second = self.columns, self.columns
        self._entries = np.square(sd[:, self.columns])
        if errors.pairs is not None and errors.correlations is not None:
            kept = np.isin(errors.pairs, self.columns).all(axis=1)
            (first, second), correlations = errors.pairs[kept].T, _collapsed(errors.correlations)[:, kept]
            shared = correlations * sd[:, first] * sd[:, second]
            self._first, self._second = np.append(self._first, first), np.append(self._second, second)
            diagonal = np.broadcast_to(self._entries, (len(shared), self.columns.size))
            self._entries = np.hstack([diagonal, shared])
        self._patterns = self._unit_matrices()
        if self._first.size > self.columns.size + 1:
            self._require_semidefinite(correlations)

    @property
    def variances(self) -> FloatArray:
        """Of `columns`: the noisy covariates, then the response."""
        return self._entries[:, : self.columns.size]

    def mean(self, weights: FloatArray) -> FloatArray:
        """Over the rows, for `columns`."""
        return RowErrors(self._entries, self._patterns).mean(weights)

    def transformed(self, matrix: FloatArray) -> RowErrors:
        """matrix E_m matrix' for `columns`."""
        return RowErrors(self._entries, matrix @ self._patterns @ matrix.T)

    def times(self, slopes: FloatArray) -> FloatArray:
        """E_m (-slopes, 1) for `columns`, one in each row: how each error covaries with the residual."""
        return self._entries @ (self._patterns @ self._residual_weights(slopes))

    def residual_variance(self, slopes: FloatArray) -> FloatArray:
        weights = self._residual_weights(slopes)
        return np.maximum(self._entries @ (self._patterns @ weights @ weights), 0)

    def _residual_weights(self, slopes: FloatArray) -> FloatArray:
        return np.append(-slopes, 1)[self.columns]

    def _unit_matrices(self) -> FloatArray:
        first, second = (np.searchsorted(self.columns, ends) for ends in (self._first, self._second))
        patterns, entry = np.zeros((first.size, self.columns.size, self.columns.size)), np.arange(first.size)
        patterns[entry, first, second] = patterns[entry, second, first] = 1
        return patterns

    def _require_semidefinite(self, correlations: FloatArray) -> None:
        size = self.columns.size
        for start in range(0, len(correlations), _ROWS_AT_ONCE):
            matrices = np.tensordot(correlations[start : start + _ROWS_AT_ONCE], self._patterns[size:], 1)
            for row in np.flatnonzero(np.linalg.eigvalsh(matrices)[:, 0] < -1 - 1e-9)[:1]:
                where = f" in row {start + row} (from 0)" if len(correlations) > 1 else ""
                raise InvalidProblem(
                    f"The correlations{where} contradict each other, so that no errors can have them; "
                    "check their signs, and give every pair that is correlated."
                )


def _collapsed(values: FloatArray) -> FloatArray:
    return values[:1] if (values[-1] == values[0]).all() and (values == values[0]).all() else values
