"""The effect on compliers, against 2SLS and Fieller's formula."""

import numpy as np
import pandas as pd
import pytest
from dense import experiment_alone, matrix
from linearmodels.iv import IV2SLS
from models import model
from numpy.testing import assert_allclose
from schools import absorbing, assert_same, influence, least_squares, study, with_dummies
from scipy import stats

import proxsurr as ps

exp, obs = study()
exp = exp.assign(took=1 * (exp.Z2 + 1.5 * exp.A > 1))


@pytest.mark.parametrize("weights", [None, "w"])
def test_an_exact_index_gives_two_stage_least_squares(weights):
    fit = experiment_alone(exp, "A + X", weights).fit(cov_type="HC0", weak_robust=False)
    oracle = IV2SLS.from_formula("Y ~ 1 + X + [took ~ A]", exp, weights=exp.get(weights)).fit()
    found = fit.late("took")
    assert_allclose([found.params.A, found.bse.A], [oracle.params.took, oracle.std_errors.took])
    assert_allclose(found.conf_int().loc["A"], oracle.conf_int().loc["took"])


def test_the_interval_is_fiellers_and_carries_the_bridges_error():
    h, theirs, d = matrix("S + X", obs), matrix("S + X", exp), matrix("A + X", exp)

    def effects(weights):
        ours, records = np.split(weights, [len(exp)])
        index = theirs @ least_squares(h, obs.Y.to_numpy(), records)
        return least_squares(d, np.column_stack([index, exp.took]), ours)[1]

    ones = np.ones(len(exp) + len(obs))
    values, scores = effects(ones), influence(effects, ones)
    form = np.outer(values, values) - stats.chi2.ppf(0.95, 1) * scores.T @ scores
    found = model(exp, obs, "Y ~ S + X").fit(cov_type="HC0").late("took")
    ends = np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]])
    assert_allclose(found.conf_int().loc["A"], np.sort(ends), rtol=1e-6)
    gradient = np.array([1, -values[0] / values[1]]) / values[1]
    assert_allclose(found.bse.A, np.linalg.norm(scores @ gradient), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "cov_type"), [("Y ~ S + X", "robust"), ("Y ~ S + X | W", "HC0")]
)
def test_perfect_take_up_gives_the_effect_itself(formula, cov_type):
    fit = model(exp.assign(took=exp.A == 1), obs, formula).fit(cov_type=cov_type)
    assert_same(fit.late("took"), fit, rtol=1e-7)


def test_take_up_that_may_be_zero_gives_no_finite_interval():
    took = (exp.groupby("A").cumcount() < 40 + exp.A) * 1
    found = model(exp.assign(took=took), obs, effect="A").fit().late("took")
    assert np.isinf(found.conf_int().loc["A"]).all()


@pytest.mark.parametrize(
    ("took", "message"),
    [
        (0, "took"),
        (exp.took.map({0: "no", 1: "yes"}), "must be 0 or 1"),
        (exp.X / 2 + 0.5, "no compliers"),
        (2 - exp.took, "runs from 1 to 2"),
    ],
    ids=["nobody", "text", "a covariate", "coded 1 and 2"],
)
def test_unusable_take_up_is_refused(took, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        model(exp.assign(took=took), obs).fit().late("took")


def test_each_arm_is_compared_with_the_control():
    trial, options = exp.assign(A=exp.A * (1 + exp.girl)), {"effect": "A", "control": 0}
    found = model(trial, obs, **options).fit(cov_type="HC0").late("took").summary_frame()
    for arm in (1, 2):
        alone = model(trial[trial.A.isin([0, arm])], obs, **options).fit(cov_type="HC0")
        assert_allclose(found.iloc[[arm - 1]], alone.late("took").summary_frame(), rtol=1e-5)


def test_rows_without_take_up_are_left_out_of_both_effects():
    holed = exp.assign(took=exp.took.where(exp.index % 6 > 0))
    found = model(holed, obs).fit().late("took")
    assert_same(found, model(holed.dropna(), obs).fit().late("took"))
    assert found.nobs == holed.took.count() + len(obs)


def test_absorbing_equals_dummies():
    built = (build(exp, obs, weights="w") for build in (absorbing, with_dummies))
    assert_same(*(each.fit(cov_type="CR1", groups="town").late("took") for each in built))


def test_take_up_that_varies_with_the_chances_is_refused_as_an_effect_would_be():
    """Compliers gain 0.5 / 0.69 on average, but the additive ratio is near 1.3."""
    rng = np.random.default_rng(0)
    x = rng.random(20_000) < 0.3
    a, chance = 1 * (rng.random(20_000) < np.where(x, 0.5, 0.95)), np.where(x, 0.2, 0.9)
    took = a * (rng.random(20_000) < chance)
    frame = pd.DataFrame({"X": x, "A": a, "took": took})
    frame["Y"] = 0.5 * took / chance + rng.standard_normal(20_000)
    fit = experiment_alone(frame, "A + X").fit()
    with pytest.raises(ps.ProxsurrError, match=r"average effect on 'took', which is about 0\.69"):
        fit.late("took")
    assert_allclose(fit.late("A").params, fit.params)
    assert 0.5 / 0.69 in experiment_alone(frame, "A * X").fit().late("took").confidence_set()


def test_take_up_that_is_blank_for_the_controls_is_named():
    fit = experiment_alone(exp.assign(took=exp.took.where(exp.A == 1)), "A + X", None).fit()
    with pytest.raises(ps.ProxsurrError, match="'took' is missing in every row of arm 0"):
        fit.late("took")
