import numpy as np
import pandas as pd
import pytest

from qtabq.table import infer


def fitted(values, name="v", **others):
    table = pd.DataFrame({name: values, "g": np.resize(list("abcab"), len(values)), **others})
    return infer(table).columns[name]


@pytest.mark.parametrize(
    "labels",
    [
        ["San Jose", "Santa Ana", "St. Paul", "Elizabeth", "Charlotte", "Gary"],
        [f"How often in the last month did you feel option {i} applied?" for i in range(25)],
    ],
)
def test_text_that_many_share_is_kept_whatever_it_says(labels):
    assert set(fitted(np.random.default_rng(0).choice(labels, 600)).labels) == set(labels)


def test_a_common_label_is_kept_among_rare_ones_but_a_repeated_name_is_not():
    titles = ["manager"] * 60 + ["Zoe Quill"] * 4 + [f"title {i}" for i in range(500)]
    assert set(fitted(titles).labels) == {"manager", "(other)"}
    assert fitted(titles[60:]).kind == "identifier"


@pytest.mark.parametrize("name", ["day", "t", "DayOfYear", "weeks since start"])
def test_a_count_of_time_is_no_identifier(name):
    assert fitted(np.arange(1, 366), name).kind == "numeric"


def test_a_serial_number_is_an_identifier_unless_measurements_drift_along_it():
    count, noise = np.arange(1, 366), np.random.default_rng(1).normal(size=365)
    assert fitted(count, x=noise).kind == "identifier"
    assert fitted(count, x=np.sort(noise)).kind == "identifier"
    assert fitted(count, x=noise + 5 * np.sin(count / 58)).kind == "numeric"


@pytest.mark.parametrize("step", [1, 10**6 + 3, 10**15 + 7])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", object])
def test_keys_past_doubles_are_identifiers(dtype, step):
    keys = pd.Series([8 * 10**18 + step * i for i in range(300)], dtype=dtype)
    assert fitted(keys).kind == "identifier"


@pytest.mark.parametrize(("ordered", "expected"), [(False, ("x", "y")), (True, ("x", "z", "y"))])
def test_an_unused_category_stays_only_as_a_step_of_a_scale(ordered, expected):
    assert fitted(pd.Categorical(["x", "y"] * 30, ["x", "z", "y"], ordered)).categories == expected


def test_abbreviations_that_crowds_share_are_labels_under_a_key_s_header():
    rng, teams = np.random.default_rng(0), [a + b + "A" for a in "BCNS" for b in "AEHLOY"]
    rows = pd.DataFrame({"player_id": range(900), "teamID": rng.choice(teams, 900)})
    rows["doctor_id"] = rng.choice([f"D{k:03}" for k in range(24)], 900)
    columns = infer(rows).columns
    assert set(columns["teamID"].labels) == set(teams) and columns["doctor_id"].kind == "identifier"
