"""Plans against the variance formula, written out."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from launches import assert_same, history, index_of, people, repeated
from models import exact_index
from scipy import stats

import proxsurr as ps
from proxsurr.analysis.rehearsal import Rehearsal

index, pilot = index_of("Y ~ S + X", cov_type="HC0"), people(1000, 1, (0.8,))
fit = smf.ols("Y ~ S + X", history).fit(cov_type="HC0")
pilot["P"] = fit.predict(pilot)


def relative_error(gaps):
    covariance = fit.cov_params().loc[gaps.index, gaps.index]
    return np.sqrt(gaps @ covariance @ gaps) / abs(gaps @ fit.params[gaps.index])


def test_without_arms_the_terms_move_as_they_covary_with_the_index():
    plan = index.power(pilot, 0.3, 2000, 0.2)
    floor = 0.3 * relative_error(pilot[["S", "X", "P"]].cov()["P"].drop("P"))
    assert_same(plan.floor, floor)
    assert_same(plan.se**2, pilot.P.var() * (1 / 400 + 1 / 1600) + floor**2)


def test_arms_give_the_direction_and_their_own_variances():
    plan, arms = index.power(pilot, -0.3, 2000, 0.2, "A"), pilot.groupby("A")
    floor = 0.3 * relative_error(arms[["S", "X"]].mean().diff().iloc[1])
    assert_same(plan.floor, floor)
    assert_same(plan.se**2, arms.P.var() @ [1 / 1600, 1 / 400] + floor**2)
    assert "proportions of the pilot's arms" in plan.assumption


def test_one_of_several_arms():
    three = people(900, 2, (0.8,), arms=3)
    plans = [
        index.power(data, 0.3, 500, treatment="A", control=0, arm=2)
        for data in (three, three.query("A != 1"))
    ]
    assert_same(*([plan.se, plan.floor] for plan in plans))


def test_arms_that_hardly_differ_give_no_direction():
    alike = pilot.assign(A=pilot.P.rank() % 2)
    plan = index.power(alike, 0.3, treatment="A")
    assert "differ too little" in plan.assumption
    assert_same(plan.floor, index.power(pilot, 0.3).floor)


def test_covariates_take_out_their_noise_and_do_not_move():
    plan = index.power(pilot, 0.3, 2000, covariates="X")
    assert_same(plan.floor, 0.3 / abs(fit.tvalues["S"]))
    noise = smf.ols("P ~ X", pilot).fit().mse_resid
    assert_same(plan.se**2 - plan.floor**2, noise / 500 * (2000 - 3) / (2000 - 4))


@pytest.mark.parametrize("name", ["proximal", "binomial"])
def test_a_plan_for_the_pilot_itself_has_its_standard_error(name):
    own = index_of() if name == "proximal" else index_of("R ~ S + X", family="binomial")
    res = own.estimate(pilot, treatment="A", weak_robust=False)
    plan = own.power(pilot, res.params["A"], treated_share=pilot.A.mean(), treatment="A")
    assert plan.se == pytest.approx(res.bse["A"], rel=0.01)
    assert (plan.floor / plan.se) ** 2 == pytest.approx(res.variance_shares.iloc[0, 1], rel=0.01)


def test_a_nonlinear_floor_is_relative_to_the_effect_on_the_outcomes_scale():
    own = index_of("R ~ S", family="binomial", cov_type="HC0")
    chances, centred = own.predict(pilot), pilot.S - pilot.S.mean()
    gaps = (centred * chances * (1 - chances)) @ np.c_[np.ones(len(pilot)), pilot.S]
    expected = np.sqrt(gaps @ own.cov_params().to_numpy() @ gaps) / (centred @ chances)
    assert_same(own.power(pilot, 0.02).floor, 0.02 * expected)


def test_power_is_the_chance_that_an_estimate_exceeds_its_own_margin():
    plan = index_of("Y ~ S", observational=history[:12], cov_type="HC0").power(
        pilot, 0.5, 1000, alpha=0.1
    )
    relative, own = plan.floor / 0.5, np.sqrt(plan.se**2 - plan.floor**2)
    typical = 0.5 / stats.lognorm(relative).mean()
    estimates = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5, typical, own)
    errors = np.hypot(own, relative * estimates)
    assert plan.floor > 0.3 * plan.se
    assert plan.power == pytest.approx(np.mean(abs(estimates) > 1.644854 * errors), abs=1e-4)
    assert index.power(pilot, 0).power == pytest.approx(0.05, abs=0.001)


@pytest.mark.parametrize(("records", "effect"), [(15, 0.5), (15, 1), (15, 3), (25, 1)])
def test_noise_in_the_gaps_moves_a_weak_index_s_standard_error(records, effect):
    """The gaps between the arms are drawn, and each gets the test that its own gaps give."""
    terms, formula = ["S", "X", "W", "Z"], "V ~ S + X + W + Z"
    weak = smf.ols(formula, history[:records]).fit(cov_type="HC0")
    plan = index_of(formula, observational=history[:records], cov_type="HC0").power(
        pilot, effect, 100
    )
    slopes, spread = weak.params[terms].to_numpy(), pilot[terms].cov().to_numpy()
    typical = effect / stats.lognorm(plan.floor / effect).mean()
    centre = typical * spread @ slopes / (slopes @ spread @ slopes)
    gaps = np.random.default_rng(0).multivariate_normal(centre, spread / 25, 200_000)
    of_index = np.sum(gaps @ weak.cov_params().loc[terms, terms].to_numpy() * gaps, axis=1)
    critical = stats.t.ppf(0.975, 98)
    rejects = (gaps @ slopes) ** 2 > critical**2 * (slopes @ spread @ slopes / 25 + of_index)
    assert plan.power == pytest.approx(rejects.mean(), abs=0.03)


def test_an_index_with_few_degrees_of_freedom_needs_a_larger_estimate():
    """With endless rows, the default test is the index's own t test."""
    few = index_of("Y ~ S", observational=history[:7])
    level = few.pvalues["S"]
    assert 2 * stats.norm.sf(abs(few.tvalues["S"])) < level / 3
    under, over = (few.power(pilot, 0.5, 10**12, alpha=level * k).power for k in (0.8, 1.2))
    assert under == 0 and over > 0.9


def test_the_smallest_effect_and_the_rows_needed_have_the_target_power():
    plan = index.power(pilot, 0.3, 2000, target_power=0.9)
    assert index.power(pilot, plan.mde, 2000).power == pytest.approx(0.9)
    short, enough = (index.power(pilot, 0.3, plan.rows_needed + n).power for n in (-1, 0))
    assert short < 0.9 <= enough
    assert f"{plan.rows_needed:,.0f}" in str(pickle.loads(pickle.dumps(plan)).summary())


def test_a_floor_can_rule_out_every_size():
    plan = index_of("weight ~ S").power(pilot, 0.1, 10**9)
    assert plan.floor > 0.05
    assert plan.mde == plan.rows_needed == np.inf
    assert "own error is too large" in str(plan.summary())


def test_without_an_effect_size_there_is_only_the_smallest_effect():
    plan = index.power(pilot)
    assert np.isnan([plan.power, plan.se, plan.floor, plan.rows_needed]).all()
    assert_same(plan.mde, index.power(pilot, 1, len(pilot)).mde)


def test_counts_and_a_saved_index(tmp_path):
    index.save(tmp_path / "index.json")
    loaded = ps.load_index(tmp_path / "index.json")
    counted = loaded.power(pilot, 0.3, treatment="A", freq_weights="count")
    written = index.power(repeated(pilot), 0.3, treatment="A")
    assert_same(*([plan.rows, plan.se, plan.mde] for plan in (counted, written)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treated_share": 1}, "treated_share"),
        ({"target_power": 0.04}, "above alpha"),
        ({"effect_size": "5%"}, "must be a number"),
        ({"rows": 10.5}, "rows"),
        ({"control": 0}, "treatment="),
        ({"covariates": "S + X"}, "does not vary"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        index.power(pilot, **options)


def test_with_long_tails_the_power_is_that_of_the_default_test():
    rng = np.random.default_rng(0)
    records = pd.DataFrame({"S": rng.lognormal(size=50_000)})
    fitted = ps.fit_index(
        "Y ~ S", observational=records.assign(Y=records.S + rng.normal(size=50_000))
    )
    plan, arm = fitted.power(records, 0.9, 1000, 0.95), np.arange(1000) >= 50
    trials = pd.DataFrame({"test": np.arange(600).repeat(1000), "A": np.tile(arm, 600)})
    trials["S"] = rng.choice(records.S, len(trials)) + 0.9 * trials.A
    rejects = fitted.estimate(trials, treatment="A", by="test").pvalues < 0.05
    assert plan.power == pytest.approx(rejects.mean(), abs=0.06)
    assert plan.power < stats.norm.cdf(0.9 / plan.se - 1.96) - 0.1
    assert fitted.power(records, 0.9, int(plan.rows_needed), 0.95).power == pytest.approx(
        0.8, abs=0.02
    )
    assert fitted.power(records, 1e-200).rows_needed == np.inf


def test_an_index_widened_for_long_tails_raises_the_margin_and_is_mostly_too_flat():
    rng = np.random.default_rng(0)
    early = rng.lognormal(0, 1.5, 5000)
    records = pd.DataFrame({"S": early, "Y": 2 * early * rng.exponential(size=5000)})
    widened = ps.fit_index("Y ~ S", observational=records)
    plan = widened.power(pilot, 1, 100)
    margin = (1 - widened.conf_int().loc["S", 0] / widened.params.S) / stats.t.isf(
        0.025, widened.dfs.S
    )
    noise = 1 / smf.ols("Y ~ S", records).fit(cov_type="HC3").tvalues["S"]
    assert plan.floor > 1.2 * noise
    own = np.sqrt(plan.se**2 - plan.floor**2)
    needed = 1.959964 * own / np.sqrt(1 - (1.959964 * margin) ** 2)
    expected = stats.norm.sf(needed, 1 / stats.lognorm(plan.floor).mean(), own)
    assert plan.power == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("proximal", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_index_is_planned_by_its_side_towards_zero(proximal, sign):
    """With endless rows, the default test is that of the index's own slope."""
    rng = np.random.default_rng(0)
    s, (u, *noise) = rng.lognormal(0, 1.2, 3000), rng.standard_normal((3, 3000))
    y = sign * (1 + s) * rng.lognormal(-0.5, 1, 3000)
    records = pd.DataFrame({"S": s, "Y": y, "W": u + noise[0] / 9, "Z": u + noise[1] / 9})
    formula, instruments = ("Y ~ S | W", "Z") if proximal else ("Y ~ S", None)
    skewed = ps.fit_index(formula, instruments=instruments, observational=records)
    level = skewed.pvalues["S"]
    assert level < stats.t.sf(abs(skewed.tvalues["S"]), skewed.dfs["S"]) * 2 / 1.3
    under, over = (skewed.power(records, 0.5, 10**12, alpha=level * k).power for k in (0.85, 1.15))
    assert under == 0 and over > 0.9


def test_power_on_long_tails_rises_with_every_row_and_is_met_at_the_rows_needed():
    rng = np.random.default_rng(0)
    early = rng.lognormal(0, 1.2, 20_000)
    records = pd.DataFrame({"S": early, "Y": early + rng.standard_normal(20_000)})
    skewed = ps.fit_index("Y ~ S", observational=records)
    powers = [skewed.power(records, 0.4, rows).power for rows in range(1980, 2120, 20)]
    assert (np.diff(powers) > 0).all()
    needed = skewed.power(records, 0.4, 2000).rows_needed
    assert skewed.power(records, 0.4, int(needed)).power == pytest.approx(0.8, abs=0.001)


def test_the_range_of_power_is_that_of_the_index_and_the_pilot():
    plan = index.power(pilot, 0.1, 2000)
    of_pilot = np.sqrt((stats.kurtosis(pilot.P, fisher=False) - 1) / len(pilot)) / 2
    relative, own = plan.floor / 0.1, pilot.P.std() * np.sqrt(4 / 2000)
    ratios = 0.1 / own * np.exp(np.array([-2, 2]) * np.hypot(of_pilot, relative))
    needed = 1.959964 / np.sqrt(1 - (1.959964 * relative) ** 2)
    expected = stats.norm.sf(needed, ratios) + stats.norm.cdf(-needed, ratios)
    assert plan.power_range == pytest.approx(expected, abs=1e-3)
    assert f"{plan.power_range[0]:.2f} to" in str(plan.summary())


def test_with_weak_proxies_the_power_is_that_of_the_default_test():
    rng = np.random.default_rng(0)

    def draw(rows, arm=0):
        u, (s, w, z, y) = rng.standard_normal(rows), rng.standard_normal((4, rows))
        return pd.DataFrame({"A": arm, "S": u + s + 0.35 * arm, "W": u + w / 2}).assign(
            Z=0.14 * u + z, Y=lambda own: own.S + u + y
        )

    weak = ps.fit_index("Y ~ S | W", instruments="Z", observational=draw(5000))
    trials = draw(1_000_000, rng.integers(2, size=1_000_000)).assign(test=np.arange(10**6) // 1000)
    found = weak.estimate(trials, treatment="A", by="test")
    relative = weak.power(trials, 1).floor
    plan = weak.power(trials, 0.35 * weak.params["S"] * stats.lognorm(relative).mean(), 1000)
    assert plan.power == pytest.approx((found.pvalues < 0.05).mean(), abs=0.035)
    assert plan.power < (found.tvalues > 1.96).mean() - 0.035


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_with_strong_proxies_a_nonlinear_plan_is_near_that_for_walds_test(family):
    given = {"observational": people(20_000, 3).eval("R = R * (X > 0.5)"), "family": family}
    robust, wald = (
        index_of("R ~ S | W", weak_robust=choice, **given).power(pilot, 0.02, 1000).power
        for choice in (True, False)
    )
    assert 0.1 < wald < 0.9 and robust == pytest.approx(wald, abs=0.02)


@pytest.mark.parametrize("gain", [0.03, -0.03])
def test_a_yes_or_no_gets_the_variance_of_its_new_rate(gain):
    converted = pd.DataFrame({"S": 1 * (np.arange(20_000) % 10 == 0)})
    exact = ps.fit_index(
        "Y ~ S", observational=converted.assign(Y=2 * converted.S + 1e-3 * np.sin(converted.index))
    )
    rate, plan = 0.1 + gain, exact.power(converted, 2 * gain, 10_000)
    assert plan.se == pytest.approx(2 * np.sqrt((0.09 + rate * (1 - rate)) / 5000), rel=1e-3)
    assert exact.power(converted, 2 * gain, int(plan.rows_needed)).power == pytest.approx(
        0.8, abs=0.002
    )


def test_a_rare_event_s_plan_needs_no_arms_in_its_pilot():
    """The truth adds up the test's verdicts over the small arm's counts of events."""
    early = 1 * (np.arange(5000) % 3 == 0)
    exact = ps.fit_index(
        "Y ~ S", observational=pd.DataFrame({"S": early, "Y": early + 1e-3 * np.sin(range(5000))})
    )
    armless = pd.DataFrame({"S": [1, 0], "n": [10**6, 99 * 10**6]})
    plan = exact.power(armless, 0.015, 20_000, 0.98, freq_weights="n")
    events = np.arange(16)
    cells = [
        (k, *cell)
        for k in events
        for cell in [(0, 1, k), (0, 0, 400 - k), (1, 1, 490), (1, 0, 19_110)]
    ]
    frame = pd.DataFrame(cells, columns=["events", "A", "S", "n"])
    rejects = exact.estimate(frame, treatment="A", by="events", freq_weights="n").pvalues < 0.05
    assert plan.power == pytest.approx(stats.binom.pmf(events, 400, 0.01) @ rejects, abs=0.03)


def test_a_log_link_s_treated_arm_spreads_with_its_mean():
    counts = ps.fit_index(
        "Y ~ S", observational=history.assign(Y=np.exp(history.S / 4)), family="poisson"
    )
    values = counts.predict(pilot)
    plan = counts.power(pilot, values.mean(), 2000)
    assert plan.se**2 - plan.floor**2 == pytest.approx((1 + 4) * values.var() / 1000, rel=0.1)


def test_draws_without_an_event_are_no_rejections():
    records = pd.DataFrame({"S": 1 * (np.arange(50_000) < 100)})
    rare = ps.fit_index(
        "Y ~ S", observational=records.assign(Y=records.S + np.sin(range(50_000)) / 100)
    )
    assert rare.power(records, 0.001, 50).power < 0.05


def test_a_plan_keeps_a_share_between_zero_and_one():
    index, pilot = index_of("R ~ S", family="binomial"), people(2000, 1)
    with pytest.raises(ps.ProxsurrError, match=r"percentage point is 0\.01"):
        index.power(pilot, 2)
    high = pilot.assign(S=pilot.S + 3)
    assert index.power(high, rows=400).mde < 1 - index.predict(high).mean()
    assert index.power(high, rows=4).mde == np.inf


def test_the_outcome_is_no_covariate():
    with pytest.raises(ps.ProxsurrError, match="contains the outcome 'Y'"):
        index_of().power(people(200, 1), 1, covariates="X + Y")


def test_a_logit_index_s_treated_arm_has_the_spread_of_a_shifted_surrogate():
    low = history.assign(S=history.S + 3)
    index, normal = index_of("R ~ S", family="binomial", observational=low), people(50_000, 2)
    before, after = (index.predict(normal.assign(S=normal.X + move)) for move in (0, 0.5))
    plan = index.power(normal.assign(S=normal.X), after.mean() - before.mean(), 10**6, 0.1)
    expected = before.var() / 900_000 + after.var() / 100_000
    assert plan.se**2 - plan.floor**2 == pytest.approx(expected, rel=0.04)


def past_spending(rng, rows, effect):
    past, arm = rng.lognormal(0, 1, rows), rng.integers(2, size=rows)
    spent = past * rng.lognormal(0, 0.3, rows) + effect * arm
    return pd.DataFrame({"A": arm, "past": past, "S": spent})


def test_a_long_tailed_covariate_costs_the_power_that_it_does_in_simulations():
    rng, exact = np.random.default_rng(0), exact_index()
    plan = exact.power(past_spending(rng, 200_000, 0), 0.25, 500, covariates="past")
    draws = (past_spending(rng, 500, 0.25) for _ in range(500))
    fits = (exact.estimate(own, treatment="A", effect="A + past") for own in draws)
    assert plan.power == pytest.approx(np.mean([f.pvalues["A"] < 0.05 for f in fits]), abs=0.07)


def test_a_rehearsed_draw_is_lengthened_by_the_factor_at_its_own_quantile():
    draws = Rehearsal(np.array([2.0, -1, 1, -2]), np.full(4, 3.0), np.ones(4), np.ones((2, 4)))
    longer = draws.lengthened(np.array([[1.0, 2], [3, 1]]))
    lengths = np.sqrt(longer.variances + longer.skews)
    np.testing.assert_allclose(lengths, [[4, 2, 4, 2], [2, 6, 2, 6]])


def test_a_small_arm_with_a_mild_skew_has_the_power_that_it_does_in_simulations():
    rng, exact, arm = np.random.default_rng(0), exact_index(), 1 * (np.arange(512) < 51)
    plan = exact.power(pd.DataFrame({"S": rng.gamma(4, size=200_000)}), -0.8, 512, 0.1)
    draws = (pd.DataFrame({"A": arm, "S": rng.gamma(4, size=512) - 0.8 * arm}) for _ in range(800))
    rejected = [exact.estimate(own, treatment="A").pvalues["A"] < 0.05 for own in draws]
    assert plan.power == pytest.approx(np.mean(rejected), abs=0.05)


def test_a_proxy_with_a_large_mean_changes_no_plan():
    def plan(shift):
        records, rows = (own.assign(W=own.W + shift) for own in (history, pilot))
        found = index_of(observational=records, groups="site").power(rows, 0.5, covariates="X")
        return found.power, found.mde, found.rows_needed

    np.testing.assert_allclose(plan(1e6), plan(0), rtol=1e-5)


def five_covariates(rng, rows, effect):
    arm, (noise, *values) = np.arange(rows) % 2, rng.standard_normal((6, rows))
    columns = dict(zip("BDEFG", values, strict=True))
    return pd.DataFrame(columns).assign(A=arm, S=sum(values) / 2 + noise + effect * arm)


def test_a_small_experiment_pays_for_its_covariates_as_in_simulations():
    rng, exact, terms = np.random.default_rng(0), exact_index(), "B + D + E + F + G"
    plan = exact.power(five_covariates(rng, 100_000, 0), 0.9, 40, covariates=terms)
    draws = (five_covariates(rng, 40, 0.9) for _ in range(800))
    fits = [exact.estimate(own, treatment="A", effect=f"A + {terms}") for own in draws]
    assert plan.power == pytest.approx(np.mean([f.pvalues["A"] < 0.05 for f in fits]), abs=0.05)
    assert plan.se == pytest.approx(np.std([f.params["A"] for f in fits]), rel=0.05)


def test_a_pilots_arms_do_not_hide_its_long_tailed_covariate():
    rows = past_spending(np.random.default_rng(0), 200_000, 0)
    plans = (exact_index().power(rows, 0.25, 512, 0.5, a, covariates="past") for a in (None, "A"))
    without, with_arms = (plan.power for plan in plans)
    assert with_arms == pytest.approx(without, abs=0.04)


def test_a_plan_needs_more_rows_than_terms():
    with pytest.raises(ps.ProxsurrError, match="too few beside the 24 terms"):
        index.power(pilot, 0.3, 20, covariates="C(site)")
    assert index.power(pilot, 50, 10_000, covariates="C(site)").rows_needed > 26
