"""The linear outcome bridge: the moments of the observational sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import quadratic_form
from proxsurr.core.meat import measure
from proxsurr.core.rank import Collinearity
from proxsurr.core.regression import LinearIV
from proxsurr.core.stage import Scores, Stage
from proxsurr.core.variance import Variance, without_clusters
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.estimators.moments import BridgeMoments
from proxsurr.estimators.reduced_form import ReducedForm, fit_reduced_form
from proxsurr.formula.design import Design

METHODS = ("2sls", "gmm")


@dataclass(frozen=True, eq=False)
class _Bridge:
    """What every bridge has. An omitted term's coefficient is zero."""

    method: str
    variance: Variance
    coefficients: Stage
    collinearity: Collinearity
    spare_moments: int
    outcome_sd: float
    thinness: Floats  # For a 0/1 term, one over the rows that its coefficient rests on; else zero.


@dataclass(frozen=True, eq=False)
class StoredBridge(_Bridge):
    """A bridge without its rows."""

    j_statistic: float
    reduced: ReducedForm


@dataclass(frozen=True, eq=False)
class FittedBridge(_Bridge):
    """A bridge whose rows are at hand, so that what costs another pass can wait."""

    moments: BridgeMoments
    solver: LinearIV

    @cached_property
    def j_statistic(self) -> float:
        """Hansen's J, or NaN if there is none."""
        return _hansen(self.moments)[0] if self.spare_moments else np.nan

    @cached_property
    def reduced(self) -> ReducedForm:
        """The regressions that stay regular however weak the instruments are."""
        return fit_reduced_form(self.moments, self.variance)

    def stage(self, outcomes: Floats) -> Stage:
        """Give the coefficients of some outcomes, for a joint covariance with other stages."""
        return self.moments.expanded(self.solver.stage(outcomes))

    def stored(self) -> StoredBridge:
        """Let go of the rows and clusters."""
        fit = without_clusters(self.coefficients), self.collinearity, self.spare_moments
        outcome = self.outcome_sd, self.thinness, self.j_statistic
        return StoredBridge(self.method, self.variance, *fit, *outcome, self.reduced.stored())


Bridge = FittedBridge | StoredBridge


def fit_bridge(design: Design, variance: Variance, method: str = "2sls") -> FittedBridge:
    """Solve sum(instruments * (Y - terms @ b)) = 0, by 2SLS or by efficient two-step GMM."""
    check_choice("method", method, METHODS)
    moments = BridgeMoments(design)
    solver, spare = moments.solver, moments.solver.spare.shape[1]
    if method == "gmm" and spare:
        solver = _efficient_solver(moments)
    coefficients = variance.measured(moments.expanded(solver.stage(moments.outcome)))
    spread = (design.rows.deviations @ moments.outcome).item()
    fit = coefficients, moments.collinearity, spare, spread, _thinness(moments)
    return FittedBridge(method, variance, *fit, moments, solver)


def _hansen(moments: BridgeMoments) -> tuple[float, Floats]:
    """Give J = g' inv(S) g for the spare moments g at 2SLS, and the covariance of all moments."""
    solver, rows = moments.solver, moments.rows
    residual = solver.residuals(moments.outcome)
    sums = solver.projection(residual)[:, 0]
    meat, loadings = measure(rows, {Scores(rows, solver.basis, residual): np.eye(len(sums))})
    covariance, units = loadings @ meat.matrix @ loadings.T, meat.sources[0].clusters or rows.nobs
    spare = solver.spare.T @ covariance @ solver.spare
    statistic, rank = quadratic_form(solver.spare.T @ sums, spare)
    exact = solver.fits_exactly(moments.outcome).all()
    return np.nan if rank < len(spare) or units <= len(
        spare
    ) + 1 or exact else statistic, covariance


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


def _thinness(moments: BridgeMoments) -> Floats:
    rows, shared = moments.rows, moments.shared
    means, squares = rows.means[shared], rows.deviations[shared] ** 2
    binary = (squares > 1e-12) & np.isclose(squares, means * (1 - means), rtol=1e-8, atol=0)
    variances = np.sum(moments.solver.basis[shared, : len(shared)] ** 2, axis=1)
    return moments.expansion[:, : len(shared)] @ (
        binary * variances * rows.total_weight / rows.nobs
    )
