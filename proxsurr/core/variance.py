"""The one owner of clusters, small-sample corrections and degrees of freedom."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.estimate import Estimate
from proxsurr.core.leverage import corrected
from proxsurr.core.linked import linked
from proxsurr.core.meat import Meat, Source, measure, together
from proxsurr.core.rank import without_cancelling
from proxsurr.core.rows import Rows
from proxsurr.core.sandwich import Sandwich, sandwiched
from proxsurr.core.stage import Scores, Stage

CORRECTED = ("robust", "cluster")
COV_TYPES = (*CORRECTED, "HC0", "HC1", "CR1")


@dataclass(frozen=True)
class Variance:
    """The sandwich L M L' of any stage, with L its loadings and M the meat of its samples.

    "robust" and "cluster" correct M for leverage. "HC0" and "CR1" leave it as it is, but with G
    clusters multiply by G / (G - 1). "HC1" adds the factor for fitted terms of Stata's `regress`.
    `weak_robust` asks estimators with proxies for the tests that survive weak ones. If `linked`,
    samples with one label are taken from one frame, and have rows in common.
    """

    cov_type: str
    weak_robust: bool = True
    linked: bool = False

    @property
    def corrected(self) -> bool:
        """Whether this is the default, and not one of the conventional covariances."""
        return self.cov_type in CORRECTED

    def measured(self, stage: Stage) -> Stage:
        """Pass over the samples, for an equal stage that needs no rows."""
        return self.measured_each([stage])[0]

    def measured_each(self, stages: Sequence[Stage]) -> list[Stage]:
        """Measure some stages each by itself, in passes that they share."""
        pairs = zip(stages, self._meats(stages), strict=True)
        return [Stage(stage.values, list(meats.items())) for stage, meats in pairs]

    def estimate(self, stage: Stage) -> Estimate:
        """Give a stage's values with their covariance and degrees of freedom."""
        (found,) = self._meats([stage])
        meats, loadings = _joined(
            {meat.corrected or meat if self.corrected else meat: own for meat, own in found.items()}
        )
        if self.corrected:
            return Estimate.of(stage.values, Sandwich(loadings, meats))
        sources = [source for meat in meats for source in meat.sources]
        dfs = np.full(len(stage.values), np.inf)
        if self.cov_type == "HC1":
            factors = [(s.nobs - bool(s.clusters)) / (s.nobs - s.terms) for s in sources]
            loadings = loadings * np.sqrt(np.repeat(factors, [s.size for s in sources]))
            left = np.array([[source.nobs - source.terms] for source in sources])
            dfs = np.where(_used(sources, loadings), left, left.max()).min(axis=0) * 1.0
        if any(source.clusters for source in sources):
            dfs = _units(sources, loadings) - 1.0
            loadings = loadings * np.sqrt(1 + 1 / dfs)[:, None]
        return Estimate(stage.values, sandwiched(loadings, meats), dfs)

    def _meats(self, stages: Sequence[Stage]) -> list[dict[Meat, Floats]]:
        """Give each stage's loadings on each meat. Scores are measured in the directions used."""
        pending, sets = list(map(unmeasured, stages)), defaultdict(list)
        for samples in pending:
            for rows, (directions, _) in samples.items():
                sets[rows].append(directions)
        passed = {rows: iter(self._measure(rows, wanted)) for rows, wanted in sets.items()}
        found = []
        for stage, samples in zip(stages, pending, strict=True):
            meats = {n: loadings for n, loadings in stage.loadings.items() if isinstance(n, Meat)}
            frames = defaultdict(list)
            for rows in samples:
                frames[rows.label if self.linked else rows].append(rows)
            for members in frames.values():
                own = [next(passed[rows]) for rows in members]
                choices = [samples[rows][1] for rows in members]
                if len(own) > 1 and own[0].sums is None:  # Clusters are matched by their labels.
                    wanted = [(rows, samples[rows][0]) for rows in members]
                    own, choices = [linked(wanted, own)], [np.hstack(choices)]
                meats |= dict(zip(own, choices, strict=True))
            found.append(meats)
        return found

    def _measure(self, rows: Rows, sets: list[dict[Scores, Floats]]) -> list[Meat]:
        with rows.passing():
            return corrected(rows, sets) if self.corrected else [measure(rows, s) for s in sets]


def unmeasured(stage: Stage) -> dict[Rows, tuple[dict[Scores, Floats], Floats]]:
    """Give, for each sample, its scores' directions and the stage's loadings on those."""
    samples: dict[Rows, dict[Scores, tuple[Floats, Floats]]] = defaultdict(dict)
    for noise, loadings in stage.loadings.items():
        if not isinstance(noise, Meat):
            assert isinstance(noise, Scores)
            samples[noise.rows][noise] = _distinct(loadings, noise)
    return {
        rows: (
            {scores: directions for scores, (directions, _) in own.items()},
            np.concatenate([choice for _, choice in own.values()], axis=1),
        )
        for rows, own in samples.items()
    }


def _distinct(loadings: Floats, scores: Scores) -> tuple[Floats, Floats]:
    """Give the distinct directions (d, m) in loadings (p, r * m), and the loadings on those."""
    vectors = loadings.reshape(-1, scores.instruments.shape[1])
    if (vectors.shape[1] == 1 and scores.fitted is None) or not vectors.any():
        return np.eye(vectors.shape[1]), loadings
    places: dict[bytes, int] = {}
    used = np.flatnonzero(vectors.any(axis=1))
    codes = [places.setdefault((vectors[row] + 0).tobytes(), len(places)) for row in used]
    choice = np.zeros((len(vectors), len(places)))
    directions = np.zeros((len(places), vectors.shape[1]))
    choice[used, codes], directions[codes] = 1, vectors[used]
    if len(directions) == vectors.shape[1] and not (scores.of_arms or scores.held_out):
        directions, basis = without_cancelling(directions)
        choice[used] = basis[codes]
    return directions, choice.reshape(len(loadings), -1)


def _joined(loadings: dict[Meat, Floats]) -> tuple[list[Meat], Floats]:
    """Make one meat of samples that share clusters, and give the loadings on all in turn."""
    groups = [[meat] for meat in loadings if meat.sums is None]
    linked_groups: list[list[Meat]] = []
    for meat in (meat for meat in loadings if meat.sums is not None):
        touching = [g for g in linked_groups if any(meat.shared_with(m) is not None for m in g)]
        linked_groups = [group for group in linked_groups if group not in touching]
        linked_groups.append([*(member for group in touching for member in group), meat])
    groups += linked_groups
    in_turn = np.concatenate([loadings[meat] for group in groups for meat in group], axis=1)
    return list(map(together, groups)), in_turn


def _used(sources: list[Source], loadings: Floats) -> Mask:
    """Say which sources each value rests on, (sources, p)."""
    edges = np.cumsum([source.size for source in sources])[:-1]
    return np.array([part.any(axis=1) for part in np.split(loadings, edges, axis=1)])


def _units(sources: list[Source], loadings: Floats) -> Floats:
    """Count, for each value, the independent rows or clusters of its smallest sample.

    A value that rests on part of a sample, as a subgroup's does, counts that part alone.
    """
    used = _used(sources, loadings)
    units = np.array([[source.units] for source in sources])
    samples, counts = np.array([source.sample for source in sources]), []
    for sample in set(samples):
        own = samples == sample
        counted = used[own] | ~used[own].any(axis=0)
        counts.append((units[own] * counted).max(axis=0))
    return np.min(counts, axis=0)
