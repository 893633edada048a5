"""When an operator that has no matrix gets one."""

from __future__ import annotations

from mixlap.errors import InvalidProblem
from mixlap.linalg.planner import SPARSE_FACTORS
from mixlap.operators.base import Operator
from mixlap.operators.formula import Formula
from mixlap.operators.functions import FunctionOperator
from mixlap.operators.stored import stored_operator
from mixlap.spec.declared import STORED_UP_TO
from mixlap.spec.uncertainty import NO_ENTRIES, EntrywiseUncertainty, SmoothRowUncertainty, Uncertainty

_MOST_FACTORED_ROW = 125


def needs_matrix(operator: Operator, uncertainty: Uncertainty, solver: str) -> bool:
    """Whether a matrix-free operator must be stored after all."""
    if operator.entries() is not None:
        return False
    if isinstance(uncertainty, EntrywiseUncertainty) and uncertainty.follows_entries:
        if isinstance(operator, FunctionOperator):
            raise InvalidProblem(NO_ENTRIES)
        if uncertainty.needs_matrix or not isinstance(operator, Formula):
            return True
    if isinstance(uncertainty, SmoothRowUncertainty):
        # The solver asked for serves the operator block. Without a matrix, each group costs a whole product.
        return uncertainty.groups is not None and isinstance(operator, Formula) and operator.is_storable
    return isinstance(operator, Formula) and operator.is_storable and solver in ("dense", *SPARSE_FACTORS)


def may_factor(operator: Operator) -> bool:
    """Whether its rows are short enough for a sparse factor, and its matrix cheap enough to look at."""
    most = min(STORED_UP_TO, _MOST_FACTORED_ROW * operator.shape[0])
    return isinstance(operator, Formula) and operator.entry_bound <= most


def with_matrix(operator: Operator) -> Operator:
    return stored_operator(operator.probe())
