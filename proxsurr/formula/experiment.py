"""The experimental sample under a learned bridge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxsurr.core.arrays import Mask
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.absorb import with_dummies
from proxsurr.formula.design import Design, lay_out, lay_out_each
from proxsurr.formula.frames import Frame
from proxsurr.formula.labels import LevelFinder
from proxsurr.formula.prediction import count_extrapolated
from proxsurr.formula.roles import BridgeTerms, EffectFormula, own_columns, surrogate_columns
from proxsurr.formula.sample import Input, Sample, SampleRecord
from proxsurr.formula.terms import Part, Terms
from proxsurr.formula.treatment import Arms, level_counts
from proxsurr.formula.unsupported import supported


def without_column(terms: Iterable[tuple[Any, ...]], column: str) -> tuple[tuple[Any, ...], ...]:
    """Strike a column out of each term, so that `A:x` leaves x. The intercept comes first."""
    left = [tuple(factor for factor in term if column not in factor.columns) for term in terms]
    return tuple({frozenset(term): term for term in [(), *left]}.values())


def with_additive(design: Design, effect: Terms, treatment: str) -> Design:
    """Add the part "additive": the covariates that the treatment is not interacted with."""
    products = effect.products
    covariates = [{f for f, _ in p.factors if treatment not in f.columns} for p in products]
    pairs = list(zip(covariates, products, strict=True))
    interacted = [own for own, product in pairs if product.reads(treatment)]
    additive = [own not in interacted for own, product in pairs for _ in product.names]
    return design.recast(additive=design["effect"][additive])


def outcome_design(sample: Sample, arms: Arms, effect: Part, outcome: Terms) -> Design:
    """Lay out the effect regression of an outcome that is seen, and so has no index."""
    terms = arms.learn_effect(effect, sample)
    parts = {"effect": terms, "arms": arms.indicators, "outcome": outcome}
    design = with_additive(lay_out(sample, parts, arms.settings), terms, arms.column)
    return design.recast(shared=design["outcome"][:0], proxies=design["outcome"][:0])


@dataclass(frozen=True, eq=False)
class Experiment:
    """The rows used, their arms, the bridge's terms and those of the effect regression.

    The `fixed` columns define these rows as a group or were to be absorbed, and so are no
    surrogates. The rows `also` have some columns that the model does not read.
    """

    sample: Sample
    arms: Arms
    bridge: BridgeTerms
    effect: Terms
    estimand: str
    formula: Part
    fixed: tuple[str, ...] = ()
    also: tuple[str, ...] = ()

    @classmethod
    def read(
        cls, data: Input, bridge: BridgeTerms, effect: EffectFormula, also: Iterable[str] = ()
    ) -> "Experiment":
        """Keep the rows that have the index's columns, the effect's, and `also`."""
        data.frame.keep_if_present(bridge.outcome.columns + bridge.instruments.columns)
        also = tuple(also)
        columns = [*bridge.index_columns, *effect.part.columns, *also]
        data = data._replace(counted=(effect.treatment, *effect.part.declared))
        return replace(cls.of(data.read(columns), bridge, effect), also=also)

    @classmethod
    def of(cls, sample: Sample, bridge: BridgeTerms, effect: EffectFormula) -> "Experiment":
        """Learn the arms and the effect's terms from a sample, less any unsupported rows."""
        if effect.unsupported == "drop":
            covariates = Part(without_column(effect.part.terms, effect.treatment))
            known = bridge.shared.factors + bridge.proxies.factors
            sample = supported(sample, covariates, (effect.treatment, effect.control), known)
        arms = Arms.read(sample, effect.treatment, effect.control)
        terms = arms.learn_effect(effect.part, sample)
        return cls(sample, arms, bridge, terms, effect.estimand, effect.part)

    def reread(self, also: Iterable[str], frame: Frame | None = None) -> "Experiment":
        """Keep the rows that have some more columns, of this frame or another."""
        source = self.sample.source
        data = source._replace(frame=(frame or source.frame).branch()).tracking(source.tracked)
        own = self.also if frame in (None, source.frame) else ()
        sample = data.read([*self.bridge.index_columns, *self.formula.columns, *own, *also])
        return replace(self, sample=sample)

    def repeated(self, purpose: str) -> "Experiment":
        """Write out the rows that have counts."""
        if self.sample.source.freq_weights is None:
            return self
        return replace(
            self, sample=self.sample.source.repeated(purpose).read(self.sample.descriptions)
        )

    def unabsorbed(self) -> "Experiment":
        """Write any absorbed columns into the effect, for a regression that cannot absorb."""
        source, part = self.sample.source, with_dummies(self.formula, self.sample.source.absorb)
        sample = source._replace(absorb=()).read([*self.sample.descriptions, *source.absorb])
        return replace(self, sample=sample, effect=self.arms.learn_effect(part, sample))

    def check_replicated(self, having: str = "") -> None:
        """Refuse rows, kept from the whole experiment, that leave an arm too small."""
        counts = level_counts(self.sample, self.arms.column, "treatment")
        self.arms.check_replicated(self.sample, counts, having)

    def design(self, **more: Terms) -> Design:
        """Lay out the index's terms, the effect's under each arm, the arms, and any more."""
        return self.designs([self.bridge], **more)[0]

    def designs(self, bridges: Sequence[BridgeTerms], **more: Terms) -> list[Design]:
        """Lay that out for each of some bridges, on the same rows."""
        common = {"effect": self.effect, "arms": self.arms.indicators}
        models = [bridge.index_parts | common | more for bridge in bridges]
        pairs = zip(bridges, lay_out_each(self.sample, models, self.arms.settings), strict=True)
        return [self._with_roles(design, bridge.shared) for bridge, design in pairs]

    def _with_roles(self, design: Design, shared: Terms) -> Design:
        design = with_additive(design, self.effect, self.arms.column)
        surrogates = surrogate_columns(shared, self.effect, self.fixed)
        single = [len(p.names) == 1 for p in shared.products for _ in p.names]
        roles = {
            "of treatment": np.array(_reads(shared, [self.arms.column]), dtype=bool),
            "surrogates": np.logical_and(single, _reads(shared, surrogates)),
        }
        return design.recast(**{role: design["shared"][own] for role, own in roles.items()})

    def revealed_design(self) -> Design:
        """Lay out rows that also have the outcome and the instruments."""
        return self.design(**self.bridge.parts, covariates=self.covariates)

    @property
    def covariates(self) -> Terms:
        """The effect's terms without the treatment."""
        return Terms(without_column(self.effect.terms, self.arms.column))

    @property
    def surrogates(self) -> list[str]:
        """The bridge's columns that nothing says are fixed before treatment."""
        return surrogate_columns(self.bridge.shared, self.effect, self.fixed)

    def check_surrogates(self, kept: Mask) -> None:
        """Refuse a bridge whose `kept` columns hold no surrogate, so that its effect is noise."""
        surrogates = own_columns(self.bridge.shared, self.effect)
        reads = _reads(self.bridge.shared, surrogates)
        if not kept[: len(reads)][reads].any():
            raise ProxsurrError(
                f"The model has no surrogate: {listing(surrogates)} is constant or collinear with "
                "the covariates in the observational sample. Add a short-term outcome that varies."
            )

    def check_arms_known(self, kept: Mask, records: Sample | SampleRecord) -> None:
        """Refuse a bridge with the treatment that cannot tell these arms apart."""
        name, reads = self.arms.column, _reads(self.bridge.shared, [self.arms.column])
        if not any(reads):
            return
        known = list(self.arms.levels)  # An index without its rows does not know its arms.
        if isinstance(records, Sample):
            known = list(level_counts(records, name, "treatment"))
        finder = LevelFinder(known)
        if unseen := [level for level in self.arms.levels if finder.position(level) < 0]:
            raise ProxsurrError(
                f"The bridge has the treatment {name!r}, but the observational sample has no row "
                f"in the arm {listing(unseen)}. Keep the arms that both samples have."
            )
        factors = self.bridge.shared.factors
        as_number = any(f.expression.column == name and f.levels is None for f in factors)
        if not kept[: len(reads)][reads].any() or (as_number and len(known) > 2):
            raise ProxsurrError(
                f"The bridge's terms in the treatment {name!r} do not tell its arms apart. It must "
                f"vary in the observational sample, within any absorbed levels, and with "
                f"several arms be written C({name})."
            )
        if as_number and not isinstance(records, Sample) and set(known) != {0, 1}:
            raise ProxsurrError(
                f"The index has the treatment {name!r} as a number, and without its rows cannot "
                f"tell whether it was fitted on the arms {listing(known)}. Fit it with C({name})."
            )

    def roles(self) -> dict[str, Any]:
        """Say what each column does. Only `effect` tells covariates from surrogates."""
        bridge, surrogates = self.bridge, self.surrogates
        covariates = [column for column in self.effect.columns if column != self.arms.column]
        told_apart = covariates or len(surrogates) == 1
        covariates += [c for c in own_columns(bridge.shared, self.effect) if c in self.fixed]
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


def _reads(terms: Terms, columns: list[str]) -> list[bool]:
    """Say which design columns read any of some columns."""
    wanted = set(columns)
    reads = [any(wanted.intersection(f.columns) for f, _ in p.factors) for p in terms.products]
    return [own for own, product in zip(reads, terms.products, strict=True) for _ in product.names]
