"""What an index says of the next experiment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxsurr.analysis.power import PlannedExperiment
from proxsurr.report.programme import plan_table
from proxsurr.report.table import Displayed, Table


@dataclass(frozen=True, eq=False, repr=False)
class PowerAnalysis(Displayed):
    """A planned experiment. What needs an `effect_size` is NaN without one.

    Attributes
    ----------
    effect_size, rows, target_power
        As given. `rows` is by default the pilot's.
    assumption : str
        Which of the index's terms the treatment is taken to move, on which the floor depends.
    """

    _outcome: str
    _plan: PlannedExperiment
    effect_size: float
    rows: int
    target_power: float
    assumption: str

    @property
    def power(self) -> float:
        """The chance that the default test rejects no effect."""
        return (
            np.nan if np.isnan(self.effect_size) else self._plan.power(self.effect_size, self.rows)
        )

    @cached_property
    def power_range(self) -> tuple[float, float]:
        """The power if the index and the pilot are off by two standard errors, either way."""
        if np.isnan(self.effect_size):
            return np.nan, np.nan
        return self._plan.power_range(self.effect_size, self.rows)

    @property
    def se(self) -> float:
        """The estimate's standard deviation. With long tails, `bse` is mostly larger."""
        return self._plan.error(self.effect_size, self.rows)

    @property
    def floor(self) -> float:
        """The standard error with endless rows: the index's own, which grows with the effect."""
        return self._plan.error(self.effect_size, np.inf)

    @cached_property
    def mde(self) -> float:
        """The smallest effect that has the target power; infinite if the floor rules that out."""
        return self._plan.detectable(
            self.target_power, self.rows, -1 if self.effect_size < 0 else 1
        )

    @cached_property
    def rows_needed(self) -> float:
        """The rows, over both arms, that give the effect the target power; likewise."""
        return self._plan.rows_needed(self.target_power, self.effect_size)

    def summary(self) -> Table:
        """Give these figures as a table."""
        given = {
            "effect_size": self.effect_size,
            "rows": self.rows,
            "target_power": self.target_power,
        }
        found = {"power": self.power, "se": self.se, "floor": self.floor, "mde": self.mde}
        figures = given | found | {"rows_needed": self.rows_needed}
        return plan_table(self._outcome, self._plan, figures, self.power_range, self.assumption)
