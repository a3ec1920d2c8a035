"""The part of a fit along which lopsided noise grows, where that is not the whole fit."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.noise_models import HEAVY_KURTOSIS
from proxsurr.core.plan import Plan
from proxsurr.core.regression import across_levels
from proxsurr.core.rows import Rows
from proxsurr.core.survey import Survey
from proxsurr.core.tails import Skew

_PLAIN_F = 5
_ALIKE = 0.9  # A squared correlation.


def with_noise_scale(rows: Rows, plan: Plan, found: Survey) -> tuple[Plan, Survey]:
    """Pass over the rows for the fit g of the residuals' shorter side on the slopes' terms.

    If a few purchases add to a subscription, the rows without one have minus the purchases' fit
    as their residual. So g is the part of the fit that events make up. Unless its F statistic is
    plain, g is the fit without any levels' values. For the laws of the noise, g takes the place
    of the fitted mean if it has a long tail, and the two are not alike.
    """
    sides, terms = np.copysign(1, found.tails[1]), plan.within_levels(rows)
    statistic = partial(_shorter_sums, plan.residuals * sides[:, None], terms.T)
    sums = rows.total(statistic, np.zeros((2 + terms.shape[1], len(sides))))
    (squares, total), slopes = sums[:2], sums[2:]
    explained = ratio(np.sum(slopes**2, axis=0), squares - total**2 / rows.total_weight, 0)
    plain = explained * rows.nobs > _PLAIN_F * (1 + plan.slopes)
    slopes = np.where(plain, slopes * sides, terms.T @ rows.cross_product @ plan.fitted.T)
    scales = rows.centred(across_levels(rows, terms @ slopes)).T
    fitted, spread = plan.fitted.copy(), found.spread.copy()
    for which in range(len(fitted)):
        both = np.array([fitted[which], scales[which]])
        (of_fit, shared), (_, second) = both @ rows.cross_product @ both.T
        if shared**2 >= _ALIKE * of_fit * second:
            continue
        if (kurtosis := Skew.of(rows, scales[which, :, None]).kurtosis) > HEAVY_KURTOSIS:
            fitted[which] = scales[which]
            spread[:, which] = second, kurtosis * second**2 / rows.total_weight
    return plan._replace(fitted=fitted), found._replace(spread=spread)


def _shorter_sums(residuals: Floats, terms: Floats, block: Block) -> Floats:
    """Give the sums (2 + m, r) of u^2, u and u times each term, for u = max(-e, 0)."""
    shorter = np.maximum(-residuals @ block.values, 0).T
    columns = np.vstack([block.values[CONSTANT], terms @ block.values])
    return np.vstack([np.sum(shorter**2, axis=0), columns @ shorter])
