"""The default test with proxies, against a direct minimisation and the law of its statistic."""

import numpy as np
import pandas as pd
import pytest
from models import model, samples
from numpy.testing import assert_allclose
from oracles import columns
from scipy import integrate, optimize, stats

import proxsurr as ps
from proxsurr.core.continuous_updating import Criterion
from proxsurr.core.likelihood_ratio import Restrictions, SlopeFit

WHOLE_LINE = [-np.inf, np.inf]


def study(strength, count, seed=0, rows=400):
    """One proxy and `count` instruments, with noise that depends on the first."""
    rng, frames = np.random.default_rng(seed), []
    for _ in range(2):
        z, (u, x, *noise) = rng.standard_normal((count, rows)), rng.standard_normal((5, rows))
        a, u = np.arange(rows) % 2, u + strength * z.sum(axis=0)
        s = a + x + u / 2 + noise[0]
        y = 5 + s + x + u + noise[1] * np.sqrt(1 + z[0] ** 2)
        frame = pd.DataFrame({"A": a, "X": x, "S": s, "W": u + noise[2], "Y": y})
        frames.append(frame.assign(**{f"Z{i}": column for i, column in enumerate(z)}))
    return frames


def fitted(frames, **options):
    instruments = " + ".join(frames[1].filter(like="Z"))
    return model(*frames, instruments=instruments, estimand="regression").fit(**options)


def reduced_forms(exp, obs):
    """For Y and then W: the slopes on Z and the effect on the index, with each row's influence."""
    z, shared = columns(obs, "S", "X", *obs.filter(like="Z")), columns(exp, "S", "X")
    design = columns(exp, "A", "X")
    solver, contrast = np.linalg.pinv(z), np.linalg.pinv(design)[1]
    for outcome, own in ((obs.Y.to_numpy(), 0), (obs.W.to_numpy(), exp.W.to_numpy())):
        coefficients = solver @ outcome
        in_obs, index = solver * (outcome - z @ coefficients), shared @ coefficients[:3] - own
        in_exp = contrast * (index - design @ np.linalg.pinv(design) @ index)
        of_slopes = np.pad(in_obs[3:], ((0, 0), (0, len(exp))))
        influence = np.vstack([of_slopes, np.r_[contrast @ shared @ in_obs[:3], in_exp]])
        yield np.r_[coefficients[3:], contrast @ index], influence


def least(function):
    """The least value over all b, and the b, from a grid of angles and then a local search."""
    angles, step = np.linspace(-np.pi / 2, np.pi / 2, 201, retstep=True)
    start = min(angles[1:-1], key=lambda angle: function(np.tan(angle)))
    found = optimize.minimize_scalar(
        lambda angle: function(np.tan(angle)),
        bounds=(start - step, start + step),
        options={"xatol": 1e-10},
    )
    return found.fun, np.tan(found.x)


def conditional_tail(statistic, rank, spare):
    """P((x + y - r + sqrt((x + y + r)^2 - 4 r y)) / 2 > statistic), by integrating over y."""
    if not spare:
        return stats.chi2.sf(statistic, 1)

    def excess(x, y):
        return (x + y - rank + np.sqrt((x + y + rank) ** 2 - 4 * rank * y)) / 2 - statistic

    def given(y):
        x = optimize.brentq(excess, 0, statistic + 1, args=(y,))
        return stats.chi2.sf(x, 1) * stats.chi2.pdf(y, spare)

    always = statistic + rank  # From this y on, even x = 0 is in the tail.
    return integrate.quad(given, 0, always, epsabs=1e-7)[0] + stats.chi2.sf(always, spare)


def direct_pvalue(frames, null):
    (y, of_y), (w, of_w) = reduced_forms(*frames)
    y[-1] -= null

    def form(b, part=slice(None)):
        moments, influence = (y - b * w)[part], (of_y - b * of_w)[part]
        return moments @ np.linalg.solve(influence @ influence.T, moments)

    (q, b), (j, _) = least(form), least(lambda b: form(b, slice(-1)))
    rho, of_rho = (y - b * w)[:-1], (of_y - b * of_w)[:-1]
    regression = of_w[:-1] @ np.linalg.pinv(of_rho)
    slopes, of_slopes = w[:-1] - regression @ rho, of_w[:-1] - regression @ of_rho
    rank = slopes @ np.linalg.solve(of_slopes @ of_slopes.T, slopes)
    return conditional_tail(q - j, rank, len(rho) - 1)


@pytest.mark.parametrize(("strength", "count"), [(0.2, 1), (0.1, 3), (0.05, 6), (0.5, 4)])
def test_pvalues_follow_the_conditional_law(strength, count):
    frames = study(strength, count)
    result = fitted(frames, cov_type="HC0")
    nulls = result.params.A + result.bse.A * np.array([-2.5, 1, 4])
    expected = [direct_pvalue(frames, null) for null in nulls]
    assert_allclose(result.confidence_set().pvalue_at(nulls), expected, rtol=1e-3, atol=1e-6)
    assert_allclose(result.pvalues, direct_pvalue(frames, 0), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("cov_type", ["HC0", "robust"])
@pytest.mark.parametrize(("count", "alpha"), [(1, 0.05), (3, 0.1)])
def test_the_pvalue_at_each_end_is_alpha(cov_type, count, alpha):
    frames = study(0.4, count)
    result = fitted(frames, cov_type=cov_type)
    ends = result.conf_int(alpha).loc["A"].to_numpy()
    assert_allclose(result.confidence_set().pvalue_at(ends), alpha, rtol=1e-4)
    if cov_type == "HC0":
        assert_allclose([direct_pvalue(frames, end) for end in ends], alpha, rtol=1e-3)


@pytest.mark.parametrize("cov_type", ["HC0", "robust"])
def test_an_invalid_instrument_does_not_empty_the_set(cov_type):
    exp, obs = study(0.5, 3)
    result = fitted([exp, obs.assign(Y=obs.Y + 2 * obs.Z1)], cov_type=cov_type)
    assert result.j_stat.pvalue < 1e-6
    assert result.confidence_set(alpha=0.9).length > 0


@pytest.mark.parametrize(("count", "excess"), [(1, 0.02), (5, 0.08)])
def test_strong_proxies_cost_next_to_nothing(count, excess):
    frames = study(1, count, rows=4000)
    length = fitted(frames).confidence_set().length
    wald = 2 * stats.norm.ppf(0.975) * fitted(frames, cov_type="HC0").bse.A
    assert_allclose(length, wald, rtol=excess)


def test_the_lift_has_fiellers_interval():
    """The samples are large enough for normal quantiles, and the control mean is near zero."""
    exp, obs = study(0.5, 1, rows=4000)
    result = model(exp, obs.assign(Y=obs.Y - 4.7), "Y ~ S + X").fit()
    (control, treated), v = result.arm_means.params, result.arm_means.cov_params().to_numpy()
    z2 = stats.chi2.ppf(0.95, 1)
    quadratic = np.array([control**2, -2 * control * treated, treated**2])
    ratios = np.sort(np.roots(quadratic - z2 * np.array([v[0, 0], -2 * v[0, 1], v[1, 1]])))
    assert_allclose(result.lift.conf_int().loc["A"], ratios - 1, rtol=1e-3)
    below, above = np.abs(ratios - treated / control)
    assert above > 1.5 * below


def test_the_lift_is_unbounded_when_the_control_mean_may_be_zero():
    exp, obs = study(0.5, 1)
    means = model(exp, obs, "Y ~ S + X").fit().arm_means
    shifted = obs.assign(Y=obs.Y - means.params.iloc[0] + means.bse.iloc[0])
    assert model(exp, shifted, "Y ~ S + X").fit().lift.conf_int().loc["A"].tolist() == WHOLE_LINE


def with_noise_for_z(frame):
    """Even its chance correlation with the terms is removed, so that no draw makes it strong."""
    noise = np.random.default_rng(1).standard_normal(len(frame))
    terms = columns(frame, "S", "X", "W")
    noise -= 0.9 * terms @ np.linalg.lstsq(terms, noise, rcond=None)[0]
    return frame.assign(Z=noise, Y=frame.Y + 100, half=frame.index % 2)


EXP, OBS = map(with_noise_for_z, samples())
ROLES = {"instruments": "Z", "treatment": "A", "effect": "A + X"}
ENDS = ["ci_lower", "ci_upper"]


def by_horizon(**options):
    frames = {"experimental": EXP, "observational": OBS}
    curve = ps.horizon_curve("Y ~ X | W", periods={1: "S"}, **ROLES, **frames, **options)
    return curve.table.xs("proximal", level="estimator")[ENDS]


def validated(**options):
    found = ps.validate("Y ~ S + X | W", data=EXP, progress=False, **ROLES, **options).estimates
    return found[found.estimator.isin(["Proximal", "IV"])][ENDS]


def of_fit(read, **roles):
    return lambda **options: read(model(EXP, OBS, **roles).fit(**options))


def crossfitted(**settings):
    built = model(EXP, OBS)
    return lambda **options: built.fit_crossfit(repeats=1, **settings, **options).conf_int()


INTERVALS = {
    "effect": of_fit(lambda r: r.conf_int()),
    "contrast": of_fit(
        lambda r: r.t_test([1, -1]).conf_int(), treatment="arm", effect="arm", control="none"
    ),
    "arm means": of_fit(lambda r: r.arm_means.conf_int()),
    "lift": of_fit(lambda r: r.lift.conf_int()),
    "bridge": of_fit(lambda r: r.bridge.conf_int()),
    "subgroups": of_fit(lambda r: r.subgroup_effects("half").conf_int()),
    "IV diagnostic": of_fit(lambda r: r.iv_diagnostic().table.loc["IV", ENDS]),
    "instrument sensitivity": of_fit(lambda r: r.instrument_sensitivity(sizes=[0, 1]).table[ENDS]),
    "treatment sensitivity": of_fit(lambda r: r.treatment_sensitivity(sizes=[0, 1]).table[ENDS]),
    "horizon curve": by_horizon,
    "validate": validated,
    "kernel bridge": crossfitted(bridges=ps.KernelBridge(10, penalty=0.01), folds=2),
}


@pytest.mark.parametrize("name", INTERVALS)
def test_a_noise_instrument_bounds_nothing(name):
    assert np.unique(INTERVALS[name]()).tolist() == WHOLE_LINE
    assert np.isfinite(np.asarray(INTERVALS[name](weak_robust=False), dtype=float)).all()


def test_a_noise_instrument_bounds_no_gap_in_the_confounding_test():
    table = model(EXP, OBS).fit().confounding_test().table
    assert table[ENDS].iloc[-1].tolist() == WHOLE_LINE


@pytest.mark.parametrize("lean", [-0.5, -0.2, 0.2, 0.5])
def test_the_lower_minimum_is_found_where_a_value_has_one_on_either_side_of_the_fit(lean):
    """The slope is -9 b and the value is `lean` b, whose noise is almost all from b."""
    means, covariance = np.array([[[0, 9], [0, lean]]]), np.zeros((1, 2, 2, 2, 2))
    covariance[0, 0, 0], covariance[0, 1, 1] = np.diag([1, 1e-4]), np.eye(2)
    slopes = Criterion(means[:, :1], covariance[..., :1, :1])
    fit = SlopeFit(slopes, np.array([1.0, 0]), 0, 81, 0, np.inf)
    restrictions = Restrictions(fit, means, covariance, np.ones((1, 1)), np.array([np.inf]))
    nulls, b = np.linspace(0.05, 0.6, 40)[:, None], np.linspace(-2, 2, 40_001)
    criteria = 81 * b**2 / (1 + b**2) + (lean * b + nulls) ** 2 / (1e-4 + b**2)
    found = [restrictions.pvalues(np.zeros(1, int), null[None])[0] for null in nulls]
    assert_allclose(found, stats.chi2.sf(criteria.min(axis=1), 1), atol=1e-4)
