"""A learner must aim at a mean or a chance."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, QuantileRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import proxsurr as ps

BALANCED = LogisticRegression(class_weight="balanced")


def fit(outcome="Y", **learners):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 1500))
    a = rng.binomial(1, expit(x - 2))
    data = pd.DataFrame({"A": a, "X": x, "Y": a + x + noise, "D": 1 * (a + x + noise > 1)})
    return ps.TreatmentEffect.from_formula(f"{outcome} ~ X", data=data, treatment="A").fit(
        **learners
    )


@pytest.mark.parametrize(
    "learner",
    [
        BALANCED,
        LogisticRegression(class_weight={1: 2}),
        make_pipeline(StandardScaler(), BALANCED),
        GridSearchCV(LogisticRegression(), {"class_weight": ["balanced"]}, cv=2),
        VotingClassifier([("logit", BALANCED)], voting="soft"),
    ],
)
def test_class_weights_are_refused(learner):
    with pytest.raises(ps.ProxsurrError, match="Leave class_weight out"):
        fit(propensity=learner)
    with pytest.raises(ps.ProxsurrError, match="Leave class_weight out"):
        fit("D", outcome_learner=learner)


@pytest.mark.parametrize("setting", [{"is_unbalance": True}, {"scale_pos_weight": 3}])
def test_lightgbms_class_weights_are_refused(setting):
    learner = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=2, verbose=-1, **setting)
    with pytest.raises(ps.ProxsurrError, match=next(iter(setting))):
        fit(propensity=learner)


@pytest.mark.parametrize(
    "learner",
    [
        QuantileRegressor(),
        HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=2),
        make_pipeline(RandomForestRegressor(2, criterion="absolute_error")),
    ],
)
def test_quantiles_are_refused(learner):
    with pytest.raises(ps.ProxsurrError, match="needs a mean"):
        fit(outcome_learner=learner)


@pytest.mark.parametrize(
    "learner",
    [
        CalibratedClassifierCV(BALANCED, cv=2),
        LogisticRegression(class_weight={0: 1, 1: 1}),
        RandomForestClassifier(10, min_samples_leaf=30),
        HistGradientBoostingClassifier(max_iter=10),
    ],
)
def test_sound_classifiers_find_the_effect(learner):
    result = fit(propensity=learner)
    assert abs(result.params.iloc[0] - 1) < 4 * result.bse.iloc[0] < 1.5
