"""The confounding-function estimator (Yang, Zeng and Wang, 2020)."""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.matrix import Matrix, effective_size
from proxsurr.core.newton import exponential_balance
from proxsurr.core.partitions import Partitions
from proxsurr.core.rank import find_collinear, orthonormal
from proxsurr.core.regression import LinearIV
from proxsurr.core.split import HeldOut
from proxsurr.core.stage import Stage, average, row_influence, scores_of, stack
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.conditional import ConditionalFit, LinearPart
from proxsurr.estimators.repeats import Repeat, RowDetails, by_arm, combined
from proxsurr.formula.terms import Terms
from proxsurr.nuisance.features import Features
from proxsurr.nuisance.folds import Folding
from proxsurr.nuisance.one_sample import OneSample, cross_fit

_PRIOR_ROWS_PER_TERM = 10  # How hard an arm's variance is pulled towards the pooled one.
_VARIANCE_RANGE = 5  # Fitted variances stay within this factor of their arm's mean.


def fit_confounding(
    parts: dict[str, Terms],
    folding: Folding,
    variance: Variance,
    trial: OneSample,
    records: OneSample,
) -> ConditionalFit:
    """Estimate the coefficients of the "modifiers" and of the "confounding" function together."""
    effect, bias = (LinearPart.of(name, terms, records.design) for name, terms in parts.items())
    terms = [
        np.pad(effect.centred(trial.design), ((0, 0), (0, len(bias.labels())))),
        np.hstack([effect.centred(records.design), bias.centred(records.design)]),
    ]
    samples, names = [trial, records], effect.labels() + bias.labels()
    solve = partial(_solve, samples, terms, names, variance)
    repeats = list(map(solve, cross_fit(samples, folding)))
    return ConditionalFit(samples, combined(repeats, "mean", variance), [effect], [bias])


def _solve(
    samples: list[OneSample],
    terms: list[Floats],
    names: list[str],
    variance: Variance,
    held: list[HeldOut],
) -> Repeat:
    """Solve the equation, which is linear IV since H - E[H | X] = Y - E[Y | X] - f(X)(A - e)."""
    total, matrices = sum(one.sample.nobs for one in samples), []
    splits, outputs = [own.split for own in held], [own.outputs() for own in held]
    for one, own, found, split in zip(samples, terms, outputs, splits, strict=True):
        equation = _equation(one, own, found, split.folds, variance.corrected)
        matrix, combinations = one.matrix.holding(*equation, own)
        matrices.append(replace(matrix, weights=matrix.weights * one.sample.nobs / total))
    regressors, instruments, outcome, modifiers = combinations
    trial, records = (matrix.rows for matrix in matrices)
    pooled = replace(
        trial,
        label="the two samples",
        nobs=total,
        parts=Partitions(list(matrices)),
        product=trial.cross_product + records.cross_product,
    )
    if not (kept := find_collinear(pooled, 1 + np.arange(len(names))).kept).all():
        raise ProxsurrError(
            f"The experimental sample cannot tell {listing(np.array(names)[~kept].tolist())} from "
            "the effect, because the term does not vary there. Remove it from confounding=."
        )
    solver = LinearIV(pooled, regressors, instruments)
    coefficients = Stage(solver.coefficients(outcome)[:, 0])
    for rows in (trial, records):
        # Not held out: the coefficients are fitted on these rows, which shrinks their residuals.
        scores, derivative = scores_of(rows, solver.basis, solver.residuals(outcome), of_arms=True)
        coefficients = coefficients.after(scores, solver.bread @ derivative)
    mean = average(trial, modifiers @ coefficients.values[:, None])
    mean = mean.after(coefficients, trial.means[None] @ modifiers)
    arms = samples[0].arms
    predictions = [by_arm(arms.levels, found, "outcome", "propensity") for found in outputs]
    influence = [{arms.column: m.weights * row_influence(mean, m)[:, 0]} for m in matrices]
    return Repeat(
        variance.estimate(stack([mean, coefficients])),
        splits,
        [partial(RowDetails, *own) for own in zip(predictions, influence, strict=True)],
        sum(found["clipped"].sum() for found in outputs),
    )


def _equation(
    one: OneSample, terms: Floats, found: dict[str, Floats], folds: Positions, levelled: bool
) -> tuple[Floats, Floats, Floats]:
    """Give one sample's regressors (n, k), instruments (n, k) and outcome (n, 1).

    An outlier lowers the other folds' weights, and so raises its own share, which biases the
    estimate. If the folds are `levelled`, each has the same mean weight.
    """
    chances, arm, matrix, each_row = found["propensity"], one.arm, one.matrix, np.arange(len(folds))
    squares = (one.outcome - found["outcome"][each_row, arm]) ** 2
    modifiers = Features(one.design, "effect").whitened(one.design)
    variances = np.zeros_like(chances)
    # Out of fold, since a weight that depends on the row's own outcome biases the estimate.
    for held_out in np.unique(folds)[:, None] == folds:
        pooled = np.average(squares[~held_out], weights=matrix.weights[~held_out])
        test = matrix.where(held_out)
        for position in (0, 1):
            own = ~held_out & (arm == position)
            given = matrix.where(own), modifiers, squares[own], pooled
            variances[held_out, position] = _variance(*given, test)
    # The equation's (A - E[A w | X] / E[w | X]) w is (A - e) times this weight.
    weights = 1 / np.sum(chances[:, ::-1] * variances, axis=1)
    if levelled:
        by_fold = np.bincount(folds, matrix.weights * weights) / np.bincount(folds, matrix.weights)
        weights *= (matrix.weights @ weights) / by_fold[folds]
    instrument = (arm - chances[:, 1]) * weights
    outcome = one.outcome - np.sum(chances * found["outcome"], axis=1)
    return terms * (arm - chances[:, 1])[:, None], terms * instrument[:, None], outcome[:, None]


def _variance(train: Matrix, terms: Floats, squares: Floats, pooled: float, test: Matrix) -> Floats:
    """Fit one arm's variance as log-linear in some terms, and evaluate it on other rows."""
    # A rare or skewed outcome has few rows that say anything about its variance.
    informative = effective_size(train.weights * (squares + 1e-6 * pooled))
    trust = informative / (informative + _PRIOR_ROWS_PER_TERM * terms.shape[1])
    shrunk, basis = trust * squares + (1 - trust) * pooled, terms @ orthonormal(train.rows, terms)
    features, mean = train.at(basis), train.weights @ shrunk
    failure = "The model of the outcome's variance did not converge. Use fewer modifiers."
    target = (train.weights * shrunk) @ features / mean
    slopes = exponential_balance(features, features, train.weights, target, failure)
    limit = np.log(_VARIANCE_RANGE)
    return mean * np.exp(np.clip(test.at(basis @ slopes), -limit, limit))
