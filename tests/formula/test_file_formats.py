"""The Job Corps results survive a round trip through the formats that pandas reads."""

import numpy as np
import pandas as pd
import pytest
from models import COVARIATES, job_corps_model, wald


def stata(data, path):
    data.to_stata(path, write_index=False)
    return pd.read_stata(path)


def compressed_stata(data, path):
    """Store bytes and floats, with value labels, as Stata's users do."""
    small = data.apply(lambda c: pd.to_numeric(c, downcast="integer"))
    small = small.astype(dict.fromkeys(small.select_dtypes("float"), "float32"))
    small.to_stata(path, write_index=False, value_labels={"female": {0: "male", 1: "female"}})
    return pd.read_stata(path)


def csv(data, path, **options):
    data.to_csv(path, index=False)
    return pd.read_csv(path, **options)


def parquet(data, path, **options):
    data.to_parquet(path)
    return pd.read_parquet(path, **options)


# The reference has ten digits, and single precision about seven before the weak proxy's losses.
TRIPS = {
    "dta": (stata, 1e-8),
    "dta compressed": (compressed_stata, 1e-5),
    # read_stata has no dtype_backend.
    "dta arrow": (lambda *given: stata(*given).convert_dtypes(dtype_backend="pyarrow"), 1e-8),
    "csv": (csv, 1e-8),
    "csv arrow": (lambda *given: csv(*given, dtype_backend="pyarrow"), 1e-8),
    "parquet": (parquet, 1e-8),
    "parquet arrow": (lambda *given: parquet(*given, dtype_backend="pyarrow"), 1e-8),
}


@pytest.fixture(scope="module", params=TRIPS)
def trip(request, job_corps, tmp_path_factory):
    through, precision = TRIPS[request.param]
    path = tmp_path_factory.mktemp("formats") / f"data.{request.param.split()[0]}"
    return through(job_corps, path), precision


@pytest.mark.parametrize("outcome", ["earny4", "pworky4"])
def test_reference_values(trip, reference, outcome):
    data, precision = trip
    model = job_corps_model(data, outcome, estimand="regression")
    results = {
        "proximal": model.fit(**wald()),
        "proximal_clustered": model.fit(**wald("group")),
        "proximal_weighted": job_corps_model(
            data, outcome, weights="weight", estimand="regression"
        ).fit(**wald()),
        "proximal_interacted": job_corps_model(
            data, outcome, effect=f"assignment * ({COVARIATES})"
        ).fit(**wald()),
    }
    found = {name: [r.params["assignment"], r.bse["assignment"]] for name, r in results.items()}
    diagnostic = results["proximal"].iv_diagnostic().table[["estimate", "se"]]
    found |= {"diagnostic_ols": diagnostic.loc["OLS"], "diagnostic_iv": diagnostic.loc["IV"]}
    for name, values in found.items():
        expected = reference[outcome][name]
        np.testing.assert_allclose(
            values, [expected["estimate"], expected["se"]], rtol=precision, err_msg=name
        )
    (interval,) = results["proximal"].weak_robust_set().intervals
    np.testing.assert_allclose(interval, reference[outcome]["weak_robust_set"], atol=2e-3)
    strength = results["proximal"].first_stage["f_stat"].item()
    assert strength == pytest.approx(reference["first_stage_f_hc0"], rel=max(precision, 1e-6))


def test_the_default_interval_survives_the_trip(trip, job_corps):
    data, precision = trip
    found, expected = (job_corps_model(frame).fit(groups="group") for frame in (data, job_corps))
    for part in (lambda fit: fit.summary_frame(), lambda fit: fit.dfs):
        np.testing.assert_allclose(part(found), part(expected), rtol=100 * precision)
