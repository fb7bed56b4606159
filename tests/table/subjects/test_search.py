import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from qtabq import Categorical
from qtabq.table import infer
from qtabq.table.rules.computed import Lookup
from qtabq.table.subjects.search import find_subjects

PEOPLE = 300


def panel(visits, seed=0):
    """Rows of visits, and each row's person."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "status": rng.choice(["pos", "neg"], PEOPLE),
            "salary": rng.lognormal(10.7, 0.5, PEOPLE).round(),
            "height": rng.normal(170, 9, PEOPLE).round(),
            "weight": rng.normal(75, 12, PEOPLE).round(),
            "town": rng.choice(list("abcdefgh"), PEOPLE),
        }
    )
    counts = {"even": 6, "uneven": rng.integers(1, 12, PEOPLE)}[visits]
    who = np.repeat(np.arange(PEOPLE), counts)
    rows = people.iloc[who].reset_index(drop=True)
    return rows.assign(pressure=rng.normal(130, 15, len(who)).round()), who


def kinds(draft, kind):
    return [name for name, column in draft.columns.items() if column.kind == kind]


KEYS = {
    "serial": lambda rng: np.arange(1, PEOPLE + 1),
    "random": lambda rng: rng.choice(10**6, PEOPLE, replace=False),
    "float": lambda rng: 1000.0 + rng.permutation(PEOPLE),
    "word": lambda rng: np.array(
        ["".join(rng.choice(list("aeioubdfg"), 7)) for _ in range(PEOPLE)]
    ),
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("visits", ["even", "uneven"])
@pytest.mark.parametrize("key", KEYS)
def test_a_key_of_any_name_and_type_is_found_and_replaced(key, visits, shuffled):
    rng, (rows, who) = np.random.default_rng(1), panel(visits)
    rows = rows[["status", "pressure"]].copy()
    rows.insert(0, "zz", KEYS[key](rng)[who])
    order = rng.permutation(len(who)) if shuffled else slice(None)
    draft = infer(rows.iloc[order])
    assert adjusted_rand_score(who[order], draft.subjects) == 1
    assert kinds(draft, "identifier") == ["zz"] and not draft.rules


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("visits", ["even", "uneven"])
@pytest.mark.parametrize("traits", [["salary", "status"], ["height", "weight", "town", "status"]])
def test_subjects_are_found_without_a_key(traits, visits, shuffled):
    rows, who = panel(visits)
    order = np.random.default_rng(2).permutation(len(who)) if shuffled else slice(None)
    draft = infer(rows[[*traits, "pressure"]].iloc[order])
    assert adjusted_rand_score(who[order], draft.subjects) > 0.95
    assert not kinds(draft, "identifier")


@pytest.mark.parametrize("by_year", [False, True])
def test_waves_show_subjects_that_have_no_fixed_trait(by_year):
    rng, who = np.random.default_rng(3), np.arange(600) // 6
    wage = rng.normal(size=100)[who] + rng.normal(0, 0.5, 600)
    rows = pd.DataFrame({"year": 2000 + np.arange(600) % 6, "wage": wage})
    rows = rows.sort_values("year", kind="stable") if by_year else rows
    assert adjusted_rand_score(who[rows.index], find_subjects(rows)) == 1


def ordinary_tables():
    rng, rows = np.random.default_rng(4), 2400
    amount = rng.gamma(4, 40, rows).round()
    yield "computed", {"amount": amount, "tax": amount * 0.2, "log": np.log(amount)}
    job = rng.zipf(1.4, rows) % 400
    yield "popular labels", {"job": [f"job {j}" for j in job], "grade": job * 7 % 5}
    hours = np.arange(rows)
    weather = np.sin(hours / 300) + rng.normal(0, 0.1, rows)
    yield (
        "hourly",
        {"n": hours // 24, "hour": hours % 24, "rest": hours // 24 % 7 > 4, "w": weather},
    )
    x, y = np.divmod(hours, 40)
    yield "grid", {"x": x, "y": y, "z": np.hypot(x - 30, y - 20) + rng.normal(size=rows)}
    yield "survey", {q: rng.integers(1, size, rows) for q, size in enumerate([5, 6, 4, 5])}
    cells = np.array(np.unravel_index(hours // 4, (10, 6, 10)))
    yield "factorial", {**dict(zip("abc", cells, strict=True)), "yield": rng.normal(size=rows)}
    yield "sorted", {"age": np.sort(rng.integers(18, 90, rows)), "income": rng.lognormal(size=rows)}


@pytest.mark.parametrize("columns", dict(ordinary_tables()).values(), ids=dict(ordinary_tables()))
def test_ordinary_tables_have_no_subjects(columns):
    draft = infer(pd.DataFrame(columns))
    assert draft.subjects is None and not kinds(draft, "identifier")


def test_subjects_can_be_declared_or_denied():
    rows, who = panel("even")
    rows = rows.assign(home=who // 3, place=who % 3)
    draft = infer(rows, subject=["home", "place"])
    assert (draft.subjects == who).all() and kinds(draft, "identifier") == ["home"]
    assert (find_subjects(rows, "home") == who // 3).all()
    assert find_subjects(rows, False) is None
    assert "town" in kinds(infer(rows[["town", "pressure"]], subject="town"), "identifier")
    with pytest.raises(ValueError, match="subject names 'hom', which is not among"):
        infer(rows, subject="hom")
    with pytest.raises(ValueError, match="has 2 subjects"):
        infer(rows, subject="status")


def test_a_missing_key_joins_no_rows():
    rows = pd.DataFrame({"who": [1, 1, None, None, 2], "x": range(5)})
    assert find_subjects(rows, "who").tolist() == [0, 0, 2, 3, 1]


def test_a_key_declared_as_labels_is_kept():
    rows, who = panel("even")
    rows = rows[["pressure"]].assign(land=[f"land {i}" for i in who], year=np.arange(len(who)) % 6)
    assert kinds(infer(rows), "identifier") == ["land"]
    assert len(infer(rows, {"land": Categorical()}).columns["land"].labels) == PEOPLE


def test_labels_and_lookups_count_subjects():
    rows, who = panel("even")
    rows = rows.assign(
        faith=np.where(who < 2, "druid", "none"),
        rich=rows.salary > 50_000,
        coast=rows.town < "d",
    )
    draft = infer(rows)
    assert draft.columns["faith"].labels == ("none",)
    lookups = {rule.target: rule.sources[0] for rule in draft.rules if isinstance(rule, Lookup)}
    assert lookups == {"coast": "town"}


def test_a_doctors_salary_counts_once_among_patients_visits():
    rng, (rows, who) = np.random.default_rng(5), panel("even")
    pay, doctor = rng.lognormal(11, 0.3, 60).round(2), rng.integers(0, 60, len(who))
    draft = infer(rows.assign(patient_id=who, doctor_id=doctor, pay=pay[doctor]))
    assert (draft.subjects == who).all()
    assert not np.isin(pay, draft.columns["pay"].marginal.points).any()


@pytest.mark.parametrize(("people", "visits"), [(30, 8), (60, 150)])
def test_small_studies_and_long_series_have_subjects(people, visits):
    rng, who = np.random.default_rng(6), np.repeat(np.arange(people), visits)
    salary = rng.lognormal(10.7, 0.5, people).round()
    draft = infer(pd.DataFrame({"salary": salary[who], "pulse": rng.normal(70, 9, len(who))}))
    assert adjusted_rand_score(who, draft.subjects) == 1
    assert not np.isin(salary, draft.columns["salary"].marginal.points).any()


def test_people_with_a_row_each_are_not_grouped_by_their_school():
    rows = pd.DataFrame({"student_id": range(600), "school_id": np.arange(600) // 10, "x": 0.5})
    assert find_subjects(rows) is None


def test_named_people_are_not_grouped_by_what_they_share():
    rng, state = np.random.default_rng(0), np.arange(120) // 2
    rows = pd.DataFrame({"name": [f"Senator {k}" for k in range(120)]})
    rows["state"] = [f"state {k}" for k in state]
    rows["turnout"] = rng.normal(50, 9, 60).round(4)[state]
    assert find_subjects(rows) is None


def groups_of_people():
    rng, family = np.random.default_rng(7), np.arange(200).repeat(np.arange(200) % 5 + 2)
    size, order = len(family), pd.Series(family).groupby(family).cumcount()
    height, sex = rng.normal(170, 9, size).round(), rng.choice(["f", "m"], size)
    father, mother = rng.normal(170, 9, (2, 200)).round()[:, family]
    yield "families", {"family": family, "father": father, "mother": mother, "sex": sex}
    numbered = pd.DataFrame({"home": family, "place": order, "cm": height + father})
    yield "numbered", numbered.sample(frac=1, random_state=0)
    topics = [f"{a} {b}" for a in ("Applied", "Modern") for b in ("Art", "Law", "Music", "Maths")]
    yield "lessons", {"subject": np.sort(rng.choice(topics, size)), "mark": height}


@pytest.mark.parametrize("columns", dict(groups_of_people()).values(), ids=dict(groups_of_people()))
def test_groups_of_different_people_are_no_subjects(columns):
    draft = infer(pd.DataFrame(columns))
    assert draft.subjects is None and not kinds(draft, "identifier")


def test_people_with_a_row_each_lose_nothing_that_they_share():
    rng, kind = np.random.default_rng(8), np.arange(120) % 8
    rows = pd.DataFrame({"name": [f"Figure {k}" for k in range(120)], "cm": rng.normal(size=120)})
    rows = rows.assign(species=[f"kind {k}" for k in kind], sex=np.where(kind < 3, "f", "m"))
    assert len(infer(rows).columns["species"].labels) == 8
