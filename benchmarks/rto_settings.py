"""The fewest inner steps and draws with which LinearRTO meets a tolerance.

Its truncated solves make the sds too small, and those that start from the last draw also correlate the draws.
Measuring that in CUQIpy would take thousands of its draws. So its iteration, CG on the normal equations with
no preconditioner, is run here on a block of chains through mixlap's fast products, which are not timed.
"""

import math
from dataclasses import dataclass

import numpy as np

from benchmarks.speed_reference import kept_on_disk
from mixlap.operators.sparse import SparseOperator

_CHAINS, _BURN_IN, _KEPT = 32, 2, 4
_MOST_STEPS, _SHORTER = 60, 0.83


@dataclass(frozen=True)
class Setting:
    """With n draws, the sds' root-mean-square relative error is hypot(bias, noise / sqrt(n))."""

    from_mean: bool
    steps: int
    bias: float
    noise: float

    def draws_for(self, tolerance, *, own_mean):
        """The draws' own mean is off by 1 / sqrt(n) sds. Without `own_mean`, least squares gives the mean."""
        spare = tolerance**2 - self.bias**2
        return max(self.noise**2 / spare, own_mean / tolerance**2) if spare > 0 else math.inf

    def products_for(self, tolerance, *, own_mean):
        """Pairs of products. Each solve spends one on its first residual."""
        return (self.steps + 1) * self.draws_for(tolerance, own_mean=own_mean)


def _iterates(apply, start, pulls):
    x, residual = start.copy(), pulls - apply(start)
    direction, energy = residual.copy(), np.sum(residual**2, axis=0, dtype=float)
    while True:
        image = apply(direction)
        length = np.float32(energy / np.sum(direction * image, axis=0, dtype=float))
        x += length * direction
        yield x
        residual -= length * image
        last, energy = energy, np.sum(residual**2, axis=0, dtype=float)
        direction = residual + np.float32(energy / last) * direction


def _judged(squares, count):
    """From each chain's mean square of `count` draws, in units of the exact variances: (bias, noise)."""
    variances = squares.mean(axis=1)
    # Half the relative error of a variance is that of the sd.
    noises = squares.var(axis=1, ddof=1) / (4 * variances)
    bias = np.mean((np.sqrt(variances) - 1) ** 2 - noises / _CHAINS)
    return math.sqrt(max(bias, 0)), math.sqrt(np.mean(noises) * count)


def _measured(task, sds, tolerance):
    operator, root = SparseOperator(task.A), task.prior_root.astype(np.float32)
    prior, rng = task.precision.astype(np.float32), np.random.default_rng(0)
    weights, zeros = np.full(len(task.z), task.noise_sd**-2.0), np.zeros((len(sds), _CHAINS), np.float32)

    def apply(block):
        return operator.normal(weights, block) + prior @ block

    def pulls():
        data, own = (
            rng.standard_normal((rows, _CHAINS), np.float32) for rows in (len(task.z), root.shape[0])
        )
        return operator.apply_adjoint(data) / np.float32(task.noise_sd) + root.T @ own

    ample = _MOST_STEPS
    for steps, x in zip(range(1, _MOST_STEPS + 1), _iterates(apply, zeros, pulls()), strict=False):
        bias, noise = _judged((x / sds[:, None]) ** 2, 1)
        ample = min(ample, steps) if bias <= 0.7 * tolerance else ample
        yield True, steps, bias, noise
    # The chains go on from those nearly exact draws, which errs in the peer's favour.
    settled, steps, bias = x.copy(), ample, 0.0
    while bias <= 0.8 * tolerance and (steps := int(_SHORTER * steps)):
        x, squares = settled, 0.0
        for draw in range(_BURN_IN + _KEPT):
            iterates = _iterates(apply, x, pulls())
            for _ in range(steps):
                x = next(iterates)
            squares += (draw >= _BURN_IN) * (x / sds[:, None]) ** 2 / _KEPT
        bias, noise = _judged(squares, _KEPT)
        yield False, steps, bias, noise


def settings(task, exact_sds, tolerance):
    """Every setting that was tried. `exact_sds()` gives each unknown's sd, to within about 1%."""
    tried = np.array([tolerance, _SHORTER, _MOST_STEPS, _BURN_IN, _KEPT])
    rows = kept_on_disk([*task.content(), tried], lambda: list(_measured(task, exact_sds(), tolerance)))
    return [Setting(bool(from_mean), int(steps), bias, noise) for from_mean, steps, bias, noise in rows]
