"""A test that two sets of columns are unrelated, which rare values cannot set off."""

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import tail
from proxsurr.core.meat import measure
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Scores

_MOST_ROBUST = 400  # With more products than this, their robust covariance says little.


def association(rows: Rows, left: Floats, right: Floats, below: float) -> bool:
    """Say whether the mean products of two combinations differ from zero, at level `below`.

    The score test has a robust covariance and one from independent rows. The first is too small
    where an arm lacks a rare level, and the second with clusters or where a rare level meets a
    rare arm. This takes the larger in every direction.
    """
    left, right = (part @ orthonormal(rows, part) for part in (left, right))
    sums = ((rows.factor @ right).T @ (rows.factor @ left)).ravel() * np.sqrt(rows.nobs)
    if not len(sums) or tail(sums @ sums, len(sums), np.inf) >= below:
        return False
    if len(sums) > _MOST_ROBUST:
        return True
    robust = measure(rows, {Scores(rows, left, right): np.eye(left.shape[1])}).matrix * rows.nobs
    variances, axes = np.linalg.eigh(robust)
    return bool(
        tail(np.sum((sums @ axes) ** 2 / np.maximum(variances, 1)), len(sums), np.inf) < below
    )
