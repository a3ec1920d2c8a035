"""How much more a pooled variance is if an event can befall a whole cluster."""

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.meat import measure
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Scores
from proxsurr.core.survey import Survey
from proxsurr.core.working import Clustering

_FEWEST_OTHERS = 0.5  # If nearly all the weight is on single rows, D - 1 is mostly noise.


def measure_clustering(rows: Rows, plan: Plan, found: Survey) -> tuple[Clustering, Floats]:
    """Pass over some clusters for a plan's `Clustering`, and its residuals' design effects (r,).

    A design effect D is the variance of a column's mean, over that from independent rows. It is m
    for a constant, and so the residuals' correlation is (D - 1) / (m - 1).
    """
    columns, count = np.hstack([rows.constant, plan.residuals.T]), 1 + len(plan.residuals)
    of_means = Scores(rows, rows.constant, columns)
    of_shocks = Scores(rows, plan.terms.T, rows.constant)
    meat = measure(rows, {of_means: np.eye(1), of_shocks: plan.directions}).matrix
    weight, squared_weights = found.weights[2:]
    independent = np.r_[rows.total_weight, found.tails[0]] * rows.total_weight * squared_weights
    size, *by_residual = np.maximum(ratio(np.diag(meat)[:count] * weight**2, independent, 1), 1)
    correlation = (np.minimum(by_residual, size) - 1) / max(size - 1, _FEWEST_OTHERS)
    shock = meat[count:, count:] * weight / rows.total_weight
    return Clustering(correlation, shock), np.minimum(by_residual, rows.nobs / rows.units)
