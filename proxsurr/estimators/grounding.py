"""Experimental grounding (Kallus, Puli and Shalit, 2018)."""

from functools import partial
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.regression import LinearIV
from proxsurr.core.stage import Scores, Stage, average, row_influence, scores_of, stack
from proxsurr.core.variance import Variance
from proxsurr.estimators.conditional import ConditionalFit, LearnedContrast, LinearPart
from proxsurr.estimators.repeats import Repeat, RowDetails, by_arm, combined, in_own_arm
from proxsurr.formula.design import Design
from proxsurr.formula.terms import Terms
from proxsurr.nuisance.features import Features
from proxsurr.nuisance.folded import Folded
from proxsurr.nuisance.folds import PURPOSE, Folding
from proxsurr.nuisance.learners import TrainingRows, fit_mean
from proxsurr.nuisance.one_sample import OneSample, cross_fit
from proxsurr.nuisance.overlap import check_overlap


def fit_grounding(
    records: Design, parts: dict[str, Terms], folding: Folding, variance: Variance, trial: OneSample
) -> ConditionalFit:
    """Fit the "observational" CATE, then regress the experiment's scores less that on "bias"."""
    arm, learner = trial.arms.codes(records.sample.in_memory(PURPOSE)), trial.nuisances.regressor
    features = Features(records, "observational")
    check_overlap(
        Folded(records, features.whitened(records), trial.arms), features.varying(records)
    )
    confounded = LinearPart.of("observational", parts["observational"], records)
    bias, learned = LinearPart.of("bias", parts["bias"], trial.design), None
    if learner is None:
        terms, contrast = confounded.centred(trial.design), _contrast(records, confounded, arm)
    else:  # One term with coefficient one, whose error cannot be estimated.
        learned = _learn(records, confounded, arm, learner, folding.seed)
        no_error = Scores(
            records.rows, records.rows.constant, 0 * records.rows.constant, held_out=True
        )
        terms = learned.values(trial.design)[:, None]
        contrast = Stage(np.ones(1), [(no_error, np.eye(1))])
    contrast, repeats = variance.measured(contrast), []
    for (held,) in cross_fit([trial], folding):
        found = held.outputs()
        # The scores' noise is an arm's weight times a residual, which the correction must see.
        weight = (2 * trial.arm - 1) / in_own_arm(found["propensity"], trial.arm)
        residual = trial.outcome - in_own_arm(found["outcome"], trial.arm)
        columns = bias.centred(trial.design)
        arrays = terms, columns, np.diff(found["scores"], axis=1), columns * weight[:, None]
        matrix, (confounded_terms, bias_terms, scores, weighted, error, noise) = (
            trial.matrix.holding(*arrays, residual[:, None], (weight * residual)[:, None])
        )
        rows, cate = matrix.rows, confounded_terms @ contrast.values[:, None]
        solver = LinearIV(rows, bias_terms)
        gap, bread = Stage(solver.coefficients(scores - cate)[:, 0]), solver.bread @ solver.bread.T
        gap = gap.after(contrast, -solver.coefficients(confounded_terms))
        for instruments, residuals in (
            (weighted, error),
            (bias_terms, solver.residuals(scores - cate) - noise),
        ):
            part, derivative = scores_of(rows, instruments, residuals, held_out=True)
            gap = gap.after(part, bread @ derivative)
        mean = average(rows, cate + bias_terms @ gap.values[:, None])
        mean = mean.after(contrast, rows.means[None] @ confounded_terms)
        mean = mean.after(gap, rows.means[None] @ bias_terms)
        estimate = variance.estimate(stack([mean, gap] if learned else [mean, contrast, gap]))
        if learned:  # An intercept in the bias cancels the learner's error in the mean.
            has_intercept = solver.fits_exactly(rows.constant).all()
            estimate = estimate.without_errors(slice(1 if has_intercept else 0, None))
        influence = {trial.arms.column: matrix.weights * row_influence(mean, matrix)[:, 0]}
        predictions = by_arm(trial.arms.levels, found, "outcome", "propensity")
        details = partial(RowDetails, predictions, influence)
        repeats.append(Repeat(estimate, [held.split], [details], found["clipped"].sum()))
    effect = [bias] if learned else [confounded, bias]
    return ConditionalFit([trial], combined(repeats, "mean", variance), effect, [], learned)


def _contrast(records: Design, part: LinearPart, arm: Positions) -> Stage:
    """Regress the outcome on (terms, terms * arm), for centred terms, and keep the second half."""
    terms, outcome = part.centred(records), records.matrix.at(records.combination("outcome"))
    matrix, (regressors, y) = records.matrix.holding(
        np.hstack([terms, terms * arm[:, None]]), outcome
    )
    return LinearIV(matrix.rows, regressors).stage(y).take(slice(terms.shape[1], None))


def _learn(
    records: Design, part: LinearPart, arm: Positions, learner: Any, seed: int
) -> LearnedContrast:
    """Fit a regressor in each arm."""
    matrix, columns = records.matrix, part.columns(records)
    varying, outcome = columns != CONSTANT, matrix.values[records["outcome"][0]]
    features: Floats = matrix.values[columns[varying]].T
    rows = TrainingRows(
        features, records.rows.named(columns[varying]), matrix.weights, matrix.clusters
    )
    members = [np.flatnonzero(arm == position) for position in (0, 1)]
    models = [fit_mean(learner, rows.take(own), outcome[own], seed) for own in members]
    return LearnedContrast(part, varying, models)
