"""Exact statistics of an expression over all partitions of a sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.formula.expressions import Expression
from proxsurr.formula.sample import Partition, Sample

R = TypeVar("R")

_SKETCH = 2048
_MAX_DISTINCT = 100_000


@dataclass(frozen=True)
class Variable:
    """The argument of a stateful transform, on the rows that a sample keeps."""

    expression: Expression
    sample: Sample

    def through(self, function: str, settings: dict[str, Any]) -> "Variable":
        """Give the variable that a fixed transform makes of this one."""
        return replace(self, expression=self.expression.inside(function, settings))

    def moments(self) -> tuple[int, Floats, Floats]:
        """Give n, the mean m and sum (x - m)^2, which is sum_p [S_p + n_p (m_p - m)^2] by parts."""
        counts, means, squares = map(np.array, zip(*self._each(_moments), strict=True))
        mean = np.average(means, axis=0, weights=counts)
        return int(counts.sum()), mean, squares.sum(axis=0) + counts @ (means - mean) ** 2

    def extremes(self) -> tuple[float, float]:
        """Give the smallest and the largest value."""
        ends = np.array(self._each(_extremes))
        return float(ends.min()), float(ends.max())

    def distinct(self) -> Floats:
        """Give the sorted distinct values."""
        limit = _MAX_DISTINCT if self.sample.frame.lazy else self.sample.nobs
        parts = self._each(partial(_distinct, limit))
        if any(len(part) > limit for part in parts):
            raise ValueError(f"on Dask, over {limit:,} distinct values need knots= in place of df=")
        return np.unique(np.concatenate(parts))

    def quantiles(self, probabilities: Floats) -> Floats:
        """Give NumPy's quantiles: a sketch brackets each, and a second pass looks inside."""
        if not len(probabilities):
            return probabilities
        position = probabilities * (self.sample.nobs - 1)
        ranks = np.r_[np.floor(position), np.ceil(position)]
        sketches = self._each(_sketch)
        marks, counts = map(np.concatenate, zip(*sketches, strict=True))
        order = np.argsort(marks)
        marks, at_least = marks[order], np.cumsum(counts[order])
        unsure = self.sample.nobs / _SKETCH + 2 * len(sketches)
        low = np.r_[-np.inf, marks][np.searchsorted(at_least, ranks - unsure)]
        high = marks[np.searchsorted(at_least, ranks + 1)]
        found = []
        for rank, *parts in zip(ranks, *self._each(partial(_between, low, high)), strict=True):
            below, values, repeats = zip(*parts, strict=True)
            inside = np.concatenate(values)
            order = np.argsort(inside)
            seen = sum(below) + np.cumsum(np.concatenate(repeats)[order])
            found.append(inside[order][np.searchsorted(seen, rank + 1)])
        under, over = np.reshape(found, (2, -1))
        return under + (over - under) * (position % 1)

    def _each(self, statistic: Callable[[Floats], R]) -> list[R]:
        results = self.sample.parts.collect(partial(_apply, statistic, self.expression))
        return [result for result in results if result is not None]


def _apply(statistic: Callable[[Floats], R], expression: Expression, part: Partition) -> R | None:
    if not part.nobs:
        return None
    return statistic(expression.numbers(part.chunk(expression.columns), part))


def _moments(values: Floats) -> tuple[int, Floats, Floats]:
    return len(values), values.mean(axis=0), values.var(axis=0) * len(values)


def _extremes(values: Floats) -> tuple[float, float]:
    if values.ndim > 1:
        raise ValueError("a spline takes one column")
    return float(values.min()), float(values.max())


def _distinct(limit: int, values: Floats) -> Floats:
    return np.unique(values)[: limit + 1]


def _sketch(values: Floats) -> tuple[Floats, Any]:
    """Give evenly spaced order statistics, with the number of values that each stands for."""
    ends = np.unique(np.ceil(np.linspace(0, len(values), _SKETCH + 1)[1:]).astype(int))
    return np.sort(values)[ends - 1], np.diff(ends, prepend=0)


def _between(lows: Floats, highs: Floats, values: Floats) -> list[tuple[Any, ...]]:
    found = []
    for low, high in zip(lows, highs, strict=True):
        inside = values[(low <= values) & (values <= high)]
        found.append((np.count_nonzero(values < low), *np.unique(inside, return_counts=True)))
    return found
