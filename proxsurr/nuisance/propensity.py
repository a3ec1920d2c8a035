"""The chance of each arm: known by design, a logit, or a classifier's prediction."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.association import association
from proxsurr.core.matrix import Matrix
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows
from proxsurr.errors import ProxsurrError, check_share, counted, listing
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Part, Terms, learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.folds import PURPOSE
from proxsurr.nuisance.learners import check_learner

_CONTRADICTED_BELOW = 1e-4
_MOST_EXPLAINED = 0.1


@dataclass(frozen=True)
class Propensity:
    """The `propensity` option. With no field set, it is a logit on the model's covariates."""

    clip: float = 0.01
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
        if self.formula is None:
            return "logit on the covariates"
        return f"logit on {', '.join(self.columns) or 'a constant'}"

    def parts(self, sample: Sample, covariates: Terms) -> dict[str, Terms]:
        """Give the parts that a design needs for the nuisances of a sample with arms."""
        own = covariates if self.formula is None else learn(sample, [self.formula])[0]
        return {"covariates": covariates, "propensity": own}

    def known_probabilities(self, sample: Sample, arms: Arms) -> Floats:
        """Give each row's design probability of each arm."""
        treated = arms.levels[1:]
        known = self.known if isinstance(self.known, Mapping) else {treated[0]: self.known}
        given = {arms.level(label): chance for label, chance in known.items()}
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


def check_known(chances: Floats, arm: Positions, sample: Matrix, covariates: Positions) -> None:
    """Refuse chances that the arms contradict: on average, by the chance, or by the covariates."""
    surprise = (np.eye(chances.shape[1])[arm] - chances)[:, 1:]
    # In standard deviations by design, so that a rare arm's own rows do not set the scale.
    deviation = np.sqrt(chances * (1 - chances))[:, 1:]
    level = _CONTRADICTED_BELOW / len(deviation.T)
    for own, chance, scale in zip(surprise.T, chances.T[1:], deviation.T, strict=True):
        arrays = (
            np.column_stack([scale, scale * chance]),
            sample.values[covariates].T * scale[:, None],
        )
        scored, (by_chance, by_covariates, right) = sample.holding(*arrays, (own / scale)[:, None])
        if association(scored.rows, by_chance, right, level):
            stated, found = sample.weights @ chance, sample.weights @ (own + chance)
            how = (
                f"an arm with an average chance of {stated:.3g} has {found:.3g} of the rows, or "
                "has them where its chance is low"
            )
        elif _predicts(scored.rows, np.hstack([by_chance, by_covariates]), right, level):
            how = "the covariates still predict the arm"
        else:
            continue
        raise ProxsurrError(
            f"In {sample.label}, the arms contradict the known propensity: {how}. Attrition does "
            "that, and so do weights that already undo the design. Correct propensity=, or leave "
            "it out to have it estimated."
        )


def _predicts(rows: Rows, terms: Floats, surprise: Floats, level: float) -> bool:
    """Say whether terms explain much of the surprise. A little is left to the outcome's model."""
    basis, scaled = rows.factor @ terms @ orthonormal(rows, terms), rows.factor @ surprise
    explained = np.sum((basis.T @ scaled) ** 2) / np.sum(scaled**2)
    return bool(explained > _MOST_EXPLAINED) and association(rows, terms, surprise, level)
