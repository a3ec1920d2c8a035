"""The paper's validation design as users call it, its results and its two tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from proxsurr.analysis.first_stage import is_weak
from proxsurr.analysis.split_fits import Estimation
from proxsurr.analysis.splits import Splitting
from proxsurr.analysis.validation import Validation, run_validation
from proxsurr.api.model import repeated, resolve_inputs
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.estimators.bridge import METHODS
from proxsurr.formula.absorb import Absorb, absorbed_columns
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, parse_effect
from proxsurr.formula.specification import Family, Specification, families
from proxsurr.report.mathematics import joined
from proxsurr.report.numbers import Number, count, decimals_for, fixed, interval
from proxsurr.report.options import checked_labels, checked_published, listed
from proxsurr.report.table import Displayed, Table

if TYPE_CHECKING:
    from proxsurr.report.summary import Summary

EFFECTS = ("RCT", "Naive (1)", "Naive (2)", "Proximal")
DIAGNOSTICS = ("OLS", "IV")
_KEYS = ["outcome", "estimator", "term"]
_COUNTS = {"rows": "Exp. rows", "observational_rows": "Obs. rows"}


class ValidationResults(Displayed):
    """The estimates of `validate`, on one split or many."""

    def __init__(
        self, found: Validation, benchmark: str, groups: str | None, variance: Variance
    ) -> None:
        self._estimates, self._first_stage, self._failures, self._strata = found
        self._benchmark, self._groups, self._variance = benchmark, groups, variance
        self._weak_robust = variance.weak_robust and len(self._first_stage) > 0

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
        """One row for each split, outcome, estimator and term, with 95% intervals.

        `rows` and `observational_rows` count those that the estimator used of each part.
        """
        return self._estimates.copy()

    @property
    def first_stage(self) -> pd.DataFrame:
        """One row for each split, outcome and proxy; see `FittedIndex.first_stage`."""
        return self._first_stage.copy()

    @property
    def spread(self) -> pd.DataFrame:
        """Over the splits, the `median`, `median_se` and the central 95% (`lower`, `upper`)."""
        grouped = self._estimates.groupby(_KEYS, sort=False)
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
        if not self._has_diagnostic:
            raise ProxsurrError("The IV diagnostic does not apply: the bridge has the treatment.")
        errors = self._errors("HC1")
        remarks = [f"Standard errors are {errors}, with t tests."]
        return self._table(
            DIAGNOSTICS, "Coefficient", labels, digits, published, title, remarks, notes
        )

    def summary(self) -> "Summary":
        """Give both tables."""
        from proxsurr.report.summary import Summary

        return Summary(
            [self.effects_table(), *([self.diagnostic_table()] if self._has_diagnostic else [])]
        )

    @property
    def _has_diagnostic(self) -> bool:
        return bool(self._estimates["estimator"].isin(DIAGNOSTICS).any())

    def _errors(self, conventional: str) -> str:
        kind = f"clustered by {self._groups}" if self._groups else "robust"
        if self._variance.corrected:
            return f"{kind} and corrected for leverage"
        return kind if self._groups else f"{kind} ({conventional})"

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


def validate(
    formula: str,
    *,
    instruments: str | None = None,
    treatment: str,
    effect: str | None = None,
    data: Any,
    splits: int | str = 1,
    experimental_share: float = 0.5,
    strata: str | None = None,
    seed: int = 0,
    benchmark: str = "regression",
    weights: str | None = None,
    freq_weights: str | None = None,
    control: Any = None,
    estimand: str = "ate",
    absorb: Absorb = None,
    unsupported: str = "raise",
    family: Family = "gaussian",
    method: str = "2sls",
    cov_type: str = "robust",
    groups: str | None = None,
    weak_robust: bool = True,
    n_jobs: int | None = None,
    progress: bool = True,
) -> ValidationResults:
    """Test the surrogate indices on an experiment whose long-term outcome is known.

    Each split hides the outcome in one part of the rows and the treatment in the other, and
    gives the estimates of the paper's Tables 3 and 4. Each estimator uses the rows that it would
    use alone. Random splits of complete rows may share one set of levels and spline knots. A split
    that does not identify an estimate is left out and counted; it is an error if over a fifth are.

    Parameters
    ----------
    formula : str
        ``"Y ~ S + X | W"``. Several outcomes are joined by plus: ``"Y1 + Y2 ~ ..."``.
    instruments, treatment, effect, weights, control, estimand, absorb, unsupported, family
        As for `ProximalSurrogateIndex.from_formula`.
    freq_weights : str, optional
        Likewise. The copies of a row can fall on either side of a split.
    data : DataFrame
        The experiment, with every column.
    splits : int or str
        The number of random splits, or a 0/1 column that marks the experimental rows of one.
    experimental_share : float
        The share of the rows, or of the clusters, that a split makes experimental.
    strata : str, optional
        A pre-treatment column within whose levels to split, with the arms balanced in each. A
        level too small for both parts is observational. By default, the widest absorbed column or
        category in `effect` that has a level small enough to fall on one side, if there is one.
    seed : int
        Seeds the splits. The first split is the same however many follow.
    benchmark : {"regression", "aipw", "tmle"}
        The RCT row: the `effect` regression of the true outcome, or `TreatmentEffect`.
    method, cov_type, groups, weak_robust
        As for `ProximalSurrogateIndex.fit`. Random splits keep clusters whole.
    n_jobs, progress
        As for `ProximalSurrogateIndex.fit_crossfit`.

    Returns
    -------
    ValidationResults
    """
    check_choice("benchmark", benchmark, ["regression", "aipw", "tmle"])
    check_choice("method", method, METHODS)
    if estimand == "att" and benchmark != "regression":
        raise ProxsurrError(
            'The AIPW and TMLE benchmarks are not of estimand="att". Drop benchmark=.'
        )
    (frame,) = repeated([Frame(data, "data")], freq_weights, "validate")
    frame.require_memory("validate")
    namespace = Namespace([frame])
    (rows,), variance = resolve_inputs([frame], weights, cov_type, groups, weak_robust)
    parts = [frame.branch(), frame.branch()]
    parts[0].name, parts[1].name = EXPERIMENTAL, OBSERVATIONAL
    inputs = [rows._replace(absorb=columns) for columns in absorbed_columns(absorb, parts)]
    roles = treatment, control, estimand, unsupported
    bridges = BridgeFormula.parse_each(formula, instruments, namespace)
    models = [
        Specification(bridge, parse_effect(effect, *roles, bridge, namespace), own)
        for bridge, own in zip(bridges, families(family, bridges), strict=True)
    ]
    options = Splitting(splits, experimental_share, strata, seed, n_jobs, progress)
    found = run_validation(models, inputs, Estimation(method, benchmark, variance), options)
    return ValidationResults(found, benchmark, rows.groups, variance)
