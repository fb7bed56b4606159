"""Any shape of keys and links gives a copy that a database takes with its constraints on."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtabq import Database, QtabqWarning, RelationalSynthesizer, load, read_database, write_database
from tests.database.conftest import new_database, new_postgres  # noqa: F401
from tests.database.servers import run

pytestmark = pytest.mark.filterwarnings("ignore::qtabq.QtabqWarning")


def copy_of(frames, keys, links, scale=1, **options):
    model = RelationalSynthesizer(random_state=0, **options).fit(
        Database(frames, keys=keys, links=links)
    )
    copy = model.sample(scale, random_state=0)
    assert copy.violations().empty
    return copy


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.data())
def test_random_databases_give_valid_copies(data):
    sizes = data.draw(st.lists(st.sampled_from([0, 1, 5, 40, 90]), min_size=1, max_size=4))
    rng, names = np.random.default_rng(len(sizes)), [f"t{at}" for at in range(len(sizes))]
    frames = {name: pd.DataFrame({"id": range(n)}) for name, n in zip(names, sizes, strict=True)}
    links = {}
    for at in range(data.draw(st.integers(0, 5))):
        child, parent = (data.draw(st.sampled_from(names)) for _ in range(2))
        cells = pd.Series(
            rng.integers(len(frames[parent]) + 2, size=len(frames[child])), dtype="Int64"
        )
        frames[child][f"to{at}"] = cells.mask(
            rng.random(len(cells)) < data.draw(st.sampled_from([0, 0.5, 1]))
        )
        links[child, f"to{at}"] = parent
    for name in data.draw(st.sets(st.sampled_from(names))):
        frames[name]["kind"] = rng.choice(["a", "b"], len(frames[name]))
    copy = copy_of(frames, dict.fromkeys(names, "id"), links, data.draw(st.sampled_from([0.2, 3])))
    for (child, column), parent in links.items():
        assert copy[child][column].dropna().isin(copy[parent]["id"]).all()
    assert all(
        copy[name]["id"].is_unique and list(copy[name]) == list(frames[name]) for name in names
    )


def test_many_to_many_and_one_to_one_links_keep_their_counts():
    rng = np.random.default_rng(0)
    takes = np.argwhere(rng.random((200, 40)) < np.linspace(0.02, 0.5, 40))
    frames = {
        "students": pd.DataFrame({"id": range(200)}),
        "courses": pd.DataFrame({"id": range(40)}),
        "takes": pd.DataFrame(takes, columns=["student", "course"]),
        "cards": pd.DataFrame({"student": range(0, 200, 2), "colour": ["red", "blue"] * 50}),
    }
    keys = {"students": "id", "courses": "id", "takes": ["student", "course"], "cards": "student"}
    links = {
        ("takes", "student"): "students",
        ("takes", "course"): "courses",
        ("cards", "student"): "students",
    }
    copy = copy_of(frames, keys, links, scale=3)
    assert len(copy["takes"]) == pytest.approx(3 * len(takes), rel=0.08)
    assert len(copy["cards"]) == pytest.approx(300, rel=0.15)
    sizes = [x["takes"]["course"].value_counts() for x in (copy, frames)]
    assert sizes[0].std() == pytest.approx(sizes[1].std(), rel=0.25)


def test_links_that_share_a_column_agree_in_it():
    rng = np.random.default_rng(0)
    own = pd.DataFrame({"firm": np.repeat(range(4), 30), "id": np.tile(range(1, 31), 4)})
    jobs = own.sample(400, replace=True, random_state=0).set_axis(["firm", "worker"], axis=1)
    jobs["tool"] = rng.integers(1, 31, 400)
    frames = {"firms": pd.DataFrame({"id": range(4)}), "workers": own, "tools": own, "jobs": jobs}
    keys = {"firms": "id", "workers": ["firm", "id"], "tools": ["firm", "id"], "jobs": None}
    links = {(table, "firm"): "firms" for table in ("workers", "tools", "jobs")}
    links |= {("jobs", ("firm", "worker")): "workers", ("jobs", ("firm", "tool")): "tools"}
    copy = copy_of(frames, keys, links)
    assert (
        len(copy["jobs"].merge(copy["tools"], left_on=["firm", "tool"], right_on=["firm", "id"]))
        == len(copy["jobs"])
        > 320
    )


def test_replies_stay_in_their_thread_and_form_no_circle():
    rng = np.random.default_rng(0)
    comments = pd.DataFrame({"id": range(400), "post": np.repeat(range(80), 5)})
    place = np.tile(range(5), 80)
    comments["answers"] = (comments["id"] - 1 - rng.integers(np.maximum(place, 1))).where(place > 0)
    frames = {"posts": pd.DataFrame({"id": range(80)}), "comments": comments}
    links = {("comments", "post"): "posts", ("comments", "answers"): "comments"}
    made = copy_of(frames, dict.fromkeys(frames, "id"), links)["comments"].set_index("id")
    replies = made.dropna()
    assert len(replies) == pytest.approx(320, rel=0.1)
    assert (made.loc[replies["answers"], "post"].to_numpy() == replies["post"]).all()
    for _ in range(5):
        replies = made.loc[replies["answers"]].dropna()
    assert replies.empty


def test_orphans_and_empty_links_keep_their_rows():
    owner = pd.Series(np.arange(300) // 3).mask(np.arange(300) % 10 == 0)
    frames = {"users": pd.DataFrame({"id": range(80)}), "logs": pd.DataFrame({"user": owner})}
    frames["logs"]["known"] = owner < 80
    logs = copy_of(frames, {"users": "id", "logs": None}, {("logs", "user"): "users"})["logs"]
    assert len(logs) == pytest.approx(300, rel=0.1)
    assert (logs["known"] == logs["user"].notna()).all()


def test_types_lengths_and_checks_hold(new_database):  # noqa: F811
    rows = ", ".join(
        str((n, f"c{n}", "MF"[n % 2] if n > 9 else chr(97 + n), n % 3 + 1, n % 7, n % 7 + n % 5))
        for n in range(1, 100)
    )
    script = f"""
    CREATE TABLE grades (id SMALLINT PRIMARY KEY, code CHAR(2) NOT NULL UNIQUE, since DATE,
        kind VARCHAR(5) NOT NULL CHECK (kind IN ('low', 'high')),
        rate NUMERIC(3, 2) CHECK (rate < 1));
    CREATE TABLE pupils (id INTEGER PRIMARY KEY, login VARCHAR(3) NOT NULL UNIQUE, sex CHAR(1),
        grade SMALLINT NOT NULL REFERENCES grades (id), a INTEGER, b INTEGER, CHECK (a <= b));
    CREATE TABLE unused (id INTEGER PRIMARY KEY, pupil INTEGER NOT NULL REFERENCES pupils (id));
    INSERT INTO grades VALUES (1, 'AA', '2020-01-01', 'low', 0.5), (2, 'BB', NULL, 'low', 0.1),
        (3, 'CC', NULL, 'high', 0.2), (30000, 'DD', NULL, 'low', 0.3);
    INSERT INTO pupils VALUES {rows}"""
    run(source := new_database(), script)
    model = RelationalSynthesizer(detect_rules=False, random_state=0).fit(read_database(source))
    write_database(model.sample(5, random_state=0), target := new_database())
    assert run(target, "SELECT count(*), max(length(login)), max(length(sex)) FROM pupils") == [
        (495, 2, 1)
    ]
    assert run(target, "SELECT count(*), max(length(code)) FROM grades") == [(4, 1)]


def test_placeholders_fit_the_types_of_postgresql(new_postgres):  # noqa: F811
    script = """CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE many (id UUID PRIMARY KEY, a JSONB, b INTEGER[], c mood, d TIMESTAMPTZ, e BYTEA,
        f INET, g TIME, h BOOLEAN, i INTERVAL, j NUMERIC(4, 1));
    INSERT INTO many SELECT md5(n::text)::uuid, jsonb_build_object('n', n), ARRAY[n], 'sad',
        '2020-01-01'::timestamptz + n * interval '1 hour', n::text::bytea, '192.0.2.0'::inet + n,
        '08:00'::time + n * interval '1 minute', n % 2 = 0, n * interval '1 day', n
        FROM generate_series(1, 60) n;
    CREATE TABLE few AS SELECT * FROM many LIMIT 3"""
    run(source := new_postgres(), script)
    copy = RelationalSynthesizer(random_state=0).fit(read_database(source, links={})).sample()
    write_database(copy, target := new_postgres())
    for table, rows in (("many", 60), ("few", 3)):
        assert run(target, f"SELECT count(DISTINCT id), count(a), count(e) FROM {table}") == [
            (rows,) * 3
        ]


def test_a_stay_lies_between_two_times_of_a_parent_that_does_not_own_it():
    rng, day = np.random.default_rng(0), pd.Timedelta("1D")
    opens = pd.Timestamp("2020") + rng.integers(2000, size=60) * pd.Series(day, range(60))
    hotels = pd.DataFrame({"id": range(60), "opens": opens, "closes": opens + 300 * day})
    stays = pd.DataFrame({"user": np.arange(600) // 3, "hotel": rng.integers(60, size=600)})
    stays["start"] = opens[stays["hotel"]].to_numpy() + rng.integers(280, size=600) * day
    stays["end"] = stays["start"] + rng.integers(1, 9, 600) * day
    frames = {"users": pd.DataFrame({"id": range(200)}), "hotels": hotels, "stays": stays}
    links = {("stays", "user"): "users", ("stays", "hotel"): "hotels"}
    copy = copy_of(frames, {"users": "id", "hotels": "id", "stays": None}, links)
    rows = copy["stays"].merge(copy["hotels"], left_on="hotel", right_on="id")
    assert (rows["opens"] <= rows["start"]).all() and (rows["end"] <= rows["closes"]).all()
    assert len(rows) > 570 and (rows["end"] - rows["start"]).between(day, 8 * day).all()


def test_rare_links_to_a_reference_table_use_as_few_of_its_rows():
    trips = pd.DataFrame({"to": np.r_[[0, 1] * 100, np.repeat(range(2, 12), 2)]})
    frames, links = (
        {"ports": pd.DataFrame({"id": range(500)}), "trips": trips},
        {("trips", "to"): "ports"},
    )
    copy = copy_of(frames, {"ports": "id", "trips": None}, links, scale=10, reference="ports")
    assert copy["trips"]["to"].nunique() == 12


def copied(new, script, scale=1, **reading):
    """Build a database, and return it beside a copy that the same kind of server has taken."""
    run(source := new(), script)
    model = RelationalSynthesizer(random_state=0).fit(read_database(source, **reading))
    write_database(model.sample(scale, random_state=0), target := new())
    return source, target


def values(rows):
    return ", ".join(map(str, rows)).replace("None", "NULL")


def test_checks_that_read_links_cost_no_rows(new_database):  # noqa: F811
    drawn = np.random.default_rng(0).integers(100, size=(400, 2)).tolist()
    pairs = sorted({(min(pair), max(pair)) for pair in drawn if pair[0] != pair[1]})
    script = f"""CREATE TABLE users (id INTEGER PRIMARY KEY);
    CREATE TABLE friends (a INTEGER REFERENCES users, b INTEGER REFERENCES users,
        PRIMARY KEY (a, b), CHECK (a < b));
    INSERT INTO users VALUES {", ".join(f"({n})" for n in range(100))};
    INSERT INTO friends VALUES {values(pairs)}"""
    _, target = copied(new_database, script, 3)
    assert run(target, "SELECT count(*) FROM friends") == [(pytest.approx(3 * len(pairs), 0.1),)]


def test_placeholders_pass_checks_and_stay_missing_as_often(new_database):  # noqa: F811
    rows = [
        (n + 1, f"AB-{1000 + 7 * n}", f"0{31_415_926 * n % 10**8:08}" if n % 2 else None)
        for n in range(100)
    ]
    script = f"""CREATE TABLE parts (id INTEGER PRIMARY KEY CHECK (id < 500),
        code VARCHAR(7) NOT NULL UNIQUE CHECK (code LIKE 'AB-%' AND length(code) = 7),
        phone TEXT UNIQUE CHECK (length(phone) = 9));
    INSERT INTO parts VALUES {values(rows)}"""
    _, target = copied(new_database, script, 4)
    assert run(target, "SELECT count(*), count(phone) FROM parts") == [
        (400, pytest.approx(200, abs=40))
    ]
    with pytest.warns(QtabqWarning, match="501 of the 1,000 rows drawn for 'parts' are left out"):
        copied(new_database, script, 10)


def test_the_checks_and_types_of_postgresql_are_met(new_postgres):  # noqa: F811
    script = """CREATE TABLE stays (code TEXT CHECK (code ~ '^[A-Z]{2}[0-9]{4}$'), mac MACADDR,
        a TIMESTAMP, b TIMESTAMP CHECK (b <= a + interval '2 days'), x INT, y INT, photo BYTEA,
        kind TEXT CHECK (kind NOT IN ('', '(other)')), CHECK (num_nonnulls(x, y) = 1));
    INSERT INTO stays SELECT 'QX' || 1000 + 37 * n, ('08:00:2b:01:02:' || to_hex(n + 16))::macaddr,
        t, t + n % 48 * interval '1 hour', nullif(n % 2, 0), nullif(1 - n % 2, 0),
        decode('ff' || to_hex(n + 16), 'hex'), CASE WHEN n > 9 THEN 'usual' ELSE chr(96 + n) END
        FROM generate_series(1, 200) n,
        LATERAL (SELECT '2020-01-01'::timestamp + n * interval '7 hours' AS t) times"""
    run(source := new_postgres(), script)
    real = read_database(source)
    assert real.violations().empty
    copy = RelationalSynthesizer(detect_rules=False, random_state=0).fit(real).sample()
    write_database(copy, target := new_postgres())
    assert run(target, "SELECT count(*) FROM stays") == [(200,)]
    real["stays"].loc[0, ["code", "b", "y", "kind"]] = "Q1", pd.Timestamp("2021"), 1, ""
    assert real.violations()["rows"].tolist() == [1] * 4


def test_the_head_of_a_department_works_in_it():
    frames = {
        "departments": pd.DataFrame({"id": range(40), "head": range(40)}),
        "staff": pd.DataFrame({"id": range(400), "department": np.arange(400) % 40}),
    }
    links = {("departments", "head"): "staff", ("staff", "department"): "departments"}
    copy = copy_of(frames, dict.fromkeys(frames, "id"), links, 2)
    heads = copy["departments"].merge(copy["staff"], left_on="head", right_on="id")
    assert len(heads) == 80
    assert (heads["id_x"] == heads["department"]).all()


def test_a_key_of_few_labels_does_not_cap_a_table():
    pairs = [(first, last) for first in "abcdefghij" for last in "klmnopqrst"]
    frames = {"shelves": pd.DataFrame(pairs, columns=["aisle", "bay"])}
    assert len(copy_of(frames, {"shelves": ["aisle", "bay"]}, {}, 3)["shelves"]) == 300


def test_the_orphans_of_a_few_lost_parents_keep_their_rows():
    logs = pd.DataFrame({"user": np.arange(500) // 5, "level": np.arange(500) % 3})
    frames = {"users": pd.DataFrame({"id": range(80)}), "logs": logs}
    logs = copy_of(frames, {"users": "id", "logs": None}, {("logs", "user"): "users"})["logs"]
    assert (len(logs), logs["user"].isna().sum()) == (500, 100)


def test_a_small_table_of_keys_alone_is_saved(tmp_path):
    real = Database({"tags": pd.DataFrame({"id": range(5)})}, keys={"tags": "id"})
    RelationalSynthesizer().fit(real).save(tmp_path / "tags.qtabq")
    assert load(tmp_path / "tags.qtabq").sample()["tags"]["id"].nunique() == 5


def test_under_epsilon_the_checks_alone_shape_the_placeholders(tmp_path):
    rows = [(n, f"a{n}@b.org", str(10**8 + 977 * n), 20 + n % 50) for n in range(1000)]
    script = f"""CREATE TABLE people (id INTEGER PRIMARY KEY, mail TEXT UNIQUE
        CHECK (mail LIKE '%@%'), number TEXT UNIQUE CHECK (length(number) = 9), age INTEGER);
    INSERT INTO people VALUES {values(rows)}"""
    run(source := f"sqlite:///{tmp_path}/real.db", script)
    copy = RelationalSynthesizer(epsilon=10).fit(read_database(source, infer=False)).sample()
    write_database(copy, tmp_path / "copy.db")
    assert len(copy["people"]) == pytest.approx(1000, abs=100)
    assert copy["people"]["age"].dtype.kind == "i"
