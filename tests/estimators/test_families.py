"""Logit and exponential bridges, and the linear one for a bounded outcome."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from equations import MEANS, index_effects
from models import conventional, model, samples, wald
from numpy.testing import assert_allclose

import proxsurr as ps
from proxsurr.storage.document import digest

GLM = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
STANDARD, PROXIMAL = "Y ~ S + X", "Y ~ S + X | W"

each_family = pytest.mark.parametrize("family", GLM)
each_design = pytest.mark.parametrize(
    "options", [{}, {"weights": "weight"}, {"weights": "weight", "groups": "site"}]
)


def draw(family, **design):
    rng, frames = np.random.default_rng(1), samples(**design)
    for frame in frames:
        mean = MEANS[family](0.25 * frame.Y)
        frame["Y"] = rng.binomial(1, mean) if family == "binomial" else rng.poisson(mean)
    return frames


def words(result):
    return " ".join(str(result.summary()).split())


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@each_family
@each_design
def test_the_standard_index_is_statsmodels_glm(family, options):
    exp, obs = draw(family)
    weights, groups = options.get("weights"), options.get("groups")
    index = ps.fit_index(
        STANDARD, observational=obs, family=family, weights=weights, **conventional(groups)
    )
    glm = smf.glm(STANDARD, obs, family=GLM[family], var_weights=weights and obs[weights])
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": obs.site, "use_correction": False}}
    expected = glm.fit(tol=1e-13, **clustered if groups else {"cov_type": "HC0"})
    factor = obs.site.nunique() / (obs.site.nunique() - 1) if groups else 1
    assert_allclose(index.params, expected.params, rtol=1e-7)
    assert_allclose(index.cov_params(), factor * expected.cov_params(), rtol=1e-6)
    assert_allclose(index.predict(exp), expected.predict(exp), rtol=1e-7)


@each_family
@each_design
@pytest.mark.parametrize(
    ("formula", "terms"), [(STANDARD, ["S + X"] * 2), (PROXIMAL, ["S + X + W", "S + X + Z"])]
)
def test_the_effect_solves_the_stacked_equations(family, options, formula, terms):
    frames = draw(family)
    built = model(*frames, formula, effect="A * X", family=family, weights=options.get("weights"))
    result = built.fit(**wald(options.get("groups")))
    expected = index_effects(*frames, *terms, "A * X", family, **options)
    assert_allclose([result.params, result.bse], expected, rtol=1e-6)


@each_family
def test_absorbed_levels_are_dummies_and_cannot_be_saved(family, tmp_path):
    frames = draw(family)
    result = model(*frames, STANDARD, family=family, absorb="region").fit(**wald())
    expected = index_effects(*frames, *["S + X + region"] * 2, "A + X + region", family)
    assert_allclose([result.params, result.bse], expected, rtol=1e-6)
    with pytest.raises(ps.ProxsurrError, match="value of each level of 'region'"):
        result.bridge.save(tmp_path / "index.json")


@each_family
@pytest.mark.parametrize("formula", [STANDARD, PROXIMAL])
def test_a_loaded_index_and_a_pickle_without_rows_keep_the_results(family, formula, tmp_path):
    exp, obs = draw(family)
    result = model(exp, obs, formula, family=family).fit()
    result.bridge.save(tmp_path / "index.json")
    index = ps.load_index(tmp_path / "index.json")
    again = index.estimate(exp, treatment="A", effect="A + X")
    assert index.family == family
    assert_allclose(again.summary_frame(), result.summary_frame(), rtol=1e-6)
    assert_allclose(index.predict(exp), result.predict())
    text = words(result)
    assert f"{family}, with a {'logit' if family == 'binomial' else 'log'} link" in text
    result.remove_data()
    assert words(pickle.loads(pickle.dumps(result))) == text


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        *(("family", value) for value in ("probit", None, ["poisson"])),
        *(("outcome_range", value) for value in ([0, 7], [1, 0], [0], "01", None)),
        ("outcome_range", [None, 1]),
        *(("index_skew", value) for value in (None, {"tilt": 0}, {"tilt": 2, "kurtosis": 3})),
    ],
)
def test_an_edited_file_is_refused(entry, value, tmp_path):
    path = tmp_path / "index.json"
    ps.fit_index(STANDARD, observational=draw("binomial")[1]).save(path)
    document = json.loads(path.read_text())
    index = document["index"]
    (index if entry == "family" else index["bridge"])[entry] = value
    path.write_text(json.dumps(document | {"sha256": digest(index)}))
    with pytest.raises(ps.ProxsurrError, match="damaged"):
        ps.load_index(path)


@each_family
def test_dask_gives_the_same_numbers(family):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    frames = draw(family)
    with dask.config.set(scheduler="synchronous"):
        lazy = model(*(dd.from_pandas(frame, npartitions=2) for frame in frames), family=family)
        found = lazy.fit().summary_frame()
    assert_allclose(found, model(*frames, family=family).fit().summary_frame(), rtol=1e-6)


@each_family
def test_weak_proxies_give_no_finite_interval(family):
    """Weak proxies may also leave the equations without a solution."""
    results, errors = [], []
    for seed in range(5):
        try:
            results.append(
                model(*draw(family, seed=seed, proxy_strength=0.15), family=family).fit()
            )
        except ps.ProxsurrError as error:
            errors.append(str(error))
    assert all("instruments are too weak" in error for error in errors)
    weak = [result for result in results if result.first_stage.f_stat.iloc[0] < 10]
    assert weak
    for result in weak:
        assert_allclose(result.conf_int(), [[-np.inf, np.inf]])
        assert "A nonlinear bridge has no finite interval" in words(result)
    assert model(*draw(family), family=family).fit().confidence_set().is_bounded


def test_studies_and_several_outcomes_use_the_family():
    exp, obs = draw("binomial")
    design = {"treatment": "A", "effect": "A + X", "family": "binomial", "cov_type": "HC0"}
    expected = np.ravel(index_effects(exp, obs, "S + X", "S + X", "A + X", "binomial"))
    curve = ps.horizon_curve("Y ~ X", periods=["S"], experimental=exp, observational=obs, **design)
    (period,) = curve.results.values()
    assert_allclose(np.r_[period["standard"].params, period["standard"].bse], expected, rtol=1e-6)

    joint = model(exp, obs.assign(N=1 - obs.Y), "Y + N ~ S + X", family="binomial").fit(**wald())
    assert_allclose(joint.params, expected[0] * np.array([1, -1]), rtol=1e-6)
    assert_allclose(joint.cov_params(), expected[1] ** 2 * (2 * np.eye(2) - 1), rtol=1e-6)

    data = exp.assign(trial=exp.index % 2 == 0)
    study = ps.validate(PROXIMAL, instruments="Z", data=data, splits="trial", **design)
    halves = data[data.trial], data[~data.trial]
    expected = index_effects(*halves, "S + X + W", "S + X + Z", "A + X", "binomial")
    found = study.estimates.query("estimator == 'Proximal'")
    assert_allclose(found[["estimate", "se"]].T, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "outcome", "phrase"),
    [
        ("binomial", lambda obs: 1 * (obs.S > 0), "'S'.* separation"),
        ("binomial", lambda obs: obs.Y.mask(obs.region == "north", 1), "north.* separation"),
        ("poisson", lambda obs: obs.Y.mask(obs.region == "north", 0), "north.* separation"),
        ("binomial", lambda obs: 100 * obs.Y, "between 0 and 1, but 'Y' .* 0 to 100"),
        ("poisson", lambda obs: obs.Y - 1, "at least 0, but 'Y' .* -1 to 0"),
        ("probit", lambda obs: obs.Y, "'probit' is not known"),
    ],
)
def test_refusals(family, outcome, phrase):
    obs = draw("binomial")[1].assign(Y=outcome)
    with pytest.raises(ps.ProxsurrError, match=phrase):
        ps.fit_index("Y ~ S + region", observational=obs, family=family)


@pytest.mark.parametrize(
    ("family", "outcome"),
    [
        ("binomial", lambda obs: 1 * (obs.S + 0.2 * obs.W2 > 0)),
        ("binomial", lambda obs: 1 * (obs.index % 100 == 0)),
        ("binomial", lambda obs: obs.Y.rank(pct=True)),
        ("poisson", lambda obs: 1e6 * np.exp(obs.Y)),
    ],
    ids=["steep", "rare", "a share", "skewed and large"],
)
def test_hard_but_sound_outcomes_are_fitted(family, outcome):
    obs = samples()[1].assign(Y=outcome)
    expected = smf.glm(STANDARD, obs, family=GLM[family]).fit(tol=1e-13).params
    index = ps.fit_index(STANDARD, observational=obs, family=family)
    assert_allclose(index.params, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("outcome", "high", "where"),
    [
        (lambda obs: 1 * (obs.Y > 0), 1, "outside 0 to 1"),
        (lambda obs: 100 * (obs.Y > 0), 100, "outside 0 to 100"),
        (lambda obs: obs.Y.clip(0), np.inf, "below 0"),
    ],
)
def test_the_summary_counts_linear_predictions_out_of_range(outcome, high, where, tmp_path):
    exp, obs = samples()
    assert "where the outcome never is" not in words(model(exp, obs, STANDARD).fit())
    obs = obs.assign(Y=outcome)
    outside = (~smf.ols(STANDARD, obs).fit().predict(exp).between(0, high)).sum()
    result = model(exp, obs, STANDARD, weights={"experimental": "weight"}).fit()
    result.bridge.save(tmp_path / "index.json")
    loaded = ps.load_index(tmp_path / "index.json").estimate(exp, treatment="A")
    for found in (result, loaded):
        assert f"{where}, where the outcome never is, in {outside} of 600" in words(found)


@each_family
def test_an_absorbed_column_becomes_dummies(family):
    _, records = draw(family)
    records["third"] = np.arange(len(records)) % 3
    found = ps.fit_index(STANDARD, observational=records, family=family, absorb="third")
    expected = smf.glm(f"{STANDARD} + C(third)", records, family=GLM[family]).fit()
    assert_allclose(found.params["S"], expected.params["S"], rtol=1e-6)


def test_noise_that_outgrows_a_counts_raises_the_standard_error():
    # For noise in proportion to the mean m, the slope's variance has a closed form.
    rng, ratios = np.random.default_rng(0), []
    for _ in range(15):
        terms = sm.add_constant(rng.normal(size=300))
        mean = np.exp(terms[:, 1])
        records = pd.DataFrame({"S": terms[:, 1], "Y": mean * rng.exponential(size=300)})
        bread = np.linalg.inv(terms.T * mean @ terms)
        true = np.sqrt((bread @ (terms.T * mean**2 @ terms) @ bread)[1, 1])
        ratios.append(
            ps.fit_index("Y ~ S", observational=records, family="poisson").bse["S"] / true
        )
    assert np.median(ratios) > 0.9


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_origin_of_an_instrument_changes_no_interval(family):
    data = ps.datasets.simulate_gaussian()
    records = data.observational.assign(Y=np.exp(data.observational.Y / 5))
    plain, shifted = (
        model(data.experimental, records.assign(Z=records.Z + shift), family=family).fit()
        for shift in (0, 2000)
    )
    assert_allclose(shifted.conf_int(), plain.conf_int(), rtol=1e-5)
    assert_allclose(shifted.arm_means.conf_int(), plain.arm_means.conf_int(), rtol=1e-5)


def heavy_users(rng, rows, moved=0.0):
    arm = np.arange(rows) % 2
    s, x = rng.lognormal(moved * arm, 0.7), rng.integers(1, 6, rows)
    counts = rng.poisson(np.exp(1 - s + x / 10))
    return pd.DataFrame({"A": arm, "S": s, "X": x, "Y": counts, "R": 1 * (counts > 0)})


@pytest.mark.parametrize(("outcome", "family"), [("R", "binomial"), ("Y", "poisson")])
def test_one_event_where_the_bridge_expects_none_leaves_the_error_near_the_sandwich(
    outcome, family
):
    rng = np.random.default_rng(0)
    trial, records = heavy_users(rng, 1000, 0.3), heavy_users(rng, 3000)
    records.loc[0, ["S", outcome]] = 30, 1
    fitted = model(trial, records, f"{outcome} ~ S + X", family=family)
    assert 1 < fitted.fit().bse["A"] / fitted.fit(cov_type="HC0").bse["A"] < 1.5


def test_a_log_links_interval_does_not_depend_on_units_or_origins(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "index"
    for _ in range(10):
        trial, records = heavy_users(rng, 40, 0.3), heavy_users(rng, 30)
        found = model(trial, records, "Y ~ S + X", family="poisson").fit()
        trial, records = (own.assign(X=own.X + 2020, Y=own.Y * 10) for own in (trial, records))
        ps.fit_index("Y ~ S + X", observational=records, family="poisson").save(path)
        loaded = ps.load_index(path).estimate(trial, treatment="A", effect="A + X")
        assert_allclose(loaded.conf_int() / 10, found.conf_int(), rtol=1e-5)


def test_the_heaviest_users_who_churn_leave_a_logits_error_near_the_sandwich():
    rng, arm = np.random.default_rng(0), np.arange(5000) % 2
    trial = pd.DataFrame({"A": arm, "S": rng.lognormal(0.3 * arm, 2)})
    usage = np.sort(rng.lognormal(0, 2, 5000))
    stays = (rng.logistic(size=5000) < usage / 10 - 3) & (usage < usage[-3])
    records = pd.DataFrame({"S": usage, "Y": 1 * stays})
    fitted = model(trial, records, "Y ~ S", effect="A", family="binomial")
    assert 1 < fitted.fit().bse["A"] / fitted.fit(cov_type="HC0").bse["A"] < 2
