"""Looks for a higher summit. Unknowns in very different units give the marginal likelihood one for each."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import NotConverged
from mixlap.learning.ascent import LEAST_ERROR, Summit, ascend
from mixlap.learning.evidence import log_evidence
from mixlap.learning.model import LENGTH, NOISE, PRIOR, Model
from mixlap.learning.scores import Scores
from mixlap.learning.start import Start
from mixlap.linalg.solver import Factor, NotDefinite
from mixlap.spec.options import Options

# Steps in the log of the prior's variance over the errors'.
_LADDER = np.arange(-18.0, 46.0, 3.0)
# Each rung costs a factor, so more unknowns than this need a reason: balances whose logs differ by this much.
_FEW_UNKNOWNS, _IMBALANCE = 300, math.log(1e4)
# A rung may miss its summit by this much, in minus twice the log density.
_SLACK = 10.0
_MOST_ROUNDING = 1e-3
# A quantile, so that the few pixels that a ray only grazes cost no second search.
_LEAST_SEEN = 0.95


def highest_summit(model: Model, start: Start, options: Options) -> Summit:
    summit = ascend(model, start, options.seed)
    if not model.plan.is_direct:
        return _after_second_start(model, start, summit, options)
    is_wanted = model.target.unknowns <= _FEW_UNKNOWNS or np.ptp(np.log(start.balances)) > _IMBALANCE
    if not (is_wanted and {NOISE, PRIOR} & model.names.keys()):
        return summit
    height, rungs = _rungs(model, start, summit.scores)
    costs = np.array([math.inf, *(cost for cost, _ in rungs), math.inf])
    is_dip = (costs[1:-1] < costs[:-2]) & (costs[1:-1] <= costs[2:]) & (_LADDER != 0)
    for index in np.flatnonzero(is_dip & (costs[1:-1] < _SLACK - height)):
        rival = _climbed(model, replace(start, logs=rungs[index][1]), options)
        if rival is not None and (own := _height(model, start, rival.scores)) > height + 1:
            summit, height = rival, own
    return summit


def _after_second_start(model: Model, start: Start, summit: Summit, options: Options) -> Summit:
    """Without a factor, one more search starts where the data can move the unknowns that they see least."""
    step = float(np.log(np.quantile(start.balances, _LEAST_SEEN)))
    if PRIOR not in model.names or not step > _IMBALANCE or summit.scores.shape.prior.nullity:
        return summit
    rival = _climbed(model, replace(start, logs=start.logs + step * np.eye(4)[PRIOR]), options)
    if rival is None:
        return summit
    rough = replace(options, evidence=False)
    own, other = (log_evidence(model, one, rough) for one in (summit, rival))
    assert own is not None and other is not None
    return rival if other[0] - other[1] > own[0] + own[1] else summit


def _climbed(model: Model, start: Start, options: Options) -> Summit | None:
    try:
        summit = ascend(model, start, options.seed)
    except (NotDefinite, NotConverged):
        return None
    return summit if summit.is_converged else None


def _height(model: Model, start: Start, scores: Scores) -> float:
    """Twice the log density of the free t, up to a constant."""
    squares, volume = _terms(model, scores, scores.logs, scores.variances)
    return -squares - volume - _prior_cost(model, start, scores.logs)


def _rungs(model: Model, start: Start, scores: Scores) -> tuple[float, list[tuple[float, FloatArray]]]:
    """The summit's height, and minus the height at each rung, with its t.

    A rung that is sure to be too low to climb from gets no factor, and counts as infinitely low.
    """
    known = {0.0: _terms(model, scores, *_shifted(model, scores, 0))}
    height = -sum(known[0]) - _prior_cost(model, start, scores.logs)
    # The top rung bounds the squares at all others. The rest go outwards from the summit.
    for step in sorted(_LADDER, key=lambda step: 4 if step == _LADDER[-1] else abs(step)):
        if step not in known and _least_cost(model, scores, known, step) < _SLACK - height:
            known[step] = _terms(model, scores, *_shifted(model, scores, step))
    skipped = math.inf, math.inf
    return height, [_rung(model, start, scores, step, *known.get(step, skipped)) for step in _LADDER]


def _shifted(model: Model, scores: Scores, step: float) -> tuple[FloatArray, FloatArray]:
    """The t and the data's variances at a rung."""
    logs = scores.logs.copy()
    if PRIOR in model.names:
        logs[PRIOR] += step
        return logs, scores.variances
    logs[NOISE] -= step
    noise = model.target.noise_variance * math.exp(scores.logs[NOISE])
    return logs, np.maximum(scores.variances - noise, 0) + noise * math.exp(-step)


def _least_cost(model: Model, scores: Scores, known: dict[float, tuple[float, float]], step: float) -> float:
    """A lower bound for a rung, from the terms at others.

    With the data's covariance N + exp(step) S, the log of the squares has a slope between -1 and 0, and the
    log determinant is convex and at least that of N. The scales' own prior only adds to the cost.
    """
    if PRIOR not in model.names or scores.shape.prior.nullity or not 0 < known[0][0] < math.inf:
        return -math.inf
    if any(0 < other < step and known[other][1] == math.inf for other in known):
        # Past a rung that is singular in float64, all are.
        return math.inf
    steps, squares, volumes = np.array(
        sorted((at, *terms) for at, terms in known.items() if terms[1] < math.inf)
    ).T
    lines = volumes[1:] + np.diff(volumes) / np.diff(steps) * (step - steps[1:])
    is_outside = (step < steps[:-1]) | (step > steps[1:])
    volume = max([np.log(scores.variances[model.seen]).sum(), *volumes[steps < step], *lines[is_outside]])
    return sum(
        _balanced(model, scores, float(np.max(squares / np.exp(np.maximum(step - steps, 0)))), volume)[:2]
    )


def _balanced(model: Model, scores: Scores, squares: float, volume: float) -> tuple[float, float, float]:
    """The terms after the best common factor on all variances, where both ends are free; and its log."""
    if not ({NOISE, PRIOR} <= model.names.keys() and 0 < squares < math.inf):
        return squares, volume, 0.0
    count = model.target.data_count - scores.shape.prior.nullity
    log_factor = math.log(squares / count)
    return count, volume + count * log_factor, log_factor


def _rung(
    model: Model, start: Start, scores: Scores, step: float, squares: float, volume: float
) -> tuple[float, FloatArray]:
    logs = _shifted(model, scores, step)[0]
    squares, volume, log_factor = _balanced(model, scores, squares, volume)
    logs[[part for part in model.free if part != LENGTH]] += log_factor
    is_allowed = NOISE not in model.names or logs[NOISE] >= start.anchors[NOISE] + 2 * math.log(LEAST_ERROR)
    return squares + volume + _prior_cost(model, start, logs) if is_allowed else math.inf, logs


def _terms(model: Model, scores: Scores, logs: FloatArray, variances: FloatArray) -> tuple[float, float]:
    """The data's quadratic form in their covariance, and its log determinant. Infinite where singular."""
    operator, prior, scale = model.target.operator, scores.shape.prior, math.exp(logs[PRIOR])
    try:
        factor = model.prepare(prior, scale / variances)
    except NotDefinite:
        return math.inf, math.inf
    assert isinstance(factor, Factor)
    if not factor.rounding <= _MOST_ROUNDING:
        return math.inf, math.inf
    mean = scale * factor.solve_roughly(operator.adjoint_times(model.offsets / variances), 0)
    misfit = np.square(model.offsets - operator.times(mean)) @ (1 / variances)
    volume = np.log(variances[model.seen]).sum() + factor.log_determinant - (prior.log_determinant or 0.0)
    return float(misfit + mean @ prior.operator.times(mean) / scale), volume - prior.nullity * logs[PRIOR]


def _prior_cost(model: Model, start: Start, logs: FloatArray) -> float:
    gaps = logs - start.anchors
    costs = 2 * np.logaddexp(0, gaps) - gaps
    if LENGTH in model.names:
        costs[LENGTH] = (gaps[LENGTH] / model.length_prior[1]) ** 2
    return float(costs[model.free].sum())
