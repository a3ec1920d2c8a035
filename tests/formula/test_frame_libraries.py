"""One table gives the same numbers from every frame library, and pickles only what is named."""

import copy
import datetime
import pickle
import subprocess
import sys

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from input_checks import EXP, assert_refused, assert_same, both, fit
from models import model, samples

import proxsurr as ps

FRAMES = samples(300)


def dask_type(kind):
    return None if kind == pa.string_view() else pd.ArrowDtype(kind)  # Dask cannot split views.


LIBRARIES = {
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
    "arrow": lambda table: table,
    "stream": lambda table: table.to_reader(100),
    "duckdb": duckdb.from_arrow,
    "dask": lambda table: dd.from_pandas(table.to_pandas(types_mapper=dask_type), 3),
}
TYPES = {
    "age": [pa.int8(), pa.uint8(), pa.int64(), pa.float32(), pa.decimal128(22, 2)],
    "gpa": [pa.float32(), pa.float64()],
    "flag": [pa.bool_(), pa.int8()],
    "A": [pa.bool_(), pa.uint8(), pa.float32()],
    "site": [pa.int64(), pa.uint64(), pa.decimal128(38, 0)],
    "region": [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
    "born": [pa.date32(), pa.timestamp("ms"), pa.timestamp("ns")],
    "wait": [pa.duration("ms"), pa.duration("ns")],
}


def convert(library, frame):
    return LIBRARIES[library](pa.Table.from_pandas(frame, preserve_index=False))


def typed(frame, types, rng):
    """Give an Arrow table with nulls in every column, and the frame's complete rows."""
    nulls = {name: rng.random(len(frame)) < 0.01 for name in frame}
    exact = frame.assign(site=10**17 + frame.site)
    columns = {name: pa.array(exact[name].to_numpy(), mask=nulls[name]) for name in frame}
    table = pa.table({name: c.cast(types.get(name, c.type)) for name, c in columns.items()})
    return table, frame.mask(pd.DataFrame(nulls))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("library", LIBRARIES)
def test_one_table_gives_the_same_numbers_from_every_library(library, seed):
    rng = np.random.default_rng([seed, 1])
    # Over the seeds each frame takes every type, and never the same as the other.
    typings = [{n: types[i % len(types)] for n, types in TYPES.items()} for i in (seed, seed + 1)]
    frames = both(
        samples(300, seed),
        age=lambda f: rng.integers(18, 100, len(f)),
        gpa=lambda f: rng.integers(29, 36, len(f)) / 10,
        flag=lambda f: rng.integers(0, 2, len(f)),
        cohort=lambda f: rng.integers(0, 2, len(f)),
        born=lambda f: pd.to_datetime(rng.integers(0, 9000, len(f)), unit="D"),
        wait=lambda f: pd.to_timedelta(rng.integers(0, 900, len(f)), unit="h"),
    )
    tables, clean = zip(
        *(typed(*pair, rng) for pair in zip(frames, typings, strict=True)), strict=True
    )
    terms = "S + X + I(age**2) + I(gpa > 3.2) + flag + region + born.dt.year + wait.dt.days"
    found, expected = (
        fit(pair, f"Y ~ {terms} | W", weights="weight", groups="site")
        for pair in (list(map(LIBRARIES[library], tables)), clean)
    )
    pd.testing.assert_frame_equal(found.samples, expected.samples)
    for numbers in (
        lambda result: result.summary_frame(),
        lambda result: result.iv_diagnostic().table,
        lambda result: result.subgroup_effects("cohort").summary_frame(),
    ):
        np.testing.assert_allclose(numbers(found), numbers(expected), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("library", [name for name in LIBRARIES if name != "dask"])
def test_what_needs_the_rows_in_memory(library):
    found, expected = model(*(convert(library, f) for f in FRAMES)), model(*FRAMES)
    assert_same(found.fit(), expected.fit())
    pd.testing.assert_series_equal(
        found.fit().predict(convert(library, FRAMES[0])), expected.fit().predict()
    )
    options = {"repeats": 1, "cov_type": "cluster", "groups": "site", "propensity": "region"}
    np.testing.assert_allclose(*(m.fit_crossfit(**options).params for m in (found, expected)))
    options = {"instruments": "Z", "treatment": "A", "splits": 2, "benchmark": "aipw"}
    tables = [
        ps.validate("Y ~ S + X | W", data=data, **options).estimates
        for data in (convert(library, FRAMES[0]), FRAMES[0])
    ]
    pd.testing.assert_frame_equal(*tables)


def test_unused_columns_are_not_converted_or_computed():
    def polars(frame):
        odd = {
            "big": pl.lit(2**100, pl.Int128),
            "at": datetime.time(9),
            "^.*$": pl.struct("S", "X"),
        }
        return pl.from_pandas(frame).with_columns(**odd)

    expected = fit(FRAMES)
    assert_same(fit(list(map(polars, FRAMES))), expected)
    failing = pl.col("region").cast(pl.Int8).alias("bad")
    assert_same(fit([pl.from_pandas(f).lazy().with_columns(failing) for f in FRAMES]), expected)
    relations = [duckdb.from_df(f).select("*, error('read') AS bad") for f in FRAMES]
    assert_same(fit(relations), expected)
    with pytest.raises(ps.ProxsurrError, match=r"query for the .* sample failed"):
        fit(relations, groups="bad")


def test_ids_that_only_other_libraries_have():
    expected = fit(FRAMES, groups="site")
    wide = pl.col("site").cast(pl.Int128) + 2**100
    assert_same(
        fit([pl.from_pandas(f).with_columns(wide) for f in FRAMES], groups="site"), expected
    )
    for ids in ("md5(site::VARCHAR)::UUID", "site::HUGEINT + 100000000000000000000"):
        relations = [duckdb.from_df(f).select(f"*, {ids} AS id") for f in FRAMES]
        assert_same(fit(relations, groups="id"), expected)


def test_polars_without_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import numpy as np, polars as pl, proxsurr as ps
rows = ps.datasets.simulate_gaussian(10, 200).observational
rows = rows.assign(site=rows.index % 20, text=np.where(rows.X > 0, "a", "b"))
frame = pl.DataFrame({name: rows[name].tolist() for name in rows})
fits = [
    ps.fit_index("Y ~ S + text", observational=data, cov_type="cluster", groups="site")
    for data in (rows, frame, frame.lazy())
]
for fit in fits:
    np.testing.assert_allclose(fit.summary_frame(), fits[0].summary_frame())
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_query_may_give_its_rows_in_a_new_order_each_time():
    seeds = iter(range(100))

    def shuffled(frame):
        return (
            pl.from_pandas(frame)
            .lazy()
            .map_batches(lambda rows: rows.sample(fraction=1, shuffle=True, seed=next(seeds)))
        )

    found, expected = fit(list(map(shuffled, FRAMES))), fit(FRAMES)
    index = found.predict()
    np.testing.assert_allclose(*(r.subgroup_effects("region").params for r in (found, expected)))
    clustered = [r.model.fit(cov_type="cluster", groups="site").bse for r in (found, expected)]
    np.testing.assert_allclose(*clustered)
    pd.testing.assert_series_equal(found.predict(), index)


def test_a_file_that_changes_under_a_query(tmp_path):
    FRAMES[0].to_parquet(path := tmp_path / "trial.parquet")
    found = fit([duckdb.read_parquet(str(path)), FRAMES[1]])
    FRAMES[0].assign(S=0.0).to_parquet(path)
    assert_same(found, fit(FRAMES))
    assert str(found.summary()) == str(fit(FRAMES).summary())
    assert_refused(lambda: found.subgroup_effects("region"), EXP, "'region'", "other rows")


def test_a_stream_cannot_be_used_twice():
    stream = convert("stream", FRAMES[0])
    fit([stream, FRAMES[1]])
    assert_refused(lambda: fit([stream, FRAMES[1]]), EXP, "only once")


def test_changing_a_polars_frame_later_changes_nothing():
    trial = pl.from_pandas(FRAMES[0])
    built = model(trial, FRAMES[1])
    trial[0, "S"] = 99.0
    trial.drop_in_place("Y")
    assert_same(built.fit(), fit(FRAMES))


@pytest.mark.parametrize("label", [pd.NA, np.nan, None, ("a", 1), pd.Timestamp(0)], ids=repr)
def test_an_unused_header_that_is_not_text(label):
    frames = [
        f.set_axis(pd.Index([label if c == "W2" else c for c in f], dtype=object), axis=1)
        for f in FRAMES
    ]
    assert_same(model(*frames).fit(), model(*FRAMES).fit())


@pytest.mark.parametrize("split", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 2)])
@pytest.mark.parametrize("year", [2019, 2019.0])
def test_columns_labelled_with_numbers(split, year):
    frames = [split(frame.rename(columns={"S": year, "site": 7})) for frame in FRAMES]
    found = fit(frames, 'Y ~ Q("2019") + X | W', groups="7")
    np.testing.assert_allclose(found.summary_frame(), fit(FRAMES, groups="site").summary_frame())
    assert_refused(lambda: fit(frames, 'Y ~ Q("2019") | W', groups=7), 'pass "7"')


SECRET = "Maximiliana Featherstonehaugh"
PRIVATE = both(FRAMES, person=SECRET, salary=123456.789)


def assert_private(thing):
    payload = pickle.dumps(thing)
    assert SECRET[4:].encode() not in payload and b"salary" not in payload
    assert np.float64(123456.789).tobytes() not in payload
    return pickle.loads(payload)


@pytest.mark.parametrize("library", ["numpy", *LIBRARIES])
def test_a_pickle_holds_only_the_named_columns(library):
    frames = PRIVATE if library == "numpy" else [convert(library, frame) for frame in PRIVATE]
    built = model(*frames, "Y ~ S + X + region | W", weights="weight")
    unfitted = assert_private(built)
    result = built.fit(cov_type="cluster", groups="site")
    result.subgroup_effects("person")
    restored = assert_private(result)
    assert str(restored.summary()) == str(result.summary())
    np.testing.assert_allclose(unfitted.fit().params, result.params)
    assert unfitted.fit().iv_diagnostic().nobs == len(FRAMES[0])
    np.testing.assert_allclose(*(r.iv_diagnostic().table for r in (restored, result)))
    np.testing.assert_allclose(*(r.subgroup_effects("region").bse for r in (restored, result)))
    assert_refused(lambda: restored.subgroup_effects("person"), EXP, "'person'", "pickle dropped")
    assert len(copy.deepcopy(result).subgroup_effects("person").params) == 1


def test_a_pickle_outlives_the_file_of_a_lazy_frame(tmp_path):
    pq.write_table(pa.Table.from_pandas(PRIVATE[0]), path := tmp_path / "trial.parquet")
    results = [fit([read(path), FRAMES[1]]) for read in (pl.scan_parquet, dd.read_parquet)]
    payload = pickle.dumps(results)
    path.unlink()
    for restored in pickle.loads(payload):
        np.testing.assert_allclose(restored.predict(), fit(FRAMES).predict())


def test_a_column_cut_from_another_does_not_carry_it_into_a_pickle():
    def cut(frame):
        whole = pl.from_pandas(frame).with_columns(
            person=pl.col("region") + " of the world " + SECRET
        )
        return whole.with_columns(region=pl.col("person").str.slice(0, 16))

    for export in (cut, lambda f: pa.table(cut(f)).to_pandas(types_mapper=pd.ArrowDtype)):
        assert_private(fit(list(map(export, FRAMES)), "Y ~ S + X + region | W"))


def test_pickles_of_the_other_results():
    exp, obs = PRIVATE
    exp.attrs["contact"] = SECRET
    options = {"treatment": "A", "experimental": exp, "observational": obs}
    folds = both(PRIVATE, fold=lambda f: f.index % 3, chance=0.5)
    crossfit = model(*folds).fit_crossfit(folds="fold", propensity={1: "chance"})
    assert str(assert_private(crossfit).summary()) == str(crossfit.summary())
    assert_private(ps.horizon_curve("Y ~ X | W", periods=["S"], instruments="Z", **options))
    assert_private(ps.validate("Y ~ S | W", instruments="Z", treatment="A", data=exp, splits=2))
    assert_private(ps.fit_index("Y ~ S", observational=obs).estimate(exp, treatment="A"))
    assert_private(ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=exp).fit(repeats=1))
