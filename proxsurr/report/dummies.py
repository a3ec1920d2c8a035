"""Keep walls of dummies out of tables and notes."""

import re
from collections import Counter
from collections.abc import Sequence

from proxsurr.formula.absorb import FEW_LEVELS

_LEVEL = re.compile(r"(?<=[\w)`])\[.*?\](?=:|$)")


def term_of(name: str) -> str:
    """Strike the levels out of a column's name: "site[T.4]:age" gives "site:age"."""
    return _LEVEL.sub("", name)


def is_transform(name: str) -> bool:
    """Say whether a column is one of a call that gives numbers, as "bs(age, df=12)[3]" is."""
    return re.fullmatch(r"(?![CQ]\()[\w.]+\([^:]*\)\[\d+\]", name) is not None


def without_dummies(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Give the names to show, and a phrase for each term that has too many columns for that."""
    widths = Counter(map(term_of, names))
    wide = {term: width for term, width in widths.items() if width >= FEW_LEVELS}
    shown = [name for name in names if term_of(name) not in wide]
    return shown, [f"{width:,} columns of {term}" for term, width in wide.items()]


def hidden_notes(hidden: Sequence[str], attribute: str) -> list[str]:
    """Say what a table leaves out, and where to find it."""
    return [f"Not shown: {', '.join(hidden)}. See {attribute}."] if hidden else []


def omitted_notes(omitted: Sequence[str]) -> list[str]:
    """Name the columns that were omitted for collinearity, or count a term's many."""
    shown, hidden = without_dummies(omitted)
    return [f"Omitted for collinearity: {', '.join([*shown, *hidden])}."] if omitted else []
