"""Variances of a Gaussian's marginals, each with an interval."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from mixlap.arrays import FloatArray, Matrix
from mixlap.estimators.gaussian import CentredGaussian, Solved
from mixlap.estimators.guesses import column_guesses
from mixlap.executor import spread_map
from mixlap.ledger import nth_part
from mixlap.linalg.solver import Factor
from mixlap.operators.base import BLOCK_WIDTH, column_dots, row_dots

# Draws are made in multiples of this, whatever the number of threads.
BATCH = 2 * BLOCK_WIDTH


@dataclass(frozen=True, eq=False)
class Variances:
    """[lower, upper] brackets numerical error. The two errors are the worst relative ones in an sd."""

    value: FloatArray
    lower: FloatArray
    upper: FloatArray
    solver_error: float
    sampling_error: float = 0.0

    def joined(self, other: Variances) -> Variances:
        return Variances(
            np.concatenate([self.value, other.value]),
            np.concatenate([self.lower, other.lower]),
            np.concatenate([self.upper, other.upper]),
            max(self.solver_error, other.solver_error),
            max(self.sampling_error, other.sampling_error),
        )


def factored_variances(factor: Factor) -> Variances:
    return _bracketed(factor.inverse_diagonal, 0.0, factor.rounding)


def functional_variances(
    gaussian: CentredGaussian, functionals: Matrix, tolerance: float, advance: Callable[[float], None]
) -> Variances:
    """Var(c.x) for each row c, by one solve: for any v it is 2 c.v - v'Hv + |c - Hv|**2 in inv(H)."""
    solver, count = gaussian.solver, functionals.shape[0]

    def bracket(start: int) -> FloatArray:
        rows = functionals[start : start + BLOCK_WIDTH]
        block = np.ascontiguousarray((rows.toarray() if isinstance(rows, sparse.csr_array) else rows).T)
        solved = gaussian.solve(block, relative_accuracy(gaussian, block, 0.1 * math.sqrt(tolerance)))
        advance(start / count)
        return np.stack([solved.dual_squares(block), solved.errors**2])

    starts = range(0, count, BLOCK_WIDTH)
    # A factor's library keeps its own scratch space, so its solves stay on one thread.
    parts = (
        [bracket(start) for start in starts]
        if isinstance(solver, Factor)
        else spread_map(bracket, starts, solver.form.work)
    )
    lower, width = np.concatenate(parts, axis=1)
    return _bracketed(lower, width, gaussian.rounding)


def relative_accuracy(gaussian: CentredGaussian, block: FloatArray, share: float) -> FloatArray:
    """`share` of a lower bound on the sd of each column's functional."""
    guess = gaussian.solver.precondition(block)
    curvatures = np.maximum(column_dots(guess, gaussian.solver.form.apply(guess)), np.finfo(float).tiny)
    return share * column_dots(guess, block) / np.sqrt(curvatures)


def _bracketed(value: FloatArray, width: FloatArray | float, rounding: float) -> Variances:
    lower, upper = value * (1 - rounding), (value + width) * (1 + rounding)
    return Variances(value, lower, upper, _worst_sd_error(value, lower, upper))


def _worst_sd_error(value: FloatArray, lower: FloatArray, upper: FloatArray) -> float:
    known = value > 0
    ratios = np.sqrt(np.stack([lower[known], upper[known]]) / value[known])
    return float(np.abs(ratios - 1).max(initial=0))


def variance_factors(count: int, failure: float, solve_error: float) -> tuple[float, float]:
    """Multiples of a mean square of `count` draws that bracket the variance, each side failing as stated.

    An exact mean square is the variance times chi-square(count) / count. Inexact solves move its root by at
    most `solve_error` sds.
    """
    low = math.sqrt(2 * special.gammaincinv(count / 2, failure) / count) - solve_error
    high = math.sqrt(2 * special.gammainccinv(count / 2, failure) / count) + solve_error
    return high**-2, low**-2 if low > 0 else math.inf


class SampledVariances:
    """Var(x_j) = 2 v_jj - v_j'H v_j + Var(x_j - v_j'Hx) for any v_j, and only the last term is sampled.

    That term is still the variance of one Gaussian, so its interval is a chi-square one.
    """

    def __init__(self, gaussian: CentredGaussian, tolerance: float, failure: float) -> None:
        self._guesses = guesses = column_guesses(gaussian.solver, tolerance)
        self._known, self._squares = guesses.explained, np.zeros(len(guesses.explained))
        self._failure = failure / (2 * len(self._known))
        self._solve_squares, self._rounding = 0.0, gaussian.rounding
        self.count = 0

    def unexplained(self, draws: Solved) -> FloatArray:
        """The sums of (x_j - v_j'Hx)**2 over a block, for `add`."""
        rest = self._guesses.apply(draws.images)
        rest -= draws.values
        return row_dots(rest, rest)

    def add(self, draws: Solved, unexplained: FloatArray) -> None:
        self._squares += unexplained
        self._solve_squares += draws.joint_error**2
        self.count += len(draws.errors)

    def result(self) -> Variances:
        value, lower, upper = self._intervals(self.count, self._solve_error)
        lower, upper = lower * (1 - self._rounding), upper * (1 + self._rounding)
        sampling_error = _worst_sd_error(*self._intervals(self.count, 0.0))
        solver_error = _worst_sd_error(value, lower, upper) - sampling_error
        return Variances(value, lower, upper, solver_error, sampling_error)

    def count_for(self, tolerance: float, widest: float) -> int:
        """Draws that meet `tolerance` on average and `widest` in the worst bound, as judged so far."""
        sampled = self._squares / self.count
        shares = sampled / (self._known + sampled)
        count = max(self.count, BATCH * math.ceil(np.mean(shares**2) / (2 * tolerance**2) / BATCH))
        # The largest share so far is too high by the noise of the draws that gave it.
        worst = shares.max() if count == self.count and self.count > BATCH else np.quantile(shares, 0.98)
        while 1 + worst * (self._factors(count, self._solve_error)[1] - 1) > (1 + widest) ** 2:
            count += BATCH * math.ceil(count / 16 / BATCH)
            if count > len(shares):
                break
        return count

    @property
    def _solve_error(self) -> float:
        return math.sqrt(self._solve_squares / self.count)

    def _factors(self, count: int, solve_error: float) -> tuple[float, float]:
        # Every count at which the loop could have stopped has its own part of the failure probability.
        return variance_factors(count, nth_part(self._failure, count // BATCH), solve_error)

    def _intervals(self, count: int, solve_error: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        sampled = self._squares / self.count
        low, high = self._factors(count, solve_error)
        known, doubt = self._known, self._guesses.doubt
        return known + sampled, known - doubt + low * sampled, known + doubt + high * sampled
