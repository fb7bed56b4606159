import numpy as np
import pandas as pd
import pytest
from sdmetrics.multi_table import CardinalityShapeSimilarity

import qtabq
from qtabq import Database
from qtabq.database.keys import as_metadata
from tests.relational.shop import shop

REAL = shop()


def test_a_fresh_draw_of_the_same_shop_beats_shuffled_links():
    fresh = shop(seed=1)
    report = qtabq.evaluate(REAL, fresh)
    ours, shuffled = report.summary["synthetic"], report.summary["shuffled"]
    assert ours["validity"] == ours["rules"] == 1 and shuffled["rules"] < 0.5
    assert ours["trends_one_join"] > 0.6 > 0.3 > shuffled["trends_one_join"]
    auc = report.tables.xs("detection_auc", axis=1, level=1).loc["customers"]
    assert auc["synthetic"] + 0.1 < auc["shuffled"]
    oracle = CardinalityShapeSimilarity.compute(
        REAL.tables, fresh.tables, as_metadata(REAL.tables, REAL.structure)
    )
    assert report.links["synthetic", "cardinality"].mean() == pytest.approx(oracle)
    assert {
        "orders.total = sum(lines.amount)",
        "lines.price = products.price",
        "orders.day >= customers.joined",
    } <= set(report.rules.index)
    assert "<img" in report._repr_html_() and "Children per parent" in repr(report)


def test_broken_keys_and_links_are_counted():
    broken = shop()
    broken["lines"].loc[:9, "product"] = 999
    broken["products"].loc[len(broken["products"])] = broken["products"].iloc[0]
    report = qtabq.evaluate(REAL, broken)
    assert report.violations["rows"].tolist() == [1, 10]
    assert report.tables.at["lines", ("synthetic", "validity")] == 1 - 10 / len(broken["lines"])
    with pytest.raises(TypeError, match="must be one too"):
        qtabq.evaluate(REAL, REAL["lines"])
    with pytest.raises(ValueError, match="lacks the columns"):
        qtabq.evaluate(REAL, Database({"lines": REAL["lines"]}, keys={"lines": None}))


def test_people_are_split_with_all_their_rows():
    train, holdout = qtabq.split_holdout(REAL, 0.5)
    assert train.violations().empty and holdout.violations().empty
    assert len(holdout["customers"]) == 150 and holdout["products"].equals(REAL["products"])
    assert len(train["lines"]) + len(holdout["lines"]) == len(REAL["lines"])


@pytest.mark.filterwarnings("ignore::qtabq.QtabqWarning")
def test_the_audit_finds_a_copied_child_table_and_passes_the_model():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame(rng.normal(size=(600, 3)).round(3), columns=list("abc"))
    frames = {
        "patients": pd.DataFrame({"id": range(200)}),
        "visits": visits.assign(patient=np.arange(600) // 3),
    }
    real = Database(
        frames, keys={"patients": "id", "visits": None}, links={("visits", "patient"): "patients"}
    )
    train, holdout = qtabq.split_holdout(real, 0.5)
    assert qtabq.audit(
        qtabq.RelationalSynthesizer(random_state=0).fit(train), train, holdout
    ).passed
    copied = qtabq.audit(train, train, holdout)
    assert copied.reports["visits"].verdict == "leak" and "'patients': leak" in repr(copied)
