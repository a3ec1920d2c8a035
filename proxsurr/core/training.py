"""The cross-products of any folds and arms of a sample, from one pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, inner, ratio
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.partitions import Partitions
from proxsurr.core.rows import Rows, triangle
from proxsurr.core.split import Batch, Split

_ROUNDING, _PRESENT = 1e-14, 1e-12
NO_FOLD = -1
_ABSENT = 1e-13  # Rows with less than this share of a direction's sum of squares lack it.


@dataclass(frozen=True, eq=False)
class Summed(Rows):
    """Rows whose `product` and its `root` are known already."""

    root: Floats = field(kw_only=True)

    @cached_property
    def factor(self) -> Floats:
        """The triangle R with R'R = X'WX."""
        return self.root


class Whitening(NamedTuple):
    """A sample's factored columns as r orthonormal ones, in which sums lose no digits.

    `forth` (r, factored) makes those, and `back` (r, K) expresses any combination in them.
    """

    forth: Floats
    back: Floats

    @classmethod
    def of(cls, rows: Rows) -> Whitening:
        """Whiten on all the rows."""
        norms = np.linalg.norm(rows.factor, axis=0)
        scale = ratio(np.ones(len(norms)), norms, 0)
        _, sizes, axes = np.linalg.svd(rows.factor * scale, full_matrices=False)
        sizes, axes = sizes[sizes > _ROUNDING, None], axes[sizes > _ROUNDING]
        return cls((axes / sizes * scale)[:, : rows.factored], axes * sizes * norms)

    def columns(self, batch: Batch) -> Floats:
        """Give the r columns, unweighted."""
        return self.forth @ batch.values[: self.forth.shape[1]]

    def roots(self, products: Floats) -> Floats:
        """Give R (..., r, K) with R'R = X'WX, from some rows' whitened products (..., r, r)."""
        shares, axes = np.linalg.eigh(products)
        lengths = np.sqrt(np.where(shares > _ABSENT, shares, 0))
        roots = (axes * lengths[..., None, :]).swapaxes(-1, -2) @ self.back
        norms = np.linalg.norm(roots, axis=-2, keepdims=True)
        return roots * (norms > 1e-9 * np.linalg.norm(self.back, axis=0))


@dataclass(frozen=True, eq=False)
class FoldSums:
    """The sums of each fold and arm: whitened `products`, the columns' `sums`, and row `counts`.

    The products are (folds, arms, kinds, r, r). A second kind is the rows without an outcome.
    """

    rows: Rows
    whitening: Whitening
    products: Floats
    sums: Floats
    counts: Floats

    @classmethod
    def of(cls, split: Split, whitening: Whitening, arms: int, response: int | None) -> FoldSums:
        """Pass over a sample. Any column `response` is zero in the rows without an outcome."""
        shape = split.count, arms, 1 if response is None else 2
        products, sums, counts = split.total(partial(_cell_sums, whitening, shape, response))
        return cls(split.rows, whitening, products, sums.sum(axis=2), counts.sum(axis=2))

    def training(self, fold: int) -> Training:
        """Give the rows outside a fold, whose sums are the total less the fold's own."""
        by_fold = self.products, self.sums, self.counts
        products, sums, counts = (
            total if fold == NO_FOLD else total - own[fold]
            for total, own in zip(self._totals, by_fold, strict=True)
        )
        rows = self._rows(
            products.sum(axis=(0, 1)), sums.sum(axis=0), counts.sum(), self.rows.label
        )
        weight = sums[:, CONSTANT].sum()
        shares = sums[:, CONSTANT] / weight
        return Training(fold, rows, weight, shares, self.whitening, products[:, 0])

    def inside(self, train: Training) -> Floats:
        """Give each fold's part (folds, arms, r, r) of some training rows' `products`."""
        return self.products[np.arange(len(self.products)) != train.left_out, :, 0]

    def least_outside(self, terms: Floats) -> Floats:
        """Give the least share of an arm's squares that lies outside each fold, (2, folds).

        The least is over the arms, and over all linear combinations of some `terms` (K, k). The
        second row skips combinations that lie wholly in the fold, as a rare level's dummy can.
        """
        whitened, least = self.whitening.back @ terms, np.ones((2, len(self.products)))
        for by_fold in (whitened.T @ self.products[:, :, 0] @ whitened).swapaxes(0, 1):
            sizes, axes = np.linalg.eigh(by_fold.sum(axis=0))
            present = sizes > _PRESENT * sizes[-1]
            basis = axes[:, present] / np.sqrt(sizes[present])
            shares = 1 - np.linalg.eigvalsh(basis.T @ by_fold @ basis)
            least = np.minimum(least, np.min([shares, np.where(shares > _PRESENT, shares, 1)], 2))
        return least

    def arm(self, arm: int, label: str) -> Rows:
        """Give one arm's rows."""
        products, sums, counts = (total[arm] for total in self._totals)
        return self._rows(products.sum(axis=0), sums, counts, label)

    @cached_property
    def _totals(self) -> list[Floats]:
        return [own.sum(axis=0) for own in (self.products, self.sums, self.counts)]

    def _rows(self, products: Floats, sums: Floats, count: Any, label: str) -> Rows:
        root = triangle([self.whitening.roots(products)]) / np.sqrt(sums[CONSTANT])
        product = root.T @ root
        product[CONSTANT] = product[:, CONSTANT] = sums / sums[CONSTANT]
        names, factored = self.rows.names, self.rows.factored
        return Summed(
            label, names, factored, int(count), Partitions([]), None, product=product, root=root
        )


class Training(NamedTuple):
    """The `rows` outside the fold `left_out`, with their `weight` scaled to one.

    The arms have these `shares` of it. `products` (arms, r, r) are those of each arm's rows with
    an outcome.
    """

    left_out: int
    rows: Rows
    weight: float
    shares: Floats
    whitening: Whitening
    products: Floats

    def roots(self) -> Floats:
        """Give a root (arms, r, K) of each of the `products`, on the scale of the `rows`."""
        return self.whitening.roots(self.products) / np.sqrt(self.weight)


def _cell_sums(
    whitening: Whitening, shape: tuple[int, int, int], response: int | None, batch: Batch
) -> list[Floats]:
    size, rank = int(np.prod(shape)), len(whitening.forth)
    products, sums = np.zeros((size, rank, rank)), np.zeros((size, len(batch.values)))
    cells = batch.folds * shape[1] + batch.arms
    if response is not None:
        cells = 2 * cells + (batch.values[response] == 0)
    for cell, own in batch.by(cells):
        columns = whitening.columns(own)
        columns *= np.sqrt(own.weights)
        products[cell], sums[cell] = inner(columns, columns), own.values @ own.weights
    found = products, sums, np.bincount(cells, minlength=size)
    return [part.reshape(*shape, *part.shape[1:]) for part in found]
