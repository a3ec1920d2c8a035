"""The paper's validation design: split an experiment, mask it, and compare with the truth."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.parallel import run_tasks
from proxsurr.crossfit.held import Units
from proxsurr.errors import ProxsurrError, check_choice, check_count, check_share, counted
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import Frame, cluster_columns, per_sample
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, parse_effect
from proxsurr.formula.sample import read_sample
from proxsurr.formula.terms import Part
from proxsurr.formula.treatment import Arms
from proxsurr.fusion.one_sample import OutcomeFormula
from proxsurr.fusion.treatment_effect import TreatmentEffect
from proxsurr.gmm.covariance import Estimate
from proxsurr.gmm.rows import Block, Rows
from proxsurr.inference.estimates import tabulate
from proxsurr.linear.bridge import BridgeProblem
from proxsurr.linear.diagnostic import diagnose
from proxsurr.linear.effect import EffectRegression
from proxsurr.linear.first_stage import first_stage_table
from proxsurr.study.validation_results import ValidationResults

_MOST_FAILED = 0.2


def validate(
    formula: str,
    *,
    instruments: str | None = None,
    treatment: str,
    effect: str | None = None,
    data: Any,
    splits: int | str = 1,
    experimental_share: float = 0.5,
    seed: int = 0,
    benchmark: str = "regression",
    weights: str | None = None,
    control: Any = None,
    cov_type: str = "HC0",
    groups: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> ValidationResults:
    """Test the surrogate indices on an experiment whose long-term outcome is known.

    Each split hides the outcome in one part of the rows and the treatment in the other, and
    gives the estimates of the paper's Tables 3 and 4. Levels and transforms are learned once,
    from all complete rows. A split that does not identify an estimate, as when a rare level falls
    on one side, is left out and counted; it is an error if more than a fifth are.

    Parameters
    ----------
    formula : str
        ``"Y ~ S + X | W"``. Several outcomes are joined by plus: ``"Y1 + Y2 ~ ..."``.
    instruments, treatment, effect, weights, control
        As for `ProximalSurrogateIndex.from_formula`.
    data : DataFrame
        The experiment, with every column.
    splits : int or str
        The number of random splits, or a 0/1 column that marks the experimental rows of one.
    experimental_share : float
        The share of the rows, or of the clusters, that a split makes experimental.
    seed : int
        Seeds the splits. The first split is the same however many follow.
    benchmark : {"regression", "aipw", "tmle"}
        The RCT row: the `effect` regression of the true outcome, or `TreatmentEffect`.
    cov_type, groups, n_jobs, progress
        As for `ProximalSurrogateIndex.fit_crossfit`. Random splits keep clusters whole.

    Returns
    -------
    ValidationResults
    """
    check_choice("benchmark", benchmark, ["regression", "aipw", "tmle"])
    frame = Frame(data, "data")
    frame.require_memory("validate")
    namespace = Namespace([frame])
    (weight,), (group,) = (
        per_sample("weights", weights, [frame]),
        cluster_columns(cov_type, groups, [frame]),
    )
    outcomes = []
    for bridge in BridgeFormula.parse_each(formula, instruments, namespace):
        part = parse_effect(effect, treatment, bridge, namespace)
        sample = read_sample(frame, bridge.columns + part.columns, weight, group)
        arms = Arms.read(sample, treatment, control)
        experiment = Experiment(sample, arms, bridge.learn(sample), arms.learn_effect(part, sample))
        outcomes.append(_Outcome.of(experiment, bridge.outcome, part, benchmark))
    usable = np.logical_or.reduce([outcome.experiment.sample.mask for outcome in outcomes])
    splitter = _Splitter.of(frame, usable, group, splits, experimental_share, seed)
    # Batches keep the data's trips to the workers few.
    batches = np.array_split(np.arange(splitter.count), min(splitter.count, 100))
    tasks = ((outcomes, splitter, batch) for batch in batches)
    found = list(run_tasks(_run_splits, tasks, list(map(len, batches)), "split", n_jobs, progress))
    estimates, strengths, failures = (list(chain(*part)) for part in zip(*found, strict=True))
    if len(failures) > _MOST_FAILED * splitter.count:
        raise ProxsurrError(
            f"{len(failures):,} of {counted(splitter.count, 'split')} failed. {failures[0]}"
        )
    return ValidationResults(
        pd.DataFrame(estimates), pd.DataFrame(strengths), failures, benchmark, group
    )


@dataclass(frozen=True)
class _Splitter:
    """Draws the experimental rows. `units` has each row's cluster, or its own number."""

    units: Any
    count: int
    share: float
    seed: int
    given: Mask | None = None

    @classmethod
    def of(
        cls,
        frame: Frame,
        usable: Mask,
        group: str | None,
        splits: int | str,
        share: float,
        seed: int,
    ) -> _Splitter:
        check_share("experimental_share", share)
        check_count("seed", seed, 0)
        if isinstance(splits, str):
            marks = read_sample(frame, [splits]).in_memory("validate").columns[splits]
            if not np.isin(np.asarray(marks), (0, 1)).all():
                raise ProxsurrError(
                    f"The column {splits!r} must be 1 or 0 in every row of the data."
                )
            return cls(None, 1, share, seed, np.asarray(marks) == 1)
        check_count("splits", splits, 1)
        clusters = read_sample(frame, [], groups=group).in_memory("validate").clusters
        units = np.zeros(len(usable), dtype=int)
        units[usable] = (
            np.arange(usable.sum()) if clusters is None else pd.factorize(clusters[usable])[0]
        )
        return cls(units, splits, share, seed)

    def experimental(self, split: int) -> Mask:
        if self.given is not None:
            return self.given
        ranks = np.random.default_rng([self.seed, split]).permutation(self.units.max() + 1)
        return (ranks < round(self.share * len(ranks)))[self.units]


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One outcome's design on all rows, of which each split takes two parts."""

    experiment: Experiment
    design: Design
    values: Floats
    units: Units
    arm: Positions
    parts: OutcomeFormula
    benchmark: str

    @classmethod
    def of(cls, experiment: Experiment, outcome: Part, effect: Part, benchmark: str) -> _Outcome:
        arms, bridge, units = experiment.arms, experiment.bridge, Units.of(experiment.sample)
        design = experiment.design(
            outcome=bridge.outcome,
            instruments=bridge.instruments,
            covariates=experiment.covariates,
            arms=arms.indicators,
        )
        values = design.matrix("validate").T * np.sqrt(units.weights)
        terms = {
            tuple(e for e in t if arms.column not in e.columns): None for t in ((), *effect.terms)
        }
        parts = OutcomeFormula(outcome, Part(tuple(terms)), arms.column)
        arm = arms.codes(experiment.sample.in_memory("validate"))
        return cls(experiment, design, values, units, arm, parts, benchmark)

    def fit(self, experimental: Mask) -> tuple[dict[str, Estimate], pd.DataFrame]:
        """Give each estimator's effects, and the first stage."""
        design, chosen = self.design, experimental[self.experiment.sample.mask]
        self._check_arms(chosen)
        trial, records = self._rows(chosen, "experimental"), self._rows(~chosen, "observational")
        outcome, shared, proxies, instruments = (
            design[p] for p in ("outcome", "shared", "proxies", "instruments")
        )
        regression, none = EffectRegression(trial, design["effect"], design.under), proxies[:0]
        fits = {"RCT": regression.of_outcome(trial.combination(outcome))}
        bridges = {"Naive (1)": (regression, BridgeProblem(records, outcome, shared, none, none))}
        if len(proxies):
            both = design["proxies", "instruments"]
            adjusted = EffectRegression(
                trial, np.r_[design["effect"], both], [np.r_[u, both] for u in design.under]
            )
            bridges["Naive (2)"] = (
                adjusted,
                BridgeProblem(records, outcome, np.r_[shared, both], none, none),
            )
            bridges["Proximal"] = (
                regression,
                BridgeProblem(records, outcome, shared, proxies, instruments),
            )
        for name, (effect, problem) in bridges.items():
            fits[name] = effect.of_index(problem.fit()[0], problem.index)
        fits = {name: fit.take(slice(1, None)) for name, fit in fits.items()}
        if self.benchmark != "regression":
            fits["RCT"] = self._doubly_robust(experimental)
        strength = first_stage_table(problem.reduced_form(), records.named(problem.proxies))
        return fits | diagnose(trial, design), strength

    def _check_arms(self, chosen: Mask) -> None:
        clusters, levels = self.units.clusters, self.experiment.arms.levels
        units = np.arange(len(chosen)) if clusters is None else clusters
        for position, level in enumerate(levels):
            members = units[chosen & (self.arm == position)]
            if not len(members) or members.min() == members.max():
                raise ProxsurrError(
                    f"Arm {level!r} has under two rows or clusters in the experimental part. "
                    "Raise experimental_share."
                )

    def _rows(self, chosen: Mask, name: str) -> Rows:
        clusters, whole = self.units.clusters, self.design.rows
        block = Block(
            self.values.compress(chosen, axis=1), None if clusters is None else clusters[chosen]
        )
        return Rows.held(f"the {name} part", whole.names, block, self.units.labels, whole.factored)

    def _doubly_robust(self, experimental: Mask) -> Estimate:
        sample, control = self.experiment.sample, self.experiment.arms.levels[0]
        frame = Frame(sample.frame.data.iloc[experimental & sample.mask], "experimental")
        model = TreatmentEffect("", self.parts, frame, sample.weights, control)
        cov_type = "cluster" if sample.groups else "HC0"
        return model.fit(
            self.benchmark, repeats=3, cov_type=cov_type, groups=sample.groups, progress=False
        )._estimate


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
                columns = tabulate(fit)
                for i, term in enumerate(outcome.experiment.arms.names):
                    row = {key: values[i] for key, values in columns.items()}
                    estimates.append({**where, "estimator": estimator, "term": term, **row})
            strengths += [{**where, "proxy": k, **v} for k, v in strength.to_dict("index").items()]
    return estimates, strengths, failures
