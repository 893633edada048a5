"""The default answer for an uncertain operator, against exact draws and quadrature."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator

import mixlap
from mixlap.applications.reference import ct
from tests.oracles.chains import importance_tv, run_chains
from tests.oracles.dense import dense_model
from tests.oracles.quadrature import integrate
from tests.solving.test_exact_operator import rms


def relative(sd):
    return mixlap.EntrywiseUncertainty(relative_sd=sd)


def scalar(A, z, *, sd, noise_sd, precision, mean=0.0):
    prior = mixlap.GaussianPrior(precision, mean=mean)
    A = np.reshape(A, (-1, 1))
    return mixlap.Problem(A, z, noise_sd=noise_sd, prior=prior, uncertainty=mixlap.DenseUncertainty(sd))


def assert_bounds_hold(posterior, exact, slack=1e-6):
    assert np.all(np.abs(posterior.mean - exact.mean) <= posterior.mean_error + slack * exact.sd)
    assert np.all(
        (posterior.sd_lower <= exact.sd * (1 + slack)) & (exact.sd * (1 - slack) <= posterior.sd_upper)
    )


@pytest.mark.parametrize(
    "uncertainty", [relative(0.05), relative(0.15), mixlap.DenseUncertainty(0.01)], ids=["5%", "15%", "dense"]
)
def test_ct_agrees_with_exact_draws_where_the_pilot_does_not(uncertainty):
    reference = ct(32, uncertainty=uncertainty)
    problem, average = reference.problem, reference.object_mask / reference.object_mask.sum()
    run = run_chains(dense_model(problem), rounds=16)
    exact_average, average_sd = average @ run.mean, np.std((run.kept * run.sd) @ average)
    posterior = mixlap.solve(problem, functionals=average)
    assert posterior.method == "gaussian"
    errors = rms((posterior.mean - run.mean) / run.sd), rms(posterior.sd / run.sd - 1)
    average_error = abs(posterior.functionals.mean[0] - exact_average) / average_sd
    assert max(errors) <= 0.05 and average_error <= 0.1
    # The pilot is overconfident: the truth is outside its own interval.
    pilot = mixlap.solve(replace(problem, uncertainty=None)).functional(average)
    miss = abs(pilot.mean - exact_average)
    print(errors, average_error, miss / average_sd, miss / pilot.sd)
    assert miss > 2 * pilot.sd


@pytest.mark.parametrize(
    ("uncertainty", "statuses", "most"),
    [
        (relative(0.01), ["certified"], 0.03),
        (relative(0.02), ["certified"], 0.08),
        (relative(0.03), ["certified"], 0.3),
        (mixlap.DenseUncertainty(0.01), ["certified"], 0.1),
        (relative(0.05), ["certified", "locally_certified"], 0.3),
    ],
    ids=["1%", "2%", "3%", "dense", "5%"],
)
def test_the_certificate_on_ct_holds_and_is_tight(uncertainty, statuses, most):
    problem = ct(32, uncertainty=uncertainty, seed=1).problem
    posterior, model = mixlap.solve(problem), dense_model(problem)
    distance, _ = importance_tv(
        model, posterior.mean, model.fitted_precision(posterior.mean, posterior.law), draws=512
    )
    print(
        posterior.certificate.status,
        posterior.certificate.tv_bound,
        distance,
        (posterior.mean_error / posterior.sd).max(),
    )
    assert posterior.certificate.status in statuses
    assert distance <= posterior.certificate.tv_bound <= min(most, 6 * distance)


@cache
def small_ct(uncertainty):
    problem = ct(16, views=20, uncertainty=uncertainty).problem
    return problem, run_chains(dense_model(problem), rounds=48)


ERRORS = {"entrywise": relative(0.015), "dense": mixlap.DenseUncertainty(0.003)}


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("solver", ["dense", "cholmod", "cg", "amg", "matrix-free"])
def test_every_solver_proves_the_whole_posterior(kind, solver, needs_cholmod):
    problem, run = small_ct(ERRORS[kind])
    if solver == "matrix-free":
        sds = (
            mixlap.EntrywiseUncertainty(sd=0.015 * problem.operator) if kind == "entrywise" else ERRORS[kind]
        )
        problem, solver = replace(problem, operator=aslinearoperator(problem.operator), uncertainty=sds), "cg"
    posterior = mixlap.solve(problem, solver=solver, certificate="whole")
    assert posterior.certificate.status == "certified" and posterior.certificate.tv_bound < 0.2
    assert_bounds_hold(posterior, run, slack=0.002)
    pixel = posterior.functional(np.eye(256)[100])
    assert pixel.sd_lower <= run.sd[100] <= pixel.sd_upper


def test_a_local_proof_says_what_is_no_proof(monkeypatch):
    monkeypatch.setattr("mixlap.certificate.proof.tries_whole", lambda *_: False)
    certificate = mixlap.solve(small_ct(ERRORS["entrywise"])[0], solver="cg").certificate
    assert certificate.status == "locally_certified"
    assert "no proof" in certificate.explanation and "'whole'" in certificate.explanation


def test_gross_misfit_withholds_a_local_certificate(monkeypatch):
    monkeypatch.setattr("mixlap.certificate.proof.tries_whole", lambda *_: False)
    problem = ct(16, views=40, uncertainty=relative(0.002)).problem
    certificate = mixlap.solve(replace(problem, noise_sd=problem.noise_sd / 2)).certificate
    assert certificate.status == "estimated" and "does not fit the data" in certificate.explanation


@pytest.mark.parametrize("solver", ["dense", "cg"])
def test_the_exact_sampler_agrees_with_independent_chains(solver):
    problem, run = small_ct(relative(0.2))
    posterior = mixlap.solve(problem, method="exact", solver=solver, functionals=np.eye(256)[100])
    assert (posterior.method, posterior.certificate.status) == ("exact", "estimated")
    assert max(rms((posterior.mean - run.mean) / run.sd), rms(posterior.sd / run.sd - 1)) <= 0.05
    assert_bounds_hold(posterior, run, slack=0.04)
    assert abs(run.probability(*posterior.interval(0.9))[0].mean() - 0.9) < 0.015
    assert_allclose(np.ravel(posterior.interval(functionals=True)), np.array(posterior.interval())[:, 100])
    assert posterior.sample(3).shape == (3, 256)
    with pytest.raises(mixlap.InvalidProblem, match="no interval can be guaranteed"):
        posterior.interval(guaranteed=True)


@pytest.mark.parametrize("solver", ["dense", "cg"])
def test_a_gaussian_mode_that_holds_no_mass_is_replaced(solver):
    problem = scalar(1.0, 0.0, sd=0.02, noise_sd=0.01, precision=1.0, mean=60.0)
    posterior = mixlap.solve(problem, solver=solver)
    assert posterior.mean[0] > 50
    assert_bounds_hold(posterior, integrate(dense_model(problem)))


def test_two_modes_are_both_weighed():
    # The data hardly depend on the sign of x.
    problem = scalar(np.full(8, 0.02), np.tile([3.0, -2.5], 4), sd=1.0, noise_sd=0.1, precision=0.1)
    posterior, exact = mixlap.solve(problem), integrate(dense_model(problem))
    assert posterior.method == "reweighted" and "2 modes" in posterior.certificate.explanation
    assert_bounds_hold(posterior, exact)
    lower, upper = posterior.interval(0.5)
    assert lower[0] < -1.5 and upper[0] > 1.5
    doubled = posterior.functional([2.0])
    assert_allclose([doubled.sd, *doubled.interval(0.5)], [2 * posterior.sd[0], 2 * lower[0], 2 * upper[0]])


def test_a_plateau_far_from_the_mode_is_counted():
    problem = scalar(1.0, 0.0, sd=0.17, noise_sd=1.0, precision=1e-10)
    posterior, exact = mixlap.solve(problem), integrate(dense_model(problem))
    assert exact.sd[0] > 5 and posterior.certificate.status == "estimated"
    assert_bounds_hold(posterior, exact)


def test_the_gaussian_is_kept_on_request_with_its_true_error():
    problem = scalar([1.0, 1.0], [1.0, 1.5], sd=0.5, noise_sd=0.3, precision=0.1)
    exact = integrate(dense_model(problem))
    kept, default = mixlap.solve(problem, method="gaussian"), mixlap.solve(problem)
    assert (kept.method, default.method) == ("gaussian", "reweighted")
    assert abs(kept.sd[0] / exact.sd[0] - 1) > 0.1 > 2 * abs(default.sd[0] / exact.sd[0] - 1)
    assert_bounds_hold(kept, exact)
    assert_bounds_hold(default, exact)


def test_a_proved_gaussian_gives_way_to_a_tolerance_that_it_misses():
    problem = scalar(np.ones(6), np.linspace(0.8, 1.2, 6), sd=0.03, noise_sd=0.3, precision=1.0)
    assert mixlap.solve(problem).certificate.status == "certified"
    posterior, exact = mixlap.solve(problem, tolerance=3e-5), integrate(dense_model(problem))
    assert abs(posterior.sd[0] / exact.sd[0] - 1) <= 3e-5


def test_a_posterior_without_a_variance_is_unreliable():
    problem = scalar([1.0, 1.0], [1.0, 1.1], sd=0.1, noise_sd=0.1, precision=0.0)
    with pytest.raises(mixlap.Unreliable, match=r"too heavy.*proper prior"):
        mixlap.solve(problem)
    assert mixlap.solve(problem, allow_unreliable=True).mean_error[0] == np.inf


def test_a_large_flat_prior_without_a_variance_is_unreliable():
    prior = mixlap.GaussianPrior(0.0)
    problem = mixlap.Problem(
        np.eye(401), np.ones(401), noise_sd=0.01, prior=prior, uncertainty=relative(1e-4)
    )
    with pytest.raises(mixlap.Unreliable, match="too heavy"):
        mixlap.solve(problem)


def test_a_sampler_that_misses_its_tolerance_is_unreliable(monkeypatch):
    monkeypatch.setattr("mixlap.inference.measure._MOST_STORED", 20_000)
    problem = scalar([1.0, 1.0], [1.0, 1.5], sd=0.5, noise_sd=0.3, precision=0.1)
    with pytest.raises(mixlap.Unreliable, match="loosen the tolerance"):
        mixlap.solve(problem, tolerance=1e-4)


def test_the_laplace_bound_reports_its_concentration_set():
    problem = scalar(30.0, 30.0, sd=0.01, noise_sd=1.0, precision=1.0)
    found, exact = mixlap.solve(problem).certificate.concentration, integrate(dense_model(problem))
    reach = found.radius / np.sqrt(found.metric[0, 0])
    assert found.mass_outside < 0.01 and 3 < (reach - abs(found.center[0] - exact.mean[0])) / exact.sd[0] < 20
