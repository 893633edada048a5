"""A `SpectralSum` from random probes, with a quadratic as their control variate."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.estimators.lanczos import Rule, rules
from mixlap.estimators.probing import MOST_PROBES, block_width, growth, reach, signs
from mixlap.executor import thread_map
from mixlap.posterior.analyses import Estimate
from mixlap.posterior.report import Grounds

if TYPE_CHECKING:
    from mixlap.estimators.spectral import SpectralSum

# The shares of the accuracy that the quadrature's bracket and float32 may take.
_QUADRATURE_SHARE, _ROUNDING_SHARE = 0.2, 0.1
# The Radau node, as a share of the least Ritz value, where Gershgorin's floor is lower.
_NODE_SHARE = 1 / 4


class NeedsDouble(Exception):
    pass


class Probes:
    """The first block of probes also sets the quadratic, the Radau node and the forecast of the work."""

    def __init__(
        self, total: SpectralSum, accuracy: float, confidence: float, seed: int, kind: type[np.floating]
    ) -> None:
        self._total, self._accuracy, self._confidence = total, accuracy, confidence
        self._seed, self._kind, self._width = seed, kind, block_width(total.size)
        # The probes are scaled to at most 1, so that float32 holds them.
        self._unit = float(total.weights.max())
        self._scales = np.sqrt(total.weights / self._unit).astype(kind)[:, None]
        for rule in rules(total.scaled.apply, self._block(0)):
            if self._learn(rule):
                return
        if not self._is_safe:
            # An eigenvalue may be hidden, so only Gauss's side of the bracket can be trusted.
            self._first[1] = np.inf

    def _learn(self, rule: Rule) -> bool:
        """Whether this rule for the first block is long enough."""
        total, nodes, roots = self._total, rule.nodes.ravel(), np.sqrt(rule.weights.ravel())
        powers = roots[:, None] * np.vander(nodes - 1, 3, increasing=True)
        self._quadratic = np.linalg.lstsq(powers, roots * total.function(nodes))[0]
        is_settled = self._unit * rule.residuals.mean() <= total.settled
        self._is_safe = is_settled or total.floor > 0
        guess = _NODE_SHARE * float(nodes.min()) if is_settled or total.floor <= 0 else 0.0
        self._node, self._steps = max(total.floor, guess), rule.steps
        rows = self._first = self._rows(rule)
        self._allowed = total.allowed(self._accuracy, float(rows[0].mean()))
        self._afford(rows)
        if rows[2].mean() > _ROUNDING_SHARE * self._allowed and self._kind is np.float32:
            raise NeedsDouble
        is_done = reach(rows[0], self._confidence) + np.abs(rows[1:].mean(axis=1)).sum() <= self._allowed
        return self._is_safe and (is_done or self._is_tight(rows))

    def estimate(self) -> Estimate:
        rows = self._first
        while True:
            (value, gap, rounding), count = rows.mean(axis=1), rows.shape[1]
            noise, allowed = reach(rows[0], self._confidence), self._total.allowed(self._accuracy, value)
            if noise + rounding + abs(gap) <= allowed or noise < abs(gap) + rounding or count >= MOST_PROBES:
                break
            self._afford(rows)
            wanted = min(growth((noise + rounding + abs(gap)) / allowed) * count, MOST_PROBES)
            blocks = range(count // self._width, math.ceil(wanted / self._width))
            rows = np.hstack([rows, *thread_map(self._further, blocks)])
        if noise + rounding + abs(gap) > allowed:
            self._total.afford(math.inf)
        lower, upper = value + min(gap, 0) - noise - rounding, value + max(gap, 0) + noise + rounding
        return Estimate(value=float(value), lower=float(lower), upper=float(upper), grounds=Grounds.ESTIMATED)

    def _afford(self, rows: FloatArray) -> None:
        needed = (2.5 * rows[0].std(ddof=1) / self._allowed) ** 2
        self._total.afford(self._steps * max(needed, self._width))

    def _block(self, index: int) -> FloatArray:
        block = signs(self._seed, index, self._total.size, self._kind)
        block *= self._scales
        return block

    def _further(self, index: int) -> FloatArray:
        for rule in rules(self._total.scaled.apply, self._block(index), max(self._steps * 3 // 5, 2)):
            if self._is_tight(rows := self._rows(rule)):
                break
        return rows

    def _is_tight(self, rows: FloatArray) -> bool:
        return bool(abs(rows[1].mean()) <= _QUADRATURE_SHARE * self._allowed)

    def _rows(self, rule: Rule) -> FloatArray:
        """For each probe: its value, how far beyond it Radau's rule lies, and an allowance for rounding."""
        total = self._total
        gauss = rule.gauss(total.function)
        fitted = rule.gauss(lambda nodes: np.polyval(self._quadratic[::-1], nodes - 1))
        slip = np.finfo(self._kind).eps * total.norm * rule.gauss(total.slope)
        rows = self._unit * np.stack([gauss - fitted, rule.radau(total.function, self._node) - gauss, slip])
        rows[0] += total.constant + self._quadratic @ total.moments
        return rows
