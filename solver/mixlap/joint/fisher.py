"""The centred Gaussian whose precision is the efficient Fisher matrix."""

from __future__ import annotations

import numpy as np

from mixlap.errors import NotConverged
from mixlap.estimators.gaussian import CentredGaussian, Solved
from mixlap.inference.fit import bounded_gaussian
from mixlap.inference.workspace import Workspace
from mixlap.joint.expansion import Expansion
from mixlap.joint.mode import NoJointMode, solver_for
from mixlap.linalg.forms import Form
from mixlap.linalg.ratio import Ratio
from mixlap.linalg.solver import Factor, NotDefinite, Solver

# Past this ratio, a draw takes over a thousand solves.
_MOST_CONTRACTION = 0.99


def fisher_gaussian(space: Workspace, expansion: Expansion) -> CentredGaussian:
    try:
        solver = solver_for(space, expansion.fisher)
        if isinstance(solver, Factor) or expansion.deficit is None:
            return bounded_gaussian(space, solver)
    except NotDefinite:
        raise NoJointMode from None
    squares = bounded_gaussian(space, solver_for(space, expansion.squares))
    contraction = space.ratio(expansion.deficit, squares.solver, 0.1, useless=_MOST_CONTRACTION).value
    if not contraction < 1:
        raise NotConverged(
            "The efficient Fisher matrix is too nearly singular to draw from by iteration; strengthen the "
            "prior, or choose the dense solver."
        )
    return _Difference(solver, squares, expansion.deficit, contraction)


class _Difference(CentredGaussian):
    """The precision H - N, where H is a sum of squares and 0 <= N <= contraction * H.

    For a draw u from N(0, inv(H)) and T = inv(H) N, the binomial series of (I - T)**-0.5 u is a draw with
    the precision H - N. T shrinks the norm of H by `contraction`, and that norm is the larger of the two.
    """

    def __init__(self, solver: Solver, squares: CentredGaussian, deficit: Form, contraction: float) -> None:
        # H is a factor only where H - N is one too.
        assert squares.floor is not None
        share = (1 - contraction) * float((squares.solver.metric / solver.metric).min())
        super().__init__(solver, Ratio(share * squares.floor.value, squares.floor.directions))
        self._squares, self._deficit, self._contraction = squares, deficit, contraction

    def draw(self, generator: np.random.Generator, width: int, accuracy: float) -> Solved:
        # Each term's error reaches all later terms, whose coefficients only fall.
        spread = 1 / (1 - self._contraction)
        term = self._squares.draw(generator, width, accuracy / spread / 3)
        total, errors, joint = term.values.copy(), spread * term.errors, spread * term.joint_error
        coefficient, order = 1.0, 0
        while True:
            order += 1
            coefficient *= 1 - 0.5 / order
            gram = term.values.T @ term.images
            rest = coefficient * self._contraction * spread
            tails = rest * np.sqrt(np.abs(gram.diagonal()))
            if not tails.max() > accuracy / 3:
                break
            allowed = accuracy / 3 / (order * (order + 1)) / (coefficient * spread)
            term = self._squares.solve(self._deficit.apply(term.values), allowed)
            total += coefficient * term.values
            errors += coefficient * spread * term.errors
            joint += coefficient * spread * term.joint_error
        joint += rest * float(np.sqrt(np.linalg.norm(gram, 2)))
        return Solved(total, errors + tails, joint, self.solver.form.apply(total))
