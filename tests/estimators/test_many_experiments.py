"""`estimate(by=)` gives each experiment its own fit, and all of them a joint covariance."""

import datetime
import pickle
import struct
import tracemalloc
import uuid
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from launches import assert_same, figures, history, index_of, people
from matplotlib.figure import Figure
from scipy.linalg import block_diag

import proxsurr as ps
from proxsurr.estimators import experiments

frame = people(900, 1, moves=(0.2, 1.0, -0.6))
standard, proximal = index_of("Y ~ S + X"), index_of()
PLAIN = {"cov_type": "HC0", "weak_robust": False}


def together(index=proximal, data=frame, by="test", **options):
    return index.estimate(data, treatment="A", by=by, **options)


def apart(index=proximal, data=frame, by="test", **options):
    return [index.estimate(own, treatment="A", **options) for _, own in data.groupby(by)]


def assert_own_fits(joint, fits):
    assert_same(figures(joint), np.vstack(list(map(figures, fits))))


@pytest.fixture
def row_fits(monkeypatch):
    """The groups that are fitted on their rows, and not from their arms' moments."""
    calls, apply_index = [], experiments.apply_index
    monkeypatch.setattr(experiments, "apply_index", lambda *a: calls.append(1) or apply_index(*a))
    return calls


skewed = people(12_000, 2, moves=(0.2, 1.0)).assign(
    S=lambda d: np.exp(1.3 * d.S), A=lambda d: 1 * (d.index % 25 > 0)
)
uneven = frame.assign(site=frame.site % (6 + 5 * frame.test))
FROM_MOMENTS = {
    "standard": (standard, frame, {}),
    "proximal": (proximal, frame, {}),
    "conventional": (proximal, frame, {"cov_type": "HC1"}),
    "binomial": (index_of("R ~ S + region", family="binomial"), frame, {}),
    "three arms": (proximal, people(900, 3, (0.2, 1.0), arms=3), {"control": 1}),
    "counts": (proximal, frame, {"freq_weights": "count"}),
    "large, skewed and lopsided": (proximal, skewed, {}),
}
FROM_ROWS = {
    "covariates": (proximal, frame, {"effect": "A + X"}),
    "interactions": (standard, frame, {"effect": "A * X", "estimand": "att"}),
    "weights": (proximal, frame, {"weights": "weight"}),
    "clusters": (proximal, frame, {"groups": "site"}),
    "some clusters each": (proximal, uneven, {"groups": "site"}),
    "some clusters each, conventional": (proximal, uneven, {"groups": "site", "cov_type": "CR1"}),
    "clusters in the history too": (
        index_of(observational=history.eval("site = site - 100"), groups="site"),
        uneven,
        {"groups": "site"},
    ),
    "three lopsided arms": (
        proximal,
        skewed.assign(A=skewed.A * (1 + (skewed.X > 0))),
        {"control": 0},
    ),
    "absorbed": (standard, frame, {"absorb": "region"}),
    "tiny": (proximal, frame[:60], {}),
}


@pytest.mark.parametrize("name", FROM_MOMENTS | FROM_ROWS)
def test_each_row_is_its_own_fit(name, row_fits):
    index, data, options = (FROM_MOMENTS | FROM_ROWS)[name]
    joint, fits = together(index, data, **options), apart(index, data, **options)
    assert bool(row_fits) == (name in FROM_ROWS)
    assert_own_fits(joint, fits)
    assert_same(joint.lift.summary_frame(), np.vstack([f.lift.summary_frame() for f in fits]))
    assert_same(joint.variance_shares, np.vstack([fit.variance_shares for fit in fits]))
    assert_same(joint.table["control_mean"].unique(), [f.arm_means.params.iloc[0] for f in fits])


def test_both_routes_and_several_batches_in_one_call(row_fits):
    data = people(3000, 4, np.linspace(0, 1, 30)).query("test != 7 or index < 600")
    joint = together(standard, data)
    assert len(row_fits) == 1
    assert_own_fits(joint, apart(standard, data))


def by_hand(outcomes, data=frame, groups=None):
    """The effects of OLS indices, with l_j'V l_k and the experiment's covariance, by influence."""
    terms, past = (np.c_[np.ones(len(d)), d[["S", "X"]]] for d in (data, history))
    effects, in_history, in_experiment = [], [], []
    for outcome in outcomes:
        fit = smf.ols(f"{outcome} ~ S + X", history).fit()
        influence = past @ np.linalg.inv(past.T @ past) * fit.resid.to_numpy()[:, None]
        index = pd.Series(terms @ fit.params, data.index)
        residuals = index - index.groupby([data.test, data.A]).transform("mean")
        for test in sorted(set(data.test)):
            control, treated = ((data.test == test) & (arm == data.A) for arm in (0, 1))
            contrast = treated / treated.sum() - control / control.sum()
            effects.append(contrast @ index)
            in_history.append(influence @ (contrast.to_numpy() @ terms))
            in_experiment.append(contrast * residuals)
    scores = pd.DataFrame(np.transpose(in_experiment))
    scores = scores.groupby(data[groups]).sum() if groups else scores
    return np.array(effects), np.inner(in_history, in_history), (scores.T @ scores).to_numpy()


def test_the_joint_covariance_carries_the_shared_error():
    effects, shared, own = by_hand(["Y"])
    joint = together(index_of("Y ~ S + X", **PLAIN), **PLAIN)
    assert list(joint.params.index) == ["A:test[0]", "A:test[1]", "A:test[2]"]
    assert_same(joint.params, effects)
    assert_same(joint.cov_params(), shared + own)
    assert_same(joint.variance_shares["observational"], np.diag(shared) / np.diag(shared + own))
    for terms, weights in [(None, [1, 1, 1]), (["A:test[2]", "A:test[0]"], [1, 0, 1])]:
        total = joint.total(terms)
        assert_same(total.params["total"], effects @ weights)
        assert_same(total.bse**2, weights @ (shared + own) @ weights)
    gap = np.array([1, -1, 0])
    assert_same(joint.t_test("A:test[0] = A:test[1]").sd ** 2, gap @ (shared + own) @ gap)


def test_a_total_takes_a_condition_and_says_if_that_chooses_nothing():
    joint = together()
    better = joint.table["estimate"].sort_values() > joint.params.min()
    assert_same(joint.total(better).params["total"], joint.params.sum() - joint.params.min())
    with pytest.raises(ps.ProxsurrError, match="was given none"):
        joint.total(joint.params > joint.params.max())


def test_arms_of_one_experiment_are_added_only_on_request():
    joint = together(data=frame.assign(A=frame.A * (1 + frame.index % 2)), control=0)
    for terms in (None, joint.table["test"] == 1, [True] * 6):
        with pytest.raises(ps.ProxsurrError, match="rows that were launched"):
            joint.total(terms)
    assert_same(joint.total(joint.params.index).params["total"], joint.params.sum())


def test_segments_of_one_experiment_are_added_only_on_request():
    segments = index_of().estimate(frame.assign(old=frame.X > 0), treatment="A", by=["test", "old"])
    with pytest.raises(ps.ProxsurrError, match="several arms or segments"):
        segments.total()
    old = segments.table["old"] == 1
    assert_same(segments.total(old).params["total"], segments.params[old].sum())
    with pytest.raises(ps.ProxsurrError, match="lost the table's index"):
        segments.total(old.reset_index(drop=True))


@pytest.mark.parametrize("saved", [False, True])
def test_outcomes_covary_in_both_samples(saved, tmp_path):
    effects, shared, own = by_hand(["Y", "V"])
    index = index_of("Y + V ~ S + X", **PLAIN)
    if saved:
        index.save(tmp_path / "index.json")
        index = ps.load_index(tmp_path / "index.json")
    joint = together(index, **PLAIN)
    assert_same(joint.params, effects)
    assert_same(joint.cov_params(), shared + own)
    sums = block_diag(np.ones(3), np.ones(3))
    assert list(joint.total().params.index) == ["Y:total", "V:total"]
    assert_same(joint.total().cov_params(), sums @ (shared + own) @ sums.T)
    gap = np.array([1, 0, 0, 0, -1, 0])
    assert_same(joint.t_test("Y:A:test[0] = V:A:test[1]").sd ** 2, gap @ (shared + own) @ gap)


def test_clusters_that_experiments_share_correlate_them():
    shocked = frame.assign(S=frame.S + frame.A * np.sin(frame.site))
    _, shared, own = by_hand(["Y"], shocked, "site")
    joint = together(index_of("Y ~ S + X", **PLAIN), shocked, cov_type="CR1", groups="site")
    assert own[0, 1] > 0.3 * own[0, 0]
    # Each experiment has 25 sites, 300 rows and two terms.
    np.testing.assert_allclose(joint.cov_params(), shared + own * 25 / 24 * 299 / 298, rtol=0.01)


def test_each_outcome_keeps_its_own_family_and_fit():
    index = index_of("Y + R ~ S + X", family={"R": "binomial"})
    joint = together(index)
    alone = {"Y": standard, "R": index_of("R ~ S + X", family="binomial")}
    assert_own_fits(joint, [fit for own in alone.values() for fit in apart(own)])
    assert_own_fits(joint.outcome("R"), apart(alone["R"]))
    assert list(joint.table["outcome"]) == [*"YYYRRR"]
    assert_same(index.predict(frame), np.transpose([i.predict(frame) for i in alone.values()]))


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_each_experiment_has_its_own_arms_and_control(kind):
    data = people(1200, 5, (0.2, 1.0, 0.5), arms=3).query("test == 1 or A < 2")
    names = np.array([["old", "new", ""], ["b", "a", "c"], ["on", "off", ""]])
    data, controls = data.assign(A=names[data.test, data.A]), {0: "old", 1: "b", 2: "off", 9: "z"}
    joint = together(data=data, control=kind(controls))
    fits = [
        proximal.estimate(d, treatment="A", control=controls[t]) for t, d in data.groupby("test")
    ]
    assert_own_fits(joint, fits)
    labels, sizes = joint.labels, data.A.value_counts()
    assert list(labels["arm"]) == ["new", "a", "c", "on"]
    assert list(labels["control"]) == ["old", "b", "b", "off"]
    assert_same(labels[["rows", "control_rows"]].T, [sizes[labels.arm], sizes[labels.control]])
    assert_same(joint.t_test([0, 1, -1, 0]).conf_int(), fits[1].t_test([1, -1]).conf_int())


def test_an_experiment_that_the_mapping_lacks_has_the_usual_control():
    assert_same(together(control={1: 1}).params, together().params * [1, -1, 1])


def test_segments():
    by = ["test", "region"]
    joint = together(by=by)
    assert_own_fits(joint, apart(by=by))
    assert joint.params.index[1] == "A:test[0]:region[west]"
    assert joint.table[by].to_numpy().tolist() == list(map(list, frame.groupby(by).groups))


IDS = {
    "text": np.array(["a b", "b:1", "c"]),
    "dates": pd.date_range("2024-01-01", periods=3),
    "long": 2**60 + np.arange(3),
    "categories": pd.Categorical(["a", "b", "c"], ["unused", "c", "b", "a"]),
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_of_any_type(kind):
    ids = IDS[kind]
    joint = together(standard, frame.assign(test=ids[frame.test.to_numpy()]), control={ids[1]: 1})
    assert_same(joint.params, together(standard).params * [1, -1, 1])
    assert list(pd.Index(joint.labels["test"]).astype(ids.dtype)) == list(ids)


def test_rows_without_a_label_are_dropped_and_counted():
    data = frame.assign(test=frame.test.mask(frame.index < 31))
    joint = together(data=data)
    assert_own_fits(joint, apart(data=data))
    assert "test is missing" in str(joint.summary())
    assert joint.nobs == len(frame) - 31 + len(history)


def test_what_cannot_be_estimated_is_nan_with_its_reason():
    broken = [frame[:40].assign(test=3, A=1), frame[:40].assign(test=4, S=np.nan)]
    joint, sound = together(data=pd.concat([frame, *broken])), together()
    lacking = ["A:test[3]", "A:test[4]"]
    assert list(joint.reasons.index) == lacking
    assert "because S is missing" in joint.reasons.iloc[1]
    assert joint.table.loc[lacking, ["estimate", "adjusted_pvalue", "lift"]].isna().all(axis=None)
    assert_same(joint.table[:3].select_dtypes(float), sound.table.select_dtypes(float))
    assert_same(joint.cov_params().iloc[:3, :3], sound.cov_params())
    assert_same(figures(joint.total()), figures(sound.total()))
    assert "test[3]" in str(joint.summary())
    assert "test[3]" in str(joint.total().summary())
    assert "Left out" not in str(sound.total().summary())
    with pytest.raises(ps.ProxsurrError, match="an estimate in each"):
        joint.total(lacking)
    with pytest.raises(ps.ProxsurrError, match="No group of test can be estimated"):
        together(data=pd.concat(broken))


def test_adjusted_pvalues_lie_between_the_plain_ones_and_bonferroni():
    table = together(standard, people(3000, 6, np.full(6, 0.15))).table
    assert (table["adjusted_pvalue"] >= table["pvalue"]).all()
    best = table.loc[table["pvalue"].idxmin()]
    assert best["adjusted_pvalue"] == pytest.approx(1 - (1 - best["pvalue"]) ** 6, rel=0.15)


def test_lift_needs_a_positive_control_mean():
    joint = together(data=frame.assign(S=frame.S - 30 * (frame.test == 1)))
    assert list(joint.table["lift"].isna()) == [False, True, False]
    assert "positive control mean" in joint.lift.reasons["A:test[1]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "A"}, "fixed before treatment"),
        ({"by": ["test", "Y"]}, "fixed before treatment"),
        ({"by": "tset"}, "tset"),
        ({"by": []}, "by"),
        ({"control": [0]}, "has no arm"),
        ({"by": None, "control": {0: 0}}, "only with by="),
        ({"control": {"1": 1}}, "has the key '1', but column 'test', the first"),
        ({"by": "region", "control": {"East": 1}}, "same type and spelling"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        together(**options)


@pytest.mark.parametrize("effect", [None, "A + X"])
@pytest.mark.parametrize("library", ["polars", "duckdb", "dask.dataframe"])
def test_other_frames(library, effect):
    module = pytest.importorskip(library)
    data = frame.sort_values("test").assign(test=lambda d: "t" + d.test.astype(str))
    if library == "duckdb":
        other = module.connect().from_df(data.astype({"test": object, "region": object}))
    elif library == "polars":
        other = module.from_pandas(data)
    else:
        other = module.from_pandas(data.reset_index(drop=True), npartitions=2)
    assert_own_fits(together(standard, other, effect=effect), apart(standard, effect=effect))


def test_tables_and_plots():
    joint = together()
    assert_same(ps.compare([joint]).as_frame()["estimate"], joint.params)
    ax = ps.plot_estimates([joint], ax=Figure().subplots())
    assert_same(ax.lines[1].get_xdata(), joint.params)
    both = ps.compare({"standard": together(standard).total(), "proximal": joint.total()})
    assert_same(both.as_frame()["estimate"].iloc[1], joint.params.sum())


def leaks(result):
    content, values = pickle.dumps(result), pd.concat([frame, history])[["S", "X", "W"]].stack()
    return b"secret" in content or any(struct.pack("<d", value) in content for value in values)


@pytest.mark.parametrize("options", [{}, {"effect": "A + center(X)", "groups": "site"}])
@pytest.mark.parametrize("outcomes", ["Y", "Y + V"])
def test_remove_data_keeps_the_figures_and_no_row(outcomes, options):
    def reported(res):
        parts = res.table.select_dtypes(float), res.cov_params(), res.variance_shares
        return np.concatenate([*map(np.ravel, parts), figures(res.total()).ravel()])

    data, past = (d.assign(site="secret" + d.site.astype(str)) for d in (frame, history))
    index = index_of(f"{outcomes} ~ S + X | W", observational=past, groups=options.get("groups"))
    joint = together(index, data, **options)
    before, first = reported(joint), figures(joint.outcome("Y"))
    assert leaks(joint)
    assert_same(reported(pickle.loads(pickle.dumps(joint))), before)
    joint.remove_data()
    joint.remove_data()
    assert not leaks(joint)
    restored = pickle.loads(pickle.dumps(joint))
    assert_same(reported(restored), before)
    assert_same(figures(restored.outcome("Y")), first)
    assert leaks(index)
    index.remove_data()
    assert not leaks(index)


def test_thousands_of_rows_need_no_dense_covariance():
    count = 2000
    data = people(50 * count, 7, np.zeros(count)).assign(A=lambda d: d.index // count % 2)
    joint = together(standard, data, cov_type="HC1")
    tracemalloc.start()
    table, pair = joint.table, joint.total(joint.params.index[[0, -1]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * count**2 / 2
    assert table["adjusted_pvalue"].notna().sum() == count
    assert_same(pair.params, table["estimate"].iloc[[0, -1]].sum())


def test_an_infinite_value_or_a_spelling_stays_within_its_experiment():
    labels = {0: ["old", "new"], 1: ["Old", "new"], 2: ["0", "1"]}
    named = frame.assign(
        A=[labels[test][arm] for test, arm in zip(frame.test, frame.A, strict=True)]
    )
    assert_same(together(data=named, control={0: "old", 1: "Old"}).params, together().params)
    broken = together(data=frame.assign(S=frame.S.mask(frame.index == frame.test.idxmax(), np.inf)))
    assert "'S' has infinite values" in broken.reasons["A:test[2]"]
    assert_same(broken.conf_int()[:2], together().conf_int()[:2])


def test_a_mapping_of_controls_that_names_no_experiment_is_refused():
    with pytest.raises(ps.ProxsurrError, match="the first of by="):
        together(data=frame.assign(country="DE"), by=["country", "test"], control={1: 1})


def test_a_segment_that_the_treatment_moves_is_refused():
    records, trial = (own.assign(high=own.S > 0.5, old=own.X > 0) for own in (history, frame))
    index = ps.fit_index("Y ~ S + high + old", observational=records)
    assert "'old' is a term of the index" in str(together(index, trial, ["test", "old"]).summary())
    with pytest.raises(ps.ProxsurrError, match="'high' is in the index and differs"):
        together(index, trial, ["test", "high"])


def test_a_level_in_one_arm_spoils_only_its_experiment_beside_absorbed_levels():
    data = people(600, 1, (0.2, 0.5))
    data.loc[data.query("A == 1 and test == 0").index[0], "region"] = "north"
    res = index_of().estimate(data, treatment="A", by="test", effect="A * region", absorb="site")
    assert res.params.isna().tolist() == [True, False]
    assert "'A:region[T.north]'" in res.reasons.iloc[0]


@pytest.mark.parametrize(
    "labels",
    [
        pd.CategoricalIndex(["Jan", "Feb", "Mar"], ["Jan", "Feb", "Mar", "Apr"], ordered=True),
        pd.date_range("2024-01-01", periods=3),
        pd.CategoricalIndex(pd.cut([1, 6, 11], [0, 5, 10, 15])),
    ],
)
def test_dates_and_ordered_labels_keep_their_order_in_the_table(labels):
    data = people(600, 1, (0.2, 0.5, 1))
    plain = index_of().estimate(data, treatment="A", by="test")
    res = index_of().estimate(data.assign(test=labels[data.test]), treatment="A", by="test")
    assert_same(res.params, plain.params)
    assert_same(res.total(res.table.test >= labels[1]).params, plain.params[1:].sum())
    assert b"Apr" not in pickle.dumps(res)


def test_a_control_s_key_is_the_same_instant_in_any_time_zone():
    data = people(600, 1, (0.2, 0.5))
    starts = pd.date_range("2024-01-01 05:00", periods=2, tz="America/New_York")
    dated = data.assign(test=starts.tz_convert("UTC")[data.test])
    res = index_of().estimate(dated, treatment="A", by="test", control=dict.fromkeys(starts, 1))
    assert_same(res.params, -index_of().estimate(data, treatment="A", by="test").params)


def test_an_empty_experiment_s_reason_names_its_zero_counts():
    data = people(600, 1, (0.2, 0.5)).eval("count = count * test")
    data.loc[1, "test"] = np.nan
    res = index_of().estimate(data, treatment="A", by="test", freq_weights="count")
    assert res.reasons.iloc[0] == "None of its rows can be used, because count is zero."


def test_a_quiet_arm_of_yeses_and_noes_gets_the_lift_of_its_own_fit():
    rng, rows = np.random.default_rng(0), np.arange(200)
    early = rng.integers(2, size=5000)
    index = ps.fit_index(
        "Y ~ S", observational=pd.DataFrame({"S": early, "Y": early + rng.random(5000)})
    )
    frame = pd.DataFrame({"A": rows // 100, "S": 1 * ((rows < 3) | (rows >= 160)), "test": "one"})
    table = index.estimate(frame, treatment="A", by="test").table
    alone = index.estimate(frame, treatment="A").lift.conf_int()
    assert np.allclose(table[["lift_lower", "lift_upper"]], alone, rtol=1e-6, atol=0)


large = people(9000, 5, moves=(0.2, 1.0, -0.6))
in_one = (large.test == 1) & (large.A == 1)


@pytest.mark.parametrize("options", [{}, {"effect": "A + X"}, {"freq_weights": "count"}])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"S": large.S.mask(in_one & (large.Z < -1))}, "may not be comparable"),
        ({"W": large.W + 0.5 * in_one}, "A proxy differs"),
    ],
)
def test_a_row_has_the_warning_of_its_own_summary(changes, words, options):
    data = large.assign(**changes)
    result = together(data=data, **options)
    assert words in " ".join(str(apart(data=data, **options)[1].summary()).split())
    assert result.table.warning.notna().tolist() == [False, True, False]
    result.remove_data()
    assert words in result.table.warning.iloc[1]
    assert words in " ".join(repr(result).split())


def test_the_shares_lost_are_each_arm_s_own():
    data = large.assign(S=large.S.mask(in_one & (large.Z < -1)))
    share = data.S[in_one].isna().mean()
    assert (
        f"lost 0.0% of its rows, and the treated {share:.1%}"
        in together(data=data).table.warning.iloc[1]
    )


def test_a_covariate_that_the_treatment_moves_is_flagged():
    data, options = large.assign(X=large.X + 0.4 * in_one), {"effect": "A * X"}
    flagged = together(standard, data, **options).table.warning
    assert flagged.notna().tolist() == [False, True, False]
    own = [" ".join(str(fit.summary()).split()) for fit in apart(standard, data, **options)]
    assert [flagged.iloc[1] in summary for summary in own] == [False, True, False]


def test_a_moved_segment_outside_the_index_gets_a_warning():
    with pytest.warns(UserWarning, match="'active' differs between the arms"):
        together(data=large.assign(active=large.S > 0), by=["test", "active"])


def test_whole_clusters_in_one_arm_and_segment_are_no_sign_of_a_moved_segment():
    stores = large.assign(site=large.index // 150)
    stores = stores.assign(A=stores.site % 3 // 2, region=stores.site % 7 // 4, test=0)
    stores.loc[stores.site < 6, ["A", "region"]] = 1
    assert len(together(data=stores, by=["test", "region"], groups="site").params) == 2


@pytest.mark.parametrize(
    "labels",
    [
        [datetime.date(2024, month, 1) for month in (1, 2, 3)],
        [uuid.UUID(int=number) for number in (1, 2, 3)],
        list(pd.interval_range(0, 3)),
    ],
)
def test_the_table_has_the_frame_s_own_labels(labels):
    data = frame.assign(test=frame.test.map(dict(enumerate(labels))))
    assert together(data=data).table.test.tolist() == labels


def test_a_constant_surrogate_of_a_logit_index_is_refused_as_in_its_own_fit():
    index = index_of("R ~ S | W", family="binomial")
    data = frame.assign(S=frame.S.where(frame.test > 0, 0.3))
    with pytest.raises(ps.ProxsurrError, match="no surrogate varies"):
        index.estimate(data[data.test == 0], treatment="A")
    assert together(index, data).params.isna().tolist() == [True, False, False]


def test_several_indices_say_which_methods_need_one():
    with pytest.raises(AttributeError, match=r"outcome\('Y'\).power"):
        _ = index_of("Y + V ~ S").power


def test_rows_that_one_arm_loses_for_lack_of_a_segment_are_flagged():
    data = large.assign(region=large.region.mask(in_one & (large.Z < 0)))
    table = together(data=data, by=["test", "region"]).table
    assert table.warning.notna().equals(table.test == 1)


@pytest.mark.parametrize("options", [{"absorb": "b"}, {"effect": "A * b"}, {"weights": "inverse"}])
def test_what_the_strata_explain_gets_no_warning(options):
    rng, b = np.random.default_rng(0), 1 * (large.site < 12)
    draws, chance = rng.random((3, len(large))), 0.3 + 0.5 * b
    data = large.assign(b=b, A=1 * (draws[0] < chance), segment=draws[1] < chance)
    data = data.assign(
        S=data.Z.mask(draws[2] < 0.05 + 0.2 * b), inverse=1 / chance.where(data.A == 1, 1 - chance)
    )
    with pytest.warns(UserWarning, match="'segment' differs"):
        assert together(data=data, by=["test", "segment"]).table.warning.notna().any()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert together(data=data, by=["test", "segment"], **options).table.warning.isna().all()


@pytest.mark.parametrize("kind", [bool, "float32", "Int64", "category"])
def test_labels_keep_their_type(kind):
    data = frame.assign(test=(frame.test > 0).astype(int).astype(kind))
    assert together(data=data).table.test.dtype == data.test.dtype
