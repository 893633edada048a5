"""The envelopes: term by term, and against the exact density."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy import log, sqrt
from numpy.testing import assert_allclose
from scipy import special

from mixlap.certificate import cut, envelope, whole
from mixlap.certificate.curvature import Tail
from mixlap.certificate.envelope import Centre, Envelope, Envelopes
from mixlap.certificate.holds import Hold, Holds
from mixlap.certificate.local import prove_locally
from mixlap.certificate.minorant import Easing, minorant
from mixlap.certificate.region import Limits, Spreads
from mixlap.inference.workspace import Workspace
from mixlap.ledger import SHARES
from tests.certificate.test_hold_terms import assert_holds
from tests.certificate.test_region_terms import edge_points
from tests.oracles import certificate as oracle
from tests.support.evidence import KINDS, evidence_for


def low_knees(evidence, *_):
    """So low that many residuals pass them, which gives every term a size."""
    spreads = evidence.spreads
    return Easing(sqrt(spreads.directions), np.abs(evidence.anchor.residuals) + 0.8 * sqrt(spreads.rows), 3.0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("eased", [False, True])
@pytest.mark.parametrize("radius", [3.0, 25.0])
def test_the_minorant_lies_below_the_potential(kind, eased, radius):
    evidence, o = evidence_for(kind)
    limits, easing = evidence.limits(radius), low_knees(evidence) if eased else None
    exact, found = oracle.minorant(o, limits, easing), minorant(evidence.anchor, limits, easing)
    points = [o.m + share * (x - o.m) for x in edge_points(o, limits, 12) for share in (1, 0.3, 0.05)]
    assert all(exact.value(x) <= oracle.potential(o, x) for x in points)
    assert oracle.potential(o, o.m) - exact.value(o.m) < (0.15 if eased else 3)
    assert_allclose(found.energy, exact.quadratic(o.m))
    assert_allclose(found.gradient(evidence.anchor), -exact.G @ exact.shift, atol=1e-9)
    assert_allclose([found.weights, found.least_weights], [1 / exact.s1, 1 / exact.s2])
    assert_allclose(found.drain(evidence.anchor).dense, exact.drain, atol=1e-12)


@pytest.mark.parametrize("strays", [0, 2])
def test_the_level_follows_the_manual(strays):
    evidence, _ = evidence_for("entrywise", solve_error=0.2)
    vars(evidence)["gaps"] = replace(evidence.gaps, strays=strays)
    probe, local = evidence.probes[0], SimpleNamespace(omega=0.3, ratio_error=0.01)
    weights = np.sort(np.exp(probe.log_ratios - (probe.gaps + 0.3 * 0.2) * 0.2 - 0.01))[::-1][strays:]
    assert_allclose(
        cut.normaliser_level(evidence, local),
        -log(1e-3 * SHARES["level"] / 2 * weights.sum() / probe.count),
    )


def test_the_cut_follows_the_manual():
    radius, tail = cut.cut(30.0, 4.0, 9.0, 100, 1e-8)
    escaped = 100 * np.exp(-(radius**2) / 2)
    assert_allclose(tail.mass, np.exp(30) * escaped)
    assert_allclose(tail.moment, tail.mass * (4 + sqrt(9 * (2 * log(2 / escaped) + 2))) ** 2)
    assert 0.5e-8 < tail.moment < 2e-8


def started(kind, solver, **keywords):
    """The evidence and its model, with the holds and envelopes after the round on the whole space."""
    evidence, o = evidence_for(kind, solver, **keywords)
    holds = Holds(evidence)
    envelopes = Envelopes(evidence, holds)
    return evidence, o, holds, envelopes, envelopes.plain(Limits.whole_space(evidence.anchor))


def leave_a_residual(solver, push):
    solver.solve = lambda block, _: (np.linalg.solve(solver.form.dense, block - push[:, None]), push[:, None])
    return solver


def volume_by_trace(evidence, o, exact, widening):
    g, most, lost = evidence.spreads, evidence.fit.plain_range[1], np.maximum(o.w - 1 / exact.s1, 0)
    trace = (
        min(lost @ g.rows, (lost / o.w).max() * evidence.leverage)
        + exact.K @ g.norms
        + exact.KY @ g.directions
    )
    return len(o.m) * log(most) + most * trace * log(widening / most) / (1 - most / widening)


def log_det(matrix):
    return np.linalg.slogdet(matrix)[1]


@pytest.mark.parametrize("solver", ["dense", "cg"])
@pytest.mark.parametrize("knows_determinant", [False, True])
def test_the_first_envelope_is_the_prior(solver, knows_determinant, monkeypatch):
    evidence, o = evidence_for("entrywise", solver)
    monkeypatch.setattr(
        evidence.anchor.target.prior, "log_determinant", log_det(o.Q) if knows_determinant else None
    )
    found = started("entrywise", solver)[-1]
    assert_holds(found.hold, o, o.Q)
    assert_allclose(o.m + found.centre.shift, o.x0)
    assert_allclose([found.centre.energy, found.centre.error], 0, atol=1e-12)
    by_hadamard = log(np.diag(o.H)).sum() - (
        log_det(o.Q) if knows_determinant else log(found.hold.floor).sum()
    )
    assert_allclose(found.volume, by_hadamard if solver == "cg" else log_det(o.H) - log_det(o.Q))


@pytest.mark.parametrize("kind", ["entrywise", "dense"])
@pytest.mark.parametrize("solver", ["dense", "cg"])
@pytest.mark.parametrize("eased", [False, True])
def test_a_fresh_envelope_follows_the_manual(kind, solver, eased, monkeypatch):
    evidence, o, holds, envelopes, _ = started(kind, solver)
    limits, g = evidence.limits(40.0), evidence.spreads
    exact = oracle.minorant(o, limits, low_knees(evidence) if eased else None)
    if kind == "dense":
        # So that each of the two bounds on the lost weight is the lesser in some case.
        vars(evidence)["_spreads_and_leverage"] = g, evidence.leverage / 9
    vars(envelopes)["_volume_of_prior"] = np.inf
    prepare, push = Workspace.prepare, np.array([0.3, -0.2, 0.1, 0.4])
    monkeypatch.setattr(
        Workspace, "prepare", lambda space, form, *_: leave_a_residual(prepare(space, form), push)
    )
    monkeypatch.setattr(Workspace, "ratio", lambda *_, **__: SimpleNamespace(value=0.3))
    monkeypatch.setattr(envelope, "fresh_easing", low_knees)
    found = envelopes.eased(limits) if eased else envelopes.plain(limits)

    kept, loose = 0.7 if eased else 1, o.Q + oracle.gram(o.A, 1 / exact.s2)
    assert_holds(found.hold, o, kept * loose)
    assert_allclose(found.hold.floor, kept * holds.proved[-1].floor)
    assert oracle.top_ratio(np.diag(found.hold.floor), kept * loose) > 0.7
    shift, tight = (
        exact.shift + np.linalg.solve(exact.G, push),
        evidence.fit.plain_range[1] * (o.w * exact.s1).max() / kept,
    )
    assert_allclose(found.centre.shift, shift)
    assert_allclose(found.centre.energy, exact.quadratic(o.m + shift))
    assert_allclose(found.centre.error, sqrt(push**2 @ (1 / found.hold.floor)))
    if eased:
        assert_allclose(found.row_variances, np.minimum(exact.s1 / kept, tight * g.rows))
    volume = log_det(o.H) - log_det(exact.G)
    assert_allclose(found.volume, volume_by_trace(evidence, o, exact, tight) if solver == "cg" else volume)
    assert kind == "dense" or volume <= found.volume


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["dense", "cg"])
@pytest.mark.parametrize("folds", [False, True])
def test_a_carried_envelope_holds_and_follows_the_manual(kind, solver, folds, monkeypatch):
    evidence, o, holds, envelopes, _ = started(kind, solver)
    limits, push = evidence.limits(12.0), np.array([0.03, -0.02, 0.01, 0.04])
    easing = replace(low_knees(evidence), allowances=0.05 * o.s0 * np.linspace(1, 2, len(o.s0)), folds=folds)
    monkeypatch.setattr(envelope, "carried_easing", lambda *_: easing)
    monkeypatch.setattr(evidence.fit.solver, "solve", None, raising=False)
    leave_a_residual(evidence.fit.solver, push)
    found, exact = envelopes.carried(limits), oracle.minorant(o, limits, easing)

    least, hold = o.Q + oracle.gram(o.A, 1 / exact.s2) - exact.drain, found.hold
    assert_holds(hold, o, least)
    drain = found.bound.folded_drain(evidence.anchor) if folds else found.bound.drain(evidence.anchor)
    if folds:
        assert_allclose(drain.dense, np.tensordot(exact.K + exact.KY * (o.c @ o.m), o.C, 1), atol=1e-12)
    tight, gradient = holds.drained(1 / exact.s1, drain), exact.G @ exact.shift
    assert np.all(oracle.spreads(o, np.linalg.inv(exact.G)).rows <= found.row_variances)
    assert_allclose(
        found.row_variances, np.minimum(tight.spreads.rows, tight.widening * evidence.spreads.rows)
    )
    assert log_det(o.H) - log_det(exact.G) <= found.volume
    assert_allclose(found.volume, volume_by_trace(evidence, o, exact, tight.widening))
    assert found.centre.shift is None and np.isclose(found.centre.energy, exact.quadratic(o.m))

    pulls, lost, offset = o.w * o.r0, (o.w - 1 / exact.s1) * o.r0, o.m - o.x0
    theta, held = lost @ pulls / (pulls @ pulls), o.Q @ offset - pulls @ o.A + o.w @ o.c - push
    rest = -gradient - theta * o.Q @ offset - (lost - theta * pulls) @ o.A - (1 - theta) * held
    parts = [
        theta**2 * offset @ o.Q @ offset / hold.prior_share,
        (lost - theta * pulls) ** 2 @ hold.spreads.gains,
        (1 - theta) ** 2 * hold.widening * held @ np.linalg.solve(o.H, held),
        rest**2 @ (1 / hold.floor),
    ]
    assert_allclose(found.centre.error, sqrt(parts).sum())
    assert sqrt(gradient @ np.linalg.solve(least, gradient)) <= found.centre.error

    # Where the fit's own bounds on the rows are the lesser, they are widened.
    sharper = replace(evidence.spreads, rows=evidence.spreads.rows / 100)
    vars(evidence)["_spreads_and_leverage"] = sharper, evidence.leverage
    assert_allclose(envelopes.carried(limits).row_variances, tight.widening * sharper.rows)


@pytest.mark.parametrize("shape", ["plain", "even", "uneven"])
def test_a_cut_follows_the_manual(shape):
    evidence, o = evidence_for("entrywise")
    limits, easing, g = (
        evidence.limits(40.0),
        None if shape == "plain" else low_knees(evidence),
        evidence.spreads,
    )
    exact, shift = (
        oracle.minorant(o, limits, easing),
        (0.2 if shape == "uneven" else 0.002) * np.array([1, -1, 1, 2]),
    )
    own = Spreads(*(bound * np.linspace(1, 5, len(bound)) for bound in vars(g).values()))
    bound, sds = minorant(evidence.anchor, limits, easing), sqrt(1.5 * g.rows)
    found = cut.shrink(
        evidence,
        limits,
        30.0,
        Envelope(bound, Hold(np.ones(4), 3.0, own), sds**2, 7.0, Centre(shift, 11.0, 0.6)),
    )

    phi, room = 1 / exact.s1 - 1 / exact.s2, exact.R - np.abs(o.r0 - o.A @ shift)
    assert shape == "plain" or (room.min() < 0) == (shape == "uneven")
    over = oracle.overshoot(room, sds)
    J = np.sum(own.gains * phi**2 * over)
    drift, information = (0.6 + sqrt(J), (0.6 + sqrt(J)) ** 2) if shape == "uneven" else (0.6, 0.36 + J)
    gap = 30 - 11 + (7 + phi @ over + information) / 2
    assert_allclose(found.gap, gap)
    radius, tail = cut.cut(
        gap, sqrt(shift @ o.H @ shift) + sqrt(3) * drift, 3.0, evidence.anchor.constraint_count, 1e-8
    )
    assert_allclose((found.tail.mass, found.tail.moment), (tail.mass, tail.moment), rtol=1e-6)
    least = {name: np.minimum(getattr(own, name), 3 * getattr(g, name)) for name in vars(g)}
    spreads = SimpleNamespace(**least | {"gains": own.gains})
    expected = map(np.minimum, oracle.limits(o, spreads, radius + drift, shift), vars(limits).values())
    for mine, theirs in zip(vars(found.limits).values(), expected, strict=True):
        assert_allclose(mine, theirs, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gap_bounds_the_minorants_integral_closely(kind, monkeypatch):
    evidence, o, _, envelopes, _ = started(kind, "dense")
    limits, easing = evidence.limits(12.0), replace(low_knees(evidence), allowances=0.05 * o.s0)
    monkeypatch.setattr(envelope, "carried_easing", lambda *_: easing)
    exact, gap = (
        oracle.minorant(o, limits, easing),
        cut.shrink(evidence, limits, 0.0, envelopes.carried(limits)).gap,
    )
    steps = np.random.default_rng(0).multivariate_normal(0 * o.m, 1.5 * np.linalg.inv(o.H), 2000)
    logs = [u @ o.H @ u / 3 - exact.value(o.m + u) for u in steps]
    integral = special.logsumexp(logs, b=1 / len(logs)) + len(o.m) / 2 * log(1.5)
    assert integral < gap < integral + 5


@pytest.mark.parametrize("closer", ["carried_curvature", "fresh_curvature"])
def test_the_whole_tail_sums_every_cut_and_the_part_beyond_the_shell(closer, monkeypatch):
    evidence, _ = evidence_for("entrywise", error=0.02)
    local, cuts, regions = prove_locally(evidence, 7.0), [], []

    def with_a_large_cut(*arguments):
        cuts.append(Tail(0.001, 0.01))
        return replace(cut.shrink(*arguments), tail=cuts[-1], is_eased=closer == "carried_curvature")

    def curvature(*given):
        regions.extend(each for each in given if isinstance(each, Limits))
        return 0.25 if len(cuts) > 1 else 0.0

    monkeypatch.setattr(whole, "shrink", with_a_large_cut)
    monkeypatch.setattr(whole, "fresh_curvature", lambda *_: 0.0)
    monkeypatch.setattr(whole, closer, curvature)
    monkeypatch.setattr(whole, "convex_tail", lambda _, alpha: Tail(alpha, 1.0))
    found = whole.bound_outside(evidence, replace(local, radius=30.0), True)
    assert_allclose((found.mass, found.moment), (0.25 + 0.001 * len(cuts), 1 + 0.01 * len(cuts)))
    assert np.all(regions[-1].offsets >= evidence.limits(30.0).offsets)
