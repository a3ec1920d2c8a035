"""Every estimator and option against the numbers of release 0.1.0.

benchmarks/freeze_pinned.py writes them. When a default changes, ask for the old behaviour in the
helpers below and leave the numbers alone. The weak-proxy sets with spare instruments are not
0.1.0's, whose test could reject every value: they are the conditional likelihood ratio sets.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import samples
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import proxsurr as ps

DATA = Path(__file__).parent / "data"
PINNED = DATA / "pinned.json"


def errors(groups=None):
    """The options for release 0.1.0's standard errors. Every fit gets them."""
    return {"cov_type": "HC0"} if groups is None else {"cov_type": "CR1", "groups": groups}


def design(**options):
    """The options for release 0.1.0's estimand. Every surrogate index gets them."""
    return {"treatment": "A", "effect": "A + X", "estimand": "regression"} | options


def wald(groups=None):
    """The options for release 0.1.0's Wald tests, for whatever can have proxies."""
    return errors(groups) | {"weak_robust": False}


def prepared(frame):
    """Add given folds and a known chance, and move the outcome so that a lift exists."""
    return frame.assign(Y=frame.Y + 5, fold=frame.site % 3, chance=1 / (1 + np.exp(-frame.X / 2)))


exp, obs = map(prepared, samples())
weak = [prepared(frame) for frame in samples(seed=1, proxy_strength=0.03)]
other_trial = prepared(samples(900, seed=2)[0]).assign(
    Y=lambda f: f.Y + f.A, site=lambda f: f.site + 15
)
apart = exp.assign(site=exp.site + 100)

PROXIMAL, STANDARD, TWO_PROXIES = "Y ~ S + X | W", "Y ~ S + X", "Y ~ S + X | W + W2"
ARMS = {"treatment": "arm", "control": "none", "effect": "arm + X"}
SPARE = {"instruments": "Z + Z2 + Z3"}
LOGIT = LogisticRegression(solver="newton-cholesky", tol=1e-12)
NEW_ROWS = pd.DataFrame({"X": [-1.0, 2.0], "S": [0.5, 1.0], "W": [0.0, -1.0]})


def instrumented(formula, options):
    return {"instruments": "Z" if "|" in formula else None} | options


def model(formula=PROXIMAL, frames=(exp, obs), **options):
    options = design(**instrumented(formula, options))
    return ps.ProximalSurrogateIndex.from_formula(
        formula, experimental=frames[0], observational=frames[1], **options
    )


def fit(formula=PROXIMAL, method="2sls", groups=None, **options):
    return model(formula, **options).fit(method=method, **wald(groups))


def table(estimates):
    """Each row's estimate, standard error, p-value and interval, then the covariances."""
    columns = estimates.summary_frame()[["estimate", "se", "pvalue", "ci_lower", "ci_upper"]]
    covariance = estimates.cov_params().to_numpy()
    return np.r_[np.ravel(columns), covariance[np.triu_indices_from(covariance, 1)]]


def verdict(test):
    return [test.statistic, test.pvalue, test.df]


def arm_tables(result):
    return {"effects": table(result), "means": table(result.arm_means), "lift": table(result.lift)}


def linear(**options):
    result = fit(**options)
    bridge = result.bridge
    return arm_tables(result) | {"bridge": [bridge.params, bridge.bse]}


def bridge(**options):
    found = fit(**options).bridge
    return {"coefficients": table(found), "predictions": found.predict(exp.head(3))}


def strength(**options):
    result = fit(**options)
    return {"first stage": result.first_stage, "J": verdict(result.j_stat)}


def weak_sets(**options):
    result, found = fit(**options), {}
    for arm in result.params.index:
        robust = result.weak_robust_set(arm=arm)
        found[arm] = np.r_[np.ravel(robust.intervals), robust.pvalue, robust.pvalue_at(1.0)]
        found[f"{arm} at 80%"] = result.weak_robust_set(0.2, arm).intervals
    return found


def subgroups(**options):
    return {"effects": table(fit(**options).subgroup_effects("region"))}


def checks(**options):
    result = fit(**options)
    tests = {
        "confounding": result.confounding_test(),
        "balance": result.balance_test(),
        "overlap": result.overlap_test(),
    }
    return {name: np.r_[verdict(test), np.ravel(test.table)] for name, test in tests.items()}


def restrictions(**options):
    result = fit(**ARMS, **options)
    single, joint = result.t_test([[1, -1]]), result.wald_test(np.eye(2))
    return {
        "t": [np.ravel(value) for value in (single.effect, single.sd, single.pvalue)],
        "Wald": [joint.statistic, joint.pvalue],
    }


def diagnostic(**options):
    return {name: table(part) for name, part in fit(**options).iv_diagnostic().fits.items()}


def sensitivities(**options):
    result, sizes = fit(**options), [-0.5, 0.3]
    curves = {
        "instrument": result.instrument_sensitivity(sizes=sizes),
        "responding instrument": result.instrument_sensitivity(sizes=sizes, response=0.3),
        "treatment": result.treatment_sensitivity(sizes=sizes),
    }
    return {k: np.r_[np.ravel(c.table), np.ravel(c.tipping_points)] for k, c in curves.items()}


def index(groups=None, weights=None, method="2sls", instruments="Z"):
    fitted = ps.fit_index(
        PROXIMAL,
        instruments=instruments,
        observational=obs,
        weights=weights,
        method=method,
        **wald(groups),
    )
    result = fitted.estimate(apart, **design(weights=weights), **wald(groups))
    return {"index": table(fitted)} | arm_tables(result)


def version_1():
    return ps.load_index(DATA / "index_v1.json").estimate(exp, **design(), **wald())


def version_1_estimates():
    result = version_1()
    return {
        "effects": table(result),
        "means": table(result.arm_means),
        "bridge": [result.bridge.params, result.bridge.bse],
        "first stage": result.first_stage,
        "J": verdict(result.j_stat),
        "predictions": result.predict(exp.head(3)),
    }


def version_1_weak_set():
    robust = version_1().weak_robust_set()
    return {"set": np.r_[np.ravel(robust.intervals), robust.pvalue]}


def validation(formula=PROXIMAL, groups=None, **options):
    data = exp.assign(half=exp.index % 2, Y2=exp.Y**2 / 10)
    options = design(**instrumented(formula, options))
    found = ps.validate(formula, data=data, **options, **wald(groups))
    parts = {
        k: rows[["estimate", "se", "pvalue"]] for k, rows in found.estimates.groupby("estimator")
    }
    if "|" in formula:
        parts["first stage"] = found.first_stage["f_stat"]
    return parts | ({"spread": found.spread} if found.splits > 1 else {})


def horizons(groups=None, **options):
    curve = ps.horizon_curve(
        "Y ~ X | W",
        periods=["S", "W2"],
        instruments="Z",
        experimental=exp,
        observational=obs,
        **design(**options),
        **wald(groups),
    )
    return {"curve": curve.table[["estimate", "se", "pvalue"]], "benchmark": table(curve.benchmark)}


def influence(result):
    """Each sample's first two rows and sum of squares, in the first repeat."""
    first = [frame[0] for frame in result.influence.values()]
    return np.concatenate([np.r_[np.ravel(rows[:2]), (rows**2).sum()] for rows in first])


def splitting(groups, options):
    """Use the given folds, unless the case is about random ones."""
    return ({} if "repeats" in options else {"folds": "fold"}) | options | errors(groups)


def crossfit(built=None, groups=None, **options):
    result = model(**built or {}).fit_crossfit(**splitting(groups, options) | wald(groups))
    return arm_tables(result) | {
        "estimators": result.estimators[["estimate", "se"]],
        "theorem 6": table(result.theorem6),
        "repeats": result.repeats,
        "balance": result.balance,
        "effective sample size": result.effective_sample_size,
        "influence": influence(result),
        "predictions": result.predict(NEW_ROWS),
        "clipped": result.clipped,
    }


def treatment_effect(method, built=None, groups=None, **options):
    given = {"formula": "Y ~ X + W", "treatment": "A", "data": exp} | (built or {})
    result = ps.TreatmentEffect.from_formula(**given).fit(method, **splitting(groups, options))
    return arm_tables(result) | {"overlap": result.overlap, "influence": influence(result)}


def fusion(kind, weights=None, groups=None, **options):
    frames = {"experimental": exp, "observational": other_trial, "weights": weights}
    return kind("Y ~ X", treatment="A", **frames).fit(**splitting(groups, options))


def conditional(kind, **options):
    result = fusion(kind, **options)
    return {
        "mean": table(result),
        "coefficients": table(result.coefficients),
        "cate": result.cate(NEW_ROWS)[["estimate", "se", "ci_lower"]],
        "influence": influence(result),
    }


def hidden_confounding(**options):
    kind = partial(ps.ConfoundingFunction.from_formula, modifiers="X", confounding="X")
    return {"test": verdict(fusion(kind, **options).confounding_test())}


PLAIN, WEIGHTS, CLUSTERS = {}, {"weights": "weight"}, {"groups": "site"}
COMMON = {"plain": PLAIN, "weights": WEIGHTS, "clusters": CLUSTERS}
CROSSFITTED = {
    "plain": PLAIN,
    "random folds": {"folds": 3, "repeats": 3, "seed": 1},
    "clusters": CLUSTERS,
    "clusters in random folds": {"repeats": 2, **CLUSTERS},
    "known propensity": {"propensity": 0.5},
    "propensity column": {"propensity": {1: "chance"}},
    "propensity formula": {"propensity": "X + I(X**2)"},
    "clipped": {"clip": 0.3, "propensity": "X"},
    "classifier": {"propensity": LOGIT},
}
ONE_SAMPLE = CROSSFITTED | {
    "weights": {"built": WEIGHTS},
    "arms": {"built": {"treatment": "arm", "control": "none"}},
    "binary outcome": {"built": {"data": exp.assign(Y=exp.Y > 6)}},
    "learners": {"outcome_learner": Ridge(), "propensity": LOGIT},
}
TWO_SAMPLES = COMMON | {
    "random folds": {"folds": 3, "repeats": 2},
    "known propensity": {"propensity": 0.5},
    "learners": {"outcome_learner": Ridge(), "propensity": LOGIT},
}
GROUNDING = partial(ps.ExperimentalGrounding.from_formula, bias="X")
CONFOUNDING = partial(ps.ConfoundingFunction.from_formula, modifiers="X", confounding="1")
SUBJECTS = {
    "fit": (
        linear,
        COMMON
        | {
            "standard index": {"formula": STANDARD},
            "treatment alone": {"effect": None},
            "interacted": {"effect": "A * X"},
            "interacted, weights, clusters": {"effect": "A * X", **WEIGHTS, **CLUSTERS},
            "spare instruments": SPARE,
            "gmm": {"method": "gmm", **SPARE},
            "gmm, weights, clusters": {"method": "gmm", **SPARE, **WEIGHTS, **CLUSTERS},
            "two proxies": {"formula": TWO_PROXIES, **SPARE},
            "weights in one sample": {"weights": {"observational": "weight"}},
            "experimental clusters": {"groups": {"experimental": "site"}},
            "observational clusters": {"groups": {"observational": "site"}},
            "separate clusters": {"frames": (apart, obs), **CLUSTERS},
            "arms": ARMS,
            "arms, interacted, clusters": ARMS | {"effect": "arm * X"} | CLUSTERS,
            "collinear": {"formula": "Y ~ S + X + I(2 * X) | W", "effect": "A + X + I(-X)"},
            "splines": {"formula": "Y ~ bs(S, df=4) + cr(X, df=3) | W"},
            "levels": {"formula": "Y ~ S + X + C(region) | W", "effect": "A + X + C(region)"},
            "missing values": {"frames": (exp.assign(S=exp.S.where(exp.index > 9)), obs)},
        },
    ),
    "bridge": (bridge, COMMON | {"gmm": {"method": "gmm", **SPARE}, "OLS": {"formula": STANDARD}}),
    "strength": (
        strength,
        COMMON
        | {
            "spare instruments": SPARE,
            "two proxies, weights": {"formula": TWO_PROXIES, **SPARE, **WEIGHTS},
        },
    ),
    "weak-proxy set": (
        weak_sets,
        COMMON | {"arms": ARMS, "weak": {"frames": weak}, "interacted": {"effect": "A * X"}},
    ),
    "weak-proxy set, two proxies": (
        partial(weak_sets, formula=TWO_PROXIES, instruments="Z + Z2"),
        {"plain": PLAIN, "clusters": CLUSTERS},
    ),
    "weak-proxy set, spare instruments": (
        partial(weak_sets, **SPARE),
        COMMON | {"weak": {"frames": weak}, "two proxies": {"formula": TWO_PROXIES}},
    ),
    "subgroups": (subgroups, COMMON | {"arms": ARMS}),
    "checks": (checks, {"plain": PLAIN, "weights": WEIGHTS, "arms": ARMS}),
    "restrictions": (restrictions, {"plain": PLAIN}),
    "joint tests with clusters": (
        lambda part, **options: part(**options, **CLUSTERS),
        {
            "checks": {"part": checks},
            "checks, arms": {"part": checks, **ARMS},
            "restrictions": {"part": restrictions},
            "strength": {"part": strength, "formula": TWO_PROXIES, **SPARE},
            "hidden confounding": {"part": hidden_confounding},
        },
    ),
    "iv_diagnostic": (diagnostic, COMMON | {"arms": ARMS}),
    "sensitivity": (sensitivities, COMMON),
    "fit_index": (index, COMMON | {"gmm": {"method": "gmm", **SPARE}}),
    "version 1 file": (version_1_estimates, {"estimates": PLAIN}),
    "version 1 file, spare instruments": (version_1_weak_set, {"weak-proxy set": PLAIN}),
    "validate": (
        validation,
        COMMON
        | {
            "many splits": {"splits": 3, "seed": 1, "experimental_share": 0.6},
            "given split": {"splits": "half"},
            "arms": ARMS,
            "two outcomes, standard index": {"formula": "Y + Y2 ~ S + X"},
            "aipw": {"benchmark": "aipw"},
            "tmle": {"benchmark": "tmle"},
            "aipw, weights, clusters": {"benchmark": "aipw", **WEIGHTS, **CLUSTERS},
        },
    ),
    "horizon_curve": (horizons, COMMON | {"arms": ARMS}),
    "fit_crossfit": (
        crossfit,
        CROSSFITTED
        | {
            "weights": {"built": WEIGHTS},
            "arms": {"built": ARMS},
            "interacted": {"built": {"effect": "A * X"}},
            "standard index": {"built": {"formula": STANDARD}},
            "spare instruments": {"built": SPARE},
            "log link": {"surrogate_link": "log"},
            "own q": {"surrogate_formula": "S | Z + Z2", "surrogate_instruments": "W"},
            "kernel": {"bridges": ps.KernelBridge()},
            "regressor": {"effect_learner": Ridge()},
            "learners, weights": {
                "built": WEIGHTS,
                "effect_learner": LinearRegression(),
                "propensity": LOGIT,
            },
        },
    ),
    "aipw": (partial(treatment_effect, "aipw"), ONE_SAMPLE),
    "tmle": (partial(treatment_effect, "tmle"), ONE_SAMPLE),
    "grounding": (partial(conditional, GROUNDING), TWO_SAMPLES),
    "confounding function": (
        partial(conditional, CONFOUNDING),
        TWO_SAMPLES | {"observational propensity": {"observational_propensity": "1"}},
    ),
    "hidden confounding": (hidden_confounding, {"plain": PLAIN, "weights": WEIGHTS}),
}
CASES = {
    f"{subject}: {name}": partial(compute, **options)
    for subject, (compute, cases) in SUBJECTS.items()
    for name, options in cases.items()
}


def numbers(case):
    return {name: np.asarray(part, dtype=float).ravel() for name, part in CASES[case]().items()}


@pytest.fixture(scope="module")
def pinned():
    return json.loads(PINNED.read_text())


def test_no_pinned_case_was_dropped(pinned):
    assert set(pinned) == set(CASES)


@pytest.mark.parametrize("case", CASES)
def test_the_numbers_have_not_moved(case, pinned):
    found = numbers(case)
    assert set(found) == set(pinned[case])
    # The kernel's equations are ill-conditioned: another processor moves the ninth digit.
    tolerance = 1e-7 if "kernel" in case else 1e-9
    for name, expected in pinned[case].items():
        values = np.array(expected.split(), dtype=float)
        assert_allclose(found[name], values, rtol=tolerance, atol=tolerance / 100, err_msg=name)
