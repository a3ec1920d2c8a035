"""Plots draw the numbers of the results."""

import io

import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from models import model, samples
from numpy.testing import assert_allclose

import proxsurr as ps

exp, obs = samples()


@pytest.fixture(scope="module")
def fits():
    built = model(exp, obs)
    return {
        "RCT": smf.ols("Y ~ A + X", exp).fit(),
        "Proximal": built.fit(),
        "MR": built.fit_crossfit(repeats=1),
        "AIPW": ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=exp).fit(repeats=1),
    }


def axes():
    return Figure().subplots()


def test_plots_draw_the_results_on_the_axes_given(fits):
    proximal, ax = fits["Proximal"], axes()
    assert ps.plot_estimates(fits, ax=ax) is ax
    assert_allclose(ax.lines[1].get_xdata(), [fit.params["A"] for fit in fits.values()])
    robust, wald = ps.plot_robust_pvalues(proximal, ax=axes()).lines[:2]
    inside = robust.get_xdata()[robust.get_ydata() >= 0.05]
    assert_allclose(
        [inside.min(), inside.max()], proximal.weak_robust_set().intervals[0], atol=0.01
    )
    inside = wald.get_xdata()[wald.get_ydata() >= 0.05]
    assert_allclose([inside.min(), inside.max()], proximal.conf_int().iloc[0], atol=0.01)
    for result, term in ((proximal, "S"), (fits["MR"], None), (fits["AIPW"], None)):
        steps = ps.plot_overlap(result, term, ax=axes()).patches
        assert_allclose([patch.get_data().values.sum() for patch in steps], [1] * 4)
    sensitivity = proximal.instrument_sensitivity()
    assert_allclose(
        ps.plot_sensitivity(sensitivity, ax=axes()).lines[1].get_ydata(),
        sensitivity.table["estimate"],
    )


def test_study_plots():
    design = {"instruments": "Z", "treatment": "A", "effect": "A + X"}
    splits = ps.validate("Y ~ S + X | W", data=exp, splits=5, **design)
    assert_allclose(
        ps.plot_validation(splits, ax=axes()).lines[1].get_xdata(), splits.spread["median"][:4]
    )
    curve = ps.horizon_curve(
        "Y ~ X | W", periods={"$^": "S", "b": "W2"}, experimental=exp, observational=obs, **design
    )
    ax = ps.plot_horizon(curve, ax=axes())
    assert_allclose(ax.lines[-1].get_ydata(), curve.table["estimate"].xs("proximal", level=1))
    ax.figure.savefig(io.BytesIO())
