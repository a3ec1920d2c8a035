"""Each sample keeps its own complete rows, by position."""

import numpy as np
import pandas as pd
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
from models import samples

EACH_SAMPLE = pytest.mark.parametrize(("which", "label"), [(0, EXP), (1, OBS)])


@pytest.fixture
def frames():
    return samples()


def blanked(frame, **rows):
    return frame.assign(**{c: frame[c].mask(frame.index.isin(at)) for c, at in rows.items()})


def changed(frames, which, change):
    return [change(frame) if i == which else frame for i, frame in enumerate(frames)]


def summary_text(result):
    return " ".join(str(result.summary()).split())


def test_each_sample_drops_rows_for_its_own_columns(frames):
    exp, obs = frames
    gaps = [
        blanked(exp, A=[0], S=[1, 2], X=[2], W=[3], Y=[10], Z=[11], W2=[12]),
        blanked(obs.assign(A=np.nan), Y=[5], Z=[6], S=[7], W2=[12]),
    ]
    result, complete = fit(gaps), [exp.drop(range(4)), obs.drop([5, 6, 7])]
    assert_by_hand(result, complete)
    assert_same(result, fit(complete))
    assert result.samples[["used", "dropped"]].to_numpy().tolist() == [[596, 4], [697, 3]]
    assert np.flatnonzero(~result.row_masks["experimental"]).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(~result.row_masks["observational"]).tolist() == [5, 6, 7]
    assert "S is missing (2)" in summary_text(result)
    assert "Z is missing (1)" in summary_text(result)
    assert np.flatnonzero(result.predict(gaps[0]).isna()).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "term",
    ["center(S)", "standardize(S)", "bs(S, df=5)", "I(S > 1)", "C(S > 1)", "np.where(S > 1, 1, 0)"],
)
def test_a_missing_value_under_a_transform_drops_its_row(frames, term):
    formula = f"Y ~ {term} + X | W"
    result = fit([blanked(frame, S=[3]) for frame in frames], formula)
    assert_same(result, fit([frame.drop(3) for frame in frames], formula))
    assert np.flatnonzero(result.predict().isna()).tolist() == [3]


def test_filling_missing_values_in_a_term_is_refused(frames):
    assert_refused(lambda: fit(frames, "Y ~ S.fillna(0) | W"), "S.fillna(0)", "new columns")


INDEXES = {
    "duplicated": lambda size: pd.Index(np.arange(size) % 7),
    "reversed": lambda size: pd.RangeIndex(size)[::-1],
    "missing": lambda size: pd.Index([np.nan] * size),
    "multi": lambda size: pd.MultiIndex.from_arrays([np.arange(size) % 3, ["a"] * size]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_index_labels_play_no_part(frames, kind):
    gaps = [blanked(frame, S=[0, 9], region=[20]) for frame in frames]
    labelled = [frame.set_axis(INDEXES[kind](len(frame))) for frame in gaps]
    formula, options = "Y ~ S + I(S * X) + region | W", {"weights": "weight", "groups": "site"}
    result = fit(labelled, formula, **options)
    expected = fit([frame.dropna() for frame in gaps], formula, **options)
    assert_same(result, expected)
    index = expected.predict().reindex(gaps[0].index).set_axis(labelled[0].index)
    pd.testing.assert_series_equal(result.predict(labelled[0]), index)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_predicting_few_rows(frames, rows):
    result = fit(frames, "Y ~ bs(S, df=4) + center(X) + region | W")
    pd.testing.assert_series_equal(result.predict(frames[0][:rows]), result.predict()[:rows])
    assert result.predict(frames[0][:rows].assign(region=None)).isna().sum() == rows


def test_rows_stay_aligned_across_blocks():
    frames = [blanked(f, S=range(0, 60_000, 7), X=range(20_000, 55_000)) for f in samples(90_000)]
    result = fit(frames, "Y ~ S + X + I(region == 'east') | W")
    complete = [frame.dropna() for frame in frames]
    assert_by_hand(result, complete, lambda f: [f.S, f.X, f.region == "east"])


@pytest.mark.parametrize("dtype", [float, "Float64", "double[pyarrow]", object])
def test_missing_weights_drop_their_rows(frames, dtype):
    gaps = [blanked(frame.astype({"weight": dtype}), weight=[0, 5]) for frame in frames]
    result = fit(gaps, weights="weight")
    assert_same(result, fit([frame.drop([0, 5]) for frame in frames], weights="weight"))
    assert summary_text(result).count("weight is missing (2)") == 2


def test_whole_weights_equal_repeated_rows(frames):
    weighted = both(frames, weight=lambda f: (f.site % 3).astype("int8"))
    repeated = [frame.loc[frame.index.repeat(frame.weight)] for frame in weighted]
    np.testing.assert_allclose(fit(weighted, weights="weight").params, fit(repeated).params)


@pytest.mark.parametrize(
    "convert",
    [
        lambda site: site,
        lambda site: site.astype("Int64"),
        lambda site: site.astype("int32[pyarrow]"),
        lambda site: site.astype("category"),
        lambda site: site.map("site {}".format),
        lambda site: site.map("site {}".format).astype("category"),
        lambda site: pd.to_datetime(site, unit="D"),
    ],
)
def test_missing_cluster_labels_drop_their_rows(frames, convert):
    exp, obs = both(frames, site=lambda f: convert(f.site))
    result = fit([blanked(exp, site=[0, 5]), obs], groups="site")
    assert_same(result, fit([frames[0].drop([0, 5]), frames[1]], groups="site"))
    assert "site is missing (2)" in summary_text(result)


@pytest.mark.parametrize(
    ("labels", "phrases"),
    [
        (lambda f: f.site.astype(str), ["holds text", "same type"]),
        (lambda f: [*f.site[:300], *map(str, f.site[300:])], ["as text and as numbers", "dtype="]),
        (lambda f: [".", *map(str, f.site[1:])], ["missing value", "na_values="]),
    ],
)
@EACH_SAMPLE
def test_cluster_labels_that_would_not_match(frames, which, label, labels, phrases):
    spoiled = changed(frames, which, lambda frame: frame.assign(site=labels))
    assert_refused(lambda: fit(spoiled, groups="site"), label, "'site'", *phrases)


@EACH_SAMPLE
@pytest.mark.parametrize(
    ("value", "phrases"),
    [
        (-1, ["negative weights in 3 rows", "Correct"]),
        (np.inf, ["infinite values in 3 rows", "Correct"]),
        ("1,5", ["not plain numbers", "'1,5'", "pd.to_numeric"]),
    ],
)
def test_impossible_weights(frames, which, label, value, phrases):
    spoiled = changed(frames, which, lambda f: f.assign(weight=[value] * 3 + list(f.weight[3:])))
    assert_refused(lambda: fit(spoiled, weights="weight"), label, "'weight'", *phrases)


@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [float, "float32", "Float64", object])
def test_infinite_values(frames, value, dtype):
    def spoil(frame):
        return frame.assign(S=frame.S.mask(frame.index < 3, value).astype(dtype))

    phrases = "'S'", "infinite values in 3 rows", "set them to NaN"
    assert_refused_everywhere(frames, spoil, "Y ~ S + X | W", *phrases)


@pytest.mark.parametrize("term", ["np.log(weight)", "I(1 / weight)", "center(np.log(weight))"])
def test_undefined_terms(frames, term):
    def spoil(frame):
        return frame.assign(weight=frame.weight.mask(frame.index < 3, 0))

    phrases = term, "infinite or undefined in 3 rows", "np.log1p"
    assert_refused_everywhere(frames, spoil, f"Y ~ S + {term} | W", *phrases)


@EACH_SAMPLE
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.assign(S=np.nan), "S is missing"),
        (lambda f: f.assign(S=None), "S is missing"),
        (lambda f: f.assign(weight=0), "weight is zero"),
        (lambda f: f[:0], "empty"),
    ],
)
def test_no_rows_left(frames, which, label, change, cause):
    spoiled = changed(frames, which, change)
    assert_refused(lambda: fit(spoiled, weights="weight"), label, "No rows", cause, "Check")


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda f: f.assign(A=1), ["one arm", "needs a treated and a control"]),
        (lambda f: f.assign(S=f.S.where(f.A == 0)), ["one arm", "rows used"]),
        (lambda f: f.assign(A=f.index == 0), ["1 row", "Drop or merge"]),
    ],
)
def test_one_arm(frames, change, phrases):
    assert_refused(lambda: fit(changed(frames, 0, change)), EXP, "'A'", *phrases)


@EACH_SAMPLE
def test_one_cluster(frames, which, label):
    spoiled = changed(frames, which, lambda frame: frame.assign(site=1))
    assert_refused(lambda: fit(spoiled, groups="site"), label, "cluster", "finer column")


@EACH_SAMPLE
def test_fewer_rows_than_terms(frames, which, label):
    frames[0] = frames[0].assign(A=frames[0].index % 2)
    spoiled = changed(frames, which, lambda frame: frame[:4])
    phrases = label, "5 terms", "only 4 rows", "fewer terms or more rows"
    assert_refused(lambda: fit(spoiled, "Y ~ S + X + W2 | W", effect="A * X + W2"), *phrases)
