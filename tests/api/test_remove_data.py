"""`remove_data` keeps what is reported, and nothing of any row."""

import pickle
import struct

import numpy as np
import pytest
from models import model, samples
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.neighbors import KNeighborsRegressor

import proxsurr as ps


def frames(size=300):
    """Labels that can be searched for, one incomplete row, and more clusters with more rows."""
    rng, found = np.random.default_rng(0), []
    for frame in samples(size):
        rows = np.arange(len(frame))
        frame = frame.assign(
            A=rng.integers(2, size=len(frame)) if "A" not in frame else frame.A,
            X=frame.X.mask(rows == 3),
            site=[f"secret-site-{row // 5}" for row in rows],
        )
        found.append(frame.set_axis([f"secret-row-{row}" for row in rows]))
    return found


def index(obs, **options):
    return ps.fit_index("Y ~ S + X | W", instruments="Z", observational=obs, **options)


def average(exp):
    return ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=exp)


def combining(kind, exp, obs, **functions):
    return kind.from_formula(
        "Y ~ X", treatment="A", experimental=exp, observational=obs, **functions
    )


def grounding(exp, obs):
    return combining(ps.ExperimentalGrounding, exp, obs, bias="X")


def confounding(exp, obs):
    return combining(ps.ConfoundingFunction, exp, obs, modifiers="X", confounding="1")


FOLDS = {"folds": 2, "repeats": 1}
NEIGHBOURS = FOLDS | {"outcome_learner": KNeighborsRegressor()}  # It holds its training rows.
FITS = {
    "standard": lambda e, o, **v: model(e, o, "Y ~ S + X").fit(**v),
    "proximal": lambda e, o, **v: model(e, o, weights="weight").fit(**v),
    "gmm": lambda e, o, **v: model(e, o, instruments="Z + Z2").fit(method="gmm", **v),
    "terms": lambda e, o, **v: model(e, o, "Y ~ center(S) + np.exp(X) + region | W").fit(**v),
    "bridge": lambda e, o, **v: model(e, o).fit(**v).bridge,
    "index": lambda e, o, **v: index(o, **v),
    "applied index": lambda e, o, **v: index(o, **v).estimate(e, treatment="A", **v),
    "crossfit": lambda e, o, **v: model(e, o).fit_crossfit(**FOLDS, **v),
    "crossfit's linear": lambda e, o, **v: model(e, o).fit_crossfit(**FOLDS, **v).linear,
    "kernel": lambda e, o, **v: model(e, o).fit_crossfit(bridges=ps.KernelBridge(), **FOLDS, **v),
    "aipw": lambda e, o, **v: average(e).fit(**NEIGHBOURS, **v),
    "tmle": lambda e, o, **v: average(e).fit("tmle", **FOLDS, **v),
    "grounding": lambda e, o, **v: grounding(e, o).fit(**FOLDS, **v),
    "learned grounding": lambda e, o, **v: grounding(e, o).fit(**NEIGHBOURS, **v),
    "confounding": lambda e, o, **v: confounding(e, o).fit(**FOLDS, **v),
}
LEARNED = ["kernel", "learned grounding"]
exp, obs = frames()
new = samples(50, seed=1)[0]


def fit(kind, groups=None, data=(exp, obs)):
    return FITS[kind](*data, groups=groups)


def reported(res):
    """What must outlast the rows, as text."""
    first = np.eye(len(res.params))[:1]
    found = [res.summary(), res.summary(alpha=0.1).as_latex(), ps.compare([res]), res.nobs]
    found += [res.summary_frame().to_dict(), res.cov_params().to_dict(), res.samples, res.cov_type]
    found += [res.t_test(first), res.wald_test(first), res.model.exog_names, res.dfs.to_dict()]
    found += [res.confidence_set(res.params.index[-1], 0.1)]
    optional = ["arm_means", "first_stage", "j_stat", "estimators", "balance", "coefficients"]
    found += [getattr(res, name) for name in optional if hasattr(type(res), name)]
    if isinstance(res, ps.IndexResults) and len(res.first_stage):
        found.append(res.weak_robust_set(alpha=0.2))
    if isinstance(res, ps.ConfoundingResults):
        found.append(res.confounding_test())
    return [str(part) for part in found]


@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize("kind", FITS)
def test_reports_and_predictions_stay(kind, groups):
    whole, res = fit(kind, groups), fit(kind, groups)
    assert res.remove_data() is None
    res.remove_data()
    for stripped in (res, pickle.loads(pickle.dumps(res))):
        assert reported(stripped) == reported(whole)
        if kind in LEARNED:
            with pytest.raises(ps.ProxsurrError, match=r"remove_data.*learned"):
                stripped.predict(new)
        elif hasattr(whole, "predict"):
            assert_series_equal(stripped.predict(new), whole.predict(new))


def leaks(res):
    content = pickle.dumps(res)
    values = np.concatenate([f[["Y", "S", "X", "W", "Z", "weight"]].dropna() for f in (exp, obs)])
    # Arrays are pickled in the machine's byte order, and Python's floats big-endian.
    spelled = [struct.pack(order, value) for value in values.ravel() for order in ("<d", ">d")]
    spelled += [repr(value).encode() for value in values.ravel().tolist()]
    return b"secret" in content, sum(value in content for value in spelled)


@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize("kind", FITS)
def test_the_pickle_holds_no_row_and_does_not_grow(kind, groups):
    # Both of the larger samples show the uneven chances, which add a second estimate.
    fits = searched, small, large = [fit(kind, groups, frames(n)) for n in (300, 1700, 8100)]
    assert all(leaks(searched))
    for own in fits:
        own.remove_data()
    assert leaks(searched) == (False, 0)
    # One bit for each added row would be 1,600 bytes. Heavy tails add about half of that.
    assert len(pickle.dumps(large)) - len(pickle.dumps(small)) < 1600


@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize("kind", ["proximal", "gmm", "terms", "crossfit"])
def test_the_bridge_can_still_be_saved(kind, groups, tmp_path):
    whole, res = fit(kind, groups), fit(kind, groups)
    res.remove_data()
    whole.bridge.save(tmp_path / "whole.json")
    res.bridge.save(tmp_path / "stripped.json")
    assert (tmp_path / "stripped.json").read_text() == (tmp_path / "whole.json").read_text()


def test_other_results_keep_their_rows():
    shared = model(exp, obs)
    first, second = shared.fit(), shared.fit_crossfit(**FOLDS)
    expected, bridge, linear = first.subgroup_effects("region"), second.bridge, second.linear
    second.remove_data()
    for other in (first, linear, shared.fit()):
        assert_frame_equal(other.subgroup_effects("region").cov_params(), expected.cov_params())
    applied = bridge.estimate(exp, treatment="A", effect="A + X")
    bridge.remove_data()
    assert applied.to_linearmodels().params["A"] == pytest.approx(first.params["A"])
    assert applied.bridge.row_masks["observational"].sum() == len(obs) - 1


def test_a_bridge_without_rows_says_that_it_ignores_shared_clusters():
    def applied(bridge, trial=exp):
        res = bridge.estimate(trial, treatment="A", groups="site")
        return res.bse, " ".join(str(res.summary()).split())

    bridge = fit("bridge", "site")
    (shared, before), (apart, _) = applied(bridge), applied(bridge, exp.assign(site=exp.site + "b"))
    bridge.remove_data()
    errors, after = applied(bridge)
    assert errors["A"] == pytest.approx(apart["A"], rel=1e-6) != shared["A"]
    assert "The samples share 60 clusters" in before and "independent" not in before
    assert "remove_data()" in after and "independent, even if they share clusters" in after
    with pytest.raises(ps.ProxsurrError, match=r"remove_data\(\).*to_linearmodels"):
        bridge.estimate(exp, treatment="A").to_linearmodels()


def test_derived_estimates_never_hold_rows():
    res = fit("proximal", "site")
    for derived in (res.subgroup_effects("region"), res.arm_means, res.iv_diagnostic()):
        assert leaks(derived) == (False, 0)


NEEDS_ROWS = {
    "proximal": [
        "row_masks",
        "predict",
        "to_linearmodels",
        "confounding_test",
        "balance_test",
        "overlap_test",
        "overlap_data",
        "iv_diagnostic",
        "instrument_sensitivity",
        "treatment_sensitivity",
    ],
    "index": ["row_masks"],
    "crossfit": ["folds", "predictions", "influence", "linear", "predict"],
    "aipw": ["folds", "overlap_data"],
    "confounding": ["influence", "cate", "predict"],
}


@pytest.mark.parametrize("kind", NEEDS_ROWS)
def test_what_needs_rows_says_so(kind):
    res = fit(kind)
    res.remove_data()
    for name in NEEDS_ROWS[kind]:
        with pytest.raises(ps.ProxsurrError, match=r"remove_data\(\) dropped the rows.*again"):
            getattr(res, name)()


def test_subgroups_need_rows():
    res = fit("proximal")
    res.remove_data()
    with pytest.raises(ps.ProxsurrError, match=r"remove_data.*subgroup_effects"):
        res.subgroup_effects("region")
