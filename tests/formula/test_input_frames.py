"""One formula means the same thing in both frames."""

import numpy as np
import pandas as pd
import patsy
import pytest
from input_checks import (
    EXP,
    OBS,
    assert_by_hand,
    assert_refused,
    assert_refused_everywhere,
    assert_same,
    both,
    fit,
)
from models import model, samples

import proxsurr as ps

REGION = "Y ~ S + X + region | W"
CODINGS = {
    "text": lambda values: values,
    "categorical": pd.Categorical,
    "reversed": lambda values: pd.Categorical(values, ["south", "north", "east"]),
    "ordered": lambda values: pd.Categorical(values, ["north", "east", "south"], ordered=True),
    "unused": lambda values: pd.Categorical(values, ["moon", "east", "north", "west", "south"]),
}


@pytest.fixture
def frames():
    return samples()


def regions(frame):
    return [frame.S, frame.X, frame.region == "north", frame.region == "south"]


def coded(frames, *names):
    return [f.assign(region=CODINGS[n](f.region)) for f, n in zip(frames, names, strict=True)]


@pytest.mark.parametrize("first", CODINGS)
@pytest.mark.parametrize("second", CODINGS)
def test_categories_match_by_label(frames, first, second):
    result = fit(coded(frames, first, second), REGION)
    assert_by_hand(result, frames, regions)
    assert len(result.bridge.params) == 6


@pytest.mark.parametrize("coding", CODINGS)
def test_experiment_with_a_subset_of_the_levels(frames, coding):
    frames[0] = frames[0][frames[0].region != "east"]
    assert_by_hand(fit(coded(frames, coding, "text"), REGION), frames, regions)


def test_a_subset_of_known_levels_may_look_like_numbers(frames):
    graded = both(frames, region=lambda f: f.region.replace("east", "1"))
    result, rows = fit(graded, REGION), graded[0][graded[0].region == "1"]
    pd.testing.assert_series_equal(result.predict(rows), result.predict()[rows.index])


def test_levels_seen_only_in_dropped_rows(frames):
    spoiled = both(frames, region=lambda f: ["moon", *f.region[1:]], S=lambda f: f.S.iloc[1:])
    result = fit(spoiled, REGION)
    assert_by_hand(result, [frame.iloc[1:] for frame in frames], regions)
    assert "moon" not in "".join(result.bridge.params.index)


SCORES = {"east": 1, "north": 2, "south": 5}


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize(
    ("term", "column"),
    [
        (f"region.map({SCORES})", lambda f: f.region.map(SCORES)),
        ("I(region == home)", lambda f: f.region == "east"),
        ('region.isin(["east", "north"])', lambda f: f.region != "south"),
        ("region.str.len()", lambda f: f.region != "east"),
    ],
)
def test_terms_see_labels_as_text(frames, coding, term, column):
    result = fit(both(coded(frames, "reversed", coding), home="east"), f"Y ~ S + X + {term} | W")
    assert_by_hand(result, frames, lambda f: [f.S, f.X, column(f)])


@pytest.mark.parametrize("term", ['I(region > "east")', 'region.between("east", "north")'])
def test_the_order_of_categories_is_not_replaced_by_the_alphabet(frames, term):
    ordered = coded(frames, "text", "ordered")
    assert_refused(lambda: fit(ordered, f"Y ~ S + {term} | W"), OBS, "region", "order", ".isin(")


@pytest.mark.parametrize("term", ["region", "C(region)", "X:region"])
@pytest.mark.parametrize("level", ["west", "North "])
def test_a_level_found_only_in_the_experiment(frames, term, level):
    exp, obs = frames
    new, formula = exp.assign(region=[level] * 3 + list(exp.region[3:])), f"Y ~ S + {term} | W"
    phrases = "region", f"{level!r} (3 rows)", "not fitted on", "merge the levels"
    assert_refused(lambda: fit([new, obs], formula), EXP, *phrases)
    assert_refused(lambda: fit(frames, formula).predict(new), "the data", *phrases)


def test_new_levels_do_not_get_the_only_observed_one(frames):
    exp, obs = frames
    count = (exp.region == "north").sum()
    spoiled = [exp, obs.assign(region="east")]
    assert_refused(lambda: fit(spoiled, REGION), EXP, f"'north' ({count} rows)", "merge")


@pytest.mark.parametrize("term", ['I(region == "north")', 'region.isin(["north", "west"])'])
def test_a_comparison_that_misses_by_spelling(frames, term):
    def spoil(frame):
        return frame.assign(region=frame.region.replace("north", "North "))

    phrases = "'region'", "'north'", "'North '", "Make the spellings agree"
    assert_refused_everywhere(frames, spoil, f"Y ~ S + X + {term} | W", *phrases)


def test_two_spellings_in_the_observational_sample(frames):
    spoiled = both(
        frames, region=lambda f: f.region.mask(f.region.eq("north") & (f.X > 0), "North")
    )
    assert_refused(lambda: fit(spoiled, REGION), OBS, "'region'", "'North'", "spellings agree")
    assert_by_hand(fit(spoiled, "Y ~ S + X + C(region.str.lower()) | W"), frames, regions)


def test_text_in_one_frame_and_numbers_in_the_other(frames):
    spoiled = [frames[0].assign(region=1), frames[1]]
    assert_refused(lambda: fit(spoiled, REGION), EXP, "'region'", "holds numbers", "same type")


@pytest.mark.parametrize("term", ["center(S)", "standardize(S)", "bs(S, df=5)", "cr(S, df=4)"])
def test_transforms_are_learned_on_the_observational_rows_kept(frames, term):
    exp, obs = frames
    exp, kept = exp.assign(S=exp.S.clip(-1, 1)), obs[obs.S < 2]
    result = fit([exp, obs.assign(Y=kept.Y)], f"Y ~ 0 + {term} + X | W")
    design = patsy.dmatrix(f"0 + {term} + X", kept)
    (new,) = patsy.build_design_matrices([design.design_info], exp)
    instruments, regressors = np.c_[design, kept.Z], np.c_[design, kept.W]
    expected = np.linalg.solve(instruments.T @ regressors, instruments.T @ kept.Y)
    np.testing.assert_allclose(result.bridge.params, expected, rtol=1e-8)
    np.testing.assert_allclose(result.predict(), np.c_[new, exp.W] @ expected, atol=1e-8)


def test_splines_continue_their_end_pieces(frames):
    exp, obs = frames
    exp = exp.assign(S=1.5 * exp.S)
    knots = obs.S.quantile([1 / 3, 2 / 3])
    result = fit([exp, obs], "Y ~ bs(S, df=5) + X | W")

    def truncated_powers(f):
        return [f.S, f.S**2, f.S**3, *(np.maximum(f.S - knot, 0) ** 3 for knot in knots), f.X]

    assert_by_hand(result, [exp, obs], truncated_powers)
    outside = (~exp.S.between(obs.S.min(), obs.S.max())).sum()
    assert outside > 1
    assert f"range in {outside} experimental rows" in " ".join(str(result.summary()).split())
    assert result.bridge.params.equals(fit(frames, "Y ~ bs(S, df=5) + X | W").bridge.params)


@pytest.mark.parametrize(
    "term",
    [
        "I(S - S.mean())",
        "I(S / np.std(S))",
        "I(S / S.max())",
        "I(S > S.median())",
        "patsy.standardize(S)",
        "patsy.bs(S, df=4)",
        "pd.qcut(S, 4)",
        "C(pd.qcut(S, 4, labels=False))",
        "pd.cut(S, 4)",
        "S.rank()",
        "S.cumsum()",
        "S.shift(1, fill_value=0)",
        "S.clip(upper=S.quantile(0.999))",
        "center(S - S.min())",
        "bs(S.rank(), df=4)",
        "S.groupby(site).transform('mean')",
    ],
)
def test_terms_that_depend_on_other_rows_are_refused(frames, term):
    exp, obs = frames
    options = {"treatment": "A", "experimental": exp, "observational": obs}
    built = ps.ProximalSurrogateIndex.from_formula(f"Y ~ {term} + X", **options)
    assert_refused(built.fit, OBS, term[:6], "depends on other rows", "center(x)", "fixed numbers")


def test_a_mean_within_small_groups_is_refused_in_a_long_frame():
    frames = both(samples(20_000), home=lambda f: f.index // 2, S=lambda f: f.S.clip(-1, 1))
    term = "I(S + (W2.abs() < 1) * X.groupby(home).transform('mean'))"
    assert_refused(lambda: fit(frames, f"Y ~ {term} | W"), OBS, "depends on other rows")


def test_the_effect_regression_is_checked_too(frames):
    assert_refused(lambda: fit(frames, effect="A + X.rank()"), EXP, "X.rank()", "other rows")


@pytest.mark.parametrize("term", ["income", "np.log(income)", "I(X * income)"])
@pytest.mark.parametrize("container", [np.array, pd.Series, list])
def test_a_variable_never_stands_in_for_a_column(frames, term, container):
    exp, obs = both(frames, incomes=lambda f: f.weight)
    income = container(exp.weight)
    for lacking, observed in [(EXP, obs.assign(income=obs.weight)), (OBS, obs)]:
        with pytest.raises(ps.ProxsurrError, match=f"{lacking} has no column 'income'.*incomes"):
            ps.ProximalSurrogateIndex.from_formula(
                f"Y ~ S + {term}", treatment="A", experimental=exp, observational=observed
            )
    index = ps.fit_index(f"Y ~ S + {term}", observational=obs.assign(income=obs.weight))
    assert_refused(lambda: index.predict(exp), "no column 'income'", "Did you mean incomes")
    assert len(income) == len(exp)


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series])
def test_the_callers_functions_scalars_and_knots(frames, container):
    def hinge(values, at):
        return np.maximum(values - at, 0)

    cutoff, knots = -0.5, container([-1.0, 1.0])
    result = ps.ProximalSurrogateIndex.from_formula(
        "Y ~ bs(S, knots=knots, degree=1) + hinge(X, cutoff) + I(X * cutoff**2) | W",
        instruments="Z",
        treatment="A",
        effect="A + X",
        experimental=frames[0],
        observational=frames[1],
    ).fit()
    assert_by_hand(
        result, frames, lambda f: [f.S, *(hinge(f.S, k) for k in knots), hinge(f.X, cutoff), f.X]
    )


@pytest.mark.parametrize(
    ("values", "name"), [(lambda f: 2 * f.S - f.X + 1, "extra"), (3, "extra"), ("a", "extra[a]")]
)
def test_a_term_collinear_in_both_samples_is_omitted(frames, values, name):
    result = fit(both(frames, extra=values), "Y ~ S + X + extra | W", effect="A + X")
    assert_same(result, fit(frames))
    assert result.bridge.omitted == [name]
    (line,) = [line for line in str(result.summary()).splitlines() if "(omitted)" in line]
    assert name in line


@pytest.mark.parametrize("values", [0, 3, lambda f: 2 * f.S - f.X])
def test_a_term_collinear_in_the_observational_sample_alone(frames, values):
    formula, clean = "Y ~ S + X + extra | W", both(frames, extra=values)
    varied = frames[0].assign(extra=frames[0].W2)
    phrases = "'extra'", "constant or collinear", OBS, "not identified", "Remove the term"
    assert_refused(lambda: fit([varied, clean[1]], formula), EXP, *phrases)
    assert_refused(lambda: fit(clean, formula).predict(varied), "the data", *phrases)


@pytest.mark.parametrize("proxy", ["I(W > 100)", "I(0 * W)"])
def test_a_constant_proxy_does_not_give_the_standard_index(frames, proxy):
    assert_refused(lambda: fit(frames, f"Y ~ S + X | {proxy}"), OBS, proxy, "constant", "Use a")


def test_a_function_that_writes_to_its_argument_changes_no_frame(frames):
    def doubled(values):
        values *= 2
        return values

    obs, before = frames[1], frames[1].copy()
    index = ps.fit_index("Y ~ doubled(S) + I(S**2)", observational=obs)
    expected = np.polynomial.polynomial.polyfit(doubled(before.S.copy()), before.Y, 2) * [1, 1, 4]
    np.testing.assert_allclose(index.params, expected)
    pd.testing.assert_frame_equal(obs, before)


def test_changing_a_frame_later_changes_no_result():
    def everything(result):
        return [
            str(result.summary()),
            result.predict().to_dict(),
            result.subgroup_effects("region").params.tolist(),
            result.overlap_data().value.tolist(),
            result.model.fit().params.tolist(),
        ]

    expected = everything(model(*samples(), REGION, weights="weight").fit())
    frames = samples()
    result = model(*frames, REGION, weights="weight").fit()
    for frame in frames:
        frame.loc[:200, ["Y", "S", "X", "W", "Z", "weight"]] = 7.0
        frame.loc[:200, "region"] = "east"
        del frame["site"]
    result.row_masks["experimental"][:] = False
    assert everything(result) == expected


def test_the_gap_of_two_timestamps_is_omitted_beside_them():
    rng = np.random.default_rng(0)
    for _ in range(20):
        start, wait = 1.7e9 + rng.integers(1000, size=50), rng.integers(4, size=50)
        frame = pd.DataFrame({"start": start, "end": start + wait, "wait": wait})
        frame["Y"] = wait + rng.standard_normal(50)
        index = ps.fit_index("Y ~ start + end + wait", observational=frame)
        assert "(omitted)" in str(index.summary())
