"""The chance of each arm: known by design, a logit, or a classifier's prediction."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.association import association
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows
from proxsurr.core.split import Batch, Split
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, check_share, counted, listing
from proxsurr.formula.design import Design
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.factors import Factor
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Part, Terms, learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.learners import check_learner

_CONTRADICTED_BELOW = 1e-4
_MOST_EXPLAINED = 0.1


@dataclass(frozen=True)
class Propensity:
    """The `propensity` option. With no field set, it is a logit on the model's covariates.

    With the right chances, AIPW does not depend on its regression to first order. Where known ones
    are `trusted`, its variance leaves that regression's error out, since with few clusters or a
    long-tailed term the estimate of it is all noise.
    """

    clip: float = 0.01
    formula: Part | None = None
    known: float | Mapping[Any, float | str] | None = None
    classifier: Any = None
    trusted: bool = False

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

    def under(self, variance: Variance) -> Propensity:
        """Trust any known chances, unless the variance is the conventional stacked sandwich."""
        return replace(self, trusted=variance.corrected and self.known is not None)

    @property
    def is_default(self) -> bool:
        """Whether the user has said nothing of the chances."""
        return self.formula is None and self.known is None and self.classifier is None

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
        parts = {"covariates": covariates, "propensity": own}
        for name in self.columns if self.known is not None else []:
            if sample.descriptions[name].kind == "numbers":
                parts[f"chance {name}"] = Terms(((Factor(column_expression(name), {}),),))
        return parts

    def known_chances(self, design: Design, arms: Arms, split: Split) -> Floats:
        """Give the design probability of each arm, as a combination (K, arms)."""
        treated, constant = arms.levels[1:], design.rows.constant
        known = self.known if isinstance(self.known, Mapping) else {treated[0]: self.known}
        given = {arms.level(label): chance for label, chance in known.items()}
        if not set(treated) <= set(given) <= set(arms.levels):
            raise ProxsurrError(
                f"Known probabilities need one entry for each treated arm, {listing(treated)}, as "
                f"in propensity={dict.fromkeys(treated, round(1 / len(arms.levels), 2))}."
            )

        def combination(value: Any) -> Floats:
            if isinstance(value, str) and f"chance {value}" in design.parts:
                return design.combination(f"chance {value}")
            return constant * (float(value) if isinstance(value, Real) else np.nan)

        chances = np.hstack([combination(given.get(level, 0.0)) for level in arms.levels])
        if arms.levels[0] not in given:
            chances[:, 0] = constant[:, 0] - chances.sum(axis=1)
        (wrong,) = split.total(partial(_count_impossible, chances))
        if wrong:
            raise ProxsurrError(
                f"In {counted(int(wrong))} of {design.rows.label}, propensity={self.known!r} does "
                "not give every arm a chance above 0, adding up to 1. Give shares, not percentages."
            )
        return chances


def _count_impossible(combination: Floats, batch: Batch) -> list[Floats]:
    chances = combination.T @ batch.values
    return [np.sum(~((chances > 0).all(axis=0) & (np.abs(chances.sum(axis=0) - 1) < 1e-6)))]


def check_known(chances: Floats, split: Split, covariates: Positions) -> None:
    """Refuse chances that the arms contradict: on average, by the chance, or by the covariates."""
    level, width = _CONTRADICTED_BELOW / (chances.shape[1] - 1), 4 + len(covariates)
    terms, surprise = np.eye(width)[:, 1:-1], np.eye(width)[:, -1:]
    for arm, chance in enumerate(chances.T[1:], 1):
        rows = split.mapped(partial(_surprises, arm, chance, covariates), width)
        if association(rows, terms[:, :2], surprise, level):
            stated = split.rows.means @ chance
            found = stated + rows.cross_product[1, -1] / rows.total_weight
            how = (
                f"an arm with an average chance of {stated:.3g} has {found:.3g} of the rows, or "
                "has them where its chance is low"
            )
        elif _predicts(rows, terms, surprise, level):
            how = "the covariates still predict the arm"
        else:
            continue
        raise ProxsurrError(
            f"In {rows.label}, the arms contradict the known propensity: {how}. Attrition does "
            "that, and so do weights that already undo the design. Correct propensity=, or leave "
            "it out to have it estimated."
        )


def _surprises(arm: int, combination: Floats, covariates: Positions, batch: Batch) -> Floats:
    """Give the constant, the terms that may predict an arm, and what its chance leaves of it."""
    chance = combination @ batch.values
    # In standard deviations by design, so that a rare arm's own rows do not set the scale.
    scale = np.sqrt(chance * (1 - chance))
    terms = scale, scale * chance, scale * batch.values[covariates]
    return np.vstack([np.ones(len(scale)), *terms, ((batch.arms == arm) - chance) / scale])


def _predicts(rows: Rows, terms: Floats, surprise: Floats, level: float) -> bool:
    """Say whether terms explain much of the surprise. A little is left to the outcome's model."""
    basis, scaled = rows.factor @ terms @ orthonormal(rows, terms), rows.factor @ surprise
    explained = np.sum((basis.T @ scaled) ** 2) / np.sum(scaled**2)
    return bool(explained > _MOST_EXPLAINED) and association(rows, terms, surprise, level)
