"""The fitted outcome bridge, as results of its own."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.analysis.checks import hansen_test
from proxsurr.analysis.first_stage import first_stage, weakest
from proxsurr.api.checks import HypothesisTest
from proxsurr.api.estimates import Heading
from proxsurr.api.results import Results
from proxsurr.core.arrays import Positions
from proxsurr.core.blockwise import Tested
from proxsurr.core.family import GAUSSIAN, NONLINEAR
from proxsurr.core.inference import Inference
from proxsurr.core.stage import each
from proxsurr.estimators.bridge import FittedBridge
from proxsurr.estimators.index import Index
from proxsurr.estimators.index_values import IndexValues
from proxsurr.estimators.levels import level_values
from proxsurr.estimators.outcomes import Indices
from proxsurr.formula.design import lay_out
from proxsurr.formula.frames import OBSERVATIONAL
from proxsurr.formula.prediction import new_sample, predicted
from proxsurr.report.dummies import hidden_notes, without_dummies
from proxsurr.report.footer import Control, dummy_controls
from proxsurr.report.notes import fgls_notes
from proxsurr.report.sections import coefficient_table, first_stage_section, note_section
from proxsurr.report.table import Table
from proxsurr.storage.index_file import write_indices

_METHODS = {"2sls": "2SLS", "gmm": "two-step GMM", "fgls": "weighted 2SLS"}
_MOST_SETS = 50  # Each takes some milliseconds, which a long table is not worth.


class BridgeResults(Results[Index]):
    """The outcome bridge.

    `params` holds its coefficients. A term omitted for collinearity has coefficient zero and no
    standard error.
    """

    def __init__(self, index: Index) -> None:
        self._index, terms, bridge = index, index.terms, index.bridge
        estimate = bridge.variance.estimate(bridge.coefficients)
        title = "Surrogate index (FGLS)" if bridge.method == "fgls" else "Surrogate index (OLS)"
        if terms.proxies.terms:
            title = f"Outcome bridge ({_METHODS[bridge.method]})"
        if bridge.family != GAUSSIAN:
            title = f"Outcome bridge ({bridge.family}, {NONLINEAR[bridge.family].link_name} link)"
        robust = bool(terms.proxies.terms) and bridge.variance.weak_robust
        columns = terms.index_names
        # Absorbed levels take the place of the intercept, which comes first.
        self._columns = np.arange(1 if bridge.absorbed else 0, len(columns))
        names = [columns[position] for position in self._columns]
        estimate = estimate.without_errors(~bridge.collinearity.kept).take(self._columns)
        controls = dummy_controls(terms.shared, OBSERVATIONAL)
        controls += [Control(name, OBSERVATIONAL) for name in bridge.absorbed]
        heading = Heading(title, terms.outcome_name, weak_robust=robust, controls=controls)
        super().__init__(heading, names, estimate, bridge.variance, index, [index.sample])

    @property
    def omitted(self) -> list[str]:
        """The terms omitted for collinearity."""
        kept = self._index.bridge.collinearity.kept[self._columns]
        return [name for name, used in zip(self._names, kept, strict=True) if not used]

    @property
    def family(self) -> str:
        """The family. The coefficients of "binomial" and "poisson" are on the link's scale."""
        return self._index.bridge.family

    @property
    def rsquared(self) -> float:
        """The share of the outcome's variance that the index explains, with any absorbed levels.

        With proxies it can be negative, as after any IV fit. A version 1 file gives NaN.
        """
        return 1 - (self._index.bridge.residual_sd / self._index.bridge.outcome_sd) ** 2

    @property
    def first_stage(self) -> pd.DataFrame:
        """The instruments' strength for each proxy column; empty without proxies.

        The columns are the robust `f_stat` and its `pvalue`, `partial_r2`, and the
        Sanderson-Windmeijer `conditional_f` and its `conditional_pvalue`, which matter with
        several proxies and repeat the plain F with one.
        """
        return self._first_stage.copy()

    @property
    def j_stat(self) -> HypothesisTest:
        """Hansen's J test, which needs more instruments than proxies."""
        return HypothesisTest(hansen_test(self._index.bridge))

    def predict(self, data: Any) -> pd.Series:
        """Compute the index.

        Parameters
        ----------
        data : DataFrame
            Rows with the surrogates, covariates and proxies, and any absorbed column.

        Returns
        -------
        pandas.Series
            The index under the frame's own row labels; NaN where a column is missing. A Dask frame
            gives a lazy Dask series.
        """
        bridge, parts = self._index.bridge, self._index.terms.index_parts
        absorbed, levels = bridge.absorbed if isinstance(bridge, FittedBridge) else (), None
        if bridge.absorbed:
            levels = level_values(bridge, lay_out(new_sample(data, parts, absorbed), {}).rows)
        index = IndexValues(bridge.coefficients.values, bridge.collinearity, bridge.family, levels)
        return predicted(data, parts, index, self._heading.outcome, absorbed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to a JSON file that has no entry for a single row.

        Rare levels and spline knots can still reveal one: see the manual's page on saved indices.

        Parameters
        ----------
        path : str or path
            The file. It is replaced in one step, or not at all.
        """
        write_indices(Indices([self._index.stored()]), path)

    def remove_data(self) -> None:
        """Drop the rows; see `Results.remove_data`.

        Like a loaded index, this one then counts an experiment as independent of its own sample,
        even if they share clusters.
        """
        super().remove_data()
        self._index = self._index.stored()

    def sections(self, alpha: float = 0.05) -> list[Table]:
        """Give the tables that a summary prints of the bridge: coefficients and first stage."""
        return [self._table(alpha), *self.first_stage_sections()]

    def first_stage_sections(self) -> list[Table]:
        """Give the table of the first stage, if there are proxies."""
        if not len(self._first_stage):
            return []
        return [first_stage_section(self._first_stage, hansen_test(self._index.bridge))]

    def _table(self, alpha: float, title: str = "", notes: Sequence[str] = ()) -> Table:
        names, hidden = without_dummies(self._names)
        fitted = [] if np.isnan(self.rsquared) else [f"R2 = {self.rsquared:.4f}."]
        notes = [*fitted, *notes, *hidden_notes(hidden, "the bridge's params")]
        if not names:
            return note_section(" ".join(notes))
        if not self.weak_robust or len(names) <= _MOST_SETS:
            return self._table_of(names, self._among(names), alpha, title, notes)
        frame = pd.DataFrame(self._estimate.table(alpha), self._names).loc[names]
        notes.append("These are Wald tests. The bridge's conf_int() is robust to weak proxies.")
        return coefficient_table(self.title, self._heading.outcome, frame, alpha, self.use_t, notes)

    def _among(self, names: list[str]) -> Tested:
        return self._inference if names == self._names else self._tested(self._positions(names))

    def _tested(self, positions: Positions) -> Inference:
        """Build the tests of some coefficients alone, since those of many dummies are costly."""
        estimate = self._estimate.take(positions)
        if not self.weak_robust:
            return Inference(estimate)
        reduced, kept = self._index.bridge.reduced, self._index.bridge.collinearity.kept
        chosen = np.eye(len(kept))[self._columns[positions]]
        indices = reduced.indices.combine(each(reduced.equations, chosen))
        return Inference(estimate, [reduced.test(indices, self._variance)])

    @cached_property
    def _inference(self) -> Tested:
        return self._tested(np.arange(len(self._names))) if self.weak_robust else self._given

    @cached_property
    def _first_stage(self) -> pd.DataFrame:
        return first_stage(self._index)

    @property
    def _strength(self) -> float | None:
        return weakest(self._first_stage)

    def _describe(self, fit: Index) -> tuple[dict[str, Any], list[str]]:
        return fit.terms.roles, []

    def _sections(self, alpha: float) -> list[Table]:
        notes = fgls_notes(self._estimate.sandwich, self._index.bridge)
        return [*self.opening_sections(), *self.sections(alpha), *map(note_section, notes)]
