"""The average treatment effect in one sample, by AIPW or TMLE."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.arm_means import against_control
from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT, BlockSource
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.newton import newton_together
from proxsurr.core.partitions import Partitions, zipped
from proxsurr.core.split import Batch, Given, HeldOut, Outputs, Predictions
from proxsurr.core.variance import Variance
from proxsurr.estimators.curved_chance import second_on_outcome
from proxsurr.estimators.repeats import CrossFit, Repeat, RowDetails, by_arm, combined, in_own_arm
from proxsurr.estimators.score_sums import Influence, ScoreSums, with_hidden, with_influence
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.fitted_response import FittedResponse
from proxsurr.nuisance.folds import Folding
from proxsurr.nuisance.one_sample import AverageModel, OneSample, cross_fit

_NO_FLUCTUATION = 'The TMLE fluctuation did not converge. Check the overlap, or use method="aipw".'


class AverageFit(NamedTuple):
    """The control mean and the effects, and each repeat's `weightings`.

    By default TMLE has AIPW's variance plus their squared gap, and its `inference` covers AIPW's.
    Its own variance is far too small where a few rows have large weights, since it fits just those.
    The inference also covers any `second` regression's estimate, for a chance that is curved.
    """

    one: OneSample
    method: str
    crossfit: CrossFit
    inference: Inference
    weightings: list[HeldOut]
    second: Estimate | None

    def chances(self) -> Floats:
        """Give each row's chances (n, arms), averaged over the repeats, in memory."""
        return np.hstack([chances for chances, _ in _averaged(self._sources().only)]).T

    def overlap(self) -> pd.DataFrame:
        """Tabulate each arm's rows, and those chances."""
        found = np.array([sums for part in self._sources().collect(_overlap_sums) for sums in part])
        (sums, squares, low, high), arms = found.swapaxes(0, 1), self.one.arms
        counts = self.one.sample.count_levels(arms.column)
        columns = {
            "rows": [counts[level] for level in arms.levels],
            "effective_rows": sums.sum(axis=0) ** 2 / squares.sum(axis=0),
            "min_propensity": low.min(axis=0),
            "max_propensity": high.max(axis=0),
        }
        return pd.DataFrame(columns, index=list(arms.levels))

    def _sources(self) -> Partitions[list[BlockSource]]:
        width = 1 + 2 * len(self.one.arms.levels)
        repeats = [
            split.mapped(partial(_chances, Predictions(models)), width).parts
            for split, models in self.weightings
        ]
        return zipped(repeats)


def fit_average(one: OneSample, method: str, folding: Folding, variance: Variance) -> AverageFit:
    """Average the scores m + (1[arm] / e) (Y - m), where TMLE first moves m."""
    scale, arms = _Scale.of(one) if method == "tmle" else None, len(one.arms.levels)
    untargeted, targeted, weightings = [], [], []
    for (held,) in cross_fit([one], folding):
        weightings.append(held._replace(models=[own.nuisances.weighting for own in held.models]))
        if scale is None or variance.corrected:
            untargeted.append(_repeat(one, held, variance))
        if scale is not None:
            targeted.append(_repeat(one, _target(held, scale, arms), variance))
    found = [combined(own, "median", variance, untargeted) for own in (targeted, untargeted) if own]
    curved = second_on_outcome(one, variance, held)
    second = curved.estimate(variance) if curved else None
    estimates = [own.estimate for own in found] + ([second] if second else [])
    inference = Inference.joined(list(map(Inference, estimates)))
    return AverageFit(one, method, found[0], inference, weightings, second)


def _repeat(one: OneSample, held: HeldOut, variance: Variance) -> Repeat:
    correction = None if one.response is None else _through_response(one, one.response, held)
    contrasts = against_control(len(one.arms.levels))
    sums = ScoreSums.of(held, partial(_influence, correction), contrasts)
    stage = with_influence(sums.scores, [sums])
    if variance.corrected:
        stage, hidden = variance.measured(stage), np.mean([m.hidden for m in held.models], axis=0)
        if one.extrapolation.any():
            hidden += _extrapolation(one, variance.estimate(stage))
        stage = with_hidden(stage, sums.rows, hidden, contrasts)
    details = partial(_details, one.arms, sums)
    return Repeat(variance.estimate(stage), [held.split], [details], sums.clipped)


def _extrapolation(one: OneSample, estimate: Estimate) -> Floats:
    """Give the covariance of the arms' means from the rows whose levels they lack."""
    of_effects = estimate.errors[1:] ** 2
    return np.diag(one.extrapolation * np.r_[of_effects.min(), of_effects])


def _influence(correction: Given | None, batch: Batch, found: Outputs) -> Influence:
    fitted, inverse = found.get("targeted", found["outcome"]), found["inverse"]
    if "targeted" in found:
        scores, total = fitted, fitted + inverse * (found["observed"] - fitted)
    else:
        scores, total = found["scores"], found["scores"] + found["through nuisances"]
    total = total if correction is None else total + correction(batch)
    own, contrasts = in_own_arm(fitted.T, batch.arms), against_control(len(fitted))
    residual = (found["observed"] - own) * found["seen"].any(axis=0)
    return Influence(contrasts @ scores, contrasts @ total, inverse, residual, own)


def _through_response(one: OneSample, response: FittedResponse, held: HeldOut) -> Given:
    """Give each row's influence on the arms' means through the model of response."""
    found, seen = held.outputs(), response.seen
    residuals = one.outcome[:, None] - found.get("targeted", found["outcome"])
    slopes = response.slopes((found["inverse"] * residuals)[seen], one.matrix.weights[seen])
    return Given(one.matrix.positions, slopes @ response.influence.T)


def _details(arms: Arms, sums: ScoreSums) -> RowDetails:
    found, influence = sums.by_row(slice(1, None))
    names = [name for name in ("outcome", "propensity", "targeted") if name in found]
    effects = dict(zip(arms.names, influence, strict=True))
    return RowDetails(by_arm(arms.levels, found, *names), effects)


class _Scale(NamedTuple):
    """The outcome's range, and how far inside it the predictions stay, as a share."""

    low: float
    span: float
    margin: float

    @classmethod
    def of(cls, one: OneSample) -> _Scale:
        rows, column = one.design.rows, one.design["outcome"]
        low, high = rows.extremes(column)[:, 0]
        mean = (rows.means[column[0]] - low) / (high - low)
        # The margin is relative, so that a skewed outcome is not flattened.
        return cls(low, high - low, 0.005 * min(mean, 1 - mean))


@dataclass(frozen=True, eq=False)
class _Targeted:
    """A model whose predictions are moved to expit(logit(m) + s / e), for each arm's step s."""

    model: AverageModel
    scale: _Scale
    steps: Floats

    @property
    def hidden(self) -> Floats:
        return self.model.hidden

    def __call__(self, batch: Batch) -> Outputs:
        found, (low, span, margin) = self.model.nuisances(batch), self.scale
        offset = scipy.special.logit(np.clip((found["outcome"] - low) / span, margin, 1 - margin))
        moved = scipy.special.expit(offset + self.steps[:, None] / found["propensity"])
        return found | {"share": moved, "targeted": low + span * moved}


def _target(held: HeldOut, scale: _Scale, arms: int) -> HeldOut:
    """Find the steps that solve each arm's score."""

    def moved(steps: Floats) -> list[_Targeted]:
        return [_Targeted(own, scale, steps) for own in held.models]

    def evaluate(trials: dict[int, Floats]) -> list[Sequence[Floats]]:
        *sums, weight = held.split.total(
            partial(_fluctuation, Predictions(moved(trials[0])), scale)
        )
        return [[own / weight for own in sums]]

    ((steps, _),) = newton_together(evaluate, [np.zeros(arms)], [_NO_FLUCTUATION])
    return held._replace(models=moved(steps))


def _fluctuation(models: Predictions, scale: _Scale, batch: Batch) -> list[Floats]:
    batch, found = models.by_fold(batch)
    share, inverse, weights = found["share"], found["inverse"], batch.weights
    score = (inverse * (share - (found["observed"] - scale.low) / scale.span)) @ weights
    slope = (inverse * share * (1 - share) / found["propensity"]) @ weights
    return [score, np.diag(slope), weights.sum()]


def _chances(weightings: Predictions, batch: Batch) -> Floats:
    found = weightings(batch)
    return np.vstack([np.ones(len(batch.weights)), found["propensity"], found["members"]])


def _averaged(repeats: list[BlockSource]) -> Iterator[tuple[Floats, Floats]]:
    """Yield each block's chances over the repeats, and its weighted members, both (arms, n)."""
    for blocks in zip(*(source.blocks() for source in repeats), strict=True):
        mean = np.mean([block.values for block in blocks], axis=0)
        chances, members = np.split(mean[1:], 2)
        yield chances / mean[CONSTANT], members * mean[CONSTANT]


def _overlap_sums(repeats: list[BlockSource]) -> list[list[Floats]]:
    """Give, for each block, each arm's weights and their squares, and its extreme chances."""
    found = []
    for chances, members in _averaged(repeats):
        weights = members / chances
        found.append([weights.sum(1), np.sum(weights**2, 1), chances.min(1), chances.max(1)])
    return found
