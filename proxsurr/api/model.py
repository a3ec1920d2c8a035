"""What all models of a treatment share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from proxsurr.core.variance import COV_TYPES, Variance
from proxsurr.errors import ProxsurrError, check_choice, check_flag
from proxsurr.formula.absorb import Absorb, absorbed_columns, with_dummies
from proxsurr.formula.frames import ColumnChoice, Frame, check_column_name, per_sample
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.outcome_formula import OutcomeFormula
from proxsurr.formula.sample import Input
from proxsurr.formula.terms import Part
from proxsurr.formula.unsupported import UNSUPPORTED
from proxsurr.nuisance.propensity import Propensity


class Model:
    """A formula and its frames, the first of which has the treatment. Data are read at `fit`."""

    def __init__(
        self,
        formula: str,
        outcome: Part,
        treatment: str,
        frames: list[Frame],
        weights: ColumnChoice,
        freq_weights: ColumnChoice = None,
    ) -> None:
        self.formula, self.treatment = formula, check_column_name("treatment", treatment)
        self.endog_names = outcome.expressions[0].label
        self.exog_names = [self.treatment]
        self._frames, self._weights, self._freq_weights = frames, weights, freq_weights
        per_sample("freq_weights", freq_weights, frames)
        per_sample("weights", weights, frames)
        with_treatment, *_ = frames
        with_treatment.require([treatment])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula}, treatment {self.treatment}>"


class OutcomeModel(Model):
    """A model of samples that each have the treatment, the outcome and the covariates."""

    def __init__(
        self,
        formula: str,
        treatment: str,
        control: Any,
        frames: list[Frame],
        weights: ColumnChoice,
        absorb: Absorb = None,
        unsupported: str = "raise",
        freq_weights: ColumnChoice = None,
    ) -> None:
        check_choice("unsupported", unsupported, UNSUPPORTED)
        frames = repeated(frames, freq_weights, type(self).__name__)
        namespace, absorbed = Namespace(frames), absorbed_columns(absorb, frames)[0]
        parsed = OutcomeFormula.parse(formula, treatment, control, namespace)
        covariates = with_dummies(parsed.covariates, absorbed)
        self._parsed, self._unsupported = replace(parsed, covariates=covariates), unsupported
        super().__init__(formula, self._parsed.outcome, treatment, frames, weights)
        for frame in frames:
            frame.require(self._parsed.columns)

    def _propensity(self, option: Any, clip: float) -> Propensity:
        return Propensity.parse(option, clip, Namespace(self._frames), self._parsed.later)


def repeated(frames: Sequence[Frame], freq_weights: ColumnChoice, purpose: str) -> list[Frame]:
    """Write out the rows that have counts, for what deals their copies into folds or splits."""
    pairs = zip(frames, per_sample("freq_weights", freq_weights, frames), strict=True)
    return [Input(frame, freq_weights=name).repeated(purpose).frame for frame, name in pairs]


def resolve_inputs(
    frames: Sequence[Frame],
    weights: ColumnChoice,
    cov_type: str,
    groups: ColumnChoice,
    weak_robust: bool = True,
    absorb: Absorb = None,
    freq_weights: ColumnChoice = None,
) -> tuple[list[Input], Variance]:
    """Give each frame its weights, clusters and absorbed columns, and choose the variance."""
    check_choice("cov_type", cov_type, COV_TYPES)
    clusters = per_sample("groups", groups, frames)
    if cov_type in ("cluster", "CR1") and not any(clusters):
        raise ProxsurrError(
            f'cov_type={cov_type!r} needs the cluster column, as groups="a column".'
        )
    if cov_type in ("HC0", "HC1") and any(clusters):
        raise ProxsurrError(
            f"cov_type={cov_type!r} treats rows as independent, but groups= names clusters. Leave "
            'cov_type out, or pass "CR1" for the conventional clustered errors.'
        )
    chosen = "cluster" if cov_type == "robust" and any(clusters) else cov_type
    columns = per_sample("weights", weights, frames), clusters, absorbed_columns(absorb, frames)
    counts = per_sample("freq_weights", freq_weights, frames)
    pairs = zip(map(Input, frames, *columns), counts, strict=True)
    inputs = [own._replace(freq_weights=name) for own, name in pairs]
    return inputs, Variance(chosen, check_flag("weak_robust", weak_robust))
