"""Bounds on the standard index's bias where the surrogates carry only part of the effect."""

from dataclasses import replace
from numbers import Real

import numpy as np

from proxsurr.analysis.bounds import Bounds
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.regression import residuals
from proxsurr.core.stage import Stage
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.linear import LinearFit


def surrogacy_bounds(fit: LinearFit, r2: float) -> list[Bounds]:
    """Let the treatment explain the share `r2` of what the surrogates leave of the outcome.

    The effect is mean(a Y) for the regression's weights a, so by Cauchy and Schwarz the squared
    bias is at most r2 Var(Y | S, X) Var(a | S, X) (Athey, Chetty, Imbens and Kang).
    """
    effects = fit.effects
    if isinstance(r2, bool) or not isinstance(r2, Real) or not 0 <= float(r2) <= 1:
        raise ProxsurrError(f"r2 must be a share between 0 and 1, not {r2!r}.")
    if effects.proximal:
        raise ProxsurrError(
            "bias_bounds() is for the standard index. Fit the model without proxies, or use "
            "treatment_sensitivity()."
        )
    if np.isnan(effects.bridge.residual_sd):
        raise ProxsurrError(
            "bias_bounds() needs the outcome's residual variance, which a version 1 file does "
            "not hold. Fit the index again."
        )
    sides = [
        [_shifted(fit, r, sign * np.sqrt(r2)) for r in effects.regressions] for sign in (-1, 1)
    ]
    lower, upper = (Inference(side[0], side if len(side) > 1 else []) for side in sides)
    each_arm = [slice(arm, arm + 1) for arm in range(effects.regression.arms - 1)]
    return [Bounds(lower.take(arm), upper.take(arm)) for arm in each_arm]


def _shifted(fit: LinearFit, regression: EffectRegression, root: float) -> Estimate:
    """Give the effects plus `root` times their largest bias, with the error of that bias too."""
    bridge, rows, variance = fit.effects.bridge, regression.rows, fit.effects.variance
    terms = rows.combination(np.r_[regression.covariates, regression.index])
    left = rows.factor @ residuals(rows, terms, regression.representers)
    bias = root * bridge.residual_sd * np.linalg.norm(left, axis=0) * np.sqrt(rows.total_weight)
    stage = regression.effects(regression.of_indices(bridge.coefficients))
    estimate = variance.estimate(stage.plus(Stage(bias)))
    # A standard deviation from n units with kurtosis k has the relative variance (k - 1) / 4n.
    sources = estimate.sandwich.sources if estimate.sandwich else []
    relative = sum(
        (max(s.working.shape.rows.kurtosis.max() if s.working else 3, 3) - 1) / (4 * s.units)
        for s in {source.sample: source for source in sources}.values()
    )
    covariance = estimate.covariance + np.diag(relative * bias**2)
    return replace(estimate, covariance=covariance, sandwich=None)
