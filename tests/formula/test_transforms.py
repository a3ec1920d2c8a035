"""Our design columns are Patsy's, on the frame that they are learned from and on another."""

from dataclasses import replace

import numpy as np
import pandas as pd
import patsy
import pytest
from models import samples
from scipy.interpolate import BSpline

from proxsurr.core.partitions import Partitions
from proxsurr.formula.design import lay_out
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.fixed import FIXED
from proxsurr.formula.frames import Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.prediction import new_design
from proxsurr.formula.sample import Input
from proxsurr.formula.terms import Part, learn
from proxsurr.formula.variable import Variable

POWER, KNOTS, ARRAY_KNOTS = 3, [-0.5, 0.7], np.array([-1.0, 0.0, 1.0])
LEVELS, CONTRAST = ["south", "east", "north"], [[1, 0], [0, 2], [-1, -1]]


def matrix(frame, terms):
    design = new_design(frame, {"all": terms})
    return design.matrix.values[design["all"]].T


def hinge(values, at=0):
    return np.maximum(values - at, 0)


class FromMinimum:
    def memorize_chunk(self, values, factor=1):
        self.minimum = np.min(values)

    def memorize_finish(self):
        pass

    def transform(self, values, factor=1):
        return factor * (values - self.minimum)


from_minimum = patsy.stateful_transform(FromMinimum)

FORMULAS = [
    "S + X",
    "center(S)",
    "standardize(S) + scale(X)",
    "standardize(S, ddof=1) + standardize(X, center=False) + standardize(W, rescale=False)",
    "bs(S, df=3)",
    "bs(S, 6)",
    "bs(S, df=4, degree=1)",
    "bs(S, df=4, degree=0)",
    "0 + bs(S, df=6, include_intercept=True)",
    "bs(S, knots=KNOTS) + bs(X, knots=ARRAY_KNOTS, degree=2)",
    "bs(S, df=5, lower_bound=-10, upper_bound=10)",
    "bs(site, df=7)",
    "cr(S, df=3)",
    "cr(S, df=5, constraints='center')",
    "cr(S, knots=KNOTS)",
    "cr(site, df=5)",
    "cr(S, df=4, lower_bound=-1, upper_bound=2)",
    "cc(S, df=4)",
    "cc(S, df=4, constraints='center')",
    "te(cr(S, df=3), cc(X, df=3))",
    "te(cr(S, df=3), cr(X, df=4), constraints='center')",
    "center(np.exp(standardize(S)))",
    "bs(center(S), df=5)",
    "center(bs(S, df=4))",
    "standardize(cr(S, df=3))",
    "I(center(S) ** 2) + I(center(S) * center(X))",
    "region",
    "0 + region",
    "C(site)",
    "C(region, Treatment('north'))",
    "C(region, Treatment(reference=2))",
    "C(region, Sum) + C(half, Helmert)",
    "C(region, Diff)",
    "C(site // 20, Poly)",
    "C(region, levels=LEVELS)",
    "C(region, Sum('east'), LEVELS)",
    "C(region, CONTRAST)",
    "C(center(S) > 0)",
    "I(S > 0)",
    "S * X * W",
    "(S + X + region) ** 2",
    "region * half",
    "region:half",
    "0 + region:half",
    "half + region:half",
    "S:region",
    "region / S",
    "S + S:region:half",
    "bs(S, df=4):region",
    "bs(S, df=4) * cr(X, df=3)",
    "S * X - S:X - 1",
    "from_minimum(S) + from_minimum(X, factor=2)",
    "center(from_minimum(center(S)) ** 2)",
    "hinge(S) + hinge(X, at=KNOTS[0]) + I(W ** POWER)",
    "np.column_stack([S, X])",
]


@pytest.fixture(scope="module")
def data():
    frame = samples(300)[1]
    return frame.assign(half=np.where(frame.W2 > 0, "upper", "lower"))


def learned(formula, data):
    frame = Frame(data, "data")
    part = Part.parse(formula, "formula", Namespace([frame]))
    sample = Input(frame).read(part.columns)
    return learn(sample, [part])[0], sample


@pytest.mark.parametrize("formula", FORMULAS)
def test_columns_and_names_are_patsys(data, formula):
    terms, sample = learned(formula, data)
    expected = patsy.dmatrix(formula, data, return_type="dataframe")
    # Patsy moves categorical terms to the front, and we keep the order written.
    assert sorted(terms.names) == sorted(expected.columns)
    design = lay_out(sample, {"all": terms})
    found = design.loaded("a test").matrix.values[design["all"]].T
    np.testing.assert_allclose(found, expected[terms.names], atol=1e-10)
    rows = data[(data.S > 0.5) & (data.region != "east")]
    found = matrix(rows, terms)
    np.testing.assert_allclose(found, expected.loc[rows.index, terms.names], atol=1e-10)


def test_bs_drops_knots_at_an_end_of_the_range(data):
    heaped = data.assign(S=data.S.clip(lower=data.S.quantile(0.3)))
    knots = heaped.S.quantile([0.5, 0.75]).tolist()
    terms, _ = learned("0 + bs(S, df=6)", heaped)
    expected = patsy.bs(heaped.S, knots=knots)
    np.testing.assert_allclose(matrix(heaped, terms), expected, atol=1e-10)


DRAWS = {
    "continuous": lambda rng, size: rng.standard_normal(size),
    "sorted": lambda rng, size: np.sort(rng.standard_normal(size)),
    "few values": lambda rng, size: rng.integers(0, 4, size),
    "many ties": lambda rng, size: rng.integers(0, 1000, size),
    "heap at zero": lambda rng, size: np.maximum(rng.standard_normal(size), 0),
    "constant": lambda rng, size: np.ones(size),
}


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("size", [1, 2, 11, 2049, 30_000])
@pytest.mark.parametrize("partitions", [1, 5])
def test_quantiles_are_numpys(draw, size, partitions):
    rng = np.random.default_rng(0)
    values = DRAWS[draw](rng, size)
    pieces = np.split(values, np.sort(rng.integers(0, size + 1, partitions - 1)))
    read = [
        Input(Frame(pd.DataFrame({"x": piece}), "data")).read(["x"], allow_empty=True)
        for piece in pieces
    ]
    parts = Partitions([sample.parts.parts[0] for sample in read])
    variable = Variable(column_expression("x"), replace(read[0], parts=parts, nobs=size))
    probabilities = np.r_[np.linspace(0, 1, 13), rng.random(10), 1e-5, 1 - 1e-5]
    expected = np.quantile(values, probabilities)
    np.testing.assert_allclose(variable.quantiles(probabilities), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("degree", [0, 1, 3, 20])
@pytest.mark.parametrize("knots", [[], [0.5], [-1, 0.5, 0.5, 0.5, 0.5, 0.5, 1]])
def test_the_spline_basis_is_scipys_at_the_knots_and_past_the_range(degree, knots):
    x = np.r_[np.linspace(-2.5, 2.5, 101), -2, 2, knots]
    padded = np.r_[[-2] * (degree + 1), knots, [2] * (degree + 1)]
    expected = BSpline(padded, np.eye(len(knots) + degree + 1), degree)(x)
    found = FIXED["fixed_bs"](np.r_[x, np.nan], knots, -2, 2, degree, True)
    np.testing.assert_allclose(found[:-1], expected, rtol=1e-10, atol=1e-13)
    assert np.isnan(found[-1, -1])
