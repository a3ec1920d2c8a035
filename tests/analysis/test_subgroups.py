"""Effects within subgroups."""

import numpy as np
import pytest
from models import model, samples, wald
from numpy.testing import assert_allclose
from oracles import stacked_iv

import proxsurr as ps

exp, obs = samples()


def test_subgroups_equal_a_fully_interacted_stack():
    effects = model(exp, obs).fit(**wald("site")).subgroup_effects("region")
    wide = exp.copy()
    for region in ("east", "north", "south"):
        inside = 1.0 * (exp["region"] == region)
        wide[region], wide[f"X {region}"], wide[f"A {region}"] = (
            inside,
            inside * exp["X"],
            inside * exp["A"],
        )
    terms = ["north", "south", *(f"{v} {r}" for v in "XA" for r in ("east", "north", "south"))]
    oracle = stacked_iv(wide, obs, ["S", "X"], ["W"], ["Z"], terms, groups="site")
    clusters = exp.groupby("region")["site"].nunique().to_numpy()
    assert list(effects.params.index) == ["A:region[east]", "A:region[north]", "A:region[south]"]
    assert_allclose(effects.params, oracle.params[-3:])
    assert_allclose(
        effects.cov_params(),
        oracle.cov.iloc[-3:, -3:] * np.outer(*[np.sqrt(clusters / (clusters - 1))] * 2),
    )


@pytest.mark.parametrize("errors", [{}, wald("site")], ids=["default", "CR1"])
def test_a_small_subgroup_leaves_the_others_their_degrees_of_freedom(errors):
    options = errors | {"groups": {"experimental": "site"}}
    effects = model(exp.assign(few=exp.site < 3), obs).fit(**options).subgroup_effects("few")
    for name, rows in (("A:few[0]", exp.site >= 3), ("A:few[1]", exp.site < 3)):
        alone = model(exp[rows], obs).fit(**options)
        assert_allclose(effects.summary_frame().loc[name], alone.summary_frame().loc["A"])
        assert_allclose(effects.t_test(name).pvalue, alone.pvalues["A"])


def test_subgroups_by_one_of_several_surrogates_are_refused():
    frames = [frame.assign(employed=frame.S > 0) for frame in (exp, obs)]
    result = model(*frames, "Y ~ S + employed + X + region | W").fit()
    with pytest.raises(ps.ProxsurrError, match="'employed' differs between the arms"):
        result.subgroup_effects("employed")
    assert len(result.subgroup_effects("region").params) == 3
