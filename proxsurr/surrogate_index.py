"""The proximal surrogate index model."""

from __future__ import annotations

from typing import Any

from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import (
    EXPERIMENTAL,
    OBSERVATIONAL,
    ColumnChoice,
    Frame,
    cluster_columns,
)
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, parse_effect
from proxsurr.formula.sample import read_sample
from proxsurr.inference.model import Model
from proxsurr.linear.index import FittedIndex, Observed
from proxsurr.linear.results import LinearResults


class ProximalSurrogateIndex(Model):
    """The long-term effect of a treatment, from an experiment and an observational sample.

    Build it with `from_formula`, then call `fit` or `fit_crossfit`.
    """

    def __init__(
        self,
        formula: str,
        instruments: str | None,
        treatment: str,
        effect: str | None,
        frames: list[Frame],
        weights: ColumnChoice,
        control: Any,
    ) -> None:
        namespace = Namespace(frames)
        self._bridge = BridgeFormula.parse(formula, instruments, namespace)
        self._effect = parse_effect(effect, treatment, self._bridge, namespace)
        frames[1].require(self._bridge.columns)
        frames[0].require(self._bridge.index_columns + self._effect.columns)
        super().__init__(formula, self._bridge.outcome, treatment, control, frames, weights)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        instruments: str | None = None,
        treatment: str,
        effect: str | None = None,
        experimental: Any,
        observational: Any,
        weights: ColumnChoice = None,
        control: Any = None,
    ) -> ProximalSurrogateIndex:
        """Describe the model. Formulas are Python code, so use only ones that you trust.

        Parameters
        ----------
        formula : str
            The outcome bridge, ``"Y ~ S + X | W"``: the long-term outcome on the surrogates and
            covariates, with the outcome proxies after the bar. Without a bar, the model is the
            standard surrogate index.
        instruments : str, optional
            The other proxies, ``"Z"``, with at least as many columns as W.
        treatment : str
            The column that holds each experimental row's arm.
        effect : str, optional
            The regression of the index in the experiment, such as ``"A + X"`` or ``"A * (X)"``.
            The effect is its average contrast. The default is the treatment alone, which is
            right only if every row had the same chance of treatment.
        experimental : DataFrame
            Rows with A, S, X and W, in pandas, Polars, Arrow or Dask.
        observational : DataFrame
            Rows with Y, S, X, W and Z.
        weights : str or mapping, optional
            The column of sampling weights in both frames, or a mapping such as
            ``{"observational": "w"}``. A zero weight drops the row.
        control : optional
            The control arm, unless the treatment is 0/1 or boolean.

        Returns
        -------
        ProximalSurrogateIndex

        Raises
        ------
        ProxsurrError
            If a formula is malformed or names a column that a frame lacks.
        """
        frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
        return cls(formula, instruments, treatment, effect, frames, weights, control)

    def fit(
        self, *, method: str = "2sls", cov_type: str = "HC0", groups: ColumnChoice = None
    ) -> LinearResults:
        """Estimate the linear bridge and the effects by joint GMM.

        Parameters
        ----------
        method : {"2sls", "gmm"}
            How the bridge weights more instruments than proxies: as two-stage least squares, or
            by efficient two-step GMM.
        cov_type : {"HC0", "cluster"}
            Heteroskedasticity-robust or clustered standard errors.
        groups : str or mapping, optional
            The cluster column in both frames, or a mapping such as ``{"experimental": "school"}``.
            A label found in both samples is one cluster.

        Returns
        -------
        LinearResults

        Raises
        ------
        ProxsurrError
            If the data are ambiguous, or do not identify the effect.
        """
        clusters = cluster_columns(cov_type, groups, self._frames)
        return LinearResults(*self._read(method, clusters), self)

    def _read(
        self, method: str, clusters: list[str | None], also: tuple[list[str], list[str]] = ([], [])
    ) -> tuple[FittedIndex, Experiment]:
        """Fit the bridge and read the experiment, on rows that `also` have some more columns."""
        trial, records = self._frames
        sample = read_sample(records, self._bridge.columns + also[1], self._weights[1], clusters[1])
        observed = Observed(sample, self._bridge.learn(sample), method)
        experiment = Experiment.read(
            trial,
            observed.terms,
            self._effect,
            self.treatment,
            self.control,
            self._weights[0],
            clusters[0],
            also[0],
        )
        return FittedIndex(observed), experiment
