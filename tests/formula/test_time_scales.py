"""Units and time zones may differ by frame only where a term does not depend on them."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from input_checks import EXP, assert_by_hand, assert_refused, both, fit
from models import samples

FRAMES = both(
    samples(300),
    span=lambda f: pd.to_timedelta(f.site, unit="D").dt.as_unit("s"),
    start=lambda f: pd.to_datetime(f.site * 1001, unit="h", utc=True).dt.as_unit("s"),
)
CHANGES = {
    "us": lambda f: f.assign(span=f.span.dt.as_unit("us"), start=f.start.dt.as_unit("us")),
    "ns": lambda f: f.assign(span=f.span.dt.as_unit("ns"), start=f.start.dt.as_unit("ns")),
    "polars": lambda f: pl.from_pandas(CHANGES["us"](f)),
    "tokyo": lambda f: f.assign(start=f.start.dt.tz_convert("Asia/Tokyo")),
    "naive": lambda f: f.assign(start=f.start.dt.tz_localize(None)),
}


@pytest.mark.parametrize(
    ("change", "term", "phrase"),
    [
        ("us", "pd.to_numeric(span)", "'us'"),
        ("ns", "span.astype('int64')", "'ns'"),
        ("polars", "center(pd.to_numeric(start))", "'us'"),
        ("tokyo", "start.dt.hour", "Asia/Tokyo"),
        ("tokyo", "C(start.dt.day_of_week)", "Asia/Tokyo"),
        ("naive", "start.dt.hour", "no time zone"),
    ],
)
def test_a_term_that_the_scale_changes_is_refused(change, term, phrase):
    formula, changed = f"Y ~ S + X + {term} | W", CHANGES[change](FRAMES[0])
    assert_refused(lambda: fit([changed, FRAMES[1]], formula), EXP, phrase, "Make them agree")
    assert_refused(lambda: fit(FRAMES, formula).predict(changed), "the data", phrase)


@pytest.mark.parametrize(
    ("change", "term", "column"),
    [
        ("ns", "span.dt.total_seconds()", lambda f: f.site),
        ("us", "I(span / pd.Timedelta(days=7))", lambda f: f.site),
        ("polars", "start.dt.hour", lambda f: f.site * 1001 % 24),
        ("tokyo", "pd.to_numeric(start)", lambda f: f.site),
    ],
)
def test_a_term_that_it_does_not_change_is_accepted(change, term, column):
    found = fit([CHANGES[change](FRAMES[0]), FRAMES[1]], f"Y ~ S + X + {term} | W")
    assert_by_hand(found, FRAMES, lambda f: [f.S, f.X, column(f)])


def test_durations_in_one_frame_and_dates_in_the_other():
    frames = FRAMES[0].assign(span=FRAMES[0].start), FRAMES[1]
    assert_refused(lambda: fit(frames, "Y ~ S + pd.to_numeric(span) | W"), "dates", "durations")


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        pl.from_arrow,
        pa.Table.to_pandas,
        lambda t: t.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_the_year_of_a_date_without_a_time(convert):
    dated = pa.Table.from_pandas(FRAMES[0].assign(start=FRAMES[0].start.dt.date))
    found = fit([convert(dated), CHANGES["naive"](FRAMES[1])], "Y ~ S + X + start.dt.year | W")
    assert_by_hand(found, FRAMES, lambda f: [f.S, f.X, f.start.dt.year])
