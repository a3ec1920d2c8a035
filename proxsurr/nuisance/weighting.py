"""A fold's inverse-propensity weights, and their sums over its training rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, inner
from proxsurr.core.split import Batch, Outputs, Predictor

_ALL = slice(None)


class Weighting(NamedTuple):
    """Each arm's `chances` with their bounds (arms, 1), and any column `response` of `Folded`."""

    chances: Predictor
    floor: Floats
    ceiling: Floats
    response: int | None

    @classmethod
    def of(cls, chances: Predictor, clip: float, shares: Floats, response: int | None) -> Weighting:
        """Bound the chances of arms that have these shares."""
        # A fixed floor would distort an arm that is rare by design, such as a small holdout.
        floor = np.minimum(clip, shares / 10)[:, None]
        return cls(chances, floor, 1 - (floor.sum() - floor), response)

    def bounded(self, chances: Floats, arms: int | slice = _ALL) -> Floats:
        """Keep the chances of some arms within their bounds."""
        return np.minimum(np.maximum(chances, self.floor[arms]), self.ceiling[arms])

    def __call__(self, batch: Batch) -> Outputs:
        """Give arrays (arms, n), and which rows were "clipped".

        "members" marks each row's arm, weighted for its response, and "seen" if it has an outcome.
        """
        chances, chosen = self.chances(batch), np.arange(len(self.floor))[:, None] == batch.arms
        propensity = self.bounded(chances)
        members = chosen if self.response is None else chosen * batch.values[self.response]
        return {
            "propensity": propensity,
            "members": members,
            "seen": members > 0,
            "inverse": members / propensity,
            "surprise": chosen - chances,
            "clipped": (chances < self.floor).any(axis=0),
        }


def weighted_sums(
    weightings: list[tuple[int, Weighting]], logit_terms: Floats, width: int, batch: Batch
) -> list[Floats]:
    """Sum the first `width` columns outside each fold, with each arm's inverse weights.

    That gives (folds, arms, width). Then comes minus its derivative by the coefficients of any
    `logit_terms` (K, k), which is (folds, arms, width, (arms - 1) k).
    """
    arms = len(weightings[0][1].floor)
    sums = np.zeros((len(weightings), arms, width))
    slopes = np.zeros((*sums.shape, (arms - 1) * logit_terms.shape[1]))
    for arm, own in batch.by(batch.arms):
        values, terms = own.values[:width], logit_terms.T @ own.values
        for place, (fold, weighting) in enumerate(weightings):
            chances, weights = weighting.chances(own), own.training_weights(fold)
            bounded, response = weighting.bounded(chances[arm], arm), weighting.response
            weights *= (1 if response is None else own.values[response]) / bounded
            sums[place, arm] = inner(values, weights)
            surprise = (np.arange(1, arms) == arm)[:, None] - chances[1:]
            surprise *= weights * (bounded == chances[arm])  # A clipped chance does not move.
            slopes[place, arm] = inner(
                values, (surprise[:, None] * terms).reshape(-1, len(weights))
            )
    return [sums, slopes]
