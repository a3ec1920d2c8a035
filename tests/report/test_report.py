"""Summaries, tables and plots."""

import csv
import io
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import statsmodels.formula.api as smf
from models import model, samples, two_rays
from numpy.testing import assert_allclose
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.summary2 import summary_col

import proxsurr as ps

exp, obs = samples()
HOSTILE = r"=1+1 <b>50%_of_$x$ & y|z</b> \input{a} #[*"


@pytest.mark.parametrize("scale", [-3e-5, -0.003, 1, 3e6, -3e12])
def test_summaries_keep_their_width_names_and_digits(scale):
    name = "assigned_to_the_intensive_residential_training_programme_in_wave_two"
    names = {
        "A": name,
        "S": "s_" + name,
        "W": "w_" + name,
        "Y": "y_" + name,
        "site": "g_" + name,
        "weight": "p_" + name,
    }
    frames = [frame.assign(Y=frame.Y * scale).rename(columns=names) for frame in (exp, obs)]
    built = model(
        *frames,
        f"y_{name} ~ s_{name} * X | w_{name}",
        treatment=name,
        effect=None,
        weights="p_" + name,
    )
    options = {"cov_type": "cluster", "groups": "g_" + name}
    for fit in (built.fit(**options), built.fit_crossfit(repeats=1, **options)):
        summary = fit.summary()
        assert isinstance(summary, Summary)
        assert str(summary).count("assigned") == str(summary).count(name) > 5
        # Only the first two tables, which list names beside other cells, can be wider.
        assert max(len(line) for t in summary.tables[2:] for line in str(t).splitlines()) <= 80
        printed = summary.tables[2].data[-1]
        assert_allclose([float(printed[1]), float(printed[2])], [*fit.params, *fit.bse], rtol=5e-4)
        assert printed[1] in str(summary)


def test_the_summary_says_who_is_in_it():
    result = model(exp.assign(S=exp.S.where(exp.index >= 7)), obs, "Y ~ S + X + I(2 * X) | W").fit()
    text = re.sub(r"[ |]+", " ", str(result.summary(alpha=0.1)))
    lines = (
        "Experimental 593 7",
        "S is missing (7)",
        "Surrogates S",
        "Covariates X",
        "Instruments (Z) Z",
        "[90% conf.",
        "I(2 * X) 0 (omitted)",
    )
    assert [line for line in lines if line not in text] == []


def test_compare_shows_the_effect_beside_statsmodels(fits):
    table = ps.compare({"Panel A": fits}, labels={"A": "Treated"}, digits=2, stars=[0.9, 0.8, 0.7])
    text = re.sub(r"[ |]+", " ", table.as_text())
    assert "Treated " + " ".join(f"{fit.params['A']:.2f}***" for fit in fits.values()) in text
    assert " ".join(f"({fit.bse['A']:.2f})" for fit in fits.values()) in text
    assert "[{:.2f}, {:.2f}]".format(*fits["Proximal"].weak_robust_set().intervals[0]) in text
    assert "Intercept" not in text
    assert table.as_frame()["estimate"].tolist() == [fit.params["A"] for fit in fits.values()]
    assert list(ps.compare(fits["Proximal"].iv_diagnostic()).as_frame()["model"]) == [
        "(1) OLS",
        "(1) IV",
    ]


def test_compare_never_leaves_a_column_empty(fits):
    pair = [smf.ols("Y ~ C(A)", exp).fit(), fits["Proximal"]]
    with pytest.raises(ps.ProxsurrError, match="labels="):
        ps.compare(pair)
    assert len(ps.compare(pair, labels={"C(A)[T.1]": "A"}).as_frame()) == 2


def test_users_text_stays_text(fits):
    table = ps.compare(
        {HOSTILE: {HOSTILE: fits["Proximal"]}},
        labels={"A": HOSTILE},
        title=HOSTILE,
        notes=[HOSTILE],
    )
    frames = [frame.rename(columns={"A": HOSTILE}) for frame in (exp, obs)]
    summary = model(*frames, treatment=HOSTILE, effect=None).fit().summary()
    for output in (table, summary):
        texts, parser = [], HTMLParser()
        parser.handle_data = texts.append
        parser.feed(output.as_html())
        assert HOSTILE in texts
        assert "<b>" not in output.as_html()
        assert r"50\%\_of\_\$x\$ \& y\textbar{}z" in output.as_latex()
        assert r"\input" not in output.as_latex()
        cells = [cell for row in csv.reader(io.StringIO(output.as_csv())) for cell in row]
        assert "'" + HOSTILE in cells
        assert not any(cell.startswith("=") for cell in cells)
    rows = [line for line in table.as_markdown().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {3}
    assert "<b>" not in table.as_markdown()


def test_summary_col_and_maketables(fits):
    maketables = pytest.importorskip("maketables")
    results = [*fits.values(), fits["Proximal"].bridge]
    outputs = (
        str(summary_col(results, float_format="%.3f")),
        maketables.ETable(results).df.to_string(),
    )
    for output in outputs:
        assert all(f"{fit.params.iloc[-1]:.3f}" in output for fit in results)


def test_importing_loads_no_heavy_library():
    heavy = [
        "sklearn",
        "matplotlib",
        "pooch",
        "rdata",
        "dask",
        "linearmodels",
        "scipy.stats",
        "statsmodels",
        "pyfixest",
        "maketables",
    ]
    code = f"import proxsurr, sys; print([name for name in {heavy} if name in sys.modules])"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "[]\n"
    )


def test_a_column_in_small_units_keeps_its_digits(fits):
    tiny = model(exp, obs.assign(Y=obs.Y * 1e-6)).fit()
    assert f"({tiny.bse['A']:.8f})" in ps.compare([fits["RCT"], fits["MR"], tiny]).as_text()


def test_mistakes_in_reporting_are_named(fits):
    result = fits["Proximal"]
    plots = ps.plot_sensitivity, ps.plot_horizon, ps.plot_validation
    mistakes = [lambda plot=plot: plot(result) for plot in plots]
    mistakes += [
        lambda: ps.plot_overlap(result.model),
        lambda: ps.plot_robust_pvalues(fits["AIPW"]),
    ]
    mistakes += [lambda: ps.compare([result], labels=["B"]), lambda: ps.compare([result.model])]
    for mistake in mistakes:
        with pytest.raises(ps.ProxsurrError):
            mistake()


def test_contrasts_with_different_controls_do_not_share_a_row():
    ours = model(exp, obs, treatment="arm", control="none", effect="arm + X").fit()
    with pytest.raises(ps.ProxsurrError, match="compares with another arm"):
        ps.compare([smf.ols("Y ~ arm + X", exp).fit(), ours])
    ordered = exp.assign(arm=exp.arm.astype("category").cat.set_categories(["none", "low", "high"]))
    assert len(ps.compare([smf.ols("Y ~ arm + X", ordered).fit(), ours]).as_frame()) == 4


def test_derived_estimates_count_rows_as_their_fit_does():
    result = model(exp, obs.assign(Y=obs.Y + 10)).fit()
    table = ps.compare([result, result.lift, result.arm_means, result.subgroup_effects("region")])
    lines = [line.replace("|", "").split() for line in str(table).splitlines()]
    assert ["Rows", *["600"] * 4] in lines and ["Observational", "rows", *["700"] * 4] in lines


@pytest.mark.parametrize("name", ["Proximal", "MR", "AIPW"])
def test_tables_show_the_default_test(fits, name):
    fit = fits[name]
    pvalue, ends = fit.pvalues["A"], fit.conf_int(0.1).loc["A"]
    tables = [table.data[-1] for table in fit.summary(alpha=0.1).tables if table.data]
    printed = next(row for row in tables if len(row) == 7)
    assert_allclose([float(cell) for cell in printed[4:]], [pvalue, *ends], atol=5e-4)
    table = ps.compare([fit], alpha=0.1, digits=2, stars=[1.001 * pvalue, 0.999 * pvalue])
    assert_allclose(table.as_frame()[["pvalue", "ci_lower", "ci_upper"]], [[pvalue, *ends]])
    assert f"{fit.params['A']:.2f}*" in table.as_text().split()


def test_unbounded_sets_are_written_out_in_each_format():
    result = two_rays()
    (_, first), (second, _) = result.confidence_set().intervals
    for output in (result.summary(), ps.compare([result], digits=4)):
        for text in (output.as_text(), output.as_html()):
            (ends,) = re.findall(r"\(-inf, (\S+)\] or \[(\S+), inf\)", text)
            assert_allclose([float(end) for end in ends], [first, second], rtol=1e-4)
        assert re.search(r"\(\$-\\infty\$, \S+ or \S+ \$\\infty\$\)", output.as_latex())
        assert not re.search(r"\b(inf|nan)\b", output.as_latex())
    assert result.summary().tables[2].data[-1][-2:] == ["-inf", "inf"]


def test_an_infinite_end_is_open_in_every_table():
    design = {"instruments": "Z3", "treatment": "A"}
    curve = ps.horizon_curve(
        "Y ~ X | W", periods=["S"], experimental=exp, observational=obs, **design
    )
    frames = exp.assign(top=exp.A * (exp.X > 0)), obs.assign(top=obs.index < 1)
    leaning = model(*frames, "Y ~ S + top + X | W", estimand="regression").fit()
    for output in (curve, leaning.summary()):
        assert "(-inf, inf)" in str(output) and "[-inf" not in str(output)


def test_a_spreadsheet_gets_as_text_the_titles_that_it_would_read_as_numbers():
    titles = ["(1)", "1-2", "3/4", "007", "2019", "Year 1-2"]
    table = ps.compare(dict.fromkeys(titles, model(exp, obs).fit())).as_csv()
    assert ",'(1),'1-2,'3/4,'007,2019,Year 1-2" in table


def test_a_number_that_rounds_to_zero_has_no_sign():
    fit = model(exp, obs.assign(Y=-obs.Y / 100)).fit()
    assert fit.params["A"] < 0 and "-0" not in str(ps.compare(fit, digits=0))
