"""Whether an index predicted the effects of past experiments.

Let p and o be the m predicted and observed effects, M centre them, and N_po be the covariance of
their sampling noise. The slope s of true on predicted effects solves g(s) = 0, where

    g(s) = p'Mo - tr(M N_po) - s (p'Mp - tr(M N_pp)).

Its interval holds every s at which g is within its error of zero, as Fieller's does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.analysis.benchmark import benchmark_estimates
from proxsurr.core.arrays import Floats, Positions, block_diagonal, ratio
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN, check_range
from proxsurr.core.inference import Inference
from proxsurr.core.inversion import first_reaching
from proxsurr.core.matrix import effective_size
from proxsurr.core.ratios import ratios
from proxsurr.core.stage import Stage
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import GAP_OVER_ERRORS, covered_regressions
from proxsurr.estimators.experiments import Experiments
from proxsurr.estimators.index_values import index_combination, with_index
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.labels import Level

_FEWEST = 3
_LEAST_LEFT = 0.05
_EXACT = 1e-7  # With less noise beside the gaps, their error is known to three digits.


class Past(NamedTuple):
    """One experiment's k predicted and then observed `effects` (2, k), and their `noise`.

    That is (2, k, 2, k). `loadings` (k, terms) are those of the predictions on the bridge.
    """

    effects: Floats
    noise: Floats
    loadings: Floats


class Gaps(NamedTuple):
    """The m observed less predicted effects, and the `variances` (m,) along their noise's axes."""

    values: Floats
    variances: Floats

    @classmethod
    def of(cls, each: list[Past]) -> Gaps:
        """Take the differences in each experiment."""
        noises = [np.einsum("a,akbl,b->kl", [-1, 1], own.noise, [-1, 1]) for own in each]
        values = np.hstack([[-1, 1] @ own.effects for own in each])
        return cls(values, np.hstack([np.linalg.eigvalsh(noise) for noise in noises]))

    @property
    def error(self) -> float:
        """The root mean square of the true gaps: sqrt((sum(d^2) - sum(v)) / m), or zero."""
        return float(np.sqrt(max(np.mean(self.values**2 - self.variances), 0)))

    def error_interval(self, alpha: float) -> tuple[float, float]:
        """Give the errors e that sum(d^2) / c does not reject, for c = sum(v^2) / sum(v).

        That is about a noncentral chi-square, with sum(v) / c degrees of freedom and the
        noncentrality m e^2 / c. A sum below its noise counts as equal to it for the upper end.
        """
        noise, squares = self.variances.sum(), np.sum(self.values**2)
        if not noise > _EXACT * squares:
            return self.error, self.error
        unit = self.variances @ self.variances / noise

        def end(total: float, chance: float) -> float:
            def beyond(root: float) -> float:
                return 1 - scipy.special.chndtr(total / unit, noise / unit, root**2)

            root = first_reaching(beyond, chance) if beyond(0) < chance else 0
            return float(root * np.sqrt(unit / len(self.values)))

        return end(squares, alpha / 2), end(max(squares, noise), 1 - alpha / 2)


class Backtest(NamedTuple):
    """The `slope`, the `naive` one, and the `gaps` between observed and predicted effects.

    They rest on so many `experiments`. The `observed` effects and the `reasons` are by case.
    """

    slope: Inference
    naive: float
    gaps: Gaps
    experiments: int
    observed: dict[int, Inference]
    reasons: dict[int, str]


def backtest(experiments: Experiments) -> Backtest:
    """Compare the effects on the index with those on the outcome, in the same rows."""
    (index,), past, observed_by_case = experiments.indices.each, {}, {}
    reasons = {case: own.reason for case, own in enumerate(experiments.cases) if own.reason}

    def compared(case: int) -> tuple[Past, Inference]:
        return _past(index.bridge, experiments.fit(case).experiment, experiments.variance)

    for case, found in experiments.attempt_each(compared, list(experiments.measured)).items():
        if isinstance(found, ProxsurrError):
            reasons[case] = str(found)
        else:
            past[case], observed_by_case[case] = found
    segments: dict[Level, list[Past]] = {}
    for case, own in past.items():
        segments.setdefault(experiments.labels[case][0], []).append(own)
    if len(segments) < _FEWEST:
        raise ProxsurrError(
            f"A back-test needs at least {_FEWEST} experiments with the outcome, and there are "
            f"{len(segments)}, by the labels of {experiments.by[0]!r}. A slope that says much "
            f"takes dozens. {next(iter(reasons.values()), '')}".strip()
        )
    each = list(map(_joined, segments.values()))
    effects = np.hstack([own.effects for own in each])
    naive = np.cov(effects)[0, 1] / np.var(effects[0], ddof=1)
    figures = _slope(each, index.bridge), naive, Gaps.of(each)
    return Backtest(*figures, len(each), observed_by_case, reasons)


def _joined(segments: list[Past]) -> Past:
    """Make one experiment of its segments. Their noise is independent, but not their errors."""
    effects, noises, loadings = zip(*segments, strict=True)
    blocks = [[block_diagonal(*(own[a, :, b] for own in noises)) for b in (0, 1)] for a in (0, 1)]
    return Past(np.hstack(effects), np.array(blocks).swapaxes(1, 2), np.vstack(loadings))


def _past(bridge: Bridge, experiment: Experiment, variance: Variance) -> tuple[Past, Inference]:
    design = experiment.design(outcome=experiment.bridge.outcome)
    coefficients = bridge.coefficients.values
    if bridge.family != GAUSSIAN:
        check_range(design.rows, bridge.family, design["outcome"])
    linear = with_index(design, bridge.family, coefficients)
    of_outcome = benchmark_estimates(linear, experiment.estimand, variance)
    given, *others = of_outcome

    def both(own: EffectRegression) -> Floats:
        return np.hstack(
            [index_combination(own.design, coefficients), own.design.combination("outcome")]
        )

    def estimate(own: EffectRegression) -> Estimate:
        # The noise is subtracted, so it must be unbiased, and not raised for heavy tails.
        found = Variance("robust").estimate(own.effects(own.of_outcomes(both(own))))
        assert found.sandwich is not None
        return Estimate(found.values, found.sandwich.unbiased, found.dfs)

    def gap(own: EffectRegression) -> float:
        moved = own.values(both(own))[1:].T.ravel() - found.values
        return float(ratio(np.abs(moved), found.errors, 0).max())

    # A bias that both effects share would pass for signal, so a second regression may take over.
    regression, found = given, estimate(given)
    furthest = max(covered_regressions(given, both(given)[:, :1], variance, None) + others, key=gap)
    if gap(furthest) > GAP_OVER_ERRORS:
        regression, found = furthest, estimate(furthest)
    noise = found.covariance.reshape(2, regression.arms - 1, 2, -1)
    loadings = regression.loadings(regression.index)[1:]
    observed = Inference.covering(list(of_outcome.values()))
    return Past(found.values.reshape(2, -1), noise, loadings), observed


def _of_bridge(bridge: Bridge, loadings: Floats, centred: Floats, sums: Floats) -> Floats:
    """Give the covariance (2, 2) that the bridge's error gives the `sums` p'Mp and p'Mo.

    `centred` (2, m) has Mp and Mo, and `loadings` (m, terms) are those of p. Rescaling the index
    moves p'Mp twice as much as p'Mo, which would leave the slope unbounded unless the index were
    four standard errors from zero. Dividing both sums by the norm of Mp keeps their ratio and
    removes that. It is done by the share of the error in Mp that lies along Mp.
    """
    variance, coefficients, predicted = bridge.variance, bridge.coefficients, centred[0]
    loadings = loadings - loadings.mean(axis=0)
    covariance = variance.estimate(coefficients).covariance
    along = predicted @ loadings
    of_scale = along @ covariance @ along / (predicted @ predicted)
    share = ratio(of_scale, np.sum(loadings @ covariance * loadings), 0)
    of_norm = share * np.outer(sums, along) / (predicted @ predicted)
    slopes = coefficients.combine(centred * [[2], [1]] @ loadings - of_norm)
    return variance.estimate(Stage(sums, slopes.inputs)).covariance


def _slope(each: list[Past], bridge: Bridge) -> Inference:
    """Test by the wider of two variances of g's terms, each with the bridge's error added.

    The first is the experiments' own spread at the estimate, each divided by one minus its
    leverage. It holds whatever the errors are like, but only near the estimate. The other is that
    of normal noise and errors of one size, and holds at any slope.
    """
    effects = np.hstack([own.effects for own in each])
    count, size = len(each), effects.shape[1]
    centred = effects - effects.mean(axis=1, keepdims=True)
    pieces = np.split(centred, np.cumsum([own.effects.shape[1] for own in each])[:-1], axis=1)
    products = np.array(
        [
            piece @ piece.T - np.einsum("akbk->ab", own.noise) + own.noise.sum(axis=(1, 3)) / size
            for piece, own in zip(pieces, each, strict=True)
        ]
    )
    (of_predicted, of_both), (_, of_observed) = total = products.sum(axis=0)
    left = products[:, 0] @ [-of_both / of_predicted if of_predicted > 0 else 0, 1]
    leverages = [np.sum(p**2) / (centred[0] @ centred[0]) + len(p) / size for p, _ in pieces]
    spread = np.diag([0, np.sum((left / np.maximum(1 - np.array(leverages), _LEAST_LEFT)) ** 2)])

    unexplained = of_observed - (of_both**2 / of_predicted if of_predicted > 0 else 0)
    normal = np.diag([0, max(unexplained, 0) / (size - 2) * (centred[0] @ centred[0])])
    for (predicted, _), own in zip(pieces, each, strict=True):
        normal += np.einsum("k,akbl,l->ab", predicted, own.noise, predicted)
        normal += np.einsum("kal,lbk->ab", own.noise[0], own.noise[0])

    of_bridge = _of_bridge(bridge, np.vstack([own.loadings for own in each]), centred, total[0])
    # Few experiments carry the slope, and fewer still if errors grow with the effects.
    sizes = np.array([np.sum(p**2) for p, _ in pieces])
    carrying = np.sqrt(effective_size(sizes) * effective_size(sizes**2))
    tests = [
        Estimate(total[0], own + of_bridge, np.full(2, min(df, count - 2.0)))
        for own, df in ((spread, carrying), (normal, np.inf))
    ]
    at_slope = np.array([-of_both, of_predicted])
    wider = max(tests, key=lambda test: at_slope @ test.covariance @ at_slope)
    over: Positions = np.zeros(1, dtype=int)
    return ratios(Inference(wider, tests), over, fieller=True)
