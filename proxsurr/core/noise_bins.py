"""A residual's size in bins of the fitted mean, and the regression that finds its trend."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.rows import Rows

BINS = AsinhBins(width=0.1, per_side=200)
TINY = np.finfo(float).tiny

Standardised = Callable[[Block], Floats]


class NoiseBins(NamedTuple):
    """The rows and weight of each filled bin of asinh(z), and means of z and of e's powers.

    Those are |e|, e^2, e |e| and w e^4.
    """

    counts: Floats
    weights: Floats
    z: Floats
    sizes: Floats
    squares: Floats
    signed: Floats
    fourths: Floats

    @property
    def kurtosis(self) -> float:
        """That of z, around zero."""
        second, fourth = np.average([self.z**2, self.z**4], axis=1, weights=self.weights)
        return float(fourth / second**2)


class Scale(NamedTuple):
    """Standardises a fitted mean, given as a combination (K,), to z."""

    fitted: Floats
    centre: float
    spread: float

    def standardised(self, block: Block) -> Floats:
        """Give each row's z."""
        return (self.fitted @ block.values / block.values[CONSTANT] - self.centre) / self.spread


def binned(rows: Rows, scale: Standardised, residual: Floats, trust: float = 0) -> NoiseBins:
    """Pass over the rows for the bins of a residual (K,). `trust` is that of `QuietWeights`."""
    return binned_each(rows, [scale], residual, trust)[0]


def binned_each(
    rows: Rows, scales: Sequence[Standardised], residual: Floats, trust: float
) -> list[NoiseBins]:
    """Do so for several scales in one pass."""
    found, zero = [], np.zeros((len(scales), len(NoiseBins._fields), BINS.size))
    for sums in rows.total(partial(_bin_sums, scales, residual, trust), zero) if scales else []:
        counts, weights, *others = sums[:, sums[0] > 0]
        found.append(NoiseBins(counts, weights, *(others / weights)))
    return found


def _bin_sums(
    scales: Sequence[Standardised], residual: Floats, trust: float, block: Block
) -> Floats:
    weights = block.given_weights
    e = residual @ block.values
    if trust and block.weights is not None:
        weights, e = weights * block.weights**trust, e * block.weights ** (trust / 2)
    squares = np.square(e)
    powers = np.abs(e) * np.sqrt(weights), squares, e * np.abs(e), np.square(squares) / block.copies
    each = (scale(block) for scale in scales)
    return np.array([BINS.sums(z, [block.counts, weights, weights * z, *powers]) for z in each])


def gamma_regression(features: Floats, weights: Floats, squares: Floats) -> Floats:
    """Fit log E(squares) = b0 + features (n, k) @ b, by minimising mean(squares / v + log v).

    A slight ridge settles slopes that the bins leave open, as with a 0/1 term alone.
    """
    shares, terms = weights / weights.sum(), np.column_stack([np.ones(len(weights)), features])
    level = max(shares @ squares, TINY)
    ridge = 1e-6 * np.diag(np.arange(terms.shape[1]) > 0)
    relative = np.maximum(squares / level, 1e-12)

    def ratios(b: Floats) -> Floats:
        return shares * relative * np.exp(-terms @ b)

    def gradient(b: Floats) -> Floats:
        return (shares - ratios(b)) @ terms + ridge @ b

    def hessian(b: Floats) -> Floats:
        return (terms.T * ratios(b)) @ terms + ridge

    found = scipy.optimize.minimize(
        lambda b: ratios(b).sum() + shares @ terms @ b + b @ ridge @ b / 2,
        np.zeros(terms.shape[1]),
        jac=gradient,
        hess=hessian,
        method="trust-exact",
        options={"gtol": 1e-8},
    ).x
    found -= np.linalg.solve(hessian(found), gradient(found))  # The search stops short of rounding.
    return found + np.log(level) * np.eye(terms.shape[1])[0]
