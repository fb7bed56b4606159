import numpy as np
import pandas as pd
import pytest

from qtabq.evaluation import detection_auc, evaluate, nearer_to_training, split_holdout
from qtabq.evaluation import tables as splitting
from qtabq.evaluation.tables import _joint_subjects
from tests.evaluation.tables import related, visits


@pytest.mark.parametrize("subject", ["patient", ["salary", "age"], None])
def test_a_holdout_shares_no_subject(subject):
    table = visits(200, 0)
    train, holdout = split_holdout(table, 0.3, subject=subject)
    assert holdout["patient"].nunique() == 60
    assert not holdout["patient"].isin(train["patient"]).any()
    pd.testing.assert_frame_equal(pd.concat([train, holdout]).sort_index(), table)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"share": 1}, "between 0 and 1"), ({"subject": "k"}, "one subject")],
)
def test_a_split_that_cannot_be_made(options, message):
    with pytest.raises(ValueError, match=message):
        split_holdout(related(20, 0).assign(k=1), **options)


def test_a_predictor_cannot_recognise_people_from_their_other_visits():
    real, fresh = visits(150, 0), visits(150, 1)
    by_subject = evaluate(real, fresh, target="status", subject="patient")
    assert by_subject.downstream.real < 0.7 and by_subject.detection_auc < 0.62
    assert by_subject.identifiers == ("patient",) and "150 subjects" in str(by_subject)
    by_row = evaluate(real, fresh, target="status", subject=False)
    assert by_row.downstream.real > 0.8 and by_row.detection_auc > 0.8
    assert detection_auc(real, fresh) < 0.62


def test_fresh_visits_are_no_nearer_to_the_larger_table():
    tables = visits(600, 0), visits(1000, 1, each=1), visits(150, 2)
    assert nearer_to_training(*tables, subject="patient") == pytest.approx(0.5, abs=0.04)


def test_a_holdout_of_the_same_people_is_pointed_out():
    table = visits(60, 0)
    report = evaluate(table[::2], table, holdout=table[1::2], subject="patient")
    assert "180 held-out rows belong to subjects" in " ".join(report.notes)


def test_arrays_are_tables():
    real, fresh = np.random.default_rng(0).normal(size=(2, 60, 3))
    frames = evaluate(pd.DataFrame(real), pd.DataFrame(fresh), target=0)
    assert evaluate(real, fresh, target=0).summary.equals(frames.summary)


@pytest.mark.parametrize(
    ("length", "keep_index", "counts"),
    [
        (240, True, (180, 60)),
        (240, False, (180, 60)),
        (600, True, (75, 25)),
        (600, False, (75, 25)),
    ],
)
def test_joining_the_tables_neither_makes_nor_hides_runs(length, keep_index, counts, monkeypatch):
    def twenty_five_runs_or_more(rows, subject):
        runs = rows["price"].diff().ne(0).cumsum().to_numpy()
        return runs if 25 <= runs[-1] <= len(rows) / 2 else None

    few = length == 240  # 20 runs, which a split by rows cuts into 40
    table = related(length, 0).assign(price=np.arange(length) // (12 if few else 6) * 1.5)
    is_held_out = np.arange(length) % 4 == 0 if few else np.arange(length) >= 450
    parts = [table[~is_held_out], table[is_held_out]]
    real, holdout = parts if keep_index else (part.reset_index(drop=True) for part in parts)
    monkeypatch.setattr(splitting, "find_subjects", twenty_five_runs_or_more)
    own = splitting.number_subjects(real, None)
    assert tuple(len(set(side)) for side in _joint_subjects(real, holdout, own, None)) == counts


@pytest.mark.parametrize("index", [np.arange(240), [f"row {n}" for n in range(240)], [7] * 240])
def test_a_split_of_shuffled_rows_is_accepted_whatever_their_order_hid(index, monkeypatch):
    table = related(240, 0).set_axis(index).sample(frac=1, random_state=0)

    def pairs_in_any_other_order(rows, subject):
        return None if rows.equals(table) else np.arange(len(rows)) // 2

    monkeypatch.setattr(splitting, "find_subjects", pairs_in_any_other_order)
    train, holdout = split_holdout(table)
    ours, theirs = _joint_subjects(train, holdout, np.arange(len(train)), None)
    assert len(set(theirs)) == 30 and set(ours).isdisjoint(theirs)
