"""Where the search starts, and the sizes at which each part alone would explain the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.learning.model import LENGTH, NOISE, OPERATOR, PRIOR, Model
from mixlap.spec.fields import Field
from mixlap.spec.priors import BasisPrior

# The share of the data's variance that an error starts with.
_ERROR_SHARE = 0.01
# The prior's diagonal over the data's. Both then matter, so the likelihood has a slope, and solves are quick.
_BALANCE = 0.3
_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Start:
    """`logs` and `anchors` hold a t for each part. `spreads` is a first v. All follow the units.

    `balances` holds the prior's weight over the data's for each unknown that has both, over their median.
    """

    logs: FloatArray
    anchors: FloatArray
    spreads: FloatArray
    balances: FloatArray | float = 1.0


def start_of(model: Model) -> Start:
    target, offsets = model.target, model.offsets
    operator, weights = target.operator, 1 / target.noise_variance
    logs, anchors = np.zeros(4), np.zeros(4)
    spreads: FloatArray = np.zeros(len(offsets))
    if not model.free and target.covariance is None:
        return Start(logs, anchors, spreads)
    generator = np.random.default_rng(0)
    signs = generator.choice([-1.0, 1.0], (len(offsets), _DRAWS))
    information = np.square(operator.apply_adjoint(np.sqrt(weights)[:, None] * signs)).mean(axis=1)
    # The shift keeps an unknown that the data barely see from taking a huge value.
    diagonal = target.prior.matrix.diagonal()
    is_shared = (information > 1e-30 * information.max()) & (diagonal > 0)
    ratios = diagonal[is_shared] / information[is_shared] if is_shared.any() else np.array([math.nan])
    ratio = float(np.median(ratios))
    scales = information + (diagonal / ratio if ratio > 0 else 0)
    direction = operator.adjoint_times(weights * offsets) / np.where(scales > 0, scales, np.inf)
    image = operator.times(direction)
    size, explained = float(weights @ offsets**2), float(weights @ image**2)
    guess = direction * (float(weights @ (image * offsets)) / explained if explained else 0.0)
    if target.covariance is not None:
        point = (target.prior.mean + guess)[:, None]
        spreads = target.covariance.forms(point, point)[:, 0]
    if not model.free:
        return Start(logs, anchors, spreads)
    _require_information(model, size, ratio if guess.any() else math.nan, float(weights @ spreads))

    anchors[NOISE] = math.log(size / target.data_count)
    if OPERATOR in model.names:
        anchors[OPERATOR] = math.log(size / float(weights @ spreads))
    for part in {NOISE, OPERATOR} & model.names.keys():
        logs[part] = anchors[part] + math.log(_ERROR_SHARE)
    if LENGTH in model.names:
        logs[LENGTH] = anchors[LENGTH] = model.length_prior[0]
    if PRIOR in model.names:
        draws = _prior_draws(model, logs[LENGTH], generator)
        if draws is None:
            errors = math.exp(logs[NOISE]) + math.exp(logs[OPERATOR]) * np.mean(
                (weights * spreads)[model.seen]
            )
            logs[PRIOR] = math.log(errors * ratio / _BALANCE)
            anchors[PRIOR] = math.log(max(diagonal @ guess**2, size * ratio / target.data_count))
        else:
            logs[PRIOR] = math.log(size / np.mean(weights @ np.square(operator.apply(draws))))
            anchors[PRIOR] = logs[PRIOR] + math.log(100)
    return Start(logs, anchors, spreads, ratios / ratio)


def _prior_draws(model: Model, log_length: float, generator: np.random.Generator) -> FloatArray | None:
    """From a prior that was described by its covariance, whose precision's diagonal says little."""
    prior, unknowns = model.problem.prior, model.target.unknowns
    noise = generator.standard_normal((unknowns, _DRAWS))
    if isinstance(prior, Field):
        root: Any = model.shape(log_length).root
        return model.roots.covariance_times(root, root @ noise)
    if not isinstance(prior, BasisPrior):
        return None
    noise *= np.arange(1.0, unknowns + 1)[:, None] ** -prior.smoothness
    noise[prior.terms or unknowns :] = 0
    return noise if prior.basis is None else prior.basis @ noise[: prior.basis.shape[1]]


def _require_information(model: Model, size: float, ratio: float, spread: float) -> None:
    names, target = model.names, model.target
    if not size > 0:
        cause = "the data equal what the prior's mean predicts"
    elif target.data_count <= target.prior.nullity:
        cause = f"the prior's free directions fit all {target.data_count} data"
    elif PRIOR in names and not ratio > 0:
        cause = "the data say nothing about the unknowns that the prior holds"
    elif OPERATOR in names and not spread > 0:
        cause = "the operator's error has no effect on these data"
    else:
        return
    raise InvalidProblem(f"Nothing can be learned, since {cause}; give {' and '.join(names.values())}.")
