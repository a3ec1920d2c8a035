"""Leave out the rows of pre-treatment levels that an arm, or the bridge, lacks."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Mask, Positions
from proxsurr.core.blocks import united
from proxsurr.formula.factors import Factor, coded
from proxsurr.formula.labels import LevelFinder, as_level
from proxsurr.formula.partition import Partition
from proxsurr.formula.sample import Filter, Sample
from proxsurr.formula.terms import Part, learn
from proxsurr.formula.treatment import Arms

UNSUPPORTED = ("raise", "drop")

Coder = Callable[[Partition], tuple[Positions, pd.Index]]


def supported(
    sample: Sample,
    covariates: Part,
    treatment: tuple[str, object],
    known: Sequence[Factor] = (),
) -> Sample:
    """Keep the rows whose levels every arm has, and the `known` factors too.

    Only the `covariates` and absorbed columns count, since dropping rows on a surrogate would
    select on the outcome. `treatment` is its column and its control.
    """
    absorb = sample.source.absorb
    arms, fixed = Arms.read(sample, *treatment), {*covariates.columns, *absorb}
    for factor in known:
        if factor.levels is not None and fixed.issuperset(factor.columns):
            coder, finder = partial(_of_factor, factor), LevelFinder(factor.levels)
            labels = _labels(sample, coder, None, 0)
            shared = labels[[finder.position(label) >= 0 for label in labels]]
            why = f"the observational sample lacks its level of {factor.expression.label}"
            sample = sample.filtered(Filter(why, factor.columns, partial(_among, coder, shared)))
    (learned,) = learn(sample, [covariates])
    factors = [f for f in learned.factors if f.levels is not None]
    coders = {f.expression.label: (f.columns, partial(_of_factor, f)) for f in factors}
    for term in learned.terms:
        if len(crossed := [f for f in term if f.levels is not None]) > 1:
            needed = tuple(column for f in crossed for column in f.columns)
            coders[":".join(f.expression.label for f in crossed)] = (
                needed,
                partial(_of_cells, crossed),
            )
    coders |= {name: ((), partial(_of_absorbed, name)) for name in absorb}
    before = None
    while before != sample.nobs:  # Dropping one level can leave another without an arm.
        before = sample.nobs
        for name, (needed, coder) in coders.items():
            by_arm = [_labels(sample, coder, arms, arm) for arm in range(len(arms.levels))]
            shared = reduce(pd.Index.intersection, by_arm)
            why = f"an arm lacks its level of {name}"
            sample = sample.filtered(Filter(why, needed, partial(_among, coder, shared)))
    return sample


def _of_factor(factor: Factor, partition: Partition) -> tuple[Positions, pd.Index]:
    codes, labels = coded(factor.expression, partition.chunk(factor.columns), partition)
    return codes, pd.Index([as_level(label) for label in labels], dtype=object)


def _of_cells(factors: Sequence[Factor], partition: Partition) -> tuple[Positions, pd.Index]:
    codes, labels = zip(*(_of_factor(factor, partition) for factor in factors), strict=True)
    cells, numbers = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    levels = [own[column] for own, column in zip(labels, cells.T, strict=True)]
    return numbers.ravel(), pd.MultiIndex.from_arrays(levels).to_flat_index()


def _of_absorbed(name: str, partition: Partition) -> tuple[Positions, pd.Index]:
    codes, labels = partition.levels[name]
    return partition.kept(codes), labels


def _labels(sample: Sample, coder: Coder, arms: Arms | None, arm: int) -> pd.Index:
    """Give the labels that one arm has, or with no `arms` any row."""
    return sample.parts.reduce(partial(_partition_labels, coder, arms, arm), united)


def _partition_labels(coder: Coder, arms: Arms | None, arm: int, partition: Partition) -> pd.Index:
    if not partition.size:
        return pd.Index([])
    codes, labels = coder(partition)
    return labels[np.unique(codes if arms is None else codes[arms.codes(partition) == arm])]


def _among(coder: Coder, supported: pd.Index, partition: Partition) -> Mask:
    codes, labels = coder(partition)
    return labels.isin(supported)[codes]
