"""The results of an experiment in which some of the outcomes have come in."""

from functools import cached_property
from typing import Any

import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.api.checks import HypothesisTest
from proxsurr.api.estimates import Heading
from proxsurr.api.results import ArmResults
from proxsurr.core.inference import Inference
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.seen_outcomes import SeenOutcomes
from proxsurr.nuisance.response import Response
from proxsurr.report.design_notes import response_roles
from proxsurr.report.notes import second_notes
from proxsurr.report.sections import check_section
from proxsurr.report.table import Table

_ANY_INDEX = "The estimate does not need the index to be right: a good one only sharpens it."
_COVERS_CURVED = (
    "Some rows are far less often seen than others, so the interval also covers an estimate in "
    "which the outcome is curved in the chance of being seen."
)


class SeenOutcomeResults(ArmResults[SeenOutcomes]):
    """Effects that are right if the model of response is, whatever the index.

    The attributes of `Estimates`, `Results` and `ArmResults` apply.

    Attributes
    ----------
    seen : int
        The rows that have the outcome.
    """

    def __init__(self, fit: SeenOutcomes, options: Response, heading: Heading, model: Any) -> None:
        self._with_baseline, experiment = fit.estimate(), fit.experiment
        title = "Effect with the outcomes seen"
        heading = heading._replace(title=title, weak_robust=False, unbounded=None)
        found = self._with_baseline.estimate, fit.effects.variance, fit, [experiment.sample]
        super().__init__(heading, *found, model, experiment.formula)
        self.seen, self._absorbed = fit.seen.sample.nobs, experiment.sample.source.absorb
        self._response = response_roles(
            fit.response, options, "the treatment and the model's terms"
        )
        self._interval_notes = [_ANY_INDEX, *second_notes(fit.covers_second)]
        self._interval_notes += [_COVERS_CURVED] if fit.covers_curved else []

    def index_test(self) -> HypothesisTest:
        """Test that the treatment has the same effect on the index as on the outcome.

        Returns
        -------
        HypothesisTest
            Its `table` has the effect on the outcome minus the index in the rows seen, with the
            bridge's error, and by default a test that survives weak proxies.
        """
        return HypothesisTest(self._index_test)

    @cached_property
    def _index_test(self) -> Check:
        error = self._require_rows("index_test").index_error()
        null = "the treatment has the same effect on the index as on the outcome."
        table = pd.DataFrame(error.table(), self._names)
        return Check.of("Outcome against index", null, error.wald(), table)

    def _with_control_mean(self, purpose: str) -> Inference:
        if self._absorbed:
            raise ProxsurrError(
                f"{purpose} needs the values of the absorbed levels, which with_outcomes() does "
                "not estimate. Write them in effect=, in C()."
            )
        return self._with_baseline

    def _describe(self, fit: SeenOutcomes) -> tuple[dict[str, Any], list[str]]:
        effect = {"Effect regression": fit.experiment.effect.formula}
        return fit.experiment.roles() | effect | self._response, []

    def _sections(self, alpha: float) -> list[Table]:
        effects = self._table(alpha, "Long-term effect", self._interval_notes)
        return [*self.opening_sections(), effects, check_section(self._index_test)]
