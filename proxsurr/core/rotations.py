"""Sum scores on a regression's terms, and turn the totals to the directions that were asked for.

That saves turning each row. It also lets an exactly identified bridge do without sums of its own,
since its residual is a combination of its reduced form's.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.meat import Sums
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows

_SAME = 1e-22  # Of the residual's sum of squares.


class Rotation(NamedTuple):
    """Some `plans` have the sums of the set numbered `source`, times any `mix` of its residuals."""

    plans: Sequence[Plan]
    source: int
    mix: Floats | None = None

    def of(self, sums: Sums) -> Sums:
        """Give the set's own sums."""
        if not any(plan.on_terms for plan in self.plans):
            return sums
        matrix, by_cluster = sums
        if by_cluster is not None:
            turned = self._turned(by_cluster.to_numpy())
            by_cluster = pd.DataFrame(turned, by_cluster.index, copy=False)
        return self._turned(self._turned(matrix).T), by_cluster

    def _turned(self, scores: Floats) -> Floats:
        """Take scores (n, the source's size) to (n, the set's size)."""
        parts, start = [], 0
        for plan in self.plans:
            count = len(plan.residuals) if self.mix is None else self.mix.shape[1]
            own, start = scores[:, start : start + count * plan.summed], start + count * plan.summed
            if self.mix is not None:
                own = self.mix @ own.reshape(len(scores), count, plan.summed)
            own = own.reshape(-1, plan.summed) @ plan.directions.T if plan.on_terms else own
            parts.append(own.reshape(len(scores), len(plan.residuals) * len(plan.directions)))
        return np.hstack(parts)


def rotations(rows: Rows, sets: Sequence[Sequence[Plan]]) -> list[Rotation]:
    """Plan the sums of some sets with the same terms. A bridge comes just before its source."""
    found = [Rotation(plans, number) for number, plans in enumerate(sets)]
    for number, (plans, following) in enumerate(pairwise(sets)):
        if len(plans) == len(following) == 1:
            mix = _mix(rows, plans[0], following[0])
            found[number] = found[number] if mix is None else Rotation(plans, number + 1, mix)
    return found


def _mix(rows: Rows, plan: Plan, source: Plan) -> Floats | None:
    """Give C (1, r), if C @ the source's residuals is the plan's."""
    ours, theirs, product = plan.residuals, source.residuals, rows.cross_product
    if not (plan.on_terms and source.on_terms and len(ours) == 1 < len(theirs)):
        return None
    if not rows.well_conditioned:  # Too much could cancel.
        return None
    among = theirs @ product @ theirs.T
    mix = np.linalg.lstsq(among, theirs @ product @ ours.T, rcond=None)[0].T
    left, size = ((own @ product @ own.T).item() for own in (ours - mix @ theirs, ours))
    return mix if abs(left) <= _SAME * size else None
