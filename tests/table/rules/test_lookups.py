import numpy as np
import pandas as pd
import pytest

from qtabq import FixedBy
from tests.table.rules.tables import fit, independent_rows, statements, with_holes


def addresses(kind, rows=4000):
    """Postcodes, many of them rare, whose states follow no order."""
    rng = np.random.default_rng(0)
    codes = rng.choice(np.arange(10_000, 99_999), 600, replace=False)
    states = dict(zip(map(kind, codes), rng.choice(list("ABCDEFGHIJKL"), 600), strict=True))
    shares = 1 / np.arange(1, 601)
    drawn = pd.Series(rng.choice(codes, rows, p=shares / shares.sum())).map(kind)
    return pd.DataFrame({"postcode": drawn, "state": drawn.map(states)}), states


@pytest.mark.parametrize("typos", [0, 12])
@pytest.mark.parametrize("kind", [int, "N{} Q".format], ids=["numbers", "text"])
def test_a_postcode_stays_in_its_state(kind, typos):
    table, states = addresses(kind)
    common = table.index[table.groupby("postcode")["state"].transform("size") > 20]
    table.loc[common[::50][:typos], "state"] = "A"
    rows = fit(table).sample(20_000, random_state=0)
    named = rows[rows["postcode"] != "(other)"]
    assert (named["postcode"].map(states) == named["state"]).all() and len(named) > 15_000
    shares = [x["state"].value_counts(normalize=True) for x in (rows, table)]
    assert (shares[0] - shares[1]).abs().max() < 0.025


def test_a_code_stays_with_its_name_in_spite_of_misspellings():
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 40, 2000)
    names = dict(zip(7 * np.arange(40), (f"ward {k}" for k in rng.permutation(40)), strict=True))
    table = pd.DataFrame({"number": 7 * codes}).assign(name=lambda x: x["number"].map(names))
    table.loc[:4, "name"] = ["wrad 1", "ward 2", "Ward 3", "ward 4", "ward 5"]
    rows = independent_rows(table)
    assert (rows["number"].map(names) == rows["name"]).mean() > 0.998


def test_a_rare_answer_is_not_taken_for_a_typo():
    rng = np.random.default_rng(2)
    ward = rng.choice(list("abcdef"), 3000)
    wing = np.where(np.arange(3000) < 25, "annex", np.where(ward < "d", "east", "west"))
    assert "wing is fixed by ward" not in statements(pd.DataFrame({"ward": ward, "wing": wing}))


def test_a_declared_lookup_holds_in_a_small_table_and_in_impute():
    states = {10001: "NY", 60601: "IL", 10002: "NY", 94105: "CA"}
    table = pd.DataFrame({"at": list(states) * 4, "x": np.arange(16.0) ** 2})
    table["state"] = table["at"].map(states)
    model = fit(table, rules=[FixedBy("state", "at")], detect_rules=False)
    given = model.sample(20, conditions={"state": "NY"}, random_state=0)
    for rows in model.sample(200, random_state=0), given, model.impute(with_holes(table)):
        assert (rows["at"].map(states) == rows["state"]).all()


def test_dummies_are_joined_in_spite_of_a_row_with_none_set():
    table = pd.get_dummies(np.random.default_rng(3).integers(0, 5, 900), prefix="is", dtype=int)
    table.loc[7] = 0
    assert (independent_rows(table).sum(axis=1) == 1).all()
