"""What stands below a column of estimates: its fixed effects and its statistics."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from proxsurr.formula.absorb import FEW_LEVELS
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import EXPERIMENTAL
from proxsurr.formula.terms import Terms
from proxsurr.report.numbers import count, fixed, significant, statistic

CONTROL_MEAN, STRENGTH, BALANCE = "Control mean", "First-stage F", "Proxy balance (p)"
ROWS = "Rows", "Observational rows"
CLUSTERS = "Clusters", "Observational clusters"

# In the order of a table's rows.
STATISTICS: dict[str, Callable[[Any], str]] = {
    CONTROL_MEAN: partial(significant, digits=4),
    STRENGTH: statistic,
    BALANCE: partial(fixed, decimals=3),
    **dict.fromkeys(ROWS + CLUSTERS, count),
}


class Control(NamedTuple):
    """A factor whose levels have their own intercepts in one sample's regression."""

    factor: str
    sample: str
    fixed_effect: bool = True  # False for a few dummies, which earn no row of their own.


def dummy_controls(terms: Terms, sample: str, treatment: str | None = None) -> list[Control]:
    """Find the categorical main effects among some terms, other than the treatment's."""
    factors = [term[0] for term in terms.terms if len(term) == 1]
    return [
        Control(f.expression.label, sample, len(f.levels) > FEW_LEVELS)
        for f in factors
        if f.levels is not None and treatment not in f.columns
    ]


def experiment_controls(experiment: Experiment) -> list[Control]:
    """Find the factors of the effect regression, whether dummies or absorbed."""
    absorbed = [Control(name, EXPERIMENTAL) for name in experiment.sample.source.absorb]
    return dummy_controls(experiment.effect, EXPERIMENTAL, experiment.arms.column) + absorbed


def samples_of(factor: str, controls: Sequence[Control]) -> list[str]:
    """Name the samples in which a factor is controlled for."""
    return list(dict.fromkeys(control.sample for control in controls if control.factor == factor))
