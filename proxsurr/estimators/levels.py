"""The values of the levels that a bridge absorbed, for what needs the index's level.

Level l has the value mean(Y) - mean(H)' b over its observational rows, so the whole index is
mean(Y) + (H - mean(H))' b.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions, ratio
from proxsurr.core.blocks import CONSTANT, Block, Category, searchable
from proxsurr.core.inference import Inference
from proxsurr.core.meat import Meat, Source
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Scores, Stage, average, each
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.bridge import Bridge, FittedBridge, StoredBridge, fit_bridge
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.reduced_form import fit_reduced_form
from proxsurr.formula.design import Design


class LevelValues:
    """The absorbed column of a bridge, matched to the same column of some other `rows`.

    There it is the category numbered `category`. For each of its levels, `means` has those of
    the bridge's terms and then of the outcome, with zero for the intercept.
    """

    def __init__(self, bridge: Bridge, rows: Rows, purpose: str) -> None:
        needs = f"{purpose} needs the values of the levels of {listing(bridge.absorbed)}"
        if not isinstance(bridge, FittedBridge):
            raise ProxsurrError(
                f"{needs}, which a loaded index, or one after remove_data(), does not hold. Fit "
                "the model with both frames."
            )
        if len(bridge.absorbed) > 1:
            raise ProxsurrError(
                f"{needs}, which are known for one absorbed column only. Absorb the one with the "
                "most levels, and write the others in C()."
            )
        self._bridge, self._rows, absorbed = bridge, rows, bridge.moments.rows.absorbed
        assert absorbed is not None
        names = [category.name for category in rows.categories]
        if bridge.absorbed[0] not in names:
            raise ProxsurrError(f"{needs}, and {rows.label} has no such column. Add it.")
        self.category = names.index(bridge.absorbed[0])
        self._weights = absorbed.weights[0]
        self._places = self._match(bridge.design.rows.categories[0], needs)
        columns = bridge.design["shared", "proxies", "outcome"]
        self.means = absorbed.values[0][self._places][:, columns] * (columns != CONSTANT)

    def with_error(self, shares: Floats) -> StoredBridge:
        """Give the bridge whose intercept, still zero, has the error of shares @ level values."""
        given, theirs = self._bridge, np.bincount(self._places, shares, len(self._weights))
        loadings = ratio(theirs, self._weights, 0)[None]
        design = given.design.with_columns(partial(_of_level, 0, loadings), 0, 1)
        bridge = fit_bridge(design, given.variance, given.method)
        moments, intercept = bridge.moments, _intercept(given.design)
        size = np.sqrt(loadings[0] @ theirs)
        dummies = moments.design.combination("added") / size

        def with_level(stage: Stage, solver: LinearIV, outcomes: Floats) -> Stage:
            left, count = solver.residuals(outcomes), outcomes.shape[1]
            place = each(count, np.eye(len(stage.values) // count)[:, intercept])
            stage = stage.after(Scores(moments.rows, dummies, left), size * place)
            if given.variance.corrected:
                stage = stage.after(_unseen(moments.rows, theirs, left), place)
            return given.variance.measured(stage)

        coefficients = with_level(bridge.stage(moments.outcome), bridge.solver, moments.outcome)
        stored = replace(given.stored(), coefficients=coefficients)
        if not len(moments.proxies):
            return stored
        reduced = fit_reduced_form(moments)
        stage = with_level(reduced.stage, moments.regression, moments.explained)
        return replace(stored, reduced=replace(reduced, stage=stage))

    def _match(self, theirs: Category, needs: str) -> Positions:
        rows, ours = self._rows, self._rows.categories[self.category].labels
        places, weights = theirs.labels.get_indexer(ours), self.weights(rows.constant)
        unknown = (weights > 0) & ((places < 0) | (self._weights[places] == 0))
        if unknown.any():
            raise ProxsurrError(
                f"{needs}, but {self._bridge.design.rows.label} has no row of "
                f"{listing(ours[unknown].tolist())}. Keep the rows whose level both samples have."
            )
        if weights.sum() < rows.total_weight * (1 - 1e-12):
            raise ProxsurrError(f"{needs}, which some rows of {rows.label} lack. Drop those rows.")
        return np.maximum(places, 0)

    def weights(self, among: Floats) -> Floats:
        """Give each level's weight `among` the rows of a 0/1 combination (K, 1)."""
        return self._rows.level_sums(self.category, among)[:, 0]


def level_values(bridge: Bridge, rows: Rows) -> pd.Series:
    """Give the value of each absorbed level that some rows have, by its label."""
    values = LevelValues(bridge, rows, "predict")
    by_level = values.means @ np.r_[-bridge.coefficients.values, 1]
    return pd.Series(by_level, searchable(rows.categories[values.category].labels))


def with_control_mean(fit: IndexEffects, purpose: str) -> Inference:
    """Give the control mean and the effects, with the values of any absorbed levels in the mean."""
    if not fit.bridge.absorbed:
        return fit.inference
    values = LevelValues(fit.bridge, fit.regression.rows, purpose)
    weights, width = values.weights(fit.regression.among), values.means.shape[1]
    functions = []
    for given in fit.regressions:
        design = given.design.raw.with_columns(
            partial(_of_level, values.category, values.means.T), 0, width
        )
        functions.append(partial(_with_levels, EffectRegression(design, given.estimand, False)))
    levelled = replace(fit, bridge=values.with_error(weights / weights.sum()))
    return levelled.default_inference(functions)


def _with_levels(regression: EffectRegression, coefficients: Stage) -> Stage:
    """Add each index's mean level value to its control mean. The first is the outcome's."""
    rows, columns = regression.rows, regression.design.combination("added")
    terms, outcome = np.split(columns, [-1], axis=1)
    by_index = coefficients.values.reshape(-1, terms.shape[1])
    count, means = len(by_index), average(rows, terms, regression.among).values
    levels = average(rows, outcome * np.eye(1, count) - terms @ by_index.T, regression.among)
    levels = levels.after(coefficients, each(count, -means[None]))
    return regression.of_indices(coefficients).plus(
        levels.combine(each(count, np.eye(regression.arms, 1)))
    )


def _intercept(design: Design) -> Positions:
    found = np.flatnonzero(design["shared", "proxies"] == CONSTANT)
    assert len(found) == 1
    return found


def _of_level(category: int, table: Floats, block: Block) -> Floats:
    return table[:, block.levels[category]] * block.values[CONSTANT]


def _unseen(rows: Rows, shares: Floats, residuals: Floats) -> Meat:
    """Give the variance of shares @ level means that the residuals cannot show.

    A unit with the share s of a level hides s of its own noise, so the level's mean has
    sum(s^2) / n of the pooled noise unseen. That is all of it for a level of one unit.
    """
    cells = rows.cells(0, rows.constant[:, 0])
    weights, left = cells.totals, rows.factor @ residuals
    hidden = shares**2 @ ratio(cells.squares, weights**3, 0)
    matrix = hidden * left.T @ left / (rows.nobs - rows.absorbed_count)
    meat = Meat(matrix, [Source(rows.label, len(matrix), rows.nobs, 0, None)])
    return replace(meat, corrected=meat)
