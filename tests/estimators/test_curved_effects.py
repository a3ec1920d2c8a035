"""The default interval where the chance of treatment is not linear in X."""

import re
from functools import partial

import dask.dataframe as dd
import dense
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from dense import experiment_alone
from models import exact_index
from scipy.special import expit

import proxsurr as ps

DRAWS = 40


def draw(seed, curvature):
    """The average effect is 1 + curvature."""
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, 2000))
    a = 1 * (rng.random(2000) < expit(x))
    return pd.DataFrame({"A": a, "X": x, "Y": x + a * (1 + curvature * x**2) + noise})


@pytest.mark.parametrize(("effect", "curvature"), [("A + X", 0.4), ("A * X", 1)])
def test_the_interval_covers_the_average_effect_or_is_refused(effect, curvature):
    """At 95%, seven misses in forty have a chance of 0.3%. Wald's interval has many more."""
    misses, wald_misses = 0, 0
    for seed in range(DRAWS):
        try:
            fit = experiment_alone(draw(seed, curvature), effect).fit()
        except ps.ProxsurrError as error:
            assert effect == "A + X" and "is not the average effect" in str(error)
            continue
        low, high = fit.conf_int().loc["A"]
        assert high - low < 2
        misses += not low < 1 + curvature < high
        wald_misses += abs(fit.params.A - 1 - curvature) > 1.96 * fit.bse.A
    assert misses < 7 < wald_misses


def u_shaped(seed, depth):
    """The chance is higher in both tails of X, and so is the effect, whose average is 1."""
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, 2000))
    a = 1 * (rng.random(2000) < 0.4 + depth * (np.abs(x) > 1))
    return pd.DataFrame({"A": a, "X": 1e4 + x, "Y": x**2 + a * x**2 + noise})


@pytest.mark.parametrize(("effect", "depth"), [("A + X", 0.06), ("A * X", 0.4)])
def test_a_chance_that_falls_and_rises_is_covered(effect, depth):
    fits = [experiment_alone(u_shaped(seed, depth), effect).fit() for seed in range(DRAWS)]
    ends = np.array([fit.conf_int().loc["A"] for fit in fits])
    wald_misses = sum(abs(fit.params.A - 1) > 1.96 * fit.bse.A for fit in fits)
    assert np.sum((ends[:, 0] > 1) | (ends[:, 1] < 1)) < 7 < wald_misses


def test_a_plain_u_is_refused_for_an_additive_effect_and_its_square_is_a_way_on():
    frame = u_shaped(0, 0.4).assign(X=lambda f: f.X - 1e4)
    frame["V"] = np.random.default_rng(1).standard_normal(len(frame))
    with pytest.raises(ps.ProxsurrError, match=r"curved in 'X', .* I\(X\*\*2\)"):
        experiment_alone(frame, "A + V + X").fit()
    fit = experiment_alone(frame, "A * (V + X + I(X**2))").fit()
    assert abs(fit.params.A - 1) < 3 * fit.bse.A < 0.3


def test_idle_covariates_do_not_hide_a_mild_u():
    noted = 0
    for seed in range(DRAWS):
        idle = np.random.default_rng([1, seed]).standard_normal((20, 2000))
        frame = u_shaped(seed, 0.07).assign(**{f"V{k}": own for k, own in enumerate(idle)})
        fit = experiment_alone(frame, "A * (X) + " + " + ".join(frame.filter(like="V"))).fit()
        low, high = fit.conf_int().loc["A"] - fit.params.A
        noted += -low > 1.2 * high
    assert noted > 0.6 * DRAWS  # The square's own test has a power near 0.8, and the joint 0.3.


def test_a_hump_in_a_skewed_covariate_is_followed():
    rng = np.random.default_rng(0)
    logs, noise = rng.standard_normal((2, 100_000))
    a = 1 * (rng.random(len(logs)) < expit(-0.3 * logs**2))
    frame = pd.DataFrame({"A": a, "X": np.exp(0.7 * logs), "Y": logs + a + noise / 2})
    fit = experiment_alone(frame, "A * X").fit()
    assert fit.params.A > 1 + 20 * fit.bse.A
    assert 0.97 < fit.conf_int().loc["A", 0] < 1.005


def stepped(seed, cuts, size=2000):
    """The chance and the outcome both jump at some cuts in X. The effect is 1."""
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, size))
    past = np.mean(x[:, None] > cuts, axis=1)
    a = 1 * (rng.random(size) < 0.2 + 0.6 * past)
    return pd.DataFrame({"A": a, "X": x, "Y": x + len(cuts) * past + a + noise})


def logarithmic(seed):
    """A tenth are treated, with a chance and an outcome that follow log X. The effect is 1."""
    rng = np.random.default_rng(seed)
    logs, noise = rng.standard_normal((2, 500))
    a = 1 * (rng.random(500) < expit(0.7 * logs - 2.4))
    return pd.DataFrame({"A": a, "X": np.exp(logs), "Y": logs + a * (1 + logs / 2) + noise})


@pytest.mark.parametrize(
    "frame_of",
    [partial(stepped, cuts=[0]), partial(stepped, cuts=[-0.4, 0.4]), logarithmic],
    ids=["one step", "two steps", "logarithm"],
)
def test_a_chance_set_by_thresholds_or_a_logarithm_is_covered(frame_of):
    fits = [experiment_alone(frame_of(seed), "A * X").fit() for seed in range(DRAWS)]
    ends = np.array([fit.conf_int().loc["A"] for fit in fits])
    wald_misses = sum(abs(fit.params.A - 1) > 1.96 * fit.bse.A for fit in fits)
    assert np.sum((ends[:, 0] > 1) | (ends[:, 1] < 1)) < 7 < wald_misses


def test_a_slight_jump_in_the_chance_is_placed_by_the_outcome():
    stretched = 0
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        x, noise = rng.standard_normal((2, 2000))
        a = 1 * (rng.random(2000) < 0.45 + 0.1 * (x > 0))
        frame = pd.DataFrame({"A": a, "X": x, "Y": x + 3 * (x > 0) + a + noise})
        fit = experiment_alone(frame, "A * X").fit()
        stretched += fit.conf_int().loc["A", 0] < fit.params.A - 2.5 * fit.bse.A
    assert stretched > 0.65 * DRAWS  # The test at a known place has a power of 0.85, a search 0.4.


def test_outliers_do_not_hide_a_threshold():
    frame = stepped(0, [0.5], 5000)
    frame["Y"] -= frame.X
    frame.loc[:2, "X"] = 600, -400, 500
    fit = experiment_alone(frame, "A * X").fit()
    assert fit.params.A > 1 + 1.96 * fit.bse.A
    assert fit.conf_int().loc["A", 0] < 1.05


@pytest.mark.parametrize("clustered", [False, True])
def test_chance_imbalance_on_a_few_odd_units_leaves_the_interval_of_use(clustered):
    """The covariate is zero in most of 40 rows, or is the same throughout each of 60 clusters."""
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        units = np.arange(600) // 10 if clustered else np.arange(40)
        x, shock, a = *rng.standard_normal((2, 60)), rng.integers(2, size=60)
        x = x if clustered else np.exp(1.5 * x) * (rng.random(60) < 0.15)
        frame = pd.DataFrame({"A": a, "X": x, "Y": shock}).iloc[units].assign(unit=units)
        frame["Y"] += rng.standard_normal(len(frame))
        groups = {"experimental": "unit"} if clustered else None
        default, alone = (
            np.ptp(
                experiment_alone(frame, "A + X", estimand=own).fit(groups=groups).conf_int().values
            )
            for own in ("ate", "regression")
        )
        assert default < 4 * alone


def test_a_threshold_is_found_and_is_a_way_on():
    frame = stepped(0, [0.3], 50_000)
    with pytest.raises(ps.ProxsurrError, match=r"about (0\.9|1\.0).* I\(X > 0\)"):
        experiment_alone(frame, "A + X").fit()
    known = smf.ols("Y ~ A + X + I(X > 0.3)", frame).fit(cov_type="HC3")
    found = experiment_alone(frame, "A * X").fit().conf_int().loc["A", 0]
    assert found == pytest.approx(known.conf_int().loc["A", 0], abs=known.bse.A / 2)


@pytest.mark.parametrize("frame", [stepped(0, [0]), logarithmic(0)], ids=["step", "logarithm"])
def test_the_shape_is_found_whatever_the_units_and_the_order(frame):
    recoded = frame.assign(X=1000 + 50 * frame.X)[::-1]
    expected, found = (experiment_alone(own, "A * X").fit().conf_int() for own in (frame, recoded))
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize("frame", [stepped(0, [0]), logarithmic(0)], ids=["step", "logarithm"])
def test_counts_and_partitions_find_the_shape_of_their_rows(frame):
    counted = frame.assign(copies=1 + frame.index % 2)
    rows = counted.loc[counted.index.repeat(counted.copies)].reset_index(drop=True)
    expected = experiment_alone(rows, "A * X").fit().conf_int()
    for model in (
        experiment_alone(counted, "A * X", freq_weights={"experimental": "copies"}),
        experiment_alone(dd.from_pandas(rows, npartitions=3), "A * X"),
    ):
        np.testing.assert_allclose(model.fit().conf_int(), expected, rtol=1e-9)


def test_the_coding_of_a_dummy_changes_no_interval():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, a = rng.standard_normal(300), 1 * (rng.random(300) < 0.3)
        rare = 1 * (np.random.default_rng(seed + 99).random(300) < 0.05)
        frame = pd.DataFrame({"A": a, "X": x, "B": rare, "Y": a + rng.standard_normal(300)})
        plain, other = (
            dense.experiment_alone(own, "A + X + B").fit().conf_int()
            for own in (frame, frame.assign(B=frame.B + 1))
        )
        np.testing.assert_allclose(other, plain, rtol=1e-7)


def test_a_steep_chance_beside_far_outliers_is_fitted():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = np.where(rng.random(1500) < 0.005, 99999, rng.standard_normal(1500))
        a = 1 * (rng.random(1500) < np.where(x > 0.5, 0.97, 0.03))
        frame = pd.DataFrame({"A": a, "X": x, "V": rng.standard_normal(1500)})
        built = dense.experiment_alone(frame.assign(Y=a + rng.standard_normal(1500)), "A + X + V")
        assert abs(built.fit().params.A - 1) < 0.3


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("code", [99_999_999, 999_999_999_999])
def test_a_far_outlier_hides_no_imbalance(code, rows):
    """It leaves X no slope, so the estimate is near 2, and the true effect is 1."""
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 2000))
    a = 1 * (rng.logistic(size=2000) < x)
    frame = pd.DataFrame({"A": a, "X": np.r_[[code] * rows, x[rows:]], "Y": a + x + noise})
    try:
        low, high = dense.experiment_alone(frame, "A + X").fit().conf_int().loc["A"]
    except ps.ProxsurrError as error:
        assert "'X', whose slope rests on values far from all others" in str(error)
    else:
        assert low < 1 < high


@pytest.mark.parametrize("codes", [(999, -999), (999, -9999), (999, 99_999_999), (99, -99)])
def test_two_far_codes_hide_no_imbalance(codes):
    """The estimate is near 1.7. The rows with a code are not confounded."""
    rng = np.random.default_rng(0)
    x, noise, others = rng.standard_normal((3, 20_000))
    coded = np.select([x.argsort() < 2000, x.argsort() < 3000], codes, x)
    a = 1 * (rng.logistic(size=20_000) < x * (coded == x))
    frame = pd.DataFrame({"A": a, "X": coded, "Y": a + x + noise})
    frame = frame.assign(
        **{f"V{k}": np.where(others > k / 2, 1e8, rng.random(20_000)) for k in (2, 3, 4)}
    )
    with pytest.raises(ps.ProxsurrError, match=r"'X'.* far from all others") as error:
        dense.experiment_alone(frame, "A + V2 + V3 + V4 + X").fit()
    assert abs(float(re.search(r"about (.*?)\. ", str(error.value))[1]) - 1) < 0.06


def test_a_code_in_randomised_strata_leaves_the_interval_short():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        a, (x, noise) = rng.integers(2, size=600), rng.standard_normal((2, 600))
        frame = pd.DataFrame({"A": a, "X": np.r_[99_999_999, x[1:]], "Y": a + x + noise})
        frame["block"] = rng.integers(10, size=600)
        result = dense.experiment_alone(frame, "A + X + C(block)").fit()
        assert np.ptp(result.conf_int().loc["A"]) < 12 * result.bse.A


@pytest.mark.parametrize("near_zero", [0, 0.1])
def test_a_clump_at_zero_hides_no_jump_among_the_other_values(near_zero):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = np.where(
            rng.random(2000) < 0.6, rng.normal(0, near_zero, 2000), rng.uniform(20, 80, 2000)
        )
        a = 1 * (rng.random(2000) < np.where(x > 50, 0.82, 0.38))
        frame = pd.DataFrame({"A": a, "X": 1000 * x, "Y": a + 2 * (x > 50) + rng.normal(size=2000)})
        with pytest.raises(ps.ProxsurrError, match="curved in 'X'"):
            dense.experiment_alone(frame, "A + X").fit()


def test_the_origin_and_unit_of_a_whole_number_change_no_interval():
    rng, school = np.random.default_rng(0), np.arange(20).repeat(15)
    for _ in range(120):
        grade, shock = rng.standard_normal((2, 20))
        arm = rng.permutation(20) < 7
        columns = {"A": 1 * arm[school], "X": grade.round()[school], "school": school}
        data = pd.DataFrame(columns).assign(S=0.4 * shock[school] + rng.standard_normal(300))
        fit = partial(exact_index().estimate, treatment="A", effect="A + X", groups="school")
        recoded = (data.assign(X=x) for x in (data.X, data.X + 2020, 0.7 - data.X / 10))
        first, *others = (fit(own).conf_int() for own in recoded)
        np.testing.assert_allclose(others, [first] * 2, atol=1e-4)


def test_counts_give_the_interval_of_their_rows_where_the_chance_bends_in_a_rating():
    rng = np.random.default_rng(0)
    fit = partial(exact_index().estimate, treatment="A", effect="A + X")
    for _ in range(20):
        rating = np.clip(np.rint(rng.normal(3, 1, 1000)), 1, 5)
        arm = 1 * (rng.random(1000) < expit(0.5 * (rating - 3) ** 2 - 0.5))
        rows = pd.DataFrame({"A": arm, "X": rating, "S": rng.poisson(rating + arm)})
        counted = fit(rows.value_counts().reset_index(), freq_weights="count")
        np.testing.assert_allclose(counted.conf_int(), fit(rows).conf_int(), rtol=1e-7)


def test_a_split_of_45_to_55_gives_one_interval_whichever_arm_is_the_control():
    rng, arm = np.random.default_rng(0), 1 * (np.arange(200) < 90)
    fit = partial(exact_index().estimate, treatment="A", effect="A + X")
    for _ in range(40):
        x, noise = rng.standard_normal((2, 200))
        rows = pd.DataFrame({"A": arm, "X": x, "S": 6 * arm * x**3 + noise})
        ours, swapped = (fit(rows, control=level).conf_int().to_numpy() for level in (0, 1))
        np.testing.assert_allclose(ours, -swapped[:, ::-1], rtol=1e-7)


def test_a_rating_whose_low_end_has_few_treated_rows_mostly_gets_a_finite_interval():
    rng, shares = np.random.default_rng(0), np.array([10, 5, 8, 20, 57]) / 100
    rating = rng.choice(5, 200 * 300, p=shares)
    arm = 1 * (rng.random(len(rating)) < 0.05 + rating / 16)
    rows = pd.DataFrame({"A": arm, "X": rating, "S": rng.normal(rating + arm / 2)})
    rows["draw"] = rows.index // 300
    found = exact_index().estimate(rows, treatment="A", effect="A + X", by="draw").conf_int()
    assert np.isinf(found[0]).mean() < 0.05
    assert np.mean((found[0] < 0.5) & (found[1] > 0.5)) > 0.93


def test_two_treated_rows_with_another_effect_at_a_ratings_end_leave_no_short_interval():
    rng, rating = np.random.default_rng(0), np.repeat([1, 2, 3, 4, 5], [200, 450, 450, 450, 450])
    arm, misses = np.where(rating == 1, np.arange(2000) < 2, np.arange(2000) % 2), []
    for _ in range(30):
        rows = pd.DataFrame({"A": arm, "X": rating, "S": rng.normal(arm * (1 + 2 * (rating == 1)))})
        low, high = exact_index().estimate(rows, treatment="A", effect="A * X").conf_int().loc["A"]
        misses.append(not low < 1.2 < high)
    assert np.mean(misses) < 0.15


def new_users(seed, size=3000):
    """Users without past orders are treated far more often, and only they respond."""
    rng = np.random.default_rng(seed)
    orders = rng.poisson(1.5, size)
    a = 1 * (rng.random(size) < np.where(orders == 0, 0.8, 0.3))
    y = orders / 2 + a * (orders == 0) + rng.standard_normal(size)
    return pd.DataFrame({"A": a, "X": orders, "Y": y})


def one_sample(frame, **options):
    model = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
    return model.fit(repeats=1, **options)


def with_lost_outcomes(frame):
    """New users answer least, so the rows with Y have half the average effect."""
    lost = np.random.default_rng(len(frame)).random(len(frame)) < expit(1 - frame["X"])
    return one_sample(frame.assign(Y=frame["Y"].mask(lost)))


def cross_fitted(frame, **options):
    s = np.linspace(-4, 8, 2000)
    records = pd.DataFrame({"S": s, "Y": s + 0.1 * (-1) ** np.arange(2000)})
    records["fold"] = np.arange(2000) % 5
    model = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S",
        treatment="A",
        effect="A * X",
        experimental=frame.rename(columns={"Y": "S"}),
        observational=records,
    )
    return model.fit_crossfit(repeats=1, **options)


def grounded(frame):
    both = {"experimental": frame, "observational": new_users(99, 500)}
    model = ps.ExperimentalGrounding.from_formula("Y ~ X", treatment="A", bias="1", **both)
    return model.fit(repeats=1)


@pytest.mark.parametrize(
    "fit",
    [one_sample, partial(one_sample, method="tmle"), with_lost_outcomes, cross_fitted, grounded],
    ids=["aipw", "tmle", "lost outcomes", "fit_crossfit", "grounding"],
)
def test_a_cross_fit_covers_where_both_default_nuisances_miss_a_jump(fit):
    fits, truth = [fit(new_users(seed)) for seed in range(DRAWS)], np.exp(-1.5)
    misses = sum(own.t_test(f"A = {truth}").pvalue < 0.05 for own in fits)
    wald_misses = sum(abs(own.params.A - truth) > 1.96 * own.bse.A for own in fits)
    assert misses < 7 < wald_misses
    assert np.median([np.ptp(own.conf_int().loc["A"]) for own in fits]) < 0.5
    assert "bends or jumps" in " ".join(str(fits[0].summary()).split())


@pytest.mark.parametrize("fit", [one_sample, cross_fitted])
@pytest.mark.parametrize("options", [{"propensity": "X"}, {"cov_type": "HC0"}])
def test_a_named_propensity_or_a_conventional_covariance_covers_no_second_estimate(fit, options):
    found, default = fit(new_users(0), **options), fit(new_users(0))
    np.testing.assert_allclose(found.params, default.params)
    assert found.conf_int().loc["A", 0] > default.conf_int().loc["A", 0] + default.bse.A
    assert "bends or jumps" not in " ".join(str(found.summary()).split())


def test_a_cross_fit_on_dask_or_without_rows_covers_the_same_second_estimate():
    frame = new_users(1).assign(fold=np.arange(3000) % 5)
    for fit in one_sample, cross_fitted:
        expected = fit(frame, folds="fold").conf_int()
        lazy = fit(dd.from_pandas(frame, npartitions=3), folds="fold")
        lazy.remove_data()
        np.testing.assert_allclose(lazy.conf_int(), expected, rtol=1e-6)
        assert "bends or jumps" in " ".join(str(lazy.summary()).split())


def test_a_covariate_in_two_tight_clumps_of_equal_size_is_fitted():
    """The chance differs between the clumps, so the covariate gets a closer look."""
    rng, side = np.random.default_rng(0), np.arange(2000) % 2
    x = side + 0.01 * (np.arange(2000) % 4 >= 2)
    a = 1 * (rng.random(2000) < 0.4 + 0.2 * side)
    frame = pd.DataFrame({"A": a, "X": x, "Y": a + x + rng.standard_normal(2000)})
    expected = smf.ols("Y ~ A + X", frame).fit().params["A"]
    np.testing.assert_allclose(experiment_alone(frame, "A + X").fit().params, expected, rtol=1e-4)
