"""The exception for mistakes in input, and the checks and phrases that its messages share."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real

import numpy as np

_OPENING, _ENDING = 300, 700  # Characters. The cause and the remedy come last.


class ProxsurrError(ValueError):
    """A problem with the data, a formula or an option, with its cause and remedy."""

    def __init__(self, message: str) -> None:
        # A message that quotes a very long formula or label still fits on a screen.
        gap = " [...] "
        if len(message) > _OPENING + len(gap) + _ENDING:
            message = message[:_OPENING] + gap + message[-_ENDING:]
        super().__init__(message)


def listing(values: Iterable[object], limit: int = 5) -> str:
    """Quote the first few values."""
    items = list(values)
    shown = ", ".join(repr(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown}, ..."


def counted(count: int, noun: str = "row") -> str:
    """Write a count with its noun: '1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ProxsurrError(f"{name}={value!r} is not known. Choose from {listing(choices, 20)}.")


def check_count(name: str, value: object, minimum: int) -> None:
    """Refuse an option that is not a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ProxsurrError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_share(name: str, value: object, below: float = 1) -> None:
    """Refuse an option that is not strictly between 0 and `below`."""
    if not isinstance(value, Real) or not 0 < float(value) < below:
        raise ProxsurrError(f"{name} must be a number between 0 and {below}, not {value!r}.")


def check_flag(option: str, value: object) -> bool:
    """Refuse an option that is not True or False, such as the text "False"."""
    if not isinstance(value, bool | np.bool_):
        raise ProxsurrError(f"{option} must be True or False, not {value!r}.")
    return bool(value)
