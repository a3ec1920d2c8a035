"""Names for the array types in signatures, and a few operations on arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # float64; NumPy's own annotations cannot keep track of that.
Positions = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def block_diagonal(*blocks: Floats) -> Floats:
    """Join matrices corner to corner. SciPy's takes far longer, which small fits feel."""
    shape = sum(len(block) for block in blocks), sum(block.shape[1] for block in blocks)
    joined, row, column = np.zeros(shape), 0, 0
    for block in blocks:
        height, width = block.shape
        joined[row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return joined


def inner(left: Floats, right: Floats) -> Floats:
    """Give left @ right', the sums over a block's rows. Unlike `@`, it lets other threads run."""
    return np.dot(left, right.T)


def gram(columns: Floats, weights: Floats) -> Floats:
    """Give sum(w x x') for columns (k, n) and weights (n,) that are not negative."""
    scaled = columns * np.sqrt(weights)
    return inner(scaled, scaled)


def squared_norms(columns: Floats) -> Floats:
    """Give the squared length of each row's values, from columns (k, n)."""
    return np.einsum("kn,kn->n", columns, columns)


def add_by_code(totals: Floats, codes: Positions, columns: Iterable[Floats]) -> None:
    """Add each of k columns (n,) to its `totals` (k, codes), under the rows' `codes`."""
    for total, column in zip(totals, columns, strict=True):
        np.add.at(total, codes, column)


def ratio(top: Floats, bottom: Floats, otherwise: float = 1.0) -> Floats:
    """Divide wherever the `bottom` is positive."""
    return np.divide(top, bottom, out=np.full(top.shape, otherwise, float), where=bottom > 0)


def order_of(codes: Positions) -> Positions:
    """Give the stable order of some codes."""
    small = codes.astype(np.min_scalar_type(codes.max(initial=0)))  # These sort in linear time.
    return np.argsort(small, kind="stable")
