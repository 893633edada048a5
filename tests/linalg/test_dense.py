"""Dense assembly and factors against plain NumPy, on one thread and on several."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from mixlap.executor import running_on
from mixlap.linalg.dense import DenseFactor, cholesky, schatten_norm
from mixlap.operators import grams
from mixlap.operators.dense import DenseOperator

ROUTES = {
    "chosen": grams.dense_gram,
    "dense": lambda A, w: grams.dense_gram(np.asfortranarray(A.toarray()), w),
    "blas": lambda A, w: grams.mirrored(grams._lower_by_blas(A, w)),
    "kernel": lambda A, w: grams.mirrored(grams._lower_by_kernel(A, w)),
}


@pytest.mark.parametrize("route", ROUTES)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 700), st.integers(1, 200), st.sampled_from([0, 0.01, 0.3]), st.integers(1, 3))
def test_every_route_gives_the_gram_matrix(route, rows, columns, density, threads):
    rng = np.random.default_rng(rows)
    A = sparse.random_array((rows, columns), density=density, format="csr", rng=rng)
    weights = rng.standard_normal(rows) * rng.integers(0, 2, rows)
    with running_on(threads), pytest.MonkeyPatch.context() as patch:
        patch.setattr(grams, "_SLAB_ENTRIES", 1)
        found = ROUTES[route](A, weights)
    assert_allclose(found, (A.toarray().T * weights) @ A.toarray(), atol=1e-12)


@pytest.mark.parametrize("route", ROUTES)
def test_a_nan_weight_is_not_dropped(route):
    assert np.isnan(ROUTES[route](sparse.csr_array(np.ones((3, 2))), np.array([1, np.nan, -1]))).all()


def test_the_kernel_takes_unsorted_and_repeated_entries():
    A = sparse.csr_array(([1.0, 2.0, 3.0], np.int32([1, 0, 1]), np.int32([0, 3])), shape=(1, 2))
    assert_array_equal(ROUTES["kernel"](A, np.ones(1)), [[4, 8], [8, 16]])


@pytest.mark.parametrize("size", [1, 2, 100, 385, 530])
def test_a_factor_agrees_with_the_inverse(size):
    rng = np.random.default_rng(0)
    B = rng.standard_normal((size, size))
    H, S = B.T @ B + size * np.eye(size), B + B.T
    inverse, root = np.linalg.inv(H), np.linalg.inv(np.linalg.cholesky(H))
    with running_on(2):
        factor = DenseFactor(SimpleNamespace(dense=H, size=size))
        for width in (0, 1, 8, 129, 300):
            assert_allclose(factor.whiten(B[:, :width]), root @ B[:, :width], atol=1e-13)
            assert_allclose(factor.colour(B[:, :width]), root.T @ B[:, :width], atol=1e-13)
        assert_allclose(factor.inverse(), inverse, atol=1e-15)
        assert_allclose(factor.inverse_diagonal, inverse.diagonal())
        assert_allclose(factor.whitened(S), root @ S @ root.T, atol=1e-14)
        assert_allclose(factor.row_variances(DenseOperator(B)), (B @ inverse @ B.T).diagonal())
        assert_allclose(schatten_norm(S, 2), np.linalg.norm(np.linalg.eigvalsh(S), 8))


@pytest.mark.parametrize("place", [0, 127, 128, 512])
@pytest.mark.parametrize("value", [-1.0, np.nan])
def test_a_fault_in_any_tile_is_found(place, value):
    H = np.eye(513)
    H[place, place] = value
    assert cholesky(H) is None


def test_definiteness_is_decided_sharply_and_threads_change_no_bit():
    B = np.random.default_rng(0).standard_normal((600, 500))
    H = B.T @ B
    least = np.linalg.eigvalsh(H)[0] * np.eye(500)
    assert cholesky(H - (1 + 1e-9) * least) is None
    factors = []
    for threads in (1, 3):
        with threadpool_limits(1), running_on(threads):
            factors.append(np.triu(cholesky(H - (1 - 1e-9) * least)))
    assert_array_equal(*factors)
