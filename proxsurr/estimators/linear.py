"""The joint GMM estimator: fit the bridge, then regress its index in the experiment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxsurr.core.estimate import Estimate
from proxsurr.core.stage import stack
from proxsurr.core.variance import Variance
from proxsurr.core.weak import RobustTest
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import Bridge, FittedBridge, fit_bridge
from proxsurr.estimators.effect import EffectRegression
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.roles import BridgeFormula, BridgeTerms
from proxsurr.formula.sample import Input, Sample, SampleRecord, check_cluster_types
from proxsurr.formula.specification import Specification


@dataclass(frozen=True, eq=False)
class Index:
    """A bridge, with the terms and the sample that it was fitted on."""

    sample: Sample | SampleRecord
    terms: BridgeTerms
    bridge: Bridge

    def stored(self) -> Index:
        """Let go of the rows."""
        if isinstance(self.sample, Sample) and isinstance(self.bridge, FittedBridge):
            return Index(self.sample.record, self.terms, self.bridge.stored())
        return self


@dataclass(frozen=True, eq=False)
class IndexEffects:
    """The `estimate` of the control mean and the effects on a bridge's index."""

    bridge: Bridge
    design: Design
    regression: EffectRegression
    variance: Variance
    estimate: Estimate

    def fitted_bridge(self, purpose: str) -> FittedBridge:
        """Give the bridge with its rows."""
        if not isinstance(self.bridge, FittedBridge):
            raise ProxsurrError(
                f"A loaded index does not hold the observational rows, which {purpose} needs. "
                "Fit the model with both frames."
            )
        return self.bridge

    @cached_property
    def robust_tests(self) -> list[RobustTest]:
        """Each treated arm's test that survives weak proxies."""
        reduced, regression = self.bridge.reduced, self.regression
        if not reduced.instruments:
            raise ProxsurrError("This model has no proxies that could be weak. Use conf_int().")
        effects = regression.effects(regression.of_indices(reduced.indices))
        joint = self.variance.estimate(stack([reduced.slopes, effects]))
        # With fewer clusters than this, the test itself says that they are too few.
        if reduced.fragile and joint.dfs.min() > reduced.instruments:
            unit = (
                "cluster" if np.isfinite(self.variance.estimate(reduced.slopes).dfs[0]) else "row"
            )
            raise ProxsurrError(
                f"One observational {unit} holds {reduced.leverage:.0%} of an instrument's "
                "variation, as with a rare level or an outlier, so neither the first-stage F nor "
                f"the weak-proxy set would be valid. Use an instrument that varies over more "
                f"{unit}s: merge the level, or transform it."
            )
        places = np.split(np.arange(len(joint.values)), [len(reduced.slopes.values)])
        slopes, by_arm = (part.reshape(reduced.equations, -1) for part in places)
        return [
            RobustTest(joint.take(np.column_stack([slopes, arm]).ravel()), reduced.equations)
            for arm in by_arm.T
        ]


@dataclass(frozen=True, eq=False)
class LinearFit:
    """An index, an experiment, and the effects of one on the other."""

    index: Index
    experiment: Experiment
    effects: IndexEffects


def estimate_effects(bridge: Bridge, design: Design, variance: Variance) -> IndexEffects:
    """Regress the index in an experiment's design, with the error of both samples."""
    regression = EffectRegression(design)
    bridge.collinearity.check_holds(design.rows, regression.index)
    estimate = variance.estimate(regression.of_indices(bridge.coefficients))
    return IndexEffects(bridge, design, regression, variance, estimate)


def learn_index(
    formula: BridgeFormula,
    records: Input,
    variance: Variance,
    method: str,
    also: Iterable[str] = (),
) -> Index:
    """Fit the bridge on the rows that have its columns, and `also` some more."""
    sample = records.read([*formula.columns, *also])
    terms = formula.learn(sample)
    return Index(sample, terms, fit_bridge(lay_out(sample, terms.parts), variance, method))


def apply_index(index: Index, experiment: Experiment, variance: Variance) -> LinearFit:
    """Estimate an experiment's effects on an index."""
    if isinstance(index.sample, Sample):
        check_cluster_types([experiment.sample, index.sample])
    experiment.check_surrogates(index.bridge.collinearity.kept)
    return LinearFit(
        index, experiment, estimate_effects(index.bridge, experiment.design(), variance)
    )


def fit_linear(
    model: Specification,
    inputs: list[Input],
    variance: Variance,
    method: str = "2sls",
    also: tuple[Iterable[str], Iterable[str]] = ((), ()),
) -> LinearFit:
    """Fit both stages. `inputs` and `also` hold the experiment's first."""
    (trial, records), (in_trial, in_records) = inputs, also
    index = learn_index(model.bridge, records, variance, method, in_records)
    return apply_index(index, Experiment.read(trial, index.terms, model.effect, in_trial), variance)
