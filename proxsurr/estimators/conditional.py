"""What the two-sample estimators of conditional effects share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.estimate import Estimate
from proxsurr.core.pointwise import pointwise_table
from proxsurr.core.rank import Collinearity, find_collinear
from proxsurr.estimators.repeats import CrossFit
from proxsurr.formula.design import Design
from proxsurr.formula.terms import Terms
from proxsurr.nuisance.learners import FittedLearner
from proxsurr.nuisance.one_sample import OneSample


@dataclass(frozen=True, eq=False)
class LinearPart:
    """Some terms, of which those not collinear in the sample that they are fitted on count.

    With an intercept, terms @ `centring` (k, k) centres the other terms at their means there. Fits
    use the centred terms, so that neither rounding nor the corrections depend on an origin.
    The terms' own coefficients are `centring` @ the fitted ones.
    """

    name: str
    terms: Terms
    collinearity: Collinearity
    centring: Floats

    @classmethod
    def of(cls, name: str, terms: Terms, design: Design) -> LinearPart:
        """Find the terms' independent columns in a design that has them as `name`."""
        found = find_collinear(design.rows, design[name])
        columns = design[name][found.kept]
        intercept = columns == CONSTANT
        means = np.outer(intercept, design.rows.means[columns] * ~intercept)
        return cls(name, terms, found, np.eye(len(columns)) - means)

    def labels(self, kept: bool = True) -> list[str]:
        """Name the columns that count, or the others, as in "bias:age"."""
        pairs = zip(self.terms.names, self.collinearity.kept, strict=True)
        return [f"{self.name}:{name}" for name, counts in pairs if counts == kept]

    def columns(self, design: Design) -> Positions:
        """Give those columns in a design, in which the omitted ones must be redundant too."""
        self.collinearity.check_holds(design.rows, design[self.name], "the sample it is fitted on")
        return design[self.name][self.collinearity.kept]

    def values(self, design: Design) -> Floats:
        """Give their values (n, k) in a loaded design."""
        return design.matrix.values[self.columns(design)].T

    def centred(self, design: Design) -> Floats:
        """Give those values, centred."""
        return self.values(design) @ self.centring


class LearnedContrast(NamedTuple):
    """The difference between two arms' regressors, on the `varying` columns of some terms."""

    part: LinearPart
    varying: Mask
    models: Sequence[FittedLearner]

    def values(self, design: Design) -> Floats:
        """Evaluate it in a loaded design."""
        features = self.part.values(design)[:, self.varying]
        return self.models[1].mean(features) - self.models[0].mean(features)


@dataclass(frozen=True, eq=False)
class Cate:
    """The conditional effect: centred linear parts with their coefficients, and any learned one.

    The first of the `estimates` gives the coefficients, and the intervals cover all of them.
    """

    linear: list[LinearPart]
    estimates: list[Estimate]
    learned: LearnedContrast | None

    @property
    def parts(self) -> dict[str, Terms]:
        """The parts that a design needs."""
        parts = [*self.linear, self.learned.part] if self.learned else self.linear
        return {part.name: part.terms for part in parts}

    def terms(self, design: Design) -> tuple[Floats, Floats | float]:
        """Give the centred terms (n, k) of a loaded design, and the learned values."""
        terms = np.hstack([part.centred(design) for part in self.linear])
        return terms, self.learned.values(design) if self.learned else 0.0

    def table(self, design: Design, alpha: float) -> dict[str, Floats]:
        """Give the conditional effect and its interval in each row of a loaded design."""
        return pointwise_table(self.estimates, *self.terms(design), alpha)

    def __call__(self, design: Design) -> Floats:
        """Evaluate it in a loaded design."""
        terms, offset = self.terms(design)
        return terms @ self.estimates[0].values + offset


class ConditionalFit(NamedTuple):
    """The estimate holds the mean effect, then the centred `effect`'s and `others`' coefficients.

    The conditional effect is the sum of the `effect` parts and of any `learned` contrast.
    Where a chance of treatment is curved, the intervals also cover the experiment's `second_mean`,
    and the whole estimate `refitted` with the curves.
    """

    samples: list[OneSample]
    crossfit: CrossFit
    effect: list[LinearPart]
    others: list[LinearPart]
    learned: LearnedContrast | None = None
    second_mean: Estimate | None = None
    refitted: Estimate | None = None
