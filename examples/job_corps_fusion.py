"""An experiment beside confounded records that also have the treatment and the outcome."""

import numpy as np
import pandas as pd

import proxsurr as ps

COVARIATES = "female + age + educ + black"
FORMULA = f"earny4 ~ {COVARIATES}"

data = ps.datasets.load_job_corps()


def alone(frame):
    return ps.TreatmentEffect.from_formula(FORMULA, treatment="assignment", data=frame).fit(
        repeats=1
    )


def study(seed):
    rng = np.random.default_rng(seed)
    in_experiment = rng.random(len(data)) < 0.2
    exp, rest = data[in_experiment], data[~in_experiment]
    # Confound the records: lose half of the controls with high earnings in year 3.
    high = (rest.assignment == 0) & (rest.earny3 > rest.earny3.median())
    obs = rest[~(high & (rng.random(len(rest)) < 0.5))]
    both = {"treatment": "assignment", "experimental": exp, "observational": obs}
    grounded = ps.ExperimentalGrounding.from_formula(FORMULA, bias="1", **both)
    joint = ps.ConfoundingFunction.from_formula(
        FORMULA, modifiers=COVARIATES, confounding="1", **both
    )
    # With every term in the bias, the records cancel out and the experiment is on its own.
    unaided = ps.ExperimentalGrounding.from_formula(FORMULA, bias=COVARIATES, **both)
    return {
        "Records": alone(obs),
        "Experiment": unaided.fit(repeats=1),
        "Grounded": grounded.fit(repeats=1),
        "Joint": joint.fit(repeats=1),
    }


studies = [study(seed) for seed in range(40)]
truth = {"All rows": alone(data)}
print(
    ps.compare(truth | studies[0], title="The mean effect on weekly earnings, first draw"),
    end="\n\n",
)
print(studies[0]["Joint"].summary(), end="\n\n")

print(f"Averages over {len(studies)} draws. All rows give {truth['All rows'].params.iloc[0]:.1f}.")
effects = pd.DataFrame(
    [{name: fit.params.iloc[0] for name, fit in fits.items()} for fits in studies]
)
errors = pd.DataFrame(
    [
        {name: fits[name].cate()["se"].mean() for name in ("Experiment", "Grounded", "Joint")}
        for fits in studies
    ]
)
averages = {"Mean effect": effects.mean(), "SE of the conditional effect": errors.mean()}
print(pd.concat(averages, axis=1).round(1).to_string(na_rep=""))
print("\nThe experiment removes the records' bias. The records sharpen how the effect varies.")
