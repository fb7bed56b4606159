from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from qtabq import read_table, write_table
from qtabq.cli import main

CODES = pd.DataFrame(
    {
        "sex": [2.0, 1, 2, np.nan],
        "hours": [40.0, 99, 12, 98],
        "kids": [0.0, 1, np.nan, 2],
        "town": ["Zoë", "", "NA", "x"],
    }
)
LABELS = {"sex": {1: "male", 2: "female", 7: "Ann Smith"}, "hours": {99: "refused"}}


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_labelled_values_are_read_as_their_labels(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    if suffix == "dta":
        CODES.to_stata(path, write_index=False, value_labels=LABELS, version=118)
    else:
        pyreadstat.write_sav(CODES, str(path), variable_value_labels=LABELS)
    expected = {
        "sex": pd.Categorical(["female", "male", "female", None], ["male", "female", "Ann Smith"]),
        "hours": [40, "refused", 12, 98],
        "kids": pd.array([0, 1, None, 2]),
        "town": ["Zoë", np.nan, "NA", "x"],
    }
    assert_frame_equal(read_table(path), pd.DataFrame(expected))
    alone = read_table(path, infer=False)
    assert (alone.dtypes == "object").all() and not alone.attrs


def test_a_declared_missing_value_is_missing_unless_it_has_a_label(tmp_path):
    missing = {"hours": [{"lo": 98, "hi": 99}]}
    pyreadstat.write_sav(
        CODES, str(tmp_path / "t.sav"), variable_value_labels=LABELS, missing_ranges=missing
    )
    pyreadstat.write_dta(
        pd.DataFrame({"hours": [40, "a", 12, "b"]}),
        str(tmp_path / "t.dta"),
        variable_value_labels={"hours": {"a": "refused"}},
        missing_user_values={"hours": ["a", "b"]},
    )
    for name in ("t.sav", "t.dta"):
        assert read_table(tmp_path / name)["hours"].fillna("").tolist() == [40, "refused", 12, ""]


def test_a_sas_transport_file(tmp_path):
    table = pd.DataFrame({"KG": [70.5, np.nan], "N": [0, 3], "ARM": ["a", "b"]})
    pyreadstat.write_xport(table, str(tmp_path / "t.xpt"))
    assert_frame_equal(read_table(tmp_path / "t.xpt"), table)


def test_sas_labels_come_from_the_catalog_beside_the_table(tmp_path, monkeypatch):
    pyreadstat.write_xport(
        CODES[["sex"]], str(tmp_path / "t.xpt"), variable_format={"sex": "SEXF8."}
    )
    (tmp_path / "formats.sas7bcat").touch()  # no free library writes one
    catalog = SimpleNamespace(value_labels={"SEXF": LABELS["sex"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    assert read_table(tmp_path / "t.xpt")["sex"].tolist()[:2] == ["female", "male"]


def test_a_table_comes_back_from_stata(tmp_path):
    table = pd.DataFrame(
        {
            "size": pd.Categorical(["L", "S", None], ["S", "L"]),
            "zip": ["01234", np.nan, "Zoë"],
            "n": pd.array([3, None, 2**40]),
            "x": [0.1, np.nan, -2.5],
            "day": pd.to_datetime(["2024-01-02", None, "1850-12-31"]),
            "at": pd.to_datetime(["2024-01-02 10:30:01", None, "1999-12-31 00:00:00"]),
        }
    )
    write_table(table.astype({"x": "float32"}), tmp_path / "t.dta")
    assert_frame_equal(read_table(tmp_path / "t.dta"), table)


@pytest.mark.parametrize("suffix", ["dta", "parquet"])
def test_synthetic_rows_keep_their_codes_and_name_no_unused_label(tmp_path, suffix):
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"sex": rng.integers(1, 3, 600), "hours": rng.integers(5, 60, 600)})
    real.loc[:99, "hours"] = 99
    real.to_stata(source := tmp_path / "in.dta", write_index=False, value_labels=LABELS)
    output = tmp_path / f"out.{suffix}"
    assert main(["synthesize", str(source), "-o", str(output), "--seed", "0"]) == 0
    assert b"Ann Smith" not in output.read_bytes()
    assert 0.1 < (read_table(output)["hours"] == "refused").mean() < 0.25
    if suffix == "dta":
        codes = pd.read_stata(output, convert_categoricals=False)
        assert set(codes["sex"]) == {1, 2} and codes["hours"].max() == 99
        assert pd.read_stata(output)["sex"].eq("female").equals(codes["sex"].eq(2))


@pytest.mark.parametrize("name", ["t.dta", "old.dta", "t.sav", "t.xpt"])
def test_a_cell_that_cannot_be_decoded_stops_no_private_read(tmp_path, name):
    path, table = tmp_path / name, pd.DataFrame({"town": ["Zoë", "QQQQ"], "sex": [1, 2]})
    labels = {} if name == "t.xpt" else {"sex": {1: "mâle", 2: "QQQQ"}}
    if path.suffix == ".dta":
        version = 118 if name == "t.dta" else 114
        table.to_stata(path, write_index=False, value_labels=labels, version=version)
    elif labels:
        pyreadstat.write_sav(table, str(path), variable_value_labels={"sex": {1: "mâle"}})
    else:
        pyreadstat.write_xport(table, str(path))
    path.write_bytes(path.read_bytes().replace(b"QQQQ", b"Q\x81QQ"))
    rows = read_table(path, infer=False)
    assert rows["town"].tolist() == ["Zoë", "Q\ufffdQQ"]
    assert rows["sex"][0] == ("mâle" if labels else 1)
    with pytest.raises(ValueError, match="Pass its encoding"):
        read_table(path)
