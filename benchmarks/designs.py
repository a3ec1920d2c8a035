"""Ordinary studies in which the conventional interval misses, each drawn from a generator."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

RECORDS = 2000
MEAN_PAYMENT = np.exp(2 + 1.5**2 / 2)


@dataclass(frozen=True)
class Study:
    """Two samples, the model for them, and the truth. The experiment has Y as well."""

    experiment: pd.DataFrame
    records: pd.DataFrame
    effect: str = "A + X"
    covariates: str = "X"
    bridge: str = "Y ~ S + X | W"
    instruments: str | None = "Z"
    truth: float = 1.0
    weights: dict = field(default_factory=dict)
    groups: dict = field(default_factory=dict)
    estimand: str = "ate"
    method: str = "2sls"
    absorb: str | dict | None = None


def people(rng, treated, effect=1.0, shock=0.0, x=None, u=None, spread=1.0, **columns):
    """Rows of the Gaussian design. The treatment adds `effect` to S, as does any `shock`."""
    drawn_x, drawn_u, *noise = rng.standard_normal((6, len(treated)))
    x, u = drawn_x if x is None else x, drawn_u if u is None else u
    s = treated * effect + 0.7 * u + 0.5 * x + shock + spread * noise[0]
    w, z = u + 0.5 * noise[1], u + 0.3 * s + 0.5 * noise[2]
    y = s + 1.5 * u + x + noise[3]
    return pd.DataFrame({"A": 1 * treated, "S": s, "X": x, "W": w, "Z": z, "Y": y, **columns})


def records(rng, size=RECORDS, **options):
    return people(rng, np.zeros(size, dtype=int), **options)


def shocks(rng, labels, sd=1.0):
    return sd * rng.standard_normal(labels.max() + 1)[labels]


def coins(rng, size, chance=0.5):
    return rng.random(size) < chance


def pairs(count, size, rng):
    cluster = np.repeat(np.arange(2 * count), size)
    pair = cluster // 2
    shock = shocks(rng, pair) + shocks(rng, cluster)
    experiment = people(rng, cluster % 2, shock=shock, pair=pair, cluster=cluster)
    groups = {"experimental": "cluster"} if size > 1 else {}
    return Study(experiment, records(rng), "A + C(pair)", "C(pair)", groups=groups)


def treated_clusters(sizes, treated, rng):
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    arm = (rng.permutation(len(sizes)) < treated)[cluster]
    experiment = people(rng, arm, shock=shocks(rng, cluster), cluster=cluster)
    return Study(experiment, records(rng), groups={"experimental": "cluster"})


def one_row_sites(rng):
    site = np.repeat(np.arange(50), [100] * 5 + [1] * 45)
    effect, shock = 1 + shocks(rng, site, 0.5), shocks(rng, site)
    experiment = people(rng, coins(rng, len(site)), effect, shock, site=site)
    groups = {"experimental": "site"}
    return Study(experiment, records(rng), "A + C(site)", "C(site)", groups=groups)


def interacted(size, treated, slope, rng):
    arm, x = np.arange(size) < treated, rng.standard_normal(size)
    return Study(people(rng, arm, 1 + slope * x, x=x, spread=1 + arm), records(rng), "A * X")


def uneven_weights(rng):
    weight = np.exp(1.5 * rng.standard_normal(300))
    experiment = people(rng, coins(rng, 300), weight=weight)
    return Study(experiment, records(rng), weights={"experimental": "weight"})


def noisy_proxy(count, rng):
    """Each instrument loads 0.02 on the confounder, and W has four times the usual error."""
    frames = []
    for arm in (coins(rng, RECORDS), np.zeros(RECORDS, dtype=int)):
        u, *noise = rng.standard_normal((count + 2, RECORDS))
        frame = people(rng, arm, u=u)
        z = {f"Z{i}": 0.02 * u + 0.3 * frame["S"] + 0.5 * noise[i] for i in range(count)}
        frames.append(frame.assign(W=u + 2 * noise[-1], **z))
    return Study(*frames, instruments=" + ".join(z))


def revenue(rng, arm, skewed):
    """5% pay, or 5.5% if treated. Y is 1 + 3 S, with noise that is skewed or normal."""
    x, size, payment = rng.standard_normal(len(arm)), len(arm), rng.lognormal(2, 1.5, len(arm))
    s = coins(rng, size, 0.05 + 0.005 * arm) * payment
    y = (1 + 3 * s) * rng.lognormal(-0.5, 1, size) if skewed else 1 + 3 * s + rng.normal(0, 5, size)
    return pd.DataFrame({"A": 1 * arm, "S": s, "X": x, "Y": y})


def holdout(rng):
    frames = revenue(rng, np.arange(20_000) >= 200, False), revenue(rng, np.zeros(RECORDS), False)
    return Study(*frames, "A", "X", "Y ~ S", None, 3 * 0.005 * MEAN_PAYMENT)


def quieter_treated(held, size, sigma, cut, rng):
    """The treatment cuts lognormal revenue, so the pooled variance is under the holdout's."""
    arm = 1 * (np.arange(size) >= held)
    s = np.exp(sigma * rng.standard_normal(size)) * (1 - cut * arm)
    experiment = pd.DataFrame({"A": arm, "S": s})
    observed = records(rng, x=0, u=0)
    return Study(experiment, observed, "A", "1", "Y ~ S", None, -cut * np.exp(sigma**2 / 2))


def few_buyers(size, chance, cut, rng):
    """Two equal arms, in which some rows make a lognormal payment that the treatment cuts."""
    arm = np.arange(2 * size) // size
    s = coins(rng, 2 * size, chance) * rng.lognormal(2, 1.5, 2 * size) * (1 - cut * arm)
    experiment, truth = pd.DataFrame({"A": arm, "S": s}), -cut * chance * MEAN_PAYMENT
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None, truth)


def adjusted_holdout(rng, size=4000):
    """Of 120 users held out, a fifth pay, in proportion to last period's revenue."""
    arm, past = 1 * (np.arange(size) >= 120), rng.lognormal(0, 1.2, size)
    s = coins(rng, size, 0.2) * past * rng.lognormal(0, 0.7, size) * (1 - 0.7 * arm)
    experiment = pd.DataFrame({"A": arm, "S": s, "Y": s, "past": past})
    truth = -0.7 * 0.2 * np.exp((1.2**2 + 0.7**2) / 2)
    return Study(experiment, records(rng, x=0, u=0), "A + past", "past", "Y ~ S", None, truth)


def sparse_holdout(rng):
    """A tenth of 2,000 users are held out, of whom 5% pay. The treatment cuts payments by 70%."""
    arm = 1 * (np.arange(2000) >= 200)
    s = coins(rng, 2000, 0.05) * rng.lognormal(2, 1.5, 2000) * (1 - 0.7 * arm)
    experiment, truth = pd.DataFrame({"A": arm, "S": s}), -0.7 * 0.05 * MEAN_PAYMENT
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None, truth)


def tripled_purchases(rng, treated=200, size=2000):
    """3% of the users make a purchase, which the treatment triples, beside normal noise."""
    arm, past = 1 * (np.arange(size) < treated), rng.lognormal(-0.5, 1, size)
    s = coins(rng, size, 0.03) * past * rng.gamma(4, 0.25, size) / 0.03 * (1 + 2 * arm)
    s += rng.normal(0, 5, size)
    experiment = pd.DataFrame({"A": arm, "S": s, "Y": s, "past": past})
    return Study(experiment, records(rng, x=0, u=0), "A", "past", "Y ~ S", None, 2)


def premium_tier(rng):
    """In two arms of 300, 2% of the treated also make a payment of 50 times the usual."""
    arm = np.arange(600) // 300
    premium = arm * coins(rng, 600, 0.02) * 50 * rng.lognormal(-0.5, 1, 600)
    experiment = pd.DataFrame({"A": arm, "S": rng.lognormal(-0.125, 0.5, 600) + premium})
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None)


def skewed_gains(treated, controls, rng, paired=False):
    """The outcome is normal, and the treatment adds a lognormal gain to it."""
    arm, size = 1 * (np.arange(treated + controls) < treated), treated + controls
    s = rng.normal(0, 0.5, size) + arm * rng.lognormal(-0.72, 1.2, size)
    columns = {"X": rng.standard_normal(size), "pair": np.arange(size) % treated}
    experiment = pd.DataFrame({"A": arm, "S": s, "Y": s, **columns})
    absorb = {"experimental": "pair"} if paired else None
    return Study(experiment, records(rng, x=0, u=0), "A + X", "X", "Y ~ S", None, absorb=absorb)


def skewed_cluster_gains(rng):
    """Half of 50 clusters are treated, and each of those gains its own lognormal amount."""
    cluster = np.repeat(np.arange(50), rng.integers(4, 13, 50))
    gains = rng.lognormal(-0.5, 1, 50)[cluster] * (cluster < 25)
    s = gains + shocks(rng, cluster, 0.25) + rng.normal(0, 0.5, len(cluster))
    experiment = pd.DataFrame({"A": 1 * (cluster < 25), "S": s, "cluster": cluster})
    groups = {"experimental": "cluster"}
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None, groups=groups)


def counts(rng):
    """Overdispersed counts, whose mean is 4 in a control of 25 rows and 2 in the 200 others."""
    arm = 1 * (np.arange(225) >= 25)
    experiment = pd.DataFrame({"A": arm, "S": rng.negative_binomial(0.5, 0.5 / (4.5 - 2 * arm))})
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None, -2.0)


def skewed_clusters(count, treated, rng):
    """The clusters' shocks are lognormal, and each row's own noise hides that."""
    cluster = np.repeat(np.arange(count), 30)
    shock = np.exp(shocks(rng, cluster))
    experiment = people(rng, cluster < treated, shock=shock, spread=4, cluster=cluster)
    return Study(experiment, records(rng), groups={"experimental": "cluster"})


def skewed_records(method, rng):
    """The treatment adds 5 to every S, so that the bridge's error is most of the variance."""
    arm = coins(rng, RECORDS)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 5 * arm + rng.exponential(size=RECORDS)})
    frames = experiment, revenue(rng, np.zeros(20_000), True)
    return Study(*frames, "A", "1", "Y ~ S", None, 15.0, method=method)


def sparse_records(size, chance, rng):
    """A tenth of the records spend early, and each buys later by `chance`, whatever they spent."""
    arm, early = coins(rng, RECORDS), coins(rng, size, 0.1) * rng.lognormal(1, 1.2, size)
    later = (2 + 3 * early) / chance * coins(rng, size, chance) * rng.lognormal(-0.5, 1, size)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 5 * arm + rng.exponential(size=RECORDS)})
    return Study(experiment, pd.DataFrame({"S": early, "Y": later}), "A", "1", "Y ~ S", None, 15.0)


def proportional_purchases(rng, size=1000):
    """3% of the records buy, in proportion to a long-tailed S whose largest rows may have none."""
    arm, early = coins(rng, RECORDS), rng.lognormal(0, 0.8, size)
    later = 3 * early / 0.03 * coins(rng, size, 0.03) * rng.lognormal(-0.5, 1, size)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 5 * arm + rng.exponential(size=RECORDS)})
    return Study(experiment, pd.DataFrame({"S": early, "Y": later}), "A", "1", "Y ~ S", None, 15.0)


def among_others(noise, fee, rng):
    """Those purchases are added to normal `noise`, and to `fee` times a long-tailed X."""
    study = proportional_purchases(rng)
    frame = study.records.assign(X=rng.lognormal(0, 1, 1000))
    frame["Y"] += fee * frame["X"] + rng.normal(0, noise, 1000)
    experiment = study.experiment.assign(X=rng.lognormal(0, 1, RECORDS))
    if not fee:
        return replace(study, records=frame)
    return replace(study, experiment=experiment, records=frame, effect="A + X", bridge="Y ~ S + X")


def repeat_purchases(rng, size=10_000):
    """Most revenue follows the sessions in X. 3% of the few who spent early, in S, buy again."""
    sessions, arm = rng.poisson(rng.lognormal(1, 0.6, size + RECORDS)), coins(rng, RECORDS)
    spent = coins(rng, size, 0.08) * rng.lognormal(2, 1.3, size)
    later = (20 + 3 * sessions[:size]) * rng.gamma(4, 0.25, size)
    later += 0.6 * spent * coins(rng, size, 0.03) / 0.03
    frame = pd.DataFrame({"X": sessions[:size], "S": spent, "Y": later})
    trial = {"A": 1 * arm, "X": sessions[size:], "S": 5 * arm + rng.exponential(size=RECORDS)}
    return Study(pd.DataFrame(trial), frame, "A + X", "X", "Y ~ S + X", None, 3.0)


def noisy_losses(rng):
    """The noise is as large as a typical account, so that only the larger losses can be seen."""
    sizes = rng.lognormal(0, 1, 1000)
    later = 3 * sizes * coins(rng, 1000, 0.95) / 0.95 + rng.normal(0, 2, 1000)
    return replace(lost_accounts(rng), records=pd.DataFrame({"S": sizes, "Y": later}))


def lost_accounts(rng, size=1000):
    """Accounts of very uneven sizes renew in full, but for the 3% that are lost."""
    arm, sizes = coins(rng, RECORDS), rng.lognormal(0, 1.5, size)
    renewed = (1 + 3 * sizes) * coins(rng, size, 0.97) / 0.97
    experiment = pd.DataFrame({"A": 1 * arm, "S": 5 * arm + rng.exponential(size=RECORDS)})
    return Study(
        experiment, pd.DataFrame({"S": sizes, "Y": renewed}), "A", "1", "Y ~ S", None, 15.0
    )


def churned_clusters(rng):
    """200 accounts have five rows each. A tenth of them are lost, and all have skewed extras."""
    arm, account = coins(rng, RECORDS), np.arange(1000) // 5
    sizes = rng.lognormal(-0.72, 1.2, 200)[account] * rng.lognormal(-0.18, 0.6, 1000)
    later = 3 * sizes * coins(rng, 200, 0.9)[account] / 0.9 + 2 * rng.lognormal(-0.5, 1, 1000)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 5 * arm + rng.exponential(size=RECORDS)})
    frame = pd.DataFrame({"S": sizes, "Y": later, "account": account})
    return Study(
        experiment, frame, "A", "1", "Y ~ S", None, 15.0, groups={"observational": "account"}
    )


def later_purchases(rng, size, chance, sigma):
    """Revenue of 2 + 3 S on average, for active days S, which only some `chance` of users bring."""
    days = 1.0 * rng.poisson(3, size)
    amounts = coins(rng, size, chance) / chance * rng.lognormal(-(sigma**2) / 2, sigma, size)
    arm = coins(rng, RECORDS)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 5 * arm + rng.poisson(3, RECORDS)})
    frame = pd.DataFrame({"S": days, "Y": (2 + 3 * days) * amounts})
    return Study(experiment, frame, "A", "1", "Y ~ S", None, 15.0)


def weighted_few_buyers(rng):
    return replace(later_purchases(rng, 450, 0.1, 1.2), method="fgls")


def all_buyers_kept(rng):
    """The records keep every buyer, and one in twenty of the others."""
    study = later_purchases(rng, 50_000, 0.02, 1)
    bought = study.records["Y"] > 0
    frame = study.records.assign(weight=np.where(bought, 1, 20))
    frame = frame[bought | coins(rng, len(frame), 0.05)]
    return replace(study, records=frame, weights={"observational": "weight"})


def imprecise(rng, size=400):
    """The effect on S and the slope on S both have a t statistic near 2."""
    arm, (s, early, noise) = coins(rng, size), rng.standard_normal((3, size))
    frames = (
        pd.DataFrame({"A": 1 * arm, "S": s + arm / 5}),
        pd.DataFrame({"S": early, "Y": early / 10 + noise}),
    )
    return Study(*frames, "A", "1", "Y ~ S", None, 0.02)


def platforms(chance, gap, rng, size=4000):
    """A fifth of the users split evenly. The rest are treated by `chance`, and gain `gap` more."""
    main = coins(rng, size, 0.8)
    arm = coins(rng, size, np.where(main, chance, 0.5))
    experiment = people(rng, arm, 1 + gap * (main - 0.8), platform=1 * main)
    return Study(experiment, records(rng), "A + platform", "platform")


def blocks(rng):
    """30 blocks of 20 rows, with 2 to 10 treated, and effects that rise with that number."""
    block, place = np.divmod(np.arange(600), 20)
    arm = place < np.rint(np.linspace(2, 10, 30))[block]
    experiment = people(rng, arm, np.linspace(0.5, 1.5, 30)[block], block=block)
    return Study(experiment, records(rng), "A + C(block)", "C(block)")


def small_strata(rng):
    """100 strata of 10 rows, with chances of 10% or 50%, so that many lack a treated row."""
    stratum = np.arange(1000) // 10
    high = stratum % 2 == 0
    arm = coins(rng, 1000, np.where(high, 0.5, 0.1))
    experiment = people(rng, arm, np.where(high, 1.5, 0.5), stratum=stratum)
    return Study(experiment, records(rng), "A + C(stratum)")


def curved(effect, rng, size=2000):
    """The chance of treatment is a logit in X, and both S and the effect on it are curved in X."""
    x = rng.standard_normal(size)
    arm = coins(rng, size, expit(x - 0.5))
    return Study(people(rng, arm, x**2, 0.5 * x**2, x), records(rng), effect)


def u_shaped(depth, effect, rng, size=2000):
    """The chance is higher by `depth` where |X| is over 1, and S and the effect are curved in X."""
    x = rng.standard_normal(size)
    arm = coins(rng, size, 0.4 + depth * (np.abs(x) > 1))
    return Study(people(rng, arm, x**2, 0.5 * x**2, x), records(rng), effect)


def threshold(low, high, effect, rng, size=2000):
    """The chance jumps from `low` to `high` at the mean of X, where S jumps too."""
    x = rng.standard_normal(size)
    arm = coins(rng, size, np.where(x > 0, high, low))
    return Study(people(rng, arm, shock=2.0 * (x > 0), x=x), records(rng), effect)


def matching(levels, chance, rng, size=2000):
    """Two categories set the `chance` and raise the effect by a half, only where they match."""
    site, wave = rng.integers(levels, size=(2, size))
    arm = coins(rng, size, np.where(site == wave, chance, 0.5))
    experiment = people(rng, arm, 1 + ((site == wave) - 1 / levels) / 2, site=site, wave=wave)
    return Study(experiment, records(rng), "A + C(site) + C(wave)", "C(site) + C(wave)")


def eligible(rng, size=3000):
    """Those below the median of both X and a lognormal V are treated more, and have a lower S."""
    x, v = rng.standard_normal(size), rng.lognormal(0, 0.8, size)
    both = (x < 0) & (v < 1)
    experiment = people(rng, coins(rng, size, np.where(both, 0.7, 0.25)), 1, -2 * both, x, V=v)
    return Study(experiment, records(rng), "A * (X + V)", "X + V")


def logarithm(effect, rng, size=500):
    """A tenth are treated. The chance, S and the effect follow the log of a lognormal V."""
    logs = rng.standard_normal(size)
    arm = coins(rng, size, expit(0.7 * logs - 2.4))
    experiment = people(rng, arm, 1 + logs / 2, logs, V=np.exp(logs))
    return Study(experiment, records(rng), effect, "V + X")


def absorbed(study, columns):
    """The same study, with the experiment's dummies absorbed."""
    return lambda rng: replace(study(rng), effect="A", absorb={"experimental": columns})


def workers_and_firms(rng):
    """500 people with two rows each, and 150 firms, in each sample. Both shift the confounder."""
    frames, worker = [], np.arange(1000) // 2
    for arm in (coins(rng, 1000), np.zeros(1000, dtype=int)):
        firm = rng.integers(150, size=1000)
        shock = shocks(rng, worker) + shocks(rng, firm)
        frame = people(rng, arm, shock=shock, worker=worker, firm=firm)
        frames.append(frame.assign(Y=frame["Y"] + shock))
    return Study(*frames, absorb="worker + firm")


def schools(groups, rng):
    """Both samples have 40 schools of very uneven size. One of three classes is treated."""
    frames, shares, values = [], 0.88 ** np.arange(40), rng.standard_normal(40)
    for treated in (True, False):
        school = rng.choice(40, 1500, p=shares / shares.sum())
        room = 3 * school + rng.integers(3, size=1500)
        arm, shock = treated & (room % 3 == 0), shocks(rng, room, 0.5) + values[school]
        frame = people(rng, arm, shock=shock, school=school, room=room + 200 * treated)
        frames.append(frame.assign(Y=frame["Y"] + 2 * values[school] + shocks(rng, room, 0.5)))
    return Study(
        *frames, groups=dict.fromkeys(["experimental", "observational"], groups), absorb="school"
    )


def rare_events(rng):
    """S is an event that befalls 0.5% of 4,900 controls, and 2.5% of 100 treated rows."""
    arm, seen = np.arange(5000) < 100, coins(rng, RECORDS, 0.05)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 1 * coins(rng, 5000, 0.005 + 0.02 * arm)})
    frame = pd.DataFrame({"S": 1 * seen, "Y": 1 * coins(rng, RECORDS, 0.01 + 0.6 * seen)})
    return Study(experiment, frame, "A", "1", "Y ~ S", None, 0.012)


def conversions(rng):
    """S is an event that befalls 10% of 50 controls, and 25% of 1,950 treated rows."""
    arm, seen = np.arange(2000) >= 50, coins(rng, RECORDS, 0.2)
    experiment = pd.DataFrame({"A": 1 * arm, "S": 1 * coins(rng, 2000, 0.1 + 0.15 * arm)})
    frame = pd.DataFrame({"S": 1 * seen, "Y": 1 * coins(rng, RECORDS, 0.1 + 0.6 * seen)})
    return Study(experiment, frame, "A", "1", "Y ~ S", None, 0.09)


def cluster_events(rng):
    """A quarter of 40 clusters have an event that befalls all their rows, and eight are treated."""
    cluster = np.repeat(np.arange(40), 20)
    s = 1.0 * coins(rng, 40, 0.25)[cluster]
    experiment = pd.DataFrame({"A": 1 * (cluster < 8), "S": s, "cluster": cluster})
    groups = {"experimental": "cluster"}
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None, 0, groups=groups)


def blurred_events(rng):
    """S is mostly an event that befalls a quarter of 40 rows, and eight are treated."""
    s = coins(rng, 40, 0.25) + rng.normal(0, 0.2, 40)
    experiment = pd.DataFrame({"A": 1 * (np.arange(40) < 8), "S": s})
    return Study(experiment, records(rng, x=0, u=0), "A", "1", "Y ~ S", None, 0)


def grouped_buyers(levels, rng):
    """A twentieth of 1,500 users buy, in proportion to S. Each has several rows, or a region."""
    early = rng.lognormal(0, 1, 1500)
    later = early * coins(rng, 1500, 0.05) * rng.lognormal(-0.125, 0.5, 1500) / 0.05
    users = pd.DataFrame({"S": early, "Y": later, "group": np.arange(1500)})
    arm = coins(rng, RECORDS)
    experiment = pd.DataFrame({"A": 1 * arm, "S": arm + rng.standard_normal(RECORDS)})
    study, grouped = Study(experiment, users, "A", "1", "Y ~ S", None), {"observational": "group"}
    if levels:
        return replace(study, records=users.assign(group=users["group"] % levels), absorb=grouped)
    rows = users.index.repeat(1 + rng.lognormal(1.8, 0.8, 1500).astype(int))
    return replace(study, records=users.loc[rows], groups=grouped)


def on_the_treated(rng):
    study = platforms(0.2, 2, rng)
    share = 0.8 * 0.2 / (0.8 * 0.2 + 0.2 * 0.5)
    return replace(study, effect="A * platform", estimand="att", truth=1 + 2 * (share - 0.8))


def rare_levels(chance, rng, size=4000):
    """Thirty countries whose sizes fall by a quarter each, so that some have a row or two."""
    shares = 0.75 ** np.arange(30)
    country = rng.choice(30, size, p=shares / shares.sum())
    experiment = people(rng, coins(rng, size, chance), shock=shocks(rng, country), country=country)
    return Study(experiment, records(rng), "A + X + C(country)", "X + C(country)")


def sparse_confounders(rng, size=400):
    """Four amounts, each of which 3% have, and which make treatment unlikely."""
    amounts = {f"V{i}": coins(rng, size, 0.03) * rng.exponential(size=size) for i in range(4)}
    total, terms = sum(amounts.values()), " + ".join(amounts)
    arm = coins(rng, size, np.maximum(expit(-1 - 1.5 * total), 0.03))
    experiment = people(rng, arm, shock=2 * total, x=0 * total, u=0 * total, **amounts)
    return Study(experiment, records(rng), f"A + {terms}", terms)


def blocks_of_clusters(rng):
    cluster = np.repeat(np.arange(60), 10)
    block = cluster // 4
    shock = shocks(rng, block) + shocks(rng, cluster, 0.5)
    experiment = people(rng, cluster % 4 == 0, 5, shock, block=block, cluster=cluster)
    terms, groups = "X + C(block)", {"experimental": "cluster"}
    return Study(experiment, records(rng), f"A + {terms}", terms, truth=5, groups=groups)


def single_clusters(rng):
    """Twelve of 200 clusters have a level to themselves, and the effect is large."""
    cluster = np.repeat(np.arange(200), 3)
    level, arm = np.r_[np.arange(188) % 3, 3:15][cluster], (rng.permutation(200) < 100)[cluster]
    experiment = people(rng, arm, 10, shocks(rng, cluster, 0.5), level=level, cluster=cluster)
    terms, groups = "X + C(level)", {"experimental": "cluster"}
    return Study(experiment, records(rng, 20_000), f"A + {terms}", terms, truth=10, groups=groups)


def regions(rng):
    """Half the clusters are treated, whatever their region. The smallest have a cluster or two."""
    cluster, shares = np.repeat(np.arange(40), 15), 0.75 ** np.arange(8)
    region = rng.choice(8, 40, p=shares / shares.sum())[cluster]
    arm, shock = (rng.permutation(40) < 20)[cluster], shocks(rng, region) + shocks(rng, cluster)
    experiment = people(rng, arm, shock=shock, region=region, cluster=cluster)
    terms, groups = "X + C(region)", {"experimental": "cluster"}
    return Study(experiment, records(rng), f"A + {terms}", terms, groups=groups)


def uneven_records(rng):
    """Two of 16 clusters hold three quarters of the records, and each has its own slope of S."""
    state = np.repeat(np.arange(16), [750] * 2 + [36] * 14)
    frame = records(rng, len(state), shock=shocks(rng, state), state=state)
    frame["Y"] += shocks(rng, state) + shocks(rng, state, 0.3) * frame["S"]
    return Study(people(rng, coins(rng, RECORDS)), frame, groups={"observational": "state"})


def held_instrument(holders, strength, rng):
    """Z is a dummy for some of 40 clusters, in which the confounder is higher by `strength`."""
    state = rng.integers(40, size=RECORDS)
    u = rng.standard_normal(RECORDS) + strength * (state < holders)
    frame = records(rng, u=u, state=state).assign(Z=1 * (state < holders))
    frame["Y"] += shocks(rng, state, 0.5)
    return Study(people(rng, coins(rng, RECORDS)), frame, groups={"observational": "state"})


def shared_clusters(rng):
    """Both samples come from 12 sites, whose effects on S and slopes of Y move together."""
    site, slopes = rng.integers(12, size=RECORDS), rng.normal(0, 0.3, 12)
    experiment = people(rng, coins(rng, RECORDS), 1 + slopes[site], site=site)
    frame = records(rng, site=site)
    frame["Y"] += slopes[site] * frame["S"]
    return Study(experiment, frame, groups=dict.fromkeys(["experimental", "observational"], "site"))


ALL = ("fit", "fit_crossfit", "TreatmentEffect")
LINEAR, TWO_SAMPLES = ALL[:1], ALL[:2]

# Pairs and one-row sites cannot be cross-fitted, and TreatmentEffect has no records or proxies.
DESIGNS = {
    "100 matched pairs, with dummies": (partial(pairs, 100, 1), LINEAR),
    "30 pairs of clusters, with dummies": (partial(pairs, 30, 10), LINEAR),
    "3 treated clusters of 40": (partial(treated_clusters, [25] * 40, 3), ALL),
    "16 clusters, two with 3/4 of the rows": (
        partial(treated_clusters, [375] * 2 + [18] * 14, 8),
        ALL,
    ),
    "5 sites and 45 one-row sites": (one_row_sites, LINEAR),
    "40 rows, 6 treated, `A * X`": (partial(interacted, 40, 6, 1), ALL),
    "300 rows, weights exp(1.5 ε)": (uneven_weights, ALL),
    "One weak instrument, noisy W": (partial(noisy_proxy, 1), TWO_SAMPLES),
    "Five weak instruments, noisy W": (partial(noisy_proxy, 5), TWO_SAMPLES),
    "A 1% holdout on revenue": (holdout, ALL),
    "A 1% holdout, revenue cut by 80%": (partial(quieter_treated, 200, 20_000, 1.5, 0.8), LINEAR),
    "A holdout of 30, revenue cut by 90%": (partial(quieter_treated, 30, 3000, 1.5, 0.9), LINEAR),
    "A holdout of 20, revenue halved": (partial(quieter_treated, 20, 2000, 1, 0.5), LINEAR),
    "Two arms of 100, revenue cut by 80%": (partial(quieter_treated, 100, 200, 1.5, 0.8), LINEAR),
    "Five buyers an arm, revenue halved": (partial(few_buyers, 100, 0.05, 0.5), TWO_SAMPLES),
    "Ten buyers in a holdout, revenue cut by 70%": (sparse_holdout, TWO_SAMPLES),
    "A holdout, with last period's revenue as a covariate": (adjusted_holdout, ALL),
    "Six big spenders, all treated": (premium_tier, TWO_SAMPLES),
    "Six of 200 treated buy, three times as much, under noise": (tripled_purchases, ALL),
    "30 treated of 630, with skewed gains": (partial(skewed_gains, 30, 600), ALL),
    "30 pairs, with skewed gains": (partial(skewed_gains, 30, 30, paired=True), LINEAR),
    "25 of 50 clusters treated, with skewed gains": (skewed_cluster_gains, LINEAR),
    "Overdispersed counts, a control of 25": (counts, LINEAR),
    "10 of 100 clusters treated, skewed shocks": (partial(skewed_clusters, 100, 10), LINEAR),
    "A rare event in an arm of 100": (rare_events, LINEAR),
    "Conversions of 10% and 25%, a control of 50": (conversions, LINEAR),
    "8 of 40 clusters treated, events of whole clusters": (cluster_events, LINEAR),
    "8 of 40 rows treated, an event with noise": (blurred_events, LINEAR),
    "Revenue in the records": (partial(skewed_records, "2sls"), TWO_SAMPLES),
    "Revenue in the records, `fgls`": (partial(skewed_records, "fgls"), LINEAR),
    "Sparse revenue in the records": (partial(sparse_records, 10_000, 0.05), TWO_SAMPLES),
    "500 records, 15 buyers who spent early": (partial(sparse_records, 500, 0.3), TWO_SAMPLES),
    "1,000 records, 30 buyers who spend in proportion to S": (proportional_purchases, TWO_SAMPLES),
    "300 such records, with 9 buyers": (partial(proportional_purchases, size=300), LINEAR),
    "75 buyers in the records, each a cluster": (partial(grouped_buyers, None), LINEAR),
    "75 buyers in the records, 100 levels absorbed": (partial(grouped_buyers, 100), LINEAR),
    "75 buyers in the records, 500 levels absorbed": (partial(grouped_buyers, 500), LINEAR),
    "30 buyers, under normal noise": (partial(among_others, 10, 0), TWO_SAMPLES),
    "30 buyers, beside a larger subscription": (partial(among_others, 0, 10), LINEAR),
    "24 repeat buyers, on top of ordinary revenue": (repeat_purchases, TWO_SAMPLES),
    "5% of 1,000 accounts lost, under normal noise": (noisy_losses, LINEAR),
    "1,000 accounts of uneven size, 3% lost": (lost_accounts, TWO_SAMPLES),
    "200 clusters of uneven size, 10% lost": (churned_clusters, LINEAR),
    "45 buyers in the records, `fgls`": (weighted_few_buyers, LINEAR),
    "All buyers kept, 5% of the others": (all_buyers_kept, TWO_SAMPLES),
    "An imprecise index and a noisy experiment": (imprecise, TWO_SAMPLES),
    "Chances 50% and 60%, effects 1 apart": (partial(platforms, 0.6, 1), ALL),
    "Chances 50% and 90%, effects 0.3 apart": (partial(platforms, 0.9, 0.3), ALL),
    "Chances 50% and 90%, effects 1 apart": (partial(platforms, 0.9, 1), ALL),
    "Chances 50% and 99%, effects 2 apart": (partial(platforms, 0.99, 2), ALL),
    "Chances 50% and 90%, equal effects": (partial(platforms, 0.9, 0), ALL),
    "30 blocks, chances 10% to 50%": (blocks, ALL),
    "Chances and effects curved in X, `A + X`": (partial(curved, "A + X"), ALL),
    "Chances and effects curved in X, `A * X`": (partial(curved, "A * X"), ALL),
    "A U-shaped chance, 40% to 45%, `A + X`": (partial(u_shaped, 0.05, "A + X"), ALL),
    "A U-shaped chance, 40% to 80%, `A + X`": (partial(u_shaped, 0.4, "A + X"), ALL),
    "A U-shaped chance, 40% to 80%, `A * X`": (partial(u_shaped, 0.4, "A * X"), ALL),
    "A threshold in X, 45% to 55%, `A + X`": (partial(threshold, 0.45, 0.55, "A + X"), ALL),
    "A threshold in X, 30% to 70%, `A * X`": (partial(threshold, 0.3, 0.7, "A * X"), ALL),
    "Two matching categories, chances 50% and 70%": (partial(matching, 3, 0.7), ALL),
    "Eligible below two thresholds, 25% to 70%": (eligible, ALL),
    "A chance in log V, 10% treated, `A * V`": (partial(logarithm, "A * V + X"), ALL),
    "The effect on the treated": (on_the_treated, LINEAR),
    "Effects vary strongly, 200 rows, `A * X`": (partial(interacted, 200, 100, 5), ALL),
    "Rare levels, even split": (partial(rare_levels, 0.5), ALL),
    "Rare levels, 99/1 split": (partial(rare_levels, 0.99), ALL),
    "Sparse confounders that the treated barely have": (sparse_confounders, ALL[2:]),
    "15 blocks of four clusters, one treated": (blocks_of_clusters, ALL),
    "12 of 200 clusters with a level each": (single_clusters, ALL),
    "40 clusters in eight uneven regions": (regions, ALL),
    "Uneven clusters in the records": (uneven_records, TWO_SAMPLES),
    "An irrelevant Z in 5 of 40 clusters": (partial(held_instrument, 5, 0), TWO_SAMPLES),
    **{
        f"An irrelevant Z in {count} of 40 clusters": (partial(held_instrument, count, 0), LINEAR)
        for count in (1, 2, 3, 10, 20)
    },
    "A strong Z in 5 of 40 clusters": (partial(held_instrument, 5, 2), TWO_SAMPLES),
    "12 clusters in both samples": (shared_clusters, TWO_SAMPLES),
    "100 matched pairs, absorbed": (absorbed(partial(pairs, 100, 1), "pair"), LINEAR),
    "30 blocks, chances 10% to 50%, absorbed": (absorbed(blocks, "block"), LINEAR),
    "100 absorbed strata of 10, chances 10% and 50%": (absorbed(small_strata, "stratum"), LINEAR),
    "Absorbed schools, clustered by class": (partial(schools, "room"), LINEAR),
    "Absorbed schools, clustered by school": (partial(schools, "school"), LINEAR),
    "Absorbed workers and firms": (workers_and_firms, LINEAR),
}
