"""Learned terms as plain data. Only allowed constructs of bounded size go in or come out."""

import math
import re
from itertools import islice
from typing import Any

from proxsurr.errors import ProxsurrError
from proxsurr.formula.allowlist import columns_in, forbidden, forbidden_contrast, width_of
from proxsurr.formula.expressions import Expression, parsed
from proxsurr.formula.factors import Factor
from proxsurr.formula.roles import BridgeTerms
from proxsurr.formula.syntax import MAX_COLUMNS
from proxsurr.formula.terms import Terms, fewest_columns

_CODE, _CODE_PER_COEFFICIENT = 150_000, 500  # Tokens, over all distinct factors.
_TOKEN = re.compile(r"\w+|\S")

_PARTS = ("outcome", "shared", "proxies", "instruments")
_FIELD_TYPES: dict[str, Any] = {
    "name": str,
    "code": str,
    "columns": dict,
    "declared": bool,
    "width": int | float,
    "levels": list | None,
    "contrast": str | None,
}


def terms_to_data(bridge: BridgeTerms) -> dict[str, Any]:
    """Describe each part as a list of terms, and each term as a list of factors."""
    data = {
        name: [[_factor_to_data(factor) for factor in term] for term in terms.terms]
        for name, terms in bridge.parts.items()
    }
    try:  # Write nothing that could not be read.
        terms_from_data(data, len(bridge.index_names))
    except ProxsurrError:
        raise
    except ValueError as error:
        raise ProxsurrError(
            f"The index cannot be saved: {error}. Compute such terms as columns of both frames."
        ) from None
    return data


def terms_from_data(
    data: dict[str, Any], coefficients: int, bit_for_bit: bool = False
) -> BridgeTerms:
    """Rebuild the terms of an index. Malformed data raise whatever error they cause.

    `bit_for_bit` is for version 1, whose computed terms took a float32 3.2 as 3.2000000477.
    """
    coefficients = min(coefficients, MAX_COLUMNS)
    entries = _distinct_factors(data, _CODE + _CODE_PER_COEFFICIENT * coefficients)
    factors = {name: _factor_from_data(entry, bit_for_bit) for name, entry in entries.items()}
    outcome, shared, proxies, instruments = (
        Terms(tuple(tuple(factors[entry["name"]] for entry in term) for term in data[part]))
        for part in _PARTS
    )
    if [[(f.width, f.levels) for f in term] for term in outcome.terms] != [[(1, None)]]:
        raise ValueError("it must have one numeric outcome")
    if not shared.factors or bool(proxies.terms) != bool(instruments.terms):
        raise ValueError("it needs a surrogate, and proxies only with instruments")
    for added, limit in ((proxies, coefficients), (instruments, MAX_COLUMNS)):
        terms = shared.terms + added.terms
        if len(set(map(frozenset, terms))) < len(terms) or any(len(set(t)) < len(t) for t in terms):
            raise ValueError("it repeats a term, or a factor within one")
        if fewest_columns(terms) > limit:
            raise ValueError(f"its terms give more than {limit:,} columns")
    return BridgeTerms(outcome, shared, proxies.after(shared), instruments.after(shared))


def _factor_to_data(factor: Factor) -> dict[str, Any]:
    expression = factor.expression
    if used := [name for name in expression.scope if callable(expression.scope[name])]:
        raise _refusal(expression.name, used[0])
    return {
        "name": expression.name,
        "code": expression.code,
        "columns": factor.kinds,
        "declared": factor.declared,
        "width": factor.width,
        "levels": None if factor.levels is None else list(factor.levels),
        "contrast": factor.contrast,
    } | ({"bit_for_bit": True} if factor.bit_for_bit else {})


def _distinct_factors(data: dict[str, Any], most_code: int) -> dict[str, dict[str, Any]]:
    """Collect the factors by name, and check their types and size before any code is parsed."""
    entries: dict[str, dict[str, Any]] = {}
    for part in _PARTS:
        terms = data[part]
        if not isinstance(terms, list) or not all(isinstance(term, list) for term in terms):
            raise ValueError(f"{part!r} must be a list of terms")
        if len(terms) > MAX_COLUMNS:
            raise ValueError(f"{part!r} has more than {MAX_COLUMNS:,} terms")
        for entry in (entry for term in terms for entry in term):
            if wrong := [k for k, kind in _FIELD_TYPES.items() if not isinstance(entry[k], kind)]:
                raise ValueError(f"a term's {wrong[0]!r} has the wrong type")
            if entries.setdefault(entry["name"], entry) != entry:
                raise ValueError(f"it defines the term {entry['name']!r} in two ways")
    code = " ".join(f"{entry['code']} {entry['contrast'] or ''}" for entry in entries.values())
    if next(islice(_TOKEN.finditer(code), most_code, None), None):
        raise ValueError(f"its terms have more than {most_code:,} words and signs of code")
    return entries


def _factor_from_data(data: dict[str, Any], bit_for_bit: bool) -> Factor:
    name, contrast, levels, kinds = data["name"], data["contrast"], data["levels"], data["columns"]
    tree = parsed(data["code"])
    if piece := forbidden(tree) or (contrast is not None and forbidden_contrast(contrast)):
        raise _refusal(name, piece)
    expression = Expression(name, data["code"], columns_in(tree))
    try:
        width = width_of(tree)
        if width != data["width"] or isinstance(data["width"], bool):
            raise ValueError(f"it gives {width:,} column(s), not {data['width']}")
        levels = None if levels is None else tuple(levels)
        bit_for_bit = not expression.column and (bit_for_bit or data.get("bit_for_bit") is True)
        factor = Factor(
            expression, kinds, data["declared"], width, levels, contrast, bit_for_bit=bit_for_bit
        )
        _check_kinds(factor)
        _check_levels(factor)
    except ValueError as error:
        raise ValueError(f"the term {name!r} is not sound: {str(error).rstrip('.')}") from None
    return factor


def _check_kinds(factor: Factor) -> None:
    columns, bare = factor.expression.columns, factor.levels is None
    if not columns or set(columns) != set(factor.kinds):
        raise ValueError("it must read a column, and list those that it reads")
    known = ["numbers"] if bare and factor.expression.column else ["numbers", "text", "dates"]
    if not all(kind in known for kind in factor.kinds.values()):
        raise ValueError(f"its columns must hold {' or '.join(known)}")


def _check_levels(factor: Factor) -> None:
    levels = factor.levels
    if levels is None:
        if factor.contrast is not None:
            raise ValueError("it has a contrast but no levels")
        return
    if not all(isinstance(x, str | int) or (type(x) is float and math.isfinite(x)) for x in levels):
        raise ValueError("its levels are not numbers or text")
    if factor.width > 1 or not 1 <= len(set(levels)) == len(levels) <= MAX_COLUMNS:
        raise ValueError(f"a category is one column with 1 to {MAX_COLUMNS:,} distinct levels")


def _refusal(name: str, piece: str) -> ProxsurrError:
    return ProxsurrError(
        f"The term {name!r} uses {piece}, which an index file may not hold: only arithmetic, "
        "comparisons, common NumPy functions, C(), center(), standardize() and splines are "
        "allowed. Compute the term as a column of both frames."
    )
