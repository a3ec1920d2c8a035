"""The experimental sample under a learned bridge."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from proxsurr.errors import counted
from proxsurr.formula.design import Design
from proxsurr.formula.frames import Frame
from proxsurr.formula.prediction import count_extrapolated
from proxsurr.formula.roles import BridgeTerms, own_columns
from proxsurr.formula.sample import Sample, read_sample
from proxsurr.formula.terms import Part, Terms
from proxsurr.formula.treatment import Arms


@dataclass(frozen=True, eq=False)
class Experiment:
    """The rows used, their arms, the bridge's terms and those of the effect regression."""

    sample: Sample
    arms: Arms
    bridge: BridgeTerms
    effect: Terms

    @classmethod
    def read(
        cls,
        frame: Frame,
        bridge: BridgeTerms,
        effect: Part,
        treatment: str,
        control: Any,
        weights: str | None,
        groups: str | None,
        also: Iterable[str] = (),
    ) -> Experiment:
        """Keep the rows that have the index's columns, the effect's, and `also`."""
        sample = read_sample(
            frame, [*bridge.index_columns, *effect.columns, *also], weights, groups
        )
        arms = Arms.read(sample, treatment, control)
        return cls(sample, arms, bridge, arms.learn_effect(effect, sample))

    def reread(self, also: Iterable[str], frame: Frame | None = None) -> Sample:
        """Read the same columns and some more, from this frame or another."""
        columns = [*self.bridge.index_columns, *self.effect.columns, *also]
        old = self.sample
        return read_sample(frame or old.frame, columns, old.weights, old.groups)

    def design(self, **more: Terms) -> Design:
        """Lay out the index's terms, the effect's under each arm, and any more."""
        parts = {**self.bridge.index_parts, "effect": self.effect, **more}
        return Design(self.sample, parts, "effect", self.arms.settings)

    @property
    def covariates(self) -> Terms:
        """The terms of the effect regression that are free of the treatment."""
        return self.effect.without(self.arms.column)

    def roles(self) -> dict[str, Any]:
        """Say what each column does. Only `effect` tells covariates from surrogates."""
        bridge = self.bridge
        covariates = [column for column in self.effect.columns if column != self.arms.column]
        surrogates = own_columns(bridge.shared, self.effect)
        told_apart = covariates or len(surrogates) == 1
        return {
            "Treatment": self.arms.description,
            "Surrogates" if told_apart else "Surrogates, covariates": surrogates,
            "Covariates": covariates,
            **bridge.proxy_roles,
        }

    def extrapolation_notes(self) -> list[str]:
        """Count the rows for which a spline of the bridge is continued past its range."""
        factors = self.bridge.shared.factors + self.bridge.proxies.factors
        return [
            f"{name} is extrapolated beyond the observational range in "
            f"{counted(count, 'experimental row')}."
            for name, count in count_extrapolated(self.sample, factors).items()
        ]
