"""The four estimators of the paper's Definition 1, fold by fold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.crossfit.arms import ArmData, ArmFold
from proxsurr.crossfit.bridges import (
    BridgeEquation,
    BridgeLearner,
    LearnedBridge,
    OutcomeBridge,
    SurrogateBridges,
)
from proxsurr.crossfit.folds import Fold, Outputs
from proxsurr.crossfit.solvers import cross

ESTIMATORS = ("OB-OR", "OB-IPW", "SB", "MR")


class Records(NamedTuple):
    """Observational rows: each bridge's terms, and the functions that test its equation."""

    outcome: Floats
    weights: Floats
    h_terms: Floats
    h_tests: Floats
    q_terms: Floats
    q_tests: Floats

    def take(self, rows: Mask) -> Records:
        """Keep some rows, with weights that add up to one again."""
        distinct = {id(array): array for array in self}  # By default q mirrors h's arrays.
        kept = {key: array.compress(rows, axis=0) for key, array in distinct.items()}
        taken = Records(*(kept[id(array)] for array in self))
        return taken._replace(weights=taken.weights / taken.weights.sum())

    def outcome_equation(self, folds: Positions, seed: int) -> BridgeEquation:
        """Give the equation of h."""
        rows = self.h_tests, self.weights, folds
        target = self.h_tests, self.outcome[:, None], self.weights, folds
        return BridgeEquation("outcome", self.h_terms, *rows, *target, seed)


@dataclass(frozen=True, eq=False)
class ProximalData:
    """Both samples as arrays. `h_terms` and `q_tests` are those of the experiment."""

    records: Records
    trial: ArmData
    h_terms: Floats
    q_tests: Floats
    link: str
    learner: BridgeLearner | None

    @property
    def carried(self) -> dict[str, bool]:
        """Whether each estimator's standard error can carry the error of all its nuisances."""
        regression = self.learner is None and self.trial.regressor is None
        weighting = self.learner is None and self.trial.propensity.classifier is None
        return dict(
            zip(
                ESTIMATORS,
                [regression, weighting, weighting, regression and weighting],
                strict=True,
            )
        )

    def fit_fold(self, fold: Fold) -> Outputs:
        """Give the held-out rows' nuisances and scores, and their influence through nuisances."""
        out_trial, out_records = fold.held_out
        arms = ArmFold(self.trial, out_trial, fold.seed)
        train, test = self.records.take(~out_records), self.records.take(out_records)
        balancing, targets = arms.representer("AIPW"), self.q_tests.compress(~out_trial, axis=0)
        h: OutcomeBridge | LearnedBridge
        q: SurrogateBridges | LearnedBridge
        if self.learner is None:
            h = OutcomeBridge(train.h_terms, train.h_tests, train.outcome, train.weights)
            means = cross(targets, arms.train.weights, balancing)
            q = SurrogateBridges(train.q_terms, train.q_tests, train.weights, means, self.link)
        else:
            inner = fold.inner[1][~out_records]
            h = LearnedBridge(self.learner, train.outcome_equation(inner, fold.seed))
            rows = train.q_terms, train.q_tests, train.weights, inner
            target = targets, balancing, arms.train.weights, fold.inner[0][~out_trial]
            q = LearnedBridge(self.learner, BridgeEquation("surrogate", *rows, *target, fold.seed))
        index = h.predict(self.h_terms)[:, 0]
        fitted = arms.regress(index[~out_trial])
        # Weights add up to one only in expectation, so they would also scale the outcome's level.
        levels = arms.train.weights @ index[~out_trial], train.weights @ train.outcome
        trial = {
            "h": index[out_trial],
            "hbar": fitted,
            "propensity": arms.propensity,
            "clipped": arms.clipped,
            "OB-OR": fitted,
            "OB-IPW": levels[0] + arms.inverse * (index[out_trial, None] - levels[0]),
            "MR": arms.augmented(index[out_trial], fitted),
        }
        weights, imputed = q.predict(test.q_terms), h.predict(test.h_terms)
        records = {
            "h": imputed[:, 0],
            "q": weights,
            "SB": levels[1] + weights * (test.outcome[:, None] - levels[1]),
            "MR": weights * (test.outcome[:, None] - imputed),
        }
        if isinstance(h, OutcomeBridge) and isinstance(q, SurrogateBridges):
            for name in filter(self.carried.__getitem__, ESTIMATORS):
                found = self._corrections(name, arms, h, q, (train, test), out_trial)
                trial[f"{name} correction"], records[f"{name} correction"] = found
        return [trial, records]

    def _corrections(
        self,
        name: str,
        arms: ArmFold,
        h: OutcomeBridge,
        q: SurrogateBridges,
        records: tuple[Records, Records],
        held_out: Mask,
    ) -> tuple[Floats, Floats]:
        """Stack the nuisances' estimating equations under one estimator's, by the chain rule."""
        train, test = records
        in_trial = np.zeros((int(held_out.sum()), arms.arms))
        in_records = np.zeros((len(test.outcome), arms.arms))
        weighted = train.outcome - train.weights @ train.outcome
        if name != "SB":
            kind = {"OB-OR": "OR", "OB-IPW": "IPW", "MR": "AIPW"}[name]
            index = h.predict(self.h_terms)[:, 0]
            index -= arms.train.weights @ index[~held_out]
            in_trial += arms.correction(kind, index[~held_out], index[held_out])
            slopes = cross(arms.representer(kind), arms.train.weights, self.h_terms[~held_out])
            if name == "MR":
                slopes -= cross(q.predict(train.q_terms), train.weights, train.h_terms)
                weighted = train.outcome - h.predict(train.h_terms)[:, 0]
            residual = test.outcome - h.predict(test.h_terms)[:, 0]
            in_records += h.correction(slopes, test.h_tests, residual)
        if name in ("SB", "MR"):
            influence, combinations = q.correction(weighted, test.q_terms, test.q_tests)
            in_records += influence
            for arm, target in enumerate((self.q_tests @ combinations).T):
                trained, scored = target[~held_out], target[held_out]
                scores = arms.augmented(scored, arms.linear(trained, arms.test))
                scores += arms.correction("AIPW", trained, scored)
                centre = arms.train.weights @ (arms.representer("AIPW")[:, arm] * trained)
                in_trial[:, arm] += scores[:, arm] - centre
        return in_trial, in_records
