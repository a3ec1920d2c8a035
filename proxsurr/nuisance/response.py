"""The chance that a row's outcome is seen: known by design, or a logit."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.matrix import Matrix, cross
from proxsurr.core.rank import orthonormal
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
        sample, matrix, terms = design.sample, design.matrix, usual
        if self.formula is not None:
            terms = matrix.values[design["response"]].T
            checked = np.union1d(checked, design["response"])
        if self.known is None:
            response = FittedResponse.of_logit(matrix, terms, seen)
        else:
            response = self._by_design(sample, matrix, seen)
        response.check_reaches_all(matrix, checked, arms, arms.codes(sample.in_memory("response")))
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
    """Which rows are `seen`, their `chances`, and the logit's `terms` (n, k) and `stage`."""

    seen: Mask
    chances: Floats
    terms: Floats
    stage: Stage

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

    def is_uneven(self, weights: Floats) -> bool:
        """Say whether the chances r differ so much that mean(1 / r) mean(r) is well over one."""
        inverses = 1 / np.maximum(self.chances, _SEPARATED)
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
        seen, rate, least = self.seen, self.seen.mean(), _SURELY_SEEN * _design_effect(matrix) ** 2
        if seen.all():
            return
        # A logit that separates some rows says that their chance is zero, which is the question.
        separated = self.chances < _SEPARATED * rate
        chances = np.where(separated, rate, self.chances)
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
        hopeless = self.chances < _HOPELESS * rate
        if hopeless.mean() <= _MOST_HOPELESS:
            hopeless = separated
        known = not self.terms.size
        if rate * hopeless.sum() > least and not (known and seen[hopeless].sum() >= _ENOUGH_SEEN):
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
