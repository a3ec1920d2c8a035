"""A regression's scores, ready to be evaluated on blocks."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from proxsurr.core.absorbed import Absorbed
from proxsurr.core.arrays import Floats, Mask, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.jackknife import spanning
from proxsurr.core.stage import Scores

_MANY_LEVELS = 2000  # More than a design can have dummies, whose numbers absorbing must give.


class Strata(NamedTuple):
    """A category that a regression has as 0/1 dummies, with so many `levels`.

    In each row, the combination `inverses` (K,) is one over the total weight of that row's level.
    """

    levels: int
    inverses: Floats

    @classmethod
    def among(cls, scores: Scores) -> Strata | None:
        """Find the rows' strata, if they are coded 0/1 and are among a regression's terms."""
        rows, columns = scores.rows, scores.rows.strata
        if not len(columns):
            return None
        weights = rows.cross_product[CONSTANT, columns]
        squares = rows.cross_product[columns, columns]
        explained = (rows.factor @ scores.instruments).T @ rows.factor[:, columns]
        if not np.allclose([weights, np.sum(explained**2, axis=0)], squares, rtol=1e-6, atol=0):
            return None
        weights = np.append(rows.total_weight - weights.sum(), weights)
        filled = weights > 1e-12 * rows.total_weight
        first, *others = ratio(np.ones(len(weights)), weights * filled, 0)
        inverses = np.zeros(len(rows.names))
        inverses[CONSTANT], inverses[columns] = first, np.array(others) - first
        return cls(int(filled.sum()), inverses)


class Plan(NamedTuple):
    """A regression's combinations, transposed. `fitted` is centred.

    So are the `outcomes`, which only the scores of arms' means over independent rows have.

    The loadings are the `directions` (d, m) of the `terms` (m, K). Each of `masks` picks the
    directions for one bound on the degrees of freedom, and each of `bases` spans them.
    With very many absorbed levels, all scores are `divided` by one minus their leverage.
    `strata` is given if the terms hold the rows' widest dummies.
    """

    terms: Floats
    residuals: Floats
    fitted: Floats
    outcomes: Floats
    directions: Floats
    absorbed: Absorbed | None
    held_out: bool
    of_arms: bool
    masks: list[Mask]
    bases: list[Floats]
    divided: bool
    strata: Strata | None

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
        of_rows = (scores.of_arms or scores.held_out) and rows.independent
        outcomes = scores.residuals + fitted if of_rows and fitted.size else fitted[:, :0]
        return cls(
            scores.instruments.T.copy(),
            scores.residuals.T.copy(),
            fitted.T.copy(),
            outcomes.T.copy(),
            directions,
            rows.absorbed if scores.absorbs else None,
            scores.held_out,
            scores.of_arms,
            masks,
            [spanning(directions[among])[0] for among in masks],
            scores.absorbs and rows.absorbed_count > _MANY_LEVELS and not rows.weighted,
            Strata.among(scores),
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

    @property
    def left(self) -> float:
        """The share of the errors' variance that any absorbed levels leave in the residuals."""
        return 1.0 if self.absorbed is None else self.absorbed.left

    @property
    def slopes(self) -> int:
        """The number of terms beyond a constant, or beyond any strata."""
        return len(self.terms) - (self.strata.levels if self.strata else self.absorbed is None)

    def within_strata(self, block: Block, of_terms: Floats) -> Floats:
        """Take the leverage of each row's dummy out of that of its terms, as absorbing would."""
        if self.strata is None:
            return of_terms
        return of_terms - self.strata.inverses @ block.values * block.values[CONSTANT]

    def leverage(self, block: Block, of_terms: Floats) -> Floats:
        """Add the leverage of each row's absorbed level to that of its terms."""
        if self.absorbed is None:
            return of_terms
        return of_terms + self.absorbed.dummies(block)[1] ** 2
