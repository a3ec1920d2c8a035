"""The chance that a row's outcome is seen: known by design, or a logit."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.matrix import Matrix
from proxsurr.core.stage import Stage
from proxsurr.errors import ProxsurrError, counted
from proxsurr.formula.design import Design
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Part, Terms, learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.fitted_response import FittedResponse, root_cluster_size
from proxsurr.nuisance.response_terms import default_logit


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
            response = default_logit(matrix, usual, seen, arm)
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
        if abs(seen.sum() - chances.sum()) > 5 * spread * root_cluster_size(matrix) + 1:
            raise ProxsurrError(
                f"response_chance={self.known!r} expects the outcome in {chances.sum():,.0f} rows "
                f"of {sample.label}, but {seen.sum():,} have it. Correct it, or leave it out."
            )
        return FittedResponse(seen, chances, np.zeros((len(seen), 0)), Stage(np.zeros(0)))
