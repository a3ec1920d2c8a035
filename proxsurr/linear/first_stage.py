"""How strongly the instruments predict each proxy."""

from __future__ import annotations

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.gmm.covariance import sandwich
from proxsurr.inference.hypothesis import quadratic_form, tail
from proxsurr.linear.bridge import ReducedForm

COLUMNS = ["f_stat", "pvalue", "partial_r2", "conditional_f", "conditional_pvalue"]


def first_stage_table(reduced: ReducedForm, names: list[str]) -> pd.DataFrame:
    """Give each proxy's robust F, partial R-squared and Sanderson-Windmeijer F."""
    slopes = reduced.slopes[:, 1:]
    instruments, proxies = slopes.shape
    rows = []
    for j, alone in enumerate(np.eye(proxies)):
        # What is left of proxy j after 2SLS on the other proxies.
        others = np.flatnonzero(alone == 0)
        left = alone.copy()
        left[others] = -np.linalg.lstsq(slopes[:, others], slopes[:, j], rcond=None)[0]
        plain = _f_test(reduced, alone, instruments)
        rows.append(
            [*plain, reduced.partial_r2[j], *_f_test(reduced, left, instruments - proxies + 1)]
        )
    return pd.DataFrame(rows, index=names, columns=COLUMNS, dtype=float)


def _f_test(reduced: ReducedForm, proxies: Floats, restrictions: int) -> tuple[float, float]:
    weights = np.r_[0, proxies]
    influence = reduced.scores.times(np.kron(weights, reduced.slope_loadings))
    slopes, covariance, df = sandwich(reduced.slopes @ weights, [influence])
    statistic, rank = quadratic_form(slopes, covariance)
    if rank < len(slopes) or df < rank or reduced.fragile:
        return np.nan, np.nan
    return statistic / restrictions, float(tail(statistic, restrictions, df))
