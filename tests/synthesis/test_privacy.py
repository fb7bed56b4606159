import io
import uuid
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import qtabq
from qtabq import Categorical, Identifier, QuantumSynthesizer, TabularQGAN
from qtabq.synthesis.fitting import GuessedSubjectsWarning, ReplacedColumnsWarning

ROWS = 400
MODELS = [
    QuantumSynthesizer(random_state=0),
    QuantumSynthesizer(ansatz="layered", restarts=1, steps=20, random_state=0),
    TabularQGAN(epochs=5, random_state=0),
]


def file_contents(model, tmp_path):
    """All the text, and all the numbers, that the saved file holds."""
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        arrays = [np.load(io.BytesIO(archive.read(n))) for n in archive.namelist()[1:]]
        return archive.read("header.json").decode(), np.concatenate([a.ravel() for a in arrays])


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    often = rng.integers(0, 40, ROWS)
    return pd.DataFrame(
        {
            "a": [f"{rng.choice(['Mary', 'Ivan', 'Zoltan'])} Doe{i}" for i in range(ROWS)],
            "b": [f"person{i}@mail.org" for i in often],
            "c": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(ROWS)],
            "d": 73_001 + rng.permutation(ROWS),
            "e": [f"CU-{8100 + i}" for i in often[::-1]],
            "f": [f"+44 7700 900{100 + i}" for i in rng.permutation(often)],
            "g": pd.Series([f"called about invoice {i}" for i in range(ROWS)]).mask(often < 10),
            "h": rng.integers(10**8, 10**9, ROWS),
            "i": pd.Categorical(
                [f"{['John', 'Anna'][i % 2]} Mc{chr(65 + i // 2)}ay" for i in often]
            ),
            "patient_id": 5000 + 17 * often,
            "salary": rng.lognormal(10.5, 0.4, ROWS).astype(int),
            "team": rng.choice(["north", "south"], ROWS),
        }
    )


@pytest.mark.parametrize("model", MODELS, ids=["grown", "layered", "qgan"])
def test_identifiers_are_replaced_named_and_kept_nowhere(people, model, tmp_path):
    replaced = list(people.columns[:-2])
    with pytest.warns(ReplacedColumnsWarning, match="'patient_id'"):
        rows = model.fit(people).sample(2000, random_state=0)
    assert model.schema_.identifiers == replaced
    text, numbers = file_contents(model, tmp_path)
    for name in replaced:
        real = set(people[name].dropna())
        assert real.isdisjoint(rows[name]) and rows[name].dropna().is_unique
        assert not any(f'"{value}"' in text for value in real)
        assert real.isdisjoint(numbers.tolist())
    assert list(map(str, rows.dtypes)) == list(map(str, people.dtypes))


@pytest.mark.parametrize("model", MODELS, ids=["grown", "layered", "qgan"])
def test_rare_labels_and_numbers_are_kept_nowhere(model, tmp_path):
    rng = np.random.default_rng(1)
    jobs = ["astronaut", "astronaut", "spy", "bishop", *rng.choice(["cook", "nurse"], ROWS - 4)]
    table = pd.DataFrame(
        {
            "job": jobs,
            "kind": pd.Categorical(jobs[::-1]),
            "wealth": [987_654_321.5, *rng.lognormal(9, 1, ROWS - 1)],
            "age": [117, 117, 3, *rng.integers(20, 60, ROWS - 3)],
        }
    )
    rows = model.fit(table).sample(20_000, random_state=0)
    text, numbers = file_contents(model, tmp_path)
    assert set(rows.job) == set(rows.kind.cat.categories) == {"cook", "nurse", "(other)"}
    assert not any(word in text for word in ("astronaut", "spy", "bishop", "987654321", "117.0"))
    assert not np.isin(table.wealth, [*numbers, *rows.wealth]).any()
    assert 3 < rows.age.min() < rows.age.max() < 117


def test_measurements_and_ordinary_labels_are_not_identifiers():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(
        {
            "price": rng.lognormal(12.8, 0.3, 300).astype(int),
            "year": 1700 + rng.permutation(300),
            "population": rng.integers(10**3, 10**7, 300),
            "country": rng.choice(
                ["United States", "Sri Lanka", "New Zealand", "Chad", "Peru"], 300
            ),
            "model": rng.choice([f"A{i}" for i in range(30)], 300),
            "store_id": rng.integers(1, 6, 300),
            "revenue": rng.integers(10**6, 9 * 10**6, 300),
        }
    )
    assert QuantumSynthesizer(random_state=0).fit(table).schema_.identifiers == []


def test_users_can_overrule_the_defaults(people):
    table = people[["e", "team"]]
    columns = {"e": Categorical(), "team": Identifier()}
    rows = (
        QuantumSynthesizer(columns=columns, random_state=0).fit(table).sample(500, random_state=0)
    )
    assert len(set(rows.e) & set(table.e)) > 30 and set(rows.team).isdisjoint(table.team)
    tiny = pd.DataFrame({"word": ["a", "b"], "x": [1.5, 9.0]})
    rows = QuantumSynthesizer(private=False, random_state=0).fit(tiny).sample(50, random_state=0)
    assert set(rows.word) == {"a", "b"} and set(rows.x) == {1.5, 9.0}


@pytest.mark.filterwarnings("ignore::qtabq.synthesis.fitting.ReplacedColumnsWarning")
@pytest.mark.parametrize("spell", ["qz{}".format, "user{}@corp.com".format])
def test_rows_of_one_person_count_once(spell, tmp_path):
    rng = np.random.default_rng(3)
    people = pd.DataFrame(
        {
            "who": map(spell, range(150)),
            "home": [f"flat {i} in the old mill" for i in range(150)],
            "born": pd.Timestamp("1950") + pd.to_timedelta(rng.integers(0, 20_000, 150), "D"),
            "salary": rng.lognormal(10.5, 0.4, 150).round(2),
            "faith": ["druid", *rng.choice(["none", "some"], 149)],
        }
    )
    visits = people.sample(1200, replace=True, random_state=0).assign(ward=rng.integers(1, 5, 1200))
    model = QuantumSynthesizer(random_state=0).fit(visits)
    rows, (text, numbers) = model.sample(3000, random_state=0), file_contents(model, tmp_path)
    assert (
        model.schema_.identifiers
        == list(qtabq.evaluate(visits, rows).identifiers)
        == ["who", "home"]
    )
    assert "old mill" not in text and "druid" not in text
    assert not np.isin(people.salary, numbers).any()
    assert (
        rows.salary.isin(people.salary).mean() < 0.01 and rows.born.isin(people.born).mean() < 0.1
    )


@pytest.mark.filterwarnings("ignore::qtabq.IndependentRowsWarning")
@pytest.mark.filterwarnings("error", "ignore:These columns look", "ignore:For privacy")
def test_subjects_that_no_identifier_names_are_announced():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"salary": rng.lognormal(10.5, 0.4, 150), "height": rng.normal(size=150)})
    visits = people.loc[people.index.repeat(6)].assign(pressure=rng.normal(130, 15, 900).round())
    with pytest.warns(GuessedSubjectsWarning, match=r"150 subjects.*\['salary', 'height'\]"):
        QuantumSynthesizer(random_state=0).fit(visits)
    keyed = visits.assign(patient_id=[f"P{i}" for i in visits.index])
    for table, subject in (visits, False), (visits, "salary"), (keyed, None), (people, None):
        QuantumSynthesizer(subject=subject, random_state=0).fit(table)


def test_categories_of_filtered_rows_are_dropped(tmp_path):
    doctors = pd.DataFrame(
        {"doctor": [f"dr {chr(65 + i)}" for i in range(26)] * 20}, dtype="category"
    )
    model = QuantumSynthesizer().fit(doctors[doctors.doctor != "dr Q"])
    assert "dr Q" not in file_contents(model, tmp_path)[0]


@pytest.mark.filterwarnings("ignore::qtabq.synthesis.fitting.ReplacedColumnsWarning")
@pytest.mark.parametrize(
    ("key", "columns"), [("person_id", None), ("zper", None), ("zper", {"zper": Identifier()})]
)
def test_a_panel_keeps_no_persons_number(key, columns, tmp_path):
    rng = np.random.default_rng(4)
    own = rng.lognormal(9, 0.5, 600).round(2)
    people = pd.DataFrame(
        {
            key: 100_000 + rng.choice(500_000, 600, replace=False),
            "income": np.where(np.arange(600) < 150, own, 0),
            "female": rng.random(600) < 0.5,
        }
    )
    panel = people.merge(pd.Series(range(6), name="year"), "cross")
    model = QuantumSynthesizer(columns=columns, random_state=0).fit(panel)
    numbers = file_contents(model, tmp_path)[1]
    assert not np.isin(own[:150], numbers).any() and np.isin(people[key], numbers).mean() < 0.01


@pytest.mark.filterwarnings("ignore::qtabq.synthesis.fitting.ReplacedColumnsWarning")
def test_a_customer_of_many_orders_counts_once(tmp_path):
    rng = np.random.default_rng(5)
    incomes, order = rng.lognormal(10, 0.5, 80).round(2), np.arange(2400) // 3
    lines = pd.DataFrame(
        {
            "order_id": order,
            "total": rng.gamma(2, 30, 800).round(2)[order],
            "customer_id": order % 80,
            "income": incomes[order % 80],
        }
    )
    model = QuantumSynthesizer(random_state=0).fit(lines)
    assert not np.isin(incomes, file_contents(model, tmp_path)[1]).any()


@pytest.mark.parametrize("subject", [None, False])
def test_scores_tell_who_took_part_only_if_visits_pass_for_people(subject):
    rng, who = np.random.default_rng(6), np.arange(3000) // 6
    traits = pd.DataFrame(rng.normal(50, 10, (500, 4)).round(1)[who])
    visits, members = traits.assign(pressure=rng.normal(130, 15, 3000).round()), who < 250

    def auc(rows, subject):
        model = QuantumSynthesizer(subject=subject, random_state=0).fit(rows[members[rows.index]])
        return roc_auc_score(members[rows.index], np.nan_to_num(model.score_samples(rows)))

    excess = auc(visits, subject) - auc(visits[::6], False)  # over what one row each gives away
    assert excess < 0.01 if subject is None else excess > 0.08
