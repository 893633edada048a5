"""Preconditioners that need only a form's diagonal and some draws from N(0, H)."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.cosine import CosineTransform
from mixlap.linalg.forms import Form
from mixlap.linalg.solver import Factor, Solver
from mixlap.operators.base import BLOCK_WIDTH, row_dots
from mixlap.operators.blocks import scale_rows


class Root(Protocol):
    """A matrix L with L L' near H, whose determinant is known. A factor is one."""

    def whiten(self, block: FloatArray) -> FloatArray:
        """inv(L) block."""

    def colour(self, block: FloatArray) -> FloatArray:
        """inv(L') block."""

    @property
    def log_determinant(self) -> float:
        """log det(L L')."""


def root_of(solver: Solver) -> Root:
    """The solver's own factor or preconditioner where that has a root, as multigrid does not."""
    if isinstance(solver, Factor):
        return solver
    own = getattr(solver, "preconditioner", None)
    own = getattr(own, "smoother", own)
    if isinstance(own, JacobiPreconditioner | CosinePreconditioner):
        return own
    guide = solver.form.sum_of_squares
    if guide.base.grid is None:
        return JacobiPreconditioner(solver.metric)
    return CosinePreconditioner(guide, solver.metric, guide.draw(np.random.default_rng(0), BLOCK_WIDTH))


class JacobiPreconditioner:
    def __init__(self, metric: FloatArray) -> None:
        self._inverse, self._scales = 1 / metric, metric**-0.5

    def __call__(self, block: FloatArray) -> FloatArray:
        return scale_rows(self._inverse, block)

    def whiten(self, block: FloatArray) -> FloatArray:
        return scale_rows(self._scales, block)

    colour = whiten

    @property
    def log_determinant(self) -> float:
        return -float(np.log(self._inverse).sum())


def jacobi(form: Form, metric: FloatArray, probes: FloatArray) -> JacobiPreconditioner:
    return JacobiPreconditioner(metric)


class CosinePreconditioner:
    """The matrix nearest to H that the grid's cosine transform diagonalises, after scaling by H's diagonal.

    Its spectrum is the power spectrum of draws from N(0, H), so it learns a ray operator's ramp or a blur's
    transfer function from the operator itself, with or without entries.
    """

    def __init__(self, form: Form, metric: FloatArray, probes: FloatArray) -> None:
        assert form.base.grid is not None
        self.grid, self._scales = form.base.grid, metric**-0.5
        self._transform = CosineTransform(self.grid)
        spectra = self.analyse(probes)
        power = row_dots(spectra, spectra).astype(np.float64) / spectra.shape[1]
        logs = np.log(np.maximum(power, 1e-14 * power.max())).reshape(self.grid)
        for axis, side in enumerate(self.grid):
            # Averaging with the neighbours quiets the draws' noise.
            steps = np.arange(side)
            logs = sum(logs.take(steps + offset, axis, mode="clip") for offset in (-1, 0, 1)) / 3
        self.gains = np.exp(-logs).ravel()

    def __call__(self, block: FloatArray) -> FloatArray:
        spectrum = self.analyse(block)
        return self.synthesise(scale_rows(self.gains, spectrum, spectrum))

    def analyse(self, block: FloatArray) -> FloatArray:
        return self._transform.forward(scale_rows(self._scales, block))

    def synthesise(self, spectrum: FloatArray) -> FloatArray:
        """The transpose of `analyse`. `spectrum` is used up."""
        result = self._transform.inverse(spectrum)
        return scale_rows(self._scales, result, result)

    def whiten(self, block: FloatArray) -> FloatArray:
        spectrum = self.analyse(block)
        return scale_rows(np.sqrt(self.gains), spectrum, spectrum)

    def colour(self, block: FloatArray) -> FloatArray:
        return self.synthesise(scale_rows(np.sqrt(self.gains), block))

    @property
    def log_determinant(self) -> float:
        return -float(np.log(self.gains).sum() + 2 * np.log(self._scales).sum())
