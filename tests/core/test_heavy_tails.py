"""Where a few rows carry the variance, the default widens to what the data support."""

from functools import partial

import dask.dataframe as dd
import dense
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from models import exact_index, model
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression

import proxsurr as ps

RAISED, POINTER = "raised to what the tails support", 'method="fgls"'


def revenue(rng, rows=20_000):
    return (rng.random(rows) < 0.05) * np.exp(2 + 1.5 * rng.standard_normal(rows))


def holdout(controls, quieter):
    """Revenue, which the first rows have `quieter` times less of."""
    y = revenue(np.random.default_rng(0))
    y[:controls] /= quieter
    return pd.DataFrame({"A": 1 * (np.arange(len(y)) >= controls), "Y": y})


def records(seed):
    """Y is 1 + 3 S times skewed noise of mean one."""
    rng = np.random.default_rng(seed)
    s = revenue(rng)
    return pd.DataFrame({"S": s, "Y": (1 + 3 * s) * np.exp(rng.standard_normal(len(s)) - 0.5)})


def words(result):
    return " ".join(str(result.summary()).split())


def own_variance(frame, ddof):
    arms = frame.groupby("A").Y
    return np.sum(arms.var(ddof=ddof) / arms.size())


def test_a_small_arm_that_lacks_the_tail_gets_the_pooled_variance():
    frame = holdout(200, quieter=10)
    result, arms = dense.experiment_alone(frame, "A").fit(), frame.groupby("A").Y
    pooled = np.sum((frame.Y - arms.transform("mean")) ** 2) / (len(frame) - 2)
    assert 1 <= result.bse.A**2 / (pooled * np.sum(1 / arms.size())) <= 4.2
    assert 4 * own_variance(frame, 1) < result.bse.A**2
    assert RAISED in words(result)


def test_an_arm_without_events_gets_two_more_rows():
    rows = np.arange(5000)
    frame = pd.DataFrame({"A": 1 * (rows < 200), "Y": 1.0 * (rows % 100 == 0) * (rows >= 200)})
    result = dense.experiment_alone(frame, "A").fit()
    # Agresti and Coull's variance is near 2 / n^2 for no events among n rows.
    assert 0.7 < result.arm_means.bse["A[1]"] ** 2 / (2 / 200**2) < 1.1
    assert result.arm_means.conf_int().loc["A[1]", 1] > 0.01


def test_a_small_arm_with_a_longer_tail_than_the_rest_is_raised_from_its_own_variance():
    frame = holdout(200, quieter=0.01)
    result = dense.experiment_alone(frame, "A").fit()
    assert_allclose(result.bse**2, 2.5 * own_variance(frame, 1), rtol=0.02)
    assert RAISED in words(result)


def skewed_holdout(sign=1):
    a = 1 * (np.arange(3000) >= 100)
    y = sign * np.random.default_rng(0).lognormal(0, 1.5, 3000) * (1 - 0.8 * a)
    return pd.DataFrame({"A": a, "Y": y})


@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_is_longer_where_a_skewed_arm_may_have_fallen_short(sign):
    frame = skewed_holdout(sign)
    result, counts = dense.experiment_alone(frame, "A").fit(), np.bincount(frame.A)
    e = sign * (frame.Y - frame.groupby("A").Y.transform("mean"))
    kurtosis = np.mean(e**4) / np.mean(e**2) ** 2
    asymmetry = np.sum(e[e > 0] ** 2) / np.sum(e[e < 0] ** 2) - 1
    rows = np.sum(1 / counts) ** 2 / np.sum(1 / counts**2 / (counts - 1))
    skew = min(asymmetry - 3 / np.sqrt(3000), kurtosis - 1.2 * asymmetry)
    noisier = own_variance(frame, 1) / (e @ e / 2998 * np.sum(1 / counts))
    lacking = min(5 * (skew / rows - 1 / 100), 1) * rows / (rows + 6)
    lacking *= min(2 * rows * noisier / 3000, 1) ** 0.25
    longer = np.sqrt(own_variance(frame, 1) * (1 + 18 * lacking))
    margins = np.abs(result.conf_int().loc["A"] - result.params.A)[::sign]
    assert longer > 1.1 * result.bse.A
    loadings = np.where(frame.A, 1 / counts[1], -1 / counts[0])
    one_sided = -np.sum(loadings**3) / np.sqrt(np.sum(loadings**2) * np.sum(loadings**4))
    shorter = np.sqrt(1.5 * own_variance(frame, 1) * one_sided + result.bse.A**2 * (1 - one_sided))
    far, near = margins / stats.t.ppf(0.975, result.dfs.A)
    assert_allclose(far, longer, rtol=1e-3)
    assert_allclose(near, shorter, rtol=5e-3)
    assert "estimate's error may be skewed" in words(result)


def test_tests_agree_with_a_stretched_interval():
    result = dense.experiment_alone(skewed_holdout(), "A").fit()
    for found in (result, result.arm_means, result.lift):
        name = found.params.index[0]
        for end in found.conf_int().loc[name]:
            assert_allclose(found.confidence_set(name).pvalue_at(end), 0.05, rtol=1e-5)
    low, high = result.conf_int().loc["A"]
    assert_allclose(result.t_test("-2 * A = 0").conf_int()[0], [-2 * high, -2 * low])
    assert_allclose(result.wald_test(f"A = {low}").pvalue, 0.05, rtol=1e-5)


def test_skew_that_cancels_between_equal_arms_stretches_only_their_means():
    y = np.random.default_rng(0).lognormal(0, 1.5, 100)
    frame = pd.DataFrame({"A": np.arange(200) // 100, "Y": np.tile(y, 2)})
    result = dense.experiment_alone(frame, "A").fit()
    assert_allclose(result.conf_int().loc["A"].sum(), 0, atol=1e-6)
    below, above = np.abs(result.arm_means.conf_int().iloc[0] - y.mean())
    assert above > 1.2 * below


def test_a_quiet_holdout_keeps_a_finite_lift():
    """Its floor says that its mean may be far higher, not that it may be zero."""
    frame = holdout(2000, quieter=4)
    result, own = dense.experiment_alone(frame, "A").fit(), frame.Y[:2000]
    low, high = result.arm_means.conf_int().iloc[0]
    assert own.mean() - 2 * result.arm_means.bse.iloc[0] < 0
    assert_allclose(own.mean() - low, 2 * np.sqrt(1.5) * own.sem(), rtol=0.05)
    assert high > 2 * own.mean() and np.isfinite(result.lift.conf_int()).all(axis=None)


def share_covered(arms, truth):
    """Fit each draw of a control and a treated arm, (draws, rows) each, on an exact index."""
    s, sizes = np.hstack(arms), [arm.shape[1] for arm in arms]
    frame = pd.DataFrame({"A": np.tile(np.repeat([0, 1], sizes), len(s)), "S": s.ravel()})
    frame["draw"] = frame.index // sum(sizes)
    found = exact_index().estimate(frame, treatment="A", by="draw").conf_int()
    return np.mean((found[0] < truth) & (truth < found[1]))


def test_a_sparse_holdout_is_covered_when_the_treatment_cuts_revenue():
    rng = np.random.default_rng(0)
    arms = revenue(rng, (1500, 200)), 0.3 * revenue(rng, (1500, 1800))
    assert share_covered(arms, -0.7 * 0.05 * np.exp(2 + 1.5**2 / 2)) > 0.935


@pytest.mark.parametrize(("controls", "treated", "spenders"), [(300, 300, 6), (200, 1000, 10)])
def test_big_spenders_who_are_all_treated_are_covered(controls, treated, spenders):
    rng, shape = np.random.default_rng(0), (1500, treated)
    premium = (rng.random(shape) < spenders / treated) * 50 * rng.lognormal(-0.5, 1, shape)
    arms = rng.lognormal(0, 0.5, (1500, controls)), rng.lognormal(0, 0.5, shape) + premium
    assert share_covered(arms, 50 * spenders / treated) > 0.935


@pytest.mark.parametrize(("controls", "treated"), [(1800, 200), (200, 200)])
def test_purchases_that_the_treatment_triples_are_covered_under_noise(controls, treated):
    rng = np.random.default_rng(0)
    arms = [
        factor * (rng.random(shape) < 0.03) * rng.lognormal(-0.5, 1, shape) / 0.03
        + rng.normal(0, 4, shape)
        for factor, shape in [(1, (1500, controls)), (3, (1500, treated))]
    ]
    assert share_covered(arms, 2) > 0.935


def test_a_small_arm_whose_purchases_are_six_times_as_large_is_covered():
    rng = np.random.default_rng(0)
    arms = revenue(rng, (2000, 1800)), 6 * revenue(rng, (2000, 200))
    assert share_covered(arms, 5 * 0.05 * np.exp(2 + 1.5**2 / 2)) > 0.935


def test_uneven_weights_do_not_pass_for_fewer_purchases():
    rng, shape = np.random.default_rng(0), (300, 4000)
    s = (rng.random(shape) < 0.02) * rng.lognormal(3.4, 1, shape) + rng.normal(0, 5, shape)
    frame = pd.DataFrame({"S": s.ravel(), "w": np.where(rng.random(s.size) < 0.1, 10, 1)})
    frame = frame.assign(A=frame.index % 2, draw=frame.index // 4000)
    found = exact_index().estimate(frame, treatment="A", by="draw", weights="w")
    ideal = 2 * np.quantile(np.abs(found.params), 0.95)
    assert np.median(np.diff(found.conf_int())) < 1.5 * ideal


def test_purchases_that_noise_hides_get_the_allowance_for_their_kurtosis():
    noise = stats.norm.ppf((np.arange(500) + 0.5) / 500)
    y = np.tile(noise, 2) + np.isin(np.arange(1000), [250, 750]) * 25
    frame = pd.DataFrame({"A": np.arange(1000) // 500, "Y": y})
    result, e = dense.experiment_alone(frame, "A").fit(), y - y.mean()
    per_row, variance = np.mean(e**4) / np.mean(e**2) ** 2 / 998, own_variance(frame, 1)
    variance *= 1 + 16 * (per_row - 0.07) * 998 / 1004
    margins = np.abs(result.conf_int().loc["A"] - result.params.A)
    assert_allclose(margins, stats.t.ppf(0.975, result.dfs.A) * np.sqrt(variance), rtol=1e-3)
    assert variance > 1.5 * result.bse.A**2


def test_a_small_arm_whose_tail_is_opposite_to_the_others_is_covered():
    rng = np.random.default_rng(0)
    arms = -rng.lognormal(size=(1000, 30)), rng.lognormal(size=(1000, 300))
    assert share_covered(arms, 2 * np.exp(0.5)) > 0.95


def test_a_set_that_is_unlike_walds_is_not_drawn_in():
    """The short side's variance is Wald's, which says little of a weak proxy's set."""
    rng, exp = np.random.default_rng(1), holdout(200, quieter=2).rename(columns={"Y": "S"})
    u, s, *noise = rng.standard_normal((5, 20_000))
    obs = pd.DataFrame({"S": s, "W": u + noise[0], "Z": u / 40 + noise[1], "Y": s + u + noise[2]})
    result = model(exp.assign(W=obs.W + exp.S), obs, "Y ~ S | W", effect="A").fit()
    inference = result._inference
    (plain,) = inference.tests[0].sets(0.05, inference.estimate.ends(0.05))
    low, high = result.conf_int().loc["A"]
    assert inference.stretched[0].factors.min() < 0.9
    assert low <= plain[0][0] + 1e-9 and plain[-1][1] <= high + 1e-9


def test_a_weak_proxy_set_is_stretched_like_the_wald_interval():
    rng, exp = np.random.default_rng(1), skewed_holdout().rename(columns={"Y": "S"})
    u, s, *noise = rng.standard_normal((5, 20_000))
    obs = pd.DataFrame({"S": s, "W": u + noise[0], "Z": u + noise[1], "Y": s + noise[2] / 100})
    proximal = model(exp.assign(W=obs.W), obs, "Y ~ S | W", effect="A").fit()
    alone = dense.experiment_alone(skewed_holdout(), "A").fit()
    assert_allclose(proximal.conf_int(), alone.conf_int(), rtol=0.01)


def test_a_skewed_holdout_that_is_noisier_than_the_rest_is_covered():
    rng = np.random.default_rng(0)
    arms = rng.lognormal(0, 1.5, (600, 30)), 0.1 * rng.lognormal(0, 1.5, (600, 970))
    assert share_covered(arms, -0.9 * np.exp(1.5**2 / 2)) > 0.93


def markets(shocks, treated):
    """Clusters of 20 rows, whose own noise is symmetric and sums to zero."""
    market = np.arange(len(shocks)).repeat(20)
    noise = np.tile(np.linspace(-9, 9, 20), len(shocks))
    return pd.DataFrame({"A": 1 * treated[market], "Y": shocks[market] + noise, "market": market})


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_clusters_stretch_the_interval_though_their_rows_hide_it(sign, tmp_path):
    shocks = 2 * stats.lognorm(1).ppf((np.arange(60) + 0.5) / 60)
    frame = markets(sign * shocks, np.arange(60) % 10 == 8)
    index = ps.fit_index("Y ~ A", observational=frame, groups="market")
    e = shocks - pd.Series(shocks).groupby(np.arange(60) % 10 == 8).transform("mean")
    asymmetry = np.sum(e[e > 0] ** 2) / np.sum(e[e < 0] ** 2) - 1
    df = index.dfs.A
    lacking = min(5 * ((asymmetry - 3 / np.sqrt(60)) / df - 1 / 100), 1) * (2 * df / 60) ** 0.25
    between = 1 - smf.ols("Y ~ A", frame).fit().bse.A ** 2 / index.bse.A**2
    added = 18 * lacking * between * df / (df + 6) * np.array([0, 1 / 9, 1])
    margins = np.abs(index.conf_int().loc["A"] - index.params.A)[::sign]
    expected = stats.t.ppf(0.975, index.dfs.A) * index.bse.A * np.sqrt(1 + added)
    assert expected[0] < margins.iloc[0] < expected[1]
    assert_allclose(margins.iloc[1], expected[2], rtol=1e-6)
    index.save(tmp_path / "index.json")
    assert_allclose(ps.load_index(tmp_path / "index.json").conf_int(), index.conf_int())


def test_skewed_clusters_leave_a_contrast_within_them_alone():
    frame = markets(2 * stats.lognorm(1).ppf((np.arange(60) + 0.5) / 60), np.zeros(60))
    frame["A"] = np.random.default_rng(0).permuted(np.tile([0, 1], (60, 10)), axis=1).ravel()
    index = ps.fit_index("Y ~ A", observational=frame, groups="market")
    assert_allclose(index.conf_int().loc["A"].mean(), index.params.A)


@pytest.mark.parametrize("spread", [0, 1], ids=["equal", "weighted"])
def test_symmetric_noise_is_seldom_taken_for_skew(spread):
    rng, stretched = np.random.default_rng(0), []
    for _ in range(150):
        columns = {"Y": rng.normal(size=40), "w": rng.lognormal(0, spread, 40)}
        frame = pd.DataFrame({"A": 1 * (np.arange(40) < 6), **columns})
        index = ps.fit_index("Y ~ A", observational=frame, weights="w")
        stretched.append(not np.isclose(index.conf_int().loc["A"].mean(), index.params.A))
    assert np.mean(stretched) < 0.1


@pytest.mark.parametrize(
    ("noise", "controls"),
    [("uniform", 200), ("standard_exponential", 4000)],
    ids=["light", "large"],
)
def test_an_arm_with_enough_rows_for_its_tails_may_be_quiet(noise, controls):
    a = 1 * (np.arange(20_000) >= controls)
    y = getattr(np.random.default_rng(0), noise)(size=len(a)) * (1 + 9 * a)
    frame = pd.DataFrame({"A": a, "Y": y})
    result = dense.experiment_alone(frame, "A").fit()
    assert_allclose(result.bse**2, own_variance(frame, 1), rtol=0.01)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "CR1"])
def test_conventional_covariances_are_never_widened(cov_type):
    frame, obs = holdout(200, quieter=10).assign(row=lambda f: f.index), records(0)
    rows, groups = len(frame), "row" if cov_type == "CR1" else None
    factor = rows / (rows - {"HC0": 0, "HC1": 2, "CR1": 1}[cov_type])
    built = dense.experiment_alone(frame, "A")
    result = built.fit(cov_type=cov_type, groups=groups and {"experimental": groups})
    assert_allclose(result.bse**2, factor * own_variance(frame, 0), rtol=1e-7)
    assert RAISED not in words(result)
    x = dense.matrix("S", obs)
    solver, obs = np.linalg.pinv(x), obs.assign(row=obs.index)
    scores = solver * (obs.Y - x @ (solver @ obs.Y)).to_numpy()
    index = ps.fit_index("Y ~ S", observational=obs, cov_type=cov_type, groups=groups)
    assert_allclose(index.bse**2, factor * np.sum(scores**2, axis=1), rtol=1e-7)


def test_the_bridge_borrows_the_noise_that_its_largest_rows_happen_to_lack():
    obs = records(0)
    largest = obs.S.nlargest(20).index
    obs.loc[largest, "Y"] = 1 + 3 * obs.S[largest]
    loadings = np.linalg.pinv(dense.matrix("S", obs))[1]
    true = np.sqrt(loadings**2 @ (1 + 3 * obs.S) ** 2 * (np.e - 1))
    default, plain = (
        ps.fit_index("Y ~ S", observational=obs, cov_type=name).bse.S for name in ("robust", "HC0")
    )
    assert plain < true / 5 and true / 2 < default < 2 * true


def test_fgls_is_nearer_the_truth_and_has_shorter_intervals():
    fits = {
        method: [ps.fit_index("Y ~ S", observational=records(i), method=method) for i in range(6)]
        for method in ("2sls", "fgls")
    }
    errors = {name: np.linalg.norm([f.params.S - 3 for f in each]) for name, each in fits.items()}
    assert errors["fgls"] < errors["2sls"] / 2
    for plain, weighted in zip(*fits.values(), strict=True):
        assert abs(weighted.params.S - 3) < 4 * weighted.bse.S
        assert weighted.bse.S < plain.bse.S


def test_the_summary_points_to_fgls_only_where_it_would_help():
    exp, obs = holdout(10_000, quieter=2).rename(columns={"Y": "S"}), records(0)
    even = obs.assign(Y=1 + 3 * obs.S + np.random.default_rng(1).standard_normal(len(obs)))
    skewed = model(exp, obs, "Y ~ S", effect="A")
    assert POINTER in words(skewed.fit()) and POINTER in words(skewed.fit().bridge)
    assert POINTER not in words(skewed.fit(method="fgls"))
    assert POINTER not in words(model(exp, even, "Y ~ S", effect="A").fit())


@pytest.mark.parametrize(("rows", "floored"), [(3000, False), (60, True)])
def test_heavy_tails_lower_the_degrees_of_freedom(rows, floored):
    y = np.random.default_rng(0).permutation(np.arange(rows) % 20 == 0) * 1.0
    frame = pd.DataFrame({"A": np.arange(rows) % 2, "Y": y})
    residuals = frame.Y - frame.groupby("A").Y.transform("mean")
    kurtosis = np.mean(residuals**4) / np.mean(residuals**2) ** 2
    found = dense.experiment_alone(frame, "A").fit().dfs.A
    assert_allclose(found, 20 if floored else (rows - 2) * 2 / (kurtosis - 1), rtol=1e-6)


def test_held_out_scores_of_a_large_cluster_are_not_hidden_by_their_centring():
    cluster = np.repeat(np.arange(16), [300] * 2 + [20] * 14)
    noise = np.random.default_rng(0).standard_normal(len(cluster))
    frame = pd.DataFrame({"A": cluster % 2, "Y": noise + cluster % 3, "site": cluster})
    built = ps.TreatmentEffect.from_formula("Y ~ 1", treatment="A", data=frame)
    result = built.fit(groups="site", repeats=1, propensity=0.5)
    (influence,) = result.influence.values()
    sums = influence.iloc[:, 0].groupby(cluster).sum() / (1 - np.bincount(cluster) / len(cluster))
    assert 0.75 <= result.bse.A / np.linalg.norm(sums) <= 1  # Centred scores give about a half.


def test_a_cross_fit_stretches_every_multiple_of_its_effect_alike():
    frame = skewed_holdout()[70:300].assign(X=np.arange(230) % 7)
    built = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
    result = built.fit(repeats=3, progress=False)
    low, high = result.conf_int().loc["A"]
    assert result.params.A - low > 1.2 * (high - result.params.A)
    assert_allclose(result.t_test("-2 * A = 0").conf_int()[0], [-2 * high, -2 * low])


def test_no_direct_effect_of_the_instrument_gives_the_fit_on_skewed_records():
    data, rng = ps.datasets.simulate_gaussian(300, 300), np.random.default_rng(0)
    records = data.observational.assign(Y=data.observational.Y + 3 * rng.lognormal(0, 1.5, 300))
    result = model(data.experimental, records).fit()
    at_zero = result.instrument_sensitivity(sizes=[0]).table[["ci_lower", "ci_upper"]]
    assert_allclose(at_zero, result.conf_int(), rtol=1e-6)


def test_a_multiple_of_a_cross_fitted_lift_has_that_multiple_of_its_error():
    frame = skewed_holdout().assign(X=np.arange(3000) % 7)
    built = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
    lift = built.fit(repeats=3, progress=False).lift
    assert_allclose(np.ravel(lift.t_test("2 * A = 0").sd), 2 * lift.bse)


@pytest.mark.parametrize(("controls", "rate"), [(50, 0.1), (100, 0.05), (30, 0.15)])
def test_a_small_arm_of_yeses_and_noes_is_covered_when_it_lacks_events(controls, rate):
    """Each count of events is fitted once, and weighted by its chance."""
    treated, coverage = np.arange(2000) < 600, 0
    for events in range(20):
        y = np.r_[np.arange(controls) < events, treated]
        frame = pd.DataFrame({"A": 1 * (np.arange(len(y)) >= controls), "Y": 1 * y})
        low, high = dense.experiment_alone(frame, "A").fit().conf_int().loc["A"]
        coverage += stats.binom.pmf(events, controls, rate) * (low < 0.3 - rate < high)
    assert coverage > 0.94


@pytest.mark.parametrize(("size", "noise"), [(20, 0), (20, 0.5), (1, 0.18)])
def test_eight_units_without_an_event_do_not_differ_from_a_quarter(size, noise):
    """Chance alone does that one time in ten. The units are rows or clusters, and may be noisy."""
    unit = np.arange(40).repeat(size)
    blur = noise * stats.norm.ppf((np.arange(1, len(unit) + 1) * 0.618034) % 1)
    frame = pd.DataFrame({"unit": unit, "A": 1 * (unit < 8), "S": (unit >= 31) + blur})
    assert exact_index().estimate(frame, treatment="A", groups="unit").pvalues["A"] > 0.05


def test_a_balance_table_allows_for_a_small_arm_without_events():
    rows = np.arange(60)
    frame = pd.DataFrame({"A": 1 * (rows < 10), "S": np.sin(rows), "urban": 1 * (rows >= 50)})
    table = exact_index().estimate(frame, treatment="A").balance_table("urban").as_frame()
    assert_allclose(table.pvalue, stats.fisher_exact([[0, 10], [10, 40]]).pvalue, rtol=0.4)


@pytest.mark.parametrize("crossfit", [False, True])
@pytest.mark.parametrize(("rows", "rate", "other"), [(100, 0.03, 0.4), (1000, 0.004, 0.2)])
def test_a_quiet_arm_s_own_rate_is_covered_beside_a_noisy_arm(rows, rate, other, crossfit):
    coverage = 0
    for events in range(13):
        y = np.r_[np.arange(rows) < events, np.arange(rows) < other * rows]
        frame = pd.DataFrame({"A": np.repeat([0, 1], rows), "Y": 1 * y})
        if crossfit:
            fit = ps.TreatmentEffect.from_formula("Y ~ 1", treatment="A", data=frame).fit(repeats=1)
        else:
            fit = dense.experiment_alone(frame, "A").fit()
        low, high = fit.arm_means.conf_int().iloc[0]
        coverage += stats.binom.pmf(events, rows, rate) * (low < rate < high)
    assert coverage > 0.94  # Wald's covers 80% and 91%.


def test_a_logit_bridge_with_few_events_is_not_taken_for_skewed():
    rng = np.random.default_rng(0)
    early = rng.standard_normal(1000)
    frame = pd.DataFrame({"S": early, "Y": 1 * (rng.logistic(size=1000) < early - 3.5)})
    ours = ps.fit_index("Y ~ S", observational=frame, family="binomial").conf_int().loc["S"]
    theirs = smf.logit("Y ~ S", frame).fit(disp=0).conf_int().loc["S"]
    assert 1 < np.ptp(ours) / np.ptp(theirs) < 1.5


def test_a_small_arm_with_more_rare_events_gets_only_a_few_more():
    rows = np.arange(10_000)
    frame = pd.DataFrame({"A": 1 * (rows < 500), "Y": 1 * ((rows < 14) | (rows >= 9952))})
    result = dense.experiment_alone(frame, "A").fit()
    assert 15 < (500 * result.bse["A"]) ** 2 < 18 and result.pvalues["A"] < 0.02


def test_three_values_are_not_two_for_being_in_two_partitions():
    rows = np.arange(200)
    frame = pd.DataFrame({"A": rows // 100, "S": np.where(rows < 100, rows < 3, 2 * (rows % 2))})
    index = ps.fit_index("Y ~ S", observational=records(0))
    both = frame, dd.from_pandas(frame, npartitions=2)
    assert_allclose(*(index.estimate(own, treatment="A").arm_means.conf_int() for own in both))


def test_an_arm_without_events_gets_two_however_few_the_rest_has():
    frame = pd.DataFrame({"A": 1 * (np.arange(1050) < 50), "Y": 1 * (np.arange(1050) >= 1047)})
    assert dense.experiment_alone(frame, "A").fit().conf_int().loc["A", 1] > 2.5 / 50


def test_sparse_revenue_in_the_records_is_covered():
    covered = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        early = rng.binomial(1, 0.1, 10_000) * rng.lognormal(1, 1.2, 10_000)
        later = (
            (2 + 3 * early) * 20 * rng.binomial(1, 0.05, 10_000) * rng.lognormal(-0.5, 1, 10_000)
        )
        index = ps.fit_index("Y ~ S", observational=pd.DataFrame({"S": early, "Y": later}))
        covered += index.conf_int().loc["S", 1] > 3
    assert covered / 300 > 0.91  # A power fitted to the squares alone covers 85%.


def test_the_model_of_the_noise_does_not_depend_on_the_weights_scale():
    obs = records(0)
    plain, scaled = (
        ps.fit_index("Y ~ S", observational=obs.assign(w=w), weights="w") for w in (1, 1000)
    )
    assert_allclose(scaled.bse, plain.bse, rtol=1e-6)


def buyers_and_some_others(rng, rows=50_000):
    days = rng.poisson(3, rows)
    frame = pd.DataFrame(
        {"S": days, "Y": (rng.random(rows) < days / 150) * rng.lognormal(size=rows)}
    )
    frame["weight"] = np.where(frame.Y > 0, 1, 20)
    return frame[(frame.Y > 0) | (rng.random(rows) < 0.05)]


def test_heavy_weights_on_rows_that_are_quiet_by_design_raise_nothing():
    frame = buyers_and_some_others(np.random.default_rng(0))
    expected = smf.wls("Y ~ S", frame, weights=frame.weight).fit(cov_type="HC3").bse.S
    found = ps.fit_index("Y ~ S", observational=frame, weights="weight")
    assert expected * 0.99 < found.bse.S < expected * 1.3
    counted = frame.assign(count=1 + frame.index % 2)
    fits = [
        ps.fit_index("Y ~ S", observational=rows, weights="weight", freq_weights=counts)
        for rows, counts in (
            (counted, "count"),
            (counted.loc[counted.index.repeat(counted["count"])], None),
        )
    ]
    assert_allclose(*(fit.conf_int() for fit in fits), rtol=1e-9)


def test_a_heavily_weighted_holdout_that_lacks_its_tail_keeps_its_floor():
    frame = holdout(200, quieter=10).eval("weight = 100 - 99 * A")
    result = dense.experiment_alone(frame, "A", weights="weight").fit()
    assert 4 * own_variance(frame, 1) < result.bse.A**2


def test_fgls_does_not_weight_away_a_few_buyers():
    rng, shortfalls = np.random.default_rng(0), []
    for _ in range(150):
        days = rng.poisson(3, 450)
        later = (2 + 3 * days) * 10 * (rng.random(450) < 0.1) * rng.lognormal(-0.72, 1.2, 450)
        index = ps.fit_index(
            "Y ~ S", observational=pd.DataFrame({"S": days, "Y": later}), method="fgls"
        )
        low, high = index.conf_int().loc["S"]
        shortfalls.append((high - index.params.S) / (index.params.S - low))
    assert np.median(shortfalls) > 1.2  # Such rows mostly lack their tail, on the upper side.


@pytest.mark.parametrize("sign", [1, -1])
def test_few_buyers_along_a_long_tail_lengthen_the_side_that_they_may_lack(sign, tmp_path):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(15):
        early = (rng.random(1000) < 0.1) * rng.lognormal(1, 1.2, 1000)
        later = (2 + 3 * early) * (rng.random(1000) < 0.15) * rng.lognormal(size=1000)
        frame = pd.DataFrame({"S": early, "Y": sign * later})
        ps.fit_index("Y ~ S", observational=frame).save(tmp_path / "index.json")
        index = ps.load_index(tmp_path / "index.json")
        below, above = np.abs(index.conf_int().loc["S"] - index.params.S)
        ratios.append((above / below) ** sign)
    assert np.median(ratios) > 1.2 and min(ratios) > 0.9


def test_heavy_rows_of_a_quiet_stratum_may_still_lack_a_rare_event():
    rows = np.arange(3000)
    active = rows % 4 < 2
    frame = pd.DataFrame({"A": rows % 2, "Y": 1.0 * active * (rows % 5 < 2), "w": 20 - 19 * active})
    found = dense.experiment_alone(frame, "A", weights="w").fit().conf_int().loc["A", 1]
    three_events = 3 * 20 / frame.w[frame.A == 1].sum()
    assert found > three_events


def test_fgls_on_a_rare_event_is_no_noisier_than_least_squares():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        early = rng.random(500) ** 2
        frame = pd.DataFrame({"S": early, "Y": 1.0 * (rng.random(500) < 0.002 + 0.9 * early)})
        weighted = ps.fit_index("Y ~ S", observational=frame, method="fgls").params.S
        found.append([weighted, np.polyfit(early, frame.Y, 1)[0]])
    ours, plain = np.linalg.norm(np.array(found) - 0.9, axis=0)
    assert ours < 1.05 * plain


def test_fgls_does_not_take_rows_without_an_event_for_exact():
    rows = np.arange(2000)
    early = np.maximum(rows % 5 - 1, 0)
    frame = pd.DataFrame({"S": early, "Y": 1.0 * (rows // 5 % 25 < early)})
    found = ps.fit_index("Y ~ S", observational=frame, method="fgls").conf_int()
    assert found.loc["Intercept", 1] > 2 / 800  # None of 800 rows is likely enough at that rate.


def test_a_small_arms_noisy_cross_fit_is_not_taken_for_a_long_tail():
    rng, arm = np.random.default_rng(0), 1 * (np.arange(10_000) >= 100)
    for _ in range(20):
        frame = pd.DataFrame({"A": arm, "X": rng.normal(size=10_000), "Y": revenue(rng, 10_000)})
        built = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
        plain = dense.experiment_alone(frame, "A").fit()
        assert built.fit(repeats=1, progress=False).bse.A < 2 * plain.bse.A


def test_the_largest_accounts_may_lack_the_losses_that_others_show():
    sizes = np.exp(1.5 * stats.norm.ppf((np.arange(1000) + 0.5) / 1000))
    lost = (np.arange(1000) % 30 == 0) & (sizes < 8)
    frame = pd.DataFrame({"S": sizes, "Y": (1 + 2 * sizes) * ~lost})
    low, high = ps.fit_index("Y ~ S", observational=frame).conf_int().loc["S"]
    assert 1.2 < low < 2 * (1 - 1 / 30) < high


def test_a_few_small_accounts_that_are_lost_whole_speak_for_the_largest():
    sizes = np.exp(1.5 * stats.norm.ppf((np.arange(200) + 0.5) / 200))
    lost = (np.arange(200) % 20 == 10) & (sizes < 2)
    frame = pd.DataFrame({"S": sizes, "Y": (1 + 2 * sizes) * ~lost})
    low, high = ps.fit_index("Y ~ S", observational=frame).conf_int().loc["S"]
    assert 0.5 < low < 2 * (1 - lost.mean()) < high
    refund = frame.assign(Y=1 + 2 * sizes + np.sin(np.arange(200)) - 100 * (np.arange(200) == 50))
    assert np.ptp(ps.fit_index("Y ~ S", observational=refund).conf_int().loc["S"]) < 2


@pytest.mark.parametrize("groups", [None, "account"])
def test_lost_accounts_are_covered_beside_gains_that_hide_them(groups):
    rng, account, covered = np.random.default_rng(0), np.arange(1000) // 5, 0
    for _ in range(200):
        sizes = rng.lognormal(-0.72, 1.2, 200)[account] * rng.lognormal(-0.18, 0.6, 1000)
        later = 3 * sizes * (rng.random(200) < 0.9)[account] + rng.lognormal(0, 1, 1000)
        frame = pd.DataFrame({"S": sizes, "Y": later, "account": account})
        frame = frame if groups else frame.groupby("account").sum()
        index = ps.fit_index("Y ~ S", observational=frame, groups=groups)
        covered += index.conf_int().loc["S", 0] < 2.7
    assert covered / 200 > 0.92


@pytest.mark.parametrize(("flaw", "most"), [("cluster shocks", 2), ("an outlier", 3)])
def test_even_noise_along_a_long_tail_is_not_taken_for_losses(flaw, most):
    rng, site, ratios = np.random.default_rng(0), np.arange(1000) % 10, []
    for _ in range(60):
        sizes = rng.lognormal(0, 1.5, 1000)
        more = -30 * (np.arange(1000) == 0) if flaw == "an outlier" else rng.normal(size=10)[site]
        frame = pd.DataFrame({"S": sizes, "Y": sizes + more + rng.normal(size=1000), "site": site})
        index = ps.fit_index(
            "Y ~ S", observational=frame, groups=None if flaw == "an outlier" else "site"
        )
        ratios.append(index.bse.S / smf.ols("Y ~ S", frame).fit().bse.S)
    assert np.mean(np.array(ratios) > most) < 0.06


def test_a_learner_gets_the_allowances_that_a_formula_does():
    frame = skewed_holdout().assign(X=np.arange(3000) % 7)
    built = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
    options = {"propensity": 29 / 30, "repeats": 1, "progress": False}
    formula, learner = (
        built.fit(outcome_learner=own, **options) for own in (None, LinearRegression())
    )
    assert_allclose(learner.conf_int(), formula.conf_int(), rtol=0.02)


def test_a_holdout_with_last_periods_revenue_as_a_covariate_is_covered():
    rng, index, misses = np.random.default_rng(0), exact_index(), []
    truth = -0.7 * 0.2 * np.exp((1.2**2 + 0.7**2) / 2)
    for _ in range(600):
        past, arm = rng.lognormal(0, 1.2, 2000), 1 * (np.arange(2000) >= 120)
        spent = past * rng.lognormal(0, 0.7, 2000) * (rng.random(2000) < 0.2) * (1 - 0.7 * arm)
        data = pd.DataFrame({"A": arm, "past": past, "S": spent})
        low, high = index.estimate(data, treatment="A", effect="A + past").conf_int().loc["A"]
        misses.append(not low < truth < high)
    assert np.mean(misses) < 0.07


def test_absorbing_idle_strata_leaves_an_arms_mean_its_long_side():
    rng, index, ratios = np.random.default_rng(0), exact_index(), []
    for _ in range(20):
        columns = {"A": rng.integers(2, size=300), "site": rng.integers(5, size=300)}
        data = pd.DataFrame(columns | {"S": rng.lognormal(0, 1.3, 300)})
        fits = [index.estimate(data, treatment="A", absorb=site) for site in ("site", None)]
        fits[0].remove_data()
        absorbed, plain = (f.arm_means.conf_int().iloc[:, 1] - f.arm_means.params for f in fits)
        ratios.extend(absorbed / plain)
    assert 0.9 < np.quantile(ratios, 0.25) < np.median(ratios) < 1.1


def skewed_gains(rng, treated, controls):
    """Normal noise, to which the treatment adds a lognormal gain with mean one."""
    arm, size = 1 * (np.arange(treated + controls) < treated), treated + controls
    s = rng.normal(0, 0.5, size) + arm * rng.lognormal(-1.125, 1.5, size)
    return pd.DataFrame({"A": arm, "S": s})


def test_a_small_arm_that_alone_is_skewed_is_covered():
    rng, index = np.random.default_rng(0), exact_index()
    draws = (index.estimate(skewed_gains(rng, 40, 1000), treatment="A") for _ in range(600))
    low, high = np.array([fit.conf_int().iloc[0] for fit in draws]).T
    assert np.mean((low < 1) & (high > 1)) > 0.915


def test_skewed_differences_stretch_the_paired_t_interval_on_their_side():
    gains = stats.expon.ppf((np.arange(25) + 0.5) / 25)
    pairs = pd.DataFrame({"A": np.repeat([1, 0], 25), "pair": np.tile(np.arange(25), 2)})
    pairs["S"] = pairs["pair"] + np.r_[gains, np.zeros(25)]
    low, high = stats.ttest_1samp(gains, 0).confidence_interval() - gains.mean()
    stretch = np.sqrt(1 + 2.3 * (np.sqrt(400 / 24) - 1) * 24 / 30)
    for options in {"absorb": "pair"}, {"effect": "A + C(pair)"}:
        fit = exact_index().estimate(pairs, treatment="A", **options)
        assert_allclose(fit.conf_int().iloc[0] - gains.mean(), [low, stretch * high], rtol=1e-3)


def test_one_arms_skewed_clusters_stretch_the_t_interval_of_their_means():
    quantiles = (np.arange(20) + 0.5) / 20
    means = np.r_[stats.norm.ppf(quantiles) / 2, stats.expon.ppf(quantiles)]
    collapsed = pd.DataFrame({"A": np.repeat([0, 1], 20), "S": means, "site": np.arange(40)})
    rows = collapsed.loc[collapsed.index.repeat(20)]
    rows = rows.assign(S=rows["S"] + np.tile(np.linspace(-3, 3, 20), 40))
    ends = exact_index().estimate(rows, treatment="A", groups="site").conf_int().iloc[0]
    effect, control, treated = means[20:].mean(), means[:20], means[20:]
    margin = np.ptp(stats.ttest_ind(treated, control).confidence_interval()) / 2
    scores = np.r_[treated - effect, -control]
    shown = (scores @ np.abs(scores) / (scores @ scores) - 0.2) / 0.1
    stretch = np.sqrt(1 + min(shown, 1) * 2.3 * (np.sqrt(400 / 38) - 1) * 38 / 44)
    assert stretch > 2
    assert_allclose(ends.iloc[1] - effect, stretch * margin, rtol=1e-3)
    assert margin < effect - ends.iloc[0] < 1.05 * margin  # The skew of all the clusters adds this.


def test_a_mild_skew_in_a_small_arm_of_a_hundred_keeps_the_t_interval():
    values = [stats.gamma.ppf((np.arange(rows) + 0.5) / rows, 4) for rows in (100, 1000)]
    frame = pd.DataFrame({"A": np.repeat([1, 0], [100, 1000]), "S": np.concatenate(values)})
    welch = stats.ttest_ind(*values, equal_var=False).confidence_interval()
    assert_allclose(exact_index().estimate(frame, treatment="A").conf_int().iloc[0], welch, 0.02)


@pytest.mark.parametrize("outcome", ["event", "revenue"])
def test_clustering_on_an_id_for_each_row_changes_no_interval(outcome):
    rng, arm = np.random.default_rng(0), 1 * (np.arange(300) < 60)
    s = rng.random(300) < 0.1 + 0.15 * arm if outcome == "event" else rng.lognormal(0.3 * arm)
    data = pd.DataFrame({"A": arm, "S": 1.0 * s, "X": rng.standard_normal(300), "id": range(300)})
    index = exact_index()
    fits = (index.estimate(data, treatment="A", effect="A + X", groups=g) for g in (None, "id"))
    assert_allclose(*(fit.conf_int() for fit in fits), rtol=1e-9)


def test_a_few_users_who_appear_twice_hardly_lengthen_an_events_interval():
    rng, arm = np.random.default_rng(0), 1 * (np.arange(300) < 60)
    data = pd.DataFrame({"A": arm, "S": 1.0 * (rng.random(300) < 0.1 + 0.15 * arm)})
    data["id"] = np.r_[0, 0, 2:298, 298, 298]
    fits = (exact_index().estimate(data, treatment="A", groups=g) for g in (None, "id"))
    alone, clustered = (np.ptp(fit.conf_int().to_numpy()) for fit in fits)
    assert clustered == pytest.approx(alone, rel=0.05)


def test_fgls_on_a_few_tied_records_does_not_depend_on_the_outcomes_sign():
    rng = np.random.default_rng(0)
    for _ in range(100):
        s = np.floor(rng.lognormal(0, 1.1, 40))
        y = (np.arange(40) < 6) * np.ceil((1 + s) * rng.lognormal(0, 0.7, 40))
        both = (pd.DataFrame({"S": s, "Y": sign * y}) for sign in (1, -1))
        ours, negated = (ps.fit_index("Y ~ S", observational=own, method="fgls") for own in both)
        assert_allclose(ours.params, -negated.params, rtol=1e-5, atol=1e-8)


def test_rows_sorted_by_an_event_get_the_interval_of_shuffled_rows():
    rng, index = np.random.default_rng(0), exact_index()
    for _ in range(20):
        arm, x = 1 * (np.arange(300) < 60), rng.standard_normal((2, 300))
        data = pd.DataFrame({"A": arm, "S": 1 * (rng.random(300) < 0.1), "X": x[0], "V": x[1]})
        orders = data.sample(frac=1, random_state=0), data.sort_values("S")
        fits = (index.estimate(own, treatment="A", effect="A + X + V") for own in orders)
        assert_allclose(*(fit.conf_int() for fit in fits), rtol=1e-7)


def test_one_event_in_a_small_arm_does_not_rule_out_four():
    """With 4.3 expected, one event or none has the chance 7%."""
    counts = pd.DataFrame({"A": [1, 1, 0, 0], "S": [1, 0, 1, 0], "n": [1, 99, 200, 19_800]})
    fit = exact_index().estimate(counts, treatment="A", freq_weights="n")
    assert 0.043 < fit.arm_means.conf_int().iloc[1, 1] < stats.beta.ppf(0.975, 2, 99)


def test_an_arm_of_20_whose_events_are_as_common_as_the_rest_gets_two_more():
    counts = pd.DataFrame({"A": [1, 1, 0, 0], "S": [1, 0, 1, 0], "n": [3, 17, 600, 3400]})
    fit = exact_index().estimate(counts, treatment="A", freq_weights="n")
    assert 0.025 < stats.binom.cdf(3, 20, 0.15 + fit.conf_int().loc["A", 1]) < 0.06


@pytest.mark.parametrize("users", [4000, 6000])
def test_skewed_users_whose_sessions_are_randomised_keep_a_short_interval(users):
    rng, user = np.random.default_rng(0), np.arange(users).repeat(20)
    s = np.exp(1.2 * rng.standard_normal(users)[user] + 0.5 * rng.standard_normal(len(user)))
    frame = pd.DataFrame({"user": user, "A": rng.integers(2, size=len(user)), "S": s})
    ours = exact_index().estimate(frame, treatment="A", groups="user").conf_int().loc["A"]
    theirs = smf.ols("S ~ A", frame).fit(cov_type="cluster", cov_kwds={"groups": user})
    assert np.ptp(ours) < 1.5 * np.ptp(theirs.conf_int().loc["A"])


def test_single_rows_with_nearly_all_the_weight_make_no_correlation_out_of_noise():
    """Each arm's weights are constant, so they should hardly matter."""
    cluster, ratios = np.r_[np.arange(20).repeat(50), 20 + np.arange(4000)], []
    for seed in range(30):
        s = np.random.default_rng(seed).lognormal(0, 1, len(cluster))
        frame = pd.DataFrame({"cluster": cluster, "A": 1 * (cluster < 20), "S": s})
        estimate = partial(exact_index().estimate, treatment="A", groups="cluster")
        weighted = estimate(frame.assign(w=1 / (1 + 49 * frame.A)), weights="w")
        ratios.append(weighted.bse.A / estimate(frame).bse.A)
    assert max(ratios) < 1.5
