"""What the two-sample estimators of conditional effects share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.folds import fold_columns
from proxsurr.crossfit.held import Held
from proxsurr.crossfit.learners import FittedLearner
from proxsurr.crossfit.propensity import Propensity
from proxsurr.crossfit.repeats import CrossFitted, Split, mean_estimate
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.frames import ColumnChoice, Frame, cluster_columns
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.prediction import NewRows, aligned
from proxsurr.formula.sample import Sample, check_cluster_types, read_sample
from proxsurr.formula.terms import Terms
from proxsurr.formula.treatment import Arms
from proxsurr.fusion.one_sample import OutcomeFormula
from proxsurr.gmm.regression import Collinearity, find_collinear
from proxsurr.inference.estimates import Estimates, inference_table
from proxsurr.inference.model import Model
from proxsurr.inference.results import Results
from proxsurr.report.table import Table


class TwoSampleModel(Model):
    """A model of two samples that both have a binary treatment, the outcome and the covariates."""

    def __init__(
        self, formula: str, treatment: str, frames: list[Frame], weights: ColumnChoice, control: Any
    ) -> None:
        self._parts = OutcomeFormula.parse(formula, treatment, Namespace(frames))
        super().__init__(formula, self._parts.outcome, treatment, control, frames, weights)
        for frame in frames:
            frame.require(self._parts.columns)
            frame.require_memory(type(self).__name__)

    def _propensity(self, option: Any, clip: float) -> Propensity:
        return Propensity.parse(option, clip, Namespace(self._frames), self._parts.later)

    def _read(
        self, cov_type: str, groups: ColumnChoice, also: Sequence[tuple[Propensity, Any] | None]
    ) -> list[Sample]:
        """Read both samples. One that is cross-fitted `also` has a propensity and folds."""
        clusters = cluster_columns(cov_type, groups, self._frames)
        more = [[] if pair is None else pair[0].columns + fold_columns(pair[1]) for pair in also]
        samples = [
            read_sample(frame, self._parts.columns + columns, weights, cluster)
            for frame, columns, weights, cluster in zip(
                self._frames, more, self._weights, clusters, strict=True
            )
        ]
        check_cluster_types(samples)
        trial, records = (
            Arms.read(sample, self.treatment, self.control).levels for sample in samples
        )
        if len(trial) != 2 or trial != records:
            raise ProxsurrError(
                f"{type(self).__name__} needs the same two arms in both samples, but "
                f"{self.treatment!r} has {listing(trial)} in the experimental one and "
                f"{listing(records)} in the observational one. Keep the rows of two arms."
            )
        return samples


@dataclass(frozen=True, eq=False)
class LinearPart:
    """Some terms, of which those not collinear in the sample that they are fitted on count."""

    name: str
    terms: Terms
    collinearity: Collinearity

    @classmethod
    def of(cls, name: str, terms: Terms, held: Held) -> LinearPart:
        """Find the terms' independent columns in a sample whose design has them as `name`."""
        return cls(name, terms, find_collinear(held.design.rows, held.design[name]))

    @property
    def names(self) -> list[str]:
        """The names of the columns that count."""
        return [n for n, kept in zip(self.terms.names, self.collinearity.kept, strict=True) if kept]

    @property
    def omitted(self) -> list[str]:
        """The names of the others."""
        return [name for name in self.terms.names if name not in self.names]

    def values(self, source: Held | NewRows) -> Floats:
        """Give those columns on some rows, for which the omitted ones must be redundant too."""
        design = source.design
        if design.sample.nobs:
            self.collinearity.check_holds(
                design.rows, design[self.name], "the sample it is fitted on"
            )
        return source[self.name][:, self.collinearity.kept]


@dataclass(frozen=True, eq=False)
class LearnedContrast:
    """The difference between two arms' fitted regressors, on some terms."""

    part: LinearPart
    columns: Positions
    models: Sequence[FittedLearner]

    def values(self, source: Held | NewRows) -> Floats:
        """Evaluate it on some rows."""
        features = self.part.values(source)[:, self.columns]
        return self.models[1].mean(features) - self.models[0].mean(features)


class ConditionalResults(Results, CrossFitted):
    """A conditional average treatment effect (CATE). `params` is its mean in the experiment.

    The attributes of `Estimates`, `Results` and `CrossFitted` apply.
    """

    def __init__(
        self,
        title: str,
        model: TwoSampleModel,
        samples: Sequence[Sample],
        splits: list[Split],
        effect: Sequence[LinearPart],
        roles: Mapping[str, Any],
        others: Sequence[LinearPart] = (),
        learned: LearnedContrast | None = None,
    ) -> None:
        self._splits, self._split_samples = splits, samples[: len(splits[0].folds)]
        self._effect, self._others, self._learned, self._roles = effect, others, learned, roles
        joint = mean_estimate(splits)
        self._coefficients = joint.take(slice(1, None))
        super().__init__(
            title, model.endog_names, [model.treatment], joint.take(slice(1)), samples, model
        )

    @property
    def coefficients(self) -> Estimates:
        """The coefficients of the fitted functions, named as in ``"bias:age"``."""
        names = [f"{p.name}:{name}" for p in (*self._effect, *self._others) for name in p.names]
        return self._derived("Coefficients", names, self._coefficients)

    def predict(self, data: Any = None) -> pd.Series:
        """Give the CATE for each row of a frame, by default the experiment."""
        return self.cate(data)["estimate"].rename("cate")

    def cate(self, data: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Give the CATE with its standard error and pointwise interval.

        Parameters
        ----------
        data : DataFrame, optional
            Rows with the covariates. By default, the experiment.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            The columns of `summary_frame`, under the frame's own row labels.
        """
        parts = [*self._effect, *([self._learned.part] if self._learned else [])]
        frame = self._split_samples[0].frame.data if data is None else data
        new = NewRows(frame, {part.name: part.terms for part in parts})
        terms = np.hstack([part.values(new) for part in self._effect])
        coefficients, covariance, df = self._coefficients.take(slice(terms.shape[1]))
        values = terms @ coefficients + (self._learned.values(new) if self._learned else 0)
        errors = np.sqrt(np.maximum(np.sum((terms @ covariance) * terms, axis=1), 0))
        return aligned(new.design.sample, inference_table(values, errors, df, alpha))

    def _sections(self, alpha: float) -> list[Table]:
        model = self._model
        roles = {
            "Treatment": Arms.read(
                self._split_samples[0], model.treatment, model.control
            ).description
        }
        roles |= {
            "Covariates": model._parts.covariates.columns,
            **self._roles,
            **self._splitting("mean"),
        }
        notes = []
        if omitted := [f"{p.name}:{n}" for p in (*self._effect, *self._others) for n in p.omitted]:
            notes.append(f"Omitted for collinearity: {', '.join(omitted)}.")
        if self._learned:
            notes.append(
                "The error of a learner's observational CATE cannot be estimated, so the "
                "coefficients and the CATE have no valid standard error. The mean effect has one "
                "if the bias has an intercept, which cancels that error."
            )
        return [
            *self._opening(roles),
            self._effect_table(alpha, "Mean effect in the experiment"),
            self.coefficients._effect_table(alpha, notes=notes),
        ]
