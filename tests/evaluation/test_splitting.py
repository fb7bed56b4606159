import numpy as np
import pandas as pd
import pytest

from qtabq.evaluation import detection_auc, evaluate, nearer_to_training, split_holdout, splitting
from qtabq.evaluation.comparison import Comparison
from qtabq.table.inference.subjects import find_subjects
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


@pytest.mark.parametrize(("table", "count"), [(related(240, 0), 180), (visits(160, 0), 120)])
def test_the_training_rows_decide_whether_there_are_subjects(table, count, monkeypatch):
    def misled_by_joining(rows, subject):
        if len(rows) < len(table):
            return find_subjects(rows)
        return None if "patient" in rows else np.arange(len(rows)) // 2

    monkeypatch.setattr(splitting, "find_subjects", misled_by_joining)
    cut = len(table) * 3 // 4
    tables = Comparison.read(table[:cut], table, table[cut:], subject=None)
    assert (tables.real.subject_count, tables.holdout.subject_count) == (count, count // 3)
    assert not tables.trained_on.any()
