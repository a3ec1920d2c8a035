"""How strongly the instruments predict each proxy."""

import pandas as pd

from proxsurr.estimators.index import Index
from proxsurr.estimators.reduced_form import WEAK_F

_COLUMNS = ["f_stat", "pvalue", "conditional_f", "conditional_pvalue"]


def first_stage(index: Index) -> pd.DataFrame:
    """Give each proxy's robust F, partial R-squared and Sanderson-Windmeijer F."""
    bridge, terms = index.bridge, index.terms.index_names
    kept = [name for name, used in zip(terms, bridge.collinearity.kept, strict=True) if used]
    reduced = bridge.reduced
    proxies = kept[len(kept) - len(reduced.partial_r2) :]
    table = pd.DataFrame(reduced.strengths(bridge.variance), proxies, _COLUMNS, dtype=float)
    table.insert(2, "partial_r2", reduced.partial_r2)
    return table


def is_weak(strength: float | None) -> bool:
    """Say whether there are proxies, and their F is missing or short of the rule of thumb."""
    return strength is not None and not strength >= WEAK_F


def weakest(table: pd.DataFrame) -> float | None:
    """Give a first stage's smallest conditional F, if it has proxies."""
    return table["conditional_f"].min(skipna=False) if len(table) else None
