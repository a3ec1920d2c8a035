"""Terms: one part of a formula, before and after Patsy has chosen its columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import patsy

from proxsurr.core.arrays import Floats
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.expressions import Expression
from proxsurr.formula.factors import Factor, learn_factors
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.readings import check_base_level, check_booleans
from proxsurr.formula.sample import Sample
from proxsurr.formula.syntax import MAX_COLUMNS, parse_terms

Term = tuple[Factor, ...]

_MAX_CROSSED = 10  # Eleven categories of two levels would pass the limit on columns.
_MAX_CONSTANT = 4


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

    @property
    def factors(self) -> list[Factor]:
        """The distinct factors."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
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
    """Refuse what is too large before Patsy, which visits every subset of a term's categories."""
    check_width([(_own_columns(term), _term_name(term)) for term in terms])
    for term in terms:
        check_width([(_cells(term), _term_name(term))])
        counts = [len(factor.levels) for factor in term if factor.levels]
        if len(counts) > _MAX_CROSSED or counts.count(1) > _MAX_CONSTANT:
            raise ProxsurrError(
                f"The term {_term_name(term)!r} crosses more than {_MAX_CROSSED} categorical "
                f"columns, or more than {_MAX_CONSTANT} with one level. Use fewer interactions."
            )


def _term_name(term: Term) -> str:
    return ":".join(factor.expression.name for factor in term) or "Intercept"


def _cells(term: Term) -> int:
    """Count the columns that a term spans, with its margins."""
    return math.prod(f.width if f.levels is None else len(f.levels) for f in term)


def _own_columns(term: Term) -> int:
    return math.prod(f.width if f.levels is None else max(len(f.levels) - 1, 1) for f in term)


class _Prototype:
    """A factor in Patsy's protocol that shows it the levels or the width, and no data."""

    origin = None

    def __init__(self, factor: Factor) -> None:
        self.factor = factor

    def name(self) -> str:
        return self.factor.expression.name

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        factor = self.factor
        if factor.levels is None:
            return np.zeros((1, factor.width))
        contrast = factor.contrast and factor.expression.run(factor.contrast, "its contrast")
        if len(factor.levels) == 1:
            # Patsy gives it no column. A constant one is reported as omitted, and still refuses
            # other levels in the next sample.
            contrast = patsy.ContrastMatrix(np.ones((1, 1)), [f"[{factor.levels[0]}]"])
        return patsy.builtins.C(list(factor.levels), contrast, levels=list(factor.levels))


def _coded_products(terms: Sequence[Term], wanted: Sequence[Term]) -> Iterator[Product]:
    prototypes = {factor.expression.name: _Prototype(factor) for term in terms for factor in term}
    as_patsy = {t: patsy.Term([prototypes[f.expression.name] for f in t]) for t in terms}
    try:
        (design,) = patsy.design_matrix_builders(
            [list(dict.fromkeys(as_patsy.values()))], lambda: iter([{}]), patsy.EvalEnvironment([])
        )
    except ProxsurrError:
        raise
    except Exception as error:
        coded = [p.factor for p in prototypes.values() if p.factor.contrast]
        levels = "; ".join(f"{f.expression.name} has {listing(f.levels or ())}" for f in coded)
        raise ProxsurrError(
            f"A contrast in C() does not fit the levels in the rows used: {error}. {levels}. "
            'Name one of those levels, as in C(x, Treatment("north")).'
        ) from None
    for term in wanted:
        names = iter(design.column_names[design.term_slices[as_patsy[term]]])
        for subterm in design.term_codings[as_patsy[term]]:
            codings = subterm.contrast_matrices
            factors = tuple(
                (p.factor, np.asarray(codings[p].matrix, dtype=float) if p in codings else None)
                for p in subterm.factors
            )
            yield Product(factors, tuple(islice(names, subterm.num_columns)))
