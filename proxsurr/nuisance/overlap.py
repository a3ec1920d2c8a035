"""Whether every arm has every level of the covariates, so that the arms can be compared."""

from collections.abc import Iterator

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.rank import find_collinear
from proxsurr.core.rows import Rows
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.labels import Level
from proxsurr.nuisance.folded import Folded, share_unseen

_UNLIKELY_BELOW, _ROUNDING, _ONE_UNIT = 1e-4, 1e-9, 1.5


def check_overlap(folded: Folded, columns: Positions) -> None:
    """Refuse any of some columns that only some arms vary."""
    for level, arm in _each_arm(folded):
        _check_arm(folded.design.rows, level, arm, columns)


def lacking_by_chance(folded: Folded, columns: Positions) -> tuple[Floats, Floats]:
    """Give the one-unit levels (K, d) that an arm lacks, and a variance (arms,) over the effect's.

    An arm of n units, with the share p of all, lacks the levels of the share s. If the effect there
    differs from the others' as much as two units' noise does, that adds about 2 s^2 n (1 - p).

    An arm that lacks more than chance explains is refused. It misses m units with the chance
    exp(-t), for t = -m log(1 - p). Summed over d levels, t is judged as a gamma of shape d.
    """
    rows, levels, found = folded.design.rows, [folded.terms[:, :0]], []
    for level, arm in _each_arm(folded):
        unseen, share = folded.unseen(arm), arm.nobs / rows.nobs
        lacking, missed = unseen.shape[1], 0.0
        # An arm whose terms have full rank for its few units lacks no level, only more units.
        if lacking and folded.terms.shape[1] - lacking < round(share * rows.units):
            missed = share_unseen(folded.whole, {0: unseen})
            chance = scipy.special.gammaincc(lacking, -missed * rows.units * np.log1p(-share))
            if chance < _UNLIKELY_BELOW:
                _check_arm(rows, level, arm, columns)
            if missed * rows.units < _ONE_UNIT * lacking:  # Larger levels say what their chance is.
                levels.append(unseen)
        found.append(2 * missed**2 * rows.units * share * (1 - share))
    return np.hstack(levels), np.array(found)


def without_levels(rows: Rows, terms: Floats, levels: Floats) -> Floats:
    """Keep the constant of whitened `terms` (K, k), and what is orthogonal to some `levels` (K, d).

    A logit on those gives the levels' rows the usual chance. With their dummies, it would give
    their own arm the chance one, and AIPW could not see an effect that is theirs alone.
    """
    held = rows.factor @ np.hstack([rows.constant, levels])
    others = scipy.linalg.null_space(held.T @ rows.factor @ terms, _ROUNDING)
    return np.hstack([rows.constant, terms @ others])


def _each_arm(folded: Folded) -> Iterator[tuple[Level, Rows]]:
    assert folded.arms is not None
    sums, label = folded.fold_sums(folded.whole), f"one arm of {folded.design.rows.label}"
    return ((level, sums.arm(arm, label)) for arm, level in enumerate(folded.arms.levels))


def _check_arm(rows: Rows, level: Level, arm: Rows, columns: Positions) -> None:
    kept, relations = find_collinear(arm, np.r_[CONSTANT, columns])
    if kept.all():
        return
    sizes = np.abs(relations[1:]) * rows.deviations[columns, None]
    involved = (sizes > 1e-6 * sizes.max(axis=0)).any(axis=1)
    raise ProxsurrError(
        f"In {rows.label}, {listing(rows.named(columns[involved]))} is constant or "
        f"collinear within an arm, that of {level!r}, so the effect is not identified. "
        "Remove the term. If the arm lacks a level of a category, which may be the "
        'base level, you can also merge that, or pass unsupported="drop".'
    )
