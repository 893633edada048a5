"""The flags that every command takes, as the user typed them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import click

_OPTIONS = (
    "tolerance", "failure_probability", "certificate", "method", "solver", "seed", "evidence", "compare",
)  # fmt: skip
# Each is the flag --prior-NAME, and the field of that name in the priors that take it.
PRIOR_FIELDS = (
    "strength", "ridge", "order", "sd", "length", "smoothness", "neighbours", "nugget", "points", "basis",
    "terms", "precision",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Flags:
    noise_sd: str | None = None
    noise_covariance: str | None = None
    noise_precision: str | None = None
    learn_noise_scale: bool = False
    operator_sd: str | None = None
    operator_sd_per: str | None = None
    operator_relative_sd: str | None = None
    row_penalties: tuple[str, ...] = ()
    row_groups: str | None = None
    prior: str | None = None
    prior_strength: float | None = None
    prior_ridge: float | None = None
    prior_order: int | None = None
    prior_sd: float | None = None
    prior_length: str | None = None
    prior_smoothness: float | None = None
    prior_neighbours: int | None = None
    prior_nugget: float | None = None
    prior_points: str | None = None
    prior_basis: str | None = None
    prior_terms: int | None = None
    prior_precision: str | None = None
    learn_prior_strength: bool = False
    prior_mean: str | None = None
    functionals: str | None = None
    tolerance: float | None = None
    failure_probability: float | None = None
    certificate: str | None = None
    method: str | None = None
    solver: str | None = None
    seed: int | None = None
    evidence: bool = False
    diagnostics: bool = False
    base_precision: str | None = None
    base_share: float | None = None
    diagnostics_accuracy: float | None = None
    compare: bool = False
    credible_sets: tuple[str, ...] = ()
    credible_levels: tuple[float, ...] = ()
    corrected_rows: str | None = None
    corrected_products: str | None = None
    server: str | None = None
    out: str | None = None
    save_problem: bool | None = None
    plot: str | None = None
    as_json: bool = False

    def options(self) -> dict[str, Any]:
        """The keywords of `solve` that were given, but for those that may need a file."""
        return {name: getattr(self, name) for name in _OPTIONS if getattr(self, name) is not None}

    def sources(self) -> tuple[str | None, ...]:
        """The values that may name an input file."""
        noise = self.noise_sd, self.noise_covariance, self.noise_precision
        errors = self.operator_sd, *self.row_penalties, self.row_groups
        prior = self.prior_precision, self.prior_mean, self.prior_points, self.prior_basis
        asked = self.functionals, self.base_precision, *self.credible_sets, self.corrected_products
        return *noise, *errors, *prior, *asked


Decorator = Callable[[Callable[..., None]], Callable[..., None]]

# A flag that is left out is None, and the library's own default applies.
_ERROR_FLAGS: tuple[Decorator, ...] = (
    click.option(
        "--noise-covariance", metavar="FILE", help="Correlated noise, which adds to that of --noise-sd."
    ),
    click.option(
        "--noise-precision", metavar="FILE", help="The sparse inverse of all the noise's covariance."
    ),
    click.option(
        "--learn-noise-scale", is_flag=True, help="The noise as given is right only up to a factor: learn it."
    ),
    click.option(
        "--operator-sd",
        metavar="X|FILE|learn",
        help="Operator error: one sd for every entry, zeros too, given or learned; a matrix with an sd for "
        "each entry; or a vector with one for each row or column.",
    ),
    click.option(
        "--operator-sd-per",
        metavar="row|column",
        help="What a vector in --operator-sd runs over. Needed only for a square operator.",
    ),
    click.option(
        "--operator-relative-sd",
        metavar="X|learn",
        help="Operator error as a share of each entry: 0.02 is 2%. With neither, the operator is exact.",
    ),
    click.option(
        "--row-penalty",
        "row_penalties",
        metavar="FILE",
        multiple=True,
        help="A matrix K^2 that holds the true rows smooth; --operator-sd X is then the sd, 1/mu, of each "
        "entry's reading. Repeat it for groups of rows.",
    ),
    click.option(
        "--row-groups", metavar="FILE", help="For each row, which --row-penalty it has, counted from 0."
    ),
)
_PRIOR_FLAGS: tuple[Decorator, ...] = (
    click.option(
        "--prior",
        metavar="KIND",
        help="smoothness, difference, matern, exponential, gaussian, spherical, cauchy, basis or precision. "
        "Default: what the other flags imply. A strength, sd or length that is left out is learned.",
    ),
    click.option("--prior-mean", metavar="X|FILE", help="One number, or one for each unknown."),
    click.option(
        "--prior-strength",
        type=float,
        metavar="X",
        help="Smoothness or difference: neighbouring cells differ by about 1/sqrt(X).",
    ),
    click.option(
        "--prior-ridge",
        type=float,
        metavar="X",
        help="Smoothness: cells stay correlated over about 1/sqrt(X) cells. Default 0.01.",
    ),
    click.option(
        "--prior-order", type=int, metavar="1|2", help="Difference: slopes (default) or curvatures."
    ),
    click.option(
        "--prior-sd", type=float, metavar="X", help="The sd of each unknown, or of a basis's first term."
    ),
    click.option(
        "--prior-length",
        metavar="X|XxY",
        help="Matern or a kernel: the correlation length in physical units, or one for each axis.",
    ),
    click.option(
        "--prior-smoothness",
        type=float,
        metavar="X",
        help="Matern: its smoothness, by default 1.5. Basis: term j has the sd of the first over j^X; by "
        "default 1.",
    ),
    click.option(
        "--prior-neighbours",
        type=int,
        metavar="N",
        help="Matern or a kernel: the neighbours in Vecchia's approximation. Default: none up to 2,048 "
        "unknowns.",
    ),
    click.option(
        "--prior-nugget",
        type=float,
        metavar="X",
        help="Matern or a kernel: the share of the variance that is not correlated. Default 1e-6.",
    ),
    click.option(
        "--prior-points", metavar="FILE", help="Matern or a kernel: each unknown's place, as a row."
    ),
    click.option("--prior-basis", metavar="FILE", help="Basis: one vector in each column."),
    click.option("--prior-terms", type=int, metavar="N", help="Basis: keep only the first N terms."),
    click.option(
        "--prior-precision",
        metavar="X|FILE",
        help="A precision matrix, or its diagonal as a vector or one number.",
    ),
    click.option(
        "--learn-prior-strength",
        is_flag=True,
        help="--prior-precision is right only up to a factor: learn it.",
    ),
)
_METHOD_FLAGS: tuple[Decorator, ...] = (
    click.option(
        "--functionals", metavar="FILE", help="Weights on the unknowns, one functional in each row."
    ),
    click.option(
        "--failure-probability",
        type=float,
        metavar="X",
        help="The chance that any proved bound is wrong. Default 0.001.",
    ),
    click.option(
        "--method",
        metavar="auto|gaussian|exact|laplace|mixture",
        help="gaussian: the self-consistent Gaussian. exact: the exact sampler. auto, the default: the "
        "Gaussian if it is close. laplace: the Laplace approximation at the joint mode. mixture: Gaussians "
        "over draws of the whole operator.",
    ),
    click.option(
        "--solver", metavar="auto|dense|sparse|cholmod|cg|amg", help="Overrides the planner's pick."
    ),
    click.option(
        "--evidence",
        is_flag=True,
        help="Report the log marginal likelihood even where nothing is learned, and more accurately.",
    ),
    click.option(
        "--compare",
        is_flag=True,
        help="Show what the operator's error costs: the answer beside the Laplace approximation and the "
        "operator taken as exact.",
    ),
    click.option(
        "--diagnostics",
        is_flag=True,
        help="Report the effective dimensions, the effective sample size and the critical-dimension ratios.",
    ),
    click.option(
        "--base-precision",
        metavar="X|FILE",
        help="Diagnostics: G0^2, the part of the prior precision that counts as information. "
        "Default: a floor under its eigenvalues.",
    ),
    click.option("--base-share", type=float, metavar="X", help="Diagnostics: G0^2 is this share of it."),
    click.option(
        "--diagnostics-accuracy",
        type=float,
        metavar="X",
        help="Diagnostics: the relative error asked of each effective dimension. Default 0.01.",
    ),
    click.option(
        "--credible-set",
        "credible_sets",
        metavar="x|FILE",
        multiple=True,
        help="Report the radius of the credible ball for x, or for T x with T in a file. May be repeated.",
    ),
    click.option(
        "--credible-level",
        "credible_levels",
        type=float,
        metavar="X",
        multiple=True,
        help="The probability that each such ball holds. May be repeated. Default 0.95.",
    ),
    click.option(
        "--corrected-rows", metavar="I,J", help="Find the posterior of these 0-based rows of the operator."
    ),
    click.option(
        "--corrected-products",
        metavar="FILE",
        help="Find the posterior of the operator's product with each vector; one in each row.",
    ),
)

_RUN_FLAGS: tuple[Decorator, ...] = (
    click.option(
        "--tolerance",
        type=float,
        metavar="X",
        help="Root-mean-square error asked for: of means, in sds, and of sds, relative. Default 0.05.",
    ),
    click.option(
        "--certificate",
        metavar="auto|whole",
        help="'whole' tries to prove the bounds for the whole posterior at any cost.",
    ),
    click.option("--seed", type=int, metavar="N", help="The same seed gives the same answer. Default 0."),
    click.option("--server", metavar="HOST:PORT", help="Solve on a mixlap-server, not in this process."),
    click.option("--out", metavar="FILE.npz|.nc", help="Write the means, the sds and their bounds."),
    click.option(
        "--save-problem/--no-save-problem",
        default=None,
        help="Whether --out holds the problem with its data, which `mixlap show` needs for new questions. "
        "Default: if it is under 256 MiB.",
    ),
    click.option("--plot", metavar="FILE.png", help="Draw the mean and the sd (also .pdf or .svg)."),
    click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object."),
)


def _adding(*flags: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, flag: flag(inner), reversed(flags), command)


run_flags = _adding(*_RUN_FLAGS)
shared_flags = _adding(*_ERROR_FLAGS, *_PRIOR_FLAGS, *_METHOD_FLAGS, *_RUN_FLAGS)
