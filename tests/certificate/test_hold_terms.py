"""What is carried from one set of weights to another, against dense matrices."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import mixlap
from mixlap.applications.reference import ct
from mixlap.certificate import proof
from mixlap.certificate.closing import carried_curvature, fresh_curvature, may_close
from mixlap.certificate.holds import Holds, atom_ceiling, dominance
from mixlap.inference.workspace import Workspace
from mixlap.model.atoms import DiagonalAtom
from tests.certificate.test_region_terms import edge_points
from tests.oracles import certificate as oracle
from tests.support.evidence import KINDS, ROWS, evidence_for

NAMES = ("rows", "directions", "norms", "tops")
ROUNDING = 1 + 1e-9


def assert_holds(hold, o, P):
    for smaller in (
        np.diag(hold.floor),
        o.H / hold.widening,
        hold.prior_share * o.Q,
        oracle.gram(o.A, hold.weights),
    ):
        assert oracle.top_ratio(smaller, P) <= ROUNDING
    exact = oracle.spreads(o, np.linalg.inv(P))
    assert all(np.all(getattr(exact, name) <= ROUNDING * getattr(hold.spreads, name)) for name in NAMES)


def drain_of(evidence, o, offsets, directions):
    anchor = evidence.anchor
    atoms = anchor.covariance.atom_form(anchor.target.prior, anchor.covariance.summed(offsets))
    dense = np.tensordot(offsets, o.C, 1) + oracle.gram(o.c, directions)
    return atoms.with_terms(anchor.directions.term(directions)), dense


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(KINDS), st.sampled_from(["dense", "cg"]), st.integers(0, 10**6))
def test_every_carried_hold_is_true(kind, solver, seed):
    evidence, o = evidence_for(kind, solver)
    holds, rng = Holds(evidence), np.random.default_rng(seed)

    def some_weights():
        return o.w * 10 ** rng.uniform(-3, 0.2) * rng.uniform(0.3, 1, ROWS)

    for weights in (0 * o.w, some_weights()):
        assert_holds(holds.prove(weights)[0], o, o.Q + oracle.gram(o.A, weights))
    weights = some_weights()
    P = o.Q + oracle.gram(o.A, weights)
    assert_holds(holds.at(weights), o, P)
    drain, dense = drain_of(evidence, o, *(10 ** rng.uniform(-1, top) * rng.random(ROWS) for top in (2.5, 4)))
    if (drained := holds.drained(weights, drain)) is not None:
        assert_holds(drained, o, P - dense)


@pytest.mark.parametrize("solver", ["dense", "cg"])
def test_holds_mix_as_the_manual_says(solver):
    evidence, o = evidence_for("entrywise", solver)
    holds, most = Holds(evidence), evidence.fit.plain_range[1]
    light, fitted = holds.prove(o.w / 10)[0], holds.fitted
    assert_allclose(fitted.floor, evidence.floor.value * evidence.fit.solver.metric / most)
    assert_allclose(fitted.spreads.tops, most * evidence.spreads.tops)
    for weights, shares in ((0.4 * o.w, (2 / 3, 1 / 3)), (0.05 * o.w, (0.5, 0)), (2 * o.w, (0, 1))):
        found = holds.at(weights * np.linspace(1, 1.2, ROWS))
        assert_allclose(found.floor, shares[0] * light.floor + shares[1] * fitted.floor)
        assert_allclose(
            1 / found.spreads.norms, shares[0] / light.spreads.norms + shares[1] / fitted.spreads.norms
        )
        assert_allclose(found.widening, most * max(o.w[0] / weights[0], 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [0.1, 0.48, 1.1])
def test_a_drain_is_paid_for_as_the_manual_says(kind, size):
    """A drain of size 1 is all that the lighter hold can bear."""
    evidence, o = evidence_for(kind)
    holds, most = Holds(evidence), evidence.fit.plain_range[1]
    light = holds.prove(o.w / 100)[0]
    sway = oracle.top_ratio(oracle.gram(o.c, holds.unit_weights), o.H)
    assert sway <= holds.sway <= holds.unit_weights @ evidence.spreads.directions
    scale = size / (holds.unit_drain / light.floor).max()
    drain, dense = drain_of(evidence, o, scale / o.s0, holds.unit_weights * 0.1 / holds.sway / most)
    found, left = holds.drained(0.6 * o.w, drain), holds.at(0.5 * o.w)
    assert_holds(found, o, o.Q + oracle.gram(o.A, 0.6 * o.w) - dense)
    ceiling = scale * holds.unit_drain / 0.9
    assert_allclose(
        holds.unit_drain, np.einsum("m,mii->i", 1 / o.s0, o.C) if kind != "smooth" else (1 / o.s0 @ o.V).sum()
    )
    kept, share = 1 - (ceiling / left.floor).max(), size / 0.9
    assert_allclose([found.prior_share, *found.floor], [0.9 * kept, *(0.9 * kept * left.floor)])
    rows = 0.5 - share / 100 if share < 1 else 0.5 * kept
    assert_allclose(found.weights, 0.9 * rows * o.w)
    least_share = max(0.5 * kept, min(rows, 1 - share))
    assert_allclose(found.widening, most / (0.9 * least_share))


def test_the_widening_of_the_prior_counts_every_row():
    evidence, o = evidence_for("entrywise")
    found = Holds(evidence).prove(0 * o.w)[0]
    assert_allclose(found.widening, evidence.fit.plain_range[1] * (1 + o.w @ found.spreads.rows))


@pytest.mark.parametrize("solver", ["dense", "cg"])
def test_the_proved_sway_is_near_the_truth(solver, monkeypatch):
    monkeypatch.setattr("mixlap.certificate.holds.WIDTH", 0)
    evidence, o = evidence_for("entrywise", solver)
    holds = Holds(evidence)
    assert (
        1
        <= holds.sway / oracle.top_ratio(oracle.gram(o.c, holds.unit_weights), o.H)
        < (2.1 if solver == "cg" else 1.001)
    )


def test_a_dominant_prior_needs_no_proof(monkeypatch):
    monkeypatch.setattr("mixlap.certificate.holds.dominance", lambda prior: prior.matrix.diagonal() / 50)
    monkeypatch.setattr(Workspace, "floor", None)
    evidence, o = evidence_for("entrywise", "cg")
    assert_allclose(Holds(evidence).prove(0 * o.w)[0].floor, np.diag(o.Q) / 50)


@pytest.mark.parametrize("solver", ["dense", "cg"])
@pytest.mark.parametrize(("ridge", "is_whole"), [(4e-15, False), (1e-10, True)])
def test_a_floor_within_rounding_of_zero_proves_nothing(solver, ridge, is_whole, monkeypatch):
    monkeypatch.setattr(proof, "laplace_distance", lambda *_: None)
    rng = np.random.default_rng(1)
    A, root = rng.standard_normal((240, 12)), rng.standard_normal((12, 11))
    singular = root @ root.T
    problem = mixlap.Problem(
        A,
        A @ rng.standard_normal(12) + rng.standard_normal(240),
        noise_sd=1.0,
        prior=mixlap.GaussianPrior(singular + ridge * np.diag(singular.diagonal())),
        uncertainty=mixlap.EntrywiseUncertainty(relative_sd=1e-3),
    )
    assert (mixlap.solve(problem, solver=solver).certificate.status == "certified") == is_whole


def test_the_ceiling_of_atoms_leaves_out_negative_ones():
    atoms = (DiagonalAtom(np.array([1.0, 4.0])), 2.0), (DiagonalAtom(np.ones(2)), -1.0)
    assert_allclose(atom_ceiling(SimpleNamespace(shift=np.array([-1.0, 3.0]), symmetric=atoms)), [2, 11])


def test_dominance_is_a_floor():
    matrix = sparse.csr_array([[3.0, -1, 1], [-1, 4, 0], [1, 0, 1.5]])
    assert_allclose(dominance(SimpleNamespace(matrix=matrix)), [1, 3, 0.5])
    assert linalg.eigvalsh(matrix.toarray() - np.diag(dominance(SimpleNamespace(matrix=matrix))))[0] >= -1e-15


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["dense", "cg"])
def test_the_carried_curvature_holds_on_the_edge_of_its_region(kind, solver):
    evidence, o = evidence_for(kind, solver, error=0.01)
    holds, limits = Holds(evidence), evidence.limits(9.0)
    holds.prove(0 * o.w)
    found = carried_curvature(evidence, holds, limits)
    assert (
        0.15 < found <= min(linalg.eigvalsh(oracle.hessian(o, x), o.H)[0] for x in edge_points(o, limits, 12))
    )
    assert carried_curvature(evidence, holds, evidence.limits(300.0)) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_fresh_curvature_holds_and_is_begun_only_if_it_may_suffice(kind):
    evidence, o = evidence_for(kind, error=0.01)
    limits = evidence.limits(9.0)
    found = fresh_curvature(evidence, limits, 0.01)
    least = min(linalg.eigvalsh(oracle.hessian(o, x), o.H)[0] for x in edge_points(o, limits, 12))
    assert least / 2 < found <= least
    assert fresh_curvature(evidence, limits, (1 + found) / 2) == 0


def solved_as_if_large(problem, monkeypatch):
    """The certificate, and how many eigenvalue proofs went into the rounds."""
    monkeypatch.setattr("mixlap.certificate.proof._CHEAP_ENTRIES", 0)
    proofs, outside = [], proof.bound_outside

    def counted(*given):
        for name in ("floor", "ratio"):
            prove = getattr(Workspace, name)
            monkeypatch.setattr(
                Workspace, name, lambda *a, _prove=prove, **k: proofs.append(1) or _prove(*a, **k)
            )
        return outside(*given)

    monkeypatch.setattr(proof, "bound_outside", counted)
    return mixlap.solve(problem, solver="cg", method="gaussian").certificate, len(proofs)


def test_a_large_problem_is_proved_whole_with_two_eigenvalue_proofs(monkeypatch):
    problem = ct(24, uncertainty=mixlap.EntrywiseUncertainty(relative_sd=0.01)).problem
    certificate, proofs = solved_as_if_large(problem, monkeypatch)
    assert certificate.status == "certified" and proofs == 2


def test_a_large_problem_with_an_improper_prior_is_not_tried(monkeypatch):
    problem = ct(24, uncertainty=mixlap.EntrywiseUncertainty(relative_sd=0.01)).problem
    problem = replace(problem, prior=mixlap.DifferencePrior((24, 24), strength=25))
    certificate, proofs = solved_as_if_large(problem, monkeypatch)
    assert certificate.status == "locally_certified" and not proofs


@pytest.mark.parametrize(("error", "expected"), [(0.005, True), (0.1, False), (0.3, False)])
def test_the_forecast_refuses_large_errors(error, expected):
    evidence, _ = evidence_for("entrywise", "cg", error=error)
    assert may_close(evidence) == expected
