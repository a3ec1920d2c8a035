"""Draw the experimental part of a validation split: by rows or clusters, and within strata."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Mask, Positions
from proxsurr.errors import ProxsurrError, check_count, check_share
from proxsurr.formula.experiment import without_column
from proxsurr.formula.frames import Frame, check_column_name
from proxsurr.formula.sample import Input, Sample
from proxsurr.formula.specification import Specification
from proxsurr.formula.terms import Part, learn
from proxsurr.formula.treatment import Arms

PURPOSE = "validate"
_RARELY = 1e-4  # A level is small if a plain split puts it on one side more often than this.


class Splitting(NamedTuple):
    """The options that choose the splits, and how to run them."""

    splits: int | str
    share: float
    strata: str | None
    seed: int
    n_jobs: int | None
    progress: bool


class Division(NamedTuple):
    """A pre-treatment category, with a code for each row; zero is for those that lack it."""

    name: str
    codes: Positions
    in_bridge: bool = False  # Whether the bridge needs a coefficient for each level.


@dataclass(frozen=True)
class Study:
    """What a split must know of each row of the frame.

    Some estimator can use the `usable` rows, and every bridge the `bridged` ones. `units` numbers
    the usable rows or their clusters, and `arm` the `arms`. Both are -1 elsewhere.
    """

    frame: Frame
    usable: Mask
    bridged: Mask
    units: Positions
    arms: Arms
    arm: Positions
    divisions: list[Division]

    @classmethod
    def read(cls, models: list[Specification], trial: Input, records: Input) -> Study:
        """Find the rows of one frame that can serve in either part."""
        (bridge, effect, _), *_ = models
        usable = _complete(trial, bridge.shared.columns + effect.part.columns)
        for outcome in (model.bridge.outcome.columns for model in models):
            usable |= _complete(trial, outcome + effect.part.columns)
            usable |= _complete(records, outcome + bridge.shared.columns)
        bridged = records.read([name for model in models for name in model.bridge.columns]).mask
        sample = trial.read(effect.part.columns).among(usable)
        arms = Arms.read(sample, effect.treatment, effect.control)
        partition, units, arm = sample.in_memory(PURPOSE), *np.full((2, len(usable)), -1)
        ids = np.arange(len(usable)) if partition.clusters is None else partition.clusters
        units[usable], arm[sample.mask] = pd.factorize(ids[usable])[0], arms.codes(partition)
        absorbed = dict.fromkeys(trial.absorb + records.absorb)
        divisions = [_column(trial.frame, name) for name in absorbed]
        divisions += _categories(sample, models[0])
        return cls(trial.frame, usable, bridged, units, arms, arm, divisions)

    def check_arms(self, experimental: Mask) -> None:
        """Refuse a split that leaves an arm too small."""
        for position, level in enumerate(self.arms.levels):
            members = self.units[experimental & (self.arm == position)]
            if not len(members) or members.min() == members.max():
                raise ProxsurrError(
                    f"Arm {level!r} has under two rows or clusters in the experimental part. "
                    "Raise experimental_share."
                )

    def sizes(self, division: Division, rows: Mask) -> Positions:
        """Count the units that each level has among some rows."""
        levels, _ = np.unique([division.codes[rows], self.units[rows]], axis=1)
        return np.bincount(levels, minlength=division.codes.max() + 1)


@dataclass(frozen=True)
class Splitter:
    """Draws the experimental rows. They have no level of the `guarded` that the bridge lacks."""

    study: Study
    options: Splitting
    count: int
    strata: Division | None
    guarded: list[Division]
    given: Mask | None = None

    @classmethod
    def of(cls, study: Study, options: Splitting) -> Splitter:
        """Check the options, and choose the strata."""
        check_share("experimental_share", options.share)
        check_count("seed", options.seed, 0)
        if isinstance(options.splits, str):
            if options.strata is not None:
                raise ProxsurrError(
                    f"strata= is for random splits, but {options.splits!r} gives the split. "
                    "Drop one of the two."
                )
            return cls(study, options, 1, None, [], _marked(study.frame, options.splits))
        check_count("splits", options.splits, 1)
        return cls(study, options, int(options.splits), *_choose_strata(study, options))

    def experimental(self, split: int) -> Mask:
        """Mark one split's experimental rows."""
        if self.given is not None:
            return self.given
        units, random = self.study.units, np.random.default_rng([self.options.seed, split])
        ranks = random.permutation(units.max() + 1)
        if self.strata is None:
            chosen = ranks < round(self.options.share * len(ranks))
        else:
            chosen = self._within(self.strata, ranks, random)
        for division in self.guarded:
            chosen[self._needed_by_bridge(division, chosen, ranks)] = False
        return chosen[units] & self.study.usable

    def _within(self, strata: Division, ranks: Positions, random: np.random.Generator) -> Mask:
        """Sort the units by stratum, arm and completeness, and take them at even steps."""
        study = self.study
        rows = {"stratum": strata.codes, "arm": study.arm, "bridged": study.bridged}
        by_unit = pd.DataFrame(rows)[study.usable].groupby(study.units[study.usable])
        low, high = by_unit.min(), by_unit.max()
        arm = low["arm"].where(low["arm"] == high["arm"], -1)  # A cluster can have several.
        order = np.lexsort([ranks, high["bridged"], arm, high["stratum"]])
        # One start for all would put the same arm of equal strata on the same side.
        starts, share = random.random(strata.codes.max() + 1)[high["stratum"]], self.options.share
        return (starts + share * np.argsort(order)) % 1 < share

    def _needed_by_bridge(self, division: Division, chosen: Mask, ranks: Positions) -> Positions:
        """For each level that the bridge lacks, give a unit that it can use, or else them all."""
        study, codes = self.study, division.codes
        lacking = study.usable & ~np.isin(codes, codes[study.bridged & ~chosen[study.units]])
        rows = np.flatnonzero(lacking & study.bridged)
        rows = rows[np.argsort(ranks[study.units[rows]])]
        levels, first = np.unique(codes[rows], return_index=True)
        return np.r_[study.units[rows[first]], study.units[lacking & ~np.isin(codes, levels)]]


def _choose_strata(study: Study, options: Splitting) -> tuple[Division | None, list[Division]]:
    """Give the strata, and the divisions whose levels the bridge must be sure to have."""
    share, guarded = options.share, []
    strata = None if options.strata is None else _column(study.frame, options.strata)
    if strata is not None:
        _check_divisible(study, strata)
        guarded.append(strata)
    for division in sorted(study.divisions, key=lambda each: -each.codes.max()):
        sizes = study.sizes(division, study.usable)
        complete = study.sizes(division, study.bridged)[1:][sizes[1:] > 0]
        if (share**complete + (1 - share) ** complete <= _RARELY).all():
            continue
        # Dividing levels as small as pairs would leave no comparison within any of them.
        if np.average(sizes * share > 1, weights=sizes) >= 0.5:
            strata = strata or division
            guarded.append(division)
        elif division.in_bridge:
            _check_divisible(study, division)
            guarded.append(division)
    return strata, guarded


def _check_divisible(study: Study, division: Division) -> None:
    sizes = study.sizes(division, study.usable)
    if np.average(sizes > 1, weights=sizes) < 0.5:
        raise ProxsurrError(
            f"Most levels of {division.name!r} are one row or lie in one cluster, and so cannot be "
            "on both sides of a split. Use coarser levels or finer clusters, or name the column in "
            "absorb= alone, since absorbed levels need not be in both parts."
        )


def _complete(data: Input, columns: list[str]) -> Mask:
    return data.read(columns, allow_empty=True).mask


def _column(frame: Frame, name: str) -> Division:
    sample = Input(frame, tracked=(check_column_name("strata", name),)).read([])
    return Division(name, sample.in_memory(PURPOSE).levels[name][0] + 1)


def _categories(sample: Sample, model: Specification) -> list[Division]:
    """Code the categories in `effect`. Nothing says that the bridge's others precede treatment."""
    (terms,) = learn(
        sample, [Part(without_column(model.effect.part.terms, model.effect.treatment))]
    )
    in_bridge = {expression.name for expression in model.bridge.shared.expressions}
    partition, found = sample.in_memory(PURPOSE), []
    for factor in terms.factors:
        if factor.levels is not None:
            codes, expression = np.zeros(sample.total, dtype=int), factor.expression
            codes[sample.mask] = factor.evaluate(partition.chunk(factor.columns), partition) + 1
            name = expression.label
            found.append(Division(name, codes, expression.name in in_bridge))
    return found


def _marked(frame: Frame, column: str) -> Mask:
    marks = np.asarray(Input(frame).read([column]).in_memory(PURPOSE).columns[column])
    if not np.isin(marks, (0, 1)).all():
        raise ProxsurrError(f"The column {column!r} must be 1 or 0 in every row of the data.")
    return marks == 1
