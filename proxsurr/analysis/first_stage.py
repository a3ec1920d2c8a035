"""How strongly the instruments predict each proxy."""

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate, tail
from proxsurr.estimators.bridge import Bridge

WEAK_F = 10
_COLUMNS = ["f_stat", "pvalue", "partial_r2", "conditional_f", "conditional_pvalue"]


def first_stage(bridge: Bridge, terms: list[str]) -> pd.DataFrame:
    """Give each proxy's robust F, partial R-squared and Sanderson-Windmeijer F."""
    kept = [name for name, used in zip(terms, bridge.collinearity.kept, strict=True) if used]
    reduced, rows = bridge.reduced, []
    proxies, instruments = len(reduced.partial_r2), reduced.instruments
    for j, alone in enumerate(np.eye(proxies)):
        estimate = bridge.variance.estimate(reduced.slopes.take(slice(instruments, None)))
        slopes = estimate.values.reshape(proxies, instruments).T
        # What is left of proxy j after 2SLS on the other proxies.
        left, others = alone.copy(), alone == 0
        left[others] = -np.linalg.lstsq(slopes[:, others], slopes[:, j], rcond=None)[0]
        plain = _f_test(estimate, alone, instruments)
        conditional = _f_test(estimate, left, instruments - proxies + 1)
        rows.append([*plain, reduced.partial_r2[j], *conditional])
    table = pd.DataFrame(rows, kept[len(kept) - proxies :], _COLUMNS, dtype=float)
    if reduced.fragile(bridge.variance):
        table[table.columns.drop("partial_r2")] = np.nan
    return table


def is_weak(strength: float | None) -> bool:
    """Say whether there are proxies, and their F is missing or short of the rule of thumb."""
    return strength is not None and not strength >= WEAK_F


def weakest(table: pd.DataFrame) -> float | None:
    """Give a first stage's smallest conditional F, if it has proxies."""
    return table["conditional_f"].min(skipna=False) if len(table) else None


def _f_test(slopes: Estimate, proxies: Floats, restrictions: int) -> tuple[float, float]:
    """Test the slopes (proxies * instruments,) of a combination of the proxies."""
    combined = slopes.combine(np.kron(proxies, np.eye(len(slopes.values) // len(proxies))))
    statistic, rank, _ = combined.wald()
    if rank < len(combined.values) or not combined.joint_df:
        return np.nan, np.nan
    return statistic / restrictions, float(tail(statistic, restrictions, combined.joint_df))
