"""A family as a function of one vector of parameters."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.operators.base import Operator
from mixlap.operators.composed import Summed
from mixlap.operators.declared import as_operator

BlockMap = Callable[[FloatArray], FloatArray]

# Steps of finite differences, in pixels or in prior sds. A function that works in float32 still resolves it.
STEP = 1e-4
_ROW_BLOCKS = 32
# The precision of a pattern that is held, over its prior's.
_HOLD = 1e6


@dataclass(frozen=True, eq=False)
class Derivative:
    """Row m of `operator` is the derivative of A's row m in the parameter `owners[m]`."""

    operator: Operator
    owners: IntArray


class Curve(ABC):
    """`places` finds each named parameter in the vector, whose prior is N(mean, sd**2) above `lowest`."""

    # Whether the parameters move log det F too little to matter while the mode is sought.
    is_rigid = False
    # Whether `operator` is faster than what the member would be built into.
    has_own_operator = False
    # For a blur that this grid's cosine transform diagonalises. Its parameters are read from the spectrum.
    cosine_grid: tuple[int, ...] | None = None

    def __init__(self, rows: int, priors: dict[str, tuple[Any, float]]) -> None:
        self.rows = rows
        self.places: dict[str, int | slice] = {}
        start = 0
        for name, (mean, _) in priors.items():
            self.places[name] = slice(start, start + len(mean)) if np.ndim(mean) else start
            start += np.size(mean)
        self.mean = np.hstack([mean for mean, _ in priors.values()]).astype(float)
        self.sd = np.hstack([np.full(np.size(mean), sd) for mean, sd in priors.values()])
        self.lowest = np.full(start, -np.inf)
        # Orthonormal patterns of the parameters, in prior sds, that are held at the prior's mean.
        self.held: FloatArray = np.zeros((start, 0))

    @property
    def count(self) -> int:
        return len(self.mean)

    def energy(self, values: FloatArray) -> float:
        """Minus the prior's log density."""
        if np.any(values <= self.lowest):
            return math.inf
        return float((values - self.mean) @ self.gradient(values)) / 2

    def gradient(self, values: FloatArray) -> FloatArray:
        scores = (values - self.mean) / self.sd
        return (scores + _HOLD * self.held @ (scores @ self.held)) / self.sd

    @property
    def curvature(self) -> FloatArray:
        return (np.eye(self.count) + _HOLD * self.held @ self.held.T) / np.outer(self.sd, self.sd)

    @abstractmethod
    def member(self, values: FloatArray) -> Any:
        """A(values), as `Problem` keeps a fixed operator."""

    def operator(self, values: FloatArray) -> Operator:
        return as_operator(self.member(values))

    def derivatives(self, values: FloatArray, here: Operator) -> list[Derivative]:
        return [
            Derivative(self._difference(values, here, k, STEP * self.sd[k]), np.full(self.rows, k))
            for k in range(self.count)
        ]

    def misfit_variances(self, levers: FloatArray, residuals: FloatArray, unfitted: BlockMap) -> FloatArray:
        """Sandwich variances: by rows or by blocks of them, if that is larger.

        An error e in the data moves the parameters by `levers' e`, and leaves the residuals `unfitted(e)`.
        """
        rows, influences = np.arange(self.rows), residuals[:, None] * levers
        blocks = rows * _ROW_BLOCKS // self.rows
        return np.maximum(*(clustered(influences, summing(clusters)) for clusters in (rows, blocks)))

    def _difference(self, values: FloatArray, here: Operator, place: int | slice, step: float) -> Operator:
        moved = values.copy()
        moved[place] += step
        return Summed([self.operator(moved), here], [1 / step, -1 / step])


def summing(clusters: IntArray) -> sparse.csr_array:
    labels = np.unique(clusters, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))


def clustered(influences: FloatArray, summing: sparse.csr_array) -> FloatArray:
    """The variance of the rows' sum, where only different clusters are independent."""
    sums = summing @ influences
    return len(sums) * sums.var(axis=0, ddof=1) if len(sums) > 1 else np.zeros(influences.shape[1])
