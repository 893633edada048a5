"""Later questions reuse what the first prepared, and their answers do not show it."""

from dataclasses import replace

import numpy as np
import pytest

import mixlap
from mixlap.applications.reference import ct
from mixlap.inference.workspace import Workspace


@pytest.fixture(scope="module")
def posterior():
    return mixlap.solve(ct(12, uncertainty=None).problem, solver="cg")


def test_copies_of_a_posterior_share_one_floor_in_a_scope_and_another_problem_does_not(
    posterior, monkeypatch
):
    alone, floors, prove = replace(posterior).covariance(5), [], Workspace.floor
    other = mixlap.solve(replace(posterior.problem, noise_sd=1.0), solver="cg")
    monkeypatch.setattr(Workspace, "floor", lambda *given: floors.append(prove(*given)) or floors[-1])
    with mixlap.Cache().scope():
        replace(posterior).average([1, 2])
        np.testing.assert_array_equal(replace(posterior).covariance(5).values, alone.values)
        assert len(floors) == 1
        assert other.covariance(5).values[5] > 2 * alone.values[5]
        assert len(floors) == 2


def test_a_reused_floor_still_counts_towards_the_failure_probability(posterior):
    first, asked = replace(posterior).credible_set(np.eye(144)[:3]), replace(posterior)
    asked.covariance(5)
    later = asked.credible_set(np.eye(144)[:3])
    assert later.failure_probability == first.failure_probability > posterior.certificate.failure_probability
    assert later.guaranteed_radius == first.guaranteed_radius
