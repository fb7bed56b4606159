import csv
import gzip
import os
import threading
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from qtabq.table.files import formats, read_table, read_table_and_cells, write_table
from qtabq.table.files.delimited import records

ROWS = ["Zoë,01234,1234.5,3", "NA,90210,-0.25,", "None,00501,17.125,12000"]
CLEAN = "\n".join(["name,zip,amount,count", *ROWS, ""])
EXPECTED = pd.DataFrame(
    {
        "name": ["Zoë", "NA", "None"],
        "zip": ["01234", "90210", "00501"],
        "amount": [1234.5, -0.25, 17.125],
        "count": pd.array([3, None, 12000]),
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN.replace("\n", "\n  \n"),
        CLEAN + ",,,\n,,,\n",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",3\n", ",3,\n"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        *(CLEAN.replace(",", separator) for separator in [";", "\t", "|", " , "]),
        CLEAN.replace("NA,", "\ufeffname,zip,amount,count\nNA,"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
        CLEAN.replace("-0.25,", "(0.25),NA"),
        CLEAN.replace("-0.25", "\u22120.25"),
        CLEAN.replace("-0.25", "0.25-"),
        CLEAN.replace("ë", "e\u0308"),
        GERMAN,
        GERMAN.replace("1234,5", "1.234,5").replace("12000", "12.000"),
        GERMAN.replace("1234,5", "1 234,5").replace("12000", "12 000"),
    ],
)
def test_untidy_files_give_the_clean_result(read, text):
    assert_frame_equal(read(text), EXPECTED)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Sales\n\n" + CLEAN, 1),
        ("Sales,,,\n" + CLEAN, 1),
        ("Sales, by region\n" + GERMAN, 1),
        ("sep=;\n" + GERMAN, 1),
        (CLEAN.replace("NA,", "\nSouth\nname,zip,amount,count\nNA,"), 4),
        (CLEAN.replace("NA,", ",,,\nNA,"), 3),
        (CLEAN.replace("Zoë", ",,EUR,pieces\nZoë"), 2),
        (CLEAN.replace("Zoë", ",,$,-\nZoë"), 2),
        (CLEAN + "Total,,1251.375,12003\n", 5),
        (CLEAN + "\nSource: the ledger\n", 6),
    ],
)
def test_lines_that_are_not_data_are_skipped_aloud(read, text, line):
    with pytest.warns(UserWarning, match=f"line {line}"):
        assert_frame_equal(read(text), EXPECTED)


def test_a_totals_row_is_kept_when_the_layout_is_given(read):
    assert read(CLEAN + "Total,,1,2\n", header_line=1)["name"].iloc[-1] == "Total"


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["+4912345", "+3112345"],
        ["12E3", "45"],
        ["123456789012345678901", "2"],
        ["9007199254740993", "0.5"],
        ["1e+999", "1"],
        ["192.168.100.200", "192.168.100.201"],
        ["NA", "null"],
        ["None", "1"],
        ["(1)", "(2)"],
        ["15/01/2024", "01/02/2024"],
        ["'tis", "'5"],
    ],
)
def test_text_that_a_type_would_change_stays_text(read, cells):
    assert read("k,x\n" + "".join(f"a,{cell}\n" for cell in cells))["x"].tolist() == cells


def test_long_integers_and_booleans_survive_blanks(read):
    table = read("k,id,ok\na,9007199254740993,TRUE\nb,,\nc,5,false\n")
    assert table["id"].tolist() == [9007199254740993, pd.NA, 5]
    assert table["ok"].tolist() == [True, pd.NA, False]


def test_a_row_with_one_cell_filled_is_data(read):
    assert read("a,b\nx,\ny,1\nz,\n")["a"].tolist() == ["x", "y", "z"]


@pytest.mark.parametrize("header", ["0,1,2", "country,2020,2021", ",a,b"])
def test_numbered_and_unnamed_columns(read, header):
    assert read(f"{header}\n7,5,6\n8,4,3\n").to_numpy().tolist() == [[7, 5, 6], [8, 4, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n1,2 3\n4,5,6\n", "line 3 has 2 cells.*'1,2 3'"),
        ('a,b\n"x\ny",2\n1,2,3\n4,5\n', "line 4 has 3 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ("a,b\n1,2\n3,4\n5", "line 4 has 1 cell "),
        ('a,b\n1,2\n3,"open\n5,6\n', "line 3 has a stray quote"),
        ("a,b,a\n1,2,3\n", "line 1 names two columns 'a'"),
        ("a;b\nx;1,5\ny;2.5\n", "line 3 has '2.5' in column 'b'"),
        ("a;b\n" + "x;1,5\n" * 9 + "y;soon\n", "line 11 has 'soon'"),
        ("x\n1,5\n2,5\n3,5\n", "decimal commas, pass separator=';'"),
        ("a,b\n", "no rows"),
        pytest.param("a," * 20_000, "the limit is 10,000", id="too wide"),
        (" \n", "empty"),
        ("a,b\n1,\0\n", "line 2 holds a zero byte"),
    ],
)
def test_damage_is_refused_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("content", "message", "options", "first_row"),
    [
        ("a;b\nx;1.234\n", "line 2 has '1.234'.*decimal=", {"decimal": ","}, ["x", 1234]),
        ("a;b\nx;1.234\n", "decimal=", {"decimal": "."}, ["x", 1.234]),
        ('a,b\nx,"1,234"\n', "line 2 has '1,234'", {"decimal": "."}, ["x", 1234]),
        ("a,x;b\np,q;r\n", "separator=", {"separator": ";"}, ["p,q", "r"]),
        ("5.1,3.5,x\n4.9,3.0,x\n", "header_line=0", {"header_line": 0}, [5.1, 3.5, "x"]),
        ("a\n01/02/2024\n", "line 2.*dayfirst=", {"dayfirst": True}, [pd.Timestamp("2024-02-01")]),
        ("a\n01/02/2024\n", "'01/02/2024'", {"dayfirst": False}, [pd.Timestamp("2024-01-02")]),
        ("a\nZoë\n".encode("cp1252"), "line 2.*encoding=", {"encoding": "cp1252"}, ["Zoë"]),
        ("a\nZoë\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, ["Zoë"]),
    ],
)
def test_doubt_is_refused_and_its_cure_works(read, content, message, options, first_row):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options).astype(object).iloc[0].tolist() == first_row


def test_dayfirst_is_not_overruled(read):
    with pytest.raises(ValueError, match="line 3 has '01/13/2024'"):
        read("a\n01/02/2024\n01/13/2024\n", dayfirst=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not a whole gzip"),
        ("t.parquet", b"a,b\n1,2\n", "not a whole Parquet"),
        ("t.ods", b"PK", "Save the table as CSV"),
        *(
            (f"t.{suffix}", b"a,b\n1,2\n", "not a whole")
            for suffix in ("xlsx", "xls", "dta", "sav", "xpt")
        ),
    ],
)
def test_other_formats_are_refused(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_size_limit_counts_unpacked_data(tmp_path, monkeypatch, name):
    write_table(pd.DataFrame({"a": [1] * 5000}), tmp_path / name)
    monkeypatch.setattr(formats, "MAX_BYTES", 2000)
    monkeypatch.setattr(formats, "MAX_CELLS", 2000)
    with pytest.raises(ValueError, match="which is the limit"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["t.csv", "T.CSV", "t.tsv", "t.Tsv.GZ", "t.csv.gz", "t.PARQUET"])
def test_round_trip(tmp_path, name):
    write_table(EXPECTED.set_axis([5, 5, 7]), tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), EXPECTED)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_writing_for_a_german_spreadsheet(tmp_path):
    write_table(EXPECTED, tmp_path / "t.csv", separator=";", decimal=",")
    assert (tmp_path / "t.csv").read_text("utf-8") == GERMAN


def test_many_rows_agree_with_pandas(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40_000), "k": rng.choice(["a", "b,c"], 40_000)})
    table.to_csv(tmp_path / "t.csv", index=False)
    assert_frame_equal(read_table(tmp_path / "t.csv"), table, check_exact=True)


TEXT = st.text("ab=+-@'\",;\t\r\n |é", min_size=1, max_size=6).filter(lambda t: t == t.strip())


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(TEXT, min_size=1, max_size=5), st.booleans(), st.sampled_from(["csv", "tsv"]))
def test_any_text_survives_a_round_trip(tmp_path_factory, texts, alone, suffix):
    table = pd.DataFrame({"text": texts} if alone else {"text": texts, "n": range(len(texts))})
    path = tmp_path_factory.getbasetemp() / f"round-trip.{suffix}"
    write_table(table, path)
    with warnings.catch_warnings(action="error"):
        assert_frame_equal(read_table(path), table)


def test_a_lone_column_keeps_its_missing_values(tmp_path):
    table = pd.DataFrame({"x": [1.5, np.nan, 2.5]})
    write_table(table, tmp_path / "t.csv")
    assert_frame_equal(read_table(tmp_path / "t.csv"), table)


@pytest.mark.parametrize("dtype", [object, "category", "string", pd.ArrowDtype(pa.string())])
def test_formulas_stay_text(tmp_path, dtype):
    risky, safe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"], ["-5", "-$1.50", "<=50K", "-", "+"]
    table = pd.DataFrame({"=name": pd.Series(risky + safe, dtype=dtype), "n": -1.5})
    write_table(table, tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["'=name", "n"], *([t, "-1.5"] for t in [*("'" + r for r in risky), *safe])]
    assert read_table(tmp_path / "t.csv")["=name"].tolist() == risky + safe


def test_parquet_keeps_long_integers_and_a_named_index(tmp_path):
    pq.write_table(pa.table({"id": [2**53 + 1, None]}), tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet")["id"].tolist() == [2**53 + 1, pd.NA]
    EXPECTED.set_index("name").to_parquet(tmp_path / "b.parquet")
    assert_frame_equal(read_table(tmp_path / "b.parquet"), EXPECTED)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "t.parquet"
    write_table(EXPECTED, path)
    with pytest.raises(ValueError, match="column mixed"):
        write_table(pd.DataFrame({"mixed": [1, [2]]}), path)
    assert_frame_equal(read_table(path), EXPECTED)
    assert list(tmp_path.iterdir()) == [path]


def test_bad_destinations(tmp_path):
    with pytest.raises(ValueError, match=r"end its name in \.csv"):
        write_table(EXPECTED, tmp_path / "t.sav")
    with pytest.raises(FileNotFoundError, match="create the folder"):
        write_table(EXPECTED, tmp_path / "absent" / "t.csv")
    with pytest.raises(ValueError, match="two columns are named '1'"):
        write_table(pd.DataFrame({1: [0], "1": [0]}), tmp_path / "t.csv")


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.lists(TEXT, min_size=2, max_size=4), max_size=4),
    st.sampled_from(["\r\n", "\n", "\r"]),
    st.sampled_from(",§"),
)
def test_rows_are_split_as_they_were_written_and_know_their_lines(rows, end, separator):
    expected, data = [], b""
    for row in rows:
        expected.append((len(data.splitlines()) + 1, row))
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in row)
        data += (separator.join(quoted) + end).encode()
    assert list(records(data.splitlines(keepends=True), separator)) == expected


def test_a_long_cell_is_read_and_the_csv_module_is_left_as_it_was(read):
    before = csv.field_size_limit()
    assert len(read("a,b\n1," + "x" * 200_000)["b"][0]) == 200_000
    assert csv.field_size_limit() == before


PEOPLE = {
    "an address": lambda i: f"Ann {chr(65 + i)},u{i}@example.org",
    "a date": lambda i: f"Ann {chr(65 + i)},19{50 + i}-01-02",
    "a date in words": lambda i: f"Ann {chr(65 + i)},{1 + i} March 1980",
    "an amount": lambda i: f"Ann {chr(65 + i)},${i}00.50",
    "a telephone": lambda i: f"Ann {chr(65 + i)},(555) 010-{1000 + i}",
    "an answer withheld": lambda i: f"u{i}@example.org,{i or 'refused'}",
    "one whole number": lambda i: f"Ann {chr(65 + i)},{52000 + 7 * i}",
    "a label of its own": lambda i: f"{'staff' if i else 'boss'},{i}.5",
    "a blank": lambda i: f"Ann {chr(65 + i)},{i or 'NA'},{i}.5",
    "one label among words": lambda i: f"Ann {chr(65 + i)},{chr(65 + i) * 2},Lee {chr(90 - i)},EU",
    "only words": lambda i: f"Ann {chr(65 + i)},Lee {chr(90 - i)}",
    "two rising numbers": lambda i: f"{1 + i % 7},{6 + i % 3}",
    "labels": lambda i: f"Ann {chr(65 + i)},{'FM'[i % 2]},{['Leeds', 'York'][i % 3 > 0]}",
}


@pytest.mark.parametrize("person", PEOPLE.values(), ids=PEOPLE)
def test_the_first_person_is_never_taken_for_the_header(read, person):
    text = "\n".join(map(person, range(25)))
    with pytest.raises(ValueError, match="line 1 looks like data"):
        read(text)
    assert len(read(text, header_line=0)) == 25


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("smoker,age", "smoker,40"),
        ("smoker,sex", "smoker,F"),
        ("shop,2024-01,2024-02", "north,5,6"),
        ("id,1,5,10", "7,0.5,0.25,0.1"),
        ("mail,25%,50%", "a@example.org,1,2"),
    ],
)
def test_names_that_resemble_data_are_names(read, header, row):
    assert list(read(header + f"\n{row}" * 25)) == header.split(",")


@pytest.mark.parametrize(
    "line",
    [
        "41,day,x",
        "41,day,x,y",
        "41",
        '41,"day',
        '41,"a" b',
        "41;a;b;c;d",
        "Total,9",
        "41,\0",
        "41,\udcff",
        "age,ward,",
    ],
)
@pytest.mark.parametrize("place", [1, 2, 4])
def test_without_inference_one_line_is_at_most_one_row_and_changes_no_other(read, line, place):
    lines = ["age,ward,", "40,day,", '07,"long, stay",', ",NA,"]
    alone = read("\n".join(lines), infer=False)
    assert alone.fillna("").to_numpy().tolist() == [
        ["40", "day", ""],
        ["07", "long, stay", ""],
        ["", "NA", ""],
    ]
    lines.insert(place, line)
    more = read("\n".join(lines).encode(errors="surrogateescape"), infer=False)
    others = more.drop(place - 1) if len(more) > len(alone) else more
    assert_frame_equal(others.reset_index(drop=True), alone)


def test_without_inference_a_file_may_have_no_rows_or_no_cells(read):
    for text, rows in (("a,b\n", 0), ("a,b\n1,\n", 1)):
        assert read(text, infer=False, decimal=",", dayfirst=True).shape == (rows, 2)


def test_without_inference_options_apply_to_each_cell(read):
    table = read(
        "a;b\n1.234,5;1/2/24\n007;31.12.1999 10:00\n", infer=False, decimal=",", dayfirst=True
    )
    assert table.to_numpy().tolist() == [["1234.5", "2024-02-01"], ["007", "1999-12-31 10:00"]]


def test_spaces_may_follow_a_closing_quote(read):
    assert read('a,b\n"x,y" , 1\n').iloc[0].tolist() == ["x,y", 1]


@pytest.mark.parametrize(
    "labels",
    [
        ["3.1", "3.10"],
        ["3.8", "3.9", "3.10", "3.11"],
        ["250.0", "250.00", "486", "401.9"],
        [f"{major}.{minor}" for major in range(1, 6) for minor in range(13)],
    ],
)
def test_labels_that_differ_by_a_last_zero_stay_text(read, labels):
    assert read("k,x\n" + "".join(f"a,{x}\n" for x in labels * 5))["x"].tolist() == labels * 5


@pytest.mark.parametrize(
    "cells",
    [
        ["5", "5.0", "7.25"] * 5,
        ["1.50", "2.00", "7.25"] * 5,
        ["3.10", "3.1", "4.5", "6.25"],
        [f"{x / 10:.{digits}f}" for x in range(90) for digits in (1, 2)] * 5,
        [f"{x / 20:#.3g}" for x in range(100, 300)] * 5,
    ],
)
def test_measurements_with_uneven_decimals_are_numbers(read, cells):
    found = read("k,x\n" + "".join(f"a,{x}\n" for x in cells))["x"]
    assert found.tolist() == list(map(float, cells))


def test_settled_dates_reach_past_2262(read):
    found = read("a\n1/2/24 3:04 PM\n31/12/9999\n", dayfirst=True)["a"]
    assert found.tolist() == [pd.Timestamp("2024-02-01 15:04"), pd.Timestamp("9999-12-31")]


def test_cells_can_be_copied_as_typed(tmp_path):
    text = "n,price,ok,note\n1,1.50,TRUE,'=1+1\nNA,2e+3,false,\n"
    (tmp_path / "in.csv").write_text(text)
    table, cells = read_table_and_cells(tmp_path / "in.csv")
    write_table(cells, tmp_path / "out.csv")
    assert table["price"].tolist() == [1.5, 2000] and (tmp_path / "out.csv").read_text() == text


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read_and_never_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with pytest.raises(OSError, match="it is a pipe"):
        write_table(EXPECTED, pipe)
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert_frame_equal(read_table(pipe), EXPECTED)
    assert pipe.is_fifo()


def test_a_row_that_groups_the_columns_is_a_title(tmp_path):
    (tmp_path / "t.csv").write_text("Who,Size,,\nname,a,b,c\n" + "x,1,2,3\ny,4,5,6\n")
    with pytest.warns(match="line 1"):
        table = read_table(tmp_path / "t.csv")
    assert table.to_dict("list") == {"name": ["x", "y"], "a": [1, 4], "b": [2, 5], "c": [3, 6]}
