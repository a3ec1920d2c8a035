"""From a bundle's survey to the working model of each of its plans."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, add_by_code, ratio
from proxsurr.core.blocks import CONSTANT, Block, BlockSource
from proxsurr.core.bundle import Bundle
from proxsurr.core.cells import with_rest_of_levels
from proxsurr.core.clustering import measure_clustering
from proxsurr.core.events import has_two_values
from proxsurr.core.jackknife import Jackknife, thin_levels
from proxsurr.core.noise_laws import Residual
from proxsurr.core.noise_models import ROWS_PER_KURTOSIS, modelled_variances
from proxsurr.core.plan import Plan
from proxsurr.core.quiet_weights import QuietWeights
from proxsurr.core.rows import Rows, added
from proxsurr.core.shape import Shape
from proxsurr.core.small_levels import with_noise_of_levels
from proxsurr.core.survey import EXACT_CLUSTER, Request, Survey
from proxsurr.core.tails import Tails
from proxsurr.core.working import HEAVY_ERRORS, Moments, WorkingModel

_MORE_FROM_TAIL, _MOST_OVER_STEADY = 20, 2
_FEW_LUMPY = 48  # More clusters than this seldom lack an event that is not rare.
_SMALL_LEVEL = 50  # Larger ones take little of an event into their mean.
_OF_PAIRS = 0.5  # Only levels of one row take a larger share, and those carry no effect.
_EVEN_WEIGHTS = 0.99  # The effective share of rows above which the weights hardly differ.


class Correction(NamedTuple):
    """A plan's working model, and with clusters the exact ones' `scores` (clusters, size)."""

    working: WorkingModel
    scores: Floats | None


def corrections(
    rows: Rows, request: Request, which: int, found: Survey, divided: bool
) -> Iterator[Correction]:
    """Yield the correction of each plan in one of a request's bundles.

    The scores of its ordinary units are plain, or `divided` by one minus their leverage.
    """
    bundle, clustered = request.bundles.each[which], rows.cluster_labels is not None
    all_exact = request.shares is None or bool(request.shares.min() > EXACT_CLUSTER)
    few_clusters = all_exact and not rows.independent
    jackknives, thin = _jackknives(rows, bundle, found), thin_levels(found.rare)
    known: dict[int, tuple[Moments, Moments | None]] = {}
    for number, plan in enumerate(bundle.plans):
        along, own = bundle.along[number], bundle.residuals[number]
        jackknife = jackknives[along]
        if along not in known:
            moments = jackknife.independent(plan.masks)
            if request.ordinary:
                shrinking = divided and not plan.held_out
                moments = request.ordinary[which].joined(number, found.ordinary, moments, shrinking)
            known[along] = moments, jackknife.correlated(plan.masks) if few_clusters else None
        about = found._replace(
            tails=found.tails[:, own],
            leaning=found.leaning[own],
            tilt=found.tilt[own],
            spread=found.spread[:, bundle.fitted[number]],
            by_cluster=found.by_cluster[np.r_[0, 1 + own]],
            outcomes=found.outcomes[bundle.outcomes[number]],
        )
        scores = jackknife.scores(own, plan.held_out) if clustered else None
        yield Correction(_working_model(rows, plan, about, *known[along], thin, scores), scores)


def _jackknives(rows: Rows, bundle: Bundle, found: Survey) -> list[Jackknife]:
    """Delete the exact units along each of a bundle's directions."""
    plan, labels, exact, cells = bundle.first, rows.cluster_labels, found.exact, found.cells
    count, weighted, links = len(exact.units if labels is None else labels), found.gram.any(), None
    if labels is None:
        exact = exact._replace(units=np.arange(count))
        cells = cells._replace(units=np.arange(len(cells.units)))
    gram = found.gram if weighted else np.eye(len(found.gram))
    if plan.crossed and len(exact.units):
        levels = len(plan.crossed.weights[plan.crossed.main])
        totals = np.tile(np.eye(1, 1 + len(gram)), (levels, 1))
        if weighted:
            totals = rows.reduce(partial(_level_totals, plan, totals.shape), added)
        exact, links = with_rest_of_levels(exact, cells, totals, labels is not None)
    batches, residuals = list(exact.batches()), bundle.residual_count
    return [Jackknife(batches, count, residuals, own, gram, links) for own in bundle.directions]


def _working_model(
    rows: Rows,
    plan: Plan,
    found: Survey,
    moments: Moments,
    correlated: Moments | None,
    thin: Floats,
    scores: Floats | None,
) -> WorkingModel:
    may_lack = _bridge_may_lack_events(rows, plan, found, moments)
    if may_lack and _strata(rows, plan) * _SMALL_LEVEL > rows.nobs:
        plan, found = with_noise_of_levels(rows, plan, found)
    noise, tails, trust = _noise(rows, plan, found)
    of_clusters, clustering, design_effect = None, None, np.ones(len(noise))
    if found.by_cluster.size and not rows.independent:
        of_clusters = Tails.of_clusters(found.by_cluster, found.tails[0])
    if not rows.independent and _may_lack_events(tails, of_clusters, moments):
        clustering, design_effect = measure_clustering(rows, plan, found)
    shape = _shape(rows, plan, found, noise, tails, design_effect, of_clusters)
    if scores is not None and of_clusters is not None and (plan.of_arms or plan.held_out):
        shape = shape._replace(cluster_tilt=_cluster_tilt(scores, moments) / plan.left)
    if plan.fitted.size and not (plan.of_arms or plan.held_out or rows.linearised):
        shape = shape._replace(shift=plan.directions @ plan.terms @ rows.cross_product[CONSTANT])
    spread = found.spread / rows.total_weight
    known = plan.residuals, noise, shape.rows.asymmetry, design_effect, trust
    modelled = modelled_variances(rows, plan, spread, list(map(Residual, *known)), may_lack)
    if modelled is not None and rows.log_link_mean is not None:
        # Rows that lack the tail understate an exponential and its noise at once.
        more = 1 + min(_MORE_FROM_TAIL * shape.rows.kurtosis[0] / rows.nobs, 1)
        modelled = modelled._replace(variances=modelled.variances * more, sides=0 * modelled.sides)
    return WorkingModel(
        moments.shrunk(plan.left),
        correlated,
        thin @ plan.directions.T,
        noise,
        shape,
        modelled,
        plan.held_out,
        plan.of_arms,
        clustering,
    )


def _bridge_may_lack_events(rows: Rows, plan: Plan, found: Survey, moments: Moments) -> bool:
    """Say whether a linear bridge has heavy tails, and a slope that rests on rather few rows."""
    if plan.of_arms or plan.held_out or rows.linearised or not (plan.slopes and plan.fitted.size):
        return False
    kurtosis = Tails.of(found.weights[2], found.tails, rows.nobs).kurtosis
    return bool((kurtosis > HEAVY_ERRORS).any() and moments.any_df_under(ROWS_PER_KURTOSIS))


def _may_lack_events(rows: Tails, clusters: Tails | None, moments: Moments) -> bool:
    """Say whether a pooled variance may be used: for heavy tails, or a few lumpy units."""
    lumpy = max(own.lumpy.max() for own in (rows, clusters) if own)
    return bool((rows.kurtosis > HEAVY_ERRORS).any() or moments.any_df_under(_FEW_LUMPY * lumpy))


def _noise(rows: Rows, plan: Plan, found: Survey) -> tuple[Floats, Tails, Floats]:
    """Give each residual's variance (r,), its tails, and the `trust` of any `QuietWeights`."""
    totals, (weight, squared_weights) = found.weights[:2], found.weights[2:]
    least = 1e-9 * totals.max() + np.finfo(float).tiny
    with_residual, residual_df = np.maximum(totals, least)
    effective_rows = weight**2 / squared_weights
    tails = Tails.of(with_residual, found.tails, effective_rows)
    noise, trust = found.tails[0] / residual_df / plan.left, np.zeros(len(plan.residuals))
    uneven = found.gram.any() and effective_rows < _EVEN_WEIGHTS * rows.nobs
    if uneven and (tails.kurtosis > HEAVY_ERRORS).any():
        quiet = QuietWeights.of(rows, plan, noise, tails)
        (noise, tails), trust = quiet.adjusted(noise, tails), quiet.trust
    if rows.linearised and (tails.kurtosis > HEAVY_ERRORS).any():
        noise = np.minimum(noise, _MOST_OVER_STEADY * _steady_noise(rows, plan))
    return noise, tails, trust


def _steady_noise(rows: Rows, plan: Plan) -> Floats:
    """Give sum(w g' e^2) / sum(w g'), (r,), for the working rows of a link with the slope g'.

    An event where g' is next to zero has a huge residual e, but as small a loading. It would make
    up all of the plain mean of e^2.
    """
    zero = np.zeros(len(plan.residuals))
    return rows.total(partial(_sloped_squares, plan.residuals), zero) / rows.total_weight


def _sloped_squares(residuals: Floats, block: Block) -> Floats:
    slopes = block.values[CONSTANT] ** 2 / block.given_weights
    return np.square(residuals @ block.values) @ slopes


def _shape(
    rows: Rows,
    plan: Plan,
    found: Survey,
    noise: Floats,
    tails: Tails,
    design_effect: Floats,
    of_clusters: Tails | None,
) -> Shape:
    unknown = np.zeros(len(noise), dtype=bool)
    two_valued = has_two_values(found.outcomes) if len(found.outcomes) else unknown
    events = 0 * noise
    if found.spread.size and not rows.linearised:
        explained = None if plan.of_arms or plan.held_out else found.spread[0] / found.weights[2]
        events = tails.event_size(noise, explained, design_effect)
    strata = _strata(rows, plan) if plan.of_arms else 0
    return Shape(
        tails._replace(asymmetry=0 * tails.asymmetry) if rows.bounded else tails,
        of_clusters,
        found.leaning @ plan.directions.T,
        found.tilt @ plan.directions.T,
        plan.directions @ found.reach,
        events,
        (plan.slopes - (strata > 0)) / rows.nobs,
        two_valued,
        min(strata / rows.nobs, _OF_PAIRS),
        for_weights=rows.nobs / tails.units,
    )


def _cluster_tilt(scores: Floats, moments: Moments) -> Floats:
    """Give sum(s |s|), (r, d), of the clusters' scores s, on the scale of the unbiased variance."""
    signed = np.sum(scores * np.abs(scores), axis=0).reshape(-1, len(moments.true))
    return signed * ratio(np.diag(moments.true), np.diag(moments.expected), 0)


def _strata(rows: Rows, plan: Plan) -> int:
    """Count a regression's strata, whether it absorbs them or has them as dummies."""
    if plan.absorbed is not None:
        return rows.absorbed_count
    return plan.strata.levels if plan.strata else 0


def _level_totals(plan: Plan, shape: tuple[int, ...], source: BlockSource) -> Floats:
    """Give each absorbed level's sums of w d (d, terms)."""
    assert plan.absorbed is not None
    totals = np.zeros(shape[::-1])
    for block in source.blocks():
        levels, dummies = plan.absorbed.dummies(block)
        weighted = dummies if block.weights is None else dummies * block.weights
        add_by_code(totals, levels, np.vstack([dummies, plan.terms @ block.values]) * weighted)
    return totals.T
