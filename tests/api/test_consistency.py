"""Results do not depend on later fits, on the route to a test, or on another fit's control."""

import dense
import numpy as np
import pandas as pd
import pytest
from models import conventional, model, samples
from scipy import stats

import proxsurr as ps

exp, obs = samples()
obs["A"] = np.random.default_rng(0).integers(2, size=len(obs))


def confounding(**options):
    frames = {"experimental": exp, "observational": obs}
    return ps.ConfoundingFunction.from_formula(
        "Y ~ X", treatment="A", modifiers="X", confounding="X", **frames, **options
    )


def test_a_fit_leaves_the_names_of_an_earlier_result():
    trial = exp.assign(fold=np.where(exp.arm == "high", np.nan, exp.index % 2))
    shared = model(
        trial, obs.assign(fold=obs.index % 2), treatment="arm", effect="arm + X", control="none"
    )
    first = shared.fit()
    second = shared.fit_crossfit(folds="fold")
    assert second.model.exog_names == ["arm"]
    assert first.model.exog_names == ["arm[T.high]", "arm[T.low]"]


@pytest.mark.parametrize("groups", [None, "site"])
def test_a_check_and_wald_test_give_one_pvalue(groups):
    res = confounding().fit(repeats=1, **conventional(groups))
    terms, check = res.coefficients, res.confounding_test()
    which = terms.params.index.str.startswith("confounding")
    values, covariance = terms.params[which], terms.cov_params().loc[which, which]
    wald, df = values @ np.linalg.solve(covariance, values), terms.df_resid
    expected = (
        stats.f.sf(wald * (df - 1) / (2 * df), 2, df - 1) if groups else stats.chi2.sf(wald, 2)
    )
    assert check.df == 2
    assert check.pvalue == pytest.approx(expected, rel=1e-8, abs=0)
    assert terms.wald_test(np.eye(len(which))[which]).pvalue == pytest.approx(
        expected, rel=1e-8, abs=0
    )


@pytest.mark.parametrize("groups", [None, "site"])
def test_a_check_and_wald_test_agree_by_default(groups):
    res = confounding().fit(repeats=1, groups=groups)
    which = res.coefficients.params.index.str.startswith("confounding")
    test = res.coefficients.wald_test(np.eye(len(which))[which])
    assert test.pvalue == pytest.approx(res.confounding_test().pvalue, rel=1e-8)
    assert test.pvalue == pytest.approx(stats.f.sf(test.fvalue, 2, test.df_denom), rel=1e-8)


def linear(control):
    return model(exp, obs, control=control).fit()


WITH_CONTROL = {
    "subgroups": lambda control: linear(control).subgroup_effects("region"),
    "diagnostic": lambda control: linear(control).iv_diagnostic(),
    "confounding": lambda control: confounding(control=control).fit(repeats=1),
    "grounding": lambda control: ps.ExperimentalGrounding.from_formula(
        "Y ~ X", treatment="A", bias="1", experimental=exp, observational=obs, control=control
    ).fit(repeats=1),
}


@pytest.mark.parametrize("kind", WITH_CONTROL)
def test_compare_refuses_mixed_controls(kind):
    usual, reverse = WITH_CONTROL[kind](0), WITH_CONTROL[kind](1)
    with pytest.raises(ps.ProxsurrError, match="compares with another arm"):
        ps.compare([usual, reverse])
    panels = ps.compare({"usual": [usual, usual], "reverse": [reverse]}).as_frame()
    assert set(panels["panel"]) == {"usual", "reverse"}


def test_a_lift_that_is_just_significant_has_an_interval_without_zero():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(16), np.arange(5, 85, 5))
    a = 1 * (site % 4 == 0)
    y = 3 + a + rng.normal(size=16)[site] + rng.normal(size=len(site))
    frame = pd.DataFrame({"A": a, "X": rng.normal(size=16)[site], "Y": y, "site": site})
    result = dense.experiment_alone(frame, "A + X", estimand="regression").fit(
        groups={"experimental": "site"}
    )
    level = result.pvalues.A
    assert result.lift.pvalues.iloc[0] == pytest.approx(level)
    assert 0 in result.lift.confidence_set(alpha=0.999 * level)
    assert 0 not in result.lift.confidence_set(alpha=1.001 * level)
