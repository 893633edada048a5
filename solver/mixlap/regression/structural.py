"""The default fit where covariates have errors: the structural model's posterior, sampled."""

from __future__ import annotations

import numpy as np

from mixlap.arrays import FloatArray, IntArray
from mixlap.errors import NotConverged, TooLarge
from mixlap.posterior.regression import Population
from mixlap.posterior.report import Note, Source
from mixlap.posterior.result import Draws
from mixlap.posterior.wording import upward
from mixlap.progress import Monitor
from mixlap.randomness import Streams
from mixlap.regression.chains import chain_sample
from mixlap.regression.density import Density
from mixlap.regression.design import LeastSquares, require_enough_rows
from mixlap.regression.errors import ErrorCovariance
from mixlap.regression.estimate import Estimate, estimated, mean_and_root
from mixlap.regression.importance import MOST_NUMBERS, Sample, importance_sample, standard_scores
from mixlap.regression.likelihoods import ByRows, Corrected, Pooled, packed
from mixlap.regression.mode import Ellipse, find_mode
from mixlap.regression.whitening import Whitened, whiten
from mixlap.spec.options import Options
from mixlap.spec.regression import Regression
from mixlap.spec.regression_models import MeasurementErrors

# With fewer rows the exact likelihood is cheap, and the corrected one seldom close enough.
_MANY_ROWS = 1000
_MOST_EXPANSIONS = 8
_CHECKS = (8, 64, 384)
_POPULATION_DRAWS = 1024
# Errors are reported as this many standard errors.
_REACH = 3
_UNRELIABLE_ERROR = 0.15

_SAMPLERS = {"reweighted": "importance sampling", "exact": "Hamiltonian Monte Carlo"}


def fit_structural(
    regression: Regression, model: MeasurementErrors, plain: LeastSquares, options: Options, monitor: Monitor
) -> Estimate:
    # With fewer, the intercept's sd is infinite, or cannot be estimated.
    require_enough_rows(plain.weights, plain.mean.size + 4, ", or use York's fit")
    errors = ErrorCovariance(model)
    table = whiten(regression, errors, plain.weights)
    density, sample, departure = _sampled(table, model.scatter, options, monitor)
    draws = Draws(
        values=np.ascontiguousarray(sample.outputs[:, :-1]),
        weights=sample.weights,
        effective_count=1 / max(float(sample.weights @ sample.weights), sample.mean_error**2),
    )
    (mean, root), scatter = mean_and_root(draws), sample.outputs[:, -1]
    typical_scatter = float(np.sqrt(sample.weights @ np.square(scatter)))
    chosen = evenly_resampled(sample.weights, _POPULATION_DRAWS)
    loadings, spread = density.population(sample.points[:, chosen])
    reliability = np.ones(mean.size - 1)
    reliability[table.noisy] = _reliability(spread.mean(axis=0), errors.mean(table.steady)[:-1, :-1])
    budget = [estimated(Source.SAMPLING, _REACH * sample.mean_error, _REACH * sample.sd_error)]
    plan = f"The posterior was sampled by {_SAMPLERS[sample.method]}"
    if departure is not None:
        budget.append(estimated(Source.APPROXIMATION, departure, departure))
        plan += ", with the rows' likelihood expanded about its mode and checked against the exact one"
    is_reliable = sample.error <= max(_UNRELIABLE_ERROR, options.tolerance)
    explanation = f"No proof covers a sampled posterior. Sampling errors are {_REACH} standard errors."
    if sample.error > options.tolerance:
        explanation += f" With the most draws allowed, one is {sample.error:.2g} sd, above the tolerance."
    if not is_reliable:
        explanation += " Use fewer covariates with errors, or more rows."
    return Estimate(
        kind="structural",
        mean=mean,
        root=root,
        scatter=typical_scatter,
        residual_sd=np.sqrt(errors.residual_variance(mean[1:]) + typical_scatter**2),
        plan=plan + ".",
        explanation=explanation,
        method=sample.method,
        budget=tuple(budget),
        is_reliable=is_reliable,
        draws=draws,
        scatter_draws=scatter if model.scatter is None else None,
        notes=_weak_slopes(regression, table, np.linalg.norm(root, axis=0)[1:], reliability),
        extras={
            "reliability": reliability,
            "population": Population(noisy=table.noisy, draws=chosen, loadings=loadings, spread=spread)
            if table.noisy.size
            else None,
        },
    )


def evenly_resampled(weights: FloatArray, count: int) -> IntArray:
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)


def _sampled(
    table: Whitened, scatter: float | None, options: Options, monitor: Monitor
) -> tuple[Density, Sample, float | None]:
    """The last is how far a likelihood that stood in for the exact one may have moved a mean, in sds."""
    streams, accuracy = Streams(options.seed), options.tolerance / 2
    monitor.stage("finding the mode", 0.3)
    pooled = Pooled(table)
    density = Density(table, pooled, scatter)
    start = density.start(pooled)
    if options.tolerance < (finest := 2 * np.sqrt(start.size / MOST_NUMBERS)):
        raise TooLarge(
            f"A tolerance of {options.tolerance:g} needs more draws than the limit of {MOST_NUMBERS:,} "
            f"numbers allows; ask for {upward(finest, 1)} or more."
        )
    mode = find_mode(density, start)
    if not table.errors.is_shared:
        exact = ByRows(table)
        if table.weights.size >= _MANY_ROWS and (near := _expanded(density, pooled, exact, mode)):
            stand_in, mode = near
            monitor.stage("sampling", 0.6)
            sample = _sample(stand_in, mode, accuracy, streams)
            departure = _departure(stand_in, exact, sample, options.tolerance)
            if departure <= options.tolerance:
                return stand_in, sample, departure
        density = density.using(exact)
        mode = find_mode(density, mode.centre)
    monitor.stage("sampling", 0.98)
    return density, _sample(density, mode, accuracy, streams), None


def _sample(density: Density, mode: Ellipse, accuracy: float, streams: Streams) -> Sample:
    found = importance_sample(density, mode, accuracy, streams.fresh("importance"))
    return found or chain_sample(density, mode, accuracy, streams.fresh("chains"))


def _expanded(
    density: Density, pooled: Pooled, exact: ByRows, mode: Ellipse
) -> tuple[Density, Ellipse] | None:
    """The density with the corrected likelihood, once its mode is close to where it was expanded."""
    for _ in range(_MOST_EXPANSIONS):
        likelihood = Corrected(pooled, exact, *density.natural(mode.centre[:, None]))
        density = density.using(likelihood)
        try:
            mode = find_mode(density, mode.centre)
        except (NotConverged, np.linalg.LinAlgError):
            return None
        moved = (packed(*density.natural(mode.centre[:, None])) - likelihood.centre)[:, 0]
        if abs(moved @ likelihood.hessian @ moved) < 1 + moved.size / 4:
            return density, mode
    return None


def _departure(stand_in: Density, exact: ByRows, sample: Sample, tolerance: float) -> float:
    """How far the exact likelihood would move a mean, in sds, or an sd, from its value at a few draws.

    To first order that is a covariance with the log ratio of the two likelihoods, and so at most its sd.
    """
    scores = standard_scores(sample.outputs, sample.weights)
    for count in _CHECKS:
        chosen = evenly_resampled(sample.weights, count)
        natural = stand_in.natural(sample.points[:, chosen])
        ratios = exact.value(*natural) - stand_in.likelihood.value(*natural)
        spread, slack = np.std(ratios, ddof=1), _REACH / np.sqrt(count)
        effects = np.hstack([scores[chosen], (np.square(scores[chosen]) - 1) / 2])
        shift = np.abs((ratios - ratios.mean()) @ effects).max() / (count - 1)
        departure = min(spread, shift) + slack * spread
        if departure <= tolerance or not spread < 10 * tolerance:
            break
    return float(np.nan_to_num(departure, nan=np.inf))


def _reliability(spread: FloatArray, error: FloatArray) -> FloatArray:
    scale = np.outer(*[np.sqrt(np.diag(spread))] * 2)
    return np.diag(np.linalg.inv((spread + error) / scale)) / np.diag(np.linalg.inv(spread / scale))


def _weak_slopes(
    regression: Regression, table: Whitened, sd: FloatArray, reliability: FloatArray
) -> tuple[Note, ...]:
    is_weak = (sd[table.noisy] > table.prior_sd / 5) | (reliability[table.noisy] < 0.1)
    return tuple(
        Note(
            "Weak slope",
            f"The errors of {regression.names[index]!r} could explain nearly all of its spread, so its slope "
            "depends on the prior. Check that they are sds and not variances.",
        )
        for index in table.noisy[is_weak]
    )
