"""What every solver for a positive definite form offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.linalg.forms import Form
from mixlap.operators.base import EPS, Operator
from mixlap.operators.blocks import weighted_squares


class NotDefinite(InvalidProblem):
    """A precision is singular, as far as float64 can tell."""

    def __init__(self, detail: str = "some direction of the unknowns") -> None:
        super().__init__(
            f"The posterior is improper, or too nearly so for float64: neither the data nor the prior "
            f"constrain {detail}; strengthen the prior, for example with a ridge."
        )


def require_positive_diagonal(diagonal: FloatArray) -> None:
    if not diagonal.min() > 0:
        raise NotDefinite(f"unknown {int(diagonal.argmin())}")


class Solver(ABC):
    """Prepared once for the form H. `metric` is a positive diagonal M near H's own."""

    form: Form
    metric: FloatArray
    # The type in which an estimate that needs only a few digits can be made.
    rough_kind: type[np.floating] = np.float64

    @abstractmethod
    def precondition(self, block: FloatArray) -> FloatArray:
        """A fixed positive definite matrix near inv(H), times `block`."""

    @abstractmethod
    def solve(self, block: FloatArray, limits: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Solutions and their float64 residuals, whose `residual_norms` are within `limits`.

        Where rounding allows no more, the residuals stay larger.
        """

    def for_many_solves(self) -> Solver:
        """This solver, or one that costs more to prepare and less to use. Only the form decides which."""
        return self

    def adapted(self, form: Form) -> Solver | None:
        """A solver for `form` that costs nothing to prepare, where this one's preparation serves."""
        return None

    def lent_to(self, form: Form) -> Solver | None:
        """The same for a few solves with quite other weights, where it still beats a fresh preparation."""
        return None

    def weak_directions(self) -> Operator | None:
        """Columns, about orthonormal in H, that span directions which H holds loosely. Or none are known."""
        return None

    def residual_norms(self, block: FloatArray) -> FloatArray:
        """sqrt(r' inv(M) r) for each column r."""
        return np.sqrt(weighted_squares(1 / self.metric, block))

    def rounding_at(self, floor: float) -> float:
        """An allowance for the relative error of a variance where H >= floor * M: eps times the condition."""
        root = np.sqrt(self.metric)[:, None]
        inexactness = max((term[0].inexactness for term in self.form.terms), default=0.0)
        unit = 32 * EPS + 2 * inexactness
        return unit * power_norm(lambda block: self.form.apply(block / root) / root, root.size) / floor

    def solve_roughly(self, vector: FloatArray, share: float) -> FloatArray:
        """A solution that leaves at most this share of the residual."""
        block = vector[:, None]
        return self.solve(block, share * self.residual_norms(block))[0][:, 0]


class Factor(Solver):
    """A solver that holds a factor H = L L'."""

    @abstractmethod
    def whiten(self, block: FloatArray) -> FloatArray:
        """inv(L) block."""

    @abstractmethod
    def colour(self, block: FloatArray) -> FloatArray:
        """inv(L') block, which turns white noise into draws from N(0, inv(H))."""

    @property
    @abstractmethod
    def inverse_diagonal(self) -> FloatArray: ...

    @property
    @abstractmethod
    def log_determinant(self) -> float: ...

    def precondition(self, block: FloatArray) -> FloatArray:
        return self.colour(self.whiten(block))

    def solve(self, block: FloatArray, limits: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        solution = self.precondition(block)
        return solution, block - self.form.apply(solution)

    def solve_roughly(self, vector: FloatArray, share: float) -> FloatArray:
        return self.precondition(vector[:, None])[:, 0]

    @cached_property
    def rounding(self) -> float:
        root = np.sqrt(self.metric)[:, None]
        return self.rounding_at(
            1 / power_norm(lambda block: root * self.precondition(root * block), root.size)
        )


def power_norm(function: Callable[[FloatArray], FloatArray], size: int) -> float:
    block: FloatArray = np.random.default_rng(0).standard_normal((size, 1))
    for _ in range(4):
        block = function(block / np.linalg.norm(block))
    return float(np.linalg.norm(block))
