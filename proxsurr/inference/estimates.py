"""Named estimates with a joint covariance, under statsmodels' names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.arrays import Floats
from proxsurr.errors import ProxsurrError, check_share
from proxsurr.formula.restrictions import parse_restrictions
from proxsurr.gmm.covariance import Estimate
from proxsurr.inference.confidence_set import ConfidenceSet
from proxsurr.inference.hypothesis import critical_value, quadratic_form
from proxsurr.report.sections import coefficient_table
from proxsurr.report.table import Table

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults

    from proxsurr.report.summary import Summary


class Names(NamedTuple):
    """What table packages read from a result's `model`."""

    endog_names: str
    exog_names: list[str]


def inference_table(values: Floats, errors: Floats, df: float, alpha: float) -> dict[str, Floats]:
    """Give the columns of every results table."""
    check_share("alpha", alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        tvalues = values / errors
    below = (
        scipy.special.ndtr(-np.abs(tvalues))
        if np.isinf(df)
        else scipy.special.stdtr(df, -np.abs(tvalues))
    )
    margin = np.sqrt(critical_value(alpha, 1, df)) * errors
    return {
        "estimate": values,
        "se": errors,
        "tvalue": tvalues,
        "pvalue": 2 * below,
        "ci_lower": values - margin,
        "ci_upper": values + margin,
    }


def tabulate(estimate: Estimate, alpha: float = 0.05) -> dict[str, Floats]:
    """Give those columns for an estimate."""
    errors = np.sqrt(np.maximum(np.diag(estimate.covariance), 0))
    return inference_table(estimate.values, errors, estimate.df, alpha)


def stacked_frames(parts: Mapping[str, Estimates], alpha: float) -> pd.DataFrame:
    """Tabulate several estimates of the same effects. Several arms add an index level."""
    table = pd.concat({name: part.summary_frame(alpha) for name, part in parts.items()})
    return table.droplevel(1) if len(table) == len(parts) else table


class Estimates:
    """Some estimates and their joint covariance. Read-only, as are all results."""

    def __init__(
        self,
        title: str,
        outcome: str,
        names: Sequence[str],
        estimate: Estimate,
        nobs: int,
        dfs: Floats | None = None,
        footer: Callable[[], dict[str, float]] | None = None,
    ) -> None:
        self._title, self._outcome, self._names = title, outcome, list(names)
        self._estimate, self._nobs, self._given_footer = estimate, nobs, footer
        self._dfs = np.full(len(names), estimate.df) if dfs is None else dfs

    @property
    def title(self) -> str:
        """What was estimated, and how."""
        return self._title

    @property
    def model(self) -> Any:
        """The model; `endog_names` is the outcome and `exog_names` the index of `params`."""
        return Names(self._outcome, list(self._names))

    @property
    def nobs(self) -> int:
        """The number of rows used, over all samples."""
        return self._nobs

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
        return bool(np.isfinite(self._estimate.df))

    @property
    def df_resid(self) -> float:
        """The degrees of freedom of the t distribution; infinite for the normal.

        Where they differ by row, as between subgroups, this is the smallest.
        """
        return self._estimate.df

    def cov_params(self) -> pd.DataFrame:
        """Give the joint covariance of `params`."""
        return pd.DataFrame(self._estimate.covariance.copy(), self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give Wald intervals at level ``1 - alpha``, with their ends in columns 0 and 1."""
        return self.summary_frame(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the columns estimate, se, tvalue, pvalue, ci_lower and ci_upper."""
        return pd.DataFrame(self._columns(alpha), index=self._names)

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

        matrix, null = parse_restrictions(r_matrix, self._names)
        restricted = self._restrict(matrix)
        errors = tabulate(restricted)["se"]
        statistic = (restricted.values - null) / errors
        common = {"effect": restricted.values, "sd": errors, "df_denom": restricted.df}
        if self.use_t:
            return ContrastResults(t=statistic, **common)
        return ContrastResults(statistic=statistic, distribution="norm", **common)

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> ContrastResults:
        """Test linear restrictions jointly: chi-squared or, with clusters, F.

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

        matrix, null = parse_restrictions(r_matrix, self._names)
        restricted = self._restrict(matrix)
        value, rank = quadratic_form(restricted.values - null, restricted.covariance)
        if rank < np.linalg.matrix_rank(np.column_stack([matrix, null])):
            raise ProxsurrError(
                "These restrictions cannot be tested jointly: they contradict each other, or "
                "outnumber the clusters. Test fewer at once."
            )
        statistic = value if scalar else np.array([[value]])
        if self.use_t:
            return ContrastResults(F=statistic / rank, df_num=rank, df_denom=restricted.df)
        return ContrastResults(
            statistic=statistic, distribution="chi2", dist_args=(rank,), df_denom=rank
        )

    def __repr__(self) -> str:
        return self._effect_table(0.05).as_text()

    def _repr_html_(self) -> str:
        return self._effect_table(0.05).as_html()

    def _sections(self, alpha: float) -> list[Table]:
        return [self._effect_table(alpha)]

    def _effect_table(self, alpha: float, title: str = "", notes: Sequence[str] = ()) -> Table:
        frame = self.summary_frame(alpha)
        return coefficient_table(
            title or self._title, self._outcome, frame, alpha, self.use_t, notes
        )

    def _column(self, name: str) -> pd.Series:
        return pd.Series(self._columns(0.05)[name], index=self._names, copy=True)

    def _columns(self, alpha: float) -> dict[str, Floats]:
        tables = {df: tabulate(self._estimate._replace(df=df), alpha) for df in set(self._dfs)}
        keys = tables[self._dfs[0]]
        return {
            key: np.array([tables[df][key][i] for i, df in enumerate(self._dfs)]) for key in keys
        }

    def _restrict(self, matrix: Floats) -> Estimate:
        used = np.flatnonzero(matrix.any(axis=0))
        restricted = self._estimate.take(used).combine(matrix[:, used])
        if np.isnan(restricted.covariance).any() or not matrix.any(axis=1).all():
            raise ProxsurrError("A restriction names no term, or one that has no standard error.")
        return restricted._replace(df=float(self._dfs[used].min()))

    def _footer(self) -> dict[str, float]:
        """Give the figures that `compare` prints below this result's column."""
        return self._given_footer() if self._given_footer else {"Rows": self.nobs}

    def _robust_set(self, term: str, alpha: float) -> ConfidenceSet | None:
        """Give the weak-proxy set that tables and plots show beside a term, if it has one."""
        return None
