"""The sparse factors, their orders and the planner's pick among them, against dense linear algebra."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mixlap
from benchmarks.field_problems import PRIORS, field, laplacian, posterior_precision
from mixlap.executor import running_on
from mixlap.linalg import cholmod, planner, structure
from mixlap.linalg.forms import Form
from mixlap.linalg.orders import best_structure
from mixlap.linalg.panels import Panels
from mixlap.linalg.solver import NotDefinite
from mixlap.linalg.structure import Structure
from mixlap.model.prior import PriorTerm
from mixlap.operators.sparse import SparseOperator
from mixlap.progress import Monitor


def dominant(links):
    links = sparse.csr_array(links + links.T)
    return sparse.csr_array(sparse.diags_array(abs(links).sum(axis=1) + 0.1) - links)


def random_tree(size, rng):
    parents = (rng.random(size - 1) * np.arange(1, size)).astype(int)
    return sparse.csr_array((rng.random(size - 1), (np.arange(1, size), parents)), (size, size))


@st.composite
def matrices(draw):
    """Meshes with holes, forests and expanders, shuffled, with or without a hub."""
    rng, side = np.random.default_rng(draw(st.integers(0, 9999))), draw(st.integers(1, 18))
    size, grid = side**2, laplacian(side, side)
    scattered = sparse.random_array((size, size), density=min(draw(st.floats(0, 4)) / size, 1), rng=rng)
    links = draw(st.sampled_from([grid, grid @ grid, random_tree(size, rng), scattered])).toarray()
    if draw(st.booleans()):
        links[0] = rng.random(size)
    kept = rng.permutation(size)[: max(int(size * draw(st.sampled_from([1, 0.9, 0.5]))), 1)]
    return dominant(np.triu(links, 1)[kept][:, kept])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(matrices(), st.sampled_from([1, 2, 7]), st.integers(0, 5), st.booleans())
def test_factors_solves_and_variances_are_exact_on_any_graph_in_any_order(matrix, threads, width, dissects):
    dense, rng = matrix.toarray(), np.random.default_rng(0)
    shape = Structure(matrix) if dissects else Structure(matrix, lambda _: rng.permutation(len(dense)))
    lower = np.linalg.cholesky(dense[np.ix_(shape.order, shape.order)])
    block = rng.standard_normal((len(dense), width))
    with running_on(threads), pytest.MonkeyPatch.context() as patch:
        patch.setattr(structure, "_THREADS_FROM_ENTRIES", 0)
        panels = Panels(matrix, shape)
        assert_allclose(panels.lower().toarray(), lower, atol=1e-12)
        assert_allclose(panels.forward(block), np.linalg.solve(lower, block[shape.order]), atol=1e-10)
        assert_allclose(panels.backward(block)[shape.order], np.linalg.solve(lower.T, block), atol=1e-10)
        assert_allclose(panels.inverse_diagonal(), np.linalg.inv(dense).diagonal(), rtol=1e-10)
        assert_array_equal(Panels(matrix, shape, keep=False).diagonal, panels.diagonal)
    assert panels.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    filled = np.tril(dense[np.ix_(shape.order, shape.order)] != 0)
    for column in range(len(dense)):
        below = np.flatnonzero(filled[:, column])[1:]
        filled[below, below[:1]] = True
    assert shape.entries == filled.sum()


def test_threads_change_no_digit():
    matrix, found = laplacian(150, 140), []
    for threads in (1, 4):
        with running_on(threads):
            panels = Panels(matrix, Structure(matrix))
            found.append((panels.inverse_diagonal(), panels.forward(np.ones((matrix.shape[0], 2)))[:, 0]))
    assert len(panels.structure._schedules[4].waves) > 1
    assert_array_equal(*found)


def test_an_entry_that_is_stored_on_one_side_only_does_no_harm():
    dense = laplacian(9, 9).toarray()
    dense[3, 70] = dense[60, 5] = 1e-300
    matrix = sparse.csr_array(dense)
    assert_allclose(Panels(matrix, Structure(matrix)).inverse_diagonal(), np.linalg.inv(dense).diagonal())


@pytest.mark.parametrize("shift", [-0.1, np.nan])
def test_a_matrix_that_is_not_definite_is_refused(shift):
    matrix = laplacian(20, 20)
    with pytest.raises(NotDefinite):
        Panels(matrix, Structure(matrix), np.full(400, shift))


def test_a_shuffled_grid_fills_less_than_in_the_classical_dissection():
    """George's order has 7.75 n log2(side) entries in the limit, and a band would have n side."""
    order = np.random.default_rng(0).permutation(128**2)
    assert Structure(laplacian(128, 128)[order][:, order]).entries < 3 * 128**2 * 7


@pytest.mark.parametrize("solver", ["sparse", "cholmod"])
def test_a_factor_whitens_inverts_and_is_the_same_once_sent(solver, request):
    if solver == "cholmod":
        request.getfixturevalue("needs_cholmod")
    matrix = laplacian(15, 17)
    factor = planner.Plan(solver, "").prepare(Form(PriorTerm(mixlap.GaussianPrior(matrix), 255)), Monitor())
    root, inverse = factor.colour(np.eye(255)), np.linalg.inv(matrix.toarray())
    assert_allclose(root @ root.T, inverse, atol=1e-12)
    assert_allclose(factor.whiten(np.eye(255)), root.T, atol=1e-12)
    assert_allclose(factor.inverse_diagonal, inverse.diagonal())
    assert_allclose(factor.substitution().apply(np.eye(255, 8)), inverse[:, :8], atol=1e-12)
    assert factor.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])
    assert_array_equal(pickle.loads(pickle.dumps(factor)).colour(np.eye(255)), root)


@pytest.mark.parametrize("with_cholmod", [True, False])
def test_an_irregular_graph_is_ordered_by_minimum_degree(with_cholmod, request, monkeypatch):
    if with_cholmod:
        request.getfixturevalue("needs_cholmod")
    monkeypatch.setattr(cholmod, "is_installed", lambda: with_cholmod)
    rng = np.random.default_rng(0)
    matrix = dominant(random_tree(40_000, rng) + sparse.random_array((40_000,) * 2, density=2e-6, rng=rng))
    assert best_structure(matrix).entries < 1e6 < Structure(matrix).entries / 4


@pytest.mark.parametrize(("noise_sd", "expected"), [(0.003, "sparse"), (0.1, "cg")])
def test_a_wide_blur_is_factored_where_sharp_data_would_slow_cg(noise_sd, expected):
    line = sparse.diags_array([1 / 7] * 7, offsets=range(7), shape=(194, 200))
    blur = SparseOperator(sparse.csr_array(sparse.kron(line, line, format="csr")))
    prior = PriorTerm(mixlap.SmoothnessPrior((200, 200), strength=3), 200**2)
    assert planner.choose(blur, prior, "auto", 0.05, weights=np.full(194**2, noise_sd**-2)).solver == expected


@pytest.mark.parametrize("kind", PRIORS)
def test_a_field_is_analysed_once_and_agrees_with_superlu(kind, monkeypatch):
    problem, prior, _ = field(kind, 110, seed=3)
    calls, analyse = [], Structure.__init__
    monkeypatch.setattr(Structure, "__init__", lambda *given: calls.append(1) or analyse(*given))
    posterior = mixlap.solve(problem, tolerance=0.01)
    assert posterior.solver == "sparse" and posterior.certificate.status == "certified" and len(calls) == 1
    solve, cells = sparse.linalg.factorized(posterior_precision(problem, prior).tocsc()), [0, 777, 6001]
    sds = np.sqrt([solve(np.eye(1, 110**2, cell)[0])[cell] for cell in cells])
    assert_allclose(posterior.sd[cells], sds, rtol=1e-7)
    assert np.all(posterior.sd_lower[cells] <= sds) and np.all(sds <= posterior.sd_upper[cells])
    assert_allclose(posterior.mean, solve(problem.operator.T @ problem.data) / problem.noise_sd**2, atol=1e-6)


def test_a_large_precision_is_tested_and_drawn_from():
    grid = laplacian(110, 110)
    matrix = sparse.csr_array(grid @ grid + 0.01 * sparse.eye_array(110**2))
    prior = PriorTerm(mixlap.GaussianPrior(matrix), 110**2)
    line = 2 - 2 * np.cos(np.pi * np.arange(1, 111) / 111)
    assert prior.log_determinant == pytest.approx(np.log(np.add.outer(line, line) ** 2 + 0.01).sum())
    probe = np.random.default_rng(0).standard_normal(110**2)
    assert_allclose(prior._root.times(prior._root.adjoint_times(probe)), matrix @ probe, atol=1e-8)
    with pytest.raises(mixlap.InvalidProblem, match="indefinite"):
        PriorTerm(mixlap.GaussianPrior(matrix - 0.0101 * sparse.eye_array(110**2)), 110**2)
