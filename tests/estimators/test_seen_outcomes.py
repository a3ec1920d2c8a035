"""Outcomes that only some rows have: `with_outcomes`, its test, and `TreatmentEffect`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from equations import MEANS, effect_terms, matrices, solve, weights_of
from models import model, samples, wald
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.neighbors import KNeighborsRegressor

import proxsurr as ps


def draw(size=600, chance=lambda exp: expit(0.5 * exp.S - 0.3), arms=2, family="gaussian"):
    """The treatment has a direct effect, which the index misses."""
    (exp, obs), rng = samples(size), np.random.default_rng(1)
    exp["A"] *= rng.integers(1, arms, size)
    exp["Y"] += exp.A * (0.5 + exp.X**2)
    if family == "binomial":
        for frame in (exp, obs):
            frame["Y"] = rng.binomial(1, expit(0.25 * frame.Y))
    exp["chance"] = chance(exp)
    return exp.assign(Y=exp.Y.where(rng.random(size) < exp.chance)), obs


def response_equations(exp, response):
    """Give the logit's size, and a function for its scores and for R / r."""
    seen = exp.Y.notna().to_numpy()
    terms = np.zeros((len(exp), 0)) if response is None else matrices(response, exp)[0]

    def at(alpha):
        chances = exp.chance.to_numpy() if response is None else expit(terms @ alpha)
        return terms * (seen - chances)[:, None], seen / chances

    return terms.shape[1], at


def written_out(exp, index, response, effect="C(A) + X", weights=None, groups=None):
    """The effect on m + (R / r)(Y - m), where m is fitted on the effect's terms and the index."""
    (d, change), y = effect_terms(effect, exp), exp.Y.fillna(0).to_numpy()
    (size, respond), m = response_equations(exp, response), np.column_stack([d, index])

    def equations(alpha, theta, gamma, tau):
        scores, inverse = respond(alpha)
        error = inverse * (y - m @ theta)
        filled = d * (m @ theta + error - d @ gamma)[:, None]
        return [(0, part) for part in (scores, m * error[:, None], filled, change @ gamma - tau)]

    sizes = size, m.shape[1], d.shape[1], change.shape[1]
    return solve(equations, sizes, weights_of([exp], weights), groups and [exp[groups]])


def written_out_test(exp, obs, response, effect, family, weights=None, groups=None):
    """The effect on Y minus the proximal index, by inverse chances, with the bridge's error."""
    (d, change), y = effect_terms(effect, exp), exp.Y.fillna(0).to_numpy()
    (h, h_exp), (z,) = matrices("S + X + W", obs, exp), matrices("S + X + Z", obs)
    (size, respond), mean, known = (
        response_equations(exp, response),
        MEANS[family],
        obs.Y.to_numpy(),
    )

    def equations(beta, alpha, gamma, tau):
        scores, inverse = respond(alpha)
        return [
            (1, z * (known - mean(h @ beta))[:, None]),
            (0, scores),
            (0, d * (inverse * (y - mean(h_exp @ beta) - d @ gamma))[:, None]),
            (0, change @ gamma - tau),
        ]

    sizes = 4, size, d.shape[1], change.shape[1]
    clusters = groups and [exp[groups], obs[groups]]
    return solve(equations, sizes, weights_of([exp, obs], weights), clusters)


DEFAULT = "C(A) + S + X + W"
CASES = {
    "the default logit": {},
    "a formula": {"given": {"response": "S + region"}, "response": "S + region"},
    "a column of chances": {"given": {"response_chance": "chance"}, "response": None},
    "one chance": {
        "given": {"response_chance": 0.4},
        "response": None,
        "data": {"chance": lambda exp: 0.4},
    },
    "weights": {"weights": "weight"},
    "clusters": {"weights": "weight", "groups": "site"},
    "three arms": {"data": {"arms": 3}},
    "interacted": {"effect": "A * X"},
    "a logit index": {"data": {"family": "binomial"}},
    "absorbed in the experiment": {
        "absorb": {"experimental": "region"},
        "response": f"{DEFAULT} + region",
        "terms": "A + X + region",
    },
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_effect_and_the_test_solve_the_stacked_equations(case):
    data, effect = case.get("data", {}), case.get("effect", "A + X")
    (exp, obs), family = draw(**data), data.get("family", "gaussian")
    weights, groups, absorb = map(case.get, ["weights", "groups", "absorb"])
    built = model(exp, obs, effect=effect, weights=weights, absorb=absorb, family=family, control=0)
    fit = built.fit(**wald(groups))
    result = fit.with_outcomes(**case.get("given", {}))
    terms = case.get("response", DEFAULT), case.get("terms", effect).replace("A", "C(A)")
    expected = written_out(exp, fit.predict(), *terms, weights, groups)
    assert_allclose([result.params, result.bse], expected, rtol=1e-6)
    expected = written_out_test(exp, obs, *terms, family, weights, groups)
    assert_allclose(result.index_test().table.iloc[:, :2].T, expected, rtol=1e-6)
    assert (result.seen, result.samples["used"].iloc[0]) == (exp.Y.count(), len(exp))


def test_levels_absorbed_in_both_samples_are_dummies():
    frames = draw()
    absorbed = model(*frames, absorb="region").fit(**wald()).with_outcomes()
    dummies = model(*frames, "Y ~ S + X + region | W", effect="A + X + region").fit(**wald())
    assert_allclose(absorbed.summary_frame(), dummies.with_outcomes().summary_frame(), rtol=1e-6)
    assert_allclose(
        absorbed.index_test().table, dummies.with_outcomes().index_test().table, rtol=1e-6
    )


def test_small_blocks_get_no_term_of_their_own_in_the_imputation():
    exp, obs = draw()
    exp["block"] = exp.index // 4
    fit = model(exp, obs, absorb={"experimental": "block"}).fit(**wald())
    given = exp[["A", "X"]].assign(index=fit.predict())
    within = sm.add_constant(given - given.groupby(exp.block).transform("mean"))
    seen = exp.Y.notna()
    inverse = seen / sm.Logit(seen, matrices(DEFAULT, exp)[0]).fit(disp=0).predict()
    m = sm.WLS(exp.Y[seen], within[seen], inverse[seen]).fit().predict(within)
    filled = exp.assign(Y=m + inverse * (exp.Y.fillna(0) - m))
    expected = smf.ols("Y ~ A + X + C(block)", filled).fit().params["A"]
    assert_allclose(fit.with_outcomes().params, expected, rtol=1e-6)


def test_with_every_outcome_it_is_the_experiments_own_regression():
    exp, obs = draw(chance=lambda exp: 1)
    result = model(exp, obs).fit(**wald()).with_outcomes()
    expected = smf.ols("Y ~ A + X", exp).fit(cov_type="HC0")
    assert_allclose(result.params, expected.params["A"])
    assert_allclose(result.bse, expected.bse["A"])
    assert "Outcome seen" not in str(result.summary())


def test_a_loaded_index_gives_the_same(tmp_path):
    exp, obs = draw()
    fit = model(exp, obs).fit()
    fit.bridge.save(tmp_path / "index.json")
    loaded = ps.load_index(tmp_path / "index.json").estimate(exp, treatment="A", effect="A + X")
    found, expected = loaded.with_outcomes(), fit.with_outcomes()
    assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-6)
    assert_allclose(found.index_test().table, expected.index_test().table, rtol=1e-6)


def average(exp, formula="Y ~ X", **options):
    return ps.TreatmentEffect.from_formula(formula, treatment="A", data=exp, **options)


ESTIMATORS = {
    "index": lambda exp, obs, terms="X", **options: (
        model(exp, obs, f"Y ~ S + {terms}", effect=f"A + {terms}").fit().with_outcomes(**options)
    ),
    "average": lambda exp, obs, terms="X", **options: average(exp, f"Y ~ {terms}").fit(
        repeats=1, **options
    ),
}
each_estimator = pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=ESTIMATORS)


@each_estimator
def test_the_summary_survives_remove_data_and_the_pickle_has_no_outcome(estimate):
    exp, obs = draw()
    result = estimate(exp, obs)
    text = str(result.summary())
    assert f"in {exp.Y.count()} of 600 rows" in text
    assert "logit on the treatment and" in text
    assert str(pickle.loads(pickle.dumps(result)).summary()) == text
    result.remove_data()
    stored = pickle.dumps(result)
    assert str(pickle.loads(stored).summary()) == text
    assert not any(np.float64(value).tobytes() in stored for value in exp.Y.dropna())


def test_the_index_points_to_the_outcomes_that_it_leaves_unused():
    exp, obs = draw()
    assert "with_outcomes()" in str(model(exp, obs).fit().summary())
    blind = model(exp.drop(columns="Y"), obs).fit()
    assert "with_outcomes()" not in str(blind.summary())
    with pytest.raises(ps.ProxsurrError, match="needs 'Y' in the experimental"):
        blind.with_outcomes()


@each_estimator
@pytest.mark.parametrize(
    ("chance", "options", "phrase"),
    [
        (lambda exp: 0.6 * (exp.X < 0.5), {}, "X above .* no chance"),
        (lambda exp: 0.6 * (exp.X > -0.5), {"response": "1"}, "X below .* no chance"),
        (lambda exp: 0.6 * (exp.region != "north"), {"terms": "X + region"}, "no chance"),
        (lambda exp: 0.6 * (exp.region != "east"), {"response": "region"}, "no chance"),
        (lambda exp: 1.0 * (exp.X + exp.W2 > 0), {"response": "X + W2"}, "no chance"),
        (lambda exp: 1.0 * (exp.index < 300), {"response": "day"}, "no chance"),
        (lambda exp: 0.6 * (exp.X.abs() > 0.4), {}, "X between .* no chance"),
        (lambda exp: 0.6 * ((exp.A == 0) | (exp.X < 0.5)), {}, "A = 1 and X above .* no chance"),
        (lambda exp: 0.6 * exp.A, {}, "arm"),
        (lambda exp: 0.0, {}, "No rows are left"),
        (lambda exp: 0.5 * (exp.index > 2), {"response_chance": "chance"}, "3 rows .* not above 0"),
        (lambda exp: 0.5, {"response_chance": 1.5}, "at most 1"),
        (lambda exp: 0.5, {"response_chance": 0.1}, "expects the outcome in 60 rows"),
        (lambda exp: 0.5, {"response_chance": 0.5, "response": "X"}, "not both"),
        (lambda exp: 0.5, {"response": 0.5}, "Pass response_chance=0.5"),
        (lambda exp: 0.5, {"response": "X + Y"}, "contains the outcome"),
    ],
)
def test_refusals(estimate, chance, options, phrase):
    exp, obs = draw(chance=chance)
    with pytest.raises(ps.ProxsurrError, match=phrase):
        estimate(exp.assign(day=exp.index), obs, **options)


@each_estimator
@pytest.mark.parametrize("options", [{"terms": "X + C(common)"}, {"response": "C(common)"}])
@pytest.mark.parametrize("code", [0, 3])
def test_a_small_level_with_no_chance_is_refused_even_as_the_base(estimate, options, code):
    frames = draw(1500, lambda exp: 0.5 * (exp.index % 25 > 0))
    exp, obs = (f.assign(common=np.where(f.index % 25, 1 + f.index % 2, code)) for f in frames)
    with pytest.raises(ps.ProxsurrError, match=r"the 60 rows .* no chance"):
        estimate(exp, obs, **options)


def test_an_absorbed_level_with_no_chance_is_refused():
    exp, obs = draw(chance=lambda exp: 0.6 * (exp.region != "east"))
    with pytest.raises(ps.ProxsurrError, match="no chance"):
        model(exp, obs, absorb="region").fit().with_outcomes()


@each_estimator
def test_a_steep_but_positive_response_is_accepted(estimate):
    exp, obs = draw(2000, lambda exp: expit(2 * exp.X))
    found, full = estimate(exp, obs), estimate(*draw(2000, lambda exp: 1))
    assert abs(found.params - full.params).item() < 3 * found.bse.item()


@pytest.mark.parametrize("design", [{"effect": "A + X + C(level)"}, {"absorb": "level"}])
def test_a_rare_level_with_nobody_seen_by_chance_is_accepted(design):
    exp, obs = (f.assign(level=f.index % 3) for f in draw(chance=lambda exp: 0.3))
    common = model(exp, obs, **design).fit().with_outcomes()
    exp.loc[exp.index[exp.Y.isna()][:4], "level"] = obs.loc[:3, "level"] = 3
    found = model(exp, obs, **design).fit().with_outcomes()
    assert abs(found.params - common.params).item() < 0.3 * common.bse.item()
    assert_allclose(found.bse, common.bse, rtol=0.1)


def test_the_average_effect_accepts_such_a_level_too():
    exp = draw(chance=lambda exp: 0.3)[0].assign(level=lambda frame: frame.index % 3)
    common = average(exp, "Y ~ X + C(level)").fit(repeats=3)
    exp.loc[exp[exp.Y.isna()].groupby("A").head(2).index, "level"] = 3
    found = average(exp, "Y ~ X + C(level)").fit(repeats=3)
    assert abs(found.params - common.params).item() < 0.3 * common.bse.item()
    assert_allclose(found.bse, common.bse, rtol=0.1)


def by_covariate(exp):
    return expit(0.7 * exp.X + 0.5 * exp.A)


@pytest.mark.parametrize("method", ["aipw", "tmle"])
@pytest.mark.parametrize("learner", [None, KNeighborsRegressor(15)])
def test_the_average_effect_is_the_cross_fitted_one_written_out(method, learner):
    exp = draw(chance=by_covariate)[0].assign(fold=lambda frame: frame.index % 2)
    seen, y, fitted, chances = exp.Y.notna(), exp.Y.fillna(0), *np.zeros((2, 2, len(exp)))
    for fold in (0, 1):
        train, held = exp[exp.fold != fold], exp.fold == fold
        treated = smf.logit("A ~ X", train).fit(disp=0).predict(exp[held])
        chances[:, held] = 1 - treated, treated
        for arm, rows in train.dropna().groupby("A"):
            fitted[arm, held] = (
                smf.ols("Y ~ X", rows).fit().predict(exp[held])
                if learner is None
                else KNeighborsRegressor(15).fit(rows[["X"]], rows.Y).predict(exp[held][["X"]])
            )
    response = sm.Logit(seen, matrices("A + X", exp)[0]).fit(disp=0).predict()
    means, low, span = [], exp.Y.min(), exp.Y.max() - exp.Y.min()
    for arm, (m, e) in enumerate(zip(fitted, chances, strict=True)):
        own = (seen & (arm == exp.A)).to_numpy()
        if method == "aipw":
            means.append(np.mean(m + own / (e * response) * (y - m)))
            continue
        offset, scaled = logit((m - low) / span), (y[own] - low) / span
        given = {"offset": offset[own], "var_weights": 1 / response[own]}
        step = sm.GLM(scaled, 1 / e[own], sm.families.Binomial(), **given).fit().params.item()
        means.append(low + span * expit(offset + step / e).mean())
    result = average(exp).fit(method, folds="fold", outcome_learner=learner)
    assert_allclose(result.params, means[1] - means[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "weights", "groups"),
    [("aipw", None, None), ("aipw", "weight", "site"), ("tmle", None, None)],
)
def test_the_average_effects_error_is_near_that_of_the_stacked_equations(method, weights, groups):
    """The regressions miss X's square, which the response model has, so its error matters."""
    exp = draw(4000, lambda exp: expit(1 - 0.25 * exp.X**2))[0]
    exp = exp.assign(Y=exp.Y + 4 * exp.A * exp.X**2, site=exp.index // 4)
    response = "A * I(X**2)"
    (x,), y, a = matrices("X", exp), exp.Y.fillna(0).to_numpy(), exp.A.to_numpy()
    size, respond = response_equations(exp, response)

    def equations(alpha, assignment, control, treated, tau):
        (scores, inverse), e = respond(alpha), expit(x @ assignment)
        error = (inverse > 0) * (y - np.where(a, x @ treated, x @ control))
        effect = x @ (treated - control) + inverse * (a / e - (1 - a) / (1 - e)) * error
        parts = [x * part[:, None] for part in (a - e, (1 - a) * error, a * error)]
        return [(0, part) for part in (scores, *parts, effect[:, None] - tau)]

    sizes, clusters = (size, 2, 2, 2, 1), groups and [exp[groups]]
    effect, error = solve(equations, sizes, weights_of([exp], weights), clusters)
    result = average(exp, weights=weights).fit(
        method, response=response, repeats=1, cov_type="CR1" if groups else "HC0", groups=groups
    )
    assert_allclose(result.params, effect, atol=0.3 * error.item())
    if method == "aipw":
        assert_allclose(result.bse, error, rtol=0.04)
    else:  # It leaves out the propensity's error, which can only lower the variance.
        assert result.bse.item() > 0.96 * error.item()


def test_support_is_judged_on_all_rows_and_not_on_those_seen():
    exp, _ = draw()
    place = exp.groupby("A").cumcount()
    site = np.select([(place < 3) & (exp.A == 1), place.between(3, 5)], ["one arm", "both"], "rest")
    unseen = (site == "one arm") | ((site == "both") & (exp.A == 0))
    frame = exp.assign(site=site, Y=exp.Y.mask(unseen))
    found = average(frame, "Y ~ X + site", unsupported="drop").fit(repeats=1, response="X")
    kept = average(frame[site != "one arm"], "Y ~ X + site").fit(repeats=1, response="X")
    assert_allclose(found.params, kept.params)
    assert found.folds["data"][0].notna().tolist() == (site != "one arm").tolist()


@pytest.mark.parametrize("chance", [0.009, 0.0002])
def test_a_small_known_chance_is_enough_if_some_of_its_rows_are_seen(chance):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"A": np.arange(20_000) % 2, "X": rng.standard_normal(20_000)})
    frame["p"] = np.where(rng.random(20_000) < 0.5, 1, chance)
    frame["Y"] = (frame.A + rng.standard_normal(20_000)).where(rng.random(20_000) < frame.p)
    built = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame)
    if chance < 0.001:
        with pytest.raises(ps.ProxsurrError, match="least response_chance had almost no chance"):
            built.fit(repeats=1, response_chance="p")
    else:
        result = built.fit(repeats=1, response_chance="p")
        assert abs(result.params.A - 1) < 3 * result.bse.A


@pytest.mark.parametrize("options", [{"effect": "A + X"}, {"absorb": {"experimental": "X"}}])
def test_a_direct_effect_that_varies_with_the_chances_is_refused(options):
    """The index has one effect everywhere. That on Y averages 0.6, and additively is near -0.2."""
    rng = np.random.default_rng(0)
    x, (s, noise) = 1 * (rng.random(20_000) < 0.3), rng.standard_normal((2, 20_000))
    a = 1 * (rng.random(20_000) < np.where(x, 0.5, 0.95))
    y = np.where(rng.random(20_000) < 0.5, s + a * (1.2 - 2 * x) + noise, np.nan)
    fit = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ S",
        treatment="A",
        experimental=pd.DataFrame({"X": x, "A": a, "S": s + 0.2 * a, "Y": y}),
        observational=pd.DataFrame({"S": s, "Y": s + noise}),
        **options,
    ).fit()
    with pytest.raises(ps.ProxsurrError, match=r"effect on the outcome, which is about 0\.[56]"):
        fit.with_outcomes()


def test_a_curved_outcome_is_covered_where_its_far_rows_are_seldom_seen():
    """The square has the same mean in both arms, so the index's effect of one is right."""
    s, x, noise = np.random.default_rng(0).standard_normal((3, 20_000))
    records = pd.DataFrame({"S": s, "X": x, "Y": s + x + noise / 10})
    index, misses, rejections = ps.fit_index("Y ~ S + X", observational=records), 0, 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        arm, (x, *noise) = rng.integers(2, size=1000), rng.standard_normal((3, 1000))
        s = arm + noise[0]
        y = s + (s - 0.5) ** 2 / 2 + x + noise[1]
        seen = rng.random(1000) < expit(-1.5 * s - 0.75)
        frame = pd.DataFrame({"A": arm, "S": s, "X": x, "Y": np.where(seen, y, np.nan)})
        fit = index.estimate(frame, treatment="A").with_outcomes()
        misses += fit.t_test("A = 1").pvalue < 0.05
        rejections += fit.index_test().pvalue < 0.05
    assert misses < 21 and rejections < 21
    assert "curved in the chance" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize(
    ("log_odds", "added"),
    [(lambda a, x: 2 * a * x - 1, "slopes"), (lambda a, x: 1 - 2.5 * a * x**2, "squares")],
    ids=["slopes", "squares"],
)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_response_may_depend_on_a_covariate_in_one_arm_alone(name, log_odds, added):
    """The outcome is curved, so no regression makes up for a logit that the arms share."""
    rng = np.random.default_rng(0)
    arm, x = rng.binomial(1, 0.75, 40_000), rng.uniform(-1, 1, 40_000)
    s, w, z, noise = rng.standard_normal((4, 40_000))
    rows = pd.DataFrame({"A": arm, "X": x, "S": s, "W": w + z, "Z": z})
    rows["Y"] = s / 4 + 3 * x**2 + noise / 4
    exp = rows.assign(Y=rows.Y.where(rng.random(40_000) < expit(log_odds(arm, x))))
    found = ESTIMATORS[name](exp, rows[:5000])
    shared = ESTIMATORS[name](exp, rows[:5000], response="A + X")
    assert abs(found.params.A) < 3 * found.bse.A and abs(shared.params.A) > 5 * shared.bse.A
    assert f"{added}, from" in " ".join(str(found.summary()).split())


def test_idle_covariates_leave_room_for_the_one_square_that_matters():
    rng, names = np.random.default_rng(0), [f"X{number}" for number in range(20)]
    exp = pd.DataFrame(rng.standard_normal((2000, 20)), columns=names).assign(A=np.arange(2000) % 2)
    exp["Y"] = exp.A * 2 * (exp.X0**2 - 1) + rng.standard_normal(2000)
    exp["Y"] = exp.Y.where(rng.random(2000) < expit(1.2 - 0.4 * exp.A * exp.X0**2))
    found = average(exp, "Y ~ " + " + ".join(names)).fit(repeats=1)
    assert found.pvalues.A > 0.01 and "squares, from" in " ".join(str(found.summary()).split())
