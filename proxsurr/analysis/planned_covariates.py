"""What adjusting for covariates costs a planned experiment, beside the noise that it takes out.

Each term adds some variance and takes a degree of freedom. In a small experiment, or with a long
tail, the interval also often covers a second regression, or has the floor for noise that grows. A
rehearsal on the residuals sees none of that, so a few draws are fitted with the covariates and
without.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.benchmark import benchmark_effects
from proxsurr.core.arrays import Floats
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.noise_laws import HEAVY_KURTOSIS
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.rows import Rows
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.formula.pilot import drawn_design

_BINS = AsinhBins(width=0.25, per_side=25)
_DRAWS, _DRAWS_IF_FEW = 100, 250  # Small fits are quick, and their intervals vary more.
_SMALL_ARM = 200
_MOST_DRAWN_TERMS, _MOST_DRAWN_ROWS = 12, 4000  # Beside a small arm, more would only cost time.
_ENDLESS = 1e3  # The factor for an interval that has no end, or that a fit cannot give.


class PlannedCovariates(NamedTuple):
    """Some number of `terms`, and a pilot's rows in cells by the two parts of their index.

    One part is the terms' fit of the index, and the other is the residual. `values` (2, cells) has
    each cell's mean of both, in their standard deviations. `chances` (cells,) has its share of the
    pilot, and `slope` is the fit's standard deviation over the residual's. Some of the terms may be
    the `dummies` of strata.
    """

    terms: int
    dummies: int
    values: Floats
    chances: Floats
    slope: float

    @classmethod
    def of(cls, rows: Rows, terms: int, fitted: Floats, left: Floats) -> PlannedCovariates:
        """Pass over a pilot for the two combinations (K, 1)."""
        both = np.hstack([fitted, left])
        spreads = np.linalg.norm(rows.factor @ both, axis=0) / np.sqrt(rows.total_weight)
        spreads = np.maximum(spreads, 1e-6 * spreads[1])
        sums = rows.total(partial(_cell_sums, (both / spreads).T), np.zeros((3, _BINS.size**2)))
        weights, *totals = sums[:, sums[0] > 0]
        slope = spreads[0] / spreads[1]
        return cls(
            terms, len(rows.strata), np.array(totals) / weights, weights / weights.sum(), slope
        )

    @property
    def fewest_rows(self) -> int:
        """The rows with which an effect beside these terms has a finite variance."""
        return self.terms + 4

    def inflation(self, rows: float) -> float:
        """Give sqrt((n - 3) / (n - 3 - k)), by which k normal terms raise the standard error."""
        if rows < self.fewest_rows:
            return _ENDLESS
        return float(np.sqrt(1 + self.terms / (rows - 3 - self.terms)))

    def lengthen(self, counts: Floats, widened: bool) -> bool:
        """Say whether they lengthen the interval of such arms by more than the `inflation`.

        A long tail does only where the residuals' own tails have `widened` it.
        """
        long_tailed = self.chances @ self.values[0] ** 4 > HEAVY_KURTOSIS
        return bool((long_tailed and widened) or counts.min() < _SMALL_ARM)

    def lengthening(self, counts: Floats) -> Floats:
        """Give those factors (2, draws), below the estimate and above it.

        The draws are in the order of their estimates, with which the factors vary.
        """
        draws, terms = _DRAWS, 1
        if counts.min() < _SMALL_ARM:
            draws, terms = _DRAWS_IF_FEW, min(self.terms, _MOST_DRAWN_TERMS)
            counts = np.minimum(counts, _MOST_DRAWN_ROWS)
        planned, rng = self._replace(terms=terms), np.random.default_rng(0)
        estimates, factors = [], []
        with one_blas_thread():
            for _ in range(draws):
                drawn, covariates = planned.drawn(rng, counts)
                with suppress(ProxsurrError):  # A fit refuses a draw that has no noise.
                    estimate, alone = _fitted(drawn, "residual", [])
                    _, adjusted = _fitted(drawn, "index", covariates)
                    if np.isfinite(alone).all():
                        estimates.append(estimate)
                        factors.append(np.minimum(adjusted / alone, _ENDLESS))
        if not factors:
            return np.full((2, 1), _ENDLESS)
        return np.array(factors)[np.argsort(estimates)].T / planned.inflation(counts.sum())

    def drawn(self, rng: np.random.Generator, counts: Floats) -> tuple[pd.DataFrame, list[str]]:
        """Draw an experiment, and name its covariates.

        The fit is one of them. The others are idle: random strata if the pilot has any, and then
        normal noise.
        """
        copies = rng.multinomial(counts.astype(int), self.chances)
        arm, cell = np.nonzero(copies)
        copies = copies[arm, cell]
        if idle := self.terms - 1:  # Each row then needs its own noise.
            arm, cell, copies = arm.repeat(copies), cell.repeat(copies), np.ones(copies.sum())
        fit, residual = self.values[:, cell]
        dummies = min(self.dummies, idle)
        others: dict[str, Any] = {
            f"idle {n}": rng.standard_normal(len(arm)) for n in range(idle - dummies)
        }
        if dummies:
            others["stratum"] = pd.Categorical(rng.integers(1 + dummies, size=len(arm)))
        parts = {"fit": fit, "residual": residual, "index": self.slope * fit + residual}
        return pd.DataFrame({"treated": arm, "copies": copies, **parts, **others}), ["fit", *others]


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
