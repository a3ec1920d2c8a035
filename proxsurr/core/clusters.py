"""Reduce a cluster's rows to a few that the leverage correction can treat one by one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions, order_of

BATCH_CELLS = 2**22
_EMPTY = 1e-14  # A leverage below this is rounding.


class UnitRows(NamedTuple):
    """Rows (n, columns) and each one's unit. The first `width` columns are orthonormal terms."""

    values: Floats
    units: Positions
    width: int

    @classmethod
    def joined(cls, parts: list[UnitRows]) -> UnitRows:
        """Put some rows one above the other."""
        values, units, widths = zip(*parts, strict=True)
        return cls(np.vstack(values), np.concatenate(units), widths[0])

    def batches(self) -> Iterator[tuple[Positions, Floats]]:
        """Yield units of similar size, with their rows (units, r, columns) made orthogonal."""
        if not len(self.units):
            return
        if (np.diff(self.units) > 0).all():  # Single rows need no gathering, and so no copy.
            edges = self._edges(len(self.units), 1)
            yield from zip(
                np.split(self.units, edges), np.split(self.values[:, None], edges), strict=True
            )
            return
        order, sizes = order_of(self.units), np.bincount(self.units)
        starts, present = np.cumsum(sizes) - sizes, np.flatnonzero(sizes)
        classes = np.ceil(np.log2(sizes[present]))
        for size_class in np.unique(classes):
            alike = present[classes == size_class]
            steps = np.arange(sizes[alike].max())
            for units in np.split(alike, self._edges(len(alike), len(steps))):
                rows = self.values.take(
                    order.take(starts[units, None] + steps, mode="clip"), axis=0
                )
                rows[steps >= sizes[units, None]] = 0
                yield units, rows if len(steps) == 1 else _orthogonal(rows, self.width)

    def _edges(self, units: int, rows: int) -> range:
        """Give where to cut so many units, each of so many rows, into batches."""
        most = max(BATCH_CELLS // (rows * self.values.shape[1]), 1)
        return range(most, units, most)

    def compressed(self) -> UnitRows:
        """Keep at most `width` rows a unit, with the same products of terms and columns."""
        parts = [UnitRows(self.values[:0], self.units[:0], self.width)]
        for units, rows in self.batches():
            filled = rows[:, :, : self.width].any(axis=2)
            parts.append(UnitRows(rows[filled], units[np.nonzero(filled)[0]], self.width))
        return UnitRows.joined(parts)


def _orthogonal(rows: Floats, width: int) -> Floats:
    """Rotate each unit's rows by the left singular vectors of its terms, leaving out empty ones."""
    terms = rows[:, :, :width]
    if rows.shape[1] <= width:
        leverages, axes = np.linalg.eigh(terms @ terms.swapaxes(1, 2))
        rotated = axes.swapaxes(1, 2) @ rows
    else:
        products = terms.swapaxes(1, 2) @ rows
        leverages, axes = np.linalg.eigh(products[:, :, :width])
        rotated = (
            axes.swapaxes(1, 2) @ products / np.sqrt(np.maximum(leverages, _EMPTY))[:, :, None]
        )
    rotated[leverages <= _EMPTY] = 0
    return rotated[:, -max((leverages > _EMPTY).sum(axis=1).max(), 1) :]
