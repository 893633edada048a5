"""A centred Gaussian N(0, inv(H)): its draws and solves, each with a bound on its error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.ratio import Ratio
from mixlap.linalg.solver import Factor, NotDefinite, Solver
from mixlap.operators.base import column_dots
from mixlap.operators.blocks import aligned_like, by_slabs, cross

# Past this allowance for rounding, float64 says too little about the precision.
_MAX_ROUNDING = 0.02


@dataclass(frozen=True, eq=False)
class Solutions:
    """Approximate solutions u of H u = b.

    `errors` bounds each column's error in the norm of H, and `joint_error` the largest singular value of all
    those errors, which is what any one functional sees.
    """

    values: FloatArray
    errors: FloatArray
    joint_error: float


@dataclass(frozen=True, eq=False)
class Solved(Solutions):
    images: FloatArray  # H u

    def without_images(self) -> Solutions:
        return Solutions(self.values, self.errors, self.joint_error)

    def dual_gram(self, block: FloatArray) -> FloatArray:
        """G with G <= b' inv(H) b <= G + joint_error**2 I, for the right-hand sides b."""
        pulls = cross(self.values, block)
        return pulls + pulls.T - cross(self.values, self.images)

    def dual_squares(self, block: FloatArray) -> FloatArray:
        """Lower bounds on b' inv(H) b, short by at most `errors**2`."""
        parts = by_slabs(
            lambda rows: column_dots(self.values[rows], 2 * block[rows] - self.images[rows]), block
        )
        return np.maximum(np.sum(parts, axis=0), 0)


class CentredGaussian:
    def __init__(self, solver: Solver, floor: Ratio | None) -> None:
        """`floor` is proved for H against the solver's metric. A factor can do without one."""
        self.solver, self.floor = solver, floor
        if floor is not None and not floor.value > 0:
            raise NotDefinite
        if isinstance(solver, Factor):
            self.rounding = solver.rounding
        else:
            assert floor is not None
            self.rounding = solver.rounding_at(floor.value)
        if not self.rounding <= _MAX_ROUNDING:
            raise NotDefinite

    def solve(self, block: FloatArray, accuracy: FloatArray | float) -> Solved:
        """Solve to within `accuracy` in the norm of H, that is, in sds of any functional."""
        solver = self.solver
        if isinstance(solver, Factor):
            whitened = solver.whiten(block)
            return self._rounded(solver.colour(whitened), block, whitened)
        assert self.floor is not None
        root = np.sqrt(self.floor.value)
        values, residuals = solver.solve(block, accuracy * root)
        scales, images = 1 / np.sqrt(solver.metric)[:, None] / root, aligned_like(block)

        def finish(rows: slice) -> FloatArray:
            np.subtract(block[rows], residuals[rows], out=images[rows])
            scaled = scales[rows] * residuals[rows]
            return scaled.T @ scaled

        gram = np.sum(by_slabs(finish, block), axis=0)
        return Solved(values, np.sqrt(gram.diagonal()), _root_of_top(gram), images)

    def draw(self, generator: np.random.Generator, width: int, accuracy: float) -> Solved:
        """Each column is within its error of an exact draw, and the exact draws are independent."""
        solver, form = self.solver, self.solver.form
        if isinstance(solver, Factor):
            noise = generator.standard_normal((form.size, width))
            values = solver.colour(noise)
            return self._rounded(values, form.apply(values), noise)
        assert self.floor is not None
        solved = self.solve(form.draw(generator, width), accuracy)
        if not form.base.draw_excess:
            return solved
        # A covariance of (1 + e) H moves a whitened draw by at most e / 2 of its length.
        excess = (
            form.base.draw_excess * (form.base.matrix.diagonal() / solver.metric).max() / self.floor.value
        )
        moved = excess / 2 * (np.sqrt(column_dots(solved.values, solved.images)) + solved.errors)
        joint = solved.joint_error + float(np.linalg.norm(moved))
        return Solved(solved.values, solved.errors + moved, joint, solved.images)

    def _rounded(self, values: FloatArray, images: FloatArray, whitened: FloatArray) -> Solved:
        errors = self.rounding * np.sqrt(column_dots(whitened, whitened))
        return Solved(values, errors, float(np.linalg.norm(errors)), images)


def _root_of_top(gram: FloatArray) -> float:
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0)))
