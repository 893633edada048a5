"""Picks a solver from size, sparsity and predicted fill. It never reads a clock."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from mixlap.errors import SolverUnavailable, TooLarge
from mixlap.linalg import cholmod
from mixlap.linalg.cg import ConjugateGradients
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.forms import Base, Form
from mixlap.linalg.preconditioners import CosinePreconditioner, jacobi
from mixlap.linalg.solver import Solver
from mixlap.linalg.supernodal import SupernodalFactor
from mixlap.operators.base import SPARSE_GRAM_COST, Operator, gram_work, sparse_gram
from mixlap.progress import Monitor

SPARSE_FACTORS = {"sparse": SupernodalFactor, "cholmod": cholmod.CholmodFactor}
MAX_DENSE_UNKNOWNS = 16_384
# Direct solvers need entries, which a matrix-free operator gives up one column at a time.
MAX_PROBED_ENTRIES = 200_000_000
MAX_FACTOR_ENTRIES = 400_000_000
# Dense multiplications that take about as long as starting the iterative path.
_DENSE_WORK = 2e10
# A'A counts as sparse where rows hold about this many entries or fewer.
_SHORT_ROW = 32
# BLAS multiplications that take as long as one draw by CG does, for each stored entry.
_DRAW_WORK = 300
_DENSE_BLOCK = 1500
# A factor with more than this many times the block's entries is slower to solve with than multigrid.
_BLOCK_FILL = 150


@dataclass(frozen=True)
class Plan:
    solver: str
    reason: str
    has_sparse_gram: bool = False

    @property
    def is_direct(self) -> bool:
        return self.solver in ("dense", *SPARSE_FACTORS)

    def prepare(self, form: Form, monitor: Monitor) -> Solver:
        monitor.tick()
        if self.solver == "dense":
            return DenseFactor(form)
        if factored := SPARSE_FACTORS.get(self.solver):
            if len(form.terms) <= 1 and not form.symmetric:
                return factored(form)
            # Further terms would fill the factor, so it only preconditions them.
            factor = factored(Form(form.base, form.terms[:1]))
            return ConjugateGradients(
                form,
                lambda *_: lambda block: factor.precondition(block.astype(float)).astype(block.dtype),
            )
        if self.solver == "amg":
            from mixlap.linalg.amg import Multigrid

            return ConjugateGradients(form, partial(Multigrid, assemble=self.has_sparse_gram))
        return ConjugateGradients(form, jacobi if form.base.grid is None else CosinePreconditioner)


def choose(operator: Operator, prior: Base, asked: str, tolerance: float, is_exact: bool = True) -> Plan:
    """The plan for precisions of the shape Q + A'WA."""
    columns = operator.shape[1]
    entries = operator.entries()
    rows = entries if isinstance(entries, sparse.csr_array) else None
    short_rows = rows is not None and gram_work(rows) <= _SHORT_ROW * max(rows.nnz, columns)
    if asked != "auto":
        _require_possible(asked, operator)
        return Plan(asked, f"The {asked} solver was asked for.", short_rows)
    draws = min(max(0.5 / tolerance**2, 200), columns)
    work = 2 * operator.work + prior.operator.work
    budget = _DENSE_WORK + _DRAW_WORK * draws * work
    assembly = (
        operator.work_if_dense
        if rows is None
        else min(operator.work_if_dense, SPARSE_GRAM_COST * gram_work(rows))
    )
    # An uncertain operator needs many factors, for its fit and its proofs, but hardly more draws.
    dense_work = (assembly + columns**3) * (1 if is_exact else 4)
    if _fits_dense(operator) and dense_work <= (_DENSE_WORK if short_rows else budget / 2):
        return Plan("dense", f"Dense Cholesky, since {columns:,} unknowns are few at this tolerance.")
    if rows is not None and short_rows:
        pattern = prior.matrix
        if gram_work(rows) > rows.nnz:
            pattern = abs(pattern) + sparse_gram(abs(rows), np.ones(rows.shape[0]))
        if plan := factor_plan(pattern, prior, MAX_FACTOR_ENTRIES, budget / 2):
            return plan
    is_coupled = prior.matrix.nnz > columns
    if is_coupled and rows is not None and (rows.nnz <= 2 * rows.shape[0] or (short_rows and not prior.grid)):
        return Plan("amg", "CG with algebraic multigrid, since the data and the prior are both local.", True)
    if prior.grid is not None:
        return Plan("cg", "Block CG, preconditioned by the grid's cosine transform fitted to the operator.")
    if is_coupled:
        return Plan("amg", "CG with algebraic multigrid on the prior, which has no grid.")
    return Plan("cg", "Block CG with a diagonal preconditioner, since the prior is diagonal.")


def choose_for_block(block: Base, asked: str) -> Plan:
    """The plan for a sparse operator block, which is solved with thousands of times."""
    size = block.matrix.shape[0]
    if asked != "auto":
        _require_possible(asked, block.operator)
        return Plan(asked, f"The {asked} solver was asked for.", True)
    if size <= _DENSE_BLOCK:
        return Plan("dense", "Dense Cholesky, since it is small.")
    plan = factor_plan(block.matrix, block, min(_BLOCK_FILL * block.matrix.nnz, MAX_FACTOR_ENTRIES), np.inf)
    return plan or Plan("amg", "CG with algebraic multigrid, since a sparse factor would fill in.", True)


def factor_plan(
    pattern: sparse.csr_array, owner: Base, entries: float, multiplications: float
) -> Plan | None:
    """The sparse factorisation that suits this pattern, if it stays within these limits."""
    structure, is_dissected = cholmod.best_structure(pattern, owner)
    if structure.entries > entries or structure.multiplications > multiplications:
        return None
    size = f"{structure.entries:,} entries"
    if is_dissected:
        return Plan("sparse", f"Sparse Cholesky, since nested dissection leaves a factor of {size}.")
    return Plan("cholmod", f"CHOLMOD, since the graph is irregular and its factor has at most {size}.")


def wants_entries(size: int, asked: str) -> bool:
    """Whether a matrix-free operator block is first probed for its entries."""
    return size <= _DENSE_BLOCK if asked == "auto" else asked != "cg"


def rescue(operator: Operator, failed: Plan) -> Plan | None:
    """A direct plan for a problem on which iteration failed, where one fits."""
    if failed.is_direct or not _fits_dense(operator):
        return None
    return Plan("dense", "Dense Cholesky, since conjugate gradients did not converge.")


def _fits_dense(operator: Operator) -> bool:
    return operator.shape[1] <= MAX_DENSE_UNKNOWNS and _has_entries_to_give(operator)


def _has_entries_to_give(operator: Operator) -> bool:
    return operator.entries() is not None or operator.shape[0] * operator.shape[1] <= MAX_PROBED_ENTRIES


def _require_possible(solver: str, operator: Operator) -> None:
    columns = operator.shape[1]
    if solver == "cholmod" and not cholmod.is_installed():
        raise SolverUnavailable(
            "CHOLMOD is not installed; install SuiteSparse and the cholmod extra, or choose another solver."
        )
    if solver in ("dense", *SPARSE_FACTORS) and not _has_entries_to_give(operator):
        raise SolverUnavailable(
            f"The {solver} solver needs the operator's entries, and this matrix-free one has over "
            f"{MAX_PROBED_ENTRIES:,}; choose the cg solver."
        )
    if solver == "dense" and columns > MAX_DENSE_UNKNOWNS:
        raise TooLarge(
            f"The dense solver takes at most {MAX_DENSE_UNKNOWNS:,} unknowns, not {columns:,}; choose cg."
        )
    entries = operator.entries()
    gram = min(gram_work(entries), columns**2) if isinstance(entries, sparse.csr_array) else columns**2
    if solver in SPARSE_FACTORS and gram > MAX_FACTOR_ENTRIES:
        raise TooLarge(f"A'A may hold {gram:,.0f} entries, too many to factor; choose the cg solver.")
