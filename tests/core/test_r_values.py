"""Standard errors against R's sandwich, clubSandwich and estimatr; see benchmarks/freeze_r.R."""

import json
from pathlib import Path

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proxsurr as ps

R = json.loads((Path(__file__).parents[1] / "data" / "r_values.json").read_text())
DATA = pd.DataFrame(R["data"])
weighting = pytest.mark.parametrize(("case", "weights"), [("unweighted", None), ("weighted", "w")])


def bridge(kind, **options):
    formula, instruments = ("Y ~ A + X | W", "Z") if kind == "iv" else ("Y ~ A + X", None)
    return ps.fit_index(formula, instruments=instruments, observational=DATA, **options)


@weighting
@pytest.mark.parametrize("kind", ["ols", "iv"])
@pytest.mark.parametrize("cov_type", ["HC0", "HC1"])
def test_conventional_errors_of_rows(case, weights, kind, cov_type):
    found = bridge(kind, cov_type=cov_type, weights=weights)
    assert_allclose(found.bse, R[case][kind][cov_type], rtol=1e-9)


@weighting
def test_cr1_is_that_of_clubsandwich(case, weights):
    found = bridge("ols", cov_type="CR1", groups="site", weights=weights)
    assert_allclose(found.bse, R[case]["ols"]["CR1"], rtol=1e-9)
    assert (found.dfs == DATA.site.nunique() - 1).all()


@weighting
@pytest.mark.parametrize("kind", ["ols", "iv"])
def test_stata_adds_a_factor_for_the_terms_to_cr1(case, weights, kind):
    found = bridge(kind, cov_type="CR1", groups="site", weights=weights)
    factor = (len(DATA) - 1) / (len(DATA) - len(found.params))
    assert_allclose(found.bse * np.sqrt(factor), R[case][kind]["stata"], rtol=1e-9)


@weighting
@pytest.mark.parametrize(("name", "groups"), [("HC3", None), ("CR3", "site")])
def test_the_default_is_the_jackknife_times_its_scale(case, weights, name, groups):
    found = bridge("ols", groups=groups, weights=weights)
    scales = [
        dense.coefficient("A + X", DATA, term, "Y", groups, weights).scale
        for term in found.params.index
    ]
    assert_allclose(found.bse, np.sqrt(scales) * R[case]["ols"][name], rtol=1e-9)


@pytest.mark.parametrize(
    ("design", "effect", "groups"),
    [
        ("rows", "A", None),
        ("clusters", "A", "school"),
        ("pairs_of_clusters", "A + C(pair)", "school"),
        ("clustered_pairs", "A + C(pair)", "pair"),
    ],
)
def test_in_balanced_designs_the_default_is_cr2(design, effect, groups):
    found = dense.experiment_alone(DATA, effect).fit(groups=groups and {"experimental": groups})
    assert_allclose([found.bse.A, found.dfs.A], R["balanced"][design], rtol=1e-8)
