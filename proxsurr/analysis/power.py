"""The power of a planned experiment, and the floor that the index's own error sets.

An estimate of the effect d has the variance v / n + (r d)^2. The first part is the experiment's,
with v = s1 / p + s0 / (1 - p) for the index's variance s in each arm and the treated share p. The
second is l'Vl, for the bridge's covariance V and the gaps l in its terms that make up the effect.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from proxsurr.analysis.pilot import Pilot
from proxsurr.analysis.rehearsal import Rehearsal, Spread, rehearse
from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import critical_of_sum
from proxsurr.core.inversion import first_reaching

MANY_ROWS = 1e16  # With so many rows, the normal formula holds.
_MOST_DRAWN = 1e15
_QUANTILES = (np.arange(50) + 0.5) / 50


@dataclass(frozen=True)
class PlannedExperiment:
    """An experiment like the `pilot`, with this `treated_share` and a two-sided test."""

    pilot: Pilot
    treated_share: float
    alpha: float

    def error(self, effect: float, rows: float) -> float:
        """Give the standard error."""
        return float(
            np.hypot(self.experiment_error(effect, rows), self.pilot.relative_error * effect)
        )

    def experiment_error(self, effect: float, rows: float) -> float:
        """Give the experiment's part of it."""
        control, share = self.pilot.control, self.treated_share
        treated = self.pilot.treated_under(effect).variance
        inflation = self.pilot.covariates.inflation(rows) if self.pilot.covariates else 1
        return inflation * float(np.sqrt((treated / share + control.variance / (1 - share)) / rows))

    def power(self, effect: float, rows: float) -> float:
        """Give the chance of a rejection with this index, over the experiment's error.

        The index's scale is off by a factor with mean one and the variance r^2. The plan takes its
        median, exp(-r^2 / 2) if it is lognormal. Averaging over that factor would count it twice,
        since the pilot's noise is measured on the same index.
        """
        return self._power(effect * np.exp(-(self.pilot.relative_error**2) / 2), rows)

    def power_range(self, effect: float, rows: float) -> tuple[float, float]:
        """Give the power if the effect over the noise is two standard errors lower, or higher.

        That ratio errs by the index's scale and by the pilot's standard deviations.
        """
        of_pilot = (self.pilot.control.relative_error + self.pilot.treated.relative_error) / 2
        margin = 2 * np.hypot(self.pilot.relative_noise, of_pilot)
        found = [self._power(effect * np.exp(side), rows) for side in (-margin, margin)]
        found.append(self.power(effect, rows))
        return min(found), max(found)

    def detectable(self, power: float, rows: float, sign: float = 1) -> float:
        """Give the smallest size of effect that has some power, which is infinite if none has."""
        unit = self.experiment_error(0, rows)
        found = unit * first_reaching(lambda size: self.power(sign * size * unit, rows), power)
        return found if self.pilot.allows(sign * found) else np.inf

    def rows_needed(self, power: float, effect: float) -> float:
        """Give the rows that have some power, with at least two in each arm."""
        if np.isnan(effect):
            return np.nan
        # But for long tails, power rests on effect * sqrt(rows) alone.
        with np.errstate(divide="ignore", over="ignore"):
            normal = (
                MANY_ROWS
                * np.divide(self.detectable(power, MANY_ROWS, np.sign(effect)), effect) ** 2
            )
        fewest = 2 / min(self.treated_share, 1 - self.treated_share)
        if self.pilot.covariates:
            fewest = max(fewest, self.pilot.covariates.fewest_rows)
        if normal >= MANY_ROWS:
            return float(np.ceil(normal))

        def excess(rows: float) -> float:
            return self.power(effect, rows) - power

        low = high = max(normal, fewest)
        while excess(high) < 0:
            low, high = high, 2 * high
        while excess(low) >= 0:
            if low == fewest:
                return float(np.ceil(fewest))
            low, high = max(low / 2, fewest), low
        return float(np.ceil(scipy.optimize.brentq(excess, low, high, xtol=1e-3)))

    def _power(self, effect: float, rows: float) -> float:
        """Interpolate between the rehearsals at two sizes, so that their noise makes no jumps."""
        doublings, share = divmod(np.log2(rows), 1)
        if self._rehearsal(effect, 2**doublings) is None:
            return self._rejects(effect, rows, 2**doublings)
        below, above = (self._rejects(effect, rows, 2 ** (doublings + step)) for step in (0, 1))
        return float(below + share * (above - below))

    def _rejects(self, effect: float, rows: float, rehearsed: float) -> float:
        """Give the power with the tails of so many `rehearsed` rows.

        For the critical value c, the test rejects an estimate t where t^2 > c^2 (v + (m + a t)^2).
        Here a is `GapNoise.along`, m is the rest of the index's standard error, and v the variance
        that does not depend on t. The roots of that quadratic bound the estimates that reject.
        """
        draws, (along, across, rest) = self._rehearsal(effect, rehearsed), self.pilot.gap_noise
        own = spread = self.experiment_error(effect, rows)
        if draws is None:
            draws = Rehearsal(np.zeros(1), np.square([own]), np.array([np.inf]), np.zeros((2, 1)))
        else:  # A trace of noise keeps the power continuous in the effect.
            draws, spread = draws.scaled(own**2), own / 100
        variances = draws.variances, (self.pilot.relative_error * effect) ** 2
        critical = critical_of_sum(self.alpha, variances, (draws.dfs, self.pilot.df))
        sides = np.array([[1], [-1]])
        normal = np.resize(scipy.special.ndtri(_QUANTILES), max(len(draws.errors), len(_QUANTILES)))
        m = sides * ((self.pilot.relative_margin - along) * effect + across * own * normal)
        # A positive estimate is tested against a null below it, and a negative one the reverse.
        v = draws.variances + draws.skews + rest * own**2
        with np.errstate(invalid="ignore"):  # Without a root, no estimate is large enough.
            root = np.sqrt(m**2 + (1 - (critical * along) ** 2) * v)
        ends = (
            ratio(critical * (v + m**2), side * root - critical * along * m, np.inf)
            for side in (1, -1)
        )
        least, most = (
            scipy.special.ndtr((sides * (effect + draws.errors) - end) / spread) for end in ends
        )
        return float((least - most).sum(axis=0).mean())

    def _rehearsal(self, effect: float, rows: float) -> Rehearsal | None:
        # A rehearsal gives only the shape of the errors, which like effects can share.
        effect = 0.0 if self.pilot.keeps_spread else float(f"{effect:.2g}")
        key = effect, rows
        if key not in self._rehearsals:
            spreads = [self.pilot.control, self.pilot.treated_under(effect)]
            self._rehearsals[key] = self._rehearsed(spreads, rows)
        return self._rehearsals[key]

    def _rehearsed(self, spreads: list[Spread], rows: float) -> Rehearsal | None:
        """Rehearse the test, unless the normal formula will do."""
        counts, covariates = self._counts(rows), self.pilot.covariates
        if counts.max() > _MOST_DRAWN:
            return None
        widened = any(own.may_be_widened(counts.min()) for own in spreads)
        if covariates is None or not covariates.lengthen(counts, widened):
            return rehearse(spreads, counts) if widened else None
        if rows not in self._lengthenings:
            self._lengthenings[rows] = covariates.lengthening(counts)
        return rehearse(spreads, counts).lengthened(self._lengthenings[rows])

    def _counts(self, rows: float) -> Floats:
        return np.maximum(np.rint(rows * np.array([1 - self.treated_share, self.treated_share])), 2)

    @cached_property
    def _lengthenings(self) -> dict[float, Floats]:
        return {}

    @cached_property
    def _rehearsals(self) -> dict[tuple[float, float], Rehearsal | None]:
        return {}
