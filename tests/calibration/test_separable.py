"""The blur family's own operator, against SciPy's filter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import mixlap
from mixlap.calibration.kinds import curve_of
from mixlap.calibration.separable import Separable


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(4, 8), min_size=2, max_size=3), st.floats(0.2, 5), st.integers(1, 3))
def test_products_entries_and_gram_are_those_of_a_gaussian_filter(sides, width, columns):
    grid, size, rng = tuple(sides), int(np.prod(sides)), np.random.default_rng(0)
    found = curve_of(mixlap.BlurFamily(grid, width=1, width_sd=1)).operator(np.array([width]))
    units = np.eye(size).reshape(*grid, size)
    exact = ndimage.gaussian_filter(units, width, truncate=12, axes=range(len(grid))).reshape(size, size)
    block, weights = rng.standard_normal((size, columns)), rng.standard_normal(size)
    assert isinstance(found, Separable)
    assert np.allclose(found.entries(), exact, rtol=0, atol=1e-13)
    assert np.allclose(found.gram(weights), (exact.T * weights) @ exact, rtol=0, atol=1e-13)
    assert found.squared().apply(block) == pytest.approx(exact**2 @ block, abs=1e-13)
    single = found.apply_adjoint(np.asfortranarray(block, np.float32))
    assert single.dtype == np.float32 and single == pytest.approx(exact.T @ block, abs=1e-5)


def test_the_adjoint_of_unsymmetric_factors_is_their_transpose():
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((3, 3)), rng.standard_normal((4, 4))
    found, exact = Separable([first, second]), np.kron(first, second)
    assert np.allclose(found.apply(np.eye(12)), exact)
    assert np.allclose(found.apply_adjoint(np.eye(12)), exact.T)
    assert np.allclose(found.gram(np.arange(12.0)), (exact.T * np.arange(12)) @ exact)
