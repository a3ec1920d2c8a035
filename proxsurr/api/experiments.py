"""The results of many experiments on one index."""

from collections.abc import Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from proxsurr.analysis.first_stage import first_stage, weakest
from proxsurr.analysis.launch_checks import Concerns
from proxsurr.analysis.lift import lifts
from proxsurr.api.estimates import Estimates, Heading
from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.blockwise import Blockwise, Cases
from proxsurr.core.inference import Inference
from proxsurr.errors import ProxsurrError, check_choice, listing
from proxsurr.estimators.experiments import Experiments
from proxsurr.estimators.index import Index
from proxsurr.estimators.measured import without_controls
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL
from proxsurr.formula.groups import label
from proxsurr.formula.sample import SampleRecord, record_of
from proxsurr.report.notes import UNBOUNDED_LIFT, index_notes, moved_subgroups_note, second_notes
from proxsurr.report.options import listed
from proxsurr.report.programme import (
    SHARED_ERROR,
    adjusted_section,
    concern_notes,
    concern_words,
    segment_notes,
)
from proxsurr.report.sections import roles_table, sample_table
from proxsurr.report.table import Table


class ExperimentResults(Estimates):
    """The effects in many experiments, in rows such as ``"arm:experiment[7]"``.

    Several outcomes put their name first. Each row equals that experiment's own fit. One that
    cannot be estimated is NaN, with its cause in `reasons`. The attributes of `Estimates` apply,
    and make the joint covariance only of the rows that they need.
    """

    def __init__(self, experiments: Experiments, outcomes: Sequence[int] | None = None) -> None:
        every = experiments.indices.each
        self._experiments, chosen = experiments, list(outcomes or range(len(every)))
        self._outcomes = {every[number].terms.outcome_name: number for number in chosen}
        self._rows = _describe_rows(experiments, self._outcomes)
        indices = [every[number] for number in chosen]
        self._records = [experiments.record, *_observational_records(indices)]
        largest = self._records[0], max(self._records[1:], key=attrgetter("nobs"))
        self._absorbed = [index.bridge.absorbed for index in indices]
        self._notes = index_notes(indices[0], experiments.variance)
        strengths = [weakest(first_stage(index)) for index in indices]
        notes = segment_notes(experiments.by_in_index) + second_notes(experiments.covers_second)
        heading = Heading(
            f"Effects by {' and '.join(experiments.by)}",
            ", ".join(self._outcomes),
            [record.nobs for record in largest],
            strength=None if strengths[0] is None else float(np.min(np.array(strengths))),
            weak_robust=strengths[0] is not None and experiments.variance.weak_robust,
            clusters=[record.clusters for record in largest],
            cov_type=experiments.variance.cov_type,
            notes=[*map(moved_subgroups_note, experiments.moved_segments), *notes],
            reasons=self._rows["reason"].dropna().to_dict(),
        )
        super().__init__(heading, self._rows.index, self._view(_effects, self._rows["case"]))

    @property
    def cov_type(self) -> str:
        """The covariance; see `Results.cov_type`."""
        return self._experiments.variance.cov_type

    @property
    def labels(self) -> pd.DataFrame:
        """Each effect's labels in `by`, `outcome`, `arm` and `control`, and those arms' rows."""
        return _with_groups(self._experiments, self._rows.drop(columns=["case", "reason"]))

    @property
    def table(self) -> pd.DataFrame:
        """A tidy frame, with a row for each effect and 95% intervals.

        It has the columns of `labels` and `summary_frame`, `adjusted_pvalue`, `control_mean`,
        `lift` with its interval, and `reason`. `warning` says if the arms lost different shares of
        their rows, or differ on a proxy or on a term of both the index and `effect`.
        """
        return self._tidy(0.05)

    @cached_property
    def lift(self) -> Estimates:
        """Each effect as a share of its control mean; see `ArmResults.lift`."""
        absorbed = [name for names in self._absorbed for name in names]
        needs_levels = (
            f"lift needs the values of the levels of {listing(dict.fromkeys(absorbed))}, which "
            "estimate() has only without by=."
        )
        if all(self._absorbed):
            raise ProxsurrError(needs_levels)
        positive = self._control_means > 0
        lacking = self._rows.index[~positive & self._rows["reason"].isna()]
        reasons = dict.fromkeys(lacking, "A relative lift needs a positive control mean.")
        reasons |= dict.fromkeys(self._rows.index[np.isnan(self._control_means)], needs_levels)
        if not positive.any():
            raise ProxsurrError("No control mean is positive. Report the effects in `params`.")
        about = {"reasons": reasons | dict(self._heading.reasons), "unbounded": UNBOUNDED_LIFT}
        found = self._view(_lifts, self._rows["case"].where(positive, -1))
        return self._derived(self._names, found, title="Relative lift", **about)

    @property
    def variance_shares(self) -> pd.DataFrame:
        """Each sample's share of each effect's variance; see `LinearResults.variance_shares`."""
        found, cases = self._experiments.variance_shares, self._rows["case"]
        table = pd.DataFrame(np.nan, self._rows.index, [EXPERIMENTAL, OBSERVATIONAL])
        table.loc[cases >= 0] = np.vstack([found[case] for case in cases[cases >= 0].unique()])
        return table

    def total(self, terms: Sequence[str] | Mask | pd.Series | None = None) -> Estimates:
        """Add up some effects, such as those of the launches, with the error that they share.

        Effects that were chosen for their size add up to too much, and the interval does not allow
        for that.

        Parameters
        ----------
        terms : sequence of str or of bool, optional
            Rows of `params`, or a condition on `table`. By default, all that have an estimate.
            Several arms or segments of one experiment are added only if they are named.

        Returns
        -------
        Estimates
            The row "total", or with several outcomes one for each, such as ``"Y1:total"``.
        """
        known, notes = self._rows["reason"].isna().to_numpy(), list(self._heading.notes)
        named = terms is not None and infer_dtype(listed(terms)) != "boolean"
        chosen = known if terms is None else self._chosen(terms, named)
        if not named:
            self._check_one_each(chosen)
        if terms is None and not known.all():
            notes += [f"Left out, for lack of an estimate: {listing(self._rows.index[~known])}."]
        outcomes = self._rows["outcome"].to_numpy()
        present = list(dict.fromkeys(outcomes[chosen]))
        weights = np.array([chosen & (outcomes == name) for name in present], dtype=float)
        names = [f"{name}:total" for name in present] if len(self._outcomes) > 1 else ["total"]
        total = self._given.combine(weights)
        return self._derived(names, total, title="Sum of effects", reasons={}, notes=notes)

    def outcome(self, name: str) -> "ExperimentResults":
        """Give one outcome's results."""
        check_choice("name", name, self._outcomes)
        if len(self._outcomes) == 1:
            return self
        chosen = ExperimentResults(self._experiments, [self._outcomes[name]])
        chosen._concerns = self._concerns
        return chosen

    def remove_data(self) -> None:
        """Drop the rows, after making the whole joint covariance; see `Results.remove_data`."""
        _ = self._concerns
        self._experiments = self._experiments.without_rows()
        vars(self).pop("lift", None)
        self._given = self._view(_effects, self._rows["case"])

    def _check_one_each(self, chosen: Mask) -> None:
        """Refuse several effects of an experiment, which is a label in the first column of `by`."""
        rows, labels = self._rows[chosen], self._experiments.labels
        keys = rows[["outcome"]].assign(experiment=[labels[group][0] for group in rows["group"]])
        if len(several := rows.index[keys.duplicated(keep=False)]):
            raise ProxsurrError(
                f"Some experiments have several arms or segments: {listing(several)}. Their sum "
                "is no experiment's effect. Put the experiment first in by=, or pass total() the "
                "names of the rows that were launched."
            )

    def _chosen(self, terms: Any, named: bool) -> Mask:
        """Mark the rows that are `named` or meet a condition. Each must have an estimate."""
        if not named:
            if not isinstance(terms, pd.Series) and len(terms) != len(self._rows):
                raise ProxsurrError(
                    f"total() needs True or False for each of the {len(self._rows):,} rows of "
                    f"params, and was given {len(terms):,}."
                )
            condition = terms if isinstance(terms, pd.Series) else pd.Series(terms, self._names)
            if not condition.index.isin(self._rows.index).all():
                raise ProxsurrError(
                    "The condition for total() has lost the table's index, as after a merge. "
                    "Restore that, or pass its values in the table's order, with .to_numpy()."
                )
            terms = condition[condition].index
        chosen = np.isin(np.arange(len(self._rows)), self._positions(listed(terms)))
        if not chosen.any():
            raise ProxsurrError("total() needs at least one row of params, and was given none.")
        if len(lacking := self._rows.index[chosen & self._rows["reason"].notna()]):
            raise ProxsurrError(
                f"total() needs an estimate in each row. These have none: {listing(lacking)}."
            )
        return chosen

    def _view(self, view: Any, cases: pd.Series) -> Blockwise:
        """Give a function of each case's control mean and effects, with a value for each effect."""
        used, found = set(cases), self._experiments
        batches = [tuple(case for case in batch if case in used) for batch in found.batches]
        return Blockwise(cases.to_numpy(), partial(view, found), list(filter(None, batches)))

    @cached_property
    def _control_means(self) -> Floats:
        means = self._experiments.control_means
        return np.array([means.get(case, np.nan) for case in self._rows["case"]])

    @cached_property
    def _concerns(self) -> Concerns:
        return Concerns.of(self._experiments)

    @property
    def _warnings(self) -> pd.Series:
        words = [concern_words(self._concerns, group) for group in self._rows["group"]]
        return pd.Series(words, self._rows.index, object, "warning")

    def _table(self, alpha: float, title: str = "", notes: Sequence[str] = ()) -> Table:
        return super()._table(alpha, title, [*notes, *concern_notes(self._warnings)])

    def _tidy(self, alpha: float) -> pd.DataFrame:
        figures = self.summary_frame(alpha).assign(
            adjusted_pvalue=self.adjusted_pvalues(), control_mean=self._control_means
        )
        names = {"estimate": "lift", "ci_lower": "lift_lower", "ci_upper": "lift_upper"}
        lift = figures * np.nan
        if (self._control_means > 0).any():
            lift = self.lift.summary_frame(alpha)
        described, reasons = self._rows.drop(columns=["case", "reason"]), self._rows["reason"]
        parts = described, figures, lift[list(names)].rename(columns=names), reasons, self._warnings
        return _with_groups(self._experiments, pd.concat(parts, axis=1))

    def _sections(self, alpha: float) -> list[Table]:
        roles = {"Outcome": self._heading.outcome, "Groups": f"{len(self._experiments.labels):,}"}
        shared = self._experiments.shared_clusters
        return [
            roles_table(self.title, roles),
            sample_table(self._records, None, shared, self.cov_type, self._notes),
            self._table(alpha, "Long-term effects", [SHARED_ERROR]),
            adjusted_section(self._tidy(alpha)),
        ]


def _observational_records(indices: list[Index]) -> list[SampleRecord]:
    """Count the observational rows once, or for each outcome if they differ."""
    records = {index.terms.outcome_name: record_of(index.sample) for index in indices}
    first, *others = records.values()
    if all(record == first for record in others):
        return [first]
    return [record._replace(name=f"{record.name}, {name}") for name, record in records.items()]


def _describe_rows(experiments: Experiments, outcomes: dict[str, int]) -> pd.DataFrame:
    """Name each effect, and give its case, or -1 if it has no estimate."""
    rows, names = {}, {number: name for name, number in outcomes.items()}
    for number, (outcome, group, arms, counts, reason) in enumerate(experiments.cases):
        if outcome not in names:
            continue
        prefix = f"{names[outcome]}:" if len(names) > 1 else ""
        for name, arm, count in zip(arms.names, arms.levels[1:], counts[1:], strict=True):
            about = names[outcome], arm, arms.levels[0], count, counts[0], reason
            rows[f"{prefix}{name}:{label(experiments.by, group)}"] = (
                number % len(experiments.labels),
                -1 if reason else number,
                *about,
            )
    columns = ["group", "case", "outcome", "arm", "control", "rows", "control_rows", "reason"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).astype({"reason": object})


def _with_groups(experiments: Experiments, table: pd.DataFrame) -> pd.DataFrame:
    """Put a column for each of `by` in the place of the groups, under a name that is free."""
    names = [
        f"{name} (by)" if name in table.columns.drop("group") else name for name in experiments.by
    ]
    columns = (own[table["group"].to_numpy()] for own in experiments.label_columns)
    groups = pd.DataFrame(dict(zip(names, columns, strict=True)), table.index)
    return pd.concat([groups, table.drop(columns="group")], axis=1)


def _effects(experiments: Experiments, cases: Cases) -> Inference:
    return experiments.joint(cases).take(without_controls(experiments.arms(cases)))


def _lifts(experiments: Experiments, cases: Cases) -> Inference:
    return lifts(experiments.joint(cases), experiments.arms(cases), experiments.variance)
