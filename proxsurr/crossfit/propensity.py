"""The chance of each arm: known by design, a logit, or a classifier's prediction."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.held import PURPOSE, Units
from proxsurr.crossfit.learners import check_learner
from proxsurr.crossfit.solvers import cross, newton, spanned
from proxsurr.errors import ProxsurrError, check_share, counted, listing
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Part
from proxsurr.formula.treatment import Arms
from proxsurr.inference.hypothesis import quadratic_form, tail

_CONTRADICTED_BELOW = 1e-4


@dataclass(frozen=True)
class Propensity:
    """The `propensity` option. With no field set, it is a logit on the model's covariates."""

    clip: float
    formula: Part | None = None
    known: float | Mapping[Any, float | str] | None = None
    classifier: Any = None

    @classmethod
    def parse(cls, option: Any, clip: float, namespace: Namespace, later: list[str]) -> Propensity:
        """Read the option. `later` lists columns that are not fixed before treatment."""
        check_share("clip", clip, below=0.5)
        if option is None:
            return cls(clip)
        if isinstance(option, str):
            part = Part.parse(option, "propensity", namespace)
            if misplaced := [column for column in part.columns if column in later]:
                raise ProxsurrError(
                    f"propensity={option!r} contains {listing(misplaced)}. List pre-treatment "
                    "covariates only."
                )
            return cls(clip, formula=part)
        if isinstance(option, Mapping):
            return cls(clip, known=dict(option))
        if isinstance(option, Real):
            return cls(clip, known=float(option))
        if hasattr(option, "shape") or isinstance(option, list):
            raise ProxsurrError(
                "Put known probabilities in a column of the frame, and pass it by treated arm, "
                'as in propensity={1: "p"}.'
            )
        check_learner("propensity", option, "predict_proba", "LogisticRegression()")
        return cls(clip, classifier=option)

    @property
    def columns(self) -> list[str]:
        """The columns that the option reads."""
        if isinstance(self.known, Mapping):
            return [value for value in self.known.values() if isinstance(value, str)]
        return self.formula.columns if self.formula else []

    @property
    def description(self) -> str:
        """The option in a summary."""
        if self.classifier is not None:
            return type(self.classifier).__name__
        if self.known is not None:
            return "known by design"
        return "logit on " + (
            ", ".join(self.columns) or "a constant" if self.formula else "the covariates"
        )

    def known_probabilities(self, sample: Sample, arms: Arms) -> Floats:
        """Give each row's design probability of each arm."""
        treated = arms.levels[1:]
        given = self.known if isinstance(self.known, Mapping) else {treated[0]: self.known}
        given = {arms.level(label): chance for label, chance in given.items()}
        if not set(treated) <= set(given) <= set(arms.levels):
            raise ProxsurrError(
                f"Known probabilities need one entry for each treated arm, {listing(treated)}, as "
                f"in propensity={dict.fromkeys(treated, round(1 / len(arms.levels), 2))}."
            )
        chunk = sample.in_memory(PURPOSE).chunk(self.columns)
        table = np.zeros((sample.nobs, len(arms.levels)))
        for position, level in enumerate(arms.levels):
            value = given.get(level, 0.0)
            value = chunk[value] if isinstance(value, str) else value
            table[:, position] = value if isinstance(value, np.ndarray | Real) else np.nan
        if arms.levels[0] not in given:
            table[:, 0] = 1 - table.sum(axis=1)
        wrong = ~((table > 0).all(axis=1) & (np.abs(table.sum(axis=1) - 1) < 1e-6))
        if wrong.any():
            raise ProxsurrError(
                f"In {counted(int(wrong.sum()))} of {sample.label}, propensity={self.known!r} does "
                "not give every arm a chance above 0, adding up to 1. Give shares, not percentages."
            )
        return table


def contradicted(chances: Floats, arm: Positions, units: Units) -> bool:
    """Test that arms have their stated chances, on average and where those are high or low."""
    surprise = (np.eye(chances.shape[1])[arm] - chances)[:, 1:]
    scores = np.hstack([surprise, surprise * chances[:, 1:]])
    statistic, rank = quadratic_form(units.mean(scores), units.influence(scores).meat)
    return bool(tail(statistic, rank, np.inf) < _CONTRADICTED_BELOW)


class Logit:
    """A weighted multinomial logit, which statsmodels lacks, with its estimating equations."""

    def __init__(self, terms: Floats, arm: Positions, weights: Floats, arms: int) -> None:
        self._basis, self._arms = spanned(terms, weights), arms
        whitened, chosen = terms @ self._basis, np.eye(arms)[arm, 1:]

        def equations(coefficients: Floats) -> Floats:
            fitted = self._softmax(whitened, coefficients)[:, 1:]
            return cross(fitted - chosen, weights, whitened).ravel()

        def information(coefficients: Floats) -> Floats:
            p = self._softmax(whitened, coefficients)[:, 1:]
            pairs = np.ndindex(arms - 1, arms - 1)
            blocks = [
                cross(whitened, weights * p[:, a] * ((a == b) - p[:, b]), whitened)
                for a, b in pairs
            ]
            return np.block(
                [blocks[a * (arms - 1) : (a + 1) * (arms - 1)] for a in range(arms - 1)]
            )

        failure = "The propensity logit did not converge. Use fewer terms, or known probabilities."
        size = (arms - 1) * whitened.shape[1]
        self._coefficients = newton(equations, information, size, failure)
        self.bread = np.linalg.pinv(information(self._coefficients), 1e-8, hermitian=True)

    def probabilities(self, terms: Floats) -> Floats:
        """Give each row's chance of each arm."""
        return self._softmax(terms @ self._basis, self._coefficients)

    def scores(self, terms: Floats, arm: Positions) -> Floats:
        """Give each row's gradient of the log likelihood."""
        surprise = (np.eye(self._arms)[arm] - self.probabilities(terms))[:, 1:]
        return (surprise[:, :, None] * (terms @ self._basis)[:, None, :]).reshape(len(terms), -1)

    def _softmax(self, whitened: Floats, coefficients: Floats) -> Floats:
        index = coefficients.reshape(self._arms - 1, -1) @ whitened.T
        return scipy.special.softmax(np.vstack([np.zeros(len(whitened)), index]), axis=0).T
