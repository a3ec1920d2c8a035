"""Folds are balanced, and no row is predicted from itself."""

from typing import ClassVar

import numpy as np
import pandas as pd
from models import model, samples
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator

exp, obs = samples()


class Spy(BaseEstimator):
    """Fails if asked about a row that it was fitted on. Rows are known by their values."""

    predicted: ClassVar[list] = []

    def fit(self, rows, target, sample_weight=None):
        self.seen_ = set(rows[:, -1])
        return self

    def predict(self, rows):
        assert not self.seen_ & set(rows[:, -1])
        self.predicted.append(type(self))
        return np.ones(len(rows))


class ClassifierSpy(Spy):
    def predict_proba(self, rows):
        return np.outer(self.predict(rows), [0.5, 0.5])


class BridgeSpy(Spy):
    def fit(self, equation):
        self.width_ = equation.target_values.shape[1]
        self.seen_ = set(equation.features[:, -1])
        self.seen_rows_ = set(equation.features[:, 0]) | set(equation.target_instruments[:, 0])
        BridgeSpy.training.append((equation.kind, self.seen_rows_))

    def predict(self, rows):
        return np.outer(super().predict(rows), np.ones(self.width_))


def test_no_row_is_predicted_by_a_model_that_saw_it():
    BridgeSpy.training = []
    fit = model(exp, obs).fit_crossfit(
        repeats=1, bridges=BridgeSpy(), propensity=ClassifierSpy(), effect_learner=Spy()
    )
    assert set(Spy.predicted) == {Spy, ClassifierSpy, BridgeSpy}
    assert [kind for kind, _ in BridgeSpy.training] == ["outcome", "surrogate"] * 5
    for position, (_, seen) in enumerate(BridgeSpy.training):
        for frame, folds in zip((exp, obs), fit.folds.values(), strict=True):
            assert not seen & set(frame.S[folds[0] == position // 2])


def test_formula_nuisances_ignore_their_own_fold():
    base = model(exp, obs).fit_crossfit(repeats=1)
    first = [folds[0].to_numpy(dtype=int) == 0 for folds in base.folds.values()]
    frames = [exp.copy(), obs.copy()]
    for frame, rows in zip(frames, first, strict=True):
        frame.loc[np.flatnonzero(rows)[:10], ["S", "X", "Y"]] += 1
    moved = model(*frames).fit_crossfit(repeats=1)
    for name, rows in zip(base.predictions, first, strict=True):
        before, after = (fit.predictions[name] for fit in (base, moved))
        assert_allclose(before[rows][10:], after[rows][10:], atol=1e-9)
        assert not np.allclose(before[~rows], after[~rows])


def test_folds_balance_arms_and_keep_clusters_whole_across_samples():
    folds = model(exp, obs).fit_crossfit(repeats=2).folds["experimental"]
    assert (pd.crosstab(folds[0], exp.A).agg(np.ptp) <= 1).all()
    assert not folds[0].equals(folds[1])
    fit = model(exp, obs).fit_crossfit(repeats=2, cov_type="CR1", groups="site")
    both, sites = pd.concat(fit.folds.values()), np.r_[exp.site, obs.site]
    assert (both.groupby(sites).nunique() == 1).all().all()
    assert fit.df_resid == 39
