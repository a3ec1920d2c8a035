"""Apply the index of one outcome or of several to experiments."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from proxsurr.api.experiments import ExperimentResults
from proxsurr.api.model import resolve_inputs
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.experiments import Experiments
from proxsurr.estimators.linear import LinearFit, read_and_apply
from proxsurr.estimators.outcomes import Indices
from proxsurr.formula.absorb import Absorb
from proxsurr.formula.frames import EXPERIMENTAL, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import EffectFormula, parse_effect
from proxsurr.formula.sample import Input
from proxsurr.report.notes import moved_subgroups_note


class BaseIndex:
    """What `FittedIndex` and `MultipleOutcomeIndex` share."""

    def estimate(
        self,
        experimental: Any,
        *,
        treatment: str,
        by: str | list[str] | None = None,
        effect: str | None = None,
        weights: str | None = None,
        freq_weights: str | None = None,
        control: Any = None,
        estimand: str = "ate",
        absorb: Absorb = None,
        unsupported: str = "raise",
        cov_type: str = "robust",
        groups: str | None = None,
        weak_robust: bool = True,
    ) -> Any:
        """Estimate the long-term effects of one experiment, or of many, with this index.

        Parameters
        ----------
        experimental : DataFrame
            The experiment, or the rows of all of them.
        by : str or list of str, optional
            The column that names each row's experiment, and any that name its segment. Each group
            has its own arms, and `control` may then map each experiment to its own.
        treatment, effect, weights, freq_weights, control, estimand, absorb, unsupported
            As for `ProximalSurrogateIndex.from_formula`, in the experiment alone.
        cov_type, groups, weak_robust
            As for `ProximalSurrogateIndex.fit`. The observational sample keeps the weights and
            clusters that the index was fitted with, and a conventional covariance if it had one.

        Returns
        -------
        LinearResults, MultipleOutcomeResults or, with `by`, ExperimentResults
            The same effect, standard error and interval as from both frames. An index without its
            rows, after `load_index` or `remove_data`, counts the two samples as independent, even
            if they share clusters.

        Warns
        -----
        UserWarning
            If a segment differs between the arms, as one that the treatment moves would.
        """
        frames = [Frame(experimental, EXPERIMENTAL)]
        (data,), variance = resolve_inputs(
            frames, weights, cov_type, groups, weak_robust, absorb, freq_weights
        )
        data, formula = self._with_effect(data, effect, treatment, control, estimand, unsupported)
        if by is not None:
            return ExperimentResults(self._experiments(data, formula, by, variance))
        if isinstance(formula.control, Mapping):
            raise ProxsurrError("control= maps experiments to their arms only with by=.")
        return self._results(read_and_apply(self._indices.each, data, formula, variance))

    @property
    def _indices(self) -> Indices:
        raise NotImplementedError

    def _results(self, fits: list[LinearFit]) -> Any:
        raise NotImplementedError

    def _experiments(
        self,
        data: Input,
        effect: EffectFormula,
        by: Any,
        variance: Variance,
        also: Sequence[str] = (),
    ) -> Experiments:
        """Estimate each group, and warn of any segment that the treatment moves."""
        experiments = Experiments(self._indices, data, effect, by, variance, also)
        for column in experiments.moved_segments:
            warnings.warn(moved_subgroups_note(column), stacklevel=3)
        return experiments

    def _with_effect(
        self,
        data: Input,
        effect: str | None,
        treatment: str,
        control: Any,
        estimand: str,
        unsupported: str,
    ) -> tuple[Input, EffectFormula]:
        """Check `effect` against every index, and keep the levels at hand that they need."""
        namespace, indices = Namespace([data.frame]), self._indices.each
        control = control.to_dict() if isinstance(control, pd.Series) else control
        formula, *_ = (
            parse_effect(effect, treatment, control, estimand, unsupported, index.terms, namespace)
            for index in indices
        )
        return data.tracking(indices[0].bridge.absorbed + indices[0].dummies), formula
