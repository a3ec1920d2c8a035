"""The sizes below which a part of a column, or a gap between two shares, is rounding."""

import numpy as np

from proxsurr.core.arrays import Floats

# Relative to the column's spread, which covers data stored in single precision, and to its size.
OF_SPREAD = 1e-7
OF_SIZE = 1e-11
OF_ARITHMETIC = 1e-14  # What factoring can leave of a column, relative to its size.
# Shares of whole rows often equal each other or a threshold, and rounding must not decide there.
OF_SHARE = 1e-9


def negligible(factor: Floats) -> Floats:
    """Give the norm below which a part of each column of a factor counts as zero."""
    squares = factor * factor
    around_mean = squares[1:].sum(axis=0)
    return OF_SPREAD * np.sqrt(around_mean) + OF_SIZE * np.sqrt(around_mean + squares[0])
