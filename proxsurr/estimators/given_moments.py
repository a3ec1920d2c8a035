"""The effects from a user's counts, means and covariances, which do not show the tails."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, ratio
from proxsurr.core.events import event_tails
from proxsurr.core.inference import Inference
from proxsurr.core.stage import Stage
from proxsurr.core.tails import Skew
from proxsurr.core.variance import Variance
from proxsurr.estimators.arm_moments import IndexMoments
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.measured import index_stages, infer
from proxsurr.formula.moments import ArmMoments

# An arm under this share of the largest may lack the tail, unless it has very many rows itself.
_SMALL_SHARE, _ENOUGH_ROWS = 0.5, 100_000
_PER_RARITY, _BY_CHANCE, _SKEWED_FROM = 6, 3, 0.25
_UNEVEN_FROM, _EVENTS_TO_BE_UNEVEN = 100, 9
_LEAST_TILT = np.sqrt(_SKEWED_FROM) / 2
_TYPED = 0.01  # Moments may be rounded, or divided by n and not n - 1.


class MomentEffects(NamedTuple):
    """The control mean and the effects, and the arms that were given the `pooled` variance."""

    inference: Inference
    stage: Stage
    pooled: list[int]


def effects_from_moments(bridge: Bridge, given: ArmMoments, variance: Variance) -> MomentEffects:
    """Difference the arms' mean indices m'b, whose variance is b'Cb / n."""
    stages, (_, counts, means, covariances) = index_stages(bridge, variance), given
    indices = np.concatenate([stage.values for stage in stages]).reshape(-1, means.shape[1])
    noises = indices @ covariances @ indices.T
    common = np.average(noises, axis=0, weights=counts - 1)
    smaller = counts < _SMALL_SHARE * counts.max()
    small = smaller & (counts < _ENOUGH_ROWS) & variance.corrected
    pooled = np.flatnonzero(small & (noises[:, 0, 0] < common[0, 0])).tolist()
    left, unknown = (counts - 1)[:, None, None], np.zeros((len(counts), 3, len(indices)))
    own = IndexMoments(counts, means, means @ indices.T, noises * left, unknown)
    noises[pooled] = common
    found = [own._replace(products=noises * left).measured(stages)]
    tails = _event_tails(given, indices)
    # A term whose mean is near zero looks like rare events, so even arms need another sign.
    if tails is None and (
        smaller.any() or _unlike_spreads(own) or abs(bridge.index_skew.tilt) > _LEAST_TILT
    ):
        skew = _guessed_skew(given, indices[0]) or bridge.index_skew
        tails = _likely_tails(skew, counts, np.einsum("arr->ar", own.products))
    if tails is not None and variance.corrected:
        found.append(own._replace(tails=tails).measured(stages))
    each_set = [infer(bridge, [one], variance, variance.estimate(one.own)) for one in found]
    return MomentEffects(Inference.joined(each_set), found[0].own, pooled)


def _unlike_spreads(moments: IndexMoments) -> bool:
    """Say whether the arms' variances differ by more than normal rows' would by chance."""
    variances = moments.products[:, 0, 0] / (moments.counts - 1)
    by_chance = np.exp(_BY_CHANCE * np.sqrt(4 / moments.counts.min()))
    return bool(variances.max() > by_chance * variances.min())


def _are_dummies(given: ArmMoments) -> Mask:
    """Say which terms (k,) have the variance of a 0/1 column in every arm."""
    counts, shares = given.counts[:, None], given.means
    of_events = shares * (1 - shares) * counts / (counts - 1)
    return np.isclose(np.einsum("akk->ak", given.covariances), of_events, _TYPED, 0).all(axis=0)


def _event_tails(given: ArmMoments, indices: Floats) -> Floats | None:
    """Give the tails (arms, 3, r) of some indices (r, k), if the only term that varies is 0/1."""
    varying = given.covariances.any(axis=(0, 1))
    if varying.sum() != 1 or not _are_dummies(given)[varying].all():
        return None
    return event_tails(given.counts, given.means[:, varying], indices[:, varying][:, 0])


def _likely_tails(skew: Skew, counts: Floats, squares: Floats) -> Floats | None:
    """Give the tails (arms, 3, r) of indices with some `squares` (arms, r), if they are skewed."""
    if abs(skew.tilt) <= _LEAST_TILT:
        return None
    fourth = skew.kurtosis * squares.sum(axis=0) / counts.sum()
    return np.stack([squares, skew.tilt * squares, fourth * squares], axis=1)


def _guessed_skew(given: ArmMoments, index: Floats) -> Skew | None:
    """Guess an index's skew from the experiment's own moments, if those suggest any.

    A term that is never negative, and whose variance is c times its squared mean, is likely skewed
    if c > 1/4. Up to one, this takes it for a gamma, whose sum(e |e|) is about sqrt(c) / 2 of its
    squares. Beyond, it is rare events of exponential sizes, whose kurtosis is about 6 c. A c in
    the hundreds may come from lognormal sizes, so that is then raised by sqrt(c / 100), as far as
    the n / c events can show it. The term counts by the fourth power of its correlation with the
    `index` (k,).
    """
    counts, variances = given.counts, np.einsum("akk->ak", given.covariances)
    dummies = _are_dummies(given)
    flipped = dummies & (counts @ given.means > counts.sum() / 2)
    means = np.where(flipped, 1 - given.means, given.means)
    # No n rows without a negative value have a variance over n times their squared mean.
    possible = (means >= 0) & (variances <= (1 + _TYPED) * counts[:, None] * means**2)
    rarities = ratio(counts.sum() * counts @ variances, (counts @ means) ** 2, 0)
    with_index = (counts - 1) @ (given.covariances @ index)
    shares = ratio(with_index**2, (counts - 1) @ variances * (with_index @ index), 0)
    rarities *= possible.all(axis=0) * np.minimum(shares, 1) ** 2
    if (rarity := rarities[term := rarities.argmax()]) <= _SKEWED_FROM:
        return None
    tilt = rarity / (1 + rarity) if rarity > 1 else np.sqrt(rarity) / 2
    signed = np.sign(with_index[term]) * (-1 if flipped[term] else 1) * tilt
    events = counts.sum() / rarity
    uneven = max(min(rarity / _UNEVEN_FROM, events / _EVENTS_TO_BE_UNEVEN), 1)
    for_sizes = 1 if dummies[term] else np.sqrt(uneven)
    return Skew(signed, _PER_RARITY * for_sizes * max(rarity, (1 + rarity) / 2))
