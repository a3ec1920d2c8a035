"""Coverage and length of the default interval, where the conventional one misses."""

import os
import re
import tempfile
from functools import partial

from designs import DESIGNS
from simulation import (
    CONVENTIONAL_COLUMNS,
    INTERVAL_COLUMNS,
    interval_cells,
    measure,
    options,
    print_header,
    print_row,
    simulate,
)

import proxsurr as ps

CROSS_FITTED = ("fit_crossfit", "TreatmentEffect")
QUICK = {"repeats": 1, "progress": False}


def model(study, estimand=None):
    return ps.ProximalSurrogateIndex.from_formula(
        study.bridge,
        instruments=study.instruments,
        treatment="A",
        effect=study.effect,
        experimental=study.experiment,
        observational=study.records,
        weights=study.weights or None,
        estimand=estimand or study.estimand,
    )


def joint(study):
    return model(study).fit(method=study.method, groups=study.groups or None)


def conventional(study):
    estimand = "att" if study.estimand == "att" else "regression"
    cov_type = "CR1" if study.groups else "HC0"
    return model(study, estimand).fit(
        method=study.method, cov_type=cov_type, groups=study.groups or None, weak_robust=False
    )


def of_sample(study, sample):
    return {"weights": study.weights.get(sample), "groups": study.groups.get(sample)}


def saved(study):
    index = ps.fit_index(
        study.bridge,
        instruments=study.instruments,
        observational=study.records,
        method=study.method,
        **of_sample(study, "observational"),
    )
    with tempfile.TemporaryDirectory() as folder:
        index.save(path := os.path.join(folder, "index.json"))
        index = ps.load_index(path)
    design = of_sample(study, "experimental")
    return index.estimate(study.experiment, treatment="A", effect=study.effect, **design)


def cross_fitted(study):
    return model(study).fit_crossfit(groups=study.groups or None, **QUICK)


def one_sample(study):
    weights, groups = of_sample(study, "experimental").values()
    return ps.TreatmentEffect.from_formula(
        f"Y ~ {study.covariates}", treatment="A", data=study.experiment, weights=weights
    ).fit(groups=groups, **QUICK)


ROUTES = {
    "fit": joint,
    "saved index": saved,
    "fit_crossfit": cross_fitted,
    "TreatmentEffect": one_sample,
}


def draw(design, route, rng):
    study = design(rng)
    before = partial(conventional, study) if route == "fit" else None
    return measure(partial(ROUTES[route], study), before, study.truth, rng)


if __name__ == "__main__":
    chosen = options(__doc__, list(ROUTES))
    for route in chosen.tables:
        draws = chosen.draws or (500 if route in CROSS_FITTED else 2000)
        print_header("Design", *INTERVAL_COLUMNS, *(CONVENTIONAL_COLUMNS if route == "fit" else []))
        for name, (design, routes) in DESIGNS.items():
            if route in routes and re.search(chosen.only, name):
                found = simulate(name, partial(draw, design, route), draws, chosen.jobs)
                print_row(name, *interval_cells(found))
