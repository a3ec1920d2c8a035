"""Learners as people build them, in every estimator that takes one."""

import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
)
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import proxsurr as ps


def frame(seed, rows=400):
    rng = np.random.default_rng(seed)
    site, arm = rng.integers(20, size=rows), rng.integers(2, size=rows)
    x, u, s, w, z, y = rng.normal(size=(6, rows))
    outcome = arm + s + x + x**2 + u + y
    columns = {"A": arm, "X": x, "S": arm + s + u, "W": u + w / 3, "Z": u + z / 3, "Y": outcome}
    return pd.DataFrame(columns).assign(
        site=site,
        size=site / 20,
        event=(outcome > 1.5).astype(int),
        weight=np.exp(x / 2),
        region=rng.choice(["north", "south", "west"], rows),
    )


TRIAL, RECORDS = frame(0), frame(1)
BOTH = {"treatment": "A", "experimental": TRIAL, "observational": RECORDS}
QUICK = {"folds": 2, "repeats": 1}
CLUSTERED = {"cov_type": "cluster", "groups": "site"}


def one_sample(learner, terms="X", weights=None, outcome="Y", data=TRIAL, **options):
    model = ps.TreatmentEffect.from_formula(
        f"{outcome} ~ {terms}", treatment="A", data=data, weights=weights
    )
    return model.fit(outcome_learner=learner, **QUICK | options)


def proximal(learner, terms="X", weights=None, **options):
    model = ps.ProximalSurrogateIndex.from_formula(
        f"Y ~ S + {terms} | W", instruments="Z", effect=f"A * ({terms})", weights=weights, **BOTH
    )
    return model.fit_crossfit(effect_learner=learner, **QUICK | options)


def grounding(learner, terms="X", weights=None, **options):
    model = ps.ExperimentalGrounding.from_formula(f"Y ~ {terms}", bias="1", weights=weights, **BOTH)
    return model.fit(outcome_learner=learner, **QUICK | options)


def confounding(learner, terms="X", weights=None, **options):
    model = ps.ConfoundingFunction.from_formula(
        f"Y ~ {terms}", modifiers="1", confounding="1", weights=weights, **BOTH
    )
    return model.fit(outcome_learner=learner, **QUICK | options)


every_estimator = pytest.mark.parametrize("fit", [one_sample, proximal, grounding, confounding])


def scaled(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def search(model, grid=None, cv=2):
    return GridSearchCV(model, grid or {}, cv=cv)


@pytest.mark.parametrize(
    "learner",
    [
        LinearSVC(),
        RidgeClassifier(),
        search(scaled(LinearSVC())),
        search(scaled(LogisticRegression()), {"model": [RidgeClassifier()]}),
        ensemble.VotingClassifier([("logit", LogisticRegression())]),
        KMeans(2),
        GaussianMixture(2),
        ensemble.IsolationForest(),
    ],
)
@pytest.mark.parametrize("role", ["learner", "propensity"])
def test_labels_are_not_taken_for_means(learner, role):
    with pytest.raises(ps.ProxsurrError, match=r"predict_proba|neither a regressor"):
        one_sample(outcome="event", **{"learner": None, role: learner})


@every_estimator
@pytest.mark.parametrize(
    "learner",
    [
        search(Ridge(), {"alpha": np.geomspace(0.1, 100, 12)}, KFold(2, shuffle=True)),
        scaled(LassoCV(cv=ShuffleSplit(1))),
        search(scaled(Ridge()), {"model": [DecisionTreeRegressor(splitter="random")]}),
    ],
)
def test_the_seed_reaches_splitters_and_candidates(fit, learner):
    before = pickle.dumps(learner)
    assert fit(learner).params.equals(fit(learner).params)
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize("learner", [LogisticRegression(), ensemble.RandomForestClassifier(3)])
def test_an_arm_without_events_has_a_mean_of_zero(learner):
    data = TRIAL.assign(event=TRIAL.event * TRIAL.A)
    predicted = one_sample(learner, outcome="event", data=data).predictions["data"][0]
    assert (predicted["outcome[0]"] == 0).all()
    assert predicted["outcome[1]"].mean() == pytest.approx(data.event[data.A == 1].mean(), abs=0.1)


@every_estimator
def test_default_stacks_work(fit):
    stacks = {
        "learner": ensemble.StackingRegressor([("ols", LinearRegression())], cv=2),
        "propensity": ensemble.StackingClassifier([("logit", LogisticRegression())], cv=2),
    }
    plain = fit(LinearRegression())
    assert_allclose(fit(**stacks).params, plain.params, atol=plain.bse.iloc[0])


WRAPPED_OLS = [
    search(scaled(LinearRegression())),
    search(scaled(Ridge()), {"model": [scaled(LinearRegression())]}),
    scaled(search(scaled(LinearRegression()))),
    TransformedTargetRegressor(),
    TransformedTargetRegressor(scaled(LinearRegression()), transformer=StandardScaler()),
    ensemble.VotingRegressor([("a", scaled(LinearRegression())), ("b", LinearRegression())]),
    make_pipeline(SelectFromModel(Ridge(), threshold=0), LinearRegression()),
    make_pipeline(make_pipeline(StandardScaler()), LinearRegression()),
]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("learner", WRAPPED_OLS)
def test_wrapped_least_squares_is_weighted_least_squares(learner, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        found = one_sample(learner, weights="weight")
    assert_allclose(found.params, one_sample(None, weights="weight").params)


@every_estimator
def test_weights_reach_every_estimator(fit):
    found = pickle.loads(pickle.dumps(fit(WRAPPED_OLS[0], weights="weight")))
    assert_allclose(found.params, fit(None, weights="weight").params)


@pytest.mark.parametrize("requested", [True, False])
def test_a_transformer_gets_weights_unless_it_declines(requested):
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=requested)
        ridge = Ridge(100).set_fit_request(sample_weight=True)
        learner = make_pipeline(scaler, ridge)
        found = one_sample(learner, weights="weight")
        held_out = found.folds["data"][0] == 0
        train = TRIAL[~held_out & (TRIAL.A == 1)]
        learner.fit(train[["X"]], train.Y, sample_weight=train.weight / train.weight.mean())
        expected = learner.predict(TRIAL.loc[held_out, ["X"]])
    assert_allclose(found.predictions["data"][0]["outcome[1]"][held_out], expected)


class Swallower(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **ignored):
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize(
    "learner",
    [
        Swallower(),
        search(scaled(KNeighborsRegressor())),
        search(scaled(Ridge()), {"model": [Ridge(), KNeighborsRegressor()]}),
        CalibratedClassifierCV(scaled(KNeighborsClassifier())),
    ],
)
def test_weights_are_never_ignored(learner):
    with pytest.raises(ps.ProxsurrError, match=r"(Swallower|KNeighbors\w+) would ignore weights"):
        one_sample(learner, weights="weight", outcome="event")


class SiteSpy(RegressorMixin, BaseEstimator):
    """Notes whether it is asked about a site that it was fitted on."""

    leaks: ClassVar[list] = []

    def fit(self, X, y):
        self.sites_ = set(X["size"])
        return self

    def predict(self, X):
        self.leaks.append(bool(self.sites_ & set(X["size"])))
        return X["X"].to_numpy()


@pytest.mark.parametrize(
    "learner",
    [
        search(SiteSpy(), cv=GroupKFold(2)),
        make_pipeline(FunctionTransformer(), search(SiteSpy(), cv=GroupKFold(2))),
        ensemble.StackingRegressor([("s", search(SiteSpy(), cv=GroupKFold(2)))], cv=GroupKFold(2)),
    ],
)
def test_inner_splits_keep_clusters_whole(learner):
    SiteSpy.leaks.clear()
    one_sample(learner, "X + size", **CLUSTERED)
    assert len(SiteSpy.leaks) > 4
    assert not any(SiteSpy.leaks)


@every_estimator
def test_group_splitters_work_in_every_role(fit):
    logit = LogisticRegression()
    found = fit(
        scaled(search(LinearRegression(), cv=GroupKFold(2))),
        weights="weight",
        propensity=search(logit, cv=GroupKFold(2)),
        **CLUSTERED,
    )
    expected = fit(LinearRegression(), weights="weight", propensity=logit, **CLUSTERED)
    assert_allclose(found.params, expected.params)
    with pytest.raises(ps.ProxsurrError, match="GroupKFold needs clusters"):
        fit(LassoCV(cv=GroupKFold(2)))


@every_estimator
def test_columns_are_selected_by_name_or_position(fit):
    by_name = make_column_transformer(("passthrough", ["C(region)[T.west]", "X"]))
    by_position = FunctionTransformer(lambda rows: rows[:, 1:])
    named, placed = (
        fit(make_pipeline(step, LinearRegression()), "C(region) + X").params
        for step in (by_name, by_position)
    )
    assert_allclose(named, placed)


def test_an_unknown_name_is_answered_with_the_columns():
    learner = make_pipeline(make_column_transformer(("passthrough", ["region"])), Ridge())
    with pytest.raises(ps.ProxsurrError, match=r"C\(region\)\[T.west\]") as caught:
        one_sample(search(learner), "C(region) + X")
    assert len(str(caught.value)) < 1000


@every_estimator
def test_lightgbm_takes_any_term(fit, capfd):
    lightgbm = pytest.importorskip("lightgbm")
    settings = {"n_estimators": 5, "verbose": -1, "n_jobs": 1}
    trees, classifier = lightgbm.LGBMRegressor(**settings), lightgbm.LGBMClassifier(**settings)
    options = {"terms": "C(region) + X", "weights": "weight", "propensity": classifier}
    on_arrays = make_pipeline(FunctionTransformer(np.asarray), trees)
    assert_allclose(fit(search(trees), **options).params, fit(on_arrays, **options).params)
    assert "Fatal" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "learner", [make_pipeline(StandardScaler()), GridSearchCV(Ridge(), {}, refit=False)]
)
def test_a_learner_that_cannot_predict_is_refused(learner):
    with pytest.raises(ps.ProxsurrError, match="has no predict"):
        one_sample(learner)


def test_boosting_and_bagging_take_a_weighted_pipeline():
    plain = one_sample(None, weights="weight")
    for kind in (ensemble.AdaBoostRegressor, ensemble.BaggingRegressor):
        found = one_sample(scaled(kind(scaled(Ridge()), n_estimators=3)), weights="weight")
        assert_allclose(found.params, plain.params, atol=plain.bse.iloc[0])


def test_a_long_seed_works():
    trees = DecisionTreeRegressor(max_depth=2)
    bridged = proximal(trees, bridges=ps.KernelBridge(10), seed=2**40)
    assert np.corrcoef(bridged.predict(), TRIAL.S + TRIAL.X)[0, 1] > 0.5
    assert np.isfinite(grounding(trees, seed=2**40).predict()).all()


def test_the_kernel_takes_numpy_numbers():
    assert ps.KernelBridge(gamma=np.float32(0.5), penalty=np.int64(1)).gamma == 0.5
