"""Cross-fits in which an arm, or its training rows, lack a level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proxsurr as ps

QUICK = {"repeats": 1, "progress": False}


def average(data, formula, **options):
    model = ps.TreatmentEffect.from_formula(formula, treatment="A", data=data)
    return model.fit(**QUICK | options)


def exact_index(experiment, effect):
    """The model whose index is S itself."""
    place = np.arange(500)
    records = pd.DataFrame({"S": np.linspace(-9, 9, 500), "fold": place % 5})
    records["Y"] = records.S + 1e-6 * np.sin(place)
    return ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S", treatment="A", effect=effect, experimental=experiment, observational=records
    )


def additive(level, arm, noise=1e-6, **columns):
    """Each level has its own value, and the effect is 3 in all."""
    rng = np.random.default_rng(0)
    outcome = 5 * rng.normal(size=level.max() + 1)[level] + 3 * arm
    outcome += noise * rng.normal(size=len(arm))
    return pd.DataFrame({"level": level, "A": 1 * arm, "Y": outcome, **columns})


def countries(lacking, rows, noise=1e-6):
    """Four countries have 100 rows and both arms. One more has only treated `rows`."""
    level = np.r_[np.delete(np.arange(5), lacking).repeat(100), np.full(rows, lacking)]
    return additive(level, (np.arange(len(level)) % 2 == 0) | (level == lacking), noise)


def test_the_one_treated_cluster_of_each_block_leaves_no_bias():
    cluster = np.repeat(np.arange(60), 10)
    data = additive(cluster // 4, cluster % 4 == 0, cluster=cluster)
    assert_allclose(average(data, "Y ~ C(level)", groups="cluster").params, 3, atol=1e-4)


def test_nor_does_an_interacted_effect_whose_cells_can_lie_in_one_fold():
    level = np.r_[np.arange(4).repeat(100), np.full(6, 4)]
    place = np.arange(len(level))
    arm = np.where(level < 4, place % 2 == 0, place < 402)
    experiment = additive(level, arm, fold=np.where(arm & (level == 4), 0, place // 2 % 5))
    model = exact_index(experiment.rename(columns={"Y": "S"}), "A * C(level)")
    found = model.fit_crossfit(folds="fold", progress=False)
    assert_allclose(found.estimators["estimate"].loc["OB-OR"], 3, atol=1e-4)


@pytest.mark.parametrize("lacking", [0, 2, 4])
@pytest.mark.parametrize("method", ["aipw", "tmle"])
def test_a_rare_level_without_a_control_gets_the_effect_of_the_others(lacking, method):
    found = average(countries(lacking, 4), "Y ~ C(level)", method=method)
    assert_allclose(found.params, 3, atol=1e-4 if method == "aipw" else 0.05)
    assert "An arm lacks some rare levels" in " ".join(str(found.summary()).split())


def test_the_base_level_does_not_matter():
    data = countries(0, 4, noise=1)
    first, other = (average(data, f"Y ~ C(level, Treatment({base}))") for base in (0, 3))
    assert_allclose(first.summary_frame(), other.summary_frame(), rtol=1e-3)


@pytest.mark.parametrize("lacking", [0, 4])
def test_a_level_too_large_to_lack_an_arm_by_chance_is_refused(lacking):
    # Half the rows are controls, so the chance of none among 16 is under 1 in 10,000.
    with pytest.raises(ps.ProxsurrError, match="constant or collinear within an arm"):
        average(countries(lacking, 16), "Y ~ C(level)")


def test_each_rows_effect_still_needs_both_arms():
    data = countries(4, 4, noise=1)
    records = data.assign(A=np.arange(len(data)) % 2)
    both = {"treatment": "A", "experimental": data, "observational": records}
    with pytest.raises(ps.ProxsurrError, match="constant or collinear within an arm"):
        ps.ExperimentalGrounding.from_formula("Y ~ C(level)", bias="1", **both).fit(**QUICK)


def test_an_arm_with_no_more_rows_than_terms_shares_its_slopes():
    values = np.random.default_rng(0).normal(size=(200, 10))
    data = pd.DataFrame(values).add_prefix("x").assign(A=1 * (np.arange(200) < 10))
    data["Y"] = values[:, :9].sum(axis=1) + 3 * data.A + values[:, 9]
    found = average(data, "Y ~ " + " + ".join(data.columns[:9]), propensity=0.05)
    # Known slopes would give the standard error sqrt(1 / 10 + 1 / 190).
    assert found.bse.A < 2 * 0.324 and abs(found.params.A - 3) < 3 * 0.324


def test_a_region_with_one_cluster_among_forty_is_no_obstacle():
    cluster = np.repeat(np.arange(40), 30)
    level = np.where(cluster == 39, 3, cluster % 3)
    data = additive(level, np.arange(1200) % 2 == 0, cluster=cluster)
    found = average(data, "Y ~ C(level)", groups="cluster")
    assert_allclose(found.params, 3, atol=1e-3)


def test_pairs_of_clusters_are_still_sent_to_the_linear_fit():
    cluster = np.repeat(np.arange(60), 10)
    data = additive(cluster // 2, cluster % 2 == 0, noise=1, cluster=cluster)
    with pytest.raises(ps.ProxsurrError, match="no other fold has their level"):
        average(data, "Y ~ C(level)", groups="cluster")


def test_a_term_of_both_nuisances_counts_once():
    values = np.random.default_rng(0).normal(size=(40, 20))
    data = pd.DataFrame(values).add_prefix("x").assign(A=np.arange(40) % 2)
    data["Y"] = 3 * data.A + 1e-6 * data.x19 + data.x0
    found = average(data, "Y ~ " + " + ".join(data.columns[:19]), propensity=0.5)
    assert_allclose(found.params, 3, atol=1e-3)


def test_levels_that_no_other_fold_has_take_none_of_the_effect():
    level = np.r_[np.arange(288) % 3, 3:15]
    experiment = pd.DataFrame({"level": level, "A": np.arange(300) % 2})
    experiment["S"] = 3 * experiment.A + 1e-6 * np.sin(np.arange(300))
    model = exact_index(experiment, "A + C(level)")
    assert_allclose(model.fit_crossfit(propensity=0.5, **QUICK).params, 3, atol=1e-4)


def test_nor_do_they_with_unequal_arms_and_estimated_chances():
    level = np.r_[np.arange(576) % 3, 3:27]
    data = pd.DataFrame({"level": level, "A": 1 * (np.arange(600) % 7 == 0)})
    data["Y"] = 8 * data.A + 1e-6 * np.sin(np.arange(600))
    assert_allclose(average(data, "Y ~ C(level)").params, 8, atol=1e-4)


def test_an_effect_of_one_row_levels_alone_counts_by_their_share():
    level = np.r_[np.arange(400) // 100, 4:24]
    data = pd.DataFrame({"level": level, "A": 1 * (np.arange(420) % 4 == 0)})
    data["Y"] = data.A * (3 + 8 * (level > 3)) + 1e-6 * np.sin(np.arange(420))
    assert_allclose(average(data, "Y ~ C(level)").params, 3 + 8 * 20 / 420, atol=0.06)


@pytest.mark.parametrize(("rows", "chance"), [(1, 0.5), (6, 0.99)])
def test_a_level_without_a_control_keeps_its_own_chance_unless_it_is_one_row(rows, chance):
    (found,) = average(countries(2, rows, noise=1), "Y ~ C(level)").predictions.values()
    assert_allclose(found[0, "propensity[1]"].tail(rows), chance, atol=0.03)


def test_the_interval_allows_for_another_effect_in_the_levels_that_an_arm_lacks():
    level = np.r_[np.arange(400) // 100, 4 + np.arange(40) // 2]
    data = additive(level, (np.arange(440) % 2 == 0) | (level > 3), noise=1)
    default, plain = (average(data, "Y ~ C(level)", cov_type=own) for own in ("robust", "HC0"))
    factor = 1 + 2 * (40 / 440) ** 2 * 200 * (240 / 440)
    assert_allclose(default.bse**2 / plain.bse**2, factor, rtol=0.05)


@pytest.mark.parametrize("covariates", [9, 10, 12])
def test_a_small_arm_is_not_refused_for_any_number_of_covariates(covariates):
    values = np.random.default_rng(0).normal(size=(210, covariates))
    data = pd.DataFrame(values).add_prefix("x").assign(A=1 * (np.arange(210) < 10))
    data["Y"] = values.sum(axis=1) + 3 * data.A + 1e-6 * np.sin(np.arange(210))
    assert_allclose(average(data, "Y ~ " + " + ".join(data.columns[:-2])).params, 3, atol=1e-3)


def test_tmle_covers_with_a_small_arm_and_many_covariates():
    rng, covered, t_values = np.random.default_rng(0), [], []
    for _ in range(40):
        values = rng.normal(size=(210, 12))
        data = pd.DataFrame(values).add_prefix("x").assign(A=1 * (np.arange(210) < 10))
        data["Y"] = values.sum(axis=1) + 8 * data.A + rng.normal(size=210)
        found = average(data, "Y ~ " + " + ".join(data.columns[:-2]), method="tmle")
        low, high = found.conf_int().loc["A"]
        covered.append(low < 8 < high)
        t_values.append((found.params.A - 8) / found.bse.A)
    assert sum(covered) >= 36 and np.std(t_values) < 1.3
    assert "also covers AIPW's" in " ".join(str(found.summary()).split())


def one_small_amount():
    """Twenty controls have an amount of one, and a single treated row has 0.02."""
    place = np.arange(400)
    amount = np.where(place == 1, 0.02, (place < 40) & (place % 2 == 0))
    noise = np.random.default_rng(0).normal(size=400)
    noise[1] = noise[3::2].mean()  # The treated slope then looks flat, and nothing looks wrong.
    return pd.DataFrame({"A": place % 2, "amount": amount, "Y": noise, "S": noise})


@pytest.mark.parametrize("route", ["aipw", "tmle", "MR"])
def test_a_slope_from_one_small_value_brings_its_noise(route):
    data = one_small_amount()
    if route == "MR":
        found = exact_index(data, "A * amount").fit_crossfit(**QUICK)
    else:
        found = average(data, "Y ~ amount", method=route)
    # The slope's error is 1 / 0.02, and the mean amount 0.05. Four folds of five use that slope.
    assert 0.8 * 0.05 / 0.02 * 0.7 < found.bse["A"] < 0.05 / 0.02 * 1.2


def test_known_chances_need_no_allowance_for_that_slope():
    assert average(one_small_amount(), "Y ~ amount", propensity=0.5).bse["A"] < 0.15


def test_a_fold_with_exactly_four_fifths_of_a_cell_is_the_same_under_any_base_level():
    level, arm = np.arange(100) // 20, 1 * (np.arange(100) % 20 >= 5)
    fold = np.where((level == 0) & (arm == 0), np.arange(100) // 4, np.arange(100) % 5)
    data, found = additive(level, arm, noise=1, fold=fold), []
    for base in range(5):
        recoded = data.assign(level=(level - base) % 5)
        found.append(average(recoded, "Y ~ C(level)", folds="fold").summary_frame().to_numpy())
    assert_allclose(found, [found[0]] * 5, rtol=1e-6, atol=1e-12)
