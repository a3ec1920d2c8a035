"""Delete each row or cluster from a regression exactly, with small matrices alone."""

from collections.abc import Iterable
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.cells import Links
from proxsurr.core.clusters import BATCH_CELLS
from proxsurr.core.working import Bound, Moments

FITS_ITSELF = 1e-9  # Where one minus the leverage is less, the residual is zero.
# The square of a unit that nearly fits itself cancels in tr M^2. This outweighs the rounding left.
_CANCELLED = 1e-13
_MOST_WORK = 2e8  # Multiplications for the exact tr M^2. Past this, a close bound stands in.


class _Rows(NamedTuple):
    """The columns of some units' rows, each (units, r, any number)."""

    terms: Floats
    residuals: Floats
    shock: Floats
    weighted_terms: Floats

    @property
    def leverage(self) -> Floats:
        """Each row's, (units, r, 1)."""
        return np.einsum("gnk,gnk->gn", self.terms, self.terms)[:, :, None]

    @property
    def inverse(self) -> Floats:
        """The transposed pseudo-inverse of each unit's terms, whose rows are orthogonal."""
        leverage = self.leverage
        return self.terms / np.where(leverage > 0, leverage, 1)


class _Batch(NamedTuple):
    """Units with r rows each. The `loadings` c, `weighted` Wc and `kept` Nc are (units, r, d).

    So are the `plain` loadings a.
    """

    units: Positions
    loadings: Floats
    weighted: Floats
    kept: Floats
    plain: Floats
    rows: _Rows


class Jackknife:
    """The jackknife over `count` units, along `directions` L (d, k) of orthonormal terms Q.

    The `batches` of `UnitRows` hold Q, r residuals e, the root s of the weights and, with weights
    W, also W Q. `gram` is Q'WQ over the whole sample. Unit g has the loadings a = Q_g L' and
    c = pinv(I - Q_g Q_g') a. Its plain scores are a'e, and the jackknife's c'e. If the errors have
    covariance W, the scores have covariance M = c'Nc, where N = (I - QQ') W (I - QQ').

    With absorbed levels, the rows and `links` are those of `cells.with_rest_of_levels`.
    """

    def __init__(
        self,
        batches: list[tuple[Positions, Floats]],
        count: int,
        residuals: int,
        directions: Floats,
        gram: Floats,
        links: Links | None,
    ) -> None:
        self._directions, self._gram, self._residuals = directions, gram, residuals
        self._count, self._links, (size, width) = count, links, directions.shape
        self._weighted = bool(batches) and batches[0][1].shape[2] > width + residuals + 1
        work = count * (width * (1 + self._weighted)) ** 2 + (links.work if links else 0)
        self._exact = size * work <= _MOST_WORK
        # What is derived from many wide rows takes too much memory to keep.
        self._given, few = batches, sum(rows.size for _, rows in batches) <= BATCH_CELLS
        self._kept = [self._delete(*batch) for batch in batches] if few else None

    def scores(self, which: Positions, plain: bool) -> Floats:
        """Give the units' scores (count, r * d) for some of the residuals."""
        scores = np.zeros((self._count, len(which) * len(self._directions)))
        for batch in self._batches():
            loadings = batch.plain if plain else batch.loadings
            own = _outer(batch.rows.residuals[:, :, which], loadings)
            scores[batch.units] = own.reshape(len(batch.units), -1)
        return scores

    def independent(self, masks: list[Mask]) -> Moments:
        """Give these units' part of the moments, with a bound for each mask of the directions."""
        directions = self._directions
        squares, true = np.zeros(len(directions)), directions @ self._gram @ directions.T
        if not self._given:
            bounds = [Bound(among, 0 * true, 1.0) for among in masks]
            return Moments(true, 0 * true, squares, bounds)
        total = np.zeros(true.shape)
        for _, loadings, weighted, kept, *_ in self._batches():
            own, diagonal = _diagonals(loadings, weighted), _diagonals(loadings, kept)
            each = own * diagonal
            if self._exact:
                each = diagonal**2 - (diagonal - own) ** 2 + _CANCELLED * own**2
            squares += each.sum(axis=0)
            total += _summed(loadings, kept)
        if self._exact:
            squares += self._squares_between_units()
        bounds = [_bound(self._batches(), among, self._whitening(among)) for among in masks]
        return Moments(true, _symmetric(total), np.maximum(squares, 0), bounds)

    def correlated(self, masks: list[Mask]) -> Moments:
        """Give the moments of independent scores c'e, where a cluster's errors have W + s s'."""
        size, bounds = len(self._directions), []
        roughs = list(map(self._whitening, masks))  # These keep the next step well conditioned.
        total, squares = np.zeros((size, size)), np.zeros(size)
        whitened = [np.zeros((rough.shape[1],) * 2) for rough in roughs]
        for _, loadings, _, kept, *_ in map(_shocked, self._batches()):
            total += _summed(loadings, kept)
            squares += np.sum(_diagonals(loadings, kept) ** 2, axis=0)
            for own, rough in zip(whitened, roughs, strict=True):
                own += _summed(_times(loadings, rough), _times(kept, rough))
        for among, own, rough in zip(masks, whitened, roughs, strict=True):
            spectrum, axes = np.linalg.eigh(own)
            seen = spectrum > FITS_ITSELF * spectrum[-1]
            whitening = rough @ axes[:, seen] / np.sqrt(spectrum[seen])
            bounds.append(_bound(map(_shocked, self._batches()), among, whitening))
        total = _symmetric(total)
        return Moments(total, total, squares, bounds)

    def _batches(self) -> Iterable[_Batch]:
        return self._kept or starmap(self._delete, self._given)

    def _squares_between_units(self) -> Floats:
        """Give the squared norm of U S U' along each direction, with that of any links."""
        size, width = self._directions.shape
        # M_gh is u_g' S u_h off the diagonal, where u = (Q'c, Q'Wc), so only sum(u u') is needed.
        pairing = -np.eye(width)
        if self._weighted:
            pairing = np.block([[self._gram, pairing], [pairing, 0 * pairing]])
        products = np.zeros((size, *pairing.shape))
        linked = self._count if self._links else 0  # Only links need each unit's own u.
        each_side = np.zeros((size, linked, len(pairing)))
        solutions = np.zeros((size, linked, width))
        for units, loadings, *_, rows in self._batches():
            columns = np.concatenate([rows.terms, rows.weighted_terms[:, :, :width]], axis=2)
            sides = _by_direction(loadings, columns)
            products += sides @ sides.swapaxes(1, 2)
            if self._links:
                each_side[:, units] = sides.swapaxes(1, 2)
                solutions[:, units] = _by_direction(loadings, rows.inverse).swapaxes(1, 2)
        paired = products @ pairing
        squares = np.einsum("dij,dji->d", paired, paired)
        if self._links:
            given = zip(solutions, each_side, strict=True)
            squares += [self._links.squares(*each, pairing) for each in given]
        return squares

    def _delete(self, units: Positions, values: Floats) -> _Batch:
        """Delete units whose rows (g, n, columns) are orthogonal, so that Q_g Q_g' is diagonal."""
        width = len(self._gram)
        rows = _Rows(*np.split(values, np.cumsum([width, self._residuals, 1]), axis=2))
        terms, weighted_terms, leverage = rows.terms, rows.weighted_terms, rows.leverage
        left = np.where(1 - leverage > FITS_ITSELF, 1 - leverage, np.inf)
        plain = _times(terms, self._directions.T)
        loadings = plain / left
        weighted, kept = loadings, plain * np.isfinite(left)
        if weighted_terms.size:
            blocks = np.split(weighted_terms, weighted_terms.shape[2] // width, axis=2)
            weights = list(map(partial(_inner, right=rows.inverse), blocks))
            mixed, inner, own = weights if self._links else weights * 3
            weighted = (own + own.swapaxes(1, 2)) @ loadings / 2
            operator = inner - leverage * mixed.swapaxes(1, 2) - mixed * leverage.swapaxes(1, 2)
            kept = (operator + _inner(_times(terms, self._gram), terms)) @ loadings
        return _Batch(units, loadings, weighted, kept, plain, rows)

    def _whitening(self, among: Mask) -> Floats:
        """Give T (d, rank) with T T' the inverse of L gram L' among some directions."""
        basis, coordinates = spanning(self._directions[among])
        whitening = np.zeros((len(among), len(basis)))
        root = np.linalg.cholesky(basis @ self._gram @ basis.T)
        whitening[among] = np.linalg.solve(root, coordinates).T
        return whitening


def spanning(directions: Floats) -> tuple[Floats, Floats]:
    """Give an orthonormal basis B (rank, k) of some directions L (d, k), and C with C L = B."""
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    left, sizes, right = np.linalg.svd(directions / norms, full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    return right[kept], (left[:, kept] / sizes[kept] / norms).T


def thin_levels(rows: Floats) -> Floats:
    """Find the levels with a row or two, among rows (n, k + 3) with the terms Q first.

    The last columns are the row's weight, its absorbed level, and its entry in that level's unit
    vector. A thin level is a unit vector v on a row or two that the regression fits exactly.
    Returns Q'v for each, (levels, k), times the standard deviation of v'e under the weights.
    """
    terms, (weights, levels, dummies) = rows[:, :-3], rows[:, -3:].T
    if not len(rows):
        return terms
    hat = terms @ terms.T + np.outer(dummies, dummies) * (levels[:, None] == levels)
    left = 1 - np.diag(hat)
    alone = left <= FITS_ITSELF
    # Two rows make a level if their residuals are perfectly correlated, and no third row's is.
    tied = (np.abs(hat**2 - np.outer(left, left)) <= FITS_ITSELF) & np.outer(~alone, ~alone)
    np.fill_diagonal(tied, False)
    first, second = np.nonzero(np.triu(tied & (tied.sum(axis=1) == 1)))
    shares = np.array([hat[first, second], left[first]])
    shares /= np.linalg.norm(shares, axis=0)
    pairs = shares[0, :, None] * terms[first] + shares[1, :, None] * terms[second]
    variances = np.r_[
        weights[alone], shares[0] ** 2 * weights[first] + shares[1] ** 2 * weights[second]
    ]
    return np.vstack([terms[alone], pairs]) * np.sqrt(variances)[:, None]


def _shocked(batch: _Batch) -> _Batch:
    """Give the batch under errors that also share a shock, as if it had no leverage."""
    weighted = batch.weighted + batch.rows.shock * _outer(batch.rows.shock, batch.loadings)
    return batch._replace(weighted=weighted, kept=weighted)


def _bound(batches: Iterable[_Batch], among: Mask, whitening: Floats) -> Bound:
    """Bound tr M^2 by sum(c'Wc c'Nc), and each c'Wc by Cauchy and Schwarz."""
    quartic, traces = np.zeros((len(among),) * 2), np.full(2, 1e-300)
    for _, loadings, weighted, kept, *_ in batches:
        reach = _inner(_times(weighted, whitening), _times(loadings, whitening))
        quartic += _summed(loadings, reach @ kept)
        traces += np.sum(np.einsum("gnn->g", reach) ** 2), np.einsum("gnm,gmn->", reach, reach)
    return Bound(among, _symmetric(quartic), max(traces[0] / traces[1], 1.0))


def _symmetric(matrix: Floats) -> Floats:
    return (matrix + matrix.T) / 2


def _times(rows: Floats, matrix: Floats) -> Floats:
    return (rows.reshape(-1, rows.shape[2]) @ matrix).reshape(*rows.shape[:2], matrix.shape[1])


def _inner(left: Floats, right: Floats) -> Floats:
    """Give left @ right' for each unit, (g, n, n)."""
    return left @ right.swapaxes(1, 2)


def _outer(left: Floats, right: Floats) -> Floats:
    """Give left' @ right for each unit."""
    return left.swapaxes(1, 2) * right if left.shape[1] == 1 else left.swapaxes(1, 2) @ right


def _by_direction(loadings: Floats, columns: Floats) -> Floats:
    """Give `_outer` as (d, columns, g), in which single rows multiply fastest."""
    if loadings.shape[1] == 1:
        return loadings[:, 0].T.copy()[:, None] * columns[:, 0].T.copy()
    return np.ascontiguousarray(_outer(loadings, columns).transpose(1, 2, 0))


def _diagonals(left: Floats, right: Floats) -> Floats:
    """Give the diagonal of left' @ right for each unit, (g, d)."""
    return np.einsum("gnd,gnd->gd", left, right)


def _summed(left: Floats, right: Floats) -> Floats:
    """Give the sum of left' @ right over the units."""
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])
