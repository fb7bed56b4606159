import zipfile

import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Database, RelationalSynthesizer, SmallTablesWarning
from tests.hardware.standin import stand_in
from tests.relational.shop import people_and_visits, shop, sold

pytestmark = pytest.mark.filterwarnings("ignore::qtabq.ReplacedColumnsWarning")
REAL = shop()


@pytest.fixture(scope="module")
def model():
    return RelationalSynthesizer(reference="categories", random_state=0).fit(REAL)


@pytest.fixture(scope="module")
def copy(model):
    return model.sample(scale=4, random_state=0)


@pytest.mark.parametrize("scale", [0.001, 0.1, 3])
def test_a_copy_is_valid_at_any_scale(model, scale, tmp_path):
    copy = model.sample(scale, random_state=1)
    qtabq.write_database(copy, tmp_path / "copy.db")  # SQLite checks every key and link
    assert len(copy["customers"]) == max(round(300 * scale), 1)
    assert all(copy[name].dtypes.equals(REAL[name].dtypes) for name in REAL)


def test_children_and_relations_across_joins_are_kept(copy):
    def findings(database):
        people, rows = database["customers"], sold(database)
        counts = database["orders"]["customer"].value_counts().reindex(people["id"], fill_value=0)
        prices = rows.groupby("customers.member")["products.price"].mean()
        return [*counts.groupby(people["member"].to_numpy()).mean(), *prices]

    np.testing.assert_allclose(findings(copy), findings(REAL), rtol=0.12)
    assert copy["orders"].groupby("customer")["day"].is_monotonic_increasing.all()
    assert (copy["lines"]["n"] == copy["lines"].groupby("order").cumcount() + 1).all()


def test_rules_across_tables_hold(copy):
    rows = sold(copy)
    assert (rows["price"] == rows["products.price"]).all()
    assert (rows["orders.day"] >= rows["customers.joined"]).all()
    np.testing.assert_allclose(rows["amount"], rows["price"] * rows["quantity"])
    np.testing.assert_allclose(
        rows.groupby("order")["amount"].transform("sum"), rows["orders.total"]
    )


def test_a_reference_table_does_not_lower_the_score_of_children_at_another_scale(model):
    report = qtabq.evaluate(REAL, model.sample(2, random_state=0))
    assert report.summary.at["cardinality", "synthetic"] > 0.9


def test_only_reference_tables_are_copied(model, copy, tmp_path):
    assert copy["categories"].equals(REAL["categories"])
    assert (
        not copy["customers"][["id", "email"]]
        .isin(REAL["customers"].to_dict("list"))
        .any(axis=None)
    )
    with pytest.warns(SmallTablesWarning, match=r"'categories'.*reference="):
        default = RelationalSynthesizer().fit(shop(40))
    assert not default.sample()["categories"]["name"].isin(["tea", "cups", "spoons"]).any()
    default.save(tmp_path / "model")
    header = zipfile.ZipFile(tmp_path / "model").read("header.json")
    assert b"spoons" not in header and b"mail.test" not in header


def test_what_one_person_repeats_in_a_grandchild_table_is_not_kept():
    real = shop(60)
    orders = real["orders"]
    theirs = orders["id"][orders["customer"] == orders["customer"].mode()[0]]
    marked = real["lines"]["order"].isin(theirs)
    real["lines"]["note"] = np.where(marked, "secret", np.resize(["gift", "own"], len(marked)))
    assert len(theirs) >= 3
    model = RelationalSynthesizer(reference=["categories"], random_state=0).fit(real)
    assert set(model.sample(5)["lines"]["note"]) == {"gift", "own"}
    assert model.tables_.loc["lines", ["owner", "subject"]].tolist() == ["orders", "customers"]


def test_a_trait_that_one_persons_rows_repeat_is_not_saved(tmp_path):
    rng = np.random.default_rng(0)
    posts = pd.DataFrame({"id": range(300), "user": np.r_[[0] * 60, rng.integers(1, 80, 240)]})
    posts["topic"] = np.where(posts["user"] == 0, "secret", rng.choice(["cats", "dogs"], 300))
    likes = pd.DataFrame({"user": np.arange(800) // 10, "post": rng.integers(300, size=800)})
    likes["loud"] = (posts["topic"] != "dogs").to_numpy()[likes["post"]]
    frames = {"users": pd.DataFrame({"id": range(80)}), "posts": posts, "likes": likes}
    links = {("posts", "user"): "users", ("likes", "user"): "users", ("likes", "post"): "posts"}
    real = Database(frames, keys={"users": "id", "posts": "id", "likes": None}, links=links)
    RelationalSynthesizer(random_state=0).fit(real).save(tmp_path / "model")
    header = zipfile.ZipFile(tmp_path / "model").read("header.json")
    assert b'"Trait": {"column": "topic"' in header and b"secret" not in header


def test_a_saved_model_gives_the_same_copy(model, copy, tmp_path):
    model.save(tmp_path / "model")
    again = qtabq.load(tmp_path / "model").sample(scale=4, random_state=0)
    assert all(again[name].equals(copy[name]) for name in copy)


def test_faker_fills_placeholders(model):
    mails = model.sample(fake=True, random_state=0)["customers"]["email"]
    assert mails.is_unique and not mails.str.contains("synthetic").any()
    assert mails.str.fullmatch(r"[\w.]+@example\.\w+").all()
    with pytest.raises(ValueError, match="no method 'mail'"):
        model.sample(fake={("customers", "email"): "mail"})
    with pytest.raises(ValueError, match="no column"):
        model.sample(fake={("categories", "name"): "name"})


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        yield server


def agreement(database):
    rows = database["visits"].merge(database["patients"], left_on="patient", right_on="id")
    return (rows["ill"] == (rows["ward"] == "A")).mean()


def test_a_device_draws_every_table():
    model = RelationalSynthesizer(reference="wards", random_state=0).fit(people_and_visits(200))
    exact, noisy = (
        model.sample(
            device=qtabq.Device("aer", noise=qtabq.Noise.uniform(readout=rate)), random_state=0
        )
        for rate in (1e-9, 0.3)
    )
    assert exact.violations().empty and noisy.violations().empty
    assert agreement(exact) > 0.8 and agreement(noisy) < 0.75
    assert exact.attrs["shots"] >= len(exact["patients"]) + len(exact["visits"])
    assert model.estimate_seconds("fake_fez") > 0


def test_all_requests_are_priced_before_any_is_sent_and_a_replay_is_free(ibm):
    model = RelationalSynthesizer(reference="wards", max_qubits=3, random_state=0)
    model.fit(people_and_visits(200))
    price = model.estimate_seconds(ibm.device(), scale=0.02)
    with pytest.raises(qtabq.BudgetError):
        model.sample(0.02, device=ibm.device(max_qpu_seconds=price - 1))
    assert not ibm.jobs
    first, again = (model.sample(0.02, device=ibm.device(max_qpu_seconds=9 * price)) for _ in "ab")
    assert first.attrs["job_ids"] == list(ibm.jobs) and first["visits"].equals(again["visits"])


def test_epsilon_protects_people_with_all_their_rows():
    real = people_and_visits(5000)
    real["visits"]["note"] = np.where(
        real["visits"]["patient"] == real["visits"]["patient"][0], "secret", "usual"
    )
    model = RelationalSynthesizer(reference="wards", epsilon=3).fit(real)
    copy = model.sample()
    assert model.privacy_.epsilon == 3 and copy.violations().empty
    assert len(copy["patients"]) == model.privacy_.rows
    assert "intervals" not in str(model.privacy_)
    assert "Derived" not in model.privacy_.to_frame().to_string()
    assert len(copy["visits"]) == pytest.approx(len(real["visits"]), rel=0.15)
    assert agreement(copy) > 0.8 and "secret" not in set(copy["visits"]["note"])


def test_one_person_is_one_released_row():
    from qtabq.relational.private import one_row_each

    real = shop(50)
    links = [link for link in real.links if link.parent in ("customers", "orders")]
    columns = {
        "customers": {"id": None},
        "orders": {"id": None, "customer": None},
        "lines": {"order": None},
    }
    wide = one_row_each(real, "customers", links, columns).set_axis(list("abcd"), axis=1)
    assert wide["a"].tolist() == list(range(1, 51))
    assert wide["c"].notna().sum() == real["orders"]["customer"].nunique()
    assert (wide["a"] == wide["c"]).all() and wide["b"].equals(wide["d"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 1}, "do not descend from one table"),
        ({"reference": "products"}, "links to 'categories'"),
        ({"reference": ["shops"]}, "reference names 'shops'"),
        ({"columns": {"orders": {"date": qtabq.Numeric()}}}, "no column 'date'"),
        ({"time": "day"}, "dict by table"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RelationalSynthesizer(**settings).fit(REAL)
