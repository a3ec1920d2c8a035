"""The treatment column: its arms, its control and how it enters a regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Positions
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.allowlist import forbidden
from proxsurr.formula.builder import Setting
from proxsurr.formula.expressions import Expression, column_expression, parsed
from proxsurr.formula.factors import Factor
from proxsurr.formula.labels import Level, LevelFinder, refuse_placeholders, sort_levels
from proxsurr.formula.partition import Partition
from proxsurr.formula.readings import check_booleans
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Part, Terms, learn

MAX_LEVELS = 100


def level_counts(
    sample: Sample, column: str, role: str, counts: Mapping[Level, int] | None = None
) -> dict[Level, int]:
    """Count the rows of each level of a column that divides the sample, or order given `counts`."""
    description = sample.descriptions[column]
    counts = sample.count_levels(column) if counts is None else counts
    problem = (
        replace(description, labels=tuple(counts)[: MAX_LEVELS + 1]).respelling()
        if description.labels
        else None
    )
    if len(counts) > MAX_LEVELS:
        problem = f"must have at most {MAX_LEVELS} labels or numbers as its values. Group them"
    if description.kind == "dates":
        problem = "holds dates. Make labels of them, as with .astype(str)"
    if problem:
        raise ProxsurrError(f"The {role} {column!r} of {sample.label} {problem}.")
    declared = [level for level in description.categories or () if level in counts]
    return {level: counts[level] for level in [*declared, *sort_levels(set(counts))]}


@lru_cache(maxsize=256)  # Experiments mostly have the same arms, and the check is slow to start.
def _refuse_placeholders(labels: tuple[str, ...], where: str) -> None:
    if labels:
        refuse_placeholders(pd.Index([label.strip() for label in labels], dtype=str), where)


def level_codes(column: str, levels: Sequence[Level], partition: Partition) -> Positions:
    """Give each kept row's position among a column's levels."""
    factor = Factor(column_expression(column), {}, levels=tuple(levels))
    return factor.evaluate(partition.chunk([column]), partition)


def control_first(arms: Sequence[Level], control: Any, where: str) -> tuple[Level, ...]:
    """Put the control before the other arms. It needs no naming if they are 0 and 1."""
    if control is None and set(arms) == {"0", "1"}:  # As beside other experiments' labels.
        control = "0"
    if control is None and set(arms) != {0, 1}:
        raise ProxsurrError(
            f"{where} has the arms {listing(arms)}, not 0 and 1. "
            "Name the control arm with control=."
        )
    found = list(arms)
    base = LevelFinder(found).position(0 if control is None else control)
    if base < 0:
        raise ProxsurrError(
            f"{where} has no arm {control!r}. Set control= to one of {listing(arms)}."
        )
    return found.pop(base), *found


@dataclass(frozen=True)
class Arms:
    """The arms that a result compares, as its `arms` gives them.

    Attributes
    ----------
    column : str
        The name of the treatment's column.
    levels : tuple
        The treatment's values, the control first.
    kind : str
        What that column holds: "numbers" or "text".
    """

    column: str
    levels: tuple[Level, ...]
    kind: str

    @classmethod
    def read(
        cls, sample: Sample, column: str, control: Any, counts: Mapping[Level, int] | None = None
    ) -> "Arms":
        """Find the arms of a sample, or of a part with these `counts`, if they can be compared."""
        counts = level_counts(sample, column, "treatment", counts)
        where = f"The treatment {column!r} of {sample.label}"
        if len(counts) < 2:
            raise ProxsurrError(
                f"{where} has one arm, {listing(counts)}, in the rows used. "
                "An effect needs a treated and a control arm."
            )
        levels = control_first(list(counts), control, where)
        # These can name real arms, as can anything that the user calls the control.
        named = {"None", "-"} if "+" in counts else {"None"}
        _refuse_placeholders(
            tuple(x for x in levels[1:] if isinstance(x, str) and x not in named), where
        )
        arms = cls(column, levels, sample.descriptions[column].kind)
        arms.check_replicated(sample, counts)
        return arms

    def level(self, label: Any) -> Any:
        """Give the arm that an option's value or key means, or else the label as it is."""
        position = LevelFinder(self.levels).position(label)
        return label if position < 0 else self.levels[position]

    def treated(self, arm: Any, option: str = "arm") -> int:
        """Give a treated arm's position among them, from its level or its effect's name."""
        levels = list(self.levels[1:])
        if arm is None and len(levels) == 1:
            return 0
        for options in (levels, self.names):
            if self.level(arm) in options:
                return options.index(self.level(arm))
        raise ProxsurrError(f"Say which treated arm you mean, one of {levels} ({option}=).")

    def check_replicated(self, sample: Sample, counts: dict[Level, int], having: str = "") -> None:
        """Refuse an arm with fewer than two independent units, whose noise cannot be seen.

        `having` says what the sample's rows have that others lack.
        """
        units = {level: counts.get(level, 0) for level in self.levels}
        if sample.groups:
            found = sample.parts.collect(self._some_clusters)
            units = {level: len(set().union(*(part[level] for part in found))) for level in units}
        for level, count in units.items():
            if count < 2:
                raise ProxsurrError(
                    f"In {sample.label}, arm {level!r} of {self.column!r} has "
                    f"{counted(count, 'cluster' if sample.groups else 'row')}{having}, and a "
                    "standard error needs at least two. Drop or merge the arm"
                    + (", or cluster on a finer column." if sample.groups else ".")
                )

    def _some_clusters(self, partition: Partition) -> dict[Level, set[Any]]:
        assert partition.cluster_labels is not None
        clusters = partition.kept(partition.clusters)
        arms = partition.kept(partition.columns[self.column])
        found = {}
        for level in self.levels:
            codes = clusters[np.asarray(arms == level)]
            ends = [codes.min(), codes.max()] if len(codes) else []  # Two clusters are enough.
            found[level] = set(partition.cluster_labels[ends])
        return found

    @property
    def names(self) -> list[str]:
        """The name of each treated arm's effect."""
        if len(self.levels) == 2:
            return [self.column]
        return [f"{self.column}[T.{level}]" for level in self.levels[1:]]

    @property
    def description(self) -> str:
        """The comparison in words."""
        return f"{self.column} ({', '.join(map(str, self.levels[1:]))} against {self.levels[0]})"

    @property
    def settings(self) -> list[Setting]:
        """The treatment set to each arm."""
        return [Setting(self.column, level) for level in self.levels]

    @property
    def indicators(self) -> Terms:
        """One 0/1 column for each treated arm."""
        return Terms(((self._factor(self.column),),), beside=((),))

    def codes(self, partition: Partition) -> Positions:
        """Give each kept row's arm by its position in `levels`."""
        return level_codes(self.column, self.levels, partition)

    def learn_effect(self, effect: Part, sample: Sample) -> Terms:
        """Learn the effect regression, in which the bare treatment stands for its indicators."""
        bare = {e: self._factor(e.name) for e in effect.expressions if e.column == self.column}
        others = [expression for expression in effect.expressions if expression not in bare]
        for expression in others:  # Learning would refuse a misspelled arm too, but less clearly.
            if expression.columns == (self.column,) and not forbidden(parsed(expression.code)):
                self._check_varies(expression, sample)
        (learned,) = learn(sample, [Part(tuple((expression,) for expression in others))])
        factors = bare | {e: term[0] for e, term in zip(others, learned.terms, strict=True)}
        terms = tuple(tuple(factors[e] for e in term) for term in effect.terms)
        for factor in learned.factors:
            if factor.columns == (self.column,):
                self._check_varies(factor.expression, sample)
        about = sample.descriptions[self.column]
        is_dummy = len(self.levels) == 2 and (about.boolean or about.labels)
        check_booleans(terms, sample, bare.values() if is_dummy else ())
        return Terms(terms)

    def _check_varies(self, expression: Expression, sample: Sample) -> None:
        """Refuse a function of the treatment that matches no arm, or all, as a misspelling does."""
        arms = pd.Categorical(self.levels) if self.kind == "text" else np.array(self.levels, float)
        values = np.asarray(expression.evaluate({self.column: arms}, sample.label))
        if (values == values[0]).all():
            raise ProxsurrError(
                f"In {sample.label}, {expression.name!r} in the effect regression is the "
                "same in every arm, so it tells neither a treated arm from the control nor two "
                f"treated arms apart. Check its spelling against the arms, {listing(self.levels)}, "
                "or put the treatment's bare name in effect=."
            )

    def _factor(self, name: str) -> Factor:
        expression = replace(column_expression(self.column), name=name)
        factor = Factor(expression, {self.column: self.kind}, declared=True)
        if len(self.levels) > 2:
            return replace(factor, levels=self.levels)
        if self.levels == (0, 1):
            return factor
        treated = replace(expression, code=f"{expression.code} == {self.levels[1]!r}")
        return replace(factor, expression=treated)
