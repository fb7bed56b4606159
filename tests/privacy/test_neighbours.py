"""Check the two halves of the proof exactly, by giving neighbouring tables the same noisy answers.

Every statistic must stay within its stated sensitivity, and all that comes out must be the same.
"""

import csv
import datetime as dt
import io
import sqlite3
import warnings
from contextlib import closing
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import qtabq
from qtabq.privacy import relations
from qtabq.privacy.accountant import Accountant
from qtabq.privacy.questions import BOOLEAN, Cells, readable
from qtabq.privacy.release import release
from qtabq.privacy.settings import PrivacySettings
from qtabq.relational import private as private_databases
from qtabq.sequences import private as private_histories
from qtabq.storage import fingerprint, read_document
from qtabq.table.columns.scales import NumberStyle, TimeStyle


def people(n=1500):
    rng = np.random.default_rng(0)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D")
    return pd.DataFrame(
        {
            "who": range(n),
            "kids": rng.integers(0, 4, n),
            "flag": rng.random(n) < 0.4,
            "town": pd.Categorical(rng.choice(["b", "a"], n)),
            "size": rng.choice(["S", "L"], n),
            "from": day,
            "to": day + pd.to_timedelta(rng.integers(0, 9, n), "D"),
            "text": day.strftime("%d/%m/%Y"),
        }
    )


def distance(mechanism, left, right):
    if mechanism == "Gaussian threshold":
        return sum(abs(left.get(key, 0) - right.get(key, 0)) for key in {*left, *right})
    return np.linalg.norm(left - right, 2 if mechanism == "Gaussian" else np.inf)


def compare(outcome, table, neighbour):
    """Require one outcome from the same noisy answers. Return the most that a statistic moved."""
    run, tape, moved, results = Accountant._run, [], [0], []

    def record(accountant, statistic, *rest):
        tape.append((statistic, answer := run(accountant, statistic, *rest)))
        return answer

    def replay(accountant, statistic, sensitivity, mechanism, topic, name, noise):
        run(accountant, statistic, sensitivity, mechanism, topic, name, noise)
        first, answer = tape.pop(0)
        moved.append(distance(name, first, statistic) / np.max(sensitivity))
        return answer

    for mechanism, rows in ((record, table), (replay, neighbour)):
        with (
            pytest.MonkeyPatch.context() as patch,
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            patch.setattr(Accountant, "_run", mechanism)
            results.append((outcome(rows), [str(warning.message) for warning in caught]))
    assert not tape and results[0] == results[1] and max(moved) <= 1
    return max(moved)


@pytest.mark.parametrize("subject", [None, "who"])
def test_neighbours_differ_only_through_the_noisy_answers(tmp_path, subject):
    table = people()
    odd = {"who": -1, "kids": np.nan, "flag": "refused", "town": "tiny", "size": ["XXL"]}
    odd |= {"from": pd.Timestamp("1800-01-01 03:04:05"), "to": pd.Timestamp("1700"), "text": np.inf}
    if subject:
        table = table.loc[table.index.repeat(3)]
    # The new rows come first, change two dtypes, add a category, and break the rule.
    other = pd.concat([pd.DataFrame([odd] * (50 if subject else 1)), table], ignore_index=True)
    other["town"] = pd.Categorical(other["town"], other["town"].unique())

    def outcome(rows):
        model = qtabq.QuantumSynthesizer(
            epsilon=5,
            subject=subject,
            columns={"size": qtabq.Categorical(["S", "L"]), "who": qtabq.Identifier()},
            rules=[qtabq.Ordering("from", "to")],
            target="flag",
            random_state=0,
        )
        model.fit(rows).save(tmp_path / "model")
        assert model.privacy_.max_subject_rows == (3 if subject else 1)
        return fingerprint(read_document(tmp_path / "model", "QuantumSynthesizer")[1])

    assert compare(outcome, table, other) == pytest.approx(1, abs=1e-6)


CELLS = st.one_of(
    st.sampled_from(
        [
            *[
                None,
                np.nan,
                pd.NA,
                pd.NaT,
                True,
                1,
                1.0,
                Decimal(1),
                Decimal("sNaN"),
                -0.0,
                0,
                10**400,
            ],
            *[np.inf, 2j, b"a", [1], ([1],), {"a": 1}, np.zeros(2), dt.time(1), dt.timedelta.max],
            *[
                dt.date.min,
                dt.datetime.max,
                pd.Timestamp(0, tz="Asia/Tokyo"),
                pd.Timestamp(0, tz="UTC"),
            ],
            *[
                "a\0b",
                "a\0c",
                "\ud800",
                "null",
                "1",
                "1,5",
                "1,234",
                "$5",
                "1e999",
                "TRUE",
                "\uff11",
                "007",
                "20240131",
                20240230,
            ],
            *[
                "2024-01-02",
                "31/12/9999",
                "2024-01-02 03:04+01:00",
                "2024-01-02 03:04+99:99",
                "5 May 20",
            ],
        ]
    ),
    st.text("0123456789-/.,:+ e(", max_size=12),
)
STYLES = (
    NumberStyle(),
    NumberStyle(comma=True),
    BOOLEAN,
    *map(TimeStyle, ("timestamp", "date", "time", "span")),
    TimeStyle("text", "%Y-%m-%d %H:%M%z", others=("%Y-%m-%d", "%d/%m/%Y")),
)


def readings(values):
    cells = Cells(readable(values)[0])
    keyed = [
        [[*keys, None][code] for code in codes] for codes, keys in (cells.labels, cells.forms())
    ]
    numbers = [map(repr, (cells.numbers(style) + 0.0).tolist()) for style in STYLES]
    return list(zip(*keyed, *numbers, strict=True))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(CELLS, min_size=8, max_size=8))
def test_a_cell_reads_the_same_whatever_the_other_cells(cells):
    values = pd.Series(np.fromiter(cells, object))
    assert readings(values) == readings(values[:3]) + readings(values[:2:-1])[::-1]


@pytest.mark.parametrize("dtype", ["int64", "float64", "Int64", "category"])
def test_a_cell_reads_the_same_whatever_dtype_a_reader_chose(dtype):
    values = pd.Series([3, 0, -7, 3], dtype=object)
    for typed, plain in zip(readings(values.astype(dtype)), readings(values), strict=True):
        assert typed[:3] == plain[:3]


N, DAY = 240, dt.datetime(2024, 1, 1)
TEXTS = [
    "",
    "x",
    "007",
    "3.10",
    "1,5",
    "$5",
    "5+",
    "13/01/2024",
    "01/13/2024",
    'a"b',
    "a,b\nc",
    "é",
]
# Each kind's usual cell, its Arrow type, and the odd cells that this type can hold.
KINDS = {
    "small integers": (lambda i: i % 50, pa.int8(), [-128]),
    "integers": (lambda i: i * 37 % 1000, pa.int64(), [2**63 - 1, 20240131]),
    "mostly zero": (lambda i: float(i * (i % 3 == 0)), pa.float64(), [np.inf, 1e300, -0.5]),
    "singles": (lambda i: i % 20 / 4, pa.float32(), [np.nan, 3e38]),
    "decimals": (lambda i: Decimal(i % 30) / 4, pa.decimal128(30, 2), [Decimal(10**25)]),
    "flags": (lambda i: i % 3 == 0, pa.bool_(), []),
    "labels": (lambda i: "ab"[i % 2], pa.string(), TEXTS),
    "categories": (lambda i: "ba"[i % 2], pa.dictionary(pa.int8(), pa.string()), TEXTS),
    "codes": (lambda i: f"0{i % 2}134", pa.string(), TEXTS),
    "numbers and a word": (lambda i: str(i) if i % 3 else "refused", pa.string(), TEXTS),
    "dates as text": (lambda i: f"{DAY + dt.timedelta(i):%d/%m/%Y}", pa.string(), TEXTS),
    "dates": (lambda i: DAY.date() + dt.timedelta(i), pa.date32(), [2**31 - 1]),
    "times": (lambda i: dt.time(i % 24), pa.time64("ns"), [12345678901234]),
    "stamps": (lambda i: DAY + dt.timedelta(i), pa.timestamp("us"), [2**63 - 1]),
    "zoned": (lambda i: DAY + dt.timedelta(i), pa.timestamp("ns", "Asia/Tokyo"), [2**63 - 1]),
    "spans": (lambda i: dt.timedelta(i), pa.duration("s"), [2**62]),
    "lists": (lambda i: [i % 2], pa.list_(pa.int64()), [[], [1, None]]),
}


def arrow(cells, kind):
    if pa.types.is_dictionary(kind):
        return pa.table({"x": pa.array(cells, pa.string()).dictionary_encode()})
    return pa.table({"x": pa.concat_arrays([pa.array([cell], kind) for cell in cells])})


def objects(cells):
    return np.fromiter(cells, object, len(cells))


def in_pandas(cells, *_):
    chosen = pd.Series(objects(cells), dtype=object)
    plain = all(type(cell) in (int, float, bool, type(None)) and cell != 10**400 for cell in cells)
    return pd.DataFrame({"x": pd.Series(cells) if plain else chosen})  # the cells choose the dtype


def in_file(suffix):
    def table(cells, kind, folder):
        path = folder / f"t.{suffix}"
        if suffix == "parquet":
            pq.write_table(arrow(cells, kind), path)
        elif suffix == "csv":
            with path.open("w", newline="", errors="replace") as file:
                csv.writer(file).writerows([["x"], *([cell] for cell in cells)])
        elif suffix == "xlsx":
            book = openpyxl.Workbook()
            for cell in ["x", *cells]:
                book.active.append([cell])
            book.save(path)
        else:
            write = getattr(pyreadstat, f"write_{suffix}")
            write(pd.DataFrame({"x": cells}), str(path), variable_value_labels={"x": {-128: "no"}})
        return qtabq.read_table(path, infer=False)

    return table


# Each format, the odd cells that it takes beside its kind's, and the kinds that it holds.
FORMATS = {
    "pandas": (in_pandas, CELLS, KINDS),
    "array": (lambda cells, *_: objects(cells)[:, None], CELLS, KINDS),
    "arrow": (lambda cells, kind, _: arrow(cells, kind), None, KINDS),
    "polars": (
        lambda cells, kind, _: pl.from_arrow(arrow(cells, kind)),
        None,
        KINDS.keys() - {"spans"},
    ),
    "parquet": (in_file("parquet"), None, KINDS),
    "csv": (in_file("csv"), CELLS, KINDS),
    "xlsx": (
        in_file("xlsx"),
        st.sampled_from([*TEXTS, True, 1, 0.5, DAY]),
        KINDS.keys() - {"lists"},
    ),
    "dta": (in_file("dta"), st.sampled_from([-128, 0.5]), ["small integers", "mostly zero"]),
    "sav": (in_file("sav"), st.sampled_from([-128, 1e300]), ["integers", "singles"]),
}


def released(table, weights=None, subject=(), columns=None):
    settings, rng = PrivacySettings(30, subject=subject), np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relations.Mixture, "fit", lambda *_: None)  # it reads no row, and is slow
        try:
            rows, _, report = release(table, settings, columns, None, None, rng, False, weights)
        except ValueError as error:
            return str(error)
    return rows.dtypes.tolist(), rows.head(100).to_csv(), report


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_one_more_row_of_any_kind_and_format_shows_only_through_noise(tmp_path_factory, form, data):
    make, foreign, kinds = FORMATS[form]
    usual, kind, own = KINDS[data.draw(st.sampled_from(sorted(kinds)))]
    odd = data.draw(st.sampled_from([None, *own]) if foreign is None else st.none() | foreign)
    cells, place = list(map(usual, range(N))), data.draw(st.sampled_from([0, N]))
    folder = tmp_path_factory.getbasetemp()
    neighbour = [*cells[:place], odd, *cells[place:]]
    compare(lambda cells: released(make(cells, kind, folder)), cells, neighbour)


@pytest.mark.parametrize("labels", [[1, 2], ["1", "2"], [0.5, 2.0], [False, True]])
def test_declared_labels_are_found_though_one_cell_turns_the_others_into_text(labels):
    text, columns = "x\n" + f"{labels[0]}\n{labels[1]}\n" * N, {"x": qtabq.Categorical(labels)}
    tables = (pd.read_csv(io.StringIO(lines)) for lines in (text, text + "refused"))
    assert compare(lambda table: released(table, columns=columns), *tables) == 1


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([("A", -1), ("A", None), (None, 1), ("A", ""), (None, None)]),
    st.sampled_from([1, 7, 500]),
    st.sampled_from([None, 1.0, 0, -1, np.nan, np.inf, 1e-300, 1e12, "heavy"]),
)
def test_one_more_subject_of_any_size_and_weight_counts_for_one(key, rows, weight):
    people = pd.DataFrame({"site": "A", "id": np.arange(N), "x": np.arange(N) % 2})
    table = people.loc[people.index.repeat(1 + 5 * (people.index % 4 == 0))].astype({"id": object})
    table.loc[table["id"] == 1, "id"] = None  # those who lack a part of their key are not one
    table = pd.concat([table, table.iloc[[6]].assign(id="")]).assign(weight=lambda t: 1.0 + t["x"])
    whole = all(part not in (None, "") for part in key)
    new = pd.DataFrame(
        [[*key, 5, weight]] * (rows if whole else 1), columns=table.columns, dtype=object
    )

    def outcome(rows):
        weights = None if weight is None else rows["weight"]
        return released(rows.drop(columns="weight"), weights, ("site", "id"))

    moved = compare(outcome, table, pd.concat([new, table.astype(object)]))
    assert moved == 1 or weight not in (None, 1.0)


# Below, the subjects that both inputs have leave no random choice: two rows, or equal siblings.


class ReleasedError(Exception):
    """Stops a fit once its budget is spent."""


def released_by(module, model, real):
    def stop(table, settings, columns, *_, **__):
        raise ReleasedError(released(table, None, settings.subject, columns))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ReleasedError) as stopped:
        patch.setattr(module, "release", stop)
        model.fit(real)
    assert not isinstance(stopped.value.args[0], str)
    return stopped.value.args


def frame(rows, names):
    """Let the cells choose each dtype, as a reader would."""
    columns = zip(names.split(), zip(*rows, strict=True), strict=True)
    return pd.DataFrame({name: in_pandas(cells)["x"] for name, cells in columns})


def visits(when=lambda day: day):
    rows = [(i, when(i % 5 + k * (1 + i % 2)), (i + k) % 3) for i in range(N) for k in (0, 1)]
    return [*rows, ("", when(0), 0), (None, when(0), 0)]


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([int, lambda day: f"{DAY + dt.timedelta(day):%Y-%m-%d}"]),
    st.sampled_from([-1, 0.5, "new", (1,), None, ""]),
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=3),
    st.sampled_from([1, 200]),
)
@example(int, "", [(-3, 2)], 1)
@example(int, "new", [(Decimal("sNaN"),) * 2], 2)
def test_one_more_history_shows_only_through_noise(when, key, cells, times):
    def outcome(rows):
        model = qtabq.SequenceSynthesizer(subject="id", time="day", epsilon=30)
        return released_by(private_histories, model, frame(rows, "id day x"))

    moved = compare(outcome, visits(when), [(key, *own) for own in cells] * times + visits(when))
    assert moved == (key not in (None, ""))


HEADERS = {"people": "id x", "orders": "id buyer shop", "lines": "id sale y", "shops": "id"}
LINKS = {("orders", "buyer"): "people", ("orders", "shop"): "shops", ("lines", "sale"): "orders"}


def shop(key=None, order=None, cell=None, times=0):
    """Return each table's rows. Those of one more person come first, and repeat their keys."""
    orders = [(2 * i + k, i, "ab"[i % 2]) for i in range(N) for k in range(1 + i % 2)]
    return {
        "people": [(key, cell)] * min(times, 2) + [(i, i % 3) for i in range(N)],
        "orders": [(order, key, cell)] * times + orders + [(-7, -9, "a"), (-8, None, "b")],
        "lines": [(cell, order, cell)] * times + [(x, float(x), i % 4) for x, i, _ in orders],
        "shops": [("a",), ("b",)],
    }


def stored(rows, form, folder):
    stated = {"keys": dict.fromkeys(HEADERS, "id"), "links": LINKS, "infer": False}
    if form == "pandas":
        return qtabq.Database({x: frame(rows[x], HEADERS[x]) for x in rows}, **stated)
    if form == "csv":
        for name, own in rows.items():
            with (folder / f"{name}.csv").open("w", newline="", errors="replace") as file:
                csv.writer(file).writerows([HEADERS[name].split(), *own])
        return qtabq.read_database(folder, **stated)
    (folder / "shop.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "shop.db")) as connection, connection:
        for name, own in rows.items():
            names = HEADERS[name].split()
            connection.execute(f"CREATE TABLE {name} ({', '.join(names)})")
            marks = ", ".join("?" * len(names))
            connection.executemany(f"INSERT INTO {name} VALUES ({marks})", own)
        connection.execute("UPDATE people SET x = CAST(x AS TEXT) WHERE typeof(x) = 'blob'")
    return qtabq.read_database(folder / "shop.db", **stated)


@pytest.mark.parametrize("form", ["pandas", "csv", "sqlite"])
@settings(max_examples=2, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([-1, -9, 0.5, "new"]), st.sampled_from([-2, -7, "x"]), CELLS, st.just(1))
@example("new", -7, b"\xff", 300)
@example(-9, "x", Decimal("sNaN"), 1)
def test_one_more_person_shows_only_through_noise(tmp_path_factory, form, key, order, cell, times):
    folder = tmp_path_factory.mktemp("shop")
    if form == "sqlite" and not isinstance(cell, bytes | float | None):
        cell = ascii(cell)

    def outcome(rows):
        model = qtabq.RelationalSynthesizer(reference="shops", epsilon=30)
        return released_by(private_databases, model, stored(rows, form, folder))

    assert compare(outcome, shop(), shop(key, order, cell, times)) == 1


def test_a_saved_model_of_histories_or_a_database_holds_only_noisy_answers(tmp_path):
    def saved(model):
        model.save(tmp_path / "model")
        return fingerprint(read_document(tmp_path / "model", type(model).__name__)[1])

    def histories(rows):
        model = qtabq.SequenceSynthesizer(subject="id", time="day", epsilon=30, random_state=0)
        return saved(model.fit(frame(rows, "id day x")))

    def database(rows):
        model = qtabq.RelationalSynthesizer(reference="shops", epsilon=30, random_state=0)
        return saved(model.fit(stored(rows, "pandas", tmp_path)))

    assert compare(histories, visits()[:-2], [("new", "never", 0.5)] * 50 + visits()) == 1
    assert compare(database, shop(), shop("new", "x", "odd", 50)) == 1


def test_a_key_that_two_people_share_is_refused_without_its_value():
    model = qtabq.RelationalSynthesizer(reference="shops", epsilon=1)
    with pytest.raises(ValueError, match=r"^\D*rows of different people\D*$"):
        model.fit(stored(shop(-1, 2, 0, 1), "pandas", None))


@pytest.mark.parametrize("ids", [[1, 2], [1, 1]])
@pytest.mark.filterwarnings("ignore:These were inferred")
def test_a_search_for_keys_is_refused_whatever_it_finds(ids):
    frames = {"people": frame([(1,), (2,)], "id"), "visits": pd.DataFrame({"id": ids, "who": 1})}
    stated = {"keys": {"people": "id"}, "links": {("visits", "who"): "people"}}
    with pytest.raises(ValueError, match="searched for keys"):
        qtabq.RelationalSynthesizer(epsilon=1).fit(qtabq.Database(frames, **stated))
    assert qtabq.Database(frames, **stated, infer=False).primary_keys["visits"] == ()
