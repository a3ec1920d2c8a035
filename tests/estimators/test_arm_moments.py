"""Effects from each arm's count, means and covariances, against those from its rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from launches import assert_same, figures, history, index_of, people
from models import exact_index

import proxsurr as ps

frame, index = people(600, 1, (0.5,)), index_of()


def moments(data=frame, terms=("W", "X", "S")):
    arms = data.groupby("A")[list(terms)]
    return {"counts": arms.size(), "means": arms.mean(), "covariances": arms.cov()}


@pytest.mark.parametrize("cov_type", ["robust", "HC0", "HC1"])
@pytest.mark.parametrize("arms", [2, 3])
def test_moments_give_what_the_rows_give(arms, cov_type):
    data = people(600, 1, (0.5,), arms)
    options = {"treatment": "A", "control": 1, "cov_type": cov_type}
    ours, rows = (
        index.estimate_from_moments(**moments(data), **options),
        index.estimate(data, **options),
    )
    assert list(ours.params.index) == list(rows.params.index)
    assert_same(figures(ours), figures(rows))
    assert_same(ours.cov_params(), rows.cov_params())
    assert_same(ours.lift.summary_frame(), rows.lift.summary_frame())
    assert_same(ours.variance_shares, rows.variance_shares)


def test_moments_from_duckdb():
    connection = pytest.importorskip("duckdb").connect()
    connection.register("launch", frame[["A", "S", "X", "W"]])
    products = [[f"covar_samp({a}, {b})" for b in "SXW"] for a in "SXW"]
    matrix = str(products).replace("'", "")
    query = f"SELECT A, count(*), [avg(S), avg(X), avg(W)], {matrix} FROM launch GROUP BY A"
    arms, *columns = zip(*connection.sql(query).fetchall(), strict=True)
    counts, means, covariances = (dict(zip(arms, column, strict=True)) for column in columns)
    found = index.estimate_from_moments(counts=counts, means=means, covariances=covariances)
    assert_same(figures(found), figures(index.estimate(frame, treatment="A")))


@pytest.mark.parametrize(
    ("small", "variance", "pooled"), [(100, 1.0, True), (100, 9.0, False), (6000, 1.0, False)]
)
def test_a_small_arm_takes_the_larger_of_its_own_and_the_pooled_variance(small, variance, pooled):
    one = index_of("Y ~ S")
    given = {"counts": {0: small, 1: 9900}, "means": {0: 1.0, 1: 1.2}}
    found = one.estimate_from_moments(**given, covariances={0: variance, 1: 4.0})
    used = np.average([variance, 4], weights=[small - 1, 9899]) if pooled else variance
    own = found.variance_shares["experimental"] * found.bse**2
    assert own.iloc[0] == pytest.approx(one.params["S"] ** 2 * (used / small + 4 / 9900), rel=1e-3)
    assert ("pooled variance" in str(found.summary())) == pooled


def test_tables_and_pickles():
    found = index.estimate_from_moments(**moments(), treatment="A")
    table = ps.compare([found, index.estimate(frame, treatment="A")]).as_frame()
    assert_same(table["estimate"], [found.params["A"]] * 2)
    assert history.Y.iloc[0].tobytes() not in pickle.dumps(found)
    before = str(found.summary())
    found.remove_data()
    assert str(pickle.loads(pickle.dumps(found)).summary()) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"counts": [300, 300]}, "must map each arm"),
        ({"counts": {0: 300, 2: 300}}, "the same 2 to"),
        ({"counts": {0: 300, 1: 1}}, "at least two"),
        ({"counts": {0: 300, 1: 2.5}}, "whole number"),
        ({"counts": pd.Series([5, 6, 7, 8], [0, 1, 0, 1])}, "names an arm twice"),
        ({"means": {0: [1, 2], 1: [1, 2]}}, "must be 3 numbers"),
        ({"means": {0: [1, 2, None], 1: [1, 2, 3]}}, "none missing"),
        ({"means": moments(terms="SX")["means"]}, "one entry for 'W'"),
        ({"covariances": dict.fromkeys([0, 1], 2 - np.eye(3))}, "not a covariance matrix"),
        ({"covariances": dict.fromkeys([0, 1], np.tri(3))}, "not a covariance matrix"),
        ({"control": "a"}, "Set control="),
        ({"cov_type": "cluster"}, "cov_type"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        index.estimate_from_moments(**moments() | changes)


def test_indices_that_moments_cannot_serve():
    with pytest.raises(ps.ProxsurrError, match="freq_weights="):
        index_of("R ~ S", family="binomial").estimate_from_moments(**moments())
    collinear = index_of("Y ~ S + X", observational=history.assign(X=2 * history.S))
    with pytest.raises(ps.ProxsurrError, match="not identified"):
        collinear.estimate_from_moments(**moments())
    with pytest.raises(ps.ProxsurrError, match="values of the levels"):
        _ = index_of(absorb="region").estimate_from_moments(**moments()).lift


def of_rows_and_moments(values, holdout):
    """Give both intervals of the effect on an index that is nearly the column S, with no skew."""
    spend = np.random.default_rng(0).normal(size=5000)
    index = ps.fit_index(
        "Y ~ S", observational=pd.DataFrame({"S": spend, "Y": spend + 1e-3 * np.sin(spend)})
    )
    rows = pd.DataFrame({"A": 1 * (np.arange(len(values)) >= holdout), "S": values})
    arms = rows.groupby("A").S
    given = {"counts": arms.size(), "means": arms.mean(), "covariances": arms.var()}
    found = index.estimate(rows, treatment="A"), index.estimate_from_moments(**given)
    return [own.conf_int().to_numpy()[0] for own in found]


@pytest.mark.parametrize("events", [0, 1, 6])
@pytest.mark.parametrize("flipped", [False, True])
def test_the_moments_of_a_rare_event_give_the_interval_of_its_rows(events, flipped):
    rows = np.arange(20_000)
    of_rows, of_moments = of_rows_and_moments(
        1 * (((rows < events) | (rows >= 19_900)) ^ flipped), 200
    )
    assert_same(of_moments, of_rows)


@pytest.mark.parametrize(("rows", "sigma"), [(500, 1.5), (100_000, 2.5)])
def test_a_holdout_that_lacks_its_tail_gets_about_the_interval_of_its_rows(rows, sigma):
    rng = np.random.default_rng(1)
    spend = rng.binomial(1, 0.05, 10 * rows) * rng.lognormal(0, sigma, 10 * rows)
    spend[:rows] = 2 * np.minimum(spend[:rows], np.exp(2 * sigma))
    of_rows, of_moments = of_rows_and_moments(spend, rows)
    assert 0.9 < np.ptp(of_moments) / np.ptp(of_rows) < 1.2


def test_a_term_with_negative_values_is_not_taken_for_a_rare_one():
    values = np.random.default_rng(2).standard_normal(10_000)
    values[:100] += 0.05 - values[:100].mean()
    of_rows, of_moments = of_rows_and_moments(values + 0.3 * (np.arange(10_000) >= 100), 100)
    assert np.ptp(of_moments) < 1.1 * np.ptp(of_rows)


def test_even_arms_with_unlike_spreads_get_no_shorter_an_interval_than_their_rows():
    rng = np.random.default_rng(3)
    spend = rng.binomial(1, 0.1, 600) * rng.lognormal(0, 1, 600) * np.repeat([1, 3], 300)
    of_rows, of_moments = of_rows_and_moments(spend, 300)
    assert 1 < np.ptp(of_moments) / np.ptp(of_rows) < 2


def test_unlabelled_figures_beside_labels_in_another_order_are_refused():
    def bare(terms):
        given = moments(terms=terms)
        return given | {"covariances": {a: given["covariances"].loc[a].to_numpy() for a in (0, 1)}}

    with pytest.raises(ps.ProxsurrError, match="labelled in the order 'W', 'X', 'S'"):
        index.estimate_from_moments(**bare("WXS"))
    in_order = index.estimate_from_moments(**bare("SXW"))
    assert_same(figures(in_order), figures(index.estimate(frame, treatment="A")))


def test_a_small_noisy_arm_of_durations_is_covered_from_its_moments():
    rng, index, arm = np.random.default_rng(0), exact_index(), 1 * (np.arange(125) >= 25)
    misses, truth = [], -np.exp(0.7**2 / 2) / 2
    for _ in range(1000):
        arms = pd.Series(rng.lognormal(0, 0.7, 125) * (1 - arm / 2)).groupby(arm)
        moments = {"counts": arms.size(), "means": arms.mean(), "covariances": arms.var()}
        ((low, high),) = index.estimate_from_moments(**moments).conf_int().to_numpy()
        misses.append(not low < truth < high)
    assert np.mean(misses) < 0.055


@pytest.mark.parametrize(
    ("rows", "variance", "kurtosis"), [(500, 60, 360), (10_000, 400, 4800), (4050, 400, 3600)]
)
def test_even_arms_of_sparse_revenue_get_their_likely_tails(rows, variance, kurtosis):
    given = {"counts": rows, "means": 1.0, "covariances": variance}
    given = {name: pd.Series([value] * 2) for name, value in given.items()}
    spend = np.random.default_rng(0).lognormal(size=5000)
    history = pd.DataFrame({"S": spend, "Y": spend + 1e-6 * np.sin(spend)})
    skewed = ps.fit_index("Y ~ S", observational=history)
    ((low, high),) = skewed.estimate_from_moments(**given).conf_int().to_numpy()
    widened = 2 * variance / rows * (1 + 16 * (kurtosis / (2 * rows) - 0.07))
    np.testing.assert_allclose([-low, high], scipy.stats.t.ppf(0.975, 20) * widened**0.5, rtol=0.01)
    # After a symmetric history, the same moments are those of a term whose mean is near zero.
    ((_, high),) = exact_index().estimate_from_moments(**given).conf_int().to_numpy()
    np.testing.assert_allclose(high, 1.96 * np.sqrt(2 * variance / rows), rtol=0.01)


def test_a_skewed_surrogate_counts_as_skewed_when_it_is_given_in_three_like_parts():
    rng = np.random.default_rng(0)

    def draw(rows, scale):
        parts = scale * rng.exponential(size=(rows, 1)) * rng.gamma(50, 0.02, (rows, 3))
        return pd.DataFrame(parts, columns=list("STU")).eval("whole = S + T + U")

    signs = rng.choice([-1, 1], (5000, 1))  # The history shows no skew.
    records = draw(5000, signs).assign(Y=lambda own: rng.normal(own.whole, 0.01))
    data = pd.concat([draw(200, 1).assign(A=0), draw(15, 2).assign(A=1)])
    found = []
    for terms in ["whole"], ["S", "T", "U"]:
        own = ps.fit_index("Y ~ " + " + ".join(terms), observational=records)
        found.append(own.estimate_from_moments(**moments(data, terms)).conf_int())
    np.testing.assert_allclose(*found, rtol=0.05)


def test_a_score_that_is_mostly_at_its_ceiling_takes_its_skew_from_the_history(tmp_path):
    rng, arm = np.random.default_rng(0), 1 * (np.arange(2150) >= 2000)

    def scores(arm):
        return 100 - (rng.random(len(arm)) < 0.05) * rng.lognormal(1, 1, len(arm)) * (1 + arm)

    records = pd.DataFrame({"S": scores(np.zeros(20_000))}).eval("Y = S")
    records["Y"] += 0.01 * rng.standard_normal(20_000)
    ps.fit_index("Y ~ S", observational=records).save(tmp_path / "index")
    saved = json.loads((tmp_path / "index").read_text())["index"]["bridge"]["index_skew"]
    assert saved["kurtosis"] == pytest.approx(scipy.stats.kurtosis(records["S"], fisher=False))
    loaded, misses = ps.load_index(tmp_path / "index"), []
    for _ in range(500):
        arms = pd.Series(scores(arm)).groupby(arm)
        moments = {"counts": arms.size(), "means": arms.mean(), "covariances": arms.var()}
        ((low, high),) = loaded.estimate_from_moments(**moments).conf_int().to_numpy()
        misses.append(not low < -0.05 * np.exp(1.5) < high)
    assert np.mean(misses) < 0.055
