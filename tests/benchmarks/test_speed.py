"""The speed benchmarks on tiny cases: they run, their checks are right, and their records become tables."""

import numpy as np
import pytest
from scipy import sparse

from benchmarks import features, rto_settings, speed, speed_problems, speed_reference
from benchmarks.interfaces import written
from benchmarks.report import Report, Row, Target, parser, read
from tests.oracles import marginal
from tests.oracles.dense import dense_model

# Some seconds, for a few thousand nodes.
SLOW = {"calibration of the angles"}


@pytest.mark.parametrize("name", sorted(features.FEATURES.keys() - SLOW))
def test_each_feature_passes_its_check_and_has_a_command(name, request, tmp_path):
    from mixlap_cli.main import cli

    if "cholmod" in name:
        request.getfixturevalue("needs_cholmod")
    case = features.FEATURES[name][0](np.random.default_rng([0]), 10)
    found = case.call()
    errors = case.check(case.question.call(found) if case.question else found)
    limits = {error: 4 if "in sds" in error or "evidence" in error else 0.1 for error in errors}
    assert errors and all(errors[error] <= limits[error] for error in errors), errors
    command, *words = written(case.command, tmp_path)
    assert not cli.get_command(None, command).make_context(command, words).args


def test_a_section_runs_through_every_interface_and_becomes_tables(tmp_path, capfd):
    shared = ["--seed", "3", "--results", str(tmp_path / "results.jsonl")]
    assert speed.main(["features", *shared, "--only", "exact operator", "--sizes", "small"]) == 0
    rows = [record for _, record in read(tmp_path / "results.jsonl") if isinstance(record, Row)]
    assert [row.interface for row in rows if row.program == "mixlap"] == ["library", "command", "gRPC"]
    assert rows[-1].program == "SciPy LAPACK"
    assert all(row.seconds > 0 and row.gibibytes > 0 and max(row.errors.values()) < 1e-4 for row in rows)
    capfd.readouterr()
    assert speed.main(["tables", *shared]) == 0
    assert "| exact operator, small |" in capfd.readouterr().out


def test_a_later_run_replaces_the_same_work_and_a_miss_sets_the_status(tmp_path):
    shared = ["--results", str(tmp_path / "results.jsonl")]
    for works, seconds in ((["CT, base", "CT, large"], 1.0), (["CT, large"], 20.0)):
        report = Report("scaling", parser("").parse_args(shared))
        for work in works:
            report.add(Row(work=work, size="", seconds=seconds, gibibytes=1.0, entries=10 ** len(work)))
        report.add(Target.at_most("CT", "itself", seconds, 15))
        assert report.finish() == (seconds > 15)
    kept = [record for _, record in read(tmp_path / "results.jsonl")]
    assert [one.seconds if isinstance(one, Row) else one.met for one in kept] == [1, 20, False]
    assert speed.main(["tables", "plot", *shared, "--picture", str(tmp_path / "cost.png")]) == 1
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("dense_unknowns", [0, 1500])
@pytest.mark.parametrize("error", [{}, {"relative_sd": 0.05}, {"dense_sd": 0.01}])
def test_the_reference_is_the_dense_posterior(error, dense_unknowns, monkeypatch):
    monkeypatch.setattr(speed_reference, "_DENSE_UNKNOWNS", dense_unknowns)
    rng = np.random.default_rng(0)
    task = speed_problems.scan(rng, speed_problems.scan_geometry(rng, 12), **error)
    mean, sd = speed_problems.marginals(task, np.arange(144))
    model = dense_model(task.problem())
    covariance = np.linalg.inv(model.fisher(mean))
    offsets = rng.multivariate_normal(0 * mean, covariance, 500)
    gradient = model.gradient(mean + np.vstack([offsets, -offsets])).mean(axis=0)
    assert speed_reference.rms(covariance @ gradient / sd) < 0.01
    assert sd == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.01)


def test_kriging_is_the_dense_posterior():
    rng, cells = np.random.default_rng(0), np.arange(35)
    operator, data = rng.standard_normal((40, 35)), rng.standard_normal(40)
    prior = 4 * marginal.correlations(marginal.cell_centres((5, 7), 1.0), 3.0, 0.5)
    covariance = np.linalg.inv(np.linalg.inv(prior) + operator.T @ operator / 0.25)
    mean, sd = speed_reference.kriging(
        sparse.csr_array(operator), data, 0.5, lambda r: 4 * np.exp(-r / 3), 2.0, (5, 7), cells
    )
    assert mean == pytest.approx(
        2 + covariance @ operator.T @ (data - 2 * operator.sum(axis=1)) / 0.25, abs=1e-5
    )
    assert sd == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-5)


def test_truncated_draws_are_biased_and_converged_ones_need_the_textbook_count(monkeypatch, tmp_path):
    monkeypatch.setattr(speed_reference, "RESULTS", tmp_path)
    task = speed_problems.ct(16).exact()
    tried = rto_settings.settings(task, lambda: speed_problems.marginals(task, np.arange(256))[1], 0.05)
    fresh = [setting for setting in tried if setting.from_mean]
    assert fresh[1].draws_for(0.05, own_mean=True) == np.inf
    assert fresh[-1].draws_for(0.05, own_mean=True) == pytest.approx(400)
    assert fresh[-1].draws_for(0.05, own_mean=False) == pytest.approx(200, rel=0.25)
