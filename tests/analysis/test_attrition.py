"""Rows lost by arm, and Lee's bounds."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from dense import experiment_alone, matrix
from models import model
from numpy.testing import assert_allclose
from schools import absorbing, least_squares, study, with_dummies, words

import proxsurr as ps

full, obs = study(600, 4)
LUCK = np.random.default_rng(0).random(len(full))


def losing(control, treated, frame=full):
    stays = np.where(frame.A, treated, control) < LUCK
    return frame.assign(S=frame.S.where(stays), Y=frame.Y.where(stays), lost=1 - stays)


exp = losing(0.3, 0.1)
FUSED = {"treatment": "A", "experimental": exp, "observational": full}
RESULTS = {
    "linear": lambda: model(exp, obs).fit(),
    "absorbed": lambda: absorbing(exp, obs).fit(),
    "index": lambda: ps.fit_index("Y ~ S", observational=obs).estimate(exp, treatment="A"),
    "cross-fitted": lambda: model(exp, obs).fit_crossfit(repeats=1, folds=2),
    "outcomes": lambda: model(exp, obs, "Y + Z2 ~ S + X").fit(),
    "one sample": lambda: ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=exp).fit(
        repeats=1
    ),
    "grounding": lambda: ps.ExperimentalGrounding.from_formula("Y ~ X", bias="X", **FUSED).fit(
        repeats=1
    ),
    "confounding": lambda: ps.ConfoundingFunction.from_formula(
        "Y ~ X", modifiers="X", confounding="X", **FUSED
    ).fit(repeats=1),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_every_summary_counts_the_rows_by_arm(kind):
    result, counts = RESULTS[kind](), pd.crosstab(exp.A, exp.lost)
    text = words(result.summary())
    for arm, used, dropped in counts.itertuples():
        assert f"Arm {arm} | {used} {dropped}" in text
    assert "every arm loses the same share" in text
    test = result.outcome("Y").attrition_test()
    assert_allclose(test.table[["used", "dropped"]], counts)
    assert test.pvalue < 1e-4


@pytest.mark.parametrize("absorb", [None, "school"])
def test_the_test_is_the_effect_regression_of_being_lost(absorb):
    found = absorbing(exp, obs, absorb, weights="w").fit(cov_type="HC0").attrition_test()
    terms = "A + X + C(school)" if absorb else "A + X"
    oracle = smf.wls(f"lost ~ {terms}", exp, weights=exp.w).fit(cov_type="HC0")
    assert_allclose(found.table.loc[1, ["estimate", "se"]], [oracle.params.A, oracle.bse.A])
    assert_allclose(found.pvalue, oracle.pvalues.A)


def test_a_covariate_that_the_lost_rows_lack_is_left_out():
    found = model(exp.assign(X=exp.X.mask(exp.lost == 1)), obs).fit(cov_type="HC0")
    oracle = smf.ols("lost ~ A", exp).fit(cov_type="HC0")
    assert_allclose(found.attrition_test().pvalue, oracle.pvalues.A)


def test_without_attrition_there_is_no_test_and_the_bounds_are_the_estimate():
    fit = model(full, obs, "Y ~ S + X").fit(cov_type="HC0")
    assert np.isnan(fit.attrition_test().pvalue)
    expected = [fit.params.A, fit.params.A, *fit.conf_int().loc["A"]]
    assert_allclose(fit.attrition_bounds().loc["A"], expected, rtol=1e-6)


def trimmed_by_hand(index, arm, weights):
    """Keep the same share of each arm, from its bottom or its top, splitting the row at the cut."""
    seen = ~np.isnan(index)
    share = min(np.average(seen[arm == a], weights=weights[arm == a]) for a in (0, 1))

    def mean(a, sign):
        own = seen & (arm == a)
        order = np.argsort(sign * index[own])
        reached = np.minimum(np.cumsum(weights[own][order]), share * weights[arm == a].sum())
        return np.average(index[own][order], weights=np.diff(reached, prepend=0))

    return np.array([mean(1, 1) - mean(0, -1), mean(1, -1) - mean(0, 1)])


@pytest.mark.parametrize("rates", [(0.3, 0.1), (0.05, 0.4)])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("ties", [False, True])
def test_the_bounds_are_lees(rates, weights, ties):
    frame = losing(*rates, full.assign(Y=(full.Y / 3).round()) if ties else full)
    found = experiment_alone(frame, "A", weights).fit().attrition_bounds().loc["A"]
    given = frame.w.to_numpy() if weights else np.ones(len(frame))
    oracle = trimmed_by_hand(frame.Y.to_numpy(), frame.A.to_numpy(), given)
    assert_allclose(found[["lower", "upper"]], oracle, rtol=1e-8)


@pytest.mark.parametrize("rates", [(0.4, 0.1), (0.1, 0.4)])
def test_the_interval_against_a_bootstrap_of_both_samples(rates):
    """The bounds are far apart, so each end is 1.645 standard errors from its bound."""
    trial, records, rng = losing(*rates), obs.iloc[:150], np.random.default_rng(0)
    h, y, arm = matrix("S", records), records.Y.to_numpy(), trial.A.to_numpy()
    theirs = np.column_stack([np.ones(len(trial)), trial.S])
    draws = [
        trimmed_by_hand(
            theirs @ least_squares(h, y, rng.exponential(size=len(h))),
            arm,
            rng.exponential(size=len(arm)),
        )
        for _ in range(1000)
    ]
    fit = model(trial, records, "Y ~ S", effect="A").fit(cov_type="HC0", weak_robust=False)
    lower, upper, ci_lower, ci_upper = fit.attrition_bounds().loc["A"]
    assert_allclose([lower - ci_lower, ci_upper - upper], 1.645 * np.std(draws, axis=0), rtol=0.08)


def test_the_bounds_trim_the_index_with_its_absorbed_levels():
    built = (build(exp, obs) for build in (absorbing, with_dummies))
    found, expected = (each.fit(cov_type="HC0").attrition_bounds() for each in built)
    assert_allclose(found[["lower", "upper"]], expected[["lower", "upper"]], rtol=1e-8)
    assert_allclose(found, expected, atol=0.02)


def test_each_arm_is_bounded_against_the_control():
    trial = exp.assign(A=exp.A * (1 + exp.girl))
    found = experiment_alone(trial, "A", control=0).fit().attrition_bounds()
    for arm in (1, 2):
        own = trial[trial.A.isin([0, arm])]
        oracle = trimmed_by_hand(own.Y.to_numpy(), own.A.to_numpy() // arm, np.ones(len(own)))
        assert_allclose(found.iloc[arm - 1, :2], oracle)


def test_the_bounds_need_the_weights_of_the_lost_rows():
    fit = model(exp.assign(w=exp.w.mask(exp.lost == 1)), obs, weights="w").fit()
    with pytest.raises(ps.ProxsurrError, match="a weight for every assigned row"):
        fit.attrition_bounds()


@pytest.mark.parametrize(("absorb", "groups"), [("school", None), (None, "school")])
def test_lost_rows_without_a_stratum_or_cluster_do_not_pass_for_no_attrition(absorb, groups):
    trial = exp.assign(school=exp.school.mask(exp.lost == 1))
    fit, reason = absorbing(trial, obs, absorb).fit(groups=groups), "'school' is missing in"
    assert reason in fit.attrition_test().null
    with pytest.raises(ps.ProxsurrError, match=f"{reason} {exp.lost.sum()} rows"):
        fit.attrition_bounds()
    never_assigned = absorbing(trial.assign(A=trial.A.mask(trial.lost == 1)), obs, absorb)
    assert np.isfinite(never_assigned.fit(groups=groups).attrition_bounds()).all(axis=None)


def test_with_whole_schools_assigned_the_bounds_leave_out_their_values_as_the_estimate_does():
    trial = full.assign(A=full.school.rank(method="dense") % 2)
    fit = absorbing(trial, obs, {"observational": "school"}).fit(groups="school")
    assert_allclose(fit.attrition_bounds().loc["A", ["lower", "upper"]], fit.params["A"])


@pytest.mark.parametrize("options", [{"effect": "A * C(k)"}, {"absorb": {"experimental": "k"}}])
def test_the_trimming_weights_blocks_as_the_effect_does(options):
    rng = np.random.default_rng(0)
    block, noise = rng.integers(2, size=50_000), rng.standard_normal(50_000)
    a = 1 * (rng.random(50_000) < np.where(block, 0.9, 0.1))
    s = np.where(rng.random(50_000) < 0.2 * (1 - a), np.nan, 1.5 * a + 4 * block + noise)
    fit = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S",
        treatment="A",
        experimental=pd.DataFrame({"k": block, "A": a, "S": s}),
        observational=pd.DataFrame({"S": noise, "Y": noise + 1e-3 * block}),
        **options,
    ).fit()
    mixture = np.sort(4 * block + noise)
    expected = 1.5 + np.array([mixture[:40_000].mean(), mixture[10_000:].mean()]) - mixture.mean()
    assert_allclose(fit.attrition_bounds().loc["A", ["lower", "upper"]], expected, atol=0.06)


@pytest.mark.parametrize("estimand", ["ate", "att", "regression"])
def test_retention_that_varies_with_the_chances_leaves_the_bounds_at_a_constant_effect(estimand):
    rng = np.random.default_rng(0)
    block, noise = rng.integers(2, size=100_000), 0.2 * rng.standard_normal(100_000)
    a = 1 * (rng.random(100_000) < np.where(block, 0.9, 0.5))
    s = np.where(rng.random(100_000) < np.where(block, 0.5, 0.9), a + noise, np.nan)
    fit = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S",
        treatment="A",
        experimental=pd.DataFrame({"k": block, "A": a, "S": s}),
        observational=pd.DataFrame({"S": noise, "Y": noise + 1e-3 * block}),
        absorb={"experimental": "k"},
        estimand=estimand,
    ).fit()
    assert_allclose(fit.attrition_bounds().loc["A", ["lower", "upper"]], 1, atol=0.02)


def test_the_checks_allow_for_a_chance_that_is_curved_in_a_covariate():
    """Dropout and W follow log V, as the chance does. The treatment moves neither."""
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(10):
        x, noise = rng.standard_normal((2, 2000))
        trial = full.sample(2000, replace=True, random_state=rng).assign(V=np.exp(x), W=x + noise)
        trial["A"] = 1 * (rng.logistic(size=2000) < x / 2)
        trial["S"] = trial.S.where(rng.logistic(size=2000) < 1.5 + x)
        fit = ps.fit_index("Y ~ S | W", instruments="Z", observational=obs).estimate(
            trial, treatment="A", effect="A * V"
        )
        pvalues.append([fit.attrition_test().pvalue, fit.balance_test().pvalue])
    assert (np.median(pvalues, axis=0) > 0.15).all()


def test_counts_in_equal_arms_give_the_bounds_of_their_rows():
    arm, place = np.divmod(np.arange(200), 100)
    for lost in range(10, 30):
        rows = full.iloc[:200].assign(A=arm, n=1 + place % 3).reset_index(drop=True)
        rows["S"] = rows.S.where(place >= np.where(arm, 10, lost))
        counted = model(rows, obs, "Y ~ S", effect="A", freq_weights={"experimental": "n"})
        repeated = model(rows.loc[rows.index.repeat(rows.n)], obs, "Y ~ S", effect="A")
        assert_allclose(*(own.fit().attrition_bounds() for own in (counted, repeated)), rtol=1e-8)
