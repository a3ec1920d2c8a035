"""The pass that gathers what the leverage correction needs of a sample's regressions."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, add_by_code, gram, inner
from proxsurr.core.blocks import CONSTANT, Block, BlockSource
from proxsurr.core.bundle import Bundle, Bundles, Evaluated
from proxsurr.core.cells import Cells
from proxsurr.core.clusters import UnitRows
from proxsurr.core.events import outcome_values, three_values
from proxsurr.core.jackknife import FITS_ITSELF
from proxsurr.core.meat import Sums, Tally, merged_sums
from proxsurr.core.ordinary import Ordinary, OrdinarySums
from proxsurr.core.plan import Plan
from proxsurr.core.rotations import Rotation
from proxsurr.core.rounding import OF_SHARE
from proxsurr.core.rows import Rows, added
from proxsurr.core.tails import power_sums

# Rows with this much leverage are deleted exactly, and so are clusters with more than the second.
EXACT_ROW, EXACT_CLUSTER = 0.05, 0.01
_MAY_BE_THIN = 0.2
_BUFFER_BLOCKS, _BUFFER_CELLS = 16, 2**21
_USUAL_RANK = 32  # Wide designs are mostly dummies, of which a cluster varies few.
_COMPRESSED_FROM = 6


class Survey(NamedTuple):
    """What one bundle needs of some rows, with weights w and terms q.

    `exact` holds (q, residuals, the root of w, w q) for the units to delete exactly, and `cells`
    their sums by absorbed level. `rare` has the rows that may make a level by themselves, and
    `ordinary` the sums over the other units. `gram` is sum(w q q'), or zero if unweighted. `tails`
    has the residuals' `power_sums`, `leaning` is sum(h e^2 q' / sqrt(w)) for the leverage h within
    strata, `tilt` the same with e |e|, and `reach` sum(h q sqrt(w)). `spread` has the fit's second
    and fourth moments.
    `weights` has the weight of the rows with a residual, sum(w (1 - h)) for the whole leverage,
    sum(w) and sum(w^2), where equal weights count as one. If there are clusters and all are deleted
    exactly, `by_cluster` has each one's sums of w and of w e.
    `outcomes` has the `three_values` of the bundle's.
    """

    exact: UnitRows
    cells: Cells
    rare: Floats
    ordinary: OrdinarySums
    gram: Floats
    weights: Floats
    tails: Floats
    leaning: Floats
    tilt: Floats
    reach: Floats
    spread: Floats
    by_cluster: Floats
    outcomes: Floats


class Request(NamedTuple):
    """Some `bundles` to survey, their `rotations`, and which units are deleted exactly.

    That is all of them if none are `ordinary`. Otherwise it goes by the rows' leverage in any of
    the bundles, or by the clusters' `shares` of it. Rows that are known to be `deleted` also
    give the meat of those scores.
    """

    bundles: Bundles
    rotations: list[Rotation]
    ordinary: list[Ordinary] | None
    shares: Floats | None
    deleted: bool

    @property
    def summed(self) -> list[int]:
        """The numbers of the sets whose scores are summed."""
        return sorted({rotation.source for rotation in self.rotations})


class Surveyed(NamedTuple):
    """Each set's `plain` sums and any of `deleted` rows, and each bundle's survey."""

    plain: list[Sums]
    deleted: list[Sums]
    surveys: list[Survey]


def survey(rows: Rows, requests: list[Request]) -> list[Surveyed]:
    """Meet some requests in one pass."""
    labels = rows.cluster_labels
    found = rows.reduce(partial(_partition, requests, labels), partial(_each, labels is not None))
    return [
        Surveyed(_rotated(request, own.plain), _rotated(request, own.deleted), own.surveys)
        for request, own in zip(requests, found, strict=True)
    ]


def _rotated(request: Request, sums: list[Sums]) -> list[Sums]:
    """Give every set's sums, from those of the sets that are summed, if there are any."""
    by_source = dict(zip(request.summed, sums, strict=False))
    return [own.of(by_source[own.source]) for own in request.rotations] if sums else []


def _partition(
    requests: list[Request], labels: pd.Index | None, source: BlockSource
) -> list[Surveyed]:
    places = None if labels is None else labels.get_indexer(source.cluster_labels)
    clusters = 0 if labels is None else len(labels)
    collectors = [_Collector(own, source.cluster_labels, places, clusters) for own in requests]
    for block in map(Block.per_copy, source.blocks()):
        for collector in collectors:
            collector.add(block)
    return [collector.surveyed() for collector in collectors]


class _Collector:
    """Meets a request on a partition, whose clusters have some `places` among all `clusters`."""

    def __init__(
        self, request: Request, labels: pd.Index | None, places: Floats | None, clusters: int
    ) -> None:
        self._request, self._places, self._summed = request, places, request.summed
        sets = [request.bundles.sets[number] for number in self._summed]
        sizes = [sum(len(plan.residuals) * plan.summed for plan in plans) for plans in sets]
        self._plain = [Tally(size, labels) for size in sizes]
        self._deleted = [Tally(size, None) for size in sizes if request.deleted]
        self._surveys: list[list[Survey]] = []
        self._few = 0 if request.ordinary else clusters

    def add(self, block: Block) -> None:
        """Add the values of one copy of each of a block's rows."""
        bundles, _, ordinary, by_cluster, _ = self._request
        evaluated = bundles.evaluate(block)
        for tallies, deleted in (self._plain, False), (self._deleted, True):
            residuals = bundles.residuals(evaluated, deleted) if tallies else []
            for tally, number in zip(tallies, self._summed, strict=False):
                tally.add(bundles.factors(number, evaluated, residuals), block)
        if self._places is not None:
            block = block._replace(clusters=self._places[block.clusters])
        shares = None if by_cluster is None else by_cluster[block.clusters]
        exact, surveys = self._exact(evaluated, shares), []
        for number, (bundle, own) in enumerate(zip(bundles.each, evaluated, strict=True)):
            sums = ordinary[number].sums(block, own, exact, shares) if ordinary else OrdinarySums()
            surveys.append(_survey_block(block, exact, bundle, own, sums, self._few))
        self._surveys.append(surveys)
        held, cells = len(self._surveys), sum(own.gram.size for own in surveys)
        if held > _BUFFER_BLOCKS or held * cells > _BUFFER_CELLS:
            self._surveys = [_merged(self._places is not None, self._surveys)]

    def surveyed(self) -> Surveyed:
        """Give the totals."""
        plain, deleted = ([tally.sums() for tally in own] for own in (self._plain, self._deleted))
        return Surveyed(plain, deleted, _merged(self._places is not None, self._surveys))

    def _exact(self, evaluated: list[Evaluated], shares: Floats | None) -> Mask:
        if self._request.ordinary is None:
            return np.ones(len(evaluated[0].leverage), dtype=bool)
        if shares is not None:
            return shares > EXACT_CLUSTER
        pairs = zip(self._request.bundles.each, evaluated, strict=True)
        # With very many absorbed levels, a small one is no reason to delete its rows exactly.
        leverages = (own.of_terms if b.first.divided else own.leverage for b, own in pairs)
        return reduce(np.maximum, leverages) >= EXACT_ROW - OF_SHARE


def _survey_block(
    block: Block,
    exact: Mask,
    bundle: Bundle,
    evaluated: Evaluated,
    ordinary: OrdinarySums,
    few: int,
) -> Survey:
    terms = evaluated.terms
    leverage = evaluated.leverage
    copies = block.copies
    given = block.weights
    weights = copies if given is None else copies * given
    total = weights.sum()
    squares = total if given is None else inner(weights, given)
    with_residual = inner(weights, leverage < 1 - FITS_ITSELF)
    residuals = evaluated.residuals if given is None else evaluated.residuals / np.sqrt(given)
    within = bundle.first.within_strata(block, evaluated.of_terms) * copies
    leaning = evaluated.residuals * (within if given is None else within / np.sqrt(given))
    return Survey(
        *_exact_rows(block, exact, bundle.first, evaluated),
        _rare_rows(block, bundle.first, evaluated),
        ordinary,
        np.zeros((len(terms),) * 2) if given is None else gram(terms, weights),
        np.array([with_residual, total - inner(weights, leverage), total, squares]),
        power_sums(residuals, None if given is None and block.counts is None else weights),
        inner(leaning * evaluated.residuals, terms),
        inner(leaning * np.abs(evaluated.residuals), terms),
        inner(terms, within if given is None else within * np.sqrt(given)),
        _even_moments(evaluated.fitted, copies, copies / block.values[CONSTANT] ** 2),
        _by_cluster(block, evaluated.residuals, few),
        outcome_values(bundle.stacked_outcomes, block),
    )


def _by_cluster(block: Block, residuals: Floats, clusters: int) -> Floats:
    sums, root = np.zeros((1 + len(residuals), clusters)), block.values[CONSTANT]
    if clusters and block.clusters is not None:
        add_by_code(sums, block.clusters, np.vstack([root, residuals]) * (root * block.copies))
    return sums


def _exact_rows(
    block: Block, exact: Mask, plan: Plan, evaluated: Evaluated
) -> tuple[UnitRows, Cells]:
    """Give a block's `exact` and `cells`."""
    chosen = np.flatnonzero(exact)
    if block.counts is not None and block.clusters is None:
        chosen = chosen.repeat(block.counts[chosen].astype(int))
    which = slice(None) if block.counts is None and len(chosen) == len(exact) else chosen
    weights = np.ones(len(chosen)) if block.weights is None else block.weights[which]
    terms = evaluated.terms[:, which]
    columns = [terms, evaluated.residuals[:, which], np.sqrt(weights)[None]]
    if block.weights is not None or plan.crossed:
        columns.append(terms * weights)
    kept = np.empty((len(chosen), sum(map(len, columns))))  # By row, which later steps gather.
    np.concatenate(columns, out=kept.T)
    units, roots = np.zeros(len(chosen), dtype=int), np.ones((1, 1))
    if block.clusters is not None:
        units = block.clusters[which]
        if block.counts is not None:  # A cluster's copies go together, so one row stands for them.
            roots = np.sqrt(block.counts[which])[:, None]
            kept *= roots
    rows = UnitRows(kept, units, len(terms))
    if not plan.crossed:
        return rows, Cells(units[:0], units[:0], kept[:0])
    levels, dummies = plan.crossed.dummies(block, which)
    own = dummies[:, None] * roots
    return rows, Cells(units, levels, np.hstack([own, own * weights[:, None], kept]) * own)


def _rare_rows(block: Block, plan: Plan, evaluated: Evaluated) -> Floats:
    """Give the rows that `thin_levels` looks through."""
    rare = np.flatnonzero(evaluated.of_terms > _MAY_BE_THIN)
    if block.counts is not None:
        rare = rare.repeat(block.counts[rare].astype(int))
    weights = np.ones(len(rare)) if block.weights is None else block.weights[rare]
    of_levels = plan.absorbed.dummies(block, rare) if plan.absorbed else np.zeros((2, len(rare)))
    return np.vstack([evaluated.terms[:, rare], weights, *of_levels]).T


def _even_moments(scaled: Floats, copies: Floats, inverse: Floats) -> Floats:
    """Give sum(w x^2) and sum(w x^4), (2, m), from m rows of x times the root of w.

    `inverse` is each row's copies over its weight.
    """
    squares = np.square(scaled)
    return np.array([inner(squares, copies), inner(np.square(squares, out=squares), inverse)])


def _each(clustered: bool, parts: list[list[Surveyed]]) -> list[Surveyed]:
    """Combine the partitions' answers to each request."""
    combined = []
    for answers in zip(*parts, strict=True):
        *both, surveys = zip(*answers, strict=True)
        plain, deleted = ([merged_sums(list(s)) for s in zip(*own, strict=True)] for own in both)
        combined.append(Surveyed(plain, deleted, _merged(clustered, list(surveys))))
    return combined


def _merged(clustered: bool, parts: list[list[Survey]]) -> list[Survey]:
    merged, parts = [], list(filter(None, parts))
    if len(parts) == 1 and not (clustered and any(len(own.cells.units) for own in parts[0])):
        return parts[0]
    for surveys in zip(*parts, strict=True):
        pieces, by_cell, rare, ordinary, *others, outcomes = zip(*surveys, strict=True)
        exact, cells = UnitRows.joined(list(pieces)), Cells.joined(list(by_cell))
        if clustered and len(cells.units):
            cells = cells.added()
        if clustered and len(pieces) > 1 and _worth_compressing(exact):
            exact = exact.compressed()
        sums = OrdinarySums(*(added(list(part)) for part in zip(*ordinary, strict=True)))
        totals = [*(added(list(part)) for part in others), three_values(np.hstack(outcomes))]
        merged.append(Survey(exact, cells, np.vstack(rare), sums, *totals))
    return merged


def _worth_compressing(rows: UnitRows) -> bool:
    """Say whether the clusters have several times the rows that compressing would leave."""
    left = np.count_nonzero(np.bincount(rows.units)) * min(rows.width, _USUAL_RANK)
    return bool(len(rows.units) > _COMPRESSED_FROM * left)
