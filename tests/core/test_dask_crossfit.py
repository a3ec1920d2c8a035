"""Cross-fitting and prediction on Dask frames give pandas' numbers."""

import os
import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from models import model, samples
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import proxsurr as ps

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

exp, obs = (
    frame.assign(fold=np.array(list("abc"))[frame.site % 3], p=0.5)
    .sort_values("region")
    .reset_index(drop=True)
    for frame in samples(900)
)
obs.loc[::11, "S"] = np.nan
exp.loc[100:199, "X"] = np.nan  # One partition loses all its rows.


@pytest.fixture(autouse=True)
def in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


def partitioned(frame, read=lambda part: part):
    """The first partition is empty, and each lacks some regions and shares its sites."""
    edges = [0, 0, 100, 200, 500, len(frame)]
    parts = [dask.delayed(read)(frame.iloc[a:b]) for a, b in pairwise(edges)]
    return dd.from_delayed(parts, meta=frame.iloc[:0], verify_meta=False)


def average(data, formula="Y ~ X + region", **options):
    return ps.TreatmentEffect.from_formula(formula, data=data, **{"treatment": "A"} | options)


@pytest.mark.parametrize(
    ("described", "options"),
    [
        ({"weights": "weight"}, {"folds": "fold", "surrogate_link": "log"}),
        ({"effect": "A * X + region"}, {"folds": "fold", "groups": "site", "propensity": {1: "p"}}),
        ({"treatment": "arm", "control": "none", "effect": "arm + X"}, {"groups": "site"}),
    ],
)
def test_the_four_estimators_equal_those_in_memory(described, options):
    found, expected = (
        model(*frames, **described).fit_crossfit(repeats=1, **options)
        for frames in ((partitioned(exp), partitioned(obs)), (exp, obs))
    )
    for name in ("estimators", "balance", "effective_sample_size", "variance_shares"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-12)
    assert str(found.summary()) == str(expected.summary())


@pytest.mark.parametrize("method", ["aipw", "tmle"])
@pytest.mark.parametrize("options", [{"folds": "fold"}, {"groups": "site", "repeats": 3}])
def test_the_average_effect_equals_that_in_memory(method, options):
    found, expected = (
        average(data, weights="weight").fit(method, **options) for data in (partitioned(exp), exp)
    )
    assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-8)
    assert_allclose(found.overlap, expected.overlap, rtol=1e-8)
    assert str(found.summary()) == str(expected.summary())


def test_partitions_deal_their_own_rows_by_the_seed():
    lazy = average(partitioned(exp))
    first, again, other = (lazy.fit(repeats=1, seed=seed) for seed in (0, 0, 1))
    assert first.params.equals(again.params)
    assert not first.params.equals(other.params)
    assert abs(first.params.A - average(exp).fit().params.A) < 0.3 * first.bse.A


def test_partitions_of_a_few_rows_fill_every_fold():
    few = dd.from_pandas(exp.iloc[:40], npartitions=10)
    assert average(few, "Y ~ 1").fit(repeats=1, folds=5).nobs == 40


def test_one_sample_can_be_in_memory_with_its_learner():
    found, expected = (
        model(exp, records).fit_crossfit(folds="fold", effect_learner=Ridge())
        for records in (partitioned(obs), obs)
    )
    assert_allclose(found.estimators, expected.estimators, rtol=1e-8)


def test_losing_a_worker_in_mid_fit_changes_no_number(tmp_path):
    log = tmp_path / "readings"

    def read_or_die(part):
        if len(part) == 300:
            with open(log, "a") as lines:
                lines.write(f"{os.getpid()}\n")
            if len(log.read_text().split()) == 10:  # In a pass that fits the folds.
                os._exit(1)
        return part

    expected = average(partitioned(exp)).fit(repeats=1).summary_frame()
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(2, **settings) as cluster, distributed.Client(cluster):
        found = average(partitioned(exp, read_or_die)).fit(repeats=1).summary_frame()
    readers = log.read_text().split()
    assert readers[10] != readers[9]
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize(
    ("changes", "formula", "options", "words"),
    [
        ({"X": exp.X.mask(exp.index == 700, 9999)}, "Y ~ X", {}, "'X' has the value 9999"),
        ({}, "Y ~ X", {"propensity": 0.2}, "contradict the known propensity"),
        ({"p": 50.0}, "Y ~ X", {"propensity": {1: "p"}}, "In 800 rows .* not percentages"),
        ({}, "Y ~ X + C(site)", {"groups": "site"}, "no other fold has their level"),
        ({"V": exp.A * exp.X}, "Y ~ V", {}, "constant or collinear within an arm"),
        ({"f": exp.index % 3}, "Y ~ X", {"folds": "f", "groups": "site"}, "split a cluster"),
        ({"f": exp.A}, "Y ~ X", {"folds": "f"}, "an arm in one fold only"),
        ({}, "Y ~ X", {"outcome_learner": Ridge()}, "Dask DataFrame, which a learner"),
        ({"Y": exp.Y.mask(exp.W > 1)}, "Y ~ X", {}, "Dask .* rows that lack only the outcome"),
    ],
)
def test_the_checks_stay_on(changes, formula, options, words):
    with pytest.raises(ps.ProxsurrError, match=words):
        average(partitioned(exp.assign(**changes)), formula).fit(repeats=1, **options)


def test_what_lists_the_rows_needs_memory():
    found = average(partitioned(exp)).fit(repeats=1)
    for name in ("folds", "predictions", "influence"):
        with pytest.raises(ps.ProxsurrError, match=f"Dask DataFrame, which {name}"):
            getattr(found, name)
    with pytest.raises(ps.ProxsurrError, match="Dask"):
        found.overlap_data()


PREDICTORS = {
    "linear": lambda: model(exp, obs, "Y ~ bs(S, df=4) + X + region | W").fit(),
    "logit": lambda: ps.fit_index("I(Y > 0) ~ S + X", observational=obs, family="binomial"),
    "outcomes": lambda: ps.fit_index("Y + Z ~ S + X", observational=obs),
    "kernel": lambda: model(exp, obs).fit_crossfit(bridges=ps.KernelBridge(5), repeats=1, folds=2),
    "cate": lambda: ps.ExperimentalGrounding.from_formula(
        "Y ~ X", treatment="A", bias="1", experimental=exp, observational=exp
    ).fit(repeats=1),
}


@pytest.mark.parametrize("kind", PREDICTORS)
def test_predict_reads_nothing_until_it_is_computed(kind, tmp_path):
    def read(part):
        (tmp_path / "read").touch()
        return part

    fit, data = PREDICTORS[kind](), exp.set_axis(exp.index // 2)
    found, expected = fit.predict(partitioned(data, read)), fit.predict(data)
    assert not (tmp_path / "read").exists()
    assert isinstance(found, dd.DataFrame if kind == "outcomes" else dd.Series)
    pd.testing.assert_frame_equal(pd.DataFrame(found.compute()), pd.DataFrame(expected))


def test_predict_adds_the_absorbed_levels():
    index = ps.fit_index("Y ~ S + X", observational=obs, absorb="region")
    expected = ps.fit_index("Y ~ S + X + region", observational=obs).predict(exp)
    pd.testing.assert_series_equal(index.predict(partitioned(exp)).compute(), expected)


def test_a_pickled_result_keeps_its_partitions():
    trial = exp.assign(S=exp.S.mask(exp.index % 9 == 0))
    restored = pickle.loads(pickle.dumps(model(partitioned(trial), partitioned(obs)).fit()))
    assert str(restored.summary()) == str(model(trial, obs).fit().summary())


@pytest.mark.parametrize(
    ("built", "fitted"),
    [
        ({}, {}),
        ({"instruments": "Z + Z2"}, {}),
        ({"absorb": "site"}, {}),
        ({}, {"groups": "site"}),
    ],
    ids=str,
)
def test_a_fit_and_its_summary_read_each_sample_once_for_its_levels_and_thrice_more(built, fitted):
    reads, (trial, records) = Counter(), samples(6000)

    def reading(name, frame):
        def read(part):
            reads[name] += len(part) == 300
            return part

        return partitioned(frame, read)

    # In mirrored arms, no check finds a gap that would take a closer look.
    trial = pd.concat([trial.drop(columns="Y").assign(A=arm) for arm in (0, 1)], ignore_index=True)
    frames = reading("experiment", trial), reading("records", records)
    model(*frames, "Y ~ S + X + C(region) | W", effect="A + X", **built).fit(**fitted).summary()
    assert 3 <= reads["experiment"] <= 4 and reads["records"] == 4
