"""Bounds on the spreads of a Gaussian: exact from a dense factor, else from a floor and from draws."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.certificate.region import Anchor, Spreads
from mixlap.estimators.gaussian import Solutions
from mixlap.estimators.variances import BATCH, variance_factors
from mixlap.ledger import nth_part
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.solver import Solver
from mixlap.operators.base import row_dots
from mixlap.operators.blocks import map_blocks


def proved_spreads(
    anchor: Anchor, solver: Solver, floor: float, row_weights: FloatArray, *, exact: bool = True
) -> Spreads:
    """For the covariance inv(H), where H >= floor * M and H >= A' diag(row_weights) A."""
    covariance, operator = anchor.covariance, anchor.target.operator
    ceiling = 1 / (floor * solver.metric)
    gains = np.divide(1, row_weights, out=np.full_like(row_weights, np.inf), where=row_weights > 0)
    if exact and isinstance(solver, DenseFactor):
        allowance = 1 + solver.rounding
        rows = allowance * solver.row_variances(operator)
        directions = allowance * anchor.directions.variances(solver.row_variances(anchor.directions.operator))
        norms = allowance * covariance.traces(solver)
    else:
        squared = operator.squared()
        rows = gains if squared is None else np.minimum(gains, squared.times(ceiling))
        directions = anchor.directions.square_norms(ceiling)
        norms = covariance.trace_bounds(ceiling)
    return Spreads(rows, directions, norms, np.minimum(norms, covariance.top_bounds(ceiling)), gains)


def with_sharp_tops(anchor: Anchor, spreads: Spreads, factor: DenseFactor) -> Spreads:
    """The floor alone overstates a ray's top eigenvalue about threefold."""
    sharp = (1 + factor.rounding) * anchor.covariance.top_eigenvalues(factor.inverse())
    return replace(spreads, tops=np.minimum(spreads.tops, sharp))


def with_draws(
    anchor: Anchor, proved: Spreads, draws: list[Solutions], variances: FloatArray, failure: float
) -> tuple[Spreads, float]:
    """`proved`, sharpened by draws and by upper bounds on the unknowns' variances; and the leverage.

    The leverage is sum_m Var(A_m.u) / gains_m. Like each E u'C_m u, it is the mean square of a Lipschitz
    function of a whitened draw.
    """

    def squares(block: Solutions) -> FloatArray:
        images = (apply(block.values) for apply in (anchor.target.operator.apply, anchor.directions.apply))
        sums = [row_dots(image, image) for image in images]
        return np.stack([*sums, anchor.covariance.summed_forms(block.values)])

    count = sum(len(block.errors) for block in draws)
    rows, directions, norms = (
        np.sum(map_blocks(squares, draws, max(anchor.target.operator.shape)), axis=0) / count
    )
    each = nth_part(failure, count // BATCH) / (3 * len(rows) + 1)
    factor = variance_factors(count, each, math.sqrt(sum(block.joint_error**2 for block in draws) / count))[1]
    margin = max(block.errors.max() for block in draws) + math.sqrt(2 * math.log(1 / each) / count)
    norms = np.minimum(
        (np.sqrt(norms) + margin * np.sqrt(proved.tops)) ** 2, anchor.covariance.trace_bounds(variances)
    )
    leverage = (math.sqrt(np.sum(rows / proved.gains)) + margin) ** 2
    return proved.least(Spreads(factor * rows, factor * directions, norms, norms, proved.gains)), leverage
