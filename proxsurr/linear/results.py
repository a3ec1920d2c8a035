"""The results of the joint GMM estimator."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Positions
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import Frame
from proxsurr.formula.sample import Sample, check_cluster_types
from proxsurr.gmm.covariance import Estimate
from proxsurr.inference.confidence_set import ConfidenceSet
from proxsurr.inference.estimates import Estimates
from proxsurr.inference.hypothesis import HypothesisTest
from proxsurr.inference.results import ArmResults
from proxsurr.linear import checks
from proxsurr.linear.diagnostic import IVDiagnostic, lacking_columns, run_diagnostic
from proxsurr.linear.effect import EffectRegression
from proxsurr.linear.index_file import StoredIndex
from proxsurr.linear.sensitivity import InstrumentLeak, Sensitivity, sensitivity
from proxsurr.linear.subgroups import check_fixed, subgroup_effects
from proxsurr.linear.weak import RobustTest, robust_tests
from proxsurr.report.sections import note_section, robust_set_section
from proxsurr.report.table import Table

if TYPE_CHECKING:
    from proxsurr.linear.index import FittedIndex, Observed

_MOST_TERMS_PER_ROW = 0.1
_FEWEST_ROWS = 10


class LinearResults(ArmResults):
    """The long-term effects from the linear bridge, with joint GMM standard errors.

    `params` has one row for each treated arm. The other attributes of `Estimates`,
    `Results` and `ArmResults` apply.
    """

    def __init__(self, bridge: FittedIndex, experiment: Experiment, model: Any = None) -> None:
        self._bridge, self._source, self._experiment = bridge, bridge._source, experiment
        samples = [experiment.sample, self._source.sample]
        check_cluster_types([sample for sample in samples if isinstance(sample, Sample)])
        experiment.check_surrogates(self._source.fit.collinearity.kept)
        self._design = design = experiment.design()
        self._index = design["shared", "proxies"]
        self._regression = EffectRegression(design.rows, design["effect"], design.under)
        estimate = self._regression.of_index(self._source.fit, self._index)
        self._proximal = bool(experiment.bridge.proxies.terms)
        title = f"{'Proximal' if self._proximal else 'Standard'} surrogate index (joint GMM)"
        outcome = experiment.bridge.outcome_name
        super().__init__(title, outcome, experiment.arms, estimate, samples, model)

    @property
    def bridge(self) -> FittedIndex:
        """The outcome bridge, with the same attributes as these results."""
        return self._bridge

    @property
    def first_stage(self) -> pd.DataFrame:
        """The instruments' strength for each proxy; see `FittedIndex.first_stage`."""
        return self._bridge.first_stage

    @property
    def j_stat(self) -> HypothesisTest:
        """Hansen's J test, which needs more instruments than proxies."""
        return self._bridge.j_stat

    def predict(self, data: Any = None) -> pd.Series:
        """Compute the index for a frame, by default the experiment; see `FittedIndex.predict`."""
        return self._bridge.predict(self._experiment.sample.frame.data if data is None else data)

    def weak_robust_set(self, alpha: float = 0.05, arm: Any = None) -> ConfidenceSet:
        """Give a confidence set for the effect that stays valid when the proxies are weak.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        arm : optional
            The treated arm, where there are several.

        Returns
        -------
        ConfidenceSet
            Unbounded if the data cannot bound the effect; empty if the instruments disagree.
        """
        return self._robust_tests[self._arm_position(arm)].confidence_set(alpha)

    def iv_diagnostic(self, data: Any = None) -> IVDiagnostic:
        """Check surrogacy, with and without the proxies, where the outcome is known (Table 4).

        Parameters
        ----------
        data : DataFrame, optional
            Experimental rows that also have the outcome and the instruments. By default, those
            rows of the experimental frame that have them.

        Returns
        -------
        IVDiagnostic
            With HC1 or clustered standard errors and t tests.
        """
        frame = self._experiment.sample.frame if data is None else Frame(data, "data")
        return run_diagnostic(self._experiment, frame)

    def subgroup_effects(self, by: str) -> Estimates:
        """Estimate the effects within subgroups, with their joint covariance.

        Parameters
        ----------
        by : str
            A pre-treatment column of the experiment. Rows where it is missing are left out.

        Returns
        -------
        Estimates
            Rows such as ``"assignment:female[1]"``. The effect regression is fitted in each
            subgroup; the bridge is common to all.
        """
        check_fixed(self._experiment, self._regression, self._design["shared"], by)
        return subgroup_effects(self._experiment, self._source.fit, by, self._bridge)

    def confounding_test(self) -> HypothesisTest:
        """Test that the proximal and the standard index estimate the same effect."""
        observed = self._observed("confounding_test")
        return checks.confounding_test(
            observed.problem, observed.solver, self._regression, self._kept, self._names
        )

    def balance_test(self) -> HypothesisTest:
        """Test that the treatment does not move the proxies, given the effect's covariates."""
        return checks.balance_test(self._regression, self._design["proxies"], self._names)

    def overlap_test(self) -> HypothesisTest:
        """Compare the samples' surrogates, covariates and proxies.

        Returns
        -------
        HypothesisTest
            A test of equal means. Its `table` has each term's standardised difference, ratio of
            standard deviations, and share of the experiment outside the observational range.
        """
        problem = self._observed("overlap_test").problem
        return checks.overlap_test(
            problem.rows, problem.iv.regressors, self._design.rows, self._kept
        )

    def overlap_data(self, term: str | None = None) -> pd.DataFrame:
        """Give the rows behind an overlap plot.

        Parameters
        ----------
        term : str, optional
            A name in ``bridge.params``. By default, the index itself.

        Returns
        -------
        pandas.DataFrame
            The columns `sample`, `value` and `weight`, for the rows used.
        """
        params = self._bridge.params
        if term is not None and term not in params.index:
            raise ProxsurrError(
                f"The bridge has no term {term!r}, only {listing(params.index, 8)}."
            )
        weights = params.to_numpy() if term is None else 1.0 * (params.index == term)
        frames = []
        for design in (self._design, self._observed("an overlap plot").design):
            values = design.matrix("an overlap plot")[:, design["shared", "proxies"]] @ weights
            weight = design.sample.parts.parts[0].row_weights()
            columns = {"value": values, "weight": 1.0 if weight is None else weight}
            frames.append(pd.DataFrame({"sample": design.sample.frame.name, **columns}))
        rows = pd.concat(frames, ignore_index=True)
        rows.attrs["label"] = term or f"Linear index of {self._outcome}"
        return rows

    def instrument_sensitivity(
        self,
        instrument: str | None = None,
        sizes: Any = None,
        alpha: float = 0.05,
        arm: Any = None,
        response: float = 0.0,
    ) -> Sensitivity:
        """Trace the effect as an instrument gets a direct effect on the outcome.

        Parameters
        ----------
        instrument : str, optional
            The instrument's design column, where there are several.
        sizes : array_like, optional
            Direct effects, in units of the outcome per unit of the instrument. By default, a
            range around zero that holds the tipping points.
        alpha : float
            One minus the level of the intervals.
        arm : optional
            The treated arm, where there are several.
        response : float
            The treatment's effect on the instrument, which a direct effect passes on to the
            outcome. Zero is right for an instrument that is fixed before treatment.

        Returns
        -------
        Sensitivity
        """
        observed, position = self._observed("instrument_sensitivity"), self._arm_position(arm)
        if not isinstance(response, Real) or not np.isfinite(float(response)):
            raise ProxsurrError(f"response must be a number, not {response!r}.")
        leak = InstrumentLeak(observed.problem, instrument)
        bridges = [
            (observed.solver, y, self._kept) for y in (observed.problem.outcome, -leak.column)
        ]
        joint = self._regression.of_indices(observed.problem.rows, bridges)
        line = joint.take(np.array([0, len(self._arms.levels)]) + position + 1)
        line = line._replace(values=line.values + np.array([0, response]))

        def robust_pvalue(size: float) -> float:
            test = self._robust_tests[position].with_slopes(leak.slopes(observed.reduced, size))
            return float(test.pvalues(np.array([-size * response]))[0])

        violation, units = (
            f"direct effect of {leak.name} on {self._outcome}",
            leak.units(self._outcome),
        )
        return sensitivity(violation, self._outcome, line, units, sizes, alpha, robust_pvalue)

    def treatment_sensitivity(
        self, sizes: Any = None, alpha: float = 0.05, arm: Any = None
    ) -> Sensitivity:
        """Trace the total effect as the treatment gets a direct effect that bypasses S.

        Parameters
        ----------
        sizes : array_like, optional
            Direct effects, in units of the outcome. By default, a range around zero that holds
            the tipping points.
        alpha : float
            One minus the level of the intervals.
        arm : optional
            The treated arm, where there are several.

        Returns
        -------
        Sensitivity
        """
        position = self._arm_position(arm)
        (effect,), ((variance,),), df = self._estimate.take(np.array([position]))
        line = Estimate(np.array([effect, 1.0]), np.diag([variance, 0.0]), df)

        def robust_pvalue(size: float) -> float:
            return float(self._robust_tests[position].pvalues(np.array([-size]))[0])

        units = {
            f"Units of {self._outcome}": 1.0,
            f"SDs of {self._outcome}": self._source.fit.outcome_sd,
            "Share of the estimated effect": effect,
        }
        violation = f"direct effect of {self._names[position]} on {self._outcome}"
        return sensitivity(violation, self._outcome, line, units, sizes, alpha, robust_pvalue)

    @property
    def _kept(self) -> Positions:
        return self._index[self._source.fit.collinearity.kept]

    @cached_property
    def _robust_tests(self) -> list[RobustTest]:
        if not self._proximal:
            raise ProxsurrError("This model has no proxies that could be weak. Use conf_int().")
        return robust_tests(self._source.reduced, self._regression, self._index)

    def _observed(self, purpose: str) -> Observed:
        if isinstance(self._source, StoredIndex):
            raise ProxsurrError(
                f"A loaded index does not hold the observational rows, which {purpose} needs. "
                "Fit the model with both frames."
            )
        return self._source

    def _footer(self) -> dict[str, float]:
        return self._bridge._footer() | super()._footer()

    def _sections(self, alpha: float) -> list[Table]:
        notes = self._experiment.extrapolation_notes()
        if isinstance(self._source, StoredIndex):
            notes.append("The index was loaded from a file: the samples count as independent.")
        roles = self._experiment.roles() | {"Effect regression": self._experiment.effect.formula}
        return [
            *self._opening(roles, notes),
            self._effect_table(alpha, "Long-term effect", self._error_notes()),
            *self._robust_sections(alpha),
            *self._bridge._bridge_sections(alpha),
            self._diagnostic_section(alpha),
        ]

    def _error_notes(self) -> list[str]:
        notes, regression = (
            ["Standard errors carry the sampling error of both samples."],
            self._regression,
        )
        if regression.omitted:
            notes.append(f"Omitted for collinearity: {', '.join(regression.omitted)}.")
        terms, rows = int(regression.kept.sum()), regression.rows.nobs
        if terms > _MOST_TERMS_PER_ROW * rows:
            notes.append(
                f"The effect regression has {terms:,} terms for {rows:,} rows, which makes robust "
                "standard errors too small. For pairs or small blocks, cluster on them and leave "
                "their dummies out."
            )
        fit = self._source.fit
        noise = fit.outcome_sd**2 * fit.thinness * regression.loadings(self._index)[1:] ** 2
        matters = (noise > np.diag(self._estimate.covariance)[:, None] / 4).any(axis=0)
        if thin := regression.rows.named(self._index[matters & (fit.thinness > 1 / _FEWEST_ROWS)]):
            notes.append(
                f"The effect leans on {', '.join(thin)}, which fewer than {_FEWEST_ROWS} "
                "observational rows determine, so the standard error is too small. Merge the level."
            )
        return notes

    def _robust_set(self, term: str, alpha: float) -> ConfidenceSet | None:
        try:
            return self.weak_robust_set(alpha, term)
        except ProxsurrError:  # There is none, as the summary explains.
            return None

    def _robust_sections(self, alpha: float, title: str = "Robust to weak proxies") -> list[Table]:
        if not self._proximal:
            return []
        try:
            sets = {name: self.weak_robust_set(alpha, name) for name in self._names}
        except ProxsurrError as error:
            return [note_section(str(error))]
        return [robust_set_section(title, self._outcome, sets, self.conf_int(alpha))]

    def _diagnostic_section(self, alpha: float) -> Table:
        if lacking := lacking_columns(self._experiment, self._experiment.sample.frame):
            return note_section(f"IV diagnostic: needs {' and '.join(lacking)} in the experiment.")
        try:
            return self.iv_diagnostic().section(alpha)
        except ProxsurrError as error:
            return note_section(f"IV diagnostic: not available. {error}")
