"""Tests that two sets of columns are unrelated, which rare values cannot set off."""

from collections.abc import Iterable

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.estimate import tail
from proxsurr.core.meat import measure
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Scores

MOVED_BELOW = 1e-3  # The level at which a column counts as moved by the treatment.
# Those at which the arms may differ, clearly do, and plainly do.
VARY_BELOW, CLEAR_BELOW, PLAIN_BELOW = 0.1, 0.01, 1e-4
FURTHEST = 3  # Curved terms stop at so many SDs, or a long tail would get all the leverage.
_UNEVEN_CLUSTERS = 4
_MOST_ROBUST = 400  # With more products than this, their robust covariance says little.


def association(rows: Rows, left: Floats, right: Floats, below: float, fitted: int = 0) -> bool:
    """Say whether the mean products of two combinations differ from zero, at level `below`.

    The score test has a robust covariance and one from independent rows. The first is too small
    where an arm lacks a rare level, and the second with clusters or where a rare level meets a
    rare arm. This takes the larger in every direction. The columns may be residuals from so many
    `fitted` terms.
    """
    left, right = (part @ orthonormal(rows, part) for part in (left, right))
    sums = ((rows.factor @ right).T @ (rows.factor @ left)).ravel() * np.sqrt(rows.nobs - fitted)
    if not len(sums) or tail(sums @ sums, len(sums), np.inf) >= below:
        return False
    if len(sums) > _MOST_ROBUST:
        return True
    robust = measure(rows, {Scores(rows, left, right): np.eye(left.shape[1])}).matrix * rows.nobs
    variances, axes = np.linalg.eigh(robust)
    return bool(
        tail(np.sum((sums @ axes) ** 2 / np.maximum(variances, 1)), len(sums), np.inf) < below
    )


def counts_pvalue(tables: Iterable[Floats], rows_per_unit: float) -> float:
    """Test that the rows and columns of each of some tables are unrelated, by Pearson's sum.

    Clusters of m rows can multiply that by m, and by a few times more if their sizes are uneven.
    """
    statistic = restrictions = 0
    for table in tables:
        counts = table[table.any(axis=1)][:, table.any(axis=0)]
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
        statistic += np.sum((counts - expected) ** 2 / np.maximum(expected, 1))
        restrictions += max(len(counts) - 1, 0) * max(len(counts.T) - 1, 0)
    design_effect = 1 + _UNEVEN_CLUSTERS * (rows_per_unit - 1)
    return float(tail(statistic / design_effect, restrictions, np.inf)) if restrictions else 1.0


def levels_differ(rows: Rows, category: int, columns: Floats, below: float) -> bool:
    """Say whether some residuals (K, m) differ between any number of levels, at level `below`.

    This is Pearson's sum over the levels of (1 - p) t^2 / v, for a level with the share p of the
    weight and the total t. Its variance v is again the larger of the robust and the plain one.
    """
    weights, *sums = rows.level_sums(category, np.hstack([rows.constant, columns])).T
    shares, filled = weights / weights.sum(), int(np.count_nonzero(weights))

    def rejected(totals: Floats, variances: Floats) -> bool:
        statistic = np.sum((1 - shares) * ratio(totals**2, variances, 0))
        return bool(tail(statistic, filled - 1, np.inf) < below / columns.shape[1])

    for column, own in zip(columns.T, sums, strict=True) if filled > 1 else []:
        totals = own - shares * own.sum()
        plain = column @ rows.cross_product @ column * weights.sum() / rows.nobs
        plain = plain * shares * (1 - shares)
        if not rejected(totals, plain):  # The robust variance takes a pass, and cannot undo this.
            continue
        cells = rows.cells(category, column)
        by_unit = cells.table.sum(axis=1)
        repeated = cells.copies * by_unit
        robust = cells.squares - 2 * shares * (repeated @ cells.table)
        robust += shares**2 * (repeated @ by_unit)
        if rejected(totals, np.maximum(robust, plain)):
            return True
    return False
