"""Apply learned terms to a new frame."""

import ast
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.expressions import called
from proxsurr.formula.factors import Factor
from proxsurr.formula.frames import Frame, is_lazy
from proxsurr.formula.partition import Partition
from proxsurr.formula.sample import Input, Sample
from proxsurr.formula.terms import Terms


def new_sample(data: Any, parts: Mapping[str, Terms], absorb: tuple[str, ...] = ()) -> Sample:
    """Read the rows of a frame that have what some parts need."""
    return Input(Frame(data, "data"), absorb=absorb).read(_columns(parts), allow_empty=True)


def new_design(data: Any, parts: Mapping[str, Terms], absorb: tuple[str, ...] = ()) -> Design:
    """Load the design of a frame's complete rows."""
    return lay_out(new_sample(data, parts, absorb), parts).loaded("a table by row")


def predicted(
    data: Any,
    parts: Mapping[str, Terms],
    function: Callable[[Design], Floats],
    name: str,
    absorb: tuple[str, ...] = (),
) -> Any:
    """Give a function of a frame's loaded design as a series, which for Dask is lazy.

    The function then travels to the workers, so it should hold no rows.
    """
    series = partial(_series, parts, function, name, absorb)
    if not is_lazy(data):
        return series(data)
    frame, needed = Frame(data, "data"), dict.fromkeys([*_columns(parts), *absorb])
    frame.require(needed)
    labels = [data.columns[frame.columns.index(column)] for column in needed]
    return data[labels].map_partitions(series, meta=(name, float))


def own_frame(sample: Sample) -> Any:
    """Give a sample's frame, with the rows not used blanked if some had unsupported levels."""
    frame = sample.frame
    if frame.lazy or not sample.source.filters:
        return frame.given
    used = frame.among_given(sample.mask)
    return frame.given.where(np.broadcast_to(used[:, None], frame.given.shape))


def _columns(parts: Mapping[str, Terms]) -> list[str]:
    return [column for terms in parts.values() for column in terms.columns]


def _series(
    parts: Mapping[str, Terms],
    function: Callable[[Design], Floats],
    name: str,
    absorb: tuple[str, ...],
    data: Any,
) -> pd.Series:
    design = new_design(data, parts, absorb)
    return aligned(design.sample, {name: function(design)}).iloc[:, 0]


def aligned(sample: Sample, columns: Mapping[Any, Floats]) -> pd.DataFrame:
    """Spread values for the rows used over all rows of the sample's frame."""
    mask = sample.mask
    full = np.full((len(columns), len(mask)), np.nan)
    for row, values in zip(full, columns.values(), strict=True):
        row[mask] = values
    return pd.DataFrame(full.T, index=sample.frame.data.index, columns=pd.Index(list(columns)))


def count_extrapolated(sample: Sample, factors: list[Factor]) -> Counter[str]:
    """Count, for each spline, the rows outside the range that it was learned on."""
    splines = [factor for factor in factors if _spline_ranges(factor)]
    counts = sample.parts.collect(partial(_outside, splines)) if splines else []
    return sum(counts, Counter())


def _spline_ranges(factor: Factor) -> list[tuple[str, float, float]]:
    ranges = []
    for node in ast.walk(ast.parse(factor.expression.code)):
        if isinstance(node, ast.Call) and called(node) in ("fixed_bs", "fixed_cr"):
            settings = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            ranges.append((ast.unparse(node.args[0]), settings["lower"], settings["upper"]))
    return ranges


def _outside(splines: list[Factor], partition: Partition) -> Counter[str]:
    counts: Counter[str] = Counter()
    for factor in splines if partition.size else []:
        chunk = partition.chunk(factor.expression.columns)
        outside = np.zeros(partition.size, dtype=bool)
        for code, lower, upper in _spline_ranges(factor):
            values = replace(factor.expression, code=code).numbers(chunk, partition)
            outside |= (values < lower) | (values > upper)
        counts[factor.expression.name] = partition.keeping(outside).nobs
    return counts
