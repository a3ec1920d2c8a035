"""A surrogate-index model bound to its two frames, and the way from there to a linear fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import ColumnChoice, Frame, per_sample
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, parse_effect
from proxsurr.formula.sample import read_sample
from proxsurr.linear.index import Observed


class Specification:
    """The parsed formulas. `frames` holds the experimental frame, then the observational one."""

    def __init__(
        self,
        formula: str,
        instruments: str | None,
        treatment: str,
        effect: str | None,
        frames: list[Frame],
        weights: ColumnChoice,
        control: Any,
    ) -> None:
        namespace = Namespace(frames)
        self.formula, self.frames, self.treatment, self.control = (
            formula,
            frames,
            treatment,
            control,
        )
        self.bridge = BridgeFormula.parse(formula, instruments, namespace)
        self.effect = parse_effect(effect, treatment, self.bridge, namespace)
        frames[1].require(self.bridge.columns)
        frames[0].require(self.bridge.index_columns + self.effect.columns)
        frames[0].keep_if_present(self.bridge.columns)  # For the IV diagnostic.
        self._weights = per_sample("weights", weights, frames)

    def read(
        self, method: str, clusters: list[str | None], also: Sequence[list[str]] = ([], [])
    ) -> tuple[Observed, Experiment]:
        """Fit the bridge and read the experiment, on rows that `also` have some more columns."""
        trial, records = self.frames
        sample = read_sample(records, self.bridge.columns + also[1], self._weights[1], clusters[1])
        observed = Observed(sample, self.bridge.learn(sample), method)
        options = self.treatment, self.control, self._weights[0], clusters[0]
        return observed, Experiment.read(trial, observed.terms, self.effect, *options, also[0])
