from dataclasses import replace

import numpy as np
import pytest

import mixlap
from mixlap.applications.reference import ct
from mixlap.estimators.guesses import column_guesses
from mixlap.estimators.stencil import local_inverse
from mixlap.linalg.cg import ConjugateGradients
from mixlap.linalg.forms import Form
from mixlap.linalg.low_modes import CoarseSpace, LowModes
from mixlap.linalg.preconditioners import CosinePreconditioner
from mixlap.linalg.ratio import bound_floor
from mixlap.model.building import build


def solver_for(problem):
    target = build(problem).target
    return ConjugateGradients(target.precision(1 / target.noise_variance), CosinePreconditioner)


def scan(turn, noise_sd, size=24):
    beam = mixlap.ParallelBeam(
        size=size, angles=np.arange(0, turn, 2.0), bins=2 * size, bin_width=0.5, pixel_width=1
    )
    prior = mixlap.SmoothnessPrior((size, size), strength=1)
    return mixlap.Problem(beam, beam @ np.ones(size**2), noise_sd=noise_sd, prior=prior)


def precision_of(problem):
    size = problem.prior.grid[0]
    line = 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    matrix = problem.operator @ np.eye(size**2) / np.reshape(problem.noise_sd, (-1, 1))
    return (
        matrix.T @ matrix + np.kron(line, np.eye(size)) + np.kron(np.eye(size), line) + 0.01 * np.eye(size**2)
    )


def test_a_limited_angle_gets_the_low_modes_and_then_takes_far_fewer_steps(monkeypatch):
    plain = solver_for(scan(60, 0.3))
    stronger, steps = plain.for_many_solves(), []
    original = ConjugateGradients.precondition
    monkeypatch.setattr(
        ConjugateGradients, "precondition", lambda *given: steps.append(given[0]) or original(*given)
    )
    block = plain.form.draw(np.random.default_rng(0), 1)
    assert np.allclose(stronger.solve(block, 1e-6)[0], plain.solve(block, 1e-6)[0], atol=1e-3)
    assert 1.5 * steps.count(stronger) < steps.count(plain)


def test_the_low_modes_are_lent_to_lighter_weights_and_prove_their_floor():
    problem = scan(60, 0.3)
    plain = solver_for(problem)
    stronger, (operator, weights) = plain.for_many_solves(), plain.form.terms[0]
    lighter, far = (replace(plain.form, terms=((operator, weights / factor),)) for factor in (9, 100))
    assert plain.lent_to(lighter) is None and stronger.lent_to(far) is None
    lent, precision = stronger.lent_to(lighter), precision_of(replace(problem, noise_sd=0.9))
    assert lent.preconditioner is stronger.preconditioner and stronger.form is plain.form
    assert np.allclose(lent.metric, precision.diagonal())
    exact = np.linalg.eigvalsh(precision / np.sqrt(np.outer(lent.metric, lent.metric)))[0]
    assert 0.7 * exact < bound_floor(lent, np.random.default_rng(0), 1e-6).value <= exact


def test_an_easy_scan_keeps_its_preconditioner():
    solver = solver_for(scan(180, 5.0))
    stronger = solver.for_many_solves()
    assert stronger.preconditioner is solver.preconditioner and stronger.weak_directions() is None


def test_the_coarse_cells_go_where_a_narrow_detector_leaves_the_corners_unseen():
    space = solver_for(ct(104, uncertainty=None).problem).for_many_solves().preconditioner.space
    cover = np.square(space.apply(np.eye(space.shape[1]))).sum(axis=1).reshape(104, 104)
    assert cover[:6, :6].mean() > 10 * cover[46:58, 46:58].mean()


@pytest.mark.parametrize("grid", [(30,), (5, 12), (1, 20), (3, 4, 5), (2, 110)])
def test_the_low_modes_add_the_inverse_on_a_subspace(grid):
    size, rng = int(np.prod(grid)), np.random.default_rng(0)
    matrix = rng.standard_normal((9, size))
    problem = mixlap.Problem(matrix, np.zeros(9), noise_sd=1, prior=mixlap.GaussianPrior(2.0, grid=grid))
    solver, precision = solver_for(problem), matrix.T @ matrix + 2 * np.eye(size)
    space = CoarseSpace(solver.preconditioner, rng.uniform(size=size) ** 9, size // 3)
    columns = space.apply(np.eye(space.shape[1]))
    assert np.allclose(space.apply_adjoint(np.eye(size)), columns.T)
    assert np.allclose(columns.T @ (solver.metric[:, None] * columns), np.eye(space.shape[1]))
    part = LowModes(solver.form, space, np.float64)(np.eye(size)) - solver.precondition(np.eye(size))
    assert np.allclose(part @ precision @ part, part, atol=1e-6)
    assert size / 5 <= np.linalg.matrix_rank(part, 1e-6) <= size / 3


@pytest.mark.parametrize(("drift", "tolerance"), [(0, 0.05), (0.02, 0.05), (0.15, 0.05), (0.15, 1e-4)])
def test_what_the_guesses_explain_is_bracketed_closely_even_after_the_weights_move(drift, tolerance):
    problem = scan(60, 0.3, size=16)
    strong = solver_for(problem).for_many_solves()
    ((operator, weights),) = strong.form.terms
    change = np.exp(np.random.default_rng(0).uniform(-drift, drift, len(weights)))
    solver = strong.adapted(Form(strong.form.base, ((operator, weights * change),)))
    guesses, H = column_guesses(solver, tolerance), precision_of(replace(problem, noise_sd=0.3 / change**0.5))
    V = guesses.apply(np.eye(256))
    explained = 2 * V.diagonal() - np.einsum("ij,jk,ik->i", V, H, V)
    assert np.all(np.abs(explained - guesses.explained) <= guesses.doubt + 1e-12)
    assert np.all(guesses.doubt <= 0.5 * tolerance * explained)
    assert explained.mean() > 2 * local_inverse(solver.form)[1].mean()


def test_a_solver_is_adapted_only_to_nearby_weights_on_its_own_operator():
    solver = solver_for(scan(60, 0.3))
    base, ((operator, weights),) = solver.form.base, solver.form.terms
    near = solver.adapted(Form(base, ((operator, 1.3 * weights),)))
    assert near.preconditioner is solver.preconditioner and near.form is not solver.form
    # Small moves may not add up.
    assert near.adapted(Form(base, ((operator, 1.69 * weights),))) is None
    assert solver.adapted(Form(base, ((operator, 0 * weights),))) is None
    assert solver.adapted(solver_for(scan(60, 0.3)).form) is None


def test_bounds_hold_with_the_low_modes():
    problem = scan(60, 0.3)
    posterior = mixlap.solve(problem, solver="cg", tolerance=0.1)
    exact, found = np.sqrt(np.linalg.inv(precision_of(problem)).diagonal()), posterior.unknowns
    assert posterior.certificate.status is mixlap.Status.CERTIFIED
    assert np.all((found.sd_lower <= exact) & (exact <= found.sd_upper))
    assert np.sqrt(np.mean((found.sd / exact - 1) ** 2)) < 0.1
