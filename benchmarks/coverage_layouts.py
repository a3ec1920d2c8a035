"""Coverage with the treatment in the records, with outcomes seen, and with nonlinear bridges."""

import re
from functools import partial

import numpy as np
import pandas as pd
from designs import coins, people, records, shocks
from scipy.special import expit, ndtr, ndtri
from simulation import covers, options, percent, print_header, print_row, simulate
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

import proxsurr as ps

ROWS = 2000


def model(frames, formula, instruments=None, **design):
    samples = dict(zip(["experimental", "observational"], frames, strict=True))
    return ps.ProximalSurrogateIndex.from_formula(
        formula, instruments=instruments, treatment="A", **samples, **{"effect": "A + X"} | design
    )


def judged(fit, standard, truth, rng):
    """Cover the truth by a fit, and in a tenth of the draws by the standard linear index too."""
    found = {"covers": covers(fit, truth)}
    if rng.random() < 0.1:
        found["unbounded"] = not fit.confidence_set().is_bounded
        found["standard"] = covers(standard.fit(), truth)
    return found


def selection(rng):
    """In the records, those with a high U select the treatment. U is all of S's noise."""
    frames = []
    for chooses in (0, 1):
        x, u, noise = rng.standard_normal((3, ROWS))
        a = 1 * coins(rng, ROWS, expit(2 * chooses * u))
        s = a + 0.5 * x + u
        frames.append(pd.DataFrame({"A": a, "X": x, "S": s, "Y": 0.5 * a + s + u + x + noise}))
    return judged(model(frames, "Y ~ A + S + X").fit(), model(frames, "Y ~ S + X"), 1.5, rng)


def persistent(strength, rng):
    """U drives the treatment in the records, every wave of S, and Y."""
    frames = []
    for chooses in (0, 1):
        x, u, *noise = rng.standard_normal((6, ROWS))
        a = 1 * coins(rng, ROWS, expit(1.5 * chooses * u))
        first = 0.5 * a + strength * u + noise[0]
        second = 0.5 * a + 0.5 * first * (strength == 1) + 0.5 * u + noise[1]
        third = 0.4 * a + 0.5 * second + u + 0.5 * noise[2]
        y = 0.3 * a + 0.4 * second + 0.5 * third + u + x + noise[3]
        frames.append(
            pd.DataFrame({"A": a, "X": x, "S1": first, "S2": second, "S3": third, "Y": y})
        )
    on_second = 0.75 if strength == 1 else 0.5
    truth = 0.3 + 0.4 * on_second + 0.5 * (0.4 + 0.5 * on_second)
    fit = model(frames, "Y ~ A + S2 + X | S3", "S1").fit()
    return judged(fit, model(frames, "Y ~ S1 + S2 + S3 + X"), truth, rng)


def nonlinear_sample(family, strength, treated, rng):
    """W is U itself for the logit, whose bridge would have no closed form with noise in W."""
    x, u, *noise = rng.standard_normal((5, len(treated)))
    s = treated + 0.7 * u * (strength is not None) + 0.5 * x + noise[0]
    index = 0.5 * s + 0.3 * x + 0.6 * u * (strength is not None)
    mean = expit(2 + 3 * index) if family == "binomial" else np.exp(index - 1)
    y = (
        rng.binomial(1, mean)
        if family == "binomial"
        else rng.poisson(mean * rng.gamma(2, 0.5, len(s)))
    )
    w, z = u + 0.4 * noise[1] * (family == "poisson"), (strength or 0) * u + 0.5 * noise[2]
    return pd.DataFrame({"A": 1 * treated, "X": x, "S": s, "W": w, "Z": z, "Y": y, "mean": mean})


def nonlinear_truth(family, strength):
    arms = np.zeros(4_000_000), np.ones(4_000_000)
    means = [
        nonlinear_sample(family, strength, a, np.random.default_rng(0))["mean"].mean() for a in arms
    ]
    return means[1] - means[0]


def nonlinear(family, strength, truth, rng):
    frames = [
        nonlinear_sample(family, strength, a, rng) for a in (coins(rng, ROWS), np.zeros(ROWS))
    ]
    bridge = ("Y ~ S + X",) if strength is None else ("Y ~ S + X | W", "Z")
    return judged(
        model(frames, *bridge, family=family).fit(), model(frames, "Y ~ S + X"), truth, rng
    )


def rare_in_clusters(rng, size=3000):
    """An event of about 1% follows S. Half of the noise in each is that of 40 uneven sites."""
    shares = rng.lognormal(0, 1, 40)
    site = rng.choice(40, size, p=shares / shares.sum())
    s, latent = ((shocks(rng, site) + rng.standard_normal(size)) / np.sqrt(2) for _ in range(2))
    frame = pd.DataFrame({"site": site, "S": s, "Y": 1 * (ndtr(latent) < expit(s / 2 - 4.5))})
    arm = coins(rng, ROWS)
    frames = pd.DataFrame({"A": 1 * arm, "S": arm + rng.standard_normal(ROWS)}), frame
    nodes = ndtri((np.arange(10_000) + 0.5) / 10_000)
    truth = np.mean(expit((nodes + 1) / 2 - 4.5) - expit(nodes / 2 - 4.5))
    built = partial(model, frames, "Y ~ S", effect="A")
    fit = built(family="binomial").fit(groups={"observational": "site"})
    return {"covers": covers(fit, truth), "unbounded": not fit.confidence_set().is_bounded}


def learned(learner, rng, size=1000):
    frames = [
        people(rng, a, u=np.zeros(size)) for a in (coins(rng, size), np.zeros(size, dtype=int))
    ]
    frames[1]["Y"] += 0.25 * frames[1]["S"] ** 2
    built = model(frames, "Y ~ S + X")
    return judged(built.fit_crossfit(bridges=learner, repeats=1, progress=False), built, 1.25, rng)


def partly_seen(direct, chance, rng, size=ROWS, sites=None, useless=False):
    """The treatment adds 1 through S, and `direct` beside it."""
    site = rng.integers(sites or size, size=size) if sites else np.arange(size)
    frame = people(rng, coins(rng, site.max() + 1)[site], shock=shocks(rng, site, 0.5), site=site)
    outcome = direct * frame["A"] + (rng.normal(frame["A"], 2) if useless else frame["Y"])
    frame["Y"] = outcome.mask(~coins(rng, size, chance(frame)))
    return frame


def by_surrogate(frame):
    return expit(-1.5 + 0.6 * frame["S"])


def by_lot(frame):
    return 0.2


def seen(formula, chance, rng, absorb=None, **design):
    frame = partly_seen(0.5, chance, rng, **design)
    frame["block"] = frame.index // 4
    built = model([frame, records(rng)], formula, "Z" if "|" in formula else None, absorb=absorb)
    groups = design.get("sites") and {"experimental": "site"}
    return judged(built.fit(groups=groups).with_outcomes(), built, 1.5, rng)


def seldom_seen(rng, size=1000):
    """Few rows with a high S are seen, and Y has a square of S whose mean the treatment keeps."""
    frame = people(rng, coins(rng, size), x=0, u=0)
    frame["Y"] += (frame["S"] - 0.5) ** 2 / 2
    frame["Y"] = frame["Y"].where(coins(rng, size, expit(-1.5 * frame["S"] - 0.75)))
    built = model([frame.assign(X=rng.standard_normal(size)), records(rng, u=0)], "Y ~ S + X", None)
    return judged(built.fit().with_outcomes(), built, 1, rng)


def missing_outcomes(rng, in_one_arm=False):
    """Response rises with X, and so does the effect. `in_one_arm`, the outcome is curved too."""
    x, arm = rng.standard_normal(ROWS), coins(rng, ROWS)
    frame = people(rng, arm, 1 + x, x=x)
    frame["Y"] += in_one_arm * x**2
    log_odds = arm * x if in_one_arm else x + 0.5 * arm
    frame["Y"] = frame["Y"].mask(~coins(rng, ROWS, expit(log_odds)))
    fits = [
        ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=rows)
        for rows in (frame, frame.dropna())
    ]
    return judged(fits[0].fit(repeats=1, progress=False), fits[1], 1, rng)


def skewed_poisson(sigma, rows, rng):
    """Revenue whose noise is in proportion to its mean, exp(S)."""
    surrogate, noise = rng.standard_normal((2, rows))
    outcome = np.exp(surrogate + sigma * noise - sigma**2 / 2)
    observed, arm = pd.DataFrame({"S": surrogate, "Y": outcome}), rng.integers(2, size=6000)
    experiment = pd.DataFrame({"A": arm, "S": 0.5 * arm + rng.standard_normal(6000)})
    truth = np.exp(0.5) * np.expm1(0.5)
    return {
        key: covers(
            ps.fit_index("Y ~ S", observational=observed, family=family).estimate(
                experiment, treatment="A"
            ),
            truth,
        )
        for key, family in {"covers": "poisson", "standard": "gaussian"}.items()
    }


def designs():
    found = {
        "Selection correction": (selection, 1000),
        "Persistent confounding": (partial(persistent, 1), 1000),
        "Persistent confounding, weak": (partial(persistent, 0.05), 1000),
    }
    found["`binomial`, a rare event in 40 uneven clusters"] = rare_in_clusters, 2000
    for family in ("binomial", "poisson"):
        for name, strength in {
            "": None,
            ", proximal": 1,
            ", F near 15": {"binomial": 0.15, "poisson": 0.09}[family],
            ", weak": 0.02,
        }.items():
            found[f"`{family}`{name}"] = family, strength
    standard = "Y ~ S + X"
    boosting = HistGradientBoostingRegressor(max_iter=40, learning_rate=0.15, max_leaf_nodes=8)
    coarse = DecisionTreeRegressor(min_samples_leaf=100)
    return found | {
        "`poisson`, lognormal noise, 300 records": (partial(skewed_poisson, 1.3, 300), 1000),
        "`with_outcomes`, a wrong index, seen by S": (partial(seen, standard, by_surrogate), 1000),
        "`with_outcomes`, 60 rows seen": (partial(seen, standard, by_lot, size=300), 1000),
        "`with_outcomes`, 20 clusters": (partial(seen, standard, by_surrogate, sites=20), 1000),
        "`with_outcomes`, 500 absorbed blocks": (
            partial(seen, standard, by_surrogate, absorb={"experimental": "block"}),
            1000,
        ),
        "`with_outcomes`, a curved outcome, seldom seen at a high S": (seldom_seen, 1000),
        "`TreatmentEffect`, Y missing at random": (missing_outcomes, 500),
        "`TreatmentEffect`, a curved Y, missing by X in one arm": (
            partial(missing_outcomes, in_one_arm=True),
            500,
        ),
        "`fit_crossfit`, boosted trees": (partial(learned, boosting), 500),
        "`fit_crossfit`, a coarse tree": (partial(learned, coarse), 500),
    }


def attempt(design, rng):
    try:
        return design(rng) | {"refused": False}
    except ps.ProxsurrError:
        return {"refused": True}


def coverage(draws, jobs, only):
    print_header(
        "Design", "Draws", "Covers", "Refused", "Unbounded", "The linear standard index covers"
    )
    for name, (design, detail) in designs().items():
        if not re.search(only, name):
            continue
        if isinstance(design, str):
            design, detail = (
                partial(nonlinear, design, detail, nonlinear_truth(design, detail)),
                1000,
            )
        found = simulate(name, partial(attempt, design), draws or detail, jobs)
        rates = (
            percent(found[key].dropna()) if key in found else "-"
            for key in ("covers", "refused", "unbounded", "standard")
        )
        print_row(name, f"{len(found):,}", *rates)


def sharpening_draw(useless, rng):
    frame = partly_seen(0, by_lot, rng, useless=useless)
    result = model([frame, records(rng)], "Y ~ S + X | W", "Z").fit().with_outcomes()
    alone = ps.fit_index("Y ~ A + X", observational=frame).conf_int().loc["A"]
    return np.ptp(result.conf_int().iloc[0]) / np.ptp(alone), result.index_test().pvalue < 0.05


def sharpening(draws, jobs, only):
    print_header(
        "The index is", "Length, over that from the outcomes seen alone", "`index_test` rejects"
    )
    for name, useless in (("Right", False), ("Useless, but has the right effect", True)):
        found = simulate(name, partial(sharpening_draw, useless), draws or 500, jobs)
        print_row(name, f"{found[0].median():.2f}", percent(found[1]))


if __name__ == "__main__":
    chosen = options(__doc__, ["coverage", "sharpening"])
    for table in chosen.tables:
        globals()[table](chosen.draws, chosen.jobs, chosen.only)
