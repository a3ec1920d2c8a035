"""What fitted models share: their samples, and any arms' means and lift."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from proxsurr.analysis.attrition import attrition_test
from proxsurr.analysis.checks import Check
from proxsurr.analysis.lift import lifts
from proxsurr.api.checks import HypothesisTest
from proxsurr.api.estimates import Estimates, Heading
from proxsurr.core.arm_means import each_mean
from proxsurr.core.arrays import Mask
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.formula.sample import Sample, SampleRecord, record_of, shared_clusters
from proxsurr.formula.terms import Part
from proxsurr.report.footer import CONTROL_MEAN
from proxsurr.report.notes import UNBOUNDED_LIFT
from proxsurr.report.sections import roles_table, sample_table
from proxsurr.report.table import Table

F = TypeVar("F")

_ZERO_BELOW = 1e-6  # A control mean this small beside the effects is what a solver left of zero.


class Results(Estimates, Generic[F]):
    """Estimates, with the samples that they came from."""

    def __init__(
        self,
        heading: Heading,
        names: Sequence[str],
        estimate: Estimate,
        variance: Variance,
        fit: F,
        samples: Sequence[Sample | SampleRecord],
        model: Any = None,
        effect: Part | None = None,
    ) -> None:
        heading = heading._replace(counts=[s.nobs for s in samples], cov_type=variance.cov_type)
        super().__init__(heading, names, Inference(estimate))
        self._estimate, self._variance, self._effect_formula = estimate, variance, effect
        # Only these three lead to rows. Whatever a summary takes from them is a cached property.
        self._with_rows: F | None = fit
        self._samples, self._model = list(samples), copy.copy(model)
        if model is not None:
            self._model.exog_names = list(names)  # The arms are known only once the data are read.
            self._model.endog_names = heading.outcome

    @property
    def model(self) -> Any:
        """The model that was fitted."""
        return super().model if self._model is None else self._model

    @property
    def cov_type(self) -> str:
        """The covariance: "robust" or "cluster", which are corrected, "HC0", "HC1" or "CR1"."""
        return self._variance.cov_type

    @property
    def samples(self) -> pd.DataFrame:
        """For each sample, the rows `used` and `dropped`, and the `clusters` if clustered."""
        rows = {r.name: (r.nobs, r.total - r.nobs, r.clusters) for r in self._records}
        table = pd.DataFrame.from_dict(rows, "index", columns=["used", "dropped", "clusters"])
        return table.astype({"clusters": "Int64"})

    @property
    def row_masks(self) -> dict[str, Mask]:
        """For each sample in memory, which rows of its frame were used, by position."""
        self._require_rows("row_masks")
        samples = (sample for sample in self._samples if isinstance(sample, Sample))
        return {sample.frame.name: sample.frame.among_given(sample.mask) for sample in samples}

    def attrition_test(self) -> HypothesisTest:
        """Test that every arm loses the same share of its rows, given the covariates.

        Returns
        -------
        HypothesisTest
            Its `table` has each arm's rows `used` and `dropped`, and any test's estimate of how
            much more it drops than the control.
        """
        if self._attrition is None:
            raise ProxsurrError("Attrition needs an experiment's rows. Pass them to estimate().")
        return HypothesisTest(self._attrition)

    def outcome(self, name: str) -> "Results[F]":
        """Give these results, if `name` is their outcome, as those of several outcomes would."""
        check_choice("name", name, [self._heading.outcome])
        return self

    def opening_sections(self, outcome: str | None = None) -> list[Table]:
        """Give a summary's first tables: the model, and the rows of its samples and arms."""
        roles, samples = self._opening
        return [
            roles_table(self.title, {"Outcome": outcome or self._heading.outcome} | roles),
            samples,
        ]

    def remove_data(self) -> None:
        """Drop the rows from these results, in place, so that they can be pickled without them.

        The estimates, `t_test`, `wald_test` and the summary stay. What reads rows then raises an
        error, and so does `predict` from a kernel bridge or from grounding with a learner, since a
        learner can hold rows. Other results of the same model keep theirs.

        A pickle still holds what the terms need: levels, a spline's knots, of which the outer ones
        are a column's extremes, and your own functions with whatever they refer to.
        """
        self.summary()
        self._with_rows, self._samples, self._model = None, list(self._records), None
        self._effect_formula = None

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _require_rows(self, purpose: str) -> F:
        if self._with_rows is None:
            raise ProxsurrError(
                f"remove_data() dropped the rows, which {purpose} needs. Fit the model again."
            )
        return self._with_rows

    @cached_property
    def _records(self) -> list[SampleRecord]:
        return [record_of(sample) for sample in self._samples]

    @property
    def _clusters(self) -> Sequence[int | None]:
        return [record.clusters for record in self._records]

    def _describe(self, fit: F) -> tuple[dict[str, Any], list[str]]:
        """Give the summary's lines on the model, and its notes on the samples."""
        raise NotImplementedError

    @cached_property
    def _attrition(self) -> Check | None:
        sample, arms = self._samples[0], self._heading.arms
        if arms is None or self._effect_formula is None:
            return None
        assert isinstance(sample, Sample)
        return attrition_test(sample, arms, self._effect_formula, self._variance)

    @cached_property
    def _opening(self) -> tuple[dict[str, Any], Table]:
        roles, notes = self._describe(self._require_rows("the summary"))
        shared = shared_clusters(self._samples)
        return roles, sample_table(self._records, self._attrition, shared, self.cov_type, notes)


class ArmResults(Results[F]):
    """The effects of treated arms against the control."""

    def __init__(
        self,
        heading: Heading,
        baseline_and_effects: Estimate,
        variance: Variance,
        fit: F,
        samples: Sequence[Sample | SampleRecord],
        model: Any,
        effect: Part | None,
    ) -> None:
        assert heading.arms is not None
        self._arms = heading.arms
        effects = baseline_and_effects.take(slice(1, None))
        super().__init__(heading, self._arms.names, effects, variance, fit, samples, model, effect)

    @property
    def arm_means(self) -> Estimates:
        """The mean outcome under each arm, the control first, over the rows of the estimand."""
        names = [f"{self._arms.column}[{level}]" for level in self._arms.levels]
        both = self._with_control_mean("arm_means")
        means = self._stretched(both.combine(each_mean(len(names))))
        return self._derived(names, means, title="Mean outcome under each arm", arms=None)

    @property
    def statistics(self) -> dict[str, float]:
        """Those of `Estimates`, and the control mean of `arm_means` where there is one."""
        try:
            return super().statistics | {CONTROL_MEAN: float(self.arm_means.params.iloc[0])}
        except ProxsurrError:
            return super().statistics

    @property
    def lift(self) -> Estimates:
        """Each effect as a share of the control mean (0.05 is 5%).

        The standard error is the delta method's. The default interval is Fieller's.
        """
        both = self._with_control_mean("lift")
        baseline, *effects = both.estimate.values
        scale = np.sqrt(np.nansum([np.square(effects), np.diag(self._estimate.covariance)]))
        if abs(baseline) <= _ZERO_BELOW * scale:
            baseline = 0.0
        if baseline <= 0:
            raise ProxsurrError(
                f"The mean of {self._heading.outcome!r} under control is {baseline:.4g}, and a "
                "relative lift needs it to be positive. Report the effect in `params`."
            )
        lift = lifts(both, [1 + len(effects)], self._variance)
        return self._derived(self._names, lift, title="Relative lift", unbounded=UNBOUNDED_LIFT)

    def _stretched(self, means: Inference) -> Inference:
        """Give the arms' means any stretch that absorbed levels hide."""
        return means

    def _with_control_mean(self, purpose: str) -> Inference:
        """Give the control mean and the effects. Absorbed levels make the first cost more."""
        return self._with_baseline

    @cached_property
    def _with_baseline(self) -> Inference:
        """The control mean and then the effects, with their tests. A subclass gives or sets it."""
        raise NotImplementedError

    @cached_property
    def _inference(self) -> Inference:
        return self._with_baseline.take(slice(1, None))
