"""How far the true operator may be from the given one. Errors are Gaussian, and rows independent.

A size that is left out is learned from the data.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from mixlap.errors import InvalidProblem
from mixlap.spec import validation as check
from mixlap.spec.declared import Declared
from mixlap.spec.operators import MatrixFree, linear_map
from mixlap.spec.priors import symmetric_matrix

NO_ENTRIES = (
    "A matrix-free operator has no entries to attach this sd to; "
    "give sd as a sparse matrix, or use DenseUncertainty."
)


@dataclass(frozen=True)
class ExactOperator:
    """The operator has no error."""

    def require_fit(self, shape: tuple[int, int], has_entries: bool) -> None:
        """Fits every operator."""


@dataclass(frozen=True, eq=False)
class DenseUncertainty:
    """Every entry is uncertain, zeros too: by one `sd`, or by one for each row or column, as `per` says."""

    sd: Any = None
    _: KW_ONLY
    per: Literal["row", "column"] | None = None

    def __post_init__(self) -> None:
        if self.sd is None:
            if self.per is not None:
                raise InvalidProblem("Only one sd for all entries can be learned; give sd, or leave per out.")
            return
        sd = check.number_or_vector(self.sd, "The operator sd")
        check.require_positive(sd, "The operator sd", zero_allowed=np.ndim(sd) > 0)
        if self.per is not None:
            check.require_choice(self.per, ("row", "column"), "per")
        elif np.ndim(sd):
            raise InvalidProblem("The operator sd is a vector; say whether it is per 'row' or per 'column'.")
        check.store(self, sd=sd)

    def require_fit(self, shape: tuple[int, int], has_entries: bool) -> None:
        check.require_length(self.sd, shape[self.per == "column"], "The operator sd", f"{self.per}s")


@dataclass(frozen=True, eq=False)
class EntrywiseUncertainty:
    """Each entry has its own sd. Give one of the two fields, or neither to learn one `relative_sd`.

    `sd` is in the operator's units: a matrix of the operator's shape, or one number for every nonzero
    entry. `relative_sd` is a share of each entry's size (0.02 is 2%): one number, or such a matrix.
    """

    _: KW_ONLY
    sd: Any = None
    relative_sd: Any = None

    def __post_init__(self) -> None:
        if self.sd is None and self.relative_sd is None:
            return
        if self.sd is not None and self.relative_sd is not None:
            raise InvalidProblem("Entrywise uncertainty takes either sd or relative_sd; give only one.")
        field, name = ("sd", "The operator sd") if self.sd is not None else ("relative_sd", "The relative sd")
        value = getattr(self, field)
        if not sparse.issparse(value) and check.real_array(value, name).ndim == 0:
            value = check.number(value, name)
            check.require_positive(value, name)
        else:
            value = check.matrix(value, name)
            check.require_positive(
                value if isinstance(value, np.ndarray) else value.data, name, zero_allowed=True
            )
        check.store(self, **{field: value})

    def require_fit(self, shape: tuple[int, int], has_entries: bool) -> None:
        value = self.relative_sd if self.sd is None else self.sd
        if not isinstance(value, float | None) and value.shape != shape:
            raise InvalidProblem(
                f"The operator sd has shape {value.shape}, but the operator has shape {shape}; "
                "give one sd for each entry."
            )
        if not has_entries and self.follows_entries:
            raise InvalidProblem(NO_ENTRIES)

    @property
    def follows_entries(self) -> bool:
        """Whether the sds depend on the operator's entries."""
        return isinstance(self.sd, float | None)

    @property
    def needs_matrix(self) -> bool:
        """One relative sd needs only the products with the entries' squares."""
        return isinstance(self.sd, float) or not isinstance(self.relative_sd, float | None)


@dataclass(frozen=True, eq=False)
class SmoothRowUncertainty:
    """Each row is a noisy reading, with `sd` on every entry, of a true row that `penalty` holds to be smooth.

    With mu = 1 / sd and the symmetric semidefinite (p, p) penalty K**2, a row has the covariance
    inv(mu**2 I + K**2), and its mean is mu**2 times that times the given row. `penalty` is a matrix or a
    matrix-free operator; or a list of them, with `groups` giving each row's index into the list.
    """

    sd: float | None = None
    _: KW_ONLY
    penalty: Any
    groups: Any = None

    def __post_init__(self) -> None:
        sd = check.scale(self.sd, "The operator sd")
        if self.groups is None:
            check.store(self, sd=sd, penalty=_penalty(self.penalty))
            return
        if not isinstance(self.penalty, list | tuple):
            raise InvalidProblem("Groups of rows need one penalty each; give a list of penalties.")
        groups = check.vector(self.groups, "The groups")
        if not np.array_equal(np.unique(groups), np.arange(len(self.penalty))):
            raise InvalidProblem(
                f"The groups must use every whole number from 0 to {len(self.penalty) - 1}, one for each "
                "penalty, and no other; correct them."
            )
        check.store(self, sd=sd, penalty=tuple(map(_penalty, self.penalty)), groups=groups.astype(np.int64))

    @property
    def penalties(self) -> tuple[Any, ...]:
        return (self.penalty,) if self.groups is None else self.penalty

    def require_fit(self, shape: tuple[int, int], has_entries: bool) -> None:
        check.require_length(self.groups, shape[0], "The list of groups", "rows")
        for penalty in self.penalties:
            if penalty.shape != (shape[1], shape[1]):
                raise InvalidProblem(
                    f"The row penalty has shape {penalty.shape}, but the operator has {shape[1]} columns; "
                    f"give a {shape[1]}x{shape[1]} penalty."
                )


def _penalty(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(np.ndim(item) != 1 for item in value):
        raise InvalidProblem("There are several row penalties; give groups, with each row's index into them.")
    if isinstance(value, Declared):
        raise InvalidProblem("The row penalty is a declared operator; give a matrix or a MatrixFree.")
    penalty = linear_map(value, "The row penalty")
    return (
        penalty
        if isinstance(penalty, MatrixFree)
        else symmetric_matrix(sparse.csr_array(penalty), "The row penalty")
    )


Uncertainty = ExactOperator | DenseUncertainty | EntrywiseUncertainty | SmoothRowUncertainty
