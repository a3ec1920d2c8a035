"""The checks of the linear fit, against statsmodels and direct computations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS
from models import model, samples, wald
from numpy.testing import assert_allclose
from oracles import columns, m_estimator_covariance
from scipy import stats
from scipy.linalg import block_diag

exp, obs = samples()


def test_first_stage_equals_statsmodels():
    table = (
        model(exp, obs, "Y ~ S + X | W + W2", instruments="Z + Z2 + Z3", weights="weight")
        .fit(**wald())
        .first_stage
    )

    def regress(values, right="S + X + Z + Z2 + Z3"):
        return smf.wls(f"v ~ {right}", obs.assign(v=values), weights=obs["weight"]).fit(
            cov_type="HC0"
        )

    for proxy, other in (("W", "W2"), ("W2", "W")):
        exogenous = columns(obs, "S", "X")
        left = (
            IV2SLS(obs[proxy], exogenous, obs[other], obs[["Z", "Z2", "Z3"]], weights=obs["weight"])
            .fit()
            .resids
        )
        plain, conditional = (
            regress(v).wald_test("Z, Z2, Z3", scalar=True).statistic for v in (obs[proxy], left)
        )
        partial = 1 - regress(obs[proxy]).ssr / regress(obs[proxy], "S + X").ssr
        assert_allclose(
            table.loc[proxy, ["f_stat", "conditional_f", "partial_r2"]],
            [plain / 3, conditional / 2, partial],
        )


@pytest.mark.parametrize("clustered", [False, True])
def test_diagnostic_uses_the_rows_that_have_the_outcome(clustered):
    partial = exp.assign(Y=exp["Y"].where(exp.index % 3 > 0))
    result = model(partial, obs, weights="weight").fit(**wald("site" if clustered else None))
    rows = partial.dropna()
    options = {"cov_type": "clustered", "clusters": rows["site"]} if clustered else {}
    for name, proxies in (("OLS", ""), ("IV", " + [W ~ Z]")):
        oracle = IV2SLS.from_formula(
            f"Y ~ 1 + A + S + X{proxies}", rows, weights=rows["weight"]
        ).fit(debiased=True, **options)
        found = result.iv_diagnostic().table.loc[name]
        df = 39 if clustered else oracle.df_resid
        expected = (
            oracle.params["A"],
            oracle.std_errors["A"],
            2 * stats.t.sf(abs(oracle.tstats["A"]), df),
        )
        assert_allclose(found[["estimate", "se", "pvalue"]], expected)
    assert "(400 rows)" in str(result.summary())
    assert result.iv_diagnostic(exp).nobs == 600


def test_confounding_test_equals_a_numerical_sandwich():
    test = model(exp, obs).fit(**wald()).confounding_test()
    d, y = columns(exp, "A", "X"), obs["Y"].to_numpy()
    bridges = [(["S", "X", "W"], ["S", "X", "Z"]), (["S", "X"], ["S", "X"])]

    def equations(p):
        in_obs, in_exp = [], []
        for (h, z), beta, gamma in zip(bridges, (p[:4], p[4:7]), (p[7:10], p[10:]), strict=True):
            in_obs.append(columns(obs, *z) * (y - columns(obs, *h) @ beta)[:, None])
            in_exp.append(d * (columns(exp, *h) @ beta - d @ gamma)[:, None])
        return block_diag(np.hstack(in_obs), np.hstack(in_exp))

    origin = equations(np.zeros(13)).sum(axis=0)
    solution = np.linalg.solve(
        np.array([equations(e).sum(axis=0) - origin for e in np.eye(13)]).T, -origin
    )
    contrast = np.eye(13)[8] - np.eye(13)[11]
    variance = contrast @ m_estimator_covariance(equations, solution) @ contrast
    assert_allclose(test.statistic, (contrast @ solution) ** 2 / variance, rtol=1e-6)
    assert "H0:" in str(test)


def test_balance_and_overlap_equal_direct_computations():
    result = model(exp, obs, weights="weight").fit(**wald())
    oracle = smf.wls("W ~ A + X", exp, weights=exp["weight"]).fit(cov_type="HC0")
    assert_allclose(result.balance_test().pvalue, oracle.pvalues["A"])
    overlap = result.overlap_test().table
    both = pd.concat([exp.assign(trial=1), obs.assign(trial=0)])
    for term in "SXW":
        oracle = smf.wls(f"{term} ~ trial", both, weights=both["weight"]).fit(cov_type="HC0")
        outside = np.average(
            ~exp[term].between(obs[term].min(), obs[term].max()), weights=exp["weight"]
        )
        assert_allclose(
            overlap.loc[term, ["pvalue", "outside"]], [oracle.pvalues["trial"], outside]
        )


def test_an_exact_fit_is_not_tested():
    frames = [frame.assign(Y=2 * frame.S + frame.X) for frame in (exp, obs)]
    result = model(*frames, instruments="Z + Z2").fit()
    assert np.isnan(result.j_stat.pvalue)
    assert result.iv_diagnostic().table["pvalue"].isna().all()
    assert_allclose(result.params, smf.ols("Y ~ A + X", frames[0]).fit().params["A"])


@pytest.mark.parametrize("seed", range(3))
def test_the_confounding_table_has_each_index_as_its_own_fit_would_on_sparse_revenue(seed):
    rng = np.random.default_rng(seed)
    payments = (rng.random(len(obs)) < 0.1) * rng.lognormal(0, 1, len(obs))
    records = obs.assign(Y=payments * np.exp(obs["S"] / obs["S"].std()))
    proximal, standard = model(exp, records).fit(), model(exp, records, "Y ~ S + X").fit()
    table = proximal.confounding_test().table
    for row, fit in ("proximal", proximal), ("standard", standard):
        own = fit.summary_frame().loc["A"]
        assert_allclose(table.loc[row, own.index].astype(float), own.astype(float), rtol=1e-6)
