"""Children given a frame of parents."""

import numpy as np
import pandas as pd

from qtabq.sequences import fit_children


def test_children_follow_their_parents_which_may_have_none():
    rng = np.random.default_rng(0)
    opened = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(2000, size=400), "D")
    parents = pd.DataFrame({"date": opened, "size": rng.normal(size=400).round(2)})
    owners = rng.permutation(np.arange(400).repeat(rng.integers(5, size=400)))
    wait = pd.to_timedelta(rng.integers(60, size=len(owners)), "D")
    sizes = parents["size"].to_numpy()[owners] + rng.normal(0, 0.3, len(owners))
    rows = pd.DataFrame({"date": opened[owners] + wait, "size": sizes.round(2)})
    model = fit_children(rows, owners, parents, rng, time="date")

    counts = rng.integers(4, size=400)
    made, made_for = model.sample(parents, counts, rng)
    assert (np.bincount(made_for, minlength=400) <= counts).all()
    assert len(made) > 0.99 * counts.sum()
    waits = (made["date"] - opened[made_for]).dt.days
    assert waits.min() >= 0
    assert abs(waits.median() - 30) < 8
    assert np.corrcoef(made["size"], parents["size"][made_for])[0, 1] > 0.92
    assert model.sample(parents, 0 * counts, rng)[0].dtypes.equals(rows.dtypes)
