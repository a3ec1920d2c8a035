"""The joint GMM estimator, against linearmodels, statsmodels and known truths."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from linearmodels.iv import IVGMM
from models import model, samples, wald
from numpy.testing import assert_allclose, assert_array_equal
from oracles import columns, m_estimator_covariance, stacked_iv
from scipy import stats
from scipy.linalg import block_diag
from threadpoolctl import threadpool_info, threadpool_limits

import proxsurr as ps

exp, obs = samples()


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize(
    ("proxies", "instruments"),
    [([], []), (["W"], ["Z"]), (["W"], ["Z", "Z2"]), (["W", "W2"], ["Z", "Z2", "Z3"])],
)
def test_equals_iv2sls_on_the_stack(proxies, instruments, weights, groups):
    formula = "Y ~ S + X" + " | " * bool(proxies) + " + ".join(proxies)
    built = model(
        exp,
        obs,
        formula,
        instruments=" + ".join(instruments) or None,
        weights=weights,
        estimand="regression",
    )
    result = built.fit(**wald(groups))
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
    result = model(big_exp, big_obs, weights="weight").fit(**wald())
    oracle = stacked_iv(big_exp, big_obs.dropna(), ["S", "X"], ["W"], ["Z"], ["X", "A"], "weight")
    assert_allclose(result.bse, oracle.std_errors.iloc[-1], rtol=1e-9)


def test_clusters_in_one_sample_leave_the_other_rows_independent():
    result = model(exp, obs).fit(**wald({"experimental": "site"}))
    singles = obs.assign(site=1000 + np.arange(len(obs)))
    oracle = stacked_iv(exp, singles, ["S", "X"], ["W"], ["Z"], ["X", "A"], groups="site")
    assert_allclose(result.bse, oracle.std_errors.iloc[-1] * np.sqrt(40 / 39))
    assert result.df_resid == 39


def test_interacted_effect_means_and_lift_equal_a_numerical_sandwich():
    result = model(exp, obs, effect="A * X").fit(**wald())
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


def test_several_arms_and_their_tests():
    design = {"treatment": "arm", "control": "none", "effect": "arm + X", "estimand": "regression"}
    result = model(exp, obs, **design).fit(**wald())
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


@pytest.mark.parametrize("clustered", [False, True])
def test_two_step_gmm_and_hansen_j_equal_linearmodels(clustered):
    built = model(exp, obs, instruments="Z + Z2 + Z3", weights="weight")
    result = built.fit(method="gmm", **wald("site" if clustered else None))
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


@pytest.mark.parametrize("formula", ["Y ~ S + X", "Y ~ S + X | W"])
def test_constant_surrogates_are_refused(formula):
    with pytest.raises(ps.ProxsurrError, match="no surrogate: 'S' is constant"):
        model(exp.assign(S=1.0), obs.assign(S=1.0), formula).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC3"}, "Choose from 'robust', 'cluster', 'HC0', 'HC1', 'CR1'"),
        ({"cov_type": "HC0", "groups": "site"}, "CR1"),
        ({"cov_type": "HC1", "groups": "site"}, "CR1"),
        ({"cov_type": "cluster"}, "groups"),
        ({"cov_type": "CR1"}, "groups"),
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


def test_dummies_for_small_blocks_do_not_shrink_the_error():
    blocked = model(exp.assign(block=exp.index // 4), obs, effect="A + X + C(block)")
    # The dummies explain nothing, and take a quarter of the experiment's degrees of freedom.
    assert blocked.fit().bse["A"] > model(exp, obs).fit().bse["A"]
    assert blocked.fit().bse["A"] > 1.1 * blocked.fit(**wald()).bse["A"]


def test_no_finite_interval_leans_on_two_rows():
    frames = exp.assign(top=exp.A * (exp.X > 0)), obs.assign(top=obs.index < 2)
    result = model(*frames, "Y ~ S + top + X | W", estimand="regression").fit()
    assert result.conf_int().loc["A"].tolist() == [-np.inf, np.inf]
    assert "a row or two" in " ".join(str(result.summary()).split())


def test_fits_on_threads_leave_the_blas_threads_as_they_were():
    expected = model(exp, obs).fit().params
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: model(exp, obs).fit().params, range(16)))
    assert_allclose(found, [expected] * 16)
    assert threadpool_info() == before


def test_a_large_fit_has_the_same_digits_on_any_threads_and_leaves_none_running():
    frames = samples(250_000)
    before, found = set(threading.enumerate()), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(model(*frames).fit().summary_frame())
    assert_array_equal(*found)
    assert set(threading.enumerate()) <= before
