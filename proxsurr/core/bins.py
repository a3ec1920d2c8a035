"""Bins that sum up a standardised column in one pass, however long its tails."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions


class AsinhBins(NamedTuple):
    """Bins of one `width` in asinh(z): one at zero, and `per_side` more on either side.

    The outermost take all that lies beyond them.
    """

    width: float
    per_side: int

    @property
    def size(self) -> int:
        """The number of bins."""
        return 2 * self.per_side + 1

    def values(self, places: Floats) -> Floats:
        """Give z at some places, of which the whole numbers are the bins' centres."""
        return np.sinh((places - self.per_side) * self.width)

    def places(self, z: Floats) -> Positions:
        """Give the bin of each z."""
        steps = np.clip(np.rint(np.arcsinh(z) / self.width), -self.per_side, self.per_side)
        return steps.astype(int) + self.per_side

    def sums(self, z: Floats, columns: Iterable[Floats | None]) -> Floats:
        """Add up each column in the bins of z, (columns, size). None counts the rows."""
        bins = self.places(z)
        return np.array([np.bincount(bins, column, self.size) for column in columns])
