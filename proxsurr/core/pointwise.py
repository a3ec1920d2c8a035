"""Intervals for a linear function in each of many rows, without their joint covariance."""

from collections.abc import Sequence

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate, Marginals
from proxsurr.core.testing import stretch

_MOST_REPEATS = 3  # Each costs a correction for every row, and their skews hardly differ.


def pointwise_table(
    estimates: Sequence[Estimate], terms: Floats, offset: Floats | float, alpha: float
) -> dict[str, Floats]:
    """Tabulate terms (n, p) @ values + offset for the first estimate, and cover all of them."""
    tables = [_table(own, terms, offset, alpha) for own in estimates]
    widest = {"pvalue": np.max, "ci_lower": np.min, "ci_upper": np.max}
    return tables[0] | {
        name: choose([table[name] for table in tables], axis=0) for name, choose in widest.items()
    }


def _table(
    estimate: Estimate, terms: Floats, offset: Floats | float, alpha: float
) -> dict[str, Floats]:
    """Give each row the coefficients' least degrees of freedom, and its own stretch for skew."""
    values, dfs = terms @ estimate.values + offset, estimate.dfs.min()
    errors = np.sqrt(np.maximum(np.sum((terms @ estimate.covariance) * terms, axis=1), 0))
    table = Marginals(values, errors, dfs).table(alpha)
    if estimate.skews is None:
        return table
    below, above = stretch(_skews(estimate, terms), errors).T
    towards_zero = np.where(values > 0, below, above)
    return table | {
        "pvalue": Marginals(values / towards_zero, errors, dfs).table()["pvalue"],
        "ci_lower": values + (table["ci_lower"] - values) * below,
        "ci_upper": values + (table["ci_upper"] - values) * above,
    }


def _skews(estimate: Estimate, terms: Floats) -> Floats:
    """Give the middle of the repeats' skews (n, 2), raised to zero so that no side is shortened."""
    sandwiches = (own.sandwich for own in estimate.repeats[:_MOST_REPEATS] or [estimate])
    each = (own.combine(terms).skews for own in sandwiches if own is not None)
    none = np.zeros((len(terms), 2))
    return np.maximum(estimate.middle([none if own is None else own for own in each], axis=0), 0)
