"""The order of work: fit, prove, search, and measure where no proof applies."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixlap.certificate import verdict
from mixlap.certificate.elsewhere import far_moment, heavy_tail, weighty_modes
from mixlap.certificate.local import Evidence
from mixlap.certificate.misfit import assess_misfit, is_gross
from mixlap.certificate.proof import Proof, prove
from mixlap.certificate.region import Anchor
from mixlap.certificate.verdict import Findings, Verdict
from mixlap.estimators.gaussian import CentredGaussian, Solved
from mixlap.estimators.variances import BATCH, Variances
from mixlap.inference.descent import ROUGH_SHARE, Mode, find_mode, first_solver, least_squares
from mixlap.inference.fit import Fit, exact_gaussian, fit_exact, fit_self_consistent
from mixlap.inference.marginals import draw_accuracy, draw_blocks, gaussian_variances
from mixlap.inference.measure import Measurement, measure, reweighted
from mixlap.inference.probes import Probe, probe_all
from mixlap.inference.sample import Moments, total_variation
from mixlap.inference.search import FEW_UNKNOWNS, log_mass_ratio, other_modes
from mixlap.inference.workspace import Workspace
from mixlap.operators.base import BLOCK_WIDTH
from mixlap.operators.blocks import is_huge, shifted
from mixlap.posterior.result import Draws, GaussianFit
from mixlap.reuse import reused

# Draws that the certificate uses: at least, at most, and at most with a factor. Cheap ones tighten it.
_PROBES, _KEPT, _FACTORED_PROBES, _PROBING_WORK = 128, 512, 2048, 3.1e8
# From this size the misfit takes only a few draws, since a block of them can cost more than a factor does.
_LARGE, _FEW_DRAWS = 2**16, 8


@dataclass(frozen=True, eq=False)
class Answer:
    verdict: Verdict
    law: GaussianFit | Draws
    method: str = "gaussian"


@dataclass(frozen=True, eq=False)
class _Attempt:
    """The Gaussian at one mode, with its proof or the condition that failed."""

    mode: Mode
    fit: Fit
    findings: Findings
    probes: list[Probe]
    proof: Proof | str

    def answer(self, judged: Verdict) -> Answer:
        return Answer(judged, self.fit.law)


def answer(space: Workspace, all_but_data: Any = None) -> Answer:
    """`all_but_data` describes the problem apart from its data's values, so that work can be reused."""
    space.monitor.stage("finding the solution", 0.15)
    if space.target.covariance is None:
        return _for_exact_operator(space, all_but_data)
    attempt = _attempt(space, first_mode(space))
    others: list[Mode] = []
    if not (isinstance(attempt.proof, Proof) and attempt.proof.radius is None):
        if cause := heavy_tail(space):
            return attempt.answer(verdict.for_failure(attempt.findings, cause))
        space.monitor.stage("searching for mass elsewhere", 0.97)
        best, *others = ranked_modes(space, attempt.mode)
        if best is not attempt.mode:
            attempt = _attempt(space, best)
    return _conclude(space, attempt, others)


def _for_exact_operator(space: Workspace, all_but_data: Any) -> Answer:
    """The covariance does not depend on the data, so another data set needs only its own mean."""

    def spread() -> tuple[CentredGaussian, Variances, list[Solved]]:
        gaussian = exact_gaussian(space)
        is_large = space.plan.is_direct and space.target.unknowns >= _LARGE
        least = _FEW_DRAWS if is_large else BLOCK_WIDTH
        return gaussian, *_variances_and_draws(space, gaussian, least, BLOCK_WIDTH)

    inputs = None if all_but_data is None else ("covariance", all_but_data, space.plan, space.options)
    gaussian, variances, draws = reused(inputs, spread)
    fit, error = fit_exact(space, gaussian)
    findings = _findings(space, fit, variances, draws)
    return Answer(verdict.for_exact_operator(findings, error, space.void_proofs), fit.law)


def first_mode(space: Workspace) -> Mode:
    solver = first_solver(space).for_many_solves()
    start = least_squares(space.target, solver, ROUGH_SHARE)
    return find_mode(space, start, 0.01 if space.plan.is_direct else 0.3, solver)


def ranked_modes(space: Workspace, home: Mode) -> list[Mode]:
    """This mode and any others that a search finds, the weightiest first."""
    return sorted([home, *other_modes(space, home)], key=lambda mode: -_least_advantage(space, mode, home))


def _least_advantage(space: Workspace, mode: Mode, home: Mode) -> float:
    ratio, unknown = (0.0, 0.0) if mode is home else log_mass_ratio(space, mode, home)
    return ratio - unknown


def _variances_and_draws(
    space: Workspace, gaussian: CentredGaussian, least: int, most: int
) -> tuple[Variances, list[Solved]]:
    """The Gaussian's variances, and between `least` and `most` draws from it."""
    space.monitor.stage("drawing from the posterior", 0.7)
    most = least if is_huge(gaussian.solver.form.rows) else most
    variances, draws = gaussian_variances(space, gaussian, most)
    draws += draw_blocks(space, gaussian, least - BLOCK_WIDTH * len(draws), draw_accuracy(space))
    return variances, draws


def _findings(space: Workspace, fit: Fit, variances: Variances, draws: list[Solved]) -> Findings:
    count = _FEW_DRAWS if space.target.unknowns >= _LARGE else BLOCK_WIDTH
    return Findings(
        centers=space.outputs(fit.center),
        variances=variances,
        misfit=assess_misfit(space.target, shifted(draws[0].values[:, :count], fit.center), fit.center),
        failure_probability=space.options.failure_probability,
        is_factored=space.plan.is_direct,
    )


def _attempt(space: Workspace, mode: Mode) -> _Attempt:
    target = space.target
    assert target.covariance is not None
    space.monitor.stage("fitting the Gaussian", 0.25)
    fit = fit_self_consistent(space, mode)
    wanted = space.affordable(_PROBING_WORK, _PROBES, _FACTORED_PROBES if space.plan.is_direct else _KEPT)
    least = BATCH * math.ceil(wanted / BATCH)
    variances, draws = _variances_and_draws(space, fit.gaussian, least, _KEPT)
    findings = _findings(space, fit, variances, draws)
    space.monitor.stage("comparing with the exact density", 0.78)
    probes = probe_all(space, fit, draws)
    if space.void_proofs or space.options.method == "exact":
        return _Attempt(mode, fit, findings, probes, space.void_proofs or "the exact sampler was asked for")
    assert fit.directions is not None
    anchor = Anchor(target, target.covariance, fit.center, fit.directions)
    proof = prove(Evidence(space, fit, anchor, probes, findings.variances.upper[: target.unknowns]))
    return _Attempt(mode, fit, findings, probes, proof)


def _conclude(space: Workspace, attempt: _Attempt, modes: list[Mode]) -> Answer:
    proof, findings = attempt.proof, attempt.findings
    if isinstance(proof, Proof) and proof.radius is None:
        return _proved_unless_inaccurate(space, attempt, proof)
    least_bound = min(vars(proof.distance).values()) if isinstance(proof, Proof) else 1e-3
    negligible = max(min(least_bound, space.tolerance), 1e-12) / 20
    others = weighty_modes(space, attempt.mode, modes, negligible)
    if others and not space.can_factor:
        cause = (
            f"The posterior has {len(others) + 1} modes that cannot be weighed without a factor; tighten the "
            "prior, look for data that contradict the rest, or choose a direct solver."
        )
        return attempt.answer(verdict.for_failure(findings, cause))
    if others:
        proof = f"the posterior has {len(others) + 1} modes"
    elif isinstance(proof, Proof) and is_gross(findings.misfit):
        proof = "the model does not fit the data, so mass may lie elsewhere"
    elif isinstance(proof, Proof) and not far_moment(space, attempt.fit, modes) < negligible:
        proof = "the posterior has mass far from the solution"
    if isinstance(proof, Proof):
        return _proved_unless_inaccurate(space, attempt, proof)
    measured = _measure(space, attempt, others)
    return _measured_answer(space, attempt, measured, f"No proof applies, because {proof}.", bool(others))


def _proved_unless_inaccurate(space: Workspace, attempt: _Attempt, proof: Proof) -> Answer:
    """A proved bound may be wider than the tolerance, but the error itself may not."""
    variances = attempt.findings.variances
    proved = attempt.answer(verdict.for_proof(attempt.findings, proof))
    if space.options.method == "gaussian" or max(proof.distance.mean, proof.distance.sd) <= space.tolerance:
        return proved
    quick = reweighted(space, attempt.probes, variances)
    if quick is not None and quick.moments.gaussian_error(variances) + quick.moments.noise <= space.tolerance:
        return proved
    measured = _measure(space, attempt, [])
    if measured.moments.gaussian_error(variances) <= max(space.tolerance, 2 * measured.moments.noise):
        return proved
    return _measured_answer(
        space, attempt, measured, "The Gaussian has a proof, but is not accurate enough.", True
    )


def _measure(space: Workspace, attempt: _Attempt, others: list[Mode]) -> Measurement:
    space.monitor.stage("sampling the exact posterior", 0.99)
    variances, tolerance = attempt.findings.variances, space.tolerance

    def enough(found: Moments) -> bool:
        # Draws that are the answer must also give its quantiles.
        needs_draws = others or not _gaussian_serves(space, found.gaussian_error(variances))
        return found.noise <= tolerance / 2 and not (
            needs_draws and found.effective_count < min(tolerance**-2, 400)
        )

    return measure(space, attempt.fit, attempt.probes, others, variances, enough)


def _gaussian_serves(space: Workspace, error: float) -> bool:
    return space.options.method == "gaussian" or (
        space.options.method == "auto" and error <= 0.8 * space.tolerance
    )


def _measured_answer(
    space: Workspace, attempt: _Attempt, measured: Measurement, why: str, rejected: bool
) -> Answer:
    """`rejected` says that the Gaussian is known to be the wrong shape."""
    findings, sample, method = attempt.findings, measured.sample, space.options.method
    error = measured.moments.gaussian_error(findings.variances)
    tv = total_variation(sample, np.concatenate([probe.log_ratios for probe in attempt.probes]))
    # With few unknowns, a large total variation shows in the marginals' quantiles.
    misshapen = rejected or (space.target.unknowns <= FEW_UNKNOWNS and tv > max(3 * space.tolerance, 0.1))
    if method == "gaussian" or (_gaussian_serves(space, error) and not misshapen):
        return attempt.answer(verdict.for_measurement(findings, measured, why, tv))
    if method == "auto":
        why += f" The Gaussian's measured error is {error:.2g}, against a tolerance of {space.tolerance:g}."
    draws = Draws(
        values=(attempt.fit.center[:, None] + sample.offsets).T,
        weights=sample.weights,
        effective_count=measured.moments.effective_count,
    )
    return Answer(verdict.for_measurement(findings, measured, why, None), draws, measured.method)
