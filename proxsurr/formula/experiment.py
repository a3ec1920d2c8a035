"""The experimental sample under a learned bridge."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from proxsurr.core.arrays import Mask
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.frames import Frame
from proxsurr.formula.prediction import count_extrapolated
from proxsurr.formula.roles import BridgeTerms, EffectFormula, own_columns
from proxsurr.formula.sample import Input, Sample
from proxsurr.formula.terms import Terms
from proxsurr.formula.treatment import Arms, level_counts


def without_column(terms: Iterable[tuple[Any, ...]], column: str) -> tuple[tuple[Any, ...], ...]:
    """Strike a column out of each term, so that `A:x` leaves x. The intercept comes first."""
    left = [tuple(factor for factor in term if column not in factor.columns) for term in terms]
    return tuple({frozenset(term): term for term in [(), *left]}.values())


@dataclass(frozen=True, eq=False)
class Experiment:
    """The rows used, their arms, the bridge's terms and those of the effect regression."""

    sample: Sample
    arms: Arms
    bridge: BridgeTerms
    effect: Terms
    estimand: str

    @classmethod
    def read(
        cls, data: Input, bridge: BridgeTerms, effect: EffectFormula, also: Iterable[str] = ()
    ) -> "Experiment":
        """Keep the rows that have the index's columns, the effect's, and `also`."""
        data.frame.keep_if_present(bridge.outcome.columns + bridge.instruments.columns)
        sample = data.read([*bridge.index_columns, *effect.part.columns, *also])
        return cls.of(sample, bridge, effect)

    @classmethod
    def of(cls, sample: Sample, bridge: BridgeTerms, effect: EffectFormula) -> "Experiment":
        """Learn the arms and the effect's terms from a sample."""
        arms = Arms.read(sample, effect.treatment, effect.control)
        return cls(sample, arms, bridge, arms.learn_effect(effect.part, sample), effect.estimand)

    def reread(self, also: Iterable[str], frame: Frame | None = None) -> "Experiment":
        """Keep the rows that have some more columns, of this frame or another."""
        data = Input((frame or self.sample.frame).branch(), self.sample.weights, self.sample.groups)
        sample = data.read([*self.bridge.index_columns, *self.effect.columns, *also])
        return replace(self, sample=sample)

    def check_replicated(self) -> None:
        """Refuse rows, kept from the whole experiment, that leave an arm too small."""
        counts = level_counts(self.sample, self.arms.column, "treatment")
        self.arms.check_replicated(self.sample, counts)

    def design(self, **more: Terms) -> Design:
        """Lay out the index's terms, the effect's under each arm, the arms, and any more.

        The part "additive" has the effect's covariates that the treatment is not interacted with.
        """
        parts = {**self.bridge.index_parts, "effect": self.effect, "arms": self.arms.indicators}
        design, treatment = lay_out(self.sample, parts | more, self.arms.settings), self.arms.column
        products = self.effect.products
        covariates = [{f for f, _ in p.factors if treatment not in f.columns} for p in products]
        interacted = [
            own for own, p in zip(covariates, products, strict=True) if p.reads(treatment)
        ]
        additive = [
            own not in interacted
            for own, p in zip(covariates, products, strict=True)
            for _ in p.names
        ]
        return design.recast(additive=design["effect"][additive])

    def revealed_design(self) -> Design:
        """Lay out rows that also have the outcome and the instruments."""
        return self.design(**self.bridge.parts, covariates=self.covariates)

    @property
    def covariates(self) -> Terms:
        """The effect's terms without the treatment."""
        return Terms(without_column(self.effect.terms, self.arms.column))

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
