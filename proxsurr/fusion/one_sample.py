"""The cross-fitted nuisances of one sample that has the treatment and the outcome."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.crossfit.arms import ArmData, ArmFold
from proxsurr.crossfit.folds import Fold, Outputs
from proxsurr.crossfit.held import PURPOSE, Held, Units, effective_size, with_constant
from proxsurr.crossfit.learners import check_learner
from proxsurr.crossfit.propensity import Propensity
from proxsurr.crossfit.repeats import by_arm
from proxsurr.crossfit.support import Folded
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.design import Design
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import parse_outcomes
from proxsurr.formula.sample import Sample
from proxsurr.formula.syntax import split_formula
from proxsurr.formula.terms import Part, Terms, as_outcome, learn
from proxsurr.formula.treatment import Arms
from proxsurr.gmm.regression import find_collinear
from proxsurr.gmm.rows import Block, Rows
from proxsurr.linear.bridge import check_varies


@dataclass(frozen=True)
class OutcomeFormula:
    """The parts of "Y ~ X"."""

    outcome: Part
    covariates: Part
    treatment: str

    @classmethod
    def parse(cls, formula: object, treatment: str, namespace: Namespace) -> OutcomeFormula:
        """Read the formula."""
        left, right, proxies = split_formula(formula)
        covariates = Part.parse(right, "formula", namespace)
        outcome, *others = parse_outcomes(left, namespace, covariates.columns)
        if others or proxies is not None or treatment in covariates.columns + outcome.columns:
            raise ProxsurrError(
                f"Write the formula as \"Y ~ X\", with one outcome, no '|' and without the "
                f"treatment {treatment!r}, not as {formula!r}."
            )
        return cls(outcome, covariates, treatment)

    @property
    def columns(self) -> list[str]:
        """The columns that each sample needs."""
        return [*self.outcome.columns, self.treatment, *self.covariates.columns]

    @property
    def later(self) -> list[str]:
        """The columns that are not fixed before treatment."""
        return [
            self.treatment,
            *(c for c in self.outcome.columns if c not in self.covariates.columns),
        ]

    def parse_function(self, text: object, role: str, namespace: Namespace) -> Part:
        """Read another part, which must be a function of the covariates."""
        part = Part.parse(text, role, namespace)
        if stray := [column for column in part.columns if column not in self.covariates.columns]:
            raise ProxsurrError(
                f"{role}={text!r} uses {listing(stray)}, which is not among the formula's "
                "covariates. Add it there if it is fixed before treatment, or else remove it."
            )
        return part


class OneSample:
    """A sample's outcome and arms, with a regression on the covariates in each arm."""

    def __init__(
        self,
        sample: Sample,
        formula: OutcomeFormula,
        control: Any,
        propensity: Propensity,
        learner: Any,
        **more: Terms,
    ) -> None:
        if learner is not None:
            check_learner("outcome_learner", learner, "predict", "RandomForestRegressor()")
        self.sample, self.units = sample, Units.of(sample)
        self.arms = Arms.read(sample, formula.treatment, control)
        outcome, covariates = learn(sample, [formula.outcome, formula.covariates])
        parts = ArmData.parts(sample, covariates, propensity)
        self.held = held = Held(
            Design(sample, {"outcome": as_outcome(outcome, sample), **parts, **more})
        )
        check_varies(held.design.rows, held.design["outcome"])
        self.outcome = held["outcome"][:, 0]
        check_overlap(
            held, "covariates", self.arms.codes(sample.in_memory(PURPOSE)), self.units.weights
        )
        whitened = held.mapped(held.design["covariates"])
        under = np.array([np.kron(arm, whitened) for arm in np.eye(len(self.arms.levels))])
        self.data = ArmData.build(held, self.arms, under, propensity, learner)
        self.folded = Folded(held, held.design["covariates", "propensity"], self.data.arm)

    @property
    def task(self) -> FoldTask:
        """The arrays that a worker needs."""
        return FoldTask([(self.data, self.outcome)])

    def predictions(self, found: dict[str, Floats]) -> dict[str, Floats]:
        """Name one repeat's out-of-fold nuisances."""
        levels = self.arms.levels
        return by_arm("outcome", levels, found["fitted"]) | by_arm(
            "propensity", levels, found["propensity"]
        )

    def overlap(self, chances: Floats) -> pd.DataFrame:
        """Describe, for each arm, all rows' chances of it and its own rows' weights."""
        member = np.eye(len(self.arms.levels))[self.data.arm]
        columns = {
            "rows": member.sum(axis=0).astype(int),
            "effective_rows": effective_size(self.units.weights[:, None] * member / chances),
            "min_propensity": chances.min(axis=0),
            "max_propensity": chances.max(axis=0),
        }
        return pd.DataFrame(columns, index=list(self.arms.levels))


@dataclass(frozen=True)
class FoldTask:
    """Each sample's arms and outcome, and the work to do on a fold."""

    samples: list[tuple[ArmData, Floats]]

    def __add__(self, other: FoldTask) -> FoldTask:
        return replace(self, samples=self.samples + other.samples)

    def __call__(self, fold: Fold) -> Outputs:
        """Give the held-out rows' nuisances and AIPW scores."""
        pairs = zip(self.samples, fold.held_out, strict=True)
        return [_held_out(data, outcome, rows, fold.seed) for (data, outcome), rows in pairs]


def _held_out(data: ArmData, outcome: Floats, rows: Mask, seed: int) -> dict[str, Floats]:
    arms = ArmFold(data, rows, seed)
    fitted = arms.regress(outcome[~rows])
    scores = arms.augmented(outcome[rows], fitted)
    correction = (
        arms.correction("AIPW", outcome[~rows], outcome[rows]) if data.parametric else 0 * scores
    )
    return {
        "fitted": fitted,
        "propensity": arms.propensity,
        "clipped": np.asarray(arms.clipped.any(axis=1)),
        "scores": scores,
        "correction": correction,
    }


def rows_of(label: str, names: Sequence[str], weights: Floats, *columns: Floats) -> Rows:
    """Make a sample for the GMM solver: a constant, then `columns`. Unnamed ones are numbered."""
    values = np.column_stack([np.ones(len(weights)), *columns]).T * np.sqrt(weights)
    numbered = [f"column {i}" for i in range(len(names) + 1, len(values))]
    return Rows.held(label, ["Intercept", *names, *numbered], Block(values, None))


def check_overlap(held: Held, part: str, arm: Positions, weights: Floats) -> None:
    """Refuse a term that only some arms vary, since they cannot be compared along it."""
    columns = with_constant(held.design[part])[held.independent(held.design[part])][1:]
    label, names = held.design.sample.label, held.design.rows.named(columns)
    for own in np.unique(arm)[:, None] == arm:
        rows = rows_of(
            f"one arm of {label}", names, weights[own], held.matrix[np.ix_(own, columns)]
        )
        kept = find_collinear(rows, np.arange(1 + len(columns))).kept
        if not kept.all():
            raise ProxsurrError(
                f"In {label}, {listing(rows.named(np.flatnonzero(~kept)))} is constant or "
                "collinear within an arm, as a level that the arm lacks is, so the effect is not "
                "identified. Remove the term, merge its levels or drop those rows."
            )


def learner_name(learner: Any) -> str:
    """Describe the outcome model in a summary."""
    return f"{'linear' if learner is None else type(learner).__name__} in each arm"
