"""Lay learned terms out as the columns of one matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.matrix import Matrix
from proxsurr.core.rows import Rows
from proxsurr.formula.builder import BlockBuilder, Setting, Slot, with_setting
from proxsurr.formula.factors import Factor
from proxsurr.formula.partition import Partition
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Product, Terms, check_width


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of some named parts on a sample. `design[name, ...]` gives their positions.

    `under` has, for each arm, the positions of the part "effect" as it would be in that arm, some
    of which are the one and the zero of the part "constants". A design `within` absorbed levels
    keeps the one from `before`.
    """

    sample: Sample
    rows: Rows
    parts: Mapping[str, Positions]
    under: list[Positions]
    in_memory: Matrix | None = None
    before: "Design | None" = None

    def __getitem__(self, names: str | tuple[str, ...]) -> Positions:
        wanted = [names] if isinstance(names, str) else names
        return np.concatenate([self.parts[name] for name in wanted])

    @property
    def matrix(self) -> Matrix:
        """The rows of a design that is `loaded`."""
        assert self.in_memory is not None
        return self.in_memory

    @property
    def within(self) -> "Design":
        """The design with any absorbed levels taken out, which leaves the intercept zero."""
        rows = self.rows.within
        if rows is self.rows:
            return self
        places = np.arange(len(self.rows.names))
        places[CONSTANT] = len(rows.names) - 1
        return replace(_moved(self, rows, places), before=self)

    @property
    def raw(self) -> "Design":
        """The design before absorbing."""
        return self.before or self

    def with_columns(
        self, make: Callable[[Block], Floats], regressed: int, averaged: int
    ) -> "Design":
        """Give the `raw` design with a part "added", which `make` computes from our blocks.

        Its first columns can be `regressed` on, and the others only `averaged`. Columns that
        regressions use keep their positions.
        """
        raw = self.raw
        names, factored = raw.rows.names, raw.rows.factored
        ours = np.argmax(self.rows.raw(np.eye(len(self.rows.names), len(names))), axis=0)
        rows = self.rows.mapped(
            partial(_with_added, make, np.split(ours, [factored]), regressed),
            names=[*names[:factored], *[""] * regressed, *names[factored:], *[""] * averaged],
            factored=factored + regressed,
            absorbed=None,
        )
        return _widened(raw, rows, regressed)

    def combination(self, *names: str) -> Floats:
        """Give the combination that picks some parts' columns."""
        return self.rows.combination(self[names])

    def recast(self, **parts: Positions) -> "Design":
        """Give some parts other columns."""
        return replace(self, parts={**self.parts, **parts})

    def without_proxies(self) -> "Design":
        """Give the design of the standard index."""
        none = np.zeros(0, dtype=int)
        return self.recast(proxies=none, instruments=none)

    def loaded(self, purpose: str) -> "Design":
        """Build the whole matrix, with weights that add up to one."""
        partition, rows = self.sample.in_memory(purpose), self.rows
        builder = cast(BlockBuilder, rows.parts.only)
        values, start = np.empty((len(rows.names), partition.size)), 0
        for _, block in builder.unweighted():
            values[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        given, clusters, labels = partition.row_weights(), None, partition.cluster_labels
        weights, counts = np.ones(partition.size) if given is None else given, partition.counts()
        weights = weights if counts is None else weights * counts
        if labels is not None:
            clusters, used = pd.factorize(partition.kept(partition.clusters))
            labels = labels[used]
        matrix = Matrix(
            rows.label,
            rows.names,
            rows.factored,
            values,
            weights / weights.sum(),
            clusters,
            labels,
            rows.strata,
            rows.categories,
            levels=builder.levels(slice(None), partition.size),
            places=builder.positions,
            counts=counts,
        )
        return self._on(matrix)

    def where(self, chosen: Mask, label: str) -> "Design":
        """Keep some rows of a loaded design."""
        return self._on(replace(self.matrix.where(chosen), label=label))

    def extended(self, columns: Floats) -> "Design":
        """Give a loaded design the part "added", with these columns (n, m)."""
        matrix = self.matrix.extended(columns)
        wider = _widened(self, matrix.rows, columns.shape[1])
        return replace(wider, in_memory=matrix)

    def _on(self, matrix: Matrix) -> "Design":
        return replace(self, rows=matrix.rows, in_memory=matrix)


def _moved(design: Design, rows: Rows, places: Positions) -> Design:
    """Put a design on other rows, which have its columns in these `places`."""
    parts = {name: places[positions] for name, positions in design.parts.items()}
    return Design(design.sample, rows, parts, [places[columns] for columns in design.under])


def _widened(design: Design, rows: Rows, regressed: int) -> Design:
    """Put a design on rows with more columns, of which some follow its factored ones."""
    factored, width = design.rows.factored, len(design.rows.names)
    places = np.r_[:factored, factored + regressed : width + regressed]
    return _moved(design, rows, places).recast(added=np.setdiff1d(range(len(rows.names)), places))


def _with_added(
    make: Callable[[Block], Floats], ours: list[Positions], regressed: int, block: Block
) -> Floats:
    (factored, others), added = ours, make(block)
    values = block.values
    return np.vstack([values[factored], added[:regressed], values[others], added[regressed:]])


def lay_out(sample: Sample, parts: Mapping[str, Terms], settings: Sequence[Setting] = ()) -> Design:
    """Place the parts in one matrix, and "effect" again under each setting."""
    return lay_out_each(sample, [parts], settings)[0]


def lay_out_each(
    sample: Sample, models: Sequence[Mapping[str, Terms]], settings: Sequence[Setting] = ()
) -> list[Design]:
    """Give some models' designs the same rows, so that they share passes, and one "effect"."""
    widest = [
        _widest_dummies(parts.get("effect", parts.get("shared")), settings) for parts in models
    ]
    if len({tuple(name for product in own for name in product.names) for own in widest}) > 1:
        return [lay_out(sample, parts, settings) for parts in models]
    for factor in dict.fromkeys(f for parts in models for t in parts.values() for f in t.factors):
        factor.check(sample)
    layout = _Layout()
    layout.place([Product((), ("Intercept",))])
    placed = [{name: layout.place(t.products) for name, t in parts.items()} for parts in models]
    check_width([(len(p.names), p.names[0]) for p, _, _ in layout.slots.values() if p])
    factored, constants = len(layout.names), {"constants": layout.constants} if settings else {}
    under = [layout.place_under(models[0]["effect"].products, setting) for setting in settings]
    categories = sample.categories
    strata = layout.place([] if sample.source.absorb else widest[0])
    builder = partial(BlockBuilder, list(layout.slots.values()), len(layout.names), categories)
    rows = Rows(
        sample.label,
        layout.names,
        factored,
        sample.nobs,
        sample.parts.map(builder),
        sample.cluster_labels,
        strata,
        categories,
        weighted=sample.source.weights is not None,
    )
    return [Design(sample, rows, positions | constants, under) for positions in placed]


def _widest_dummies(terms: Terms | None, settings: Sequence[Setting]) -> list[Product]:
    """Find the covariate with the most levels, which is treated as absorbing would treat it."""
    dummies = [
        product
        for product in (terms.products if terms else [])
        if [coding is not None for _, coding in product.factors] == [True]
        and len(product.names) > 1  # A yes or no is a number like any other, however it is stored.
        and not any(product.reads(setting.column) for setting in settings)
    ]
    return sorted(dummies, key=lambda product: (len(product.names), product.names))[-1:]


class _Layout:
    """The columns placed so far. One that parts share is built once."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.slots: dict[Any, Slot] = {}

    def place(self, products: Sequence[Product]) -> Positions:
        return np.array([place for p in products for place in self._slot(p, None, None)], int)

    @property
    def constants(self) -> Positions:
        return np.array([*self._slot(Product((), ("",)), None, "copy"), *self._slot(None, None, 0)])

    def place_under(self, products: Sequence[Product], setting: Setting) -> Positions:
        """Place some products as they would be under a setting.

        An indicator of the setting's column makes a product zero, or a copy of its other factors.
        All settings share those, or else the columns would grow as the square of the arms.
        """
        positions: list[int] = []
        for product in products:
            reading = [i for i, (f, _) in enumerate(product.factors) if setting.column in f.columns]
            if not reading:
                positions += self._slot(product, None, None)
            elif (
                len(reading) > 1
                or (chosen := _indicated(*product.factors[reading[0]], setting)) is None
            ):
                positions += self._slot(product, setting, setting)
            else:
                others = tuple(pair for i, pair in enumerate(product.factors) if i != reading[0])
                copy = Product(others, ("",) * (len(product.names) // len(chosen)))
                earlier = math.prod(
                    f.width if c is None else len(c.T) for f, c in others[: reading[0]]
                )
                places = np.reshape(self._slot(copy, None, "copy"), (-1, 1, earlier))
                positions += np.where(chosen[:, None], places, self.constants[1]).ravel().tolist()
        return np.array(positions, dtype=int)

    def _slot(self, product: Product | None, setting: Setting | None, kind: object) -> range:
        factors, names = product or ((), ("",))
        key = kind, *((f.key, None if c is None else c.tobytes()) for f, c in factors)
        if key not in self.slots:
            columns = slice(len(self.names), len(self.names) + len(names))
            self.slots[key] = Slot(product, setting, columns)
            self.names += names
        return range(len(self.names))[self.slots[key].columns]


def _indicated(factor: Factor, coding: Floats | None, setting: Setting) -> Mask | None:
    """Say which of a factor's columns are one under a setting, if all the others are zero."""
    if factor.columns != (setting.column,):
        return None
    chunk = with_setting({setting.column: np.zeros(1)}, setting)
    value = factor.evaluate(chunk, Partition("an arm", 1, chunk, None, None, None, None, {}))[0]
    values = np.atleast_1d(value if coding is None else coding[value])
    return values == 1 if ((values == 0) | (values == 1)).all() else None
