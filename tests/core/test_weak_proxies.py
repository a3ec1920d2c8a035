"""The weak-proxy set, against a direct minimisation of its statistic."""

import numpy as np
import pytest
from models import model, samples
from numpy.testing import assert_allclose
from oracles import anderson_rubin
from scipy import optimize, stats

import proxsurr as ps

DESIGNS = [(["W"], ["Z"]), (["W"], ["Z", "Z2", "Z3"]), (["W", "W2"], ["Z", "Z2", "Z3"])]


def fit(exp, obs, proxies=("W",), instruments=("Z",), **options):
    formula = "Y ~ S + X | " + " + ".join(proxies)
    return model(exp, obs, formula, instruments=" + ".join(instruments)).fit(**options)


@pytest.mark.parametrize("strength", [0, 0.15, 1])
@pytest.mark.parametrize(("proxies", "instruments"), DESIGNS)
def test_pvalues_equal_a_direct_minimisation(proxies, instruments, strength):
    exp, obs = samples(200, proxy_strength=strength)
    found = fit(exp, obs, proxies, instruments).weak_robust_set()
    starts = np.random.default_rng(0).uniform(-1.5, 1.5, (4, len(proxies)))
    for effect in (0.0, 2.0):

        def statistic(angles, effect=effect):
            return anderson_rubin(exp, obs, proxies, instruments, np.tan(angles), effect)

        smallest = min(optimize.minimize(statistic, start).fun for start in starts)
        expected = stats.chi2.sf(smallest, len(instruments) - len(proxies) + 1)
        assert found.pvalue_at(effect) == pytest.approx(expected, rel=1e-4)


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
        shapes[len(found.intervals), found.is_bounded] = (
            found,
            " ".join(str(result.summary()).split()),
        )
    assert set(shapes) >= {(1, True), (1, False), (2, False)}
    assert str(shapes[1, False][0]) == "(-inf, inf)"
    for (_, bounded), (found, summary) in shapes.items():
        assert ("cannot bound the effect" in summary) != bounded
        assert str(found) in summary


def test_contradictory_instruments_give_the_empty_set():
    exp, obs = samples()
    result = fit(exp, obs.assign(Y=obs["Y"] + obs["Z3"]), instruments=["Z", "Z3"])
    found = result.weak_robust_set()
    assert (found.intervals, found.is_empty, found.length, 1 in found) == ([], True, 0, False)
    assert "No effect fits the data" in str(result.summary())


@pytest.mark.parametrize(("proxies", "instruments"), DESIGNS)
def test_units_do_not_matter(proxies, instruments):
    exp, obs = samples(proxy_strength=0.2)
    scaled = [frame.assign(Y=frame["Y"] * 1e7, W=frame["W"] * 1e-6 + 1) for frame in (exp, obs)]
    sets = [fit(*frames, proxies, instruments).weak_robust_set() for frames in ((exp, obs), scaled)]
    assert_allclose(np.array(sets[1].intervals) / 1e7, sets[0].intervals, rtol=1e-6)


def test_integer_weights_equal_repeated_rows_in_clusters():
    exp, obs = (frame.assign(weight=1 + frame.index % 3) for frame in samples(proxy_strength=0.3))
    repeated = [frame.loc[frame.index.repeat(frame["weight"])] for frame in (exp, obs)]
    options = {"cov_type": "cluster", "groups": "site"}
    fits = model(exp, obs, weights="weight").fit(**options), model(*repeated).fit(**options)
    assert_allclose(*(result.weak_robust_set().intervals for result in fits))


def test_a_strong_proxy_gives_the_wald_interval_for_each_arm():
    result = model(*samples(5000), treatment="arm", control="none", effect="arm + X").fit()
    for arm in ("high", "low"):
        (interval,) = result.weak_robust_set(arm=arm).intervals
        assert_allclose(interval, result.conf_int().loc[f"arm[T.{arm}]"], atol=0.005)
    with pytest.raises(ps.ProxsurrError, match="arm="):
        result.weak_robust_set()


def test_covers_with_no_information_at_all():
    pvalues = [
        fit(*samples(300, seed, proxy_strength=0))._robust_tests[0].pvalues(np.ones(1))
        for seed in range(300)
    ]
    assert np.mean(np.array(pvalues) > 0.05) > 0.95 - 0.038  # Three Monte Carlo standard errors.


def test_too_few_clusters_are_explained_in_the_summary():
    exp, obs = (frame.assign(site=frame.index % 3) for frame in samples())
    result = fit(exp, obs, instruments=["Z", "Z2", "Z3"], cov_type="cluster", groups="site")
    assert "needs more than 4 clusters" in str(result.summary())


def test_a_rare_instrument_level_cannot_fake_strength():
    exp, obs = samples(proxy_strength=0)
    result = fit(exp, obs.assign(Z2=obs.index == 0), instruments=["Z", "Z2"])
    assert result.first_stage["f_stat"].isna().all()
    assert "no valid F" in str(result.summary())
    with pytest.raises(ps.ProxsurrError, match="merge the level"):
        result.weak_robust_set()


def test_an_instrument_that_lives_in_one_cluster_gets_no_f_and_no_set():
    exp, obs = samples()
    obs["Z"] = 1.0 * (obs.site == 20)
    clustered = fit(exp, obs, cov_type="cluster", groups="site")
    own = (
        obs.Z
        - np.c_[np.ones(len(obs)), obs.S, obs.X]
        @ np.linalg.lstsq(np.c_[np.ones(len(obs)), obs.S, obs.X], obs.Z, rcond=None)[0]
    )
    share = (own**2).groupby(obs.site).sum().max() / (own**2).sum()
    with pytest.raises(ps.ProxsurrError, match=f"One observational cluster holds {share:.0%}"):
        clustered.weak_robust_set()
    assert clustered.first_stage["f_stat"].isna().all()
    assert "unreliable" in str(ps.compare(clustered))
    assert fit(exp, obs).first_stage["f_stat"].notna().all()
