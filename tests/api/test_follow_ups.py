"""What is asked of a result later is about the rows, the frame and the index of its fit."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from launches import history, index_of, people
from models import model
from numpy.testing import assert_allclose, assert_array_equal

import proxsurr as ps

QUICK = {"repeats": 1, "progress": False}
trial = people(600, 1, (0.8,))


def words(result):
    return " ".join(str(result.summary()).split())


def test_a_period_keeps_the_rows_of_the_whole_curve():
    gaps = trial.assign(V=trial.V.mask((trial.S > 1) & (trial.A == 1)), took=trial.A)
    frames = {"experimental": gaps, "observational": history}
    curve = ps.horizon_curve("Y ~ 1", periods=["S", "V"], treatment="A", **frames)
    first, kept = curve.results[1]["standard"], gaps.dropna()
    slope = np.polyfit(history.S, history.Y, 1)[0]
    assert_allclose(first.late("took").params, slope * kept.groupby("A").S.mean().diff()[1])


@pytest.mark.parametrize("proxies", ["", " | W"])
def test_a_curve_with_the_treatment_in_its_bridge_prints_without_bounds(proxies):
    options = {"experimental": trial, "observational": history, "treatment": "A"}
    options["instruments"] = "Z" if proxies else None
    text = str(ps.horizon_curve(f"Y ~ A + X{proxies}", periods=["S", "V"], **options))
    assert "Standard" in text and "bounds" not in text


def test_every_summary_says_that_an_index_lacks_the_correction():
    index, arms = index_of("Y ~ S", cov_type="HC0"), trial.groupby("A")[["S"]]
    moments = {"counts": arms.size(), "means": arms.mean(), "covariances": arms.cov()}
    results = [index.estimate(trial, treatment="A", by=by) for by in (None, "region")]
    for result in [*results, index.estimate_from_moments(**moments)]:
        assert "its part of the error is not corrected" in words(result)


def test_many_experiments_count_the_clusters_that_the_samples_share():
    index = index_of("Y ~ S", observational=history.assign(site=history.site - 90), groups="site")
    result = index.estimate(trial, treatment="A", by="region", groups="site")
    assert "The samples share 15 clusters" in words(result)


def test_validate_takes_a_family_for_one_of_its_outcomes():
    options = {"treatment": "A", "data": trial, "progress": False}
    both = ps.validate("Y + R ~ S", family={"R": "binomial"}, **options).estimates
    for outcome, family in ("Y", "gaussian"), ("R", "binomial"):
        alone = ps.validate(f"{outcome} ~ S", family=family, **options).estimates
        assert_allclose(both.query("outcome == @outcome").estimate, alone.estimate)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("pickled", [False, True])
def test_masks_and_predictions_are_of_the_rows_given_with_counts(convert, pickled):
    frame = trial.assign(S=trial.S.mask(trial.index == 5)).drop(columns="region")
    built = model(convert(frame), history, "Y ~ S + X", freq_weights={"experimental": "count"})
    result = built.fit_crossfit(**QUICK)
    result = pickle.loads(pickle.dumps(result)) if pickled else result
    assert_array_equal(result.row_masks["experimental"], frame.S.notna() & (frame["count"] > 0))
    assert_allclose(result.predict(), result.predict(frame))


def test_counts_repeat_only_the_columns_used():
    built = ps.TreatmentEffect.from_formula(
        "Y ~ X", treatment="A", data=trial, freq_weights="count"
    )
    (sample,) = built.fit(**QUICK)._samples
    assert set(sample.frame.data.columns) <= {"Y", "X", "A", "count"}


def test_moments_read_their_options_as_rows_do():
    index, text = index_of("Y ~ S"), trial.astype({"A": str})
    arms = text.groupby("A")[["S"]]
    moments = {"counts": arms.size(), "means": arms.mean(), "covariances": arms.cov()}
    found = index.estimate_from_moments(**moments).params
    assert_allclose(found, index.params.S * arms.mean().S.diff()["1"])
    with pytest.raises(ps.ProxsurrError, match="True or False"):
        index.estimate_from_moments(**moments, weak_robust="False")


def test_a_total_needs_a_condition_for_every_row():
    result = index_of("Y ~ S").estimate(trial, treatment="A", by="region")
    with pytest.raises(ps.ProxsurrError, match="each of the 2 rows"):
        result.total([True])


def test_a_cross_fit_gives_its_diagnostic_no_reason_of_its_own_for_an_infinite_interval():
    unrelated = trial.assign(Z=np.random.default_rng(0).normal(size=len(trial)))
    diagnostic = model(trial, history).fit_crossfit(**QUICK).iv_diagnostic(unrelated)
    assert "the instruments say too little" in words(diagnostic.fits["IV"])


def test_a_pickle_keeps_the_clusters_of_a_cross_fit_with_counts():
    result = model(trial, history, freq_weights="count").fit_crossfit(groups="site", **QUICK)
    restored = pickle.loads(pickle.dumps(result)).model
    assert_allclose(restored.fit_crossfit(groups="site", **QUICK).bse, result.bse)


@pytest.mark.parametrize("outcomes", ["Y + R", "R + Y"])
def test_only_an_outcome_with_its_levels_has_a_lift_in_many_experiments(outcomes):
    options = {"absorb": "region", "family": {"R": "binomial"}}
    index = index_of(f"{outcomes} ~ S", **options)
    table = index.estimate(trial, treatment="A", by="test").table.set_index("outcome")
    alone = index_of("R ~ S + C(region)", family="binomial").estimate(trial, treatment="A")
    assert table.loc["Y", ["control_mean", "lift"]].isna().all()
    assert_allclose(table.lift["R"], alone.lift.params.iloc[0])


def test_many_experiments_count_each_outcomes_records():
    index = index_of("R + Y ~ S", observational=history.assign(R=history.R[:200]))
    result = index.estimate(trial, treatment="A", by="region")
    assert "Observational, R | 200 300 Observational, Y | 500 0" in words(result)


def test_a_column_that_a_logit_was_to_absorb_is_no_surrogate():
    index = index_of("R ~ S", absorb="region", family="binomial")
    uneven = trial[(trial.region == "east") | (trial.A == 0) | (trial.index % 3 == 0)]
    assert "Surrogates | S Covariates | region" in words(index.estimate(trial, treatment="A"))
    assert index.estimate(uneven, treatment="A", by="region").params.notna().all()


def test_a_logits_diagnostic_takes_absorbed_columns_as_dummies():
    options = {"family": "binomial", "effect": "A", "absorb": {"experimental": "region"}}
    found = model(trial, history, "R ~ S", **options).fit().iv_diagnostic().fits["OLS"]
    assert_allclose(found.params, smf.logit("R ~ A + S + region", trial).fit(disp=0).params["A"])
