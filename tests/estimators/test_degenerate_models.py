"""Models whose answer would be fixed by a slip, whatever the data."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from models import model, samples
from numpy.testing import assert_allclose

import proxsurr as ps

exp, obs = samples()
worded = exp.assign(A=np.where(exp.A, "treated", "control"))
THREE_ARMS = {"treatment": "arm", "control": "none"}


@pytest.mark.parametrize(
    "term", ["I(A == 'treatment')", "I(A != 'placebo')", "I(A.isin(['treated', 'control']))"]
)
def test_a_term_that_matches_no_arm_is_refused(term):
    design = {"treatment": "A", "control": "control", "effect": f"{term} + X"}
    frames = {"experimental": worded, "observational": obs}
    for attempt in (
        lambda: model(worded, obs, **design).fit(),
        lambda: model(worded, obs, **design).fit_crossfit(repeats=1),
        lambda: ps.fit_index("Y ~ S + X", observational=obs).estimate(worded, **design),
        lambda: ps.validate("Y ~ S + X", data=worded, **design),
        lambda: ps.horizon_curve("Y ~ X", periods=["S"], **frames, **design),
    ):
        with pytest.raises(ps.ProxsurrError, match=r"I\(A.*a treated arm from the control"):
            attempt()


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        ("I(arm == 'low') * X", "from the control"),
        ("I(arm == 'low') + I(arm == 'hgh')", "hgh.*from the control"),
        ("I(arm != 'none') + I(arm == 'hgh')", "hgh.*two treated arms"),
    ],
)
def test_one_of_several_arms_cannot_go_missing(effect, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        model(exp, obs, effect=effect, **THREE_ARMS).fit()


def test_arms_may_be_spelled_out_or_pooled():
    spelled = model(worded, obs, control="control", effect="I(A == 'treated') + X").fit()
    assert_allclose(spelled.summary_frame(), model(exp, obs).fit().summary_frame())
    pooled = model(exp, obs, effect="I(arm != 'none') * region", **THREE_ARMS).fit()
    binary = model(exp, obs, effect="A * region").fit()
    assert_allclose(pooled.params, binary.params["A"])
    assert_allclose(
        pooled.subgroup_effects("region").params[::2], binary.subgroup_effects("region").params
    )


@pytest.mark.parametrize(
    ("copy", "proxies", "instruments"),
    [
        (lambda f: 2 * f.W, "W", "copy"),
        (lambda f: (f.W + 50).astype("float32"), "W", "copy"),
        (lambda f: f.W - 3 * f.S + f.X, "W", "copy"),
        (lambda f: f.W - f.Z, "W", "Z + copy"),
        (lambda f: f.W + f.W2, "W + W2", "Z + copy"),
    ],
)
def test_a_proxy_cannot_be_its_own_instrument(copy, proxies, instruments):
    trial, records = exp.assign(copy=copy), obs.assign(copy=copy)
    formula = f"Y ~ S + X | {proxies}"
    built = model(trial, records, formula, instruments=instruments)
    for attempt in (
        built.fit,
        built.fit_crossfit,
        lambda: ps.fit_index(formula, instruments=instruments, observational=records),
        lambda: ps.validate(formula, instruments=instruments, treatment="A", data=trial),
    ):
        with pytest.raises(ps.ProxsurrError, match=r"proxy 'W2?'.*'copy'.*its own instrument"):
            attempt()


def test_a_very_strong_instrument_is_not_a_copy():
    close = obs.assign(Z=obs.W + 0.001 * obs.Z3)
    found = ps.fit_index("Y ~ S + X | W", instruments="Z", observational=close)
    assert_allclose(found.params, smf.ols("Y ~ S + X + W", obs).fit().params, atol=0.01)


@pytest.mark.parametrize("method", ["aipw", "tmle"])
@pytest.mark.parametrize("outcome", ["A * (Y > 2)", "A * (Y == Y.max()) * 1e9", "A * Y**2 / 1e9"])
def test_no_lift_without_an_event_under_control(method, outcome):
    data = exp.assign(Y=exp.eval(outcome, engine="python"))
    fit = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=data).fit(method, repeats=1)
    with pytest.raises(ps.ProxsurrError, match="'Y' under control is 0,"):
        _ = fit.lift


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_lift_tells_a_small_control_mean_from_rounding(unit):
    def fit(control_mean):
        shift = control_mean - model(exp, obs).fit().arm_means.params.iloc[0]
        return model(exp, obs.assign(Y=(obs.Y + shift) * unit)).fit()

    with pytest.raises(ps.ProxsurrError, match="under control is 0,"):
        _ = fit(1e-13).lift
    assert_allclose(fit(1e-4).lift.params, model(exp, obs).fit().params / 1e-4)


def test_a_surrogate_bridge_whose_proxy_is_its_own_instrument_is_refused():
    trial, records = (frame.assign(C=2 * frame.W) for frame in samples())
    with pytest.raises(ps.ProxsurrError, match="its own instrument"):
        model(trial, records).fit_crossfit(surrogate_formula="S + X | C", repeats=1)
