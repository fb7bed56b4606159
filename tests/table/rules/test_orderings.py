from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from qtabq import Formula, Ordering, Sum
from qtabq.table import infer
from qtabq.table.rules.constraints import _exchange_within
from qtabq.table.rules.orderings import _surprise
from tests.table.rules.tables import (
    days,
    errors_of_means,
    fit,
    independent_rows,
    statements,
    with_holes,
)

ROWS = 600


@pytest.mark.parametrize("typos", [1, 10])
def test_reversed_stays_do_not_lose_the_ordering(typos):
    rng = np.random.default_rng(0)
    came = days(rng, ROWS, 3650)
    stay = (1 + rng.poisson(4, ROWS)) * np.where(np.arange(ROWS) < typos, -1, 1)
    table = pd.DataFrame({"came": came, "left": came + pd.to_timedelta(stay, "D")})
    assert statements(table) == {"came < left": typos}
    rows = independent_rows(table)
    assert (rows["left"] - rows["came"]).dt.days.between(1, 15).all()


def test_a_tail_that_crosses_a_limit_is_no_typo():
    rng = np.random.default_rng(1)
    cost = rng.uniform(100, 900, 3000)
    table = pd.DataFrame({"cost": cost, "income": cost + rng.normal(70, 30, 3000)}).round(2)
    assert 10 < (table["income"] < table["cost"]).sum() < 60 and not statements(table)


def test_flights_that_land_the_next_day_are_no_typos():
    rng = np.random.default_rng(1)
    left = np.append(rng.integers(300, 1200, 4910), rng.integers(1400, 1440, 90))
    table = pd.DataFrame({"left": left, "landed": (left + rng.integers(45, 200, 5000)) % 1440})
    assert "left < landed" not in statements(table)


@pytest.mark.parametrize("fuller", ["came", "died"])
def test_a_date_is_compared_with_a_time_by_the_day(fuller):
    rng = np.random.default_rng(2)
    came = days(rng, ROWS, 3650 * 1440, "min")
    lived = rng.exponential(300, ROWS).round() * (rng.random(ROWS) < 0.8)
    table = pd.DataFrame({"came": came, "died": came.dt.normalize() + pd.to_timedelta(lived, "D")})
    table.loc[:20, table.columns.drop(fuller)] = pd.NaT
    assert statements(table) == {"came <= died": 0}
    model = fit(table)
    for rows in model.sample(4000, random_state=0).dropna(), model.impute(with_holes(table)):
        lived = (rows["died"] - rows["came"].dt.normalize()).dt.days
        assert lived.min() == 0 and (lived == 0).mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_orderings_move_no_column_even_if_the_circuit_knows_nothing(seed):
    rng = np.random.default_rng(seed)
    whole = rng.lognormal(9, 1.5, 300)
    ends = [(1, 1), (0.3, 0.6), (0.1, 0.3), (0.02, 0.1), (0.1, 0.6)]
    table = pd.DataFrame({k: (whole * rng.uniform(*x, 300)).round() for k, x in enumerate(ends)})
    rows, free = independent_rows(table), independent_rows(table, detect_rules=False)
    assert ((rows[0] >= rows[1]) & (rows[1] >= rows[2]) & (rows[2] >= rows[3])).all()
    assert max(ks_2samp(rows[k], free[k]).statistic for k in table) < 0.06
    assert errors_of_means(rows, table).max() < 1.5


def test_a_declared_ordering_reaches_computed_columns():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"price": rng.integers(5, 99, ROWS), "count": rng.integers(1, 9, ROWS)})
    table["due"] = table["price"] * table["count"]
    table["paid"] = rng.integers(0, table["due"])
    rules = [Formula("due", "price * count"), Ordering("paid", "due"), Ordering("price", "due")]
    rows = independent_rows(table, rules=rules, detect_rules=False)
    assert rows.eval("paid < due and due == price * count").all()
    table["sum"] = table["price"] + table["count"] - 9
    table = table[table["sum"] <= table["due"] / 3]
    rules = [rules[0], Formula("sum", "price + count - 9"), Ordering("sum", "due")]
    assert infer(table, rules=rules).rules
    with pytest.raises(ValueError, match="circle"):
        infer(table, rules=[Sum("due", ["due", "count"])])


def test_a_declared_ordering_outranks_a_detected_formula():
    rng = np.random.default_rng(4)
    people = rng.lognormal(9, 1.3, ROWS).round()
    cases = (people * rng.gamma(9, 1e-2, ROWS)).round()
    table = pd.DataFrame({"people": people, "cases": cases, "rate": (cases / people).round(3)})
    table["tests"] = cases + rng.integers(0, 9000, ROWS)
    rows = independent_rows(table, rules=[Ordering("cases", "tests")])
    assert rows.eval("cases <= tests and abs(rate - cases / people) < 0.000501").all()


def test_an_ordering_between_unrelated_units_is_a_coincidence():
    rng = np.random.default_rng(6)
    fare = np.where(np.arange(900) < 15, 0, rng.lognormal(3, 0.5, 900).round(2) + 7)
    siblings = np.where(fare > 0, rng.poisson(0.5, 900), 0)
    assert not infer(pd.DataFrame({"fare": fare, "siblings": siblings})).rules


def test_the_evidence_for_an_ordering_is_the_chance_that_shuffling_keeps_it():
    lower, upper = np.array([1, 2, 2, 4, 5, 0]), np.array([3, 2, 6, 4, 9, 1])
    kept = np.mean([(lower <= shuffled).all() for shuffled in permutations(upper)])
    assert _surprise(lower, upper) == pytest.approx(-np.log(kept))


def test_sentinels_on_both_sides_of_an_offset_come_back_unchanged():
    rng = np.random.default_rng(7)
    start = rng.integers(10_000, 19_000, ROWS)
    stop = np.where(rng.random(ROWS) < 0.4, 999_999, start + rng.integers(1, 20, ROWS))
    table = pd.DataFrame({"start": np.where(rng.random(ROWS) < 0.1, -1, start), "stop": stop})
    rows = independent_rows(table)
    assert (rows.stop == 999_999).mean() == pytest.approx((stop == 999_999).mean(), abs=0.03)
    usual = rows[(rows.start != -1) & (rows.stop != 999_999)]
    assert usual.stack().between(10_000, 19_020).all()
    assert (usual.stop - usual.start).between(1, 20).mean() > 0.99


def test_exceptions_count_against_the_rows_that_test_an_ordering():
    rng = np.random.default_rng(8)
    tries = np.where(np.arange(2000) < 160, 0, rng.integers(1, 300, 2000))
    rate = np.where(np.arange(2000) < 140, 0, rng.uniform(0.1, 0.5, 2000).round(3))
    assert "rate <= tries" not in statements(pd.DataFrame({"tries": tries, "rate": rate}))


def test_a_row_exchanges_its_value_for_a_near_one():
    rng = np.random.default_rng(9)
    values = rng.normal(size=4000)
    most, exchanged = values + rng.normal(0.1, 0.1, 4000), values.copy()
    _exchange_within(exchanged, np.ones(4000, bool), np.full(4000, -np.inf), most, rng)
    assert (values > most).mean() > 0.15 and (exchanged > most).mean() < 0.01
    assert np.array_equal(np.sort(exchanged), np.sort(values))
    assert np.corrcoef(exchanged, values)[0, 1] > 0.99
