"""Scores that are summed on the terms, or taken from the reduced form's, equal the rows' own."""

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proxsurr as ps


def records(rows, noise):
    rng = np.random.default_rng(0)
    u, s, *others = rng.uniform(-1, 1, (5, rows))
    w, z = u + others[0], u + others[1]
    y = s + 2 * w + noise * others[2] * (2 + s)
    return pd.DataFrame({"S": s, "W": w, "Z": z, "Y": y, "site": np.arange(rows) % 50})


@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize("noise", [1, 1e-5], ids=["shared sums", "too much would cancel"])
def test_an_exactly_identified_bridge_has_the_sandwich_of_its_own_residual(noise, groups):
    frame = records(1000, noise)
    terms, instruments = dense.matrix("S + W", frame), dense.matrix("S + Z", frame)
    solver = np.linalg.solve(instruments.T @ terms, instruments.T)
    scores = pd.DataFrame((solver * (frame.Y - terms @ (solver @ frame.Y)).to_numpy()).T)
    scores = scores.groupby(frame.site).sum() * np.sqrt(50 / 49) if groups else scores
    index = ps.fit_index("Y ~ S | W", instruments="Z", observational=frame, groups=groups)
    # So wide a gap in S leaves the bridge's error alone, under the covariance asked for.
    trial = pd.DataFrame(
        {"A": [0, 0, 1, 1], "S": [0, 1e-6, 1e6, 1e6], "W": 0.0, "site": [-1, -2, -3, -4]}
    )
    options = {"cov_type": "CR1", "groups": "site"} if groups else {"cov_type": "HC0"}
    found = index.estimate(trial, treatment="A", weak_robust=False, **options).bse.A / 1e6
    assert_allclose(
        found, np.linalg.norm(scores[1]) * (np.sqrt(4 / 3 * 49 / 50) if groups else 1), rtol=1e-7
    )


def test_many_rows_get_the_bound_on_a_coefficients_degrees_of_freedom():
    """For uniform S, the exact figure is n / 1.8, and the bound n / (1 + 1.8)."""
    for rows, divisor in (90_000, 1.8), (110_000, 2.8):
        index = ps.fit_index("Z ~ S", observational=records(rows, 1))
        assert_allclose(index.dfs.S, rows / divisor, rtol=0.02)
