"""A whole study on Job Corps, from the data to its tables, figures and a saved index.

Usage: python examples/job_corps_study.py [output folder]
"""

import sys
from pathlib import Path

import numpy as np
import statsmodels.formula.api as smf

import proxsurr as ps

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "job_corps_study")
folder.mkdir(parents=True, exist_ok=True)

SURROGATES = "earny2 + earny3 + pworky2 + pworky3"
COVARIATES = "female + age + white + black + hispanic + educ + mwearn"
LABELS = {
    "earny4": "Weekly earnings",
    "pworky4": "Percent of weeks employed",
    "assignment": "Offered Job Corps",
}

# Half of the study plays the experiment. It keeps its outcome only for the benchmark and the
# diagnostic: no index reads it.
data = ps.datasets.load_job_corps()
in_experiment = np.random.default_rng(0).permutation(len(data)) < len(data) / 2
exp, obs = data[in_experiment], data[~in_experiment].drop(columns="assignment")
design = {"treatment": "assignment", "effect": f"assignment + {COVARIATES}"}
frames = {"experimental": exp, "observational": obs}


def fit_all(outcome):
    bridge = f"{outcome} ~ {SURROGATES} + {COVARIATES}"
    index = ps.ProximalSurrogateIndex.from_formula
    proximal = index(f"{bridge} | geddegree", instruments="english", **design, **frames)
    return {
        "RCT": smf.ols(f"{outcome} ~ {design['effect']}", exp).fit(cov_type="HC0"),
        "Standard": index(bridge, **design, **frames).fit(),
        "Proximal": proximal.fit(),
        "Multiply robust": proximal.fit_crossfit(),
    }


fits = {outcome: fit_all(outcome) for outcome in ("earny4", "pworky4")}
proximal = fits["earny4"]["Proximal"]
instrument, treatment = proximal.instrument_sensitivity(), proximal.treatment_sensitivity()
for part in (
    proximal.summary(),
    proximal.balance_test(),
    proximal.confounding_test(),
    instrument,
    treatment,
):
    print(part, end="\n\n")

validation = {"instruments": "english", "data": data, **design}
both = f"earny4 + pworky4 ~ {SURROGATES} + {COVARIATES} | geddegree"
one, many = ps.validate(both, **validation), ps.validate(both, splits=100, **validation)
panels = {LABELS[outcome]: columns for outcome, columns in fits.items()}
tables = {
    "estimates": ps.compare(panels, labels=LABELS, stars=True, title="Effects in year 4"),
    "table3": one.effects_table(labels=LABELS),
    "table4": one.diagnostic_table(labels=LABELS),
}
for name, table in tables.items():
    (folder / f"{name}.tex").write_text(table.as_latex(), encoding="utf-8")
    (folder / f"{name}.html").write_text(table.as_html(), encoding="utf-8")
print(tables["estimates"])

horizon = ps.horizon_curve(
    f"earny4 ~ {COVARIATES} | geddegree",
    periods={
        "Year 1": "earnq4 + pworky1",
        "Year 2": "earny2 + pworky2",
        "Year 3": "earny3 + pworky3",
    },
    instruments="english",
    **design,
    **frames,
)
figures = {
    "estimates": ps.plot_estimates(fits["earny4"]),
    "robust_pvalues": ps.plot_robust_pvalues(proximal),
    "overlap": ps.plot_overlap(proximal, "earny3"),
    "validation": ps.plot_validation(many, published=ps.datasets.job_corps_published()),
    "instrument_sensitivity": ps.plot_sensitivity(instrument),
    "treatment_sensitivity": ps.plot_sensitivity(treatment),
    "horizon": ps.plot_horizon(horizon),
}
figures["validation"].set_xlabel(
    "Effect of a Job Corps offer on weekly earnings in year 4 (dollars)"
)
for name, ax in figures.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=150)

proximal.bridge.save(folder / "earnings_index.json")
print(f"\nThe tables, figures and index are in {folder}.")
