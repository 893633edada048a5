"""A problem made from a user's measurements, with what a reader of its answer should know."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixlap.applications.structure import Structure, find_structure
from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.posterior.report import Note
from mixlap.posterior.result import Posterior
from mixlap.spec import validation as check
from mixlap.spec.problem import Problem


@dataclass(frozen=True, kw_only=True, eq=False)
class Setup:
    """`problem` has a prior and a noise that are learned where they were not given.

    notes: how the measurements were read, by topic.
    facts: the same as numbers.
    omitted: the errors that the model has no place for.
    patterns: what to call an offset shared along each coordinate of the data, and its likely cause.
    """

    problem: Problem
    notes: dict[str, str]
    facts: dict[str, Any]
    omitted: tuple[str, ...]
    patterns: dict[str, str]

    def restated(self, **fields: Any) -> Setup:
        """With these fields of `Problem` in place of the defaults."""
        problem = self.problem
        is_correlated = any(fields.get(name) is not None for name in ("noise_covariance", "noise_precision"))
        if is_correlated and problem.learn_noise_scale:
            fields = {"noise_sd": None, "learn_noise_scale": False} | fields
        return replace(self, problem=replace(problem, **fields))

    def structure(self, posterior: Posterior) -> Structure | None:
        """None where the data are no table, or their noise is meant to have structure."""
        problem, residuals = self.problem, posterior.certificate.misfit.residuals
        layout = problem.data_layout
        if residuals is None or layout is None or len(layout.shape) != 2 or problem.has_correlated_noise:
            return None
        measured = residuals if problem.missing is None else np.where(problem.missing, np.nan, residuals)
        return find_structure(layout.image(measured), layout.coordinates)

    def early_notes(self) -> tuple[Note, ...]:
        """Those that need no solve. A server keeps them with the job."""
        return _as_notes(self.notes, self.omitted)

    def explained(self, posterior: Posterior) -> Posterior:
        """The posterior of `problem` with the notes, the residuals' structure, and what its sds leave out."""
        notes, omitted = dict(self.notes), self.omitted
        if (structure := self.structure(posterior)) is not None:
            found = structure.sentences(self.patterns)
            notes["Residuals"] = " ".join(found) or "They show no structure."
            if structure.offsets or structure.correlations:
                omitted = ("the structured errors above, which do not average out as noise does", *omitted)
        early = self.early_notes()
        solves = (note for note in posterior.notes if note not in early)
        return replace(posterior, notes=(*_as_notes(notes, omitted), *solves))


def _as_notes(texts: dict[str, str], omitted: tuple[str, ...]) -> tuple[Note, ...]:
    texts = texts | {"Sds leave out": "; ".join(omitted)}
    return tuple(Note(topic, text) for topic, text in texts.items() if text)


def usable_sds(value: Any, usable: Any, what: str) -> Any:
    """One noise sd, or one for each value. An sd that goes with a masked value may be anything."""
    if np.size(value) != 1:
        if np.shape(value) != usable.shape:
            raise InvalidProblem(
                f"The noise sd has shape {np.shape(value)}; "
                f"give one number, or an array of the {what}'s shape {usable.shape}."
            )
        value = np.where(usable, value, 1.0)
    sds = check.real_array(value, "The noise sd")
    check.require_positive(sds, "The noise sd")
    return sds.item() if sds.size == 1 else sds


def measurements(value: Any, name: str, ranks: tuple[int, ...], shape: str) -> FloatArray:
    """A float64 copy, with NaN for whatever is masked or not finite."""
    values = np.asanyarray(value)
    if values.ndim not in ranks or not values.size or values.dtype.kind not in "biuf":
        raise InvalidProblem(
            f"{name} has shape {values.shape} and type {values.dtype.name}; give real numbers {shape}."
        )
    return np.ma.masked_invalid(values.astype(np.float64)).filled(np.nan)
