"""The fitted linear bridge, which turns any experiment into a long-term effect."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from proxsurr.errors import check_choice
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, Frame, cluster_columns, per_sample
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.prediction import NewRows
from proxsurr.formula.roles import BridgeFormula, BridgeTerms, parse_effect
from proxsurr.formula.sample import Sample, SampleRecord, read_sample
from proxsurr.gmm.covariance import Estimate, sandwich
from proxsurr.inference.hypothesis import HypothesisTest, tail
from proxsurr.inference.results import Results
from proxsurr.linear.bridge import BridgeProblem, ReducedForm
from proxsurr.linear.first_stage import first_stage_table
from proxsurr.linear.index_file import StoredIndex, read_index, write_index
from proxsurr.linear.results import LinearResults
from proxsurr.report.sections import first_stage_section

if TYPE_CHECKING:
    from proxsurr.report.table import Table


class Observed:
    """An index while its observational sample is at hand."""

    def __init__(self, sample: Sample, terms: BridgeTerms, method: str) -> None:
        check_choice("method", method, ["2sls", "gmm"])
        self.sample, self.terms, self.method = sample, terms, method
        self.design = design = Design(sample, terms.parts)
        roles = (design[part] for part in ("outcome", "shared", "proxies", "instruments"))
        self.problem = BridgeProblem(design.rows, *roles)
        self.fit, self.solver = self.problem.fit(two_step=method == "gmm")

    @cached_property
    def reduced(self) -> ReducedForm:
        """The reduced form, which costs one more pass."""
        return self.problem.reduced_form()


class FittedIndex(Results):
    """The linear outcome bridge: `res.bridge`, or the result of `fit_index` or `load_index`.

    `params` holds the bridge's coefficients. A term omitted for collinearity has coefficient
    zero and no standard error.
    """

    def __init__(self, source: Observed | StoredIndex) -> None:
        self._source = source
        terms, fit = source.terms, source.fit
        influence = fit.influence(np.eye(len(fit.coefficients)))
        values, covariance, df = sandwich(fit.coefficients, [influence])
        omitted = ~fit.collinearity.kept
        covariance[omitted], covariance[:, omitted] = np.nan, np.nan
        method = {"2sls": "2SLS", "gmm": "two-step GMM"}[source.method]
        title = f"Outcome bridge ({method})" if terms.proxies.terms else "Surrogate index (OLS)"
        names = terms.shared.names + terms.proxies.names
        sample: Sample | SampleRecord = source.sample
        super().__init__(
            title, terms.outcome_name, names, Estimate(values, covariance, df), [sample]
        )

    @property
    def omitted(self) -> list[str]:
        """The terms omitted for collinearity."""
        kept = self._source.fit.collinearity.kept
        return [name for name, used in zip(self._names, kept, strict=True) if not used]

    @property
    def first_stage(self) -> pd.DataFrame:
        """The instruments' strength for each proxy column; empty without proxies.

        The columns are the robust `f_stat` and its `pvalue`, `partial_r2`, and the
        Sanderson-Windmeijer `conditional_f` and its `conditional_pvalue`, which matter with
        several proxies and repeat the plain F with one.
        """
        omitted = self.omitted
        names = [name for name in self._source.terms.proxies.names if name not in omitted]
        return first_stage_table(self._source.reduced, names)

    @property
    def j_stat(self) -> HypothesisTest:
        """Hansen's J test, which needs more instruments than proxies."""
        fit, name = self._source.fit, "Hansen's J test"
        if not fit.spare_moments:
            return HypothesisTest(name, "Does not apply: it needs more instruments than proxies.")
        if np.isnan(fit.j_statistic):
            return HypothesisTest(name, "Does not apply: too few clusters, or an exact fit.")
        pvalue = float(tail(fit.j_statistic, fit.spare_moments, np.inf))
        null = "all instruments are valid, so they agree on the bridge."
        return HypothesisTest(name, null, fit.j_statistic, pvalue, fit.spare_moments)

    def predict(self, data: Any) -> pd.Series:
        """Compute the index.

        Parameters
        ----------
        data : DataFrame
            Rows with the surrogates, covariates and proxies.

        Returns
        -------
        pandas.Series
            The index under the frame's own row labels; NaN where a column is missing.
        """
        new, fit = NewRows(data, self._source.terms.index_parts), self._source.fit
        if new.design.sample.nobs:
            fit.collinearity.check_holds(new.design.rows, new.design["shared", "proxies"])
        return new.series(new["shared", "proxies"] @ fit.coefficients, self._outcome)

    def estimate(
        self,
        experimental: Any,
        *,
        treatment: str,
        effect: str | None = None,
        weights: str | None = None,
        control: Any = None,
        cov_type: str = "HC0",
        groups: str | None = None,
    ) -> LinearResults:
        """Estimate an experiment's long-term effect with this index.

        Parameters
        ----------
        experimental : DataFrame
            The experiment.
        treatment, effect, weights, control
            As for `ProximalSurrogateIndex.from_formula`.
        cov_type, groups
            As for `ProximalSurrogateIndex.fit`. They apply to the experiment; the observational
            sample keeps the weights and clusters that the index was fitted with.

        Returns
        -------
        LinearResults
            The same effect, joint standard error and weak-proxy set as from both frames.
        """
        frame, terms = Frame(experimental, EXPERIMENTAL), self._source.terms
        part = parse_effect(effect, treatment, terms, Namespace([frame]))
        (weight,) = per_sample("weights", weights, [frame])
        (group,) = cluster_columns(cov_type, groups, [frame])
        return LinearResults(
            self, Experiment.read(frame, terms, part, treatment, control, weight, group)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to a JSON file that holds no row of the data.

        Parameters
        ----------
        path : str or path
            The file. It is replaced in one step, or not at all.
        """
        source = self._source
        write_index(
            StoredIndex(
                self._records()[0], source.terms, source.method, source.fit, source.reduced
            ),
            path,
        )

    def _footer(self) -> dict[str, float]:
        strength = self.first_stage["conditional_f"]
        return super()._footer() | ({"First-stage F": strength.min()} if len(strength) else {})

    def _sections(self, alpha: float) -> list[Table]:
        terms = self._source.terms
        roles = {"Surrogates, covariates": terms.shared.columns, **terms.proxy_roles}
        return [*self._opening(roles), *self._bridge_sections(alpha)]

    def _bridge_sections(self, alpha: float) -> list[Table]:
        sections = [self._effect_table(alpha)]
        if self._source.terms.proxies.terms:
            sections.append(first_stage_section(self.first_stage, self.j_stat))
        return sections


def fit_index(
    formula: str,
    *,
    instruments: str | None = None,
    observational: Any,
    weights: str | None = None,
    method: str = "2sls",
    cov_type: str = "HC0",
    groups: str | None = None,
) -> FittedIndex:
    """Fit the linear bridge from the observational sample alone.

    Parameters
    ----------
    formula, instruments, observational, weights
        As for `ProximalSurrogateIndex.from_formula`.
    method, cov_type, groups
        As for `ProximalSurrogateIndex.fit`.

    Returns
    -------
    FittedIndex
        Call `save` to take it elsewhere, and `estimate` to apply it to an experiment.
    """
    frame = Frame(observational, OBSERVATIONAL)
    parsed = BridgeFormula.parse(formula, instruments, Namespace([frame]))
    (weight,) = per_sample("weights", weights, [frame])
    (group,) = cluster_columns(cov_type, groups, [frame])
    sample = read_sample(frame, parsed.columns, weight, group)
    return FittedIndex(Observed(sample, parsed.learn(sample), method))


def load_index(path: str | os.PathLike[str]) -> FittedIndex:
    """Read an index that `FittedIndex.save` wrote.

    Parameters
    ----------
    path : str or path
        The JSON file. Its terms are checked against an allow-list, so it cannot run code.

    Returns
    -------
    FittedIndex

    Raises
    ------
    ProxsurrError
        If the file is damaged, or comes from a newer release.
    """
    return FittedIndex(read_index(path))
