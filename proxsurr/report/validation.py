"""The results of the validation design, and the paper's two tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from proxsurr.analysis.first_stage import is_weak
from proxsurr.analysis.validation import Validation
from proxsurr.report.numbers import Number, decimals_for, fixed
from proxsurr.report.options import checked_labels, checked_published, listed
from proxsurr.report.table import Displayed, Table

if TYPE_CHECKING:
    from proxsurr.report.summary import Summary

EFFECTS = ("RCT", "Naive (1)", "Naive (2)", "Proximal")
DIAGNOSTICS = ("OLS", "IV")


class ValidationResults(Displayed):
    """The estimates of `validate`, on one split or many."""

    def __init__(self, found: Validation, benchmark: str, groups: str | None) -> None:
        self._estimates, self._first_stage, self._failures = found
        self._benchmark, self._groups = benchmark, groups

    @property
    def failures(self) -> list[str]:
        """Why each split that was left out could not be estimated."""
        return list(self._failures)

    @property
    def splits(self) -> int:
        """The number of splits estimated."""
        return self._estimates["split"].nunique()

    @property
    def estimates(self) -> pd.DataFrame:
        """One row for each split, outcome, estimator and term, with 95% intervals."""
        return self._estimates.copy()

    @property
    def first_stage(self) -> pd.DataFrame:
        """One row for each split, outcome and proxy; see `FittedIndex.first_stage`."""
        return self._first_stage.copy()

    @property
    def spread(self) -> pd.DataFrame:
        """Over the splits, the `median`, `median_se` and the central 95% (`lower`, `upper`)."""
        grouped = self._estimates.groupby(["outcome", "estimator", "term"], sort=False)
        estimates = grouped["estimate"]
        columns = {"median": estimates.median(), "median_se": grouped["se"].median()}
        return pd.DataFrame(
            columns | {"lower": estimates.quantile(0.025), "upper": estimates.quantile(0.975)}
        )

    def effects_table(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        published: pd.DataFrame | None = None,
        title: str = "Estimates of the long-term effect",
        notes: Sequence[str] = (),
    ) -> Table:
        """Give Table 3: the experiment's own estimate, two standard indices and the proximal one.

        Parameters
        ----------
        labels : mapping, optional
            Display names for outcomes and estimators.
        digits : int, optional
            Decimals. By default, enough for three digits of each panel's median standard error.
        published : DataFrame, optional
            Figures to show alongside: `estimate` and `se`, indexed by outcome and estimator.
        title : str
            The caption.
        notes : sequence of str
            Remarks to add below.

        Returns
        -------
        Table
            A panel for each outcome. With many splits, the median and the central 95%.
        """
        errors = f"clustered by {self._groups}" if self._groups else "robust (HC0)"
        remarks = [f"Standard errors are {errors}; those of the indices carry both samples' error."]
        if self._benchmark != "regression":
            remarks.append(f"The RCT row is cross-fitted {self._benchmark.upper()}.")
        if len(self._first_stage):
            strength = (
                self._first_stage.groupby(["split", "outcome"])["conditional_f"].min().median()
            )
            weak = (
                ", so the proxy is weak and its Wald test unreliable" if is_weak(strength) else ""
            )
            remarks.append(
                f"The {'median ' if self.splits > 1 else ''}first-stage F is {strength:.1f}{weak}."
                if pd.notna(strength)
                else "There is no valid first-stage F, so the Wald test is unreliable."
            )
        return self._table(EFFECTS, "Estimate", labels, digits, published, title, remarks, notes)

    def diagnostic_table(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        published: pd.DataFrame | None = None,
        title: str = "The treatment's coefficient, given the surrogates",
        notes: Sequence[str] = (),
    ) -> Table:
        """Give Table 4, the IV diagnostic. The parameters are those of `effects_table`."""
        errors = f"clustered by {self._groups}" if self._groups else "robust (HC1)"
        remarks = [f"Standard errors are {errors}, with t tests."]
        return self._table(
            DIAGNOSTICS, "Coefficient", labels, digits, published, title, remarks, notes
        )

    def summary(self) -> Summary:
        """Give both tables."""
        from proxsurr.report.summary import Summary

        return Summary([self.effects_table(), self.diagnostic_table()])

    def _table(
        self,
        estimators: Sequence[str],
        heading: str,
        labels: Mapping[str, str] | None,
        digits: int | None,
        published: pd.DataFrame | None,
        title: str,
        remarks: list[str],
        notes: Sequence[str],
    ) -> Table:
        single, labels = self.splits == 1, checked_labels(labels)
        tidy = self._estimates.drop(columns="split") if single else self.spread.reset_index()
        tidy = tidy[tidy["estimator"].isin(estimators)].reset_index(drop=True)
        if single:
            header, shown = [heading, "Std. error", "p-value"], ["estimate", "se", "pvalue"]
            ends = ["ci_lower", "ci_upper"] if estimators == DIAGNOSTICS else []
            header += ["95% interval"] if ends else []
        else:
            header, shown = ["Median", "Median SE", "Central 95%"], ["median", "median_se"]
            ends = ["lower", "upper"]
            remarks = [f"Over {self.splits:,} random splits.", *remarks]
        if self._failures:
            remarks = [
                *remarks,
                f"Left out: {len(self._failures):,} more that identify no estimate.",
            ]
        if published is not None:
            figures = checked_published(published).add_prefix("published_")
            tidy = tidy.join(figures, on=["outcome", "estimator"])
            header, shown = ["Published", "Its SE", *header], [*figures, *shown]
        rows: list[list[str]] = []
        for number, (outcome, panel) in enumerate(tidy.groupby("outcome", sort=False)):
            letter = chr(ord("A") + number) if number < 26 else number + 1
            rows.append([f"Panel {letter}: {labels.get(outcome, outcome)}"])
            decimals = decimals_for(np.array(panel["se" if single else "median_se"]), digits)
            for _, row in panel.iterrows():
                name = labels.get(row["estimator"], row["estimator"])
                cells = [fixed(row[key], 3 if key == "pvalue" else decimals) for key in shown]
                if ends:
                    cells.append(
                        Number(f"[{', '.join(fixed(row[key], decimals) for key in ends)}]")
                    )
                if panel["term"].nunique() > 1:
                    name += f", {labels.get(row['term'], row['term'])}"
                rows.append([name, *cells])
        return Table(["", *header], rows, title, [*remarks, *listed(notes)], tidy=tidy)
