"""Coverage of the intervals that go with a whole study, and the family-wise error."""

import re
from functools import partial

import numpy as np
import pandas as pd
from designs import coins, people, records, shocks
from simulation import covers, options, percent, print_header, print_row, simulate

import proxsurr as ps

ROWS = 1000
STRONG, MODERATE, WEAK = 1.0, 0.15, 0.03


def with_strength(frame, strength, rng):
    """Weaken Z by adding noise that is unrelated to everything."""
    own = frame["Z"] - 0.3 * frame["S"]
    return frame.assign(
        Z=strength * own + 0.3 * frame["S"] + (strength < 1) * rng.normal(0, 0.5, len(frame))
    )


def model(rng, experiment, observed=None, strength=STRONG, formula="Y ~ S + X | W", **design):
    observed = records(rng, ROWS) if observed is None else observed
    return ps.ProximalSurrogateIndex.from_formula(
        formula,
        instruments="Z" if "|" in formula else None,
        treatment="A",
        experimental=experiment,
        observational=with_strength(observed, strength, rng),
        **{"effect": "A + X"} | design,
    )


def holds(result, name, truth):
    return result.t_test((1.0 * (result.params.index == name)[None], [truth])).pvalue >= 0.05


def inside(bounds, truth):
    return bounds["ci_lower"].iloc[0] <= truth <= bounds["ci_upper"].iloc[0]


def compliers(share, strength, rng, clusters=None):
    """A fifth always take the treatment, and have a higher S anyway."""
    site = rng.integers(clusters or ROWS, size=ROWS) if clusters else np.arange(ROWS)
    arm, kind = coins(rng, site.max() + 1)[site], rng.random(ROWS)
    took = (kind < 0.2) | (arm & (kind < 0.2 + share))
    frame = people(rng, took, shock=3 * (kind < 0.2) + shocks(rng, site, 0.5), site=site)
    built = model(rng, frame.assign(A=1 * arm, took=took), strength=strength)
    return covers(built.fit(groups=clusters and {"experimental": "site"}).late("took"), 1)


def attrition(excess, strength, rng, size=ROWS, absorbed=False):
    """The treatment keeps those with the highest index, so the truth is the lower bound."""
    school, values = rng.integers(20, size=size), np.linspace(-2, 2, 20) * absorbed
    frame = people(rng, coins(rng, size), school=school)
    untreated = frame["S"] - frame["A"] + frame["X"] + 1.5 * frame["W"] + values[school]
    cutoff = np.quantile(_reference_index(absorbed), 1 - excess) if excess else np.inf
    lost = coins(rng, size, 0.1) | ((frame["A"] == 0) & (untreated > cutoff))
    observed = records(rng, ROWS, school=rng.integers(20, size=ROWS))
    observed["Y"] += values[observed["school"]]
    design = {"strength": strength, "absorb": "school" if absorbed else None}
    built = model(rng, frame.assign(S=frame["S"].mask(lost)), observed, **design)
    return inside(built.fit().attrition_bounds(), 1)


def _reference_index(absorbed):
    frame = records(np.random.default_rng(0), 20_000)
    return frame["S"] + frame["X"] + 1.5 * frame["W"] + np.linspace(-2, 2, 20_000) * absorbed


def surrogacy(r2, rng):
    """The treatment explains exactly `r2` of what S leaves of Y, so the truth is a bound."""
    frames, direct = [], 1.0
    for _ in range(2):
        arm = 1 * coins(rng, ROWS)
        frames.append(pd.DataFrame({"A": arm, "S": arm + rng.standard_normal(ROWS)}))
    # Given S, the arm has the variance 0.2 around its linear fit, which is 0.4 + 0.2 S.
    left = frames[1]["A"] - 0.4 - 0.2 * frames[1]["S"]
    noise = direct * np.sqrt(0.2 * (1 - r2) / r2) * rng.standard_normal(ROWS)
    observed = frames[1].assign(Y=frames[1]["S"] + direct * left + noise, Z=0)
    built = model(rng, frames[0], observed, formula="Y ~ S", effect="A")
    return inside(built.fit().bias_bounds(r2), 1 + 0.8 * direct)


def contribution(strength, gap, rng):
    frame = people(rng, coins(rng, ROWS))
    built = model(rng, frame.assign(W=frame["W"] + gap * frame["A"]), strength=strength)
    return inside(built.fit().decomposition().loc[["W"]], 1.5 * gap)


def idle_proxy(rng):
    frame, observed = people(rng, coins(rng, ROWS)), records(rng, ROWS)
    observed["Y"] = observed["S"] + rng.standard_normal(ROWS)
    built = model(rng, frame.assign(W=frame["W"] + 0.3 * frame["A"]), observed)
    return inside(built.fit().decomposition().loc[["W"]], 0)


def absorbed_level(attribute, levels, groups, rng):
    """Both samples come from the same schools, whose values average 5."""
    values, frames = np.linspace(3, 7, levels), []
    for arm in (coins(rng, ROWS), np.zeros(ROWS, dtype=int)):
        school = np.r_[np.arange(levels), rng.integers(levels, size=ROWS - levels)]
        frame = people(rng, arm, school=school)
        frames.append(frame.assign(Y=frame["Y"] + values[school]))
    result = model(rng, *frames, absorb="school").fit(groups=groups)
    return covers(getattr(result, attribute), {"arm_means": 5, "lift": 0.2}[attribute])


def outcomes(strength, rng, count=3, effect=1.0):
    """Outcomes that share most of their noise, and each lack a fifth of the records."""
    observed = records(rng, ROWS)
    for number in range(count):
        noisy = observed["Y"] + 0.5 * rng.standard_normal(ROWS)
        observed[f"Y{number}"] = noisy.mask(coins(rng, ROWS, 0.2))
    formula = " + ".join(f"Y{number}" for number in range(count)) + " ~ S + X | W"
    return model(rng, people(rng, coins(rng, ROWS), effect), observed, strength, formula).fit()


def outcome_contrast(strength, rng):
    return outcomes(strength, rng, 2).t_test("Y0:A = Y1:A").pvalue >= 0.05


def outcome_joint(strength, rng):
    return outcomes(strength, rng, 2).wald_test("Y0:A = 1, Y1:A = 1").pvalue >= 0.05


def five_outcomes_jointly(size, absorb, rng):
    """Each outcome has its own surrogate. The experiment has 30 clusters of some `size`."""
    cluster, names = np.arange(30 * size) // size, [f"S{number}" for number in range(5)]
    past = {name: rng.standard_normal(5 * ROWS) for name in names}
    past |= {f"Y{name}": rng.normal(own, 0.5) for name, own in past.items()}
    formula = " + ".join(f"Y{name}" for name in names) + " ~ " + " + ".join(names)
    drawn = {name: rng.normal(shocks(rng, cluster)) for name in names}
    experiment = pd.DataFrame({"A": cluster % 2, "cluster": cluster, "pair": cluster // 2, **drawn})
    result = ps.fit_index(formula, observational=pd.DataFrame(past)).estimate(
        experiment, treatment="A", groups="cluster" if size > 1 else None, absorb=absorb
    )
    return result.wald_test(np.eye(5)).pvalue >= 0.05


def family_of_outcomes(strength, rng):
    return outcomes(strength, rng, effect=0).adjusted_pvalues().min() < 0.05


def family_of_arms(strength, clusters, rng):
    site = np.arange(ROWS) % (clusters or ROWS)
    frame = people(rng, np.zeros(ROWS), shock=shocks(rng, site), site=site).assign(A=site % 5)
    result = model(rng, frame, strength=strength, control=0).fit(
        groups=clusters and {"experimental": "site"}
    )
    return result.adjusted_pvalues().min() < 0.05


def family_of_subgroups(strength, rng):
    """The treatment raises S and lowers W to match, so the bridge's error is in every subgroup."""
    frame = people(rng, coins(rng, ROWS), 3.0, group=rng.integers(4, size=ROWS))
    built = model(rng, frame.assign(W=frame["W"] - 2 * frame["A"]), strength=strength)
    return built.fit().subgroup_effects("group").adjusted_pvalues().min() < 0.05


TABLES = {
    "intervals": {
        "`late`, 50% comply": partial(compliers, 0.5, STRONG),
        "`late`, 3% comply": partial(compliers, 0.03, STRONG),
        "`late`, 3% comply, weak proxy": partial(compliers, 0.03, WEAK),
        "`late`, 20 clusters": partial(compliers, 0.3, STRONG, clusters=20),
        "`attrition_bounds`, equal attrition": partial(attrition, 0, STRONG),
        "`attrition_bounds`, 20% more lost": partial(attrition, 0.2, STRONG),
        "`attrition_bounds`, 20% more lost, 120 rows": partial(attrition, 0.2, STRONG, size=120),
        "`attrition_bounds`, 20% more lost, F near 40": partial(attrition, 0.2, MODERATE),
        "`attrition_bounds`, 20% more lost, weak proxy": partial(attrition, 0.2, WEAK),
        "`attrition_bounds`, absorbed schools": partial(attrition, 0.2, STRONG, absorbed=True),
        "`bias_bounds`, r2 = 0.01": partial(surrogacy, 0.01),
        "`bias_bounds`, r2 = 0.5": partial(surrogacy, 0.5),
        "`decomposition`, a proxy with a gap": partial(contribution, STRONG, 0.3),
        "`decomposition`, a weak proxy with a gap": partial(contribution, WEAK, 0.3),
        "`decomposition`, a proxy with a gap and no coefficient": idle_proxy,
        "`arm_means`, 400 absorbed schools": partial(absorbed_level, "arm_means", 400, None),
        "`lift`, 20 absorbed schools, clustered": partial(absorbed_level, "lift", 20, "school"),
        "Two outcomes' difference": partial(outcome_contrast, STRONG),
        "Two outcomes' difference, weak proxy": partial(outcome_contrast, WEAK),
        "Two outcomes jointly": partial(outcome_joint, STRONG),
        "Two outcomes jointly, weak proxy": partial(outcome_joint, WEAK),
        "Five outcomes jointly, 15 pairs": partial(five_outcomes_jointly, 1, "pair"),
        "Five outcomes jointly, 30 clusters": partial(five_outcomes_jointly, 20, None),
    },
    "family": {
        "3 outcomes": partial(family_of_outcomes, STRONG),
        "3 outcomes, weak proxy": partial(family_of_outcomes, WEAK),
        "4 treated arms": partial(family_of_arms, STRONG, None),
        "4 treated arms, 20 clusters": partial(family_of_arms, STRONG, 20),
        "4 subgroups, F near 40": partial(family_of_subgroups, MODERATE),
        "4 subgroups, weak proxy": partial(family_of_subgroups, WEAK),
    },
}


def draw(design, rng):
    try:
        return {"refused": False, "found": design(rng)}
    except ps.ProxsurrError:
        return {"refused": True}


if __name__ == "__main__":
    chosen = options(__doc__, list(TABLES))
    for table in chosen.tables:
        print_header(
            "Design", "Covers" if table == "intervals" else "Any false rejection", "Refused"
        )
        for name, design in TABLES[table].items():
            if re.search(chosen.only, name):
                found = simulate(name, partial(draw, design), chosen.draws or 1000, chosen.jobs)
                print_row(name, percent(found["found"].dropna()), percent(found["refused"]))
