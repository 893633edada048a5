"""Long tables are worked through in slabs, which must not show in the answer."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import mixlap
from mixlap.regression import likelihoods
from mixlap.regression.design import upper_factor
from tests.support.regressions import simulated


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([9, 4096, 4097, 8195, 13_000]), st.integers(1, 7))
def test_the_triangle_is_the_cholesky_factor_of_the_gram_matrix(rows, columns):
    tall = np.random.default_rng(rows).standard_normal((rows, columns)) * 100.0 ** np.arange(columns)
    np.testing.assert_allclose(upper_factor(tall), np.linalg.cholesky(tall.T @ tall).T, rtol=1e-8)


def test_the_size_of_a_piece_changes_no_fit(monkeypatch):
    table = simulated(0, 1300, noisy=2, unequal=True)
    whole = mixlap.solve(table)
    monkeypatch.setattr(likelihoods, "_PIECE", 1)
    np.testing.assert_allclose(mixlap.solve(table).mean, whole.mean, rtol=1e-6)
