"""The probability of passing a threshold, with the bounds that a certificate gives it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import scipy  # Its `special` loads on first use, and not with `import mixlap`.

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.posterior.answers import Exceedance
from mixlap.posterior.mixture import Mixture
from mixlap.posterior.report import Certificate, Source
from mixlap.posterior.result import Draws, Marginals

if TYPE_CHECKING:
    from mixlap.posterior.result import Posterior

Bounds = tuple[FloatArray, FloatArray]


def exceedance(posterior: Posterior, threshold: float | FloatArray, below: bool) -> Exceedance:
    marginals, certificate, law = posterior.unknowns, posterior.certificate, posterior.law
    if np.ndim(threshold) and np.shape(threshold) != marginals.mean.shape:
        raise InvalidProblem(
            f"There are {np.size(threshold):,} thresholds; give one, or all {marginals.mean.size:,}."
        )
    # A lower tail is an upper one of the mirror image, which keeps its digits.
    sign = -1 if below else 1
    gap = sign * (marginals.mean - threshold)
    with np.errstate(all="ignore"):
        if isinstance(law, Draws):
            probability = np.minimum(law.weights @ (sign * (law.values - threshold) > 0), 1)
            lower, upper = _wilson(probability, law.effective_count, certificate.failure_probability)
        elif isinstance(law, Mixture):
            law = law if posterior.functionals is None else law.part(slice(marginals.mean.size))
            gaps = sign * (law.means - threshold)
            probability = np.minimum(law.weights @ _above(gaps, law.sds), 1)
            lower, upper = _within_moments(marginals, gaps, law.sds, law.weights)
        else:
            probability = _above(gap, marginals.sd)
            if certificate.proof == "exact operator":
                lower, upper = _within_moments(marginals, gap[None], marginals.sd[None], np.ones(1))
            else:
                lower, upper = 1 - _any_shape(-gap, posterior), _any_shape(gap, posterior)
    return Exceedance(
        probability=probability,
        lower=np.clip(np.nan_to_num(lower, nan=0), 0, probability),
        upper=np.clip(np.nan_to_num(upper, nan=1), probability, 1),
        grounds=certificate.grounds,
    )


def _above(gap: FloatArray, sd: FloatArray) -> FloatArray:
    """P(N(gap, sd**2) > 0)."""
    return np.where(sd > 0, scipy.special.ndtr(gap / sd), gap > 0)


def _within_moments(marginals: Marginals, gaps: FloatArray, sds: FloatArray, weights: FloatArray) -> Bounds:
    """The range over laws of this shape whose mean and sd are within their bounds."""
    scales = [np.nan_to_num(end / marginals.sd, nan=1) for end in (marginals.sd_lower, marginals.sd_upper)]
    lower = np.minimum(*(_above(gaps - marginals.mean_error, scale * sds) for scale in scales))
    upper = np.maximum(*(_above(gaps + marginals.mean_error, scale * sds) for scale in scales))
    return weights @ lower, weights @ upper


def _any_shape(gap: FloatArray, posterior: Posterior) -> FloatArray:
    """The least of three upper bounds on the probability. The last two fall to 0 in the far tail."""
    marginals, certificate = posterior.unknowns, posterior.certificate
    tv, outside = certificate.tv_bound, certificate.mass_outside
    tv = 1 if tv is None else tv
    slack = _numerical_sd_error(certificate)
    widest = np.minimum(marginals.sd * (1 + slack), marginals.sd_upper)
    by_variation = np.maximum(_above(gap, marginals.sd * max(1 - slack, 0)), _above(gap, widest)) + tv
    distance = np.maximum(-gap - marginals.mean_error, 0)
    cantelli = marginals.sd_upper**2 / (marginals.sd_upper**2 + distance**2)
    upper = np.fmin(by_variation, cantelli)
    if certificate.curvature is not None and tv + outside < 0.5:
        # A marginal is a contraction of a Gaussian about its median, which total variation holds in place.
        beyond = -gap / widest - scipy.special.ndtri(0.5 + tv + outside)
        tail = outside + scipy.special.ndtr(-beyond * math.sqrt(certificate.curvature))
        upper = np.fmin(upper, np.where(beyond > 0, tail, 1))
    return upper


def _numerical_sd_error(certificate: Certificate) -> float:
    """How far a reported sd may be from the fitted Gaussian's own, relative."""
    return sum(item.sd_error for item in certificate.budget if item.source is not Source.APPROXIMATION)


def _wilson(share: FloatArray, count: float, failure: float) -> Bounds:
    """Wilson's score intervals for `count` independent draws, all at once."""
    pull = scipy.special.ndtri(failure / (2 * share.size)) ** 2 / count
    center, reach = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (center - reach) / (1 + pull), (center + reach) / (1 + pull)
