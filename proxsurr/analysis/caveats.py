"""What a reader of a linear fit's effects should know beside them."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.association import MOVED_BELOW, levels_differ
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN
from proxsurr.estimators.chances import share_without_an_arm
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.index_values import index_combination


class Caveats(NamedTuple):
    """The absorbed columns whose levels are `uneven` between the arms, and the index's range.

    That is the rows in which a linear index is `outside` the range of a bounded outcome. If the
    intervals cover a `second` estimate, the share `lacking` of its rows are in strata without
    one of the arms.
    """

    uneven: list[str]
    outside: int
    second: Estimate | None = None
    lacking: float = 0.0

    @classmethod
    def of(cls, fit: IndexEffects) -> "Caveats":
        """Find them, in up to three passes over the experiment."""
        found = cls(_uneven_strata(fit.regression), _rows_outside(fit))
        if fit.interacted is None:
            return found
        second = fit.variance.estimate(fit.interacted.effects(fit.each_measured[-1].own))
        return found._replace(second=second, lacking=share_without_an_arm(fit.regression))


def _uneven_strata(regression: EffectRegression) -> list[str]:
    rows = regression.rows
    arms = rows.centred(rows.raw(regression.design.combination("arms")))
    return [
        category.name
        for number, category in enumerate(rows.categories)
        if category.absorbed and levels_differ(rows, number, arms, MOVED_BELOW)
    ]


def _rows_outside(fit: IndexEffects) -> int:
    bridge = fit.bridge
    if bridge.family != GAUSSIAN or bridge.absorbed or np.isinf(bridge.outcome_range[0]):
        return 0
    low, high = np.array(bridge.outcome_range)[:, None]
    index = index_combination(fit.given, bridge.coefficients.values)
    return int(fit.given.rows.count_outside(index, low, high)[0, 0])
