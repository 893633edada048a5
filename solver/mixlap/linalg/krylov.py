"""The steps of block preconditioned conjugate gradients."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.solver import Solver
from mixlap.operators.blocks import by_slabs, cross


def block_steps(solver: Solver, solution: FloatArray, residual: FloatArray) -> Iterator[FloatArray]:
    """Improves both arrays in place, in their own type, and yields the residual's norms after each step.

    The columns share one Krylov space, so each step serves them all. It ends where rounding leaves no
    direction to go in.
    """
    weights = (1 / solver.metric).astype(residual.dtype)
    directions = solver.precondition(residual)

    def grams(rows: slice) -> list[FloatArray]:
        return [directions[rows].T @ images[rows], directions[rows].T @ residual[rows]]

    def advance(rows: slice) -> FloatArray:
        solution[rows] += directions[rows] @ step
        residual[rows] -= images[rows] @ step
        return weights[rows] @ np.square(residual[rows])

    def conjugate(rows: slice) -> None:
        fresh[rows] -= directions[rows] @ overlap

    while True:
        images = solver.form.apply(directions)
        curvature, pulls = np.array(by_slabs(grams, residual), np.float64).sum(axis=0)
        if not np.isfinite(curvature).all():
            return
        # Without the directions that rounding hides, so that columns which converge together do no harm.
        basis = orthonormaliser(curvature, residual.dtype)
        if not basis.size:
            return
        step = (basis @ (basis.T @ pulls)).astype(residual.dtype)
        yield np.sqrt(np.sum(by_slabs(advance, residual), axis=0))
        fresh = solver.precondition(residual)
        overlap = (basis @ (basis.T @ cross(images, fresh))).astype(residual.dtype)
        by_slabs(conjugate, residual)
        directions = fresh


def orthonormaliser(gram: FloatArray, kind: np.dtype[np.floating] | None = None) -> FloatArray:
    """T with T' gram T = I, without the directions that rounding in `kind`, or in its own type, hides."""
    diagonal = gram.diagonal().astype(np.float64)
    scales = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros_like(diagonal), where=diagonal > 0)
    values, vectors = np.linalg.eigh(scales[:, None] * gram * scales)
    kept = values > 16 * np.finfo(gram.dtype if kind is None else kind).eps * max(values[-1], 1)
    return scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])
