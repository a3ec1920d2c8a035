"""The outcome bridge: the moments of the observational sample."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import quadratic_form
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.fgls import reweighted
from proxsurr.core.lockstep import in_step
from proxsurr.core.measured_stages import as_index, without_clusters
from proxsurr.core.meat import measure
from proxsurr.core.rank import Collinearity
from proxsurr.core.regression import LinearIV
from proxsurr.core.stage import Scores, Stage
from proxsurr.core.tails import Skew
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.estimators.index_values import index_combination, with_index
from proxsurr.estimators.moments import BridgeMoments
from proxsurr.estimators.reduced_form import (
    ReducedForm,
    equations_of,
    fit_reduced_form,
    with_measured,
)
from proxsurr.formula.design import Design

METHODS = ("2sls", "gmm", "fgls")
_WAITING = "j_statistic", "outcome_range", "index_skew"  # Each costs a pass, and can be stored.


@dataclass(frozen=True, eq=False)
class _Bridge:
    """What every bridge has. An omitted term's coefficient is zero.

    That is so of the intercept if any columns are `absorbed`, whose values the coefficients lack.
    """

    family: str
    method: str
    variance: Variance
    coefficients: Stage
    collinearity: Collinearity
    spare_moments: int
    outcome_sd: float
    residual_sd: float
    absorbed: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class StoredBridge(_Bridge):
    """A bridge without its rows."""

    j_statistic: float
    outcome_range: tuple[float, float]
    index_skew: Skew
    reduced: ReducedForm


@dataclass(frozen=True, eq=False)
class FittedBridge(_Bridge):
    """A bridge whose rows are at hand, so that what costs another pass can wait.

    Under "fgls", the rows of its `moments` are those of the `design` with other weights.
    """

    design: Design
    moments: BridgeMoments
    solver: LinearIV
    measured_form: ReducedForm | None

    @cached_property
    def j_statistic(self) -> float:
        """Hansen's J, or NaN if there is none."""
        return _hansen(self.moments)[0] if self.spare_moments else np.nan

    @cached_property
    def outcome_range(self) -> tuple[float, float]:
        """The natural bounds that the outcome keeps to: 0, and 1 or 100."""
        low, high = np.round(self.design.rows.extremes(self.design["outcome"])[:, 0], 9)
        if low < 0:
            return -np.inf, np.inf
        return 0.0, 1.0 if high <= 1 else 100.0 if high == 100 else np.inf

    @cached_property
    def index_skew(self) -> Skew:
        """The skew of the terms times their coefficients, which an experiment's moments hide."""
        return Skew.of(self.design.rows, index_combination(self.design, self.coefficients.values))

    @cached_property
    def reduced(self) -> ReducedForm:
        """The regressions that stay regular however weak the instruments are."""
        if not len(self.moments.proxies):  # The bridge is its own reduced form.
            return ReducedForm(self.coefficients, 0, np.zeros(0), 0.0)
        if self.measured_form is not None:
            return self.measured_form
        passes = (
            partial(fit_reduced_form, self.moments),
            partial(self.variance.measured, equations_of(self.moments).stage),
        )
        reduced, stage = in_step(passes, self.design.rows.parts.lazy)
        return replace(reduced, stage=stage)

    def catch_up(self) -> None:
        """On Dask, make the passes that have waited, in one read."""
        if self.design.rows.parts.lazy:
            in_step([partial(getattr, self, name) for name in (*_WAITING, "reduced")], lazy=True)

    def stage(self, outcomes: Floats) -> Stage:
        """Give the coefficients of some outcomes, for a joint covariance with other stages."""
        return self.moments.expanded(self.solver.stage(outcomes))

    def stored(self) -> StoredBridge:
        """Let go of the rows and clusters."""
        self.catch_up()
        shared = {field.name: getattr(self, field.name) for field in fields(_Bridge)}
        shared["coefficients"] = without_clusters(self.coefficients)
        shared |= {name: getattr(self, name) for name in _WAITING}
        return StoredBridge(**shared, reduced=self.reduced.stored())


Bridge = FittedBridge | StoredBridge


def fit_bridge(design: Design, variance: Variance, method: str) -> FittedBridge:
    """Solve sum(instruments * (Y - terms @ b)) = 0, by 2SLS, two-step GMM or feasible GLS."""
    return fit_bridges([design], variance, method, [GAUSSIAN])[0]


def fit_bridges(
    designs: Sequence[Design], variance: Variance, method: str, families: Sequence[str]
) -> list[FittedBridge]:
    """Fit a bridge of each family. Those whose designs have the same rows share their passes."""
    check_choice("method", method, METHODS)
    with designs[0].rows.passing():
        solved = list(map(partial(_solve, method), designs, families))
        forms = {m: equations_of(m) for m, _ in solved if len(m.proxies) and variance.corrected}
        stages = []
        for moments, solver in solved:
            stages.append(moments.expanded(solver.stage(moments.outcome)))
            stages += [forms[moments].stage] if moments in forms else []
        bridges, measured = [], iter(variance.measured_each(stages))
    for design, (moments, solver) in zip(designs, solved, strict=True):
        coefficients = as_index(next(measured), moments.family, CONSTANT in moments.shared)
        form = forms.get(moments)
        form = form and with_measured(form, next(measured), moments)
        spread = design.rows.deviations[design["outcome"]].item()
        spreads = spread, _residual_sd(design, moments.family, coefficients.values)
        fit = moments.family, method, variance, coefficients, moments.collinearity
        about = solver.spare.shape[1], *spreads, design.sample.source.absorb
        bridges.append(FittedBridge(*fit, *about, design, moments, solver, form))
    return bridges


def _solve(method: str, design: Design, family: str) -> tuple[BridgeMoments, LinearIV]:
    if method == "fgls" and family != GAUSSIAN:
        raise ProxsurrError(f'family={family!r} has its own weights. Drop method="fgls".')
    moments = BridgeMoments(design, family)
    if method == "fgls":
        rows = reweighted(design.rows, moments.exogenous, moments.outcome)
        moments = BridgeMoments(replace(design, rows=rows, in_memory=None))
    efficient = method == "gmm" and moments.solver.spare.size
    return moments, _efficient_solver(moments) if efficient else moments.solver


def _residual_sd(design: Design, family: str, coefficients: Floats) -> float:
    design = with_index(design, family, coefficients).within
    residual = design.combination("outcome") - index_combination(design, coefficients)
    return float(np.linalg.norm(design.rows.factor @ residual) / np.sqrt(design.rows.total_weight))


def _hansen(moments: BridgeMoments) -> tuple[float, Floats]:
    """Give J = g' inv(S) g for the spare moments g at 2SLS, and the covariance of all moments."""
    solver, rows = moments.solver, moments.rows
    residual = solver.residuals(moments.outcome)
    sums = solver.projection(residual)[:, 0]
    meat = measure(rows, {Scores(rows, solver.basis, residual): np.eye(len(sums))})
    covariance, units = meat.matrix, meat.sources[0].units
    spare = solver.spare.T @ covariance @ solver.spare
    statistic, rank = quadratic_form(solver.spare.T @ sums, spare)
    too_few = rank < len(spare) or units <= len(spare) + 1
    undefined = too_few or solver.fits_exactly(moments.outcome).all()
    return np.nan if undefined else statistic, covariance


def _efficient_solver(moments: BridgeMoments) -> LinearIV:
    """Weight by inv(S), which need not exist: take the spare moments out of the identifying."""
    solver, (statistic, covariance) = moments.solver, _hansen(moments)
    if np.isnan(statistic):
        raise ProxsurrError(
            f"The instruments cannot be weighted: {moments.rows.label} has too few clusters, "
            'or the bridge fits it exactly. Use method="2sls".'
        )
    with_spare = solver.spare.T @ covariance
    slopes = np.linalg.solve(with_spare @ solver.spare, with_spare @ solver.identifying)
    efficient = solver.identifying - solver.spare @ slopes
    return LinearIV(moments.rows, solver.regressors, moments.exogenous, efficient @ efficient.T)
