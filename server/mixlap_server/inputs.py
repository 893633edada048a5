"""From a job's messages to its description, with every check that needs no solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from scipy import sparse

from mixlap.errors import InvalidProblem
from mixlap.spec.fields import Field, precision_entries
from mixlap.spec.operators import WeightedSum, linear_map
from mixlap.spec.options import Options
from mixlap.spec.problem import Problem
from mixlap.spec.regression import Regression
from mixlap.spec.uncertainty import EntrywiseUncertainty
from mixlap_proto.blobs import BlobSource
from mixlap_proto.codec.matrices import matrix_shape
from mixlap_proto.codec.operators import decode_operator
from mixlap_proto.codec.options import decode_options
from mixlap_proto.codec.problems import decode_problem
from mixlap_proto.codec.regression import decode_regression
from mixlap_proto.v1.operators_pb2 import Operator
from mixlap_proto.v1.service_pb2 import SubmitJobRequest
from mixlap_server.config import Limits
from mixlap_server.sizes import require_buildable, require_few_entries


def checked_operator(message: Operator, source: BlobSource, limits: Limits) -> Any:
    operator = decode_operator(message, source)
    if message.HasField("matrix"):
        return linear_map(operator, "The operator")
    require_buildable(operator, limits)
    return operator


def is_stored_matrix(operator: Operator) -> bool:
    return operator.matrix.WhichOneof("layout") in ("dense", "sparse")


def check_job(
    request: SubmitJobRequest, operator_is_checked: bool, source: BlobSource, limits: Limits
) -> None:
    if request.WhichOneof("input") is None:
        raise InvalidProblem("The job has no input; give a problem or a regression.")

    def operator(message: Operator) -> Any:
        if operator_is_checked:
            # The rest of the problem depends only on the matrix's shape.
            return sparse.csr_array(matrix_shape(message.matrix, "The operator"))
        return checked_operator(message, source, limits)

    problem, options = decode_job(request, operator, source)
    options.require_fit(problem)
    require_small_answer(options, problem, limits)
    if isinstance(problem, Problem) and isinstance(problem.uncertainty, EntrywiseUncertainty):
        # The job, or a later question about it, may need the entries.
        require_buildable(_as_stored(problem.operator), limits)
    if isinstance(problem, Problem) and isinstance(prior := problem.prior, Field):
        entries = precision_entries(problem.operator.shape[1], prior.neighbours)
        require_few_entries(entries, "The prior's precision", limits)


def _as_stored(operator: Any) -> Any:
    if isinstance(operator, WeightedSum):
        return replace(operator, terms=tuple(map(_as_stored, operator.terms)))
    return replace(operator, stored=True) if hasattr(operator, "stored") else operator


def decode_job(
    request: SubmitJobRequest, operator: Callable[[Operator], Any], source: BlobSource
) -> tuple[Problem | Regression, Options]:
    options = decode_options(request.options, source)
    if request.HasField("regression"):
        return decode_regression(request.regression, source), options
    return decode_problem(request.problem, operator(request.problem.operator), source), options


def require_small_answer(options: Options, problem: Problem | Regression, limits: Limits) -> None:
    if (asked := options.correction) is not None and isinstance(problem, Problem):
        rows, columns = problem.operator.shape
        count = asked.rows.size * columns + (0 if asked.vectors is None else len(asked.vectors) * rows)
        require_few_entries(count, "The corrected rows and products", limits)
