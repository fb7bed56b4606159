import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Formula
from tests.table.rules.tables import (
    days,
    errors_of_means,
    fit,
    independent_rows,
    statements,
    with_holes,
    with_typos,
)

ROWS = 800


def equations():
    """Yield the drawn columns, the result in pandas' language, and the result's decimals."""
    rng = np.random.default_rng(0)
    a, b, c = rng.gamma(3, 30, (3, ROWS)).round(2)
    count, rate = rng.integers(1, 11, ROWS), rng.choice([0.05, 0.1, 0.19, 0.2], ROWS)
    height, people = rng.normal(172, 9, ROWS).round(), rng.lognormal(11, 1.3, ROWS).round()
    yield "product", {"a": a, "n": count}, "a * n", 2
    yield "three factors", {"a": a, "n": count, "r": rate}, "a * n * r", 2
    yield "signed factor", {"a": a, "m": rng.normal(0.1, 0.2, ROWS).round(3)}, "a * m", 2
    yield "ratio", {"a": a, "b": b}, "a / b", 3
    yield (
        "body mass",
        {"w": (height**2 * rng.normal(26e-4, 4e-4, ROWS)).round(1), "h": height},
        "1e4 * w / h**2",
        1,
    )
    yield "rate", {"k": (people * rng.gamma(9, 1e-3, ROWS)).round(), "p": people}, "1e5 * k / p", 1
    yield (
        "percent",
        {"k": rng.binomial(tried := rng.integers(20, 900, ROWS), 0.6), "t": tried},
        "100 * k / t",
        1,
    )
    yield "rounded sum", {"a": a, "b": b, "c": c}, "a + b + c", 0
    yield "mean", {"a": a, "b": b, "c": c}, "(a + b + c) / 3", 1
    yield "weights", {"a": a.round(), "b": b.round(), "c": c.round()}, "4 * a + 9 * b + 4 * c", 0
    yield "percent off", {"a": a, "p": 5 * (count - 1)}, "a * (1 - p / 100)", 2
    yield "sum", {"a": a, "b": b}, "a + b", 2
    yield "unit", {"a": a}, "32 + 1.8 * a", 1
    yield (
        "discount",
        {"a": a, "n": count, "d": rng.choice([0, 0.1, 0.15, 0.3], ROWS)},
        "a * n * (1 - d)",
        2,
    )


EQUATIONS = {name: rest for name, *rest in equations()}


def table_of(name):
    columns, text, decimals = EQUATIONS[name]
    table = pd.DataFrame(columns).assign(other=np.random.default_rng(1).normal(size=ROWS))
    return table.assign(y=table.eval(text).round(decimals))


def assert_holds(rows, name):
    _, text, decimals = EQUATIONS[name]
    assert (rows["y"] - rows.eval(text)).abs().max() <= 0.501 * 10.0**-decimals


@pytest.mark.parametrize("typos", [0, 1, 8])
@pytest.mark.parametrize("name", EQUATIONS)
def test_an_equation_is_detected_in_spite_of_typos(name, typos):
    table = with_typos(table_of(name), "y", typos)
    assert [n for text, n in statements(table).items() if " = " in text] == [typos]
    assert_holds(independent_rows(table), name)


@pytest.mark.parametrize("name", ["product", "rate", "body mass", "percent", "mean", "discount"])
def test_an_equation_keeps_means_and_holds_under_conditions(name):
    table = table_of(name)
    model = fit(table, rules=[Formula("y", EQUATIONS[name][1])], detect_rules=False)
    assert errors_of_means(model.sample(20_000, random_state=0), table).max() < 1.5
    assert_holds(model.impute(with_holes(table.head(200)), random_state=0), name)
    for given in table.columns.drop("other"):
        rows = model.sample(conditions=table[[given]].head(100), random_state=0)
        assert_holds(rows, name)
    low, high = table["y"].quantile([0.6, 0.7])
    rows = model.sample(50, conditions={"y": (low, high)}, random_state=0)
    assert_holds(rows, name)
    assert rows["y"].between(low, high).all()


def test_equations_build_on_each_other():
    table = table_of("product").rename(columns={"y": "net"})
    table["tax"] = (0.19 * table["net"]).round(2)
    table["gross"] = (table["net"] + table["tax"]).round(2)
    model = fit(table)
    given = model.sample(conditions=table[["gross"]].head(100), random_state=0)
    for rows in model.sample(random_state=0), model.impute(with_holes(table.head(200))), given:
        zero = "abs(net - a * n) + abs(tax - 0.19 * net) + abs(gross - net - tax)"
        assert rows.eval(zero).max() < 0.0051


def test_a_product_reads_a_price_that_its_item_fixes():
    rng = np.random.default_rng(8)
    menu = pd.DataFrame({"item": list("abcdefg"), "price": [2.5, 3.2, 4.75, 5.9, 7.45, 3.2, 6.15]})
    table = menu.sample(ROWS, replace=True, random_state=0, ignore_index=True)
    table = table.assign(n=rng.integers(1, 6, ROWS), off=rng.choice([0, 0.1, 0.25], ROWS))
    table["due"] = table.eval("price * n * (1 - off)").round(2)
    model = fit(with_typos(table, "due", 1))
    for rows in independent_rows(table), model.impute(with_holes(table.head(200)), random_state=0):
        assert len(rows.merge(menu)) == len(rows)
        assert (rows.eval("abs(due - price * n * (1 - off))") < 0.0051).mean() > 0.99
    assert set(model.sample(5000, random_state=0)["off"]) == {0, 0.1, 0.25}


def small_products():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(1, 41, ROWS), "b": rng.integers(1, 13, ROWS)})
    return table.eval("y = a * b").query("y <= 127")


def test_a_product_stays_within_a_small_dtype():
    rows = independent_rows(small_products().astype("int8"))
    assert rows["y"].dtype == "int8" and rows["y"].eq(rows["a"].astype(int) * rows["b"]).all()


@pytest.mark.parametrize(
    ("small", "wide"), [("int8", "int64"), ("Int8", "Int64"), ("int8[pyarrow]", "int64[pyarrow]")]
)
def test_a_product_of_given_factors_gets_a_wider_dtype(small, wide):
    table, columns = small_products().astype(small), dict.fromkeys("ab", qtabq.Numeric(bits=2))
    model = fit(table, rules=[Formula("y", "a * b")], columns=columns)
    rows = model.sample(1000, random_state=0)
    assert rows["y"].dtype == small
    holes = pd.DataFrame({"a": [30, 3], "b": [6, 2], "y": [None, 6]}, dtype="Int8")
    with pytest.warns(qtabq.QtabqWarning, match="'y' is written as"):
        given = model.sample(conditions=holes[["a", "b"]], random_state=0)
        filled = model.impute(holes, random_state=0)
    assert given["y"].dtype == wide
    for own in rows, given, filled:
        assert own["y"].eq(own["a"].astype(int) * own["b"].astype(int)).all()


def test_a_product_of_listed_values_keeps_its_range_and_their_lists():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.choice([1, 2, 5, 10, 25], ROWS), "b": rng.choice([1, 3, 6, 12], ROWS)}
    )
    table = table.eval("y = a * b").query("y <= 120")
    rows = independent_rows(table, rules=[Formula("y", "a * b")], detect_rules=False, subject=False)
    assert len(rows.merge(table.drop_duplicates())) == len(rows)


@pytest.mark.parametrize("private", [True, False])
def test_a_stay_between_working_days_stays_short(private):
    rng = np.random.default_rng(0)
    week = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * rng.integers(0, 20, 3000), "D")
    first, last = np.sort(rng.integers(0, 5, (2, 3000)), axis=0)
    start, end = (week + pd.to_timedelta(day, "D") for day in (first, last))
    table = pd.DataFrame({"start": start, "end": end, "stay": last - first})
    rules = [Formula("stay", "(end - start) / days(1)")]
    rows = independent_rows(table, rules=rules, detect_rules=False, private=private, subject=False)
    assert (rows["end"] - rows["start"]).dt.days.eq(rows["stay"]).all()
    assert rows["stay"].between(0, 4).all()


def test_shares_that_were_rounded_one_by_one_add_up():
    shares = 100 * np.random.default_rng(2).dirichlet([4, 2, 3, 1], ROWS)
    rows = independent_rows(pd.DataFrame(shares.round(1)))
    assert (rows.sum(axis=1) - 100).abs().max() < 1e-9 and rows.min().min() >= 0


def test_correlated_columns_have_no_equation():
    rng = np.random.default_rng(3)
    mixed = rng.normal(size=(ROWS, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.02, (ROWS, 12))
    for table in pd.DataFrame(mixed.round(3)), pd.DataFrame(np.exp(mixed / 3).round(3)):
        assert not [text for text in statements(table) if " = " in text]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("unit", ["D", "min", None])
def test_a_time_plus_a_duration(unit, declared):
    rng = np.random.default_rng(4)
    start, length = days(rng, ROWS, 2_000_000, "min"), rng.poisson(6, ROWS) - 1
    span = pd.to_timedelta(length, unit or "h")
    table = pd.DataFrame({"start": start, "length": length if unit else span, "end": start + span})
    table.loc[0, "end"] -= pd.Timedelta(days=400)
    text = {"D": "(end - start) / days(1)", "min": "(end - start) / 60", None: "end - start"}[unit]
    with pytest.warns(match="fails in one row") if declared else np.errstate():
        model = fit(table, rules=[Formula("length", text)] if declared else None)
    for rows in model.sample(random_state=0), model.impute(with_holes(table[1:200])):
        span = pd.to_timedelta(rows["length"], unit) if unit else rows["length"]
        assert (rows["start"] + span == rows["end"]).mean() > 0.99
        assert span.mean() / pd.to_timedelta(1, unit or "h") == pytest.approx(5, abs=0.5)


def test_a_departure_is_its_schedule_plus_its_delay_on_the_clock():
    rng = np.random.default_rng(5)
    planned, delay = 5 * rng.integers(60, 288, ROWS), rng.exponential(40, ROWS).round() - 10

    def clock(minutes):
        return minutes // 60 % 24 * 100 + minutes % 60

    table = pd.DataFrame(
        {"left": clock(planned + delay), "planned": clock(planned), "delay": delay}
    )
    rows = independent_rows(table.assign(hour=planned // 60, minute=planned % 60))
    assert (rows["left"] == clock(60 * rows["hour"] + rows["minute"] + rows["delay"])).all()
    assert (rows["planned"] == 100 * rows["hour"] + rows["minute"]).all()


def parts(times):
    own = times.dt
    found = {
        "on": own.normalize(),
        "y": own.year,
        "q": own.quarter,
        "m": own.month,
        "d": own.day,
        "w": own.weekday + 1,
    }
    return pd.DataFrame(found | {"h": own.hour, "name": own.month_name(), "off": own.weekday > 4})


@pytest.mark.parametrize(
    ("minutes", "zone", "ends"),
    [(10**6, None, 0), (4 * 10**6, "Asia/Tokyo", 0), (4 * 10**6, None, 1)],
)
def test_the_parts_of_a_time_agree_with_it(minutes, zone, ends):
    rng = np.random.default_rng(6)
    times = days(rng, 1500, minutes, "min").dt.tz_localize(zone)
    table = parts(times).assign(at=times)
    if ends:  # the time is then an offset
        table.insert(0, "began", times - pd.to_timedelta(rng.integers(1, 9000, 1500), "min"))
    model = fit(table)
    samples = [
        model.sample(random_state=0),
        model.sample(20, conditions={"m": 2, "d": 28}, random_state=0),
        model.impute(
            table.head(400 if ends else 60)
            .assign(at=pd.NaT)
            .drop(columns="began", errors="ignore"),
            random_state=0,
        ),
    ]
    for rows in samples:
        expected = parts(rows["at"])
        assert (rows[expected.columns] == expected).all().all()


@pytest.mark.parametrize("rounded", [np.floor, lambda years: years.round(1)])
def test_an_age_follows_from_two_dates(rounded):
    rng = np.random.default_rng(7)
    born, seen = days(rng, ROWS, 20_000) - pd.Timedelta(days=25_000), days(rng, ROWS, 3000)
    table = pd.DataFrame(
        {"born": born, "seen": seen, "age": rounded((seen - born).dt.days / 365.25)}
    )
    rows = independent_rows(table)
    assert (rows["age"] == rounded((rows["seen"] - rows["born"]).dt.days / 365.25)).mean() > 0.99


def test_a_date_follows_a_counter_of_days():
    dates = pd.date_range("2021", periods=730)
    rows = independent_rows(pd.DataFrame({"day": range(1, 731), "date": dates, "m": dates.month}))
    assert (rows["date"] == dates[rows["day"] - 1]).all() and (
        rows["m"] == rows["date"].dt.month
    ).all()


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "a.__class__()",
        "[a][0]",
        "lambda: a",
        "a if b else 1",
        "a +",
        "3",
    ],
)
def test_a_formula_is_arithmetic_and_nothing_else(text):
    with pytest.raises(ValueError, match=r"formula|other columns"):
        Formula("y", text)


def test_a_formula_may_name_any_column_and_is_saved_as_data(tmp_path):
    table = table_of("ratio").set_axis(["unit price", "x0", "Sepal.Length", "y"], axis=1)
    table["y"] = np.maximum(table["unit price"] - table["x0"] ** 0.5, 50).round(1)
    rule = Formula("y", "round(max(`unit price` - x0^0.5, 50, 0 * Sepal.Length), 1)")
    fit(table, rules=[rule], ansatz="layered", depth=1, restarts=1, steps=2).save(tmp_path / "m")
    rows = qtabq.load(tmp_path / "m").sample(random_state=0)
    expected = np.maximum(rows["unit price"] - rows["x0"] ** 0.5, 50)
    np.testing.assert_allclose(rows["y"], expected, atol=0.0501)


def test_a_few_rows_may_break_a_declared_formula_and_keep_their_scores():
    table, rules = with_typos(table_of("product"), "y", 3), [Formula("y", "a * n")]
    with pytest.warns(match="fails in 3 rows"):
        model = fit(table, rules=rules)
    assert "3 real rows break it" in str(model.schema_) and np.isfinite(model.score(table))
    assert model.sample(conditions=table[["a", "n", "y"]], random_state=0)["y"].equals(table["y"])
    with pytest.raises(ValueError, match="fails in 80 rows"):
        fit(with_typos(table_of("product"), "y", 80), rules=rules)


def test_impute_keeps_a_transform_when_both_columns_have_holes():
    table = with_holes(table_of("unit"), 0.1)
    full = fit(table).impute(table, random_state=0)
    assert (full["y"] - 32 - 1.8 * full["a"]).abs().max() < 0.0501


def test_a_count_that_follows_from_its_rate_keeps_its_mean_where_there_is_no_rate():
    rng = np.random.default_rng(0)
    tries = rng.lognormal(4, 1.2, ROWS).round() * (rng.random(ROWS) > 0.3)
    table = pd.DataFrame({"tries": tries, "hits": rng.binomial(tries.astype(int), 0.25)})
    table["rate"] = (table["hits"] / table["tries"]).round(3).fillna(0)
    model = fit(table, subject=False, rules=[Formula("rate", "hits / tries")])
    assert model.schema_.to_frame()["rule"]["hits"].startswith("from rate")
    rows = model.sample(10_000, random_state=0)
    assert (rows["hits"][rows["tries"] == 0] == 0).all()
    assert errors_of_means(rows, table)["hits"] < 2
