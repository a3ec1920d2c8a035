"""The index in a design, from a bridge's numbers alone."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.family import GAUSSIAN, NONLINEAR, tangent_columns
from proxsurr.core.rank import Collinearity
from proxsurr.formula.design import Design


@dataclass(frozen=True, eq=False)
class IndexValues:
    """A bridge's coefficients, with the values of any absorbed `levels` by their label."""

    coefficients: Floats
    collinearity: Collinearity
    family: str
    levels: pd.Series | None

    def __call__(self, design: Design) -> Floats:
        """Evaluate the index in a loaded design."""
        matrix = design.matrix
        index = matrix.at(design.combination("shared", "proxies") @ self.coefficients)
        if self.levels is None:
            self.collinearity.check_holds(design.rows, design["shared", "proxies"])
        else:
            assert matrix.levels is not None
            index += self.levels.reindex(matrix.categories[0].labels).to_numpy()[matrix.levels[0]]
        return index if self.family == GAUSSIAN else NONLINEAR[self.family].mean(index)


def with_index(design: Design, family: str, coefficients: Floats) -> Design:
    """Give a nonlinear bridge's design the parts "tangents" and "offset", which make its index.

    At the coefficients, the index and its gradient are then those of a linear bridge.
    """
    if family == GAUSSIAN:
        return design
    make = partial(tangent_columns, family, design["shared", "proxies"], coefficients)
    wider = design.with_columns(make, len(coefficients) + 1, 0)
    return wider.recast(tangents=wider["added"][:-1], offset=wider["added"][-1:])


def index_terms(design: Design) -> Positions:
    """Give the columns that the coefficients multiply, in a design from `with_index`."""
    return design.parts.get("tangents", design["shared", "proxies"])


def index_combination(design: Design, coefficients: Floats) -> Floats:
    """Give the combinations (K, r) of r indices. The first has any offset of `with_index`."""
    terms = index_terms(design)
    indices = design.rows.combination(terms, coefficients.reshape(-1, len(terms)).T)
    indices[design.parts.get("offset", terms[:0]), 0] = 1
    return indices
