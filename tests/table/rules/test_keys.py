import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Unique
from tests.table.rules.tables import fit, statements, with_holes

KEY = ["store", "day"]


def sales(stores=6, days=90):
    index = pd.MultiIndex.from_product(
        [list("abcdefgh")[:stores], pd.date_range("2024", periods=days)]
    )
    table = index.to_frame(index=False, name=KEY)
    level = 100 * (1 + table["store"].factorize()[0])
    sold = np.random.default_rng(0).normal(level, 10).round(2)
    return table.assign(sold=sold, month=table["day"].dt.month)


def assert_keys_hold(rows):
    assert not rows.duplicated(KEY).any() and (rows["month"] == rows["day"].dt.month).all()


def test_a_detected_key_holds_up_to_the_tables_length_and_keeps_relations():
    table = sales()
    assert statements(table)["(store, day) is unique"] == 0
    model = fit(table)
    assert_keys_hold(rows := model.sample(random_state=0))
    means = [x.groupby("store")["sold"].mean() for x in (rows, table)]
    np.testing.assert_allclose(*means, atol=25)
    assert model.sample(5000, random_state=0)["day"].max() <= table["day"].max()
    assert not statements(table.sample(frac=1, replace=True, random_state=0)).get(
        "(store, day) is unique"
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "model"
    fit(sales(), rules=[Unique(KEY)]).save(path)
    return qtabq.load(path)


@pytest.mark.parametrize("n", [0, 1, 540, 3000])
def test_a_declared_key_holds_in_a_sample_of_any_length(model, n):
    assert_keys_hold(rows := model.sample(n, random_state=0))
    assert len(rows) == n


def test_a_declared_key_holds_under_conditions_in_shots_and_in_impute(model):
    assert_keys_hold(rows := model.sample(200, conditions={"store": "b"}, random_state=0))
    assert (rows["store"] == "b").all()
    bits = model.encode(sales().sample(400, replace=True, random_state=0))
    assert_keys_hold(model.decode(bits, random_state=0))
    holed = sales().assign(day=with_holes(sales()["day"], 0.1)).drop(columns="month")
    full = model.impute(holed, random_state=0)
    assert not full.duplicated(KEY).any() and full["day"][holed["day"].notna()].equals(
        holed["day"].dropna()
    )
    with pytest.raises(ValueError, match="cannot hold in 7 rows"):
        model.sample(7, conditions={"day": "2024-02-02"})


@pytest.mark.parametrize("rows", [5, 8, 300])
@pytest.mark.parametrize("name", ["store_id", "year", "month"])
def test_a_key_of_one_column_holds_in_a_table_of_any_length(name, rows):
    keys = {"store_id": range(1, rows + 1), "year": range(1700, 1700 + rows)}
    keys["month"] = pd.date_range("1990", periods=rows, freq="MS")
    table = pd.DataFrame({name: keys[name], "region": np.resize(list("ns"), rows)})
    assert fit(table, rules=[Unique(name)]).sample(2 * rows, random_state=0)[name].is_unique
    if name == "store_id" or rows > 100:
        assert fit(table).sample(random_state=0)[name].is_unique


def test_a_key_that_the_table_breaks_is_refused():
    with pytest.raises(ValueError, match="fails in 450 rows, first at position 90"):
        fit(sales(), rules=[Unique("day")])
