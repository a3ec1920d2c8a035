"""The results of the cross-fitted proximal estimators."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.analysis.first_stage import is_weak
from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.cross_fitted import CrossFitted
from proxsurr.api.estimates import Estimates, stacked_frames
from proxsurr.api.index_results import IndexResults
from proxsurr.api.linear_results import LinearResults
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.measured_stages import variance_shares
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.curved_chance import second_on_index
from proxsurr.estimators.linear import LinearFit, apply_index
from proxsurr.estimators.proximal import THEOREM_6, ProximalFit, borrowed
from proxsurr.estimators.proximal_scores import ESTIMATORS
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL
from proxsurr.formula.prediction import predicted
from proxsurr.formula.sample import Sample
from proxsurr.nuisance.options import Nuisances
from proxsurr.report.notes import (
    SKEWED,
    UNBOUNDED_CROSSFIT,
    crossfit_notes,
    curves_note,
    folding_roles,
    interval_notes,
    learner_name,
    smooth_bridge_note,
)
from proxsurr.report.sections import coefficient_table, weights_section
from proxsurr.report.table import Table


class CrossfitResults(CrossFitted, IndexResults):
    """The paper's four cross-fitted estimators. `params` is the multiply robust one.

    The attributes of `Estimates`, `Results`, `ArmResults`, `IndexResults` and `CrossFitted` apply.
    """

    def __init__(
        self,
        fit: ProximalFit,
        smooth: Estimate | None,
        options: Nuisances,
        linear: LinearFit,
        bridge: BridgeResults,
        model: Any,
        estimand: str,
    ) -> None:
        experiment, joint, count = linear.experiment, fit.crossfit.estimate, len(fit.sizes)
        places = {
            name: slice(i * count, (i + 1) * count)
            for i, name in enumerate([*ESTIMATORS, THEOREM_6])
        }
        self._each = {name: joint.take(place) for name, place in places.items()}
        self._smooth = None if smooth is None else smooth.take(places["MR"])
        super().__init__("cross-fitted", self._each["MR"], linear, bridge, model)
        self._heading = self._heading._replace(unbounded=UNBOUNDED_CROSSFIT)
        self._keep(fit.crossfit, [s for s in self._samples if isinstance(s, Sample)])
        self._estimand, self._measured = estimand, fit.measured
        self._by_repeat = [repeat.estimate.values[1 - count :] for repeat in fit.crossfit.repeats]
        self._balance, self._sizes = fit.balance(experiment.arms.levels), fit.sizes
        self._learned = None if options.bridges is None else fit
        self._notes = crossfit_notes(fit.scores.carried)
        if self._smooth is not None:
            self._notes.append(smooth_bridge_note(self._smooth.values[1:]))
        formulas = f"formulas, with a {options.link} link for q"
        learner = options.regressor
        regression = experiment.effect.formula if learner is None else learner_name(learner)
        bridges = formulas if options.bridges is None else type(options.bridges).__name__
        if options.outcome_regressor is not None:
            bridges = f"{type(options.outcome_regressor).__name__} for h, and {bridges} for q"
        self._nuisances = {
            "Bridges": bridges,
            "Effect regression": regression,
            "Propensity": options.propensity.description,
            **folding_roles(fit.crossfit),
        }
        self._straight = fit.scores.trial.straight
        self._has_learned_bridge = options.bridges is not None
        adjusted = experiment.effect.columns
        self._unadjusted = [c for c in options.propensity.columns if c not in adjusted]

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
        return pd.DataFrame(self._by_repeat, columns=self._names)

    @property
    def variance_shares(self) -> pd.DataFrame:
        """Each sample's share of MR's variance, averaged over the repeats. It needs the rows."""
        self._require_rows("variance_shares")
        shares = np.mean([variance_shares(own, self._variance) for own in self._measured], axis=0)
        return pd.DataFrame(shares, self._names, [EXPERIMENTAL, OBSERVATIONAL])

    @property
    def effective_sample_size(self) -> pd.Series:
        """For each arm, how many equally weighted observational rows its q weights are worth."""
        return pd.Series(self._sizes, index=list(self._arms.levels), copy=True)

    @property
    def balance(self) -> pd.DataFrame:
        """Each term's absolute gap to each arm, in SDs, "before" and "after" held-out q weights."""
        return self._balance.copy()

    @property
    def linear(self) -> LinearResults:
        """The joint GMM fit on the same rows, with its specification tests and sensitivity."""
        return LinearResults(self._linear("the linear fit"), self._bridge, self._model)

    def predict(self, data: Any = None) -> pd.Series:
        """Compute the index for a frame, by default the experiment, from h fitted on all rows."""
        if not self._has_learned_bridge:
            return super().predict(data)
        parts = self._require_rows("a learned bridge").index.terms.index_parts
        assert self._learned is not None
        index, name = self._learned.learned_index, self._heading.outcome
        return predicted(self._or_experiment(data), parts, index, name)

    def remove_data(self) -> None:
        """Drop the rows, and any learned bridge, which can hold some; see `Results.remove_data`."""
        super().remove_data()
        self._learned, self._measured = None, []
        vars(self).pop("_refitted", None)

    def _linear(self, purpose: str) -> LinearFit:
        """Withhold the linear model where it is confounded and these estimators are not."""
        if self._unadjusted:
            raise ProxsurrError(
                "The linear model and its weak-proxy set do not adjust for "
                f"{listing(self._unadjusted)}, on which the propensity depends. Add that to "
                "effect= to get them."
            )
        self._require_rows(purpose)
        return self._refitted

    @cached_property
    def _refitted(self) -> LinearFit:
        fit = self._require_rows("the linear fit")
        experiment = replace(fit.experiment, estimand=self._estimand)
        return apply_index(fit.index, experiment, self._variance)

    @cached_property
    def _inferences(self) -> dict[str, Inference]:
        effects = self._require_rows("the intervals").effects
        inferences = {
            name: borrowed(found, effects, is_weak(self._strength))
            for name, found in self._each.items()
        }
        if self._smooth is not None:
            both = Inference.joined([Inference(self._each["MR"]), Inference(self._smooth)])
            inferences["MR"] = both.beside_product(Inference(effects.estimate))
        if self._second is not None:
            inferences["MR"] = Inference.joined([inferences["MR"], self._second])
        return inferences

    @cached_property
    def _second(self) -> Inference | None:
        effects = self._require_rows("the intervals").effects
        return second_on_index(effects) if self._straight else None

    @cached_property
    def _with_baseline(self) -> Inference:
        return self._inferences["MR"]

    def _effects(self, name: str) -> Estimates:
        return self._derived(self._names, self._inferences[name].take(slice(1, None)), title=name)

    def _estimators(self, alpha: float) -> pd.DataFrame:
        return stacked_frames({name: self._effects(name) for name in ESTIMATORS}, alpha)

    def _describe(self, fit: LinearFit) -> tuple[dict[str, Any], list[str]]:
        return fit.experiment.roles() | self._nuisances, fit.experiment.extrapolation_notes()

    def _sections(self, alpha: float) -> list[Table]:
        frame = self._estimators(alpha)
        notes = interval_notes(frame, self._marginals.dfs, self.weak_robust, UNBOUNDED_CROSSFIT)
        notes += [SKEWED, *self._notes] if self._inference.skewed.any() else self._notes
        if self._second is not None:
            notes.append(curves_note("MR's", self._second.estimate.values[1:]))
        return [
            *self.opening_sections(),
            coefficient_table(
                "Long-term effect", self._heading.outcome, frame, alpha, self.use_t, notes
            ),
            weights_section(self.effective_sample_size, self.balance),
            *self._bridge.first_stage_sections(),
            *self._balance_sections(),
            *self._diagnostic_sections(alpha),
        ]
