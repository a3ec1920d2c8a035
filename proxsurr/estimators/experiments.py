"""Many experiments on the same indices, whose error they share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.association import MOVED_BELOW, PLAIN_BELOW, counts_pvalue
from proxsurr.core.blockwise import Cases
from proxsurr.core.cached import cached_property
from proxsurr.core.inference import Inference
from proxsurr.core.lockstep import attempt_each
from proxsurr.core.measured_stages import variance_shares
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.arm_moments import cell_moments
from proxsurr.estimators.index import Index
from proxsurr.estimators.linear import LinearFit, apply_index
from proxsurr.estimators.measured import Measured, index_stages, infer_groups
from proxsurr.estimators.outcomes import Indices, joint_inference, measured_jointly
from proxsurr.estimators.segments import counts_by_segment, differs_between_arms
from proxsurr.formula.design import lay_out
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.group_controls import apparent_arms, check_controls, with_control
from proxsurr.formula.groups import Group, Groups, group_columns, label
from proxsurr.formula.labels import Level
from proxsurr.formula.roles import EffectFormula, own_columns, surrogate_columns
from proxsurr.formula.sample import Input, Sample, shared_clusters
from proxsurr.formula.syntax import MAX_COLUMNS
from proxsurr.formula.treatment import Arms, level_counts

R = TypeVar("R")

_MOST_CELLS = 200_000
_BATCH = 25  # Experiments share the work of their tests, until the covariance's size outweighs it.


class Case(NamedTuple):
    """One outcome in one group, with the `rows` of its `arms`, or the `reason` for no estimate."""

    outcome: int
    group: Group
    arms: Arms
    rows: Sequence[int]
    reason: str | None

    @property
    def counts(self) -> dict[Level, int]:
        """Each arm's rows."""
        return dict(zip(self.arms.levels, self.rows, strict=True))


_Summarised = tuple[Arms, list[int], list[Measured]]


class Experiments:
    """The `cases`, each outcome's groups in turn, and the estimates of those that have some.

    The rows used are those that `also` have some more columns.
    """

    def __init__(
        self,
        indices: Indices,
        data: Input,
        effect: EffectFormula,
        by: Any,
        variance: Variance,
        also: Sequence[str] = (),
    ) -> None:
        columns = [column for index in indices.each for column in index.terms.index_columns]
        columns += [*effect.part.columns, *also]
        first = indices.each[0]
        in_index = surrogate_columns(first.terms.shared, effect.part, first.dummies)
        self.by = group_columns(by, _later_columns(first, effect, in_index))
        self.indices, self.variance, self.effect = indices, variance, effect
        self._groups: Groups | None = Groups(data, columns, self.by)
        self.record, self.labels = self._groups.sample.record, self._groups.labels
        self.label_columns = self._groups.columns
        self.shared_clusters = shared_clusters([self._groups.sample, first.sample])
        check_controls(effect, self.by[0], self.labels)
        self.cases: list[Case] = []
        self.measured: dict[int, list[Measured]] = {}
        self.fits: dict[int, LinearFit] = {}
        with one_blas_thread(lend=True):
            for outcome, index in enumerate(indices.each):
                summarised = _from_moments(index, self._groups, effect, variance)
                self._add(outcome, summarised)
        self.by_in_index = [column for column in self.by if column in in_index]
        self.moved_segments = [c for c in self.by if self._is_moved(c, columns)]
        if not self.measured:
            raise ProxsurrError(
                f"No group of {' and '.join(self.by)} can be estimated. Of "
                f"{label(self.by, self.labels[0])}: {self.cases[0].reason}"
            )
        self.control_means = {case: self._control_mean(case) for case in self.measured}
        self.covers_second = any(len(own) > 1 for own in self.measured.values())
        self._whole: Inference | None = None
        self._jointly: dict[int, list[Measured]] = {}
        self._batched = {batch: self._of_one_outcome(batch) for batch in self._batches()}

    @property
    def groups(self) -> Groups:
        """The rows of all the groups."""
        assert self._groups is not None
        return self._groups

    def fit(self, case: int) -> LinearFit:
        """Fit one case on its rows, and keep it among the `fits`."""
        if case not in self.fits:
            outcome, number = divmod(case, len(self.labels))
            index, sample = self.indices.each[outcome], self.groups.samples[number]
            if not sample.nobs:
                raise ProxsurrError(self.groups.why_empty(number))
            effect = with_control(self.effect, self.labels[number])
            experiment = replace(Experiment.of(sample, index.terms, effect), fixed=self.by)
            self.fits[case] = apply_index(index, experiment, self.variance)
        return self.fits[case]

    def attempt_each(
        self, function: Callable[[int], R], cases: Sequence[int]
    ) -> dict[int, R | ProxsurrError]:
        """Give what a function makes of each case's rows, or its refusal, in shared passes."""
        lazy = bool(cases) and self.groups.samples[0].parts.lazy  # The groups are cut only once.
        return dict(zip(cases, attempt_each(function, cases, lazy), strict=True))

    @property
    def batches(self) -> list[Cases]:
        """Some cases at a time, whose `joint` inference gives each what it would get alone."""
        return list(self._batched)

    @cached_property
    def variance_shares(self) -> dict[int, Floats]:
        """The samples' shares of the variance of each case's effects."""
        pairs = self.measured.items()
        return {case: variance_shares(own[0].own, self.variance)[1:] for case, own in pairs}

    def arms(self, cases: Cases) -> list[int]:
        """Count some cases' arms."""
        return [len(self.cases[case].arms.levels) for case in cases]

    def without_rows(self) -> Experiments:
        """Let go of the rows and clusters, which takes the whole joint covariance."""
        other = copy.copy(self)
        kept = {
            "_whole": self.joint(tuple(self.control_means)),
            "variance_shares": self.variance_shares,
        }
        indices = Indices([index.stored() for index in self.indices.each])
        vars(other).update(kept, indices=indices, measured={}, _groups=None, fits={}, _jointly={})
        return other

    def joint(self, cases: Cases) -> Inference:
        """Give the control mean and the effects of some cases in turn."""
        if cases in self._batched:
            return self._batched[cases]
        if self._whole is not None:
            owners = np.repeat(list(self.control_means), self.arms(tuple(self.control_means)))
            return self._whole.take(np.flatnonzero(np.isin(owners, cases)))
        outcomes = {key: list(own) for key, own in groupby(cases, lambda c: self.cases[c].outcome)}
        if len(outcomes) == 1:
            return self._of_one_outcome(cases)
        self._measure_jointly(cases)
        found = [[self._jointly[case] for case in own] for own in outcomes.values()]
        return joint_inference(
            [self.indices.bridges[key] for key in outcomes], found, self.variance
        )

    def _add(self, outcome: int, summarised: dict[int, _Summarised]) -> None:
        """Add an outcome's cases, and fit those whose groups are not `summarised`."""
        first = len(self.cases)
        left = [first + number for number in range(len(self.labels)) if number not in summarised]
        fitted = self.attempt_each(self._fitted, left)
        for number, group in enumerate(self.labels):
            found = summarised.get(number) or fitted[first + number]
            if isinstance(found, ProxsurrError):
                sample = self.groups.samples[number]
                arms = apparent_arms(sample, with_control(self.effect, group))
                self.cases.append(Case(outcome, group, arms, _rows(sample, arms), str(found)))
            else:
                arms, rows, self.measured[first + number] = found
                self.cases.append(Case(outcome, group, arms, rows, None))

    def _is_moved(self, column: str, needed: list[str]) -> bool:
        """Say if a segment differs between an experiment's arms, and refuse a surrogate that does.

        The counts ignore the covariates and weights, so the most uneven experiment must confirm it.
        """
        position, in_index = self.by.index(column), column in self.by_in_index
        if not (position or in_index):
            return False
        cases = self.cases[: len(self.labels)]
        tables = counts_by_segment(((case.group, case.counts) for case in cases), position)
        pvalue = counts_pvalue(tables.values(), self.record.rows_per_unit)
        if in_index and pvalue < PLAIN_BELOW:
            raise ProxsurrError(
                f"by= must name columns that are fixed before treatment, but {column!r} is in the "
                "index and differs between the arms, as a surrogate does. If it is fixed, add it "
                "to effect=."
            )
        if pvalue >= MOVED_BELOW or not position:
            return False
        worst = min(tables, key=lambda others: counts_pvalue([tables[others]], 1))
        by = tuple(name for name in self.by if name != column)
        whole = Groups(self.groups.sample.source, [*needed, column], by)
        sample, terms = whole.samples[whole.labels.index(worst)], self.indices.each[0].terms
        with suppress(ProxsurrError):
            experiment = Experiment.of(sample, terms, with_control(self.effect, worst))
            levels = tuple(level_counts(sample, column, "segment"))
            return differs_between_arms(experiment, column, levels)
        return True

    def _control_mean(self, case: int) -> float:
        """Give NaN for an index that lacks its absorbed levels' values."""
        absorbed = self.indices.each[self.cases[case].outcome].bridge.absorbed
        return np.nan if absorbed else self.measured[case][0].own.values[0]

    def _fitted(self, case: int) -> _Summarised:
        fit = self.fit(case)
        arms = fit.experiment.arms
        return arms, _rows(fit.experiment.sample, arms), fit.effects.each_measured

    def _batches(self) -> list[Cases]:
        # Clusters that experiments share would change each one's degrees of freedom.
        size, batches = 1 if self.record.groups else _BATCH, []
        for _, found in groupby(self.measured, lambda case: self.cases[case].outcome):
            own = tuple(found)
            batches += [own[start : start + size] for start in range(0, len(own), size)]
        return batches

    def _of_one_outcome(self, cases: Cases) -> Inference:
        bridge = self.indices.each[self.cases[cases[0]].outcome].bridge
        return infer_groups(bridge, [self.measured[case] for case in cases], self.variance)

    def _measure_jointly(self, cases: Cases) -> None:
        for case in cases:
            if case in self._jointly:
                continue
            every = range(case % len(self.labels), len(self.cases), len(self.labels))
            same_rows = [other for other in every if other in self.measured]
            bridges = [self.indices.bridges[self.cases[other].outcome] for other in same_rows]
            found = measured_jointly(bridges, [self.fit(other).effects for other in same_rows])
            self._jointly.update(zip(same_rows, found, strict=True))


def _from_moments(
    index: Index, groups: Groups, effect: EffectFormula, variance: Variance
) -> dict[int, _Summarised]:
    """Estimate, all at once, the groups that need nothing but their arms' moments."""
    source, bridge, column = groups.sample.source, index.bridge, effect.treatment
    bare = [expression.column for expression in effect.part.expressions] == [column]
    special = source.weights, source.groups, source.absorb, source.tracked
    if (
        not bare
        or any(special)
        or column in index.terms.columns
        or not bridge.collinearity.kept.all()
    ):
        return {}
    levels = list(groups.sample.count_levels(column))
    if len(levels) > MAX_COLUMNS or len(levels) * len(groups.labels) > _MOST_CELLS:
        return {}
    sample, stages = groups.cells(column, levels), index_stages(bridge, variance)
    try:
        moments = cell_moments(bridge, lay_out(sample, index.terms.index_parts), stages)
    except ProxsurrError:  # Each group's own fit will say which of them is the cause.
        return {}
    places, found = {level: place for place, level in enumerate(levels)}, {}
    for number, sizes in enumerate(moments.counts.astype(int).reshape(-1, len(levels))):
        counts = {levels[place]: int(sizes[place]) for place in np.flatnonzero(sizes)}
        control = with_control(effect, groups.labels[number]).control
        with suppress(ProxsurrError):
            arms = Arms.read(sample, column, control, counts)
            own = moments.take(number * len(levels) + np.array([places[a] for a in arms.levels]))
            if own.suffice:
                found[number] = arms, [counts[arm] for arm in arms.levels], [own.measured(stages)]
    return found


def _rows(sample: Sample, arms: Arms) -> list[int]:
    counts = sample.count_levels(arms.column)
    return [counts[arm] for arm in arms.levels]


def _later_columns(index: Index, effect: EffectFormula, surrogates: list[str]) -> list[str]:
    """List the columns that surely follow the treatment."""
    later = own_columns(index.terms.outcome, index.terms.shared)
    return [effect.treatment, *later, *(surrogates if len(surrogates) == 1 else [])]
