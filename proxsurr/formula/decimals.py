"""Read narrow floats as the decimals that they were stored from.

A float32 holds 3.2 as 3.2000000477. Widened bit for bit, it would be greater than 3.2.
"""

from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # All exact in float64.


def is_narrow(dtype: Any) -> bool:
    """Say whether a NumPy or nullable type is float16 or float32."""
    return dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8


def widened(values: np.ndarray) -> Floats:
    """Convert numbers to float64. A narrow float becomes the short decimal that it prints as."""
    exact = values.astype(float, copy=False)
    if not is_narrow(values.dtype) or (np.rint(values) == values).all():
        return exact
    digits, result = np.finfo(values.dtype).precision, exact
    with np.errstate(all="ignore"):
        leading = np.floor(np.log10(np.abs(exact))).astype(int)
        for significant in (digits + 1, digits):
            scale = _POWERS_OF_TEN.take(significant - 1 - leading, mode="clip")
            rounded = np.rint(exact * scale) / scale
            result = np.where(rounded.astype(values.dtype) == values, rounded, result)
    return result


def as_decimals(values: Any) -> Floats:
    """Do the same for float64 values that came from float32, such as a quantile of a column."""
    exact = np.asarray(values, dtype=float)
    with np.errstate(over="ignore"):
        narrow = exact.astype(np.float32)
    return np.where(narrow == exact, widened(narrow), exact)
