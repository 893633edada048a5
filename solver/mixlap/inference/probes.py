"""The exact density at draws from the fitted Gaussian."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.estimators.gaussian import Solutions, Solved
from mixlap.inference.fit import Fit
from mixlap.inference.marginals import spread_blocks
from mixlap.inference.workspace import Workspace
from mixlap.linalg.solver import Factor
from mixlap.operators.blocks import dots, is_huge, shifted


@dataclass(frozen=True, eq=False)
class Probe:
    """A block of draws u, and the gap e = grad U(m + u) - H u between the two gradients there.

    All norms of e are in inv(H), and are upper bounds.
    """

    draws: Solutions
    log_ratios: FloatArray  # u'Hu / 2 - U(m + u)
    pulls: FloatArray  # about inv(H) e
    gaps: FloatArray  # |e|
    top_gap: float  # the largest singular value of the block of e
    summed_gap: float  # |sum of e over the block|

    @property
    def count(self) -> int:
        return len(self.gaps)


def probe_all(space: Workspace, fit: Fit, blocks: list[Solved]) -> list[Probe]:
    """Empties `blocks` as it goes, so that their images can be freed."""
    handed = (blocks.pop(0) for _ in range(len(blocks)))
    if isinstance(fit.solver, Factor):
        return [_probe(space, fit, block) for block in handed]
    return list(spread_blocks(lambda block: _probe(space, fit, block), handed, fit.solver.form))


def _probe(space: Workspace, fit: Fit, draws: Solved) -> Probe:
    space.monitor.tick()
    energies, gaps = space.target.energy_and_gradient(shifted(draws.values, fit.center))
    gaps -= draws.images
    # The error adds to |e| in squares, so a fifth of its size costs 2%.
    accuracy = 0.0 if isinstance(fit.solver, Factor) else 0.2 * fit.solver.residual_norms(gaps)
    solved = fit.gaussian.solve(gaps, accuracy)
    gram, slack = solved.dual_gram(gaps), solved.joint_error**2
    finite = np.isfinite(gram).all()
    return Probe(
        draws.without_images(),
        dots(draws.values, draws.images) / 2 - energies,
        solved.values.astype(fit.solver.rough_kind if is_huge(len(gaps)) else np.float64, copy=False),
        np.sqrt(solved.dual_squares(gaps) + solved.errors**2),
        math.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0) + slack) if finite else math.inf,
        math.sqrt(max(gram.sum(), 0) + len(gram) * slack),
    )
