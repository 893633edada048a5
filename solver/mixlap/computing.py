"""Sets a solve up, runs it, and packs its answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from mixlap.analysing import finished
from mixlap.answering import Answer, answer
from mixlap.certificate.described import as_described
from mixlap.errors import NotConverged
from mixlap.inference.search import FEW_UNKNOWNS
from mixlap.inference.workspace import Workspace
from mixlap.linalg import planner
from mixlap.model.building import Built, build, plan_for
from mixlap.model.precisions import caveat
from mixlap.posterior.operator_mixture import OperatorMixture
from mixlap.posterior.result import Posterior
from mixlap.progress import Monitor, Progress, ProgressCallback, monitored, portion
from mixlap.spec.options import Options
from mixlap.spec.problem import Problem
from mixlap.spec.scales import left_out

_LEARNING_SHARE = 0.3


@contextmanager
def numerics(progress: ProgressCallback | None) -> Iterator[Monitor]:
    """BLAS's threads would fight the solver's own. An overflow ends as a failed check, not as a warning."""
    with monitored(progress) as monitor, threadpool_limits(1), np.errstate(all="ignore"):
        yield monitor


def workspace(problem: Problem, options: Options, monitor: Monitor) -> Workspace:
    monitor.stage("preparing", 0.03)
    return workspace_of(build(problem, options.solver, monitor), options, monitor)


def workspace_of(built: Built, options: Options, monitor: Monitor) -> Workspace:
    plan = plan_for(built, options)
    return with_plan(Workspace(built.target, plan, options, monitor, built.void_proofs), plan)


def with_plan(space: Workspace, plan: planner.Plan) -> Workspace:
    needs_entries = plan.is_direct or space.target.unknowns <= FEW_UNKNOWNS
    return space.replanned(plan, space.target.with_entries() if needs_entries else space.target)


def posterior_of(problem: Problem, options: Options, progress: ProgressCallback | None) -> Posterior:
    plain, share = options.without_analyses(), 1 / (1 + options.analysis_count)
    lesson, start = None, 0.0
    # What only some solves need is imported by them, since start-up time counts.
    if options.evidence or left_out(problem):
        from mixlap.learning import learn

        start = _LEARNING_SHARE * share
        with numerics(portion(progress, 0, start)) as monitor:
            lesson = learn(problem, options, monitor)
        problem = lesson.problem
    with numerics(portion(progress, start, share)) as monitor:
        if problem.has_family:
            from mixlap.calibration import calibrate

            posterior = calibrate(problem, replace(plain, method="auto"), monitor)
        else:
            posterior = _for_one_operator(problem, plain, monitor)
    if approximated := caveat(problem.prior, problem.operator.shape[1]):
        explanation = f"{posterior.certificate.explanation} {approximated}"
        posterior = replace(posterior, certificate=replace(posterior.certificate, explanation=explanation))
    if lesson is not None:
        posterior = lesson.attached(posterior)
    posterior = finished(replace(posterior, options=options), portion(progress, share, 1))
    if progress is not None:
        progress(Progress("done", 1.0))
    return posterior


def _by_method(space: Workspace, problem: Problem) -> tuple[Answer, OperatorMixture | None]:
    if space.options.method == "mixture":
        from mixlap.nuisance.answer import mixture_answer

        return mixture_answer(space)
    if space.options.method == "laplace":
        from mixlap.joint.laplace import laplace_answer

        return laplace_answer(space), None
    return answer(space, {**vars(problem), "data": None}), None


def _for_one_operator(problem: Problem, options: Options, monitor: Monitor) -> Posterior:
    space = workspace(problem, options, monitor)
    try:
        found, mixture = _by_method(space, problem)
    except NotConverged:
        plan = planner.rescue(space.target.operator, space.plan) if options.solver == "auto" else None
        if plan is None:
            raise
        space = with_plan(space, plan)
        found, mixture = _by_method(space, problem)
    marginals, certificate = as_described(found.verdict, space, problem.prior)
    unknowns = space.target.unknowns
    return Posterior(
        unknowns=marginals.part(slice(unknowns)),
        functionals=None if options.functionals is None else marginals.part(slice(unknowns, None)),
        certificate=certificate,
        law=found.law,
        method=found.method,
        solver=space.plan.solver,
        plan=space.plan.reason,
        options=options,
        grid=problem.prior.grid,
        operator_mixture=mixture,
        problem=problem,
    )
