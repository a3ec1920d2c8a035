"""The results of the two-sample estimators of conditional effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.api.cross_fitted import CrossFitted
from proxsurr.api.estimates import Estimates, Heading
from proxsurr.api.hypothesis import HypothesisTest
from proxsurr.api.model import Model
from proxsurr.estimators.conditional import ConditionalFit
from proxsurr.formula.prediction import aligned, new_design
from proxsurr.formula.sample import Sample
from proxsurr.report.notes import one_sample_roles
from proxsurr.report.sections import coefficient_table, note_section
from proxsurr.report.table import Table


class ConditionalResults(CrossFitted):
    """A conditional average treatment effect (CATE). `params` is its mean in the experiment.

    The attributes of `Estimates`, `Results` and `CrossFitted` apply.
    """

    def __init__(
        self, title: str, fit: ConditionalFit, samples: Sequence[Sample], model: Model
    ) -> None:
        joint, heading = (
            fit.crossfit.estimate,
            Heading(title, model.endog_names, [], fit.split[0].arms),
        )
        super().__init__(heading, [model.treatment], joint.take(slice(1)), fit, samples, model)
        self._keep(fit.crossfit)
        self._coefficients, self._has_learner = joint.take(slice(1, None)), fit.learned is not None
        self._effect, self._parts = fit.effect, fit.effect + fit.others

    @property
    def coefficients(self) -> Estimates:
        """The coefficients of the fitted functions, named as in ``"bias:age"``."""
        names = [name for part in self._parts for name in part.labels()]
        return self._derived(names, self._coefficients, title="Coefficients", arms=None)

    def predict(self, data: Any = None) -> pd.Series:
        """Give the CATE for each row of a frame, by default the experiment."""
        return self.cate(data)["estimate"].rename("cate")

    def cate(self, data: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Give the CATE with its standard error and pointwise interval.

        Parameters
        ----------
        data : DataFrame, optional
            Rows with the covariates. By default, the experiment.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            The columns of `summary_frame`, under the frame's own row labels.
        """
        learned = self._fit("a learned CATE").learned if self._has_learner else None
        parts = [*self._effect, learned.part] if learned else self._effect
        frame = (
            self._fit("cate without a frame").split[0].sample.frame.data if data is None else data
        )
        design = new_design(frame, {part.name: part.terms for part in parts})
        terms = np.hstack([part.values(design) for part in self._effect])
        offset = learned.values(design) if learned else 0.0
        coefficients = self._coefficients.take(slice(terms.shape[1]))
        return aligned(design.sample, coefficients.table_at(terms, offset, alpha))

    def _describe(self, fit: ConditionalFit) -> tuple[dict[str, Any], list[str]]:
        return one_sample_roles(fit.split, fit.crossfit), []

    def _sections(self, alpha: float) -> list[Table]:
        notes = []
        if omitted := [name for part in self._parts for name in part.labels(kept=False)]:
            notes.append(f"Omitted for collinearity: {', '.join(omitted)}.")
        if self._has_learner:
            notes.append(
                "The error of a learner's observational CATE cannot be estimated, so the "
                "coefficients and the CATE have no valid standard error. The mean effect has one "
                "if the bias has an intercept, which cancels that error."
            )
        shown = self._heading.outcome, self.coefficients.summary_frame(alpha), alpha, self.use_t
        return [
            *self._opening,
            self._table(alpha, "Mean effect in the experiment"),
            coefficient_table("Coefficients", *shown, notes),
        ]


class ConfoundingResults(ConditionalResults):
    """The CATE and the confounding function. The attributes of `ConditionalResults` apply."""

    def confounding_test(self) -> HypothesisTest:
        """Test that the confounding function is zero."""
        which = slice(len(self._effect[0].labels()), None)
        null = "the observational sample has no hidden confounding along these terms."
        table = self.coefficients.summary_frame().iloc[which]
        test = self._coefficients.take(which).wald()
        return HypothesisTest(Check.of("Hidden confounding", null, test, table))

    def _sections(self, alpha: float) -> list[Table]:
        test = self.confounding_test()
        note = (
            f"Wald = {test.statistic:.2f}, df = {test.df}, p = {test.pvalue:.3f}. H0: {test.null}"
        )
        return [*super()._sections(alpha), note_section(note if test.df else test.null)]
