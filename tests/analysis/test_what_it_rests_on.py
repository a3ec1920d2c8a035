"""Bias bounds, the decomposition, balance, and subgroups that are thin or moved."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS
from models import exact_index, job_corps_model, model
from numpy.testing import assert_allclose
from schools import absorbing, study, with_dummies, words

import proxsurr as ps

exp, obs = study()


def largest_bias(r2, surrogates="S", covariates="X"):
    def left(formula, frame):
        return np.mean(smf.ols(formula, frame).fit().resid ** 2)

    both = f"{surrogates} + {covariates}"
    product = r2 * left(f"Y ~ {both}", obs) * left(f"A ~ {both}", exp)
    return np.sqrt(product) / left(f"A ~ {covariates}", exp)


@pytest.mark.parametrize("absorb", [None, "school"])
def test_bias_bounds_by_hand_and_from_a_file(absorb, tmp_path):
    fit = absorbing(exp, obs, absorb).fit()
    found, bias = fit.bias_bounds(0.05), largest_bias(0.05, "S", "X + C(school)" if absorb else "X")
    lower, upper, ci_lower, ci_upper = found.loc["A"]
    assert_allclose([lower, upper], [fit.params.A - bias, fit.params.A + bias])
    margins = np.array([lower - ci_lower, ci_upper - upper]) / fit.bse.A
    assert ((margins > 1.645) & (margins < 1.96)).all()
    fit.bridge.save(tmp_path / "index.json")
    index = ps.load_index(tmp_path / "index.json")
    loaded = index.estimate(exp, treatment="A", effect="A + X", absorb=absorb)
    assert_allclose(loaded.bias_bounds(0.05), found, rtol=1e-3)


def test_no_direct_effect_gives_the_plain_interval():
    fit = absorbing(exp, obs, None).fit()
    assert_allclose(
        fit.bias_bounds(0).loc["A"], [*fit.params, *fit.params, *fit.conf_int().loc["A"]]
    )


def test_bias_bounds_refuse_proxies_and_what_is_no_share():
    with pytest.raises(ps.ProxsurrError, match="for the standard index"):
        model(exp, obs).fit().bias_bounds()
    with pytest.raises(ps.ProxsurrError, match="between 0 and 1"):
        model(exp, obs, "Y ~ S + X").fit().bias_bounds(5)


def test_the_horizon_curve_has_the_bounds_of_each_period():
    frames = {"experimental": exp, "observational": obs}
    curve = ps.horizon_curve("Y ~ X", periods=["S", "W"], treatment="A", effect="A + X", **frames)
    found = curve.bias_bounds(0.02)
    expected = [largest_bias(0.02, surrogates) for surrogates in ("S", "S + W")]
    assert_allclose((found.upper - found.lower) / 2, expected)
    assert "Bias bounds" in str(curve)


def test_the_decomposition_by_hand():
    fit = model(exp, obs, weights="w").fit(cov_type="HC0", weak_robust=False)
    found = fit.decomposition()
    bridge = IV2SLS.from_formula("Y ~ 1 + S + X + [W ~ Z]", obs, weights=obs.w).fit()
    for term in ("S", "W"):
        moved = smf.wls(f"{term} ~ A + X", exp, weights=exp.w).fit(cov_type="HC0")
        slope, gap = bridge.params[term], moved.params.A
        error = np.hypot(slope * moved.bse.A, gap * bridge.std_errors[term])
        columns = ["coefficient", "gap", "contribution", "se"]
        assert_allclose(found.loc[term, columns], [slope, gap, slope * gap, error])
    assert found.contribution["X"] == 0


@pytest.mark.parametrize("options", [{}, {"absorb": "school"}, {"effect": "A * X"}])
def test_contributions_add_up_in_each_arm(options):
    trial, formula = exp.assign(A=exp.A * (1 + exp.girl)), "Y ~ S * X + C(cohort) + I(S**2) | W"
    fit = model(trial, obs, formula, control=0, **options).fit()
    found = fit.decomposition()
    assert_allclose(found.contribution.groupby("effect").sum(), fit.params)
    assert found.coefficient.xs("C(cohort)", level="term").isna().all()


def test_a_lone_surrogate_contributes_the_effect_with_its_interval():
    fit = model(exp, obs, "Y ~ S + X").fit()
    found = fit.decomposition().loc["S", ["contribution", "se", "pvalue", "ci_lower", "ci_upper"]]
    assert_allclose(found, fit.summary_frame().drop(columns="tvalue").loc["A"], rtol=1e-6)


def test_the_geds_part_in_job_corps(job_corps):
    found = job_corps_model(job_corps).fit().decomposition()
    assert found.contribution["geddegree"] == pytest.approx(3.98, abs=0.005)


@pytest.mark.parametrize("build", [absorbing, with_dummies])
def test_the_balance_table_compares_within_strata_on_each_covariates_rows(build):
    trial = exp.assign(age=exp.Z2.where(exp.index % 7 > 0))
    fit = build(trial, obs, proxy=True, weights="w").fit(cov_type="HC0")
    assert list(fit.balance_table().as_frame().covariate) == ["X", "W"]
    table = fit.balance_table("age + girl")
    assert "within school" in words(table)
    for row in table.as_frame().itertuples():
        own = trial.dropna(subset=row.covariate)
        oracle = smf.wls(f"{row.covariate} ~ A + C(school)", own, weights=own.w).fit(cov_type="HC0")
        means = [np.average(arm[row.covariate], weights=arm.w) for _, arm in own.groupby("A")]
        spread = np.sqrt(np.cov(own[row.covariate], aweights=own.w, ddof=0))
        assert_allclose([row.control_mean, row.arm_mean, row.rows], [*means, len(own)])
        assert_allclose([row.difference, row.se], [oracle.params.A, oracle.bse.A])
        assert_allclose(row.std_diff, oracle.params.A / spread)


def test_the_balance_table_with_several_arms():
    trial = exp.assign(A=exp.A * (1 + exp.girl))
    found = model(trial, obs, control=0).fit().balance_table("X + C(cohort)").as_frame()
    columns = [trial.X, *(1 * (trial.cohort == level) for level in range(1, 5))]
    means = np.array([column.groupby(trial.A).mean() for column in columns])
    assert_allclose(found.arm_mean, means[:, 1:].ravel())
    assert_allclose(found.difference, (means[:, 1:] - means[:, :1]).ravel())


def test_the_bridges_r_squared():
    absorbed = absorbing(exp, obs, "school + cohort", weights="w").fit().bridge
    oracle = smf.wls("Y ~ S + X + C(school) + C(cohort)", obs, weights=obs.w).fit()
    assert_allclose(absorbed.rsquared, oracle.rsquared)
    fit, oracle = model(exp, obs).fit(), IV2SLS.from_formula("Y ~ 1 + S + X + [W ~ Z]", obs).fit()
    assert_allclose(fit.bridge.rsquared, oracle.rsquared)
    assert f"R2 = {oracle.rsquared:.4f}" in str(fit.summary())


@pytest.mark.parametrize("shift", [0, 1])
def test_the_summary_shows_a_proxy_that_differs_between_the_arms(shift):
    trial = exp.assign(W=exp.W - shift * exp.A)
    text = words(model(trial, obs).fit(cov_type="HC0").summary())
    oracle = smf.ols("W ~ A + X", trial).fit(cov_type="HC0")
    assert f"{oracle.tvalues.A:.2f} {oracle.pvalues.A:.3f}" in text
    assert ("A proxy differs between the arms" in text) == (oracle.pvalues.A < 0.05)


def test_a_thin_subgroup_has_a_reason_and_spares_the_others():
    thin = exp.index.isin(exp.index[exp.A == 1][:2])
    found = model(exp.assign(group=exp.girl.mask(thin, -1)), obs).fit().subgroup_effects("group")
    table = found.summary_frame()
    assert table.loc["A:group[-1]"].isna().all()
    assert list(found.reasons.index) == ["A:group[-1]"]
    assert words(found.reasons.iloc[0]) in words(found)
    for level in (0, 1):
        alone = model(exp[~thin & (exp.girl == level)], obs).fit(weak_robust=False)
        assert_allclose(table.iloc[level + 1, :2], [alone.params.A, alone.bse.A])


@pytest.mark.parametrize("absorb", [None, "school"])
def test_a_subgroup_column_that_differs_between_the_arms_is_flagged(absorb):
    fit = absorbing(exp.assign(passed=exp.Z2 + exp.A > 0.5), obs, absorb).fit()
    with pytest.warns(UserWarning, match="'passed' differs between the arms"):
        assert "differs between the arms" in words(fit.subgroup_effects("passed"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "differs" not in str(fit.subgroup_effects("girl"))


@pytest.mark.parametrize("seed", range(3))
def test_a_proxy_with_no_coefficient_has_no_contribution_whatever_its_gap(seed):
    data = ps.datasets.simulate_gaussian(seed=seed)
    trial, records = data.experimental, data.observational
    noise = np.random.default_rng(seed).normal(size=len(records))
    index = ps.fit_index(
        "Y ~ S | W", instruments="Z", observational=records.assign(Y=records.S + noise)
    )
    found = index.estimate(trial.assign(W=trial.W + trial.A), treatment="A").decomposition()
    assert_allclose(found.pvalue["W"], index.pvalues["W"], rtol=1e-3)


def test_arms_that_tie_on_the_only_surrogate_have_a_contribution_of_zero_with_an_error():
    rows = np.arange(400)
    tied = pd.DataFrame({"A": rows // 200, "S": 1 * (rows % 200 < 30)})
    fit = exact_index().estimate(tied, treatment="A")
    found = fit.decomposition().loc["S"]
    assert_allclose([found.contribution, found.se], [0, fit.bse.A], atol=1e-12)
