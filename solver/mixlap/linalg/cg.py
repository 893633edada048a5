"""Block preconditioned conjugate gradients, in float32 inside float64 refinement."""

from __future__ import annotations

import copy
from collections.abc import Callable
from itertools import islice

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import NotConverged
from mixlap.linalg.forms import Form
from mixlap.linalg.krylov import block_steps
from mixlap.linalg.low_modes import LowModes
from mixlap.linalg.preconditioners import CosinePreconditioner
from mixlap.linalg.solver import Solver, require_positive_diagonal
from mixlap.linalg.trial import strengthened
from mixlap.operators.base import BLOCK_WIDTH, Operator, row_dots
from mixlap.operators.blocks import aligned_like, by_slabs, padded
from mixlap.progress import tick

Preconditioner = Callable[[FloatArray], FloatArray]

MAX_STEPS = 5000
_MAX_REFINEMENTS = 12
# What one pass can gain before its recurrence parts from the true residual.
_PASS_GAIN = {np.float32: 3e-6, np.float64: 1e-14}
# A float32 pass that needs more steps than this is losing its orthogonality.
_SINGLE_STEPS = 300
# Squares of numbers in this range, and their sums, fit a float32.
_SINGLE_RANGE = 1e14
# Estimates also take the squares of weights.
_ROUGH_RANGE = 1e9
# Weights that have moved by less than this factor keep their preconditioner.
_MOST_MISMATCH = 1.5
# Up to this factor, a preconditioner with a coarse space beats a fresh one without.
_MOST_LENT_MISMATCH = 15


class ConjugateGradients(Solver):
    def __init__(self, form: Form, build: Callable[[Form, FloatArray, FloatArray], Preconditioner]) -> None:
        """`build` makes the preconditioner from the form, the metric and some draws from N(0, H)."""
        guide = form.sum_of_squares
        probes = guide.draw(np.random.default_rng(0), BLOCK_WIDTH)
        self.form = self._prepared_for = form
        self.metric = row_dots(probes, probes) / BLOCK_WIDTH if guide.diagonal is None else guide.diagonal
        require_positive_diagonal(self.metric)
        self.preconditioner = build(guide, self.metric, probes)
        sizes = [self.metric.min(), self.metric.max(), *(weights.max() or 1 for _, weights in guide.terms)]
        self._range = max(1 / min(sizes), max(sizes))
        self._fits_single = self._range < _SINGLE_RANGE
        self._was_tried = False

    def precondition(self, block: FloatArray) -> FloatArray:
        tick()
        return self.preconditioner(block)

    def adapted(self, form: Form) -> Solver | None:
        if not self._prepared_for.mismatch(form) <= _MOST_MISMATCH:
            return None
        twin = copy.copy(self)
        twin.form = form
        return twin

    def lent_to(self, form: Form) -> Solver | None:
        if not (
            isinstance(self.preconditioner, LowModes) and self.form.mismatch(form) <= _MOST_LENT_MISMATCH
        ):
            return None
        twin = copy.copy(self)
        twin.form, twin.metric = form, self.metric if form.diagonal is None else form.diagonal
        return twin

    def weak_directions(self) -> Operator | None:
        return self.preconditioner.weakest() if isinstance(self.preconditioner, LowModes) else None

    def for_many_solves(self) -> Solver:
        cosine = self.preconditioner
        if self._was_tried or not (self._fits_single and isinstance(cosine, CosinePreconditioner)):
            return self
        stronger = copy.copy(self)
        stronger._was_tried = True
        stronger.preconditioner, kind = strengthened(self, cosine)
        stronger.rough_kind = kind if self._range < _ROUGH_RANGE else np.float64
        return stronger

    def solve(self, block: FloatArray, limits: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        solution, residual = None, block
        norms = self.residual_norms(residual)
        limits = np.maximum(limits, _PASS_GAIN[np.float64] * norms)
        kind: type[np.floating] = np.float32 if self._fits_single else np.float64
        stalled = False
        for _ in range(_MAX_REFINEMENTS):
            if np.all(norms <= limits):
                break
            scales = np.where(norms > 0, norms, 1.0)
            goals = np.maximum(0.9 * limits / scales, _PASS_GAIN[kind])
            improved, reached = self._improved(solution, residual, scales, goals, kind, stalled)
            left = self.form.apply(improved)
            np.subtract(block, left, out=left)
            left_norms = self.residual_norms(left)
            gained = np.all(left_norms <= np.maximum(0.1 * norms, limits))
            if np.all(left_norms <= np.maximum(norms, limits)):
                solution, residual, norms = improved, left, left_norms
            if not (gained and reached):
                if kind is np.float64:
                    if reached:
                        break
                    raise NotConverged(
                        f"Conjugate gradients did not converge in {MAX_STEPS} steps, so the posterior is "
                        "improper or badly conditioned; strengthen the prior, or choose a direct solver."
                    )
                kind, stalled = np.float64, True
        return np.zeros_like(block) if solution is None else solution, residual

    def _improved(
        self,
        solution: FloatArray | None,
        residual: FloatArray,
        scales: FloatArray,
        goals: FloatArray,
        kind: type[np.floating],
        widen: bool,
    ) -> tuple[FloatArray, bool]:
        """One pass in the type `kind` on `residual / scales`, and whether its norms reached `goals`."""
        used, unit = len(goals), aligned_like(residual, kind)
        by_slabs(lambda rows: np.divide(residual[rows], scales, out=unit[rows]), residual)
        if widen and used < BLOCK_WIDTH:
            # Further columns widen the Krylov space, which an ill-conditioned form needs.
            extra = np.random.default_rng(0).standard_normal((len(unit), BLOCK_WIDTH - used))
            unit = padded(unit, BLOCK_WIDTH, unit.dtype)
            unit[:, used:] = np.sqrt(self.metric)[:, None] * extra
        change = np.zeros_like(unit)
        steps = islice(block_steps(self, change, unit), _SINGLE_STEPS if kind is np.float32 else MAX_STEPS)
        reached = any(np.all(norms[:used] <= goals) for norms in steps)
        del steps
        improved = aligned_like(residual)
        by_slabs(lambda rows: np.multiply(change[rows, :used], scales, out=improved[rows]), improved)
        if solution is not None:
            improved += solution
        return improved, reached
