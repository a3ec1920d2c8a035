"""Named estimates with a joint covariance, under statsmodels' names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate
from proxsurr.errors import ProxsurrError
from proxsurr.formula.syntax import parse_restrictions
from proxsurr.formula.treatment import Arms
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
    """What some estimates are of. `counts` has each sample's rows."""

    title: str
    outcome: str
    counts: Sequence[int] = ()
    arms: Arms | None = None
    strength: float | None = None


def stacked_frames(parts: Mapping[str, Estimates], alpha: float) -> pd.DataFrame:
    """Tabulate several estimates of the same effects. Several arms add an index level."""
    table = pd.concat({name: part.summary_frame(alpha) for name, part in parts.items()})
    return table.droplevel(1) if len(table) == len(parts) else table


class Estimates:
    """Some estimates and their joint covariance. Read-only, as are all results."""

    def __init__(self, heading: Heading, names: Sequence[str], estimate: Estimate) -> None:
        self._heading, self._names, self._estimate = heading, list(names), estimate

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
        """The figures that `compare` prints below these estimates."""
        labels = ["Rows", "Observational rows"]
        found: dict[str, float] = dict(zip(labels, self._heading.counts, strict=False))
        return found if self._strength is None else found | {"First-stage F": self._strength}

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._column("estimate")

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._column("se")

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self._column("tvalue")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for zero."""
        return self._column("pvalue")

    @property
    def use_t(self) -> bool:
        """Whether inference uses Student's t, as it does with clusters, and not the normal."""
        return bool(np.isfinite(self.df_resid))

    @property
    def df_resid(self) -> float:
        """The degrees of freedom of the t distribution; infinite for the normal.

        Where they differ by row, as between subgroups, this is the smallest.
        """
        return float(self._estimate.dfs.min())

    def cov_params(self) -> pd.DataFrame:
        """Give the joint covariance of `params`."""
        return pd.DataFrame(self._estimate.covariance.copy(), self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give Wald intervals at level ``1 - alpha``, with their ends in columns 0 and 1."""
        return self.summary_frame(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the columns estimate, se, tvalue, pvalue, ci_lower and ci_upper."""
        return pd.DataFrame(self._estimate.table(alpha), index=self._names)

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
        from statsmodels.stats.contrast import ContrastResults

        _, null, restricted = self._restrict(r_matrix)
        statistic, df = (restricted.values - null) / restricted.errors, restricted.dfs.min()
        common = {"effect": restricted.values, "sd": restricted.errors, "df_denom": df}
        if np.isfinite(df):
            return ContrastResults(t=statistic, **common)
        return ContrastResults(statistic=statistic, distribution="norm", **common)

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> ContrastResults:
        """Test linear restrictions jointly: chi-squared or, with clusters, Hotelling's F.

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
        from statsmodels.stats.contrast import ContrastResults

        matrix, null, restricted = self._restrict(r_matrix)
        value, rank, _ = restricted.wald(null)
        if rank < np.linalg.matrix_rank(np.column_stack([matrix, null])):
            raise ProxsurrError(
                "These restrictions cannot be tested jointly: they contradict each other, or "
                "outnumber the clusters. Test fewer at once."
            )
        statistic, df = value if scalar else np.array([[value]]), restricted.dfs.min()
        if np.isfinite(df):
            left = df - rank + 1
            return ContrastResults(F=statistic * left / (df * rank), df_num=rank, df_denom=left)
        return ContrastResults(
            statistic=statistic, distribution="chi2", dist_args=(rank,), df_denom=rank
        )

    def __repr__(self) -> str:
        return self._table(0.05).as_text()

    def _repr_html_(self) -> str:
        return self._table(0.05).as_html()

    @property
    def _strength(self) -> float | None:
        """The smallest first-stage F, if there are proxies."""
        return self._heading.strength

    def _sections(self, alpha: float) -> list[Table]:
        return [self._table(alpha)]

    def _table(self, alpha: float, title: str = "", notes: Sequence[str] = ()) -> Table:
        frame, outcome = self.summary_frame(alpha), self._heading.outcome
        return coefficient_table(title or self.title, outcome, frame, alpha, self.use_t, notes)

    def _column(self, name: str) -> pd.Series:
        return pd.Series(self._estimate.table()[name], index=self._names, copy=True)

    def _restrict(self, restrictions: Any) -> tuple[Floats, Floats, Estimate]:
        """Give R and q of R @ params = q, and the estimate of the left side."""
        matrix, null = parse_restrictions(restrictions, self._names)
        restricted = self._estimate.combine(matrix)
        if np.isnan(restricted.covariance).any() or not matrix.any(axis=1).all():
            raise ProxsurrError("A restriction names no term, or one that has no standard error.")
        return matrix, null, restricted

    def _derived(self, names: Sequence[str], estimate: Estimate, **changes: Any) -> Estimates:
        """Give other estimates from the same rows, under a heading with some changes."""
        heading = self._heading._replace(strength=self._strength, **changes)
        return Estimates(heading, names, estimate)
