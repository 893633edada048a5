"""Every operator against plain dense products."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import mixlap
from mixlap.operators.composed import ColumnScaled, PlusRowScaled, RowSmoothed
from mixlap.operators.dense import DenseOperator
from mixlap.operators.functions import FunctionOperator
from mixlap.operators.sparse import SparseOperator


def random_matrix(rng, rows=23, columns=17, density=0.3):
    return sparse.random_array(
        (rows, columns), density=density, format="csr", rng=rng, data_sampler=rng.standard_normal
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    width=st.sampled_from([1, 2, 8, 9, 32, 33, 70]),
    density=st.sampled_from([0.0, 0.05, 0.5, 1.0]),
    dtype=st.sampled_from([np.float32, np.float64]),
    order=st.sampled_from("CF"),
)
def test_the_kernel_agrees_with_dense_products(seed, width, density, dtype, order):
    rng = np.random.default_rng(seed)
    matrix = random_matrix(rng, density=density)
    operator, dense = SparseOperator(matrix, compiled=True), matrix.toarray()
    for function, expected in [(operator.apply, dense), (operator.squared().apply_adjoint, dense.T**2)]:
        block = np.asarray(rng.standard_normal((expected.shape[1], width)), dtype, order)
        found = function(block)
        assert found.dtype == dtype
        assert_allclose(found, expected @ block, atol=300 * np.finfo(dtype).eps)


def test_threads_do_not_change_a_product(monkeypatch):
    rng = np.random.default_rng(0)
    operator, block = (
        SparseOperator(random_matrix(rng, 200, 90), compiled=True),
        rng.standard_normal((90, 32)),
    )
    alone = operator.apply(block)
    monkeypatch.setattr("mixlap.operators.sparse._THREADS_FROM_WORK", 1)
    monkeypatch.setattr("mixlap.operators.sparse.free_threads", lambda: 7)
    assert np.array_equal(operator.apply(block), alone)


def test_bands_and_maxima_of_a_sparse_operator():
    rng = np.random.default_rng(0)
    matrix = random_matrix(rng, density=0.1)
    operator, dense, weights = SparseOperator(matrix, compiled=True), matrix.toarray(), rng.random(23)
    gram, distances = (dense.T * weights) @ dense, np.array([0, 1, 5])
    expected = [np.pad(np.diagonal(gram, distance), (0, distance)) for distance in distances]
    assert_allclose(operator.gram_bands(weights, distances).T, expected, atol=1e-13)
    assert_allclose(
        operator.squared().largest_in_rows(weights, transposed=True), (dense.T**2 * weights).max(axis=1)
    )


def operators():
    rng = np.random.default_rng(0)
    matrix, low, mixing = random_matrix(rng), rng.standard_normal((3, 17)), random_matrix(rng, 23, 3)
    A, stored, scales, groups = matrix.toarray(), SparseOperator(matrix), rng.random(17), np.arange(23) % 2
    smoothers = [root @ root.T for root in rng.standard_normal((2, 17, 17))]
    free = FunctionOperator(mixlap.MatrixFree(A.shape, A.__matmul__, A.T.__matmul__))
    smoothed = np.array([row @ smoothers[group] for row, group in zip(A, groups, strict=True)])
    return {
        "sparse": (stored, A),
        "dense": (DenseOperator(A), A),
        "functions": (free, A),
        "scaled": (ColumnScaled(stored, scales), A * scales),
        "summed": (PlusRowScaled(stored, mixing, DenseOperator(low)), A + mixing @ low),
        "smoothed": (RowSmoothed(stored, groups, list(map(DenseOperator, smoothers))), smoothed),
        "smoothed functions": (RowSmoothed(free, groups, list(map(DenseOperator, smoothers))), smoothed),
    }


@pytest.mark.parametrize("name", operators())
def test_each_operator_is_its_matrix(name):
    operator, A = operators()[name]
    assert_allclose(operator.probe().toarray(), A, atol=1e-12)
    assert_allclose(operator.apply_adjoint(np.eye(23)), A.T, atol=1e-12)
    assert operator.apply(np.eye(17, dtype=np.float32)).dtype == np.float32
    if operator.entries() is not None or name == "summed":
        weights = np.linspace(-1, 2, 23)
        assert_allclose(operator.gram(weights), (A.T * weights) @ A, atol=1e-11)
