"""A stray code stops a cross-fitted estimator, and a long tail does not."""

import numpy as np
import pandas as pd
import pytest

import proxsurr as ps

DATA = ps.datasets.simulate_gaussian(2000, 2000)


def with_column(frame, values):
    return frame.assign(V=values, A=np.arange(2000) % 2, Y=DATA.observational.Y.to_numpy())


def coded(code, scale=1, rows=1):
    values = np.random.default_rng(0).normal(scale=scale, size=2000)
    values[:rows] = code
    return values


@pytest.mark.parametrize(
    ("sample", "column"), [("experimental", "X"), *(("observational", name) for name in "XSWZ")]
)
def test_a_code_is_refused_by_name(sample, column):
    frames = {"experimental": DATA.experimental.copy(), "observational": DATA.observational.copy()}
    frames[sample].loc[0, column] = 9999
    model = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S + X | W", instruments="Z", treatment="A", effect="A + X", **frames
    )
    with pytest.raises(ps.ProxsurrError, match=f"{sample} sample, '{column}' has the value 9999"):
        model.fit_crossfit()


@pytest.mark.parametrize(
    ("code", "scale", "rows"), [(-999, 1, 1), (9999, 10, 1), (9999, 1, 3), (9999, 1, 20)]
)
def test_other_codes_in_one_row_or_several(code, scale, rows):
    data = with_column(DATA.observational, coded(code, scale, rows))
    model = ps.TreatmentEffect.from_formula(
        "Y ~ X + V", treatment="A", data=data.assign(site=np.arange(2000) // 20)
    )
    with pytest.raises(ps.ProxsurrError, match=f"'V' has the value {code}"):
        model.fit(cov_type="cluster", groups="site")


def test_a_code_with_its_own_dummy_changes_nothing():
    found, expected = (
        ps.TreatmentEffect.from_formula(
            f"Y ~ V + I(V == {code})",
            treatment="A",
            data=with_column(DATA.observational, coded(code, rows=30)),
        ).fit(repeats=1)
        for code in (9999, 0)
    )
    assert found.params["A"] == pytest.approx(expected.params["A"], abs=1e-6)


@pytest.mark.parametrize(
    ("terms", "draw"),
    [
        ("V", lambda rng: rng.lognormal(0, 3, 2000)),
        ("V", lambda rng: rng.lognormal(0, 2, 2000) * (rng.random(2000) < 0.05)),
        ("V", lambda rng: np.arange(2000) < 2),
        ("bs(V, df=5)", lambda rng: rng.lognormal(0, 1, 2000)),
    ],
)
def test_long_tails_and_rare_dummies_pass(terms, draw):
    for seed in range(10):
        data = with_column(DATA.observational, draw(np.random.default_rng(seed)))
        model = ps.TreatmentEffect.from_formula(f"Y ~ {terms}", treatment="A", data=data)
        assert model.fit(repeats=1, propensity=0.5).nobs == 2000


def test_a_spline_is_not_extrapolated_to_the_end_of_a_long_tail():
    errors, lengths = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, a = rng.lognormal(size=2000), rng.integers(2, size=2000)
        frame = pd.DataFrame({"X": x, "A": a, "Y": a + np.log(x) + rng.normal(size=2000)})
        model = ps.TreatmentEffect.from_formula("Y ~ bs(X, df=5)", treatment="A", data=frame)
        fit = model.fit(repeats=1)
        errors.append(fit.params["A"] - 1)
        lengths.append(np.ptp(fit.conf_int().loc["A"]))
    efficient = 2 / np.sqrt(2000)
    assert np.sqrt(np.mean(np.square(errors))) < 3 * efficient
    assert np.median(lengths) < 1.3 * 3.92 * efficient


@pytest.mark.parametrize("link", ["linear", "log"])
def test_a_fold_with_most_of_a_term_gets_the_bridge_of_all_rows(link):
    rng = np.random.default_rng(0)
    exp, obs = (
        pd.DataFrame({"S": rng.normal(size=400), "A": np.arange(400) // 2 % 2}).assign(
            fold=np.arange(400) % 2
        )
        for _ in range(2)
    )
    obs.loc[0, "S"] = 60
    obs["Y"] = np.tanh(obs.S) + rng.normal(size=400)
    model = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S", treatment="A", experimental=exp, observational=obs
    )
    found = model.fit_crossfit(folds="fold", surrogate_link=link).predictions["observational"][0]
    for fold, training in enumerate([obs, obs[obs.fold == 0]]):
        line = np.polyfit(training.S, training.Y, 1)
        assert np.allclose(found["h"][obs.fold == fold], np.polyval(line, obs.S[obs.fold == fold]))


def test_a_rare_level_whose_arm_is_in_one_fold_gets_no_extreme_weight():
    rows, rng = np.arange(500), np.random.default_rng(0)
    frame = pd.DataFrame(
        {"A": rows % 2, "fold": rows // 2 % 5, "rare": np.isin(rows, [1, 2, 4, 6])}
    )
    frame["Y"] = rng.normal(size=500)
    fit = ps.TreatmentEffect.from_formula("Y ~ rare", treatment="A", data=frame).fit(folds="fold")
    assert fit.overlap.effective_rows.min() > 230


def test_a_logit_that_separates_a_few_rows_in_a_tail_is_not_refused():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, a = rng.lognormal(0, 1.5, 1000), rng.binomial(1, 0.1, 1000)
        frame = pd.DataFrame({"X": x, "A": a, "Y": a + np.log(x) + rng.normal(size=1000)})
        model = ps.TreatmentEffect.from_formula("Y ~ bs(X, df=4)", treatment="A", data=frame)
        assert abs(model.fit("tmle", repeats=1).params["A"] - 1) < 0.6


def test_a_few_clusters_with_their_own_covariate_give_an_interval_of_use():
    lengths, covered, site = [], 0, np.repeat(np.arange(30), 10)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {"X": rng.lognormal(0, 0.7, 30)[site], "A": 1 * (site < 5), "site": site}
        )
        frame["Y"] = frame.A + frame.X + rng.normal(size=30)[site] + rng.normal(size=300)
        model = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
        low, high = model.fit(repeats=1, groups="site").conf_int().loc["A"]
        lengths.append(high - low)
        covered += low < 1 < high
    assert np.median(lengths) < 6 and covered >= 54  # Extrapolated folds give a length of 11.
