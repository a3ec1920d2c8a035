"""AIPW, TMLE and the two estimators that combine samples."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from models import doubleml_case, samples
from numpy.testing import assert_allclose
from oracles import columns, m_estimator_covariance
from scipy.linalg import block_diag
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import proxsurr as ps


def effect(data, formula="Y ~ X", **options):
    return ps.TreatmentEffect.from_formula(formula, data=data, **{"treatment": "A"} | options)


@pytest.mark.parametrize("name", ["linear", "neighbours"])
def test_aipw_equals_doubleml(name):
    expected = json.loads((Path(__file__).parents[1] / "data" / "doubleml.json").read_text())[name]
    data, regressor, classifier = doubleml_case(name)
    fit = effect(data, "Y ~ X + W").fit(
        folds="fold", outcome_learner=regressor, propensity=classifier, cov_type="HC0"
    )
    assert {"estimate": fit.params["A"], "se": fit.bse["A"]} == pytest.approx(expected, abs=1e-8)
    assert (fit.clipped > 0) == (name == "neighbours")


@pytest.mark.parametrize("learner", [None, LogisticRegression()])
def test_tmle_solves_its_score_equation_and_stays_in_range(learner):
    data = samples()[0].assign(Y=lambda f: f.Y > 4)
    model = effect(data, treatment="arm", control="none", weights="weight")
    fit = model.fit("tmle", repeats=1, outcome_learner=learner)
    found = fit.predictions["data"][0]
    for arm in ("none", "high", "low"):
        targeted = found[f"targeted[{arm}]"]
        scores = (data.arm == arm) / found[f"propensity[{arm}]"] * (data.Y - targeted)
        assert abs(np.average(scores, weights=data.weight)) < 1e-8
        assert targeted.between(0, 1).all()
        assert_allclose(
            fit.arm_means.params[f"arm[{arm}]"], np.average(targeted, weights=data.weight)
        )
    assert fit.overlap["rows"].to_dict() == data.arm.value_counts().to_dict()
    assert "Overlap" in str(fit.summary())


@pytest.mark.parametrize("method", ["aipw", "tmle"])
def test_either_nuisance_may_be_wrong_but_not_both(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, 40_000)
    a = rng.random(len(x)) < expit(x**2 - 0.75)
    data = pd.DataFrame({"X": x, "A": a, "Y": x**2 + a * (1 + x) + rng.standard_normal(len(x))})

    def error(outcome, propensity):
        fit = effect(data, f"Y ~ {outcome}").fit(method, propensity=propensity, repeats=1)
        return abs(fit.params["A"] - 1) / fit.bse["A"]

    assert max(error("X", "I(X**2)"), error("X + I(X**2)", "X")) < 3 < 10 < error("X", "X")


def confounded(sizes=(800, 8000), bias=1.0, seed=0):
    rng, frames = np.random.default_rng(seed), []
    for size, reach, hidden in zip(sizes, (1, 3), (0, bias), strict=True):
        x = rng.uniform(-reach, reach, size)
        a = 1 * (rng.random(size) < expit(0.4 * x * (reach > 1)))
        y = x + a * (1 + 2 * x + hidden) + (1 + a) * rng.standard_normal(size)
        extra = {"weight": rng.uniform(1, 2, size), "site": rng.integers(50, size=size)}
        frames.append(pd.DataFrame({"X": x, "A": a, "Y": y, **extra}))
    return dict(zip(("experimental", "observational"), frames, strict=True))


def grounding(frames, bias="1", **options):
    return ps.ExperimentalGrounding.from_formula(
        "Y ~ X", treatment="A", bias=bias, **frames | options
    )


def joint(frames, confounding="1", **options):
    return ps.ConfoundingFunction.from_formula(
        "Y ~ X", treatment="A", modifiers="X", confounding=confounding, **frames | options
    )


def test_grounding_equals_a_numerical_sandwich():
    frames = confounded((300, 500))
    exp, obs = frames.values()
    fit = grounding(frames, weights="weight").fit(repeats=1, propensity=0.5, cov_type="HC0")
    found = fit.predictions["experimental"][0]
    own = np.where(exp.A, found["outcome[1]"], found["outcome[0]"])
    scores = (
        found["outcome[1]"] - found["outcome[0]"] + (4 * exp.A - 2) * (exp.Y - own)
    ).to_numpy()
    d = columns(obs.assign(AX=obs.A * obs.X), "X", "A", "AX")

    def equations(p):
        cate = columns(exp, "X") @ p[2:4] + p[4]
        in_exp = np.column_stack([scores - cate, cate - p[5]]) * exp[["weight"]].to_numpy()
        return block_diag(d * ((obs.Y - d @ p[:4]) * obs.weight).to_numpy()[:, None], in_exp)

    beta = sm.WLS(obs.Y, d, obs.weight).fit().params.to_numpy()
    gap, mean = (
        np.average(v, weights=exp.weight) for v in (scores - columns(exp, "X") @ beta[2:], scores)
    )
    covariance = m_estimator_covariance(equations, np.r_[beta, gap, mean])
    assert_allclose([*fit.coefficients.params, *fit.params], [*beta[2:], gap, mean])
    assert_allclose(fit.coefficients.cov_params(), covariance[2:5, 2:5], rtol=1e-5)
    assert_allclose(fit.bse**2, covariance[5, 5], rtol=1e-5)
    at = np.array([1, 2.5, 1])
    assert_allclose(
        fit.cate(pd.DataFrame({"X": [2.5]}))["se"] ** 2, at @ covariance[2:5, 2:5] @ at, rtol=1e-5
    )


def test_grounding_with_a_learner_has_an_error_for_the_mean_alone():
    model = grounding(confounded())
    linear, learned = model.fit(repeats=1), model.fit(repeats=1, outcome_learner=LinearRegression())
    assert_allclose(learned.predict(), linear.predict(), atol=1e-9)
    assert_allclose(learned.bse, linear.bse)
    assert learned.cate()["se"].isna().all()
    assert "no valid standard error" in " ".join(str(learned.summary()).split())


@pytest.mark.parametrize("build", [grounding, joint])
def test_combining_removes_the_bias_and_beats_the_experiment(build):
    grid, rows = pd.DataFrame({"X": [-3.0, 0, 3]}), []
    for seed in range(60):
        frames = confounded((300, 2000), seed=seed)
        fits = [build(frames, terms).fit(repeats=1, folds=2) for terms in ("1", "X")]
        combined, unaided = (fit.cate(grid) for fit in fits)
        errors = [table["estimate"] - (1 + 2 * grid.X) for table in (combined, unaided)]
        rows.append([*errors, errors[0] / combined["se"]])
    combined, unaided, standardised = np.swapaxes(rows, 0, 1)
    assert np.abs(standardised.mean(axis=0)).max() < 3 / np.sqrt(60)
    assert np.abs(standardised.std(axis=0) - 1).max() < 3 / np.sqrt(120)
    assert np.mean(combined**2) < np.mean(unaided**2) / 3


def test_the_confounding_function_is_recovered_and_tested():
    fit = joint(confounded((4000, 8000))).fit(repeats=1, cov_type="cluster", groups="site")
    table = fit.coefficients.summary_frame()
    assert list(table.index) == ["effect:Intercept", "effect:X", "confounding:Intercept"]
    assert (np.abs(table["estimate"] - [1, 2, 1]) < 3 * table["se"]).all()
    assert fit.confounding_test().pvalue == pytest.approx(table["pvalue"].iloc[-1])
    assert "no hidden" in str(fit.summary())


@pytest.mark.parametrize("build", [grounding, joint])
def test_mean_of_predictions_and_pickling(build):
    frames = confounded()
    learner = HistGradientBoostingRegressor(max_iter=5)
    fit = pickle.loads(
        pickle.dumps(
            build(frames, weights="weight").fit(repeats=2, folds=2, outcome_learner=learner)
        )
    )
    assert_allclose(fit.params, np.average(fit.predict(), weights=frames["experimental"].weight))
    assert fit.predict(pd.DataFrame({"X": [np.nan, 1]})).isna().tolist() == [True, False]


def test_mistakes_are_refused():
    frames = confounded((200, 200))
    three = frames["experimental"].assign(A=lambda f: f.index % 3)
    mistakes = {
        "same two arms": lambda: joint(frames, experimental=three, control=0).fit(),
        "not among the formula's covariates": lambda: grounding(frames, "site"),
        "without the treatment": lambda: effect(three, "Y ~ A + X"),
        "Choose from 'aipw', 'tmle'": lambda: effect(frames["experimental"]).fit("ipw"),
        "within an arm": lambda: effect(
            frames["experimental"].eval("only = A * (X > 0)"), "Y ~ X + only"
        ).fit(),
        "needs covariates": lambda: effect(frames["experimental"], "Y ~ 1").fit(
            propensity=LogisticRegression()
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ps.ProxsurrError, match=message):
            mistake()


def test_dummies_for_the_clusters_are_refused():
    data = samples(2000)[0].assign(site=lambda frame: frame.site % 10)
    both = {"treatment": "A", "experimental": data, "observational": data}
    models = [
        effect(data, "Y ~ C(site)"),
        ps.ExperimentalGrounding.from_formula("Y ~ C(site)", bias="1", **both),
        ps.ConfoundingFunction.from_formula("Y ~ C(site)", modifiers="1", confounding="1", **both),
    ]
    for built in models:
        with pytest.raises(ps.ProxsurrError, match="no other fold has their level"):
            built.fit(cov_type="cluster", groups="site")


@pytest.mark.parametrize("estimator", ["grounding", "confounding"])
def test_the_origin_of_a_covariate_changes_no_cate_on_a_skewed_outcome(estimator):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"A": rng.integers(2, size=1200), "X": rng.standard_normal(1200)})
    frame["Y"] = frame.A * frame.X + rng.lognormal(0, 1.5, 1200)

    def cate(shift):
        moved = frame.assign(X=frame.X + shift)
        given = {"treatment": "A", "experimental": moved[:200], "observational": moved[200:]}
        if estimator == "grounding":
            built = ps.ExperimentalGrounding.from_formula("Y ~ X", bias="X", **given)
        else:
            built = ps.ConfoundingFunction.from_formula(
                "Y ~ X", modifiers="X", confounding="X", **given
            )
        return built.fit(repeats=3, progress=False).cate()

    np.testing.assert_allclose(cate(2000), cate(0), rtol=1e-4, atol=1e-6)


def jumping(rng, size, jumps, bias):
    """The effect is 1 + X. The outcome jumps at a threshold, and so may the chance."""
    x, noise = rng.standard_normal((2, size))
    a = 1 * (rng.random(size) < 0.3 + 0.5 * jumps * (x > 0.7))
    return pd.DataFrame({"X": x, "A": a, "Y": x + 3 * (x > 0.7) + a * (1 + x + bias) + noise})


@pytest.mark.parametrize(
    ("build", "terms", "where"),
    [(grounding, "X", "experimental"), (joint, "X", "experimental"), (joint, "1", "observational")],
)
def test_the_cate_is_covered_where_both_default_nuisances_miss_a_jump(build, terms, where):
    points, misses, wald_misses = pd.DataFrame({"X": [-1.5, 0, 1.5]}), 0, 0
    for seed in range(20):
        rng, biases = np.random.default_rng(seed), {"experimental": 0, "observational": 1}
        frames = {name: jumping(rng, 3000, name == where, bias) for name, bias in biases.items()}
        fit = build(frames, terms).fit(repeats=1)
        at, truth = fit.cate(points), 1 + points.X
        misses += ~truth.between(at.ci_lower, at.ci_upper)
        wald_misses += (at.estimate - truth).abs() > 1.96 * at.se
    assert misses.max() <= 3 and wald_misses.max() > 15
    assert "also cover a fit whose nuisances" in " ".join(str(fit.summary()).split())
    if build is joint:
        low, high = fit.coefficients.conf_int().loc["effect:X"]
        assert high - low > 5 * fit.coefficients.bse["effect:X"]


def test_the_cate_reaches_further_towards_the_tail_of_skewed_gains():
    frames = confounded((200, 2000))
    trial = frames["experimental"]
    trial["Y"] += trial.A * (trial.index % 3 == 0) * np.linspace(5, 30, 200)
    fit = joint(frames, "X").fit(repeats=1)
    at, mean = fit.cate(trial[["X"]].mean().to_frame().T).iloc[0], fit.summary_frame().iloc[0]
    assert at.ci_upper - at.estimate > 1.3 * (at.estimate - at.ci_lower)
    assert_allclose(at.ci_upper, mean.ci_upper, rtol=0.1)


def test_the_slope_of_a_small_experiment_has_the_variance_of_its_estimates():
    errors, variances = [], []
    for seed in range(600):
        rng, frames = np.random.default_rng(seed), {}
        for name, size in {"experimental": 40, "observational": 200}.items():
            (x, noise), a = rng.standard_normal((2, size)), 1 * (np.arange(size) % 4 == 0)
            frames[name] = pd.DataFrame({"X": x, "A": a, "Y": x + a + (1 + a) * noise})
        slopes = joint(frames, "X").fit(repeats=1, propensity=0.25).coefficients
        errors.append(slopes.params["effect:X"])
        variances.append(slopes.bse["effect:X"] ** 2)
    assert 0.85 < np.mean(variances) / np.mean(np.square(errors)) < 1.5
