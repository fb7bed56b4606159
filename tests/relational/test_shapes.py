"""Any shape of keys and links gives a copy that a database takes with its constraints on."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtabq import Database, RelationalSynthesizer, read_database, write_database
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
