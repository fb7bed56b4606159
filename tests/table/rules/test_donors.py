"""Every kind of rule holds, and every range, whichever cells are given and whatever is drawn."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import FixedBy, Formula, Numeric, OnlyIf, Ordering, Sum
from tests.table.rules.tables import days, fit, independent_rows

ROWS = 400


def kinds():
    """Yield a table, its declared rules, and what must hold in pandas' language."""
    rng = np.random.default_rng(0)
    a, b = rng.gamma(3, 30, (2, ROWS)).round(2)
    n, signed = rng.integers(1, 9, ROWS), rng.choice([-1, 1], ROWS) * rng.integers(1, 40, ROWS)
    start = days(rng, ROWS, 3_000_000, "min")
    end = start + pd.to_timedelta(rng.integers(1, 9000, ROWS), "min")
    town = rng.integers(0, 8, ROWS)
    yield "orderings", {"a": a, "b": a + n, "c": a + n + b.round()}, None, "a < b < c"
    yield "sum", {"a": a, "b": b, "y": a + b}, [Sum("y", ["a", "b"])], "abs(y - a - b) < 1e-9"
    yield "product", {"a": a, "n": n, "y": (a * n).round(2)}, None, "abs(y - a * n) < 0.0051"
    yield (
        "signed divisor",
        {"a": a, "s": signed, "y": (a / signed).round(2)},
        [Formula("y", "a / s")],
        "abs(y - a / s) < 0.0051",
    )
    yield "square", {"s": signed, "y": signed**2}, [Formula("y", "s^2")], "y == s**2"
    yield (
        "ordered factor",
        {"n": n, "k": (k := rng.integers(0, n + 1)), "a": a, "y": (a * k).round(2)},
        [Formula("y", "a * k"), Ordering("k", "n")],
        "k <= n and abs(y - a * k) < 0.0051",
    )
    yield (
        "parts of an offset",
        {"start": start, "end": end, "on": end.dt.normalize(), "h": end.dt.hour}
        | {"w": end.dt.weekday, "d": end.dt.day},
        None,
        "start < end and on == end.dt.normalize() and h == end.dt.hour and w == end.dt.weekday",
    )
    yield (
        "lookup and skip pattern",
        {"town": [*map(chr, 97 + town)], "north": town < 3, "fee": np.where(town < 3, n, 0)},
        [FixedBy("north", "town"), OnlyIf("fee", {"north": True}, values=(1, None))],
        "north == (town < 'd') and (north or fee == 0)",
    )


KINDS = {name: (pd.DataFrame(columns), *rest) for name, columns, *rest in kinds()}


@cache
def model_of(kind):
    return fit(KINDS[kind][0], rules=KINDS[kind][1], subject=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [9, 10])
def test_rules_hold_whichever_cells_are_given(kind, seed):
    (table, _, holds), model = KINDS[kind], model_of(kind)
    rng = np.random.default_rng(seed)
    holes = rng.random(table.shape) < 0.5
    filled = model.impute(table.mask(holes), random_state=seed).astype(table.dtypes)
    names = list(dict.fromkeys(rng.choice(table.columns, 2)))
    completed = model.sample(conditions=table[names][:100], random_state=seed)
    for rows in filled, completed:
        assert rows.eval(holds, engine="python").all()


@pytest.mark.parametrize("kind", KINDS)
def test_no_column_leaves_its_real_range_even_if_the_circuit_knows_nothing(kind):
    table, rules, holds = KINDS[kind]
    rows = independent_rows(table, rules=rules, subject=False)
    assert rows.eval(holds, engine="python").all()
    assert (rows.min() >= table.min()).all() and (rows.max() <= table.max()).all()


def test_a_result_stays_in_range_where_no_argument_may_move():
    table = KINDS["product"][0].query("y < 400")
    model = fit(table, rules=[Formula("y", "a * n")], columns=dict.fromkeys("an", Numeric(bits=2)))
    for rows in model.sample(5000, random_state=0), model.impute(table.assign(a=None, y=None)):
        assert rows["y"].max() < 400 and rows.eval("abs(y - a * n) < 0.0051").all()


def test_orderings_that_contradict_each_other_in_a_row_all_hold():
    rng = np.random.default_rng(1)
    low, middle, high = np.sort(rng.integers(0, 999, (3, ROWS)), axis=0)
    table = pd.DataFrame({"low": low, "middle": middle, "high": high, "a": 2 * low, "b": 3 * high})
    rules = [Ordering("low", "middle"), Ordering("middle", "high")]
    rules += [Formula("low", "a / 2"), Formula("high", "b / 3")]
    rows = independent_rows(table, rules=rules, detect_rules=False)
    assert rows.eval("low <= middle <= high and abs(low - a / 2) + abs(high - b / 3) < 1.1").all()


def test_a_transform_keeps_its_public_bounds_under_epsilon():
    celsius = np.random.default_rng(2).uniform(17, 40, 4000).round(1)
    table = pd.DataFrame({"c": celsius, "f": (32 + 1.8 * celsius).round(2)})
    settings = {"rules": [Formula("f", "32 + 1.8 * c")], "columns": {"f": Numeric(bounds=(70, 95))}}
    rows = fit(table, epsilon=3, **settings).sample(4000, random_state=0)
    assert rows["f"].between(70, 95).all() and rows.eval("abs(f - 32 - 1.8 * c) < 0.06").all()


def test_impute_says_where_the_given_cells_contradict_a_rule():
    row = pd.DataFrame({"a": [90.0], "b": [np.nan], "c": [20.0]}, index=["third"])
    with pytest.warns(qtabq.QtabqWarning, match="first in row 'third'"):
        assert model_of("orderings").impute(row, random_state=0).notna().all().all()


def test_a_gap_that_a_given_label_requires_stays_a_gap():
    code = np.random.default_rng(3).choice(["TC", "SC", None], ROWS)
    names = {"TC": "turbo", "SC": "super", None: "plain"}
    table = pd.DataFrame({"code": code, "name": [names[x] for x in code]})
    model = fit(table, rules=[FixedBy("name", "code")])
    assert (
        model.impute(table.assign(code=None), random_state=0)["code"]
        .fillna("")
        .equals(table["code"].fillna(""))
    )


def test_a_divisor_follows_the_given_rate_before_a_drawn_one():
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"area": rng.lognormal(5, 1, ROWS).round(2)})
    for year in "ab":
        table[year] = (table["area"] * rng.uniform(20, 40, ROWS)).round()
        table[f"{year}_rate"] = (table[year] / table["area"]).round(2)
    model = fit(table, rules=[Formula(f"{x}_rate", f"{x} / area") for x in "ab"])
    for blank in "a_rate", "b_rate":
        rows = model.impute(table.assign(area=np.nan, **{blank: np.nan}), random_state=0)
        for year in "ab":
            assert rows.eval(f"abs({year}_rate - {year} / area) < 0.0051").all()
