"""Bounds on an effect that is only partly identified, and the interval around them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.inference import Inference
from proxsurr.errors import check_share

_EQUAL_TAILS_F = 100


class Bounds(NamedTuple):
    """One effect's estimated `lower` and `upper` bound."""

    lower: Inference
    upper: Inference


def bounds_frame(
    bounds: list[Bounds], names: list[str], alpha: float, strength: float | None
) -> pd.DataFrame:
    """Give each effect's bounds, and Imbens and Manski's interval for the effect itself.

    The effect cannot be at both bounds, so each end needs only a one-sided test when they are
    far apart. That needs tests with equal tails, and so proxies of a large `strength` F.
    """
    check_share("alpha", alpha)
    rows, equal_tails = [], strength is None or strength >= _EQUAL_TAILS_F
    for lower, upper in bounds:
        # With several arms and blocks, a few rows' negative weights can cross close bounds.
        low, high = sorted([*lower.estimate.values, *upper.estimate.values])
        error = max(lower.estimate.errors[0], upper.estimate.errors[0])
        level = _two_sided_level((high - low) / error, alpha) if equal_tails and error else alpha
        pieces = [*lower.sets(level)[0], *upper.sets(level)[0]]
        ends = np.ravel(pieces)
        rows.append([low, high, ends.min(), ends.max()])
    return pd.DataFrame(rows, names, ["lower", "upper", "ci_lower", "ci_upper"])


def _two_sided_level(width: float, alpha: float) -> float:
    """Solve P(Z > c) + P(Z > c + width) = alpha, and give P(|Z| > c)."""
    tail = scipy.optimize.brentq(
        lambda p: p + scipy.special.ndtr(scipy.special.ndtri(p) - width) - alpha,
        alpha / 4,
        min(2 * alpha, 1 - 1e-12),
    )
    return min(2 * tail, (1 + alpha) / 2)
