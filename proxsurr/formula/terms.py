"""Terms: one part of a formula, before and after its columns are chosen."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import patsy

from proxsurr.core.arrays import Floats
from proxsurr.core.cached import cached_property
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.expressions import Expression
from proxsurr.formula.factors import Factor, learn_factors
from proxsurr.formula.margins import choose_codings
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.readings import check_base_level, check_booleans
from proxsurr.formula.sample import Sample
from proxsurr.formula.syntax import MAX_COLUMNS, parse_terms

Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Part:
    """The terms of one part of a formula, bound to names but not yet to data."""

    terms: tuple[tuple[Expression, ...], ...] = ()
    leading: bool = False  # Whether it opens a regression, as proxies and outcomes do not.

    @classmethod
    def parse(cls, text: object, role: str, namespace: Namespace, intercept: bool = True) -> "Part":
        """Read a right-hand side. A part without an intercept of its own must have a term."""
        terms = [term for term in parse_terms(text, role) if term or intercept]
        if not terms:
            raise ProxsurrError(f"The {role} part, {text!r}, has no terms. Name a column there.")
        codes = dict.fromkeys(code for term in terms for code in term)
        bound = {code: namespace.bind(code) for code in codes}
        return cls(tuple(tuple(bound[code] for code in term) for term in terms), intercept)

    @property
    def expressions(self) -> list[Expression]:
        """The distinct factors."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> list[str]:
        """The columns that the part reads."""
        return list(dict.fromkeys(name for factor in self.expressions for name in factor.columns))

    @property
    def declared(self) -> tuple[str, ...]:
        """The columns inside C()."""
        return tuple(c for e in self.expressions if e.code.startswith("C(") for c in e.columns)


class Product(NamedTuple):
    """Design columns that multiply some factors; a categorical one comes with its coding."""

    factors: tuple[tuple[Factor, Floats | None], ...]
    names: tuple[str, ...]

    def reads(self, column: str) -> bool:
        """Say whether the product depends on a column."""
        return any(column in factor.columns for factor, _ in self.factors)


@dataclass(frozen=True, eq=False)
class Terms:
    """Learned terms. `beside` holds those of the same regression, which Patsy codes around."""

    terms: tuple[Term, ...] = ()
    beside: tuple[Term, ...] = ()

    @cached_property
    def factors(self) -> list[Factor]:
        """The distinct factors."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the terms read."""
        return list(dict.fromkeys(c for factor in self.factors for c in factor.columns))

    @property
    def names(self) -> list[str]:
        """The names of the design columns."""
        return [name for product in self.products for name in product.names]

    @property
    def formula(self) -> str:
        """The terms, written out."""
        written = " + ".join(_term_name(term) for term in self.terms if term)
        return written if () in self.terms else f"0 + {written}"

    def after(self, others: "Terms") -> "Terms":
        """Code these terms as additions to `others`."""
        return replace(self, beside=others.terms)

    @cached_property
    def products(self) -> list[Product]:
        """The design columns, in the order written."""
        terms = (*self.beside, *self.terms)
        if all(factor.levels is None and factor.width == 1 for term in terms for factor in term):
            products = [Product(tuple((f, None) for f in t), (_term_name(t),)) for t in self.terms]
        else:
            _check_size(terms)
            products = list(_coded_products(terms, self.terms))
        return [product for product in products if product.names]


def learn(sample: Sample, parts: Sequence[Part]) -> list[Terms]:
    """Learn several parts from one sample. A factor that they share is learned once.

    Proxies and instruments come after the leading part that they are added to.
    """
    distinct = {(e.name, e.code): e for part in parts for e in part.expressions}
    factors = dict(zip(distinct, learn_factors(list(distinct.values()), sample), strict=True))
    for factor in factors.values():
        check_base_level(factor, sample)
    learned = [
        Terms(tuple(tuple(factors[e.name, e.code] for e in term) for term in part.terms))
        for part in parts
    ]
    leading: tuple[Term, ...] = ()
    for part, terms in zip(parts, learned, strict=True):
        if part.leading:
            leading = terms.terms
        if leading:
            check_booleans(leading if part.leading else leading + terms.terms, sample)
    return learned


def as_outcome(terms: Terms, sample: Sample) -> Terms:
    """Make sure that the left-hand side is one column of numbers. True and False count as such."""
    (factor,) = terms.factors
    if factor.width > 1 or not all(isinstance(level, bool) for level in factor.levels or ()):
        holds = f"the categories {listing(factor.levels)}" if factor.levels else "several columns"
        raise ProxsurrError(
            f"The outcome {factor.expression.name!r} must be one number a row, but in "
            f'{sample.label} it has {holds}. For a yes-or-no outcome, write I(y == "yes").'
        )
    return Terms(((replace(factor, levels=None),),))


def check_width(widths: Sequence[tuple[int, str]]) -> None:
    """Refuse a design with too many columns, given each term's count and name."""
    total = sum(width for width, _ in widths)
    if total > MAX_COLUMNS:
        width, name = max(widths)
        raise ProxsurrError(
            f"The model has at least {total:,} design columns, {width:,} of them from {name!r}, "
            f"and the limit is {MAX_COLUMNS:,}. Group levels or use fewer interactions."
        )


def fewest_columns(terms: Sequence[Term]) -> int:
    """Bound the width of a design from below, without coding it."""
    return max(sum(map(_own_columns, terms)), *map(_cells, terms))


def _check_size(terms: Sequence[Term]) -> None:
    """Refuse what is too wide before it is coded."""
    check_width([(_own_columns(term), _term_name(term)) for term in terms])
    for term in terms:
        check_width([(_cells(term), _term_name(term))])


def _term_name(term: Term) -> str:
    return ":".join(factor.expression.name for factor in term) or "Intercept"


def _cells(term: Term) -> int:
    """Count the columns that a term spans, with its margins."""
    return math.prod(f.width if f.levels is None else len(f.levels) for f in term)


def _own_columns(term: Term) -> int:
    return math.prod(f.width if f.levels is None else max(len(f.levels) - 1, 1) for f in term)


def _coded_products(terms: Sequence[Term], wanted: Sequence[Term]) -> Iterator[Product]:
    """Give the columns of the `wanted` terms under Patsy's names, and in its order."""
    factors = {factor.expression.name: factor for term in terms for factor in term}
    written: dict[frozenset[str], tuple[str, ...]] = {}  # b:a is the same term as an earlier a:b.
    for term in terms:
        written.setdefault(frozenset(_factor_names(term)), _factor_names(term))
    categorical = [name for name, factor in factors.items() if factor.levels]
    codings, contrast = choose_codings(list(written.values()), categorical), cache(_contrast)
    width = 0
    for term in wanted:
        names, own = written[frozenset(_factor_names(term))], 0
        for coding in codings[names]:
            present = [
                factors[name] for name in names if name in coding or not factors[name].levels
            ]
            product = _product(
                {f: contrast(f, coding[f.expression.name]) if f.levels else None for f in present}
            )
            # Categories with one level can repeat a term's columns many times over.
            own += len(product.names)
            check_width([(own, _term_name(term)), (width, "the terms before it")])
            yield product
        width += own


def _factor_names(term: Term) -> tuple[str, ...]:
    return tuple(dict.fromkeys(factor.expression.name for factor in term))


def _product(contrasts: dict[Factor, patsy.ContrastMatrix | None]) -> Product:
    """Name the columns of a product, in which the first factor's change fastest."""
    pieces = []
    for factor, contrast in contrasts.items():
        numbered = [f"[{i}]" for i in range(factor.width)] if factor.width > 1 else [""]
        suffixes = contrast.column_suffixes if contrast else numbered
        pieces.append([factor.expression.name + suffix for suffix in suffixes])
    names = (":".join(reversed(row)) or "Intercept" for row in itertools.product(*reversed(pieces)))
    coded = ((f, np.asarray(c.matrix, dtype=float) if c else None) for f, c in contrasts.items())
    return Product(tuple(coded), tuple(names))


def _contrast(factor: Factor, full: bool) -> patsy.ContrastMatrix:
    """Code a category, in `full` or else against the intercept."""
    levels = factor.levels or ()
    contrast = factor.contrast and factor.expression.run(factor.contrast, "its contrast")
    if len(levels) == 1:
        # Patsy gives it no column. A constant one is reported as omitted, and still refuses
        # other levels in the next sample.
        return patsy.ContrastMatrix(np.ones((1, 1)), [f"[{levels[0]}]"])
    try:
        return patsy.contrasts.code_contrast_matrix(full, levels, contrast, default=patsy.Treatment)
    except Exception as error:
        raise ProxsurrError(
            f"A contrast in C() does not fit the levels in the rows used: {error}. "
            f"{factor.expression.name} has {listing(levels)}. "
            'Name one of those levels, as in C(x, Treatment("north")).'
        ) from None
