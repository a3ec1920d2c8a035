"""An effect that is the product of two imprecise estimates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxsurr as ps

ROWS = 2000
NOISE = np.tile(stats.norm.ppf((np.arange(ROWS // 2) + 0.5) / (ROWS // 2)), 2)
HALVES = np.repeat([0, 1], ROWS // 2)
ERROR = 2 / np.sqrt(ROWS)


def frames(gap, slope):
    """The gap in S and the slope on S are so many standard errors."""
    experiment = pd.DataFrame({"A": HALVES, "S": NOISE + gap * ERROR * HALVES})
    return experiment, pd.DataFrame({"S": HALVES, "Y": NOISE + slope * ERROR * HALVES})


def model(gap, slope):
    exp, obs = frames(gap, slope)
    return ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S", treatment="A", experimental=exp, observational=obs
    )


@pytest.mark.parametrize(("gap", "slope"), [(1, 1), (-2, 1.5), (0.2, 3), (10, 10)])
def test_the_far_end_adds_the_product_of_the_variances(gap, slope, tmp_path):
    variance, fit = gap**2 + slope**2, model(gap, slope).fit()
    far = max(variance, 0.95 * variance + 2.5)
    ends = gap * slope + np.sign(gap) * 1.96 * np.sqrt([variance, far]) * [-1, 1]
    assert_allclose(fit.conf_int().loc["A"] / ERROR**2, np.sort(ends), rtol=0.01)
    assert_allclose(fit.pvalues["A"], 2 * stats.t.sf(abs(fit.tvalues["A"]), fit.dfs["A"]))
    fit.bridge.save(tmp_path / "index.json")
    experiment = frames(gap, slope)[0].assign(test=1)
    joint = ps.load_index(tmp_path / "index.json").estimate(experiment, treatment="A", by="test")
    assert_allclose(joint.conf_int(), fit.conf_int(), rtol=1e-6)


def test_what_follows_from_the_effect_is_stretched_on_the_same_side():
    exp, obs = frames(1, 1)
    index = ps.fit_index("Y ~ S", observational=obs.assign(Y=obs.Y + 100))
    fit = index.estimate(exp.assign(took=exp.A), treatment="A")
    shifted = fit.treatment_sensitivity(sizes=[-1]).table[["ci_lower", "ci_upper"]] + 1
    for found in (100 * fit.lift.conf_int(), fit.late("took").conf_int(), shifted):
        assert_allclose(found, fit.conf_int(), rtol=0.01)


@pytest.mark.parametrize("formula", ["Y ~ S", "Y ~ A + S"])
def test_a_precise_index_stretches_nothing_even_near_zero(formula):
    rng = np.random.default_rng(0)
    exp, obs = (pd.DataFrame({"A": HALVES, "S": rng.normal(size=ROWS)}) for _ in range(2))
    fit = ps.fit_index(formula, observational=obs.assign(Y=obs.S + rng.normal(size=ROWS))).estimate(
        exp, treatment="A"
    )
    for found in (fit, fit.arm_means):
        assert_allclose(np.diff(found.conf_int())[:, 0], 2 * 1.96 * found.bse, rtol=0.01)


def test_cross_fitting_is_stretched_too():
    exp, obs = frames(1, 1)
    fit = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S", treatment="A", experimental=exp, observational=obs.assign(Y=obs.Y + 100)
    ).fit_crossfit(repeats=1)
    assert "An interval is uneven or widened" in str(fit.summary())
    for found in (fit, fit.lift):
        below, above = np.abs(found.conf_int().loc["A"] - found.params["A"])
        assert above / below == pytest.approx(np.sqrt((0.95 * 2 + 2.5) / 2), rel=0.02)
        assert found.confidence_set().pvalue_at(found.params["A"] + above) == pytest.approx(0.05)


def test_one_experiment_s_stretch_does_not_reach_another_s_lift():
    each, obs = [frames(gap, 5)[0].assign(test=gap) for gap in (1, 20)], frames(0, 5)[1]
    index = ps.fit_index("Y ~ S", observational=obs.assign(Y=obs.Y + 0.2))
    joint = index.estimate(pd.concat(each), treatment="A", by="test").lift.conf_int()
    alone = [index.estimate(own, treatment="A").lift.conf_int() for own in each]
    assert_allclose(joint, pd.concat(alone), rtol=1e-6)


def test_take_up_has_no_part_in_the_product():
    # Far out, the test of a ratio is that of its denominator, which the index does not stretch.
    exp, obs = frames(1, 1)
    exp["took"] = exp.A * (exp.index % 125 == 0)
    found = ps.fit_index("Y ~ S", observational=obs).estimate(exp, treatment="A").late("took")
    far = [
        found.confidence_set().pvalue_at(side * size) for side in (-1, 1) for size in (1e5, 1e12)
    ]
    assert_allclose(far[::2], far[1::2], rtol=0.01)
