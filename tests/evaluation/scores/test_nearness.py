from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtabq.evaluation import nearer_to_training
from qtabq.evaluation.scores.nearness import nearer_share
from qtabq.evaluation.tables import Rows
from tests.evaluation.tables import related


def slow_share(training, held_out, synthetic, categorical):
    """Try every choice of equally many subjects."""
    both = np.hstack([training.values, held_out.values])
    spans = np.where(categorical, 1, np.nanmax(both, axis=1) - np.nanmin(both, axis=1))

    def distance(a, b):
        apart = np.minimum(np.abs(a - b) / spans, 1)
        return np.where(np.isnan(apart), np.isnan(a) != np.isnan(b), apart).sum().round(9)

    def by_subject(row, side):
        return pd.Series([distance(row, r) for r in side.values.T]).groupby(side.subjects).min()

    size = min(training.subject_count, held_out.subject_count)
    votes = []
    for row in synthetic.T:
        ours, theirs = (
            [min(choice) for choice in combinations(by_subject(row, side), size)]
            for side in (training, held_out)
        )
        votes.append(np.mean(1 - np.sign(np.subtract.outer(ours, theirs))) / 2)
    return np.mean(votes)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 7), st.integers(1, 7), st.sampled_from([4, 10**6]), st.integers(0, 2**32))
def test_share_equals_trying_every_choice(training, held_out, subjects, seed):
    rng = np.random.default_rng(seed)
    *real, synthetic = (rng.choice([0, 1, 2, 3, np.nan], (3, n)) for n in (training, held_out, 9))
    real[0][:, :2] = [0, 3]
    sides = [Rows(pd.DataFrame(v.T), v, rng.integers(subjects, size=v.shape[1])) for v in real]
    arguments = *sides, synthetic, np.array([False, True, False])
    assert nearer_share(*arguments, rng) == pytest.approx(slow_share(*arguments))


@pytest.mark.parametrize("held_out", [250, 1000, 3000])
def test_fresh_rows_are_even_and_copies_are_not(held_out):
    real, holdout = related(1000, 0), related(held_out, 1)
    assert nearer_to_training(real, related(1500, 2), holdout) == pytest.approx(0.5, abs=0.04)
    copied = 0.5 + min(held_out / 1000, 1) / 2
    assert nearer_to_training(real, real, holdout) == pytest.approx(copied, abs=0.03)


def test_ties_are_split():
    real, holdout = (related(2000, seed)[["size"]] for seed in (0, 1))
    assert nearer_to_training(real, real, holdout.head(500)) == pytest.approx(0.5)
