"""Named estimates with a joint covariance, under statsmodels' names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from scipy import special

from proxsurr.arrays import Floats
from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.gmm.covariance import Estimate
from proxsurr.inference.hypothesis import critical_value, quadratic_form
from proxsurr.report.sections import coefficient_table
from proxsurr.report.table import Summary, Table

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults


class Names(NamedTuple):
    """What table packages read from a result's `model`."""

    endog_names: str
    exog_names: list[str]


def inference_table(values: Floats, errors: Floats, df: float, alpha: float) -> dict[str, Floats]:
    """Give the columns of every results table."""
    check_share("alpha", alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        tvalues = values / errors
    below = special.ndtr(-np.abs(tvalues)) if np.isinf(df) else special.stdtr(df, -np.abs(tvalues))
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
        self, title: str, outcome: str, names: Sequence[str], estimate: Estimate, nobs: int
    ) -> None:
        self._title, self._outcome, self._names = title, outcome, list(names)
        self._estimate, self._nobs = estimate, nobs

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
        """The degrees of freedom of the t distribution; infinite for the normal."""
        return self._estimate.df

    def cov_params(self) -> pd.DataFrame:
        """Give the joint covariance of `params`."""
        return pd.DataFrame(self._estimate.covariance.copy(), self._names, self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give Wald intervals at level ``1 - alpha``, with their ends in columns 0 and 1."""
        return self.summary_frame(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the columns estimate, se, tvalue, pvalue, ci_lower and ci_upper."""
        return pd.DataFrame(tabulate(self._estimate, alpha), index=self._names)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the results, with intervals at level ``1 - alpha``.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            Print it, or call `as_latex`, `as_html` or `as_csv`.
        """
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

        restricted, null = self._restrict(r_matrix)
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

        restricted, null = self._restrict(r_matrix)
        value, rank = quadratic_form(restricted.values - null, restricted.covariance)
        if rank < np.linalg.matrix_rank(self._constraint(r_matrix).coefs) or not rank:
            raise ProxsurrError(
                "These restrictions cannot be tested jointly: their covariance is singular, as "
                "with fewer clusters than restrictions. Test fewer at once."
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
        return pd.Series(tabulate(self._estimate)[name], index=self._names, copy=True)

    def _constraint(self, r_matrix: Any) -> Any:
        try:
            return patsy.DesignInfo(self._names).linear_constraint(r_matrix)
        except (patsy.PatsyError, ValueError, TypeError) as error:
            raise ProxsurrError(
                f"The restriction {r_matrix!r} cannot be read: {getattr(error, 'message', error)}. "
                f"Write it with the names {listing(self._names, 8)}, as in '{self._names[-1]} = 0'."
            ) from None

    def _restrict(self, r_matrix: Any) -> tuple[Estimate, Floats]:
        constraint = self._constraint(r_matrix)
        used = np.flatnonzero(constraint.coefs.any(axis=0))
        restricted = self._estimate.take(used).combine(constraint.coefs[:, used])
        if np.isnan(restricted.covariance).any():
            raise ProxsurrError("The restriction involves a term that has no standard error.")
        return restricted, constraint.constants[:, 0]
