"""The cross-fitted nuisances of a sample that has the treatment and the outcome."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.influence import RowInfluence
from proxsurr.core.matrix import Matrix
from proxsurr.core.rank import check_varies
from proxsurr.core.split import Batch, HeldOut, Outputs, Split
from proxsurr.core.stage import Stage
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.outcome_formula import OutcomeFormula
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Terms, as_outcome, learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.arms import ArmModel, ArmSample
from proxsurr.nuisance.features import Features
from proxsurr.nuisance.fitted_response import FittedResponse
from proxsurr.nuisance.folded import Fold, Folded
from proxsurr.nuisance.folds import PURPOSE, Folding
from proxsurr.nuisance.learners import check_learner
from proxsurr.nuisance.overlap import check_overlap, lacking_by_chance
from proxsurr.nuisance.propensity import Propensity
from proxsurr.nuisance.response import Response

_RESPONSE = "weighting for rows that lack only the outcome"


class OneSample:
    """A sample's outcome and arms, with a regression on the covariates in each arm.

    If only some of its rows are `seen` with the outcome, the `response` model weights those, and
    the outcome of the others counts for nothing. The design is loaded for that, for learners,
    and for estimators that add `more` parts. Those give each row's effect, so every arm must have
    every level. For the average effect, an arm may lack rare ones, at the cost of an
    `extrapolation`.
    """

    def __init__(
        self,
        sample: Sample,
        formula: OutcomeFormula,
        propensity: Propensity,
        learner: Any,
        seen: tuple[Sample, Response] | None = None,
        **more: Terms,
    ) -> None:
        if learner is not None:
            check_learner("outcome_learner", learner, "predict", "RandomForestRegressor()")
        self.arms = arms = Arms.read(sample, formula.treatment, formula.control)
        self.sample, (self.observed, self.options) = sample, seen or (sample, Response())
        (self.terms,), self.effect = learn(sample, [formula.covariates]), formula.effect
        (learned,) = learn(self.observed, [formula.outcome])
        self.outcome_terms = as_outcome(learned, self.observed)
        outcome = {"outcome": self.outcome_terms}
        parts = self.options.parts(sample) | more | propensity.parts(sample, self.terms)
        self.response: FittedResponse | None = None
        if self.observed.nobs < sample.nobs or self.options.known is not None:
            design, outcomes = lay_out(sample, parts), lay_out(self.observed, outcome)
            design = self._with_response(design.loaded(_RESPONSE), outcomes.loaded(_RESPONSE))
        else:
            design = lay_out(self.observed, parts | outcome)
            if more or learner is not None or propensity.classifier is not None:
                design = design.loaded("a learner")
            check_varies(design.rows, design["outcome"])
        self.design, features = design, Features(design, "covariates")
        pooled = features.whitened(design)
        given = Folded(design, pooled, arms), features.varying(design)
        lacking, variances = None, np.zeros(len(arms.levels))
        if more:
            check_overlap(*given)
        else:
            lacking, variances = lacking_by_chance(*given)
        # Known chances keep the estimate unbiased, whichever levels an arm happens to lack.
        self.extrapolation = variances * (propensity.known is None)
        # If an arm has no more rows than terms, its fit would be wild, so all share the slopes.
        fewest = min(sample.count_levels(arms.column).values())
        self._own_terms = 1 if fewest <= pooled.shape[1] else pooled.shape[1]
        under = _under_each_arm(pooled, self._own_terms, len(arms.levels))
        response = None if self.response is None else int(design["added"][1])
        regression = "covariates", under, under
        self.nuisances = ArmSample.of(
            design, arms, regression, propensity, learner, response, lacking
        )

    @property
    def matrix(self) -> Matrix:
        """The rows of a loaded design."""
        return self.design.matrix

    @property
    def outcome(self) -> Floats:
        """Their outcomes."""
        return self.matrix.values[self.design["outcome"][0]]

    @cached_property
    def arm(self) -> Positions:
        """Each row's arm, in memory."""
        return self.arms.codes(self.sample.in_memory(PURPOSE))

    def with_covariates(self, columns: Floats) -> OneSample:
        """Add columns (n, m) to both default nuisances of a loaded sample that has every outcome.

        The arms share their slopes, since one may have only a row or two beyond a step.
        """
        wider, design = copy(self), self.design.extended(columns)
        both = design["covariates", "added"]
        wider.design = design = design.recast(covariates=both, propensity=both)
        pooled = Features(design, "covariates").whitened(design)
        under = _under_each_arm(pooled, self._own_terms, len(self.arms.levels))
        regression, propensity = ("covariates", under, under), self.nuisances.propensity
        wider.nuisances = ArmSample.of(design, self.arms, regression, propensity, None)
        return wider

    def _with_response(self, design: Design, outcomes: Design) -> Design:
        """Fit the chance of being seen, and add the outcome and one over that chance."""
        check_varies(outcomes.rows, outcomes["outcome"])
        seen = self.observed.mask[self.sample.mask]
        values = outcomes.matrix.values[outcomes["outcome"][0]]
        covariates = Features(design, "covariates").varying(design)
        treated = np.eye(len(self.arms.levels))[self.arm, 1:]
        usual = np.hstack([treated, design.matrix.values[covariates].T])
        self.response = self.options.fit(design, self.arms, seen, usual, covariates)
        filled = np.full(len(seen), values.mean())
        filled[seen] = values
        design = design.extended(np.column_stack([filled, self.response.inverse]))
        return design.recast(outcome=design["added"][:1])


def _under_each_arm(pooled: Floats, count: int, arms: int) -> Floats:
    """Give each arm its own copy of the first `count` terms (K, k), and let all share the rest."""
    own, shared = np.split(pooled, [count], axis=1)
    return np.array([np.hstack([np.kron(arm, own), shared]) for arm in np.eye(arms)])


class AverageModel(NamedTuple):
    """A fold's nuisances, and a row's `influence` on the AIPW means through them.

    `hidden` is the means' covariance that no row shows.
    """

    nuisances: ArmModel
    influence: RowInfluence
    hidden: Floats

    def __call__(self, batch: Batch) -> Outputs:
        """Give the nuisances' outputs, and the influence "through nuisances"."""
        found = self.nuisances(batch)
        return found | {"through nuisances": self.influence(batch, found)}


def cross_fit(samples: Sequence[OneSample], folding: Folding) -> Iterator[list[HeldOut]]:
    """Yield each repeat's samples, with an `AverageModel` for each fold."""
    nuisances = [one.nuisances for one in samples]
    learners = not all(own.parametric for own in nuisances)
    return folding.run([own.folded for own in nuisances], partial(_fit_folds, nuisances), learners)


def _fit_folds(samples: list[ArmSample], splits: list[Split], folds: list[Fold]) -> list[list[Any]]:
    models: list[list[Any]] = [[] for _ in folds]
    for sample, split in zip(samples, splits, strict=True):
        outcome, rows = sample.folded.design.combination("outcome"), split.rows
        for own, arms in zip(models, sample.fit(split, folds), strict=True):
            with arms.fold.named_in_errors():
                model, errors = arms.model(outcome), Stage(np.zeros(arms.arms))
                hidden = np.zeros((arms.arms, arms.arms))
                if sample.parametric:
                    errors, hidden = arms.means("AIPW", outcome), arms.hidden("AIPW", outcome)
            own.append(AverageModel(model, RowInfluence.of(errors, rows), hidden))
    return models
