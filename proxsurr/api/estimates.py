"""Named estimates with a joint covariance, under statsmodels' names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.first_stage import is_weak
from proxsurr.api.confidence_set import ConfidenceSet
from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.blockwise import Tested
from proxsurr.core.inference import Inference
from proxsurr.core.inversion import hulls
from proxsurr.core.multiple import MOST_CORRELATED, step_down
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.formula.syntax import parse_restrictions
from proxsurr.formula.treatment import Arms
from proxsurr.report.footer import CLUSTERS, ROWS, STRENGTH, Control, samples_of
from proxsurr.report.maketables_column import MaketablesColumn
from proxsurr.report.notes import SKEWED, gap_notes, interval_notes, reason_notes
from proxsurr.report.options import listed
from proxsurr.report.sections import coefficient_table
from proxsurr.report.table import Table

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults

    from proxsurr.report.summary import Summary


class Names(NamedTuple):
    """What table packages read from a result's `model`."""

    endog_names: str
    exog_names: list[str]


class Heading(NamedTuple):
    """What some estimates are of. `counts` and `clusters` have an entry for each sample."""

    title: str
    outcome: str
    counts: Sequence[int] = ()
    arms: Arms | None = None
    strength: float | None = None
    weak_robust: bool = False
    unbounded: str | None = None  # Why an interval would be infinite, if not for weak proxies.
    clusters: Sequence[int | None] = ()
    controls: Sequence[Control] | None = None
    cov_type: str | None = None
    reasons: Mapping[str, str] = {}  # Why any estimates are NaN.
    notes: Sequence[str] = ()


def stacked_frames(parts: Mapping[str, Estimates], alpha: float) -> pd.DataFrame:
    """Tabulate several estimates of the same effects. Several arms add an index level."""
    table = pd.concat({name: part.summary_frame(alpha) for name, part in parts.items()})
    return table.droplevel(1) if len(table) == len(parts) else table


class Estimates:
    """Some estimates and their joint covariance. Read-only, as are all results."""

    def __init__(self, heading: Heading, names: Sequence[str], inference: Tested) -> None:
        self._heading, self._names = heading, list(names)
        self._marginals, self._given = inference.estimate, inference

    @property
    def title(self) -> str:
        """What was estimated, and how."""
        return self._heading.title

    @property
    def model(self) -> Any:
        """The model; `endog_names` is the outcome and `exog_names` the index of `params`."""
        return Names(self._heading.outcome, list(self._names))

    @property
    def arms(self) -> Arms | None:
        """The treatment's `column` and its `levels`, the control first, if these compare arms."""
        return self._heading.arms

    @property
    def nobs(self) -> int:
        """The number of rows used, over all samples."""
        return sum(self._heading.counts)

    @property
    def statistics(self) -> dict[str, float]:
        """The figures that `compare` and maketables print below these estimates."""
        found = [
            *zip(ROWS, self._heading.counts, strict=False),
            *zip(CLUSTERS, self._clusters, strict=False),
            (STRENGTH, self._strength),
        ]
        return {label: value for label, value in found if value is not None}

    @property
    def fixed_effects(self) -> dict[str, list[str]]:
        """For each absorbed factor, or one of over ten levels, the samples that adjust for it."""
        controls = self.controls or []
        return {c.factor: samples_of(c.factor, controls) for c in controls if c.fixed_effect}

    @property
    def controls(self) -> Sequence[Control] | None:
        """Each categorical `factor` of any size with its `sample`, or None if not recorded."""
        return self._heading.controls

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._marginals.values)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._marginals.errors)

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self._series(self._marginals.table()["tvalue"])

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for zero, from the test that gives `conf_int`."""
        return self._series(self._inference.pvalues)

    @property
    def weak_robust(self) -> bool:
        """Whether there are proxies, and the p-values and intervals survive weak ones."""
        return self._heading.weak_robust

    @property
    def dfs(self) -> pd.Series:
        """Each estimate's degrees of freedom: infinite for the normal, zero for no interval."""
        return self._series(self._marginals.dfs)

    @property
    def use_t(self) -> bool:
        """Whether inference uses Student's t, as it does by default, and not the normal."""
        return bool(np.isfinite(self.df_resid))

    @property
    def df_resid(self) -> float:
        """The smallest of `dfs`."""
        return float(np.nanmin(self._marginals.dfs))

    @property
    def reasons(self) -> pd.Series:
        """Why each estimate that is NaN could not be made; empty if none is."""
        return pd.Series(dict(self._heading.reasons), dtype=object)

    def adjusted_pvalues(self) -> pd.Series:
        """Adjust `pvalues` so that the chance of any false rejection is at most the level.

        This is Romano and Wolf's step-down, from the estimates' correlations. With weak proxies,
        which make those unreliable, or over 100 rows, it is Holm and Sidak's. Rows
        with no p-value do not count.

        Returns
        -------
        pandas.Series
        """
        pvalues, errors = self._inference.pvalues, self._marginals.errors
        tested = np.flatnonzero(~np.isnan(pvalues) & (errors > 0))
        correlations = None
        if 1 < len(tested) <= MOST_CORRELATED and not is_weak(self._strength):
            covariance = self._inference.take(tested).estimate.covariance
            correlations = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        adjusted = self._series(pvalues)
        adjusted.iloc[tested] = step_down(pvalues[tested], correlations)
        return adjusted

    def cov_params(self) -> pd.DataFrame:
        """Give the joint covariance of `params`."""
        joint = self._given.take(np.arange(len(self._names))).estimate
        return pd.DataFrame(joint.covariance.copy(), self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give intervals at level ``1 - alpha``, with their ends in columns 0 and 1.

        Each is the hull of a `confidence_set`, and is infinite where the data cannot bound it.
        """
        return pd.DataFrame(hulls(self._inference.sets(alpha)), self._names)

    def confidence_set(self, name: str | None = None, alpha: float = 0.05) -> ConfidenceSet:
        """Give the values of one estimate that its test does not reject.

        Parameters
        ----------
        name : str, optional
            A row of `params`, where there are several.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        ConfidenceSet
        """
        name = self._names[0] if name is None and len(self._names) == 1 else name
        check_choice("name", name, self._names)
        return ConfidenceSet.of(self._inference, self._names.index(str(name)), alpha)

    def summary_frame(
        self, alpha: float = 0.05, terms: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Give the columns estimate, se, tvalue, pvalue, ci_lower and ci_upper.

        `terms` picks rows of `params`, which saves computing the others' confidence sets.
        """
        names = self._names if terms is None else listed(terms)
        return pd.DataFrame(self._among(names).table(alpha), index=names)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the results, with intervals at level ``1 - alpha``.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            Print it, or call `as_latex`, `as_html` or `as_csv`.
        """
        from proxsurr.report.summary import Summary

        return Summary(self._sections(alpha))

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear restrictions one by one.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Constraints as statsmodels takes them: ``"arm[T.b] - arm[T.c] = 0"``, a matrix R
            for ``R @ params = 0``, or ``(R, q)``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from proxsurr.api.contrast import Contrasts

        _, null, restricted = self._restrict(r_matrix)
        return Contrasts(restricted, null)

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> ContrastResults:
        """Test linear restrictions jointly.

        The statistic is Wald's, as chi-squared or as Hotelling's F. The p-value is that of the
        test behind `conf_int`, so with proxies it survives weak ones.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As for `t_test`. Commas separate several constraints.
        scalar : bool
            As in statsmodels, False gives the statistic as a 1 by 1 array.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from proxsurr.api.contrast import joint_test

        matrix, null, restricted = self._restrict(r_matrix)
        test = restricted.wald(null)
        repeated = test.restrictions < np.linalg.matrix_rank(np.column_stack([matrix, null]))
        if repeated and not (test.restrictions and restricted.estimate.can_test(null)):
            raise ProxsurrError(
                "These restrictions cannot be tested jointly: they contradict each other, or "
                "outnumber the clusters. Test fewer at once."
            )
        df = np.inf if restricted.by_bonferroni else restricted.estimate.joint_df
        return joint_test(test, df, scalar)

    def to_list(self) -> list[MaketablesColumn]:
        """Give these results in maketables' plug-in format. maketables calls this itself."""
        # It takes anything with `params` for a statsmodels result before it looks for a plug-in.
        heading = self._heading
        footer = self.statistics, self.fixed_effects, heading.cov_type, len(heading.counts)
        return [MaketablesColumn(self.summary_frame, heading.outcome, *footer)]

    def __repr__(self) -> str:
        return self._table(0.05).as_text()

    def _repr_html_(self) -> str:
        return self._table(0.05).as_html()

    @property
    def _inference(self) -> Tested:
        """The estimate with its tests. Results whose tests cost a pass make them when asked."""
        return self._given

    @property
    def _strength(self) -> float | None:
        """The smallest first-stage F, if there are proxies."""
        return self._heading.strength

    @property
    def _clusters(self) -> Sequence[int | None]:
        """Each sample's clusters. Counting them can cost a pass, so results do it when asked."""
        return self._heading.clusters

    def _sections(self, alpha: float) -> list[Table]:
        return [self._table(alpha)]

    def _among(self, names: list[str]) -> Tested:
        """Give some of the estimates with their tests."""
        if names == self._names:
            return self._inference
        return self._inference.take(self._positions(names))

    def _positions(self, names: list[str]) -> Positions:
        for name in set(names).difference(self._names):
            check_choice("each of terms", name, self._names)
        return pd.Index(self._names).get_indexer_for(names)

    def _table(self, alpha: float, title: str = "", notes: Sequence[str] = ()) -> Table:
        return self._table_of(self._names, self._inference, alpha, title, notes)

    def _table_of(
        self, names: list[str], inference: Tested, alpha: float, title: str, notes: Sequence[str]
    ) -> Table:
        frame, outcome = pd.DataFrame(inference.table(alpha), names), self._heading.outcome
        sets = dict(zip(names, inference.sets(alpha), strict=True)) if inference.tests else {}
        about = inference.estimate.dfs, self.weak_robust, self._heading.unbounded
        skewed = [SKEWED] if inference.skewed.any() else []
        notes = [*interval_notes(frame, *about), *skewed, *gap_notes(sets), *notes]
        notes += [*reason_notes(self._heading.reasons), *self._heading.notes]
        return coefficient_table(title or self.title, outcome, frame, alpha, self.use_t, notes)

    def _series(self, values: Floats) -> pd.Series:
        return pd.Series(values, index=self._names, copy=True)

    def _restrict(self, restrictions: Any) -> tuple[Floats, Floats, Inference]:
        """Give R and q of R @ params = q, and the estimate of the left side."""
        matrix, null = parse_restrictions(restrictions, self._names)
        restricted = self._inference.combine(matrix)
        if np.isnan(restricted.estimate.covariance).any() or not matrix.any(axis=1).all():
            raise ProxsurrError("A restriction names no term, or one that has no standard error.")
        return matrix, null, restricted

    def _derived(self, names: Sequence[str], inference: Tested, **changes: Any) -> Estimates:
        """Give other estimates from the same rows, under a heading with some changes."""
        return Estimates(self._derived_heading(**changes), names, inference)

    def _derived_heading(self, **changes: Any) -> Heading:
        heading = self._heading._replace(
            strength=self._strength, clusters=self._clusters, **changes
        )
        if list(heading.counts) != list(self._heading.counts):  # Clusters may have gone with rows.
            heading = heading._replace(clusters=())
        return heading
