"""The weak-proxy set, against a direct minimisation of its statistic."""

import numpy as np
import pytest
from models import model, samples
from numpy.testing import assert_allclose
from oracles import anderson_rubin
from scipy import optimize, stats

import proxsurr as ps

DESIGNS = [(["W"], ["Z"]), (["W"], ["Z", "Z2", "Z3"]), (["W", "W2"], ["Z", "Z2", "Z3"])]


def fit(exp, obs, proxies=("W",), instruments=("Z",), estimand="ate", **options):
    formula = "Y ~ S + X | " + " + ".join(proxies)
    design = {"instruments": " + ".join(instruments), "estimand": estimand}
    return model(exp, obs, formula, **design).fit(**options)


def words(result):
    return " ".join(str(result.summary()).split())


@pytest.mark.parametrize("strength", [0, 0.15, 1])
@pytest.mark.parametrize(("proxies", "instruments"), DESIGNS)
def test_pvalues_follow_a_direct_minimisation(proxies, instruments, strength):
    exp, obs = samples(200, proxy_strength=strength)
    found = fit(exp, obs, proxies, instruments, "regression", cov_type="HC0").weak_robust_set()
    starts = np.random.default_rng(0).uniform(-1.5, 1.5, (4, len(proxies)))

    def least(effect):
        def statistic(angles):
            return anderson_rubin(exp, obs, proxies, instruments, np.tan(angles), effect)

        return min(optimize.minimize(statistic, start).fun for start in starts)

    spare = len(instruments) - len(proxies)
    hansen = least(None) if spare else 0
    for effect in (0.0, 2.0):
        # Given the rank statistic, the law lies between these two. They meet with no spare one.
        low, high = stats.chi2.sf(least(effect) - hansen, [1, 1 + spare])
        assert low * (1 - 1e-4) <= found.pvalue_at(effect) <= high * (1 + 1e-4)
        if strength == 1:
            assert found.pvalue_at(effect) < low + 0.1 * (high - low) + 1e-4 * low


@pytest.mark.parametrize(("proxies", "instruments"), DESIGNS)
def test_the_set_is_where_the_pvalue_exceeds_alpha(proxies, instruments):
    effects = 1 + np.tan(np.linspace(-1.57, 1.57, 151))
    for seed in range(12):
        exp, obs = samples(300, seed, proxy_strength=[0, 0.05, 0.1, 1][seed % 4])
        options = {"cov_type": "cluster", "groups": "site"} if seed % 3 == 0 else {}
        found = fit(exp, obs, proxies, instruments, **options).weak_robust_set(0.1)
        assert [effect in found for effect in effects] == list(found.pvalue_at(effects) >= 0.1)
        ends = np.ravel(found.intervals)
        assert_allclose(found.pvalue_at(ends[np.isfinite(ends)]), 0.1, rtol=1e-6)


def test_every_shape_occurs_and_is_explained():
    shapes = {}
    for seed in range(40):
        result = fit(*samples(300, seed, proxy_strength=0.08))
        found = result.weak_robust_set()
        shapes[len(found.intervals), found.is_bounded] = found, result
    assert set(shapes) >= {(1, True), (1, False), (2, False)}
    assert str(shapes[1, False][0]) == "(-inf, inf)"
    for (_, bounded), (found, result) in shapes.items():
        assert ("cannot bound" in words(result)) != bounded
        assert str(found) in words(result)


def test_contradictory_instruments_fail_hansens_test_and_leave_a_set():
    exp, obs = samples()
    result = fit(exp, obs.assign(Y=obs["Y"] + obs["Z3"]), instruments=["Z", "Z3"])
    found = result.weak_robust_set()
    assert not found.is_empty and found.length > 0
    assert result.j_stat.pvalue < 1e-6 and "Hansen's J" in words(result)


@pytest.mark.parametrize(("proxies", "instruments"), DESIGNS)
def test_units_do_not_matter(proxies, instruments):
    exp, obs = samples(proxy_strength=0.2)
    scaled = [frame.assign(Y=frame["Y"] * 1e7, W=frame["W"] * 1e-6 + 1) for frame in (exp, obs)]
    sets = [fit(*frames, proxies, instruments).weak_robust_set() for frames in ((exp, obs), scaled)]
    assert_allclose(np.array(sets[1].intervals) / 1e7, sets[0].intervals, rtol=1e-6)


def test_integer_weights_equal_repeated_rows_in_clusters():
    exp, obs = (frame.assign(weight=1 + frame.index % 3) for frame in samples(proxy_strength=0.3))
    repeated = [frame.loc[frame.index.repeat(frame["weight"])] for frame in (exp, obs)]
    # The default's working model takes repeated rows for independent ones.
    options = {"cov_type": "CR1", "groups": "site"}
    fits = model(exp, obs, weights="weight").fit(**options), model(*repeated).fit(**options)
    assert_allclose(*(result.weak_robust_set().intervals for result in fits))


def test_a_strong_proxy_gives_the_wald_interval_for_each_arm():
    result = model(*samples(5000), treatment="arm", control="none", effect="arm + X").fit()
    plain = result.model.fit(weak_robust=False)
    for arm in ("high", "low"):
        (interval,) = result.weak_robust_set(arm=arm).intervals
        assert_allclose(interval, plain.conf_int().loc[f"arm[T.{arm}]"], atol=0.005)
        assert_allclose(interval, result.conf_int().loc[f"arm[T.{arm}]"])
    with pytest.raises(ps.ProxsurrError, match="arm="):
        result.weak_robust_set()


def test_covers_with_no_information_at_all():
    pvalues = [
        fit(*samples(300, seed, proxy_strength=0)).t_test("A = 1").pvalue for seed in range(300)
    ]
    assert np.mean(np.array(pvalues) > 0.05) > 0.95 - 0.038  # Three Monte Carlo standard errors.


def test_too_few_clusters_give_no_finite_interval():
    exp, obs = (frame.assign(site=frame.index % 3) for frame in samples())
    result = fit(exp, obs, instruments=["Z", "Z2", "Z3"], cov_type="cluster", groups="site")
    assert str(result.confidence_set()) == "(-inf, inf)" and result.pvalues["A"] > 0.05
    assert "too few clusters" in words(result)


def test_a_rare_instrument_level_cannot_fake_strength():
    exp, obs = samples(proxy_strength=0)
    result = fit(exp, obs.assign(Z2=obs.index == 0), instruments=["Z", "Z2"])
    assert result.first_stage["f_stat"].isna().all()
    assert "no valid F" in str(result.summary())
    assert not result.weak_robust_set().is_bounded


def test_an_instrument_that_lives_in_one_cluster_gets_no_f_and_no_bounds():
    exp, obs = samples()
    obs["Z"] = 1.0 * (obs.site == 20)
    clustered = fit(exp, obs, cov_type="cluster", groups="site")
    assert clustered.first_stage["f_stat"].isna().all()
    assert str(clustered.weak_robust_set()) == "(-inf, inf)"
    assert "(-inf, inf)" in str(ps.compare(clustered))
    assert "unreliable" in str(ps.compare(fit(exp, obs, groups="site", weak_robust=False)))
    assert fit(exp, obs).first_stage["f_stat"].notna().all()


def test_the_confounding_test_is_no_surer_than_the_proxy_s_own_coefficient():
    for seed in range(12):
        exp, obs = samples(300, seed, proxy_strength=0.2)
        obs["Y"] = obs.S + np.random.default_rng(seed).standard_normal(len(obs))
        result = model(exp, obs).fit()
        assert result.confounding_test().pvalue >= result.bridge.pvalues["W"] - 1e-6


def test_the_order_of_the_instruments_changes_no_set():
    exp, obs = samples(150, 0)
    rng = np.random.default_rng(1)
    obs = obs.assign(
        Z2=np.exp(obs.Z + rng.standard_normal(len(obs))), Z3=obs.Z + rng.poisson(1, len(obs))
    )
    orders = "Z + Z2 + Z3", "Z3 + Z2 + Z", "Z2 + Z + Z3"
    first, *others = (model(exp, obs, instruments=own).fit().conf_int() for own in orders)
    np.testing.assert_allclose(others, [first] * 2, rtol=1e-6)
