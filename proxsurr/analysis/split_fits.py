"""The estimators of the validation design, on the two parts of one split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.benchmark import benchmark_effects
from proxsurr.analysis.diagnostic import diagnose, diagnostic_design
from proxsurr.analysis.first_stage import first_stage
from proxsurr.analysis.splits import PURPOSE
from proxsurr.core.arrays import Mask
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.inference import Inference
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.average import fit_average
from proxsurr.estimators.bridge import fit_bridge
from proxsurr.estimators.index import Index
from proxsurr.estimators.index_effects import estimate_effects
from proxsurr.estimators.linear import fit_linear
from proxsurr.formula.absorb import with_dummies
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.expressions import Expression
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, Frame
from proxsurr.formula.outcome_formula import OutcomeFormula
from proxsurr.formula.roles import BridgeFormula, BridgeTerms, own_columns
from proxsurr.formula.sample import Input, Sample
from proxsurr.formula.specification import Specification
from proxsurr.formula.terms import Part, Terms
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.folds import Folding
from proxsurr.nuisance.one_sample import OneSample
from proxsurr.nuisance.propensity import Propensity
from proxsurr.nuisance.response import Response

_Terms = tuple[tuple[Expression, ...], ...]


class Estimation(NamedTuple):
    """The options that choose the bridges' method, the benchmark and the variance."""

    method: str
    benchmark: str
    variance: Variance


class Effects(NamedTuple):
    """One estimator's effects, and the rows that it used of each part."""

    inference: Inference
    rows: int
    observational_rows: int = 0


class SplitFit(NamedTuple):
    """One outcome's results on one split."""

    outcome: str
    estimators: dict[str, Effects]
    first_stage: pd.DataFrame


class SeparateFits:
    """Cuts the frame in two, and lets each estimator read the parts as it would alone."""

    def __init__(
        self, model: Specification, inputs: list[Input], arms: Arms, estimation: Estimation
    ) -> None:
        (bridge, effect, family), (trial, records) = model, inputs
        self.inputs, self.arms, self.estimation, self.effect = inputs, arms, estimation, effect
        named = [*bridge.columns, *effect.part.columns, trial.weights, trial.groups]
        named += [*trial.absorb, *records.absorb]
        self.data = trial.frame.data[list(dict.fromkeys(filter(None, named)))]
        standard = BridgeFormula(bridge.outcome, bridge.shared, Part(), Part())
        self.models = {"Naive (1)": model._replace(bridge=standard)}
        # With the treatment in the bridge, the proxies are later surrogates and no covariates.
        if bridge.proxies.terms and effect.treatment not in bridge.columns:
            shared = _extended(bridge.shared, bridge.proxies.terms + bridge.instruments.terms)
            wider = effect._replace(part=_extended(effect.part, pretreatment_proxies(model)))
            self.models["Naive (2)"] = Specification(standard.with_shared(shared), wider, family)
        if bridge.proxies.terms:
            self.models["Proximal"] = model
        formula = OutcomeFormula.of(model)
        covariates = with_dummies(formula.covariates, trial.absorb)
        self.formula = replace(formula, covariates=covariates)

    def fit(self, experimental: Mask) -> SplitFit:
        """Run every estimator."""
        (method, _, variance), found = self.estimation, {}
        frames = (
            Frame(self.data[experimental], EXPERIMENTAL),
            Frame(self.data[~experimental], OBSERVATIONAL),
        )
        inputs = [data._replace(frame=f) for data, f in zip(self.inputs, frames, strict=True)]
        for name, model in self.models.items():
            fit = fit_linear(model, inputs, variance, method)
            self._check_arms(fit.experiment.arms, name)
            rows = fit.experiment.sample.nobs, fit.index.sample.nobs
            found[name] = Effects(fit.effects.inference.take(slice(1, None)), *rows)
        terms = fit.index.terms
        if not fit.effects.treatment_in_bridge:
            revealed = diagnostic_design(fit.experiment, frames[0], model.family)
            found |= _diagnostics(revealed, variance, model.family)
        found = {"RCT": self._benchmark(inputs[0], terms.outcome)} | found
        strength = first_stage(fit.index)
        return SplitFit(terms.outcome_name, found, strength)

    def _benchmark(self, trial: Input, outcome: Terms) -> Effects:
        (_, benchmark, variance), formula = self.estimation, self.formula
        if benchmark == "regression":
            no_index = BridgeTerms.without_index(outcome)
            whole = Experiment.read(trial, no_index, self.effect, outcome.columns)
            self._check_arms(whole.arms, "RCT")
            effects = benchmark_effects(whole.design(outcome=outcome), whole.estimand, variance)
            return Effects(effects, whole.sample.nobs)
        sample, seen = formula.read(trial._replace(absorb=()), self.effect.unsupported)
        self._check_arms(Arms.read(sample, formula.treatment, formula.control), "RCT")
        return _doubly_robust(sample, seen, formula, self.estimation)

    def _check_arms(self, found: Arms, estimator: str) -> None:
        if found.levels != self.arms.levels:
            raise ProxsurrError(
                f"The experimental rows that {estimator} can use are in the arms "
                f"{listing(found.levels)}, not {listing(self.arms.levels)}. Drop the other arms."
            )


class SharedDesign:
    """Builds one design, of which each split takes two parts: faster, but only for whole rows."""

    def __init__(self, model: Specification, sample: Sample, estimation: Estimation) -> None:
        self.formula, self.estimation = OutcomeFormula.of(model), estimation
        self.experiment = Experiment.of(sample, model.bridge.learn(sample), model.effect)
        self.design = self.experiment.revealed_design().loaded(PURPOSE)

    def fit(self, experimental: Mask) -> SplitFit:
        """Run every estimator."""
        (method, benchmark, variance), experiment = self.estimation, self.experiment
        chosen, estimand = experimental[experiment.sample.mask], experiment.estimand
        trial = self.design.where(chosen, "the experimental part")
        records = self.design.where(~chosen, "the observational part")
        designs = {"Naive (1)": [records.without_proxies(), trial.without_proxies()]}
        if len(trial["proxies"]):
            designs["Naive (2)"] = [_proxies_as_covariates(records), _proxies_as_covariates(trial)]
            designs["Proximal"] = [records, trial]
        if benchmark == "regression":
            truth = Effects(benchmark_effects(trial, estimand, variance), trial.rows.nobs)
        else:
            sample = experiment.sample.among(experimental)
            truth = _doubly_robust(sample, sample, self.formula, self.estimation)
        found, rows = {"RCT": truth}, (trial.rows.nobs, records.rows.nobs)
        for name, (observed, assigned) in designs.items():
            bridge = fit_bridge(observed, variance, method)
            effects = estimate_effects(bridge, assigned, estimand, variance)
            found[name] = Effects(effects.inference.take(slice(1, None)), *rows)
        strength = first_stage(Index(experiment.sample, experiment.bridge, bridge))
        found |= _diagnostics(trial, variance, GAUSSIAN)
        return SplitFit(experiment.bridge.outcome_name, found, strength)


def pretreatment_proxies(model: Specification) -> _Terms:
    """Give the terms of the proxies and the instruments, less any products with a surrogate."""
    bridge = model.bridge
    surrogates = set(own_columns(bridge.shared, model.effect.part))
    terms = bridge.proxies.terms + bridge.instruments.terms
    return tuple(term for term in terms if surrogates.isdisjoint(Part((term,)).columns))


def _extended(part: Part, terms: _Terms) -> Part:
    return replace(part, terms=tuple(dict.fromkeys(part.terms + terms)))


def _proxies_as_covariates(design: Design) -> Design:
    both = design["proxies", "instruments"]
    parts = {name: np.r_[design[name], both] for name in ("shared", "effect")}
    under = [np.r_[positions, both] for positions in design.under]
    return replace(design.without_proxies().recast(**parts), under=under)


def _doubly_robust(
    sample: Sample, seen: Sample, formula: OutcomeFormula, estimation: Estimation
) -> Effects:
    one = OneSample(sample, formula, Propensity(), None, (seen, Response()))
    folding = Folding(repeats=3, progress=False)
    fit = fit_average(one, estimation.benchmark, folding, estimation.variance)
    return Effects(fit.inference.take(slice(1, None)), sample.nobs)


def _diagnostics(design: Design, variance: Variance, family: str) -> dict[str, Effects]:
    return {
        name: Effects(fit, design.rows.nobs)
        for name, fit in diagnose(design, variance, family).items()
    }
