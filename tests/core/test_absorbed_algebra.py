"""Absorbed levels against dummies, the jackknife written out, and pyfixest."""

from functools import partial

import dense
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from models import model
from numpy.testing import assert_allclose
from schools import absorbing, assert_same, pupils, study, with_dummies

import proxsurr as ps

exp, obs = study()
GROUPS = [None, "town", "room", "district", "school"]
CONVENTIONAL = [("HC0", None), ("HC1", None), ("CR1", "town"), ("CR1", "district")]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("groups", GROUPS)
def test_absorbing_equals_dummies(groups, weights):
    options = {"weights": weights, "estimand": "regression"}
    found, expected = (b(exp, obs, **options).fit(groups=groups) for b in (absorbing, with_dummies))
    assert_same(found, expected)


@pytest.mark.parametrize(("groups", "weights"), [(None, None), ("town", "w"), ("school", None)])
def test_with_proxies_and_the_default_estimand_too(groups, weights):
    built = (b(exp, obs, proxy=True, weights=weights) for b in (absorbing, with_dummies))
    assert_same(*(each.fit(groups=groups) for each in built))


@pytest.mark.parametrize(("groups", "weights"), [(None, "w"), ("town", None), ("room", "w")])
def test_with_over_five_thousand_rows_too(groups, weights):
    frames, options = study(5400), {"weights": weights, "estimand": "regression"}
    assert_same(*(b(*frames, **options).fit(groups=groups) for b in (absorbing, with_dummies)))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("groups", GROUPS)
def test_the_default_is_the_jackknife_with_dummies(groups, weights):
    frame = pupils(90)
    oracle = dense.coefficient("S + X + C(school)", frame, "S", "Y", groups, weights)
    options = {"absorb": "school", "groups": groups, "weights": weights}
    index = ps.fit_index("Y ~ S + X", observational=frame, **options)
    found = index.params.S, index.bse.S**2, index.dfs.S
    assert_allclose(found, [oracle.estimate, oracle.variance, oracle.df], rtol=1e-8)


@pytest.mark.parametrize("factors", [["school"], ["school", "cohort"], ["cohort", "room", "girl"]])
@pytest.mark.parametrize(("cov_type", "groups"), CONVENTIONAL)
def test_conventional_errors_equal_those_with_dummies(factors, cov_type, groups):
    dummies, options = " + ".join(f"C({name})" for name in factors), {"weights": "w"}
    frames = study(500) if "room" in factors else (exp, obs)
    built = absorbing(*frames, factors, **options), with_dummies(*frames, dummies, **options)
    assert_same(*(each.fit(cov_type=cov_type, groups=groups) for each in built))


def test_a_factor_that_contains_another_costs_no_degree_of_freedom():
    options = {"observational": obs, "cov_type": "HC1"}
    found = ps.fit_index("Y ~ S + X", absorb="district + school", **options)
    oracle = smf.ols("Y ~ S + X + C(school)", obs).fit(cov_type="HC1")
    assert_allclose(found.bse, oracle.bse[["S", "X"]], rtol=1e-8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("factors", ["school", "school + cohort"])
def test_against_pyfixest(factors):
    pf = pytest.importorskip("pyfixest")
    options = {"weights": "w", "ssc": pf.ssc(k_adj=False), "demeaner_backend": "rust"}
    for cov_type, groups, vcov in (("HC0", None, "hetero"), ("CR1", "town", {"CRV1": "town"})):
        oracle = pf.feols(f"Y ~ S + X | {factors} | W ~ Z", obs, vcov=vcov, **options)
        given = {"absorb": factors, "weights": "w", "cov_type": cov_type, "groups": groups}
        found = ps.fit_index("Y ~ S + X | W", instruments="Z", observational=obs, **given)
        assert_allclose(found.params, oracle.coef()[found.params.index], rtol=1e-6)
        assert_allclose(found.bse, oracle.se()[found.params.index], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"groups": "school"}, {"cov_type": "HC0"}])
def test_singletons_change_nothing(options):
    alone = pupils(48, seed=5).assign(school=100 + np.arange(48))
    padded = pd.concat([exp, alone]), pd.concat([obs, alone])
    built = (absorbing(*frames, estimand="regression") for frames in (padded, (exp, obs)))
    assert_same(*(each.fit(**options) for each in built))


def test_three_thousand_pairs_give_the_paired_t_test():
    frame = pupils(6000).sort_values("A").assign(pair=np.tile(np.arange(3000), 2))
    found = dense.experiment_alone(frame, "A", absorb={"experimental": "pair"}).fit()
    gaps = np.diff(frame.Y.to_numpy().reshape(2, -1), axis=0)[0]
    assert_allclose(found.params.A, gaps.mean())
    assert_allclose([found.bse.A, found.dfs.A], [gaps.std(ddof=1) / 3000**0.5, 2999], rtol=1e-6)


def test_either_sample_can_absorb_alone():
    for sample, formula, effect in (
        ("experimental", "Y ~ S + X", "A + X + C(school)"),
        ("observational", "Y ~ S + X + C(school)", "A + X"),
    ):
        # Each school is split evenly, so that its dummy has no gap between the arms.
        even = exp.groupby(["school", "A"]).head(2).assign(X=lambda f: np.cos(f.school))
        found = absorbing(even, obs, {sample: "school"}, effect=effect.replace(" + C(school)", ""))
        expected = model(even, obs, formula, effect=effect)
        assert_allclose(found.fit().params, expected.fit().params, rtol=1e-8)
    found = absorbing(exp, obs, {"experimental": "school"}).fit()
    assert_same(found, model(exp, obs, "Y ~ S + X", effect="A + X + C(school)").fit())


@pytest.mark.parametrize(
    ("absorb", "groups"), [("school", None), ("school", "town"), ("school + cohort", "district")]
)
def test_dask_with_levels_that_span_partitions(absorb, groups):
    dd = pytest.importorskip("dask.dataframe")
    named = [f.assign(school="s" + f.school.astype(str)) for f in (exp, obs)]
    lazy = (
        dd.from_pandas(named[0], npartitions=3),
        dd.from_pandas(named[1].sort_values("school").reset_index(drop=True), npartitions=2),
    )
    built = (absorbing(*frames, absorb, weights="w") for frames in (lazy, (exp, obs)))
    assert_same(*(each.fit(groups=groups) for each in built))


def test_levels_that_explain_nearly_all_of_a_column_cost_no_digits():
    shifted = obs.assign(S=obs.S + 1e5 * pd.factorize(obs.school)[0])
    found = ps.fit_index("Y ~ S + X", observational=shifted, absorb="school")
    expected = smf.ols("Y ~ S + X + C(school)", obs).fit().params
    assert_allclose(found.params[["S", "X"]], expected[["S", "X"]], rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_with_two_factors_single_rows_are_corrected_as_clusters_of_one_are(weights):
    options = {"observational": obs.assign(row=range(len(obs))), "weights": weights}
    fit = partial(ps.fit_index, "Y ~ S + X", absorb=["school", "cohort"], **options)
    assert_allclose(fit().bse, fit(groups="row").bse, rtol=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
def test_an_interval_is_stretched_as_with_dummies(weights):
    frame = pupils(90).assign(Y=np.random.default_rng(0).lognormal(0, 1.5, 90))
    frame["few"] = np.arange(90) % 6 == 0
    options = {"observational": frame, "weights": weights}
    found = ps.fit_index("Y ~ few + X", absorb="school", **options).conf_int()
    expected = ps.fit_index("Y ~ few + X + C(school)", **options)
    assert not np.allclose(found.mean(axis=1), expected.params[found.index])
    assert_allclose(found, expected.conf_int().loc[found.index], rtol=1e-6)
