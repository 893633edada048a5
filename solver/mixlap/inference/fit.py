"""The Gaussian that is reported: exact for an exact operator, and self-consistent otherwise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.estimators.gaussian import CentredGaussian
from mixlap.inference.curved import expected_hessian, precision_of, ratio_range
from mixlap.inference.descent import Mode, averaged, descend, relative_change, weights_at
from mixlap.inference.workspace import Workspace
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.ratio import estimate_floor
from mixlap.linalg.solver import Factor, Solver
from mixlap.model.covariance import Directions
from mixlap.operators.base import BLOCK_WIDTH, EPS
from mixlap.operators.blocks import shifted
from mixlap.posterior.result import GaussianFit

_ROUNDS = 10
# The expected Hessian is kept only while it is at least this share of the plain precision.
_LEAST_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Fit:
    """N(center, inv(H)), where H lies between the multiples `plain_range` of Q + A' diag(row_weights) A."""

    center: FloatArray
    law: GaussianFit
    gaussian: CentredGaussian
    directions: Directions | None = None
    plain_range: tuple[float, float] = (1.0, 1.0)

    @property
    def solver(self) -> Solver:
        return self.gaussian.solver

    @property
    def row_weights(self) -> FloatArray:
        return self.law.row_weights


def bounded_gaussian(space: Workspace, solver: Solver, start: FloatArray | None = None) -> CentredGaussian:
    """Iterative solves are bounded through a floor under H, which is proved here."""
    return CentredGaussian(solver, None if isinstance(solver, Factor) else space.floor(solver, start))


def exact_gaussian(space: Workspace) -> CentredGaussian:
    solver = space.prepare(space.target.precision(1 / space.target.noise_variance))
    return bounded_gaussian(space, solver.for_many_solves())


def fit_exact(space: Workspace, gaussian: CentredGaussian) -> tuple[Fit, float]:
    """The posterior of an exact operator, and a bound on its centre's error in the norm of H."""
    target = space.target
    weights = 1 / target.noise_variance
    accuracy = min(space.tolerance / 50, 1e-3)
    center, error = target.prior.mean, math.inf
    for _ in range(8):
        gradient = target.energy_and_gradient(center[:, None])[1]
        solved = gaussian.solve(gradient, accuracy / 2)
        previous, error = error, math.sqrt(solved.dual_squares(gradient)[0] + solved.errors[0] ** 2)
        if error <= accuracy or error > previous / 2:
            break
        center = center - solved.values[:, 0]
    else:
        error *= 2
    # Rounding in Q x is up to the root of the condition number, rounding / 32 eps, larger in sds.
    pull = target.prior.matrix.diagonal() @ np.square(center - target.prior.mean)
    rounding = gradient_rounding(space, center) + math.sqrt(EPS * gaussian.rounding / 32 * pull)
    return Fit(center, GaussianFit(row_weights=weights), gaussian), error * (1 + gaussian.rounding) + rounding


def gradient_rounding(space: Workspace, center: FloatArray) -> float:
    """An allowance, in sds, for rounding in the residuals: it shows once data have 14 significant digits."""
    target = space.target
    # Random signs give the size of each row's terms, without their cancellation.
    terms = target.operator.apply(
        center[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (len(center), 8))
    )
    misfit = weights_at(target, center) @ (np.square(target.data) + np.square(terms).mean(axis=1))
    prior = target.prior.matrix.diagonal() @ (np.square(center) + np.square(target.prior.mean))
    return (4 * EPS + target.operator.inexactness) * math.sqrt(misfit) + 4 * EPS * math.sqrt(prior)


def fit_self_consistent(space: Workspace, mode: Mode) -> Fit:
    """g with E_g[grad U] = 0 and w = E_g[1/s], both averaged over antithetic pilot draws.

    H is Q + A'WA. Only a dense factor adds the rest of the expected Hessian: elsewhere that would double
    each product or fill the factor, and it is no sum of squares to draw from.
    """
    target = space.target
    assert target.covariance is not None
    center, weights, solver = mode.point, mode.row_weights, mode.solver
    is_factor = isinstance(solver, Factor)
    share, weak_directions = 0.0, None
    if not is_factor:
        floor = estimate_floor(solver, space.streams.fresh("pilot"))
        share, weak_directions = min(0.1 * math.sqrt(floor.value), 0.03), floor.directions
    noise = _pilot_noise(space) if is_factor else None
    accuracy = min(space.tolerance / 10, 0.003) if is_factor else space.tolerance / 2
    for round_number in range(_ROUNDS):
        if isinstance(solver, Factor):
            assert noise is not None
            draws = solver.colour(noise)
        else:
            # A residual of this size leaves the draws' averages right to well within their noise.
            pushes = solver.form.draw(space.streams.fresh("pilot"), BLOCK_WIDTH // 2)
            draws = solver.solve(pushes, share * solver.residual_norms(pushes) / 3)[0]
        offsets = np.hstack([draws, -draws])
        center, converged = descend(averaged(target, offsets), center, solver, accuracy, share)
        used, weights = weights, (1 / target.variances(shifted(offsets, center))).mean(axis=1)
        solver = space.prepare(target.precision(weights), solver)
        space.monitor.advance(1 - 0.5 ** (round_number + 1))
        if converged and relative_change(weights, used) < (0.05 if is_factor else 0.25):
            break
    directions = target.covariance.directions(center)
    if isinstance(solver, DenseFactor):
        law = expected_hessian(target, center[:, None] + offsets, weights)
        form = precision_of(target, law, directions)
        plain_range = ratio_range(form, solver)
        if plain_range[0] >= _LEAST_SHARE:
            return Fit(center, law, bounded_gaussian(space, space.prepare(form)), directions, plain_range)
    gaussian = bounded_gaussian(space, solver.for_many_solves(), weak_directions)
    return Fit(center, GaussianFit(row_weights=weights), gaussian, directions)


def _pilot_noise(space: Workspace) -> FloatArray:
    unknowns = space.target.unknowns
    width = space.affordable(2e6, BLOCK_WIDTH, 512)
    noise = space.streams.fresh("pilot").standard_normal((unknowns, width))
    if width < 4 * unknowns:
        return noise
    # With an exact second moment, the averages of quadratics carry no noise.
    return np.linalg.solve(np.linalg.cholesky(noise @ noise.T / width), noise)
