"""The paper's validation design as users call it, and its results."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from proxsurr.analysis.split_fits import Estimation
from proxsurr.analysis.splits import Splitting
from proxsurr.analysis.validation import Validation, run_validation
from proxsurr.api.model import repeated, resolve_inputs
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.estimators.bridge import METHODS
from proxsurr.formula.absorb import Absorb, absorbed_columns
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, Frame
from proxsurr.formula.specification import Family, Specification
from proxsurr.report.table import Displayed, Table
from proxsurr.report.validation import DIAGNOSTICS, Display, ValidationTables

if TYPE_CHECKING:
    from proxsurr.report.summary import Summary


class ValidationResults(Displayed):
    """The estimates of `validate`, on one split or many."""

    def __init__(
        self, found: Validation, benchmark: str, groups: str | None, variance: Variance
    ) -> None:
        self._estimates, self._first_stage, self._failures, _ = found
        self._tables = ValidationTables(found, benchmark, groups, variance)

    @property
    def failures(self) -> list[str]:
        """Why each split that was left out could not be estimated."""
        return list(self._failures)

    @property
    def splits(self) -> int:
        """The number of splits estimated."""
        return self._tables.splits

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
        return self._tables.spread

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
        return self._tables.effects(Display(labels, digits, published, title, notes))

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
        return self._tables.diagnostic(Display(labels, digits, published, title, notes))

    def summary(self) -> "Summary":
        """Give both tables."""
        from proxsurr.report.summary import Summary

        return Summary(
            [self.effects_table(), *([self.diagnostic_table()] if self._has_diagnostic else [])]
        )

    @property
    def _has_diagnostic(self) -> bool:
        return bool(self._estimates["estimator"].isin(DIAGNOSTICS).any())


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
    (rows,), variance = resolve_inputs([frame], weights, cov_type, groups, weak_robust)
    parts = [frame.branch(), frame.branch()]
    parts[0].name, parts[1].name = EXPERIMENTAL, OBSERVATIONAL
    inputs = [rows._replace(absorb=columns) for columns in absorbed_columns(absorb, parts)]
    roles = treatment, effect, control, estimand, unsupported, family
    models = Specification.parse_each(formula, instruments, *roles, [frame, frame])
    options = Splitting(splits, experimental_share, strata, seed, n_jobs, progress)
    found = run_validation(models, inputs, Estimation(method, benchmark, variance), options)
    return ValidationResults(found, benchmark, rows.groups, variance)
