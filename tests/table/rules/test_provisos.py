import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import OnlyIf
from tests.table.rules.tables import fit, independent_rows, statements, with_holes

ROWS = 1500
RULES = [
    OnlyIf("cigarettes", {"smokes": "yes"}),
    OnlyIf("pregnant", {"sex": "f", "age": slice(None, 50)}, values=True),
    OnlyIf("pension", {"age": (65, None)}, values=pd.Interval(0, np.inf)),
]


def survey():
    rng = np.random.default_rng(0)
    smokes, sex = rng.choice(["yes", "no", "quit"], ROWS), rng.choice(["f", "m"], ROWS)
    age = rng.integers(10, 90, ROWS)
    columns = {
        "cigarettes": np.where(smokes == "yes", rng.poisson(12, ROWS), np.nan),
        "pregnant": (sex == "f") & (age <= 50) & (rng.random(ROWS) < 0.7),
        "pension": np.where(age >= 65, rng.gamma(9, 99, ROWS).round(), 0),
        "vote": np.where(age >= 18, rng.choice(list("abc"), ROWS), None),
    }
    return pd.DataFrame({"smokes": smokes, "sex": sex, "age": age, **columns})


def assert_declared_hold(rows):
    assert rows["cigarettes"][rows["smokes"] != "yes"].isna().all()
    assert rows[rows["pregnant"].astype(bool)].eval("sex == 'f' and age <= 50").all()
    assert (rows["pension"][rows["age"] < 65] == 0).all()


def test_skip_patterns_are_detected_in_spite_of_a_slip_and_move_no_share():
    table = survey()
    table.loc[(table["smokes"] == "no").idxmax(), "cigarettes"] = 3
    found = statements(table)
    assert found["cigarettes is missing if smokes is 'no' or 'quit'"] == 1
    assert found["vote is missing if age is under 18"] == 0
    rows = independent_rows(table)
    assert (rows["cigarettes"].notna() == (rows["smokes"] == "yes")).all()
    assert rows["vote"][rows["age"] < 18].isna().all()
    assert not (rows["pregnant"] & (rows["sex"] == "m")).any()
    np.testing.assert_allclose(rows.isna().mean(), table.isna().mean(), atol=0.025)
    for shares in (lambda x: x["pregnant"].mean(), lambda x: (x["sex"] == "f").mean()):
        assert shares(rows) == pytest.approx(shares(table), abs=0.025)


def test_random_holes_and_strong_relations_are_no_skip_patterns():
    rng = np.random.default_rng(1)
    degree = rng.integers(0, 4, 5000)
    rich = rng.random(5000) < np.array([0.01, 0.2, 0.5, 0.9])[degree]
    table = pd.DataFrame({"degree": degree.astype(str), "rich": rich, "x": rng.normal(size=5000)})
    assert not statements(with_holes(table))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("provisos") / "model"
    fit(survey(), rules=RULES, detect_rules=False, max_qubits=12).save(path)
    return qtabq.load(path)


def test_declared_provisos_hold_whatever_the_shots_are(model):
    bits = np.random.default_rng(0).random((3000, model.ansatz_.num_qubits)) < 0.5
    assert_declared_hold(model.decode(bits, invalid="repair", random_state=0))


def test_declared_provisos_hold_under_conditions_and_in_impute(model):
    for conditions in {"cigarettes": 9}, {"pregnant": True}, {"pension": (900, None)}, {"sex": "m"}:
        assert_declared_hold(model.sample(300, conditions=conditions, random_state=0))
    full = model.impute(with_holes(survey().head(400)), random_state=0)
    assert_declared_hold(full)
    assert full["cigarettes"][full["smokes"] == "yes"].notna().all()
    with pytest.raises(qtabq.ImpossibleConditionError):
        model.sample(3, conditions={"pregnant": True, "sex": "m"})


def test_a_detected_skip_pattern_refuses_no_row_and_leaves_no_gap():
    table = survey()
    model, odd = fit(table), table.head(50).assign(cigarettes=9.0)
    assert np.isfinite(model.score_samples(odd)).all()
    assert model.impute(table.head(50), random_state=0).notna().all().all()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (OnlyIf("cigarettes", {"smokes": "Yes"}), "nearest are"),
        (OnlyIf("cigarettes", {"smoker": "yes"}), "not among"),
        (OnlyIf("cigarettes", {"smokes": "no"}), r"fails in \d+ rows"),
    ],
)
def test_a_wrong_proviso_is_explained(rule, message):
    with pytest.raises(ValueError, match=message):
        fit(survey(), rules=[rule])
