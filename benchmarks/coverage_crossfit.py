"""Coverage and efficiency of the cross-fitted estimators."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from simulation import covers, options, percent, print_header, print_row, simulate

import proxsurr as ps

ROWS = 5000
CURVATURE = 0.25
# The default interval holds the Wald interval, which is quicker to find, so it covers no less.
QUICK = {"repeats": 1, "progress": False, "weak_robust": False}
ESTIMATORS = ["OB-OR", "OB-IPW", "SB", "MR"]
RIGHT = {
    "h": "Y ~ S + I(S**2) + X | W",
    "effect": "A * (X + I(X**2))",
    "surrogate_link": "log",
    "propensity": "X",
}


def model(data, formula, effect, instruments="Z"):
    return ps.ProximalSurrogateIndex.from_formula(
        formula,
        instruments=instruments,
        treatment="A",
        effect=effect,
        experimental=data.experimental,
        observational=data.observational,
    )


def efficiency_bound():
    """The variance of Theorem 7's influence function at the true nuisances, for ROWS rows each."""
    data = ps.datasets.simulate_gaussian(4_000_000, 4_000_000, curvature=CURVATURE)
    exp, obs = data.experimental, data.observational

    def h(frame):
        return frame.S + CURVATURE * frame.S**2 + 1.5 * frame.W + frame.X

    def h_bar(arm):
        mean = arm + 0.14 + 0.5 * exp.X
        return mean + CURVATURE * (mean**2 + 1.49) + 0.3 + exp.X

    def q(arm):
        slope = 0.2 - 0.7 * arm
        index = slope * (obs.Z - 0.3 * obs.S) + arm * (obs.S - 0.5 * obs.X)
        return np.exp(index - slope**2 / 8 - 0.02 - arm / 2)

    e = expit(0.5 * exp.X)
    in_experiment = (exp.A - e) / (e * (1 - e)) * (h(exp) - h_bar(exp.A)) + h_bar(1) - h_bar(0)
    return (in_experiment.var() + ((q(1) - q(0)) * (obs.Y - h(obs))).var()) / ROWS


def formula_draw(changes, rng):
    data = ps.datasets.simulate_gaussian(ROWS, ROWS, curvature=CURVATURE, seed=rng)
    settings = RIGHT | changes
    built = model(data, settings.pop("h"), settings.pop("effect"))
    try:
        fit = built.fit_crossfit(surrogate_formula="S + X | Z", **QUICK, **settings)
    except ps.ProxsurrError:
        return {"failed": True}
    table = pd.concat([fit.estimators, fit.theorem6.summary_frame().set_axis(["Theorem 6"])])
    covered = (table["ci_lower"] <= data.true_effect) & (data.true_effect <= table["ci_upper"])
    error = fit.params["A"] - data.true_effect
    return {"failed": False, "error": error, "variance": fit.bse["A"] ** 2, **covered}


def formulas(draws, jobs):
    cells = {
        "Nothing": ({}, ESTIMATORS),
        "h (no square)": ({"h": "Y ~ S + X | W"}, ["SB", "MR"]),
        "q (linear link)": ({"surrogate_link": "linear"}, ["OB-OR", "OB-IPW", "MR"]),
        "Propensity (constant)": ({"propensity": "1"}, ["OB-OR", "SB", "MR"]),
        "Effect regression (A alone)": ({"effect": "A"}, ["OB-IPW", "SB", "MR"]),
    }
    bound = efficiency_bound()
    print_header(
        "What is wrong",
        *ESTIMATORS,
        "MR, Theorem 6",
        "MR bias",
        "Variance / bound",
        "SE² / bound",
        "Failed",
    )
    for name, (changes, right) in cells.items():
        found = simulate(name, partial(formula_draw, changes), draws or 500, jobs)
        done = found[~found["failed"]]
        rates = [f"**{percent(done[e])}**" if e in right else percent(done[e]) for e in ESTIMATORS]
        ratios = [
            f"{value / bound:.2f}" for value in (done["error"].var(), done["variance"].mean())
        ]
        print_row(
            name,
            *rates,
            percent(done["Theorem 6"]),
            f"{done['error'].mean():.3f}",
            *ratios,
            found["failed"].sum(),
        )


def three_surrogate_sample(size, experimental, rng):
    """A design that played no part in choosing KernelBridge's defaults."""

    def outcome(s, u, x):
        return np.logaddexp(0, 2 * s[0]) + 0.5 * s[0] * s[1] + np.sin(s[2]) + 1.5 * u + x

    x, u, *noise = rng.standard_normal((8, size))
    u = u + 0.2 * experimental
    a = experimental * (rng.random(size) < expit(0.5 * x))
    base = np.array([0.6 * u + 0.3 * x + noise[0], 0.4 * u + noise[1], noise[2] - 0.3 * u])
    moved = np.array([[0.7], [0.5], [0.4]])
    s = base + a * moved
    columns = {"A": a, "X": x, "S1": s[0], "S2": s[1], "S3": s[2], "W": u + 0.5 * noise[3]}
    columns |= {"Z": u + 0.3 * s[0] + 0.5 * noise[4], "Y": outcome(s, u, x) + noise[5]}
    return pd.DataFrame(columns), np.mean(outcome(base + moved, u, x) - outcome(base, u, x))


def three_surrogates(truth, rng):
    frames = [three_surrogate_sample(ROWS, experimental, rng)[0] for experimental in (True, False)]
    return ps.datasets.SimulatedData(*frames, truth)


def kernel_draw(design, formula, rng):
    data = design(rng)
    built = model(data, formula, "A * X")
    fits = (
        built.fit_crossfit(**QUICK),
        built.fit_crossfit(bridges=ps.KernelBridge(), **QUICK),
    )
    errors = [fit.params["A"] - data.true_effect for fit in fits]
    return [
        v
        for e, fit in zip(errors, fits, strict=True)
        for v in (e, covers(fit, data.true_effect), fit.bse["A"])
    ]


def curved(rng):
    return ps.datasets.simulate_gaussian(ROWS, ROWS, curvature=CURVATURE, seed=rng)


def kernels(draws, jobs):
    truth = three_surrogate_sample(4_000_000, True, np.random.default_rng(0))[1]
    cells = {
        "Gaussian": (curved, "Y ~ S + X | W"),
        "Three surrogates": (partial(three_surrogates, truth), "Y ~ S1 + S2 + S3 + X | W"),
    }
    print_header("Design", "Linear: bias", "covers", "Kernel: bias", "covers", "SD", "Mean SE")
    for name, cell in cells.items():
        found = simulate(f"kernel {name}", partial(kernel_draw, *cell), draws or 500, jobs)
        rates = [
            f"{found[0].mean():.3f}",
            percent(found[1]),
            f"{found[3].mean():.3f}",
            percent(found[4]),
        ]
        print_row(name, *rates, f"{found[3].std():.3f}", f"{found[5].mean():.3f}")


def seeds(draws, jobs):
    """The spread of the default MR over fold seeds, on the Job Corps reference split."""
    data, covariates = (
        ps.datasets.load_job_corps(),
        "female + age + white + black + hispanic + educ + mwearn",
    )
    print_header("Outcome", "Repeats", "Mean estimate", "SD over seeds", "Median SE", "Ratio")
    for outcome in ("earny4", "pworky4"):
        built = ps.ProximalSurrogateIndex.from_formula(
            f"{outcome} ~ earny2 + earny3 + pworky2 + pworky3 + {covariates} | geddegree",
            instruments="english",
            treatment="assignment",
            effect=f"assignment + {covariates}",
            experimental=data.iloc[::2],
            observational=data.iloc[1::2],
        )
        for repeats in (1, None):
            fits = [
                built.fit_crossfit(
                    repeats=repeats, seed=s, cov_type="HC0", n_jobs=jobs, progress=False
                )
                for s in range(draws or 20)
            ]
            found = pd.concat([pd.DataFrame({"estimate": f.params, "se": f.bse}) for f in fits])
            values = found["estimate"].mean(), found["estimate"].std(), found["se"].median()
            print_row(
                f"`{outcome}`",
                repeats or "default",
                *(f"{v:.2f}" for v in (*values, values[1] / values[2])),
            )


if __name__ == "__main__":
    chosen = options(__doc__, ["formulas", "kernels", "seeds"])
    for table in chosen.tables:
        globals()[table](chosen.draws, chosen.jobs)
