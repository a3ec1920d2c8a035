"""The two tables of the validation design."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.first_stage import is_weak
from proxsurr.analysis.validation import Validation
from proxsurr.core.variance import Variance
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL
from proxsurr.report.mathematics import joined
from proxsurr.report.numbers import Number, count, decimals_for, fixed, interval
from proxsurr.report.options import checked_labels, checked_published, listed
from proxsurr.report.table import Table

EFFECTS = ("RCT", "Naive (1)", "Naive (2)", "Proximal")
DIAGNOSTICS = ("OLS", "IV")
_KEYS = ["outcome", "estimator", "term"]
_COUNTS = {"rows": "Exp. rows", "observational_rows": "Obs. rows"}


class Display(NamedTuple):
    """What a user may choose of a table."""

    labels: Mapping[str, str] | None
    digits: int | None
    published: pd.DataFrame | None
    title: str
    notes: Sequence[str]


class ValidationTables:
    """The tables of what a validation `found`."""

    def __init__(
        self, found: Validation, benchmark: str, groups: str | None, variance: Variance
    ) -> None:
        self._estimates, self._first_stage, self._failures, self._strata = found
        self._benchmark, self._groups, self._variance = benchmark, groups, variance
        self._weak_robust = variance.weak_robust and len(self._first_stage) > 0
        self.splits = self._estimates["split"].nunique()

    @property
    def spread(self) -> pd.DataFrame:
        """The estimates' medians and central 95% over the splits."""
        grouped = self._estimates.groupby(_KEYS, sort=False)
        estimates = grouped["estimate"]
        columns = {"median": estimates.median(), "median_se": grouped["se"].median()}
        return pd.DataFrame(
            columns | {"lower": estimates.quantile(0.025), "upper": estimates.quantile(0.975)}
        )

    def effects(self, display: Display) -> Table:
        """Give the paper's Table 3."""
        errors = self._errors(self._variance.cov_type)
        remarks = [f"Standard errors are {errors}; those of the indices carry both samples' error."]
        if self._benchmark != "regression":
            remarks.append(f"The RCT row is cross-fitted {self._benchmark.upper()}.")
        if len(self._first_stage):
            by_fit = self._first_stage.groupby(["split", "outcome"])
            strength = by_fit["conditional_f"].min().median()
            caveat = ", so the proxy is weak"
            caveat += "" if self._weak_robust else " and its Wald test unreliable"
            weak = caveat if is_weak(strength) else ""
            remarks.append(
                f"The {'median ' if self.splits > 1 else ''}first-stage F is {strength:.1f}{weak}."
                if pd.notna(strength)
                else "There is no valid first-stage F, so a Wald test is unreliable."
            )
        return self._table(EFFECTS, "Estimate", remarks, display)

    def diagnostic(self, display: Display) -> Table:
        """Give its Table 4."""
        remarks = [f"Standard errors are {self._errors('HC1')}, with t tests."]
        return self._table(DIAGNOSTICS, "Coefficient", remarks, display)

    def _errors(self, conventional: str) -> str:
        kind = f"clustered by {self._groups}" if self._groups else "robust"
        if self._variance.corrected:
            return f"{kind} and corrected for leverage"
        return kind if self._groups else f"{kind} ({conventional})"

    def _table(
        self,
        estimators: Sequence[str],
        heading: str,
        remarks: list[str],
        display: Display,
    ) -> Table:
        labels, digits, published, title, notes = display
        single, labels = self.splits == 1, checked_labels(labels)
        if single:
            tidy = self._estimates.drop(columns="split")
        else:
            medians = self._estimates.groupby(_KEYS)[list(_COUNTS)].median().round().astype(int)
            tidy = self.spread.reset_index().join(medians, on=_KEYS)
        tidy = tidy[tidy["estimator"].isin(estimators)].reset_index(drop=True)
        if single:
            header, shown = [heading, "Std. error", "p-value"], ["estimate", "se", "pvalue"]
            ends = (
                ["ci_lower", "ci_upper"] if estimators == DIAGNOSTICS or self._weak_robust else []
            )
            header += ["95% interval"] if ends else []
            if self._weak_robust:
                remarks.append("P-values and intervals that use the proxies survive weak ones.")
        else:
            header, shown = ["Median", "Median SE", "Central 95%"], ["median", "median_se"]
            ends = ["lower", "upper"]
            remarks = [f"Over {self.splits:,} random splits.", *remarks]
        if self._strata is not None:
            strata = labels.get(self._strata, self._strata)
            remarks.append(joined("Splits are drawn within ", strata, ", with the arms balanced."))
        counts, note = _counts(tidy, single)
        header += [_COUNTS[key] for key in counts]
        remarks.append(note)
        if self._failures:
            remarks.append(f"Left out: {len(self._failures):,} more that identify no estimate.")
        if published is not None:
            figures = checked_published(published).add_prefix("published_")
            tidy = tidy.join(figures, on=["outcome", "estimator"])
            header, shown = ["Published", "Its SE", *header], [*figures, *shown]
        rows: list[list[str]] = []
        for number, (outcome, panel) in enumerate(tidy.groupby("outcome", sort=False)):
            letter = chr(ord("A") + number) if number < 26 else number + 1
            rows.append([joined(f"Panel {letter}: ", labels.get(outcome, outcome))])
            decimals = decimals_for(np.array(panel["se" if single else "median_se"]), digits)
            for _, row in panel.iterrows():
                name = labels.get(row["estimator"], row["estimator"])
                cells = [fixed(row[key], 3 if key == "pvalue" else decimals) for key in shown]
                if ends:
                    low, high = (fixed(row[key], decimals) for key in ends)
                    cells.append(interval(low, high))
                cells += [count(row[key]) if row[key] else Number("") for key in counts]
                if panel["term"].nunique() > 1:
                    name = joined(name, ", ", labels.get(row["term"], row["term"]))
                rows.append([name, *cells])
        return Table(["", *header], rows, title, [*remarks, *listed(notes)], tidy=tidy)


def _counts(tidy: pd.DataFrame, single: bool) -> tuple[list[str], str]:
    """Give the columns that count rows, and a note, which does alone if all the counts agree."""
    found = {key: tidy.loc[tidy[key] > 0, key].unique() for key in _COUNTS if tidy[key].any()}
    if max(map(len, found.values())) > 1:
        medians = "" if single else "; the counts are medians"
        return list(found), f"Each estimator uses the rows that have its columns{medians}."
    parts = zip(found.values(), (EXPERIMENTAL, OBSERVATIONAL), strict=False)
    sizes = " and ".join(f"{size:,} {name}" for (size,), name in parts)
    return [], f"The {'' if single else 'median '}split has {sizes} rows."
