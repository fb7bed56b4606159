import sqlite3
import traceback
from dataclasses import replace

import pandas as pd
import pytest
import sqlalchemy as sa

from qtabq import Database, read_database, write_database
from tests.database.servers import run

SHOP = """
CREATE TABLE staff (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES staff (id));
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, code VARCHAR(4) NOT NULL UNIQUE, day DATE, paid BOOLEAN,
    state VARCHAR(9) DEFAULT '5%: new' CHECK (state IN ('5%: new', 'sent')),
    seller INTEGER REFERENCES staff (id));
CREATE TABLE lines (
    "order" INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE, n SMALLINT NOT NULL,
    price NUMERIC(6, 2) CHECK (price > 0), PRIMARY KEY ("order", n));
CREATE TABLE returns (
    "order" INTEGER, n SMALLINT, FOREIGN KEY ("order", n) REFERENCES lines ("order", n));
CREATE INDEX by_day ON orders (day);
INSERT INTO staff VALUES (2, NULL), (1, 2);
INSERT INTO orders VALUES (1, '007', '2024-02-29', TRUE, 'sent', 1),
    (2, 'b', NULL, NULL, NULL, NULL);
INSERT INTO lines VALUES (1, 1, 0.99), (1, 2, 12.5), (2, 1, NULL);
"""
REFUSED = [
    "INSERT INTO orders (id, code) VALUES (1, 'c')",
    "INSERT INTO orders (id, code) VALUES (3, 'b')",
    "INSERT INTO orders (id, code) VALUES (3, NULL)",
    "INSERT INTO orders (id, code, state) VALUES (3, 'c', 'lost')",
    "INSERT INTO lines VALUES (1, 3, 0)",
    "INSERT INTO lines VALUES (9, 1, 1)",
    "INSERT INTO returns VALUES (2, 2)",
    "INSERT INTO staff VALUES (3, 9)",
]


def assert_keeps_constraints(url):
    for statement in REFUSED:
        with pytest.raises(sa.exc.IntegrityError):
            run(url, statement)
    run(url, "INSERT INTO orders (id, code) VALUES (3, 'c');\nDELETE FROM orders WHERE id = 1")
    assert run(url, "SELECT state FROM orders WHERE id = 3") == [("5%: new",)]
    assert run(url, "SELECT count(*) FROM lines") == [(1,)]


def test_a_copy_has_the_same_rows_types_and_constraints(new_database):
    run(source := new_database(), SHOP)
    write_database(real := read_database(source), copy := new_database())
    back = read_database(copy)
    assert set(back.links) == set(real.links) and len(real.links) == 4
    for name in real:
        assert run(copy, f"SELECT * FROM {name} ORDER BY 1, 2") == run(
            source, f"SELECT * FROM {name} ORDER BY 1, 2"
        )
        ours, theirs = (db.structure.tables[name] for db in (back, real))
        assert (ours.key, ours.unique, ours.indexes) == (theirs.key, theirs.unique, theirs.indexes)
        for column, declared in theirs.columns.items():
            assert (ours.columns[column].sql_type, ours.columns[column].arguments) == (
                declared.sql_type,
                declared.arguments,
            )
    assert_keeps_constraints(copy)


def test_a_database_moves_between_sqlite_and_postgresql(new_postgres, tmp_path):
    run(f"sqlite:///{tmp_path}/a.db", SHOP)
    write_database(first := read_database(tmp_path / "a.db"), server := new_postgres())
    write_database(read_database(server), tmp_path / "b.db")
    for name in first:
        pd.testing.assert_frame_equal(read_database(tmp_path / "b.db")[name], first[name])
    assert_keeps_constraints(server)
    assert_keeps_constraints(f"sqlite:///{tmp_path}/b.db")


def test_the_types_of_postgresql_are_recreated(new_postgres):
    script = """CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t (id SERIAL PRIMARY KEY, a UUID, b JSONB, c INTEGER[], d mood, e TIMESTAMPTZ,
            f BYTEA, g INTERVAL, h NUMERIC, i INET, j TIME, k DATE);
        INSERT INTO t VALUES (7, gen_random_uuid(), '{"a": 1}', '{1,2}', 'sad', now(), 'ab',
            '3 days', 0.12345678901234567890123, '192.0.2.1', '08:30', '9999-12-31')"""
    run(source := new_postgres(), script)
    write_database(read_database(source), copy := new_postgres())
    assert run(copy, "SELECT * FROM t") == run(source, "SELECT * FROM t")
    assert run(copy, "INSERT INTO t DEFAULT VALUES RETURNING id") == [(8,)]


def test_names_and_values_stay_text(new_database):
    odd = 'x"); DROP TABLE kept; -- %s :a ?'
    run(url := new_database(), "CREATE TABLE kept (id INTEGER)")
    frames = {
        odd: pd.DataFrame({odd: [odd, "'"], "c0": [1, 2]}),
        "a.b": pd.DataFrame({"c d": [odd]}),
    }
    database = Database(frames, keys={odd: odd}, links={("a.b", "c d"): odd})
    write_database(database, url)
    write_database(database, url, replace=True)
    back = read_database(url)
    assert set(back) == {odd, "a.b", "kept"} and back.links == database.links
    assert set(back[odd][odd]) == {odd, "'"}


@pytest.mark.parametrize(
    "check", ["1); DROP TABLE kept; --", "true; DROP TABLE kept", "(SELECT 1) = n", "own(n)"]
)
def test_a_check_that_is_more_than_an_expression_is_left_out(new_database, check):
    run(url := new_database(), "CREATE TABLE kept (id INTEGER)")
    database = Database({"t": pd.DataFrame({"n": [1, 1]})})
    database.structure.tables["t"] = replace(database.structure.tables["t"], checks=(check,))
    with pytest.warns(UserWarning, match="left out"):
        write_database(database, url)
    assert set(read_database(url)) == {"kept", "t"}


def test_existing_tables_are_touched_only_when_asked_and_all_or_nothing(new_database):
    run(url := new_database(), SHOP)
    shop = read_database(url)
    with pytest.raises(FileExistsError, match="replace=True"):
        write_database(shop, url)
    with pytest.raises(ValueError, match="'lines' links to 'orders'"):
        write_database(read_database(url, tables=["orders"]), url, replace=True)
    shop["lines"].loc[0, "order"] = 99
    with pytest.raises(ValueError, match=r"1 rows of 'lines' break lines\.order -> orders"):
        write_database(shop, url, replace=True)
    assert run(url, 'SELECT max("order"), count(*) FROM lines') == [(2, 3)]
    with pytest.raises(ValueError, match="Nothing was written"):
        write_database(shop, empty := new_database())
    with pytest.raises((ValueError, FileNotFoundError), match=r"no tables|no such file"):
        read_database(empty)
    shop["lines"].loc[0, ["order", "n"]] = 2
    write_database(shop, url, replace=True)
    assert run(url, 'SELECT count(*) FROM lines WHERE "order" = 2') == [(2,)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:{word}@/shop?host={folder}",
        "postgresql://me@/shop?host={folder}&password={word}",
        "postgresql://me:x@{word}@/shop?host={folder}",
        "postgresql:/me:{word}@/shop?host={folder}",
        "nothing://me:{word}@/shop",
    ],
)
def test_no_error_shows_a_password(url, tmp_path):
    word = tmp_path.name[::-1]
    with pytest.raises((OSError, ValueError)) as caught:
        read_database(url.format(word=word, folder=tmp_path))
    assert word not in "".join(traceback.format_exception(caught.value))


def test_sqlite_as_people_write_it(tmp_path):
    connection = sqlite3.connect(path := tmp_path / "100% a?b#.data")
    connection.executescript(
        """CREATE TABLE Owner (Id INTEGER PRIMARY KEY, born DATE, note);
        CREATE TABLE pet (owner TEXT REFERENCES OWNER, gone INTEGER REFERENCES missing (id));
        INSERT INTO Owner VALUES (1, 'unknown', 5), (2, '2020-01-02', '5');
        INSERT INTO pet VALUES ('2', 1)"""
    )
    connection.close()
    database = read_database(path)
    assert list(map(str, database.links)) == ["pet.owner -> Owner"]
    assert database.violations().empty
    write_database(database, tmp_path / "copy.db")
    assert read_database(tmp_path / "copy.db")["Owner"].equals(database["Owner"])


def test_a_folder_keeps_its_keys(tmp_path):
    run(f"sqlite:///{tmp_path}/a.db", SHOP)
    shop = read_database(tmp_path / "a.db", tables=["staff", "orders", "lines"])
    write_database(shop, tmp_path / "files")
    back = read_database(tmp_path / "files")
    assert set(back.links) == set(shop.links) and back.primary_keys == shop.primary_keys
    assert not back.inferred and back["lines"].equals(shop["lines"])
    with pytest.raises(FileExistsError):
        write_database(shop, tmp_path / "files")
    with pytest.raises(ValueError, match="cannot name a file"):
        write_database(Database({"../up": shop["lines"]}, keys={"../up": None}), tmp_path / "other")


def test_a_source_that_is_no_database_is_named(tmp_path):
    (tmp_path / "text.db").write_text("a,b\n" * 100)
    for name, cause in [
        ("text.db", "not a database"),
        ("none.db", "no such"),
        ("t.csv", "one table"),
    ]:
        with pytest.raises((OSError, ValueError), match=cause):
            read_database(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["text.db"]
