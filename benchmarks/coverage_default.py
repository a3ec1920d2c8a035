"""Coverage and length of the default interval, where the conventional one misses."""

import os
import re
import tempfile
from functools import cache, partial

import pandas as pd
from designs import DESIGNS, LINEAR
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

QUICK = {"repeats": 1, "progress": False}


def model(study, estimand):
    return ps.ProximalSurrogateIndex.from_formula(
        study.bridge,
        instruments=study.instruments,
        treatment="A",
        effect=study.effect,
        experimental=study.experiment,
        observational=study.records,
        weights=study.weights or None,
        estimand=estimand,
    )


def fits(study):
    """Give each route's call for its default fit, and for any conventional one."""
    common = {"method": study.method, "groups": study.groups or None}
    weights, groups = study.weights.get("experimental"), study.groups.get("experimental")

    @cache
    def joint():
        return model(study, study.estimand).fit(**common)

    def conventional():
        built = model(study, "att" if study.estimand == "att" else "regression")
        return built.fit(cov_type="CR1" if study.groups else "HC0", weak_robust=False, **common)

    def saved():
        with tempfile.TemporaryDirectory() as folder:
            joint().bridge.save(path := os.path.join(folder, "index.json"))
            index = ps.load_index(path)
        design = {"effect": study.effect, "weights": weights, "groups": groups}
        return index.estimate(study.experiment, treatment="A", **design)

    def cross_fitted():
        return model(study, study.estimand).fit_crossfit(groups=common["groups"], **QUICK)

    def one_sample():
        return ps.TreatmentEffect.from_formula(
            f"Y ~ {study.covariates}", treatment="A", data=study.experiment, weights=weights
        ).fit(groups=groups, **QUICK)

    return {
        "fit": (joint, conventional),
        "saved index": (saved, None),
        "fit_crossfit": (cross_fitted, None),
        "TreatmentEffect": (one_sample, None),
    }


def draw(design, routes, rng):
    study = design(rng)
    calls = fits(study)
    return {route: measure(*calls[route], study.truth, rng) for route in routes}


if __name__ == "__main__":
    chosen = options(__doc__, ["linear", "cross-fitted"])
    for table in chosen.tables:
        linear = table == "linear"
        draws = chosen.draws or (2000 if linear else 500)
        print_header(
            "Design", "Route", *INTERVAL_COLUMNS, *(CONVENTIONAL_COLUMNS if linear else [])
        )
        for name, (design, routes) in DESIGNS.items():
            routes = [route for route in routes if (route in LINEAR) == linear]
            if routes and re.search(chosen.only, name):
                found = simulate(name, partial(draw, design, routes), draws, chosen.jobs)
                for route in routes:
                    print_row(name, route, *interval_cells(pd.DataFrame(found[route].tolist())))
