"""Format numbers for tables."""

import math
from collections.abc import Callable

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.inversion import Intervals
from proxsurr.errors import check_count


class Number(str):
    """A formatted number. Tables escape every other cell as text."""

    __slots__ = ()


def significant(value: float, digits: int = 5) -> Number:
    """Show a value's leading digits in at most ten characters, whatever its size."""
    if not math.isfinite(value):
        return Number("" if math.isnan(value) else value)
    if value == 0:
        return Number("0")
    magnitude = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if not -3 <= magnitude < 9:
        return Number(f"{value:.3e}")
    return Number(f"{value:.{max(digits - 1 - magnitude, 0)}f}")


def fixed(value: float, decimals: int) -> Number:
    """Show a set number of decimals, and nothing for NaN."""
    if math.isnan(value):
        return Number("")
    value = round(float(value), decimals) + 0.0  # Adding zero drops the sign of -0.0.
    return Number(f"{value:.{decimals}f}" if abs(value) < 1e15 else f"{value:.{decimals}e}")


def interval(low: str, high: str) -> Number:
    """Bracket two formatted ends. An infinite one is open."""
    return Number(f"{'(' if low == '-inf' else '['}{low}, {high}{')' if high == 'inf' else ']'}")


def set_text(pieces: Intervals, number: Callable[[float], str] = significant) -> str:
    """Write a set, with `number` formatting each finite end."""
    return " or ".join(
        interval(*(str(end) if math.isinf(end) else number(end) for end in piece))
        for piece in pieces
    )


def level(alpha: float) -> str:
    """Write a confidence level: '95%'."""
    return f"{100 * (1 - alpha):g}%"


def with_errors(values: Floats, errors: Floats, digits: int) -> str:
    """List some estimates in a sentence: '1.25 (SE 0.300), 2.10 (SE 0.410)'."""
    return ", ".join(
        f"{significant(value, digits)} (SE {significant(error, digits)})"
        for value, error in zip(values, errors, strict=True)
    )


def decimals_for(errors: Floats, digits: int | None) -> int:
    """Give `digits`, or else the decimals that show three digits of the median of `errors`."""
    if digits is not None:
        check_count("digits", digits, 0)
        return digits
    sizes = np.abs(errors[np.isfinite(errors) & (errors != 0)])
    return max(2 - math.floor(math.log10(np.median(sizes))), 0) if len(sizes) else 3


def statistic(value: float) -> Number:
    """Show a test statistic in at most seven characters."""
    if abs(value) >= 1e6:
        return Number(f"{value:.0e}")
    return fixed(value, 2 if abs(value) < 1000 else 0)


def count(value: int) -> Number:
    """Show a count with thousands separators."""
    return Number(f"{value:,}")
