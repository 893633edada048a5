"""Guesses v_j at the columns of inv(H): a local solve, corrected along H's weak directions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.estimators.stencil import local_inverse
from mixlap.executor import thread_count
from mixlap.linalg.forms import Form
from mixlap.linalg.krylov import orthonormaliser
from mixlap.linalg.solver import Solver
from mixlap.operators.base import BLOCK_WIDTH, Operator, row_dots
from mixlap.operators.blocks import map_blocks
from mixlap.operators.sparse import SparseOperator
from mixlap.progress import tick

# How far from orthonormal the weak directions may be, as a share of the tolerance.
_MOST_SKEW = 0.3


@dataclass(frozen=True, eq=False)
class Guesses:
    """v_j = l_j + Z d_j, where l_j is row j of `local`, Z = `weak @ mixing`, and d_j = Z'(e_j - H l_j).

    2 v_jj - v_j'H v_j is within `doubt` of `explained`.
    """

    form: Form
    local: Operator
    explained: FloatArray
    doubt: FloatArray | float = 0.0
    weak: Operator | None = None
    mixing: FloatArray | None = None

    def apply(self, block: FloatArray) -> FloatArray:
        """v_j.b, for each j and each column b."""
        if self.weak is None or self.mixing is None:
            return self.local.apply(block)
        part = self.weak.apply(self.mixing @ (self.mixing.T @ self.weak.apply_adjoint(block)))
        left = self.form.apply(part)
        part += self.local.apply(np.subtract(block, left, out=left))
        return part


def column_guesses(solver: Solver, tolerance: float) -> Guesses:
    """Z d_j adds 2 |d_j|**2 - d_j'(Z'HZ) d_j to what l_j explains. Z'HZ is measured: it is near I."""
    rows, explained = local_inverse(solver.form)
    plain = Guesses(solver.form, SparseOperator(rows), explained)
    weak = solver.weak_directions()
    if weak is None:
        return plain
    mixing = np.eye(weak.shape[1])
    for _ in range(2):
        gains, gram = _measured(plain, weak, mixing)
        if not np.isfinite(gram).all():
            break
        low, high = np.linalg.eigvalsh(gram)[[0, -1]]
        middle, skew = (low + high) / 2, (high - low) / 2
        if max(high - 1, 1 - low) <= 0.5 and skew <= _MOST_SKEW * tolerance:
            return Guesses(
                plain.form, plain.local, explained + (2 - middle) * gains, skew * gains, weak, mixing
            )
        mixing = mixing @ orthonormaliser(gram)
        if not mixing.size:
            break
    return plain


def _measured(plain: Guesses, weak: Operator, mixing: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each |d_j|**2, and Z'HZ."""

    def of_block(start: int) -> tuple[FloatArray, FloatArray]:
        tick()
        columns = weak.apply(mixing[:, start : start + BLOCK_WIDTH])
        images = plain.form.apply(columns)
        columns -= plain.local.apply(images)
        return row_dots(columns, columns), mixing.T @ weak.apply_adjoint(images)

    gains, grams = np.zeros(plain.form.size), []
    starts, together = range(0, mixing.shape[1], BLOCK_WIDTH), 4 * thread_count()
    for first in range(0, len(starts), together):
        for squares, gram in map_blocks(of_block, starts[first : first + together], plain.form.rows):
            gains += squares
            grams.append(gram)
    whole = np.hstack(grams)
    return gains, (whole + whole.T) / 2
