"""Smoothed aggregation from pyamg, cycled on blocks."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyamg
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.linalg.forms import Form
from mixlap.operators.sparse import KERNEL_FROM_ENTRIES, SparseOperator

_COARSEST = 200
# The two steps of a Chebyshev smoother for the spectrum [1/6, 1] of l1-Jacobi.
_SMOOTHING_STEPS = (1.139, 3.464)


class Multigrid:
    """One symmetric cycle: on H where it is sparse, else on the prior plus the data's diagonal."""

    def __init__(self, form: Form, metric: FloatArray, probes: FloatArray, *, assemble: bool) -> None:
        if assemble:
            matrix = form.assembled()
        else:
            prior = form.base.matrix
            matrix = prior + sparse.diags_array(np.maximum(metric - prior.diagonal(), 1e-10 * metric))
        hierarchy = pyamg.smoothed_aggregation_solver(
            sparse.csr_array(matrix),
            # The default weighting draws from numpy's global generator.
            smooth=("jacobi", {"weighting": "local"}),
            presmoother=None,
            postsmoother=None,
            max_coarse=_COARSEST,
        )
        # On an operator block, which has no data term, only a W-cycle's steps do not grow with the grid.
        self._is_w_cycle = not form.terms
        matrices = [sparse.csr_array(level.A) for level in hierarchy.levels]
        operator = partial(SparseOperator, compiled=matrices[0].nnz >= KERNEL_FROM_ENTRIES)
        self._levels = [(operator(level), operator(_smoother(level))) for level in matrices]
        self._prolongations = [operator(sparse.csr_array(level.P)) for level in hierarchy.levels[:-1]]
        # Aggregation stops early on a nearly diagonal matrix, which smoothing alone then solves.
        self._coarsest = (
            _scaled_inverse(matrices[-1].toarray()) if matrices[-1].shape[0] <= _COARSEST else None
        )

    def __call__(self, block: FloatArray, depth: int = 0) -> FloatArray:
        is_last = depth == len(self._prolongations)
        if is_last and self._coarsest is not None:
            return (self._coarsest @ block).astype(block.dtype)
        matrix, smoother = self._levels[depth]
        solution = smoother.apply(block)
        if not is_last:
            prolongation = self._prolongations[depth]
            coarse = prolongation.apply_adjoint(_residual(matrix, solution, block))
            correction = self(coarse, depth + 1)
            if self._is_w_cycle and depth + 1 < len(self._prolongations):
                correction += self(_residual(self._levels[depth + 1][0], correction, coarse), depth + 1)
            solution += prolongation.apply(correction)
        solution += smoother.apply(_residual(matrix, solution, block))
        return solution


def _residual(matrix: SparseOperator, solution: FloatArray, block: FloatArray) -> FloatArray:
    image = matrix.apply(solution)
    return np.subtract(block, image, out=image)


def _smoother(matrix: sparse.csr_array) -> sparse.csr_array:
    """Both steps of l1-Jacobi as one matrix. They keep the cycle positive definite for any such matrix."""
    sums, (first, second) = abs(matrix).sum(axis=1), _SMOOTHING_STEPS
    scales = sparse.diags_array(np.divide(1, sums, out=np.zeros_like(sums), where=sums > 0), format="csr")
    return sparse.csr_array((first + second) * scales - first * second * (scales @ matrix @ scales))


def _scaled_inverse(matrix: FloatArray) -> FloatArray:
    roots = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    scales = np.outer(roots, roots)
    return np.linalg.pinv(matrix / scales, hermitian=True) / scales
