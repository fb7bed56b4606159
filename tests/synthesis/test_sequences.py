"""SequenceSynthesizer as users call it."""

import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq.synthesis import SequenceSynthesizer
from tests.sequences.panels import cohort, fitted, ragged


@pytest.fixture(scope="module")
def real():
    return cohort(400)


@pytest.fixture(scope="module")
def model(real):
    return fitted(real, "patient", "day")


def test_roles_say_what_was_inferred(model):
    assert model.roles_["role"].tolist() == ["key", "trait", "trait", "time", "varying", "varying"]
    assert model.roles_.at["day", "rules"] == "< parent end"
    assert model.sample(random_state=0)["patient"].nunique() == 400
    assert model.sample(0).dtypes.equals(model.sample(1).dtypes)


def test_conditions_on_traits(model):
    rows = model.sample(300, conditions={"arm": "drug", "end": (2000, 9999)}, random_state=0)
    assert set(rows["arm"]) == {"drug"}
    assert rows["end"].min() >= 2000
    assert len(rows) / 300 > 6
    wanted = pd.DataFrame({"arm": ["placebo", "drug", "drug"]}, index=[7, 7, 2])
    rows = model.sample(conditions=wanted, random_state=0)
    assert rows.groupby("patient", sort=False)["arm"].first().tolist() == wanted["arm"].tolist()
    with pytest.raises(ValueError, match="'marker' varies within a subject"):
        model.sample(3, conditions={"marker": 1.0})


def test_a_beginning_is_kept_and_continued_in_its_own_way(model):
    fresh = cohort(300, seed=1)
    begun = fresh.groupby("patient").head(3)
    rows = model.extend(begun.iloc[::-1], random_state=0).sort_values(["patient", "day"])
    given = rows.groupby("patient").cumcount() < rows["patient"].map(
        begun["patient"].value_counts()
    )
    pd.testing.assert_frame_equal(rows[given].reset_index(drop=True), begun.reset_index(drop=True))
    assert (rows["day"] < rows["end"]).all()
    assert rows.groupby("patient")["day"].diff().min() > 0
    assert len(rows) == pytest.approx(len(fresh), rel=0.08)
    fourth = [x.groupby("patient").nth(3).set_index("patient")["marker"] for x in (fresh, rows)]
    assert fourth[0].corr(fourth[1]) > 0.8


def test_real_histories_score_higher_than_shuffled_ones(model):
    fresh = cohort(100, seed=1)
    dealt = fresh.assign(marker=np.random.default_rng(0).permutation(fresh["marker"]))
    scores = model.score_samples(fresh)
    assert (scores > model.score_samples(dealt)).mean() > 0.75
    np.testing.assert_allclose(model.score_samples(fresh[::-1])[::-1], scores)


def test_declared_orderings_join_traits_and_time_to_other_columns():
    rng, table, position = ragged(40)
    table["limit"], table["week"] = rng.integers(20, 30, 40)[table["id"]], position
    table["used"] = np.minimum(position + rng.integers(18, size=len(table)), table["limit"])
    rules = [qtabq.Ordering("used", "limit"), qtabq.Ordering("week", "used")]
    rows = fitted(table, time="week", rules=rules, detect_rules=False).sample(3000, random_state=0)
    assert rows.eval("week <= used <= limit").all()
    with pytest.raises(ValueError, match="is broken in"):
        fitted(table, time="week", rules=[qtabq.Ordering("limit", "used")])
    with pytest.raises(ValueError, match="Only an Ordering"):
        fitted(table, time="week", rules=[qtabq.Sum("limit", ["used", "week"])])


def test_the_user_is_told_of_replaced_columns_and_of_the_wrong_synthesizer(real):
    noted = real[:600].assign(note=[f"seen on visit {row}" for row in range(600)])
    with pytest.warns(qtabq.ReplacedColumnsWarning, match=r"placeholders: \['note'\]"):
        fitted(noted, "patient", "day")
    with pytest.warns(qtabq.IndependentRowsWarning, match="use SequenceSynthesizer"):
        qtabq.QuantumSynthesizer().fit(real[:600])


def test_a_doctors_salary_counts_once_however_many_patients_she_has():
    rng, table, _ = ragged(600)
    doctor, salaries = rng.integers(40, size=len(table)), rng.lognormal(11, 0.3, 40).round(2)
    table = table.assign(doctor_id=[f"D{k:04}" for k in doctor], salary=salaries[doctor])
    with pytest.warns(qtabq.QtabqWarning):
        rows = fitted(table).sample(random_state=0)
    assert rows["salary"].isin(salaries).mean() < 0.01


def test_several_keys_keep_the_coarser_as_a_trait():
    rng, table, _ = ragged()
    table = table.assign(site=np.where(table["id"] < 100, "north", "south"), id=table["id"] % 100)
    rows = fitted(table.assign(x=rng.normal(size=len(table))), ["site", "id"]).sample(50)
    assert set(rows["site"]) == {"north", "south"}
    assert rows.groupby(["site", "id"]).ngroups == 50


def test_what_one_subject_repeats_is_not_kept():
    rng, table, _ = ragged()
    table["drug"] = np.where(table["id"] == 0, "unique", rng.choice(["a", "b"], len(table)))
    table["income"] = np.where(table["id"] == 0, 9e6, rng.normal(3e4, 3e3, len(table)).round())
    rows = fitted(table).sample(5000, random_state=0)
    assert "unique" not in set(rows["drug"])
    assert rows["income"].max() < 1e5


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda t: t, {"subject": "nobody"}, "no column 'nobody'"),
        (lambda t: t, {"subject": None}, "subject must name"),
        (lambda t: t, {"time": "patient"}, "time one other column"),
        (lambda t: t, {"time": "arm"}, "'arm' is the time"),
        (lambda t: t.assign(day=t["day"].mask(t.index == 5)), {}, "has none in row 5"),
        (lambda t: t.assign(patient=t["patient"].mask(t.index == 5)), {}, "is empty in row 5"),
        (lambda t: t.drop_duplicates("patient"), {}, "no histories"),
        (lambda t: t[t["patient"] < 3], {}, "would only repeat them"),
        (lambda t: t[:0], {}, "empty"),
    ],
)
def test_bad_input_is_named(real, change, settings, message):
    with pytest.raises(ValueError, match=message):
        SequenceSynthesizer(**{"subject": "patient", "time": "day"} | settings).fit(change(real))


def test_a_subject_in_the_index_is_met_with_the_cure():
    with pytest.raises(ValueError, match=r"'patient'.*in the index, so call reset_index"):
        fitted(cohort(20).set_index(["patient", "day"]), "patient", "day")
