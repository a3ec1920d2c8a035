"""Step-down adjustment of p-values for the chance of any false rejection."""

import numpy as np
import scipy

from proxsurr.core.arrays import Floats

_DRAWS = 20_000
_SLIGHT = 0.1  # Such correlations would lower an adjusted p-value by about a hundredth of it.
MOST_CORRELATED = 100  # More tests than this are taken to be independent.


def step_down(pvalues: Floats, correlations: Floats | None) -> Floats:
    """Adjust p-values (m,) whose normal scores have these correlations, as Romano and Wolf do.

    From the smallest up, each becomes the chance that the least of the remaining p-values is as
    small under the null, and no less than the one before it. Sidak's 1 - (1 - p)^m bounds that.
    """
    order, adjusted, reached = np.argsort(pvalues, kind="stable"), np.zeros(len(pvalues)), 0.0
    for step, test in enumerate(order):
        rest, pvalue = order[step:], float(pvalues[test])
        bound = -np.expm1(len(rest) * np.log1p(-min(pvalue, 1 - 1e-16)))
        if correlations is not None and bound > reached:
            among = correlations[np.ix_(rest, rest)]
            if np.abs(np.triu(among, 1)).max() > _SLIGHT:
                bound = min(bound, _any_as_small(pvalue, among))
        adjusted[test] = reached = max(reached, bound, pvalue)
    return adjusted


def _any_as_small(pvalue: float, correlations: Floats) -> float:
    """Give P(max |Z| > z) = m p E[1 / S], where S counts the scores beyond z.

    The mean is over draws in which one score, each in turn, is made to lie beyond z (Owen,
    Maximov and Chertkov, 2019), so the relative error is as small for a tiny p-value.
    """
    count, rng = len(correlations), np.random.default_rng(0)
    spectrum, axes = np.linalg.eigh(correlations)
    # The symmetric root, since rounding decides the signs of the axes.
    root = axes * np.sqrt(np.maximum(spectrum, 0)) @ axes.T
    scores = rng.standard_normal((_DRAWS, count)) @ root
    draws, chosen = np.arange(_DRAWS), np.arange(_DRAWS) % count
    tail = max(pvalue, 1e-290) / 2
    beyond = -scipy.special.ndtri(tail * (draws + 0.5) / _DRAWS)
    scores += (beyond - scores[draws, chosen])[:, None] * correlations[chosen]
    exceeding = np.maximum(np.sum(np.abs(scores) >= -scipy.special.ndtri(tail), axis=1), 1)
    return float(count * pvalue * np.mean(1 / exceeding))
