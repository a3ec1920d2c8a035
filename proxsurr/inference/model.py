"""What all models of a treatment share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from proxsurr.formula.frames import ColumnChoice, Frame, per_sample
from proxsurr.formula.sample import read_sample
from proxsurr.formula.terms import Part
from proxsurr.formula.treatment import Arms, check_column_name


class Model:
    """A formula and its frames, the first of which has the treatment. Data are read at `fit`."""

    def __init__(
        self,
        formula: str,
        outcome: Part,
        treatment: str,
        control: Any,
        frames: Sequence[Frame],
        weights: ColumnChoice,
    ) -> None:
        self.formula, self.control = formula, control
        self.treatment = check_column_name("treatment", treatment)
        self.endog_names = outcome.expressions[0].column or outcome.expressions[0].name
        self._frames = list(frames)
        self._weights = per_sample("weights", weights, frames)
        frames[0].require([treatment])

    @cached_property
    def exog_names(self) -> list[str]:
        """The names of the effects."""
        sample = read_sample(self._frames[0], [self.treatment], self._weights[0])
        return Arms.read(sample, self.treatment, self.control).names

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula}, treatment {self.treatment}>"
