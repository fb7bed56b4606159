from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.table import grown_layout, infer
from qtabq.training.growth.drift import without_drift
from qtabq.training.growth.grow import grow


def test_drifted_columns_come_back_and_keep_their_relations():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 3)).cumsum(axis=1).round(2))
    table["flag"] = table[2] + rng.normal(size=4000) > 1
    draft = infer(table, subject=False)
    model = grow(grown_layout(draft), draft, rng)
    drifted = replace(model, angles=model.angles + 0.02)
    before, after = (
        x.rows(40_000, rng).astype(float) for x in (drifted, without_drift(drifted, draft))
    )
    real = table.astype(float)
    assert ((before.mean() - real.mean()) / real.std()).abs().max() > 0.1
    assert ((after.mean() - real.mean()) / real.std()).abs().max() < 0.04
    np.testing.assert_allclose(after.corr(), real.corr(), atol=0.06)


def test_mending_one_label_carries_no_other_further_off():
    table = pd.DataFrame({"label": np.repeat(["a", "b", "c"], [875, 88, 37])})
    draft, rng = infer(table, subject=False), np.random.default_rng(0)
    model = grow(grown_layout(draft), draft, rng)
    real = table["label"].value_counts(normalize=True)

    def worst(own):
        shares = own.rows(40_000, rng)["label"].value_counts(normalize=True)
        return (shares.sub(real, fill_value=0) / np.sqrt(real * (1 - real))).abs().max()

    for _ in range(8):
        drifted = replace(model, angles=model.angles + rng.normal(0, 0.3, len(model.angles)))
        assert worst(without_drift(drifted, draft)) < worst(drifted) + 0.02
