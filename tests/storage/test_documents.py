import datetime as dt
import json
import zipfile
from dataclasses import dataclass
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from qtabq import Ansatz, Register, load
from qtabq.storage import (
    StorageError,
    added,
    atomic_path,
    fingerprint,
    migrations,
    read_document,
    storable,
    values,
    write_document,
)
from qtabq.storage.migrations import Migration, Record

VALUES = [
    None,
    True,
    2**70,
    float("inf"),
    "naïve",
    b"\x00\xff",
    ("a", 1, ("b",)),
    {1: "one", ("a", 2): [3], "array": 0},
    Decimal("1.10"),
    dt.date(2020, 2, 29),
    dt.time(8, 30),
    pd.Timestamp("2021-03-28 03:30", tz="Europe/Berlin"),
    pd.Timestamp.max,
    pd.Timestamp("9999-12-30", tz=ZoneInfo("UTC")),
    pd.Timedelta("3h"),
    pd.Timedelta(np.timedelta64(10**6, "D")),
    pd.Period("2020Q2"),
    pd.Interval(1.5, 2.5),
    Ansatz.layered("n2,c3", 2),
    {Register(2): {(Register(1), "nested"): 1}},
]


@pytest.fixture
def path(tmp_path):
    write_document(tmp_path / "a.qtabq", "thing", {"numbers": np.arange(1000.0)})
    return tmp_path / "a.qtabq"


def test_a_frame_comes_back_with_its_dtypes(tmp_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "size": pd.Categorical(["S", None], ["S", "L"], ordered=True),
            "seen": pd.to_datetime(["2021-03-28 03:30", None]).tz_localize("Europe/Berlin"),
            "day": [dt.date(2020, 2, 29), None],
            7: [0.5, np.nan],
        }
    )
    write_document(tmp_path / "a", "thing", {"frame": frame})
    pd.testing.assert_frame_equal(read_document(tmp_path / "a", "thing")[1]["frame"], frame)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_values_come_back_equal_and_in_their_type(value, tmp_path):
    write_document(tmp_path / "a", "thing", {"value": value})
    back = read_document(tmp_path / "a", "thing")[1]["value"]
    assert back == value
    assert type(back) is type(value)


def test_fingerprints_tell_values_apart():
    cases = [*VALUES, np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), 1, 1.0, "1"]
    assert len({fingerprint(value) for value in cases}) == len(cases)


def test_an_added_field_changes_no_fingerprint_until_it_is_used():
    @storable
    @dataclass
    class Box:
        width: int

    before = fingerprint(Box(1))
    del values._CLASSES["Box"]

    @storable
    @dataclass
    class Box:
        width: int
        depth: int = added(0)

    assert fingerprint(Box(1)) == before != fingerprint(Box(1, 2))


@storable
@dataclass
class Plank:
    inches: int


@pytest.mark.parametrize(("version", "inches"), [(1, 24), (2, 2)])
def test_an_old_file_takes_each_later_migration_in_turn(tmp_path, monkeypatch, version, inches):
    table = (
        Migration(2, "Board", lambda old: Record("Board", {"size": 12 * old.fields["size"]})),
        Migration(3, "Board", lambda old: Record("Plank", {"inches": old.fields["size"]})),
        Migration(3, "pile", lambda old: Record("stack", {"planks": old.fields["boards"]})),
    )
    monkeypatch.setattr(migrations, "MIGRATIONS", table)
    state = {"dict": [["boards", {"tuple": [{"Board": {"size": 2}}]}]]}
    header = {"format": "qtabq", "version": version, "kind": "pile", "state": state}
    with zipfile.ZipFile(tmp_path / "old", "w") as archive:
        archive.writestr("header.json", json.dumps(header))
    assert read_document(tmp_path / "old", "stack") == ("stack", {"planks": (Plank(inches),)})


def test_damage_anywhere_is_an_error_or_harmless(path):
    whole = path.read_bytes()
    refused = 0
    for position in range(0, len(whole), 7):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            state = read_document(path, "thing")[1]
        except StorageError:
            refused += 1
        else:
            np.testing.assert_array_equal(state["numbers"], np.arange(1000.0))
    assert refused > len(whole) / 7 / 2
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(StorageError, match="damaged"):
        read_document(path, "thing")


def test_a_newer_file_and_another_kind_are_named(path):
    with pytest.raises(StorageError, match="holds a thing; expected checkpoint"):
        read_document(path, "checkpoint")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "qtabq", "version": 99}))
    with pytest.raises(StorageError, match=r"version 99.*Upgrade"):
        read_document(path, "thing")


@pytest.mark.parametrize("kind", ["QuantumSynthesizer", "QuantumKMeans", "LearnedNoise"])
def test_a_model_with_an_unknown_setting_is_damaged(kind, tmp_path):
    write_document(tmp_path / "m", kind, {"settings": {"colour": 1}, "fitted": {}})
    with pytest.raises(StorageError, match="damaged"):
        load(tmp_path / "m")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="Cannot store"):
        write_document(path, "thing", {"code": print})
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
