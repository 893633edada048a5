"""Errors in the entries of an operator that has no matrix."""

from dataclasses import replace

import numpy as np
import pytest

import mixlap
from mixlap.applications import reference
from mixlap.model.building import build
from mixlap.operators import formula
from mixlap_client import Client

RELATIVE = mixlap.EntrywiseUncertainty(relative_sd=0.02)


def stored_and_not(problem):
    return [replace(problem, operator=replace(problem.operator, stored=stored)) for stored in (True, False)]


def small_blur(n=12):
    return stored_and_not(reference.deblurring(n, width=0.8, noise_sd=0.02).problem)


@pytest.mark.parametrize("problem", [reference.ct(16, declared=True).problem, small_blur(16)[0]])
@pytest.mark.parametrize("solver", ["cg", "auto"])
def test_a_relative_error_is_certified_as_with_the_matrix(problem, solver):
    stored, free = stored_and_not(problem)
    assert build(free, solver).target.operator.entries() is None
    expected, found = (mixlap.solve(own, solver=solver) for own in (stored, free))
    assert found.certificate.status in ("certified", "locally_certified")
    assert found.certificate.tv_bound < 1.5 * expected.certificate.tv_bound
    assert np.abs((found.mean - expected.mean) / expected.sd).max() < 0.05
    assert np.sqrt(np.mean((found.sd / expected.sd - 1) ** 2)) < 0.05


def test_a_server_learns_a_relative_error_without_a_matrix(server_address):
    problem = reference.deblurring(12, uncertainty=mixlap.EntrywiseUncertainty(relative_sd=0.1)).problem
    stored, free = stored_and_not(replace(problem, uncertainty=mixlap.EntrywiseUncertainty()))
    with Client(server_address) as client:
        expected, found = mixlap.solve(stored), client.solve(free)
    assert not found.problem.operator.has_entries
    assert np.abs((found.mean - expected.mean) / expected.sd).max() < 0.05


def test_the_covariance_is_that_of_the_matrix():
    stored, free = (build(problem).target.covariance for problem in small_blur())
    values = np.random.default_rng(0).exponential(size=144)
    for name in ("largest_in_columns", "top_bounds", "trace_bounds", "summed"):
        assert np.allclose(getattr(free, name)(values), getattr(stored, name)(values), rtol=1e-12, atol=0)
    assert np.allclose(free.row_variances(13), stored.row_variances(13), rtol=1e-12, atol=0)
    assert free.uncertain_entries == stored.uncertain_entries
    draws = [own.row_errors(slice(3, 9), np.random.default_rng(0)).toarray() for own in (free, stored)]
    assert np.allclose(*draws)


def test_a_matrix_is_built_on_demand_up_to_a_limit(monkeypatch):
    stored, free = (replace(own, uncertainty=mixlap.EntrywiseUncertainty(sd=0.001)) for own in small_blur())
    summed = replace(free, operator=mixlap.WeightedSum([free.operator, np.zeros((144, 144))]))
    expected = mixlap.solve(stored).mean
    for problem in (free, summed):
        assert np.allclose(mixlap.solve(problem).mean, expected)
    monkeypatch.setattr(formula, "MOST_ON_DEMAND", 100)
    with pytest.raises(mixlap.TooLarge, match="as a matrix"):
        mixlap.solve(free)


def test_the_mixture_draws_an_operator_that_has_no_matrix():
    stored, free = small_blur(6)
    expected, found = mixlap.solve(stored), mixlap.solve(free, method="mixture", solver="cg", tolerance=0.2)
    assert np.abs((found.mean - expected.mean) / expected.sd).max() < 0.2


def test_functions_in_a_sum_have_no_entries():
    problem, identity = small_blur()[1], mixlap.MatrixFree((144, 144), np.copy, np.copy)
    with pytest.raises(mixlap.InvalidProblem, match="no entries"):
        mixlap.solve(replace(problem, operator=mixlap.WeightedSum([problem.operator, identity])))


def test_the_declared_reference_has_the_data_of_the_stored_one(monkeypatch):
    monkeypatch.setattr("mixlap.spec.declared.STORED_UP_TO", 0)
    free = reference.ct(24, declared=True).problem
    assert not free.operator.has_entries
    assert np.allclose(free.data, reference.ct(24).problem.data, rtol=0, atol=1e-11)
