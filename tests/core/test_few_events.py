"""A few events in the records, which the rows that carry an index's slope may lack."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import proxsurr as ps
from proxsurr.core import noise_models


def buyers_outside_the_tail(sign):
    """Every 30th record buys, 30 times its S, but none of the largest tenth does."""
    early = np.exp(0.8 * stats.norm.ppf((np.arange(1000) + 0.5) / 1000))
    buys = (np.arange(1000) % 30 == 15) & (np.arange(1000) < 900)
    amounts = np.resize([0.2, 2.4, 0.4, 1.0], buys.sum())
    later = np.zeros(1000)
    later[buys] = 30 * early[buys] * amounts
    return pd.DataFrame({"S": early, "Y": sign * later})


@pytest.mark.parametrize("sign", [1, -1])
def test_a_tail_without_buyers_gets_wilsons_allowance(sign, tmp_path, monkeypatch):
    monkeypatch.setattr(noise_models, "law_of_events", lambda *_: [])  # That one adds more here.
    frame = buyers_outside_the_tail(sign)
    ps.fit_index("Y ~ S", observational=frame).save(tmp_path / "index.json")
    index, plain = ps.load_index(tmp_path / "index.json"), smf.ols("Y ~ S", frame).fit()
    e, a = plain.resid.to_numpy(), (frame.S - frame.S.mean()) / frame.S.var(ddof=0) / 1000
    size = np.sqrt(np.mean(e**4) / np.mean(e**2)) * abs(e @ np.abs(e)) / (e @ e)
    buyers = 1000 * (1 - abs(e @ np.abs(e)) / (e @ e)) / 2
    flat = np.sqrt(plain.scale * buyers / 1000 / plain.fittedvalues.var(ddof=0))
    size *= (1 + 3 / buyers) / (1 + (buyers / np.clip(flat / 2, 1, 4) / 40) ** 2)
    move, pooled = size * np.sum(a**3) / np.sum(a**2), plain.bse.S**2
    variance = (move + np.sqrt(move**2 + pooled)) ** 2 - pooled / 5
    near, far = (np.abs(index.conf_int().loc["S"] - index.params.S).to_numpy())[::sign]
    assert_allclose(far, stats.t.ppf(0.975, index.dfs.S) * np.sqrt(variance), rtol=0.01)
    assert near < far / 2 and sign * index.params.S + far > 1


def test_thousands_of_buyers_need_no_such_allowance():
    rng = np.random.default_rng(0)
    early = rng.lognormal(0, 1.5, 200_000)
    later = (rng.random(200_000) < 0.02) * rng.lognormal(size=200_000)
    index = ps.fit_index("Y ~ S", observational=pd.DataFrame({"S": early, "Y": later}))
    assert index.conf_int().loc["S", 1] - index.params.S < 3.5 * index.bse.S


def test_a_cross_fit_gets_that_allowance_too():
    arm = np.arange(2000) % 2
    model = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S",
        treatment="A",
        experimental=pd.DataFrame({"A": arm, "S": 1 + arm + np.sin(np.arange(2000)) / 2}),
        observational=buyers_outside_the_tail(1),
    )
    found = model.fit_crossfit(repeats=1, progress=False)
    below, above = np.abs(found.conf_int().loc["A"] - found.params.A)
    assert above > 2 * below and found.conf_int().loc["A", 1] > 1


def buyers(seed, size=1500):
    """A twentieth of the users buy, in proportion to S. The slope is one."""
    rng = np.random.default_rng(seed)
    s = rng.lognormal(0, 1, size)
    y = s * (rng.random(size) < 0.05) * rng.lognormal(-0.125, 0.5, size) / 0.05
    return pd.DataFrame({"S": s, "Y": y, "user": np.arange(size)})


def upper_end(frame, formula="Y ~ S", **options):
    return ps.fit_index(formula, observational=frame, **options).conf_int().loc["S", 1]


@pytest.mark.parametrize("size", [1500, 6000])
def test_a_user_s_copies_say_no_more_of_few_buyers_than_one_row(size, tmp_path):
    frames = [buyers(seed, size) for seed in range(10)]
    copies = [own.loc[own.index.repeat(4)] for own in frames]
    alone = np.array([upper_end(own) for own in frames])
    together = np.array([upper_end(own, groups="user") for own in copies])
    assert 0.9 < np.median(together / alone) < 1.1 and (together > 0.8 * alone).all()
    ps.fit_index("Y ~ S", observational=copies[0], groups="user").save(tmp_path / "index.json")
    assert_allclose(ps.load_index(tmp_path / "index.json").conf_int().loc["S", 1], together[0])


@pytest.mark.parametrize("levels", [100, 500])
def test_idle_strata_do_not_hide_that_buyers_are_few(levels):
    frames = [buyers(seed).assign(region=np.arange(1500) % levels) for seed in range(30)]
    alone = np.array([upper_end(own) for own in frames])
    absorbed = np.array([upper_end(own, absorb="region") for own in frames])
    assert 0.9 < np.median(absorbed / alone) < 1.1
    assert_allclose(upper_end(frames[0], "Y ~ S + C(region)"), absorbed[0])


def noisy(frame, seed, sd):
    return frame.assign(Y=frame.Y + sd * np.random.default_rng([1, seed]).normal(size=len(frame)))


def test_buyers_in_levels_of_three_weighted_rows_are_covered():
    weights, region = np.random.default_rng(0).lognormal(0, 0.7, 1500), np.arange(1500) % 500
    frames = (buyers(seed).assign(region=region, w=weights) for seed in range(400))
    assert np.mean([upper_end(own, absorb="region", weights="w") > 1 for own in frames]) > 0.925


def test_buyers_in_pairs_that_differ_greatly_are_covered():
    pair, ends = np.arange(1500) // 2, []
    for seed in range(300):
        frame, own = buyers(seed), np.random.default_rng([2, seed]).lognormal(1.5, 1.3, 750)
        ends.append(upper_end(frame.assign(pair=pair, Y=frame.Y + own[pair]), absorb="pair"))
    assert np.mean(np.array(ends) > 1) > 0.925


def test_buyers_beside_a_larger_subscription_are_covered():
    fee = np.random.default_rng(999).lognormal(0, 1.3, 1500)
    frames = (buyers(seed).assign(fee=fee).eval("Y = Y + 3 * fee") for seed in range(300))
    assert np.mean([upper_end(own, "Y ~ S + fee") > 1 for own in frames]) > 0.94


@pytest.mark.parametrize("method", ["2sls", "fgls"])
def test_buyers_are_covered_under_noise_that_blurs_the_small_ones(method):
    ends = [upper_end(noisy(buyers(seed), seed, 12), method=method) for seed in range(300)]
    assert np.mean(np.array(ends) > 1) > 0.94


def test_lost_accounts_are_covered_under_such_noise():
    rng, ends = np.random.default_rng(0), []
    for _ in range(300):
        size = rng.lognormal(0, 1, 1200)
        later = size * (rng.random(1200) < 0.95) / 0.95 + rng.normal(0, 0.6, 1200)
        index = ps.fit_index("Y ~ S", observational=pd.DataFrame({"S": size, "Y": later}))
        ends.append(index.conf_int().loc["S", 0])
    assert np.mean(np.array(ends) < 1) > 0.94


def test_repeat_purchases_on_top_of_ordinary_revenue_are_covered():
    """They follow early spending, which is a minor term beside the sessions."""
    rng, ends = np.random.default_rng(0), []
    for _ in range(300):
        sessions = rng.poisson(rng.lognormal(1, 0.6, 5000))
        spent = (rng.random(5000) < 0.16) * rng.lognormal(2, 1.3, 5000)
        later = (20 + 3 * sessions) * rng.gamma(4, 0.25, 5000)
        later += spent * (rng.random(5000) < 0.03) / 0.03
        frame = pd.DataFrame({"sessions": sessions, "S": spent, "Y": later})
        ends.append(upper_end(frame, "Y ~ sessions + S"))
    assert np.mean(np.array(ends) > 1) > 0.925


def test_a_cross_fit_is_covered_under_such_noise():
    arm, ends = np.arange(400) % 2, []
    trial = pd.DataFrame({"A": arm, "S": 1 + arm + np.sin(np.arange(400)) / 2})
    for seed in range(150):
        frames = {"experimental": trial, "observational": noisy(buyers(seed), seed, 12)}
        model = ps.ProximalSurrogateIndex.from_formula("Y ~ S", treatment="A", **frames)
        ends.append(model.fit_crossfit(repeats=1, progress=False).conf_int().loc["A", 1])
    assert np.mean(np.array(ends) > 1) > 0.94


def test_purchases_that_stop_growing_are_not_carried_to_the_largest_rows():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(20):
        s, buys = rng.lognormal(0, 1, 3000), rng.random(3000) < 0.05
        y = 3 * s + 6 * np.minimum(s, 3) * (buys - 0.05) + rng.standard_normal(3000)
        index = ps.fit_index("Y ~ S", observational=pd.DataFrame({"S": s, "Y": y}))
        loadings = (s - s.mean()) / np.var(s) / 3000
        true = loadings**2 @ (1 + 36 * 0.05 * 0.95 * np.minimum(s, 3) ** 2)
        ratios.append(np.ptp(index.conf_int().loc["S"]) / (2 * 1.96 * np.sqrt(true)))
    assert np.median(ratios) < 2


def test_events_that_ignore_the_terms_get_no_more_for_a_second_term():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(100):
        frame = pd.DataFrame({"S": rng.lognormal(size=300), "N": rng.standard_normal(300)})
        frame["Y"] = frame.S + (rng.random(300) < 0.03) * rng.exponential(20, 300)
        fits = (ps.fit_index(own, observational=frame) for own in ("Y ~ S + N", "Y ~ S"))
        two, one = (np.ptp(fit.conf_int().loc["S"]) for fit in fits)
        ratios.append(two / one)
    assert np.median(ratios) < 1.1


def test_an_index_s_level_allows_for_one_more_huge_outcome(tmp_path):
    s, noise = np.tile([-1.0, 1.0], 500), stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    frame = pd.DataFrame({"S": s, "Y": s + noise + 25 * np.isin(np.arange(1000), [500, 501])})
    ps.fit_index("Y ~ S", observational=frame).save(tmp_path / "index.json")
    index, plain = ps.load_index(tmp_path / "index.json"), smf.ols("Y ~ S", frame).fit()
    e = plain.resid.to_numpy()
    move = 2 * np.sqrt(np.sum(e**4)) * (e @ np.abs(e)) / (e @ e) ** 2 - 0.05
    margin = stats.t.ppf(0.975, index.dfs.Intercept) * plain.bse.Intercept
    below, above = np.abs(index.conf_int().loc["Intercept"] - index.params.Intercept)
    assert_allclose(above, margin * (move + np.hypot(move, 1)), rtol=0.01)
    assert below < 0.85 * above


def test_a_term_far_from_zero_keeps_its_events():
    for seed in range(10):
        frame = buyers(seed, 600).assign(fee=np.arange(600) % 50).eval("Y = Y + 3 * fee")
        ends = (upper_end(frame.assign(S=frame.S + by), "Y ~ S + fee") for by in (0, 1e9))
        assert_allclose(*ends, rtol=1e-4)


def test_counts_and_partitions_give_the_same_allowances_as_rows():
    rng = np.random.default_rng(5)
    frame = buyers(5).assign(region=np.arange(1500) % 500, fee=rng.lognormal(0, 1.3, 1500))
    frame = frame.assign(Y=frame.Y + 3 * frame.fee, n=rng.integers(1, 3, 1500))
    rows, options = frame.loc[frame.index.repeat(frame.n)], {"absorb": "region"}
    expected = upper_end(rows, "Y ~ S + fee", **options)
    assert_allclose(upper_end(frame, "Y ~ S + fee", freq_weights="n", **options), expected)
    assert_allclose(upper_end(dd.from_pandas(rows, 3), "Y ~ S + fee", **options), expected)


def test_households_without_an_event_do_not_make_a_slope():
    """Thirty households lack a 10% event by chance one time in 24."""
    home = np.arange(600).repeat(3)
    frame = pd.DataFrame({"home": home, "S": 1 * (home < 30), "Y": 1 * (home >= 543)})
    assert upper_end(frame, groups="home") > 0


def rare_in_sites(rng):
    """An event of 1% ignores S. Of its latent variance, 30% is that of 30 uneven sites."""
    site = np.arange(30).repeat(1 + rng.lognormal(4, 1, 30).astype(int))
    latent = rng.normal(0, 0.3**0.5, 30)[site] + rng.normal(0, 0.7**0.5, len(site))
    events = latent < stats.norm.ppf(0.01)
    return pd.DataFrame({"site": site, "S": rng.standard_normal(len(site)), "Y": 1 * events})


def logit(frame):
    return ps.fit_index("Y ~ S", observational=frame, family="binomial", groups="site")


def control_mean(index):
    trial = pd.DataFrame({"A": np.arange(400) % 2, "S": np.sin(np.arange(400))})
    return index.estimate(trial, treatment="A").arm_means.conf_int().iloc[0].to_numpy()


def test_a_logit_s_rare_level_in_uneven_sites_is_covered():
    frames = (rare_in_sites(np.random.default_rng(seed)) for seed in range(500))
    ends = [control_mean(logit(own))[1] for own in frames if own.Y.sum() > 1]
    assert np.mean(np.array(ends) > 0.01) > 0.93


def test_a_saved_logit_of_the_opposite_event_has_the_mirrored_interval(tmp_path):
    frame = rare_in_sites(np.random.default_rng(0))
    logit(frame.assign(Y=1 - frame.Y)).save(tmp_path / "index.json")
    opposite = control_mean(ps.load_index(tmp_path / "index.json"))
    assert_allclose(1 - opposite[::-1], control_mean(logit(frame)), rtol=1e-5)
