"""Minimisers of U, and of its average over draws."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.inference.workspace import Workspace
from mixlap.linalg.solver import Solver
from mixlap.model.target import Target
from mixlap.operators.blocks import shifted

Objective = Callable[[FloatArray], tuple[float, FloatArray]]

ROUGH_SHARE = 0.01
_STEPS = 12
_REFRESHES = 25


@dataclass(frozen=True, eq=False)
class Mode:
    """A local minimum of U, with the solver for Q + A' diag(row_weights) A there."""

    point: FloatArray
    energy: float
    row_weights: FloatArray
    solver: Solver


def averaged(target: Target, offsets: FloatArray) -> Objective:
    """The mean of U, and of its gradient, at a point plus each column of `offsets`."""
    offsets = np.broadcast_to(offsets, (target.unknowns, offsets.shape[1]))

    def objective(point: FloatArray) -> tuple[float, FloatArray]:
        energies, gradients = target.energy_and_gradient(shifted(offsets, point))
        return float(energies.mean()), gradients.mean(axis=1)

    return objective


def descend(
    objective: Objective, point: FloatArray, solver: Solver, accuracy: float, share: float
) -> tuple[FloatArray, bool]:
    """L-BFGS on top of solves to the relative residual `share`, until a step is below `accuracy` sds."""
    value, gradient = objective(point)
    pairs: deque[tuple[FloatArray, FloatArray]] = deque(maxlen=6)
    for _ in range(_STEPS):
        step = -_quasi_newton(gradient, pairs, lambda vector: solver.solve_roughly(vector, share))
        slope = float(gradient @ step)
        if not -slope > accuracy**2:
            return point + step if np.isfinite(slope) else point, True
        for _ in range(40):
            new_value, new_gradient = objective(point + step)
            if new_value <= value + 1e-4 * slope + 1e-14 * abs(value):
                break
            step, slope = step / 3, slope / 3
        else:
            return point, True
        if step @ (new_gradient - gradient) > 0:
            pairs.append((step, new_gradient - gradient))
        point, value, gradient = point + step, new_value, new_gradient
    return point, False


def _quasi_newton(
    gradient: FloatArray,
    pairs: deque[tuple[FloatArray, FloatArray]],
    solve: Callable[[FloatArray], FloatArray],
) -> FloatArray:
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    result = solve(gradient)
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        result = result + (share - change @ result / (step @ change)) * step
    return result


def weights_at(target: Target, point: FloatArray) -> FloatArray:
    return 1 / target.variances(point[:, None])[:, 0]


def relative_change(new: FloatArray, old: FloatArray) -> float:
    return float(np.abs(np.log(new / old)).max())


def least_squares(target: Target, solver: Solver, share: float) -> FloatArray:
    """Roughly the posterior mean if the operator were exact and the solver's form were the precision."""
    row_weights = solver.form.terms[0][1]
    pull = target.operator.adjoint_times(row_weights * target.residuals(target.prior.mean[:, None])[:, 0])
    return target.prior.mean + solver.solve_roughly(pull, share)


def first_guess(space: Workspace) -> FloatArray:
    return least_squares(space.target, first_solver(space), ROUGH_SHARE)


def first_solver(space: Workspace) -> Solver:
    """For weights that allow for the operator's error at a point of about the right size.

    The noise alone can be so small that its weights make a needlessly ill-conditioned system.
    """
    target = space.target
    operator, weights = target.operator, 1 / target.noise_variance
    direction = operator.adjoint_times(weights * target.data)
    squared = operator.squared()
    if squared is not None:
        direction /= np.maximum(squared.adjoint_times(weights), np.finfo(float).tiny)
    image = operator.times(direction)
    length = (weights * image) @ target.data / max(float(weights @ image**2), np.finfo(float).tiny)
    return space.prepare(target.precision(weights_at(target, length * direction)))


def find_mode(space: Workspace, point: FloatArray, accuracy: float, solver: Solver | None = None) -> Mode:
    target = space.target
    objective = averaged(target, np.zeros((1, 1)))
    weights, converged = weights_at(target, point), False
    for _ in range(_REFRESHES):
        solver = space.prepare(target.precision(weights), solver)
        point, converged = descend(objective, point, solver, accuracy, ROUGH_SHARE)
        used, weights = weights, weights_at(target, point)
        if converged and relative_change(weights, used) < 0.2:
            break
    assert solver is not None
    return Mode(point, objective(point)[0], used, solver)
