"""The regressions of the outcome and of each proxy on the shared terms and the instruments."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions, squared_norms
from proxsurr.core.blocks import BlockSource
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import Estimate, tail
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.measured_stages import is_corrected, meat_of_stage, without_clusters
from proxsurr.core.meat import measure
from proxsurr.core.stage import Scores, Stage, stack
from proxsurr.core.testing import Unbounded
from proxsurr.core.variance import Variance
from proxsurr.core.weak import WeakProxyTest
from proxsurr.estimators.moments import BridgeMoments

# A level with three rows or clusters reaches the first. The correction copes with two or more.
_MOST_LEVERAGE, _MOST_LEVERAGE_CORRECTED = 0.3, 0.6
_FEWEST_DF = 2
WEAK_F = 10


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """The `stage` holds each equation in turn: the outcome's, then each proxy's.

    An equation has one value for each of the bridge's terms, then its slopes on the
    orthonormalised instruments. With a = (1, -b), a @ indices is the bridge when the proxies'
    coefficients are b, and a @ slopes is zero at the true b.

    That of a `linearised` bridge holds only near the estimate, so it needs strong proxies.
    """

    stage: Stage
    instruments: int
    partial_r2: Floats
    leverage: float  # The largest share of an instrument's own variation in one row or cluster.
    linearised: bool = False

    @property
    def equations(self) -> int:
        """One more than the proxies."""
        return 1 + len(self.partial_r2)

    @cached_property
    def indices(self) -> Stage:
        """The values on the bridge's terms, (equations * terms,)."""
        return self.stage.take(self._places[:, : -self.instruments].ravel())

    @cached_property
    def slopes(self) -> Stage:
        """The values on the instruments, (equations * instruments,)."""
        return self.stage.take(self._places[:, -self.instruments :].ravel())

    def fragile(self, variance: Variance) -> bool:
        """Say whether a few rows or clusters fit themselves, which hides their noise."""
        corrected = variance.corrected and is_corrected(self.stage)
        return self.leverage > (_MOST_LEVERAGE_CORRECTED if corrected else _MOST_LEVERAGE)

    def strengths(self, variance: Variance) -> Floats:
        """Give each proxy's F and its p-value, then Sanderson and Windmeijer's: (proxies, 4)."""
        proxies, instruments = self.equations - 1, self.instruments
        found = np.full((proxies, 4), np.nan)
        if not proxies or self.fragile(variance):
            return found
        estimate = variance.estimate(self.slopes.take(slice(instruments, None)))
        slopes = estimate.values.reshape(proxies, instruments).T
        for j, alone in enumerate(np.eye(proxies)):
            # What is left of proxy j after 2SLS on the other proxies.
            left, others = alone.copy(), alone == 0
            left[others] = -np.linalg.lstsq(slopes[:, others], slopes[:, j], rcond=None)[0]
            found[j, :2] = _f_test(estimate, alone, instruments)
            found[j, 2:] = _f_test(estimate, left, instruments - proxies + 1)
        return found

    def test(self, values: Stage, variance: Variance) -> WeakProxyTest | Unbounded:
        """Give the test of some linear functions of the bridge, from their `values` by equation."""
        joint = variance.estimate(stack([self.slopes, values]))
        slopes, others = self.places(len(joint.values))
        if (usable := self.usable(joint.dfs[slopes], variance)) is None:
            return Unbounded(joint.values[others[0]])
        order = np.hstack([slopes[:, usable], others]).ravel()
        return WeakProxyTest(joint.take(order), self.equations, usable)

    def places(self, size: int) -> list[Positions]:
        """Split so many positions into the slopes' and then the other values', by equation."""
        places = np.split(np.arange(size), [self.equations * self.instruments])
        return [part.reshape(self.equations, -1) for part in places]

    def usable(self, dfs: Floats, variance: Variance) -> Mask | None:
        """Choose the instruments to test with, from their slopes' `dfs`. None gives no test."""
        if self.linearised and not self.strengths(variance)[:, 2].min() >= WEAK_F:
            return None
        # An instrument that is a level with a row or two would only spoil the test of the others.
        usable = dfs.min(axis=0) >= _FEWEST_DF
        if self.equations - 1 <= usable.sum() < len(usable):
            return usable
        return None if self.fragile(variance) else np.ones(len(usable), dtype=bool)

    def stored(self) -> ReducedForm:
        """Let go of the clusters."""
        return replace(self, stage=without_clusters(self.stage))

    @property
    def _places(self) -> Floats:
        return np.arange(len(self.stage.values)).reshape(self.equations, -1)


def fit_reduced_form(moments: BridgeMoments) -> ReducedForm:
    """Fit the equations, with one pass for the leverage."""
    return replace(equations_of(moments), leverage=_leverage(moments))


def with_measured(form: ReducedForm, stage: Stage, moments: BridgeMoments) -> ReducedForm:
    """Give `equations_of` their measured stage, and their leverage."""
    # No row or cluster has more of the instruments than of all the terms.
    meat = meat_of_stage(stage).corrected
    slight = meat is not None and meat.most_leverage < _MOST_LEVERAGE
    return replace(form, stage=stage, leverage=0.0 if slight else _leverage(moments))


def equations_of(moments: BridgeMoments) -> ReducedForm:
    """Fit the equations, without their leverage."""
    rows, regression = moments.rows, moments.regression
    shared, instruments = len(moments.shared), len(moments.instruments)
    outcomes = moments.explained
    equations = outcomes.shape[1]
    orthonormal = moments.instrument_axes @ regression.projection(moments.exogenous)
    # With the instruments centred, their origin does not reach the intercept and so the test.
    constant = regression.coefficients(rows.constant)[:shared]
    centring = constant * (rows.means @ moments.exogenous[:, shared:])
    on_terms = moments.expansion[:, :shared] @ np.hstack([np.eye(shared), centring])
    stage = regression.stage(outcomes, np.vstack([on_terms, orthonormal]))
    values = stage.values.reshape(equations, -1).copy()
    values[1:, : len(on_terms)] -= moments.expansion[:, shared:].T
    explained = np.sum(values[1:, len(on_terms) :] ** 2, axis=1)
    unexplained = np.sum((rows.factor @ regression.residuals(outcomes[:, 1:])) ** 2, axis=0)
    return ReducedForm(
        replace(stage, values=values.ravel()),
        instruments,
        explained / (explained + unexplained),
        0.0,
        moments.family != GAUSSIAN,
    )


def _f_test(slopes: Estimate, proxies: Floats, restrictions: int) -> tuple[float, float]:
    """Test the slopes (proxies * instruments,) of a combination of the proxies."""
    combined = slopes.combine(np.kron(proxies, np.eye(len(slopes.values) // len(proxies))))
    statistic, rank, _ = combined.wald()
    if rank < len(combined.values) or not combined.joint_df:
        return np.nan, np.nan
    return statistic / restrictions, float(tail(statistic, restrictions, combined.joint_df))


def _leverage(moments: BridgeMoments) -> float:
    """Give the largest share of the instruments that a row has, or a cluster has of one."""
    rows, basis = moments.rows, moments.regression.basis @ moments.instrument_axes.T
    of_row = max(rows.parts.collect(partial(_largest_leverage, basis.T)))
    if not moments.design.sample.groups or not basis.size:
        return of_row
    squares = {Scores(rows, column, column): np.eye(1) for column in basis.T[:, :, None]}
    return max(of_row, float(np.asarray(measure(rows, squares).sums).max()))


def _largest_leverage(basis: Floats, source: BlockSource) -> float:
    leverages = ((squared_norms(basis @ b.values) / b.copies).max() for b in source.blocks())
    return float(max(leverages, default=0))
