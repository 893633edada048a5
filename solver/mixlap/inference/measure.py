"""Measures the exact posterior: by reweighting where the weights behave, and by chains where they do not."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.estimators.variances import Variances
from mixlap.inference.descent import Mode
from mixlap.inference.fit import Fit
from mixlap.inference.hamiltonian import Chains
from mixlap.inference.mixture import Mixture, adapted, covering_mixture, importance_sample
from mixlap.inference.probes import Probe
from mixlap.inference.sample import Moments, Sample, moments, normalised
from mixlap.inference.search import FEW_UNKNOWNS
from mixlap.inference.workspace import Workspace
from mixlap.operators.base import BLOCK_WIDTH

# Draws times unknowns that a sampler may hold, and the multiplications that it may spend on a small problem.
_MOST_STORED = 60_000_000
_MOST_WORK = 6e10
_MOST_STEPS = 2000


@dataclass(frozen=True, eq=False)
class Measurement:
    method: str
    sample: Sample
    moments: Moments
    # Why the sampler gave up, with the remedy; empty where it did not.
    failure: str = ""


# Whether a measurement is accurate enough for its purpose.
Enough = Callable[[Moments], bool]


def reweighted(space: Workspace, probes: list[Probe], variances: Variances) -> Measurement | None:
    """The draws already made, weighted by the exact density. None where the weights are too uneven."""
    log_ratios = np.concatenate([probe.log_ratios for probe in probes])
    scores = np.hstack([probe.pulls for probe in probes])
    offsets = np.hstack([probe.draws.values for probe in probes], dtype=scores.dtype)
    scores += offsets
    sample = Sample(offsets, scores, normalised(log_ratios), log_ratios, len(log_ratios))
    if not (sample.effective_groups >= max(len(log_ratios) / 2, 48) and np.isfinite(scores).all()):
        return None
    return Measurement("reweighted", sample, moments(space, sample, variances))


def measure(
    space: Workspace, fit: Fit, probes: list[Probe], others: list[Mode], variances: Variances, enough: Enough
) -> Measurement:
    few = space.target.unknowns <= FEW_UNKNOWNS
    mixture = covering_mixture(space, fit, others) if few or others else None
    if mixture is not None and few:
        mixture = adapted(space, mixture)
    if space.options.method != "exact":
        if mixture is None:
            found = reweighted(space, probes, variances)
        else:
            found = _by_mixture(space, fit, mixture, variances, enough)
        if found is not None and enough(found.moments):
            return found
    return _by_chains(space, fit, mixture, variances, enough)


def _by_mixture(
    space: Workspace, fit: Fit, mixture: Mixture, variances: Variances, enough: Enough
) -> Measurement | None:
    most = min(space.affordable(_MOST_WORK / 10, 1024, 2**19), _MOST_STORED // 8 // len(fit.center))
    count = min(8192, most)
    while True:
        sample = importance_sample(space, fit, mixture, count)
        if sample.effective_groups < count / 50:
            return None
        found = moments(space, sample, variances)
        if count >= most or (enough(found) and sample.effective_groups > 400):
            return Measurement("reweighted", sample, found)
        count = min(4 * count, most)


def _by_chains(
    space: Workspace, fit: Fit, mixture: Mixture | None, variances: Variances, enough: Enough
) -> Measurement:
    count = BLOCK_WIDTH * (space.affordable(3e6, BLOCK_WIDTH, 256) // BLOCK_WIDTH)
    chains = Chains(space, fit, _starts(space, fit, mixture, count), mixture)
    most = min(
        _MOST_STORED // (count * len(fit.center)),
        space.affordable(_MOST_WORK / count / chains.splits, 200, _MOST_STEPS),
    )
    most, steps = max(most, 16), 8
    while True:
        sample = chains.extend(steps)
        found = moments(space, sample, variances)
        space.monitor.advance(chains.length / min(most, 2 * chains.length + 16))
        # A chain that is worth less than a few draws has not forgotten its start.
        mixed = found.least_effective_count >= 2.5 * count and chains.acceptance > 0.2
        if mixed and enough(found):
            return Measurement("exact", sample, found)
        steps = min(math.ceil(chains.length * 0.7), most - chains.length)
        if steps <= 0:
            return Measurement("exact", sample, found, _why(space, found, mixed, mixture))


def _starts(space: Workspace, fit: Fit, mixture: Mixture | None, count: int) -> FloatArray:
    """Few unknowns start from resampled draws. Otherwise every mode gets chains, which must then agree."""
    generator = space.streams.fresh("chains")
    if mixture is None:
        return fit.gaussian.draw(generator, count, 0.1).values
    if space.target.unknowns > FEW_UNKNOWNS:
        return mixture.draw(generator, count) - fit.center[:, None]
    sample = importance_sample(space, fit, mixture, 16 * count)
    return sample.offsets[:, generator.choice(len(sample.weights), count, p=sample.weights)]


def _why(space: Workspace, found: Moments, mixed: bool, mixture: Mixture | None) -> str:
    if mixed:
        return (
            f"The exact sampler reached an error of {found.noise:.2g} from {found.effective_count:.0f} "
            f"effective draws, which does not meet the tolerance {space.tolerance:g}; loosen the tolerance, "
            "or tighten the prior if the tails are heavy."
        )
    several = mixture is not None and space.target.unknowns > FEW_UNKNOWNS
    cause = (
        "the posterior's modes cannot be weighed" if several else "the posterior is too far from a Gaussian"
    )
    return (
        f"The exact sampler's chains do not agree, so {cause}; tighten the prior, or look for data that "
        "contradict the rest."
    )
