import warnings

import numpy as np
import pandas as pd
import pytest

from qtabq import Categorical, QuantumSynthesizer
from qtabq.synthesis.fitting import LostValuesWarning
from qtabq.table import infer


def said(table, **settings):
    with warnings.catch_warnings(record=True, action="always") as seen:
        QuantumSynthesizer(random_state=0, progress=False, **settings).fit(table)
    return " ".join(str(w.message) for w in seen if w.category is LostValuesWarning)


def test_an_ordinary_table_loses_nothing(penguins):
    assert not said(penguins.sample(frac=1, random_state=0))


def test_a_class_that_two_people_hold_is_named_with_its_cure():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"card_id": rng.integers(0, 300, 3000), "amount": rng.gamma(2, 9, 3000)})
    table["fraud"] = table["card_id"].isin([1, 2]).astype(int)
    assert "'fraud' loses 1." in said(table) and "Categorical()" in said(table)
    assert not said(table, columns={"fraud": Categorical()}) and not said(table, subject=False)


def test_numbers_that_one_person_repeats_are_counted():
    rng = np.random.default_rng(1)
    pay = rng.lognormal(10, 0.5, 600).round(2).repeat(np.where(np.arange(600) < 5, 8, 1))
    table = pd.DataFrame({"pay": pay, "pulse": rng.normal(70, 9, len(pay)).round()})
    assert "'pay' loses the exact value of 40 rows" in said(table)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_chance_ties_among_fine_numbers_are_no_loss(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"price": rng.uniform(1, 50, 6000).round(2)})
    table["quantity"] = rng.integers(1, 9, 6000)
    table["amount"] = (table["price"] * table["quantity"]).round(2)
    assert not infer(table, detect_rules=False).losses


def test_outliers_that_carry_a_mean_are_named():
    claims = np.append(np.random.default_rng(2).gamma(2, 500, 1998), [4e6, 6e6]).round()
    table = pd.DataFrame({"claim": claims})
    assert "'claim' loses outliers" in said(table) and f"not {claims.mean():,.6g}" in said(table)
    assert not said(table[:1998]) and not said(table, private=False)


@pytest.mark.parametrize(("name", "shown"), [("day", "'day'"), (None, "2020-01-01 and so on")])
def test_an_index_that_is_left_out_is_named(name, shown):
    table = pd.DataFrame({"x": np.arange(90) % 7}, pd.date_range("2020", periods=90, name=name))
    assert f"index ({shown})" in said(table)
