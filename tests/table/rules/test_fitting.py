import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Ordering, QuantumSynthesizer, Sum
from qtabq.table import infer
from qtabq.table.rules.computed import Equation
from tests.table.rules.tables import independent_rows

ROWS = 600


def totals(table):
    return {rule.target: rule for rule in infer(table).rules if isinstance(rule, Equation)}


def sums():
    rng = np.random.default_rng(0)
    a, b, c = rng.gamma(2, 30, (3, ROWS)).round(2)
    yield "total", {"a": a, "t": (a + b + c).round(2), "b": b, "c": c}, "t - a - b - c"
    yield "difference", {"a": a, "b": b, "t": (a - b).round(2)}, "t - a + b"
    yield "constant", {"a": a, "b": b, "t": (a + b + 6).round(2)}, "t - a - b - 6"
    nested = {"a": a, "b": b, "c": c, "s": (a + b).round(2), "t": (a + b + c).round(2)}
    yield "nested", nested, "abs(s - a - b) + abs(t - s - c)"
    shares = rng.dirichlet([0.2, 0.1, 0.1], ROWS).T
    yield "shares", dict(zip("abc", shares, strict=True)), "a + b + c - 1"
    hours = np.array([rng.multinomial(24, p) for p in shares.T]).T
    yield "hours", dict(zip("abc", hours, strict=True)), "a + b + c - 24"
    items = (rng.random((4, ROWS)) < 0.4).astype(int)
    yield "score", {**dict(zip("abcd", items, strict=True)), "t": items.sum(0)}, "t - a - b - c - d"
    holed = np.where(rng.random(ROWS) < 0.1, np.nan, a)
    yield "unknown", {"a": holed, "b": b, "t": holed + b}, "t - a - b"
    yield "skipped", {"a": holed, "b": b, "t": np.nan_to_num(holed) + b}, "t - a.fillna(0) - b"
    yield "lost", {"a": holed, "b": b, "t": a + b}, "t - a - b"


@pytest.mark.parametrize(("columns", "zero"), [x[1:] for x in sums()], ids=[x[0] for x in sums()])
def test_an_exact_sum_is_detected_and_holds_within_the_columns_ranges(columns, zero):
    table = pd.DataFrame(columns)
    rows = independent_rows(table)
    assert rows.eval(zero, engine="python").abs().max() < 1e-9
    assert (rows.min() >= table.min()).all() and (rows.max() <= table.max()).all()
    np.testing.assert_allclose(rows.isna().mean(), table.isna().mean(), atol=0.11)


def test_a_sum_is_found_among_hundreds_of_columns_and_nothing_else_is():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 150)).round(2))
    table["t"] = table[3] + table[77] + table[140]
    assert {name: rule.sources for name, rule in totals(table).items()} == {"t": (3, 77, 140)}


def test_a_sum_needs_nearly_every_row_and_more_than_luck():
    rng = np.random.default_rng(2)
    a, b = rng.integers(0, 99, (2, 5000))
    table = pd.DataFrame({"a": a, "b": b, "t": a + b})
    assert totals(table.assign(t=a + b + (np.arange(5000) == 4001)))["t"].exceptions == 1
    assert not totals(table.assign(t=a + b + 9 * (np.arange(5000) % 20 == 0)))
    assert not totals(table.head(4))


@pytest.mark.parametrize("rules", [None, [Sum("t", of=["a", "b"]), Ordering("b", "a")]])
@pytest.mark.parametrize(("dtype", "low", "high"), [("uint8", 0, 255), ("int8", -128, 127)])
def test_a_sum_of_small_integers_does_not_wrap(dtype, low, high, rules):
    pairs = np.sort(np.random.default_rng(3).integers(low, high, (2000, 2)), axis=1)
    b, a = pairs[(low <= pairs.sum(1)) & (pairs.sum(1) <= high)].T
    table = pd.DataFrame({"a": a, "b": b, "t": a + b}).astype(dtype)
    rows = independent_rows(table, rules=rules).astype(int)
    assert (rows.t == rows.a + rows.b).all() and (rows.b <= rows.a).all()


def test_an_ordering_with_a_detected_total_holds():
    rng = np.random.default_rng(4)
    a, b = rng.integers(1, 99, (2, ROWS))
    table = pd.DataFrame({"a": a, "b": b, "t": a + b, "paid": rng.integers(0, a + b)})
    rows = independent_rows(table)
    assert (rows.t == rows.a + rows.b).all() and (rows.paid < rows.t).all()


def test_dummies_that_add_to_one_become_one_register(tmp_path):
    rng = np.random.default_rng(5)
    kind = np.append(5, rng.choice(5, ROWS, p=[0.5, 0.2, 0.15, 0.1, 0.05]))
    dummies = pd.get_dummies(kind, prefix="is")
    table = dummies.assign(x=kind + rng.normal(0, 0.3, len(kind)))
    QuantumSynthesizer(random_state=0).fit(table).save(tmp_path / "model")
    model = qtabq.load(tmp_path / "model")
    rows = model.sample(5000, random_state=0)
    assert rows.dtypes.equals(table.dtypes) and (rows[dummies.columns].sum(axis=1) == 1).all()
    np.testing.assert_allclose(rows[dummies.columns].mean(), dummies.mean(), atol=0.03)
    assert not rows.is_5.any() and np.isfinite(model.score_samples(table)).all()
    given = model.sample(300, conditions={"is_3": True}, random_state=0)
    assert given.is_3.all() and given.x.median() == pytest.approx(3, abs=0.3)
