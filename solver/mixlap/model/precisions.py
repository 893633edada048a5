"""The precision of each kind of prior, with what its construction gives for free."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mixlap.arrays import FloatArray, Matrix
from mixlap.errors import InvalidProblem
from mixlap.operators.base import EPS
from mixlap.operators.grams import mirrored
from mixlap.spec.fields import Field, neighbour_count
from mixlap.spec.priors import BasisPrior, DifferencePrior, GaussianPrior, Prior, SmoothnessPrior

_MOST_BASIS_CONDITION = 1e5
# As shares of a term's sd. No size of a diagonal precision harms the scaled condition number.
_LEAK, _DIAGONAL_LEAK = 1e-5, 1e-12


@dataclass(frozen=True, eq=False)
class Precision:
    """Q, a G with G G' = Q, log det Q and the number of free directions. Each is None where it is unknown.

    Where Q was found by inverting a covariance, `rounding` allows for its relative error in any direction.
    """

    matrix: sparse.csr_array
    root: Matrix | None = None
    log_determinant: float | None = None
    nullity: int | None = None
    rounding: float = 0.0


def precision_of(prior: Prior, unknowns: int) -> Precision:
    """Requires that the prior leaves nothing to be learned."""
    if isinstance(prior, SmoothnessPrior):
        return _smoothness(prior)
    if isinstance(prior, DifferencePrior):
        return _differences(prior)
    if isinstance(prior, BasisPrior):
        return _in_basis(prior, unknowns)
    if isinstance(prior, Field):
        from mixlap.model.fields import FieldRoots

        assert prior.sd is not None
        roots = FieldRoots(prior)
        root = roots.at(prior.length) / prior.sd
        # No correlation is negative, so the largest row sum bounds the covariance's norm.
        spread = float(roots.covariance_times(root, np.ones((unknowns, 1))).max())
        built = from_root(root, float(2 * np.log(root.diagonal()).sum()), is_upper=True)
        return replace(built, rounding=EPS * spread * _norm(built.matrix))
    assert isinstance(prior, GaussianPrior) and not prior.learn_strength
    if sparse.issparse(prior.precision):
        return Precision(prior.precision)
    return _diagonal(np.broadcast_to(prior.precision, unknowns))


def caveat(prior: Prior, unknowns: int) -> str:
    """For a certificate: how the prior that is built differs from the one described. Empty if it does not."""
    if isinstance(prior, Field) and (count := neighbour_count(unknowns, prior.neighbours)):
        return (
            f"The prior is Vecchia's approximation with {count} neighbours, whose own error no proof covers."
        )
    if isinstance(prior, BasisPrior) and (leak := truncation_leak(prior, unknowns)):
        return f"The prior keeps an sd of {leak:.1g} in the directions that it cuts."
    return ""


def from_root(
    root: Matrix, log_determinant: float | None, nullity: int = 0, *, is_upper: bool = False
) -> Precision:
    """`is_upper` says that a dense root is upper triangular."""
    size = root.shape[0]
    matrix = (
        mirrored(lapack.dlauum(root)[0].T) if is_upper and isinstance(root, np.ndarray) else root @ root.T
    )
    if isinstance(matrix, np.ndarray):
        # Far faster than SciPy's conversion, which looks for zeros.
        columns = np.arange(size, dtype=np.int32)
        arrays = matrix.ravel(), np.tile(columns, size), size * np.arange(size + 1, dtype=np.int32)
        return Precision(sparse.csr_array(arrays, matrix.shape), root, log_determinant, nullity)
    return Precision(sparse.csr_array(matrix).sorted_indices(), root, log_determinant, nullity)


def _norm(symmetric: Matrix) -> float:
    """At least its largest eigenvalue."""
    return float(abs(symmetric).sum(axis=1).max())


def _diagonal(values: FloatArray) -> Precision:
    nullity = int(np.sum(values == 0))
    log_determinant = None if nullity else float(np.log(values).sum())
    return Precision(sparse.diags_array(values, format="csr"), None, log_determinant, nullity)


def _smoothness(prior: SmoothnessPrior) -> Precision:
    assert prior.strength is not None
    grid, size = prior.grid, math.prod(prior.grid)
    bands, offsets = [np.full(size, 2.0 * len(grid) + prior.ridge)], [0]
    for axis, side in enumerate(grid):
        if side > 1:
            stride = math.prod(grid[axis + 1 :])
            has_next = np.arange(size - stride) // stride % side < side - 1
            bands += [-1.0 * has_next] * 2
            offsets += [stride, -stride]
    matrix = prior.strength * sparse.diags_array(bands, offsets=offsets, format="csr")
    if prior.mask is not None:
        return Precision(matrix[prior.mask][:, prior.mask], nullity=0)
    lines = (np.square(2 * np.sin(np.pi / 2 * np.arange(1, side + 1) / (side + 1))) for side in grid)
    eigenvalues = prior.strength * (reduce(np.add.outer, lines) + prior.ridge)
    return Precision(matrix, None, float(np.log(eigenvalues).sum()), 0)


def _differences(prior: DifferencePrior) -> Precision:
    from scipy.sparse.csgraph import connected_components

    assert prior.strength is not None
    grid, steps = prior.grid, np.broadcast_to(prior.spacing, len(prior.grid))
    parts = []
    for axes in itertools.combinations_with_replacement(range(len(grid)), prior.order):
        if all(axes.count(axis) < side for axis, side in enumerate(grid)):
            lines = (_line_differences(side, axes.count(axis)) for axis, side in enumerate(grid))
            # A mixed derivative stands for both of its orders.
            weight = math.sqrt(prior.strength * len(set(axes))) / math.prod(steps[axis] for axis in axes)
            parts.append(weight * reduce(lambda left, right: sparse.kron(left, right, format="csr"), lines))
    rows = sparse.csr_array(sparse.vstack(parts) if parts else (0, math.prod(grid)))
    rows.eliminate_zeros()
    if prior.mask is not None:
        rows = rows[abs(rows) @ ~prior.mask == 0][:, prior.mask]
    if not rows.shape[0]:
        raise InvalidProblem(
            f"The grid has no {prior.order + 1} neighbouring cells to take a difference of; give a larger "
            "grid or mask, or another prior."
        )
    sizes = np.bincount(connected_components(abs(rows.T) @ abs(rows), directed=False)[1])
    free = 1 if prior.order == 1 else 1 + sum(side > 1 for side in grid)
    return from_root(sparse.csr_array(rows.T), None, int(np.minimum(sizes, free).sum()))


def _line_differences(side: int, order: int) -> sparse.csr_array:
    weights = np.diff(np.eye(order + 1), order, axis=0)[0].tolist()
    return sparse.diags_array(weights, offsets=range(order + 1), shape=(side - order, side), format="csr")


def _term_sds(prior: BasisPrior, unknowns: int) -> FloatArray:
    assert prior.sd is not None
    terms = prior.terms or (unknowns if prior.basis is None else prior.basis.shape[1])
    return prior.sd * np.arange(1.0, terms + 1) ** -prior.smoothness


def truncation_leak(prior: BasisPrior, unknowns: int) -> float:
    """The sd that is left outside a truncation prior's terms, since a precision is finite. 0 if none are."""
    sds = _term_sds(prior, unknowns)
    if len(sds) == unknowns:
        return 0.0
    if prior.basis is None:
        return _DIAGONAL_LEAK * sds[-1]
    return _LEAK * float(np.max(np.sqrt((prior.basis[:, : len(sds)] ** 2).sum(axis=0)) * sds))


def _in_basis(prior: BasisPrior, unknowns: int) -> Precision:
    roots, leak = 1 / _term_sds(prior, unknowns), truncation_leak(prior, unknowns)
    terms, cut_root = len(roots), 1 / (leak or 1.0)
    if prior.basis is None:
        return _diagonal(np.square(np.r_[roots, np.full(unknowns - terms, cut_root)]))
    from scipy import linalg

    basis = prior.basis[:, :terms]
    basis = basis.toarray() if sparse.issparse(basis) else basis
    rotation, triangle = linalg.qr(basis)
    lengths, heights = np.linalg.norm(basis, axis=0), np.abs(triangle.diagonal())
    if not np.all(_MOST_BASIS_CONDITION * heights > lengths):
        raise InvalidProblem(
            f"The basis vector {np.argmin(_MOST_BASIS_CONDITION * heights > lengths)} is, or nearly is, a "
            "combination of those before it; remove it, or make the basis orthogonal."
        )
    # The dual basis reads the coefficients off x, and the remaining directions complete it.
    duals = linalg.solve_triangular(triangle[:terms], rotation[:, :terms].T).T
    log_determinant = 2 * (np.log(roots / heights).sum() + (unknowns - terms) * math.log(cut_root))
    built = from_root(np.hstack([duals * roots, cut_root * rotation[:, terms:]]), float(log_determinant))
    # Rounding in the root counts by the root of the condition number, and in its square by the scaled one.
    sizes = np.sqrt(built.matrix.diagonal())
    of_root = np.linalg.norm(lengths / roots) * math.sqrt(_norm(built.matrix))
    scaled = sizes[:, None] * basis / roots
    of_square = _norm(scaled.T @ scaled) * float((abs(built.matrix) @ (1 / sizes) / sizes).max())
    return replace(built, rounding=EPS * float(of_root + of_square))
