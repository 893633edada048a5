"""Proved upper bounds on the largest ratio v'Nv / v'Hv, for a symmetric N and a positive definite H."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.cg import MAX_STEPS
from mixlap.linalg.dense import DenseFactor, cholesky
from mixlap.linalg.forms import Form
from mixlap.linalg.krylov import orthonormaliser
from mixlap.linalg.solver import Solver
from mixlap.operators.blocks import (
    add_multiples,
    aligned,
    by_slabs,
    dots,
    scale_rows,
    weighted_squares,
    white_noise,
)

WIDTH = 8
# Up to this size the whole spectrum costs less than iterating.
_EXPLICIT_SIZE = 200
_ATTEMPTS = 8
_ESTIMATE_STEPS = 200


@dataclass(frozen=True)
class Ratio:
    """A value for the ratio, and directions along which it is large."""

    value: float
    directions: FloatArray


def is_explicit(solver: Solver) -> bool:
    return isinstance(solver, DenseFactor) and solver.form.size <= _EXPLICIT_SIZE


def estimate_ratio(
    numerator: Form, solver: Solver, start: FloatArray, *, settled: float = 0.01, rough: bool = False
) -> Ratio:
    """A lower estimate, by LOBPCG from `start`, once a step adds less than the share `settled`.

    A `rough` one may be made in float32, and may then be a little too high.
    """
    if isinstance(solver, DenseFactor) and is_explicit(solver):
        values, vectors = np.linalg.eigh(solver.whitened(numerator.dense))
        return Ratio(float(values[-1]), solver.colour(vectors[:, -WIDTH:]))
    if rough and solver.rough_kind is not np.float64:
        found = _locally_optimal(numerator, solver, to_rough_kind(solver, start), settled)
        if 0 < found.value < math.inf:
            return found
    return _locally_optimal(numerator, solver, start, settled)


def to_rough_kind(solver: Solver, directions: FloatArray) -> FloatArray:
    """At unit length, which keeps them within its range."""
    lengths = np.sqrt(weighted_squares(solver.metric, directions))
    return (directions / np.where(lengths > 0, lengths, 1)).astype(solver.rough_kind)


def _locally_optimal(numerator: Form, solver: Solver, start: FloatArray, settled: float) -> Ratio:
    """LOBPCG in the type of `start`. `space` holds a basis with its images under N and H."""
    space, fresh = np.empty((3, len(start), start.shape[1]), start.dtype), start
    history: list[float] = []

    def grams(rows: slice) -> FloatArray:
        for whole, part in zip(space, images, strict=True):
            whole[rows, -part.shape[1] :] = part[rows]
        return space[0, rows].T @ space[1:, rows]

    def mix(rows: slice) -> None:
        mixed = space[:, rows] @ mixing
        following[:, rows, : mixing.shape[1]] = mixed
        residuals[rows] = mixed[1, :, :count] - mixed[2, :, :count] * values

    for step in range(_ESTIMATE_STEPS):
        images = fresh, numerator.apply(fresh), solver.form.apply(fresh)
        top, bottom = np.array(by_slabs(grams, space[0]), np.float64).sum(axis=0)
        basis = orthonormaliser(bottom, start.dtype) if np.isfinite([top, bottom]).all() else np.zeros(0)
        if not basis.size:
            return Ratio(math.inf, start)
        values, vectors = np.linalg.eigh(basis.T @ top @ basis)
        history.append(float(values[-1]))
        values, mixing = (
            values[-WIDTH:].astype(start.dtype),
            (basis @ vectors[:, -WIDTH:]).astype(start.dtype),
        )
        count = len(values)
        is_settled = step >= 3 and history[-1] - history[-3] <= 2 * settled * abs(history[-1])
        if is_settled or step == _ESTIMATE_STEPS - 1:
            break
        if step:
            # The step just taken stays in the basis.
            mixing = np.hstack([mixing, mixing * (np.arange(len(mixing)) >= count)[:, None]])
        following = np.empty((3, len(start), mixing.shape[1] + count), start.dtype)
        residuals = aligned(len(start), count, start.dtype)
        by_slabs(mix, space[0])
        space, fresh = following, solver.precondition(residuals)
    return Ratio(history[-1], (space[0] @ mixing).astype(np.float64, copy=False))


def bound_ratio(
    numerator: Form,
    solver: Solver,
    generator: np.random.Generator,
    failure: float,
    *,
    slack: float,
    start: FloatArray | None = None,
    useless: float,
) -> Ratio:
    """A nonnegative value c with N <= c H, wrong with probability at most `failure`.

    It aims for the share `slack` above the truth, and is infinite where nothing below `useless` is proved.
    """
    if start is None:
        start = solver.precondition(_noise(solver, generator))
    for attempt in range(_ATTEMPTS):
        estimate = estimate_ratio(numerator, solver, start, settled=slack / 8 / 2**attempt, rough=not attempt)
        if not estimate.value < useless:
            break
        margin = 1e-6 * 100**attempt if is_explicit(solver) else slack * 2**attempt
        value = min(max(estimate.value, 1e-12) * (1 + margin), (estimate.value + useless) / 2)
        difference = solver.form.combined(value, numerator, -1.0)
        proved, witness = _prove_definite(difference, solver, generator, failure / _ATTEMPTS)
        if proved:
            return Ratio(value, estimate.directions)
        if witness is None:
            break
        start = np.hstack([estimate.directions, witness])
    return Ratio(math.inf, start)


def bound_floor(
    solver: Solver, generator: np.random.Generator, failure: float, start: FloatArray | None = None
) -> Ratio:
    """A value f with H >= f diag(solver.metric); 0 where none is proved."""
    ratio = bound_ratio(_metric(solver), solver, generator, failure, slack=0.15, start=start, useless=1e15)
    return Ratio(1 / ratio.value, ratio.directions)


def estimate_floor(solver: Solver, generator: np.random.Generator) -> Ratio:
    ratio = estimate_ratio(
        _metric(solver), solver, solver.precondition(_noise(solver, generator)), settled=0.03, rough=True
    )
    return Ratio(1 / ratio.value, ratio.directions)


def _metric(solver: Solver) -> Form:
    return Form(solver.form.base, shift=solver.metric, base_weight=0.0)


def _noise(solver: Solver, generator: np.random.Generator) -> FloatArray:
    return scale_rows(np.sqrt(solver.metric), white_noise(generator, solver.form.size, WIDTH))


def _prove_definite(
    form: Form, solver: Solver, generator: np.random.Generator, failure: float
) -> tuple[bool, FloatArray | None]:
    """Whether `form` is positive definite; if not, directions that may show why, or None on a stall.

    While CG meets only positive curvature, its residual polynomial has positive roots, so it cannot shrink
    a residual's part along an eigenvector with a nonpositive eigenvalue. In a start from N(0, M) that part
    is a standard normal. If every column's residual falls below d in the norm of inv(M), then the form is
    definite or else all those normals were below d, which has probability at most (d sqrt(2/pi))**WIDTH.
    """
    residual = _noise(solver, generator)
    directions = solver.precondition(residual)
    if isinstance(solver, DenseFactor):
        return cholesky(form.dense) is not None, directions
    small = math.sqrt(math.pi / 2) * failure ** (1 / WIDTH)
    energy = dots(residual, directions)
    for _ in range(MAX_STEPS):
        unfinished = ~(solver.residual_norms(residual) <= small)
        if not unfinished.any():
            return True, None
        if not unfinished.all():
            residual, directions, energy = (
                residual[:, unfinished],
                directions[:, unfinished],
                energy[unfinished],
            )
        images = form.apply(directions)
        curvature = dots(directions, images)
        if not (np.all(curvature > 0) and np.all(energy > 0)):
            return False, directions if np.isfinite(directions).all() else None
        add_multiples(residual, images, -energy / curvature)
        fresh = solver.precondition(residual)
        energy, previous = dots(residual, fresh), energy
        add_multiples(fresh, directions, energy / previous)
        directions = fresh
    return False, None
