"""Refuse terms that their author could mean in two ways, once the data show it."""

import ast
from collections.abc import Collection, Sequence

import pandas as pd
import patsy

from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.expressions import called, parsed
from proxsurr.formula.factors import Factor
from proxsurr.formula.sample import Sample

_KEEP_BOOLEANS = ("I", "abs", "np.abs", "np.absolute", "np.maximum", "np.minimum")


def check_booleans(
    terms: Sequence[tuple[Factor, ...]], sample: Sample, dummies: Collection[Factor] = ()
) -> None:
    """Refuse a regression that changes if a boolean is a category, as in Patsy, and not 0/1.

    As a category, it also brings in the rest of its term. So the two agree if another term spans
    that rest: one with the same numeric factors, and at least the same categorical ones.
    `dummies` are other factors that are 0/1 here and categories to Patsy.
    """
    factors = {factor for term in terms for factor in term}
    booleans = {factor for factor in factors if _is_boolean(factor, sample)}.union(dummies)
    if not booleans:
        return
    spanned: dict[frozenset[str], list[frozenset[str]]] = {}
    for numeric, categorical in map(_split, terms):
        spanned.setdefault(numeric, []).append(categorical)
    for term in terms:
        for boolean in (factor for factor in term if factor in booleans):
            numeric, categorical = _split([factor for factor in term if factor is not boolean])
            if not any(categorical <= other for other in spanned.get(numeric, [])):
                raise _two_readings(term, boolean, sample)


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


def _two_readings(term: Sequence[Factor], dummy: Factor, sample: Sample) -> ProxsurrError:
    def spelled(replacement: str) -> str:
        return ":".join(replacement if f is dummy else f.expression.name for f in term)

    name = condition = dummy.expression.name
    kind = "is boolean"
    if isinstance(test := parsed(dummy.expression.code), ast.Compare):  # The treated arm's dummy.
        condition = f"({name} == {ast.unparse(test.comparators[0])})"
        kind = f"enters as the boolean {condition}"
    return ProxsurrError(
        f"The term {spelled(name)!r} has two readings, since {name!r} {kind} in {sample.label}. "
        f"Write {spelled(f'C({name})')} for coefficients where it is true and where it is false, "
        f"as Patsy would fit, or {spelled(f'I(1 * {condition})')} for those where it is true alone."
    )
