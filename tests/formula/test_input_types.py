"""A column gives the same result in any type, or an error where its meaning is unclear."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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

AGE = "Y ~ S + X + age | W"
POWERS = "Y ~ S + X + age + I(age**2) + np.log(age) | W"
REGION = "Y ~ S + X + region | W"
TEXT_TYPES = [
    object,
    "string[python]",
    "string[pyarrow]",
    "category",
    pd.ArrowDtype(pa.string()),
    pd.ArrowDtype(pa.large_string()),
    pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
]


@pytest.fixture
def frames():
    return both(samples(), age=lambda f: 12.0 + f.site % 40, flag=lambda f: 1.0 * (f.W2 > 0))


def powers(frame):
    return [frame.S, frame.X, frame.age, frame.age**2, np.log(frame.age)]


def regions(frame):
    return [frame.S, frame.X, frame.region == "north", frame.region == "south"]


def with_gaps(frames, column, dtype):
    """Give the frames with a typed column that lacks its first values, and without those rows."""
    gaps = both(frames, **{column: lambda f: f[column].astype(object).where(f.index > 4, None)})
    typed = both(gaps, **{column: lambda f: pd.array(f[column].tolist(), dtype=dtype)})
    return typed, [frame.iloc[5:] for frame in frames]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float16", "float32", "Sparse[int8]"])
def test_narrow_numbers_do_not_overflow(frames, dtype):
    result = fit(both(frames, age=lambda f: f.age.astype(dtype)), POWERS)
    assert_by_hand(result, frames, powers)
    assert_same(result, fit(frames, POWERS))


@pytest.mark.parametrize(
    "dtype", ["Int8", "Int64", "Float32", "Float64", "int8[pyarrow]", "double[pyarrow]", object]
)
def test_nullable_numbers(frames, dtype):
    assert_by_hand(fit(both(frames, age=lambda f: f.age.astype(dtype)), POWERS), frames, powers)
    typed, complete = with_gaps(frames, "age", dtype)
    assert_by_hand(fit(typed, POWERS), complete, powers)


def test_arrow_nan_is_missing_like_null(frames):
    def arrow(frame):
        values = pa.array(np.where(frame.index > 4, frame.age, np.nan), from_pandas=False)
        return pd.arrays.ArrowExtensionArray(values)

    assert_by_hand(fit(both(frames, age=arrow), POWERS), [f.iloc[5:] for f in frames], powers)


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", object])
@pytest.mark.parametrize("term", ["flag", "C(flag)", "I(~flag)", "I(flag + flag)"])
def test_nullable_booleans(frames, dtype, term):
    frames, formula = both(frames, flag=lambda f: f.flag > 0), f"Y ~ S + X + {term} | W"
    whole = both(frames, flag=lambda f: f.flag.astype(dtype))
    for typed, complete in [(whole, frames), with_gaps(frames, "flag", dtype)]:
        assert_by_hand(fit(typed, formula), complete, lambda f: [f.S, f.X, f.flag])


@pytest.mark.parametrize("dtype", TEXT_TYPES, ids=str)
def test_text_types(frames, dtype):
    whole = both(frames, region=lambda f: pd.array(f.region.tolist(), dtype=dtype))
    for typed, complete in [(whole, frames), with_gaps(frames, "region", dtype)]:
        assert_by_hand(fit(typed, REGION), complete, regions)


def test_blank_text_is_missing(frames):
    blank = both(frames, region=lambda f: ["", "", " ", "", "", *f.region[5:]])
    assert_by_hand(fit(blank, REGION), [frame.iloc[5:] for frame in frames], regions)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, Decimal("NaN")], ids=repr)
@pytest.mark.parametrize("number", [int, float, Decimal, np.float32])
def test_object_columns_of_numbers(frames, number, gap):
    typed = both(frames, age=lambda f: pd.Series([gap, *map(number, f.age[1:])], dtype=object))
    assert_by_hand(fit(typed, POWERS), [frame.iloc[1:] for frame in frames], powers)


def test_arrow_decimals(frames):
    decimals = both(frames, age=lambda f: f.age.map(Decimal))
    typed, complete = with_gaps(decimals, "age", pd.ArrowDtype(pa.decimal128(10, 2)))
    assert_same(fit(typed, POWERS), fit(both(complete, age=lambda f: f.age.map(float)), POWERS))


NUMBERS_AS_TEXT = {
    "decimal comma": (["12,5", "13,5", "14"], "'12,5'"),
    "thousands": (["1,200", "950", "2,400"], "'1,200'"),
    "leading zero": (["02139", "10001", "94305"], "'02139'"),
    "dots": (["12", ".", "14"], "'.'"),
    "currency": (["$12", "$13", "$14"], "'$12'"),
    "percent": (["12%", "13%", "14%"], "'12%'"),
    "mixed objects": ([12, "refused", 14], "'refused'"),
}


def cycled(values, column="age"):
    return lambda frame: frame.assign(**{column: [values[i % len(values)] for i in frame.site]})


@pytest.mark.parametrize("case", NUMBERS_AS_TEXT)
@pytest.mark.parametrize("formula", [AGE, "Y ~ S + X + I(age == 12) | W"])
def test_numbers_as_text_are_refused(frames, case, formula):
    values, example = NUMBERS_AS_TEXT[case]
    phrases = "'age'", "numbers as text", example, "decimal=", "C(age)"
    assert_refused_everywhere(frames, cycled(values), formula, *phrases)


@pytest.mark.parametrize("case", NUMBERS_AS_TEXT)
def test_numbers_as_text_are_categories_inside_c(frames, case):
    result = fit(list(map(cycled(NUMBERS_AS_TEXT[case][0]), frames)), "Y ~ S + X + C(age) | W")
    assert_by_hand(result, frames, lambda f: [f.S, f.X, f.site % 3 == 1, f.site % 3 == 2])


def test_the_message_finds_one_odd_cell_in_a_long_column():
    exp, obs = samples(3000)
    spoiled = obs.assign(S=[*map(str, obs.S[:-1]), "#DIV/0!"])
    assert_refused(lambda: fit([exp, spoiled]), OBS, "'S'", "('#DIV/0!')", "na_values=")


def test_one_value_as_text_and_as_number_is_refused(frames):
    phrases = "'age'", "both as text and as numbers", "dtype="
    spoil = cycled([12, "12", 13])
    assert_refused_everywhere(frames, spoil, "Y ~ S + X + C(age) | W", *phrases)


@pytest.mark.parametrize(
    ("values", "phrases"),
    [
        ([b"12", b"13"], ["bytes", "encoding="]),
        ([[1], [2]], ["lists", "one number or label"]),
        ([1j, 2j], ["complex", "Convert"]),
    ],
)
def test_other_objects_are_refused(frames, values, phrases):
    assert_refused_everywhere(frames, cycled(values), AGE, "'age'", *phrases)


@pytest.mark.parametrize("dtype", ["int64", "Int64", "int64[pyarrow]"])
@pytest.mark.parametrize("sign", [1, -1])
def test_ids_that_floats_would_merge_are_refused(frames, dtype, sign):
    typed = both(frames, id=lambda f: (sign * (2**60 + f.site % 3)).astype(dtype))
    assert_refused(lambda: fit(typed, "Y ~ S + C(id) | W"), OBS, "'id'", "too long", "to text")


@pytest.mark.parametrize("formula", [AGE, POWERS])
def test_partly_labelled_stata_column(frames, formula, tmp_path):
    def through_stata(frame, **options):
        coded = frame.assign(age=np.where(frame.index > 4, frame.age, 99).astype("int8"))
        coded.to_stata(tmp_path / "a.dta", value_labels={"age": {99: "refused"}})
        return pd.read_stata(tmp_path / "a.dta", **options)

    phrases = "'age'", "'refused'", "labelled", "convert_categoricals=False"
    assert_refused_everywhere(frames, through_stata, formula, *phrases)
    mended = [through_stata(frame, convert_categoricals=False) for frame in frames]
    result = fit(both(mended, age=lambda f: f.age.where(f.age != 99)), formula)
    assert_same(result, fit([frame.iloc[5:] for frame in frames], formula))


DATES = {
    "datetime": lambda dates: dates,
    "zoned": lambda dates: dates.dt.tz_localize("UTC"),
    "objects": lambda dates: dates.dt.date,
    "period": lambda dates: dates.dt.to_period("D"),
    "arrow": lambda dates: dates.dt.date.astype(pd.ArrowDtype(pa.date32())),
    "duration": lambda dates: dates - dates.min(),
    "text": lambda dates: dates.dt.strftime("%Y-%m-%d"),
    "stata text": lambda dates: dates.dt.strftime("%d%b%Y"),
    "spelled out": lambda dates: dates.dt.strftime("%B %d, %Y"),
    "months": lambda dates: dates.dt.strftime("%Y-%m"),
    "categories": lambda dates: dates.astype("category"),
}


def days(frame):
    return pd.to_datetime(frame.age, unit="D", origin="2020-01-01")


@pytest.mark.parametrize("kind", DATES)
def test_a_bare_date_is_refused(frames, kind):
    def spoil(frame):
        return frame.assign(age=DATES[kind](days(frame)))

    assert_refused_everywhere(frames, spoil, AGE, "'age'", "holds dates", "Convert it to a number")


def test_a_number_made_from_a_date(frames):
    result = fit(both(frames, start=days), "Y ~ S + X + start.dt.day_of_year | W")
    assert_by_hand(result, frames, lambda f: [f.S, f.X, f.age])


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_boolean_outcome(frames, dtype):
    clean = both(frames, Y=lambda f: 1.0 * (f.Y > 0))
    assert_by_hand(fit(both(frames, Y=lambda f: (f.Y > 0).astype(dtype))), clean)
    assert_by_hand(fit(frames, "I(Y > 0) ~ S + X | W"), clean)


def test_text_outcome_is_refused(frames):
    text = both(frames, Y=lambda f: np.where(f.Y > 0, "yes", "no"))
    assert_refused(lambda: fit(text), OBS, "'Y'", "categories", 'I(y == "yes")')


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("term", ["flag", "C(flag)", "I(~flag)", "I(-flag)", "I(flag & flag)"])
def test_boolean_in_one_frame_only(frames, which, term):
    mixed = [f.astype({"flag": bool if i == which else int}) for i, f in enumerate(frames)]
    assert_by_hand(fit(mixed, f"Y ~ S + X + {term} | W"), frames, lambda f: [f.S, f.X, f.flag])


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(("control", "treated"), [(1, 2), (2, 1), ("placebo", "drug"), ("a", "b")])
def test_other_treatment_codes_need_a_control(frames, control, treated, categorical):
    exp, obs = frames
    arms = exp.A.map({0: control, 1: treated})
    coded = [exp.assign(A=arms.astype("category") if categorical else arms), obs]
    assert_refused(lambda: fit(coded), EXP, "'A'", repr(control), "not 0 and 1", "control=")
    assert_refused(lambda: fit(coded, control="nil"), EXP, "no arm 'nil'", repr(control))
    for effect in ("A + X", "A * X", "C(A) + X"):
        assert_same(fit(coded, control=control, effect=effect), fit(frames, effect=effect))


@pytest.mark.parametrize("dtype", [bool, "boolean", "int8", float, "category", "bool[pyarrow]"])
def test_binary_treatment_needs_no_control(frames, dtype):
    assert_by_hand(fit([frames[0].astype({"A": dtype}), frames[1]]), frames)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_polars_and_arrow(frames, convert, dtype):
    gaps = with_gaps(with_gaps(frames, "age", "Int8")[0], "region", dtype)[0]
    formula, options = "Y ~ S + X + I(age**2) + region | W", {"weights": "weight", "groups": "site"}
    expected = fit([frame.iloc[5:] for frame in frames], formula, **options)
    assert_same(fit(list(map(convert, gaps)), formula, **options), expected)
    index = expected.predict(convert(gaps[0]))
    np.testing.assert_allclose(index, np.r_[[np.nan] * 5, expected.predict()])


@pytest.mark.parametrize("data", ["trial.csv", {"A": [0, 1]}, np.zeros((3, 3)), None])
def test_other_containers_are_refused(frames, data):
    assert_refused(lambda: fit([data, frames[1]]), EXP, type(data).__name__, "pandas")
