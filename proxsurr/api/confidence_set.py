"""A confidence set on the real line."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blockwise import Tested
from proxsurr.report.numbers import level, set_text, significant


@dataclass(frozen=True, eq=False, repr=False)
class ConfidenceSet:
    """The values that a test does not reject: an interval, rays or the whole line.

    ``value in confidence_set`` says whether a value is one of them.

    Attributes
    ----------
    alpha : float
        One minus the confidence level.
    """

    _intervals: tuple[tuple[float, float], ...]
    alpha: float
    _pvalues: Callable[[Floats], Floats]

    @classmethod
    def of(cls, inference: Tested, which: int, alpha: float) -> "ConfidenceSet":
        """Invert the tests of one value."""
        alone = inference.take(np.array([which]))
        return cls(alone.sets(alpha)[0], alpha, partial(alone.pvalues_at, 0))

    @property
    def intervals(self) -> list[tuple[float, float]]:
        """The disjoint pieces ``(low, high)`` from left to right. A ray has an infinite end."""
        return list(self._intervals)

    @property
    def length(self) -> float:
        """The total length of the pieces."""
        return sum((high - low for low, high in self._intervals), 0.0)

    @property
    def is_empty(self) -> bool:
        """Whether every value is rejected, which none of our tests does."""
        return not self._intervals

    @property
    def is_bounded(self) -> bool:
        """Whether the set has finite ends."""
        return math.isfinite(self.length)

    @property
    def pvalue(self) -> float:
        """The p-value for no effect."""
        return self.pvalue_at(0.0)

    def pvalue_at(self, value: Any) -> Any:
        """Test that the effect equals a value.

        Parameters
        ----------
        value : float or array_like
            The effect under the null.

        Returns
        -------
        float or numpy.ndarray
            The p-value for each.
        """
        values = np.asarray(value, dtype=float)
        if not values.size:
            return values
        pvalues = self._pvalues(values.ravel()).reshape(values.shape)
        return pvalues if values.ndim else float(pvalues)

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self._intervals)

    def __str__(self) -> str:
        return self.format(significant)

    def format(self, number: Callable[[float], str]) -> str:
        """Write the set, with `number` formatting each finite end."""
        return set_text(self._intervals, number)

    def __repr__(self) -> str:
        return f"<{level(self.alpha)} confidence set: {self}>"
