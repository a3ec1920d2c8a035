"""The delete-one jackknife of a sample's regressions, from a pass that needs no refit."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.clusters import UnitRows
from proxsurr.core.jackknife import Jackknife, thin_levels, under_shocks
from proxsurr.core.meat import Meat
from proxsurr.core.rows import CONSTANT, Block, BlockSource, Rows, added
from proxsurr.core.stage import Scores
from proxsurr.core.tails import modelled_variances
from proxsurr.core.working import Moments, WorkingModel

# Up to this many units, all are deleted exactly. With more, only those with a leverage over
# these bounds are, and the others' scores are corrected together, to first order.
_ALL_EXACT = 5000
_EXACT_ROW, _EXACT_CLUSTER = 0.05, 0.01
_MAY_BE_THIN = 0.2
_BUFFER_BLOCKS = 8
_USUAL_RANK = 32  # Wide designs are mostly dummies, of which a cluster varies few.


def corrected(rows: Rows, wanted: Mapping[Scores, Floats], meat: Meat) -> Meat:
    """Give the jackknife's meat, from the plain one of the same scores and directions."""
    plans = [_Plan.of(scores, directions) for scores, directions in wanted.items()]
    shares = None if meat.sums is None else _cluster_shares(rows, plans, meat.sums.index)
    bound = 0.0 if rows.nobs <= _ALL_EXACT else _EXACT_ROW
    surveys = rows.reduce(
        partial(_survey_partition, plans, shares, bound), partial(_merged, shares is not None)
    )
    count = len(surveys[0].exact.units) if shares is None else len(shares)
    # Correcting a few units alone would let a saved index give those away, as the difference
    # between its two meats. So if any unit is deleted exactly, the others are to first order.
    units, picked = (
        (rows.nobs, count) if shares is None else (count, shares.gt(_EXACT_CLUSTER).sum())
    )
    mixed = 0 < picked < units and not any(scores.held_out for scores in wanted)
    sources, plain, deleted = [], [], []
    for (scores, directions), survey, source in zip(
        wanted.items(), surveys, meat.sources, strict=True
    ):
        gram = survey.gram if survey.gram.any() else np.eye(len(survey.gram))
        given = count, scores.residuals.shape[1], directions, gram
        exact, correlated = survey.exact._replace(values=survey.exact.values[:, :-1]), None
        if shares is None:
            exact = exact._replace(units=np.arange(count))
        elif picked == units:
            correlated = under_shocks(survey.exact, *given)
        jackknife = Jackknife(exact, *given)
        plain.append(jackknife.plain)
        deleted.append(jackknife.plain if scores.held_out else jackknife.scores)
        working = _working(
            scores, directions, survey, _moments(survey, jackknife, mixed), correlated
        )
        sources.append(source._replace(working=working))
    before, after = np.hstack(plain), np.hstack(deleted)
    if meat.sums is None or shares is None:
        others = 0 * meat.matrix if count == rows.nobs else meat.matrix - before.T @ before
        if mixed:
            others = rows.total(partial(_ordinary_rows_meat, plans), 0 * meat.matrix)
        return Meat(others + after.T @ after, sources)
    sums = meat.sums.to_numpy() - before + after
    if mixed:
        sums /= 1 - shares.where(shares <= _EXACT_CLUSTER, 0).to_numpy()[:, None]
    if any(scores.held_out for scores in wanted):
        # Held-out residuals are not shrunk, but centring the scores hides part of a large cluster.
        constant = Scores(rows, rows.constant / np.sqrt(rows.total_weight), rows.constant)
        sums /= 1 - _cluster_leverages(rows, [_Plan.of(constant, np.eye(1))], shares.index)[:, None]
    return Meat(sums.T @ sums, sources, pd.DataFrame(sums, meat.sums.index, copy=False))


class _Plan(NamedTuple):
    """A regression's combinations, transposed. `fitted` is centred."""

    terms: Floats
    residuals: Floats
    fitted: Floats
    directions: Floats

    @classmethod
    def of(cls, scores: Scores, directions: Floats) -> "_Plan":
        fitted = (
            scores.residuals[:, :0] if scores.fitted is None else scores.rows.centred(scores.fitted)
        )
        return cls(
            scores.instruments.T.copy(), scores.residuals.T.copy(), fitted.T.copy(), directions
        )


class _Survey(NamedTuple):
    """What one regression needs of some rows, with weights w, terms q and loadings a.

    `exact` holds (q, residuals, w q, the root of w) for the units to delete exactly, and `rare`
    (q, w) for rows that may make a level by themselves. Over the others, with leverage h, `shrunk`
    is sum(h w a a') and `squares` sum((w a^2)^2). `gram` is sum(w q q'), or zero if unweighted.
    `tails` has the second and fourth moments of the residuals, and `spread` those of the fit.
    """

    exact: UnitRows
    rare: Floats
    shrunk: Floats
    squares: Floats
    gram: Floats
    weight: Floats
    tails: Floats
    spread: Floats


def _moments(survey: _Survey, exact: Jackknife, mixed: bool) -> Moments:
    """Join the exact units to the others, whose scores are plain unless the two are `mixed`."""
    true, shrunk = exact.true, survey.shrunk
    expected = true - exact.covered + (shrunk if mixed else -shrunk) + exact.expected
    # Clusters' squares are not sums over rows, so the bound stands in for them.
    squares = survey.squares if survey.squares.any() else np.diag(true) * np.diag(shrunk)
    return Moments(true, expected, shrunk + exact.quartic, squares + exact.squares, exact.rank)


def _working(
    scores: Scores,
    directions: Floats,
    survey: _Survey,
    independent: Moments,
    correlated: Moments | None,
) -> WorkingModel:
    rows, (second, fourth) = scores.rows, survey.tails / survey.weight
    left = max(rows.nobs - scores.instruments.shape[1], 1) / rows.nobs
    return WorkingModel(
        independent,
        correlated,
        thin_levels(survey.rare) @ directions.T,
        second / left,
        fourth / np.maximum(second**2, np.finfo(float).tiny),
        modelled_variances(scores, directions, *survey.spread / rows.total_weight),
        scores.held_out,
    )


def _ordinary_rows_meat(plans: list[_Plan], block: Block) -> Floats:
    """Give sum(s s') / (1 - h)^2 over the rows that are not deleted exactly."""
    terms = [plan.terms @ block.values for plan in plans]
    leverages = np.array([_squared_norms(part) for part in terms])
    ordinary, scores = leverages.max(axis=0) < _EXACT_ROW, []
    for plan, part, leverage in zip(plans, terms, leverages, strict=True):
        residuals = plan.residuals @ block.values * ordinary / (1 - leverage * ordinary)
        scores.append((residuals[:, None] * (plan.directions @ part)).reshape(-1, len(ordinary)))
    return np.vstack(scores) @ np.vstack(scores).T


def _cluster_shares(rows: Rows, plans: list[_Plan], labels: pd.Index) -> pd.Series:
    """Give the leverage that decides how each cluster is deleted: with few clusters, one."""
    few = len(labels) <= _ALL_EXACT
    return pd.Series(1.0 if few else _cluster_leverages(rows, plans, labels), labels)


def _cluster_leverages(rows: Rows, plans: list[_Plan], labels: pd.Index) -> Floats:
    """Give each cluster's largest summed leverage in any regression."""
    return rows.reduce(partial(_partition_leverages, plans, labels), added).max(axis=0)


def _partition_leverages(plans: list[_Plan], labels: pd.Index, source: BlockSource) -> Floats:
    places, sums = labels.get_indexer(source.cluster_labels), np.zeros((len(plans), len(labels)))
    for values, clusters, _ in source.blocks():
        for plan, total in zip(plans, sums, strict=True):
            np.add.at(total, places[clusters], _squared_norms(plan.terms @ values))
    return sums


def _survey_partition(
    plans: list[_Plan], shares: pd.Series | None, bound: float, source: BlockSource
) -> list[_Survey]:
    places = None if shares is None else shares.index.get_indexer(source.cluster_labels)
    found: list[list[_Survey]] = []
    for block in source.blocks():
        terms = [plan.terms @ block.values for plan in plans]
        leverages = [_squared_norms(part) for part in terms]
        if places is None or shares is None:
            units, of_units = np.zeros(len(leverages[0]), dtype=int), leverages
            exact = np.max(leverages, axis=0) >= bound
        else:
            units = places[block.clusters]
            of_units = [shares.to_numpy()[units]] * len(plans)
            exact = of_units[0] > _EXACT_CLUSTER
        given = zip(plans, terms, leverages, of_units, strict=True)
        found.append([_survey_block(block, units, exact, *each) for each in given])
        if len(found) > _BUFFER_BLOCKS:
            found = [_merged(shares is not None, found)]
    return _merged(shares is not None, found)


def _survey_block(
    block: Block,
    units: Positions,
    exact: Floats,
    plan: _Plan,
    terms: Floats,
    leverage: Floats,
    of_unit: Floats,
) -> _Survey:
    values, clusters, given = block
    weights = np.ones(len(leverage)) if given is None else given
    residuals, rare = plan.residuals @ values, leverage > _MAY_BE_THIN
    columns = [terms, residuals] if given is None else [terms, residuals, terms * given]
    chosen, roots = np.flatnonzero(exact), np.sqrt(weights)[None]
    shrunk, squares = np.zeros((len(plan.directions),) * 2), np.zeros(len(plan.directions))
    if len(chosen) < len(exact):
        loadings = plan.directions @ terms
        loadings *= np.sqrt(weights * ~exact)
        shrunk = (loadings * of_unit) @ loadings.T
        squares = _squared_norms((loadings * loadings).T) if clusters is None else squares
    return _Survey(
        UnitRows(
            np.hstack([part.T[chosen] for part in [*columns, roots]]), units[chosen], len(terms)
        ),
        np.vstack([terms[:, rare], weights[rare]]).T,
        shrunk,
        squares,
        np.zeros((len(terms),) * 2) if given is None else columns[2] @ terms.T,
        weights.sum(),
        _even_moments(residuals, weights),
        _even_moments(plan.fitted @ values, values[CONSTANT] ** 2),
    )


def _even_moments(scaled: Floats, weights: Floats) -> Floats:
    """Give sum(w x^2) and sum(w x^4), (2, m), from m rows of x times the root of w."""
    squares = scaled * scaled
    return np.array([squares.sum(axis=1), (squares * squares) @ (1 / weights)])


def _squared_norms(columns: Floats) -> Floats:
    return np.einsum("kn,kn->n", columns, columns)


def _merged(clustered: bool, parts: list[list[_Survey]]) -> list[_Survey]:
    merged = []
    for surveys in zip(*filter(None, parts), strict=True):
        pieces, rare, *sums = zip(*surveys, strict=True)
        exact = UnitRows.joined(list(pieces))
        # Compressing pays only once the clusters have more rows than it would leave them.
        if clustered and len(pieces) > 1 and len(exact.units) > 2 * _most_left(exact):
            exact = exact.compressed()
        merged.append(_Survey(exact, np.vstack(rare), *(added(list(part)) for part in sums)))
    return merged


def _most_left(rows: UnitRows) -> int:
    return int(np.count_nonzero(np.bincount(rows.units))) * min(rows.width, _USUAL_RANK)
