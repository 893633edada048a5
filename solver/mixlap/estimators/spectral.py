"""The log determinant and the trace of the inverse of a stored matrix H, by a factor or by probes.

With D its diagonal and B = H scaled to a unit diagonal, both are a constant plus tr(W f(B)): f = log with
W = I, and f = 1/x with W = inv(D). That is the mean of z' f(B) z over z = sqrt(W) times random signs. The
same mean is known exactly for any quadratic p, so only f - p is left to chance.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mixlap.arrays import FloatArray
from mixlap.estimators.probing import signs
from mixlap.estimators.spectral_probes import NeedsDouble, Probes
from mixlap.linalg.dense import cholesky
from mixlap.linalg.orders import quick_structure
from mixlap.linalg.patterns import analysed
from mixlap.linalg.planner import MAX_DENSE_UNKNOWNS, MAX_FACTOR_ENTRIES
from mixlap.linalg.solver import NotDefinite, require_positive_diagonal
from mixlap.operators.base import EPS, row_dots
from mixlap.operators.sparse import SparseOperator
from mixlap.posterior.analyses import Estimate
from mixlap.posterior.report import Grounds

if TYPE_CHECKING:
    from mixlap.linalg.structure import Structure

DENSE_SIZE = 1000
_USEFUL_FLOOR = 1e-5
# In BLAS multiplications, for each row and each entry: a probe's Lanczos step, and the cheapest factor.
_STEP_WORK, _LEAST_FACTOR_WORK = (25, 2.5), (6000, 600)
# Minimum degree is tried once the probes cost this many of the cheapest factors.
_RIVAL_ORDER_COST = 20


class _FactorIsCheaper(Exception):
    pass


class SpectralSum(ABC):
    """`constant + tr(diag(weights) function(B))` for a symmetric matrix with sorted rows."""

    constant: float
    weights: FloatArray
    # What the exact value costs, in factorisations.
    factorisations: float
    # The squared residual below which no eigenvalue that matters can still be hidden.
    settled: float

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix, self.diagonal, self.size = matrix, matrix.diagonal(), matrix.shape[0]
        require_positive_diagonal(self.diagonal)
        self.roots = np.sqrt(self.diagonal)
        self._structure: Structure | None = None
        self._is_best = False
        # Gershgorin's bounds on the spectrum of B, which is that of inv(D) H too.
        sizes = sparse.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
        self.norm = float(np.max(sizes @ np.ones(self.size) / self.diagonal))
        if self.norm > 2:
            self.norm = min(self.norm, float(np.max(sizes @ (1 / self.roots) / self.roots)))
        self.floor = 2 - self.norm

    @abstractmethod
    def function(self, nodes: FloatArray) -> FloatArray: ...

    @abstractmethod
    def slope(self, nodes: FloatArray) -> FloatArray:
        """The size of the function's derivative."""

    @abstractmethod
    def allowed(self, accuracy: float, value: float) -> float:
        """The half-width that `accuracy` asks for."""

    @abstractmethod
    def exact(self, structure: Structure | None) -> Estimate:
        """From a sparse factor of that structure, or else a dense one."""

    def estimate(self, accuracy: float, confidence: float, seed: int) -> Estimate:
        is_full = self.size <= MAX_DENSE_UNKNOWNS and 4 * self.matrix.nnz > self.size**2
        if self.size <= DENSE_SIZE or is_full:
            return self.exact(None)
        try:
            try:
                return Probes(self, accuracy, confidence, seed, np.float32).estimate()
            except (NeedsDouble, NotDefinite):
                return Probes(self, accuracy, confidence, seed, np.float64).estimate()
        except _FactorIsCheaper:
            return self.exact(self._structure)

    def afford(self, steps: float) -> None:
        """Gives up the probes if so many Lanczos steps cost more than a factor. Few need no analysis."""
        shape = self.size, self.matrix.nnz
        work = steps * np.dot(_STEP_WORK, shape)
        least = np.dot(_LEAST_FACTOR_WORK, shape)
        if work > least and self._structure is None:
            from mixlap.linalg.structure import Structure

            self._structure = analysed(Structure, self.matrix, self)
            self._is_best = self._structure.is_thin
        if work > _RIVAL_ORDER_COST * least and not self._is_best:
            self._structure, self._is_best = quick_structure(self.matrix), True
        found = self._structure
        if found and found.entries <= MAX_FACTOR_ENTRIES and work > self.factorisations * found.work:
            raise _FactorIsCheaper

    @cached_property
    def scaled(self) -> SparseOperator:
        matrix = self.matrix
        values = matrix.data / np.repeat(self.roots, np.diff(matrix.indptr))
        values /= self.roots[matrix.indices]
        return SparseOperator(sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape))

    @cached_property
    def moments(self) -> FloatArray:
        """tr(W), tr(W (B - I)) and tr(W (B - I)**2)."""
        scaled = self.scaled.entries()
        squares = np.add.reduceat(np.square(scaled.data), scaled.indptr[:-1])
        return np.array([self.weights.sum(), 0.0, self.weights @ (squares - 1)])

    def _dense(self) -> tuple[FloatArray, FloatArray]:
        """The diagonals of the Cholesky factor and of the inverse."""
        upper = cholesky(self.matrix.toarray())
        if upper is None:
            raise NotDefinite
        inverse = np.triu(lapack.dtrtri(upper)[0])
        return upper.diagonal(), row_dots(inverse, inverse)

    def _rounding(self, inverse_trace: float) -> float:
        """From tr(inv(B)), an allowance for the relative errors of all eigenvalues together."""
        rounding = 32 * EPS * self.norm * inverse_trace
        if not rounding < 1:
            raise NotDefinite
        return rounding


class LogDeterminantSum(SpectralSum):
    factorisations, settled = 1.0, math.inf

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__(matrix)
        self.constant, self.weights = float(np.log(self.diagonal).sum()), np.ones(self.size)

    def function(self, nodes: FloatArray) -> FloatArray:
        return np.log(nodes)

    def slope(self, nodes: FloatArray) -> FloatArray:
        return 1 / nodes

    def allowed(self, accuracy: float, value: float) -> float:
        return accuracy

    def exact(self, structure: Structure | None) -> Estimate:
        if structure is None:
            pivots, inverse = self._dense()
            inverse_trace = float(inverse @ self.diagonal)
        else:
            from mixlap.linalg.panels import Panels

            # Where Gershgorin's floor will do, no solve is needed, and so no panel is kept.
            has_floor = self.floor > _USEFUL_FLOOR
            panels = Panels(self.matrix, structure, keep=not has_floor)
            if has_floor:
                inverse_trace = self.size / self.floor
            else:
                # Ten times an estimate from a few probes.
                probes = self.roots[:, None] * signs(0, 0, self.size, np.float64)
                inverse_trace = 10 * self.size * float(np.square(panels.forward(probes)).mean())
            pivots = panels.diagonal
        logs = 2 * np.log(pivots)
        return _proved(float(logs.sum()), self._rounding(inverse_trace) + 1e-14 * float(np.abs(logs).sum()))


class InverseTraceSum(SpectralSum):
    constant, factorisations = 0.0, 2.5

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__(matrix)
        self.weights = 1 / self.diagonal
        # One tiny eigenvalue can be most of the trace. Until it is found, a residual keeps its probe's part.
        self.settled = 0.05 * float(self.weights.min())

    def function(self, nodes: FloatArray) -> FloatArray:
        return 1 / nodes

    def slope(self, nodes: FloatArray) -> FloatArray:
        return nodes**-2

    def allowed(self, accuracy: float, value: float) -> float:
        return accuracy * abs(value)

    def exact(self, structure: Structure | None) -> Estimate:
        if structure is None:
            inverse = self._dense()[1]
        else:
            from mixlap.linalg.panels import Panels

            inverse = Panels(self.matrix, structure).inverse_diagonal()
        value = float(inverse.sum())
        return _proved(value, value * self._rounding(float(inverse @ self.diagonal)))


def _proved(value: float, rounding: float) -> Estimate:
    return Estimate(value=value, lower=value - rounding, upper=value + rounding, grounds=Grounds.PROVED)
