"""Time what users call, beside the peers and beside a plain fit.

Needs the extra [benchmark], and R with fixest. speed_crossfit.py has the cross-fitted estimators'
peers, and speed_release.py compares with release 0.1.0.
"""

import argparse
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from generated import FORMULA, SURROGATES, S, model, sample, samples
from simulation import print_header, print_row
from timing import fastest

import proxsurr as ps

SMALL, LARGE = 5000, 500_000
FACTORS = 5, 50, 500, 20_000


def summarised(exp, obs, absorb=None, weights=None, groups=None):
    fit = model(exp, obs, absorb=absorb, weights=weights).fit(groups=groups)
    str(fit.summary())
    return fit.params["a"]


def peer_formulas(absorb):
    absorbed = f" | {absorb}" if absorb else ""
    return f"y ~ {S} + x{absorbed} | w ~ z", f"index ~ a + x{absorbed}"


def pyfixest(exp, obs, absorb=None, weights=None, groups=None):
    """IV, predict and OLS. Its standard error ignores the bridge."""
    import pyfixest as pf

    bridge, effect = peer_formulas(absorb)
    options = {"weights": weights, "copy_data": False, "store_data": False, "lean": True}
    slopes = pf.feols(bridge, obs, vcov="iid", **options).coef().drop("Intercept", errors="ignore")
    vcov = {"CRV1": groups} if groups else "hetero"
    imputed = exp.assign(index=exp[slopes.index] @ slopes)
    return pf.feols(effect, imputed, vcov=vcov, **options).coef()["a"]


def fixest(rscript, exp, obs, absorb=None, weights=None, groups=None):
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in {"exp": exp, "obs": obs}.items():
            frame.to_numpy(float).T.tofile(f"{folder}/{name}")
            Path(f"{folder}/{name}.names").write_text("\n".join(frame) + "\n")
        script = Path(__file__).with_name("speed_fixest.R")
        given = folder, *peer_formulas(absorb), groups or "hetero", weights or ""
        return map(float, subprocess.check_output([rscript, script, *given]).split())


def peers(chosen):
    cases = {
        "Plain": {},
        "Weights": {"weights": "weight"},
        "500 clusters": {"groups": "f500"},
        "20,000 clusters": {"groups": "f20000"},
        "50 levels absorbed": {"absorb": "f50"},
        "500 levels absorbed": {"absorb": "f500"},
        "20,000 levels absorbed": {"absorb": "f20000"},
        "500 and 20,000 levels absorbed": {"absorb": "f500 + f20000"},
    }
    print_header("To the summary", "Rows a sample", "Seconds", "pyfixest / ours", "fixest / ours")
    for rows in (LARGE, SMALL):
        frames = [f.assign(weight=1 + f["f5"] / 2) for f in samples(rows, FACTORS)]
        for name, options in cases.items():
            if not re.search(chosen.only, name) or (rows == SMALL and "20,000" in name):
                continue
            ours, seconds = fastest(partial(summarised, *frames, **options))
            others = (
                fastest(partial(pyfixest, *frames, **options)),
                fixest(chosen.rscript, *frames, **options),
            )
            estimates, times = zip(*others, strict=True)
            np.testing.assert_allclose(estimates, ours, rtol=1e-5)
            ratios = (f"{time / seconds:.1f}" for time in times)
            print_row(name, f"{rows:,}", f"{seconds:.3f}", *ratios)


def calls(rows):
    """Give each feature's call, from the frames to its intervals."""
    exp, obs = samples(rows, FACTORS, with_outcome=True)
    rng = np.random.default_rng(2)
    obs = obs.assign(**{f"y{k}": obs["y"] + rng.standard_normal(rows) for k in range(5)})
    obs = obs.assign(retained=obs["y"] > 0, a=obs["f5"] % 2, revenue=np.exp(obs["y"] / 2))
    exp = exp.assign(
        took=exp["a"] * (exp["f5"] > 1), lost=exp["s0"].where(exp["f50"] > 4 * exp["a"])
    )
    exp, obs = (f.assign(region=f["f50"].map("r{}".format), count=1 + f["f5"]) for f in (exp, obs))
    partly, revealed = (
        exp.assign(y=exp["y"].where(exp["f5"] > 2)),
        exp.assign(z=exp["w"] + rng.standard_normal(rows)),
    )
    index, standard = ps.fit_index(FORMULA, instruments="z", observational=obs), f"y ~ {S} + x"
    roles = {"instruments": "z", "treatment": "a", "effect": "a + x"}
    both = {"treatment": "a", "experimental": exp, "observational": obs}
    outcomes = FORMULA.replace("y", "y0 + y1 + y2 + y3 + y4", 1)

    def fit(*given, trial=exp, method="2sls", **options):
        return model(trial, obs, *given, **options).fit(method=method)

    return {
        "`fit`": lambda: fit().conf_int(),
        "Five outcomes": lambda: fit(outcomes).conf_int(),
        "Five outcomes, adjusted p-values": lambda: fit(outcomes).adjusted_pvalues(),
        "50 subgroups": lambda: fit().subgroup_effects("f50").conf_int(),
        "`horizon_curve`, 10 periods": lambda: (
            ps.horizon_curve(
                "y ~ x | w",
                periods=SURROGATES,
                experimental=exp.drop(columns="y"),
                observational=obs,
                **roles,
            ).table
        ),
        "A text category of 50 levels": lambda: fit(
            FORMULA.replace("x", "x + region"), effect="a + x + region"
        ).conf_int(),
        "A spline": lambda: fit(FORMULA.replace("s0", "bs(s0, df=5)")).conf_int(),
        "`freq_weights`": lambda: fit(freq_weights="count").conf_int(),
        "`fgls` on revenue": lambda: fit(
            FORMULA.replace("y", "revenue", 1), method="fgls"
        ).conf_int(),
        "`binomial`": lambda: fit(
            standard.replace("y", "retained", 1), None, family="binomial"
        ).conf_int(),
        "`late`": lambda: fit().late("took").conf_int(),
        "`attrition_bounds`": lambda: fit(trial=exp.assign(s0=exp["lost"])).attrition_bounds(),
        "`bias_bounds`": lambda: fit(standard, None).bias_bounds(),
        "`decomposition`": lambda: fit().decomposition(),
        "`balance_table`": lambda: fit().balance_table(),
        "`confounding_test`": lambda: fit().confounding_test(),
        "`overlap_test`": lambda: fit().overlap_test(),
        "`instrument_sensitivity`": lambda: fit().instrument_sensitivity(),
        "`iv_diagnostic`": lambda: fit(trial=revealed).iv_diagnostic().table,
        "`with_outcomes`": lambda: fit(trial=partly).with_outcomes().conf_int(),
        "`validate`, one split": lambda: ps.validate(
            FORMULA, data=revealed, progress=False, **roles
        ),
        "`fit_crossfit`, one repeat": lambda: (
            model(exp, obs).fit_crossfit(repeats=1, progress=False).conf_int()
        ),
        "`TreatmentEffect`, one repeat": lambda: ps.TreatmentEffect.from_formula(
            "y ~ x + w", treatment="a", data=exp
        ).fit(repeats=1, progress=False),
        "`ExperimentalGrounding`, one repeat": lambda: ps.ExperimentalGrounding.from_formula(
            "y ~ x + w", bias="x", **both
        ).fit(repeats=1, progress=False),
        "`ConfoundingFunction`, one repeat": lambda: ps.ConfoundingFunction.from_formula(
            "y ~ x + w", modifiers="x", confounding="1", **both
        ).fit(repeats=1, progress=False),
        "`predict`": lambda: index.predict(exp),
        "`estimate`, 50 experiments, tidy table": lambda: (
            index.estimate(exp, treatment="a", by="f50").table
        ),
        "`backtest`, 50 experiments": lambda: index.backtest(
            exp, treatment="a", by="f50"
        ).conf_int(),
        "`power`": lambda: index.power(exp, 0.1, 20_000).mde,
    }


def features(chosen):
    print_header("Call", "Seconds, 50,000 rows", "500,000 rows", "Large / small", "In plain fits")
    small, large = calls(LARGE // 10), calls(LARGE)
    for name in filter(partial(re.search, chosen.only), large):
        few, many = (fastest(own[name], 0.5)[1] for own in (small, large))
        plain = fastest(large["`fit`"], 0.5)[1]  # Timed beside each call, since the machine drifts.
        print_row(name, f"{few:.3f}", f"{many:.2f}", f"{many / few:.1f}", f"{many / plain:.1f}")


def experiments(chosen):
    frame = sample(2_000_000, 0, True, factors=[200])
    print_header("Index", "`effect`", "One experiment, seconds", "200 experiments / one")
    for name, instruments in {"Standard": None, "Proximal": "z"}.items():
        formula = FORMULA if instruments else f"y ~ {S} + x"
        index = ps.fit_index(
            formula, instruments=instruments, observational=sample(50_000, 1, False)
        )
        for effect in ("a", "a + x"):
            estimate = partial(index.estimate, frame, treatment="a", effect=effect)
            one, many = (
                fastest(lambda by=by, estimate=estimate: estimate(by=by).conf_int())[1]
                for by in (None, "f200")
            )
            print_row(name, f"`{effect}`", f"{one:.2f}", f"{many / one:.1f}")


def frames(chosen):
    import dask.dataframe as dd
    import duckdb
    import polars as pl
    import pyarrow as pa

    kinds = {
        "pandas": pd.DataFrame,
        "Polars": pl.from_pandas,
        "Polars, lazy": lambda frame: pl.from_pandas(frame).lazy(),
        "Arrow": pa.Table.from_pandas,
        "DuckDB": duckdb.from_df,
        "Dask, 4 partitions": partial(dd.from_pandas, npartitions=4),
    }
    print_header("To the summary", "Seconds, 5,000 rows", "500,000 rows")
    given = {rows: samples(rows) for rows in (SMALL, LARGE)}
    for name, convert in kinds.items():
        found = [fastest(partial(summarised, *map(convert, pair))) for pair in given.values()]
        np.testing.assert_allclose(found[0][0], summarised(*given[SMALL]), rtol=1e-9)
        print_row(name, *(f"{seconds:.3f}" for _, seconds in found))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (peers, features, experiments, frames)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, help="by default, all of them")
    parser.add_argument("--only", default="", help="keep the rows whose names match this pattern")
    parser.add_argument("--rscript", default="Rscript", help="the R that has fixest")
    arguments = parser.parse_args()
    for title in [arguments.table] if arguments.table else tables:
        tables[title](arguments)
