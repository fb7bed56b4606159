"""Synthetic rows give an analyst the real answers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from qtabq import Numeric, QuantumSynthesizer


def fit(table, sample_weight=None, **settings):
    return QuantumSynthesizer(random_state=0, **settings).fit(table, sample_weight=sample_weight)


def regression(table, outcome):
    """Ordinary least squares: the coefficients and their standard errors."""
    x = table.drop(columns=outcome).assign(one=1).to_numpy(float)
    solver = np.linalg.pinv(x)
    coefficients = solver @ table[outcome].to_numpy(float)
    errors = np.std(table[outcome] - x @ coefficients) * np.linalg.norm(solver, axis=1)
    return coefficients[:-1], errors[:-1]


def survey(rng, rows, columns):
    """Correlated answers, and an outcome on which each has a weak effect."""
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) / 2
    table = pd.DataFrame(x.round(2)).add_prefix("x")
    table["x0"] = table["x0"] > 0
    effects = rng.normal(0, 2.5 / np.sqrt(rows), columns)
    return table.assign(y=(table @ effects + rng.normal(size=rows)).astype(float).round(2))


@pytest.mark.parametrize(("rows", "gap"), [(300, 0.12), (6000, 0.03)])
def test_a_significant_difference_between_arms_survives(rows, gap):
    died = np.concatenate([np.arange(rows) < rows * p for p in (0.5, 0.5, 0.5 - gap)])
    trial = pd.DataFrame({"arm": np.repeat(list("abc"), rows), "died": died})
    rates = fit(trial).sample(200_000, random_state=0).groupby("arm")["died"].mean()
    assert rates["a"] - rates["c"] == pytest.approx(gap, rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_weak_coefficients_stay_within_their_errors(seed):
    table = survey(np.random.default_rng(seed), 1500, 8)
    real, errors = regression(table, "y")
    made = regression(fit(table).sample(60_000, random_state=0), "y")[0]
    assert np.mean(np.abs(made - real) / errors) < 0.6 < np.mean(np.abs(real) / errors) / 2


def test_a_target_keeps_its_relations_in_a_wide_table():
    table = survey(np.random.default_rng(0), 700, 30)
    real, errors = regression(table, "y")
    plain, aimed = (
        np.mean(
            np.abs(regression(fit(table, target=t).sample(40_000, random_state=0), "y")[0] - real)
            / errors
        )
        for t in (None, "y")
    )
    assert aimed < 0.8 * plain


@pytest.mark.parametrize("seed", range(2))
def test_a_target_that_drives_the_other_columns_keeps_its_relations(seed):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 70, 3000).round()
    peaks = np.linspace(25, 65, 8)
    table = pd.DataFrame(rng.poisson(4 * np.exp(-np.square((age[:, None] - peaks) / 12))))
    table = table.add_prefix("x").assign(age=age)
    real, errors = regression(table[["x1", "x3", "x6", "age"]], "age")
    rows = fit(table, target="age").sample(60_000, random_state=0)
    made = regression(rows[["x1", "x3", "x6", "age"]], "age")[0]
    assert np.mean(np.abs(made - real) / errors) < 0.8
    assert rows["age"].std() == pytest.approx(age.std(), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "Y"}, "no column 'Y'"),
        ({"depth": -5}, "depth"),
        ({"wiring": "nonsense"}, "wiring"),
        ({"encoding": "binary"}, "encoding"),
        ({"restarts": 0}, "restarts"),
        ({"private": "no"}, "private"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_every_setting_is_checked(settings, message):
    with pytest.raises(ValueError, match=message):
        QuantumSynthesizer(**settings).fit(survey(np.random.default_rng(0), 30, 1))


@pytest.mark.parametrize("closed_by", ["label", "number"])
def test_what_never_occurs_almost_never_does_in_samples(closed_by):
    rng = np.random.default_rng(0)
    amount, years = rng.lognormal(9, 0.6, 6000).round(-1), rng.integers(0, 14, 6000)
    status = np.where(years == 0, "closed", rng.choice(["open", "late"], 6000))
    balance = np.where(years == 0, 0, (amount * rng.uniform(0.6, 1, 6000)).round(2))
    told = status if closed_by == "label" else years
    table = pd.DataFrame({"told": told, "amount": amount, "balance": balance})
    made = fit(table, detect_rules=False).sample(100_000, random_state=0)
    closed = made["told"].isin(["closed", 0])
    assert (made["balance"][closed] > 0).mean() < 0.01
    assert (made["balance"][~closed] == 0).mean() < 0.003


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", ["fraud", None])
def test_a_rare_answer_keeps_its_share(target, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.choice(list("abcdef"), (2000, 6))).add_prefix("x")
    table["fraud"] = rng.logistic(9, size=2000) < 2.2 * (table == "a").sum(axis=1)
    made = fit(table, target=target).sample(200_000, random_state=0)
    assert made["fraud"].mean() == pytest.approx(table["fraud"].mean(), rel=0.15)


def test_a_skipped_question_stays_skipped():
    rng = np.random.default_rng(0)
    smokes, age = rng.random(3000) < 0.3, rng.integers(18, 80, 3000)
    answered = smokes & (rng.random(3000) < 1.1 - age / 100)
    a_day = np.where(answered, rng.poisson(age / 4), np.nan)
    made = fit(pd.DataFrame({"smokes": smokes, "age": age, "a_day": a_day})).sample(
        50_000, random_state=0
    )
    assert made["a_day"][~made["smokes"]].notna().mean() < 0.002


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_weights_act_as_repeated_rows(ansatz):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.random(2000) < 0.5, "b": rng.random(2000) < 0.5})
    weights = np.where(table["a"] & table["b"], 5, 1)
    made = fit(table, weights, ansatz=ansatz, restarts=2).sample(50_000, random_state=0)
    repeated = table.loc[table.index.repeat(weights)]
    difference = made.value_counts(normalize=True) - repeated.value_counts(normalize=True)
    assert difference.abs().max() < 0.015


def test_resolution_follows_the_dependence():
    rng = np.random.default_rng(0)
    x = rng.random(6000)
    table = pd.DataFrame({"x": x, "near": -x + rng.normal(0, 0.005, 6000)})
    table = table.assign(alone=rng.random(6000), stated=rng.random(6000))
    model = fit(table, columns={"stated": Numeric(bits=7)})
    bits = {name: len(model.schema_.qubits(name)) for name in table}
    assert min(bits["x"], bits["near"]) >= 7 and bits["alone"] <= 6 and bits["stated"] == 7
    made = model.sample(20_000, random_state=0)
    assert np.median(np.abs(made["x"] + made["near"])) < 0.006  # 32 bins would leave 0.01


@pytest.mark.parametrize("subject", ["who", None])
def test_repeated_visits_do_not_tell_who_took_part(subject):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(50, 10, (600, 4)).round(1)).add_prefix("x")
    rows = people.assign(who=rng.permutation(600)).loc[people.index.repeat(8)]
    rows = rows.assign(pressure=rng.normal(rows["x0"] + 80, 10).round())
    member = rows.index < 300
    rows = rows if subject else rows.drop(columns="who")
    scores = fit(rows[member], subject=subject).score_samples(rows)
    assert roc_auc_score(member, scores.clip(-200)) < 0.6
