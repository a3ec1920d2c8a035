"""What an index says of past experiments."""

import numpy as np
import pandas as pd

from proxsurr.analysis.backtest import Backtest
from proxsurr.api.estimates import Estimates, Heading
from proxsurr.api.experiments import ExperimentResults
from proxsurr.estimators.experiments import Experiments
from proxsurr.report.notes import moved_subgroups_note
from proxsurr.report.programme import UNBOUNDED_SLOPE, backtest_section
from proxsurr.report.table import Table

_DECISIONS = ["launch", "hold"]


class BacktestResults(Estimates):
    """How well an index predicted past effects. `params` has the "slope" of true on predicted.

    The slope is one for an index that is right. It is corrected for the noise that an experiment's
    two estimates share, and its interval is infinite if the effects vary too little to tell. The
    attributes of `Estimates` apply.

    Attributes
    ----------
    naive_slope : float
        The slope of observed on predicted effects, which the shared noise biases.
    mean_error, error : float
        The mean and the root mean square of true less predicted effects, net of sampling noise.
    error_interval : tuple of float
        The interval for `error` in these experiments. If it starts at zero, they show no error.
    reasons : dict
        Why each effect that is left out has no estimate.
    alpha : float
        One minus the level of the intervals in `table` and of `error_interval`.
    """

    def __init__(self, found: Backtest, experiments: Experiments, alpha: float) -> None:
        self.naive_slope, self.mean_error = found.naive, float(found.gaps.values.mean())
        self.error, self.error_interval = found.gaps.error, found.gaps.error_interval(alpha)
        self._gaps = found.gaps
        self.alpha, predicted = alpha, ExperimentResults(experiments)
        self._rows = _table(predicted, found, experiments, alpha)
        heading = Heading(
            f"Back-test on {found.experiments:,} experiments",
            predicted.model.endog_names,
            [experiments.record.nobs, experiments.indices.each[0].sample.nobs],
            unbounded=UNBOUNDED_SLOPE,
            cov_type=predicted.cov_type,
            notes=[moved_subgroups_note(column) for column in experiments.moved_segments],
            reasons=self._rows["reason"].dropna().to_dict(),
        )
        super().__init__(heading, ["slope"], found.slope)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each experiment and arm, with its `predicted` and `observed` effect.

        Each has its `_se`, `_lower` and `_upper`, and `_launch`: whether the interval is above 0.
        """
        return self._rows.copy()

    @property
    def decisions(self) -> pd.DataFrame:
        """How often the index (rows) and the outcome (columns) say "launch" or "hold"."""
        known = self._rows[self._rows["reason"].isna()]
        by_index, by_outcome = known["predicted_launch"], known["observed_launch"]
        counts = [
            [(first & second).sum() for second in (by_outcome, ~by_outcome)]
            for first in (by_index, ~by_index)
        ]
        return pd.DataFrame(
            counts, pd.Index(_DECISIONS, name="index"), pd.Index(_DECISIONS, name="outcome")
        )

    @property
    def agreement(self) -> float:
        """The share of effects on which they agree."""
        counts = self.decisions.to_numpy()
        return float(np.trace(counts) / counts.sum())

    def _sections(self, alpha: float) -> list[Table]:
        figures = {"naive": self.naive_slope, "mean_error": self.mean_error, "error": self.error}
        figures["agreement"] = self.agreement
        section = backtest_section(figures, self._gaps.error_interval(alpha), alpha, self.decisions)
        return [self._table(alpha), section]


def _table(
    predicted: ExperimentResults, found: Backtest, experiments: Experiments, alpha: float
) -> pd.DataFrame:
    labels, figures = predicted.labels, predicted.summary_frame(alpha)
    table = pd.DataFrame(index=labels.index)
    observed, reasons = [], []
    for number, case in enumerate(experiments.cases):
        reasons += [found.reasons.get(number)] * len(case.arms.names)
        own = found.observed[number].table(alpha) if number in found.observed else {}
        observed.append(pd.DataFrame(own, range(len(case.arms.names)), figures.columns, float))
    for name, own in {"predicted": figures, "observed": pd.concat(observed)}.items():
        columns = [name, f"{name}_se", f"{name}_lower", f"{name}_upper"]
        table[columns] = own[["estimate", "se", "ci_lower", "ci_upper"]].to_numpy()
        table[f"{name}_launch"] = table[f"{name}_lower"] > 0
    table["reason"] = pd.Series(reasons, table.index, dtype=object)
    return labels.rename(columns={name: f"{name} (by)" for name in table}).join(table)
