"""The posterior of a family's parameters, and the Gaussian mixture that it makes of the unknowns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy  # Its `special` loads on first use, and not with `import mixlap`.

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.spec import validation as check

# A parameter's quantiles are kept at the probabilities ndtr(SCORES).
SCORES = np.linspace(-4, 4, 33)


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameter:
    """One parameter, in its own units. The first four fields are 0-d arrays, or have one entry a view.

    sd: allows for data that the model does not fit, and for a wrong prior. At least `model_sd`.
    model_sd: the posterior sd, if the model is right.
    mean_error: the estimated numerical error of `mean`.
    quantiles: those of the model's posterior, at the probabilities `ndtr(SCORES)` along the first axis.
    """

    mean: FloatArray
    sd: FloatArray
    model_sd: FloatArray
    mean_error: FloatArray
    quantiles: FloatArray

    def interval(self, level: float = 0.95, *, model: bool = False) -> tuple[FloatArray, FloatArray]:
        """An equal-tailed interval: the model's, stretched about the mean to `sd` unless `model` is set."""
        level = check.number(level, "The level")
        if not 0 < level < 1:
            raise InvalidProblem(f"The level is {level:g}; give a probability between 0 and 1, such as 0.95.")
        places = (scipy.special.ndtri([(1 - level) / 2, (1 + level) / 2]) - SCORES[0]) / (
            SCORES[1] - SCORES[0]
        )
        stretch = 1.0 if model else self.sd / self.model_sd
        ends = []
        for place in places:
            below = int(np.clip(place, 0, len(SCORES) - 2))
            low, high = self.quantiles[below : below + 2]
            ends.append(self.mean + stretch * (low + (place - below) * (high - low) - self.mean))
        return ends[0], ends[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixture:
    """The mixture of Spokoiny 2023, Theorem 2.5, with K components, d parameters and n outputs.

    The outputs are the unknowns, then the solve's functionals. The parameters are those of
    `Posterior.parameters`, joined in that order. Given them, x is N(x_a, inv(F_a)).

    rule: what placed the nodes: "lattice", "draws" or "linearised".
    nodes (K, d), weights (K,), cell_covariance (d, d): the parameters' law is the mixture of
        N(nodes[k], cell_covariance), and within one cell x_a is taken to be linear in them.
    means, sds (K, n): each component's marginals, its cell's spread included.
    homogeneous_sd (n,): what `sds` would be with the mode's F in place of each F_a (Theorem 2.9).
    is_homogeneous: whether `sds` is that.
    homogeneous_distance: estimated bound on the total variation between the mixture and that form.
    gaussian_distance: the same from the Gaussian with the parameters fixed at their mode (Theorem 2.7).
    effective_count: the effective number of the points at which exact weights were taken.
    log_determinants: how delta_a was found: "exact" or "hutchinson"; or "unused", where the weights
        come from the data's spectrum.
    log_weight_error: the estimated error of a log weight, where it is largest.
    """

    rule: str
    nodes: FloatArray
    weights: FloatArray
    cell_covariance: FloatArray
    means: FloatArray
    sds: FloatArray
    homogeneous_sd: FloatArray
    is_homogeneous: bool
    homogeneous_distance: float
    gaussian_distance: float
    effective_count: float
    log_determinants: str
    log_weight_error: float

    def part(self, outputs: Any) -> Mixture:
        """The law of some outputs, picked by a slice, or of one, picked by its index."""
        return replace(
            self,
            means=self.means[:, outputs],
            sds=self.sds[:, outputs],
            homogeneous_sd=self.homogeneous_sd[outputs],
        )

    def homogenised(self) -> Mixture:
        """The mixture of Theorem 2.9, whose components differ only in their means."""
        sds = np.broadcast_to(self.homogeneous_sd, self.means.shape)
        return replace(self, sds=sds, is_homogeneous=True)

    def quantiles(self, probabilities: Any) -> FloatArray:
        """Every output's quantiles, with one probability in each row."""
        return mixture_quantiles(self.weights, self.means, self.sds, probabilities)


def mixture_quantiles(
    weights: FloatArray, means: FloatArray, sds: FloatArray, probabilities: Any
) -> FloatArray:
    """Quantiles of Gaussian mixtures whose components run along the first axis of `means` and `sds`."""
    probabilities = check.vector(probabilities, "The probabilities")
    if not np.all((probabilities > 0) & (probabilities < 1)):
        raise InvalidProblem("A probability is not between 0 and 1; give ones such as 0.025 and 0.975.")
    flat = means.reshape(len(weights), -1), sds.reshape(len(weights), -1)
    # An upper quantile is a lower one of the mirror image, which keeps the far tail's digits.
    found = [
        _lower_quantile(weights, *flat, tail)
        if tail <= 0.5
        else -_lower_quantile(weights, -flat[0], flat[1], 1 - tail)
        for tail in probabilities
    ]
    return np.reshape(found, (len(probabilities), *means.shape[1:]))


def _lower_quantile(weights: FloatArray, means: FloatArray, sds: FloatArray, tail: float) -> FloatArray:
    """Newton's method, held between the components' own quantiles, which bracket the mixture's."""
    own = means + scipy.special.ndtri(tail) * sds
    low, high, point = own.min(axis=0), own.max(axis=0), weights @ own
    active = np.flatnonzero(low < high)
    for _ in range(100):
        if not active.size:
            break
        at, scales = point[active], np.maximum(sds[:, active], 1e-300)
        with np.errstate(all="ignore"):
            scores = (at - means[:, active]) / scales
            excess = weights @ scipy.special.ndtr(scores) - tail
            step = at - excess * np.sqrt(2 * np.pi) / (weights @ (np.exp(-(scores**2) / 2) / scales))
        low[active] = below = np.where(excess < 0, at, low[active])
        high[active] = above = np.where(excess < 0, high[active], at)
        is_done = np.abs(excess) <= 1e-10 * tail
        point[active] = np.where(
            is_done, at, np.where((below < step) & (step < above), step, (below + above) / 2)
        )
        active = active[~is_done]
    return point
