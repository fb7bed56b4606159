import numpy as np
import pandas as pd
import pytest

from qtabq import Numeric, QuantumSynthesizer
from qtabq.table import infer

TABLE = pd.DataFrame({"kind": ["a"] * 30 + ["b"] * 10 + ["c"], "x": [1, 2, 3, 4] * 10 + [4]})


def test_whole_weights_give_the_shares_of_repeated_rows():
    table, weights = TABLE[:40], np.arange(40) % 4 + (np.arange(40) > 20)
    weighted = infer(table, sample_weight=weights)
    repeated = infer(table.loc[table.index.repeat(weights)], subject=False)
    assert weighted.rows == np.count_nonzero(weights) and weighted.weights.mean() == pytest.approx(
        1
    )
    np.testing.assert_allclose(weighted.columns["kind"].shares, repeated.columns["kind"].shares)
    ours, theirs = (draft.columns["x"].marginal for draft in (weighted, repeated))
    np.testing.assert_allclose([ours.points, ours.upto], [theirs.points, theirs.upto])


def test_a_heavy_row_is_still_one_subject():
    draft = infer(TABLE, sample_weight=[1] * 40 + [1000])
    assert draft.columns["kind"].labels == ("a", "b")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], r"shape \(2,\), but the table has 41 rows"),
        ([1] * 40 + [-1], "-1.0 at position 40"),
        ([np.nan] * 41, "nan at position 0"),
        ([0] * 41, "0 in every row"),
        ("x", "must be numbers"),
    ],
)
def test_bad_weights_are_explained(weights, message):
    with pytest.raises(ValueError, match=message):
        infer(TABLE, sample_weight=weights)


def test_a_series_of_weights_goes_by_its_index():
    table = pd.DataFrame({"ward": ["day", "long"] * 200})
    weights, shuffled = (table["ward"] == "day") * 8 + 1, table.sample(300, random_state=0)
    model = QuantumSynthesizer(random_state=0, progress=False)
    rows = model.fit(shuffled, sample_weight=weights).sample(4000, random_state=0)
    assert (rows["ward"] == "day").mean() == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match="does not name each of the table's rows"):
        model.fit(shuffled, sample_weight=weights[:300])


def test_backward_bounds_are_shown_as_they_were_typed():
    with pytest.raises(ValueError, match=r"got .'2022-01-01', '2021-01-01'"):
        Numeric(bounds=("2022-01-01", "2021-01-01"))
