"""The nuisances of a sample with arms: the propensity and the regression on covariates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.crossfit.held import PURPOSE, Held, Units
from proxsurr.crossfit.learners import TrainingRows, fit_classifier, fit_mean
from proxsurr.crossfit.propensity import Logit, Propensity, contradicted
from proxsurr.crossfit.solvers import cross, ranks, spanned
from proxsurr.errors import ProxsurrError
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Terms, learn
from proxsurr.formula.treatment import Arms

_CONTRADICTED = (
    ", BUT the arms of the rows used contradict it, as after attrition or under weights that "
    "already undo the design. Estimates that rely on it are biased: leave it to be estimated"
)


@dataclass(frozen=True, eq=False)
class ArmData:
    """Rows with arms. `under` stacks the regression's whitened terms as they are under each arm.

    `assignment` holds what the propensity needs: known probabilities, or a model's inputs.
    """

    arm: Positions
    weights: Floats
    under: Floats
    covariates: Floats
    assignment: Floats
    propensity: Propensity
    regressor: Any
    propensity_description: str
    covariate_names: list[str]
    clusters: Positions | None

    @staticmethod
    def parts(sample: Sample, covariates: Terms, propensity: Propensity) -> dict[str, Terms]:
        """Give the parts that `build` expects in the design."""
        own = covariates if propensity.formula is None else learn(sample, [propensity.formula])[0]
        return {"covariates": covariates, "propensity": own}

    @classmethod
    def build(
        cls, held: Held, arms: Arms, under: Floats, propensity: Propensity, regressor: Any
    ) -> ArmData:
        """Collect the arrays."""
        design, sample = held.design, held.design.sample
        covariates = held.mapped(design["covariates"], held.selection(design["covariates"]))
        if not covariates.shape[1] and (regressor is not None or propensity.classifier is not None):
            raise ProxsurrError(
                f"A learner needs covariates, and the model has none that vary in {sample.label}. "
                "Name them in the formula, which for the surrogate index is effect=."
            )
        if propensity.known is not None:
            assignment = propensity.known_probabilities(sample, arms)
        elif propensity.classifier is None:
            assignment = held.mapped(design["propensity"])
        else:
            assignment = covariates
        arm, units = arms.codes(sample.in_memory(PURPOSE)), Units.of(sample)
        words = propensity.description
        if propensity.known is not None and contradicted(assignment, arm, units):
            words += _CONTRADICTED
        names = held.selected_names(design["covariates"])
        arrays = arm, units.weights, under, covariates, assignment
        return cls(*arrays, propensity, regressor, words, names, units.clusters)

    @property
    def for_learners(self) -> TrainingRows:
        """The rows as a learner is fitted on them."""
        return TrainingRows(self.covariates, self.covariate_names, self.weights, self.clusters)

    @property
    def parametric(self) -> bool:
        """Whether both nuisances have estimating equations."""
        return self.regressor is None and self.propensity.classifier is None

    @cached_property
    def regressors(self) -> Floats:
        """The regression's terms under each row's own arm."""
        arms, rows, terms = self.under.shape  # One flat take is faster than indexing two axes.
        return self.under.reshape(arms * rows, terms).take(
            self.arm * rows + np.arange(rows), axis=0
        )

    def own(self, by_arm: Floats) -> Floats:
        """Pick each row's entry for its own arm."""
        return np.take_along_axis(by_arm, self.arm[:, None], axis=1)[:, 0]

    def take(self, rows: Mask) -> ArmData:
        """Keep some rows, with weights that add up to one again."""
        covariates = assignment = self.covariates.compress(rows, axis=0)
        if self.assignment is not self.covariates:  # A classifier reads the covariates.
            assignment = self.assignment.compress(rows, axis=0)
        return replace(
            self,
            arm=self.arm[rows],
            weights=self.weights[rows] / self.weights[rows].sum(),
            under=self.under.compress(rows, axis=1),
            covariates=covariates,
            assignment=assignment,
            clusters=None if self.clusters is None else self.clusters[rows],
        )


class ArmFold:
    """Nuisances fitted on the training rows, for the mean of an outcome under each arm.

    The mean is estimated by outcome regression ("OR"), by weighting ("IPW") or both ("AIPW").
    """

    def __init__(self, data: ArmData, held_out: Mask, seed: int) -> None:
        self.train, self.test, self._seed = data.take(~held_out), data.take(held_out), seed
        train, self.arms = self.train, len(data.under)
        self._model: Any = None
        if data.propensity.classifier is not None:
            learner = data.propensity.classifier
            self._model = fit_classifier(learner, train.for_learners, train.arm, seed)
        elif data.propensity.known is None:
            self._model = Logit(train.assignment, train.arm, train.weights, self.arms)
        # A fixed floor would distort an arm that is rare by design, such as a small holdout.
        shares = np.bincount(train.arm, train.weights, self.arms)
        self._floor = np.minimum(data.propensity.clip, shares / 10) * (self._model is not None)
        self._ceiling = 1 - (self._floor.sum() - self._floor)
        unclipped = self._probabilities(self.test)
        self.clipped = unclipped < self._floor
        self.propensity = np.clip(unclipped, self._floor, self._ceiling)
        self.inverse = np.eye(self.arms)[self.test.arm] / self.propensity

    def regress(self, outcome: Floats) -> Floats:
        """Fit the outcome on the training rows, and predict the held-out ones under each arm."""
        train = self.train
        if train.regressor is None:
            return self.linear(outcome, self.test)
        models = []
        for arm in range(self.arms):
            own = np.flatnonzero(train.arm == arm)
            given = train.for_learners.take(own), outcome[own]
            models.append(fit_mean(train.regressor, *given, self._seed))
        return np.column_stack([model.mean(self.test.covariates) for model in models])

    def augmented(self, outcome: Floats, fitted: Floats) -> Floats:
        """Give the held-out rows' AIPW scores."""
        return fitted + self.inverse * (outcome[:, None] - fitted)

    def representer(self, kind: str) -> Floats:
        """Give training weights whose mean product with an outcome is the linear estimate."""
        inverse = 0.0 if kind == "OR" else self._train_inverse
        return inverse + self.train.regressors @ self._balance[kind]

    def correction(self, kind: str, trained: Floats, held_out: Floats) -> Floats:
        """Give the held-out rows' influence through the errors of the parametric nuisances."""
        train, test = self.train, self.test
        correction = np.zeros((len(held_out), self.arms))
        if kind != "IPW":
            residual = held_out - test.own(self.linear(trained, test))
            correction += test.regressors @ self._balance[kind] * residual[:, None]
            trained = trained - train.own(self.linear(trained, train))
        if kind != "OR" and isinstance(self._model, Logit):
            slopes = -cross(self._train_scores, train.weights * trained, self._train_inverse)
            correction += self._test_influence @ slopes
        return correction

    def _probabilities(self, data: ArmData) -> Floats:
        if self._model is None:
            return data.assignment
        if isinstance(self._model, Logit):
            return self._model.probabilities(data.assignment)
        return self._model.probabilities(data.assignment, self.arms)

    @cached_property
    def _train_inverse(self) -> Floats:
        train = self.train
        if train.propensity.classifier is None:
            chances = self._probabilities(train)
        else:
            chances = self._inner_probabilities()
        return np.eye(self.arms)[train.arm] / np.clip(chances, self._floor, self._ceiling)

    def _inner_probabilities(self) -> Floats:
        """Predict the training rows from each other, since a classifier may memorise its own."""
        train = self.train
        chances = np.zeros((len(train.arm), self.arms))
        half = ranks(train.arm) % 2 == 0
        for seen, other in permutations(map(np.flatnonzero, (half, ~half))):
            given = train.for_learners.take(seen), train.arm[seen]
            model = fit_classifier(train.propensity.classifier, *given, self._seed)
            chances[other] = model.probabilities(train.assignment.take(other, axis=0), self.arms)
        return chances

    @cached_property
    def _train_scores(self) -> Floats:
        train = self.train
        chances = self._probabilities(train)
        free = train.own((self._floor <= chances) & (chances <= self._ceiling))  # Not clipped.
        return self._model.scores(train.assignment, train.arm) * free[:, None]

    @cached_property
    def _test_influence(self) -> Floats:
        return self._model.scores(self.test.assignment, self.test.arm) @ self._model.bread

    @cached_property
    def _inverse_gram(self) -> Floats:
        basis = spanned(self.train.regressors, self.train.weights)
        return basis @ basis.T

    @cached_property
    def _balance(self) -> dict[str, Floats]:
        """The coefficients of the weights that the regression adds to each kind of estimate."""
        train = self.train
        wanted = self._inverse_gram @ (train.weights @ train.under).T
        reached = self._inverse_gram @ cross(train.regressors, train.weights, self._train_inverse)
        return {"OR": wanted, "IPW": 0 * wanted, "AIPW": wanted - reached}

    def linear(self, outcome: Floats, data: ArmData) -> Floats:
        """Fit the linear regression on the training rows, and predict `data` under each arm."""
        train = self.train
        mean = train.weights @ outcome
        coefficients = self._inverse_gram @ ((train.weights * (outcome - mean)) @ train.regressors)
        return mean + (data.under @ coefficients).T
