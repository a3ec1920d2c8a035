"""The effect regression: the moments of the experimental sample."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.errors import ProxsurrError, listing
from proxsurr.gmm.covariance import Estimate, Moment, Scores, sandwich, score
from proxsurr.gmm.regression import LinearIV, find_collinear, negligible
from proxsurr.gmm.rows import CONSTANT, Rows
from proxsurr.linear.bridge import BridgeFit


class EffectRegression:
    """Regress any outcome on the effect's terms, and average the fit under each arm.

    The estimates are always the control mean followed by each treated arm's effect.
    """

    def __init__(self, rows: Rows, terms: Positions, under: Sequence[Positions]) -> None:
        self.rows = rows
        self.kept, relations = find_collinear(rows, terms)
        self.omitted = rows.named(terms[~self.kept])
        settings = np.array([rows.combination(positions) for positions in under])
        _check_arms_differ(rows, terms, rows.means @ settings, under[0] != terms)
        settings[1:] -= settings[0]
        averages = rows.means @ settings
        noise = 10 * negligible(rows.factor[:, terms]) @ np.abs(relations)
        confounded = (np.abs(averages @ relations) * np.sqrt(rows.total_weight) > noise).any(axis=0)
        if confounded.any():
            raise ProxsurrError(
                f"In {rows.label}, {listing(np.array(self.omitted)[confounded].tolist())} in the "
                "effect regression is collinear with the treatment, or has a level seen in one arm "
                "only, so the effect is not identified. Remove the term, or merge its levels."
            )
        self._settings, self._averages = settings[:, :, self.kept], averages[:, self.kept]
        self._ols = LinearIV(rows, terms[self.kept], terms[self.kept])

    def estimates(self, outcome: Floats) -> Floats:
        """Give the estimates for an outcome, or for each column of a matrix of outcomes."""
        return self._averages @ self._ols.coefficients(outcome)

    def explains(self, columns: Positions) -> Mask:
        """Say which columns the regression fits exactly."""
        return self._ols.fits_exactly(self.rows.combination(columns))

    def influence(self, outcomes: Floats) -> Scores:
        """Give this sample's influence on the estimates of each column of `outcomes` in turn."""
        rows, arms = self.rows, len(self._settings)
        mean = rows.combination(np.array([CONSTANT])) / rows.total_weight
        moments = []
        for outcome in outcomes.T:
            moments.append(self._ols.influence(outcome, self._averages))
            # Averaging over this sample's covariates adds noise of its own.
            for fitted in self._settings @ self._ols.coefficients(outcome):
                fitted[CONSTANT] -= rows.means @ fitted
                moments.append(Moment(mean, fitted))
        return score(rows, moments).times(
            np.kron(np.eye(outcomes.shape[1]), np.tile(np.eye(arms), 2))
        )

    def of_outcome(self, outcomes: Floats) -> Estimate:
        """Estimate the effects on observed outcomes, one after another."""
        return sandwich(self.estimates(outcomes).T.ravel(), [self.influence(outcomes)])

    def loadings(self, index: Positions) -> Floats:
        """Give the estimates for each term of the index, so that effects are linear in it."""
        return self.estimates(self.rows.combination(index))

    def of_index(self, bridge: BridgeFit, index: Positions) -> Estimate:
        """Estimate the effects on the index, with the error of both samples."""
        bridge.collinearity.check_holds(self.rows, index)
        outcome = self.rows.combination(index, bridge.coefficients[:, None])
        influences = [bridge.influence(self.loadings(index)), self.influence(outcome)]
        return sandwich(self.estimates(outcome)[:, 0], influences)

    def of_indices(
        self, rows: Rows, bridges: Sequence[tuple[LinearIV, Floats, Positions]]
    ) -> Estimate:
        """Estimate jointly the effects on several indices that are fitted to the same `rows`.

        Each comes as its solver, its outcome, and its regressors' positions in this sample.
        """
        outcomes = np.column_stack(
            [self.rows.combination(index, iv.coefficients(y)) for iv, y, index in bridges]
        )
        moments = [iv.influence(y, self.loadings(index)) for iv, y, index in bridges]
        influences = [score(rows, moments), self.influence(outcomes)]
        return sandwich(self.estimates(outcomes).T.ravel(), influences)


def _check_arms_differ(rows: Rows, terms: Positions, averages: Floats, of_treatment: Mask) -> None:
    """Refuse terms that make two arms alike, given their `averages` (arms by terms) under each.

    Treated arms may be pooled on purpose, but not by a term that matches no arm.
    """
    rounding = negligible(rows.factor[:, terms]) / np.sqrt(rows.total_weight)
    alike = np.array([(np.abs(averages - arm) <= rounding).all(axis=1) for arm in averages])
    unmoved = rows.named(terms[of_treatment & (np.ptp(averages, axis=0) <= rounding)])
    # An interaction is also unmoved wherever its covariate is zero, as within a subgroup.
    idle = [name for name in unmoved if ":" not in name]
    if alike[0, 1:].any():
        consequence = "a treated arm from the control, so its effect would be zero"
    elif idle and np.triu(alike, 1).any():
        consequence = "two treated arms apart, so their effects would be equal"
    else:
        return
    raise ProxsurrError(
        f"In {rows.label}, {listing(idle or rows.named(terms[of_treatment]))} in the effect "
        f"regression does not tell {consequence} whatever the data. Check its spelling against "
        "the treatment's values, or put the treatment's bare name in effect=."
    )
