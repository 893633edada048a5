"""The covariances C_m of the operator's rows."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from mixlap.arrays import FloatArray, Matrix
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.forms import Base, Form, Term
from mixlap.operators.base import Operator


class Directions(ABC):
    """The vectors c_m = C_m x at one point x. Each is a multiple of a row of `operator`."""

    operator: Operator

    @abstractmethod
    def apply(self, block: FloatArray) -> FloatArray:
        """c_m.u for each row m and column u."""

    @abstractmethod
    def term(self, weights: FloatArray) -> Term:
        """sum_m w_m c_m c_m'."""

    @abstractmethod
    def variances(self, of_rows: FloatArray) -> FloatArray:
        """Var(c_m.u), from the variances of the rows of `operator` times u."""

    @abstractmethod
    def square_norms(self, scales: FloatArray) -> FloatArray:
        """At least c_m' diag(scales) c_m."""

    @abstractmethod
    def added_to(self, operator: Operator, tilts: FloatArray) -> Operator:
        """The rows A_m + tilts_m c_m."""

    def swing_cap(self, misfit: FloatArray, tilts: FloatArray, least: FloatArray) -> FloatArray | float:
        """A cap on the weights of `term((2 r / s - tilts)**2 / least)`, where V'(r / s)**2 <= misfit."""
        return np.inf


class RowCovariance(ABC):
    """C_m = sum_j V_mj E_j, for a nonnegative array V and semidefinite atoms E_j.

    An atom is one column's e_j e_j' where the error is entrywise, and else the covariance that a group of
    rows shares. Neither V nor any C_m is stored densely.
    """

    atom_count: int

    @abstractmethod
    def across_rows(self, atoms: FloatArray) -> FloatArray:
        """V times a block."""

    @abstractmethod
    def down_columns(self, weights: FloatArray) -> FloatArray:
        """V' times a block."""

    @abstractmethod
    def largest_in_columns(self, scales: FloatArray) -> FloatArray:
        """max_m V_mj scales_m."""

    @abstractmethod
    def forms(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """left' C_m right, for each row m and each pair of columns."""

    @abstractmethod
    def combine(self, weights: FloatArray, block: FloatArray) -> FloatArray:
        """sum_m w_m C_m x, for each pair of columns w and x."""

    @abstractmethod
    def atom_form(self, base: Base, coefficients: FloatArray) -> Form:
        """sum_j coefficients_j E_j."""

    @abstractmethod
    def directions(self, point: FloatArray) -> Directions: ...

    @abstractmethod
    def trace_bounds(self, variances: FloatArray) -> FloatArray:
        """At least tr(C_m S), for any covariance S with at most this diagonal."""

    @abstractmethod
    def top_bounds(self, ceiling: FloatArray) -> FloatArray:
        """At least the top eigenvalue of C_m S, for any S <= diag(ceiling)."""

    @abstractmethod
    def traces(self, factor: DenseFactor) -> FloatArray:
        """tr(C_m inv(H))."""

    @abstractmethod
    def top_eigenvalues(self, covariance: FloatArray) -> FloatArray | float:
        """Closer bounds on the top eigenvalues of C_m S for a dense S; infinite where costly."""

    @abstractmethod
    def diagonalised(self) -> tuple[FloatArray | None, FloatArray] | None:
        """For a small problem: an orthogonal basis (None for the identity) in which every C_m is diagonal,
        with those diagonals as a (q, p) array. None where there is no such basis."""

    @abstractmethod
    def row_variances(self, row: int) -> FloatArray:
        """The diagonal of one C_m."""

    @abstractmethod
    def row_errors(self, rows: slice, generator: np.random.Generator) -> Matrix:
        """One draw from N(0, C_m) for each of these rows."""

    @abstractmethod
    def error_penalty(self, rows: slice, errors: Matrix) -> float:
        """sum_m e_m' inv(C_m) e_m, for errors that `row_errors` drew."""

    def with_entries(self) -> RowCovariance:
        """The same, with any matrix-free part stored."""
        return self

    def summed_forms(self, block: FloatArray) -> FloatArray:
        """u'C_m u for each row m, summed over the columns u."""
        return self.forms(block, block).sum(axis=1)

    def summed(self, weights: FloatArray) -> FloatArray:
        """The atoms' coefficients in sum_m w_m C_m."""
        return self.down_columns(weights[:, None])[:, 0]
