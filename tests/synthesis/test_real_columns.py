import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Ordering, QuantumSynthesizer, Sum

ROWS = 600


def fit(table, **settings):
    return QuantumSynthesizer(random_state=0, **settings).fit(table)


def synthesize(table, rows=5000, **settings):
    return fit(table, **settings).sample(rows, random_state=1)


@pytest.fixture(scope="module")
def zoo():
    rng = np.random.default_rng(0)
    small, noise = rng.integers(0, 90, (2, ROWS)), rng.normal(size=(2, ROWS))
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 900, ROWS), "D")
    seconds = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 10**8, ROWS), "s")

    def holed(values, dtype=None):
        return pd.Series(values, dtype=dtype).mask(rng.random(ROWS) < 0.2)

    def labels(*choices):
        return rng.choice(np.array(choices, object), ROWS)

    return pd.DataFrame(
        {
            "int8": small[0].astype("int8"),
            "uint64": (small[1] ** 3).astype("uint64"),
            "nullable": holed(small[0][::-1], "Int32"),
            "arrow": holed(rng.integers(5, 60, ROWS), "int64[pyarrow]"),
            "float": holed(noise[0]),
            "float32": (noise[1] * 10).round(1).astype("float32"),
            "cents": holed(rng.gamma(2, 50, ROWS).round(2), "Float64"),
            "decimal": [Decimal(f"{x:.2f}") for x in rng.random(ROWS) * 9],
            "python ints": pd.Series(rng.integers(0, 99, ROWS).tolist(), dtype=object),
            "bool": rng.random(ROWS) < 0.3,
            "boolean": holed(rng.random(ROWS) < 0.5, "boolean"),
            "flag": holed(rng.integers(0, 2, ROWS)),
            "string": holed(labels("x", "y", "z"), "string"),
            "mixed": labels("a", 1, 2.5),
            "category": holed(labels("p", "q", "r"), "category"),
            "ordered": pd.Categorical(
                labels("low", "mid", "high", None), ["low", "mid", "high"], True
            ),
            "cut": pd.cut(rng.random(ROWS), 4),
            "day": holed(days),
            "second": pd.Series(seconds).astype("datetime64[s]"),
            "zoned": holed(seconds[::-1].tz_localize("UTC").tz_convert("America/New_York")),
            "zoned day": days[::-1].tz_localize("Europe/Berlin"),
            "date": holed(rng.permutation(days.date)),
            "time": rng.permutation(seconds.time),
            "span": holed(pd.to_timedelta(rng.integers(0, 999, ROWS), "min")),
            "month": pd.PeriodIndex(rng.permutation(days), freq="M"),
            "constant": 7,
            "constant text": "same",
            "constant day": pd.Timestamp("2000-01-01", tz="UTC"),
            "nothing": np.nan,
            "no text": None,
            "no day": pd.NaT,
            3: pd.Series(rng.random(ROWS)).mask(rng.random(ROWS) < 0.9),
            ("a", "b"): labels("u", "v"),
        }
    )


@pytest.fixture(scope="module")
def zoo_model(zoo):
    return fit(zoo)


def test_every_type_comes_back_in_its_dtype_range_and_missing_rate(zoo, zoo_model):
    rows = zoo_model.sample(5000, random_state=0)
    pd.testing.assert_series_equal(rows.dtypes, zoo.dtypes)
    np.testing.assert_allclose(rows.isna().mean(), zoo.isna().mean(), atol=0.04)
    for column in zoo_model.schema_.columns:
        real, made = zoo[column.name].dropna(), rows[column.name].dropna()
        assert set(map(type, made)) == set(map(type, real)), column.name
        if column.kind == "categorical":
            assert set(made) == set(real)
        else:
            assert real.min() <= made.min() < made.max() <= real.max(), column.name


def test_precision_is_kept(zoo_model):
    rows = zoo_model.sample(2000, random_state=0)
    assert rows["cents"].round(2).equals(rows["cents"])
    assert {len(str(x).partition(".")[2]) for x in rows["float32"].to_numpy()} == {1}
    assert {x.as_tuple().exponent for x in rows["decimal"]} == {-2}
    assert (rows["zoned day"].dt.time == dt.time()).all()
    assert rows["day"].dt.normalize().equals(rows["day"])
    assert rows["float"].nunique() > 1000


def test_every_type_survives_saving(zoo_model, tmp_path):
    zoo_model.save(tmp_path / "zoo.qtabq")
    again = qtabq.load(tmp_path / "zoo.qtabq").sample(300, random_state=5)
    pd.testing.assert_frame_equal(again, zoo_model.sample(300, random_state=5))


def test_any_sampled_value_can_be_asked_for_and_scored(zoo_model):
    rows = zoo_model.sample(50, random_state=2)
    assert np.isfinite(zoo_model.score_samples(rows)).all()
    for name, column in rows.items():
        value = column.iloc[0]
        found = zoo_model.sample(3, conditions={name: value}, random_state=0)[name]
        assert found.isna().all() if pd.isna(value) else (found == value).all(), name


def test_missing_values_keep_their_relation_to_other_columns():
    rng = np.random.default_rng(1)
    works = rng.random(3000) < 0.6
    wage = pd.Series(rng.gamma(4, 5, 3000)).where(rng.random(3000) < np.where(works, 0.9, 0.2))
    rows = synthesize(pd.DataFrame({"works": works, "wage": wage}))
    np.testing.assert_allclose(rows.wage.notna().groupby(rows.works).mean(), [0.2, 0.9], atol=0.04)


def test_spikes_tails_and_small_categories_survive():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(
        {
            "gain": np.where(rng.random(5000) < 0.92, 0, rng.lognormal(7, 2, 5000)).astype(int),
            "hours": np.where(rng.random(5000) < 0.47, 40, rng.integers(1, 99, 5000)),
            "kind": rng.choice(["usual", "rare"], 5000, p=[0.99, 0.01]),
        }
    )
    rows = synthesize(table, 100_000)
    for name, value in [("gain", 0), ("hours", 40), ("kind", "rare")]:
        assert (rows[name] == value).mean() == pytest.approx((table[name] == value).mean(), rel=0.1)
    assert rows.gain.max() >= table.gain.nlargest(5).min()
    assert rows.gain.mean() == pytest.approx(table.gain.mean(), rel=0.2)


def test_hundreds_of_categories_take_few_qubits_and_keep_their_meaning():
    rng = np.random.default_rng(3)
    town = rng.integers(0, 400, 20_000)
    price = rng.normal(size=400)[town] + rng.normal(0, 0.5, 20_000)
    table = pd.DataFrame({"town": [f"town {x}" for x in town], "region": town % 7, "price": price})
    model = fit(table)
    rows = model.sample(20_000, random_state=0)
    assert len(model.schema_.qubits("town")) <= 10
    assert set(zip(rows.town, rows.region, strict=True)) == set(
        zip(table.town, table.region, strict=True)
    )
    assert rows.groupby("town").price.mean().corr(table.groupby("town").price.mean()) > 0.95


def test_what_cannot_happen_is_almost_never_sampled():
    rng = np.random.default_rng(4)
    age, female = rng.integers(0, 90, 4000), rng.random(4000) < 0.5
    table = pd.DataFrame(
        {
            "age": age,
            "band": pd.cut(age, [-1, 17, 64, 99], labels=["child", "adult", "senior"]).astype(str),
            "female": female,
            "pregnant": female & (age > 20) & (age < 45) & (rng.random(4000) < 0.4),
        }
    )
    rows = synthesize(table, 20_000)
    assert ((rows.age < 18) == (rows.band == "child")).all()
    assert (rows.pregnant & ~rows.female).mean() < 0.001
    assert rows.pregnant.mean() == pytest.approx(table.pregnant.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("spell", "pattern"),
    [
        (lambda x: f"{x:.2f}", r"\d+\.\d\d"),
        (lambda x: f"${x * 1000:,.0f}", r"\$\d{1,3}(,\d{3})*"),
        (lambda x: f"({x:.2f})" if x < 30 else f"{x:.2f}", r"\d+\.\d\d|\(\d+\.\d\d\)"),
        (lambda x: f"{x:.1f} mm", r"\d+\.\d mm"),
        (lambda x: f"{x:.2f} €".replace(".", ","), r"\d+,\d\d €"),
        (
            lambda x: f"{dt.datetime(2020, 1, 1) + dt.timedelta(x):%Y-%m-%d %H:%M:%S}",
            r"2020-[-\d :]{14}",
        ),
        (lambda x: f"{dt.datetime(2020, 1, 1) + dt.timedelta(x):%d/%m/%Y}", r"\d\d/0[1-4]/2020"),
        (
            lambda x: f"{dt.datetime(2020, 1, 1) + dt.timedelta(x):%Y-%m-%dT%H:%M:%SZ}",
            r"2020-.{14}Z",
        ),
    ],
)
def test_numbers_and_dates_left_as_text_are_read_as_such(spell, pattern):
    rng = np.random.default_rng(5)
    x = rng.uniform(1, 100, 1000)
    text = pd.Series(map(spell, x)).mask(rng.random(1000) < 0.05, "?")
    model = fit(pd.DataFrame({"text": text, "twin": x + rng.normal(0, 5, 1000)}))
    rows = model.sample(3000, random_state=0)
    assert (rows.text == "?").mean() == pytest.approx(0.05, abs=0.025)
    assert rows.text[rows.text != "?"].str.fullmatch(pattern).all()
    numbers = pd.Series(model.schema_.by_name["text"].read(rows.text))
    assert numbers.corr(rows.twin) > 0.9


def test_ambiguous_dates_are_not_guessed():
    days = [f"{d:02}/{m:02}/2024" for d in range(1, 11) for m in range(1, 11)]
    with pytest.raises(ValueError, match=r"'day' are ambiguous.*dayfirst"):
        fit(pd.DataFrame({"day": days}))


def test_orderings_are_detected_and_gaps_stay_realistic():
    rng = np.random.default_rng(6)
    start = pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(0, 10**7, 800), "min")
    low = rng.uniform(0, 10, 800).round(1)
    table = pd.DataFrame(
        {
            "end": start + pd.to_timedelta(rng.integers(60, 20_000, 800), "min"),
            "start": start,
            "called": pd.Series(start - pd.to_timedelta(rng.integers(1, 90, 800), "min")).mask(
                low > 7
            ),
            "low": low,
            "high": (low + rng.uniform(0, 10, 800)).round(1),
        }
    )
    rows = synthesize(table)
    assert (rows.end > rows.start).all() and (rows.high >= rows.low).all()
    assert not (rows.called >= rows.start).any()
    for a, b in [("end", "start"), ("start", "called"), ("high", "low")]:
        assert (rows[a] - rows[b]).median() / (table[a] - table[b]).median() == pytest.approx(
            1, abs=0.15
        )


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_declared_rules_hold(ansatz):
    rng = np.random.default_rng(7)
    net = rng.gamma(3, 30, 500).round(2)
    tax = (net * rng.random(500)).round(2)
    table = pd.DataFrame({"total": (net + tax).round(2), "net": net, "tax": tax})
    rules = [Sum("total", of=["net", "tax"]), Ordering("tax", "net")]
    model = fit(table, rules=rules, ansatz=ansatz, restarts=1)
    rows = model.sample(2000, random_state=0)
    np.testing.assert_allclose(rows.total, rows.net + rows.tax, atol=1e-9)
    assert (rows.tax <= rows.net).all()
    assert not model.schema_.qubits("total")
    assert model.sample(50, conditions={"total": (100, 110)}).total.between(100, 110).all()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([Ordering("b", "a")], r"fails in 50 rows, first at position 0"),
        ([Sum("b", of=["a", "a"])], r"fails in 49 rows"),
        ([Ordering("a", "z")], r"names 'z'"),
        ([Ordering("a", "word")], r"'word' is declared Numeric|needs numbers"),
        ([Ordering("a", "twin"), Ordering("twin", "a")], r"circle"),
    ],
)
def test_a_bad_rule_is_explained(rules, message):
    a = np.arange(50.0) / 2
    with pytest.raises(ValueError, match=message):
        fit(pd.DataFrame({"a": a, "twin": a, "b": a + 1, "word": "x"}), rules=rules)


def test_rows_that_break_a_rule_have_no_probability():
    rng = np.random.default_rng(8)
    age = rng.integers(18, 90, 1000)
    table = pd.DataFrame({"age": age, "senior": age >= 65, "moved at": age * rng.random(1000)})
    model = fit(table)
    assert np.isfinite(model.score_samples(table)).all()
    for broken in (table.assign(senior=age < 65), table.assign(**{"moved at": age + 1.0})):
        assert (model.score_samples(broken) == -np.inf).all()


def test_unusual_storage_keeps_its_values():
    import pyarrow as pa

    table = pd.DataFrame(
        {
            "huge": np.array([2**64 - 1, 2**63 + 1, 5] * 20, "u8"),
            "arrow": pd.arrays.ArrowExtensionArray(pa.array(["a", "b"] * 30)),
            "coded": pd.arrays.ArrowExtensionArray(
                pa.array(list("aabbb") * 12).dictionary_encode()
            ),
            "sparse": pd.arrays.SparseArray([0, 0, 0, 1.5] * 15, fill_value=0),
        }
    )
    rows = synthesize(table)
    assert {name: set(rows[name]) for name in rows} == {name: set(table[name]) for name in table}
    assert rows.dtypes[:2].equals(table.dtypes[:2])


def test_groups_of_different_sizes_keep_apart():
    rng = np.random.default_rng(6)
    kind = rng.choice(3, 3000, p=[0.43, 0.56, 0.01])
    size = np.take([10, 1000, 50_000], kind) * rng.uniform(1, 2, 3000)
    rows = synthesize(pd.DataFrame({"kind": np.take(list("abc"), kind), "size": size}), 20_000)
    assert rows["size"][rows.kind == "a"].mean() == pytest.approx(15, rel=0.25)
    assert rows["size"][rows.kind == "c"].median() == pytest.approx(75_000, rel=0.2)
    assert not rows["size"].between(21, 999).any()


def test_last_digits_survive():
    rng = np.random.default_rng(7)
    table = pd.DataFrame(
        {
            "clock": rng.integers(5, 23, 800) * 100 + rng.integers(0, 60, 800),
            "price": rng.integers(5, 900, 800) + 0.99,
            "rate": rng.integers(1000, 9000, 800) * 0.001,  # such as 5.422999999999999
        }
    )
    rows = synthesize(table, 5000)
    assert (rows.clock % 100 < 60).all() and rows.clock.nunique() > 900
    assert np.isclose(rows.price % 1, 0.99).mean() > 0.999
    assert rows.rate.equals(rows.rate.round(3))


def test_rare_numbers_that_a_label_fixes_stay_numbers():
    kind = np.r_[np.repeat(np.arange(20), 30), np.arange(20, 32)]
    table = pd.DataFrame({"kind": [f"k{k}" for k in kind], "speed": kind * 7.0})
    table["speed"] = table.speed.mask((kind > 0) & (kind < 20))
    assert synthesize(table, 20_000).speed.nunique() > 5


def test_a_table_of_identifiers_alone_is_refused():
    with pytest.raises(ValueError, match=r"nothing to learn.*separator"):
        fit(pd.DataFrame({"a b": [f"{i} {i * i}" for i in range(50)]}))


def test_an_ordering_pushes_no_value_past_its_range():
    rng = np.random.default_rng(8)
    low = rng.lognormal(size=90)
    known = (low < 3) & (rng.random(90) < 0.3)
    table = pd.DataFrame({"low": low, "high": np.where(known, rng.uniform(3, 4, 90), np.nan)})
    rows = synthesize(table, 20_000, rules=[Ordering("low", "high")])
    assert rows.high.max() < 4.05 and not (rows.low > rows.high).any()
