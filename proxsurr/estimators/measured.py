"""Estimates on an index whose rows have been passed over, and the tests that they get."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.stage import Stage, stack, unstack
from proxsurr.core.variance import Variance
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.effect import EffectRegression


class Measured(NamedTuple):
    """An effect regression's estimates, as stages that need no rows.

    They are for the bridge's `own` index and, if the weak-proxy test is asked for, for each of the
    reduced form's.
    """

    own: Stage
    by_equation: Stage | None


def measure_each(
    regressions: Sequence[EffectRegression], bridges: Sequence[Bridge], variance: Variance
) -> list[tuple[Measured, Stage]]:
    """Pass over the rows for each regression's estimates, and those for its proxies as outcomes."""
    given = list(zip(regressions, (index_stages(own, variance) for own in bridges), strict=True))
    passed = variance.measured_each([r.of_each(own, r.design["proxies"]) for r, own in given])
    found = []
    for (regression, own), stage in zip(given, passed, strict=True):
        sizes = [len(each.values) // len(regression.index) * regression.arms for each in own]
        first, *others, last = unstack(stage, [*sizes, len(stage.values) - sum(sizes)])
        by_equation = _pruned(others[0], own[1]) if others else None
        found.append((Measured(_pruned(first, own[0]), by_equation), _pruned(last, None)))
    return found


def _pruned(stage: Stage, source: Stage | None) -> Stage:
    """Keep the experiment's meat, which comes last, and that of one of the bridge's stages."""
    *earlier, experiment = stage.inputs
    kept = [pair for pair in earlier if source is not None and pair[0] in source.loadings]
    return Stage(stage.values, [*kept, experiment])


def index_stages(bridge: Bridge, variance: Variance) -> list[Stage]:
    """Give the bridge's coefficients and, for the weak-proxy test, those of each equation."""
    if variance.weak_robust and bridge.reduced.equations > 1:
        return [bridge.coefficients, bridge.reduced.indices]
    return [bridge.coefficients]


def infer(
    bridge: Bridge, found: Sequence[Measured], variance: Variance, estimate: Estimate
) -> Inference:
    """Give the `estimate` of the first the tests whose sets cover all."""
    if found[0].by_equation is not None:
        stages = [each.by_equation for each in found if each.by_equation is not None]
        return Inference(estimate, [bridge.reduced.test(stage, variance) for stage in stages])
    others = [variance.estimate(each.own) for each in found[1:]]
    return Inference.covering([estimate, *others])


def side_by_side(groups: Sequence[Sequence[Measured]]) -> list[Measured]:
    """Put some groups' estimates one after another: each one's first, and then any last."""
    choices = [0, -1] if any(len(found) > 1 for found in groups) else [0]
    return [_joined([found[choice] for found in groups]) for choice in choices]


def _joined(found: list[Measured]) -> Measured:
    if len(found) == 1:
        return found[0]
    stages = [each.by_equation for each in found if each.by_equation is not None]
    own = stack([each.own for each in found])
    if not stages:
        return Measured(own, None)
    starts = accumulate((len(stage.values) for stage in stages), initial=0)
    equations = len(stages[0].values) // len(found[0].own.values)
    places = [
        start + np.arange(len(stage.values)).reshape(equations, -1)
        for start, stage in zip(starts, stages, strict=False)
    ]
    return Measured(own, stack(stages).take(np.hstack(places).ravel()))


def infer_groups(
    bridge: Bridge, groups: Sequence[Sequence[Measured]], variance: Variance
) -> Inference:
    """Give each group's control mean and effects in turn, with the bridge's error in common."""
    found = side_by_side(groups)
    return infer(bridge, found, variance, variance.estimate(found[0].own))


def without_controls(arms: Sequence[int]) -> Positions:
    """Give the places of the effects among the estimates of groups with so many arms."""
    return np.delete(np.arange(sum(arms)), np.cumsum([0, *arms[:-1]]))
