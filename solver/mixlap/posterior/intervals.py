"""Quantiles and credible intervals of a posterior's marginals."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import scipy  # Its `special` loads on first use, and not with `import mixlap`.

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.posterior.mixture import Mixture
from mixlap.posterior.report import Certificate
from mixlap.posterior.result import Draws, Marginals
from mixlap.spec.questions import IntervalQuestion

if TYPE_CHECKING:
    from mixlap.posterior.result import Posterior


def interval(posterior: Posterior, question: IntervalQuestion) -> FloatArray:
    level = question.level
    if posterior.regression is not None and not (question.guaranteed or question.functionals):
        return np.array(posterior.regression.interval(posterior.parameters, level))
    if not question.guaranteed:
        return quantiles(posterior, np.array([(1 - level) / 2, (1 + level) / 2]), question.functionals)
    marginals = _marginals(posterior, question.functionals)
    reach = _guaranteed_reach(marginals, posterior.certificate, level)
    return np.array([marginals.mean - reach, marginals.mean + reach])


def quantiles(posterior: Posterior, probabilities: FloatArray, functionals: bool) -> FloatArray:
    marginals, law = _marginals(posterior, functionals), posterior.law
    if isinstance(law, Mixture):
        if posterior.functionals is not None:
            law = law.part(slice(posterior.mean.size, None) if functionals else slice(posterior.mean.size))
        return law.quantiles(probabilities)
    if isinstance(law, Draws):
        values = posterior.options.functionals @ law.values.T if functionals else law.values.T
        weights = np.broadcast_to(law.weights, values.shape)
        return np.quantile(values, probabilities, axis=-1, weights=weights, method="inverted_cdf")
    return marginals.mean + np.multiply.outer(scipy.special.ndtri(probabilities), marginals.sd)


def _marginals(posterior: Posterior, functionals: bool) -> Marginals:
    marginals = posterior.functionals if functionals else posterior.unknowns
    if marginals is None:
        raise InvalidProblem(
            "This solve had no functionals; use functional(weights).interval() for a new one."
        )
    return marginals


def _guaranteed_reach(marginals: Marginals, certificate: Certificate, level: float) -> FloatArray:
    """The least of three proved half-widths. `sd_upper` bounds the Gaussian's sd as well as the exact one."""
    if not certificate.is_proved or certificate.tv_bound is None:
        raise InvalidProblem(
            f"The status is {certificate.status}, so no interval can be guaranteed; ask for a plain one."
        )
    tv = certificate.tv_bound
    sds = _two_sided(level + tv)
    if certificate.curvature is not None:
        # A marginal is a contraction of a Gaussian about its median, which total variation holds in place.
        around_median = _two_sided(level / (1 - certificate.mass_outside)) / math.sqrt(certificate.curvature)
        sds = min(sds, around_median + _two_sided(2 * (tv + certificate.mass_outside)))
    chebyshev = marginals.mean_error + marginals.sd_upper / math.sqrt(1 - level)
    return np.minimum(chebyshev, sds * marginals.sd_upper) if sds < math.inf else chebyshev


def _two_sided(level: float) -> float:
    return float(-scipy.special.ndtri((1 - level) / 2)) if level < 1 else math.inf
