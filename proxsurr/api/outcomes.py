"""The results of several outcomes in one fit."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.api.estimates import Estimates, Heading
from proxsurr.api.index import FittedIndex
from proxsurr.api.linear_results import LinearResults
from proxsurr.core.blockwise import Blockwise
from proxsurr.core.inference import Inference
from proxsurr.errors import ProxsurrError, check_choice, listing
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.measured import without_controls
from proxsurr.estimators.outcomes import Indices, joint_inference, measured_jointly
from proxsurr.report.footer import STRENGTH
from proxsurr.report.maketables_column import MaketablesColumn
from proxsurr.report.notes import second_notes
from proxsurr.report.studies import outcomes_sections
from proxsurr.report.table import Table


def for_one_outcome(owner: Any, name: str, single: type) -> AttributeError:
    """Explain an attribute that several outcomes lack, if a `single` one has it."""
    if name.startswith("_") or not hasattr(single, name):
        return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")
    return AttributeError(
        f"{name} belongs to one outcome. Pick it first, as in outcome({owner.outcomes[0]!r})"
        f".{name}, from {listing(owner.outcomes)}."
    )


class _Joint:
    """Gives some outcomes' effects. Their covariance costs passes, so it waits to be asked for."""

    def __init__(self, fits: list[IndexEffects], indices: Indices) -> None:
        self._each = [fit.inference.take(slice(1, None)) for fit in fits]
        self._with_rows: tuple[list[IndexEffects], Indices] | None = fits, indices

    def __call__(self, outcomes: tuple[int, ...]) -> Inference:
        if len(outcomes) == 1:
            return self._each[outcomes[0]]
        places = np.arange(len(self.whole.estimate.values)).reshape(len(self._each), -1)
        return self.whole.take(places[list(outcomes)].ravel())

    @cached_property
    def whole(self) -> Inference:
        """All the effects. Making them lets go of the rows."""
        assert self._with_rows is not None
        fits, indices = self._with_rows
        found = measured_jointly(indices.bridges, fits)
        joint = joint_inference(indices.bridges, [[own] for own in found], fits[0].variance)
        self._with_rows = None
        return joint.take(without_controls([fit.regression.arms for fit in fits]))


class MultipleOutcomeResults(Estimates):
    """The effects on several outcomes, in rows such as ``"Y1:A"``, with their joint covariance.

    Each outcome uses its own complete rows. The attributes of `Estimates` apply, and `outcome`
    gives everything else.
    """

    def __init__(self, fits: list[LinearFit], indices: Indices, model: Any) -> None:
        self._results = {
            fit.index.terms.outcome_name: LinearResults(fit, FittedIndex(fit.index), model)
            for fit in fits
        }
        (first, *_), arms = self._results.values(), fits[0].experiment.arms
        if any(fit.experiment.arms != arms for fit in fits):
            raise ProxsurrError("The outcomes' rows have different arms. Fit each one alone.")
        self._joint = _Joint([fit.effects for fit in fits], indices)
        owners = np.arange(len(fits)).repeat(len(arms.names))
        effects = Blockwise(owners, self._joint, [(outcome,) for outcome in range(len(fits))])
        names = [f"{outcome}:{name}" for outcome in self._results for name in arms.names]
        rows = np.max([[f.experiment.sample.nobs, f.index.sample.nobs] for f in fits], axis=0)
        heading = Heading(first.title, ", ".join(self._results), rows.tolist(), arms)
        heading = heading._replace(weak_robust=first.weak_robust, controls=first.controls)
        notes = second_notes(any(fit.effects.interacted for fit in fits))
        super().__init__(heading._replace(cov_type=first.cov_type, notes=notes), names, effects)

    @property
    def outcomes(self) -> list[str]:
        """The outcomes' names."""
        return list(self._results)

    @property
    def cov_type(self) -> str:
        """The covariance; see `Results.cov_type`."""
        return str(self._heading.cov_type)

    @property
    def samples(self) -> pd.DataFrame:
        """The rows `used` and `dropped`, and any `clusters`, by outcome and sample."""
        return pd.concat({name: result.samples for name, result in self._results.items()})

    @property
    def statistics(self) -> dict[str, float]:
        """The figures below a table that all the outcomes share."""
        first, *others = (result.statistics for result in self._results.values())
        return {
            label: value
            for label, value in first.items()
            if all(np.isclose(other.get(label, np.nan), value) for other in others)
        }

    def outcome(self, name: str) -> LinearResults:
        """Give one outcome's own results, as its fit alone would."""
        check_choice("name", name, self._results)
        return self._results[name]

    def to_list(self) -> list[MaketablesColumn]:
        """Give a column for each outcome, in maketables' plug-in format."""
        return [column for result in self._results.values() for column in result.to_list()]

    def remove_data(self) -> None:
        """Drop the rows from every outcome's results; see `Results.remove_data`."""
        _ = self._joint.whole
        for result in self._results.values():
            result.remove_data()

    def __getattr__(self, name: str) -> Any:
        raise for_one_outcome(self, name, LinearResults)

    @cached_property
    def _strength(self) -> float | None:
        found = [result.bridge.statistics.get(STRENGTH) for result in self._results.values()]
        return None if found[0] is None else float(np.min(np.array(found)))

    def _sections(self, alpha: float) -> list[Table]:
        footers = {name: result.statistics for name, result in self._results.items()}
        first, *_ = self._results.values()
        effects = self._table(alpha, "Long-term effects")
        joint = self._joint.whole.wald()
        return [
            *first.opening_sections(", ".join(self._results)),
            effects,
            *outcomes_sections(self.adjusted_pvalues(), footers, joint),
        ]
