"""The one owner of clusters, small-sample corrections and degrees of freedom."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate
from proxsurr.core.meat import Meat, Source, measure
from proxsurr.core.rows import Rows, added
from proxsurr.core.stage import Scores, Stage


@dataclass(frozen=True)
class Variance:
    """The sandwich L M L' of any stage, with L its loadings and M the meat of its samples.

    With G clusters, it is multiplied by G / (G - 1) and has G - 1 degrees of freedom. `small`
    adds the factor for fitted terms that Stata's `regress` has.
    """

    small: bool = False

    def measured(self, stage: Stage) -> Stage:
        """Pass over each sample once, for an equal stage that needs no rows."""
        return Stage(stage.values, list(self._meats(stage).items()))

    def estimate(self, stage: Stage) -> Estimate:
        """Give a stage's values with their covariance and degrees of freedom."""
        meats = self._meats(stage)
        sources = [source for meat in meats for source in meat.sources]
        if self.small:
            meats = {meat: loadings * _term_factors(meat) for meat, loadings in meats.items()}
        covariance = added(
            [loadings @ meat.matrix @ loadings.T for meat, loadings in meats.items()]
        )
        for first, second in combinations(meats, 2):
            if (shared := first.shared_with(second)) is not None:
                between = meats[first] @ shared @ meats[second].T
                covariance = covariance + between + between.T
        if not any(source.clusters for source in sources):
            df = min(source.nobs - source.terms for source in sources) if self.small else np.inf
            return Estimate(stage.values, covariance, np.full(len(stage.values), df, dtype=float))
        units = _units(sources, np.hstack(list(meats.values())))
        scale = np.sqrt(units / (units - 1))
        return Estimate(stage.values, covariance * np.outer(scale, scale), units - 1.0)

    def _meats(self, stage: Stage) -> dict[Meat, Floats]:
        meats: dict[Meat, Floats] = {}
        wanted: dict[Rows, dict[Scores, Floats]] = {}
        for noise, loadings in stage.loadings.items():
            if isinstance(noise, Meat):
                meats[noise] = loadings
            else:
                assert isinstance(noise, Scores)
                wanted.setdefault(noise.rows, {})[noise] = loadings
        return meats | dict(measure(rows, scores) for rows, scores in wanted.items())


def without_clusters(stage: Stage) -> Stage:
    """Drop a measured stage's sums by cluster, so that it holds nothing of single units."""
    meats = [(meat, loadings) for meat, loadings in stage.inputs if isinstance(meat, Meat)]
    return Stage(stage.values, [(replace(meat, sums=None), loadings) for meat, loadings in meats])


def _term_factors(meat: Meat) -> Floats:
    """Give each score the root of n / (n - k), or with clusters of (n - 1) / (n - k)."""
    factors = [(s.nobs - bool(s.clusters)) / (s.nobs - s.terms) for s in meat.sources]
    return np.sqrt(np.repeat(factors, [source.size for source in meat.sources]))


def _units(sources: list[Source], loadings: Floats) -> Floats:
    """Count, for each value, the independent rows or clusters of its smallest sample.

    A value that rests on part of a sample, as a subgroup's does, counts that part alone.
    """
    edges = np.cumsum([source.size for source in sources])[:-1]
    used = np.array([part.any(axis=1) for part in np.split(loadings, edges, axis=1)])
    units = np.array([[source.clusters or source.nobs] for source in sources])
    samples, counts = np.array([source.sample for source in sources]), []
    for sample in set(samples):
        own = samples == sample
        counted = used[own] | ~used[own].any(axis=0)
        counts.append((units[own] * counted).max(axis=0))
    return np.min(counts, axis=0)
