"""The Job Corps reference split, against values from independent implementations."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import COVARIATES, SURROGATES, job_corps_model, wald

import proxsurr as ps

OUTCOMES = ["earny4", "pworky4"]
BRIDGE = f"{SURROGATES} + {COVARIATES}"
PROXIES = " + geddegree + english"
ROWS = {
    "naive_1": {"bridge": BRIDGE, "instruments": None},
    "naive_2": {
        "bridge": BRIDGE + PROXIES,
        "instruments": None,
        "effect": f"assignment + {COVARIATES}{PROXIES}",
    },
    "proximal": {},
    "proximal_interacted": {"effect": f"assignment * ({COVARIATES})"},
    "proximal_two_instruments": {"instruments": "english + educmum"},
    "proximal_weighted": {"weights": "weight"},
    "proximal_clustered": {},
}


def matches(row, expected):
    return dict(row[["estimate", "se"]]) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("row", ROWS)
def test_effects(job_corps, reference, outcome, row):
    options = wald("group" if "clustered" in row else None)
    result = job_corps_model(job_corps, outcome, estimand="regression", **ROWS[row]).fit(**options)
    assert matches(result.summary_frame().loc["assignment"], reference[outcome][row])


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_diagnostics(job_corps, reference, outcome):
    result, expected = (
        job_corps_model(job_corps, outcome, estimand="regression").fit(**wald()),
        reference[outcome],
    )
    table = result.iv_diagnostic().table
    assert matches(table.loc["OLS"], expected["diagnostic_ols"])
    assert matches(table.loc["IV"], expected["diagnostic_iv"])
    assert result.first_stage.loc["geddegree", "f_stat"] == pytest.approx(
        reference["first_stage_f_hc0"]
    )
    (interval,) = result.weak_robust_set().intervals
    assert interval == pytest.approx(expected["weak_robust_set"], abs=0.001)


def test_validation_on_the_same_split(job_corps, reference):
    found = ps.validate(
        f"earny4 + pworky4 ~ {BRIDGE} | geddegree",
        instruments="english",
        treatment="assignment",
        effect=f"assignment + {COVARIATES}",
        data=job_corps.assign(even=np.arange(len(job_corps)) % 2 == 0),
        splits="even",
        estimand="regression",
        **wald(),
    ).estimates
    keys = ["rct", "naive_1", "naive_2", "proximal", "diagnostic_ols", "diagnostic_iv"] * 2
    for key, (_, row) in zip(keys, found.iterrows(), strict=True):
        assert matches(row, reference[row["outcome"]][key])


def test_estimation_reads_only_what_each_sample_would_have(job_corps):
    masked = job_corps_model(
        job_corps,
        experimental=job_corps.iloc[::2].drop(columns=["earny4", "english"]),
        observational=job_corps.iloc[1::2].drop(columns="assignment"),
    )
    whole = job_corps_model(job_corps)
    for fit in (lambda model: model.fit(), lambda model: model.fit_crossfit(repeats=1)):
        pd.testing.assert_frame_equal(
            fit(masked).summary_frame(), fit(whole).summary_frame(), check_exact=True
        )
    assert "IV diagnostic: needs earny4 and english in the experiment." in str(
        masked.fit().summary()
    )


def test_gain_samples_that_share_people():
    if not os.environ.get("PROXSURR_GAIN"):
        pytest.skip("needs the simulated GAIN data: set PROXSURR_GAIN to gain_riverside.dta")
    data = pd.read_stata(Path(os.environ["PROXSURR_GAIN"]))
    data["Y"] = data[[f"emp{q}" for q in range(1, 37)]].astype(float).mean(axis=1)
    curve = ps.horizon_curve(
        "Y ~ 1",
        periods=[f"emp{q}" for q in range(1, 37)],
        treatment="treatment",
        experimental=data,
        observational=data[data["treatment"] == 1],
        cov_type="CR1",
        groups="id",
    )
    six = curve.results[6]["standard"]
    assert round(six.params.iloc[0], 7) == 0.0748235
    assert round(six.bse.iloc[0], 6) == 0.006528
    assert round(curve.benchmark.params.iloc[0], 6) == 0.062004
    # With every quarter in, the index is the outcome.
    assert curve.results[36]["standard"].params.iloc[0] == pytest.approx(
        curve.benchmark.params.iloc[0]
    )
