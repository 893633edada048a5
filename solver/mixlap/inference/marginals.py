"""Draws from the fitted Gaussian until its variances meet the tolerance."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.estimators.gaussian import CentredGaussian, Solved
from mixlap.estimators.variances import (
    BATCH,
    SampledVariances,
    Variances,
    factored_variances,
    functional_variances,
)
from mixlap.executor import spread_map, spread_width, thread_count
from mixlap.inference.workspace import Workspace
from mixlap.linalg.forms import Form
from mixlap.linalg.solver import Factor
from mixlap.operators.base import BLOCK_WIDTH
from mixlap.operators.blocks import is_huge

Item = TypeVar("Item")
Result = TypeVar("Result")

# The widest sd bound that sampling may leave, in tolerances. The rest, up to 6, is for other errors.
_WIDEST_BOUND = 4.6
_FACTOR_WIDTH = 256
_TINY_WORK = 2e4


def draw_blocks(
    space: Workspace, gaussian: CentredGaussian, count: int, accuracy: float, purpose: str = "draws"
) -> Iterator[Solved]:
    """At least `count` fresh draws, a few blocks at a time."""
    if isinstance(gaussian.solver, Factor):
        for start in range(0, count, _FACTOR_WIDTH):
            space.monitor.tick()
            yield gaussian.draw(space.streams.fresh(purpose), min(count - start, _FACTOR_WIDTH), accuracy)
        return
    yield from _each_block(
        space, gaussian, count, purpose, lambda generator: gaussian.draw(generator, BLOCK_WIDTH, accuracy)
    )


def _each_block(
    space: Workspace,
    gaussian: CentredGaussian,
    count: int,
    purpose: str,
    function: Callable[[np.random.Generator], Result],
) -> Iterator[Result]:
    generators = [space.streams.fresh(purpose) for _ in range(math.ceil(count / BLOCK_WIDTH))]
    return spread_blocks(function, generators, gaussian.solver.form)


def spread_blocks(function: Callable[[Item], Result], items: Iterable[Item], form: Form) -> Iterator[Result]:
    """For parts that are each a solve with `form` on a block. Only a few results are held at once."""
    width = spread_width(form.work) or (1 if is_huge(form.rows) else thread_count())
    waiting = iter(items)
    while batch := list(islice(waiting, width)):
        yield from spread_map(function, batch, form.work)


def draw_accuracy(space: Workspace) -> float:
    """In sds. On a tiny problem further digits cost nothing, and keep the solves out of its bounds."""
    is_tiny = space.affordable(_TINY_WORK, 0, 1) > 0
    return min(1.5 * space.tolerance, 1e-3 if is_tiny else 0.1)


def gaussian_variances(
    space: Workspace, gaussian: CentredGaussian, keep: int
) -> tuple[Variances, list[Solved]]:
    """The variances of all outputs, and the first `keep` of any draws that were made for them."""
    kept: list[Solved] = []
    if isinstance(gaussian.solver, Factor):
        variances = factored_variances(gaussian.solver)
    else:
        variances = _sampled_variances(space, gaussian, kept, keep // BLOCK_WIDTH)
    if space.functionals is not None:
        extra = functional_variances(gaussian, space.functionals, space.tolerance, space.monitor.advance)
        variances = variances.joined(extra)
    return variances, kept


def _sampled_variances(
    space: Workspace, gaussian: CentredGaussian, kept: list[Solved], keep: int
) -> Variances:
    unknowns = space.target.unknowns
    sampled = SampledVariances(gaussian, space.tolerance, space.ledger.spend("variances"))
    wanted, accuracy = BATCH, draw_accuracy(space)

    def with_squares(generator: np.random.Generator) -> tuple[Solved, FloatArray]:
        block = gaussian.draw(generator, BLOCK_WIDTH, accuracy)
        return block, sampled.unexplained(block)

    while sampled.count < wanted < unknowns:
        for block, unexplained in _each_block(space, gaussian, wanted - sampled.count, "draws", with_squares):
            sampled.add(block, unexplained)
            if len(kept) < keep:
                kept.append(block)
            space.monitor.advance(sampled.count / max(wanted, 4 * BATCH))
        wanted = sampled.count_for(space.tolerance, _WIDEST_BOUND * space.tolerance)
    if wanted < unknowns:
        return sampled.result()
    # One solve for each unknown now costs less than the draws would.
    identity = sparse.eye_array(unknowns, format="csr")
    return functional_variances(gaussian, identity, space.tolerance, space.monitor.advance)
