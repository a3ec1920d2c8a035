"""The nuisances of a sample with arms: the propensity and the regression on covariates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.influence import HeldOutScores
from proxsurr.core.split import Batch, Given, Linear, Outputs, Predictor, Split, ranks
from proxsurr.core.stage import Stage, each
from proxsurr.core.training import FoldSums, Training
from proxsurr.errors import ProxsurrError
from proxsurr.formula.design import Design
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.features import Features
from proxsurr.nuisance.folded import Fold, Folded
from proxsurr.nuisance.learners import TrainingRows, fit_classifier, fit_mean
from proxsurr.nuisance.logit import FoldLogit, fit_logits, pooled_start
from proxsurr.nuisance.overlap import without_levels
from proxsurr.nuisance.propensity import Propensity, check_known
from proxsurr.nuisance.weighting import Weighting, weighted_sums

_ALL = slice(None)
_PRESENT = 1e-7  # The least norm of a whitened direction that the training rows have.


@dataclass(frozen=True, eq=False)
class ArmSample:
    """Rows with arms, and what their nuisances read.

    `under` (arms, K, k) is the regression's whitened combination under each arm. `terms` is that
    of each arm's own rows, or (1, K, k) for all. `assignment` is the logit's combination, with
    the `start` for its coefficients, or else the known chances'.
    """

    folded: Folded
    terms: Floats
    under: Floats
    covariates: Positions
    assignment: Floats
    start: Floats | None
    propensity: Propensity
    regressor: Any

    @classmethod
    def of(
        cls,
        design: Design,
        arms: Arms,
        regression: tuple[str, Floats, Floats],
        propensity: Propensity,
        regressor: Any,
        response: int | None = None,
        lacking: Floats | None = None,
    ) -> ArmSample:
        """Read a design with `Propensity.parts`. `regression` is (part, terms, under).

        Beside a formula, the default logit leaves out some levels (K, d) that an arm is `lacking`.
        """
        covariates = Features(design, "covariates").varying(design)
        if not len(covariates) and (regressor is not None or propensity.classifier is not None):
            raise ProxsurrError(
                "A learner needs covariates, and the model has none that vary in "
                f"{design.rows.label}. Name them in the formula, which for the surrogate index is "
                "effect=."
            )
        (part, terms, under), start = regression, None
        needed = Features(design, part, "propensity").whitened(design)
        folded = Folded(design, needed, arms, response)
        if propensity.known is not None:
            assignment = propensity.known_chances(design, arms, folded.whole)
            check_known(assignment, folded.whole, covariates)
        else:
            assignment = Features(design, "propensity").whitened(design)
            default = propensity.is_default and regressor is None
            if default and lacking is not None and lacking.size:
                assignment = without_levels(design.rows, assignment, lacking)
            if propensity.classifier is None:
                start = pooled_start(folded.whole, assignment, len(under))
        return cls(folded, terms, under, covariates, assignment, start, propensity, regressor)

    @property
    def parametric(self) -> bool:
        """Whether both nuisances have estimating equations."""
        return self.regressor is None and self.propensity.classifier is None

    @property
    def straight(self) -> bool:
        """Whether both nuisances are the default ones, which are linear in some covariates."""
        return self.regressor is None and self.propensity.is_default and len(self.covariates) > 0

    @cached_property
    def additive(self) -> Floats:
        """An orthonormal basis (k, j) of the coefficients that give all rows the same effects."""
        constants = np.r_[CONSTANT, self.folded.design.parts.get("constants", [])].astype(int)
        varying = np.concatenate(np.delete(self.under[1:] - self.under[0], constants, axis=1))
        norms = np.linalg.norm(varying, axis=1, keepdims=True)
        return scipy.linalg.null_space(varying / np.where(norms > 0, norms, 1), rcond=1e-10)

    def additive_fit(self, root: Floats) -> Floats:
        """Give the map (k, m) from an outcome's Q'y to its least-squares `additive` coefficients.

        The training rows' terms are Q @ root, for an orthonormal Q and the `root` (m, k). Of equal
        fits, this takes the one whose values vary least over all rows. So a level that the training
        rows lack gets the others' mean, whichever arm its own rows have.
        """
        rows, design = self.folded.design.rows, root @ self.additive
        fitted, unseen = np.linalg.pinv(design, _PRESENT), scipy.linalg.null_space(design, _PRESENT)
        deviations = rows.factor[1:] @ self.under[0] @ self.additive
        moves = np.linalg.lstsq(deviations @ unseen, deviations @ fitted, _PRESENT)[0]
        return self.additive @ (fitted - unseen @ moves)

    def fit(self, split: Split, folds: Sequence[Fold]) -> list[ArmFold]:
        """Fit some folds' propensities, and sum their weights, in passes that they share."""
        trains, for_chances, by_fold = self.folded.training(split, folds)
        logits: Sequence[FoldLogit | None] = [None] * len(folds)
        if self.start is not None:
            logits = fit_logits(split, self.assignment, self.start, folds, for_chances)
        each_fold = zip(folds, trains, logits, strict=True)
        fitted = [ArmFold(self, split, *own, by_fold) for own in each_fold]
        if self.propensity.classifier is None:
            weightings = [(own.train.left_out, own.weighting) for own in fitted]
            terms = self.assignment[:, :0] if self.start is None else self.assignment
            found = split.total(partial(weighted_sums, weightings, terms, split.rows.factored))
            for own, sums, slopes in zip(fitted, *found, strict=True):
                own.weighted = sums / own.train.weight, slopes / own.train.weight
        return fitted


class ArmModel(NamedTuple):
    """A fold's weights, an `outcome` (1, n), and its `fitted` regression under each arm."""

    weighting: Weighting
    outcome: Predictor
    fitted: Predictor

    def __call__(self, batch: Batch) -> Outputs:
        """Add the "observed" outcome, the fitted "outcome" and the AIPW "scores" to the weights."""
        found, observed, fitted = self.weighting(batch), self.outcome(batch)[0], self.fitted(batch)
        scores = fitted + found["inverse"] * (observed - fitted)
        return found | {"observed": observed, "outcome": fitted, "scores": scores}


class ArmFold:
    """Nuisances fitted on the training rows, for the mean of an outcome under each arm.

    The mean is estimated by outcome regression ("OR"), by weighting ("IPW") or both ("AIPW").
    Outcomes are combinations (K, r). Only learners read the rows themselves.
    """

    def __init__(
        self,
        sample: ArmSample,
        split: Split,
        fold: Fold,
        train: Training,
        logit: FoldLogit | None,
        by_fold: FoldSums | None,
    ) -> None:
        self._sample, self._split, self._logit, self._by_fold = sample, split, logit, by_fold
        self.fold, self.train, self.arms = fold, train, len(sample.under)
        self._scores = partial(HeldOutScores, train.rows.label)

    @cached_property
    def weighting(self) -> Weighting:
        """The weights of the held-out rows, and unless a classifier gave them, of all."""
        propensity = self._sample.propensity
        if propensity.known is not None:
            return self._bounded(Linear(self._sample.assignment), 0)
        if self._logit is not None:
            return self._bounded(self._logit.chances, propensity.clip)
        given = self._training, self.trained.arms, self.fold.seed
        model = fit_classifier(propensity.classifier, *given)
        chances = model.probabilities(self._features(self.held_out), self.arms)
        return self._bounded(Given(self.held_out.places, chances.T), propensity.clip)

    @cached_property
    def weighted(self) -> tuple[Floats, Floats]:
        """The training means of `weighted_sums`. `ArmSample.fit` sets all but a classifier's."""
        weightings, rows = [(self.fold.number, self._train_weighting)], self.train.rows
        sums, slopes = weighted_sums(weightings, rows.constant[:, :0], rows.factored, self.trained)
        return sums[0], slopes[0]

    def model(self, outcome: Floats) -> ArmModel:
        """Regress an outcome (K, 1) on the training rows."""
        if self._sample.regressor is None:
            fitted: Predictor = Linear(self._linear(outcome)[:, :, 0].T)
        else:
            fitted = self._learned(outcome[:, 0] @ self.trained.values)
        return ArmModel(self.weighting, Linear(outcome), fitted)

    def model_of_values(self, trained: Floats, held_out: Floats) -> ArmModel:
        """Do the same for a learner's values in the `trained` rows and those `held_out`."""
        if self._sample.regressor is None:
            (basis,), (values, weights, *_) = self._basis, self.trained
            mean = weights @ trained
            coefficients = basis.T @ (values @ (weights * (trained - mean)))
            under = self._sample.under @ (self._seen @ coefficients)
            fitted: Predictor = Linear(under.T + mean * self.train.rows.constant)
        else:
            fitted = self._learned(trained)
        return ArmModel(self.weighting, Given(self.held_out.places, held_out[None]), fitted)

    def represented(self, kind: str, outcomes: Floats) -> Floats:
        """Give the estimates (r, arms) on the training rows."""
        if kind == "OR":
            return self._coefficients(outcomes).T @ self._wanted
        weighted = (self.weighted[0] @ outcomes[: self.train.rows.factored]).T
        return weighted if kind == "IPW" else weighted + self._coefficients(outcomes).T @ self._gap

    def balancing_weights(self) -> Floats:
        """Give the training rows' weights (n, arms) that `represented` uses for "AIPW"."""
        (basis,), inverse = self._basis, self._train_weighting(self.trained)["inverse"]
        return (inverse + (basis @ self._gap).T @ self.trained.values).T

    def means(self, kind: str, outcomes: Floats, arms: slice = _ALL) -> Stage:
        """Give each outcome's mean under some arms in turn, with the error of both nuisances."""
        stage, rows = Stage(self.represented(kind, outcomes)[:, arms].ravel()), self.train.rows
        residuals = rows.centred(outcomes)[None]
        if (by_regression := self._by_regression(kind)) is not None:
            residuals = residuals - self._basis @ self._coefficients(residuals[0])
            slopes = each(outcomes.shape[1], by_regression.T[arms])
            for arm, (basis, left) in enumerate(zip(self._basis, residuals, strict=True)):
                among = ("seen", arm) if len(residuals) > 1 else None
                stage = stage.after(self._scores(basis, left, among), slopes)
        if kind != "OR" and self._logit is not None:
            own = residuals[arms] if len(residuals) > 1 else residuals
            slopes = own[:, : rows.factored].swapaxes(1, 2) @ self.weighted[1][arms]
            by_logit = -slopes.swapaxes(0, 1).reshape(len(stage.values), -1)
            stage = stage.after(self._logit_stage, by_logit)
        return stage

    def hidden(self, kind: str, outcome: Floats) -> Floats:
        """Give the covariance (arms, arms) of the `means` of an outcome (K, 1) that no row shows.

        A slope that rests on one fold's rows is used by the other folds, while that fold's own
        model lacks it or fits them exactly. Let P (k, k) be a fold's part of the regression's
        cross-product, and g the means' derivative. P^2 g keeps the directions that lie mostly in
        that fold, which add sigma^2 |P^2 g|^2 / n. With clusters, n is between their number and
        that of the rows.
        """
        if self._by_fold is None or (slopes := self._by_regression(kind)) is None:
            return np.zeros((self.arms, self.arms))
        terms, rows = self.train.whitening.back @ self._basis, self._split.rows
        products = self._by_fold.inside(self.train) / self.train.weight
        for _ in range(2):
            moved = products @ (terms @ slopes[..., None, :, :])
            slopes = (terms.swapaxes(1, 2) @ moved).sum(axis=1)
        squares = np.sum((self.train.roots() @ (outcome - self._linear(outcome))) ** 2, axis=(1, 2))
        slopes = slopes * np.sqrt(np.maximum(squares / self.train.shares, squares.sum()))
        return np.einsum("fka,fkb->ab", slopes, slopes) / np.sqrt(rows.nobs * rows.units)

    def targets(self, outcomes: Floats, arm: int) -> Stage:
        """Give one arm's AIPW `means`, with the sampling error of the mean itself as well."""
        stage = self.means("AIPW", outcomes, slice(arm, arm + 1))
        constant = self.train.rows.constant
        fitted, own = self._linear(outcomes, arm), np.eye(outcomes.shape[1])
        stage = stage.after(self._scores(fitted - constant * stage.values, constant), own)
        return stage.after(self._scores(outcomes - fitted, constant, ("inverse", arm)), own)

    @cached_property
    def training_rows(self) -> Mask:
        """Which rows of a loaded design are outside the fold."""
        return self._loaded.folds != self.fold.number

    @cached_property
    def trained(self) -> Batch:
        """Those rows, with weights that add up to one."""
        rows = self._loaded.take(np.flatnonzero(self.training_rows))
        return rows._replace(weights=rows.weights / rows.weights.sum())

    @cached_property
    def held_out(self) -> Batch:
        """The other rows."""
        return self._loaded.take(np.flatnonzero(~self.training_rows))

    @cached_property
    def _loaded(self) -> Batch:
        return self._sample.folded.loaded(self._split)

    @cached_property
    def _roots(self) -> Floats:
        """A root of the cross-product of the rows that each of the sample's `terms` is for."""
        return self.train.roots() if len(self._sample.terms) > 1 else self.train.rows.factor[None]

    @cached_property
    def _seen(self) -> Floats:
        """Give T (k, rank), such that the terms X times T are orthonormal on the training rows.

        If an arm lacks a level, those rows leave some coefficients open. These are taken from the
        `additive_fit`, so that the level gets the others' effect. Any other guess would be biased
        in small blocks, where an arm lacks a level just when its row is held out.
        """
        _, sizes, axes = np.linalg.svd(self._stacked(self._sample.terms), full_matrices=False)
        present = sizes > _PRESENT
        seen, unseen = axes[present].T / sizes[present], axes[~present]
        if not len(unseen):
            return seen
        additive = self._sample.additive_fit((sizes[:, None] * axes)[present])
        return seen + unseen.T @ unseen @ additive

    @cached_property
    def _basis(self) -> Floats:
        """The regression's terms, orthonormal on the training rows, so that its bread is I."""
        return self._sample.terms @ self._seen

    def _coefficients(self, outcomes: Floats) -> Floats:
        return self._stacked(self._basis).T @ self._stacked(outcomes)

    def _stacked(self, combination: Floats) -> Floats:
        return np.concatenate(self._roots @ combination)

    def _linear(self, outcomes: Floats, arms: int | slice = _ALL) -> Floats:
        """Regress outcomes, and give their predictions under some arms, (arms, K, r)."""
        rows = self.train.rows
        coefficients = self._seen @ self._coefficients(rows.centred(outcomes))
        return rows.constant * (rows.means @ outcomes) + self._sample.under[arms] @ coefficients

    def _by_regression(self, kind: str) -> Floats | None:
        """Give a mean's derivative (k, arms) by the regression's coefficients, if it counts."""
        trusted = self._sample.propensity.trusted and self._sample.folded.response is None
        if kind == "AIPW" and not trusted:
            return self._gap
        return self._wanted if kind == "OR" else None

    @cached_property
    def _wanted(self) -> Floats:
        """The derivative (k, arms) of the "OR" estimate by the regression's coefficients."""
        return (self.train.rows.means @ self._sample.under @ self._seen).T

    @cached_property
    def _gap(self) -> Floats:
        """That of the "AIPW" estimate."""
        reached = self.weighted[0][:, None] @ self._basis[:, : self.train.rows.factored]
        return self._wanted - reached[:, 0].T

    @cached_property
    def _logit_stage(self) -> Stage:
        assert self._logit is not None
        terms, constant = self._sample.assignment, self.train.rows.constant
        breads = enumerate(np.hsplit(self._logit.bread, self.arms - 1), 1)
        inputs = [(self._scores(terms, constant, ("surprise", arm)), own) for arm, own in breads]
        return Stage(np.zeros(len(self._logit.bread)), inputs)

    def _bounded(self, chances: Predictor, clip: float) -> Weighting:
        return Weighting.of(chances, clip, self.train.shares, self._sample.folded.response)

    def _learned(self, outcome: Floats) -> Given:
        """Fit the regressor in each arm, on the training rows that have an outcome."""
        features, response, fitted = self._features(self.held_out), self._sample.folded.response, []
        seen = True if response is None else self.trained.values[response] > 0
        for arm in range(self.arms):
            own = np.flatnonzero((self.trained.arms == arm) & seen)
            given = self._training.take(own), outcome[own], self.fold.seed
            fitted.append(fit_mean(self._sample.regressor, *given).mean(features))
        return Given(self.held_out.places, np.array(fitted))

    def _features(self, rows: Batch) -> Floats:
        return rows.values[self._sample.covariates].T

    @cached_property
    def _training(self) -> TrainingRows:
        clusters = self._sample.folded.design.matrix.clusters
        clusters = None if clusters is None else clusters[self.training_rows]
        names = self.train.rows.named(self._sample.covariates)
        return TrainingRows(self._features(self.trained), names, self.trained.weights, clusters)

    @cached_property
    def _train_weighting(self) -> Weighting:
        classifier, arm = self._sample.propensity.classifier, self.trained.arms
        if classifier is None:
            return self.weighting
        # Each half predicts the other, since a classifier may memorise its own rows.
        chances, first = np.zeros((len(arm), self.arms)), ranks(arm) % 2 == 0
        for seen in (first, ~first):
            given = self._training.take(np.flatnonzero(seen)), arm[seen], self.fold.seed
            model = fit_classifier(classifier, *given)
            chances[~seen] = model.probabilities(self._training.features[~seen], self.arms)
        return self.weighting._replace(chances=Given(self.trained.places, chances.T))
