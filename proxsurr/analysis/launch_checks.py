"""The checks of each of many experiments, at a level that few sound ones reach by chance."""

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.analysis.checks import balance_test
from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.association import MOVED_BELOW, counts_pvalue
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.estimators.experiments import Experiments
from proxsurr.formula.design import lay_out
from proxsurr.formula.groups import Groups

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
        return cls(_uneven_losses(experiments, numbers), _moved(experiments, numbers), covariates)


def _uneven_losses(experiments: Experiments, numbers: list[int]) -> dict[int, Floats]:
    record, column = experiments.record, experiments.treatment
    if record.nobs == record.total:
        return {}
    everyone = Groups(experiments.groups.sample.source.bare, [column], experiments.by).samples
    assigned = experiments.attempt_each(lambda n: everyone[n].count_levels(column), numbers)
    found = {}
    for number, counts in assigned.items():
        assert isinstance(counts, dict)
        case = experiments.cases[number]
        sizes = np.array([counts[arm] for arm in case.arms.levels])
        table = np.array([case.rows, sizes - case.rows])
        if counts_pvalue([table], record.rows_per_unit) < MOVED_BELOW:
            found[number] = table[1] / sizes
    return found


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
    groups, column = experiments.groups, experiments.treatment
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
