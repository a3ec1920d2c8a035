"""A term far from zero, such as a date written 20240105, gives what the centred one does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proxsurr as ps
from proxsurr.core.rank import without_cancelling

ROWS = 120


def people(seed, origin):
    rng = np.random.default_rng(seed)
    hidden, x, *noise = rng.normal(size=(6, ROWS))
    a, s = np.arange(ROWS) % 2, rng.lognormal(size=ROWS) + hidden
    y = 9 + s * rng.lognormal(size=ROWS) + x + hidden
    columns = {"A": a, "S": s + a + origin, "X": x, "site": rng.integers(30, size=ROWS)}
    proxies = {"W": 2 * hidden + noise[0] + origin, "Z": 2 * hidden + noise[1]}
    return pd.DataFrame({**columns, **proxies, "Y": y, "Y2": y + noise[2], "stays": 1 * (y > 10)})


@pytest.mark.parametrize(
    ("formula", "options", "origin"),
    [
        ("Y ~ S + X", {}, 1e9),
        ("Y ~ S + X", {"cov_type": "HC0"}, 1e9),
        ("Y ~ S + X | W", {"instruments": "Z", "groups": "site"}, 1e9),
        ("Y + Y2 ~ S + X | W", {"instruments": "Z"}, 1e9),
        ("stays ~ S + X", {"family": "binomial"}, 1e9),
        ("Y ~ 0 + C(site % 3) + S", {}, 1e9),
        ("Y ~ S + X", {"absorb": {"observational": "site"}}, 1e9),
        ("Y ~ S * X", {"cov_type": "HC0"}, 1e6),  # Its tails would depend on the coding.
    ],
)
def test_a_saved_index_gives_the_same_intervals_from_any_origin(formula, options, origin, tmp_path):
    def intervals(origin):
        index = ps.fit_index(formula, observational=people(0, origin), **options)
        index.save(tmp_path / "index.json")
        found = ps.load_index(tmp_path / "index.json").estimate(people(1, origin), treatment="A")
        if "absorb" in options:  # The index then has no level.
            return found.conf_int()
        last = found.outcome("Y2") if "Y2" in formula else found
        return np.vstack([found.conf_int(), last.arm_means.conf_int(), last.lift.conf_int()])

    assert_allclose(intervals(origin), intervals(0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("outcome", "family"), [("stays", "binomial"), ("I(abs(Y))", "poisson")])
def test_a_curved_index_takes_a_far_covariate_in_both_regressions(outcome, family):
    def means(origin):
        records, experiment = (people(seed, 0).eval(f"X = X + {origin}") for seed in (0, 1))
        index = ps.fit_index(f"{outcome} ~ S + X", observational=records, family=family)
        return index.estimate(experiment, treatment="A", effect="A + X").arm_means.conf_int()

    assert_allclose(means(1e9), means(0), rtol=1e-4)


def test_a_plan_is_the_same_from_any_origin():
    def plan(origin):
        index = ps.fit_index("stays ~ S + X", observational=people(0, origin), family="binomial")
        found = index.power(people(1, origin), effect_size=0.1, rows=200)
        return found.power, found.mde

    assert_allclose(plan(1e9), plan(0), rtol=1e-4)


def test_attrition_bounds_take_a_far_outcome():
    def bounds(origin):
        experiment = people(1, 0)
        experiment.loc[experiment.index % 10 == 0, "S"] = np.nan
        index = ps.fit_index("Y ~ S + X", observational=people(0, 0).eval(f"Y = Y + {origin}"))
        return index.estimate(experiment, treatment="A").attrition_bounds()

    assert_allclose(bounds(1e9), bounds(0), rtol=1e-4)


def conditional(model, origin, **terms):
    records, trial = (people(seed, 0).eval(f"X = X + {origin}") for seed in (0, 1))
    samples = {"experimental": trial, "observational": records}
    return model.from_formula("Y ~ X", treatment="A", **samples, **terms)


@pytest.mark.parametrize(
    ("model", "terms"),
    [
        (ps.ExperimentalGrounding, {"bias": "X"}),
        (ps.ConfoundingFunction, {"modifiers": "X", "confounding": "1"}),
    ],
)
@pytest.mark.parametrize("cov_type", ["robust", "HC0"])
def test_a_conditional_effect_takes_a_far_covariate(model, terms, cov_type):
    def intervals(origin):
        found = conditional(model, origin, **terms).fit(repeats=1, cov_type=cov_type)
        return np.vstack([found.conf_int(), found.cate().head()[["ci_lower", "ci_upper"]]])

    assert_allclose(intervals(1e8), intervals(0), rtol=1e-4, atol=1e-5)


def test_the_confounding_test_keeps_its_intercept_beside_a_far_covariate():
    fits = [
        conditional(ps.ConfoundingFunction, origin, modifiers="X", confounding="X").fit(repeats=1)
        for origin in (1e6, 0)
    ]
    far, near = (fit.confounding_test() for fit in fits)
    assert fits[0].coefficients.wald_test(np.eye(4)[2:]).pvalue == pytest.approx(far.pvalue)
    assert far.df == 2
    assert_allclose([far.statistic, far.pvalue], [near.statistic, near.pvalue], rtol=1e-4)


@pytest.mark.parametrize("tested", [[2, 3], [0, 1, 2, 3], [0, 3], [1]])
def test_a_joint_test_of_conditional_coefficients_is_their_quadratic_form(tested):
    model = conditional(ps.ConfoundingFunction, 5, modifiers="X", confounding="X")
    found = model.fit(repeats=1, cov_type="HC0").coefficients
    matrix, null = np.tril(np.ones((len(tested),) * 2)) @ np.eye(4)[tested], np.add(tested, 1.0)
    gaps = matrix @ found.params.to_numpy() - null
    expected = gaps @ np.linalg.solve(matrix @ found.cov_params().to_numpy() @ matrix.T, gaps)
    assert_allclose(found.wald_test((matrix, null)).statistic, expected, rtol=1e-8)


def test_only_a_direction_that_nearly_cancels_is_replaced():
    directions = np.array([[1.0, -1e8, 0.0], [0.0, 1.0, 1.0], [0.0, 1.0, 0.0]])
    others, basis = without_cancelling(directions)
    assert_allclose(others, [[1, 0, 0], [0, 1, 1], [0, 1, 0]], atol=1e-7)
    assert_allclose(basis, [[1, 0, -1e8], [0, 1, 0], [0, 0, 1]], atol=1e-7)
