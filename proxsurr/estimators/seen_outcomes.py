"""The effect where some of the experiment has its outcome, right whatever the index.

With R one where Y is seen and r its chance, this is the effect on m + (R / r)(Y - m). Here m is the
regression of Y on the effect's terms and the index, among the rows seen and with weights 1 / r.
That makes the second part's effect zero, so the estimate is the effect on m.

Where r is very uneven, the rows with the least r are often all unseen, and m is extrapolated to
them. The default interval then also covers the estimate whose m is curved in r.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.inference import Inference
from proxsurr.core.matrix import Matrix
from proxsurr.core.rank import check_varies, orthonormal
from proxsurr.core.regression import LinearIV, least_squares_map
from proxsurr.core.stage import Stage, each
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import covered_regressions
from proxsurr.estimators.index_effects import estimate_effects
from proxsurr.estimators.index_values import index_combination, with_index
from proxsurr.estimators.linear import LinearFit
from proxsurr.formula.design import Design, lay_out
from proxsurr.nuisance.fitted_response import FittedResponse
from proxsurr.nuisance.response import Response

_PURPOSE = "with_outcomes()"
_MOST_DUMMY_CELLS = 5e7
_SEEN_PER_ARM = 20  # With fewer rows seen, an arm's own curve would be all noise.


class SeenOutcomes:
    """The experiment's rows, those of them that have the outcome, and the model of which do."""

    def __init__(self, fit: LinearFit, options: Response) -> None:
        outcome, frame = fit.index.terms.outcome, fit.experiment.sample.frame
        frame.require_memory(_PURPOSE)
        if lacking := [column for column in outcome.columns if column not in frame.columns]:
            raise ProxsurrError(
                f"{_PURPOSE} needs {listing(lacking)} in {frame.label}, missing where it has not "
                "come in, and there is no such column."
            )
        self.experiment = experiment = fit.experiment.repeated(_PURPOSE).reread(options.columns)
        self.seen = seen = experiment.reread([*options.columns, *outcome.columns])
        seen.check_replicated(" with the outcome")
        of_seen = lay_out(seen.sample, {"outcome": outcome}).loaded(_PURPOSE)
        check_varies(of_seen.rows, of_seen["outcome"])
        self._outcome = of_seen.matrix.at(of_seen.combination("outcome"))
        design = experiment.design(**options.parts(experiment.sample))
        variance = replace(fit.effects.variance, linked=True)
        self.effects = estimate_effects(fit.effects.bridge, design, experiment.estimand, variance)
        loaded = design.loaded(_PURPOSE)
        self._matrix = loaded.matrix
        is_seen = seen.sample.mask[experiment.sample.mask]
        # A level's own mean needs many rows seen, or it follows their noise and undoes the weights.
        self._most_levels = min(2 * np.sqrt(is_seen.sum()), _MOST_DUMMY_CELLS / len(is_seen))
        self._dummies = self._absorbed_dummies()
        self.response = self._fit_response(loaded, options, is_seen)
        self._covered = [*self.effects.regressions, *self._for_the_average(loaded)]
        self.covers_second = len(self._covered) > 1
        curved = self._with_curves(loaded) if variance.corrected else None
        self.covers_curved = curved is not None
        self._covered += [curved] if curved else []

    def estimate(self) -> Inference:
        """Give the control mean and the effects. The index is held fixed, as any would do."""
        variance = self.effects.variance
        return Inference.covering([variance.estimate(self._on_outcome(r)) for r in self._covered])

    def index_error(self) -> Inference:
        """Give the effects on Y minus the index, with the bridge's error."""
        return self.effects.default_inference(
            [partial(self._on_residual, r) for r in self._covered]
        )

    def _fit_response(self, design: Design, options: Response, is_seen: Mask) -> FittedResponse:
        """Fit the chance of being seen, by default on the terms of the index and the effect."""
        strata = design.rows.strata
        columns = np.union1d(
            design["arms", "shared", "proxies"], self.effects.regression.covariates
        )
        columns = columns[columns < design.rows.factored]
        if len(strata) > self._most_levels:
            columns = np.setdiff1d(columns, strata)
        usual = np.hstack([self._matrix.values[columns].T, self._dummies])
        checked = np.union1d(columns, strata)
        return options.fit(design, self.experiment.arms, is_seen, usual, checked)

    def _for_the_average(self, loaded: Design) -> list[EffectRegression]:
        """Give any second regression that the outcome's effect needs, beyond the index's."""
        given, bridge = self.effects.regression, self.effects.bridge
        if not given.adjusts:
            return []
        design = loaded.extended(self._filled_outcome())
        design = design.recast(outcome=design["added"])
        design = with_index(design, bridge.family, bridge.coefficients.values)
        regression = EffectRegression(design, given.estimand)
        outcome, variance = regression.design.combination("outcome"), self.effects.variance
        return covered_regressions(regression, outcome, variance, "on the outcome")[1:]

    def _with_curves(self, loaded: Design) -> EffectRegression | None:
        """Give the regression on rows that have the part "curves", if the chances are uneven.

        That is each arm's own parabola in the log odds of being seen.
        """
        given, bridge, response = self.effects.regression, self.effects.bridge, self.response
        enough = _SEEN_PER_ARM * given.arms < response.seen.sum()
        if not (enough and response.is_uneven(self._matrix.weights)):
            return None
        odds = response.log_odds - np.average(response.log_odds, weights=self._matrix.weights)
        powers = np.column_stack([odds, odds**2])
        treated = self._matrix.at(loaded.combination("arms"))
        design = loaded.extended(np.hstack([powers, *(powers * own[:, None] for own in treated.T)]))
        design = design.recast(curves=design["added"])
        design = with_index(design, bridge.family, bridge.coefficients.values)
        return EffectRegression(design, given.estimand)

    def _predictors(self, regression: EffectRegression) -> Floats:
        """Give the index and any curves, as combinations."""
        design = regression.design
        index = index_combination(design, self.effects.bridge.coefficients.values)
        curves = design.parts.get("curves", design["effect"][:0])
        return np.hstack([index, regression.rows.combination(curves)])

    def _filled_outcome(self) -> Floats:
        """Give m + (R / r)(Y - m) in every row (n, 1), for an m without the strata."""
        given, is_seen = self.effects.regression, self.response.seen
        rows, coefficients = given.rows, self.effects.bridge.coefficients.values
        varying = rows.combination(np.setdiff1d(given.design["effect"], rows.strata))
        columns = rows.raw(np.hstack([varying, index_combination(given.design, coefficients)]))
        columns = np.hstack([rows.constant, columns])
        values = rows.values(columns @ orthonormal(rows, columns))
        seen, (terms, outcome) = self._rows_seen.holding(values[is_seen], self._outcome)
        fitted = least_squares_map(seen.rows, terms) @ (seen.rows.factor @ outcome)
        filled = values @ (terms.T @ fitted)
        filled[is_seen] += self.response.inverse[is_seen, None] * (self._outcome - filled[is_seen])
        return filled

    @cached_property
    def _rows_seen(self) -> Matrix:
        """The rows that have the outcome, weighted by one over their chance of that."""
        weights = self._matrix.weights * self.response.inverse
        return replace(self._matrix, weights=weights).where(self.response.seen)

    def _on_outcome(self, regression: EffectRegression) -> Stage:
        predictors = self._predictors(regression)
        return self._imputed(regression, self._outcome, predictors, self._outcome[:, :0])[0]

    def _on_residual(self, regression: EffectRegression, coefficients: Stage) -> Stage:
        rows, seen = regression.rows, self.response.seen
        combination = index_combination(regression.design, coefficients.values)
        indices = rows.values(rows.raw(combination))[seen]
        terms = rows.values(rows.raw(rows.combination(regression.index)))[seen]
        count = indices.shape[1]
        # Only the first index is of Y. Any others are the proxies' own, for the weak-proxy test.
        residuals = self._outcome * np.eye(1, count) - indices
        curved = "curves" in regression.design.parts
        extra = self._predictors(regression) if curved else rows.constant[:, :0]
        stage, loadings = self._imputed(regression, residuals, extra, terms)
        return regression.effects(stage.after(coefficients, each(count, -loadings)))

    def _imputed(
        self, regression: EffectRegression, outcomes: Floats, extra: Floats, others: Floats
    ) -> tuple[Stage, Floats]:
        """Give the estimates for outcomes (seen, r), and their values alone for `others`.

        The outcomes are regressed on the effect's terms and some `extra` combinations.
        """
        rows, response, is_seen = regression.rows, self.response, self.response.seen
        own = regression.solver.regressors
        terms = np.hstack([own, extra])
        if len(rows.strata) > self._most_levels:
            varying = ~own[np.r_[CONSTANT, rows.strata]].any(axis=0)
            terms = regression.within_strata(np.hstack([own[:, varying], extra]))
        terms = np.hstack([rows.constant, rows.centred(terms)])
        terms = terms @ orthonormal(rows, terms)
        values = np.hstack([rows.values(terms), self._dummies])[is_seen]
        seen, (given, explained, other) = self._rows_seen.holding(values, outcomes, others)
        if len(values) <= values.shape[1] + 1:
            raise ProxsurrError(
                f"Only {counted(len(values))} of {rows.label} have the outcome, for "
                f"{counted(values.shape[1], 'term')}. Use fewer covariates in effect=, or wait."
            )
        present = orthonormal(seen.rows, given)
        solver = LinearIV(seen.rows, given @ present)
        basis, residuals = seen.at(solver.basis), seen.at(solver.residuals(explained))
        slopes = [
            solver.bread @ response.slopes(basis * e[:, None], seen.weights) for e in residuals.T
        ]
        stage = solver.stage(explained).after(response.stage, np.vstack(slopes))
        fitted = terms @ present[: terms.shape[1]]
        if rows.absorbed:  # Neither their dummies nor the constant are left within the levels.
            fitted[CONSTANT] = 0
        loadings = regression.values(fitted)
        estimates = regression.of_outcomes(fitted @ solver.coefficients(explained))
        estimates = estimates.after(stage, each(outcomes.shape[1], loadings))
        return estimates, loadings @ solver.coefficients(other)

    def _absorbed_dummies(self) -> Floats:
        """Give the dummies of each absorbed column whose levels are few enough."""
        matrix, found = self._matrix, [np.zeros((len(self._matrix.weights), 0))]
        for number, category in enumerate(matrix.categories):
            if category.absorbed and len(category.labels) - 1 <= self._most_levels:
                assert matrix.levels is not None
                found.append(np.eye(len(category.labels))[matrix.levels[number], 1:])
        return np.hstack(found)
