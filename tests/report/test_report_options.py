"""Options in any collection, rows that mix controls, and names in legends."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from models import model, samples

import proxsurr as ps

exp, obs = (frame.assign(Y=frame.Y + 10) for frame in samples())
COLLECTIONS = [pd.Index, pd.Series, np.array, iter, lambda values: dict.fromkeys(values).keys()]


def horizon(periods, **options):
    frames = {"experimental": exp, "observational": obs}
    return ps.horizon_curve("Y ~ X", periods=periods, treatment="A", **frames, **options)


@pytest.mark.parametrize("collect", COLLECTIONS)
def test_any_collection_does_what_a_list_does(collect):
    bridge = model(exp, obs).fit().bridge
    splits = ps.validate("Y ~ S + X", treatment="A", data=exp)

    def outputs(given):
        options = {
            "keep": given(["W", "S"]),
            "stars": given([0.2, 0.1]),
            "notes": given(["a", "b"]),
        }
        ax = ps.plot_estimates([bridge], keep=given(["W", "S"]), ax=Figure().subplots())
        return [
            str(ps.compare({"One": given([bridge]), "Two": given([bridge])}, **options)),
            str(ps.compare(given([bridge]))),
            [label.get_text() for label in ax.get_yticklabels()],
            str(horizon(given(["S", "W2"]))),
            str(splits.effects_table(notes=given(["a", "b"]))),
        ]

    assert outputs(collect) == outputs(list)


@pytest.mark.parametrize("periods", [{"S", "W2"}, "S", pd.Index([]), pd.Index([1, 2])])
def test_periods_need_terms_in_order(periods):
    with pytest.raises(ps.ProxsurrError, match="in order"):
        horizon(periods)


def test_labels_may_be_a_series():
    table = ps.compare(model(exp, obs).fit(), labels=pd.Series({"A": "Treated"}))
    assert table.as_frame()["label"].tolist() == ["Treated"]


def against(control, data=exp, **options):
    return model(data, obs, control=control, **options)


def pair(control, *arms):
    return against(
        control, exp[exp.arm.isin([control, *arms])], treatment="arm", effect="arm"
    ).fit()


@pytest.mark.parametrize(
    "mixed",
    [
        lambda: [against(0).fit(), against(1).fit()],
        lambda: [against(0).fit().lift, against(1).fit().lift],
        lambda: [against(0).fit(), against(1).fit_crossfit(repeats=1).theorem6],
        lambda: [against(0).fit(), horizon(["S"], control=1).benchmark],
        lambda: [pair("none", "high"), pair("low", "high")],
        lambda: [smf.ols("Y ~ A + X", exp).fit(), against(1).fit()],
        lambda: [smf.ols("Y ~ C(A)", exp.astype({"A": float})).fit(), against(1).fit()],
        lambda: [smf.ols("Y ~ A", exp.astype({"A": bool})).fit(), against(1).fit()],
    ],
)
def test_a_row_cannot_mix_controls(mixed):
    for show in (ps.compare, ps.plot_estimates):
        with pytest.raises(ps.ProxsurrError, match="compares with another arm"):
            show(mixed(), labels={"C(A)[T.1.0]": "A", "A[T.True]": "A"})


def test_rows_that_mix_no_controls_are_shown():
    worded = against("no", exp.assign(A=np.where(exp.A, "yes", "no"))).fit()
    for results, rows in (
        ([pair("none", "high"), pair("none", "low")], 2),
        ([against(0).fit(), worded, smf.ols("Y ~ A", exp).fit()], 3),
        ([against(0).fit().arm_means, against(1).fit().arm_means], 4),
        ({"Forward": [against(0).fit()], "Back": [against(1).fit()]}, 2),
    ):
        assert len(ps.compare(results).as_frame()) == rows


@pytest.mark.parametrize("name", ["_treated", "__a", "_nolegend_"])
def test_a_legend_shows_any_treatment(name):
    data = exp.rename(columns={"A": name})
    fit = ps.TreatmentEffect.from_formula("Y ~ X", treatment=name, data=data).fit(repeats=1)
    legend = ps.plot_overlap(fit, ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [f"{name} = 0", f"{name} = 1"]
