"""The cross-fitted estimators, against exact populations and direct computations."""

import numpy as np
import pandas as pd
import pytest
from models import model, samples, wald
from numpy.testing import assert_allclose
from oracles import columns, m_estimator_covariance
from scipy import optimize
from scipy.linalg import block_diag
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import proxsurr as ps

exp, obs = samples()


def twice(frame):
    """Two folds that are copies of each other, so that cross-fitting equals no splitting."""
    return pd.concat([frame.assign(fold=0), frame.assign(fold=1)], ignore_index=True)


def population_fit(h=True, hbar=True, e=True, q=True, **options):
    population = ps.datasets.discrete_population()
    w, z = (f"{v} + {v}:S + {v}:X + {v}:S:X" for v in "WZ")
    fit = model(
        twice(population.experimental),
        twice(population.observational),
        f"Y ~ S * X | {w}" if h else "Y ~ S",
        instruments=z if h else None,
        effect="A * X" if hbar else "A",
        weights="weight",
    ).fit_crossfit(
        folds="fold",
        propensity="X" if e else "1",
        surrogate_formula=f"S * X | {z}" if q else "S",
        surrogate_instruments=w if q else None,
        **options,
    )
    return (fit.estimators["estimate"] - population.true_effect).abs()


def test_all_four_formulas_are_exact_on_the_discrete_population():
    assert (population_fit() < 1e-10).all()


@pytest.mark.parametrize(
    ("wrong", "biased"),
    [
        (("e", "q"), ["OB-IPW", "SB"]),
        (("hbar", "q"), ["OB-OR", "SB"]),
        (("h", "hbar"), ["OB-OR", "OB-IPW"]),
        (("h", "e"), ["OB-OR", "OB-IPW"]),
    ],
)
def test_each_case_of_theorem_3(wrong, biased):
    errors = population_fit(**dict.fromkeys(wrong, False))
    assert errors["MR"] < 1e-10
    assert (errors[biased] > 0.01).all()


def test_both_bridges_wrong_is_biased():
    assert population_fit(h=False, q=False)["MR"] > 0.01


def test_without_proxies_q_is_the_density_ratio_of_appendix_b():
    population = ps.datasets.discrete_population()
    trial, records = twice(population.experimental), twice(population.observational)
    built = model(trial, records, "Y ~ S * X", effect="A * X", weights="weight")

    def mass(frame, *keys):
        return frame.groupby(list(keys))["weight"].sum()

    ratio = (
        mass(trial, "A", "S", "X")
        / mass(trial, "A", "X")
        * mass(trial, "X")
        / mass(records, "S", "X")
    )
    ratio = ratio.reorder_levels(["A", "S", "X"])
    for link in ("linear", "log"):
        found = built.fit_crossfit(folds="fold", surrogate_link=link).predictions["observational"][
            0
        ]
        for arm in (0, 1):
            assert_allclose(
                found[f"q[{arm}]"],
                [ratio[arm, s, x] for s, x in zip(records.S, records.X, strict=True)],
            )


@pytest.mark.parametrize("link", ["linear", "log"])
def test_errors_equal_the_sandwich_of_the_stacked_equations(link):
    """With a wrong h and two instruments for q, no nuisance's term drops out."""
    trial, records = samples(800, curvature=0.25)
    fit = model(twice(trial), twice(records), "Y ~ S + X | W").fit_crossfit(
        folds="fold",
        surrogate_link=link,
        surrogate_formula="S | Z + Z2",
        surrogate_instruments="W",
        **wald(),
    )
    y, a = records["Y"].to_numpy(), trial["A"].to_numpy()
    h, z, phi, g = (
        columns(records, *names.split()) for names in ("S X W", "S X Z", "S Z Z2", "S W")
    )
    h_trial, g_trial, x = (
        columns(trial, "S", "X", "W"),
        columns(trial, "S", "W"),
        columns(trial, "X"),
    )
    d, under = columns(trial, "A", "X"), [columns(trial.assign(A=arm), "A", "X") for arm in (0, 1)]
    level = np.mean(h_trial @ np.linalg.solve(z.T @ h, z.T @ y))
    sizes = {"beta": 4, "alpha": 2, "gamma": 3, "big": 9, "pi": 12, "lam": 6, "b": 6, "tau": 5}

    def equations(p):
        beta, alpha, gamma, big, pi, lam, b, tau = np.split(p, np.cumsum(list(sizes.values()))[:-1])
        big, pi, lam, b = big.reshape(3, 3), pi.reshape(4, 3), lam.reshape(2, 3), b.reshape(2, 3)
        e, index, residual = expit(x @ alpha), h_trial @ beta, y - h @ beta
        inverse = (1 - a) / (1 - e), a / e
        q = [np.exp(phi @ pi @ row) if link == "log" else phi @ pi @ row for row in lam]
        regression, weighting = (under[1] - under[0]) @ gamma, inverse[1] - inverse[0]
        in_trial = [x * (a - e)[:, None], d * (index - d @ gamma)[:, None]]
        in_trial += [d * column[:, None] for column in (g_trial - d @ big).T]
        in_trial += [
            under[k] @ big + inverse[k][:, None] * (g_trial - d @ big) - b[k] for k in (0, 1)
        ]
        in_trial += [
            np.column_stack(
                [
                    regression,
                    weighting * (index - level),
                    regression + weighting * (index - d @ gamma),
                ]
            )
            - tau[:3]
        ]
        in_records = [
            z * residual[:, None],
            *(phi * column[:, None] for column in (g - phi @ pi).T),
        ]
        in_records += [q[k][:, None] * g - b[k] for k in (0, 1)]
        in_records += [(q[1] - q[0])[:, None] * np.column_stack([y - y.mean(), residual]) - tau[3:]]
        return block_diag(np.hstack(in_trial), np.hstack(in_records))

    start = np.zeros(sum(sizes.values()))
    start[18:30] = np.linalg.lstsq(phi, g, rcond=None)[0].ravel()
    solution = optimize.root(lambda p: equations(p).mean(axis=0), start, method="lm", tol=1e-14).x
    pick = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 1, 0, 1]])
    variances = np.diag(pick @ m_estimator_covariance(equations, solution)[-5:, -5:] @ pick.T)
    assert_allclose(fit.estimators["estimate"], pick @ solution[-5:], rtol=1e-7)
    assert_allclose(fit.estimators["se"], np.sqrt(variances / 2), rtol=1e-5)


def test_estimates_and_theorem_6_follow_from_the_predictions():
    fit = model(exp, obs).fit_crossfit(repeats=1, **wald())
    trial, records = (frame[0] for frame in fit.predictions.values())
    e, gap = trial["propensity[1]"], trial["hbar[1]"] - trial["hbar[0]"]
    weight, q = (exp.A - e) / (e * (1 - e)), records["q[1]"] - records["q[0]"]
    in_trial = weight * (trial.h - np.where(exp.A, trial["hbar[1]"], trial["hbar[0]"])) + gap
    in_records = q * (obs.Y - records.h)
    tau = in_trial.mean() + in_records.mean()
    folds = fit.folds["observational"][0]
    level = np.array([obs.Y[folds != fold].mean() for fold in range(5)])[folds]
    expected = [gap.mean(), (q * (obs.Y - level)).mean(), tau]
    assert_allclose(fit.estimators["estimate"][["OB-OR", "SB", "MR"]], expected)
    variance = ((in_trial - tau) ** 2).sum() / len(exp) ** 2 + (in_records**2).sum() / len(obs) ** 2
    assert_allclose(fit.theorem6.bse**2, variance)
    assert_allclose(fit.bse**2, sum((frame[0, "A"] ** 2).sum() for frame in fit.influence.values()))


def test_repeats_are_combined_by_the_median():
    fit = model(exp, obs).fit_crossfit(repeats=5, **wald())
    variances = sum((frame**2).sum() for frame in fit.influence.values()).to_numpy()
    each = fit.repeats["A"]
    assert each.nunique() == 5
    assert_allclose(
        [*fit.params, *fit.bse**2],
        [each.median(), np.median(variances + (each - each.median()) ** 2)],
    )


def test_weights_clusters_and_arms_agree_with_the_joint_gmm_fit():
    """Without covariates or splitting, all four are the linear estimator."""
    frames = [twice(frame).assign(site=lambda f: f.site + 100 * f.fold) for frame in (exp, obs)]
    built = model(*frames, treatment="arm", control="none", effect="arm", weights="weight")
    options = wald("site")
    fit, linear = built.fit_crossfit(folds="fold", **options), built.fit(**options)
    for name in ("OB-OR", "OB-IPW", "SB", "MR"):
        assert_allclose(fit.estimators.loc[name], linear.summary_frame(), rtol=1e-7)
    assert_allclose(fit.cov_params(), linear.cov_params(), rtol=1e-7)
    assert_allclose(fit.arm_means.bse, linear.arm_means.bse, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # Older scikit-learn has no alpha.
def test_learners_equal_the_formulas_that_they_copy():
    built = model(exp, obs, effect="A * X", weights="weight")
    logit = make_pipeline(StandardScaler(), LogisticRegression(C=1e12, tol=1e-10))
    learned = built.fit_crossfit(repeats=1, propensity=logit, effect_learner=LinearRegression())
    assert_allclose(
        learned.predictions["experimental"],
        built.fit_crossfit(repeats=1).predictions["experimental"],
        atol=1e-6,
    )
    assert learned.estimators["se"].isna().tolist() == [True, True, True, False]
    assert_allclose(learned.bse, learned.theorem6.bse)
    assert "No valid one exists for OB-OR, OB-IPW, SB" in " ".join(str(learned.summary()).split())


def test_known_probabilities_and_clipping():
    built = model(exp.assign(p=expit(0.5 * exp.X)), obs)
    for known, expected in ((0.48, 0.48), ({1: "p"}, expit(0.5 * exp.X))):
        fit = built.fit_crossfit(repeats=1, propensity=known)
        assert_allclose(fit.predictions["experimental"][0, "propensity[1]"], expected)
    steep = exp.assign(A=1 * (np.random.default_rng(0).logistic(size=len(exp)) < 4 * exp.X))
    fit = model(steep, obs).fit_crossfit(repeats=1)
    floored = (fit.predictions["experimental"][0].filter(like="propensity") == 0.01).any(axis=1)
    assert fit.clipped == floored.sum() > 0
    assert f"{fit.clipped} rows" in str(fit.summary())


def test_any_number_of_jobs_gives_the_same_digits():
    options = {
        "repeats": 2,
        "folds": 2,
        "effect_learner": RandomForestRegressor(5),
        "bridges": ps.KernelBridge(20),
    }
    one, two, other = (
        model(exp, obs).fit_crossfit(**options, **more) for more in ({}, {"n_jobs": 2}, {"seed": 1})
    )
    pd.testing.assert_frame_equal(one.estimators, two.estimators, check_exact=True)
    assert one.params["A"] != other.params["A"]


def test_kernel_bridges_remove_the_bias_of_linear_ones():
    data = ps.datasets.simulate_gaussian(8000, 8000, curvature=0.5)
    frames = data.experimental, data.observational
    built, right = model(*frames), model(*frames, "Y ~ S + I(S**2) + X | W").fit()
    kernel = built.fit_crossfit(bridges=ps.KernelBridge(), repeats=1)
    assert abs(kernel.params["A"] - data.true_effect) < 3 * kernel.bse["A"]
    assert abs(kernel.params["A"] - right.params["A"]) < kernel.bse["A"]
    assert data.true_effect - built.fit().params["A"] > 4 * kernel.bse["A"]
    trial = data.experimental
    assert (
        np.median(np.abs(kernel.predict() - (trial.S + 0.5 * trial.S**2 + 1.5 * trial.W + trial.X)))
        < 0.15
    )


@pytest.mark.parametrize("options", [{}, {"bridges": ps.KernelBridge(20)}])
def test_units_and_a_level_with_one_row_do_no_harm(options):
    frames = [
        frame.assign(region=frame.region.where(frame.index > 0, "west")) for frame in (exp, obs)
    ]
    scaled = [f.assign(Y=1e6 * f.Y + 1e7, S=1e-6 * f.S, X=f.X + 1e4) for f in frames]
    fits = [
        model(*f, "Y ~ S + X + region | W", effect="A + X + region").fit_crossfit(
            repeats=1, **options
        )
        for f in (frames, scaled)
    ]
    assert_allclose(fits[1].params / 1e6, fits[0].params, rtol=1e-4)
    assert abs(fits[0].params["A"] - fits[0].linear.params["A"]) < fits[0].bse["A"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 1000}, "fewer folds"),
        ({"folds": "site", "repeats": 2}, "cannot be repeated"),
        ({"folds": "region", "cov_type": "cluster", "groups": "site"}, "split a cluster"),
        ({"surrogate_link": "logit"}, "Choose from"),
        ({"surrogate_formula": "S + X | W"}, "without 'W'"),
        ({"surrogate_instruments": "W + W2"}, "fewer terms"),
        ({"propensity": 50}, "not percentages"),
        ({"propensity": "A + X"}, "pre-treatment"),
        ({"propensity": np.full(600, 0.5)}, "column"),
        ({"propensity": LinearRegression()}, "predict_proba"),
        ({"bridges": LinearRegression()}, "cannot be a regressor"),
        ({"bridges": ps.KernelBridge}, "must be an object"),
        ({"effect_learner": LogisticRegression()}, "is a classifier"),
        ({"effect_learner": KNeighborsRegressor()}, "sample_weight"),
        ({"propensity": "S + X"}, "every surrogate"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ps.ProxsurrError, match=message):
        model(exp, obs, weights="weight").fit_crossfit(**options)


def test_a_solver_that_fails_names_its_fold():
    with pytest.raises(ps.ProxsurrError, match=r"In fold 0 of repeat 0: .* log link"):
        model(exp.assign(S=exp.S + 20), obs).fit_crossfit(surrogate_link="log")


def test_the_outcomes_level_changes_no_estimator():
    fits = [model(exp, obs.assign(Y=obs.Y + shift)).fit_crossfit(repeats=1) for shift in (0, 1e6)]
    assert_allclose(fits[1].estimators, fits[0].estimators, rtol=1e-6)


def test_the_linear_model_is_withheld_where_only_the_propensity_adjusts():
    fit = model(*samples(proxy_strength=0.05), effect="A").fit_crossfit(repeats=1, propensity="X")
    assert fit.conf_int().loc["A"].tolist() == [-np.inf, np.inf]
    for withheld in (fit.weak_robust_set, lambda: fit.linear):
        with pytest.raises(ps.ProxsurrError, match=r"do not adjust for 'X'.*Add that to effect="):
            withheld()


@pytest.mark.parametrize(
    "options",
    [
        {"effect": "A + C(site)"},
        {"effect": "A + X + I(site < 1) + I(site < 2)"},
        {"formula": "Y ~ S + X + C(site) | W"},
    ],
)
def test_dummies_for_the_clusters_are_refused(options):
    frames = [frame.assign(site=frame.site % 10) for frame in (exp, obs)]
    built = model(*frames, **options)
    with pytest.raises(ps.ProxsurrError, match=r"cannot be adjusted for .*site"):
        built.fit_crossfit(cov_type="cluster", groups="site", repeats=1)
    assert_allclose(built.fit_crossfit(repeats=3).params, built.fit().params, atol=0.1)


def test_a_level_with_one_row_is_not_refused():
    built = model(exp.assign(rare=exp.index == 0), obs, effect="A + X + rare")
    assert_allclose(built.fit_crossfit(repeats=3).params, built.fit().params, atol=0.1)


def test_known_probabilities_that_the_rows_contradict_are_refused():
    trial, records = samples(5000)
    trial["p"] = expit(0.5 * trial.X)
    trial["undone"] = 1 / np.where(trial.A, trial.p, 1 - trial.p)

    def fit(rows, **options):
        return model(rows, records, **options).fit_crossfit(propensity={1: "p"}, repeats=1)

    for sound in (fit(trial), fit(trial, weights="weight")):
        assert abs(sound.params["A"] - 1) < 3 * sound.bse["A"]
    with pytest.raises(ps.ProxsurrError, match="contradict"):
        fit(trial, weights={"experimental": "undone"})
    with pytest.raises(ps.ProxsurrError, match="contradict"):
        fit(trial[(trial.A == 1) | (trial.index % 3 > 0)])


def test_known_chances_spare_a_cluster_trial_the_noise_of_its_regression_s_error():
    """Twenty clusters with three covariates of their own. The effect is 1."""
    rng, cluster, found = np.random.default_rng(0), np.arange(20).repeat(20), []
    for _ in range(40):
        *covariates, shock = rng.standard_normal((4, 20))[:, cluster]
        frame = pd.DataFrame(dict(zip("TUV", covariates, strict=True)))
        frame = frame.assign(G=cluster, A=rng.permutation(20)[cluster] % 2)
        frame["Y"] = frame.A + frame.V + shock / 2 + rng.standard_normal(400)
        built = ps.TreatmentEffect.from_formula("Y ~ T + U + V", treatment="A", data=frame)
        fit = built.fit(propensity=0.5, groups="G", repeats=3)
        found.append([fit.params.A, fit.bse.A])
    estimates, errors = np.transpose(found)
    assert 0.8 < np.median(errors) / np.sqrt(np.mean((estimates - 1) ** 2)) < 1.6
