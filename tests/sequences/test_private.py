"""Histories under differential privacy."""

import numpy as np
import pandas as pd
import pytest

from qtabq import FixedBy, Ordering, SequenceSynthesizer, SmallBudgetWarning, Sum
from qtabq.sequences.past import GAP, LENGTH, ROWS_BEFORE, Derived
from qtabq.sequences.private import one_row_each
from tests.sequences.panels import fitted, ragged

pytest.importorskip("opendp")


def test_each_subject_becomes_one_row_of_its_own_cells():
    table = pd.DataFrame(
        {
            "id": ["a", "b", "a", None, "c", "c", "a"],
            "day": ["2020-01-03", "nonsense", "2020-01-01", "2020-01-01", 5, 7.5, "2020-01-07"],
            "x": [2, [1], 1, 9, 4, 4.0, 3],
        }
    )
    seen = set()
    for _ in range(40):
        rows = one_row_each(table, ["id"], "day", ["x"]).set_index("id")
        assert rows[LENGTH].to_dict() == {"a": 3, "b": 1, "c": 2}
        assert rows.loc["c", [GAP, Derived("repeats", "x")]].tolist() == [2.5, "repeats"]
        seen.add(tuple(rows.loc["a", ["day", ROWS_BEFORE, "x", Derived("next", "x"), GAP]]))
    assert seen == {("2020-01-01", 0, 1, 2, 2 * 86_400), ("2020-01-01", 1, 2, 3, 4 * 86_400)}


def test_one_subjects_odd_time_changes_no_other_row():
    table = pd.DataFrame({"id": [1, 1, 2, 2], "x": [0, 1, 2, 3]})
    table["day"] = ["2020-01-01 10:00", "2020-01-02 10:00", "2020-01-01", "2020-03-01"]
    stranger = pd.DataFrame({"id": [0.5], "x": ["?"], "day": ["2020-01-01 10:00+05:00"]})
    neighbour = pd.concat([table[:1], stranger, table[1:]])
    alone, beside = (
        one_row_each(t, ["id"], "day", ["x"]).set_index("id") for t in (table, neighbour)
    )
    assert alone[GAP].tolist() == [86_400, 60 * 86_400]
    assert beside.drop(0.5).to_numpy().tolist() == alone.to_numpy().tolist()


def test_dates_written_as_digits_are_seconds_apart():
    table = pd.DataFrame({"id": 1, "day": [20240201, 20240131]})
    assert one_row_each(table, ["id"], "day", [])[GAP].tolist() == [86_400]


def test_a_private_model_keeps_traits_lengths_and_persistence():
    rng, table, position = ragged(6000, longest=5)
    table["sex"], table["year"] = rng.choice(["f", "m"], 6000)[table["id"]], 2000 + 2 * position
    table["x"] = (rng.normal(size=6000)[table["id"]] + rng.normal(0, 0.4, len(table))).round(1)
    table.loc[table["id"] == 0, "x"] = 1e6
    model = fitted(table, time="year", epsilon=4.0)
    rows = model.sample(3000, random_state=0)
    assert (model.privacy_.epsilon, model.privacy_.subject) == (4, ("id",))
    assert model.n_subjects_ == pytest.approx(6000, rel=0.05)
    assert rows.dtypes[1:].equals(table.dtypes[1:])
    assert rows["x"].max() < 100
    subjects = rows.groupby("id")
    assert subjects["sex"].nunique().max() == 1
    assert subjects.size().mean() == pytest.approx(3.5, abs=0.3)
    assert (subjects["year"].diff().dropna() == 2).mean() > 0.9
    assert (
        np.corrcoef(*pd.concat([rows["x"], subjects["x"].shift()], axis=1).dropna().T.values)[0, 1]
        > 0.7
    )


def test_day_first_text_times_keep_their_gaps_and_messages_name_plain_columns():
    rng, table, position = ragged(3000, longest=4)
    days = rng.integers(0, 300, 3000)[table["id"]] + 7 * position
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.asarray(days), unit="D")
    table["day"], table["note"] = dates.strftime("%d/%m/%Y"), [f"n{i}" for i in range(len(table))]
    with pytest.warns(SmallBudgetWarning, match="'note'") as caught:
        model = SequenceSynthesizer(subject="id", time="day", epsilon=8.0).fit(table)
    rows = model.sample(300, random_state=0)
    gaps = pd.to_datetime(rows["day"], format="%d/%m/%Y").groupby(rows["id"]).diff().dt.days
    assert (gaps.dropna() == 7).mean() > 0.9
    spent = model.privacy_.to_frame()
    assert spent["columns"][:2].tolist() == [(), ("day",)]  # the vote is on the same bill
    said = f"{model.privacy_} {spent.to_string()} {[str(x.message) for x in caught]}"
    assert "Derived" not in said
    assert "intervals" not in said
    assert "Subjects: about" in said


def test_declared_rules_hold_in_a_private_model_though_real_rows_break_them():
    rng, table, position = ragged(1000, longest=3)
    table["day"], table["end"] = 10 * position, rng.choice([15, 40, 50], 1000)[table["id"]]
    table["rent"], table["food"] = rng.integers(3, size=(2, len(table)))
    table["spent"] = table["rent"] + table["food"]
    table["ward"] = rng.choice(["a1", "a2", "b1", "b2"], len(table))
    table["wing"] = table["ward"].str[0]
    rules = [Ordering("day", "end"), Sum("spent", ["rent", "food"])]
    model = fitted(table, time="day", epsilon=50.0, rules=[*rules, FixedBy("wing", "ward")])
    rows = model.sample(1000, random_state=0)
    assert rows.eval("day <= end and spent == rent + food").all()
    assert (rows["wing"] == rows["ward"].str[0]).all()
    assert rows.groupby("id")["spent"].nunique().mean() > 1.5
    for name in ("day", "spent"):
        assert rows[name].mean() == pytest.approx(table[name].mean(), rel=0.2)
