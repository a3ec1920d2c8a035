"""One outcome's index, to apply, back-test and plan with."""

from numbers import Real
from typing import Any

import numpy as np

from proxsurr.analysis.backtest import backtest
from proxsurr.analysis.first_stage import is_weak
from proxsurr.analysis.pilot import read_pilot
from proxsurr.analysis.power import PlannedExperiment
from proxsurr.api.backtest import BacktestResults
from proxsurr.api.base_index import BaseIndex
from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.linear_results import LinearResults
from proxsurr.api.model import resolve_inputs
from proxsurr.api.moment_results import MomentResults
from proxsurr.api.power import PowerAnalysis
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_choice, check_count, check_flag, check_share
from proxsurr.estimators.given_moments import effects_from_moments
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.outcomes import Indices
from proxsurr.formula.absorb import Absorb
from proxsurr.formula.frames import EXPERIMENTAL, Frame, check_column_name
from proxsurr.formula.moments import ArmMoments
from proxsurr.formula.pilot import pilot_design
from proxsurr.report.programme import FROM_ARMS, FROM_SPREAD, SAME_SPREAD, UNCLEAR_PILOT, WEAK_PLAN


class FittedIndex(BridgeResults, BaseIndex):
    """The outcome bridge: `res.bridge`, or the result of `fit_index` or `load_index`.

    The attributes of `Estimates`, `Results`, `BridgeResults` and `BaseIndex` apply.
    """

    def backtest(
        self,
        experimental: Any,
        *,
        treatment: str,
        by: str | list[str],
        effect: str | None = None,
        weights: str | None = None,
        freq_weights: str | None = None,
        control: Any = None,
        estimand: str = "ate",
        absorb: Absorb = None,
        unsupported: str = "raise",
        cov_type: str = "robust",
        groups: str | None = None,
        weak_robust: bool = True,
        alpha: float = 0.05,
    ) -> BacktestResults:
        """Check whether the index predicts the effects of past experiments.

        The experiments must be independent of each other, and of the rows that the index was
        fitted on. An experiment is a label in the first column of `by`.

        Parameters
        ----------
        experimental : DataFrame
            Their rows, with the outcome. Rows that lack it are left out of both estimates.
        treatment, by, effect, weights, freq_weights, control, estimand, absorb, unsupported
            As for `estimate`.
        cov_type, groups, weak_robust
            Likewise.
        alpha : float
            One minus the level of the intervals in `table`, which decide the launches.

        Returns
        -------
        BacktestResults

        Warns
        -----
        UserWarning
            As `estimate` does.
        """
        check_share("alpha", alpha)
        frames = [Frame(experimental, EXPERIMENTAL)]
        (data,), variance = resolve_inputs(
            frames, weights, cov_type, groups, weak_robust, absorb, freq_weights
        )
        data, formula = self._with_effect(data, effect, treatment, control, estimand, unsupported)
        outcome = self._index.terms.outcome.columns
        experiments = self._experiments(data, formula, by, variance, outcome)
        return BacktestResults(backtest(experiments), experiments, alpha)

    def power(
        self,
        pilot: Any,
        effect_size: float | None = None,
        rows: int | None = None,
        treated_share: float = 0.5,
        treatment: str | None = None,
        *,
        control: Any = None,
        arm: Any = None,
        covariates: str | None = None,
        weights: str | None = None,
        freq_weights: str | None = None,
        alpha: float = 0.05,
        target_power: float = 0.8,
    ) -> PowerAnalysis:
        """Plan an experiment that assigns single rows to two arms.

        Parameters
        ----------
        pilot : DataFrame
            Rows like the experiment's, with the index's columns. They need no treatment.
        effect_size : float, optional
            The effect to detect, in the outcome's units.
        rows : int, optional
            The planned rows, over both arms. By default, the pilot's.
        treated_share : float
            The share of them that is treated.
        treatment, control, arm : optional
            The pilot's own treatment column, its control and, of several, the arm to plan for.
            Its gaps then say which terms an effect moves, and each arm has its own variance.
        covariates : str, optional
            Pre-treatment terms that `effect` will adjust for.
        weights, freq_weights
            As for `estimate`.
        alpha, target_power : float
            The level of the two-sided test, and the power that `mde` and `rows_needed` aim for.

        Returns
        -------
        PowerAnalysis
        """
        check_share("treated_share", treated_share)
        check_share("alpha", alpha)
        check_share("target_power", target_power)
        if target_power <= alpha:
            raise ProxsurrError("target_power must be above alpha, which no effect at all has.")
        size = np.nan if effect_size is None else effect_size
        if effect_size is not None and not (isinstance(size, Real) and np.isfinite(float(size))):
            raise ProxsurrError(f"effect_size must be a number, not {effect_size!r}.")
        (data,), _ = resolve_inputs(
            [Frame(pilot, "pilot")], weights, "robust", None, freq_weights=freq_weights
        )
        design, planned = pilot_design(data, self._index.terms, covariates, treatment, control, arm)
        rows = design.rows.nobs if rows is None else rows
        rows = int(rows) if isinstance(rows, float) and rows % 1 == 0 else rows
        check_count("rows", rows, 4)
        if rows * min(treated_share, 1 - treated_share) < 2:
            raise ProxsurrError(
                f"With treated_share={treated_share:g}, {rows:,} rows leave an arm under two."
            )
        found = read_pilot(self._index.bridge, design, planned, alpha)
        if found.covariates and rows < found.covariates.fewest_rows:
            raise ProxsurrError(
                f"{rows:,} rows are too few beside the {found.covariates.terms:,} terms of "
                "covariates=. Plan more rows, or adjust for less."
            )
        if not found.allows(float(size)):
            raise ProxsurrError(
                f"effect_size={size:g} would take the mean from {found.mean:.3g} out of the range "
                f"of a {self.family} outcome. Give it in the outcome's units, in which one "
                "percentage point is 0.01."
            )
        assumption = FROM_ARMS if found.from_arms else FROM_SPREAD
        if treatment is not None and not found.from_arms:
            assumption = UNCLEAR_PILOT + assumption
        assumption += SAME_SPREAD if found.keeps_spread else ""
        assumption += WEAK_PLAN if is_weak(self._strength) else ""
        plan = PlannedExperiment(found, treated_share, alpha)
        return PowerAnalysis(
            self._heading.outcome, plan, float(size), rows, target_power, assumption
        )

    def estimate_from_moments(
        self,
        *,
        counts: Any,
        means: Any,
        covariances: Any,
        control: Any = None,
        treatment: str = "treatment",
        cov_type: str = "robust",
        weak_robust: bool = True,
    ) -> MomentResults:
        """Estimate an experiment's effects from figures that a database can compute.

        Every row must have had the same chances. Without rows the tails are unknown, so by default
        an arm with under half the rows of the largest, and under 100,000, takes the larger of its
        own and the pooled variance. The interval also allows for the likely tail of a term whose
        standard deviation exceeds half its mean, or else for the index's tail in its own rows.

        Parameters
        ----------
        counts : mapping
            Each arm's rows.
        means, covariances : mapping
            Each arm's means of the index's terms, and their sample covariance, which divides by
            n - 1. They are labelled as `params` is, or in its order, without the intercept. The
            frames of pandas' ``groupby(...).mean()`` and ``.cov()`` will do.
        control : optional
            The control arm, unless the arms are 0 and 1.
        treatment : str
            The name of the effect's row.
        cov_type : {"robust", "HC0", "HC1"}
        weak_robust : bool
            As for `ProximalSurrogateIndex.fit`.

        Returns
        -------
        MomentResults
        """
        check_choice("cov_type", cov_type, ["robust", "HC0", "HC1"])
        index, given = self._index, {"counts": counts, "means": means, "covariances": covariances}
        if self.family != GAUSSIAN:
            raise ProxsurrError(
                f"A {self.family} index is not a function of means. Count the rows of each "
                "distinct value instead, and pass them to estimate() with freq_weights=."
            )
        terms = index.terms.index_names
        moments = ArmMoments.read(given, terms, check_column_name("treatment", treatment), control)
        if not index.bridge.absorbed:
            moments.check_holds(index.bridge.collinearity, terms)
        variance = Variance(cov_type, check_flag("weak_robust", weak_robust))
        return MomentResults(
            index, moments, effects_from_moments(index.bridge, moments, variance), variance
        )

    @property
    def _indices(self) -> Indices:
        return Indices([self._index])

    def _results(self, fits: list[LinearFit]) -> LinearResults:
        return LinearResults(fits[0], self)
