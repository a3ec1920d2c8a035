"""Models of the noise as a function of the fitted mean, for where a few rows carry the variance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.plan import Plan
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows
from proxsurr.core.working import Modelled

HEAVY_KURTOSIS = 8  # Of the fitted mean. Below it, no few rows have much of the leverage.
_ROWS_PER_KURTOSIS = 2000  # With more, the sample has enough of its tail to speak for it.
_FEWEST_IN_TAIL = 10
# Noise that grows more slowly needs no model, and none is trusted to grow faster.
_LEAST_POWER, _MOST_POWER = 0.5, 3.0
_BINS = AsinhBins(width=0.1, per_side=200)
_FEW_CARRYING, _MOST_RAISED = 8, 0.6  # Simulations of sparse revenue set these.
_FEW_IN_TAIL, _FULL_ASYMMETRY = 8, 5
_QUIETEST = 0.7
_REWEIGHTINGS = 4
_LEAST_DISPERSION, _CLEAR_EVIDENCE = 0.1, 10
_TINY = np.finfo(float).tiny


_Standardised = Callable[[Block], Floats]


class _Bins(NamedTuple):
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


class _Law(NamedTuple):
    """The variance `level` times a `power` of the distance of z from an `origin`.

    `skew` runs from -1 to 1, as a few negative or positive residuals carry that variance.
    """

    level: float
    power: float
    origin: float
    skew: float

    def at(self, z: Floats) -> Floats:
        return self.level * np.abs(z - self.origin) ** self.power


class _Scale(NamedTuple):
    """Standardises a fitted mean, given as a combination (K,), to z."""

    fitted: Floats
    centre: float
    spread: float

    def standardised(self, block: Block) -> Floats:
        return (self.fitted @ block.values / block.values[CONSTANT] - self.centre) / self.spread


def _relative_mean(unit: float, block: Block) -> Floats:
    """Give the mean of a log link's working rows, which is their weight, in some `unit`."""
    weights = block.copies if block.weights is None else block.copies * block.weights
    return block.values[CONSTANT] ** 2 / weights / unit


def modelled_variances(
    rows: Rows, plan: Plan, second: Floats, fourth: Floats, trust: Floats, asymmetry: Floats
) -> Modelled | None:
    """Give sum(v a a'), (r, d, d), for loadings a, where the fitted mean has a long tail.

    `second` and `fourth` (r,) are the fitted means' central moments. Beyond one SD from the
    centre, v is the larger of two `_Law`s, from gamma regressions of the squared residuals.
    Nearer rows keep their own. A residual that needs no model gets zeros, and if none does, None.
    `trust` (r,) is that of `QuietWeights`, and weights the regression by w^(1 + trust).
    The `sides` are sum(v a |z|) / sqrt(sum(v z^2)), times the largest of the laws' skews.
    """
    size, loadings = len(plan.directions), plan.directions @ plan.terms
    long = (fourth > HEAVY_KURTOSIS * second**2) & (
        rows.nobs * second**2 < _ROWS_PER_KURTOSIS * fourth
    )
    if rows.log_link_mean is not None and len(long):
        # The outcome's noise is then judged against a count's, over all but the smallest means.
        long = np.arange(len(long)) == 0
    variances, sides = np.zeros((len(long), size, size)), np.zeros((len(long), size))
    for which in np.flatnonzero(long):
        residual = plan.residuals[which]
        linear = _Scale(plan.fitted[which], 0.0, second[which] ** 0.5)
        scale: _Standardised = linear.standardised
        if rows.log_link_mean is not None:
            scale = partial(_relative_mean, rows.log_link_mean / 4)
        bins = _binned(rows, scale, residual, trust[which])
        laws = _law_of_tail(bins, asymmetry[which])
        laws += _law_of_all_rows(bins) if rows.log_link_mean is None else []
        if laws:
            statistic = partial(_modelled, scale, laws, residual, loadings)
            sums = rows.total(statistic, np.zeros((size + 1, size + 1)))
            skew = max((law.skew for law in laws), key=abs)
            variances[which] = sums[:-1, :-1]
            sides[which] = skew * sums[-1, :-1] / np.sqrt(sums[-1, -1] + _TINY)
    return Modelled(variances, sides) if variances.any() else None


def _law_of_tail(bins: _Bins, asymmetry: float) -> list[_Law]:
    """Fit a power of |z| to the rows beyond one SD, if they are enough and it is steep enough.

    If a few rows carry the squares, as buyers do, the furthest bins mostly have none of those, and
    the power is too low. It is then moved towards that of the residuals' shorter side, which all
    the other rows show, and the level is raised.
    """
    tail = _Bins._make(own[np.abs(bins.z) > 1] for own in bins)
    if tail.counts.sum() < _FEWEST_IN_TAIL or len(tail.z) < 2:  # One bin has no slope.
        return []
    weights, squares, distances = tail.weights, tail.squares, np.abs(tail.z)
    longer = np.sign(weights @ (tail.signed / distances**2))
    power, of_shorter = (
        _gamma_regression(np.log(distances)[:, None], weights, own)[1]
        for own in (squares, squares - longer * tail.signed)
    )
    higher = min(max(power, min(of_shorter, 2)), _MOST_POWER)
    doubt = 1 / (1 + (_carrying(tail, distances**higher) / _FEW_CARRYING) ** 2)
    power = min(power + doubt * max(higher - power, 0), _MOST_POWER)
    level = np.average(squares / distances**power, weights=weights) * (1 + _MOST_RAISED * doubt)
    skew = doubt * np.clip(asymmetry / _FULL_ASYMMETRY, -1, 1)
    return [_Law(float(level), power, 0, float(skew))] if power > _LEAST_POWER else []


def _law_of_all_rows(bins: _Bins) -> list[_Law]:
    """Fit a power of the distance from the short end of z, if the tail may lack its losses.

    Where a few accounts of any size are lost, the few largest often have no such loss. The law
    counts in full if it expects hardly any row of the tail to carry the squares.
    """
    weights, side = bins.weights, np.sign(bins.weights @ bins.z**3) or 1
    origin = side * (np.min(side * bins.z) - _BINS.width)
    distances = np.abs(bins.z - origin)
    power = min(_gamma_regression(np.log(distances)[:, None], weights, bins.squares)[1], 2)
    scales = distances**power
    in_tail = _carrying(bins, scales) * (weights @ (side * bins.z > 1)) / weights.sum()
    level, signed = np.average([bins.squares, bins.signed] / scales, axis=1, weights=weights)
    # For gains, the tail's own law already takes its power from the many rows without one.
    if power <= 1 or in_tail >= 2 * _FEW_IN_TAIL or side * signed >= 0:
        return []
    doubt = 1 / (1 + (in_tail / _FEW_IN_TAIL) ** 4)
    return [_Law(doubt * level, power, origin, doubt * (signed / level) ** 3)]


def _carrying(bins: _Bins, scales: Floats) -> float:
    """Count the rows that carry the squares over their `scales`, as Kish's effective size."""
    weights = bins.weights
    return (weights @ (bins.squares / scales)) ** 2 / (weights @ (bins.fourths / scales**2) + _TINY)


def reweighted(rows: Rows, terms: Floats, outcome: Floats) -> Rows:
    """Weight rows by one over the variance of an outcome (K, 1) around its regression on `terms`.

    With u = asinh(z), the log of the deviation is linear in u and log cosh u: flat near the rows
    with the least noise, and a power of the fitted mean in either tail. The regression, the
    centre and scale of z, and the model are fitted in turn. The combinations are of the rows
    `within` any absorbed levels, whose values stay out of z: a small level's follows its noise.
    """
    weighted, within, width = rows, rows.within, len(rows.names)
    for _ in range(_REWEIGHTINGS):
        fitted = terms @ LinearIV(weighted.within, terms).coefficients(outcome)[:, 0]
        deviations = (weighted.factor @ fitted[:width])[1:] / np.sqrt(weighted.total_weight)
        centre, spread = weighted.means @ fitted[:width], np.linalg.norm(deviations)
        scale = _Scale(within.raw(fitted), float(centre), float(spread))
        bins = _binned(within, scale.standardised, outcome[:, 0] - fitted)
        model = _log_deviation(bins)
        scale = scale._replace(fitted=fitted[:width])
        weighted = rows.mapped(partial(_over_deviation, scale, model))
    return weighted


def _log_deviation(bins: _Bins) -> Floats:
    """Give b, with mean zero for b0 + `_shape`(z) @ b[1:], the log of the noise's relative size.

    It is fitted to |e|, since a fit to e^2 follows the few largest rows and weights them down. But
    for rare events |e| falls twice as fast as their deviation, so the slopes shrink by the square
    of any ratio by which that fit is the flatter. They also shrink unless their quasi-likelihood
    ratio is clear.
    """
    features, shares = _shape(bins.z), bins.weights / bins.weights.sum()
    of_sizes, of_squares = (
        _gamma_regression(features, bins.weights, own) for own in (bins.sizes, bins.squares)
    )
    logs = of_sizes[0] + features @ of_sizes[1:]
    dispersion = max(shares @ (bins.squares * np.exp(-2 * logs)) - 1, _LEAST_DISPERSION)
    units = bins.weights.sum() ** 2 / np.sum(bins.weights**2 / bins.counts)
    evidence = 2 * units * (np.log(shares @ bins.sizes + _TINY) - shares @ logs) / dispersion
    centres = shares @ features
    ours, theirs = shares @ ((features - centres) @ np.c_[of_sizes, of_squares / 2][1:]) ** 2
    slopes = of_sizes[1:] * min(theirs / (ours + _TINY), 1)
    slopes *= evidence**2 / (evidence**2 + _CLEAR_EVIDENCE**2)
    return np.r_[-centres @ slopes, slopes]


def _shape(z: Floats) -> Floats:
    return np.column_stack([np.arcsinh(z), np.log1p(z**2) / 2])


def _over_deviation(scale: _Scale, model: Floats, block: Block) -> Floats:
    # Rows that look far quieter than most may only lack their events, so their weight is bounded.
    deviations = np.exp(model[0] + _shape(scale.standardised(block)) @ model[1:])
    return block.values / np.hypot(deviations, _QUIETEST)


def _modelled(
    scale: _Standardised, laws: list[_Law], residual: Floats, loadings: Floats, block: Block
) -> Floats:
    values, weights = block.values, 1.0 if block.weights is None else block.weights
    distance = np.abs(z := scale(block))
    rotated = np.vstack([loadings @ values, distance * values[CONSTANT]])
    model = weights * np.max([law.at(z) for law in laws], axis=0)
    variances = np.where(distance > 1, model, (residual @ values) ** 2 / block.copies)
    return (rotated * variances) @ rotated.T


def _binned(rows: Rows, scale: _Standardised, residual: Floats, trust: float = 0) -> _Bins:
    zero = np.zeros((len(_Bins._fields), _BINS.size))
    sums = rows.total(partial(_bin_sums, scale, residual, trust), zero)
    counts, weights, *others = sums[:, sums[0] > 0]
    return _Bins(counts, weights, *(others / weights))


def _bin_sums(scale: _Standardised, residual: Floats, trust: float, block: Block) -> Floats:
    z = scale(block)
    weights = block.copies if block.weights is None else block.copies * block.weights
    e = residual @ block.values
    if trust and block.weights is not None:
        weights, e = weights * block.weights**trust, e * block.weights ** (trust / 2)
    squares = np.square(e)
    powers = np.abs(e) * np.sqrt(weights), squares, e * np.abs(e), np.square(squares) / block.copies
    return _BINS.sums(z, [block.counts, weights, weights * z, *powers])


def _gamma_regression(features: Floats, weights: Floats, squares: Floats) -> Floats:
    """Fit log E(squares) = b0 + features (n, k) @ b, by minimising mean(squares / v + log v).

    A slight ridge settles slopes that the bins leave open, as with a 0/1 term alone.
    """
    shares, terms = weights / weights.sum(), np.column_stack([np.ones(len(weights)), features])
    level = max(shares @ squares, _TINY)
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
