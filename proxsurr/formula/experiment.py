"""The experimental sample under a learned bridge."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from proxsurr.core.arrays import Mask
from proxsurr.errors import ProxsurrError, counted, listing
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
        frame.keep_if_present(bridge.outcome.columns + bridge.instruments.columns)
        sample = read_sample(
            frame, [*bridge.index_columns, *effect.columns, *also], weights, groups
        )
        arms = Arms.read(sample, treatment, control)
        return cls(sample, arms, bridge, arms.learn_effect(effect, sample))

    def reread(self, also: Iterable[str], frame: Frame | None = None) -> Sample:
        """Read the same columns and some more, from this frame or another."""
        columns = [*self.bridge.index_columns, *self.effect.columns, *also]
        old = self.sample
        return read_sample((frame or old.frame).branch(), columns, old.weights, old.groups)

    def design(self, **more: Terms) -> Design:
        """Lay out the index's terms, the effect's under each arm, and any more."""
        parts = {**self.bridge.index_parts, "effect": self.effect, **more}
        return Design(self.sample, parts, "effect", self.arms.settings)

    @property
    def covariates(self) -> Terms:
        """The effect's terms with the treatment struck out, so that `A:x` makes x a covariate."""
        treatment = self.arms.column
        terms = [
            tuple(f for f in t if treatment not in f.expression.columns) for t in self.effect.terms
        ]
        return Terms(tuple({frozenset(term): term for term in [(), *terms]}.values()))

    def check_surrogates(self, kept: Mask) -> None:
        """Refuse a bridge whose `kept` columns hold no surrogate, so that its effect is noise."""
        shared = self.bridge.shared
        surrogates = own_columns(shared, self.effect)
        reads = [any(map(p.reads, surrogates)) for p in shared.products for _ in p.names]
        if not kept[: len(reads)][reads].any():
            raise ProxsurrError(
                f"The model has no surrogate: {listing(surrogates)} is constant or collinear with "
                "the covariates in the observational sample. Add a short-term outcome that varies."
            )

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
