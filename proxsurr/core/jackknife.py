"""Delete each row or cluster from a regression exactly, with small matrices alone."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.cells import Links
from proxsurr.core.working import Bound, Moments

FITS_ITSELF = 1e-9  # Where one minus the leverage is less, the residual is zero.
_MOST_WORK = 2e8  # Multiplications for the exact tr M^2. Past this, a close bound stands in.


class _Batch(NamedTuple):
    """Units with r rows each. The `loadings` c, `weighted` Wc and `kept` Nc are (units, r, d).

    So are the `plain` loadings a. `shock` has the root of the weights, beside the `residuals`.
    """

    units: Positions
    loadings: Floats
    weighted: Floats
    kept: Floats
    plain: Floats
    residuals: Floats
    shock: Floats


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
        links: Links | None = None,
    ) -> None:
        self._directions, self._gram, self._residuals = directions, gram, residuals
        self._count, self._links, (size, width) = count, links, directions.shape
        # M_gh is u_g' S u_h off the diagonal, where u = (Q'c, Q'Wc), so only sum(u u') is needed.
        self._pairing = -np.eye(width)
        if batches and batches[0][1].shape[2] > width + residuals + 1:
            self._pairing = np.block([[gram, -np.eye(width)], [-np.eye(width), 0 * gram]])
        work = count * len(self._pairing) ** 2 + (links.work if links else 0)
        self._exact = bool(batches) and size * work <= _MOST_WORK
        self._products = np.zeros((size, *self._pairing.shape) if self._exact else 0)
        linked = count if self._exact and links else 0  # Only links need each unit's own u.
        self._sides = np.zeros((size, linked, len(self._pairing)))
        self._solutions = np.zeros((size, linked, width))
        self._batches = [self._delete(*batch) for batch in batches]

    def scores(self, which: slice, plain: bool) -> Floats:
        """Give the units' scores (count, r * d) for some of the residuals."""
        scores = np.zeros((self._count, (which.stop - which.start) * len(self._directions)))
        for batch in self._batches:
            own = _outer(batch.residuals[:, :, which], batch.plain if plain else batch.loadings)
            scores[batch.units] = own.reshape(len(batch.units), -1)
        return scores

    def independent(self, masks: list[Mask]) -> Moments:
        """Give these units' part of the moments, with a bound for each mask of the directions."""
        directions, batches = self._directions, self._batches
        squares, true = np.zeros(len(directions)), directions @ self._gram @ directions.T
        if not batches:
            return Moments(
                true, 0 * true, squares, [Bound(among, 0 * true, 1.0) for among in masks]
            )
        for _, loadings, weighted, kept, *_ in batches:
            own, diagonal = _diagonals(loadings, weighted), _diagonals(loadings, kept)
            each = diagonal**2 - (diagonal - own) ** 2 if self._exact else own * diagonal
            squares += each.sum(axis=0)
        if self._exact:
            paired = self._products @ self._pairing
            squares += np.einsum("dij,dji->d", paired, paired)
        if self._exact and self._links:
            given = zip(self._solutions, self._sides, strict=True)
            squares += [self._links.squares(*each, self._pairing) for each in given]
        bounds = [_bound(batches, among, self._whitening(among)) for among in masks]
        return Moments(true, self._total(batches), np.maximum(squares, 0), bounds)

    def correlated(self, masks: list[Mask]) -> Moments:
        """Give the moments of independent scores c'e, where a cluster's errors have W + s s'."""
        batches, bounds = [], []
        for batch in self._batches:
            weighted = batch.weighted + batch.shock * _outer(batch.shock, batch.loadings)
            batches.append(batch._replace(weighted=weighted, kept=weighted))
        for among in masks:
            rough = self._whitening(among)  # Keeps the next step well conditioned.
            spectrum, axes = np.linalg.eigh(
                sum(_summed(_times(b.loadings, rough), _times(b.kept, rough)) for b in batches)
            )
            seen = spectrum > FITS_ITSELF * spectrum[-1]
            bounds.append(_bound(batches, among, rough @ axes[:, seen] / np.sqrt(spectrum[seen])))
        squares = sum(np.sum(_diagonals(b.loadings, b.kept) ** 2, axis=0) for b in batches)
        total = self._total(batches)
        return Moments(total, total, np.asarray(squares), bounds)

    def _delete(self, units: Positions, rows: Floats) -> _Batch:
        """Delete units whose rows (g, n, columns) are orthogonal, so that Q_g Q_g' is diagonal."""
        width = len(self._gram)
        terms, residuals, shock, weighted_terms = np.split(
            rows, np.cumsum([width, self._residuals, 1]), axis=2
        )
        leverage = np.einsum("gnk,gnk->gn", terms, terms)[:, :, None]
        left = np.where(1 - leverage > FITS_ITSELF, 1 - leverage, np.inf)
        plain = _times(terms, self._directions.T)
        loadings, inverse = plain / left, terms / np.where(leverage > 0, leverage, 1)
        weighted, kept = loadings, plain * np.isfinite(left)
        if weighted_terms.size:
            blocks = np.split(weighted_terms, weighted_terms.shape[2] // width, axis=2)
            weights = [_inner(block, inverse) for block in blocks]
            mixed, inner, own = weights if self._links else weights * 3
            weighted = (own + own.swapaxes(1, 2)) @ loadings / 2
            operator = inner - leverage * mixed.swapaxes(1, 2) - mixed * leverage.swapaxes(1, 2)
            kept = (operator + _inner(_times(terms, self._gram), terms)) @ loadings
        if self._exact:
            sides = _by_direction(
                loadings, np.concatenate([terms, weighted_terms[:, :, :width]], axis=2)
            )
            self._products += sides @ sides.swapaxes(1, 2)
            if self._links:
                self._sides[:, units] = sides.swapaxes(1, 2)
                self._solutions[:, units] = _by_direction(loadings, inverse).swapaxes(1, 2)
        return _Batch(units, loadings, weighted, kept, plain, residuals, shock)

    def _total(self, batches: list[_Batch]) -> Floats:
        zero = np.zeros((len(self._directions),) * 2)
        return _symmetric(sum((_summed(b.loadings, b.kept) for b in batches), zero))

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


def _bound(batches: list[_Batch], among: Mask, whitening: Floats) -> Bound:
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
