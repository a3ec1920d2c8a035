"""Each row's chance of having its outcome seen, and the refusal of rows that had none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.matrix import Matrix, cross
from proxsurr.core.rank import orthonormal
from proxsurr.core.stage import Scores, Stage
from proxsurr.errors import ProxsurrError, counted
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.logit import Logit

# Rows lack any chance if, with this many of them expected to be seen, none is.
_SURELY_SEEN = 12
_HOPELESS, _MOST_HOPELESS, SEPARATED = 0.02, 0.05, 1e-6
_UNEVEN = 1.2
_ENOUGH_SEEN = 20  # So many can speak for rows whose chance is small, if it is known.
_FAILURE = "The logit of response did not converge. Use fewer terms, or response_chance=."


@dataclass(frozen=True, eq=False)
class FittedResponse:
    """Which rows are `seen`, their `chances`, and the logit's `terms` (n, k) and `stage`.

    A default logit names any terms that it has `added`.
    """

    seen: Mask
    chances: Floats
    terms: Floats
    stage: Stage
    added: tuple[str, ...] = ()

    @classmethod
    def of_logit(cls, matrix: Matrix, columns: Floats, seen: Mask) -> FittedResponse:
        """Fit the logit on a constant and some columns (n, k)."""
        if seen.all():
            return cls(seen, np.ones(len(seen)), columns[:, :0], Stage(np.zeros(0)))
        held, (given,) = matrix.holding(columns)
        given = np.hstack([held.rows.constant, held.rows.centred(given)])
        terms = held.at(given @ orthonormal(held.rows, given))
        logit = Logit(terms, seen.astype(int), matrix.weights, 2, _FAILURE)
        chances = logit.probabilities(terms)[:, 1]
        scored, (instruments, surprise) = matrix.holding(terms, (seen - chances)[:, None])
        scores = Scores(scored.rows, instruments, surprise)
        return cls(seen, chances, terms, Stage(logit.coefficients, [(scores, logit.bread)]))

    @property
    def inverse(self) -> Floats:
        """One over the chance in the rows seen, and zero in the others."""
        return self.seen / np.where(self.seen, self.chances, 1)

    @property
    def influence(self) -> Floats:
        """Each row's influence (n, k) on the logit's coefficients, before its weight."""
        scores = self.terms * (self.seen - self.chances)[:, None]
        if not self.stage.inputs:  # Known chances have no coefficients.
            return scores
        ((_, bread),) = self.stage.inputs
        return scores @ bread

    @property
    def log_odds(self) -> Floats:
        """Each row's log odds of being seen, which are kept finite."""
        return scipy.special.logit(np.clip(self.chances, SEPARATED, 1 - SEPARATED))

    @property
    def separated(self) -> Mask:
        """The rows whose chance a logit takes to zero."""
        return self.chances < SEPARATED * self.seen.mean()

    @property
    def hopeless(self) -> Mask:
        """The rows with next to no chance if they are many, or else the `separated` ones."""
        unlikely = self.chances < _HOPELESS * self.seen.mean()
        return unlikely if unlikely.mean() > _MOST_HOPELESS else self.separated

    def is_uneven(self, weights: Floats) -> bool:
        """Say whether the chances r differ so much that mean(1 / r) mean(r) is well over one."""
        inverses = 1 / np.maximum(self.chances, SEPARATED)
        return bool((weights @ inverses) * (weights @ self.chances) > _UNEVEN * weights.sum() ** 2)

    def slopes(self, summands: Floats, weights: Floats) -> Floats:
        """Give the derivative (p, k) by the logit's coefficients of weights @ summands (seen, p).

        Their product has one over the chance as a factor.
        """
        return -cross(summands, weights * (1 - self.chances[self.seen]), self.terms[self.seen])

    def check_reaches_all(
        self, matrix: Matrix, columns: Positions, arms: Arms, arm: Positions
    ) -> None:
        """Refuse rows that had no chance of being seen, also along some columns in each arm."""
        seen, rate = self.seen, self.seen.mean()
        if seen.all():
            return
        least = _SURELY_SEEN * root_cluster_size(matrix) ** 2
        hopeless, known = self.hopeless, not self.terms.size
        refused = rate * hopeless.sum() > least
        refused &= not (known and seen[hopeless].sum() >= _ENOUGH_SEEN)
        # A logit that gives some rows no chance begs the question of whether they had one.
        doubted = hopeless if refused and not known else self.separated
        chances = np.where(doubted, rate, self.chances)
        groups = {"with": np.ones_like(seen)}
        for code, level in enumerate(arms.levels):
            groups[f"with {arms.column} = {level} and"] = arm == code
        for column in columns:
            values = matrix.values[column]
            order = np.argsort(values)
            for where, own in groups.items():
                rows = order[own[order]]
                if gap := _unseen_range(values[rows], seen[rows], chances[rows], least):
                    inside = own & (values > gap[0]) & (values < gap[1])
                    raise _no_chance(
                        matrix, inside, f"{where} {matrix.names[column]} {_in_words(*gap)}"
                    )
        if refused:
            which = "with the least response_chance" if known else "that the logit sets apart"
            raise _no_chance(matrix, hopeless, which, "almost no" if known else "no")
        for number, (name, labels, _) in enumerate(matrix.categories):
            assert matrix.levels is not None
            levels = matrix.levels[number]
            expected, found = (np.bincount(levels + 1, part)[1:] for part in (chances, seen))
            if (lacking := (found == 0) & (expected > least + np.log(len(found)))).any():
                level = int(np.argmax(lacking))
                raise _no_chance(
                    matrix, levels == level, f"with {name} = {labels.tolist()[level]!r}"
                )


def _unseen_range(
    values: Floats, seen: Mask, chances: Floats, least: float
) -> tuple[float, float] | None:
    """Give an open range of sorted values with no row seen, although over `least` should be."""
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    shown = np.logical_or.reduceat(seen, starts)  # Whether each distinct value is ever seen.
    known = values[starts[shown]]
    expected = np.bincount(np.cumsum(shown), np.add.reduceat(chances, starts) * ~shown)
    # The widest of many inner gaps is wider than any one of them by chance.
    excess = expected - np.r_[0, np.full(len(known) - 1, np.log(len(known))), 0]
    edges, widest = np.r_[-np.inf, known, np.inf], np.argmax(excess)
    return (edges[widest], edges[widest + 1]) if excess[widest] > least else None


def _in_words(low: float, high: float) -> str:
    if np.isinf(low):
        return f"below {high:.4g}"
    return f"above {low:.4g}" if np.isinf(high) else f"between {low:.4g} and {high:.4g}"


def root_cluster_size(matrix: Matrix) -> float:
    """Give the root of the mean cluster size, since whole clusters may be seen or not."""
    if matrix.clusters is None:
        return 1.0
    sizes = np.bincount(matrix.clusters)
    return float(np.sqrt(sizes @ sizes / sizes.sum()))


def _no_chance(matrix: Matrix, rows: Mask, which: str, chance: str = "no") -> ProxsurrError:
    return ProxsurrError(
        f"In {matrix.label}, the {counted(int(rows.sum()))} {which} had {chance} chance of having "
        "the outcome seen, so the rows that have it cannot speak for them. Leave those rows out, "
        "or wait for their outcomes."
    )
