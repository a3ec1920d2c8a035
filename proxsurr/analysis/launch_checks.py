"""The checks of each of many experiments, at a level that few sound ones reach by chance."""

from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.analysis.attrition import USED, in_arms, loss_gaps, marked_design
from proxsurr.analysis.checks import balance_test
from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.association import MOVED_BELOW, counts_pvalue
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.core.lockstep import attempt_each
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.experiments import Experiments
from proxsurr.formula.design import lay_out
from proxsurr.formula.groups import Group, Groups
from proxsurr.formula.labels import Level

_WORTH_A_FIT = 0.05


class Concerns(NamedTuple):
    """The numbers of the groups whose arms differ on some proxy, or on the covariates.

    `lost` has each arm's share of rows dropped, for the groups whose arms differ in that.
    """

    lost: dict[int, Floats]
    proxies: set[int]
    covariates: set[int]

    @classmethod
    def of(cls, experiments: Experiments) -> "Concerns":
        """Check the groups that have an estimate. All outcomes have the same rows and proxies."""
        numbers = [case for case in experiments.measured if case < len(experiments.labels)]
        fitted = [number for number in numbers if number in experiments.fits]
        covariates = {number for number in fitted if experiments.fit(number).effects.imbalanced}
        depths = [len(experiments.by)]
        if any(map(experiments.groups.sample.drops_for, experiments.by[1:])):
            depths.insert(0, 1)  # A row that lacks its segment is lost to the whole experiment.
        lost: dict[int, Floats] = {}
        for depth in depths if experiments.record.nobs < experiments.record.total else []:
            found = _uneven_losses(experiments, numbers, depth)
            labels = ((number, experiments.labels[number][:depth]) for number in numbers)
            lost |= {number: found[label] for number, label in labels if label in found}
        return cls(lost, _moved(experiments, numbers), covariates)


def _uneven_losses(experiments: Experiments, numbers: list[int], depth: int) -> dict[Group, Floats]:
    """Count the rows lost under the first few labels. The effect regression must confirm a gap."""
    effect, record, sample = experiments.effect, experiments.record, experiments.groups.sample
    by = experiments.by[:depth]
    used: dict[Group, Counter[Level]] = defaultdict(Counter)
    for case in experiments.cases[: len(experiments.labels)]:
        used[case.group[:depth]].update(case.counts)
    arms = {
        experiments.labels[number][:depth]: experiments.cases[number].arms for number in numbers
    }
    everyone = Groups(sample.source.bare, [effect.treatment], by)
    samples = dict(zip(everyone.labels, everyone.samples, strict=True))

    def table(kept: Counter[Level], label: Group) -> Floats:
        assigned = samples[label].count_levels(effect.treatment)
        return np.array([[kept[arm], assigned[arm] - kept[arm]] for arm in arms[label].levels])

    counted = attempt_each(lambda label: table(used[label], label), list(arms), sample.parts.lazy)
    pairs = zip(arms, map(np.asarray, counted), strict=True)
    uneven = {label: own for label, own in pairs if counts_pvalue([own], 1) < MOVED_BELOW}
    if not uneven:
        return {}
    having = Groups(sample.source, effect.part.columns, by)
    marked = dict(zip(having.labels, having.marked(USED, sample), strict=True))

    def confirmed(label: Group) -> bool:
        unseen = table(marked[label].count_levels(effect.treatment), label)
        if counts_pvalue([unseen], record.rows_per_unit) < MOVED_BELOW:
            return True  # The regression would lack these rows too.
        design = marked_design(
            marked[label].filtered(in_arms(arms[label])), arms[label], effect.part
        )
        gaps = loss_gaps(EffectRegression(design, "ate", strict=False), experiments.variance)
        return gaps.wald().pvalue < MOVED_BELOW

    answers = zip(
        uneven.items(), attempt_each(confirmed, list(uneven), sample.parts.lazy), strict=True
    )
    return {label: own[:, 1] / own.sum(axis=1) for (label, own), answer in answers if answer}


def _moved(experiments: Experiments, numbers: list[int]) -> set[int]:
    """Run `balance_test` wherever a group has its own fit, or its arms' means call for one."""
    if not experiments.indices.each[0].terms.proxies.terms:
        return set()
    if unfitted := set(numbers).difference(experiments.fits):
        alike = _pvalues_of_means(experiments) >= _WORTH_A_FIT
        numbers = [number for number in numbers if not (number in unfitted and alike[number])]

    def pvalue(number: int) -> float:
        fit = experiments.fit(number)
        return balance_test(fit.effects, fit.experiment.arms.names).test.pvalue

    found = experiments.attempt_each(pvalue, numbers)
    return {number for number, p in found.items() if isinstance(p, float) and p < MOVED_BELOW}


def _pvalues_of_means(experiments: Experiments) -> Floats:
    """Give each group's least p-value, over the proxies, that its arms have one mean.

    The statistic is n times the share of the proxy's variance that lies between the arms.
    """
    groups, column = experiments.groups, experiments.effect.treatment
    levels = list(groups.sample.count_levels(column))
    terms = experiments.indices.each[0].terms.proxies
    design = lay_out(groups.cells(column, levels), {"proxies": terms})
    proxies = design.rows.centred(design.combination("proxies")).T
    rows = design.rows.mapped(partial(_with_squares, proxies), names=[""] * (1 + 2 * len(proxies)))
    by_cell = rows.level_sums(len(rows.categories) - 1).reshape(len(groups.labels), len(levels), -1)
    counts, sums, squares = np.split(by_cell, [1, 1 + len(proxies)], axis=2)
    of_mean = ratio(sums.sum(axis=1) ** 2, counts.sum(axis=1), 0)
    between = ratio(sums**2, counts, 0).sum(axis=1) - of_mean
    statistics = counts.sum(axis=1) * ratio(between, squares.sum(axis=1) - of_mean, 0)
    treated = np.maximum(np.count_nonzero(counts, axis=(1, 2)) - 1, 1)
    return tail(statistics.max(axis=1), treated, np.inf)


def _with_squares(proxies: Floats, block: Block) -> Floats:
    values, root = proxies @ block.values, block.values[CONSTANT]
    return np.vstack([root, values, values**2 / root])
