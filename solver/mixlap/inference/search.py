"""Looks for modes other than the one in hand. Finding none proves nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mixlap.arrays import FloatArray
from mixlap.errors import NotConverged
from mixlap.executor import spread_map
from mixlap.inference.descent import ROUGH_SHARE, Mode, find_mode, least_squares
from mixlap.inference.workspace import Workspace
from mixlap.linalg.solver import NotDefinite
from mixlap.operators.base import column_dots

# Up to this many unknowns, restarts cost little and the space can be covered by sampling.
FEW_UNKNOWNS = 24
# A row's share of its weight when it is left out. It keeps the solve proper under a singular prior.
_LEFT_OUT = 1e-9
_SAME_MODE_SDS = 0.5
_HOME_SDS = 5.0


def other_modes(space: Workspace, home: Mode) -> list[Mode]:
    """Distinct minima of U that are reached from the prior's mean and draws, and from subsets of the rows."""
    starts = np.column_stack(list(_starts(space, home)))
    if space.target.unknowns > FEW_UNKNOWNS:
        starts = _strays(space, home, starts)
    found = [home]
    for start in starts.T:
        with suppress(NotDefinite, NotConverged):
            mode = find_mode(space, start, 0.02, home.solver)
            if math.isfinite(mode.energy) and not any(_is_same(mode, known) for known in found):
                found.append(mode)
    return found[1:]


def log_mass_ratio(space: Workspace, mode: Mode, other: Mode) -> tuple[float, float]:
    """Laplace's estimate of log(mass of `mode` / mass of `other`), and how far its volume term is unknown."""
    ratio = other.energy - mode.energy
    if space.can_factor:
        return ratio + (
            space.factor(other.solver).log_determinant - space.factor(mode.solver).log_determinant
        ) / 2, 0.0
    # Reweighting one row moves the log determinant by at most the log of the weights' ratio.
    return ratio, float(np.abs(np.log(mode.row_weights / other.row_weights)).sum()) / 2


def distance(mode: Mode, point: FloatArray) -> float:
    return mode.solver.form.norm(point - mode.point)


def _is_same(mode: Mode, other: Mode) -> bool:
    return max(distance(mode, other.point), distance(other, mode.point)) < _SAME_MODE_SDS


def _starts(space: Workspace, home: Mode) -> Iterator[FloatArray]:
    target, generator = space.target, space.streams.fresh("search")
    rows, few = len(target.data), target.unknowns <= FEW_UNKNOWNS
    yield target.prior.mean
    with suppress(NotDefinite, NotConverged):
        solver = space.prepare(target.precision(_LEFT_OUT * home.row_weights))
        pushes = solver.form.draw(generator, 3)
        draws = solver.solve(pushes, 10 * ROUGH_SHARE * solver.residual_norms(pushes))[0]
        yield from (target.prior.mean[:, None] + (np.hstack([draws, -draws]) if few else draws)).T
    misfits = target.residuals(home.point[:, None])[:, 0] * np.sqrt(home.row_weights)
    first = np.arange(rows) < rows / 2
    subsets = [first, ~first, misfits > 0, np.abs(misfits) > np.quantile(np.abs(misfits), 0.7)]
    if few:
        subsets += [misfits < 0, np.abs(misfits) < np.median(np.abs(misfits)), np.ones(rows, bool)]
        subsets += [generator.permutation(rows) < target.unknowns for _ in range(min(rows, 6))]

    def from_subset(subset: NDArray[np.bool_]) -> list[FloatArray]:
        weights = 1 / target.noise_variance if few else home.row_weights
        with suppress(NotDefinite, NotConverged):
            form = target.precision(np.where(subset, weights, _LEFT_OUT * home.row_weights))
            return [least_squares(target, space.prepare(form), 0.03)]
        return []

    each = map if space.plan.is_direct else partial(spread_map, work=home.solver.form.work)
    for points in each(from_subset, subsets):
        yield from points
    if few:
        # Far out, the sign of x hardly matters to an uncertain operator.
        yield from (factor * home.point for factor in (-3, -1, 0, 5))


def _strays(space: Workspace, home: Mode, points: FloatArray) -> FloatArray:
    """Descends from all points at once with the home mode's solver, and returns those that stay away."""
    target, solver = space.target, home.solver
    for _ in range(8):
        offsets = points - home.point[:, None]
        points = points[:, ~(column_dots(offsets, solver.form.apply(offsets)) < _HOME_SDS**2)]
        if not points.size:
            break
        energies, gradients = target.energy_and_gradient(points)
        steps = solver.solve(gradients, 3 * ROUGH_SHARE * solver.residual_norms(gradients))[0]
        for _ in range(20):
            rose = ~(target.energy(points - steps) <= energies)
            if not rose.any():
                break
            steps[:, rose] /= 3
        points = points - steps
    return points
