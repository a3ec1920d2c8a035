"""Many experiments on one index: the sum of launches, the back-test, power, and moments."""

import re
from functools import partial

import numpy as np
import pandas as pd
from coverage_study import STRONG, WEAK, with_strength
from designs import coins, people, records, shocks
from scipy.special import expit, ndtri
from simulation import covers, options, percent, print_header, print_row, simulate

import proxsurr as ps

HISTORY = 1000
NORMAL = ndtri((np.arange(100_000) + 0.5) / 100_000)


def index_of(rng, strength):
    """Without a `strength` there are no proxies, and nothing confounds."""
    if strength is None:
        return ps.fit_index("Y ~ S + X", observational=records(rng, HISTORY, u=0))
    history = with_strength(records(rng, HISTORY), strength, rng)
    return ps.fit_index("Y ~ S + X | W", instruments="Z", observational=history)


def experiments(rng, effects, sizes, confounded=False):
    test = np.repeat(np.arange(len(effects)), sizes)
    return people(rng, coins(rng, len(test)), effects[test], u=None if confounded else 0, test=test)


def spending(rng, frame):
    """Revenue as skewed as a lognormal with sigma 1.5, which the treatment scales."""
    early = np.exp(1.5 * rng.standard_normal(len(frame))) * (1 + frame["A"] * frame["lift"])
    return frame.assign(S=early, Y=2 * early * rng.exponential(size=len(frame)))


def revenue_index(rng):
    history = spending(rng, pd.DataFrame({"A": np.zeros(20 * HISTORY), "lift": 0}))
    return ps.fit_index("Y ~ S", observational=history)


def launches(strength, size, rng):
    effects = size * np.linspace(0.5, 1.5, 20)
    frame = experiments(rng, effects, 2000, confounded=strength is not None)
    result = index_of(rng, strength).estimate(frame, treatment="A", by="test")
    error = abs(result.params.sum() - effects.sum())
    return {
        "covers": covers(result.total(), effects.sum()),
        "independent": error <= 1.96 * np.linalg.norm(result.bse),
    }


def slope_of(index, frame, truth, by="test", groups=None):
    result = index.backtest(frame, treatment="A", by=by, groups=groups)
    return {
        "covers": covers(result, truth),
        "unbounded": np.isinf(result.conf_int().to_numpy()).any(),
        "slope": result.params["slope"],
        "naive": result.naive_slope,
        "error": result.error_interval[0] > 0,
    }


def backtest(rng, count=20, spread=0.3, slope=1, strength=None, tails=None, unequal=False):
    """The effect on Y is `slope` times that on S. With no `spread`, every slope is true."""
    effects = spread * (rng.standard_t(tails, count) if tails else rng.standard_normal(count))
    sizes = np.geomspace(50, 5000, count).astype(int) if unequal else 500
    frame = experiments(rng, effects, sizes, confounded=strength is not None)
    frame["Y"] += (slope - 1) * frame["A"] * effects[frame["test"]]
    return slope_of(index_of(rng, strength), frame, slope)


def growing_errors(effects, rng):
    """The index misses each effect by a quarter of its size."""
    effects = effects(rng) if callable(effects) else np.array(effects, dtype=float)
    frame = experiments(rng, effects, 1000, confounded=False)
    errors = 0.25 * effects * rng.standard_normal(len(effects))
    frame["Y"] += frame["A"] * errors[frame["test"]]
    return slope_of(index_of(rng, None), frame, 1)


def segmented(rng):
    """The index misses each of ten experiments by an error that its four segments share."""
    frame = experiments(rng, 0.5 * rng.standard_normal(10), 1600)
    frame["Y"] += frame["A"] * rng.normal(0, 0.2, 10)[frame["test"]]
    frame["segment"] = rng.integers(4, size=len(frame))
    return slope_of(index_of(rng, None), frame, 1, ["test", "segment"])


def few_clusters(rng):
    """Each of 20 experiments treats 3 of its 20 clusters, whose outcomes share a shock."""
    cluster = np.repeat(np.arange(400), 20)
    test = cluster // 20
    frame = people(rng, cluster % 20 < 3, rng.standard_normal(20)[test], u=0, test=test)
    frame = frame.assign(cluster=cluster, Y=frame["Y"] + shocks(rng, cluster, 0.5))
    return slope_of(index_of(rng, None), frame, 1, groups="cluster")


def revenue_backtest(spread, rng):
    test = np.repeat(np.arange(20), 2000)
    lifts = np.expm1(spread * rng.standard_normal(20))
    frame = pd.DataFrame({"test": test, "A": 1 * coins(rng, len(test)), "lift": lifts[test]})
    return slope_of(revenue_index(rng), spending(rng, frame), 1)


def two_surrogates(rng, rows, moves=(0, 0), share=0.5, noise=1.0):
    """S and T are correlated, so the history says less of their gap than of their sum."""
    x, common, *own = rng.standard_normal((5, rows))
    arm = 1 * coins(rng, rows, share)
    s, t = (common + x + 0.5 * own[k] + moves[k] * arm for k in (0, 1))
    return pd.DataFrame({"A": arm, "X": x, "S": s, "T": t, "Y": s + t + noise * own[2]})


def power(rng, moves, rows=2000, share=0.5, noise=1.0, arms=False, covariates=None):
    """Every draw has its own history, pilot and experiment."""
    index = ps.fit_index("Y ~ S + T", observational=two_surrogates(rng, HISTORY, noise=noise))
    pilot = two_surrogates(rng, 20_000, moves if arms else (0, 0))
    plan = index.power(pilot, sum(moves), rows, share, "A" if arms else None, covariates=covariates)
    effect = covariates and f"A + {covariates}"
    result = index.estimate(two_surrogates(rng, rows, moves, share), treatment="A", effect=effect)
    return {"predicted": plan.power, "rejects": result.pvalues["A"] < 0.05}


def binomial_power(rng, rows=2000, move=0.11, share=0.5, level=-1):
    def draw(size, moved):
        arm = 1 * coins(rng, size, share)
        s = rng.standard_normal(size) + moved * arm
        return pd.DataFrame({"A": arm, "S": s, "Y": 1 * coins(rng, size, expit(s + level))})

    index = ps.fit_index("Y ~ S", observational=draw(HISTORY, 0), family="binomial")
    effect = np.mean(expit(NORMAL + move + level) - expit(NORMAL + level))
    plan = index.power(draw(5000, 0), effect, rows, share)
    result = index.estimate(draw(rows, move), treatment="A")
    return {"predicted": plan.power, "rejects": result.pvalues["A"] < 0.05}


def event_power(rng, rows, share, rates):
    """A rare 0/1 surrogate, planned from a pilot without arms."""

    def draw(size, treated_share):
        arm = 1 * coins(rng, size, treated_share)
        return pd.DataFrame({"A": arm, "S": 1 * coins(rng, size, np.take(rates, arm))})

    index, pilot = (
        event_index(rng),
        pd.DataFrame({"S": [1, 0], "n": rng.multinomial(10**6, [rates[0], 1 - rates[0]])}),
    )
    plan = index.power(pilot, rates[1] - rates[0], rows, share, freq_weights="n")
    result = index.estimate(draw(rows, share), treatment="A")
    return {"predicted": plan.power, "rejects": result.pvalues["A"] < 0.05}


def event_index(rng):
    early = 1 * coins(rng, 20_000, 0.1)
    return ps.fit_index(
        "Y ~ S", observational=pd.DataFrame({"S": early, "Y": early + rng.random(20_000)})
    )


def revenue_power(rng, rows, share, lift):
    def draw(size, treated_share):
        return spending(rng, pd.DataFrame({"A": 1 * coins(rng, size, treated_share), "lift": lift}))

    index, effect = revenue_index(rng), 2 * lift * np.exp(1.5**2 / 2)
    found = {"rejects": index.estimate(draw(rows, share), treatment="A").pvalues["A"] < 0.05}
    if rng.random() < 0.25:  # These plans are slow.
        found["predicted"] = index.power(draw(200_000, 0.5), effect, rows, share, "A").power
    return found


def adjusted_power(rng, rows, share, move):
    """Revenue is last period's times lognormal noise, and the regression adjusts for that."""

    def draw(size, effect):
        past, arm = rng.lognormal(0, 0.8, size), 1 * coins(rng, size, share)
        spent = past * rng.lognormal(0, 0.8, size) + effect * arm
        return pd.DataFrame({"A": arm, "past": past, "S": spent})

    records = pd.DataFrame({"S": rng.normal(0, 3, 5000)})
    index = ps.fit_index("Y ~ S", observational=records.assign(Y=rng.normal(records["S"])))
    result = index.estimate(draw(rows, move), treatment="A", effect="A + past")
    found = {"rejects": result.pvalues["A"] < 0.05}
    if rng.random() < 0.005:
        plan = index.power(draw(400_000, 0), move, rows, share, covariates="past")
        found["predicted"] = plan.power
    return found


def small_power(rng, covariates, move):
    """Sixty people have a count, last period's count and one of eight sites."""

    def draw(size, effect):
        habit, site = rng.gamma(2, 2.5, size), rng.integers(8, size=size)
        arm, (past, now) = np.arange(size) % 2, rng.poisson(habit, (2, size))
        return pd.DataFrame({"A": arm, "past": past, "site": site, "S": now + effect * arm})

    records = pd.DataFrame({"S": rng.normal(0, 3, 5000)})
    index = ps.fit_index("Y ~ S", observational=records.assign(Y=rng.normal(records["S"])))
    result = index.estimate(draw(60, move), treatment="A", effect=f"A + {covariates}")
    found = {"rejects": result.pvalues["A"] < 0.05}
    if rng.random() < 0.005:
        found["predicted"] = index.power(draw(100_000, 0), move, 60, covariates=covariates).power
    return found


def uncertain_power(rng, history, groups, move):
    """The index's own error, from skewed or from clustered records, has few degrees of freedom."""

    def draw(size, moved):
        arm, site = 1 * coins(rng, size), rng.integers(6, size=size)
        s = rng.lognormal(0, 0.5 if groups else 1.2, size) + moved * arm
        slope = 1 + rng.normal(0, 0.4, 6)[site] if groups else rng.lognormal(-0.5, 1, size)
        return pd.DataFrame({"A": arm, "S": s, "Y": (1 + s) * slope, "site": site})

    index = ps.fit_index("Y ~ S", observational=draw(history, 0), groups=groups)
    result = index.estimate(draw(3000, move), treatment="A")
    plan = index.power(draw(50_000, 0), move, 3000)
    return {"predicted": plan.power, "rejects": result.pvalues["A"] < 0.05}


def proximal_power(rng, strength):
    """Z has this loading on the confounder."""

    def draw(size, moved):
        arm, (u, *noise) = 1 * coins(rng, size), rng.standard_normal((5, size))
        s = u + noise[0] + moved * arm
        columns = {"W": u + noise[1] / 2, "Z": strength * u + noise[2], "Y": s + u + noise[3]}
        return pd.DataFrame({"A": arm, "S": s, **columns})

    index = ps.fit_index("Y ~ S | W", instruments="Z", observational=draw(5000, 0))
    result = index.estimate(draw(2000, 0.3), treatment="A")
    plan = index.power(draw(20_000, 0), 0.3, 2000)
    return {"predicted": plan.power, "rejects": result.pvalues["A"] < 0.05}


def from_moments(index, counts, means, covariances, truth):
    estimate = partial(
        index.estimate_from_moments, counts=counts, means=means, covariances=covariances
    )
    return {
        "covers": covers(estimate(), truth),
        "conventional": covers(estimate(cov_type="HC1"), truth),
    }


def holdout(rows, lift, rng):
    arm = 1 * (np.arange(rows) >= rows // 100)
    arms = spending(rng, pd.DataFrame({"A": arm, "lift": lift})).groupby("A")[["S"]]
    truth = 2 * lift * np.exp(1.5**2 / 2)
    return from_moments(revenue_index(rng), arms.size(), arms.mean(), arms.cov(), truth)


def halved_durations(rng):
    arm = 1 * (np.arange(125) >= 25)
    arms = pd.Series(rng.lognormal(0, 0.7, 125) * (1 - arm / 2)).groupby(arm)
    truth = -np.exp(0.7**2 / 2) / 2
    return from_moments(event_index(rng), arms.size(), arms.mean(), arms.var(), truth)


def score_at_ceiling(rng):
    """One row in twenty loses some of its 100 points, and the treatment doubles that loss."""

    def scores(arm):
        return 100 - coins(rng, len(arm), 0.05) * rng.lognormal(1, 1, len(arm)) * (1 + arm)

    past, arm = scores(np.zeros(20 * HISTORY)), 1 * (np.arange(2150) >= 2000)
    history = pd.DataFrame({"S": past, "Y": past + rng.standard_normal(len(past))})
    arms, index = pd.Series(scores(arm)).groupby(arm), ps.fit_index("Y ~ S", observational=history)
    return from_moments(index, arms.size(), arms.mean(), arms.var(), -0.05 * np.exp(1.5))


def event_holdout(rows, rates, rng):
    arm = 1 * (np.arange(rows) >= rows // 100)
    arms = pd.Series(1 * coins(rng, rows, np.take(rates, arm))).groupby(arm)
    return from_moments(event_index(rng), arms.size(), arms.mean(), arms.var(), rates[1] - rates[0])


TABLES = {
    "launches": {
        "Standard index": partial(launches, None, 1.5),
        "Proximal index": partial(launches, STRONG, 1.5),
        "Weak proxy": partial(launches, WEAK, 1.5),
        "No effects": partial(launches, STRONG, 0),
    },
    "backtest": {
        "Right index, 20 experiments": backtest,
        "Right index, 8 experiments": partial(backtest, count=8),
        "Right index, 40 experiments": partial(backtest, count=40),
        "Right proximal index": partial(backtest, strength=STRONG),
        "Effects no larger than their noise": partial(backtest, spread=0.12),
        "Effects on the surrogates only": partial(backtest, slope=0),
        "No effect on anything, slope 0": partial(backtest, spread=0, slope=0),
        "No effect on anything, slope 1": partial(backtest, spread=0),
        "Heavy-tailed effects": partial(backtest, tails=2),
        "Sizes from 50 to 5,000": partial(backtest, unequal=True),
        "Errors grow with the effects, 10 experiments": partial(
            growing_errors, lambda rng: rng.standard_normal(10)
        ),
        "The same, 3 winners among 17 without an effect": partial(
            growing_errors, [0] * 17 + [1, 1.5, 2]
        ),
        "The same, 1 winner among 9": partial(growing_errors, [*np.linspace(-0.3, 0.3, 9), 3]),
        "10 experiments in four segments": segmented,
        "Right index, 3 treated clusters an experiment": few_clusters,
        "Skewed revenue": partial(revenue_backtest, 0.4),
        "Skewed revenue, no effects": partial(revenue_backtest, 0),
    },
    "power": {
        "A pilot without arms": partial(power, moves=(0.17, 0.17)),
        "A pilot with arms": partial(power, moves=(0.34, 0), arms=True),
        "A floor that matters": partial(power, moves=(0.2, 0.2), noise=25),
        "The same, with more power": partial(power, moves=(0.27, 0.27), noise=25),
        "A floor that matters, with arms": partial(power, moves=(0.6, -0.2), noise=3, arms=True),
        "Covariates": partial(power, moves=(0.12, 0.12), covariates="X"),
        "10% treated": partial(power, moves=(0.28, 0.28), share=0.1),
        "Binomial": binomial_power,
        "Binomial, a low rate, 10% treated": partial(
            binomial_power, move=0.24, share=0.1, level=-2.5
        ),
        "A 1% event that rises to 2.5%, 2% holdout": partial(
            event_power, rows=20_000, share=0.98, rates=(0.01, 0.025)
        ),
        "Skewed revenue, even split": partial(revenue_power, rows=10_000, share=0.5, lift=0.18),
        "Skewed revenue, 5% holdout": partial(revenue_power, rows=20_000, share=0.95, lift=0.55),
        "Last period's revenue as a covariate": partial(
            adjusted_power, rows=2000, share=0.5, move=0.3
        ),
        "The same, 15% treated": partial(adjusted_power, rows=2000, share=0.15, move=0.4),
        "60 rows, last period's count as a covariate": partial(
            small_power, covariates="past", move=2.2
        ),
        "The same, with eight sites": partial(small_power, covariates="past + C(site)", move=2.4),
        "3,000 skewed records": partial(uncertain_power, history=3000, groups=None, move=0.35),
        "Records in 6 clusters": partial(uncertain_power, history=600, groups="site", move=0.07),
        "A strong proxy": partial(proximal_power, strength=1),
        "A proxy with F near 20": partial(proximal_power, strength=0.1),
    },
    "moments": {
        "1% of 10,000 rows, no effect": partial(holdout, 10_000, 0),
        "1% of 10,000 rows, 20% lift": partial(holdout, 10_000, 0.2),
        "1% of 20,000 rows, revenue halved": partial(holdout, 20_000, -0.5),
        "1% of 100,000 rows, 5% lift": partial(holdout, 100_000, 0.05),
        "1% of 20,000 rows, a 1% event halved": partial(event_holdout, 20_000, (0.01, 0.005)),
        "25 of 125 rows, a duration halved": halved_durations,
        "150 of 2,150 rows, a score at its ceiling": score_at_ceiling,
    },
}


def median(values):
    return f"{np.median(values):.2f}"


COLUMNS = {
    "launches": {"Covers": ("covers", percent), "As if independent": ("independent", percent)},
    "backtest": {
        "Covers": ("covers", percent),
        "Unbounded": ("unbounded", percent),
        "Median slope": ("slope", median),
        "Median naive slope": ("naive", median),
        "Shows an error": ("error", percent),
    },
    "power": {"Predicted": ("predicted", percent), "Simulated": ("rejects", percent)},
    "moments": {"Covers": ("covers", percent), "HC1 covers": ("conventional", percent)},
}

if __name__ == "__main__":
    chosen = options(__doc__, list(TABLES))
    for table in chosen.tables:
        print_header("Design", *COLUMNS[table])
        for name, design in TABLES[table].items():
            if re.search(chosen.only, name):
                found = simulate(f"{table}: {name}", design, chosen.draws or 1000, chosen.jobs)
                print_row(
                    name, *(shown(found[key].dropna()) for key, shown in COLUMNS[table].values())
                )
