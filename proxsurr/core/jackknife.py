"""Delete each row or cluster from a regression exactly, with small matrices alone."""

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.clusters import UnitRows
from proxsurr.core.working import Moments

_FITS_ITSELF = 1e-9  # Where one minus the leverage is less, the residual is zero.
_MOST_WORK = 2e8  # Multiplications for the exact tr M^2. Past this, a close bound stands in.


class Jackknife:
    """The jackknife over `count` units, along `directions` L (d, k) of orthonormal terms Q.

    `rows` holds (Q, r residuals e, and with weights W also W Q), and `gram` is Q'WQ over the whole
    sample. Unit g has the loadings a = Q_g L' and c = pinv(I - Q_g Q_g') a. Its `plain` scores
    (count, r * d) are a'e, and its jackknife `scores` c'e. If the errors have covariance W, the
    scores have covariance M = B'WB, where B has the columns (I - QQ') c.

    `true` is L Q'WQ L', of which these units make up `covered`. `expected`, `quartic`, `squares`
    and `rank` are their part of the `Moments`.
    """

    def __init__(
        self, rows: UnitRows, count: int, residuals: int, directions: Floats, gram: Floats
    ) -> None:
        self._directions, self._gram, self._residuals = directions, gram, residuals
        size, width = directions.shape
        self.true = directions @ gram @ directions.T
        self._whitening = _whitening(directions, gram)
        self.plain, self.scores = np.zeros((2, count, residuals * size))
        self.covered, self.expected, self.quartic = np.zeros((3, size, size))
        self.squares, self._traces = np.zeros(size), np.full(2, 1e-300)
        self._weighted = rows.values.shape[1] > width + residuals
        # M_gh is u_g' S u_h off the diagonal, where u = (Q'c, Q'Wc), so only sum(u u') is needed.
        pairing = np.block([[gram, -np.eye(width)], [-np.eye(width), 0 * gram]])
        self._pairing = pairing if self._weighted else -np.eye(width)
        exact = len(rows.units) * size * len(self._pairing) ** 2 <= _MOST_WORK
        self._links = np.zeros((size, *self._pairing.shape)) if exact else None
        for units, batch in rows.batches():
            self._add(units, batch)
        if self._links is not None:
            paired = self._links @ self._pairing
            self.squares += np.einsum("dij,dji->d", paired, paired)
        self.quartic = (self.quartic + self.quartic.T) / 2
        self.expected = (self.expected + self.expected.T) / 2
        self.squares, self.rank = (
            np.maximum(self.squares, 0),
            max(self._traces[0] / self._traces[1], 1.0),
        )

    def _add(self, units: Positions, rows: Floats) -> None:
        """Add units whose rows (g, n, columns) are orthogonal, so that Q_g Q_g' is diagonal."""
        width = len(self._gram)
        terms, residuals, weighted_terms = np.split(rows, [width, width + self._residuals], axis=2)
        leverage = np.einsum("gnk,gnk->gn", terms, terms)[:, :, None]
        left = np.where(1 - leverage > _FITS_ITSELF, 1 - leverage, np.inf)
        plain = _times(terms, self._directions.T)
        loadings = plain / left
        weighted, weighted_plain = loadings, plain
        kept = plain * np.isfinite(left)  # The unit's own block of (I - QQ') W (I - QQ'), times c.
        if self._weighted:
            weights = _inner(weighted_terms, terms / np.where(leverage > 0, leverage, 1))
            weighted, weighted_plain = weights @ loadings, weights @ plain
            others = _inner(_times(terms, self._gram), terms) @ loadings
            kept = (1 - leverage) * weighted - weights @ (leverage * loadings) + others
        self.plain[units] = _outer(residuals, plain).reshape(len(units), -1)
        self.scores[units] = _outer(residuals, loadings).reshape(len(units), -1)
        self.covered += _summed(plain, weighted_plain)
        self.expected += _summed(loadings, kept)
        reach = _inner(_times(weighted, self._whitening), _times(loadings, self._whitening))
        self.quartic += _summed(loadings, reach @ kept)
        self._traces += (
            np.sum(np.einsum("gnn->g", reach) ** 2),
            np.einsum("gnm,gmn->", reach, reach),
        )
        diagonal = np.einsum("gnd,gnd->gd", loadings, kept)
        own = np.einsum("gnd,gnd->gd", loadings, weighted)
        if self._links is None:
            self.squares += np.sum(own * diagonal, axis=0)
            return
        self.squares += np.sum(diagonal**2 - (diagonal - own) ** 2, axis=0)
        sides = np.concatenate([terms, weighted_terms], axis=2)
        links = _outer(loadings, sides).swapaxes(0, 1)
        self._links += links.swapaxes(1, 2) @ links


def under_shocks(
    rows: UnitRows, count: int, residuals: int, directions: Floats, gram: Floats
) -> Moments:
    """Give the moments if each cluster has a shock too, so that its errors have W + s s'.

    `rows` holds (Q, residuals, W Q if there are weights, s), where s is the root of the weights.
    """
    terms, others, shock = np.split(rows.values, [rows.width, -1], axis=1)
    weighted = others[:, residuals:] if others.shape[1] > residuals else terms
    totals = np.zeros((count, rows.width))
    np.add.at(totals, rows.units, terms * shock)
    shocked = rows._replace(values=np.hstack([terms, shock, weighted + shock * totals[rows.units]]))
    found = Jackknife(shocked, count, 1, directions, gram + totals.T @ totals)
    return Moments(found.true, found.expected, found.quartic, found.squares, found.rank)


def thin_levels(rows: Floats) -> Floats:
    """Find the levels with a row or two among rows (n, k + 1) of terms Q and then a weight.

    Such a level is a unit vector v on those rows that the terms fit exactly. Returns Q'v for
    each, (levels, k), times the standard deviation of v'e under the weights.
    """
    terms, weights = rows[:, :-1], rows[:, -1]
    hat = terms @ terms.T
    left = 1 - np.diag(hat)
    alone = left <= _FITS_ITSELF
    # Two rows make a level if their residuals are perfectly correlated, and no third row's is.
    tied = (np.abs(hat**2 - np.outer(left, left)) <= _FITS_ITSELF) & np.outer(~alone, ~alone)
    np.fill_diagonal(tied, False)
    first, second = np.nonzero(np.triu(tied & (tied.sum(axis=1) == 1)))
    shares = np.array([hat[first, second], left[first]])
    shares /= np.linalg.norm(shares, axis=0)
    pairs = shares[0, :, None] * terms[first] + shares[1, :, None] * terms[second]
    variances = np.r_[
        weights[alone], shares[0] ** 2 * weights[first] + shares[1] ** 2 * weights[second]
    ]
    return np.vstack([terms[alone], pairs]) * np.sqrt(variances)[:, None]


def _whitening(directions: Floats, gram: Floats) -> Floats:
    """Give T (d, rank) with T T' the inverse of L gram L', without squaring L's condition."""
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    left, sizes, right = np.linalg.svd(directions / norms, full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    root = np.linalg.cholesky(right[kept] @ gram @ right[kept].T)
    return np.linalg.solve(root, (left[:, kept] / sizes[kept] / norms).T).T


def _times(rows: Floats, matrix: Floats) -> Floats:
    return (rows.reshape(-1, rows.shape[2]) @ matrix).reshape(*rows.shape[:2], -1)


def _inner(left: Floats, right: Floats) -> Floats:
    """Give left @ right' for each unit, (g, n, n)."""
    return left @ right.swapaxes(1, 2)


def _outer(left: Floats, right: Floats) -> Floats:
    """Give left' @ right for each unit."""
    return left.swapaxes(1, 2) * right if left.shape[1] == 1 else left.swapaxes(1, 2) @ right


def _summed(left: Floats, right: Floats) -> Floats:
    """Give the sum of left' @ right over the units."""
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])
