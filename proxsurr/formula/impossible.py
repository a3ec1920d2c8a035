"""Count the values that no model can use."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.formula.columns import holds_integers
from proxsurr.formula.partition import Partition

Faults = Counter[tuple[str, str]]  # Rows by column and by what is wrong with them.

_MOST_COPIES = 1e12
_FEWEST_ADDED, _ROUNDED = 20, 2e-3
_FIRST_ROWS = 1000
_TOTAL = "the sum of all other rows (a spreadsheet's row of totals)"
_TOO_LONG = "integers too long to compute with (convert ids to text)"
_NOT_WHOLE = "counts that are not whole numbers (sampling weights go in weights=)"


def impossible_values(
    partition: Partition, raw: Mapping[str, pd.Series], suspect: list[str], allow_infinite: bool
) -> Faults:
    """Look through the kept rows. Only the `suspect` columns can have an infinite value."""
    faults: Faults = Counter()
    for name, values in partition.columns.items():
        if not isinstance(values, np.ndarray):
            continue
        is_count = name == partition.freq_weights
        is_weight = is_count or name == partition.weights
        if name in suspect and (is_weight or not allow_infinite):
            faults[name, "infinite values"] = int(np.isinf(partition.kept(values)).sum())
        if values.itemsize == 8 and holds_integers(raw[name]):
            kept = partition.kept(values)
            above, below = np.count_nonzero(kept >= 2**53), np.count_nonzero(kept <= -(2**53))
            faults[name, _TOO_LONG] = int(above + below)
        if is_weight:
            kept = partition.kept(values)
            if is_count:
                faults[name, f"counts over {_MOST_COPIES:.0e}"] = int((kept > _MOST_COPIES).sum())
            faults[name, "negative weights"] = int((kept < 0).sum())
            if is_count and values.dtype.kind == "f":
                faults[name, _NOT_WHOLE] = int((np.floor(kept) != kept).sum())
    if totalled := _totalled(partition):
        faults[totalled[0], _TOTAL] = 1
    return +faults


def _totalled(partition: Partition) -> list[str]:
    """List the columns whose first or last kept row adds up the others, if two or all do."""
    numbers = {k: v for k, v in partition.columns.items() if isinstance(v, np.ndarray)}
    if partition.size <= _FEWEST_ADDED:
        return []
    ends = np.array([0, -1]) if partition.keep is None else np.flatnonzero(partition.keep)[[0, -1]]
    for row in ends:
        names = [name for name, values in numbers.items() if _is_total(values, row)]
        if len(names) >= max(min(2, len(numbers)), 1):
            return names
    return []


def _is_total(values: Floats, row: int) -> bool:
    own = float(values[row])
    if np.count_nonzero(np.abs(values[:_FIRST_ROWS]) >= abs(own)) > 1:  # That spares most a pass.
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        others = np.nansum(values, dtype=float) - own
    alone = np.count_nonzero(np.abs(values) >= abs(own)) == 1
    adds_up = abs(others - own) < _ROUNDED * abs(own)
    return bool(adds_up and alone and np.count_nonzero(values) > _FEWEST_ADDED)
