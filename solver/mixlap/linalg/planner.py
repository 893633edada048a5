"""Picks a solver from size, sparsity and predicted fill. It never reads a clock."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import SolverUnavailable, TooLarge
from mixlap.linalg import cholmod
from mixlap.linalg.cg import ConjugateGradients
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.forms import Base, Form
from mixlap.linalg.orders import quick_structure
from mixlap.linalg.preconditioners import CosinePreconditioner, jacobi
from mixlap.linalg.solver import Solver
from mixlap.linalg.supernodal import SupernodalFactor
from mixlap.operators.base import SPARSE_GRAM_COST, Operator, gram_work, sparse_gram
from mixlap.operators.formula import Formula
from mixlap.progress import Monitor

SPARSE_FACTORS = {"sparse": SupernodalFactor, "cholmod": cholmod.CholmodFactor}
MAX_DENSE_UNKNOWNS = 16_384
# Direct solvers need entries, which a matrix-free operator gives up one column at a time.
MAX_PROBED_ENTRIES = 200_000_000
MAX_FACTOR_ENTRIES = 400_000_000
# All work is counted in the BLAS multiplications that would take as long.
# Starting the iterative path, or the sparse one.
_DENSE_WORK = 2e10
# A'A counts as sparse where rows hold about this many entries or fewer, and may be factored up to the second.
_SHORT_ROW, _FACTORED_ROW = 32, 160
# One draw by CG, for each stored entry; and the entries that an unknown counts as, for its vector work.
_DRAW_WORK, _UNKNOWN_ENTRIES = 100, 60
# For an exact and an uncertain operator: sparse factorisations, the solves' work for each entry of a factor,
# the factors that are held at once, and the fewest draws by CG.
_NEEDS = {True: (2.6, 200, 1, 200), False: (9, 7000, 3, 300)}
# One multiplication in SciPy's sparse product of local rows.
_GRAM_WORK = 40
# The data's share of H's diagonal over the prior's, at which a blur's draws cost `_DRAW_WORK`.
_USUAL_CONTRAST = 40
# The factor of a large grid has at least this many times its matrix's entries.
_LEAST_GRID_FILL = 6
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


def choose(
    operator: Operator,
    prior: Base,
    asked: str,
    tolerance: float,
    is_exact: bool = True,
    weights: FloatArray | None = None,
) -> Plan:
    """The plan for precisions of the shape Q + A'WA, with `weights` the noise's precisions."""
    columns = operator.shape[1]
    entries = operator.entries()
    rows = entries if isinstance(entries, sparse.csr_array) else None
    short_rows = rows is not None and gram_work(rows) <= _SHORT_ROW * max(rows.nnz, columns)
    if asked != "auto":
        _require_possible(asked, operator)
        return Plan(asked, f"The {asked} solver was asked for.", short_rows)
    factorisations, solves, held, least_draws = _NEEDS[is_exact]
    draws = min(max(0.5 / tolerance**2, least_draws), columns)
    iterating = _DRAW_WORK * draws * (2 * operator.work + prior.operator.work + _UNKNOWN_ENTRIES * columns)
    assembly = (
        operator.work_if_dense
        if rows is None
        else min(operator.work_if_dense, SPARSE_GRAM_COST * gram_work(rows))
    )
    # An uncertain operator needs many factors, for its fit and its proofs, but hardly more draws.
    dense_work = (assembly + columns**3) * (1 if is_exact else 6) if _fits_dense(operator) else np.inf
    dense = Plan("dense", f"Dense Cholesky, since {columns:,} unknowns are few at this tolerance.")
    if dense_work <= _DENSE_WORK:
        return dense
    if rows is not None and gram_work(rows) <= _FACTORED_ROW * max(rows.nnz, columns):
        hardness = _hardness(rows, prior, weights) if is_exact and weights is not None else 1.0
        budget = min(hardness * iterating, dense_work) / factorisations - _GRAM_WORK * gram_work(rows)
        room = MAX_FACTOR_ENTRIES / held
        if _least_factor_work(rows, prior, room) <= budget:
            pattern = prior.matrix
            if gram_work(rows) > rows.nnz:
                pattern = abs(pattern) + sparse_gram(abs(rows), np.ones(rows.shape[0]))
            if plan := factor_plan(pattern, prior, room, budget, solves / factorisations):
                return plan
    if dense_work <= _DENSE_WORK / 2 + iterating:
        return dense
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
    pattern: sparse.csr_array, owner: Base, entries: float, work: float, entry_work: float = 0.0
) -> Plan | None:
    """A sparse factorisation of this pattern, if it stays within these limits.

    Its work includes `entry_work` for each of its entries.
    """
    structure = quick_structure(pattern, owner)
    if structure.entries > entries or structure.work + entry_work * structure.entries > work:
        return None
    return Plan("sparse", f"Sparse Cholesky, since the factor has only {structure.entries:,} entries.")


def _hardness(rows: sparse.csr_array, prior: Base, weights: FloatArray) -> float:
    """CG's cost on a blur, against the usual. It grows as the data outweigh the prior."""
    if prior.grid is None or rows.nnz <= 2 * rows.shape[0]:
        return 1.0
    seen = np.repeat(weights, np.diff(rows.indptr)) @ np.square(rows.data)
    return float(np.clip(seen / prior.matrix.diagonal().sum() / _USUAL_CONTRAST, 0.3, 4))


def _least_factor_work(rows: sparse.csr_array, prior: Base, most_entries: float) -> float:
    """A low guess from a few columns of A'A, which spares forming it where it has no chance."""
    size = rows.shape[1]
    picks = np.zeros((size, 3))
    picks[np.random.default_rng(0).integers(size, size=3), range(3)] = 1
    degree = float(np.median(np.count_nonzero(rows.T @ (rows @ picks), axis=0)))
    if max(degree, prior.matrix.nnz / size) > size / 8 or size * degree > most_entries:
        return np.inf
    if prior.grid is None or len(prior.grid) < 2:
        return size * degree**2 / 8
    if size * degree * _LEAST_GRID_FILL > most_entries:
        return np.inf
    # Nested dissection of a square, or a band along a strip.
    return min(0.4 * (size * degree) ** 1.5, size * degree * (size / max(prior.grid)) ** 2 / 8)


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
    if isinstance(operator, Formula) and operator.is_storable:
        return True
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
