"""What every result offers: tests of restrictions, and lift."""

import pytest
from models import model, samples, wald
from numpy.testing import assert_allclose

import proxsurr as ps

exp, obs = samples()


def test_lift_needs_a_positive_control_mean():
    with pytest.raises(ps.ProxsurrError, match="positive"):
        _ = model(exp, obs.assign(Y=obs["Y"] - 50)).fit().lift


def test_clustered_wald_test_is_an_f_test():
    default, textbook = (model(exp, obs).fit(**v) for v in ({"groups": "site"}, wald("site")))
    for result, df in ((default, default.dfs["A"]), (textbook, 39)):
        joint, single = result.wald_test("A = 1"), result.t_test("A = 1")
        assert_allclose(joint.pvalue, single.pvalue)
        assert_allclose([joint.fvalue, joint.df_denom], [single.tvalue.item() ** 2, df])


def test_results_are_read_only():
    result = model(exp, obs).fit()
    before = result.summary().as_text()
    for table in (result.params, result.cov_params(), result.first_stage, result.bridge.params):
        table.iloc[0] = 0
    with pytest.raises(AttributeError):
        result.params = 1
    assert result.summary().as_text() == before


def test_contradictory_restrictions_are_refused():
    with pytest.raises(ps.ProxsurrError, match="contradict"):
        model(exp, obs).fit().wald_test("A = 0, A = 1")
