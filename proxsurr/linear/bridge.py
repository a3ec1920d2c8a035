"""The linear outcome bridge: the moments of the observational sample."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.gmm.covariance import Moment, Scores, score
from proxsurr.gmm.regression import Collinearity, LinearIV, find_collinear, negligible
from proxsurr.gmm.rows import BlockSource, Rows
from proxsurr.inference.hypothesis import quadratic_form

_MAX_LEVERAGE = 0.3  # Reached by a level with three rows, or clusters, or fewer.
_COPY_BELOW = 1e-5  # Of a proxy's own spread. A copy kept in single precision differs by less.


@dataclass(frozen=True, eq=False)
class BridgeFit:
    """The bridge's coefficients, zero for omitted terms, and all that their error needs."""

    coefficients: Floats
    bread: Floats
    scores: Scores
    collinearity: Collinearity
    j_statistic: float
    spare_moments: int
    outcome_sd: float
    thinness: Floats  # For a 0/1 term, one over the rows that its coefficient rests on; else zero.

    def influence(self, loadings: Floats) -> Scores:
        """Give the observational sample's influence on `loadings @ coefficients`."""
        return self.scores.times(loadings @ self.bread)


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """The regressions of the outcome and of each proxy on the instruments and shared terms.

    Each has a column in `slopes`, its coefficients on the orthonormalised instruments, and in
    `indices`, such that `indices @ (1, -b)` is the index when the proxies' coefficients are b.
    `scores` holds each regression's moments in turn, with those of the instruments last.
    """

    slopes: Floats
    indices: Floats
    bread: Floats
    scores: Scores
    partial_r2: Floats
    leverage: float  # The largest share of an instrument's own variation in one row or cluster.

    @property
    def fragile(self) -> bool:
        """Whether a few rows or clusters fit themselves, which hides their noise."""
        return self.leverage > _MAX_LEVERAGE

    @property
    def slope_loadings(self) -> Floats:
        """The map from one regression's scores to its influence on `slopes`."""
        moments = self.bread.shape[1]
        return np.eye(moments)[moments - len(self.slopes) :]


class BridgeProblem:
    """The bridge's moment equations on some columns, with collinear ones omitted."""

    def __init__(
        self,
        rows: Rows,
        outcome: Positions,
        shared: Positions,
        proxies: Positions,
        instruments: Positions,
    ) -> None:
        self.rows, self.outcome = rows, rows.combination(outcome)[:, 0]
        self.index = np.r_[shared, proxies]
        self.collinearity = find_collinear(rows, self.index)
        kept = self.collinearity.kept
        self.shared, self.proxies = shared[kept[: len(shared)]], proxies[kept[len(shared) :]]
        usable = find_collinear(rows, np.r_[shared, instruments]).kept if len(instruments) else kept
        self.instruments = instruments[usable[len(shared) :]] if len(instruments) else instruments
        self._check(outcome, proxies, instruments)
        self.exogenous = np.r_[self.shared, self.instruments]
        self.iv = LinearIV(rows, self.index[kept], self.exogenous)

    def _check(self, outcome: Positions, proxies: Positions, instruments: Positions) -> None:
        rows = self.rows
        check_varies(rows, outcome)
        for role, given, left in (
            ("proxy", proxies, self.proxies),
            ("instrument", instruments, self.instruments),
        ):
            if len(given) and not len(left):
                raise ProxsurrError(
                    f"In {rows.label}, the {role} {listing(rows.named(given))} is constant or "
                    f"collinear with the surrogates and covariates, so the effect is not "
                    f"identified. Use a {role} column with variation of its own."
                )
        if len(self.instruments) < len(self.proxies):
            raise ProxsurrError(
                f"There are too few instruments: {counted(len(self.instruments), 'usable column')} "
                f"({listing(rows.named(self.instruments))}) in {rows.label} for "
                f"{counted(len(self.proxies), 'proxy column')} "
                f"({listing(rows.named(self.proxies))}). Add instruments or drop proxies."
            )
        if copied := rows.named(self._copied_proxies()):
            raise ProxsurrError(
                f"In {rows.label}, the proxy {copied[0]!r} is an exact function of the instruments "
                f"({listing(rows.named(self.instruments))}) and the bridge's other terms, so it "
                "would be its own instrument and the confounding would stay. Use instruments that "
                "measure the confounder separately from the proxies."
            )

    def _copied_proxies(self) -> Positions:
        """Find the proxies that the instruments, shared terms and earlier proxies reproduce."""
        if not len(self.proxies):
            return self.proxies
        factor = self.rows.factor[:, np.r_[self.shared, self.instruments, self.proxies]]
        triangle = np.asarray(np.linalg.qr(factor, mode="r"))
        beyond_shared = triangle[len(self.shared) :, -len(self.proxies) :]
        own = np.abs(np.diag(np.linalg.qr(beyond_shared, mode="r")))
        left = np.abs(np.diag(beyond_shared[len(self.instruments) :]))
        return self.proxies[left <= _COPY_BELOW * own]

    def expand(self, values: Floats) -> Floats:
        """Give omitted terms a zero row."""
        full = np.zeros((len(self.index), *values.shape[1:]))
        full[self.collinearity.kept] = values
        return full

    def fit(self, two_step: bool = False) -> tuple[BridgeFit, LinearIV]:
        """Solve by 2SLS or by efficient two-step GMM. Also return the solver that was used."""
        iv = self.iv
        scores = score(self.rows, [iv.moment(self.outcome)])
        spare = iv.spare.T @ scores.meat @ iv.spare
        j_statistic, rank = quadratic_form(iv.spare.T @ iv.projection(self.outcome), spare)
        if rank < len(spare) or scores.units <= len(spare) + 1 or iv.fits_exactly(self.outcome):
            j_statistic = np.nan
        if two_step and len(spare):
            if np.isnan(j_statistic):
                raise ProxsurrError(
                    f"The instruments cannot be weighted: {self.rows.label} has too few clusters, "
                    'or the bridge fits it exactly. Use method="2sls".'
                )
            # The inverse of the moments' covariance gives the same solution, but need not exist.
            slopes = np.linalg.solve(spare, iv.spare.T @ scores.meat @ iv.identifying)
            efficient = iv.identifying - iv.spare @ slopes
            iv = LinearIV(self.rows, iv.regressors, self.exogenous, efficient @ efficient.T)
            scores = score(self.rows, [iv.moment(self.outcome)])
        coefficients, bread = self.expand(iv.coefficients(self.outcome)), self.expand(iv.bread)
        spread = float(self.rows.deviations @ self.outcome)
        test = j_statistic, len(spare)
        fit = BridgeFit(
            coefficients, bread, scores, self.collinearity, *test, spread, self._thinness()
        )
        return fit, iv

    def _thinness(self) -> Floats:
        rows, shared = self.rows, len(self.shared)
        means, squares = rows.means[self.shared], rows.deviations[self.shared] ** 2
        binary = (squares > 1e-12) & np.isclose(squares, means * (1 - means), rtol=1e-8, atol=0)
        variances = np.sum(self.iv.basis[self.shared, :shared] ** 2, axis=1)
        thinness = binary * variances * rows.total_weight / rows.nobs
        return self.expand(np.pad(thinness, (0, len(self.proxies))))

    @cached_property
    def regression(self) -> LinearIV:
        """Least squares on the shared terms and the instruments."""
        return LinearIV(self.rows, self.exogenous, self.exogenous)

    def reduced_form(self) -> ReducedForm:
        """Fit the regressions that stay regular however weak the instruments are."""
        rows, shared, proxies = self.rows, len(self.shared), len(self.proxies)
        regression = self.regression
        outcomes = np.column_stack([self.outcome, rows.combination(self.proxies)])
        slopes = regression.projection(outcomes)[shared:]
        explained = np.sum(slopes[:, 1:] ** 2, axis=0)
        unexplained = np.sum((rows.factor @ regression.residual(outcomes[:, 1:])) ** 2, axis=0)
        indices = np.vstack([regression.coefficients(outcomes)[:shared], -np.eye(1 + proxies)[1:]])
        scores = score(rows, [regression.moment(column) for column in outcomes.T])
        return ReducedForm(
            slopes,
            self.expand(indices),
            self.expand(np.pad(regression.bread[:shared], ((0, proxies), (0, 0)))),
            scores,
            explained / (explained + unexplained),
            _leverage(rows, regression.basis[:, shared:], scores.clustered),
        )


def _leverage(rows: Rows, basis: Floats, clustered: bool) -> float:
    """Give the largest share of orthonormal columns that a row has, or a cluster has of one."""
    of_row = max(rows.parts.collect(partial(_largest_leverage, basis.T)))
    if not clustered or not basis.size:
        return of_row
    squares = score(rows, [Moment(column[:, None], column) for column in basis.T])
    return max(of_row, float(np.asarray(squares.sums).max()))


def _largest_leverage(basis: Floats, source: BlockSource) -> float:
    leverages = (np.sum((basis @ values) ** 2, axis=0).max() for values, _ in source.blocks())
    return float(max(leverages, default=0))


def check_varies(rows: Rows, outcome: Positions) -> None:
    """Refuse a constant outcome, whose p-values would be rounding noise."""
    factor = rows.factor[:, outcome]
    if np.linalg.norm(factor[1:]) <= negligible(factor)[0]:
        raise ProxsurrError(
            f"The outcome {listing(rows.named(outcome))} has the same value in every row used of "
            f"{rows.label}. Check that the column holds the long-term outcome."
        )
