"""The default interval where two covariates set the chance of treatment together."""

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


def estimate(frame, effect="A + C(site) + C(wave)", **options):
    return index.estimate(frame, treatment="A", effect=effect, **options)


@pytest.mark.parametrize(
    ("draw", "effect"),
    [
        (matching, "A * (C(site) + C(wave))"),
        (lambda seed: matching(seed, levels=2), "A * (site + wave)"),
        (eligible, "A * (age + income)"),
    ],
    ids=["two categories", "two dummies", "two thresholds"],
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


def test_even_chances_seldom_widen_the_interval_of_an_outcome_with_a_product():
    widened = 0
    for seed in range(100):
        frame = matching(seed, chance=0.5).eval("S = S + (site == wave)")
        fit = estimate(frame)
        widened += np.ptp(fit.conf_int().loc["A"]) > 1.05 * 2 * 1.96 * fit.bse.A
    assert widened < 20
