"""The tails that small absorbed levels, or small strata, take out of a regression's rows."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, ratio, squared_norms
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.plan import Plan
from proxsurr.core.regression import noise_of_levels, residuals
from proxsurr.core.rows import Rows
from proxsurr.core.survey import Survey
from proxsurr.core.tails import power_sums


def with_noise_of_levels(rows: Rows, plan: Plan, found: Survey) -> tuple[Plan, Survey]:
    """Put the `noise_of_levels` back in a plan's residuals, and pass again for their tails.

    In a level of k rows, an event B leaves the residuals (1 - 1/k) B and k - 1 times -B / k. Their
    asymmetry is only k - 2. The terms lose their skew in the same way, so the leverage is taken
    from restored terms too. The sums keep the scale of those that were `found`.
    """
    errors, terms = plan.residuals.T, plan.terms.T
    if plan.strata:
        terms = residuals(rows, rows.combination(np.r_[CONSTANT, rows.strata]), terms)
    errors = errors + noise_of_levels(rows, errors)
    terms = terms + noise_of_levels(rows, terms, together=True)
    zero = np.zeros((len(plan.residuals), 4 + 3 * len(plan.terms)))
    sums = rows.total(partial(_block_sums, errors.T, terms.T, plan.terms), zero)
    powers, leverage, along = np.hsplit(sums, [3, 4])
    powers, (leaning, tilt, reach) = powers.T, np.hsplit(along * plan.slopes / leverage, 3)
    scale = ratio(found.tails[0], powers[0], 0)
    return plan._replace(residuals=errors.T), found._replace(
        tails=powers * [scale, scale, scale**2],
        leaning=leaning * scale[:, None],
        tilt=tilt * scale[:, None],
        reach=reach[0],
    )


def _block_sums(errors: Floats, restored: Floats, terms: Floats, block: Block) -> Floats:
    """Give each residual's `power_sums`, sum(h), and a survey's `leaning`, `tilt` and `reach`."""
    values, root = block.values, block.values[CONSTANT]
    e, leverage = errors @ values / root, squared_norms(restored @ values) / block.copies
    moves = (terms @ values * (leverage * root)).T
    along = [own @ moves for own in (e**2, e * np.abs(e), np.ones(e.shape))]
    total = np.full((len(e), 1), leverage @ block.copies)
    return np.hstack([power_sums(e, root**2).T, total, *along])
