"""A regression's scores, ready to be evaluated on blocks."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from proxsurr.core.absorbed import Absorbed
from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.jackknife import spanning
from proxsurr.core.stage import Scores

_MANY_LEVELS = 2000  # More than a design can have dummies, whose numbers absorbing must give.


class Plan(NamedTuple):
    """A regression's combinations, transposed. `fitted` is centred.

    The loadings are the `directions` (d, m) of the `terms` (m, K). Each of `masks` picks the
    directions for one bound on the degrees of freedom, and each of `bases` spans them.
    With very many absorbed levels, all scores are `divided` by one minus their leverage.
    """

    terms: Floats
    residuals: Floats
    fitted: Floats
    directions: Floats
    absorbed: Absorbed | None
    held_out: bool
    masks: list[Mask]
    bases: list[Floats]
    divided: bool

    @classmethod
    def of(cls, scores: Scores, directions: Floats) -> Plan:
        """Plan the pass for some scores along their directions."""
        rows, masks = scores.rows, [np.ones(len(directions), dtype=bool)]
        if len(rows.strata):
            loadings = rows.factor @ scores.instruments @ directions.T
            strata = rows.factor[:, np.r_[CONSTANT, rows.strata]]
            sizes = np.outer(np.linalg.norm(strata, axis=0), np.linalg.norm(directions, axis=1))
            slopes = (np.abs(strata.T @ loadings) <= 1e-7 * sizes).all(axis=0)
            masks += [slopes] if 0 < slopes.sum() < len(slopes) else []
        fitted = scores.residuals[:, :0] if scores.fitted is None else rows.centred(scores.fitted)
        return cls(
            scores.instruments.T.copy(),
            scores.residuals.T.copy(),
            fitted.T.copy(),
            directions,
            rows.absorbed if scores.absorbs else None,
            scores.held_out,
            masks,
            [spanning(directions[among])[0] for among in masks],
            scores.absorbs and rows.absorbed_count > _MANY_LEVELS and not rows.weighted,
        )

    @property
    def terms_key(self) -> Hashable:
        """What two plans share if only their residuals and directions differ."""
        return self.terms.tobytes(), self.absorbed is None, self.held_out

    @property
    def on_terms(self) -> bool:
        """Whether the scores are summed on the terms, which the directions are no fewer than."""
        return len(self.directions) >= len(self.terms) > 1

    @property
    def summed(self) -> int:
        """The number of scores that are summed for each residual."""
        return len(self.terms if self.on_terms else self.directions)

    @property
    def crossed(self) -> Absorbed | None:
        """What was absorbed, if deleting a unit can move a level's mean."""
        return None if self.absorbed is None or self.absorbed.nested else self.absorbed

    def leverage(self, block: Block, of_terms: Floats) -> Floats:
        """Add the leverage of each row's absorbed level to that of its terms."""
        if self.absorbed is None:
            return of_terms
        return of_terms + self.absorbed.dummies(block)[1] ** 2
