"""Learned terms as plain data. Only constructs on the allow-list go in or come out."""

from __future__ import annotations

from typing import Any

from proxsurr.errors import ProxsurrError
from proxsurr.formula.allowlist import columns_in, forbidden, forbidden_contrast
from proxsurr.formula.expressions import Expression
from proxsurr.formula.factors import Factor
from proxsurr.formula.roles import BridgeTerms
from proxsurr.formula.syntax import MAX_COLUMNS
from proxsurr.formula.terms import Terms


def terms_to_data(bridge: BridgeTerms) -> dict[str, Any]:
    """Describe each part as a list of terms, and each term as a list of factors."""
    return {
        name: [[_factor_to_data(factor) for factor in term] for term in terms.terms]
        for name, terms in bridge.parts.items()
    }


def terms_from_data(data: dict[str, Any]) -> BridgeTerms:
    """Rebuild the terms. Malformed data raise whatever error they cause."""
    factors: dict[str, Factor] = {}
    outcome, shared, proxies, instruments = (
        Terms(
            tuple(
                tuple(factors.setdefault(repr(f), _factor_from_data(f)) for f in term)
                for term in data[part]
            )
        )
        for part in ("outcome", "shared", "proxies", "instruments")
    )
    if len(outcome.factors) != 1:
        raise ValueError("it must have one outcome")
    return BridgeTerms(outcome, shared, proxies.after(shared), instruments.after(shared))


def _factor_to_data(factor: Factor) -> dict[str, Any]:
    expression = factor.expression
    _check_allowed(expression.name, expression.code, factor.contrast)
    if used := [name for name in expression.scope if callable(expression.scope[name])]:
        raise _refusal(expression.name, used[0])
    return {
        "name": expression.name,
        "code": expression.code,
        "columns": factor.kinds,
        "declared": factor.declared,
        "width": factor.width,
        "levels": factor.levels,
        "contrast": factor.contrast,
    }


def _factor_from_data(data: dict[str, Any]) -> Factor:
    name, code, contrast = str(data["name"]), data["code"], data["contrast"]
    _check_allowed(name, code, contrast)
    columns, levels = columns_in(code), data["levels"]
    if not columns or not 1 <= data["width"] <= MAX_COLUMNS:
        raise ValueError(f"the term {name!r} has no column or an impossible width")
    if levels is not None and not all(isinstance(level, str | int | float) for level in levels):
        raise ValueError(f"the levels of {name!r} are not numbers or text")
    return Factor(
        Expression(name, code, columns),
        {column: str(data["columns"][column]) for column in columns},
        bool(data["declared"]),
        int(data["width"]),
        None if levels is None else tuple(levels),
        contrast,
    )


def _check_allowed(name: str, code: str, contrast: str | None) -> None:
    piece = forbidden(code) or (contrast is not None and forbidden_contrast(contrast))
    if piece:
        raise _refusal(name, piece)


def _refusal(name: str, piece: str) -> ProxsurrError:
    return ProxsurrError(
        f"The term {name!r} uses {piece}, which an index file may not hold: only arithmetic, "
        "comparisons, common NumPy functions, C(), center(), standardize() and splines are "
        "allowed. Compute the term as a column of both frames."
    )
