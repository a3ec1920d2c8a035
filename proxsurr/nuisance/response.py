"""The chance that a row's outcome is seen: known by design, or a logit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.association import PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.events import has_two_values, three_values
from proxsurr.core.matrix import Matrix, cross
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import residuals
from proxsurr.core.stage import Scores, Stage
from proxsurr.errors import ProxsurrError, counted
from proxsurr.formula.design import Design
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Part, Terms, learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.logit import Logit

# Rows lack any chance if, with this many of them expected to be seen, none is.
_SURELY_SEEN = 12
_HOPELESS, _MOST_HOPELESS, _SEPARATED = 0.02, 0.05, 1e-6
_UNEVEN = 1.2
_ROWS_PER_TERM = 10  # Of the seen and of the unseen, in each arm.
_FURTHEST = 3  # In standard deviations, so that a long tail does not get all the leverage.
_ENOUGH_SEEN = 20  # So many can speak for rows whose chance is small, if it is known.
_FAILURE = "The logit of response did not converge. Use fewer terms, or response_chance=."


@dataclass(frozen=True)
class Response:
    """The options `response` and `response_chance`. With neither, the logit has default terms."""

    formula: Part | None = None
    known: float | str | None = None

    @classmethod
    def parse(cls, formula: Any, known: Any, namespace: Namespace, outcome: list[str]) -> Response:
        """Read the options, which may not use the `outcome`'s columns."""
        if formula is not None and known is not None:
            raise ProxsurrError("Give response= for a logit, or response_chance=, but not both.")
        if isinstance(formula, Real):
            raise ProxsurrError(f"response= takes a formula. Pass response_chance={formula!r}.")
        part = None if formula is None else Part.parse(formula, "response", namespace)
        if part is not None and not set(outcome).isdisjoint(part.columns):
            raise ProxsurrError(
                f"response={formula!r} contains the outcome. List what is known of every row."
            )
        if known is None or (isinstance(known, Real) and not isinstance(known, bool)):
            return cls(part, None if known is None else float(known))
        return cls(part, check_column_name("response_chance", known))

    @property
    def columns(self) -> list[str]:
        """The columns that the options read."""
        if isinstance(self.known, str):
            return [self.known]
        return [] if self.formula is None else self.formula.columns

    def parts(self, sample: Sample) -> dict[str, Terms]:
        """Give the part "response" of a design, if there is a formula."""
        return {} if self.formula is None else {"response": learn(sample, [self.formula])[0]}

    def description(self, default: str) -> str:
        """Describe the model in a summary."""
        if self.known is not None:
            return "known by design"
        terms = default if self.formula is None else ", ".join(self.columns)
        return f"logit on {terms or 'a constant'}"

    def fit(
        self, design: Design, arms: Arms, seen: Mask, usual: Floats, checked: Positions
    ) -> FittedResponse:
        """Fit the chances in a loaded design, by default on the `usual` terms (n, k).

        Rows that had none are refused, and are looked for along the `checked` columns.
        """
        sample, matrix = design.sample, design.matrix
        arm = arms.codes(sample.in_memory("response"))
        if self.known is not None:
            response = self._by_design(sample, matrix, seen)
        elif self.formula is not None:
            response = FittedResponse.of_logit(matrix, matrix.values[design["response"]].T, seen)
            checked = np.union1d(checked, design["response"])
        else:
            response = _default_logit(matrix, usual, seen, arm)
        response.check_reaches_all(matrix, checked, arms, arm)
        return response

    def _by_design(self, sample: Sample, matrix: Matrix, seen: Mask) -> FittedResponse:
        given = self.known
        if isinstance(given, str):
            given = sample.in_memory("response_chance").chunk([given])[given]
        chances = np.full(len(seen), given if isinstance(given, np.ndarray | float) else np.nan)
        if (wrong := ~((chances > 0) & (chances <= 1))).any():
            raise ProxsurrError(
                f"In {counted(int(wrong.sum()))} of {sample.label}, response_chance={self.known!r} "
                "is not above 0 and at most 1. Rows with no chance of being seen cannot be spoken "
                "for: leave them out."
            )
        spread = np.sqrt(np.sum(chances * (1 - chances)))
        if abs(seen.sum() - chances.sum()) > 5 * spread * _design_effect(matrix) + 1:
            raise ProxsurrError(
                f"response_chance={self.known!r} expects the outcome in {chances.sum():,.0f} rows "
                f"of {sample.label}, but {seen.sum():,} have it. Correct it, or leave it out."
            )
        return FittedResponse(seen, chances, np.zeros((len(seen), 0)), Stage(np.zeros(0)))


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
        return scipy.special.logit(np.clip(self.chances, _SEPARATED, 1 - _SEPARATED))

    @property
    def separated(self) -> Mask:
        """The rows whose chance a logit takes to zero."""
        return self.chances < _SEPARATED * self.seen.mean()

    @property
    def hopeless(self) -> Mask:
        """The rows with next to no chance if they are many, or else the `separated` ones."""
        unlikely = self.chances < _HOPELESS * self.seen.mean()
        return unlikely if unlikely.mean() > _MOST_HOPELESS else self.separated

    def is_uneven(self, weights: Floats) -> bool:
        """Say whether the chances r differ so much that mean(1 / r) mean(r) is well over one."""
        inverses = 1 / np.maximum(self.chances, _SEPARATED)
        return bool((weights @ inverses) * (weights @ self.chances) > _UNEVEN * weights.sum() ** 2)

    def lacks(self, matrix: Matrix, columns: Floats, below: float) -> bool:
        """Say whether the logit lacks some columns (n, m), by the score test at a level."""
        scale = np.sqrt(np.maximum(self.chances * (1 - self.chances), _SEPARATED))[:, None]
        surprise = (self.seen - self.chances)[:, None] / scale
        held, (own, tried, left) = matrix.holding(self.terms * scale, columns * scale, surprise)
        return association(held.rows, residuals(held.rows, own, tried), left, below)

    def slopes(self, summands: Floats, weights: Floats) -> Floats:
        """Give the derivative (p, k) by the logit's coefficients of weights @ summands (seen, p).

        Their product has one over the chance as a factor.
        """
        return -cross(summands, weights * (1 - self.chances[self.seen]), self.terms[self.seen])

    def check_reaches_all(
        self, matrix: Matrix, columns: Positions, arms: Arms, arm: Positions
    ) -> None:
        """Refuse rows that had no chance of being seen, also along some columns in each arm."""
        seen, rate, least = self.seen, self.seen.mean(), _SURELY_SEEN * _design_effect(matrix) ** 2
        if seen.all():
            return
        hopeless, known = self.hopeless, not self.terms.size
        refused = rate * hopeless.sum() > least
        refused &= not (known and seen[hopeless].sum() >= _ENOUGH_SEEN)
        # A logit that gives some rows no chance begs the question of whether they had one.
        chances = np.where(
            hopeless if refused and not known else self.separated, rate, self.chances
        )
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


def _default_logit(matrix: Matrix, usual: Floats, seen: Mask, arm: Positions) -> FittedResponse:
    """Fit the `usual` terms (n, k), and each arm's own slopes and then squares if they may matter.

    An arm's regression is straight, so only the weights can make up for an outcome that is curved.
    They need not along a dummy, where nothing can curve.
    """
    response, members = FittedResponse.of_logit(matrix, usual, seen), np.eye(arm.max() + 1)[arm]
    numbers = usual[:, ~has_two_values(three_values(usual.T))] if usual.size else usual
    numbers = numbers - np.average(numbers, axis=0, weights=matrix.weights)
    numbers /= np.sqrt(np.average(numbers**2, axis=0, weights=matrix.weights))
    fewest = min((seen @ members).min(), (~seen @ members).min())
    tried = {"slopes": numbers, "squares": np.minimum(numbers**2, _FURTHEST**2)}
    for count, (name, terms) in enumerate(tried.items(), 1):
        if not 0 < _ROWS_PER_TERM * count * numbers.shape[1] <= fewest:
            break
        by_arm = np.hstack([terms * own[:, None] for own in members.T])
        if not response.lacks(matrix, by_arm, VARY_BELOW):
            continue
        wider = np.hstack([usual, by_arm])
        richer = FittedResponse.of_logit(matrix, wider, seen)
        # Terms that may be mere noise should not get a fit refused.
        if not richer.hopeless.any() or response.lacks(matrix, by_arm, PLAIN_BELOW):
            usual, response = wider, replace(richer, added=(*response.added, name))
    return response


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


def _design_effect(matrix: Matrix) -> float:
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
