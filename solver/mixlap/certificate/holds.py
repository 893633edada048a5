"""What is proved of Q + A' diag(w) A at a few w, carried to any other. Symbols: docs/certificates.md."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.certificate.local import Evidence
from mixlap.certificate.region import Spreads
from mixlap.certificate.spreads import proved_spreads
from mixlap.linalg.forms import Form
from mixlap.linalg.ratio import WIDTH
from mixlap.linalg.solver import NotDefinite, Solver
from mixlap.model.atoms import Atom
from mixlap.model.prior import PriorTerm
from mixlap.operators.base import EPS

# Beyond this, the fit's own spreads, widened, serve nearly as well as a factor's exact ones.
_EXACT_SPREADS_WORK = 1e8
# Older holds are weaker, and are no longer tried.
_RECENT = 3


@dataclass(frozen=True, eq=False)
class Hold:
    """Of a matrix P: it is at least diag(floor) and H / widening, and inv(P) has at most these spreads."""

    floor: FloatArray
    widening: float
    spreads: Spreads
    prior_share: float = 1.0  # P is at least this times Q

    @property
    def weights(self) -> FloatArray:
        """P is at least A' diag(weights) A."""
        return 1 / self.spreads.gains

    def scaled(self, factor: float) -> Hold:
        return Hold(
            factor * self.floor,
            self.widening / factor,
            self.spreads.scaled(1 / factor),
            factor * self.prior_share,
        )


class Holds:
    """The holds of Q + A' diag(w) A for the fit's own w, and for the lighter ones proved since."""

    def __init__(self, evidence: Evidence) -> None:
        fit, self._evidence = evidence.fit, evidence
        floor = evidence.floor.value / (1 + fit.gaussian.rounding) * fit.solver.metric
        fitted = Hold(floor, 1.0, evidence.spreads).scaled(1 / fit.plain_range[1])
        self.fitted = replace(fitted, spreads=replace(fitted.spreads, gains=1 / fit.row_weights))
        self.proved: list[Hold] = []
        self.weak_directions = evidence.floor.directions

    @property
    def recent(self) -> list[Hold]:
        return self.proved[-_RECENT:]

    def prove(self, weights: FloatArray) -> tuple[Hold, Solver]:
        """A fresh hold, and the solver that proved it. Raises `NotDefinite` where no floor is proved."""
        space, anchor, fit = self._evidence.space, self._evidence.anchor, self._evidence.fit
        target = anchor.target
        form = target.precision(weights) if weights.any() else Form(target.prior)
        solver = fit.solver.lent_to(form) or space.prepare(form, fit.solver)
        floor = 0.0 if weights.any() else float((dominance(target.prior) / solver.metric).min())
        if not floor > 0:
            found = space.floor(solver, self.weak_directions)
            floor, self.weak_directions = found.value, found.directions
            if floor > 0:
                floor *= 1 - solver.rounding_at(floor)
        if not floor > 0:
            raise NotDefinite
        is_small = target.operator.work_if_dense <= _EXACT_SPREADS_WORK
        spreads = proved_spreads(anchor, solver, floor, weights, exact=is_small)
        widening = (
            self.widening(weights)
            if weights.all()
            else fit.plain_range[1] * float(1 + fit.row_weights @ spreads.rows)
        )
        if widening == np.inf:
            widening = space.ratio(fit.solver.form, solver, slack=1.0).value
        self.proved.append(Hold(floor * solver.metric, widening, spreads))
        return self.proved[-1], solver

    def at(self, weights: FloatArray) -> Hold:
        """The hold for any positive weights, by concavity between the fit's and a lighter one."""
        choices = [self._shares(lighter, weights) for lighter in self.recent]
        parts = max(choices, key=lambda parts: (_mixed_floor(parts) / self.fitted.floor).sum())
        with np.errstate(divide="ignore"):
            mixed = {
                name: 1 / np.sum([share / getattr(hold.spreads, name) for share, hold in parts], axis=0)
                for name in ("rows", "directions", "norms", "tops")
            }
        spreads = _with_weights(replace(self.fitted.spreads, **mixed), weights)
        return Hold(_mixed_floor(parts), self.widening(weights), spreads)

    def drained(self, weights: FloatArray, drain: Form) -> Hold | None:
        """The hold of Q + A' diag(weights) A - drain, for a form in the atoms and the c_m; else None."""
        fit = self._evidence.fit
        # The c_m cost a share of H, which the rows pay for.
        lost = self.sway_of(drain) * fit.plain_range[1] if drain.terms else 0.0
        weights = weights - lost * fit.row_weights
        if not (lost < 1 and weights.min() > 0):
            return None
        hold, ceiling = self.at(weights), atom_ceiling(drain) / (1 - lost)
        kept = 1 - (ceiling / hold.floor).max()
        if not kept > 0:
            return None
        hold = hold.scaled(kept)
        # Where a lighter hold bears the atoms alone, the rows keep nearly all their weight.
        for lighter in self.recent:
            share = (ceiling / lighter.floor).max()
            left = weights - share * lighter.weights
            if share < 1 and np.all(left >= hold.weights):
                widening = min(hold.widening, max(self.widening(left), fit.plain_range[1] / (1 - share)))
                hold = replace(hold, widening=widening, spreads=_with_weights(hold.spreads, left))
        return hold.scaled(1 - lost)

    def sway_of(self, form: Form) -> float:
        """c with the form's term in the c_m at most c H."""
        operator, unit = self._evidence.anchor.directions.term(self.unit_weights)
        weights = dict(form.terms)[operator]
        with np.errstate(divide="ignore"):
            return self.sway * float(
                np.divide(weights, unit, out=np.zeros_like(unit), where=weights != 0).max(initial=0)
            )

    @cached_property
    def unit_drain(self) -> FloatArray:
        """A diagonal above sum_m C_m / s_m."""
        anchor = self._evidence.anchor
        atoms = anchor.covariance.summed(1 / anchor.variances)
        return atom_ceiling(anchor.covariance.atom_form(anchor.target.prior, atoms))

    @cached_property
    def unit_weights(self) -> FloatArray:
        """Nearly proportional to an easing's weights on the c_m."""
        anchor, spreads = self._evidence.anchor, self._evidence.spreads
        knees = np.abs(anchor.residuals) + 3 * np.sqrt(spreads.rows + anchor.variances / 1000)
        return (knees / anchor.variances) ** 2 / anchor.variances

    @cached_property
    def sway(self) -> float:
        """c with sum_m unit_weights_m c_m c_m' <= c H."""
        evidence, fit = self._evidence, self._evidence.fit
        term, trace = (
            evidence.anchor.directions.term(self.unit_weights),
            self.unit_weights @ evidence.spreads.directions,
        )
        # The trace of a form of low rank is near its top eigenvalue.
        if min(term[0].shape) <= WIDTH or not trace > 0:
            return float(trace)
        form = Form(fit.solver.form.base, (term,), base_weight=0.0)
        return min(
            float(trace),
            evidence.space.ratio(form, fit.solver, slack=1.0).value * (1 + fit.gaussian.rounding),
        )

    def widening(self, weights: FloatArray) -> float:
        """c with H <= c (Q + A' diag(weights) A), for positive weights."""
        fit = self._evidence.fit
        return fit.plain_range[1] * float(max((fit.row_weights / weights).max(), 1))

    def _shares(self, lighter: Hold, weights: FloatArray) -> list[tuple[float, Hold]]:
        """Positive shares, at most 1 in all, that mix the two holds' weights to no more than `weights`."""
        scale = _most_multiple(weights, lighter.weights)
        if scale < 1:
            return [(scale, lighter)]
        share = _most_multiple(weights - lighter.weights, self.fitted.weights - lighter.weights)
        return [part for part in ((1 - share, lighter), (share, self.fitted)) if part[0] > 0]


def dominance(prior: PriorTerm) -> FloatArray:
    """d with Q >= diag(d): by how much each diagonal entry exceeds the rest of its row, less rounding."""
    matrix = prior.matrix
    return 2 * matrix.diagonal() - abs(matrix).sum(axis=1) * (1 + EPS * np.diff(matrix.indptr))


def atom_ceiling(form: Form) -> FloatArray:
    """d >= 0 with the form's part in the atoms at most diag(d)."""
    total = np.zeros(form.size) if form.shift is None else np.maximum(form.shift, 0)
    for atom, coefficient in form.symmetric:
        assert isinstance(atom, Atom)
        total = total + max(coefficient, 0) * atom.ceiling
    return total


def _with_weights(spreads: Spreads, weights: FloatArray) -> Spreads:
    return replace(spreads, rows=np.minimum(spreads.rows, 1 / weights), gains=1 / weights)


def _most_multiple(room: FloatArray, step: FloatArray) -> float:
    """The largest t up to 1 with t step <= room, for room >= 0."""
    return float(np.divide(room, step, out=np.ones_like(room), where=step > room).min())


def _mixed_floor(parts: list[tuple[float, Hold]]) -> FloatArray:
    return np.sum([share * hold.floor for share, hold in parts], axis=0)
