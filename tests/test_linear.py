"""The joint GMM estimator, against linearmodels, statsmodels and known truths."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS, IVGMM
from models import model, samples
from numpy.testing import assert_allclose
from oracles import columns, m_estimator_covariance, stacked_iv
from scipy import stats
from scipy.linalg import block_diag
from threadpoolctl import threadpool_info

import proxsurr as ps

exp, obs = samples()
CLUSTERED = {"cov_type": "cluster", "groups": "site"}


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize(
    ("proxies", "instruments"),
    [([], []), (["W"], ["Z"]), (["W"], ["Z", "Z2"]), (["W", "W2"], ["Z", "Z2", "Z3"])],
)
def test_equals_iv2sls_on_the_stack(proxies, instruments, weights, groups):
    formula = "Y ~ S + X" + " | " * bool(proxies) + " + ".join(proxies)
    built = model(exp, obs, formula, instruments=" + ".join(instruments) or None, weights=weights)
    result = built.fit(**CLUSTERED if groups else {})
    oracle = stacked_iv(exp, obs, ["S", "X"], proxies, instruments, ["X", "A"], weights, groups)
    errors = oracle.std_errors.to_numpy() * (np.sqrt(40 / 39) if groups else 1)
    assert_allclose(
        [result.params["A"], result.bse["A"]], [oracle.params.iloc[-1], errors[-1]], rtol=1e-9
    )
    assert_allclose(result.bridge.params, oracle.params[:-3], rtol=1e-9)
    assert_allclose(result.bridge.bse, errors[:-3], rtol=1e-9)
    law = stats.t(39) if groups else stats.norm
    assert_allclose(
        result.conf_int(0.1).loc["A"], result.params["A"] + law.ppf([0.05, 0.95]) * errors[-1]
    )
    assert_allclose(result.bridge.pvalues, 2 * law.sf(np.abs(result.bridge.tvalues)), rtol=1e-9)


def test_many_blocks_equal_the_stack():
    big_exp, big_obs = samples(70_000)
    big_obs.loc[::7, "S"] = np.nan
    result = model(big_exp, big_obs, weights="weight").fit()
    oracle = stacked_iv(big_exp, big_obs.dropna(), ["S", "X"], ["W"], ["Z"], ["X", "A"], "weight")
    assert_allclose(result.bse, oracle.std_errors.iloc[-1], rtol=1e-9)


def test_clusters_in_one_sample_leave_the_other_rows_independent():
    result = model(exp, obs).fit(cov_type="cluster", groups={"experimental": "site"})
    singles = obs.assign(site=1000 + np.arange(len(obs)))
    oracle = stacked_iv(exp, singles, ["S", "X"], ["W"], ["Z"], ["X", "A"], groups="site")
    assert_allclose(result.bse, oracle.std_errors.iloc[-1] * np.sqrt(40 / 39))
    assert result.df_resid == 39


def test_interacted_effect_means_and_lift_equal_a_numerical_sandwich():
    result = model(exp, obs, effect="A * X").fit()
    h, z = columns(obs, "S", "X", "W"), columns(obs, "S", "X", "Z")
    index = columns(exp, "S", "X", "W")

    def terms(a):
        return np.column_stack([columns(exp, "X"), columns(exp, "X") * np.reshape(a, (-1, 1))])

    def equations(p):
        beta, gamma, (control, treated, lift) = p[:4], p[4:8], p[8:]
        d = terms(exp["A"].to_numpy())
        means = [
            terms(0) @ gamma - control,
            terms(1) @ gamma - treated,
            np.full(len(d), treated / control - 1 - lift),
        ]
        in_exp = np.column_stack([d * (index @ beta - d @ gamma)[:, None], *means])
        return block_diag(z * (obs["Y"].to_numpy() - h @ beta)[:, None], in_exp)

    beta = np.linalg.solve(z.T @ h, z.T @ obs["Y"])
    gamma = np.linalg.lstsq(terms(exp["A"].to_numpy()), index @ beta, rcond=None)[0]
    control, treated = (np.mean(terms(a) @ gamma) for a in (0, 1))
    covariance = m_estimator_covariance(
        equations, np.r_[beta, gamma, control, treated, treated / control - 1]
    )
    assert_allclose(result.arm_means.params, [control, treated])
    assert_allclose(result.arm_means.cov_params(), covariance[8:10, 8:10], rtol=1e-6)
    assert_allclose(result.bse**2, [-1, 1] @ covariance[8:10, 8:10] @ [-1, 1], rtol=1e-6)
    assert_allclose(
        [*result.lift.params, *result.lift.bse**2],
        [treated / control - 1, covariance[10, 10]],
        rtol=1e-5,
    )


def test_lift_needs_a_positive_control_mean():
    with pytest.raises(ps.ProxsurrError, match="positive"):
        _ = model(exp, obs.assign(Y=obs["Y"] - 50)).fit().lift


def test_several_arms_and_their_tests():
    result = model(exp, obs, treatment="arm", control="none", effect="arm + X").fit()
    dummies = exp.assign(high=exp["arm"] == "high", low=exp["arm"] == "low")
    oracle = stacked_iv(dummies, obs, ["S", "X"], ["W"], ["Z"], ["X", "high", "low"])
    values, covariance = oracle.params.to_numpy()[-2:], oracle.cov.to_numpy()[-2:, -2:]
    assert list(result.params.index) == result.model.exog_names == ["arm[T.high]", "arm[T.low]"]
    assert_allclose(result.cov_params(), covariance)
    test = result.t_test("arm[T.high] - arm[T.low] = 0.1")
    statistic = ([1, -1] @ values - 0.1) / np.sqrt([1, -1] @ covariance @ [1, -1])
    assert_allclose(
        [test.tvalue.item(), test.pvalue], [statistic, 2 * stats.norm.sf(abs(statistic))]
    )
    joint = result.wald_test("arm[T.high] = 1, arm[T.low] = 1")
    assert_allclose(
        joint.pvalue, stats.chi2.sf((values - 1) @ np.linalg.solve(covariance, values - 1), 2)
    )
    assert "Test for Constraints" in str(test)
    with pytest.raises(ps.ProxsurrError, match=r"arm\[T.high\]"):
        result.t_test("high = 0")


def test_clustered_wald_test_is_an_f_test():
    result = model(exp, obs).fit(**CLUSTERED)
    assert_allclose(result.wald_test("A = 1").pvalue, result.t_test("A = 1").pvalue)
    assert result.wald_test("A = 1").df_denom == 39


def test_subgroups_equal_a_fully_interacted_stack():
    effects = model(exp, obs).fit(**CLUSTERED).subgroup_effects("region")
    wide = exp.copy()
    for region in ("east", "north", "south"):
        inside = 1.0 * (exp["region"] == region)
        wide[region], wide[f"X {region}"], wide[f"A {region}"] = (
            inside,
            inside * exp["X"],
            inside * exp["A"],
        )
    terms = ["north", "south", *(f"{v} {r}" for v in "XA" for r in ("east", "north", "south"))]
    oracle = stacked_iv(wide, obs, ["S", "X"], ["W"], ["Z"], terms, groups="site")
    clusters = exp.groupby("region")["site"].nunique().to_numpy()
    assert list(effects.params.index) == ["A:region[east]", "A:region[north]", "A:region[south]"]
    assert_allclose(effects.params, oracle.params[-3:])
    assert_allclose(
        effects.cov_params(),
        oracle.cov.iloc[-3:, -3:] * np.outer(*[np.sqrt(clusters / (clusters - 1))] * 2),
    )


@pytest.mark.parametrize("clustered", [False, True])
def test_two_step_gmm_and_hansen_j_equal_linearmodels(clustered):
    built = model(exp, obs, instruments="Z + Z2 + Z3", weights="weight")
    result = built.fit(method="gmm", **CLUSTERED if clustered else {})
    kind = {"clusters": obs["site"]} if clustered else {}
    name = "clustered" if clustered else "robust"
    oracle = IVGMM(
        obs["Y"],
        columns(obs, "S", "X"),
        obs["W"],
        obs[["Z", "Z2", "Z3"]],
        weights=obs["weight"],
        weight_type=name,
        **kind,
    ).fit(cov_type=name, **kind)
    assert_allclose(result.bridge.params, oracle.params)
    assert_allclose(result.bridge.bse, oracle.std_errors * (np.sqrt(40 / 39) if clustered else 1))
    assert_allclose(
        [result.j_stat.statistic, result.j_stat.pvalue], [oracle.j_stat.stat, oracle.j_stat.pval]
    )
    assert "Hansen's J" in str(result.summary())
    assert "Does not apply" in str(model(exp, obs).fit().j_stat)


def test_first_stage_equals_statsmodels():
    table = (
        model(exp, obs, "Y ~ S + X | W + W2", instruments="Z + Z2 + Z3", weights="weight")
        .fit()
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
    result = model(partial, obs, weights="weight").fit(**CLUSTERED if clustered else {})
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
    test = model(exp, obs).fit().confounding_test()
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
    result = model(exp, obs, weights="weight").fit()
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


@pytest.mark.parametrize("sizes", [(1000, 1000), (3000, 300)])
def test_proximal_index_covers_where_the_standard_one_is_biased(sizes):
    errors = []
    for seed in range(300):
        data = ps.datasets.simulate_gaussian(*sizes, seed=seed)
        fits = [
            model(data.experimental, data.observational, f).fit()
            for f in ("Y ~ S + X | W", "Y ~ S + X")
        ]
        errors.append([(fit.params["A"] - data.true_effect) / fit.bse["A"] for fit in fits])
    proximal, standard = np.transpose(errors)
    # Both bounds are three Monte Carlo standard errors wide.
    assert abs(np.mean(np.abs(proximal) < 1.96) - 0.95) < 0.038
    assert abs(proximal.mean()) < 0.18
    assert standard.mean() > 3


def test_results_are_read_only():
    result = model(exp, obs).fit()
    before = result.summary().as_text()
    for table in (result.params, result.cov_params(), result.first_stage, result.bridge.params):
        table.iloc[0] = 0
    with pytest.raises(AttributeError):
        result.params = 1
    assert result.summary().as_text() == before


@pytest.mark.parametrize("formula", ["Y ~ S + X", "Y ~ S + X | W"])
def test_constant_surrogates_are_refused(formula):
    with pytest.raises(ps.ProxsurrError, match="no surrogate: 'S' is constant"):
        model(exp.assign(S=1.0), obs.assign(S=1.0), formula).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC3"}, "Choose from 'HC0', 'cluster'"),
        ({"groups": "site"}, "need both"),
        ({"cov_type": "cluster"}, "need both"),
        ({"method": "liml"}, "Choose from"),
        ({"cov_type": "cluster", "groups": {"experiment": "site"}}, "'experimental'"),
        ({"cov_type": "cluster", "groups": {"experimental": "A"}}, "1 cluster"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        model(exp, obs).fit(**options)


def test_the_effect_is_a_contrast_whatever_the_formula():
    expected = model(exp, obs).fit().summary_frame()
    assert_allclose(model(exp, obs, effect="0 + A + X").fit().summary_frame(), expected)
    with pytest.raises(ps.ProxsurrError, match="term of its own"):
        model(exp, obs, effect="X + A:X")


def test_a_small_subgroup_leaves_the_others_their_degrees_of_freedom():
    options = {"cov_type": "cluster", "groups": {"experimental": "site"}}
    effects = model(exp.assign(few=exp.site < 3), obs).fit(**options).subgroup_effects("few")
    for name, rows in (("A:few[0]", exp.site >= 3), ("A:few[1]", exp.site < 3)):
        alone = model(exp[rows], obs).fit(**options)
        assert_allclose(effects.summary_frame().loc[name], alone.summary_frame().loc["A"])
        assert_allclose(effects.t_test(name).pvalue, alone.pvalues["A"])


def test_the_summary_says_when_robust_errors_are_too_small():
    def notes(result):
        return " ".join(str(result.summary()).split())

    assert "too small" not in notes(model(exp, obs).fit())
    assert "cluster on them" in notes(
        model(exp.assign(block=exp.index // 4), obs, effect="A + C(block)").fit()
    )
    frames = exp.assign(top=exp.A * (exp.X > 0)), obs.assign(top=obs.index < 2)
    assert "leans on top" in notes(model(*frames, "Y ~ S + top + X | W").fit())


def test_an_exact_fit_is_not_tested():
    frames = [frame.assign(Y=2 * frame.S + frame.X) for frame in (exp, obs)]
    result = model(*frames, instruments="Z + Z2").fit()
    assert np.isnan(result.j_stat.pvalue)
    assert result.iv_diagnostic().table["pvalue"].isna().all()
    assert_allclose(result.params, smf.ols("Y ~ A + X", frames[0]).fit().params["A"])


def test_contradictory_restrictions_are_refused():
    with pytest.raises(ps.ProxsurrError, match="contradict"):
        model(exp, obs).fit().wald_test("A = 0, A = 1")


def test_subgroups_by_one_of_several_surrogates_are_refused():
    frames = [frame.assign(employed=frame.S > 0) for frame in (exp, obs)]
    result = model(*frames, "Y ~ S + employed + X + region | W").fit()
    with pytest.raises(ps.ProxsurrError, match="'employed' differs between the arms"):
        result.subgroup_effects("employed")
    assert len(result.subgroup_effects("region").params) == 3


def test_fits_on_threads_leave_the_blas_threads_as_they_were():
    expected = model(exp, obs).fit().params
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: model(exp, obs).fit().params, range(16)))
    assert_allclose(found, [expected] * 16)
    assert threadpool_info() == before
