"""The results of an experiment that is known only by its arms' moments."""

from typing import Any

import pandas as pd

from proxsurr.analysis.first_stage import first_stage, weakest
from proxsurr.api.estimates import Heading
from proxsurr.api.results import ArmResults
from proxsurr.core.inference import Inference
from proxsurr.core.measured_stages import variance_shares
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.given_moments import MomentEffects
from proxsurr.estimators.index import Index
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL
from proxsurr.formula.moments import ArmMoments
from proxsurr.formula.sample import SampleRecord, record_of
from proxsurr.report.notes import index_notes
from proxsurr.report.programme import pooled_notes, share_notes
from proxsurr.report.table import Table


class MomentResults(ArmResults[ArmMoments]):
    """The effects from `FittedIndex.estimate_from_moments`.

    The attributes of `Estimates`, `Results` and `ArmResults` apply.
    """

    def __init__(
        self, index: Index, moments: ArmMoments, found: MomentEffects, variance: Variance
    ) -> None:
        arms, nobs, strength = moments.arms, int(moments.counts.sum()), weakest(first_stage(index))
        title = f"{'Standard' if strength is None else 'Proximal'} surrogate index (from moments)"
        heading = Heading(title, index.terms.outcome_name, arms=arms, strength=strength)
        heading = heading._replace(weak_robust=strength is not None and variance.weak_robust)
        samples = [
            SampleRecord(EXPERIMENTAL, nobs, nobs, {}, None, None, None, {}),
            record_of(index.sample),
        ]
        super().__init__(heading, found.inference.estimate, variance, moments, samples, None, None)
        self._with_baseline, self._absorbed = found.inference, index.bridge.absorbed
        self._roles = index.terms.roles
        self._index_notes = index_notes(index, variance)
        shares = variance_shares(found.stage, variance)[1:]
        self._shares = pd.DataFrame(shares, self._names, [EXPERIMENTAL, OBSERVATIONAL])
        self._notes = pooled_notes([arms.levels[arm] for arm in found.pooled])

    @property
    def variance_shares(self) -> pd.DataFrame:
        """Each sample's share of each effect's variance; see `LinearResults.variance_shares`."""
        return self._shares.copy()

    def _with_control_mean(self, purpose: str) -> Inference:
        if self._absorbed:
            raise ProxsurrError(
                f"{purpose} needs the values of the levels of {listing(self._absorbed)}, and so "
                "the experiment's rows."
            )
        return self._with_baseline

    def _describe(self, fit: ArmMoments) -> tuple[dict[str, Any], list[str]]:
        return {"Treatment": fit.arms.description} | self._roles, self._index_notes

    def _sections(self, alpha: float) -> list[Table]:
        notes = [*self._notes, *share_notes(self._shares)]
        return [*self.opening_sections(), self._table(alpha, "Long-term effect", notes)]
