"""How much longer a long-tailed covariate makes the default interval of a planned experiment.

Its far rows have leverage, the floor for noise that grows with it applies, and the interval often
covers a second regression too. A rehearsal on the residuals sees none of that, so a few draws are
fitted in full, with the covariate and without.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.benchmark import benchmark_effects
from proxsurr.core.arrays import Floats
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.noise_models import HEAVY_KURTOSIS
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.rows import Rows
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.formula.pilot import drawn_design

_BINS = AsinhBins(width=0.25, per_side=25)
_DRAWS = 100


class LongCovariate(NamedTuple):
    """A pilot's rows, grouped in cells by the two parts of their index.

    One part is the covariates' fit of the index, and the other is the residual. `values`
    (2, cells) has each cell's mean of both, in standard deviations of the residual. `chances`
    (cells,) has its share of the pilot.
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
        """Give the factors (2, draws) below the estimate and above it, for arms of some sizes.

        The draws are in the order of their estimates, with which the factors vary.
        """
        rng, estimates, factors = np.random.default_rng(0), [], []
        with one_blas_thread():
            for _ in range(_DRAWS):
                drawn = self._drawn(rng.multinomial(counts.astype(int), self.chances))
                with suppress(ProxsurrError):  # A fit refuses a draw that has no noise.
                    estimate, alone = _fitted(drawn, "residual", [])
                    _, adjusted = _fitted(drawn, "index", ["covariate"])
                    if np.isfinite([alone, adjusted]).all():
                        estimates.append(estimate)
                        factors.append(adjusted / alone)
        return np.array(factors)[np.argsort(estimates)].T if factors else np.ones((2, 1))

    def _drawn(self, copies: Floats) -> pd.DataFrame:
        """Give an experiment with so many `copies` (2, cells) of each cell in each arm."""
        arm, cell = np.nonzero(copies)
        covariate, residual = self.values[:, cell]
        parts = {"covariate": covariate, "residual": residual, "index": covariate + residual}
        return pd.DataFrame({"treated": arm, "copies": copies[arm, cell], **parts})


def _fitted(drawn: pd.DataFrame, outcome: str, covariates: list[str]) -> tuple[float, Floats]:
    """Give the estimate, and how far its default interval reaches below it and above it."""
    design = drawn_design(drawn, outcome, "treated", covariates, "copies")
    table = benchmark_effects(design, "ate", Variance("robust")).table()
    (estimate,) = table["estimate"]
    return estimate, np.abs(np.r_[table["ci_lower"], table["ci_upper"]] - estimate)


def _cell_sums(standardised: Floats, block: Block) -> Floats:
    """Give each cell's weight, and its weighted sums of both values."""
    weights, z = block.values[CONSTANT] ** 2, standardised @ block.values / block.values[CONSTANT]
    cells = np.ravel_multi_index(tuple(_BINS.places(z)), (_BINS.size, _BINS.size))
    return np.array([np.bincount(cells, own, _BINS.size**2) for own in (weights, *(z * weights))])
