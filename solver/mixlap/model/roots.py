"""Square roots of sparse precisions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.linalg.orders import best_structure
from mixlap.linalg.solver import NotDefinite, power_norm
from mixlap.operators.sparse import KERNEL_FROM_ENTRIES

# A full precision this small is not worth loading numba for.
_FEW_UNKNOWNS = 1500


@dataclass(frozen=True, eq=False)
class Elimination:
    """G with G G' near a matrix, whose column j is the step that eliminates unknown j.

    `pivots` and the estimated `condition` number belong to the matrix scaled to a unit diagonal, and `places`
    say when each unknown was reached.
    """

    root: sparse.csr_array
    pivots: FloatArray
    places: IntArray
    condition: float


def difference_root(matrix: sparse.csr_array, slack: FloatArray) -> sparse.csr_array:
    """G with G G' = Q for a diagonally dominant Q: a column for each coupled pair and each unknown."""
    pairs = sparse.triu(matrix, 1, format="coo")
    roots, columns = np.sqrt(np.abs(pairs.data)), np.arange(pairs.nnz)
    differences = sparse.coo_array(
        (np.r_[roots, np.sign(pairs.data) * roots], (np.r_[pairs.row, pairs.col], np.r_[columns, columns])),
        shape=(matrix.shape[0], pairs.nnz),
    )
    return sparse.hstack([differences, sparse.diags_array(np.sqrt(np.maximum(slack, 0)))], format="csr")


def semidefinite_root(
    matrix: sparse.csr_array, shift: float, owner: Any
) -> tuple[sparse.csr_array | Callable[[], sparse.csr_array], FloatArray] | None:
    """The `root` and `pivots` of `eliminate`. A large root is left as a function, as few need it."""
    diagonal = matrix.diagonal()
    if matrix.nnz >= KERNEL_FROM_ENTRIES and len(diagonal) > _FEW_UNKNOWNS and diagonal.min() > 0:
        from mixlap.linalg.panels import Panels

        try:
            steps = Panels(matrix, best_structure(matrix, owner), shift * diagonal, keep=False).diagonal
        except NotDefinite:
            return None
        return partial(_large_root, matrix, shift), np.square(steps) / diagonal
    found = eliminate(matrix, shift)
    return None if found is None else (found.root, found.pivots)


def _large_root(matrix: sparse.csr_array, shift: float) -> sparse.csr_array:
    from mixlap.linalg.panels import Panels

    structure = best_structure(matrix)
    lower = Panels(matrix, structure, shift * matrix.diagonal()).lower()
    return sparse.csr_array(sparse.csc_array((lower.data, structure.order[lower.indices], lower.indptr)))


def eliminate(matrix: sparse.csr_array, shift: float, *, in_order: bool = False) -> Elimination | None:
    """G G' = Q + shift * diag(Q), by elimination without pivoting. None where that is not definite."""
    from scipy.sparse.linalg import splu

    diagonal = matrix.diagonal()
    if diagonal.min() < 0 or abs(matrix).sum(axis=1)[diagonal == 0].any():
        return None
    roots = np.sqrt(diagonal)
    scaling = sparse.diags_array(1 / np.where(roots > 0, roots, 1))
    scaled = scaling @ matrix @ scaling + shift * sparse.eye_array(len(roots))
    ordering = "NATURAL" if in_order else "MMD_AT_PLUS_A"
    try:
        factor = splu(scaled.tocsc(), ordering, diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    pivots, places = factor.U.diagonal(), factor.perm_r
    if pivots.min() <= 0 or not np.array_equal(places, factor.perm_c):
        return None
    lower = sparse.csr_array(factor.L @ sparse.diags_array(np.sqrt(pivots)))
    root = sparse.csr_array(sparse.diags_array(roots) @ lower[places][:, places])
    condition = float(abs(scaled).sum(axis=1).max()) * power_norm(factor.solve, len(roots))
    return Elimination(root, pivots, places, condition)
