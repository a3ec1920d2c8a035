"""The step-down adjustment, against the normal distribution."""

import numpy as np
import pytest
from scipy import stats

from proxsurr.core.multiple import step_down


def test_rounding_in_the_correlations_does_not_move_an_adjusted_pvalue():
    pvalues, equal = np.array([0.2, 0.5, 0.6, 0.7]), (1 + np.eye(4)) / 2
    noise = np.random.default_rng(0).normal(0, 1e-15, (4, 4))
    found, edge = step_down(pvalues, equal), np.full(4, stats.norm.isf(0.1))
    assert step_down(pvalues, equal + noise + noise.T) == pytest.approx(found, rel=1e-9)
    inside = stats.multivariate_normal(cov=equal).cdf(edge, lower_limit=-edge)
    assert found[0] == pytest.approx(1 - inside, abs=0.005)
