"""The parts of a surrogate-index model, and the rules on which column may play which role."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

from proxsurr.errors import ProxsurrError, check_choice, listing
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.syntax import split_formula
from proxsurr.formula.terms import Part, Terms, as_outcome, learn
from proxsurr.formula.treatment import level_counts
from proxsurr.formula.unsupported import UNSUPPORTED

P = TypeVar("P", Part, Terms)


@dataclass(frozen=True)
class _Roles(Generic[P]):
    """The parts of "outcome ~ shared | proxies", with the instruments."""

    outcome: P
    shared: P
    proxies: P
    instruments: P

    @property
    def columns(self) -> list[str]:
        """The columns that the observational sample needs."""
        return self.outcome.columns + self.index_columns + self.instruments.columns

    @property
    def index_columns(self) -> list[str]:
        """The columns that the index is computed from."""
        return self.shared.columns + self.proxies.columns


class BridgeTerms(_Roles[Terms]):
    """The parts of a bridge, learned from a sample."""

    @classmethod
    def without_index(cls, outcome: Terms) -> "BridgeTerms":
        """Give the parts for an effect on the outcome itself."""
        return cls(outcome, Terms(), Terms(), Terms())

    @property
    def parts(self) -> dict[str, Terms]:
        """All the parts by name."""
        return {**self.index_parts, "instruments": self.instruments, "outcome": self.outcome}

    @property
    def index_parts(self) -> dict[str, Terms]:
        """The parts that the index is computed from."""
        return {"shared": self.shared, "proxies": self.proxies}

    @property
    def index_names(self) -> list[str]:
        """The names of the design columns that the coefficients multiply."""
        return self.shared.names + self.proxies.names

    @property
    def roles(self) -> dict[str, list[str]]:
        """The columns, as the summary of a bridge lists them."""
        return {"Surrogates, covariates": self.shared.columns, **self.proxy_roles}

    @property
    def proxy_roles(self) -> dict[str, list[str]]:
        """The proxies and the instruments, as summaries list them."""
        return {
            "Proxies (W)": own_columns(self.proxies, self.shared),
            "Instruments (Z)": own_columns(self.instruments, self.shared),
        }

    @property
    def outcome_name(self) -> str:
        """The outcome, as summaries name it."""
        return self.outcome.factors[0].expression.label


class BridgeFormula(_Roles[Part]):
    """The parts of a bridge, bound to names but not yet to data."""

    @classmethod
    def parse_each(
        cls, formula: object, instruments: object, namespace: Namespace
    ) -> "list[BridgeFormula]":
        """Read a formula once for each outcome on its left."""
        left, shared, proxies = split_formula(formula)
        if proxies is not None and instruments is None:
            raise ProxsurrError(
                f"In {formula!r}, the '|' is followed by outcome proxies, not by fixed effects as "
                "in fixest. Pass fixed effects as absorb='school'. Proxies and "
                'instruments come together: write "Y ~ S + X | W" and pass instruments="Z".'
            )
        if proxies is None and instruments is not None:
            raise ProxsurrError(
                "Proxies and instruments come together: write 'Y ~ S + X | W' and pass "
                'instruments="Z", or leave both out for the standard surrogate index.'
            )
        common, w, z = Part.parse(shared, "formula", namespace), Part(), Part()
        if proxies is not None:
            w = Part.parse(proxies, "proxy", namespace, intercept=False)
            z = Part.parse(instruments, "instruments", namespace, intercept=False)
        if not common.columns:
            raise ProxsurrError(
                f"The formula {formula!r} has no surrogate. Put the short-term outcomes after '~'."
            )
        check_proxy_roles(common, w, z)
        outcomes = parse_outcomes(left, namespace, common.columns + w.columns + z.columns)
        return [cls(outcome, common, w, z) for outcome in outcomes]

    @property
    def outcome_name(self) -> str:
        """The outcome, as summaries name it."""
        return self.outcome.expressions[0].label

    def with_shared(self, shared: Part) -> "BridgeFormula":
        """Give the bridge with other surrogates and covariates."""
        return BridgeFormula(self.outcome, shared, self.proxies, self.instruments)

    def with_arms(self, sample: Sample, treatment: str) -> "BridgeFormula":
        """Make the bare treatment stand for its indicators, if the sample has several arms."""
        counts = level_counts(sample, treatment, "treatment")
        if len(counts) < 2:
            raise ProxsurrError(
                f"The bridge has the treatment {treatment!r}, which does not vary in "
                f"{sample.label}: it is {listing(counts)} in every row used. Take it out of the "
                "formula, for the surrogate index."
            )

        def coded(part: Part) -> Part:
            bare = {
                e: replace(e, code=f"C({e.code})")
                for e in part.expressions
                if e.column == treatment
            }
            return replace(part, terms=tuple(tuple(bare.get(e, e) for e in t) for t in part.terms))

        parts = self.shared, self.proxies, self.instruments
        return BridgeFormula(self.outcome, *map(coded, parts)) if len(counts) > 2 else self

    def learn(self, sample: Sample) -> BridgeTerms:
        """Learn the terms from the observational rows kept."""
        outcome, shared, proxies, instruments = learn(
            sample, [self.outcome, self.shared, self.proxies, self.instruments]
        )
        outcome = as_outcome(outcome, sample)
        return BridgeTerms(outcome, shared, proxies.after(shared), instruments.after(shared))


def parse_outcomes(text: str, namespace: Namespace, explanatory: Collection[str]) -> list[Part]:
    """Read the left-hand side, as one part for each outcome."""
    outcomes = [Part((t,)) for t in Part.parse(text, "outcome", namespace, intercept=False).terms]
    for outcome in outcomes:
        if len(outcome.expressions) > 1:
            raise ProxsurrError(f"Write the outcome {text.strip()!r} inside I(), as in I(a * b).")
        if set(outcome.columns) <= set(explanatory):
            raise ProxsurrError(
                f"The outcome {listing(outcome.columns)} is also on the right of '~' or among the "
                "instruments. Remove it there."
            )
    return outcomes


def own_columns(part: Part | Terms, shared: Part | Terms) -> list[str]:
    """List the columns of a part that are neither surrogates nor covariates."""
    others = shared.columns
    return [column for column in part.columns if column not in others]


def surrogate_columns(shared: Terms, effect: Part | Terms, fixed: Collection[str]) -> list[str]:
    """List a bridge's columns that are not in the effect, or otherwise known to be `fixed`."""
    return [column for column in own_columns(shared, effect) if column not in fixed]


def check_proxy_roles(shared: Part, proxies: Part, instruments: Part) -> None:
    """Refuse a column that is on both sides of the bar, or both proxy and instrument."""
    for role, part in (("proxy", proxies), ("instrument", instruments)):
        for term in part.terms:
            if not own_columns(Part((term,)), shared):
                raise ProxsurrError(
                    f"The {role} {':'.join(e.name for e in term)!r} is also among the surrogates "
                    f"and covariates, before the '|'. Move every term that uses it to the {role} "
                    'part, as in "Y ~ S | W + W:S" with instruments="Z + Z:S".'
                )
    both = [column for column in own_columns(proxies, shared) if column in instruments.columns]
    if both:
        raise ProxsurrError(
            f"{listing(both)} is both a proxy and an instrument. The method needs two different "
            "measures of the confounder, so give each one role."
        )


class EffectFormula(NamedTuple):
    """The effect regression, the treatment whose arms it compares, and the average meant."""

    part: Part
    treatment: str
    control: Any
    estimand: str
    unsupported: str


def parse_effect(
    effect: object,
    treatment: str,
    control: Any,
    estimand: str,
    unsupported: str,
    bridge: _Roles[Any],
    namespace: Namespace,
) -> EffectFormula:
    """Read the regression of the index in the experiment, and check it against the bridge."""
    check_column_name("treatment", treatment)
    check_choice("estimand", estimand, ["ate", "att", "regression"])
    check_choice("unsupported", unsupported, UNSUPPORTED)
    options = treatment, control, estimand, unsupported
    if treatment in bridge.columns and treatment not in bridge.shared.columns:
        raise ProxsurrError(
            f"The treatment {treatment!r} is the bridge's outcome, proxy or instrument. If the "
            "observational sample has it, it can go beside the surrogates, before the '|'."
        )
    if bridge.shared.columns == [treatment]:
        raise ProxsurrError("The model has no surrogate. Put the short-term outcomes after '~'.")
    if effect is None:
        return EffectFormula(Part(((), (column_expression(treatment),))), *options)
    part = Part.parse(effect, "effect", namespace)
    if not any(Part((term,)).columns == [treatment] for term in part.terms):
        raise ProxsurrError(
            f"effect={effect!r} does not contain the treatment {treatment!r} as a term of its own. "
            f"Add it, as in effect='{treatment} + age' or effect='{treatment} * age'."
        )
    for role, other in (("outcome", bridge.outcome), ("instrument", bridge.instruments)):
        misplaced = [c for c in own_columns(other, bridge.shared) if c in part.columns]
        if misplaced:
            raise ProxsurrError(
                f"effect={effect!r} contains the {role} {listing(misplaced)}, which is not read "
                "from the experiment. List only the treatment and pre-treatment covariates."
            )
    if not own_columns(bridge.shared, part):
        raise ProxsurrError(
            f"The model has no surrogate: effect={effect!r} controls for every column of the "
            "bridge, which forces the effect to zero. Keep short-term outcomes out of effect=."
        )
    # Without an intercept, the treatment's coefficient would be a level and not an effect.
    return EffectFormula(Part(tuple(dict.fromkeys([(), *part.terms]))), *options)
