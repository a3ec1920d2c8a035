"""Slow, direct computations that share no code with the package."""

import numpy as np
import pandas as pd
from linearmodels.iv import IV2SLS
from scipy.linalg import block_diag


def columns(frame, *names):
    return np.column_stack([np.ones(len(frame)), *(frame[name] for name in names)])


def stacked_iv(exp, obs, shared, proxies, instruments, effect, weights=None, groups=None):
    """IV2SLS on both samples' rows. The effect regression's coefficients come last."""
    terms = columns(exp, *effect)
    regressors = block_diag(columns(obs, *shared, *proxies), terms)
    regressors[len(obs) :, : -terms.shape[1]] = -columns(exp, *shared, *proxies)
    model = IV2SLS(
        np.r_[obs["Y"], np.zeros(len(exp))],
        None,
        regressors,
        block_diag(columns(obs, *shared, *instruments), terms),
        weights=np.r_[obs[weights], exp[weights]] if weights else None,
    )
    if groups:
        return model.fit(cov_type="clustered", clusters=pd.Series(np.r_[obs[groups], exp[groups]]))
    return model.fit(cov_type="robust")


def m_estimator_covariance(equations, solution):
    """The sandwich of `equations(parameters)`, rows by equations, with a numerical Jacobian."""
    steps = 1e-6 * np.eye(len(solution))
    slopes = [(equations(solution + h) - equations(solution - h)).sum(axis=0) / 2e-6 for h in steps]
    influence = equations(solution) @ np.linalg.inv(np.array(slopes))
    return influence.T @ influence


def anderson_rubin(exp, obs, proxies, instruments, b, effect=None):
    """The statistic at one value b of the proxies' coefficients, and of any effect in `A + X`."""
    z, d = columns(obs, "S", "X", *instruments), columns(exp, "A", "X")
    adjusted = obs["Y"].to_numpy() - obs[proxies].to_numpy() @ b
    coefficients = np.linalg.lstsq(z, adjusted, rcond=None)[0]
    in_obs = z @ np.linalg.inv(z.T @ z) * (adjusted - z @ coefficients)[:, None]
    shared = columns(exp, "S", "X")
    index = shared @ coefficients[:3] + exp[proxies].to_numpy() @ b
    solver = np.linalg.pinv(d)
    in_exp = solver[1] * (index - d @ (solver @ index))
    influence = np.column_stack([in_obs[:, 3:], in_obs[:, :3] @ (solver[1] @ shared)])
    covariance = influence.T @ influence
    covariance[-1, -1] += in_exp @ in_exp
    if effect is None:
        return coefficients[3:] @ np.linalg.solve(covariance[:-1, :-1], coefficients[3:])
    moments = np.r_[coefficients[3:], solver[1] @ index - effect]
    return moments @ np.linalg.solve(covariance, moments)
