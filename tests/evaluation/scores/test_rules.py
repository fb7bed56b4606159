import numpy as np
import pandas as pd
import pytest

import qtabq
from tests.table.rules.tables import days, fit


@pytest.fixture(scope="module")
def orders():
    rng, rows = np.random.default_rng(0), 600
    table = pd.DataFrame({"price": rng.gamma(3, 9, rows).round(2), "n": rng.integers(1, 9, rows)})
    table["due"] = (table["price"] * table["n"]).round(2)
    table["placed"] = days(rng, rows)
    table["sent"] = table["placed"] + pd.to_timedelta(rng.poisson(3, rows), "D")
    table["kind"] = rng.choice(list("abc"), rows)
    table["code"] = table["kind"].map({"a": 7, "b": 3, "c": 5})
    table["wrapped"] = rng.random(rows) < 0.5
    table["note"] = np.where(table["wrapped"], rng.choice(["x", "y", None], rows), None)
    table.loc[0, "due"] += 5
    return table


def test_each_broken_rule_is_listed_with_its_share(orders):
    rows = orders.copy()
    rows.loc[:59, "due"] += 1
    rows.loc[:29, "sent"] -= pd.Timedelta(days=99)
    rows.loc[:11, "code"] = 4
    rows.loc[rows.index[~rows["wrapped"]][:6], "note"] = "x"
    report = qtabq.evaluate(orders, rows)
    assert report.broken_rules["synthetic"].to_dict() == {
        "due = price * n": 0.1,
        "placed <= sent": 0.05,
        "code is fixed by kind": 0.02,
        "note is missing if wrapped is False": 0.01,
    }
    assert report.rules.loc["due = price * n", "real"] == 1 / 600
    by_chance = orders["note"].notna().mean() * (~orders["wrapped"]).mean()
    assert report.broken_rules["shuffled"].iloc[-1] == pytest.approx(by_chance, abs=0.04)
    assert "placed <= sent" in str(report)


def test_rows_that_keep_the_rules_break_none(orders):
    unrounded = orders.assign(price=orders["price"] + 0.004)
    unrounded["due"] = unrounded["price"] * unrounded["n"]
    for rows in fit(orders).sample(2000, random_state=0), unrounded:
        assert qtabq.evaluate(orders, rows).broken_rules.empty


def test_a_models_declared_rules_are_checked_too(orders):
    few = orders[["price", "n"]].head(12).assign(most=lambda x: x["price"] + x["n"] % 3)
    model = fit(few, rules=[qtabq.Ordering("price", "most")])
    report = qtabq.evaluate(few, few.assign(most=0.5), model=model)
    assert report.broken_rules["synthetic"]["price <= most"] == 1
