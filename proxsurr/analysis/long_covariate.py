"""How much longer a long-tailed covariate makes the default interval of a planned experiment.

Its far rows have leverage, and the floor for noise that grows with it applies. A rehearsal on the
residuals sees neither, so a few draws are fitted in full, with the covariate and without.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.matrix import Matrix
from proxsurr.core.noise_models import HEAVY_KURTOSIS
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError

_BINS = AsinhBins(width=0.25, per_side=25)
_DRAWS = 100
_NAMES = ["constant", "treated", "covariate", "residual"]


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
        with one_blas_thread():
            for _ in range(_DRAWS):
                rows = self._drawn(rng.multinomial(counts.astype(int), self.chances))
                try:
                    factors.append(_margins(rows, 3) / _margins(rows, 2))
                except ProxsurrError:  # No row had the covariate, or any residual.
                    factors.append(np.ones(2))
        return np.exp(np.mean(np.log(factors), axis=0))

    def _drawn(self, copies: Floats) -> Rows:
        """Give the rows of an experiment with so many `copies` (2, cells) in each arm."""
        arm, cell = np.nonzero(copies)
        values, counts = (
            np.vstack([np.ones(len(arm)), arm, self.values[:, cell]]),
            copies[arm, cell],
        )
        return Matrix(
            "the plan", _NAMES, len(_NAMES), values, 1.0 * counts, counts=1.0 * counts
        ).rows


def _margins(rows: Rows, terms: int) -> Floats:
    """Regress on the first few terms, and give the standard error that each side's test uses."""
    columns = np.eye(len(_NAMES))
    solver, outcome = LinearIV(rows, columns[:, :terms]), columns[:, -1:]
    if terms > 2:
        outcome = outcome + columns[:, 2:3]
    if solver.fits_exactly(outcome).all():
        raise ProxsurrError("The draw has no noise.")
    found = Variance("robust").estimate(solver.stage(outcome, np.eye(2, terms), of_arms=True))
    skews = np.zeros(2) if found.skews is None else found.skews[1]
    return np.sqrt(found.errors[1] ** 2 + skews)


def _cell_sums(standardised: Floats, block: Block) -> Floats:
    """Give each cell's weight, and its weighted sums of both values."""
    weights, z = block.values[CONSTANT] ** 2, standardised @ block.values / block.values[CONSTANT]
    cells = np.ravel_multi_index(tuple(_BINS.places(z)), (_BINS.size, _BINS.size))
    return np.array([np.bincount(cells, own, _BINS.size**2) for own in (weights, *(z * weights))])
