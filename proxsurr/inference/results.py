"""What all fitted models share: their samples and, where there are arms, means and lift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Mask
from proxsurr.errors import ProxsurrError
from proxsurr.formula.sample import Sample, SampleRecord
from proxsurr.formula.treatment import Arms
from proxsurr.gmm.covariance import Estimate
from proxsurr.inference.estimates import Estimates
from proxsurr.report.sections import roles_table, sample_table
from proxsurr.report.table import Table

_ZERO_BELOW = 1e-6  # A control mean this small beside the effects is what a solver left of zero.


class Contrasts(Estimates):
    """Estimates that compare treated arms with a control."""

    def __init__(self, arms: Arms, *estimates: Any, **options: Any) -> None:
        super().__init__(*estimates, **options)
        self._arms = arms

    @property
    def arms(self) -> Arms:
        """The treatment's `column` and its `levels`, the control first."""
        return self._arms


class Results(Estimates):
    """Estimates, with the samples that they came from."""

    def __init__(
        self,
        title: str,
        outcome: str,
        names: Sequence[str],
        estimate: Estimate,
        samples: Sequence[Sample | SampleRecord],
        model: Any = None,
    ) -> None:
        super().__init__(title, outcome, names, estimate, sum(sample.nobs for sample in samples))
        self._samples, self._model = list(samples), model
        if model is not None:
            model.exog_names = list(names)  # The arms are known only once the data are read.

    @property
    def model(self) -> Any:
        """The model that was fitted."""
        return super().model if self._model is None else self._model

    @property
    def cov_type(self) -> str:
        """Either "HC0" or "cluster"."""
        return "cluster" if any(sample.groups for sample in self._samples) else "HC0"

    @property
    def samples(self) -> pd.DataFrame:
        """For each sample, the rows `used` and `dropped`, and the `clusters` if clustered."""
        records = self._records()
        rows = {r.name: (r.nobs, r.total - r.nobs, r.clusters) for r in records}
        table = pd.DataFrame.from_dict(rows, "index", columns=["used", "dropped", "clusters"])
        return table.astype({"clusters": "Int64"})

    @property
    def row_masks(self) -> dict[str, Mask]:
        """For each sample in memory, which rows of its frame were used, by position."""
        return {s.frame.name: s.mask for s in self._samples if isinstance(s, Sample)}

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _footer(self) -> dict[str, float]:
        counts = [sample.nobs for sample in self._samples]
        return dict(zip(["Rows", "Observational rows"], counts, strict=False))

    def _derived(self, title: str, names: Sequence[str], estimate: Estimate) -> Estimates:
        """Give other estimates from the same rows."""
        return Estimates(title, self._outcome, names, estimate, self.nobs, footer=self._footer)

    def _records(self) -> list[SampleRecord]:
        return [s.record if isinstance(s, Sample) else s for s in self._samples]

    def _opening(self, roles: dict[str, Any], notes: Sequence[str] = ()) -> list[Table]:
        """Give the first two tables of a summary: the roles and the samples."""
        found = [sample.cluster_labels for sample in self._samples if isinstance(sample, Sample)]
        labels = [clusters for clusters in found if clusters is not None]
        shared = len(labels[0].intersection(labels[1])) if len(labels) == 2 else 0
        return [
            roles_table(self._title, {"Outcome": self._outcome} | roles),
            sample_table(self._records(), shared, self.df_resid, notes),
        ]


class ArmResults(Results):
    """The effects of treated arms against the control."""

    def __init__(
        self,
        title: str,
        outcome: str,
        arms: Arms,
        baseline_and_effects: Estimate,
        samples: Sequence[Sample | SampleRecord],
        model: Any = None,
    ) -> None:
        effects = baseline_and_effects.take(slice(1, None))
        super().__init__(title, outcome, arms.names, effects, samples, model)
        self._arms, self._joint = arms, baseline_and_effects

    @property
    def arms(self) -> Arms:
        """The treatment's `column` and its `levels`, the control first."""
        return self._arms

    @property
    def arm_means(self) -> Estimates:
        """The mean outcome if the whole experiment were in each arm, the control first."""
        weights = np.eye(len(self._arms.levels))
        weights[:, 0] = 1
        names = [f"{self._arms.column}[{level}]" for level in self._arms.levels]
        means = self._joint.combine(weights)
        return super()._derived("Mean outcome under each arm", names, means)

    @property
    def lift(self) -> Estimates:
        """Each effect as a share of the control mean (0.05 is 5%), by the delta method."""
        baseline, *effects = self._joint.values
        scale = np.sqrt(np.nansum([np.square(effects), np.diag(self._estimate.covariance)]))
        if abs(baseline) <= _ZERO_BELOW * scale:
            baseline = 0.0
        if baseline <= 0:
            raise ProxsurrError(
                f"The mean of {self._outcome!r} under control is {baseline:.4g}, and a relative "
                "lift needs it to be positive. Report the effect in `params`."
            )
        ratios = np.array(effects) / baseline
        gradient = np.column_stack([-ratios, np.eye(len(ratios))]) / baseline
        lift = self._joint.combine(gradient)._replace(values=ratios)
        return self._derived("Relative lift", self._names, lift)

    def _derived(self, title: str, names: Sequence[str], estimate: Estimate) -> Estimates:
        """Give other contrasts of the same arms."""
        return Contrasts(
            self._arms, title, self._outcome, names, estimate, self.nobs, footer=self._footer
        )

    def _arm_position(self, arm: Any) -> int:
        """Find a treated arm, by its level or its name in `params`."""
        treated = list(self._arms.levels[1:])
        if arm is None and len(treated) == 1:
            return 0
        arm = self._arms.level(arm)
        for options in (treated, self._names):
            if arm in options:
                return options.index(arm)
        raise ProxsurrError(f"Say which treated arm you mean, one of {treated} (arm=).")
