import numpy as np
import pandas as pd
import pytest

from qtabq import Database, QtabqWarning

RNG = np.random.default_rng(0)
FRAMES = {
    "categories": pd.DataFrame({"id": range(1, 6), "name": list("abcde")}),
    "products": pd.DataFrame(
        {"id": range(1, 41), "CategoryId": RNG.integers(1, 6, 40), "stock": RNG.integers(1, 6, 40)}
    ),
    "depots": pd.DataFrame({"code": ["AMS", "BER", "CDG"]}),
    "people": pd.DataFrame({"badge_id": range(30), "home": RNG.choice(["AMS", "BER"], 30)}),
    "lockers": pd.DataFrame({"badge_id": range(20), "floor": RNG.integers(1, 3, 20)}),
    "likes": pd.DataFrame({"badge_id": [0, 0, 1, 2, 99], "product_id": [1, 2, 2, 2, 3]}),
}


def test_keys_are_inferred_and_shown():
    with pytest.warns(QtabqWarning, match="products.CategoryId -> categories"):
        database = Database(FRAMES)
    assert set(map(str, database.links)) == {
        "products.CategoryId -> categories",
        "people.home -> depots",
        "lockers.badge_id -> people",
        "likes.badge_id -> people",
        "likes.product_id -> products",
    }
    assert database.primary_keys["likes"] == ("badge_id", "product_id")
    assert database.violations().to_numpy().tolist() == [["likes", "likes.badge_id -> people", 1]]
    assert "people.home -> depots" in repr(database) and "<img" in database._repr_html_()


def test_the_user_overrules_sdvs_metadata():
    metadata = {
        "tables": {"products": {"primary_key": "id"}, "categories": {"primary_key": "name"}},
        "relationships": [
            {
                "parent_table_name": "categories",
                "parent_primary_key": "id",
                "child_table_name": "products",
                "child_foreign_key": "stock",
            }
        ],
    }
    frames = {name: FRAMES[name] for name in metadata["tables"]}
    database = Database(frames, keys={"categories": "id"}, metadata=metadata)
    assert list(map(str, database.links)) == ["products.stock -> categories"]
    assert database.primary_keys == {"products": ("id",), "categories": ("id",)}
    assert not database.inferred


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": {"product": "id"}}, "No table is named 'product'"),
        ({"keys": {"products": "ID"}}, "no column 'ID'"),
        ({"keys": {"products": "stock"}, "links": {}}, r"products\.stock is a key, but \[\d\]"),
        ({"links": {"likes": "people"}}, "links maps a table and its column"),
        ({"links": {("likes", ("badge_id", "product_id")): "products"}}, "has 2 columns"),
        ({"metadata": {"columns": {}}}, "not SDV's"),
    ],
)
def test_a_wrong_key_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Database(FRAMES, **options)
