"""Coverage and error of AIPW, TMLE, experimental grounding and the confounding function."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from simulation import covers, options, percent, print_header, print_row, simulate

import proxsurr as ps

QUIET = {"repeats": 1, "progress": False}
CURVED = "X1 + I(X1**2) + X2"
POINTS = pd.DataFrame({"X1": [0.0, 2.0], "X2": [0.0, 0.0]})  # Inside and outside the experiment.


def one_sample_draw(formula, propensity, binary, rng):
    x1, x2 = rng.uniform(-1.5, 1.5, (2, 2000))
    a = rng.random(2000) < expit(0.5 * x1 + 0.8 * (x1**2 - 0.75) - 0.3 * x2)
    mean = x1 + x1**2 + x2 + a * (1 + x1)
    y = rng.random(2000) < (3 + mean) / 12 if binary else mean + rng.standard_normal(2000)
    truth = 1 / 12 if binary else 1
    data = pd.DataFrame({"Y": y, "A": a, "X1": x1, "X2": x2})
    model = ps.TreatmentEffect.from_formula(f"Y ~ {formula}", treatment="A", data=data)
    fits = [model.fit(method, propensity=propensity, **QUIET) for method in ("aipw", "tmle")]
    return [value for fit in fits for value in (fit.params["A"] - truth, covers(fit, truth))]


def one_sample(draws, jobs):
    cells = {
        "Nothing": (CURVED, CURVED, False),
        "Nothing, 0/1 outcome": (CURVED, CURVED, True),
        "Outcome model": ("X1 + X2", CURVED, False),
        "Propensity": (CURVED, "X1 + X2", False),
        "Both": ("X1 + X2", "X1 + X2", False),
    }
    print_header("What is wrong", "AIPW: bias", "covers", "TMLE: bias", "covers")
    for name, cell in cells.items():
        found = simulate(name, partial(one_sample_draw, *cell), draws, jobs)
        print_row(
            name,
            f"{found[0].mean():.3f}",
            percent(found[1]),
            f"{found[2].mean():.3f}",
            percent(found[3]),
        )


def cate(frame):
    return 1 + frame.X1 + 0.5 * frame.X1**2 - 0.5 * frame.X2


def two_samples(rng, bias):
    """600 randomised rows with |X1| < 1, and 6,000 with |X1| < 2 whose arms differ by `bias`."""
    frames = []
    for size, reach, randomised in ((600, 1, True), (6000, 2, False)):
        frame = pd.DataFrame(
            {"X1": rng.uniform(-reach, reach, size), "X2": rng.standard_normal(size)}
        )
        frame["A"] = rng.random(size) < (
            0.5 if randomised else expit(0.5 * frame.X1 - 0.3 * frame.X2)
        )
        hidden = rng.standard_normal(size) + (0 if randomised else bias * (frame.A - 0.5))
        noise = (1 + 0.5 * frame.A) * rng.standard_normal(size)
        frames.append(frame.assign(Y=frame.X1 + frame.X2 + frame.A * cate(frame) + hidden + noise))
    return frames


def combined_draw(rng):
    exp, obs = two_samples(rng, bias=1)
    both = {"treatment": "A", "experimental": exp, "observational": obs}
    grounding = partial(ps.ExperimentalGrounding.from_formula, f"Y ~ {CURVED}", **both)
    joint = partial(ps.ConfoundingFunction.from_formula, f"Y ~ {CURVED}", modifiers=CURVED, **both)
    models = {
        "Experiment alone": grounding(bias=CURVED),  # The records cancel out.
        "`ExperimentalGrounding`": grounding(bias="1"),
        "`ConfoundingFunction`": joint(confounding="1"),
    }
    truth, found = 1 + 0.5 / 3, {}
    for name, model in models.items():
        fit = model.fit(**QUIET)
        at = fit.cate(POINTS)
        covered = (at["ci_lower"] <= cate(POINTS)) & (cate(POINTS) <= at["ci_upper"])
        errors = [np.mean((fit.predict(frame) - cate(frame)) ** 2) for frame in (exp, obs)]
        values = [fit.params["A"] - truth, covers(fit, truth), *covered, *errors]
        found |= {(name, i): value for i, value in enumerate(values)}
    records = ps.TreatmentEffect.from_formula(f"Y ~ {CURVED}", treatment="A", data=obs).fit(**QUIET)
    null = dict(zip(("experimental", "observational"), two_samples(rng, bias=0), strict=True))
    return found | {
        "records": records.params["A"] - (1 + 0.5 * 4 / 3),
        "power": fit.confounding_test().pvalue < 0.05,
        "size": joint(confounding="1", **null).fit(**QUIET).confounding_test().pvalue < 0.05,
    }


def rare_draw(rng):
    """A 6% event, a small experiment with a fifth treated, no effect and no confounding."""
    frames = {}
    for name, size, share in (("experimental", 500, 0.2), ("observational", 2000, 0.5)):
        frame = pd.DataFrame(rng.standard_normal((size, 3)), columns=["X1", "X2", "X3"])
        frames[name] = frame.assign(A=rng.random(size) < share, Y=rng.random(size) < 0.06)
    fit = ps.ConfoundingFunction.from_formula(
        "Y ~ X1 + X2 + X3", treatment="A", modifiers="X1 + X2 + X3", confounding="1", **frames
    ).fit(**QUIET)
    return fit.params["A"], covers(fit, 0), fit.confounding_test().pvalue < 0.05


def hard_draw(size, jumps_in, rng):
    """The effect is 1 + X. In the sample that it `jumps_in`, the chance jumps with the outcome."""
    frames = {}
    for name, rows, bias in (("experimental", size, 0), ("observational", 3000, 1)):
        x, noise = rng.standard_normal((2, rows))
        beyond = (x > 0.7) * (name == jumps_in)
        a = rng.random(rows) < 0.3 + 0.5 * beyond
        y = x + 3 * beyond + a * (1 + x + bias) + (1 + a) * noise
        frames[name] = pd.DataFrame({"X": x, "A": a, "Y": y})
    given, terms = {"treatment": "A", **frames}, "1" if jumps_in == "observational" else "X"
    models = [
        ps.ConfoundingFunction.from_formula("Y ~ X", modifiers="X", confounding=terms, **given)
    ]
    if jumps_in != "observational":
        models.append(ps.ExperimentalGrounding.from_formula("Y ~ X", bias=terms, **given))
    tables = [model.fit(**QUIET).cate(pd.DataFrame({"X": [0, 1.5]})) for model in models]
    return np.hstack([(at["ci_lower"] <= [1, 2.5]) & (at["ci_upper"] >= [1, 2.5]) for at in tables])


def hard(draws, jobs):
    cells = {
        "An experiment of 50 rows, 30% treated": (50, None),
        "Chance and outcome jump in the experiment": (2000, "experimental"),
        "Chance and outcome jump in the records": (2000, "observational"),
    }
    print_header("Design", "Confounding function: X = 0", "1.5", "Grounding: X = 0", "1.5")
    for name, cell in cells.items():
        found = simulate(name, partial(hard_draw, *cell), draws, jobs)
        print_row(name, *(percent(found[i]) if i in found else "-" for i in range(4)))


def rare(draws, jobs):
    found = simulate("rare", rare_draw, draws, jobs)
    print_header("Outcome", "Bias", "Mean covers", "Size of `confounding_test`")
    print_row("Rare", f"{found[0].mean():.4f}", percent(found[1]), percent(found[2]))


def combined(draws, jobs):
    found = simulate("combined", combined_draw, draws, jobs)
    print_header(
        "Estimator",
        "Bias",
        "Mean covers",
        "CATE covers, inside",
        "outside",
        "RMSE, experiment",
        "RMSE, records",
    )
    print_row("Records alone", f"{found['records'].mean():.3f}", *[""] * 5)
    for name in dict.fromkeys(key[0] for key in found if isinstance(key, tuple)):
        rates = [percent(found[name, i]) for i in (1, 2, 3)]
        errors = [f"{found[name, i].mean() ** 0.5:.2f}" for i in (4, 5)]
        print_row(name, f"{found[name, 0].mean():.3f}", *rates, *errors)
    print(f"\nconfounding_test: size {percent(found['size'])}, power {percent(found['power'])}")


if __name__ == "__main__":
    chosen = options(__doc__, ["one_sample", "combined", "hard", "rare"])
    for table in chosen.tables:
        globals()[table](chosen.draws or 500, chosen.jobs)
