"""Time and memory from frames and formula to the standard error, beside the peers.

Needs Linux, the extra [benchmark] and the Job Corps data. Each measurement has its own process.
"""

import argparse
import logging
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from resampled import COVARIATES, SURROGATES, S, X, model, resample
from simulation import print_header, print_row

import proxsurr as ps

JOB_CORPS = 4620


def frames(specification, rows):
    data, rng = ps.datasets.load_job_corps(), np.random.default_rng(0)
    pair = [
        resample(data, name, rows, seed)
        for seed, name in enumerate(("experimental", "observational"))
    ]
    for frame in pair:
        if specification == "category":
            frame["site"] = rng.integers(50, size=rows)
        if specification == "crossfit":
            frame["fold"] = np.arange(rows) % 5
        if specification == "clusters":
            frame["site"] = rng.integers(min(100_000, rows // 10), size=rows)
    return pair


def fitted(specification, exp, obs, estimand="ate", **options):
    surrogates = S.replace("earny3", "bs(earny3, df=5)") if specification == "spline" else S
    covariates = f"{X} + C(site)" if specification == "category" else X
    groups = "site" if specification == "clusters" else None
    return model(exp, obs, surrogates, covariates, estimand).fit(groups=groups, **options)


def conventional(specification, exp, obs):
    """The covariance that the peers compute."""
    cov_type = "CR1" if specification == "clusters" else "HC0"
    fit = fitted(specification, exp, obs, "regression", cov_type=cov_type, weak_robust=False)
    return fit.params.iloc[0], fit.bse.iloc[0]


def default(specification, exp, obs):
    """The corrected covariance, and the interval that survives weak proxies."""
    row = fitted(specification, exp, obs).summary_frame().iloc[0]
    return row["estimate"], row["se"]


def pyfixest(specification, exp, obs):
    """IV, predict, OLS. It absorbs the category, and its standard error ignores the bridge."""
    import pyfixest as pf
    from scipy.interpolate import BSpline

    surrogates = S
    if specification == "spline":
        inner = np.quantile(obs["earny3"], [1 / 3, 2 / 3])
        knots = np.r_[[obs["earny3"].min()] * 4, inner, [obs["earny3"].max()] * 4]
        basis, names = BSpline(knots, np.eye(6)[:, 1:], 3), [f"b{i}" for i in range(5)]
        exp, obs = (
            f.assign(**dict(zip(names, basis(f["earny3"]).T, strict=True))) for f in (exp, obs)
        )
        surrogates = S.replace("earny3", " + ".join(names))
    absorbed = " | site" * (specification == "category")
    lean = {"copy_data": False, "store_data": False, "lean": True}
    bridge = pf.feols(
        f"earny4 ~ {surrogates} + {X}{absorbed} | geddegree ~ english", obs, vcov="iid", **lean
    )
    slopes = bridge.coef().drop("Intercept", errors="ignore")
    exp = exp.assign(imputed=exp[slopes.index] @ slopes)
    vcov = {"CRV1": "site"} if specification == "clusters" else "hetero"
    fit = pf.feols(f"imputed ~ assignment + {X}{absorbed}", exp, vcov=vcov, **lean)
    return fit.coef()["assignment"], np.nan


def stacked(specification, exp, obs):
    from linearmodels.iv import IV2SLS
    from scipy.linalg import block_diag

    def columns(frame, *names):
        return np.column_stack([np.ones(len(frame)), frame[list(names)]])

    shared = SURROGATES + COVARIATES
    effect = columns(exp, *COVARIATES, "assignment")
    regressors = block_diag(columns(obs, *shared, "geddegree"), effect)
    regressors[len(obs) :, : len(shared) + 2] = -columns(exp, *shared, "geddegree")
    instruments = block_diag(columns(obs, *shared, "english"), effect)
    fit = IV2SLS(np.r_[obs["earny4"], np.zeros(len(exp))], None, regressors, instruments).fit()
    return fit.params.iloc[-1], fit.std_errors.iloc[-1]


def floor(specification, exp, obs):
    """One X'X over the frames' columns."""
    for frame in (exp, obs):
        matrix = frame.to_numpy()
        matrix.T @ matrix
    return np.nan, np.nan


def learners():
    from sklearn.linear_model import LinearRegression, LogisticRegression

    return LogisticRegression(solver="newton-cholesky"), LinearRegression()


def crossfit(specification, exp, obs):
    classifier, regressor = learners()
    fit = ps.ProximalSurrogateIndex.from_formula(
        f"earny4 ~ {S} + {X}",
        treatment="assignment",
        effect=f"assignment + {X}",
        experimental=exp,
        observational=obs,
    ).fit_crossfit(
        folds="fold",
        propensity=classifier,
        effect_learner=regressor,
        cov_type="HC0",
        progress=False,
    )
    return fit.params.iloc[0], fit.bse.iloc[0]


class EveryFifthRow:
    def __init__(self, **ignored):
        pass

    def split(self, rows, *ignored):
        fold = np.arange(len(rows)) % 5
        return ((np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5))


def peer_crossfit(specification, exp, obs):
    import surrogate_index.learners
    from surrogate_index import efficient_influence_function

    logging.disable(logging.INFO)
    surrogate_index.learners.KFold = EveryFifthRow  # It has no option for folds.

    found = efficient_influence_function(
        exp, obs, "earny4", "assignment", SURROGATES, COVARIATES, *learners(), unconfounded=False
    )
    return found["eif"].mean(), found["eif"].sem()


def kernel(specification, exp, obs):
    fit = model(exp, obs).fit_crossfit(bridges=ps.KernelBridge(), cov_type="HC0", progress=False)
    return fit.params.iloc[0], fit.bse.iloc[0]


def default_crossfit(specification, exp, obs):
    fit = model(exp, obs).fit_crossfit(cov_type="HC0", progress=False)
    return fit.params.iloc[0], fit.bse.iloc[0]


def resident(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure_here(tool, specification, rows):
    tool(specification, *frames(specification, JOB_CORPS))  # Imports and compilation.
    exp, obs = frames(specification, rows)
    size = sum(frame.memory_usage().sum() for frame in (exp, obs)) / 1e6
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident("VmRSS"), time.perf_counter()
    estimate, error = tool(specification, exp, obs)
    times, peak = [time.perf_counter() - start], resident("VmHWM") - before
    while len(times) < 30 and (sum(times) < 2 or (len(times) < 3 and sum(times) < 15)):
        times.append(timed(tool, specification, exp, obs))
    return {
        "time": np.median(times),
        "memory": peak,
        "input": size,
        "estimate": estimate,
        "se": error,
    }


def measure(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_here, *arguments).result()


def linear():
    print_header(
        "Specification",
        "Rows a sample",
        "Seconds",
        "pyfixest / ours",
        "IV2SLS / ours",
        "Ours / X'X",
        "Input, MB",
        "Extra MB: ours",
        "pyfixest",
        "IV2SLS",
    )
    sizes = JOB_CORPS, 100_000, 1_000_000, 10_000_000
    for specification, rows in product(("plain", "category", "spline", "clusters"), sizes):
        peers = [pyfixest] + [stacked] * (specification == "plain" and rows <= 1_000_000)
        ours, *others = (measure(tool, specification, rows) for tool in [conventional, *peers])
        for other in others:
            np.testing.assert_allclose(other["estimate"], ours["estimate"], rtol=1e-5)
        if others[1:]:
            np.testing.assert_allclose(others[1]["se"], ours["se"], rtol=1e-5)
        ratios = [f"{other['time'] / ours['time']:.1f}" for other in others] + [""]
        memory = [f"{run['memory']:,.0f}" for run in (ours, *others)] + [""]
        above = ours["time"] / measure(floor, specification, rows)["time"]
        print_row(
            specification,
            f"{rows:,}",
            f"{ours['time']:.3f}",
            *ratios[:2],
            f"{above:.1f}",
            f"{ours['input']:,.0f}",
            *memory[:3],
        )


def defaults():
    print_header("Specification", "Rows a sample", "Seconds", "Default / HC0", "pyfixest / default")
    for specification in ("plain", "category", "spline", "clusters"):
        tools = default, conventional, pyfixest
        for rows, runs in ((JOB_CORPS, 6), (1_000_000, 1)):  # The small runs also warm up.
            given = specification, *frames(specification, rows)
            ours, plain, peer = (min(timed(tool, *given) for _ in range(runs)) for tool in tools)
            ratios = f"{ours / plain:.1f}", f"{peer / ours:.1f}"
            print_row(specification, f"{rows:,}", f"{ours:.2f}", *ratios)


def cross_fitted():
    print_header(
        "Rows a sample",
        "Seconds",
        "surrogate-index / ours",
        "Extra MB: ours",
        "theirs",
        "Estimates differ by, in SEs",
    )
    for rows in (JOB_CORPS, 100_000, 1_000_000):
        ours, theirs = (measure(tool, "crossfit", rows) for tool in (crossfit, peer_crossfit))
        # The packages model the weights differently, so they agree only statistically.
        gap = abs(ours["estimate"] - theirs["estimate"]) / ours["se"]
        assert gap < 1
        print_row(
            f"{rows:,}",
            f"{ours['time']:.2f}",
            f"{theirs['time'] / ours['time']:.1f}",
            f"{ours['memory']:,.0f}",
            f"{theirs['memory']:,.0f}",
            f"{gap:.2f}",
        )


def alone():
    """What has no peer."""
    print_header("Task", "Seconds", "Extra MB")
    for name, tool, rows in (
        ("Default `fit_crossfit`", default_crossfit, JOB_CORPS),
        ("Default `KernelBridge`", kernel, 100_000),
    ):
        found = measure(tool, "plain", rows)
        print_row(
            f"{name}, {rows:,} rows a sample", f"{found['time']:.1f}", f"{found['memory']:,.0f}"
        )
    data = ps.datasets.load_job_corps()
    pairs = [("geddegree", "english"), ("hsdegree", "educmum"), ("everwkd", "educdad")]
    for count in (1, 2, 3):
        proxies, instruments = (" + ".join(names) for names in zip(*pairs[:count], strict=True))
        built = ps.ProximalSurrogateIndex.from_formula(
            f"earny4 ~ {S} + {X} | {proxies}",
            instruments=instruments,
            treatment="assignment",
            effect=f"assignment + {X}",
            experimental=data.iloc[::2],
            observational=data.iloc[1::2],
        )
        times = [timed(built.fit().weak_robust_set) for _ in range(9)]
        print_row(
            f"`weak_robust_set`, {count} W, {JOB_CORPS:,} rows a sample",
            f"{np.median(times):.3f}",
            "",
        )
    for module in ("proxsurr", "pyfixest"):
        times = [
            timed(subprocess.run, [sys.executable, "-c", f"import {module}"]) for _ in range(5)
        ]
        print_row(f'`python -c "import {module}"`', f"{np.median(times):.2f}", "")


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=["linear", "defaults", "cross_fitted", "alone"])
    chosen = parser.parse_args().table
    for table in (linear, defaults, cross_fitted, alone):
        if chosen in (None, table.__name__):
            table()
