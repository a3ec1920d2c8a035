"""`unsupported="drop"` against filtering by hand."""

import numpy as np
import pytest
from models import model
from numpy.testing import assert_allclose
from schools import absorbing, assert_same, study, with_dummies, words

import proxsurr as ps

exp, obs = study(360, 6)
exp = exp.assign(A=exp.A.mask(exp.school == 0, 1).mask(exp.school == 4, 0))
exp = exp.assign(took=exp.A * (exp.Z > -0.5))
kept = exp[~exp.school.isin([0, 4])]
DROP = {"unsupported": "drop"}


@pytest.mark.parametrize("build", [absorbing, with_dummies])
def test_dropping_equals_filtering_by_hand(build):
    found, expected = build(exp, obs, **DROP).fit(), build(kept, obs).fit()
    assert_same(found, expected)
    assert list(found.samples["dropped"]) == [len(exp) - len(kept), 0]
    assert_allclose(found.row_masks["experimental"], exp.index.isin(kept.index))
    assert f"an arm lacks its level of school ({len(exp) - len(kept)})" in words(found.summary())
    assert_same(found.subgroup_effects("girl"), expected.subgroup_effects("girl"))
    assert_same(found.late("took"), expected.late("took"))
    assert_allclose(found.iv_diagnostic().table, expected.iv_diagnostic().table)


def test_an_interaction_is_refused_unless_the_levels_are_dropped():
    options = {"formula": "Y ~ S + X", "effect": "A * C(school)"}
    with pytest.raises(ps.ProxsurrError):
        model(exp, obs, **options).fit()
    assert_same(model(exp, obs, **options, **DROP).fit(), model(kept, obs, **options).fit())


def test_crossed_categories_lose_only_the_cell_that_lacks_an_arm():
    cell, effect = (kept.school == 1) & (kept.girl == 1), "A * C(school) * C(girl)"
    found = model(kept.assign(A=kept.A.mask(cell, 1)), obs, effect=effect, **DROP).fit()
    by_hand = kept[~cell].assign(cell=2 * kept.school + kept.girl)
    assert_same(found, model(by_hand, obs, effect="A * C(cell)").fit())
    assert f"level of school:girl ({cell.sum()})" in words(found.summary())


def test_the_experiment_s_own_predictions_skip_the_rows_dropped():
    formula, known = "Y ~ S + X + C(school)", obs[obs.school != 2]
    found = model(kept, known, formula, effect="A + C(school)", **DROP).fit()
    assert found.predict().isna().equals(kept.school == 2)
    assert_allclose(found.predict().dropna(), found.predict(kept[kept.school != 2]))


def test_levels_that_the_bridge_lacks_are_dropped():
    records = obs[obs.school != 2]
    found = with_dummies(kept, records, **DROP).fit()
    assert_same(found, with_dummies(kept[kept.school != 2], records).fit())
    reason = f"the observational sample lacks its level of school ({(kept.school == 2).sum()})"
    assert reason in words(found.summary())


def test_dropping_repeats_until_every_level_has_every_arm():
    """Cohort 9's treated rows are all in school 0, which has no control."""
    late = (exp.school == 0) & (exp.girl == 1) | (exp.school == 1) & (exp.A == 0) & (exp.girl == 1)
    trial, effect = exp.assign(cohort=exp.cohort.mask(late, 9)), "A + C(cohort) + C(school)"
    by_hand = trial[~trial.school.isin([0, 4]) & (trial.cohort != 9)]
    found = model(trial, obs, "Y ~ S", effect=effect, **DROP).fit()
    assert found.samples.used["experimental"] == len(by_hand) < len(kept)
    assert_same(found, model(by_hand, obs, "Y ~ S", effect=effect).fit())


def test_no_row_is_dropped_on_a_surrogate():
    trial = kept.assign(grade=np.where(kept.A * (kept.S > 2), "top", "pass"))
    records = obs.assign(grade=np.where(obs.S > 2, "top", "pass"))
    assert model(trial, records, "Y ~ S + grade", **DROP).fit().samples.dropped.sum() == 0
    unseen = trial.assign(grade=trial.grade.mask(trial.S > 3, "prize"))
    with pytest.raises(ps.ProxsurrError, match="prize"):
        model(unseen, records, "Y ~ S + grade", **DROP).fit()


def test_with_three_arms_a_level_needs_them_all():
    trial = kept.assign(A=kept.A * (1 + kept.girl * (kept.school != 1)))
    found = absorbing(trial, obs, control=0, **DROP).fit()
    assert_same(found, absorbing(trial[trial.school != 1], obs, control=0).fit())


def test_nothing_supported_is_an_error():
    with pytest.raises(ps.ProxsurrError, match="an arm lacks its level of school"):
        absorbing(exp.assign(A=exp.school % 2), obs, **DROP).fit()


@pytest.mark.parametrize(("formula", "absorb"), [("Y ~ X + C(school)", None), ("Y ~ X", "school")])
def test_treatment_effect(formula, absorb):
    def fit(data, **options):
        built = ps.TreatmentEffect.from_formula(
            formula, treatment="A", data=data, absorb=absorb, **options
        )
        return built.fit(repeats=1)

    with pytest.raises(ps.ProxsurrError):
        fit(exp)
    found = fit(exp, **DROP)
    assert_same(found, fit(kept))
    assert found.samples.dropped.sum() == len(exp) - len(kept)


def test_dask_finds_a_levels_arms_in_different_partitions():
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(exp.sort_values(["A", "school"]).reset_index(drop=True), npartitions=3)
    options = {"effect": "A + C(district):C(girl)"}
    by_hand = absorbing(kept, obs, **options).fit()
    assert_same(absorbing(lazy, obs, **options, **DROP).fit(), by_hand)


@pytest.mark.parametrize(
    ("kind", "functions"),
    [
        (ps.ExperimentalGrounding, {"bias": "1"}),
        (ps.ConfoundingFunction, {"modifiers": "X", "confounding": "1"}),
    ],
)
def test_two_samples_with_arms_drop_what_either_cannot_compare(kind, functions):
    def fit(trial, records, **options):
        samples = {"experimental": trial, "observational": records}
        built = kind.from_formula(
            "Y ~ X + C(school)", treatment="A", **samples, **functions, **options
        )
        return built.fit(folds="fold")

    trial, records = (frame.assign(fold=np.arange(len(frame)) % 5) for frame in (exp, obs))
    records["A"] = (np.random.default_rng(0).random(len(obs)) < 0.5) * (obs.school != 2) * 1
    by_hand = fit(trial[~trial.school.isin([0, 2, 4])], records[records.school != 2])
    found = fit(trial, records, **DROP)
    assert_allclose(found.summary_frame(), by_hand.summary_frame())
    assert_allclose(found.predict().dropna(), by_hand.predict())
