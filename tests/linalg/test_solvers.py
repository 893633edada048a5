"""The solvers, the planner and the eigenvalue proofs, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import mixlap
from mixlap.applications.reference import ct
from mixlap.linalg import cholmod, planner, ratio
from mixlap.linalg.forms import Form
from mixlap.model.building import build
from mixlap.model.prior import PriorTerm
from mixlap.progress import Monitor
from tests.oracles.dense import dense_model, laplacian


def precision(problem):
    target, model = build(problem).target, dense_model(problem)
    return target.precision(1 / target.noise_variance), model.weighted_precision(0, 1 / model.noise_variance)


def prepared(solver, form):
    return planner.Plan(solver, "").prepare(form, Monitor())


def observed_pixels(side, **prior):
    """A sparse Gram matrix: every third pixel of an image is seen."""
    operator = sparse.eye_array(side**2, format="csr")[::3]
    prior = mixlap.SmoothnessPrior((side, side), strength=10, **prior)
    return mixlap.Problem(operator, np.ones(operator.shape[0]), noise_sd=0.5, prior=prior)


def products(form, solver, limit):
    """How often the solver applies its preconditioner to reach this relative residual."""
    calls, precondition = [], solver.precondition
    solver.precondition = lambda block: calls.append(1) or precondition(block)
    block = form.draw(np.random.default_rng(0), 8)
    solver.solve(block, limit * solver.residual_norms(block))
    return len(calls)


@pytest.mark.parametrize("solver", ["dense", "sparse", "cholmod", "cg", "amg"])
def test_solves_reach_their_limits_with_true_residuals(solver, needs_cholmod):
    form, H = precision(ct(16, uncertainty=None).problem)
    block = np.random.default_rng(0).standard_normal((256, 5))
    # Equal and empty columns break a naive block CG.
    block[:, 3], block[:, 4] = block[:, 2], 0
    solver = prepared(solver, form)
    solution, residual = solver.solve(block, 1e-10)
    assert_allclose(residual, block - H @ solution, atol=1e-11)
    assert solver.residual_norms(residual).max() <= 1e-10


def test_iterations_move_to_float64_at_a_condition_of_1e10():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((80, 80)))[0]
    A = np.geomspace(1, 1e-5, 80)[:, None] * basis
    form, H = precision(mixlap.Problem(A, np.ones(80), noise_sd=1.0, prior=mixlap.GaussianPrior(1e-14)))
    exact = rng.standard_normal((80, 4))
    assert_allclose(prepared("cg", form).solve(H @ exact, 1e-15)[0], exact, atol=1e-3)


def test_the_cosine_preconditioner_fits_a_ray_operator():
    target = build(ct(48, uncertainty=None).problem).target
    form = target.precision(1 / target.noise_variance)
    fitted = products(form, prepared("cg", form), 1e-5)
    target.prior.grid = None
    assert fitted < 0.75 * products(form, prepared("cg", form), 1e-5)


def test_multigrid_steps_do_not_grow_with_the_grid():
    def steps(side):
        form = Form(PriorTerm(mixlap.SmoothnessPrior((side, side), strength=1, ridge=100 / side**2), side**2))
        return products(form, planner.Plan("amg", "", True).prepare(form, Monitor()), 1e-5)

    assert steps(128) <= steps(32) + 2 <= 12


@pytest.mark.parametrize(
    ("problem", "tolerance", "with_cholmod", "expected"),
    [
        (ct(24).problem, 0.05, True, "dense"),
        (ct(64).problem, 0.05, True, "cg"),
        (ct(64).problem, 1e-4, True, "dense"),
        (observed_pixels(100), 0.05, True, "sparse"),
        (observed_pixels(100), 0.05, False, "sparse"),
    ],
)
def test_the_planner_picks_by_size_sparsity_and_fill(
    problem, tolerance, with_cholmod, expected, needs_cholmod, monkeypatch
):
    monkeypatch.setattr(cholmod, "is_installed", lambda: with_cholmod)
    target = build(problem).target
    assert planner.choose(target.operator, target.prior, "auto", tolerance).solver == expected


def test_solvers_that_cannot_work_are_refused_at_once(monkeypatch):
    with pytest.raises(mixlap.TooLarge, match="dense solver takes at most"):
        mixlap.solve(observed_pixels(200), solver="dense")
    monkeypatch.setattr(cholmod, "is_installed", lambda: False)
    with pytest.raises(mixlap.SolverUnavailable, match="not installed"):
        mixlap.solve(observed_pixels(8), solver="cholmod")


@pytest.mark.parametrize("solver", ["dense", "cholmod", "cg", "amg"])
@pytest.mark.parametrize("side", [8, 20])
def test_the_floor_holds_and_is_tight(solver, side, needs_cholmod):
    form, H = precision(ct(side, views=side // 2, uncertainty=None).problem)
    exact = linalg.eigvalsh(H, np.diag(np.diag(H)))[0]
    assert (
        0.7 * exact
        <= ratio.bound_floor(prepared(solver, form), np.random.default_rng(0), 1e-6).value
        <= exact
    )


def test_a_false_inequality_is_proved_no_more_often_than_stated():
    """One barely negative eigenvalue among many positive ones is the hardest case."""
    base = PriorTerm(mixlap.GaussianPrior(1.0), 50)
    solver = prepared("cg", Form(base))
    false = Form(base, shift=np.append(np.linspace(0.5, 1, 49), -1e-9), base_weight=0.0)
    rng = np.random.default_rng(0)
    assert sum(ratio._prove_definite(false, solver, rng, 0.1)[0] for _ in range(300)) <= 30
    assert ratio._prove_definite(Form(base, shift=np.linspace(-0.999, 1, 50)), solver, rng, 1e-9)[0]


SECOND_DIFFERENCES = np.diff(np.eye(12), 2, axis=0)


@pytest.mark.parametrize(
    ("prior", "Q", "grid"),
    [
        (
            mixlap.SmoothnessPrior((2, 3, 2), strength=3, ridge=0.5),
            3 * (laplacian((2, 3, 2)) + np.eye(12) / 2),
            (2, 3, 2),
        ),
        (mixlap.GaussianPrior(laplacian((3, 4))), laplacian((3, 4)), (3, 4)),
        (mixlap.GaussianPrior(np.abs(laplacian((12,)))), np.abs(laplacian((12,))), (12,)),
        (
            mixlap.GaussianPrior(SECOND_DIFFERENCES.T @ SECOND_DIFFERENCES),
            SECOND_DIFFERENCES.T @ SECOND_DIFFERENCES,
            None,
        ),
        (mixlap.GaussianPrior(np.arange(12.0)), np.diag(np.arange(12.0)), None),
    ],
    ids=["grid", "stencil", "positive couplings", "singular and not dominant", "diagonal"],
)
def test_a_priors_draws_have_its_precision_as_their_covariance(prior, Q, grid):
    term = PriorTerm(prior, 12)
    root = term._root.entries().toarray()
    assert_allclose(term.matrix.toarray(), Q)
    assert_allclose(root @ root.T, Q, atol=1e-10)
    assert grid is None or term.grid == grid
