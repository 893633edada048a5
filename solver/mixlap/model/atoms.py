"""Covariances that a group of rows shares: a diagonal, or the inverse of the block mu**2 I + K**2."""

from __future__ import annotations

import threading
from abc import abstractmethod
from contextlib import nullcontext
from functools import cached_property

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, Matrix
from mixlap.linalg.cholmod import CholmodFactor
from mixlap.linalg.solver import Factor, Solver
from mixlap.linalg.supernodal import SupernodalFactor
from mixlap.operators.base import BLOCK_WIDTH, Operator, column_dots

# Residuals, relative, at which an iterative solve with the block is as good as rounding in each type.
_RESIDUALS = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-13}
# Up to this size an iterative solver finds a diagonal column by column, and beyond it from draws.
_EXPLICIT_DIAGONAL = 1024
_DIAGONAL_DRAWS = 512
# From this size, the block kernel wins back the time that loading numba takes.
_KERNEL_FROM_SIZE = 2000


class Atom(Operator):
    """A symmetric matrix E with 0 <= E <= diag(ceiling)."""

    ceiling: FloatArray

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return self.apply(block)

    @abstractmethod
    def entries(self) -> Matrix:
        """For small problems only, unless E is diagonal."""

    @abstractmethod
    def diagonal(self) -> FloatArray: ...

    @abstractmethod
    def draw(self, generator: np.random.Generator, width: int) -> FloatArray:
        """Columns from N(0, E)."""

    @abstractmethod
    def inverse_forms(self, block: FloatArray) -> FloatArray:
        """u' inv(E) u for each column u in the range of E."""


class DiagonalAtom(Atom):
    def __init__(self, variances: FloatArray) -> None:
        self.shape, self.ceiling = (len(variances), len(variances)), variances

    @property
    def work(self) -> int:
        return self.shape[0]

    def apply(self, block: FloatArray, /) -> FloatArray:
        return self.ceiling.astype(block.dtype)[:, None] * block

    def entries(self) -> Matrix:
        return sparse.diags_array(self.ceiling, format="csr")

    def diagonal(self) -> FloatArray:
        return self.ceiling

    def draw(self, generator: np.random.Generator, width: int) -> FloatArray:
        return np.sqrt(self.ceiling)[:, None] * generator.standard_normal((self.shape[0], width))

    def inverse_forms(self, block: FloatArray) -> FloatArray:
        return 1 / np.where(self.ceiling > 0, self.ceiling, np.inf) @ np.square(block)


class InverseAtom(Atom):
    """inv(I + K**2 / mu**2), by a solver for that form: a row's smoother, and mu**2 times its covariance."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.shape, self.ceiling = (solver.form.size, solver.form.size), np.ones(solver.form.size)
        # Only CHOLMOD keeps scratch space of its own.
        self._lock = threading.Lock() if isinstance(solver, CholmodFactor) else nullcontext()
        self._substitution = None
        if isinstance(solver, SupernodalFactor) and solver.form.size >= _KERNEL_FROM_SIZE:
            self._substitution = solver.substitution()

    @property
    def work(self) -> int:
        return 20 * self.solver.form.work

    def apply(self, block: FloatArray, /) -> FloatArray:
        if self._substitution is not None:
            return self._substitution.apply(block)
        solver, wide = self.solver, block.astype(np.float64, copy=False)
        if isinstance(solver, Factor):
            with self._lock:
                return solver.precondition(wide).astype(block.dtype, order="C", copy=False)
        parts = [wide[:, start : start + BLOCK_WIDTH] for start in range(0, block.shape[1], BLOCK_WIDTH)]
        solved = [
            solver.solve(part, _RESIDUALS[block.dtype] * solver.residual_norms(part))[0] for part in parts
        ]
        return np.hstack(solved, dtype=block.dtype)

    @cached_property
    def _dense(self) -> FloatArray:
        inverse = self.apply(np.eye(self.shape[0]))
        return (inverse + inverse.T) / 2

    def entries(self) -> Matrix:
        return self._dense

    @cached_property
    def _diagonal(self) -> FloatArray:
        if isinstance(self.solver, Factor):
            return self.solver.inverse_diagonal
        if self.shape[0] <= _EXPLICIT_DIAGONAL:
            return self._dense.diagonal()
        generator = np.random.default_rng(0)
        blocks = (self.draw(generator, BLOCK_WIDTH).T for _ in range(_DIAGONAL_DRAWS // BLOCK_WIDTH))
        return np.mean([column_dots(block, block) for block in blocks], axis=0) / BLOCK_WIDTH

    def diagonal(self) -> FloatArray:
        return self._diagonal

    @property
    def diagonal_error(self) -> float:
        """The relative sd of each entry of the diagonal, where it comes from draws; else 0."""
        is_explicit = isinstance(self.solver, Factor) or self.shape[0] <= _EXPLICIT_DIAGONAL
        return 0.0 if is_explicit else (2 / _DIAGONAL_DRAWS) ** 0.5

    def draw(self, generator: np.random.Generator, width: int) -> FloatArray:
        solver = self.solver
        if isinstance(solver, Factor):
            with self._lock:
                return solver.colour(generator.standard_normal((self.shape[0], width)))
        if not solver.form.symmetric:
            return self.apply(solver.form.draw(generator, width))
        return _inverse_root(solver, generator.standard_normal((self.shape[0], width)))

    def inverse_forms(self, block: FloatArray) -> FloatArray:
        return column_dots(block, self.solver.form.apply(block))


def _inverse_root(solver: Solver, block: FloatArray) -> FloatArray:
    """H**-0.5 block for a matrix-free H >= I, by Chebyshev's series on [1, an estimate of its norm]."""
    from numpy.polynomial import Chebyshev

    probe: FloatArray = np.random.default_rng(0).standard_normal((len(block), 1))
    for _ in range(40):
        probe = solver.form.apply(probe / np.linalg.norm(probe))
    top = 1.3 * float(np.linalg.norm(probe))
    series = Chebyshev.interpolate(lambda t: t**-0.5, int(10 * np.sqrt(top)) + 4, [1, top]).coef
    last: FloatArray = np.zeros_like(block)
    later = last
    for order, coefficient in reversed(list(enumerate(series))):
        mapped = (2 * solver.form.apply(last) - (top + 1) * last) / (top - 1)
        last, later = coefficient * block + (2 if order else 1) * mapped - later, last
    return last
