import numpy as np
import pandas as pd
import pytest

from qtabq.evaluation import detection_auc, shuffle_columns
from tests.evaluation.tables import related


@pytest.mark.parametrize("columns", [["x", "y", "size", "flag"], ["size", "flag"], ["flag"]])
def test_copies_and_fresh_rows_are_at_chance(columns):
    real = related(900, 0)[columns]
    assert detection_auc(real, real) == pytest.approx(0.5)
    assert detection_auc(real, related(900, 1)[columns]) == pytest.approx(0.5, abs=0.05)


def test_resampled_rows_do_not_push_the_auc_under_chance():
    real = related(900, 0)
    assert detection_auc(real, real.sample(5000, replace=True, random_state=0)) > 0.47


def test_broken_relations_are_detected():
    real = related(300, 0)
    assert detection_auc(real, shuffle_columns(real)) > 0.85


def test_wrong_frequencies_are_detected_in_a_table_of_two_cells():
    real = pd.DataFrame({"flag": np.arange(500) < 50})
    assert detection_auc(real, ~real) == pytest.approx(0.9, abs=0.02)


def test_a_collapse_onto_a_few_real_rows_is_detected():
    real = related(400, 0)
    assert detection_auc(real, pd.concat([real.head(10)] * 40)) > 0.9


def test_the_holdout_is_the_real_side():
    real = related(300, 0)
    assert detection_auc(real, real, holdout=related(300, 1).assign(size="new")) > 0.99


def test_many_labels_and_empty_columns():
    real = pd.DataFrame({"town": [f"t{i % 300}" for i in range(3000)], "void": np.nan})
    assert detection_auc(real, real.head(900)) < 0.55


def test_too_few_rows():
    with pytest.raises(ValueError, match="at least 10 rows"):
        detection_auc(related(100, 0), related(3, 1))
