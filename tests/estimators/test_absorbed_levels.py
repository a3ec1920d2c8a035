"""All that follows a fit, with absorbed levels in place of dummies."""

import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from dense import matrix
from linearmodels.iv import IVGMM
from numpy.testing import assert_allclose
from schools import absorbing, assert_same, influence, least_squares, study, with_dummies

import proxsurr as ps

exp, obs = study()
BOTH = absorbing, with_dummies
HC0 = {"cov_type": "HC0", "weak_robust": False}


@pytest.fixture(scope="module")
def pair():
    options = {"proxy": True, "instruments": "Z + Z2", "weights": "w"}
    return [build(exp, obs, **options).fit(**HC0) for build in BOTH]


def test_means_lift_and_predictions_have_the_levels_values(pair):
    found, expected = pair
    assert_same(found.arm_means, expected.arm_means)
    assert_same(found.lift, expected.lift)
    new = exp.iloc[:30].assign(school=lambda f: f.school.where(f.index > 0))
    assert_allclose(found.predict(new), expected.predict(new))
    assert found.predict(new).isna().sum() == 1


def test_the_control_mean_carries_the_error_of_the_levels():
    h, theirs = (matrix("S + X + C(school)", frame) for frame in (obs, exp))
    d, control = (matrix("A + X + C(school)", frame) for frame in (exp, exp.assign(A=0)))

    def mean(weights):
        ours, records = np.split(weights, [len(exp)])
        index = theirs @ least_squares(h, obs.Y.to_numpy(), records)
        return np.average(control @ least_squares(d, index, ours), weights=ours)

    found, weights = absorbing(exp, obs, weights="w").fit(**HC0).arm_means, np.r_[exp.w, obs.w]
    oracle = mean(weights), np.linalg.norm(influence(mean, weights))
    assert_allclose([found.params.iloc[0], found.bse.iloc[0]], oracle, rtol=1e-6)


@pytest.mark.parametrize("proxy", [False, True])
def test_the_default_error_of_the_means_is_near_that_with_dummies(proxy):
    found, expected = (b(exp, obs, proxy=proxy).fit().arm_means for b in BOTH)
    assert_allclose(found.params, expected.params)
    assert_allclose(found.bse, expected.bse, rtol=0.05)
    assert_allclose(np.ptp(found.conf_int(), axis=1), np.ptp(expected.conf_int(), axis=1), rtol=0.1)


@pytest.mark.parametrize(
    ("trial", "absorb", "reason"),
    [
        (exp, "school + cohort", "one absorbed column only"),
        (exp.drop(columns="school"), {"observational": "school"}, "no such column|lacks|has no"),
        (exp.assign(school=exp.school + 1), "school", "has no row of 12"),
        (exp.assign(school=exp.school.where(exp.index > 3)), {"observational": "school"}, "lack"),
    ],
    ids=["two columns", "no column", "a new level", "missing labels"],
)
def test_why_there_is_no_mean(trial, absorb, reason):
    found = absorbing(trial, obs, absorb).fit()
    for name in ("arm_means", "lift"):
        with pytest.raises(ps.ProxsurrError, match=f"{name} needs the values.*({reason})"):
            getattr(found, name)
    if trial.notna().all(axis=None):
        with pytest.raises(ps.ProxsurrError, match=reason):
            found.predict()
    assert "Control mean" not in found.statistics
    assert "Long-term effect" in str(found.summary())


def test_the_checks(pair):
    for check in ("confounding_test", "balance_test"):
        found, expected = (getattr(fit, check)() for fit in pair)
        assert_allclose(found.table, expected.table, rtol=1e-7)
        assert_allclose(found.pvalue, expected.pvalue, rtol=1e-7)
    found, expected = pair
    assert_allclose(found.j_stat.statistic, expected.j_stat.statistic)
    assert_allclose(found.first_stage, expected.first_stage)
    assert_allclose(found.iv_diagnostic().table, expected.iv_diagnostic().table)
    assert_allclose(found.overlap_test().table, expected.overlap_test().table.loc[["S", "X", "W"]])
    assert_allclose(found.weak_robust_set().intervals, expected.weak_robust_set().intervals, 1e-6)
    assert_allclose(found.bridge.rsquared, expected.bridge.rsquared)


def test_sensitivity_and_subgroups(pair):
    assert_allclose(*(fit.instrument_sensitivity("Z", [0, 0.5]).table for fit in pair), rtol=1e-6)
    assert_allclose(*(fit.treatment_sensitivity([0, 0.5]).table for fit in pair), rtol=1e-6)
    for by in ("girl", "district"):
        assert_same(*(fit.subgroup_effects(by) for fit in pair))


def test_the_horizon_curve():
    options = {"periods": ["S", "Z2"], "treatment": "A", "experimental": exp, "observational": obs}
    found = ps.horizon_curve("Y ~ X", effect="A + X", absorb="school", **options)
    expected = ps.horizon_curve("Y ~ X + C(school)", effect="A + X + C(school)", **options)
    assert_allclose(found.table.iloc[:, :3], expected.table.iloc[:, :3], rtol=1e-8)
    assert_allclose(found.table, expected.table, rtol=1e-3, atol=1e-9)
    assert_same(found.benchmark, expected.benchmark)


def test_gmm_is_that_of_the_demeaned_columns():
    names = ["Y", "S", "X", "W", "Z", "Z2"]
    within = obs[names] - obs.groupby("school")[names].transform("mean")
    oracle = IVGMM.from_formula("Y ~ 0 + S + X + [W ~ Z + Z2]", within).fit()
    built = (build(exp, obs, proxy=True, instruments="Z + Z2") for build in BOTH)
    found, expected = (each.fit(method="gmm", **HC0) for each in built)
    assert_allclose(found.params, expected.params, rtol=1e-8)
    assert_allclose(found.bridge.params, oracle.params[["S", "X", "W"]], rtol=1e-8)
    assert_allclose(found.j_stat.statistic, oracle.j_stat.stat)


def test_fgls_finds_the_slope_with_less_noise_and_ignores_the_levels_values():
    rng, school = np.random.default_rng(0), np.arange(3000) % 30
    s = rng.lognormal(size=3000) + school / 30
    frame = pd.DataFrame({"S": s, "school": school, "Y": school + s * rng.gamma(4, 1 / 2, 3000)})
    fit = partial(ps.fit_index, "Y ~ S", absorb="school")
    found = fit(observational=frame, method="fgls")
    assert abs(found.params.S - 2) < 3 * found.bse.S < 1.5 * fit(observational=frame).bse.S
    # The default's floor reads the whole fitted mean, as it does with dummies.
    frames = frame, frame.assign(Y=frame.Y - school)
    assert_same(*(fit(observational=own, method="fgls", cov_type="HC0") for own in frames), 1e-6)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_interactions_average_over_the_rows_of_the_estimand(estimand):
    trial = exp.assign(S=exp.S + exp.A * exp.X)
    found = absorbing(trial, obs, effect="A * X", estimand=estimand).fit(**HC0)
    expected = with_dummies(trial, obs, effect="A * X + C(school)", estimand=estimand).fit(**HC0)
    assert_same(found, expected)
    assert_same(found.arm_means, expected.arm_means)


def test_cross_fitting_takes_the_levels_as_dummies():
    frames, options = study(400, 4), {"repeats": 1, "folds": 2}
    assert_same(*(b(*frames, proxy=True).fit_crossfit(**options) for b in BOTH))
    found, expected = (
        ps.TreatmentEffect.from_formula(formula, treatment="A", data=frames[0], absorb=absorb)
        for formula, absorb in (("Y ~ X", "school"), ("Y ~ X + C(school)", None))
    )
    assert_same(found.fit(**options), expected.fit(**options))


NAMED = [f.assign(school="Hogwarts " + f.school.astype(str)) for f in (exp, obs)]


def private_numbers():
    """Each school's value and its means, and the values against the first school's."""
    values = smf.ols("Y ~ 0 + school + S + X", NAMED[1]).fit().params.filter(like="school")
    means = obs.groupby("school")[["Y", "S", "X"]].mean().to_numpy().ravel()
    return np.r_[values, values.iloc[1:] - values.iloc[0], means]


@pytest.mark.parametrize(("absorb", "proxy"), [("school", False), ("school + cohort", True)])
def test_a_saved_index_gives_the_same_and_holds_no_level(absorb, proxy, tmp_path):
    expected, path = absorbing(*NAMED, absorb, proxy).fit(), tmp_path / "index.json"
    expected.bridge.save(path)
    found = ps.load_index(path).estimate(NAMED[0], treatment="A", effect="A + X", absorb=absorb)
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-8)
    assert_allclose(found.conf_int(), expected.conf_int(), rtol=0.01)
    assert "Hogwarts" not in path.read_text()
    numbers = np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", path.read_text()), dtype=float)
    assert np.isclose(numbers, expected.bridge.params.S).any()
    assert not np.isclose(numbers[:, None], private_numbers(), rtol=1e-8, atol=0).any()
    for ask in (lambda: found.arm_means, found.predict):
        with pytest.raises(ps.ProxsurrError, match="loaded index"):
            ask()


def test_a_file_does_not_grow_with_the_levels(tmp_path):
    for levels in (10, 500):
        index = ps.fit_index("Y ~ S + X", observational=study(3000, levels)[1], absorb="school")
        index.save(tmp_path / str(levels))
    assert (tmp_path / "500").stat().st_size < 1.1 * (tmp_path / "10").stat().st_size


def floats_in(data):
    """Every run of eight bytes as a float, in either byte order."""
    count = len(data) // 8 - 1
    return np.concatenate(
        [np.frombuffer(data, t, count, o) for o in range(8) for t in ["<d", ">d"]]
    )


@pytest.mark.parametrize("groups", [None, "school"])
def test_remove_data_leaves_no_level_behind(groups):
    def found_in(data):
        with np.errstate(all="ignore"):
            floats = pd.Index(floats_in(data).astype(float).round(9))
        return floats.isin(private_numbers().round(9)).any()

    fit = absorbing(*NAMED).fit(groups=groups)
    before, text, means = pickle.dumps(fit), str(fit.summary()), fit.arm_means.summary_frame()
    assert b"Hogwarts" in before and found_in(before)
    assert_allclose(pickle.loads(before).predict(), fit.predict())
    fit.remove_data()
    after = pickle.dumps(fit)
    assert b"Hogwarts" not in after and not found_in(after)
    assert str(pickle.loads(after).summary()) == text
    assert_allclose(pickle.loads(after).arm_means.summary_frame(), means)
