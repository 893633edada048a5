"""With an exact operator the posterior is a Gaussian that dense algebra gives."""

from dataclasses import replace

import numpy as np
import pylops
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator

import mixlap
from mixlap.applications.reference import ct
from mixlap.computing import workspace
from mixlap.inference import fit
from mixlap.operators import sparse as sparse_operator
from mixlap.progress import Monitor
from tests.oracles.dense import exact_gaussian

PROBLEM = ct(24, views=14, uncertainty=None).problem
MEAN, COVARIANCE = exact_gaussian(PROBLEM)
SD = np.sqrt(np.diag(COVARIANCE))
WEIGHTS = np.vstack([np.full(576, 1 / 576), np.eye(576)[3] - np.eye(576)[4]])
OPERATORS = {
    "sparse": sparse.coo_matrix,
    "dense": lambda A: A.toarray(),
    "scipy": aslinearoperator,
    "pylops": pylops.MatrixMult,
    "functions": lambda A: mixlap.MatrixFree(A.shape, A.__matmul__, A.T.__matmul__),
}


def assert_bounds_hold(marginals, mean, sd):
    assert np.all(np.abs(marginals.mean - mean) <= marginals.mean_error + 1e-10 * sd)
    assert np.all((marginals.sd_lower <= sd * (1 + 1e-10)) & (sd * (1 - 1e-10) <= marginals.sd_upper))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("kind", OPERATORS)
@pytest.mark.parametrize("solver", ["dense", "cholmod", "cg", "amg"])
def test_every_solver_agrees_with_the_oracle_on_every_kind_of_operator(kind, solver, needs_cholmod):
    problem = replace(PROBLEM, operator=OPERATORS[kind](PROBLEM.operator))
    posterior = mixlap.solve(problem, solver=solver, functionals=WEIGHTS)
    assert (posterior.solver, posterior.certificate.status) == (solver, "certified")
    assert_bounds_hold(posterior, MEAN, SD)
    assert_bounds_hold(
        posterior.functionals, WEIGHTS @ MEAN, np.sqrt(np.diag(WEIGHTS @ COVARIANCE @ WEIGHTS.T))
    )
    assert max(rms((posterior.mean - MEAN) / SD), rms(posterior.sd / SD - 1)) <= 0.05
    widths = (
        posterior.mean_error / posterior.sd,
        posterior.sd_upper / posterior.sd - 1,
        1 - posterior.sd_lower / posterior.sd,
    )
    assert np.max(widths) <= 6 * 0.05


def test_local_solves_need_fewer_draws_and_keep_the_bounds(monkeypatch):
    from mixlap.estimators.variances import SampledVariances

    counts, result = [], SampledVariances.result
    monkeypatch.setattr(SampledVariances, "result", lambda self: counts.append(self.count) or result(self))
    mixlap.solve(PROBLEM, solver="cg", tolerance=0.06)
    monkeypatch.setattr(sparse_operator, "KERNEL_FROM_ENTRIES", 0)
    posterior = mixlap.solve(PROBLEM, solver="cg", tolerance=0.06)
    assert counts[1] < counts[0]
    assert_bounds_hold(posterior, MEAN, SD)


@pytest.mark.parametrize("tolerance", [0.2, 1e-3, 1e-7])
def test_work_stops_at_the_tolerance(tolerance):
    posterior = mixlap.solve(PROBLEM, solver="cg", tolerance=tolerance)
    assert max(rms((posterior.mean - MEAN) / SD), rms(posterior.sd / SD - 1)) <= tolerance
    assert (posterior.sd_upper / posterior.sd).max() <= 1 + 6 * tolerance
    assert_bounds_hold(posterior, MEAN, SD)


def test_the_seed_fixes_the_answer_whatever_the_threads(monkeypatch):
    first = mixlap.solve(PROBLEM, solver="cg", seed=5)
    for module in ("executor", "inference.marginals"):
        monkeypatch.setattr(f"mixlap.{module}.thread_count", lambda: 1)
    again, other = (mixlap.solve(PROBLEM, solver="cg", seed=seed) for seed in (5, 6))
    assert np.array_equal(first.sd, again.sd) and np.array_equal(first.mean, again.mean)
    assert not np.array_equal(first.sd, other.sd)


@pytest.mark.parametrize("solver", ["dense", "cholmod", "cg"])
def test_later_functionals_draws_and_intervals(solver, needs_cholmod):
    posterior = mixlap.solve(PROBLEM, solver=solver)
    average, mean, sd = (
        posterior.functional(WEIGHTS[0].reshape(24, 24)),
        MEAN.mean(),
        np.sqrt(COVARIANCE.mean()),
    )
    assert np.shape(average.mean) == ()
    assert_bounds_hold(average, mean, sd)
    assert_allclose(average.interval(0.9), stats.norm.interval(0.9, mean, sd), atol=0.01 * sd)
    assert posterior.functional(sparse.csr_array(WEIGHTS)).sd.shape == (2,)
    lower, upper = posterior.interval(0.9, guaranteed=True)
    assert np.all(stats.norm.cdf(upper, MEAN, SD) - stats.norm.cdf(lower, MEAN, SD) >= 0.9 - 1e-9)
    draws = posterior.sample(70)
    white = np.linalg.solve(np.linalg.cholesky(COVARIANCE), (draws - MEAN).T)
    assert draws.shape == (70, 576) and stats.kstest(white.ravel(), "norm").pvalue > 1e-3
    assert np.array_equal(posterior.sample(70), draws) and not np.array_equal(
        posterior.sample(70, seed=1), draws
    )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(x=st.integers(-25, 25), z=st.integers(-25, 25), solver=st.sampled_from(["dense", "cg"]))
def test_units_change_no_answer(x, z, solver):
    base = ct(8, uncertainty=None).problem
    x, z = 10.0**x, 10.0**z
    prior = mixlap.SmoothnessPrior((8, 8), strength=25 / x**2)
    scaled = mixlap.Problem(base.operator * (z / x), z * base.data, noise_sd=z * base.noise_sd, prior=prior)
    mean, covariance = exact_gaussian(base)
    posterior = mixlap.solve(scaled, solver=solver, tolerance=1e-3)
    assert_bounds_hold(posterior, x * mean, x * np.sqrt(np.diag(covariance)))


def test_progress_rises_to_one_and_can_cancel():
    seen = []
    mixlap.solve(PROBLEM, solver="cg", progress=seen.append)
    fractions = [report.fraction for report in seen]
    assert fractions == sorted(fractions) and fractions[-1] == 1 and len(set(fractions)) > 4

    def stop(report):
        if report.fraction > 0.3:
            raise mixlap.Cancelled("stop")

    with pytest.raises(mixlap.Cancelled):
        mixlap.solve(PROBLEM, solver="cg", progress=stop)


def test_misfit_is_calibrated_and_names_outliers():
    rng = np.random.default_rng(0)
    A, prior = rng.standard_normal((60, 20)), mixlap.GaussianPrior(1.0)

    def misfit(bump=0.0):
        data = A @ rng.standard_normal(20) + rng.standard_normal(60) + bump * np.eye(60)[7]
        return mixlap.solve(mixlap.Problem(A, data, noise_sd=1, prior=prior)).certificate.misfit

    clean = [misfit() for _ in range(40)]
    assert abs(np.mean([one.chi_square for one in clean]) - 60) < 5
    assert 0.35 < np.mean([one.p_value for one in clean]) < 0.65
    assert sum(len(one.outliers) for one in clean) <= 1
    assert misfit(bump=12).outliers[0] == 7


@pytest.mark.parametrize("solver", ["dense", "cholmod", "cg", "amg"])
def test_bounds_allow_for_rounding_in_long_sums_and_weak_directions(solver, needs_cholmod):
    rows, row = 100_000, np.array([0.3, 0.7, 0, 0, 0, 0, 0])
    operator = sparse.csr_array(np.tile(row, (rows, 1)))
    problem = mixlap.Problem(operator, np.zeros(rows), noise_sd=1, prior=mixlap.GaussianPrior(1e-8 * rows))
    variances = (1 - row**2 / (row @ row + 1e-8)) / (1e-8 * rows)
    assert_bounds_hold(mixlap.solve(problem, solver=solver), 0, np.sqrt(variances))


def test_a_limited_angle_is_solved_on_its_low_modes_and_its_bounds_hold():
    scan = mixlap.ParallelBeam(size=30, angles=np.arange(0, 60, 2), bins=44)
    A = scan @ np.eye(900)
    prior = mixlap.SmoothnessPrior((30, 30), strength=1)
    problem = mixlap.Problem(sparse.csr_array(A), A @ np.ones(900), noise_sd=0.01, prior=prior)
    space = workspace(problem, mixlap.Options(solver="cg"), Monitor())
    assert fit.exact_gaussian(space).solver.weak_directions() is not None
    posterior = mixlap.solve(problem, solver="cg", tolerance=0.1)
    mean, covariance = exact_gaussian(problem)
    sd = np.sqrt(np.diag(covariance))
    assert posterior.certificate.budget[1].sd_error > 0
    assert np.all(np.abs(posterior.mean - mean) <= posterior.mean_error)
    assert np.all((posterior.sd_lower <= sd) & (sd <= posterior.sd_upper))
    assert rms(posterior.sd / sd - 1) <= 0.1


def test_the_means_bound_allows_for_rounding_in_a_stiff_prior():
    """Data on a straight line, which a prior on second differences leaves exactly where it is."""
    line, rows = 1000 + np.arange(60) / 4, [3, 30, 50]
    prior = mixlap.DifferencePrior((60,), order=2, strength=1e3 / 3)
    posterior = mixlap.solve(mixlap.Problem(np.eye(60)[rows], line[rows], noise_sd=1, prior=prior))
    assert np.all(np.abs(posterior.mean - line) <= posterior.mean_error)
    assert np.all(posterior.mean_error <= 1e-6 * posterior.sd)
