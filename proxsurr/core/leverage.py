"""The delete-one jackknife of a sample's regressions, from passes that need no refit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, inner, squared_norms
from proxsurr.core.blocks import BlockSource
from proxsurr.core.bundle import Bundles, bundled
from proxsurr.core.clusters import UnitRows
from proxsurr.core.corrections import corrections
from proxsurr.core.meat import Meat, meat_of
from proxsurr.core.ordinary import Ordinary
from proxsurr.core.plan import Plan
from proxsurr.core.rotations import rotations
from proxsurr.core.rows import Rows, added, each_added
from proxsurr.core.stage import Scores
from proxsurr.core.survey import EXACT_CLUSTER, EXACT_ROW, Request, Surveyed, survey

# Up to this many units, all are deleted exactly. With more, only those with a high leverage are,
# and the others' scores are corrected together, to first order. Correcting a few units alone would
# let a saved index give those away, as the difference between its two meats. So if any unit is
# deleted exactly, the others' scores are divided by one minus their leverage.
ALL_EXACT = 5000


def corrected(rows: Rows, sets: Sequence[Mapping[Scores, Floats]]) -> list[Meat]:
    """Give the meat of each set of scores along their directions, with the jackknife's."""
    alike = bundled([[Plan.of(*pair) for pair in wanted.items()] for wanted in sets])
    requests = _requests(rows, list(alike.values()))
    answers = _with_deleted(rows, requests, survey(rows, requests))
    meats: dict[int, Meat] = {}
    for numbers, request, answer in zip(alike, requests, answers, strict=True):
        found = _meats(rows, [sets[number] for number in numbers], request, answer)
        meats.update(zip(numbers, found, strict=True))
    return [meats[number] for number in range(len(sets))]


def _requests(rows: Rows, alike: list[Bundles]) -> list[Request]:
    labels = rows.cluster_labels
    if rows.units <= ALL_EXACT:
        return [
            Request(own, rotations(rows, own.sets), None, None, labels is None) for own in alike
        ]
    requests = []
    for bundles in alike:
        plans = [bundle.first for bundle in bundles.each]
        shares = None if labels is None else _leverages(rows, plans)
        deleted = labels is None and any(plan.divided for plan in plans)
        ordinary = [Ordinary(bundle, rows.nobs) for bundle in bundles.each]
        requests.append(Request(bundles, rotations(rows, bundles.sets), ordinary, shares, deleted))
    return requests


def _with_deleted(rows: Rows, requests: list[Request], answers: list[Surveyed]) -> list[Surveyed]:
    """Pass again for the deleted rows' meat, where the survey found some with a high leverage."""
    late = [
        number
        for number, answer in enumerate(answers)
        if rows.cluster_labels is None and len(answer.surveys[0].exact.units) and not answer.deleted
    ]
    if not late:
        return answers
    products = partial(row_products, [requests[number].bundles for number in late], True)
    found = iter(rows.reduce(products, each_added))
    return [
        own._replace(deleted=[(next(found), None) for _ in own.plain]) if number in late else own
        for number, own in enumerate(answers)
    ]


def _meats(
    rows: Rows, sets: list[Mapping[Scores, Floats]], request: Request, answer: Surveyed
) -> Iterator[Meat]:
    """Yield the meats of the sets that one request was for."""
    meats = list(map(partial(meat_of, rows), sets, answer.plain))
    held_out = any(bundle.first.held_out for bundle in request.bundles.each)
    divided = bool(answer.deleted)
    if rows.cluster_labels is not None:
        any_exact = request.shares is None or bool(request.shares.max() > EXACT_CLUSTER)
        divided = any_exact and not held_out
    most = max(EXACT_ROW, *(_most_leverage(rows, own.exact) for own in answer.surveys))
    by_bundle = [
        list(corrections(rows, request, number, found, divided))
        for number, found in enumerate(answer.surveys)
    ]
    by_set = request.bundles.by_set(by_bundle)
    for number, (meat, found) in enumerate(zip(meats, by_set, strict=True)):
        pairs = zip(meat.sources, found, strict=True)
        sources = [source._replace(working=own.working) for source, own in pairs]
        if meat.sums is None:
            matrix = answer.deleted[number][0] if divided else meat.matrix
            jackknife = Meat(matrix, sources, deleted=divided, most_leverage=most)
        else:
            exact = np.hstack([own.scores for own in found if own.scores is not None])
            sums = _cluster_scores(rows, meat.sums, exact, request.shares, divided, held_out)
            by_label = pd.DataFrame(sums, rows.cluster_labels, copy=False)
            jackknife = Meat(sums.T @ sums, sources, by_label, most_leverage=most)
        yield replace(meat, corrected=jackknife)


def _most_leverage(rows: Rows, exact: UnitRows) -> float:
    leverages = squared_norms(exact.values[:, : exact.width].T)
    of_units = leverages if rows.cluster_labels is None else np.bincount(exact.units, leverages)
    return float(of_units.max(initial=0))


def _cluster_scores(
    rows: Rows,
    plain: pd.DataFrame,
    exact: Floats,
    shares: Floats | None,
    divided: bool,
    held_out: bool,
) -> Floats:
    """Join the `exact` clusters' scores to the others' `plain` ones, (clusters, size)."""
    sums = exact
    if shares is not None:
        is_exact = (shares > EXACT_CLUSTER)[:, None]
        others = plain.to_numpy()[plain.index.get_indexer(rows.cluster_labels)]
        sums = np.where(is_exact, exact, others / (1 - shares[:, None] * ~is_exact * divided))
    if not held_out:
        return sums
    # Held-out residuals are not shrunk, but centring the scores hides part of a large cluster.
    constant = Scores(rows, rows.constant / np.sqrt(rows.total_weight), rows.constant)
    return sums / (1 - _leverages(rows, [Plan.of(constant, np.eye(1))])[:, None])


def row_products(alike: list[Bundles], deleted: bool, source: BlockSource) -> Sequence[Floats]:
    """Give each set's meat over a partition's rows, which may be `deleted`."""
    totals = [np.zeros((size, size)) for bundles in alike for size in bundles.sizes]
    for block in source.blocks():
        scores = (own for bundles in alike for own in bundles.scores(deleted, block))
        for total, own in zip(totals, scores, strict=True):
            total += inner(own, own)
    return totals


def _leverages(rows: Rows, plans: list[Plan]) -> Floats:
    """Give each cluster's largest summed leverage in any regression."""
    return rows.reduce(partial(_partition_leverages, plans, rows.cluster_labels), added).max(axis=0)


def _partition_leverages(plans: list[Plan], labels: pd.Index, source: BlockSource) -> Floats:
    places, sums = labels.get_indexer(source.cluster_labels), np.zeros((len(plans), len(labels)))
    for block in source.blocks():
        for plan, total in zip(plans, sums, strict=True):
            of_terms = squared_norms(plan.terms @ block.values)
            leverage = plan._replace(absorbed=plan.crossed).leverage(block, of_terms)
            np.add.at(total, places[block.clusters], leverage)
    return sums
