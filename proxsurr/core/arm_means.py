"""The meat and working model of a regression on the arms alone, which have a closed form.

With T (arms, arms) the contrasts of the arms' means, a row of an arm with n rows has the leverage
1 / n and the loadings T / n. So every sum over rows is T diag(some function of n) T'.
"""

import numpy as np

from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.leverage import ALL_EXACT
from proxsurr.core.meat import Meat, Source
from proxsurr.core.shape import Shape
from proxsurr.core.survey import EXACT_ROW
from proxsurr.core.tails import Tails
from proxsurr.core.working import Bound, Moments, WorkingModel


def against_control(arms: int) -> Floats:
    """Give T: the control's mean, and then each other arm's less that."""
    matrix = np.eye(arms)
    matrix[1:, 0] = -1
    return matrix


def each_mean(arms: int) -> Floats:
    """Give the inverse of T: each arm's mean, from the control's and the effects."""
    return np.abs(against_control(arms))


def arms_shape(counts: Floats, tails: Floats, two_valued: Mask) -> Shape:
    """Give the shape of r residuals, from each arm's `power_sums` (arms, 3, r)."""
    rows, of_means = counts.sum(), against_control(len(counts))
    leaning, tilt = (tails[:, :2].T / counts**2 @ of_means.T).swapaxes(0, 1)
    pooled = Tails.of(rows, tails.sum(axis=0), rows)
    events = pooled.event_size(tails[:, 0].sum(axis=0) / (rows - len(counts)), None)
    reach, leverage = of_means @ (1 / counts), (len(counts) - 1) / rows
    return Shape(pooled, None, leaning, tilt, reach, events, leverage, two_valued)


def arms_meat(
    label: str, counts: Floats, products: Floats, tails: Floats, two_valued: Mask
) -> Meat:
    """Give the meat of r outcomes' contrasts in turn, as a pass over the rows would.

    `products` (arms, r, r) has each arm's sum of e e' for the residuals e, and `tails`
    (arms, 3, r) their `power_sums`, or zeros if those are not known.
    """
    rows, of_means = counts.sum(), against_control(len(counts))
    pairs = of_means.T[:, :, None] * of_means.T[:, None]

    def summed(by_arm: Floats) -> Floats:
        return of_means * by_arm @ of_means.T

    def meat(divisors: Floats) -> Floats:
        blocks = np.einsum("ars,aij->risj", products, pairs / divisors[:, None, None] ** 2)
        return blocks.reshape(len(counts) * products.shape[1], -1)

    deleted = rows <= ALL_EXACT or counts.min() * EXACT_ROW <= 1
    left, true = counts - deleted, summed(1 / counts)
    quartic = summed(counts / left**3)
    expected = summed(1 / left) if deleted else true - quartic
    bound = Bound(np.ones(len(counts), dtype=bool), quartic, 1.0)
    moments = Moments(true, expected, of_means**4 @ left**-3.0, [bound])
    squares = np.einsum("arr->r", products)
    shape = arms_shape(counts, tails, two_valued)
    noise = squares / (rows - len(counts))
    working = WorkingModel(
        moments, None, true[:0], noise, shape, None, held_out=False, of_arms=True
    )
    source = Source(label, len(counts) * len(squares), int(rows), len(counts), None)
    jackknife = Meat(meat(left), [source._replace(working=working)])
    return Meat(meat(counts), [source], corrected=jackknife)
