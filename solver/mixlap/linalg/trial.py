"""Finds out, by a few steps, what the cosine preconditioner misses, and builds the coarse space for it."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.krylov import block_steps
from mixlap.linalg.low_modes import CoarseSpace, LowModes
from mixlap.linalg.preconditioners import CosinePreconditioner
from mixlap.linalg.solver import Solver
from mixlap.operators.base import BLOCK_WIDTH, row_dots

_WIDTH, _STEPS = 8, 8
# Block CG removes fewer slow directions than this by itself.
_FEW_SLOW = 2.0
# Preparing costs a product for each cell, and the steps left fall about as (slow / cells)**0.75. The best
# balance is near this many cells times the root of the slow directions. The most take a quarter of a GiB.
_CELLS, _MOST_CELLS = 130, 8192
# What a step spends on each unknown apart from its products, in multiplications.
_STEP_WORK = 400
# Up to this condition number, float32 gives the weakest direction to a digit or two.
_SINGLE_CONDITION = 3e5
# What the cosine preconditioner typically leaves of the condition number, without and with slow directions.
_EASY_CONDITION, _SLOW_CONDITION = 30, 100


def strengthened(
    solver: Solver, cosine: CosinePreconditioner
) -> tuple[CosinePreconditioner | LowModes, type[np.floating]]:
    """The preconditioner for many solves, and the type in which rough estimates can be made."""
    stiffest, spread = 1 / cosine.gains.min(), cosine.gains.max() / cosine.gains.min()
    errors, slow = _slow_errors(solver, cosine)
    # The dense solve may cost about as much as the rest of a step.
    most = min(_MOST_CELLS, solver.form.size / 3, np.sqrt(3 * (solver.form.work + _STEP_WORK * len(errors))))
    cells = int(min(_CELLS * np.sqrt(slow), most)) if slow > _FEW_SLOW else 0
    if not cells:
        return cosine, _kind_for(spread * _EASY_CONDITION)
    slowness = solver.metric * row_dots(errors, errors)
    space = CoarseSpace(cosine, slowness, cells // BLOCK_WIDTH * BLOCK_WIDTH or cells)
    for kind in dict.fromkeys([_kind_for(spread * _SLOW_CONDITION), np.float64]):
        with suppress(np.linalg.LinAlgError):
            modes = LowModes(solver.form, space, kind)
            if kind in (needed := _kind_for(stiffest * modes.loosest()), np.float64):
                return modes, needed
    return cosine, np.float64


def _slow_errors(solver: Solver, cosine: CosinePreconditioner) -> tuple[FloatArray, float]:
    """The errors that a few steps leave, and about how many directions those lie in.

    The solution is 0, so the iterate is its own error. It starts with a unit variance along each eigenvector
    of the preconditioned form, and keeps that only where the eigenvalue is small.
    """
    errors = cosine.colour(np.random.default_rng(0).standard_normal((solver.form.size, _WIDTH), np.float32))
    for _ in islice(block_steps(solver, errors, -solver.form.apply(errors)), _STEPS):
        pass
    spectra = cosine.analyse(solver.metric[:, None] * errors)
    return errors, float(row_dots(spectra, spectra) @ (1 / cosine.gains)) / _WIDTH


def _kind_for(condition: float) -> type[np.floating]:
    return np.float32 if condition <= _SINGLE_CONDITION else np.float64
