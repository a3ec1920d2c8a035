"""The paper's validation design: split an experiment, mask it, and compare with the truth."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.benchmark import benchmark_effects
from proxsurr.analysis.diagnostic import diagnose
from proxsurr.analysis.first_stage import first_stage
from proxsurr.core.arrays import Mask, Positions
from proxsurr.core.inference import Inference
from proxsurr.core.parallel import run_tasks
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_count, check_share, counted
from proxsurr.estimators.average import fit_average
from proxsurr.estimators.bridge import fit_bridge
from proxsurr.estimators.linear import estimate_effects
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.outcome_formula import OutcomeFormula
from proxsurr.formula.sample import Input
from proxsurr.formula.specification import Specification
from proxsurr.nuisance.folds import Folding
from proxsurr.nuisance.one_sample import OneSample
from proxsurr.nuisance.propensity import Propensity

_MOST_FAILED = 0.2
_PURPOSE = "validate"


class Validation(NamedTuple):
    """The estimates and first stages of the splits, and why the others failed."""

    estimates: pd.DataFrame
    first_stage: pd.DataFrame
    failures: list[str]


class Splitting(NamedTuple):
    """The options that choose the splits, and how to run them."""

    splits: int | str
    share: float
    seed: int
    n_jobs: int | None
    progress: bool


class Estimation(NamedTuple):
    """The options that choose the bridges' method, the benchmark and the variance."""

    method: str
    benchmark: str
    variance: Variance


def run_validation(
    models: list[Specification], data: Input, estimation: Estimation, options: Splitting
) -> Validation:
    """Estimate each model on each split."""
    outcomes = [_Outcome(model, data, estimation) for model in models]
    usable = np.logical_or.reduce([outcome.experiment.sample.mask for outcome in outcomes])
    splitter = _Splitter.of(data, usable, options)
    # Batches keep the data's trips to the workers few.
    batches = np.array_split(np.arange(splitter.count), min(splitter.count, 100))
    tasks, sizes = ((outcomes, splitter, batch) for batch in batches), list(map(len, batches))
    found = list(run_tasks(_run_splits, tasks, sizes, "split", options.n_jobs, options.progress))
    estimates, strengths, failures = (list(chain(*part)) for part in zip(*found, strict=True))
    if len(failures) > _MOST_FAILED * splitter.count:
        raise ProxsurrError(
            f"{len(failures):,} of {counted(splitter.count, 'split')} failed. {failures[0]}"
        )
    return Validation(pd.DataFrame(estimates), pd.DataFrame(strengths), failures)


@dataclass(frozen=True)
class _Splitter:
    """Draws the experimental rows. `units` has each row's cluster, or its own number."""

    units: Any
    count: int
    options: Splitting
    given: Mask | None = None

    @classmethod
    def of(cls, data: Input, usable: Mask, options: Splitting) -> _Splitter:
        check_share("experimental_share", options.share)
        check_count("seed", options.seed, 0)
        if isinstance(column := options.splits, str):
            marks = np.asarray(Input(data.frame).read([column]).in_memory(_PURPOSE).columns[column])
            if not np.isin(marks, (0, 1)).all():
                raise ProxsurrError(
                    f"The column {column!r} must be 1 or 0 in every row of the data."
                )
            return cls(None, 1, options, marks == 1)
        check_count("splits", options.splits, 1)
        clusters = data.read([]).in_memory(_PURPOSE).clusters
        units = np.zeros(len(usable), dtype=int)
        units[usable] = (
            np.arange(usable.sum()) if clusters is None else pd.factorize(clusters[usable])[0]
        )
        return cls(units, int(options.splits), options)

    def experimental(self, split: int) -> Mask:
        if self.given is not None:
            return self.given
        ranks = np.random.default_rng([self.options.seed, split]).permutation(self.units.max() + 1)
        return (ranks < round(self.options.share * len(ranks)))[self.units]


class _Outcome:
    """One outcome's design on all rows, of which each split takes two parts."""

    def __init__(self, model: Specification, data: Input, estimation: Estimation) -> None:
        self.model, (self.method, self.benchmark, self.variance) = model, estimation
        sample = data.read(model.bridge.columns + model.effect.part.columns)
        self.experiment = Experiment.of(sample, model.bridge.learn(sample), model.effect)
        self.design = self.experiment.revealed_design().loaded(_PURPOSE)
        self.arm = self.experiment.arms.codes(sample.in_memory(_PURPOSE))

    def fit(self, experimental: Mask) -> tuple[dict[str, Inference], pd.DataFrame]:
        """Give each estimator's effects, and the first stage."""
        chosen, variance = experimental[self.experiment.sample.mask], self.variance
        self._check_arms(chosen)
        trial = self.design.where(chosen, "the experimental part")
        records = self.design.where(~chosen, "the observational part")
        designs: dict[str, list[Design]] = {
            "Naive (1)": [records.without_proxies(), trial.without_proxies()]
        }
        if len(trial["proxies"]):
            designs["Naive (2)"] = [_proxies_as_covariates(records), _proxies_as_covariates(trial)]
            designs["Proximal"] = [records, trial]
        fits = {"RCT": self._benchmark(trial, experimental)}
        for name, (observed, experiment) in designs.items():
            bridge = fit_bridge(observed, variance, self.method)
            effects = estimate_effects(bridge, experiment, self.experiment.estimand, variance)
            fits[name] = effects.inference.take(slice(1, None))
        terms = observed.rows.named(observed["shared", "proxies"])
        return fits | diagnose(trial, variance), first_stage(bridge, terms)

    def _check_arms(self, chosen: Mask) -> None:
        clusters = self.design.matrix.clusters
        units = np.arange(len(chosen)) if clusters is None else clusters
        for position, level in enumerate(self.experiment.arms.levels):
            members = units[chosen & (self.arm == position)]
            if not len(members) or members.min() == members.max():
                raise ProxsurrError(
                    f"Arm {level!r} has under two rows or clusters in the experimental part. "
                    "Raise experimental_share."
                )

    def _benchmark(self, trial: Design, experimental: Mask) -> Inference:
        if self.benchmark == "regression":
            return benchmark_effects(trial, self.experiment.estimand, self.variance)
        sample, formula = self.experiment.sample.among(experimental), OutcomeFormula.of(self.model)
        one = OneSample(sample, formula, Propensity(), None)
        fit = fit_average(one, self.benchmark, Folding(repeats=3, progress=False), self.variance)
        return Inference(fit.crossfit.estimate.take(slice(1, None)))


def _proxies_as_covariates(design: Design) -> Design:
    both = design["proxies", "instruments"]
    parts = {name: np.r_[design[name], both] for name in ("shared", "effect")}
    under = [np.r_[positions, both] for positions in design.under]
    return replace(design.without_proxies().recast(**parts), under=under)


def _run_splits(
    outcomes: list[_Outcome], splitter: _Splitter, batch: Positions
) -> tuple[list[Any], list[Any], list[str]]:
    estimates, strengths, failures = [], [], []
    for split in batch.tolist():
        experimental = splitter.experimental(split)
        try:
            found = [outcome.fit(experimental) for outcome in outcomes]
        except ProxsurrError as error:
            failures.append(f"In split {split}: {error}")
            continue
        for outcome, (fits, strength) in zip(outcomes, found, strict=True):
            where = {"split": split, "outcome": outcome.experiment.bridge.outcome_name}
            for estimator, fit in fits.items():
                columns = fit.table()
                for i, term in enumerate(outcome.experiment.arms.names):
                    row = {key: values[i] for key, values in columns.items()}
                    estimates.append({**where, "estimator": estimator, "term": term, **row})
            strengths += [{**where, "proxy": k, **v} for k, v in strength.to_dict("index").items()]
    return estimates, strengths, failures
