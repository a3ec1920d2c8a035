"""Data and models that several test files use."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import proxsurr as ps

SURROGATES = "earny2 + earny3 + pworky2 + pworky3"
COVARIATES = "female + age + white + black + hispanic + educ + mwearn"


def conventional(groups=None):
    """The options of the textbook sandwich, which other packages compute."""
    return {"cov_type": "CR1", "groups": groups} if groups else {"cov_type": "HC0"}


def wald(groups=None):
    """Those options, with Wald tests where there are proxies."""
    return conventional(groups) | {"weak_robust": False}


def exact_index():
    """An index that is S itself, and adds next to no error."""
    steps = np.arange(50)
    records = pd.DataFrame({"S": steps, "Y": steps + (-1) ** steps / 1000})
    return ps.fit_index("Y ~ S", observational=records)


def job_corps_model(data, outcome="earny4", bridge=None, **options):
    """The paper's proximal model on the reference split."""
    defaults = {
        "instruments": "english",
        "treatment": "assignment",
        "effect": f"assignment + {COVARIATES}",
        "experimental": data.iloc[::2],
        "observational": data.iloc[1::2],
    }
    bridge = bridge or f"{SURROGATES} + {COVARIATES} | geddegree"
    return ps.ProximalSurrogateIndex.from_formula(f"{outcome} ~ {bridge}", **defaults | options)


def samples(size=600, seed=0, **options):
    """The Gaussian design with Y and Z in both frames, and spare columns of every role."""
    rng = np.random.default_rng(seed)
    data = ps.datasets.simulate_gaussian(size, size + 100, reveal=True, seed=rng, **options)
    frames = []
    for frame in (data.experimental, data.observational):
        noise = rng.standard_normal((4, len(frame)))
        frames.append(
            frame.assign(
                W2=noise[0] + 0.5 * noise[1],
                Z2=frame.Z + noise[0] + noise[2],
                Z3=noise[0] + noise[3],
                region=rng.choice(["east", "north", "south"], len(frame)),
                weight=rng.uniform(0.5, 3, len(frame)),
                site=rng.integers(0, 40, len(frame)),
            )
        )
    frames[1]["site"] += 15  # The samples share some sites and not others.
    frames[0]["arm"] = np.where(frames[0].A, rng.choice(["low", "high"], size), "none")
    return frames


def model(exp, obs, formula="Y ~ S + X | W", **options):
    """A model for `samples`."""
    defaults = {"instruments": "Z" if "|" in formula else None, "treatment": "A", "effect": "A + X"}
    return ps.ProximalSurrogateIndex.from_formula(
        formula, experimental=exp, observational=obs, **defaults | options
    )


def two_rays():
    """The first fit on weak proxies whose set for the effect is two rays."""
    fits = (model(*samples(300, seed, proxy_strength=0.08)).fit() for seed in range(40))
    return next(fit for fit in fits if len(fit.confidence_set().intervals) == 2)


def doubleml_case(name):
    """Data with folds, a regressor and a classifier. The neighbours' propensities get clipped."""
    data = ps.datasets.simulate_gaussian(1000, 1, reveal=True).experimental
    learners = {
        "linear": (Ridge(), LogisticRegression(solver="newton-cholesky", tol=1e-12)),
        "neighbours": (KNeighborsRegressor(10), KNeighborsClassifier(7)),
    }
    return data.assign(fold=data.index % 5), *learners[name]
