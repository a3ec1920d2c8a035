"""A conditional effect from two samples that both have treatment and outcome."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.api.checks import HypothesisTest
from proxsurr.api.cross_fitted import CrossFitted
from proxsurr.api.estimates import Estimates, Heading
from proxsurr.api.model import Model, OutcomeModel, resolve_inputs
from proxsurr.api.uncentred import Uncentred
from proxsurr.core.arrays import block_diagonal
from proxsurr.core.inference import Inference
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.conditional import Cate, ConditionalFit
from proxsurr.estimators.confounding import fit_confounding
from proxsurr.estimators.curved_chance import allowing_for_curves
from proxsurr.estimators.grounding import fit_grounding
from proxsurr.formula.design import lay_out
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.prediction import aligned, new_design, own_frame, predicted
from proxsurr.formula.sample import Input, Sample, check_cluster_types
from proxsurr.formula.terms import as_outcome, learn
from proxsurr.formula.treatment import Arms
from proxsurr.formula.unsupported import supported
from proxsurr.nuisance.folds import PURPOSE, Folding
from proxsurr.nuisance.one_sample import OneSample
from proxsurr.report.dummies import hidden_notes, omitted_notes, without_dummies
from proxsurr.report.notes import curves_note, one_sample_roles
from proxsurr.report.sections import coefficient_table, note_section
from proxsurr.report.table import Table


class ConditionalResults(CrossFitted):
    """A conditional average treatment effect (CATE). `params` is its mean in the experiment.

    The attributes of `Estimates`, `Results` and `CrossFitted` apply.
    """

    def __init__(
        self, title: str, fit: ConditionalFit, samples: Sequence[Sample], model: Model
    ) -> None:
        joint = fit.crossfit.estimate
        heading = Heading(title, model.endog_names, arms=fit.samples[0].arms)
        super().__init__(
            heading,
            [model.treatment],
            joint.take(slice(1)),
            fit.crossfit.variance,
            fit,
            samples,
            model,
            fit.samples[0].effect,
        )
        self._keep(fit.crossfit, [one.sample for one in fit.samples])
        self._has_learner = fit.learned is not None
        self._effect, self._parts = fit.effect, fit.effect + fit.others
        fits = [joint] if fit.refitted is None else [joint, fit.refitted]
        self._centred = [own.take(slice(1, None)) for own in fits]
        means = [own.take(slice(1)) for own in fits]
        means += [] if fit.second_mean is None else [fit.second_mean]
        self._given = Inference.joined(list(map(Inference, means)))
        self._interval_notes = [curves_note("the", means[-1].values)] if len(means) > 1 else []

    @property
    def coefficients(self) -> Estimates:
        """The coefficients of the fitted functions, named as in ``"bias:age"``."""
        names = [name for part in self._parts for name in part.labels()]
        heading = self._derived_heading(title="Coefficients", arms=None)
        centring = block_diagonal(*(part.centring for part in self._parts))
        return Uncentred(heading, names, self._of_centred, centring)

    def predict(self, data: Any = None) -> pd.Series:
        """Give the CATE for each row of a frame, by default the experiment."""
        cate = self._function
        return predicted(self._or_experiment(data), cate.parts, cate, "cate")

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
        cate = self._function
        design = new_design(self._or_experiment(data), cate.parts)
        return aligned(design.sample, cate.table(design, alpha))

    @property
    def _of_centred(self) -> Inference:
        return Inference.joined(list(map(Inference, self._centred)))

    @property
    def _function(self) -> Cate:
        learned = self._require_rows("a learned CATE").learned if self._has_learner else None
        count = sum(len(part.labels()) for part in self._effect)
        return Cate(self._effect, [own.take(slice(count)) for own in self._centred], learned)

    def _or_experiment(self, data: Any) -> Any:
        if data is not None:
            return data
        return own_frame(self._require_rows("cate without a frame").samples[0].sample)

    def _describe(self, fit: ConditionalFit) -> tuple[dict[str, Any], list[str]]:
        return one_sample_roles(fit.samples, fit.crossfit), []

    def _sections(self, alpha: float) -> list[Table]:
        names, hidden = without_dummies(list(self.coefficients.params.index))
        notes = omitted_notes([name for part in self._parts for name in part.labels(kept=False)])
        notes += hidden_notes(hidden, "coefficients")
        if len(self._centred) > 1:
            notes.append(
                "The chance of treatment bends or jumps along the covariates, so these intervals "
                "and the CATE's also cover a fit whose nuisances allow for that."
            )
        if self._has_learner:
            notes.append(
                "The error of a learner's observational CATE cannot be estimated, so the "
                "coefficients and the CATE have no valid standard error. The mean effect has one "
                "if the bias has an intercept, which cancels that error."
            )
        shown = (
            self._heading.outcome,
            self.coefficients.summary_frame(alpha, names),
            alpha,
            self.use_t,
        )
        return [
            *self.opening_sections(),
            self._table(alpha, "Mean effect in the experiment", self._interval_notes),
            coefficient_table("Coefficients", *shown, notes),
        ]


class ConfoundingResults(ConditionalResults):
    """The CATE and the confounding function. The attributes of `ConditionalResults` apply."""

    def confounding_test(self) -> HypothesisTest:
        """Test that the confounding function is zero."""
        which = slice(len(self._effect[0].labels()), None)
        null = "the observational sample has no hidden confounding along these terms."
        table = self.coefficients.summary_frame().iloc[which]
        test = self._of_centred.take(which).wald()
        return HypothesisTest(Check.of("Hidden confounding", null, test, table))

    def _sections(self, alpha: float) -> list[Table]:
        test = self.confounding_test()
        result = f"Wald = {test.statistic:.2f}, df = {test.df}, p = {test.pvalue:.3f}."
        note = f"{result} H0: {test.null}" if test.df else test.null
        return [*super()._sections(alpha), note_section(note)]


class TwoSampleModel(OutcomeModel):
    """A model of two samples with two arms, and of some `functions` of the covariates."""

    def __init__(
        self,
        formula: str,
        treatment: str,
        control: Any,
        data: tuple[Any, Any],
        weights: ColumnChoice,
        freq_weights: ColumnChoice,
        unsupported: str,
        **functions: str,
    ) -> None:
        frames = list(map(Frame, data, (EXPERIMENTAL, OBSERVATIONAL)))
        super().__init__(
            formula, treatment, control, frames, weights, None, unsupported, freq_weights
        )
        for frame in frames:
            frame.require_memory(type(self).__name__)
        namespace, parse = Namespace(self._frames), self._parsed.parse_function
        self._functions = [parse(text, role, namespace) for role, text in functions.items()]

    def _read(self, inputs: list[Input], *also: Sequence[str]) -> list[Sample]:
        """Read each sample, on the rows that `also` have some more columns."""
        columns, control = self._parsed.columns, self._parsed.control
        samples = [data.read([*columns, *more]) for data, more in zip(inputs, also, strict=True)]
        if self._unsupported == "drop":
            covariates, arms = self._parsed.covariates, (self.treatment, control)
            observed = supported(samples[1], covariates, arms)
            known = learn(observed, [covariates])[0].factors
            samples = [supported(samples[0], covariates, arms, known), observed]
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
        freq_weights: ColumnChoice = None,
        control: Any = None,
        unsupported: str = "raise",
    ) -> "ExperimentalGrounding":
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
        treatment, weights, freq_weights, control, unsupported
            As for `ProximalSurrogateIndex.from_formula`, with two arms.

        Returns
        -------
        ExperimentalGrounding
        """
        return cls(
            formula,
            treatment,
            control,
            (experimental, observational),
            weights,
            freq_weights,
            unsupported,
            bias=bias,
        )

    def fit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        outcome_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "robust",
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
        one = OneSample(trial, parsed, chances, outcome_learner, None, **parts)
        design = lay_out(records, {"outcome": as_outcome(outcome, records), "observational": terms})
        grounded = partial(fit_grounding, design.loaded(PURPOSE), parts, folding, variance)
        fit = allowing_for_curves([one], grounded, variance)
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
        freq_weights: ColumnChoice = None,
        control: Any = None,
        unsupported: str = "raise",
    ) -> "ConfoundingFunction":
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
        treatment, weights, freq_weights, control, unsupported
            As for `ProximalSurrogateIndex.from_formula`, with two arms.

        Returns
        -------
        ConfoundingFunction
        """
        functions = {"modifiers": modifiers, "confounding": confounding}
        return cls(
            formula,
            treatment,
            control,
            (experimental, observational),
            weights,
            freq_weights,
            unsupported,
            **functions,
        )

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
        cov_type: str = "robust",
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
        in_trial = self._propensity(propensity, clip)
        in_records = self._propensity(observational_propensity, clip)
        folding = Folding(folds, repeats, seed, n_jobs, progress)
        also = in_trial.columns + folding.columns, in_records.columns + folding.columns
        trial_rows, record_rows = samples = self._read(inputs, *also)
        effect, confounding = learn(record_rows, self._functions)
        parts = {"effect": effect, "confounding": confounding}
        trial = OneSample(trial_rows, self._parsed, in_trial, outcome_learner, effect=effect)
        records = OneSample(record_rows, self._parsed, in_records, outcome_learner, None, **parts)
        jointly = partial(fit_confounding, parts, folding, variance)
        fit = allowing_for_curves([trial, records], jointly, variance)
        return ConfoundingResults("Confounding function", fit, samples, self)
