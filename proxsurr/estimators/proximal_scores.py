"""The scores of the four cross-fitted estimators, fold by fold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.influence import RowInfluence
from proxsurr.core.matrix import Matrix
from proxsurr.core.rows import Rows
from proxsurr.core.split import Batch, Given, Linear, Outputs, Predictor, Split
from proxsurr.core.stage import Stage, stack
from proxsurr.nuisance.arms import ArmFold, ArmModel, ArmSample
from proxsurr.nuisance.bridges import (
    BridgeEquation,
    BridgeLearner,
    LearnedBridge,
    SurrogateBridges,
    SurrogateEquations,
    linear_bridges,
    log_bridges,
    outcome_bridge,
)
from proxsurr.nuisance.folded import Fold, Folded
from proxsurr.nuisance.learners import TrainingRows, fit_mean

ESTIMATORS = ("OB-OR", "OB-IPW", "SB", "MR")
HIDDEN_KINDS = {"OR": ("OB-OR",), "AIPW": ("SB", "MR")}  # The estimators that take each mean.


class TrialModel(NamedTuple):
    """A fold's nuisances in the experiment, whose outcome is h, with its training mean `level`.

    `hidden` (2, arms, arms) has the covariance that no row shows, for each of `HIDDEN_KINDS`.
    """

    nuisances: ArmModel
    level: float
    influence: RowInfluence
    hidden: Floats

    def __call__(self, batch: Batch) -> Outputs:
        """Give the held-out rows' nuisances, scores and influence through the nuisances."""
        found = self.nuisances(batch)
        index, fitted = found["observed"], found["outcome"]
        # Weights add up to one only in expectation, so they would also scale the outcome's level.
        weighted = self.level + found["inverse"] * (index - self.level)
        scores = [fitted, weighted, np.zeros(fitted.shape), found["scores"]]
        kept = {name: found[name] for name in ("propensity", "inverse", "clipped")}
        return kept | {"h": index, "hbar": fitted} | _scored(scores, self.influence(batch, found))


class RecordsModel(NamedTuple):
    """A fold's bridges in the observational sample, and the training mean of its outcome."""

    outcome: Predictor
    h: Predictor
    q: Predictor
    level: float
    influence: RowInfluence

    def __call__(self, batch: Batch) -> Outputs:
        """Give the held-out rows' nuisances, scores and influence through the nuisances."""
        (outcome,), (imputed,), weights = self.outcome(batch), self.h(batch), self.q(batch)
        found = {"h": imputed, "q": weights, "residual": outcome - imputed}
        balanced, none = self.level + weights * (outcome - self.level), np.zeros(weights.shape)
        scores = [none, none, balanced, weights * found["residual"]]
        return found | _scored(scores, self.influence(batch, found))


@dataclass(frozen=True, eq=False)
class ProximalScores:
    """Both samples, each bridge's terms, and the functions that test its equation.

    Those are combinations of the observational columns; the `trial_` ones, of the experiment's.
    """

    trial: ArmSample
    records: Folded
    outcome: Floats
    link: str
    learner: BridgeLearner | None
    outcome_regressor: Any
    h_terms: Floats
    h_tests: Floats
    q_terms: Floats
    q_tests: Floats
    trial_h_terms: Floats
    trial_q_tests: Floats

    @property
    def carried(self) -> dict[str, bool]:
        """Whether each estimator's standard error can carry the error of all its nuisances."""
        regression = self.learner is None and self.trial.regressor is None
        weighting = self.learner is None and self.trial.propensity.classifier is None
        both = regression and weighting
        return {"OB-OR": regression, "OB-IPW": weighting, "SB": weighting, "MR": both}

    def learn_h(self, train: Matrix, folds: Positions, seed: int) -> Callable[[Floats], Floats]:
        """Fit the learner's outcome bridge, a function from features (n, k) to values (n,)."""
        assert self.learner is not None
        if self.outcome_regressor is not None:
            names = train.rows.named(self.h_terms.argmax(axis=0))
            given = TrainingRows(train.at(self.h_terms), names, train.weights, train.clusters)
            return fit_mean(self.outcome_regressor, given, train.at(self.outcome)[:, 0], seed).mean
        tests = train.at(self.h_tests)
        rows = train.at(self.h_terms), tests, train.weights, folds
        target = tests, train.at(self.outcome), train.weights, folds
        return LearnedBridge(self.learner, BridgeEquation("outcome", *rows, *target, seed)).first

    def fit_folds(self, splits: list[Split], folds: list[Fold]) -> list[list[Any]]:
        """Give each fold's `TrialModel` and `RecordsModel`."""
        fitted = self.trial.fit(splits[0], folds)
        trains = self.records.training(splits[1], folds).for_outcomes
        pairs, models = list(zip(fitted, trains, strict=True)), []
        if self.learner is not None:
            for arms, train in pairs:
                with arms.fold.named_in_errors():
                    models.append(self._learned(arms, splits[1], train.rows))
            return models
        hs, by_fold = [], []
        for arms, train in pairs:
            with arms.fold.named_in_errors():
                hs.append(outcome_bridge(train.rows, self.h_terms, self.h_tests, self.outcome))
                targets = arms.represented("AIPW", self.trial_q_tests)
                by_fold.append(SurrogateEquations(train, self.q_terms, self.q_tests, targets))
        if self.link == "log":
            qs = log_bridges(splits[1], by_fold, folds)
        else:
            qs = list(map(linear_bridges, by_fold, folds))
        for arms, h, q in zip(fitted, hs, qs, strict=True):
            with arms.fold.named_in_errors():
                models.append(self._of_formulas(arms, h, q))
        return models

    def _of_formulas(self, arms: ArmFold, h: Stage, q: SurrogateBridges) -> list[Any]:
        index, imputed = (terms @ h.values[:, None] for terms in (self.trial_h_terms, self.h_terms))
        trial, records = arms.train.rows, q.equations.train.rows
        nuisances, errors = arms.model(index), self._errors(arms, h, q, index, imputed)
        level, hidden = trial.means @ index[:, 0], [arms.hidden(k, index) for k in HIDDEN_KINDS]
        return [
            TrialModel(nuisances, level, RowInfluence.of(errors, trial), np.array(hidden)),
            self._records_model(Linear(imputed), q.predict, errors, records),
        ]

    def _learned(self, arms: ArmFold, split: Split, records: Rows) -> list[Any]:
        """Fit the learner's h and q in memory."""
        assert self.learner is not None
        fold, matrix, out = arms.fold, self.records.design.matrix, split.folds == arms.fold.number
        train, test, trained = matrix.where(~out), matrix.where(out), arms.trained
        in_trial, inner = fold.inner[0].folds[arms.training_rows], fold.inner[1].folds[~out]
        h = self.learn_h(train, inner, fold.seed)
        rows = train.at(self.q_terms), train.at(self.q_tests), train.weights, inner
        target = Linear(self.trial_q_tests)(trained).T, arms.balancing_weights(), trained.weights
        q = LearnedBridge(
            self.learner, BridgeEquation("surrogate", *rows, *target, in_trial, fold.seed)
        )
        index = h(self.trial.folded.design.matrix.at(self.trial_h_terms))
        seen, unseen = index[arms.training_rows], index[~arms.training_rows]
        imputed = Given(test.positions, h(test.at(self.h_terms))[None])
        weights = Given(test.positions, q.predict(test.at(self.q_terms)).T)
        none = Stage(np.zeros(len(ESTIMATORS) * arms.arms))
        nuisances = arms.model_of_values(seen, unseen)
        influence = RowInfluence.of(none, arms.train.rows)
        hidden = np.zeros((len(HIDDEN_KINDS), arms.arms, arms.arms))
        return [
            TrialModel(nuisances, float(trained.weights @ seen), influence, hidden),
            self._records_model(imputed, weights, none, records),
        ]

    def _records_model(self, h: Predictor, q: Predictor, errors: Stage, rows: Rows) -> RecordsModel:
        level = float(rows.means @ self.outcome[:, 0])
        return RecordsModel(Linear(self.outcome), h, q, level, RowInfluence.of(errors, rows))

    def _errors(
        self, arms: ArmFold, h: Stage, q: SurrogateBridges, index: Floats, imputed: Floats
    ) -> Stage:
        """Chain each estimator's arm means to its nuisances, where those have equations."""
        stages = dict.fromkeys(ESTIMATORS, Stage(np.zeros(arms.arms)))
        for name, kind in (("OB-OR", "OR"), ("OB-IPW", "IPW"), ("MR", "AIPW")):
            if self.carried[name]:
                slopes = arms.represented(kind, self.trial_h_terms).T
                stages[name] = arms.means(kind, index).after(h, slopes)
        if self.carried["SB"]:
            outcomes = q.equations.train.rows.centred(self.outcome), self.outcome - imputed
            means = q.means(
                np.hstack(outcomes), lambda c, arm: arms.targets(self.trial_q_tests @ c, arm)
            )
            stages["SB"] = means.take(slice(0, None, 2))
            if self.carried["MR"]:
                with_q = stages["MR"].after(means.take(slice(1, None, 2)), np.eye(arms.arms))
                stages["MR"] = with_q.after(h, -q.represented(self.h_terms).T)
        return stack(list(stages.values()))


def _scored(scores: list[Floats], influence: Floats) -> Outputs:
    """Give both as (estimators, arms, n)."""
    stacked = np.array(scores)
    return {"scores": stacked, "through nuisances": influence.reshape(stacked.shape)}
