"""The control arm of each of many experiments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.groups import Group
from proxsurr.formula.labels import LevelFinder, as_level, sort_levels
from proxsurr.formula.roles import EffectFormula
from proxsurr.formula.sample import Sample
from proxsurr.formula.treatment import MAX_LEVELS, Arms


def _control_keys(effect: EffectFormula) -> LevelFinder:
    return LevelFinder(list(map(as_level, effect.control)))


def check_controls(effect: EffectFormula, column: str, groups: Sequence[Group]) -> None:
    """Refuse a key that names no experiment, if another would then fall back on the arm 0."""
    if not isinstance(effect.control, Mapping):
        return
    labels = list(dict.fromkeys(group[0] for group in groups))
    given, found = _control_keys(effect), LevelFinder(labels)
    spare = [key for key in effect.control if found.position(key) < 0]
    if spare and (lacking := [level for level in labels if given.position(level) < 0]):
        raise ProxsurrError(
            f"control= has the key {listing(spare)}, but column {column!r}, the first of by=, has "
            f"no such label, and its {listing(lacking)} has no key. Give both the same type and "
            "spelling, or give every experiment a key."
        )


def with_control(effect: EffectFormula, group: Group) -> EffectFormula:
    """Look up a group's control, if that is given by the labels of the first column."""
    if not isinstance(effect.control, Mapping):
        return effect
    position = _control_keys(effect).position(group[0])
    control = None if position < 0 else list(effect.control.values())[position]
    return effect._replace(control=control)


def apparent_arms(sample: Sample, effect: EffectFormula) -> Arms:
    """Give the arms of a group that has no estimate, with at least one that is treated."""
    control = 0 if effect.control is None else as_level(effect.control)
    found = sort_levels(sample.count_levels(effect.treatment))
    position = LevelFinder(found).position(control)
    if position < 0 or not 1 < len(found) <= MAX_LEVELS:
        treated = found[0] if position < 0 and len(found) == 1 else "?"
        return Arms(effect.treatment, (control, treated), "")
    return Arms(effect.treatment, (found.pop(position), *found), "")
