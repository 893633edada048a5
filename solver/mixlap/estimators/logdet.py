"""Log determinants and their differences: exact from factors, and else from Hutchinson probes.

With a root L of the preconditioner, log det H = log det(L L') + E z' log(B) z for B = inv(L) H inv(L') and
random signs z. The closer B is to the identity, the fewer probes and Lanczos steps that takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.estimators.lanczos import log_brackets
from mixlap.estimators.probing import MOST_PROBES, block_width, growth, reach, signs
from mixlap.executor import spread_map
from mixlap.linalg.preconditioners import root_of
from mixlap.linalg.solver import Factor, Solver
from mixlap.posterior.report import Grounds
from mixlap.progress import Monitor

_SINGLE_FROM = 2**12
# The share of the accuracy that each quadrature may use.
_QUADRATURE_SHARE = 0.1


@dataclass(frozen=True, kw_only=True, eq=False)
class LogDeterminant:
    """A log determinant, or a difference of two. [lower, upper] brackets numerical error.

    grounds: proved where factors gave it. Else estimated: the interval is Student's at the confidence asked
        for, widened for skewness and by the quadrature's bracket.
    samples: what each probe gave; `value` is their mean. Empty where nothing was probed. Differences from one
        call share their probes, so their samples give the joint error of anything computed from them.
    """

    value: float
    lower: float
    upper: float
    grounds: Grounds
    samples: FloatArray

    @property
    def error(self) -> float:
        return max(self.upper - self.value, self.value - self.lower)


# Whether estimates are accurate enough for their purpose.
Enough = Callable[[list[LogDeterminant]], bool]


def log_determinant(
    solver: Solver,
    *,
    generator: np.random.Generator,
    accuracy: float,
    confidence: float = 0.95,
    probes: int | None = None,
    most_probes: int = MOST_PROBES,
    monitor: Monitor | None = None,
) -> LogDeterminant:
    """log det H, with probes added until its `error` is within `accuracy` or `most_probes` are spent.

    `probes` fixes their number instead, and `accuracy` then steers only the quadrature. Counts are rounded up
    to whole blocks. Each probe costs a few products with H, about as many as half a solve.
    """
    common = CommonProbes(solver, generator, accuracy, confidence, monitor)
    return common.refined(lambda count: [common.whole(count)], probes, most_probes)[0]


def log_determinant_differences(
    solvers: Sequence[Solver],
    reference: int,
    *,
    generator: np.random.Generator,
    accuracy: float,
    confidence: float = 0.95,
    probes: int | None = None,
    most_probes: int = MOST_PROBES,
    enough: Enough | None = None,
    monitor: Monitor | None = None,
) -> list[LogDeterminant]:
    """Each solver's log det H less that of `solvers[reference]`, whose noise cancels as far as they agree.

    The keywords are those of `log_determinant`. `enough` replaces `accuracy` as the test for adding probes,
    so that a caller can spend them by their effect. Generators in the same state give the same probes.
    """
    common = CommonProbes(solvers[reference], generator, accuracy, confidence, monitor)
    kept = [Quadratures(solver) for solver in solvers]
    return common.refined(
        lambda count: [common.difference(each, count) for each in kept], probes, most_probes, enough
    )


class Quadratures:
    """One solver's rows (lower, value, upper) for log det(L L') + z' log(B) z, by blocks of probes."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.blocks: list[FloatArray] = []


class CommonProbes:
    """The reference's root and one sequence of probes, for solvers that need not exist at the same time."""

    def __init__(
        self,
        reference: Solver,
        generator: np.random.Generator,
        accuracy: float,
        confidence: float = 0.95,
        monitor: Monitor | None = None,
    ) -> None:
        if not (accuracy > 0 and 0 < confidence < 1):
            raise InvalidProblem(
                f"The accuracy is {accuracy:g} and the confidence {confidence:g}; give a positive "
                "accuracy and a confidence between 0 and 1."
            )
        self._reference, self._root = Quadratures(reference), root_of(reference)
        self._accuracy, self._confidence, self._monitor = accuracy, confidence, monitor or Monitor()
        self._seed, self._size = int(generator.integers(2**63)), reference.form.size
        self.width = block_width(self._size)

    def whole(self, count: int) -> LogDeterminant:
        """The reference's own log determinant."""
        solver = self._reference.solver
        if isinstance(solver, Factor):
            return _exact(solver.log_determinant, _rounding(solver))
        return self._estimate(self._brackets(self._reference, count))

    def difference(self, other: Quadratures, count: int) -> LogDeterminant:
        solver, reference = other.solver, self._reference.solver
        if solver.form.size != self._size:
            raise InvalidProblem(
                f"The matrices have {solver.form.size} and {self._size} rows; compare matrices of one size."
            )
        if solver is reference:
            return _exact(0.0, 0.0)
        if isinstance(solver, Factor) and isinstance(reference, Factor):
            # The two are alike, so one allowance, which costs some solves, serves for both.
            return _exact(solver.log_determinant - reference.log_determinant, 2 * _rounding(reference))
        own, base = self._brackets(other, count), self._brackets(self._reference, count)
        return self._estimate(own - base[::-1])

    def refined(
        self,
        estimates: Callable[[int], list[LogDeterminant]],
        probes: int | None,
        most: int,
        enough: Enough | None = None,
    ) -> list[LogDeterminant]:
        count, most = (self.width, most) if probes is None else (probes, probes)
        if most < 1:
            raise InvalidProblem(f"The number of probes is {most}; give a positive whole number.")
        while True:
            found = estimates(count)
            worst = max((each.error for each in found if each.samples.size), default=0.0)
            if not worst or count >= most or (enough(found) if enough else worst <= self._accuracy):
                return found
            factor = 2.0 if enough else growth(worst / self._accuracy)
            count = min(self.width * math.ceil(factor * count / self.width), most)

    def _brackets(self, kept: Quadratures, count: int) -> FloatArray:
        solver, blocks = kept.solver, math.ceil(count / self.width)
        if isinstance(solver, Factor):
            return np.full((3, blocks * self.width), solver.log_determinant)
        missing = range(len(kept.blocks), blocks)
        if missing:
            kind, rounding = self._precision(solver)

            def bracket(index: int) -> FloatArray:
                gap = _QUADRATURE_SHARE * self._accuracy
                found = log_brackets(
                    lambda block: self._whitened(solver, block),
                    signs(self._seed, index, self._size, kind),
                    gap,
                )
                return (
                    found[[0, 1, 1]] + self._root.log_determinant + np.array([[-rounding], [0], [rounding]])
                )

            # A factor's library keeps its own scratch space, so its solves stay on one thread.
            kept.blocks += (
                map(bracket, missing)
                if isinstance(self._root, Factor)
                else spread_map(bracket, missing, solver.form.work)
            )
        return np.hstack(kept.blocks[:blocks])

    def _whitened(self, solver: Solver, block: FloatArray) -> FloatArray:
        self._monitor.tick()
        return self._root.whiten(solver.form.apply(self._root.colour(block)))

    def _precision(self, solver: Solver) -> tuple[type[np.floating], float]:
        """float32 where a trial product shows that its rounding, summed over all rows, does not matter."""
        if self._size >= _SINGLE_FROM and not isinstance(self._root, Factor):
            probe = np.random.default_rng(0).standard_normal((self._size, 1))
            with np.errstate(all="ignore"):
                exact = self._whitened(solver, probe)
                slip = np.linalg.norm(self._whitened(solver, probe.astype(np.float32)) - exact)
            rounding = float(self._size * slip / np.linalg.norm(exact))
            if rounding <= _QUADRATURE_SHARE * min(self._accuracy, 1e-3 * self._size):
                return np.float32, rounding
        return np.float64, 1e-12 * self._size

    def _estimate(self, brackets: FloatArray) -> LogDeterminant:
        samples, noise = brackets[1], reach(brackets[1], self._confidence)
        return LogDeterminant(
            value=float(samples.mean()),
            lower=float(brackets[0].mean() - noise),
            upper=float(brackets[2].mean() + noise),
            grounds=Grounds.ESTIMATED,
            samples=samples,
        )


def _rounding(factor: Factor) -> float:
    return factor.form.size * factor.rounding + 1e-14 * float(np.abs(np.log(factor.metric)).sum())


def _exact(value: float, rounding: float) -> LogDeterminant:
    return LogDeterminant(
        value=value,
        lower=value - rounding,
        upper=value + rounding,
        grounds=Grounds.PROVED,
        samples=np.empty(0),
    )
