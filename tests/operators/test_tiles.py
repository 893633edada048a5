"""Tiled products against dense ones, with tiles shrunk so that a small matrix has many."""

import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixlap.executor import running_on
from mixlap.operators import tiles
from mixlap.operators.sparse import SparseOperator


@pytest.fixture(params=["tiles for each direction", "one set of tiles"])
def small_tiles(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "one set of tiles":
            patch.setattr("mixlap.operators.sparse._FLIP_FROM_ENTRIES", 0)
            patch.setattr("mixlap.operators.sparse._FLIP_FROM_COLUMNS", 0)
        patch.setattr("mixlap.operators.sparse._TILES_FROM_ENTRIES", 0)
        patch.setattr("mixlap.operators.sparse._THREADS_FROM_WORK", 0)
        for name, value in [
            ("_PANEL_SHIFTS", (6,)),
            ("_LEAST_ROW", 1),
            ("_LEAST_SEGMENT", 1),
            ("_MOST_PADDING", 8),
            ("_BAND_ROWS", 64),
            ("_ENTRIES_IN_TASK", 100),
        ]:
            patch.setattr(tiles, name, value)
        yield


def ragged_matrix(rng, rows=150, columns=140):
    """With empty rows and columns, a few full ones, and its columns out of order."""
    densities = np.outer(*(rng.choice([0, 0.6, 3], size, p=[0.1, 0.8, 0.1]) for size in (rows, columns)))
    dense = rng.standard_normal(densities.shape) * (rng.random(densities.shape) < densities)
    matrix = sparse.csr_array(dense)
    matrix.indices[:] = rng.permutation(columns)[matrix.indices]
    matrix.has_sorted_indices = False
    return matrix


@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(*[st.sampled_from([33, 64, 65, 128, 301])] * 2),
    width=st.sampled_from([1, 3, 8, 32, 33]),
    dtype=st.sampled_from([np.float32, np.float64]),
    power=st.sampled_from([1, 2]),
)
def test_tiled_products_are_the_dense_ones(small_tiles, seed, shape, width, dtype, power):
    rng = np.random.default_rng(seed)
    matrix = ragged_matrix(rng, *shape)
    assert tiles.tiled(matrix, False) and tiles.tiled(matrix, True)
    operator, dense = SparseOperator(matrix, compiled=True), matrix.toarray() ** power
    operator = operator.squared() if power == 2 else operator
    weights = rng.standard_normal(shape[0])
    for function, expected in [
        (operator.apply, dense),
        (operator.apply_adjoint, dense.T),
        (lambda block: operator.normal(weights, block), (dense.T * weights) @ dense),
    ]:
        block = rng.standard_normal((expected.shape[1], width)).astype(dtype)
        found, exact = function(block), expected @ block
        assert found.dtype == dtype
        assert_allclose(found, exact, rtol=0, atol=100 * np.finfo(dtype).eps * np.abs(exact).max())


@pytest.mark.parametrize("scale", [1, 1e-37, 1e-42, 1e-300, 1e38, 1e300])
def test_float64_products_see_every_bit_of_the_entries(small_tiles, scale):
    matrix = scale * ragged_matrix(np.random.default_rng(0))
    operator = SparseOperator(matrix, compiled=True)
    assert_array_equal(operator.apply(np.eye(140)), matrix.toarray())
    assert_array_equal(operator.apply_adjoint(np.eye(150)), matrix.toarray().T)


@pytest.mark.parametrize("column", [0, 1, 64])
def test_an_infinity_reaches_only_the_rows_that_hold_its_column(small_tiles, column):
    matrix, vector = ragged_matrix(np.random.default_rng(0), 140, 140), np.ones(140)
    operator, vector[column] = SparseOperator(matrix, compiled=True), np.inf
    assert_allclose(operator.times(vector), matrix @ vector, atol=1e-12)
    assert_allclose(operator.adjoint_times(vector), matrix.T @ vector, atol=1e-12)


def test_threads_and_pickling_change_no_bit(small_tiles):
    rng = np.random.default_rng(0)
    operator, weights = SparseOperator(ragged_matrix(rng, 700, 300), compiled=True), rng.random(700)
    block = rng.standard_normal((300, 32), np.float32)

    def results(threads):
        fresh = pickle.loads(pickle.dumps(operator))
        with running_on(threads):
            bands = fresh.gram_bands(weights, np.array([0, 1, 5]))
            return fresh.normal(weights, block), bands, fresh.largest_in_rows(weights, transposed=True)

    for alone, shared in zip(results(1), results(5), strict=True):
        assert_array_equal(alone, shared)


def test_only_long_segments_are_tiled():
    def banded(count):
        return sparse.diags_array([1.0] * count, offsets=range(count), shape=(9000, 9000), format="csr")

    assert tiles.tiled(banded(5), False) is None
    scattered = sparse.random_array((2000, 10**6), density=1e-4, format="csr", rng=np.random.default_rng(0))
    assert tiles.tiled(scattered, False) is None
    wide = banded(60)
    assert sum(array.nbytes for array in tiles.tiled(wide, True).entries) < 10.2 * wide.nnz
