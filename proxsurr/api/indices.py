"""Fit or load the index of one outcome, or those of several."""

import copy
import os
from typing import Any

import pandas as pd

from proxsurr.api.base_index import BaseIndex
from proxsurr.api.index import FittedIndex
from proxsurr.api.model import resolve_inputs
from proxsurr.api.outcomes import MultipleOutcomeResults, for_one_outcome
from proxsurr.errors import check_choice
from proxsurr.estimators.index import learn_indices
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.outcomes import Indices
from proxsurr.formula.absorb import Absorb
from proxsurr.formula.frames import OBSERVATIONAL, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula
from proxsurr.formula.specification import Family, families
from proxsurr.storage.index_file import read_indices, write_indices


class MultipleOutcomeIndex(BaseIndex):
    """An index for each of several outcomes, with the covariance of their errors.

    `BaseIndex.estimate` applies them all, and `outcome` gives everything else.
    """

    def __init__(self, indices: Indices) -> None:
        self._joint = indices
        self._each = {index.terms.outcome_name: FittedIndex(index) for index in indices.each}

    @property
    def outcomes(self) -> list[str]:
        """The outcomes' names."""
        return list(self._each)

    def outcome(self, name: str) -> FittedIndex:
        """Give one outcome's index, as its fit alone would."""
        check_choice("name", name, self._each)
        return copy.copy(self._each[name])

    def predict(self, data: Any) -> pd.DataFrame:
        """Compute each index, in a column of its own; see `BridgeResults.predict`."""
        first, *others = (index.predict(data) for index in self._each.values())
        return first.to_frame().assign(**{own.name: own.values for own in others})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the indices to one file; see `BridgeResults.save`."""
        write_indices(self._joint.stored(), path)

    def remove_data(self) -> None:
        """Drop the rows; see `BridgeResults.remove_data`."""
        self._joint = self._joint.stored()
        for index in self._each.values():
            index.remove_data()

    def __getattr__(self, name: str) -> Any:
        raise for_one_outcome(self, name, FittedIndex)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._each.values()))

    @property
    def _indices(self) -> Indices:
        return self._joint

    def _results(self, fits: list[LinearFit]) -> MultipleOutcomeResults:
        return MultipleOutcomeResults(fits, self._joint, None)


def fit_index(
    formula: str,
    *,
    instruments: str | None = None,
    observational: Any,
    weights: str | None = None,
    freq_weights: str | None = None,
    absorb: Absorb = None,
    family: Family = "gaussian",
    method: str = "2sls",
    cov_type: str = "robust",
    groups: str | None = None,
    weak_robust: bool = True,
) -> Any:
    """Fit the outcome bridge from the observational sample alone.

    Parameters
    ----------
    formula, instruments, observational, weights, freq_weights, absorb, family
        As for `ProximalSurrogateIndex.from_formula`.
    method, cov_type, groups, weak_robust
        As for `ProximalSurrogateIndex.fit`.

    Returns
    -------
    FittedIndex or, for several outcomes, MultipleOutcomeIndex
        Call `save` to take it elsewhere, and `estimate` to apply it to an experiment.
    """
    frame = Frame(observational, OBSERVATIONAL)
    parsed = BridgeFormula.parse_each(formula, instruments, Namespace([frame]))
    (records,), variance = resolve_inputs(
        [frame], weights, cov_type, groups, weak_robust, absorb, freq_weights
    )
    indices = learn_indices(parsed, records, variance, method, families(family, parsed))
    return _public(Indices(indices))


def load_index(path: str | os.PathLike[str]) -> Any:
    """Read an index that `save` wrote.

    Parameters
    ----------
    path : str or path
        The JSON file. Its terms are checked against an allow-list, so it cannot run code.

    Returns
    -------
    FittedIndex or MultipleOutcomeIndex

    Raises
    ------
    ProxsurrError
        If the file is damaged, or comes from a newer release.
    """
    return _public(read_indices(path))


def _public(indices: Indices) -> FittedIndex | MultipleOutcomeIndex:
    return MultipleOutcomeIndex(indices) if len(indices.each) > 1 else FittedIndex(indices.each[0])
