"""Whatever its dtype and spelling, a column comes back as it was, also from a saved model."""

import datetime as dt
import re
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import qtabq
from qtabq.table import infer_type

ROWS = 240
LAST_DAY, LAST_SECOND = dt.datetime(9999, 12, 31), dt.datetime(9999, 12, 31, 23, 59, 59)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def arrow(kind):
    return pd.ArrowDtype(kind)


def day(k):
    return dt.datetime(2021, 1, 1) + dt.timedelta(k)


def moment(k):
    return day(k) + dt.timedelta(seconds=k * 7919 % 86_400, milliseconds=k)


def us_date(k):
    return f"{day(k).month}/{day(k).day}/{day(k):%y}"


def zoned(zone, unit, *sentinels):
    stamps = [pd.Timestamp(x, tz="UTC") for x in sentinels]
    return (
        (lambda k: pd.Timestamp(day(k)).tz_localize(zone)),
        pd.DatetimeTZDtype(unit, zone),
        stamps,
    )


# name: (the k-th usual cell, the dtype, the sentinels and words that may stand beside it)
COLUMNS = {
    "int64": (int, "int64", [2**63 - 1, -(2**63), 2**63 - 2, -9999]),
    "uint64": (int, "UInt64", [2**64 - 1, 2**63]),
    "int16": (int, "Int16", [32767, -32768]),
    "arrow int": (int, "int64[pyarrow]", [2**63 - 1]),
    "python int": (int, object, [10**30 + 1, "refused", "n/a"]),
    "float": (lambda k: k / 100, "float64", [np.finfo(float).max, -1e30, 999_999_999_999_999.0]),
    "float32": (lambda k: k / 10, "float32", [np.finfo("float32").max, -9999.0]),
    "arrow float": (lambda k: k / 10, "float[pyarrow]", [-9999.0]),
    "arrow double": (lambda k: k / 100, "double[pyarrow]", [1e20]),
    "sparse": (lambda k: k / 10, pd.SparseDtype(float, 0.0), [0.0]),
    "python float": (lambda k: k / 10, object, ["<5", -999]),
    "decimal": (lambda k: Decimal(k) / 100, object, [Decimal("99999999999999999999.99")]),
    "arrow decimal": (lambda k: Decimal(k) / 100, arrow(pa.decimal128(9, 2)), [Decimal(-999)]),
    "nanoseconds": (day, "M8[ns]", [pd.Timestamp.max, pd.Timestamp.min, dt.datetime(1900, 1, 1)]),
    "seconds": (day, "M8[s]", [LAST_DAY, LAST_SECOND, dt.datetime.min]),
    "python datetime": (day, object, [dt.datetime.max, dt.datetime.min, "unknown"]),
    "python date": (lambda k: day(k).date(), object, [dt.date.max, dt.date.min, "open", 0]),
    "python span": (dt.timedelta, object, [dt.timedelta.max]),
    "old dates": (lambda k: str(dt.date(1400, 1, 1) + dt.timedelta(k)), object, []),
    "arrow date": (lambda k: day(k).date(), arrow(pa.date32()), [dt.date.max]),
    "arrow time": (day, arrow(pa.timestamp("us")), [LAST_SECOND]),
    "arrow zone": (zoned("Asia/Tokyo", "s")[0], arrow(pa.timestamp("s", "Asia/Tokyo")), []),
    "zoneinfo": zoned(ZoneInfo("Europe/London"), "us", LAST_DAY),
    "named zone": zoned("America/New_York", "ns", "2262-01-01"),
    "offset": zoned(dt.timezone(dt.timedelta(hours=5.5)), "ms", LAST_DAY),
    "arrow's offset": zoned(pa.scalar(0, pa.timestamp("s", "+01:00")).as_py().tzinfo, "ns"),
    "span": (lambda k: dt.timedelta(minutes=k), "m8[ns]", [pd.Timedelta.max]),
    "period": (lambda k: pd.Period(day(k), "D"), "period[D]", [pd.Period("9999-12-31", "D")]),
    "digits": (lambda k: int(f"{day(k):%Y%m%d}"), "int64", [0, 99991231, 99999999, -1]),
    "float digits": (lambda k: float(f"{day(k):%Y%m%d}"), "float64", [0.0, 99991231.0]),
    "text digits": (lambda k: f"{day(k):%Y%m%d}", object, ["0", "99991231", "00000000"]),
    "iso": (lambda k: f"{day(k):%Y-%m-%d}", "string", ["9999-12-31", "0000-00-00", "0001-01-01"]),
    "us dates": (us_date, object, ["12/31/9999", "?"]),
    "weekdays": (lambda k: f"{day(k):%a, %d %b %Y %H:%M} -0500", object, []),
    "oracle": (lambda k: f"{day(k):%d-%b-%Y}".upper(), object, ["31-DEC-4712"]),
    "local text": (lambda k: f"{day(k):%Y-%m-%d}T01:00+01:00", object, ["9999-12-31T23:59+01:00"]),
    "money": (lambda k: f"${k - 99:.2f}", arrow(pa.string()), ["$999999.00", "free"]),
    "trailing minus": (lambda k: f"{abs(k - 99) / 4:.2f}" + "-" * (k < 99), object, ["-"]),
    "typeset": (lambda k: f"{(k - 99) / 10:+.1f}".replace("-", "\u2212"), object, ["n/a"]),
    "swiss": (
        lambda k: f"{k * 50:,}".replace(",", "'"),
        "string[pyarrow]",
        ["0.0", str(2**63 - 1)],
    ),
    "french": (lambda k: f"{k * 12.5:,.2f} €".replace(",", " ").replace(".", ","), object, ["?"]),
    "repr": (lambda k: str(k / 4), arrow(pa.large_string()), ["7.50", "1e+30"]),
}


def fit(values):
    table = pd.DataFrame({"g": np.resize(list("abcab"), len(values)), "v": values})
    return qtabq.QuantumSynthesizer(random_state=0, progress=False).fit(table)


def resample(values, rows=2000):
    return fit(values).sample(rows, random_state=0)["v"]


def column(cells, dtype):
    if isinstance(dtype, pd.ArrowDtype):
        return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells, dtype.pyarrow_dtype)))
    return pd.Series(cells, dtype=dtype)


@pytest.mark.parametrize("name", COLUMNS)
@settings(
    max_examples=3,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    seed=st.sampled_from(range(99)),
    left_out=st.sets(st.sampled_from(range(4))),
    missing=st.booleans(),
)
def test_cells_come_back(name, tmp_path, seed, left_out, missing):
    usual, dtype, specials = COLUMNS[name]
    specials = [cell for i, cell in enumerate(specials) if i not in left_out]
    cells = [usual(k) for k in np.random.default_rng(seed).integers(1, 400, ROWS).tolist()]
    cells += [*specials, *[None] * (missing and dtype != "int64")] * 30
    real = column(cells, dtype)
    model = fit(real)
    model.save(tmp_path / "model")
    made = qtabq.load(tmp_path / "model").sample(3000, random_state=0)["v"]

    assert model.schema_.by_name["v"].kind in ("numeric", "datetime")
    assert not any(isinstance(x, dt.date) for x, _ in model.schema_.by_name["v"].scale.blanks)
    assert made.dtype == real.dtype
    assert made.isna().mean() == pytest.approx(real.isna().mean(), rel=0.4, abs=0)
    allowed = column([*specials, *map(usual, range(400))], dtype).astype(object).tolist()
    found = made.dropna().astype(object).tolist()
    assert {(type(x), x) for x in found if not isinstance(x, dt.datetime | dt.timedelta)} <= {
        (type(x), x) for x in allowed
    }
    assert set(found) <= set(allowed)
    for special in allowed[: len(specials)]:
        assert found.count(special) / len(made) == pytest.approx(30 / len(real), rel=0.4), special


@pytest.mark.parametrize(
    "labels",
    [
        ["3.8", "3.9", "3.10", "3.11"],
        ["250.0", "250.00", "486", "401.9"],
        ["1:0", "2:1", "0:0"],
        ["1E1", "2E5", "3E4"],
        ["9:30", "09:30", "10:15"],
        ["1", "2", "3", "4", "5+", "refused", "0", "6", "7", "8"],
        ["2024-01-05", "5 Jan 2024", "2024-02-01"],
        [f"{major}.{minor}" for major in range(1, 4) for minor in range(13)],
    ],
)
def test_labels_that_look_like_numbers_or_times_stay_apart(labels):
    values = pd.Series(labels * 30)
    assert infer_type(values).kind == "categorical"
    assert set(resample(values)) == set(labels)


@pytest.mark.parametrize(
    "dtype",
    [
        "string",
        arrow(pa.large_string()),
        arrow(pa.dictionary(pa.int8(), pa.string())),
        pd.CategoricalDtype(pd.Index(["x", "y"], dtype="string")),
        "string[pyarrow_numpy]" if pd.__version__ < "2.3" else pd.StringDtype(na_value=np.nan),
    ],
    ids=str,
)
def test_labels_keep_their_dtype(dtype):
    real = column(["x", "y", None] * 20, dtype)
    made = resample(real)
    assert made.dtype == real.dtype and set(made.dropna()) == {"x", "y"} and made.hasnans


def test_numbers_among_many_or_common_words_are_labels():
    numbers = [f"{250 + k / 10:.1f}" for k in range(90)]
    assert infer_type(pd.Series([*numbers, *(f"V{k}" for k in range(15))] * 9)).scale is None
    assert infer_type(pd.Series([*numbers, *["none due", "waived", "late"] * 99])).scale is None
    assert infer_type(pd.Series([*numbers, *["waived"] * 900])).kind == "numeric"


def test_an_empty_arrow_column_stays_empty():
    real = column([None] * 20, arrow(pa.null()))
    made = resample(real)
    assert made.dtype == real.dtype and made.isna().all()


def test_a_rare_word_among_numbers_is_pooled_and_not_made_missing():
    made = resample([*np.arange(200) / 4, "ask Jo", "moved to Leeds"])
    assert made.notna().all() and {x for x in made if isinstance(x, str)} == {"(other)"}


def test_one_subjects_spelling_is_not_stored():
    values = pd.Series([*(f"{k / 4}" for k in range(200)), *["12.340"] * 8, *["ask Jo"] * 8])
    subjects = np.r_[:200, [200] * 8, [201] * 8]
    assert re.search("12.340.*", repr(infer_type(values).scale))
    assert not re.search("12.34|Jo", repr(infer_type(values, subjects).scale))


def test_milliseconds_keep_their_three_digits():
    made = resample([moment(k).isoformat(timespec="milliseconds") + "Z" for k in range(200)])
    assert made.str.fullmatch(r"2021-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z").all()


@pytest.mark.parametrize("name", ["int64", "nanoseconds", "seconds", "digits", "iso"])
def test_a_sentinel_can_be_asked_for(name):
    usual, dtype, specials = COLUMNS[name]
    special = specials[name == "digits"]
    model = fit(column([*map(usual, range(0, 600, 3)), *[special] * 50], dtype))
    assert (model.sample(5, conditions={"v": special})["v"] == special).all()


@pytest.mark.parametrize(
    "text", ["86.54-", "\u22127.5", "8'123.40", "(1,200.50)", "1.5e-07", ".5", "1\u00a0234.5"]
)
def test_a_frame_reads_the_numbers_that_a_file_does(text, tmp_path):
    cells = pd.DataFrame({"k": "a", "x": [text, "1.25", "NA", "#DIV/0!", "30"]})
    cells.to_csv(tmp_path / "t.csv", index=False)
    in_file = qtabq.read_table(tmp_path / "t.csv")["x"]
    assert in_file.dtype == float
    np.testing.assert_array_equal(infer_type(cells["x"]).numbers(cells["x"]), in_file)


@pytest.mark.parametrize("spelling", ["0{}", "+4917{}", "{}E3", "555 123 {}", "9000000000000{}"])
def test_codes_are_no_numbers(spelling):
    assert infer_type(pd.Series(map(spelling.format, range(100, 400)))).scale is None


@pytest.mark.parametrize("name", ["nanoseconds", "float"])
def test_bins_of_equal_width_do_not_reach_out_to_sentinels(name):
    usual, dtype, specials = COLUMNS[name]
    table = pd.DataFrame({"v": column([*map(usual, range(1, 300)), *specials * 30], dtype)})
    model = qtabq.QuantumSynthesizer(ansatz="layered", depth=1, restarts=1, random_state=0)
    allowed = column([*map(usual, range(400)), *specials], dtype)
    assert model.fit(table).sample(3000, random_state=0)["v"].isin(allowed).all()


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
@pytest.mark.parametrize(
    "names",
    [
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["group", "wave"]),
        pd.Index(["a", "b"], name="item"),
    ],
)
def test_the_column_index_keeps_its_level_names(names, ansatz):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (60, 2)), columns=names)
    model = qtabq.QuantumSynthesizer(ansatz=ansatz, depth=1, restarts=1, random_state=0).fit(table)
    pd.testing.assert_index_equal(model.sample(5).columns, names)
