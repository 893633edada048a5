"""Builds a description into its target. This is the only place that knows the kinds of uncertainty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, Matrix
from mixlap.errors import InvalidProblem
from mixlap.linalg import planner
from mixlap.linalg.forms import Form
from mixlap.linalg.ratio import estimate_ratio
from mixlap.linalg.solver import NotDefinite
from mixlap.model.atoms import DiagonalAtom, InverseAtom
from mixlap.model.covariance import RowCovariance
from mixlap.model.entrywise import EntrywiseCovariance
from mixlap.model.grouped import GroupedCovariance
from mixlap.model.precisions import truncation_leak
from mixlap.model.prior import PriorTerm
from mixlap.model.storing import may_factor, needs_matrix, with_matrix
from mixlap.model.target import Target
from mixlap.model.whitening import whitening_of
from mixlap.operators.base import EPS, Operator
from mixlap.operators.composed import RowSmoothed
from mixlap.operators.declared import as_operator, realised
from mixlap.operators.formula import Formula
from mixlap.operators.functions import EXACT_ADJOINT_GAP, FunctionOperator
from mixlap.operators.sparse import KERNEL_FROM_ENTRIES, SparseOperator
from mixlap.progress import Monitor
from mixlap.reuse import reused
from mixlap.spec.operators import MatrixFree
from mixlap.spec.options import Options
from mixlap.spec.priors import BasisPrior, GaussianPrior
from mixlap.spec.problem import Problem
from mixlap.spec.scales import left_out
from mixlap.spec.uncertainty import (
    DenseUncertainty,
    EntrywiseUncertainty,
    SmoothRowUncertainty,
)

_MOST_BLOCK_CONDITION = 1e11
# The share of a cut direction's precision that the data may supply.
_MOST_LEAK = 0.01


@dataclass(frozen=True, eq=False)
class Built:
    target: Target
    # The operator as given, which a penalty on the rows smooths into the target's.
    pilot: Operator
    # Why nothing can be proved about this problem; else empty.
    void_proofs: str
    # How the operator block is solved, where it needs a solver.
    block_plan: planner.Plan | None = None


def build(
    problem: Problem, solver: str = "auto", monitor: Monitor | None = None, *, is_provisional: bool = False
) -> Built:
    """`solver` is the one asked for the operator block. The problem must leave nothing to be learned.

    The scales of a provisional problem are stand-ins, which are not judged.
    """
    if names := left_out(problem):
        raise InvalidProblem(
            f"The problem leaves {' and '.join(names)} to be learned; use the one that its solve filled in, "
            "posterior.problem."
        )
    (rows, columns), uncertainty = problem.operator.shape, problem.uncertainty
    given = reused(("operator", problem.operator), lambda: _realised(problem.operator))
    compiled = (isinstance(given, SparseOperator) and given.work >= KERNEL_FROM_ENTRIES) or None
    prior = reused(
        ("prior", problem.prior, columns, compiled),
        lambda: PriorTerm(problem.prior, columns, compiled=compiled),
    )
    whitening = None
    if problem.has_correlated_noise:
        noise = problem.noise_sd, problem.noise_covariance, problem.noise_precision, problem.missing
        whitening = reused(("whitening", *noise), lambda: whitening_of(problem))
    noise_variance = np.square(problem.row_sds(None if whitening is None else 1.0))
    row_scales = noise_variance**-0.5 if whitening is None else whitening.matrix.diagonal()
    pilot, void_proofs = operator_of(given, "the operator", row_scales, prior.matrix.diagonal())
    if needs_matrix(pilot, uncertainty, solver):
        pilot = reused(("stored", problem.operator), partial(with_matrix, pilot))
    operator, data = pilot, problem.data
    if whitening is not None:
        operator, data = whitening.after(pilot), whitening.matrix @ data
    covariance: RowCovariance | None = None
    block_plan = None
    if isinstance(uncertainty, DenseUncertainty):
        covariance = _dense_covariance(uncertainty, rows, columns)
    elif isinstance(uncertainty, EntrywiseUncertainty):
        covariance = _entrywise_covariance(uncertainty, pilot)
    elif isinstance(uncertainty, SmoothRowUncertainty):
        assert uncertainty.sd is not None
        groups = np.zeros(rows, int) if uncertainty.groups is None else uncertainty.groups
        atoms = []
        for penalty in uncertainty.penalties:
            atom, block_plan, void = reused(
                ("block", penalty, uncertainty.sd, solver),
                partial(operator_block, penalty, uncertainty.sd, solver, monitor or Monitor()),
            )
            atoms.append(atom)
            void_proofs = void_proofs or void
        operator = RowSmoothed(pilot, groups, atoms)
        covariance = GroupedCovariance(np.full(rows, uncertainty.sd**2), groups, atoms)
    target = Target(operator, data, noise_variance, prior, covariance, problem.missing)
    if whitening is not None:
        target = replace(target, log_jacobian=whitening.log_determinant, noise_rounding=whitening.rounding)
    _require_measured(target)
    if isinstance(problem.prior, BasisPrior) and not is_provisional:
        _require_truncation(problem.prior, target)
    return Built(target, pilot, void_proofs, block_plan)


def plan_for(built: Built, options: Options) -> planner.Plan:
    target, asked, block = built.target, options.solver, built.block_plan
    choose = partial(
        planner.choose,
        prior=target.prior,
        # Smoothed rows are dense, so the sparse solvers serve only the operator block.
        asked="auto" if block and asked in (*planner.SPARSE_FACTORS, "amg") else asked,
        tolerance=options.tolerance,
        is_exact=target.covariance is None,
        weights=1 / target.noise_variance,
    )
    # Only the matrix tells whether a sparse factor beats iteration, which is itself faster without one.
    if asked == "auto" and may_factor(target.operator):
        plan = choose(with_matrix(target.operator))
        if plan.is_direct:
            return plan
    plan = choose(target.operator)
    if block is None:
        return plan
    return replace(plan, reason=f"{plan.reason} For the operator block ({block.solver}): {block.reason}")


def _require_measured(target: Target) -> None:
    """A missing datum's trace of weight would pass for knowledge of an unknown that nothing else holds."""
    is_free = target.prior.matrix.diagonal() == 0
    if target.missing is None or not is_free.any():
        return
    probe = np.random.default_rng(0).standard_normal(len(target.data))
    seen, unseen = (
        np.abs(target.operator.adjoint_times(probe * rows)) for rows in (~target.missing, target.missing)
    )
    for unknown in np.flatnonzero(is_free & (seen <= 1e-14 * unseen))[:1]:
        raise NotDefinite(f"unknown {unknown}")


def _require_truncation(prior: BasisPrior, target: Target) -> None:
    """Refuses data so precise that they would move the unknowns along the directions that were cut."""
    leak = truncation_leak(prior, target.unknowns)
    if not leak:
        return
    probe: FloatArray = np.random.default_rng(0).standard_normal(target.unknowns)
    for _ in range(6):
        image = target.operator.times(probe / (np.linalg.norm(probe) or 1))
        probe = target.operator.adjoint_times(image / target.noise_variance)
    if leak**2 * np.linalg.norm(probe) > _MOST_LEAK:
        raise InvalidProblem(
            "The truncation prior is over 10,000 times wider than what the data resolve, too much to hold "
            "the other terms at zero in float64; give it a smaller sd, or solve for the coefficients, with "
            "the operator times the basis and a BasisPrior that has no basis."
        )


def _realised(given: Any) -> Operator | MatrixFree:
    """A user's functions stay as they are, until their adjoint is checked."""
    given = realised(given)
    return given if isinstance(given, MatrixFree) else as_operator(given)


def operator_of(given: Any, name: str, row_scales: FloatArray, floors: FloatArray) -> tuple[Operator, str]:
    given = _realised(given)
    if isinstance(given, Operator):
        return given, ""
    operator = FunctionOperator(given)
    operator.check_adjoint(name, row_scales, floors)
    gap = operator.inexactness
    return (
        operator,
        "" if gap <= EXACT_ADJOINT_GAP else f"{name} and its adjoint agree only to {gap:.1g}, as in float32",
    )


def _dense_covariance(uncertainty: DenseUncertainty, rows: int, columns: int) -> RowCovariance | None:
    by_row, by_column = np.ones(rows), np.ones(columns)
    scaled = by_column if uncertainty.per == "column" else by_row
    scaled *= np.square(uncertainty.sd)
    return GroupedCovariance(by_row, np.zeros(rows, int), [DiagonalAtom(by_column)]) if scaled.any() else None


def _entrywise_covariance(uncertainty: EntrywiseUncertainty, operator: Operator) -> RowCovariance | None:
    entries = operator.entries()
    if isinstance(uncertainty.relative_sd, float):
        own = operator if isinstance(operator, SparseOperator | Formula) else _sparse(entries)
        return EntrywiseCovariance(own, uncertainty.relative_sd**2)
    if uncertainty.relative_sd is not None:
        sds = _sparse(sparse.csr_array(entries).multiply(uncertainty.relative_sd))
    elif isinstance(uncertainty.sd, float):
        sds = _sparse(uncertainty.sd * sparse.csr_array(entries != 0))
    else:
        sds = _sparse(uncertainty.sd)
    return EntrywiseCovariance(sds) if sds.entries().data.any() else None


def _sparse(matrix: Matrix) -> SparseOperator:
    return SparseOperator(sparse.csr_array(matrix))


def operator_block(
    penalty: Any, sd: float, asked: str, monitor: Monitor
) -> tuple[InverseAtom, planner.Plan, str]:
    """A solver for I + sd**2 K**2, which all rows of a group share."""
    size, void_proofs = penalty.shape[0], ""
    if isinstance(penalty, MatrixFree):
        symmetric = MatrixFree(penalty.shape, penalty.apply, penalty.apply, blocks=penalty.blocks)
        operator, void_proofs = operator_of(symmetric, "the row penalty", np.ones(size), np.zeros(size))
        if not planner.wants_entries(size, asked):
            form = Form(PriorTerm(GaussianPrior(1.0), size), symmetric=((operator, sd**2),))
            plan = planner.Plan("cg", "Block CG, since the penalty is matrix-free.")
            solver = plan.prepare(form, monitor)
            negated = Form(form.base, symmetric=((operator, -(sd**2)),), base_weight=0.0)
            start = np.random.default_rng(0).standard_normal((size, 8))
            if estimate_ratio(negated, plan.prepare(Form(form.base), monitor), start).value > 1e-8:
                raise InvalidProblem(
                    "The row penalty is indefinite: it has a negative eigenvalue; check its sign."
                )
            return (
                InverseAtom(solver),
                plan,
                void_proofs or "a matrix-free row penalty is not proved semidefinite",
            )
        penalty = operator.probe()
        penalty = (penalty + penalty.T) / 2
    # Building the penalty as a prior tests that it is semidefinite.
    grid = PriorTerm(GaussianPrior(penalty), size, name="The row penalty").grid
    base = PriorTerm(GaussianPrior(sparse.eye_array(size) + sd**2 * penalty, grid=grid), size)
    plan = planner.choose_for_block(base, asked)
    # The block is at least the identity, so its norm bounds its condition number.
    condition = float(abs(base.matrix).sum(axis=1).max())
    if condition > _MOST_BLOCK_CONDITION:
        raise InvalidProblem(
            f"The row penalty is {condition:.1g} times 1 / sd**2, too strong for float64; keep that ratio "
            f"below {_MOST_BLOCK_CONDITION:.0e}, or write the problem in a basis of the rows that it allows."
        )
    atom = InverseAtom(plan.prepare(Form(base), monitor))
    atom.inexactness = 32 * EPS * condition + (0 if plan.is_direct else 1e-12)
    return atom, plan, void_proofs
