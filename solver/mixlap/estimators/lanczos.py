"""Lanczos quadrature for z' f(B) z, bracketed by the Gauss and Gauss-Radau rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.solver import NotDefinite

Function = Callable[[FloatArray], FloatArray]

MAX_STEPS = 400
# The Radau node, as a share of the least Ritz value. A low node widens the bracket only by its logarithm.
_NODE_SHARE = 1 / 16
# Numbers in a block from which a kernel wins back the time that loading numba takes.
_KERNEL_FROM = 2**18


class Rule:
    """Gauss's rule for each column z, in that row of `nodes` and `weights`."""

    def __init__(self, squares: FloatArray, diagonals: FloatArray, couplings: FloatArray) -> None:
        """From |z|**2, and in each row a tridiagonal matrix with the coupling that follows it."""
        if not (np.isfinite(diagonals).all() and np.isfinite(couplings).all()):
            raise NotDefinite
        self._squares, self._diagonals, self._couplings = squares[:, None], diagonals, couplings
        self.nodes, vectors = _eigenpairs(diagonals, couplings[:, :-1])
        if not self.nodes.min() > 0:
            raise NotDefinite
        self.steps, self.weights = diagonals.shape[1], self._squares * np.square(vectors[:, 0])
        self._ends = couplings[:, -1:] * vectors[:, -1]
        # The squared residuals that as many steps of conjugate gradients would leave of B x = z.
        self.residuals = squares * np.square(np.sum(self._ends * vectors[:, 0] / self.nodes, axis=1))

    def gauss(self, function: Function) -> FloatArray:
        return np.sum(self.weights * function(self.nodes), axis=1)

    def radau(self, function: Function, node: float = np.inf) -> FloatArray:
        """For log and 1/x, the truth lies between the two rules if the node is below the spectrum.

        Unless it is given and lower, the node is placed from the Ritz values, which makes this an estimate.
        """
        least = self.nodes.min()
        node = node if node < 0.9 * least else _NODE_SHARE * least
        last = node + np.sum(np.square(self._ends) / (self.nodes - node), axis=1)
        nodes, vectors = _eigenpairs(np.column_stack([self._diagonals, last]), self._couplings)
        return np.sum(self._squares * np.square(vectors[:, 0]) * function(np.maximum(nodes, node)), axis=1)


def log_brackets(apply: Function, block: FloatArray, gap: float) -> FloatArray:
    """Rows (lower, upper) around z' log(B) z for each column z, until they are `gap` apart on average."""
    for rule in rules(apply, block):
        upper = rule.gauss(np.log)
        lower = np.minimum(rule.radau(np.log), upper)
        if np.mean(upper - lower) <= gap:
            break
    return np.stack([lower, upper])


def rules(apply: Function, block: FloatArray, check: int = 2) -> Iterator[Rule]:
    """Ever longer rules, from `check` steps up to `MAX_STEPS`. The columns run in the block's type."""
    subtract = _subtract
    if block.size >= _KERNEL_FROM:
        from mixlap.estimators.lanczos_kernel import subtract
    # The vectors are left at their `lengths`, which saves a pass over them.
    current, ones = np.array(block, order="C"), np.ones(block.shape[1])
    squares = subtract(current, ones, block, 0 * ones, current)
    previous, lengths, earlier = current, np.sqrt(squares), 0 * ones
    diagonals: list[FloatArray] = []
    couplings = [0 * ones]
    while len(diagonals) < MAX_STEPS:
        scales = np.divide(1, lengths, out=0 * ones, where=lengths > 0)
        following = np.ascontiguousarray(apply(current))
        diagonal = scales * subtract(following, scales, previous, couplings[-1] * earlier, current)
        coupling = np.sqrt(subtract(following, ones, current, diagonal * scales, following))
        # A column whose Krylov space is used up goes on as zeros, with a harmless block of its last diagonal.
        diagonals.append(np.where(lengths > 0, diagonal, diagonals[-1] if diagonals else 1.0))
        couplings.append(coupling * (coupling > 4 * np.finfo(block.dtype).eps * np.abs(diagonal)))
        if len(diagonals) >= check:
            yield Rule(squares, np.transpose(diagonals), np.transpose(couplings[1:]))
            check = min(check + 1 + check // 4, MAX_STEPS)
        previous, current, lengths, earlier = current, following, couplings[-1], scales


def _subtract(
    out: FloatArray, scales: FloatArray, other: FloatArray, multiples: FloatArray, partner: FloatArray
) -> FloatArray:
    """Make `out` scales * out - multiples * other. Gives its columns' products with those of `partner`."""
    out *= scales.astype(out.dtype)
    out -= multiples.astype(out.dtype) * other
    # A long float32 sum is biased.
    return np.einsum("ij,ij->j", out, partner, dtype=np.float64)


def _eigenpairs(diagonals: FloatArray, couplings: FloatArray) -> tuple[FloatArray, FloatArray]:
    steps = np.arange(diagonals.shape[1])
    matrices = np.zeros((len(diagonals), len(steps), len(steps)))
    matrices[:, steps, steps] = diagonals
    matrices[:, steps[1:], steps[:-1]] = couplings
    return np.linalg.eigh(matrices)
