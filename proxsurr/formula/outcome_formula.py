"""The formula of a sample that has both the treatment and the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.experiment import without_column
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import own_columns, parse_outcomes
from proxsurr.formula.sample import Input, Sample
from proxsurr.formula.specification import Specification
from proxsurr.formula.syntax import split_formula
from proxsurr.formula.terms import Part
from proxsurr.formula.treatment import Arms, level_counts
from proxsurr.formula.unsupported import supported


@dataclass(frozen=True)
class OutcomeFormula:
    """The parts of "Y ~ X"."""

    outcome: Part
    covariates: Part
    treatment: str
    control: Any

    @classmethod
    def parse(
        cls, formula: object, treatment: str, control: Any, namespace: Namespace
    ) -> "OutcomeFormula":
        """Read the formula."""
        left, right, proxies = split_formula(formula)
        covariates = Part.parse(right, "formula", namespace)
        outcome, *others = parse_outcomes(left, namespace, covariates.columns)
        if others or proxies is not None or treatment in covariates.columns + outcome.columns:
            raise ProxsurrError(
                f"Write the formula as \"Y ~ X\", with one outcome, no '|' and without the "
                f"treatment {treatment!r}, not as {formula!r}."
            )
        return cls(outcome, covariates, treatment, control)

    @classmethod
    def of(cls, model: Specification) -> "OutcomeFormula":
        """Take a surrogate index's outcome, and the covariates of its effect regression."""
        part, treatment, control, *_ = model.effect
        covariates = Part(without_column(part.terms, treatment))
        return cls(model.bridge.outcome, covariates, treatment, control)

    @property
    def columns(self) -> list[str]:
        """The columns that each sample needs."""
        return [*self.outcome.columns, self.treatment, *self.covariates.columns]

    @property
    def effect(self) -> Part:
        """The regression on the treatment and the covariates."""
        return Part(
            tuple(dict.fromkeys([(), (column_expression(self.treatment),), *self.covariates.terms]))
        )

    @property
    def later(self) -> list[str]:
        """The columns that are not determined before treatment."""
        return [self.treatment, *own_columns(self.outcome, self.covariates)]

    def read(
        self, data: Input, unsupported: str, also: Sequence[str] = ()
    ) -> tuple[Sample, Sample]:
        """Give the rows that lack nothing but perhaps the outcome, and those that have it too."""
        columns, treatment = [*self.columns, *also], (self.treatment, self.control)
        everyone = data.read(columns)
        if lacking := any(map(everyone.drops_for, self.outcome.columns)):
            everyone = data.read([self.treatment, *self.covariates.columns, *also])
        if unsupported == "drop":
            everyone = supported(everyone, self.covariates, treatment)
        if not lacking:
            return everyone, everyone
        seen = everyone.source.read(columns)
        Arms.read(everyone, *treatment).check_replicated(
            seen, level_counts(seen, self.treatment, "treatment"), " with the outcome"
        )
        return everyone, seen

    def parse_function(self, text: object, role: str, namespace: Namespace) -> Part:
        """Read another part, which must be a function of the covariates."""
        part = Part.parse(text, role, namespace)
        if stray := own_columns(part, self.covariates):
            raise ProxsurrError(
                f"{role}={text!r} uses {listing(stray)}, which is not among the formula's "
                "covariates. Add it there if it is fixed before treatment, or else remove it."
            )
        return part
