"""The joint inference of several outcomes, each fitted on its own rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from proxsurr.core.cached import cached_property
from proxsurr.core.inference import Inference
from proxsurr.core.measured_stages import joint_meat, meat_of_stage, on_one_meat
from proxsurr.core.meat import Meat
from proxsurr.core.stacked_weak import Member, StackedTest
from proxsurr.core.stage import Stage, stack, unstack
from proxsurr.core.variance import Variance
from proxsurr.estimators.bridge import Bridge, FittedBridge
from proxsurr.estimators.index import Index
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.measured import Measured, side_by_side
from proxsurr.estimators.reduced_form import ReducedForm, equations_of


class JointMeats(NamedTuple):
    """The meat of every bridge's coefficients in turn and, with proxies, of its reduced form."""

    coefficients: Meat
    reduced: Meat | None


class JointBridge(NamedTuple):
    """A bridge's stages, whose errors covary with those of the other outcomes."""

    coefficients: Stage
    reduced: ReducedForm


@dataclass(frozen=True, eq=False)
class Indices:
    """An index for `each` outcome, from one frame. Without its rows, they have `stored_meats`."""

    each: list[Index]
    stored_meats: JointMeats | None = None

    @cached_property
    def meats(self) -> JointMeats:
        """The bridges' joint meats."""
        if self.stored_meats is not None:
            return self.stored_meats
        fitted = [bridge for bridge in self._bridges if isinstance(bridge, FittedBridge)]
        stages = [bridge.stage(bridge.moments.outcome) for bridge in fitted]
        coefficients = joint_meat(stages, [bridge.coefficients for bridge in fitted])
        if not self.each[0].terms.proxies.terms:
            return JointMeats(coefficients, None)
        stages = [equations_of(bridge.moments).stage for bridge in fitted]
        return JointMeats(coefficients, joint_meat(stages, [b.reduced.stage for b in fitted]))

    @cached_property
    def bridges(self) -> list[JointBridge]:
        """The bridges for joint inference. Those that have their clusters are matched by them."""
        own = [JointBridge(bridge.coefficients, bridge.reduced) for bridge in self._bridges]
        if meat_of_stage(own[0].coefficients).sums is not None:
            return own
        coefficients = on_one_meat([bridge.coefficients for bridge in own], self.meats.coefficients)
        forms = [bridge.reduced for bridge in own]
        if self.meats.reduced is not None:
            stages = on_one_meat([form.stage for form in forms], self.meats.reduced)
            forms = [replace(form, stage=s) for form, s in zip(forms, stages, strict=True)]
        return list(map(JointBridge, coefficients, forms))

    def stored(self) -> Indices:
        """Let go of the rows."""
        return Indices([index.stored() for index in self.each], self.meats)

    @property
    def _bridges(self) -> list[Bridge]:
        return [index.bridge for index in self.each]


def measured_jointly(
    bridges: Sequence[JointBridge], fits: Sequence[IndexEffects]
) -> list[list[Measured]]:
    """Give `each_measured` of some outcomes' fits to one experiment, with their covariance."""
    variance = replace(fits[0].variance, linked=True)
    robust, found = fits[0].proximal and variance.weak_robust, []
    for choice in [0, -1] if any(fit.interacted for fit in fits) else [0]:
        stages = [
            fit.regressions[choice].of_indices(own)
            for fit, bridge in zip(fits, bridges, strict=True)
            for own in [bridge.coefficients, *([bridge.reduced.indices] if robust else [])]
        ]
        parts = unstack(variance.measured(stack(stages)), [len(stage.values) for stage in stages])
        pairs = zip(parts[::2], parts[1::2], strict=True) if robust else ((p, None) for p in parts)
        found.append([Measured(*pair) for pair in pairs])
    return [list(own) for own in zip(*found, strict=True)]


def joint_inference(
    bridges: Sequence[JointBridge], outcomes: Sequence[list[list[Measured]]], variance: Variance
) -> Inference:
    """Give the control mean and effects of each outcome in turn, in each of its groups in turn."""
    found = list(map(side_by_side, outcomes))
    choices = [[own[choice] for own in found] for choice in (0, -1)[: max(map(len, found))]]
    estimates = [variance.estimate(stack([each.own for each in choice])) for choice in choices]
    if choices[0][0].by_equation is None:
        return Inference.covering(estimates)
    forms = [bridge.reduced for bridge in bridges]
    return Inference(estimates[0], [_test(forms, variance, choice) for choice in choices])


def _test(forms: list[ReducedForm], variance: Variance, found: list[Measured]) -> StackedTest:
    pairs = zip(forms, found, strict=True)
    stages = [stack([form.slopes, each.by_equation]) for form, each in pairs if each.by_equation]
    joint, members, start = variance.estimate(stack(stages)), [], 0
    for form, stage in zip(forms, stages, strict=True):
        slopes, values = (start + places for places in form.places(len(stage.values)))
        usable = form.usable(joint.dfs[slopes], variance)
        members.append(Member(None if usable is None else slopes[:, usable], values))
        start += len(stage.values)
    return StackedTest(joint, members, np.eye(sum(len(each.own.values) for each in found)))
