"""Learned scales against the dense marginal likelihood, and what is said about them."""

import json
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mixlap
from benchmarks import learning_cases as cases
from mixlap.learning import rivals
from mixlap.learning.ascent import ascend
from mixlap.learning.model import Model
from mixlap.learning.start import start_of
from mixlap.progress import Monitor
from mixlap.spec.scales import left_out
from mixlap_client import Client
from tests.oracles import marginal

RNG = np.random.default_rng(1)
A, X, NOISE = RNG.standard_normal((60, 20)), RNG.standard_normal(20), RNG.standard_normal(60)
DATA = A @ X + 0.3 * NOISE


def values(posterior):
    return {name: found.value for name, found in posterior.learned.values.items()}


def dense_evidence(drawn, scales):
    """For the cases of the benchmark, from covariances."""
    prior, operator = drawn.problem.prior, sparse.csr_array(drawn.problem.operator).toarray()
    if isinstance(prior, mixlap.MaternPrior):
        centres = marginal.cell_centres(prior.grid, prior.spacing)
        covariance = scales["prior_sd"] ** 2 * marginal.correlations(centres, scales["prior_length"], 1.5)
    else:
        side = prior.grid[0]
        line = 2.005 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1)
        precision = np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)
        covariance = np.linalg.inv(scales["prior_strength"] * precision)
    noise = scales["noise_sd"] ** 2 * np.eye(len(operator))
    return marginal.log_evidence(operator, drawn.problem.data, noise, 0, covariance)


def slope_and_curvature(function, scales):
    """By the logs of the scales, from central differences."""
    steps = 0.02 * np.eye(len(scales))

    def at(step):
        return function(
            {name: value * np.exp(by) for (name, value), by in zip(scales.items(), step, strict=True)}
        )

    slope = np.array([at(step) - at(-step) for step in steps]) / 0.04
    return slope, -np.array(
        [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]
    ) / 0.0016


@pytest.mark.parametrize("solver", ["dense", "cholmod", "cg", "amg"])
@pytest.mark.parametrize("case", ["ct", "field"])
def test_values_and_intervals_are_those_of_the_dense_likelihood(case, solver, request):
    if solver == "cholmod":
        request.getfixturevalue("needs_cholmod")
    drawn = (
        cases.ct(np.random.default_rng(3), 12, views=30)
        if case == "ct"
        else cases.field(np.random.default_rng(3), 16)
    )
    learned = mixlap.solve(drawn.problem, solver=solver).learned
    scales = {name: found.value for name, found in learned.values.items()}
    slope, curvature = slope_and_curvature(lambda scales: dense_evidence(drawn, scales), scales)
    sds = np.sqrt(np.linalg.inv(curvature).diagonal())
    # The scales' own prior weighs as one datum, and probes add a fraction of an sd.
    assert np.all(
        np.abs(np.linalg.solve(curvature, slope)) <= (0.6 if solver in ("dense", "cholmod") else 1) * sds
    )
    reaches = [np.log(found.upper / found.lower) / 2 for found in learned.values.values()]
    assert reaches == pytest.approx(1.96 * sds, rel=0.3)
    assert abs(learned.log_evidence - dense_evidence(drawn, scales)) <= 1.5 * learned.evidence_error + 0.03


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(2, 45), st.integers(1, 70), st.sampled_from([{}, {"length": (2, 3)}, {"sd": 1.5}]))
def test_with_fewer_data_than_cells_a_field_keeps_its_evidence(rows, seen, stated):
    """Some cells are unseen and one row repeats another, so the operator's rank falls short either way."""
    rng, centres = np.random.default_rng([rows, seen]), marginal.cell_centres((7, 10), 1.0)
    operator = rng.standard_normal((rows, 70)) * (rng.permutation(70) < seen)
    operator[0] = operator[-1]
    data = operator @ (3 + np.sin(centres.sum(axis=1) / 2)) + 0.3 * rng.standard_normal(rows)
    found = mixlap.solve(mixlap.Problem(operator, data, prior=mixlap.MaternPrior((7, 10), mean=3, **stated)))
    prior, noise = found.problem.prior, values(found)["noise_sd"] ** 2 * np.eye(rows)
    covariance = prior.sd**2 * marginal.correlations(centres, np.asarray(prior.length), 1.5)
    exact = marginal.log_evidence(operator, data - 3 * operator.sum(axis=1), noise, 0, covariance)
    # The evidence is carried over the search's last, short step by a parabola.
    assert found.learned.log_evidence == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize("given_too", [{}, {"noise_sd": 0.2}, {"prior": mixlap.GaussianPrior(3.0)}])
def test_with_a_factor_the_likelihoods_slope_is_that_of_the_scales_prior(given_too):
    found = mixlap.solve(mixlap.Problem(A, DATA, **given_too))

    def evidence(scales):
        scales = {"noise_sd": 0.2, "prior_strength": 3.0} | scales
        return marginal.log_evidence(
            A, DATA, scales["noise_sd"] ** 2 * np.eye(60), 0, np.eye(20) / scales["prior_strength"]
        )

    slope, _ = slope_and_curvature(evidence, values(found))
    # A prior that is flat in an sd has the slope 1 by its log, and -1/2 by that of a strength.
    assert slope == pytest.approx([-1 if name == "noise_sd" else 0.5 for name in values(found)], abs=0.15)


def test_intervals_cover_on_problems_drawn_from_the_model():
    unknowns, scales = [], []
    for seed in range(100):
        drawn = cases.ct(np.random.default_rng(seed), 10, views=20)
        found = mixlap.solve(drawn.problem)
        lower, upper = found.interval(0.95)
        unknowns.append((lower <= drawn.truth) & (drawn.truth <= upper))
        scales += [one.lower <= drawn.scales[name] <= one.upper for name, one in found.learned.values.items()]
    assert 0.93 <= np.mean(unknowns) <= 0.97
    assert 0.90 <= np.mean(scales) <= 0.99


KINDS = {
    "ridge": lambda a: {},
    "smoothness": lambda a: {"prior": mixlap.SmoothnessPrior((20,))},
    "difference": lambda a: {"prior": mixlap.DifferencePrior((4, 5), order=2)},
    "matern": lambda a: {"prior": mixlap.MaternPrior((4, 5))},
    "truncation": lambda a: {"prior": mixlap.BasisPrior(np.tri(20), terms=15)},
    "correlated": lambda a: {"noise_covariance": 1 + np.eye(60), "learn_noise_scale": True},
    "missing": lambda a: {"missing": np.arange(60) % 9 == 0},
    "dense": lambda a: {"uncertainty": mixlap.DenseUncertainty()},
    "entrywise": lambda a: {"uncertainty": mixlap.EntrywiseUncertainty()},
    "smooth rows": lambda a: {"uncertainty": mixlap.SmoothRowUncertainty(penalty=1.2 * np.eye(20) / a**2)},
    "family": lambda a: {"operator": mixlap.LinearFamily(a * A, [a * A[::-1]], sd=0.1)},
}


@pytest.mark.parametrize(("kind", "solver"), [*((kind, "auto") for kind in KINDS), ("smoothness", "cg")])
def test_units_change_no_answer(kind, solver):
    def answer(of_data, of_x):
        scale = of_data / of_x
        problem = mixlap.Problem(**{"operator": scale * A, "data": of_data * DATA} | KINDS[kind](scale))
        method = "gaussian" if "uncertainty" in KINDS[kind](1) else "auto"
        found = mixlap.solve(problem, solver=solver, method=method)
        return found.mean / of_x, found.sd / of_x, found.certificate.status

    mean, sd, status = answer(1, 1)
    for units in [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6), (1e6, 1e6), (1e-6, 1e-6)]:
        found = answer(*units)
        assert np.abs((found[0] - mean) / sd).max() < 2e-3
        assert found[1] == pytest.approx(sd, rel=2e-3)
        assert found[2] == status


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 30), st.floats(-5, 3), st.integers(0, 99))
def test_any_shape_and_noise_converges_to_values_inside_their_intervals(rows, columns, log_noise, seed):
    rng = np.random.default_rng(seed)
    operator = rng.standard_normal((rows, columns)) * np.exp(rng.standard_normal(columns))
    data = operator @ rng.standard_normal(columns) + 10**log_noise * rng.standard_normal(rows)
    learned = mixlap.solve(mixlap.Problem(operator, data)).learned
    assert all(found.lower < found.value < found.upper for found in learned.values.values())
    assert not any("converge" in note for note in learned.notes)


def test_operator_error_is_told_from_noise_where_rows_differ():
    drawn = cases.ct(np.random.default_rng(0), 10, views=150, error=0.2)
    learned = mixlap.solve(drawn.problem, method="gaussian", allow_unreliable=True).learned
    assert not learned.confounded
    for name, found in learned.values.items():
        assert (
            drawn.scales[name] / 2 < found.lower < drawn.scales[name] < found.upper < 2 * drawn.scales[name]
        )


def test_the_error_of_smooth_rows_is_read_off_their_roughness():
    rng, steps = np.random.default_rng(0), np.diff(np.eye(20), axis=0)
    penalty = 25 * (steps.T @ steps + 0.1 * np.eye(20))
    rows = rng.multivariate_normal(np.zeros(20), np.linalg.inv(penalty), 300, method="cholesky")
    uncertainty = mixlap.SmoothRowUncertainty(penalty=penalty)
    problem = mixlap.Problem(
        rows + rng.normal(0, 0.1, rows.shape), rows @ X, noise_sd=1, uncertainty=uncertainty
    )
    found = mixlap.solve(problem, method="gaussian").learned.values["operator_sd"]
    assert 0.08 < found.lower < 0.1 < found.upper < 0.12


@pytest.mark.parametrize(
    ("problem", "names"),
    [
        (mixlap.Problem(A, DATA, uncertainty=mixlap.DenseUncertainty()), ("noise_sd", "operator_sd")),
        (mixlap.Problem(np.eye(60), NOISE), ("noise_sd", "prior_strength")),
        (mixlap.Problem(A, DATA), ()),
    ],
)
def test_scales_that_the_data_cannot_tell_apart_are_named(problem, names):
    learned = mixlap.solve(problem).learned
    assert learned.confounded == names
    assert any("cannot tell" in note for note in learned.notes) == bool(names)
    assert (learned.values["noise_sd"].lower == 0) == bool(names)


def test_data_without_signal_or_without_noise_say_so():
    silent = mixlap.solve(mixlap.Problem(A, NOISE)).learned
    assert silent.values["prior_strength"].upper == np.inf
    assert "one side only" in silent.notes[0]
    clean = mixlap.solve(mixlap.Problem(A, A @ X))
    assert clean.mean == pytest.approx(X, abs=1e-6)
    assert any("without error" in note for note in clean.learned.notes)


@pytest.mark.parametrize(("fault", "word"), [("none", None), ("uneven", "stretches"), ("smooth", "Adjacent")])
def test_misfit_that_passes_for_noise_is_reported(fault, word):
    rng = np.random.default_rng(0)
    operator, white = rng.standard_normal((1500, 20)), rng.standard_normal(1501)
    noise = {
        "none": white[1:],
        "uneven": white[1:] * np.linspace(0.2, 2, 1500),
        "smooth": white[1:] + white[:-1],
    }
    learned = mixlap.solve(mixlap.Problem(operator, operator @ X + noise[fault])).learned
    assert any(word in note for note in learned.notes) if word else not learned.notes


def test_a_wrong_axis_does_not_pass_for_noise():
    drawn = cases.ct(np.random.default_rng(0), 24)
    scan = mixlap.ParallelBeamFamily(size=24, angles=np.arange(24) * 7.5, bins=24, axis=10, axis_sd=2)
    found = mixlap.solve(mixlap.Problem(scan, drawn.problem.data))
    assert found.parameters["axis"].mean == pytest.approx(11.5, abs=0.1)
    assert values(found) == pytest.approx(values(mixlap.solve(drawn.problem)), rel=0.05)


def test_the_evidence_of_an_uncertain_operator_matches_quadrature():
    operator, x = A[:, :1], np.linspace(1, 3, 4001)
    data = 2 * operator[:, 0] + 0.5 * NOISE
    variances = 0.09 + (0.2 * operator * x) ** 2
    logs = -((data[:, None] - operator * x) ** 2 / variances + np.log(2 * np.pi * variances)).sum(axis=0) / 2
    exact = np.log(np.trapezoid(np.exp(logs - x**2 / 2), x) / np.sqrt(2 * np.pi))
    uncertainty = mixlap.EntrywiseUncertainty(relative_sd=0.2)
    problem = mixlap.Problem(
        operator, data, noise_sd=0.3, prior=mixlap.GaussianPrior(1), uncertainty=uncertainty
    )
    learned = mixlap.solve(problem, evidence=True).learned
    assert abs(learned.log_evidence - exact) <= learned.evidence_error < 0.3


def test_the_answer_is_that_of_the_filled_problem_here_and_through_a_server(server_address):
    problem = mixlap.Problem(A, DATA, prior=mixlap.MaternPrior((4, 5)), missing=np.arange(60) < 3)
    here = mixlap.solve(problem)
    assert "learned noise_sd, prior_sd and prior_length as given" in here.certificate.explanation
    again = mixlap.solve(here.problem)
    assert (again.learned, again.mean.tolist()) == (None, here.mean.tolist())
    with Client(server_address) as client:
        there = client.solve(problem)
    assert values(there) == pytest.approx(values(here))
    assert (left_out(there.problem), there.problem.noise_sd) == ((), values(there)["noise_sd"])
    assert there.learned.notes == here.learned.notes
    assert (
        replace(problem, noise_sd=2.0).noise_sd == here.learned.fill(replace(problem, noise_sd=2.0)).noise_sd
    )


def test_the_command_needs_no_noise_or_prior_and_its_file_keeps_what_was_learned(tmp_path, monkeypatch):
    from click.testing import CliRunner

    from mixlap_cli.main import cli

    monkeypatch.chdir(tmp_path)
    np.save("A.npy", A)
    np.save("z.npy", NOISE)
    line = "solve --operator A.npy --data z.npy --grid 4x5"
    text = CliRunner().invoke(cli, f"{line} --out result.npz", catch_exceptions=False).stdout
    learned = json.loads(CliRunner().invoke(cli, f"{line} --json").stdout)["learned"]
    assert all(
        words in text for words in ("Learned from the data", "prior_strength", "above", "Log evidence")
    )
    assert learned["values"]["prior_strength"]["upper"] is None
    loaded = mixlap.load("result.npz")
    assert loaded.learned.values["prior_strength"].upper == np.inf
    assert loaded.problem.noise_sd == learned["values"]["noise_sd"]["value"]


@pytest.mark.parametrize("page", ["priors.md", "learning.md"])
def test_the_manuals_example_finds_its_own_noise(page):
    names = {}
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    noise = names["posterior"].learned.values["noise_sd"]
    assert noise.lower < 0.1 < noise.upper


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(3, 120), st.integers(2, 60), st.floats(0, 4), st.booleans())
def test_no_rung_that_is_skipped_could_have_been_climbed_from(rows, columns, spread, has_noise):
    rng = np.random.default_rng([rows, columns])
    units = np.exp(spread * rng.standard_normal(columns))
    operator = rng.standard_normal((rows, columns)) * units
    data = operator @ (rng.standard_normal(columns) / units) + 0.1 * rng.standard_normal(rows)
    model = Model(
        mixlap.Problem(operator, data, noise_sd=0.1 if has_noise else None), mixlap.Options(), Monitor()
    )
    start = start_of(model)
    scores = ascend(model, start, 0).scores
    height, found = rivals._rungs(model, start, scores)
    with mock.patch.object(rivals, "_least_cost", return_value=-np.inf):
        every = rivals._rungs(model, start, scores)[1]
    for (cost, _), (exact, _) in zip(found, every, strict=True):
        assert cost == exact or exact >= rivals._SLACK - height


def test_a_clear_summit_needs_few_rungs():
    with mock.patch.object(rivals, "_terms", wraps=rivals._terms) as terms:
        mixlap.solve(cases.ct(np.random.default_rng(0), 16).problem)
    assert 1 < terms.call_count <= 8


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("columns", "solver"), [(5, "auto"), (320, "auto"), (320, "cg")])
def test_unknowns_in_very_different_units_get_the_highest_of_several_summits(seed, columns, solver):
    rng = np.random.default_rng(seed)
    units = np.resize(10.0 ** np.array([-3, 1, 1.5, 2, 3]), columns)
    operator = rng.standard_normal((4 * columns + 30, columns)) * units
    data = operator @ (rng.choice([-1, 1], columns) / units) + 0.1 * rng.standard_normal(len(operator))
    found = mixlap.solve(mixlap.Problem(operator, data), solver=solver).learned
    left, singular, _ = np.linalg.svd(operator)
    signal = np.pad(singular**2, (0, len(data) - columns))
    variances = 0.01 + np.logspace(-8, 8, 65)[:, None] * signal
    evidences = -(np.log(2 * np.pi * variances) + (data @ left) ** 2 / variances).sum(axis=1) / 2
    assert found.log_evidence + 2 * found.evidence_error > evidences.max() - 2
