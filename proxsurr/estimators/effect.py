"""The effect regression: the moments of the experimental sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.cached import cached_property
from proxsurr.core.rank import find_collinear
from proxsurr.core.regression import LinearIV, least_squares_map
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Stage, average, each
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.index_values import index_combination, index_terms
from proxsurr.formula.design import Design


class EffectRegression:
    """Regress any outcome on the effect's terms D, and average the fit under each arm.

    The estimates are always the control mean and then each treated arm's effect: the means of
    `contrasts` (arms, K, k) @ coefficients, where the contrasts are D(0) and each D(a) - D(0).
    The means are over all rows or, for the estimand "att", over the treated. Unless it is
    `strict`, a level that an arm lacks takes the effect of the others.

    With absorbed levels, `design` and `rows` are those within them. The control mean is then the
    outcome's own mean, plus that of (D(0) - D) @ coefficients.
    """

    def __init__(self, design: Design, estimand: str, strict: bool = True) -> None:
        self.design = design = design.within
        self.estimand, rows = estimand, design.rows
        treated = rows.raw(design.combination("arms").sum(axis=1, keepdims=True))
        self.rows, self.among = rows, treated if estimand == "att" else rows.constant
        self.index, terms = index_terms(design), design["effect"]
        self.kept, relations = find_collinear(rows, terms)
        named = design.raw["effect"] != CONSTANT  # Absorbing takes the intercept unasked.
        self.omitted = rows.named(terms[~self.kept & named])
        contrasts = np.array([rows.combination(positions) for positions in design.under])
        if strict:
            _check_arms_differ(rows, terms, rows.means @ contrasts, design.under[0] != terms)
        contrasts[1:] -= contrasts[0]
        if rows.absorbed:
            contrasts[0] = rows.raw(contrasts[0] - rows.combination(terms))
        sums = self.among[:, 0] @ rows.cross_product
        self._means = sums / sums[CONSTANT]
        averages = self._means @ contrasts
        noise = 10 * rows.negligible[terms] @ np.abs(relations)
        confounded = (np.abs(averages @ relations) * np.sqrt(rows.total_weight) > noise).any(axis=0)
        if strict and rows.absorbed and not rows.deviations[design["arms"]].all():
            raise ProxsurrError(
                f"In {rows.label}, an arm shares no absorbed level with the others, so its effect "
                "is not identified. If whole levels were treated, cluster on them with groups=, "
                'and absorb them in the bridge alone: absorb={"observational": ...}.'
            )
        if strict and confounded.any():
            culprits = np.array(self.omitted)[confounded[named[~self.kept]]].tolist()
            raise ProxsurrError(
                f"In {rows.label}, {listing(culprits)} in the "
                "effect regression is collinear with the treatment, or has a level seen in one arm "
                "only, so the effect is not identified. Remove the term, merge its levels, or pass "
                'unsupported="drop", which drops the levels of a category such as C(x).'
            )
        self.contrasts, self._averages = contrasts[:, :, self.kept], averages[:, self.kept]
        self.solver = LinearIV(rows, rows.combination(terms[self.kept]))
        self.arms, varying = len(contrasts), np.abs(self.contrasts).sum(axis=2)
        varying[:, CONSTANT] = varying[:, design["constants"]] = 0
        self._varies = varying.sum(axis=1) > 0  # Whether an arm's contrast differs between rows.
        self._varies[0] |= rows.absorbed is not None
        self.covariates = terms[self.kept & (design.under[0] == terms)]

    @property
    def adjusts(self) -> bool:
        """Whether it has any covariate or absorbed level."""
        return self.rows.absorbed is not None or bool((self.covariates != CONSTANT).any())

    @property
    def representers(self) -> Floats:
        """The weights (K, treated arms) whose summed product with an outcome is its effect."""
        return self.solver.basis @ (self._averages[1:] @ self.solver.bread).T

    def within_strata(self, outcomes: Floats) -> Floats:
        """Give what the widest dummies, or the absorbed levels, leave of some combinations."""
        return outcomes - self._on_strata @ (self.rows.factor @ outcomes)

    def beyond_covariates(self, outcomes: Floats) -> Floats:
        """Give what the terms without the treatment leave of some combinations (K, r)."""
        return outcomes - self._on_covariates @ (self.rows.factor @ outcomes)

    @cached_property
    def _on_strata(self) -> Floats:
        strata = self.covariates[np.isin(self.covariates, self.rows.strata)]
        return least_squares_map(self.rows, self.rows.combination(np.append(CONSTANT, strata)))

    @cached_property
    def _on_covariates(self) -> Floats:
        return least_squares_map(self.rows, self.rows.combination(self.covariates))

    def with_covariates(
        self, make: Callable[[Block], Floats], count: int, **parts: Positions
    ) -> "EffectRegression":
        """Add so many covariates, which `make` computes. Some of them also join some `parts`."""
        wider = self.design.with_columns(make, count, 0)
        added = wider["added"]
        joined = {
            name: np.r_[wider.parts.get(name, added[:0]), added[which]]
            for name, which in (parts | {"effect": np.arange(count)}).items()
        }
        under = [np.r_[own, added] for own in wider.under]
        return EffectRegression(replace(wider.recast(**joined), under=under), self.estimand, False)

    def same_outcome(self, narrower: "EffectRegression", outcome: Floats) -> Floats:
        """Express an outcome (K, 1) of a regression on the same rows, whose terms ours extend."""
        count = narrower.rows.factored
        return self.rows.combination(np.arange(count), outcome[:count])

    def loadings(self, columns: Positions) -> Floats:
        """Give the estimates (arms, columns) for each of some columns as the outcome."""
        return self.values(self.rows.combination(columns))

    def values(self, outcomes: Floats) -> Floats:
        """Give the estimates (arms, r) for some combinations (K, r), without their error."""
        # In this order all outcomes get the same weights, so their rounding cancels in a contrast.
        values = (self._averages @ self.solver.bread) @ self.solver.projection(outcomes)
        if self.rows.absorbed:
            values[0] += self._means @ self.rows.raw(outcomes)
        return values

    def check_surrogates_vary(self) -> None:
        """Refuse rows in which the covariates fix the whole index, as when no event befell any."""
        rows, terms = self.rows, self.design["shared"]
        if not self.solver.fits_exactly(rows.combination(terms)).all():
            return
        moved = np.abs(self.loadings(terms)[1:]) * np.sqrt(rows.total_weight)
        if (moved <= rows.negligible[terms]).all():
            raise ProxsurrError(
                f"In {rows.label}, no surrogate varies beyond the covariates, so the effect would "
                "be zero with no error. If a surrogate is a rare event, there are too few rows to "
                "show it."
            )

    def check_events_seen(self, coefficients: Floats, effects: Stage, variance: Variance) -> None:
        """Refuse a surrogate that is always zero, if one event would outweigh the noise."""
        rows, columns = self.rows, self.design.parts.get("surrogates", self.index[:0])
        absent = columns[np.diag(rows.cross_product) @ rows.raw(rows.combination(columns)) == 0]
        if not len(absent):
            return
        sizes = np.abs(coefficients) * np.isin(self.index, absent)
        treated = rows.means @ rows.raw(self.design.combination("arms"))
        fewest = rows.nobs * np.minimum(treated, 1 - treated.sum())
        if (sizes.max() / fewest > variance.estimate(effects).errors).any():
            raise ProxsurrError(
                f"In {rows.label}, {listing(rows.named(self.index[[sizes.argmax()]]))} is zero in "
                "every row, and a single one would move the effect by more than its standard "
                "error. If it is a rare event, there are too few rows to show it. If it is fixed "
                "before treatment, add it to effect=."
            )

    def of_outcomes(self, outcomes: Floats) -> Stage:
        """Give the estimates for each column of a combination (K, r) in turn."""
        fitted = self.contrasts @ self.solver.coefficients(outcomes)
        if self.rows.absorbed:
            fitted[0] += self.rows.raw(outcomes)
        flat = fitted.transpose(1, 2, 0).reshape(len(outcomes), -1)
        fitting = self.solver.stage(outcomes, self._averages, of_arms=True)
        stage = Stage(self._means @ flat, fitting.inputs)
        if not self._varies.any():
            return stage
        varies = np.tile(self._varies, outcomes.shape[1])
        means = average(self.rows, flat[:, varies], self.among)
        return stage.after(means, np.eye(len(varies))[:, varies])

    def of_indices(self, coefficients: Stage) -> Stage:
        """Give the estimates for each index in turn, from its coefficients (r * terms,)."""
        indices = index_combination(self.design, coefficients.values)
        slopes = each(indices.shape[1], self.loadings(self.index))
        return self.of_outcomes(indices).after(coefficients, slopes)

    def of_each(self, coefficients: Sequence[Stage], columns: Positions) -> Stage:
        """Give `of_indices` of each stage in turn, and then the estimates for some columns."""
        indices = np.hstack([index_combination(self.design, own.values) for own in coefficients])
        joint = self.of_outcomes(np.hstack([indices, self.rows.combination(columns)]))
        slopes = each(indices.shape[1], self.loadings(self.index))
        slopes = np.vstack([slopes, np.zeros((len(joint.values) - len(slopes), slopes.shape[1]))])
        edges = np.cumsum([len(own.values) for own in coefficients])[:-1]
        earlier = zip(coefficients, np.split(slopes, edges, axis=1), strict=True)
        return Stage(joint.values, [*joint.inputs, *earlier])

    def effects(self, estimates: Stage) -> Stage:
        """Leave out the control means."""
        return estimates.take(np.flatnonzero(np.arange(len(estimates.values)) % self.arms))


def _check_arms_differ(rows: Rows, terms: Positions, averages: Floats, of_treatment: Mask) -> None:
    """Refuse terms that make two arms alike, given their `averages` (arms by terms) under each.

    Treated arms may be pooled on purpose, but not by a term that matches no arm.
    """
    rounding = rows.negligible[terms] / np.sqrt(rows.total_weight)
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
