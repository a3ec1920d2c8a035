"""What "the same result" and "a clear error" mean in the tests of messy input."""

import numpy as np
import pandas as pd
import pytest
from models import model

import proxsurr as ps

EXP, OBS = "experimental sample", "observational sample"


def both(frames, **columns):
    """Assign the same columns to each frame."""
    return [frame.assign(**columns) for frame in frames]


def fit(frames, formula="Y ~ S + X | W", groups=None, **options):
    """Fit, and check that the frames are left as they were, whether or not the fit fails."""
    kept = [(frame, frame.copy()) for frame in frames if isinstance(frame, pd.DataFrame)]
    try:
        built = model(*frames, formula, **options)
        return built.fit(groups=groups)
    finally:
        for frame, before in kept:
            if not frame.equals(before):  # Which is quick, but never true of an Arrow NaN.
                assert frame.to_csv() == before.to_csv() and frame.dtypes.equals(before.dtypes)


def assert_same(found, expected, rtol=1e-8):
    """Compare the effects, their errors and tests, and the index of the experimental rows used."""
    np.testing.assert_allclose(found.params, expected.params, rtol=rtol)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=rtol)
    np.testing.assert_allclose(found.dfs, expected.dfs, rtol=100 * rtol)
    np.testing.assert_allclose(found.pvalues, expected.pvalues, rtol=100 * rtol, atol=rtol)
    np.testing.assert_allclose(
        found.conf_int(), expected.conf_int(), rtol=100 * rtol, atol=100 * rtol * found.bse.max()
    )
    assert found.nobs == expected.nobs
    ours, theirs = (r.predict()[r.row_masks["experimental"]] for r in (found, expected))
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol * theirs.std())


def assert_by_hand(result, frames, terms=lambda frame: [frame.S, frame.X], rtol=1e-8):
    """Compare with IV of Y on `terms` and W, then least squares of the index on A and X."""
    exp, obs = frames

    def matrix(*columns):
        return np.column_stack([np.ones(len(columns[0])), *columns]).astype(float)

    instruments, regressors = matrix(*terms(obs), obs.Z), matrix(*terms(obs), obs.W)
    basis = np.linalg.qr(instruments)[0]
    index = matrix(*terms(exp), exp.W) @ np.linalg.solve(basis.T @ regressors, basis.T @ obs.Y)
    effect = np.linalg.lstsq(matrix(exp.A, exp.X), index, rcond=None)[0][1]
    np.testing.assert_allclose(result.params, [effect], rtol=rtol)
    used = result.predict()[result.row_masks["experimental"]]
    np.testing.assert_allclose(used, index, rtol=rtol, atol=rtol * index.std())


def assert_refused(action, *phrases):
    """Expect our own error, with each phrase and with no other library's traceback."""
    with pytest.raises(ps.ProxsurrError) as caught:
        action()
    error = caught.value
    assert error.__cause__ is None and (error.__context__ is None or error.__suppress_context__)
    assert [phrase for phrase in phrases if phrase not in str(error)] == [], str(error)


def assert_refused_everywhere(frames, spoil, formula, *phrases):
    """Spoil the experiment, the observational sample and a frame to predict on, in turn."""
    exp, obs = frames
    assert_refused(lambda: fit([spoil(exp), obs], formula), EXP, *phrases)
    assert_refused(lambda: fit([exp, spoil(obs)], formula), OBS, *phrases)
    result = fit(frames, formula)
    assert_refused(lambda: result.predict(spoil(exp)), "he data", *phrases)
