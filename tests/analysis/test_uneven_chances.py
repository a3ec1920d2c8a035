"""Where the chance of treatment jumps in a covariate, follow-ups allow for it as the fit does."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from launches import people
from numpy.testing import assert_allclose

import proxsurr as ps

OPTIONS = {"treatment": "A", "effect": "A * X"}


def jumping(rows, seed, moves=(0.0,), in_surrogate=2, in_outcome=0):
    """The chance is 30% below X = 0 and 70% above, where S or Y also jumps."""
    frame, rng = people(rows, seed, [0] * len(moves)), np.random.default_rng([seed, 1])
    frame["A"] = 1 * (rng.random(rows) < np.where(frame.X > 0, 0.7, 0.3))
    added = frame.A * np.asarray(moves)[frame.test] + in_surrogate * (frame.X > 0)
    return frame.assign(S=frame.S + added, Y=frame.Y + added + in_outcome * (frame.X > 0))


def words(printed):
    return " ".join(str(printed).split())


history, trial = people(20_000, 0), jumping(20_000, 1)
standard = ps.fit_index("Y ~ S + X", observational=history)
proximal = ps.fit_index("Y ~ S + X | W", instruments="Z", observational=history)


def test_the_confounding_test_finds_no_gap_between_two_effects_of_zero():
    fit = proximal.estimate(trial, **OPTIONS)
    test = fit.confounding_test()
    assert abs(test.table.tvalue["difference"]) > 4 and test.pvalue > 0.01
    assert_allclose(
        test.table.loc["proximal", ["ci_lower", "ci_upper"]], fit.conf_int().loc["A"], 0.02
    )
    assert test.table.ci_lower["standard"] < 0 < test.table.ci_upper["standard"]


@pytest.mark.parametrize("absorb", [None, "test"])
@pytest.mark.parametrize("index", [standard, proximal])
def test_the_diagnostic_takes_no_jump_in_the_outcome_for_a_direct_effect(index, absorb):
    frame = jumping(20_000, 3, np.zeros(4), in_surrogate=0, in_outcome=2)
    found = index.estimate(frame, absorb=absorb, **OPTIONS).iv_diagnostic()
    right = smf.ols("Y ~ A + S + X + I(X > 0)", frame).fit().params["A"]
    ols, last = found.table.iloc[0], found.table.iloc[-1]
    assert last.tvalue > 5 and last.pvalue > 0.01 and ols.ci_lower < right < ols.ci_upper
    assert "curved in the covariates" in words(found) and not found.fits["OLS"].weak_robust
    direct = frame.assign(Y=frame.Y + 0.3 * frame.A)
    assert (index.estimate(direct, **OPTIONS).iv_diagnostic().table.pvalue < 0.001).all()


def test_the_diagnostic_does_not_control_for_a_function_of_the_proxy():
    frame = people(2000, 4)
    plain, squared = (
        proximal.estimate(frame, treatment="A", effect=effect).iv_diagnostic().table
        for effect in ("A + X", "A + X + W + np.exp(W)")
    )
    assert_allclose(squared, plain)


def test_a_back_test_takes_no_bias_of_the_regression_for_the_index_s_error():
    past = jumping(40_000, 2, np.linspace(-1, 1, 10), in_surrogate=0, in_outcome=3)
    check = proximal.backtest(past, by="test", **OPTIONS)
    assert abs(check.mean_error) < 0.15  # The plain regression's bias is 0.5.


def test_tables_say_that_an_interval_covers_a_second_estimate():
    fit = standard.estimate(trial, **OPTIONS)
    low, high = fit.conf_int().loc["A"]
    assert f"A in (1): [{low:.3f}, {high:.3f}]" in words(ps.compare([fit], digits=3))
    both = ps.fit_index("Y + V ~ S + X", observational=history)
    for result in both.estimate(trial, **OPTIONS), standard.estimate(trial, by="region", **OPTIONS):
        assert "also covers an estimate" in words(result.summary())
    plain = standard.estimate(history, treatment="A", by="region")
    assert "also covers" not in words(plain.summary())
    assert "far wider" not in words(ps.compare([plain]))


def test_the_balance_table_takes_crossed_categories_for_strata():
    frame = trial.assign(G=trial.site % 6, H=trial.X > 0)
    fit = standard.estimate(frame, treatment="A", effect="A + C(G) * C(H) + Z", cov_type="HC0")
    found, oracle = fit.balance_table("X"), smf.ols("X ~ A + C(G) * C(H)", frame).fit()
    assert_allclose(found.as_frame().difference, oracle.params["A"])
    assert "within G:H" in words(found)
    assert fit.balance_table().as_frame().covariate.tolist() == ["Z"]


def test_the_diagnostic_of_a_logit_bridge_names_its_scale():
    fit = ps.fit_index("R ~ S", observational=history, family="binomial").estimate(
        history, treatment="A"
    )
    assert "on the logit scale" in words(fit.iv_diagnostic().summary())


def test_joint_tests_have_a_p_value_and_power_in_blocks_with_small_arms():
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(15):
        frame = people(600, seed).eval("site = site % 10")
        treated = rng.random(600) < np.where(frame.site % 2, 0.8, 0.2)
        frame["A"] = treated * rng.integers(1, 4, 600)
        frame["S"] = frame.S.where(rng.random(600) < 0.9 - 0.3 * treated)
        fit = proximal.estimate(frame, treatment="A", control=0, absorb="site")
        plain = standard.estimate(frame, treatment="A", control=0, absorb="site")
        pvalues.append([fit.attrition_test().pvalue, plain.wald_test(np.eye(3)).pvalue])
    attrition, effects = np.transpose(pvalues)
    assert (attrition < 0.05).all() and np.isfinite(effects).all()


def test_a_moved_subgroup_column_is_found_beside_its_baseline():
    frame, rng = people(1000, 3), np.random.default_rng(0)
    frame["before"] = 1 * (frame.X > 0)
    frame["after"] = frame.before | (frame.A * (rng.random(1000) < 0.1))
    fit = standard.estimate(frame, treatment="A", effect="A + before")
    with pytest.warns(UserWarning, match="'after' differs between the arms"):
        fit.subgroup_effects("after")


def test_a_band_of_high_chances_is_allowed_for_in_a_small_sample():
    covered = 0
    for seed in range(60):
        frame, rng = people(200, seed, [0]), np.random.default_rng([seed, 1])
        inside = frame.X.abs() < 0.6
        frame = frame.assign(A=1 * (rng.random(200) < 0.25 + inside / 2), S=frame.S + 4 * inside)
        covered += standard.estimate(frame, **OPTIONS).pvalues["A"] > 0.05
    assert covered >= 53
