"""Each arm's chance given the covariates, from a few passes and for any number of strata."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.nuisance.logit import Logit

_LEAST_CHANCE = 0.002
_SHARE_BINS, _FURTHER = 1000, 1.5
_BINS = AsinhBins(width=0.05, per_side=60)
_DEGREE = 3
_PRIOR = 1e-3  # Each bin's share is pulled this far to the overall one, so that a logit exists.


class Chances(NamedTuple):
    """The arms' indicators `members` (K, arms), their `shares`, and their shares `by_stratum`.

    Within the strata, the covariates add a `linear` fit with these `spreads`. Along a continuous
    covariate that can leave [0, 1], so there a logit that is cubic in the standardised fit z
    follows it, with `curves` (arms, 4). The strata and the covariates multiply the odds.
    A stratum that lacks an arm, or has no other, gets its `lowest` or `highest` share (arms, 1).
    Up to the share `lacking` of the rows are in strata without one same arm.
    """

    members: Floats
    shares: Floats
    by_stratum: Floats
    linear: Floats
    spreads: Floats
    lowest: Floats
    highest: Floats
    lacking: float = 0.0
    curves: Floats | None = None

    @classmethod
    def fit(cls, regression: EffectRegression, curved: bool, uneven: bool) -> "Chances":
        """Fit on the regression's covariates and absorbed levels, whose chances may be `uneven`."""
        rows, arms = regression.rows, regression.design.combination("arms")
        within, treated = regression.within_strata(arms), rows.raw(arms)
        members = _with_control(treated, rows.constant)
        by_stratum = _with_control(treated - within, rows.constant)
        linear = _with_control(within - regression.beyond_covariates(arms), 0.0)
        spreads = np.linalg.norm(rows.factor @ linear, axis=0) / np.sqrt(rows.total_weight)
        shares = rows.means @ members
        overall = shares[:, None]
        found = cls(
            members,
            shares,
            by_stratum,
            linear,
            np.maximum(spreads, 1e-6),
            lowest=overall,
            highest=overall,
        )
        if rows.absorbed or len(rows.strata):
            sums = rows.total(
                partial(_share_sums, found), np.zeros((len(shares), 2, _SHARE_BINS + 2))
            )
            by_arm = list(zip(sums, shares, strict=True))
            stand_in = partial(_stand_in, uneven=uneven)
            lowest = np.vstack([stand_in(own, share, lowest=True) for own, share in by_arm])
            highest = np.vstack(
                [stand_in(own[:, ::-1], share, lowest=False) for own, share in by_arm]
            )
            lacking = sums[:, 0, 0].max() / rows.total_weight
            found = found._replace(lowest=lowest, highest=highest, lacking=lacking)
        if not curved:
            return found
        zero = np.zeros((regression.arms, 3, _BINS.size))
        sums = rows.total(partial(_bin_sums, found), zero)
        return found._replace(curves=np.array([logit_curve(own, _DEGREE) for own in sums]))

    def standardised(self, values: Floats) -> Floats:
        """Give z, (arms, n)."""
        return self.linear.T @ values / values[CONSTANT] / self.spreads[:, None]

    def inverses(self, values: Floats) -> Floats:
        """Give one over each arm's chance, (arms, n)."""
        shares, z = self.shares[:, None], self.standardised(values)
        own = self.by_stratum.T @ values / values[CONSTANT]
        own = np.where(
            own <= self.least, self.lowest, np.where(own >= 1 - self.least, self.highest, own)
        )
        logits = scipy.special.logit(own) - scipy.special.logit(shares)
        if self.curves is None:
            linear = shares + z * self.spreads[:, None]
            inside = (self.least < linear) & (linear < 1 - self.least)
            logits += scipy.special.logit(np.where(inside, linear, shares))
        else:
            logits += np.polynomial.polynomial.polyval(z, self.curves.T[:, :, None], tensor=False)
        least = shares / (100 if self.curves is None else 20)
        return 1 / np.maximum(scipy.special.expit(logits), least)

    @property
    def least(self) -> Floats:
        """The chance (arms, 1) that counts as none."""
        return np.minimum(_LEAST_CHANCE, np.minimum(self.shares, 1 - self.shares) / 5)[:, None]


def share_without_an_arm(regression: EffectRegression) -> float:
    """Give the largest share of the rows whose strata lack one arm."""
    return float(Chances.fit(regression, curved=False, uneven=False).lacking)


def _with_control(treated: Floats, total: Floats | float) -> Floats:
    """Put the control's column first: what the treated arms' columns leave of a `total`."""
    return np.hstack([total - treated.sum(axis=1, keepdims=True), treated])


def _share_sums(chances: Chances, block: Block) -> Floats:
    """Give each arm's sums of the weight and its share, in bins of that. The ends hold 0 and 1."""
    weights, found = block.values[CONSTANT] ** 2, []
    shares = chances.by_stratum.T @ block.values / block.values[CONSTANT]
    for own, least in zip(shares, chances.least, strict=True):
        bins = (own > least) * (1 + np.clip(own * _SHARE_BINS, 0, _SHARE_BINS - 1).astype(int))
        bins[own >= 1 - least] = _SHARE_BINS + 1
        found.append([np.bincount(bins, c, _SHARE_BINS + 2) for c in (weights, weights * own)])
    return np.array(found)


def _stand_in(sums: Floats, overall: float, lowest: bool, uneven: bool) -> float:
    """Give the share that the strata of the first bin are taken to have.

    Strata that lack an arm by chance are most like those that nearly do, and where chances are
    uneven go further, the more of them there are. So this starts from the mean share in as many
    rows, from the nearest bins.
    """
    (lacking, *_), (weights, totals) = sums[0], sums[:, 1:-1]
    taken = np.diff(np.minimum(np.cumsum(weights), lacking), prepend=0)
    if not taken.any():
        return overall
    nearest = taken @ ratio(totals, weights, 0) / taken.sum()
    further = max(_FURTHER, 1 + 3 * lacking / sums[0].sum()) if uneven else 1
    return float(nearest / further if lowest else 1 - (1 - nearest) / further)


def _bin_sums(chances: Chances, block: Block) -> Floats:
    """Give each arm's sums of the weight, z and its indicator, in bins of asinh(z)."""
    values, found = block.values, []
    weights, members = values[CONSTANT] ** 2, chances.members.T @ values * values[CONSTANT]
    for z, member in zip(chances.standardised(values), members, strict=True):
        found.append(_BINS.sums(z, [weights, weights * z, member]))
    return np.array(found)


def logit_curve(sums: Floats, degree: int) -> Floats:
    """Fit a logit that is a polynomial in z, to bins' sums of the weight, z and an indicator.

    Far outliers can leave a steep curve with no solution in floating point. It then loses a degree.
    """
    weights, z, members = sums[:, sums[0] > 0]
    rates = (1 - _PRIOR) * members / weights + _PRIOR * members.sum() / weights.sum()
    powers = (z / weights)[:, None] ** np.arange(min(degree + 1, len(weights)))
    weights = weights / weights.sum()
    whitening = np.linalg.pinv(np.linalg.qr(powers * np.sqrt(weights)[:, None], mode="r"))
    terms, arm = np.tile(powers @ whitening, (2, 1)), np.repeat([0, 1], len(weights))
    try:
        logit = Logit(
            terms, arm, np.r_[weights * (1 - rates), weights * rates], 2, "No curve fits."
        )
    except ProxsurrError:
        return np.append(logit_curve(sums, degree - 1), 0)
    return np.pad(whitening @ logit.coefficients, (0, degree + 1 - len(whitening)))
