"""AIPW and TMLE against their equations, solved directly."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from models import samples
from numpy.testing import assert_allclose
from oracles import columns, m_estimator_covariance
from scipy.special import expit, logit

import proxsurr as ps

# Both nuisance models are wrong, so that neither one's error drops out of the variance.
data = samples(800)[0].assign(
    A=lambda f: 1 * (f.Z3 + 0.7 * f.X**2 + 0.5 * f.X > 0.7), Y=lambda f: f.Y + 2 * f.X**2
)
x, y, a = columns(data, "X"), data["Y"].to_numpy(), data["A"].to_numpy()
member = np.column_stack([1 - a, a])


def fit_on_two_copies(method, weights):
    """Each fold copies the data, so cross-fitting equals no splitting, at half the variance."""
    twice = pd.concat([data.assign(fold=0), data.assign(fold=1)], ignore_index=True)
    built = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=twice, weights=weights)
    return built.fit(method, folds="fold", cov_type="HC0")


def nuisances(w):
    """The logit's coefficients, and a column of regression coefficients for each arm."""
    alpha = sm.GLM(a, x, sm.families.Binomial(), var_weights=w).fit(tol=1e-13).params
    return alpha, np.column_stack([sm.WLS(y, x, w * own).fit().params for own in member.T])


def chances(alpha):
    return expit(np.outer(x @ alpha, [-1, 1]))


def row_weights(weights):
    return data[weights].to_numpy() if weights else np.ones(len(data))


@pytest.mark.parametrize("weights", [None, "weight"])
def test_aipw_equals_the_sandwich_of_the_stacked_equations(weights):
    w = row_weights(weights)

    def equations(p):
        alpha, fitted, means = p[:2], x @ p[2:6].reshape(2, 2), p[6:]
        residuals = member * (y[:, None] - fitted)
        return w[:, None] * np.hstack(
            [
                x * (a - expit(x @ alpha))[:, None],
                x * residuals[:, :1],
                x * residuals[:, 1:],
                fitted + residuals / chances(alpha) - means,
            ]
        )

    alpha, beta = nuisances(w)
    means = equations(np.r_[alpha, beta.ravel(), 0, 0])[:, 6:].sum(axis=0) / w.sum()
    covariance = m_estimator_covariance(equations, np.r_[alpha, beta.ravel(), means])[6:, 6:] / 2
    fit = fit_on_two_copies("aipw", weights)
    assert_allclose(fit.arm_means.params, means, rtol=1e-8)
    assert_allclose(fit.arm_means.cov_params(), covariance, rtol=1e-6)
    assert_allclose(fit.bse**2, [-1, 1] @ covariance @ [-1, 1], rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "weight"])
def test_tmle_equals_a_logistic_fluctuation_with_the_efficient_influence_function(weights):
    w = row_weights(weights)
    alpha, beta = nuisances(w)
    clever, low, span = 1 / chances(alpha), y.min(), np.ptp(y)
    offset = logit((x @ beta - low) / span)
    fluctuation = sm.GLM(
        (y - low) / span,
        member * clever,
        sm.families.Binomial(),
        offset=(member * offset).sum(axis=1),
        var_weights=w,
    ).fit(tol=1e-13)
    targeted = low + span * expit(offset + clever * fluctuation.params)
    means = np.average(targeted, axis=0, weights=w)
    efficient = member * clever * (y[:, None] - targeted) + targeted - means
    influence = efficient * (w / w.sum())[:, None]
    covariance = influence.T @ influence / 2
    fit = fit_on_two_copies("tmle", weights)
    assert_allclose(fit.arm_means.params, means, rtol=1e-7)
    assert_allclose(fit.arm_means.cov_params(), covariance, rtol=1e-6)
    assert_allclose(fit.bse**2, [-1, 1] @ covariance @ [-1, 1], rtol=1e-6)
