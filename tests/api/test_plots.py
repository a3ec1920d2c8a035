"""Plots draw the numbers of the results."""

import io

import numpy as np
from matplotlib.figure import Figure
from models import model, samples, two_rays
from numpy.testing import assert_allclose

import proxsurr as ps

exp, obs = samples()


def axes():
    return Figure().subplots()


def test_plots_draw_the_results_on_the_axes_given(fits):
    proximal, ax = fits["Proximal"], axes()
    assert ps.plot_estimates(fits, ax=ax) is ax
    assert_allclose(ax.lines[1].get_xdata(), [fit.params["A"] for fit in fits.values()])
    robust, wald = ps.plot_robust_pvalues(proximal, ax=axes()).lines[:2]
    inside = robust.get_xdata()[robust.get_ydata() >= 0.05]
    assert_allclose([inside.min(), inside.max()], proximal.conf_int().iloc[0], atol=0.01)
    inside = wald.get_xdata()[wald.get_ydata() >= 0.05]
    plain = proximal.model.fit(weak_robust=False)
    assert_allclose([inside.min(), inside.max()], plain.conf_int().iloc[0], atol=0.01)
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


def test_each_plot_draws_the_default_interval(fits):
    ax = ps.plot_estimates(fits, alpha=0.1, ax=axes())
    drawn = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    assert_allclose(drawn, [fit.conf_int(0.1).loc["A"] for fit in fits.values()])
    expected = fits["Proximal"].conf_int().loc["A"]
    ax = ps.plot_sensitivity(fits["Proximal"].treatment_sensitivity(sizes=[0, 1]), ax=axes())
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == 0, 1]), expected, rtol=1e-6)
    ax = ps.plot_horizon(horizon("Z"), ax=axes())
    assert_allclose(ax.collections[-1].get_segments()[0][:, 1], expected, rtol=1e-6)


def horizon(instrument):
    design = {"instruments": instrument, "treatment": "A", "effect": "A + X"}
    return ps.horizon_curve(
        "Y ~ X | W", periods=["S"], experimental=exp, observational=obs, **design
    )


def test_two_rays_run_off_the_axes_with_arrows():
    result = two_rays()
    (_, first), (second, _) = result.confidence_set().intervals
    ax = ps.plot_estimates([result], ax=axes())
    left, right = ax.get_xlim()
    drawn = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    assert_allclose(drawn, [[left, first], [second, right]])
    arrows = {line.get_marker(): np.ravel(line.get_xdata()).tolist() for line in ax.lines[2:]}
    assert arrows == {"<": [left], ">": [right]}
    ax.figure.savefig(io.BytesIO())


def test_an_infinite_interval_fills_the_height_of_a_curve():
    ax = ps.plot_sensitivity(two_rays().treatment_sensitivity(sizes=[0, 1]), ax=axes())
    assert_allclose(np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]), ax.get_ylim())
    ax = ps.plot_horizon(horizon("Z3"), ax=axes())
    assert_allclose(ax.collections[-1].get_segments()[0][:, 1], ax.get_ylim())


def test_with_no_degrees_of_freedom_both_curves_reject_nothing():
    frames = exp.assign(top=exp.A * (exp.X > 0)), obs.assign(top=obs.index < 1)
    result = model(*frames, "Y ~ S + top + X | W", estimand="regression").fit()
    for line in ps.plot_robust_pvalues(result, ax=axes()).lines[:2]:
        assert_allclose(line.get_ydata(), 1)


def test_a_horizon_s_infinite_interval_ends_in_arrows_beside_wide_bounds():
    ax = ps.plot_horizon(horizon("Z3"), r2=0.9, ax=axes())
    assert_allclose(ax.collections[-1].get_segments()[0][:, 1], ax.get_ylim())
    arrows = [line.get_ydata()[0] for line in ax.lines if line.get_marker() in ("v", "^")]
    assert_allclose(arrows, ax.get_ylim())


def test_a_single_period_s_bounds_have_a_width():
    band = ps.plot_horizon(horizon("Z"), r2=0.1, ax=axes()).collections[1]
    assert np.ptp(band.get_paths()[0].vertices, axis=0).all()


def test_sensitivity_shows_where_zero_is_between_two_rays():
    curve = two_rays().treatment_sensitivity(sizes=np.linspace(-10, 10, 201))
    gap = {line.get_label(): line for line in ps.plot_sensitivity(curve, ax=axes()).lines}
    marked = gap["Zero is in a gap of the set"].get_ydata() == 0
    assert marked.any() and (marked == (curve.table.pvalue < 0.05)).all()


def test_overlap_has_a_bin_for_each_of_few_values_and_spreads_a_long_tail():
    def shares(change):
        fit = model(*(frame.assign(S=change(frame.S)) for frame in (exp, obs))).fit()
        return ps.plot_overlap(fit, "S", ax=axes()).patches[0].get_data().values

    assert_allclose(shares(lambda s: np.arange(len(s)) % 25), 1 / 25)
    assert shares(lambda s: np.exp(2 * s / s.std())).max() < 0.5
