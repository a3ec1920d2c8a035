"""The default interval where two covariates set the chance of treatment together."""

from itertools import permutations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from models import exact_index
from numpy.testing import assert_allclose

import proxsurr as ps

DRAWS, index = 60, exact_index()


def matching(seed, levels=3, chance=0.75, size=2000):
    """The chance and the effect are higher where two categories match. The average effect is 1."""
    rng = np.random.default_rng(seed)
    site, wave = rng.integers(levels, size=(2, size))
    a = 1 * (rng.random(size) < np.where(site == wave, chance, 0.5))
    s = a * (1 + 0.6 * ((site == wave) - 1 / levels)) + rng.standard_normal(size)
    return pd.DataFrame({"A": a, "S": s, "site": site, "wave": wave})


def eligible(seed, size=3000):
    """Those below two thresholds are treated more, and start lower. The effect is 1."""
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 66, size), rng.lognormal(3.5, 0.8, size)
    both = (age < 35) & (income < 33)
    a = 1 * (rng.random(size) < np.where(both, 0.7, 0.25))
    s = a - 3 * both + rng.standard_normal(size)
    return pd.DataFrame({"A": a, "S": s, "age": age, "income": income})


def big_spenders(seed, size=2000):
    """The chance and S are higher for one platform's big spenders and the other's small ones."""
    rng = np.random.default_rng(seed)
    platform, spend = rng.integers(2, size=size), rng.lognormal(0, 1.5, size)
    chosen = platform ^ (spend > 1)
    a = 1 * (rng.random(size) < 0.4 + 0.2 * chosen)
    s = a + chosen + rng.standard_normal(size)
    return pd.DataFrame({"A": a, "S": s, "platform": platform, "spend": spend})


def estimate(frame, effect="A + C(site) + C(wave)", **options):
    return index.estimate(frame, treatment="A", effect=effect, **options)


@pytest.mark.parametrize(
    ("draw", "effect"),
    [
        (matching, "A * (C(site) + C(wave))"),
        (lambda seed: matching(seed, levels=2), "A * (site + wave)"),
        (eligible, "A * (age + income)"),
        (big_spenders, "A * (platform + spend)"),
    ],
    ids=["two categories", "two dummies", "two thresholds", "a dummy and a skewed number"],
)
def test_the_interval_covers_the_average_effect(draw, effect):
    """At 95%, eight misses in sixty have a chance of 1%. Wald's interval has many more."""
    fits = [estimate(draw(seed), effect) for seed in range(DRAWS)]
    misses = sum(fit.t_test("A = 1").pvalue < 0.05 for fit in fits)
    wald_misses = sum(abs(fit.params.A - 1) > 1.96 * fit.bse.A for fit in fits)
    assert misses < 8 < wald_misses
    beyond_bias = [np.ptp(fit.conf_int().loc["A"]) - abs(fit.params.A - 1) for fit in fits]
    assert np.median(beyond_bias) < 6 * np.median([fit.bse.A for fit in fits])


def test_a_plain_gap_is_refused_with_the_saturated_estimate_and_its_formula():
    frame = matching(0, levels=2, chance=0.9, size=20_000)
    cells = smf.ols("S ~ A * site * wave", frame).fit()
    average = np.mean(cells.predict(frame.assign(A=1)) - cells.predict(frame.assign(A=0)))
    with pytest.raises(ps.ProxsurrError, match="two covariates together") as refusal:
        estimate(frame, "A + site + wave")
    assert f"about {average:.4g}." in str(refusal.value)
    assert_allclose(estimate(frame, "A * site * wave").params, average, rtol=1e-5)


def test_the_interval_does_not_depend_on_how_the_rows_are_given():
    frame = matching(1, chance=0.7).round({"S": 0})
    fit = estimate(frame)
    assert np.ptp(fit.conf_int().loc["A"]) > 1.1 * 2 * 1.96 * fit.bse.A
    others = [
        estimate(frame.assign(site=(frame["site"] + 1) % 3, wave=-frame["wave"])),
        estimate(frame, "A + C(site) + C(wave, Helmert)"),
        estimate(frame, "A + C(site)", absorb="wave"),
        estimate(frame.value_counts().reset_index(), freq_weights="count"),
        estimate(dd.from_pandas(frame, npartitions=3)),
    ]
    for other in others:
        assert_allclose(other.conf_int(), fit.conf_int(), rtol=1e-6)


def test_clusters_that_hold_both_arms_do_not_switch_the_check_off():
    misses = 0
    for seed in range(DRAWS):
        frame = matching(seed).assign(cluster=np.arange(2000) % 30)
        fit = estimate(frame, "A * (C(site) + C(wave))", groups="cluster")
        misses += fit.t_test("A = 1").pvalue < 0.05
    assert misses < 8


def test_even_chances_seldom_widen_the_interval_of_an_outcome_with_a_product():
    widened = 0
    for seed in range(100):
        frame = matching(seed, chance=0.5).eval("S = S + (site == wave)")
        fit = estimate(frame)
        widened += np.ptp(fit.conf_int().loc["A"]) > 1.05 * 2 * 1.96 * fit.bse.A
    assert widened < 20


def test_each_horizon_has_the_second_regression_of_its_own_fit():
    rng, frame = np.random.default_rng(0), eligible(0)
    frame["T"] = frame["S"] + rng.standard_normal(len(frame))
    records = frame.assign(Y=rng.normal(frame["T"]))
    design = {"effect": "A * (age + income)", "experimental": frame, "observational": records}
    curve = ps.horizon_curve("Y ~ age", periods=["S", "T"], treatment="A", **design).table
    for ends, terms in zip(curve[["ci_lower", "ci_upper"]].to_numpy(), ["S", "S + T"], strict=True):
        own = ps.ProximalSurrogateIndex.from_formula(f"Y ~ age + {terms}", treatment="A", **design)
        assert_allclose(ends, own.fit().conf_int().loc["A"], rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_column_that_two_absorbed_factors_do_not_explain_is_no_obstacle(seed):
    frame = matching(seed, levels=5, chance=0.5)
    frame["X"] = smf.ols("I(site * wave) ~ C(site) + C(wave)", frame).fit().resid
    expected = smf.ols("S ~ A + X + C(site) + C(wave)", frame).fit().params["A"]
    found = estimate(frame, "A + X", absorb="site + wave", estimand="regression")
    assert_allclose(found.params, expected, rtol=1e-5)


def test_an_empty_cell_of_two_rare_levels_hides_no_product_under_any_coding():
    counts = [[249, 173, 173, 6], [192, 124, 129, 3], [195, 109, 132, 3], [4, 4, 4, 0]]
    u, v = np.divmod(np.arange(16).repeat(np.ravel(counts)), 4)
    rng, cell = np.random.default_rng(0), (u == 1) & (v == 2)
    a = 1 * (rng.random(len(u)) < 0.4 + 0.3 * cell)
    frame = pd.DataFrame({"A": a, "v": v, "S": a + cell + rng.standard_normal(len(u))})
    frame["site"] = rng.integers(60, size=len(u))
    options = {"treatment": "A", "effect": "A + C(u) + C(v)", "absorb": "site"}
    ends = [
        exact_index().estimate(frame.assign(u=np.take(labels, u)), **options).conf_int().loc["A"]
        for labels in permutations(range(4))
    ]
    assert np.ptp(ends, axis=0).max() < 1e-6 and ends[0][0] < 1 < ends[0][1]


def test_hundreds_of_empty_products_do_not_stop_the_fit():
    """On this draw, the SVD of the products of 30 countries' dummies did not converge."""
    rng, shares = np.random.default_rng([477898784, 1702]), 0.75 ** np.arange(30)
    country, a = rng.choice(30, 4000, p=shares / shares.sum()), 1 * (rng.random(4000) < 0.5)

    def people(a, shock):
        x, u, *noise = rng.standard_normal((6, len(a)))
        s = a + 0.7 * u + 0.5 * x + shock + noise[0]
        proxies = {"W": u + 0.5 * noise[1], "Z": u + 0.3 * s + 0.5 * noise[2]}
        return pd.DataFrame({"A": a, "S": s, "X": x, "Y": s + 1.5 * u + x + noise[3], **proxies})

    frame = people(a, rng.standard_normal(country.max() + 1)[country]).assign(country=country)
    own = ps.fit_index("Y ~ S + X | W", instruments="Z", observational=people(np.zeros(2000), 0))
    found = own.estimate(frame, treatment="A", effect="A + X + C(country)")
    plain = smf.ols("H ~ A + X + C(country)", frame.assign(H=own.predict(frame))).fit()
    assert_allclose(found.params.A, plain.params.A)
