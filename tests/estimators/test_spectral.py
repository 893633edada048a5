"""A matrix's log determinant and the trace of its inverse, against known spectra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mixlap
from benchmarks.field_problems import laplacian
from benchmarks.logdet_problems import matrix_and_truths
from mixlap.estimators import lanczos, lanczos_kernel, spectral
from mixlap.executor import running_on


@pytest.fixture
def no_factors(monkeypatch):
    monkeypatch.setattr(spectral, "DENSE_SIZE", 0)
    monkeypatch.setattr(spectral.SpectralSum, "afford", lambda *_: None)


def covers(found, truth):
    return found.lower <= truth <= found.upper


def expander(size, ridge):
    """A graph's Laplacian, whose least eigenvalue is the ridge and lies far below the others."""
    links = sparse.random_array((size, size), density=10 / size, rng=0) + sparse.eye_array(size, k=1)
    links = links + links.T
    return sparse.csr_array(sparse.diags_array(links.sum(axis=1) + ridge) - links)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.floats(0, 8), st.floats(-20, 20), st.booleans())
def test_a_small_matrix_is_exact_in_any_units(size, decades, unit, is_sparse):
    rng = np.random.default_rng(size)
    spectrum, basis = 10 ** (unit - decades * rng.random(size)), np.linalg.qr(rng.random((size, size)))[0]
    matrix = (sparse.coo_array if is_sparse else np.array)(basis * spectrum @ basis.T)
    determinant, trace = mixlap.log_determinant(matrix), mixlap.trace_of_inverse(matrix)
    assert covers(determinant, np.log(spectrum).sum()) and determinant.upper - determinant.lower < 1e-3
    assert covers(trace, (1 / spectrum).sum()) and trace.upper < 1.001 * trace.lower
    assert determinant.grounds == trace.grounds == "proved"


@pytest.mark.parametrize("power", [1, 2])
def test_a_grid_is_factored_because_that_costs_less_than_probes(power):
    line = 2 - 2 * np.cos(np.pi * np.arange(1, 61) / 61)
    spectrum = (np.add.outer(line, line) + 0.01) ** power
    matrix = sparse.linalg.matrix_power(laplacian(60, 60) + 0.01 * sparse.eye_array(3600), power)
    determinant, trace = mixlap.log_determinant(matrix), mixlap.trace_of_inverse(matrix)
    assert covers(determinant, np.log(spectrum).sum()) and determinant.upper - determinant.lower < 1e-5
    assert covers(trace, (1 / spectrum).sum()) and trace.upper < 1.00001 * trace.lower


def test_a_network_is_probed_and_threads_do_not_change_the_answer():
    matrix, (_, truth) = matrix_and_truths("network", 10_000, np.random.default_rng(0))
    found = []
    for threads in (1, 3):
        with running_on(threads):
            found.append(mixlap.trace_of_inverse(matrix, relative_accuracy=0.006, confidence=0.999))
    assert found[0] == found[1] and found[0].grounds == "estimated" and covers(found[0], truth)


@pytest.mark.parametrize("kind", ["volume", "network"])
def test_intervals_cover_as_stated_and_are_no_wider_than_needed(kind, no_factors):
    matrix, truths = matrix_and_truths(kind, 200, np.random.default_rng(1))
    calls = (
        (mixlap.log_determinant, {"accuracy": 1.0}),
        (mixlap.trace_of_inverse, {"relative_accuracy": 0.05}),
    )
    for (function, keywords), truth in zip(calls, truths, strict=True):
        found = [function(matrix, seed=seed, **keywords) for seed in range(40)]
        assert sum(covers(each, truth) for each in found) >= 36
        actual = np.sqrt(np.mean([(each.value - truth) ** 2 for each in found]))
        assert np.mean([each.upper - each.lower for each in found]) / 2 < 4 * actual


@pytest.mark.parametrize("bend", [0, 1], ids=["dominant", "not dominant"])
def test_one_tiny_eigenvalue_is_not_missed(bend, no_factors):
    row = bend * np.pad([1.0, -2, 1], (0, 597))
    matrix = expander(600, 1e-7) + sparse.csr_array(np.outer(row, row))
    found = mixlap.trace_of_inverse(matrix, relative_accuracy=0.3, confidence=0.999)
    assert covers(found, np.linalg.inv(matrix.toarray()).trace()) and found.lower > 5e6


def test_a_diagonal_matrix_needs_no_luck():
    values = np.geomspace(1e-9, 1e9, 5000)
    assert mixlap.trace_of_inverse(sparse.diags_array(values)).value == pytest.approx((1 / values).sum())
    assert mixlap.log_determinant(sparse.diags_array(values)).value == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("rows", [1, 64, 150])
def test_the_kernel_does_what_numpy_does(rows):
    rng = np.random.default_rng(0)
    (out, other), (scales, multiples) = rng.random((2, rows, 8), np.float32), rng.random((2, 8))
    twin = out.copy()
    found = lanczos_kernel.subtract(out, scales, other, multiples, out)
    np.testing.assert_allclose(found, lanczos._subtract(twin, scales, other, multiples, twin), atol=1e-5)
    np.testing.assert_allclose(out, twin, atol=1e-6)


@pytest.mark.parametrize("function", [mixlap.log_determinant, mixlap.trace_of_inverse])
@pytest.mark.parametrize(
    ("matrix", "keywords", "message"),
    [
        (np.ones((2, 3)), {}, "square"),
        (np.ones(3), {}, "shape"),
        ([[1, 2], [0, 1]], {}, "not symmetric"),
        ([[1, 2], [2, 1]], {}, "not positive definite"),
        (np.zeros((2, 2)), {}, "not positive definite"),
        (expander(1500, -1.0), {}, "not positive definite"),
        (expander(50, 0.0), {}, "not positive definite"),
        ([[np.nan]], {}, "NaN"),
        (np.eye(2), {"confidence": 1}, "between 0 and 1"),
        (np.eye(2), {"seed": -1}, "whole number"),
    ],
)
def test_bad_input_is_refused(function, matrix, keywords, message):
    with pytest.raises(mixlap.InvalidProblem, match=message):
        function(matrix, **keywords)
