"""The learned values in the user's terms, with their intervals and what the data leave open."""

from __future__ import annotations

import itertools
import math

import numpy as np
from scipy import special

from mixlap.arrays import FloatArray
from mixlap.learning.ascent import Summit
from mixlap.learning.model import LENGTH, POWERS, PRIOR, Model
from mixlap.posterior.learned import LearnedValue

REACH = float(special.ndtri(0.975))
# Two values are confounded where their errors are this correlated, and one's log variance is this uncertain.
_CORRELATED, _UNCERTAIN = 0.85, 0.4
_MOST_REACH = 30.0


def values_at(model: Model, logs: FloatArray) -> dict[str, float]:
    logs = logs.copy()
    if {PRIOR, LENGTH} <= model.names.keys():
        logs[PRIOR] -= model.log_scale(logs[LENGTH])
    return {name: math.exp(POWERS[name] * logs[part]) for part, name in model.names.items()}


def with_intervals(model: Model, summit: Summit, inflation: float) -> dict[str, LearnedValue]:
    """`inflation` multiplies the variances of the logs."""
    scores, values = summit.scores, values_at(model, summit.logs)
    inflation *= 1 + 1 / scores.probes
    reaches = np.minimum(REACH * np.sqrt(inflation * _covariance(model, summit).diagonal()), _MOST_REACH)
    count = len(model.names.keys() - {LENGTH})
    at_one_length = np.linalg.inv(summit.curvature[:count, :count]).diagonal()
    found = {}
    for index, part in enumerate(model.free):
        name, ends = model.names[part], np.exp([-reaches[index], reaches[index]])
        if part != LENGTH:
            # A part adds to the others' variance, and it is the log of the sum that is nearly Gaussian.
            alone = float(np.clip(scores.average[part, part] / (scores.shown[part] or 1.0), 1e-3, 1))
            share = alone / (at_one_length[index] * summit.curvature[index, index])
            reach = min(REACH * math.sqrt(inflation * at_one_length[index]), _MOST_REACH)
            bent = np.maximum(1 + np.expm1(share * np.array([-reach, reach])) / share, 0)
            # What the length's error adds is a factor.
            ends = bent * np.exp((reaches[index] - reach) * np.array([-1, 1]))
        lower, upper = sorted((values[name] * ends ** POWERS[name]).tolist())
        found[name] = LearnedValue(value=values[name], lower=lower, upper=upper)
    return found


def is_length_assumed(model: Model, summit: Summit) -> bool:
    """Whether the length's own prior says more of it than the data do."""
    return LENGTH in model.names and 2 * _covariance(model, summit)[-1, -1] > model.length_prior[1] ** 2


def confounded_pairs(model: Model, summit: Summit) -> list[tuple[str, str]]:
    covariance = _covariance(model, summit)
    sds = np.sqrt(covariance.diagonal())
    return [
        (model.names[model.free[first]], model.names[model.free[second]])
        for first, second in itertools.combinations(range(len(sds)), 2)
        if abs(covariance[first, second]) > _CORRELATED * sds[first] * sds[second]
        and max(sds[first], sds[second]) > _UNCERTAIN
    ]


def _covariance(model: Model, summit: Summit) -> FloatArray:
    """Of the free t, with the prior's as the log of its variance."""
    change = np.eye(4)
    change[PRIOR, LENGTH] = -summit.scores.scale_slope
    change = change[np.ix_(model.free, model.free)]
    return change @ np.linalg.solve(summit.curvature, change.T)
