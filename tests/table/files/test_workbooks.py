import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from qtabq import read_table, write_table
from qtabq.cli import main

TABLE = pd.DataFrame(
    {
        "name": ["Zoë", "NA", "=1+1"],
        "zip": ["01234", "90210", "00501"],
        "amount": [1.234, -0.25, np.nan],
        "count": pd.array([3, None, 12000]),
        "paid": [True, False, True],
        "day": pd.to_datetime(["2024-01-02 00:00", None, "1999-12-31 10:30"]).as_unit("ns"),
    }
)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_table_comes_back_and_its_text_is_no_formula(tmp_path):
    write_table(TABLE, path := tmp_path / "T.XLSX")
    assert_frame_equal(read_table(path), TABLE)
    assert openpyxl.load_workbook(path).active["A4"].data_type == "s"


def test_what_excel_would_change_is_written_as_text(tmp_path):
    row = [2**53 + 1, np.inf, pd.Timestamp("1850-01-02"), pd.Timestamp("2024-01-02", tz="UTC")]
    write_table(pd.DataFrame([row], columns=list("abcd")), tmp_path / "t.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.values)[1] == tuple(
        map(str, row)
    )
    with pytest.raises(ValueError, match=r"column 'a' holds.*control characters"):
        write_table(pd.DataFrame({"a": ["bell\a"]}), tmp_path / "t.xlsx")


def test_a_sheet_as_people_lay_it_out(tmp_path):
    rows = [["Sales"], [], [None, "zip", "kg", "price"], [None, 2134, 1.234, "1,5"]]
    rows += [[None, 90210, "#N/A", "2,25"], [None, 501, 3, "7"], [None, "Total", 4.234, 10.75]]
    book = workbook(path := tmp_path / "t.xlsx", sales=rows)
    for cell in book["sales"]["B"]:
        cell.number_format = "00000"
    book.save(path)
    with pytest.warns(match=r"line 1 .*line 7"):
        table = read_table(path)
    expected = {
        "zip": ["02134", "90210", "00501"],
        "kg": [1.234, np.nan, 3],
        "price": [1.5, 2.25, 7],
    }
    assert_frame_equal(table, pd.DataFrame(expected))


def test_one_of_several_sheets_must_be_named(tmp_path):
    workbook(path := tmp_path / "t.xlsx", notes=[["Read me"]], data=[["a"], [1]])
    with pytest.raises(ValueError, match=r"\['notes', 'data'\].*sheet="):
        read_table(path)
    with pytest.raises(ValueError, match="no sheet 'Data'"):
        read_table(path, sheet="Data")
    assert read_table(path, sheet="data")["a"].tolist() == [1]
    workbook(path, notes=[["Read me"]], data=[["a", "b"], [1, 2]])
    assert list(read_table(path)) == ["a", "b"]


def test_without_inference_each_cell_keeps_its_own_type(tmp_path):
    cells = [True, 1, "1", 0.5, dt.datetime(2024, 1, 2)]
    workbook(tmp_path / "t.xlsx", data=[["a"], *([cell] for cell in cells)])
    assert list(map(repr, read_table(tmp_path / "t.xlsx", infer=False)["a"])) == list(
        map(repr, cells)
    )


def test_the_commands_take_workbooks(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 90, 400), "ward": rng.choice(["a", "b"], 400)})
    real, train, rest, rows = (
        str(tmp_path / f"{n}.xlsx") for n in ("real", "train", "rest", "rows")
    )
    write_table(table, real)
    assert main(["split", real, train, rest]) == 0
    assert main(["synthesize", train, "-o", rows, "--seed", "0"]) == 0
    assert pd.read_excel(rows).dtypes.equals(table.dtypes)
    assert main(["audit", rows, train, rest]) == 0
