"""The Job Corps specification on any number of rows."""

import numpy as np

import proxsurr as ps

SURROGATES = ["earny2", "earny3", "pworky2", "pworky3"]
COVARIATES = ["female", "age", "white", "black", "hispanic", "educ", "mwearn"]
S, X = " + ".join(SURROGATES), " + ".join(COVARIATES)
OWN_COLUMNS = {"experimental": ["assignment"], "observational": ["earny4", "english"]}


def resample(data, sample, rows, seed):
    rng = np.random.default_rng(seed)
    chosen = rng.integers(len(data), size=rows)
    columns = [*SURROGATES, *COVARIATES, "geddegree", *OWN_COLUMNS[sample]]
    return data[columns].iloc[chosen].reset_index(drop=True)


def model(exp, obs, surrogates=S, covariates=X, estimand="ate"):
    return ps.ProximalSurrogateIndex.from_formula(
        f"earny4 ~ {surrogates} + {covariates} | geddegree",
        instruments="english",
        treatment="assignment",
        effect=f"assignment + {covariates}",
        experimental=exp,
        observational=obs,
        estimand=estimand,
    )
