"""How much longer a long-tailed covariate makes the default interval of a planned experiment.

Its far rows have leverage, the floor for noise that grows with it applies, and the interval often
covers a second regression too. A rehearsal on the residuals sees none of that, so a few draws are
fitted in full, with the covariate and without.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.association import VARY_BELOW, association
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.matrix import Matrix
from proxsurr.core.noise_models import HEAVY_KURTOSIS
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.estimand import GAP_OVER_ERRORS, is_short_enough
from proxsurr.estimators.imbalance import is_even

_BINS = AsinhBins(width=0.25, per_side=25)
_DRAWS = 100
_NAMES = ["constant", "treated", "covariate", "their product", "index", "residual"]
_COLUMNS = np.eye(len(_NAMES))
_ARMS, _ADDITIVE, _INTERACTED = _COLUMNS[:, :2], _COLUMNS[:, :3], _COLUMNS[:, :4]
_TREATED, _COVARIATE, _, _INDEX, _RESIDUAL = np.hsplit(_COLUMNS[:, 1:], 5)


class LongCovariate(NamedTuple):
    """The `chances` of some cells, and their `values` (2, cells).

    Those are the covariates' fit of the index and what it leaves, in the latter's deviations.
    """

    values: Floats
    chances: Floats

    @classmethod
    def of(cls, rows: Rows, fitted: Floats, left: Floats) -> LongCovariate | None:
        """Pass over a pilot for the two combinations (K, 1), unless the fit has no long tail."""
        both = np.hstack([fitted, left])
        spreads = np.linalg.norm(rows.factor @ both, axis=0) / np.sqrt(rows.total_weight)
        if spreads[0] <= 1e-6 * spreads[1]:
            return None
        sums = rows.total(partial(_cell_sums, (both / spreads).T), np.zeros((3, _BINS.size**2)))
        weights, *totals = sums[:, sums[0] > 0]
        values, chances = np.array(totals) / weights, weights / weights.sum()
        if chances @ values[0] ** 4 <= HEAVY_KURTOSIS:
            return None
        return cls(values * spreads[:, None] / spreads[1], chances)

    def lengthening(self, counts: Floats) -> Floats:
        """Give the factor (2,) below the estimate and above it, for arms with so many rows."""
        rng, factors = np.random.default_rng(0), []
        even = is_even(counts[1:] / counts.sum())
        with one_blas_thread():
            for _ in range(_DRAWS):
                rows = self._drawn(rng.multinomial(counts.astype(int), self.chances))
                try:
                    alone = _margins([_effect(rows, _ARMS, _RESIDUAL)])
                    factors.append(_margins(_adjusted(rows, even)) / alone)
                except ProxsurrError:  # Hardly a row had the covariate, or any residual.
                    factors.append(np.ones(2))
        return np.exp(np.mean(np.log(factors), axis=0))

    def _drawn(self, copies: Floats) -> Rows:
        """Give the rows of an experiment with so many `copies` (2, cells) in each arm."""
        arm, cell = np.nonzero(copies)
        (covariate, residual), counts = self.values[:, cell], copies[arm, cell].astype(float)
        product = arm * (covariate - np.average(covariate, weights=counts))
        values = np.array(
            [np.ones(len(arm)), arm, covariate, product, covariate + residual, residual]
        )
        return Matrix("the plan", _NAMES, len(_NAMES), values, counts, counts=counts).rows


def _adjusted(rows: Rows, even: bool) -> list[Estimate]:
    """Give the estimates that the default interval covers, as `interacted_regression` would."""
    first = _effect(rows, _ADDITIVE, _INDEX)
    vary = association(rows, rows.centred(_COVARIATE), rows.centred(_TREATED), VARY_BELOW)
    if even and not vary:
        return [first]
    second = _effect(rows, _INTERACTED, _INDEX)
    apart = abs(second.values - first.values) > GAP_OVER_ERRORS * first.errors
    return [first, second] if (vary or apart) and is_short_enough(second, first) else [first]


def _effect(rows: Rows, terms: Floats, outcome: Floats) -> Estimate:
    """Regress an outcome (K, 1) on some terms (K, k), of which the second is the treatment."""
    solver = LinearIV(rows, terms)
    if solver.fits_exactly(outcome).all():
        raise ProxsurrError("The draw has no noise.")
    stage = solver.stage(outcome, np.eye(2, terms.shape[1]), of_arms=True)
    return Variance("robust").estimate(stage).take(slice(1, 2))


def _margins(estimates: list[Estimate]) -> Floats:
    """Give how far the interval reaches below the first estimate, and above it."""
    table = Inference.covering(estimates).table()
    margins = np.abs(np.r_[table["ci_lower"], table["ci_upper"]] - table["estimate"])
    if np.isinf(margins).any():
        raise ProxsurrError("The draw has no finite interval.")
    return margins


def _cell_sums(standardised: Floats, block: Block) -> Floats:
    """Give each cell's weight, and its weighted sums of both values."""
    weights, z = block.values[CONSTANT] ** 2, standardised @ block.values / block.values[CONSTANT]
    cells = np.ravel_multi_index(tuple(_BINS.places(z)), (_BINS.size, _BINS.size))
    return np.array([np.bincount(cells, own, _BINS.size**2) for own in (weights, *(z * weights))])
