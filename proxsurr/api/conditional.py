"""The models of a conditional effect from two samples that both have treatment and outcome."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proxsurr.api.conditional_results import ConditionalResults, ConfoundingResults
from proxsurr.api.model import OutcomeModel, resolve_inputs
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.confounding import fit_confounding
from proxsurr.estimators.grounding import fit_grounding
from proxsurr.formula.design import lay_out
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Input, Sample, check_cluster_types
from proxsurr.formula.terms import as_outcome, learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.folds import PURPOSE, Folding
from proxsurr.nuisance.one_sample import OneSample


class TwoSampleModel(OutcomeModel):
    """A model of two samples with two arms, and of some `functions` of the covariates."""

    def __init__(
        self,
        formula: str,
        treatment: str,
        control: Any,
        data: tuple[Any, Any],
        weights: ColumnChoice,
        **functions: str,
    ) -> None:
        frames = list(map(Frame, data, (EXPERIMENTAL, OBSERVATIONAL)))
        super().__init__(formula, treatment, control, frames, weights)
        namespace, parse = Namespace(frames), self._parsed.parse_function
        self._functions = [parse(text, role, namespace) for role, text in functions.items()]

    def _read(self, inputs: list[Input], *also: Sequence[str]) -> list[Sample]:
        """Read each sample, on the rows that `also` have some more columns."""
        columns, control = self._parsed.columns, self._parsed.control
        samples = [data.read([*columns, *more]) for data, more in zip(inputs, also, strict=True)]
        check_cluster_types(samples)
        trial, records = (Arms.read(sample, self.treatment, control).levels for sample in samples)
        if len(trial) != 2 or trial != records:
            raise ProxsurrError(
                f"{type(self).__name__} needs the same two arms in both samples, but "
                f"{self.treatment!r} has {listing(trial)} in the experimental one and "
                f"{listing(records)} in the observational one. Keep the rows of two arms."
            )
        return samples


class ExperimentalGrounding(TwoSampleModel):
    """A CATE learned on confounded records, and corrected by a small experiment.

    Build it with `from_formula`, then call `fit`.
    """

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        treatment: str,
        bias: str,
        experimental: Any,
        observational: Any,
        weights: ColumnChoice = None,
        control: Any = None,
    ) -> ExperimentalGrounding:
        """Describe the model.

        Parameters
        ----------
        formula : str
            ``"Y ~ X"``: the outcome on the covariates, fitted in each arm.
        bias : str
            The terms of the gap between the true and the observational CATE; ``"1"`` for a
            constant. They are extrapolated beyond the experiment, so keep them few.
        experimental, observational : DataFrame
            Rows with Y, A and X.
        treatment, weights, control
            As for `ProximalSurrogateIndex.from_formula`, with two arms.

        Returns
        -------
        ExperimentalGrounding
        """
        return cls(formula, treatment, control, (experimental, observational), weights, bias=bias)

    def fit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        outcome_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "HC0",
        groups: ColumnChoice = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> ConditionalResults:
        """Fit the observational CATE, then its bias against the experiment's AIPW scores.

        Parameters
        ----------
        propensity : optional
            The experiment's, as for `ProximalSurrogateIndex.fit_crossfit`.
        outcome_learner : regressor, optional
            As for `TreatmentEffect.fit`, in both samples. The CATE then has no standard error.
        folds, repeats, seed, clip, cov_type, groups, n_jobs, progress
            As for `ProximalSurrogateIndex.fit_crossfit`. Only the experiment is split.

        Returns
        -------
        ConditionalResults
            The coefficients are those of the "observational" CATE and of its "bias", which add up.
        """
        inputs, variance = resolve_inputs(self._frames, self._weights, cov_type, groups)
        chances, parsed = self._propensity(propensity, clip), self._parsed
        folding = Folding(folds, repeats, seed, n_jobs, progress)
        trial, records = self._read(inputs, chances.columns + folding.columns, [])
        outcome, terms = learn(records, [parsed.outcome, parsed.covariates])
        parts = {"observational": terms, "bias": learn(trial, self._functions)[0]}
        one = OneSample(trial, parsed, chances, outcome_learner, **parts)
        design = lay_out(records, {"outcome": as_outcome(outcome, records), "observational": terms})
        fit = fit_grounding(one, design.loaded(PURPOSE), parts, folding, variance)
        return ConditionalResults("Experimental grounding", fit, [trial, records], self)


class ConfoundingFunction(TwoSampleModel):
    """A parametric CATE from an experiment and confounded records together.

    Build it with `from_formula`, then call `fit`.
    """

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        treatment: str,
        modifiers: str,
        confounding: str,
        experimental: Any,
        observational: Any,
        weights: ColumnChoice = None,
        control: Any = None,
    ) -> ConfoundingFunction:
        """Describe the model.

        Parameters
        ----------
        formula : str
            ``"Y ~ X"``: the outcome on the covariates, for the nuisance models.
        modifiers : str
            The terms of the CATE, which both samples share.
        confounding : str
            The terms of the hidden bias in the observational sample; ``"1"`` for a constant. The
            records sharpen the CATE only as far as these are fewer than `modifiers`.
        experimental, observational : DataFrame
            Rows with Y, A and X.
        treatment, weights, control
            As for `ProximalSurrogateIndex.from_formula`, with two arms.

        Returns
        -------
        ConfoundingFunction
        """
        data, functions = (
            (experimental, observational),
            {"modifiers": modifiers, "confounding": confounding},
        )
        return cls(formula, treatment, control, data, weights, **functions)

    def fit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        observational_propensity: Any = None,
        outcome_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "HC0",
        groups: ColumnChoice = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> ConfoundingResults:
        """Solve the efficient estimating equation with cross-fitted nuisances.

        Parameters
        ----------
        propensity, observational_propensity : optional
            The experiment's and the other sample's, as for `ProximalSurrogateIndex.fit_crossfit`.
        outcome_learner : regressor, optional
            As for `TreatmentEffect.fit`, in both samples.
        folds, repeats, seed, clip, cov_type, groups, n_jobs, progress
            As for `ProximalSurrogateIndex.fit_crossfit`.

        Returns
        -------
        ConfoundingResults
        """
        inputs, variance = resolve_inputs(self._frames, self._weights, cov_type, groups)
        chances = [
            self._propensity(given, clip) for given in (propensity, observational_propensity)
        ]
        folding = Folding(folds, repeats, seed, n_jobs, progress)
        samples = self._read(inputs, *(option.columns + folding.columns for option in chances))
        parts = dict(
            zip(["effect", "confounding"], learn(samples[1], self._functions), strict=True)
        )
        trial = OneSample(
            samples[0], self._parsed, chances[0], outcome_learner, effect=parts["effect"]
        )
        records = OneSample(samples[1], self._parsed, chances[1], outcome_learner, **parts)
        fit = fit_confounding(trial, records, parts, folding, variance)
        return ConfoundingResults("Confounding function", fit, samples, self)
