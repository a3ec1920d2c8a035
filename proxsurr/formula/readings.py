"""Refuse terms that their author could mean in two ways, once the data show it."""

import ast
from collections.abc import Sequence

import pandas as pd
import patsy

from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.expressions import called, parsed
from proxsurr.formula.factors import Factor
from proxsurr.formula.sample import Sample

_KEEP_BOOLEANS = ("I", "abs", "np.abs", "np.absolute", "np.maximum", "np.minimum")


def check_booleans(terms: Sequence[tuple[Factor, ...]], sample: Sample) -> None:
    """Refuse a regression that changes if a boolean is a category, as in Patsy, and not 0/1.

    As a category, it also brings in the rest of its term. So the two agree if another term spans
    that rest: one with the same numeric factors, and at least the same categorical ones.
    """
    factors = {factor for term in terms for factor in term}
    booleans = {factor for factor in factors if _is_boolean(factor, sample)}
    if not booleans:
        return
    spanned: dict[frozenset[str], list[frozenset[str]]] = {}
    for numeric, categorical in map(_split, terms):
        spanned.setdefault(numeric, []).append(categorical)
    for term in terms:
        for boolean in (factor for factor in term if factor in booleans):
            numeric, categorical = _split([factor for factor in term if factor is not boolean])
            if not any(categorical <= other for other in spanned.get(numeric, [])):
                raise ProxsurrError(
                    f"The term {_spelled(term, boolean, '{}')!r} has two readings, since "
                    f"{boolean.expression.name!r} is boolean in {sample.label}. Write "
                    f"{_spelled(term, boolean, 'C({})')} for coefficients where it is true and "
                    f"where it is false, as Patsy would fit, or "
                    f"{_spelled(term, boolean, 'I(1 * {})')} for those where it is true alone."
                )


def check_base_level(factor: Factor, sample: Sample) -> None:
    """Refuse `Treatment(3)` where 3 could be a level but is none, so Patsy takes a position."""
    if factor.contrast is None or factor.levels is None:
        return
    match factor.expression.run(factor.contrast, "its contrast"):
        case patsy.Treatment(reference=base) | patsy.Sum(omit=base) if isinstance(base, int):
            levels = factor.levels
        case _:
            return
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").dropna()
    from_the_end = base < 0 and (numbers >= 0).all()
    if base in levels or numbers.empty or from_the_end or not -len(levels) <= base < len(levels):
        return
    if str(levels[base]) != str(base):
        raise ProxsurrError(
            f"In {factor.expression.name!r}, {base} is not among the levels in {sample.label} "
            f"({listing(levels, 8)}), and as a position it would mean the level {levels[base]!r}. "
            f"Write {levels[base]!r} in its place if you mean that, or name another of the levels."
        )


def _is_boolean(factor: Factor, sample: Sample) -> bool:
    """Say whether a factor is numbers here, and True or False to Patsy."""
    columns = factor.expression.columns
    if factor.levels or not all(sample.descriptions[column].boolean for column in columns):
        return False
    return _keeps_booleans(parsed(factor.expression.code))


def _keeps_booleans(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _keeps_booleans(node.left) and _keeps_booleans(node.right)
    if isinstance(node, ast.Call) and called(node) in _KEEP_BOOLEANS:
        return all(map(_keeps_booleans, node.args))
    return called(node) == "Q"


def _split(term: Sequence[Factor]) -> tuple[frozenset[str], frozenset[str]]:
    """Give the code of a term's numeric factors, and of its categorical ones."""
    numeric = frozenset(factor.expression.code for factor in term if factor.levels is None)
    return numeric, frozenset(factor.expression.code for factor in term if factor.levels)


def _spelled(term: Sequence[Factor], boolean: Factor, template: str) -> str:
    names = (
        template.format(f.expression.name) if f is boolean else f.expression.name for f in term
    )
    return ":".join(names)
