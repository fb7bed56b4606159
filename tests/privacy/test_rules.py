"""Declared rules hold under epsilon, and leave the columns as they were."""

import warnings

import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import FixedBy, Formula, Numeric, OnlyIf, Ordering, QuantumSynthesizer, Unique
from tests.privacy.test_private_fit import seeded_noise

N = 5000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sampled(table, *rules, epsilon=2, **settings):
    with seeded_noise():
        model = QuantumSynthesizer(epsilon=epsilon, rules=rules, random_state=0, **settings)
        return model.fit(table).sample(N, random_state=0)


def test_a_product_keeps_its_rounding_and_its_bounds(rng):
    table = pd.DataFrame(
        {"price": rng.uniform(1, 50, N).round(2), "kg": rng.uniform(1, 9, N).round(1)}
    )
    table = table.assign(amount=(table["price"] * table["kg"]).round(2)).query("amount <= 200")
    rows = sampled(
        table, Formula("amount", "price * kg"), columns={"amount": Numeric(bounds=(0, 200))}
    )
    assert (rows["amount"] - rows["price"] * rows["kg"]).abs().max() < 0.0051
    assert rows["amount"].equals(rows["amount"].round(2)) and rows["amount"].max() <= 200
    assert rows["amount"].mean() == pytest.approx(table["amount"].mean(), rel=0.08)


def test_a_short_stay_between_two_dates_and_a_month(rng):
    start = pd.Timestamp("2015") + pd.to_timedelta(rng.integers(0, 3000, N), "D")
    stay = rng.poisson(4, N)
    table = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(stay, "D"), "stay": stay})
    rules = Formula("stay", "(end - start) / days(1)"), Formula("month", "month(start)")
    rows = sampled(table.assign(month=start.month), *rules)
    assert (rows["end"] - rows["start"]).dt.days.eq(rows["stay"]).all()
    assert rows["month"].eq(rows["start"].dt.month).all()
    assert rows["stay"].mean() == pytest.approx(4, abs=0.4)


@pytest.mark.parametrize("share", [0.3, 0.999, 0.001])
@pytest.mark.parametrize("kind", ["number", "label"])
def test_a_question_is_asked_only_of_some_however_few(rng, share, kind):
    smokes = rng.random(N) < share
    answers = rng.integers(1, 30, N) if kind == "number" else rng.choice(["pipe", "cigar"], N)
    table = pd.DataFrame(
        {"smokes": np.where(smokes, "yes", "no"), "what": pd.Series(answers).where(smokes)}
    )
    table.loc[:2, "smokes"] = "no"
    columns = {"smokes": qtabq.Categorical(["yes", "no"])} if share > 0.9 else None
    with warnings.catch_warnings(action="ignore"):
        rows = sampled(table, OnlyIf("what", {"smokes": "yes"}), columns=columns)
    assert rows["what"][rows["smokes"] != "yes"].isna().all()
    assert rows["what"].notna().mean() == pytest.approx(share, abs=0.04)


def test_a_value_only_under_a_condition(rng):
    sex = rng.choice(["f", "m"], N)
    table = pd.DataFrame(
        {"sex": sex, "ward": np.where((sex == "f") & (rng.random(N) < 0.4), "birth", "day")}
    )
    rows = sampled(table, OnlyIf("ward", {"sex": "f"}, values="birth"))
    assert set(rows["sex"][rows["ward"] == "birth"]) == {"f"}


def test_a_code_keeps_its_real_name_and_rare_codes_their_states(rng):
    codes = np.where(rng.random(N) < 0.7, rng.integers(0, 45, N), rng.integers(45, 900, N))
    table = pd.DataFrame({"town": [f"t{x}" for x in codes], "state": [f"s{x % 5}" for x in codes]})
    rows = sampled(table, FixedBy("state", "town"), epsilon=4)
    known = rows[rows["town"] != "(other)"]
    assert known["town"].nunique() > 35 and len(known.merge(table.drop_duplicates())) == len(known)
    assert rows["state"].value_counts(normalize=True).between(0.15, 0.25).all()


def test_keys_are_unique_beside_an_ordering(rng):
    store, day = np.divmod(np.arange(N), 1000)
    table = pd.DataFrame({"store": [f"s{x}" for x in store], "day": day, "row_id": np.arange(N)})
    table["paid"] = day + rng.integers(0, 5, N)
    with warnings.catch_warnings(action="ignore"):
        rows = sampled(table, Unique(["store", "day"]), Unique("row_id"), Ordering("day", "paid"))
    assert not rows.duplicated(["store", "day"]).any() and rows["row_id"].is_unique
    assert (rows["day"] <= rows["paid"]).all()
