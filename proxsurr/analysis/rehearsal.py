"""Draws of a two-arm experiment and its default test, where the normal formula is far off.

That is with long tails, or a small arm that may look skewed. An arm's mean is then skewed, and the
default interval is wider than its spread.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arm_means import arms_meat, arms_shape
from proxsurr.core.arrays import Floats
from proxsurr.core.shape import may_look_skewed
from proxsurr.core.tails import power_sums
from proxsurr.core.working import Jointly

_DRAWS = 4000
_FLAT = 1e-12
_MOST_TILT = 0.6  # In standard deviations. More would rest on the pilot's few furthest rows.
_LONG_TAILS, _ROWS_PER_KURTOSIS = 5, 200


class Spread(NamedTuple):
    """The `values` that some `rows`' residuals take, with mean zero, and their `chances`."""

    values: Floats
    chances: Floats
    rows: float

    @classmethod
    def of(cls, counts: Floats, sums: Floats, variance: float) -> Spread:
        """Take each bin's mean from its rows and their sum, and restore the `variance`."""
        chances, values = counts[counts > 0] / counts.sum(), sums[counts > 0] / counts[counts > 0]
        values = values - chances @ values
        return cls(
            values * np.sqrt(variance / max(chances @ values**2, 1e-300)), chances, counts.sum()
        )

    @property
    def variance(self) -> float:
        """Its variance."""
        return float(self.chances @ self.values**2)

    @property
    def two_valued(self) -> bool:
        """Whether it is a yes or no, whose variance follows from its mean."""
        return len(self.values) == 2

    def moved(self, shift: float) -> Spread:
        """Give the spread of a yes or no whose mean has moved."""
        step = self.values[1] - self.values[0]
        chance = np.clip(self.chances[1] + shift / step, 0, 1)
        values, chances = step * (np.arange(2) - chance), np.array([1 - chance, chance])
        return self._replace(values=values, chances=chances)

    def tilted(self, linear: Floats, shift: float) -> tuple[Spread, float]:
        """Multiply the chances by exp(t linear), to move the mean by up to a `shift`.

        Returns that spread, and how far its mean has moved.
        """
        values, logs = self.values, np.log(self.chances)

        def chances(t: float) -> Floats:
            return scipy.special.softmax(logs + t * linear)

        reach = _MOST_TILT / np.sqrt(self.chances @ (linear - self.chances @ linear) ** 2)
        shift = np.clip(shift, chances(-reach) @ values, chances(reach) @ values)
        found = scipy.optimize.brentq(lambda t: chances(t) @ values - shift, -reach, reach)
        return self._replace(values=values - shift, chances=chances(found)), shift

    @property
    def kurtosis(self) -> float:
        """Its kurtosis."""
        return float(self.chances @ self.values**4) / max(self.variance**2, 1e-300)

    def may_be_widened(self, rows: float) -> bool:
        """Say whether the default test would often widen the interval of so many such rows."""
        if self.kurtosis > _LONG_TAILS:
            return rows < _ROWS_PER_KURTOSIS * self.kurtosis
        tilt = self.chances @ (self.values * np.abs(self.values)) / max(self.variance, 1e-300)
        return not self.two_valued and may_look_skewed(tilt, rows)

    @property
    def relative_error(self) -> float:
        """The standard error of the log of its standard deviation, sqrt((k - 1) / n) / 2."""
        return float(np.sqrt(max(self.kurtosis - 1, 0) / self.rows) / 2)


class Rehearsal(NamedTuple):
    """Each draw's `errors` of the effect, and what `WorkingModel.supported` gives its test."""

    errors: Floats
    variances: Floats
    dfs: Floats
    skews: Floats

    def scaled(self, factor: float) -> Rehearsal:
        """Multiply the variances by a factor."""
        errors, variances, dfs, skews = self
        return Rehearsal(errors * np.sqrt(factor), variances * factor, dfs, skews * factor)

    def lengthened(self, factors: Floats) -> Rehearsal:
        """Multiply the intervals below the estimates and above them, by some `factors` (2, m).

        Those are from m other draws, in the order of their errors. Each of ours takes the one with
        the same quantile.
        """
        quantiles = self.errors.argsort().argsort() / len(self.errors)
        own = factors[:, (quantiles * factors.shape[1]).astype(int)]
        by_side = (self.variances + self.skews) * own**2
        return self._replace(skews=by_side - self.variances)


def rehearse(spreads: list[Spread], counts: Floats) -> Rehearsal:
    """Draw a control and a treated arm of some sizes, in units of the effect's standard error."""
    means, tails = np.empty((2, _DRAWS)), np.empty((2, 3, _DRAWS))
    for arm, ((values, chances, _), count) in enumerate(zip(spreads, counts, strict=True)):
        means[arm], tails[arm] = _drawn(arm, int(count), tuple(values), tuple(chances))
    two_valued = np.array([all(spread.two_valued for spread in spreads)])
    template = arms_meat("", counts, np.ones((2, 1, 1)), tails[:, :, :1], two_valued).corrected
    assert template is not None and template.sources[0].working is not None
    # Each draw takes the place of one of the working model's residuals.
    squares = tails[:, 0]
    noise = squares.sum(axis=0) / (counts.sum() - 2)
    shape = arms_shape(counts, tails, two_valued)
    working = replace(template.sources[0].working, noise=noise, shape=shape)
    effect = np.tile([0.0, 1.0], (1, _DRAWS, 1))
    unbiased = (1 / (counts * (counts - 1)) @ squares)[None]
    variances, dfs, skews = working.supported(effect, unbiased, Jointly(), 1)
    true = np.array([spread.variance for spread in spreads]) @ (1 / counts)
    variances[:, unbiased[0] < _FLAT * true] = np.nan  # A fit refuses arms that do not vary.
    return Rehearsal(means[1] - means[0], variances[0], dfs[0], skews[:, 0]).scaled(1 / true)


@lru_cache(maxsize=16)  # A plan's control is the same for every effect.
def _drawn(
    arm: int, count: int, values: tuple[float, ...], chances: tuple[float, ...]
) -> tuple[Floats, Floats]:
    """Give an arm's mean (draws,) and `power_sums` (3, draws)."""
    drawn = np.random.default_rng(arm).multinomial(count, chances, _DRAWS)
    means = drawn @ values / count
    return means, power_sums(np.array(values) - means[:, None], drawn)
