"""The confounding function against its estimating equation, solved directly."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import columns, m_estimator_covariance
from scipy.optimize import root
from scipy.special import expit
from scipy.stats import chi2

import proxsurr as ps


def draw(size, bias, rng):
    x = rng.uniform(-2, 2, size)
    a = 1 * (rng.random(size) < expit(0.4 * x))
    y = x + a * (1 + 2 * x + bias) + (1 + a) * np.exp(0.2 * x) * rng.standard_normal(size)
    fold, weight = np.arange(size) % 2, rng.uniform(1, 3, size)
    return pd.DataFrame({"X": x, "A": a, "Y": y, "fold": fold, "weight": weight})


def linear_effect(exp, obs, **options):
    return ps.ConfoundingFunction.from_formula(
        "Y ~ X", treatment="A", modifiers="X", experimental=exp, observational=obs, **options
    )


def held_out_nuisances(frame, w):
    """Each row's chance of treatment, and its outcome's mean and variance under each arm."""
    x, a, y = columns(frame, "X"), frame["A"].to_numpy(), frame["Y"].to_numpy()
    chance, mean, variance = np.zeros(len(x)), np.zeros((len(x), 2)), np.zeros((len(x), 2))
    folds = [frame["fold"].to_numpy() == fold for fold in (0, 1)]
    for test in folds:
        logit = sm.GLM(a[~test], x[~test], sm.families.Binomial(), var_weights=w[~test])
        chance[test] = logit.fit(tol=1e-13).predict(x[test])
        for arm in (0, 1):
            own = ~test & (a == arm)
            mean[test, arm] = sm.WLS(y[own], x[own], w[own]).fit().predict(x[test])
    squares = (y - mean[np.arange(len(x)), a]) ** 2
    for test in folds:
        pooled = np.average(squares[~test], weights=w[~test])
        for arm in (0, 1):
            # A log-linear variance, shrunk to the pooled one by ten rows for each term.
            own = ~test & (a == arm)
            mass = w[own] * (squares[own] + 1e-6 * pooled)
            rows = mass.sum() ** 2 / np.sum(mass**2)
            shrunk = (rows * squares[own] + 20 * pooled) / (rows + 20)
            poisson = sm.GLM(shrunk, x[own], sm.families.Poisson(), var_weights=w[own])
            variance[test, arm] = poisson.fit(tol=1e-13).predict(x[test])
    return chance, mean, variance


def efficient_score(frame, w, confounded):
    """Give Yang, Zeng and Wang's score in (effect intercept, effect slope, bias)."""
    chance, mean, variance = held_out_nuisances(frame, w)
    a, y = frame["A"].to_numpy(), frame["Y"].to_numpy()
    terms = np.column_stack([columns(frame, "X"), np.full(len(a), confounded)])
    treated, control = chance / variance[:, 1], (1 - chance) / variance[:, 0]
    weight = w * (a - treated / (treated + control)) / variance[np.arange(len(a)), a]

    def score(coefficients):
        gap = terms @ coefficients
        untreated = y - gap * a
        expected = chance * (mean[:, 1] - gap) + (1 - chance) * mean[:, 0]
        return terms * (weight * (untreated - expected))[:, None]

    return score


@pytest.mark.parametrize("weights", [None, "weight"])
def test_estimates_and_errors_equal_those_of_the_efficient_score(weights):
    rng = np.random.default_rng(0)
    exp, obs = draw(400, 0, rng), draw(900, 1, rng)
    w_exp, w_obs = (
        (f[weights] / f[weights].mean()).to_numpy() if weights else np.ones(len(f))
        for f in (exp, obs)
    )
    in_exp, in_obs = efficient_score(exp, w_exp, 0), efficient_score(obs, w_obs, 1)

    def equations(p):
        mean_effect = w_exp * (columns(exp, "X") @ p[:2] - p[3])
        scores = np.vstack([in_exp(p[:3]), in_obs(p[:3])])
        return np.column_stack([scores, np.pad(mean_effect, (0, len(obs)))])

    solution = root(lambda p: equations(p).sum(axis=0), np.zeros(4), tol=1e-12).x
    covariance = m_estimator_covariance(equations, solution)
    fit = linear_effect(exp, obs, confounding="1", weights=weights).fit(
        folds="fold", cov_type="HC0"
    )
    assert_allclose([*fit.coefficients.params, *fit.params], solution, rtol=1e-7)
    assert_allclose(fit.coefficients.cov_params(), covariance[:3, :3], rtol=1e-6)
    assert_allclose(fit.bse**2, covariance[3, 3], rtol=1e-6)
    at, cate = np.array([1, 1.5, 0, 0]), fit.cate(pd.DataFrame({"X": [1.5]})).iloc[0]
    assert_allclose(
        [cate["estimate"], cate["se"] ** 2], [at @ solution, at @ covariance @ at], rtol=1e-6
    )
    test, wald = fit.confounding_test(), solution[2] ** 2 / covariance[2, 2]
    assert_allclose([test.statistic, test.pvalue], [wald, chi2.sf(wald, 1)], rtol=1e-5)


def test_an_outlier_does_not_raise_its_own_weight():
    """With the same terms in both functions, the estimate is the experiment's own contrast."""
    rng = np.random.default_rng(0)
    exp, obs = (draw(size, 0, rng).assign(fold=np.arange(size) % 5) for size in (1000, 500))
    exp["A"], exp["Y"] = np.arange(1000) % 2, rng.normal(size=1000)
    exp.loc[1, "Y"] = 200
    fit = ps.ConfoundingFunction.from_formula(
        "Y ~ 1", treatment="A", modifiers="1", confounding="1", experimental=exp, observational=obs
    ).fit(folds="fold", propensity=0.5)
    assert_allclose(fit.params["A"], np.diff(exp.groupby("A").Y.mean()), rtol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_the_effect_plus_the_confounding_has_the_interval_of_the_records_alone(seed):
    """The experiment's part of that sum cancels, and rounding can leave its variance negative."""
    rng = np.random.default_rng(seed)
    trial, records = (
        pd.DataFrame({"X": rng.normal(size=size), "A": np.arange(size) % 2})
        .assign(noise=rng.normal(size=size))
        .eval("Y = X + A + noise")
        for size in (400, 4000)
    )
    model = linear_effect(trial, records, confounding="X")
    found = model.fit(repeats=1).coefficients.t_test([[1, 0, 1, 0], [0, 1, 0, 1]])
    expected = sm.OLS.from_formula("Y ~ A * X", records).fit(cov_type="HC3")
    assert_allclose(found.conf_int(), expected.conf_int().loc[["A", "A:X"]], atol=0.01)
