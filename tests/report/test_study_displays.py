"""Tables and plots of several outcomes, thin subgroups, the decomposition and bias bounds."""

import maketables
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from models import model, samples
from numpy.testing import assert_allclose

import proxsurr as ps

exp, obs = (f.assign(Y2=(f.Y + f.W2).where(f.index % 4 > 0)) for f in samples())


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def curve():
    design = {"treatment": "A", "absorb": "site", "groups": "site"}
    return ps.horizon_curve(
        "Y ~ X", periods=["S", "W2"], experimental=exp, observational=obs, **design
    )


def cells(table):
    return {row[0]: row[1:] for row in table.layout.rows}


def points(ax):
    """Each row's label, with the value and the colour of its marker."""
    found = {
        y: (x, line.get_color())
        for line in ax.lines
        if line.get_marker() in ("o", "s", "D")
        for x, y in line.get_xydata()
    }
    return {tick.get_text(): found[tick.get_position()[1]] for tick in ax.get_yticklabels()}


def test_several_outcomes_are_shown_as_their_own_fits():
    both = model(exp, obs, "Y + Y2 ~ S + X | W").fit()
    alone = {name: model(exp, obs, f"{name} ~ S + X | W").fit() for name in ("Y", "Y2")}
    assert str(ps.compare(both)) == str(ps.compare(alone))
    assert cells(ps.compare(both))["Observational rows"] == ["700", "525"]
    assert ps.compare({"IV": both}, labels={"Y": "Pay"}).layout.header == ["", "IV Pay", "IV Y2"]
    panels = ps.plot_estimates(both)
    assert [ax.get_title("left") for ax in panels] == ["Y", "Y2"]
    assert list(map(points, panels)) == [points(ps.plot_estimates(fit)) for fit in alone.values()]
    assert points(ps.plot_estimates(both, ax=Figure().subplots())) == points(
        ps.plot_estimates(alone)
    )
    with pytest.raises(ps.ProxsurrError, match="Two results have the title"):
        ps.compare({1: alone["Y"], "1": alone["Y2"]})
    assert maketables.ETable([both]).df.equals(maketables.ETable(list(alone.values())).df)
    with pytest.raises(ps.ProxsurrError, match="its own label"):
        ps.compare(both, labels={"Y": "Pay", "Y2": "Pay"})


def test_a_thin_subgroup_leaves_the_others_in_tables_and_plots():
    data = exp.assign(g=np.where(exp.index < 2, "thin", "rest"))
    found = model(data, obs).fit().subgroup_effects("g")
    shown = f"{found.params['A:g[rest]']:.3f}"
    table = cells(ps.compare([found], digits=3))
    assert (table["A:g[rest]"], table["A:g[thin]"]) == ([shown], ["n/a"])
    text = maketables.ETable([found]).df.to_string()
    assert shown in text and "nan" not in text
    ax = ps.plot_estimates(found)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(found.params.index)
    assert [text.get_text().strip() for text in ax.texts] == ["not estimated"]


def test_the_decomposition_plot_sets_the_proxies_apart():
    fit = model(exp, obs).fit()
    table, ax = fit.decomposition(0.1), ps.plot_decomposition(fit, alpha=0.1)
    drawn = points(ax)
    assert list(drawn) == ["S", "W", "Total"]
    values, colours = zip(*drawn.values(), strict=True)
    assert_allclose(values, [*table.loc[["S", "W"], "contribution"], fit.params["A"]])
    assert len(set(colours)) == 3
    ends = [lines.get_segments()[0][:, 0] for lines in ax.collections]
    assert_allclose(ends, [*table.loc[["S", "W"]].iloc[:, -2:].values, *fit.conf_int(0.1).values])
    from_frame = points(ps.plot_decomposition(table, proxies=["W"]))
    assert from_frame["W"] == drawn["W"]
    assert from_frame["Total"][0] == pytest.approx(fit.params["A"])


def test_the_decomposition_plot_has_a_panel_for_each_arm():
    fit = model(exp, obs, treatment="arm", control="none", effect="arm + X").fit()
    assert_allclose([points(ax)["Total"][0] for ax in ps.plot_decomposition(fit)], fit.params)
    one = ps.plot_decomposition(fit, arm="low")
    assert points(one)["Total"][0] == pytest.approx(fit.params["arm[T.low]"])
    for given, options in [(exp, {}), (fit, {"arm": "none"}), (fit, {"proxies": ["V"]})]:
        with pytest.raises(ps.ProxsurrError):
            ps.plot_decomposition(given, **options)


def test_the_horizon_band_is_the_bias_bounds(curve):
    ax, bounds = ps.plot_horizon(curve, r2=0.3), curve.bias_bounds(0.3)[["lower", "upper"]]
    (band,) = (each for each in ax.collections if "bounds" in each.get_label())
    assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique(bounds))
    assert ax.get_ylim()[0] < bounds["lower"].min() < bounds["upper"].max() < ax.get_ylim()[1]


def test_the_horizon_plot_takes_times_as_periods():
    periods = {pd.Timedelta(days=7): "S", pd.Timedelta(days=14): "W2"}
    timed = ps.horizon_curve(
        "Y ~ X", periods=periods, treatment="A", experimental=exp, observational=obs
    )
    (line,) = (own for own in ps.plot_horizon(timed).lines if own.get_label() == "Benchmark")
    assert_allclose(line.get_ydata(), exp.groupby("A").Y.mean().diff().iloc[1])


def test_a_comparison_hides_dummies_but_not_a_wide_spline():
    index = ps.fit_index("Y ~ bs(S, df=10) + C(site)", observational=obs)
    names = cells(ps.compare([index]))
    assert sum(name.startswith("bs(S") for name in names) == 10
    assert not any(name.startswith("C(site)") for name in names)


def test_the_horizon_benchmark_has_its_fixed_effects_and_clusters(curve):
    table = cells(ps.compare([curve.benchmark]))
    assert (table["site fixed effects"], table["Clusters"]) == (["Experimental"], ["40"])


def test_the_iv_diagnostic_has_its_fixed_effects_and_clusters():
    table = cells(ps.compare([model(exp, obs, absorb="site").fit(groups="site").iv_diagnostic()]))
    assert (table["site fixed effects"], table["Clusters"]) == (["Experimental"] * 2, ["40"] * 2)


def test_a_conditional_summary_counts_its_dummies():
    trial, records = (f.assign(A=f.index % 2, site=f.index // 2 % 12) for f in (exp, obs))
    fit = ps.ExperimentalGrounding.from_formula(
        "Y ~ X + C(site)", treatment="A", bias="1", experimental=trial, observational=records
    ).fit(repeats=1)
    assert "11 columns of observational:C(site)" in str(fit.summary())
    assert "[T.3]" not in str(fit.summary())


def test_the_balance_table_keeps_mathematics_in_its_note():
    fit = model(exp, obs, absorb="site").fit()
    assert "within $s_j$." in fit.balance_table(labels={"site": ps.Math("$s_j$")}).as_latex()
