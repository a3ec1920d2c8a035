"""What all models of a treatment share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proxsurr.formula.frames import ColumnChoice, Frame, check_column_name, per_sample
from proxsurr.formula.terms import Part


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
        self.exog_names = [self.treatment]
        self._frames = list(frames)
        self._weights = per_sample("weights", weights, frames)
        frames[0].require([treatment])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula}, treatment {self.treatment}>"
