"""The curvature certificate on a region around the fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.certificate.bracket import Bracket, bound_deviation
from mixlap.certificate.curvature import Gaps, Local, least_radius, most_strays, rung_above, shell_radius
from mixlap.certificate.region import Anchor, Limits, Spreads
from mixlap.certificate.spreads import proved_spreads, with_draws, with_sharp_tops
from mixlap.estimators.variances import BATCH
from mixlap.inference.fit import Fit, gradient_rounding
from mixlap.inference.marginals import draw_accuracy, draw_blocks
from mixlap.inference.probes import Probe, probe_all
from mixlap.inference.workspace import Workspace
from mixlap.ledger import nth_part
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.ratio import WIDTH, Ratio
from mixlap.operators.blocks import scale_rows

# Below this curvature no bound on total variation is of use.
_LEAST_ALPHA = 0.02
_SHARPENING_WORK = 5e9
# Room for later draws whose rounding is a little larger.
_SPARE_WIDTH = 1e-6
# An allowance for rounding in U, relative.
RATIO_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the proofs know of the fitted Gaussian g. `variances` are upper bounds for the unknowns."""

    space: Workspace
    fit: Fit
    anchor: Anchor
    probes: list[Probe]
    variances: FloatArray

    @cached_property
    def floor(self) -> Ratio:
        return self.fit.gaussian.floor or self.space.floor(self.fit.solver)

    @cached_property
    def _spreads_and_leverage(self) -> tuple[Spreads, float]:
        fit = self.fit
        floor = self.floor.value / (1 + fit.gaussian.rounding)
        spreads, leverage = (
            proved_spreads(self.anchor, fit.solver, floor, fit.plain_range[0] * fit.row_weights),
            math.inf,
        )
        if isinstance(fit.solver, DenseFactor):
            spreads = with_sharp_tops(self.anchor, spreads, fit.solver)
        else:
            draws, failure = [probe.draws for probe in self.probes], self.space.ledger.spend("spreads")
            spreads, leverage = with_draws(self.anchor, spreads, draws, self.variances, failure)
        return spreads, min(leverage, float(fit.row_weights @ spreads.rows))

    @property
    def spreads(self) -> Spreads:
        return self._spreads_and_leverage[0]

    @property
    def leverage(self) -> float:
        """At least sum_m w_m Var_g(A_m.u)."""
        return self._spreads_and_leverage[1]

    @cached_property
    def basis(self) -> FloatArray:
        """Directions to tune a bracket on: those that H holds most loosely, and some that the data hold."""
        solver = self.fit.solver
        if solver.form.size <= 3 * WIDTH:
            return np.diag(solver.metric**-0.5)
        stiff = self.probes[0].draws.values[:, :WIDTH].astype(solver.rough_kind)
        for _ in range(2):
            stiff = scale_rows(1 / solver.metric, solver.form.apply(stiff))
        return np.hstack([self.floor.directions, stiff], dtype=np.float64)

    @cached_property
    def gaps(self) -> Gaps:
        probes = self.probes
        count = sum(probe.count for probe in probes)
        rounding = gradient_rounding(self.space, self.fit.center)
        return Gaps(
            count=count,
            rms=math.sqrt(sum(probe.gaps @ probe.gaps for probe in probes) / count) + rounding,
            top=math.sqrt(sum(probe.top_gap**2 for probe in probes) / count) + rounding,
            mean=sum(probe.summed_gap for probe in probes) / count + rounding,
            draw_error=float(max(probe.draws.errors.max() for probe in probes)),
            failure=self._for_this_count(self.space.ledger.spend("draws")),
            strays=most_strays(count, self._for_this_count(self.space.ledger.spend("region"))),
        )

    def add_draws(self, count: int) -> None:
        space = self.space
        self.probes.extend(
            probe_all(
                space, self.fit, list(draw_blocks(space, self.fit.gaussian, count, draw_accuracy(space)))
            )
        )
        vars(self).pop("gaps", None)

    def local(self, alpha: float, beta: float, radius: float) -> Local:
        log_ratios = np.concatenate([probe.log_ratios for probe in self.probes])
        return Local(
            alpha=alpha,
            beta=beta,
            radius=radius,
            constraints=self.anchor.constraint_count,
            gaps=self.gaps.inside,
            log_ratios=log_ratios,
            ratio_error=RATIO_ROUNDING * float(np.abs(log_ratios).max()),
        )

    @property
    def least_radius(self) -> float:
        return least_radius(self.anchor.constraint_count)

    def _for_this_count(self, failure: float) -> float:
        """Without a factor, the number of draws was chosen by looking at them."""
        count = sum(probe.count for probe in self.probes)
        return failure if self.space.plan.is_direct else nth_part(failure, count // BATCH)

    @property
    def shell_goal(self) -> float:
        """Its root enters the bounds on means and sds."""
        return (min(self.space.tolerance, 0.05) / 50) ** 2

    def limits(self, radius: float) -> Limits:
        """The region, widened so that it holds the computed draws as well as the exact ones."""
        return Limits.around(self.anchor, self.spreads, radius + self.gaps.draw_error + _SPARE_WIDTH)


def first_radius(evidence: Evidence) -> float:
    """Wide enough for a nearly empty shell if the curvature is as the gradient gaps suggest."""
    gaps = evidence.gaps
    alpha = 0.98 - 1.5 * gaps.rms
    if alpha < 0.6:
        return evidence.least_radius
    return shell_radius(evidence.anchor.constraint_count, evidence.shell_goal, alpha, 1.3 * gaps.rms / alpha)


def prove_locally(evidence: Evidence, radius: float) -> Local | None:
    """None where U is not proved convex on the region."""
    space, fit = evidence.space, evidence.fit
    radius, draw_error = rung_above(evidence.anchor.constraint_count, radius), evidence.gaps.draw_error
    bracket = Bracket(evidence.anchor, fit, evidence.limits(radius))
    if not bracket.is_valid:
        return None
    deficit = excess = math.inf
    if not space.plan.is_direct:
        deficit = excess = bound_deviation(space, fit, bracket.either, evidence.basis, useless=0.35)
    if deficit == math.inf:
        deficit = bound_deviation(space, fit, bracket.deficit, evidence.basis, useless=1 - _LEAST_ALPHA)
        if deficit < 1:
            excess = bound_deviation(space, fit, bracket.excess, evidence.basis)
    if not (deficit < 1 and excess < math.inf):
        return None
    local = evidence.local(1 - deficit, 1 + excess, radius)
    # Where the sampling margin may decide whether the bound is of use, draws are cheaper than no proof.
    if 0.2 < local.distance.tv < 0.45 and len(local.log_ratios) < space.affordable(_SHARPENING_WORK, 0, 2048):
        evidence.add_draws(3 * len(local.log_ratios))
        if evidence.gaps.draw_error > draw_error + _SPARE_WIDTH:
            return prove_locally(evidence, radius)
        local = evidence.local(local.alpha, local.beta, radius)
    return local
