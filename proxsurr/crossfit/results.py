"""The results of the cross-fitted proximal estimators."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.crossfit.bridges import LearnedBridge
from proxsurr.crossfit.folds import INNER_FOLDS, Dealer, FoldPlan
from proxsurr.crossfit.learners import learner_seed
from proxsurr.crossfit.options import Nuisances
from proxsurr.crossfit.proximal import THEOREM_6, ProximalRun
from proxsurr.crossfit.repeats import CrossFitted, median_estimate
from proxsurr.crossfit.scores import ESTIMATORS
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.prediction import NewRows
from proxsurr.inference.confidence_set import ConfidenceSet
from proxsurr.inference.estimates import Estimates, stacked_frames
from proxsurr.inference.results import ArmResults
from proxsurr.linear.diagnostic import IVDiagnostic
from proxsurr.linear.index import FittedIndex
from proxsurr.linear.results import LinearResults
from proxsurr.report.sections import (
    coefficient_table,
    first_stage_section,
    is_weak,
    note_section,
    weights_section,
)
from proxsurr.report.table import Table


class CrossfitResults(ArmResults, CrossFitted):
    """The paper's four cross-fitted estimators. `params` is the multiply robust one.

    The attributes of `Estimates`, `Results`, `ArmResults` and `CrossFitted` apply.
    """

    def __init__(
        self,
        linear: LinearResults,
        experiment: Experiment,
        options: Nuisances,
        run: ProximalRun,
        plan: FoldPlan,
        n_jobs: int | None,
        progress: bool,
    ) -> None:
        self._linear, self._options, self._run, self._seed = linear, options, run, plan.seed
        self._experiment = experiment
        self._splits, self._split_samples, balances = [], plan.samples, []
        for folds, outputs in plan.run(run.data.fit_fold, n_jobs, progress):
            self._splits.append(run.split(folds, outputs))
            balances.append(run.balance.reached(run.data.trial.arm, outputs))
        # Signed gaps would cancel between repeats, and hide what each split reaches.
        self._before, self._after, self._sizes = (
            np.median(np.abs(part), axis=0) for part in zip(*balances, strict=True)
        )
        joint, arms = median_estimate(self._splits), len(run.arms.levels)
        self._each = {
            name: joint.take(slice(i * arms, (i + 1) * arms))
            for i, name in enumerate([*ESTIMATORS, THEOREM_6])
        }
        title = linear.title.replace("joint GMM", "cross-fitted")
        outcome = experiment.bridge.outcome_name
        super().__init__(title, outcome, run.arms, self._each["MR"], plan.samples, linear.model)

    @property
    def estimators(self) -> pd.DataFrame:
        """Rows "OB-OR", "OB-IPW", "SB" and "MR"; `se` is NaN where no valid one exists."""
        return self._estimators(0.05)

    @property
    def theorem6(self) -> Estimates:
        """The MR estimate with the variance of the paper's Theorem 6, which needs all nuisances."""
        return self._effects(THEOREM_6)

    @property
    def repeats(self) -> pd.DataFrame:
        """The MR estimate in each repeat."""
        treated = len(self._names)
        return pd.DataFrame(
            [s.estimate.values[-treated:] for s in self._splits], columns=self._names
        )

    @property
    def effective_sample_size(self) -> pd.Series:
        """For each arm, how many equally weighted observational rows its q weights are worth."""
        return pd.Series(self._sizes, index=list(self._arms.levels), copy=True)

    @property
    def balance(self) -> pd.DataFrame:
        """Each term's absolute gap to each arm, in SDs, "before" and "after" held-out q weights."""
        index, arms = self._run.balance.names, list(self._arms.levels)
        gaps = {"before": self._before, "after": self._after}
        return pd.concat(
            {k: pd.DataFrame(v, index, arms, copy=True) for k, v in gaps.items()}, axis=1
        )

    @property
    def linear(self) -> LinearResults:
        """The joint GMM fit on the same rows, with its specification tests and sensitivity."""
        if self._unadjusted:
            raise ProxsurrError(self._unadjusted)
        return self._linear

    @property
    def bridge(self) -> FittedIndex:
        """The linear outcome bridge, fitted on all rows."""
        return self._linear.bridge

    @property
    def first_stage(self) -> pd.DataFrame:
        """The linear model's first stage."""
        return self._linear.first_stage

    def weak_robust_set(self, alpha: float = 0.05, arm: Any = None) -> ConfidenceSet:
        """Give the linear model's weak-proxy set; see `LinearResults.weak_robust_set`."""
        return self.linear.weak_robust_set(alpha, arm)

    def iv_diagnostic(self, data: Any = None) -> IVDiagnostic:
        """Run the linear model's IV diagnostic; see `LinearResults.iv_diagnostic`."""
        return self._linear.iv_diagnostic(data)

    def overlap_data(self, term: str | None = None) -> pd.DataFrame:
        """Give the rows behind an overlap plot; see `LinearResults.overlap_data`."""
        return self._linear.overlap_data(term)

    def predict(self, data: Any = None) -> pd.Series:
        """Compute the index for a frame, by default the experiment, from h fitted on all rows."""
        if self._options.bridges is None:
            return self._linear.predict(data)
        experiment = self._experiment
        new = NewRows(
            experiment.sample.frame.data if data is None else data, experiment.bridge.index_parts
        )
        features = new["shared", "proxies"] @ self._run.h_map[1:]
        values = self._learned_index.predict(features)[:, 0] if len(features) else np.zeros(0)
        return new.series(values, self._outcome)

    @cached_property
    def _learned_index(self) -> LearnedBridge:
        assert self._options.bridges is not None
        rng = np.random.default_rng(self._seed)
        (folds,) = Dealer(self._run.units[1:], [None]).deal(INNER_FOLDS, rng)
        equation = self._run.data.records.outcome_equation(folds, learner_seed(self._seed))
        return LearnedBridge(self._options.bridges, equation)

    @property
    def _unadjusted(self) -> str:
        """Why the linear model would be confounded where these estimators are not, if it is."""
        adjusted = self._experiment.effect.columns
        lacking = [column for column in self._options.propensity.columns if column not in adjusted]
        return (
            f"The linear model and its weak-proxy set do not adjust for {listing(lacking)}, on "
            "which the propensity depends. Add that to effect= to get them."
        ) * bool(lacking)

    def _footer(self) -> dict[str, float]:
        return self._linear._footer()

    def _effects(self, name: str) -> Estimates:
        effects = self._each[name].take(slice(1, None))
        return self._derived(name, self._names, effects)

    def _estimators(self, alpha: float) -> pd.DataFrame:
        return stacked_frames({name: self._effects(name) for name in ESTIMATORS}, alpha)

    def _sections(self, alpha: float) -> list[Table]:
        options, linear = self._options, self._linear
        formulas = f"formulas, with a {options.link} link for q"
        nuisances = {
            "Bridges": formulas if options.bridges is None else type(options.bridges).__name__,
            "Effect regression": (
                self._experiment.effect.formula
                if options.regressor is None
                else f"{type(options.regressor).__name__} in each arm"
            ),
            "Propensity": self._run.data.trial.propensity_description,
        }
        roles = {**self._experiment.roles(), **nuisances, **self._splitting()}
        sections = [
            *self._opening(roles, self._experiment.extrapolation_notes()),
            coefficient_table(
                "Long-term effect",
                self._outcome,
                self._estimators(alpha),
                alpha,
                self.use_t,
                self._error_notes(),
            ),
            weights_section(self.effective_sample_size, self.balance),
        ]
        if len(first_stage := self.first_stage):
            sections.append(first_stage_section(first_stage, linear.j_stat))
            if is_weak(first_stage) and self._unadjusted:
                sections.append(note_section(self._unadjusted))
            elif is_weak(first_stage):
                sections += linear._robust_sections(
                    alpha, "The linear model, robust to weak proxies"
                )
        return [*sections, linear._diagnostic_section(alpha)]

    def _error_notes(self) -> list[str]:
        lacking = [name for name, carried in self._run.data.carried.items() if not carried]
        notes = ["MR is the multiply robust estimate, and the one in params."]
        if not lacking:
            return [*notes, "Standard errors carry the error of every fitted nuisance."]
        return [
            *notes,
            "Its standard error is that of Theorem 6, which needs every nuisance to be consistent. "
            f"No valid one exists for {', '.join(lacking[:-1])}: a learner's error enters at first "
            "order and cannot be estimated.",
        ]
