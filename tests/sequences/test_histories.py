"""What survives in synthetic histories, judged by pandas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import ks_2samp

from tests.sequences.panels import cohort, ragged, resampled


@pytest.fixture(scope="module")
def both():
    real = cohort()
    return real, resampled(real.sample(frac=1, random_state=0), 2000, "patient", "day")


def test_columns_dtypes_and_traits_stay(both):
    real, rows = both
    assert rows.dtypes.equals(real.dtypes)
    assert rows["patient"].nunique() == 2000
    assert not set(rows["patient"]) & set(real["patient"])
    assert (rows.groupby("patient")[["arm", "end"]].nunique() == 1).all(axis=None)


def test_lengths_and_gaps_survive(both):
    for measure in (lambda g: g.size(), lambda g: g["day"].diff().dropna()):
        assert ks_2samp(*(measure(table.groupby("patient")) for table in both)).statistic < 0.08


def test_trends_and_each_subjects_own_level_and_slope_survive(both):
    def description(table):
        table = table.assign(year=table["day"] / 365)
        trends = smf.ols("marker ~ year * arm", table).fit().params[["year", "year:arm[T.placebo]"]]
        long = table[table.groupby("patient")["day"].transform("size") >= 4]
        lines = np.array(
            [np.polyfit(x["year"], x["marker"], 1) for _, x in long.groupby("patient")]
        )
        return [*trends, *lines.std(axis=0)]

    np.testing.assert_allclose(*map(description, both), atol=0.1)


def test_drop_out_depends_on_the_values(both):
    def link(table):
        patients = table.groupby("patient")
        return patients["marker"].first().corr(patients.size())

    assert link(both[0]) < -0.35
    assert link(both[1]) == pytest.approx(link(both[0]), abs=0.08)


def test_visits_start_at_zero_go_forward_and_stop_before_the_end(both):
    rows = both[1]
    patients = rows.groupby("patient")
    assert (patients["day"].first() == 0).all()
    assert patients["day"].diff().min() > 0
    assert (rows["day"] < rows["end"]).all()
    assert patients["stage"].diff().min() == 0


WAVES = np.array([1968, 1969, 1971, 1975, 1977, 1978, 1983, 1988])


@pytest.mark.parametrize("kind", ["waves", "month ends", "working days", "hours", "text", "labels"])
def test_times_keep_their_grid_and_one_row_each(kind):
    rng, table, position = ragged()
    start = rng.integers(400, size=200)[table["id"]]
    steps = start + pd.Series(rng.integers(1, 4, len(table))).groupby(table["id"]).cumsum()
    calendar = {
        "month ends": pd.date_range("1980-01-31", periods=500, freq="ME"),
        "working days": pd.bdate_range("2001-01-01", periods=5000),
        "hours": pd.date_range("2020-03-01", periods=500, freq="h", tz="Europe/Paris"),
        "text": pd.date_range("2020-01-13", periods=500).strftime("%d/%m/%Y"),
        "labels": pd.CategoricalIndex(list("hgfedcba"), list("hgfedcba"), ordered=True),
        "waves": pd.Index(WAVES),
    }[kind]
    places = position if len(calendar) == 8 else steps + 9 * start * (kind == "working days")
    table = table.assign(time=calendar[places], x=rng.normal(size=len(table)))
    rows = resampled(table, 5000, time="time")
    assert rows.dtypes.equals(table.dtypes)
    made = pd.Series(calendar.get_indexer(rows["time"]))
    assert made.min() >= 0
    assert made.groupby(rows["id"]).diff().min() == 1
    assert len(rows) / 5000 == pytest.approx(len(table) / 200, rel=0.1)


def test_ties_in_time_are_kept():
    rng, table, _ = ragged()
    table["year"] = 1990 + pd.Series(rng.random(len(table)) < 0.6).groupby(table["id"]).cumsum()
    gaps = (
        resampled(table.assign(x=rng.normal(size=len(table))), time="year")
        .groupby("id")["year"]
        .diff()
    )
    assert gaps.value_counts(normalize=True).to_dict() == pytest.approx({0: 0.4, 1: 0.6}, abs=0.06)


@pytest.mark.parametrize("timed", [True, False])
def test_counters_and_running_balances_hold_exactly(timed):
    rng, table, position = ragged()
    table["year"] = 1990 + pd.Series(rng.integers(1, 4, len(table))).groupby(table["id"]).cumsum()
    table["age"] = table["year"] - rng.integers(1930, 1970, 200)[table["id"]]
    table["visit"], table["paid"] = position + 1, rng.normal(0, 50, len(table)).round(2)
    opening = rng.uniform(500, 900, 200).round(2)[table["id"]]
    table["balance"] = (opening + table.groupby("id")["paid"].cumsum()).round(2)
    rows = resampled(table, time="year" if timed else None)
    steps = rows.groupby("id").diff().dropna()
    assert (rows["visit"] == rows.groupby("id").cumcount() + 1).all()
    np.testing.assert_allclose(steps["balance"], rows["paid"][steps.index], atol=1e-6)
    assert steps["year"].min() == 1
    assert not timed or (steps["age"] == steps["year"]).all()


def test_a_label_gives_an_amount_its_sign():
    rng, table, _ = ragged()
    table["kind"] = rng.choice(["credit", "debit", "fee"], len(table))
    table["amount"] = rng.exponential(50, len(table)).round(2)

    def signed(rows):
        return rows["amount"].where(rows["kind"] == "credit", -rows["amount"])

    opening = rng.uniform(500, 900, 200).round(2)[table["id"]]
    table["balance"] = (opening + signed(table).groupby(table["id"]).cumsum()).round(2)
    rows = resampled(table)
    steps = rows.groupby("id")["balance"].diff().dropna()
    np.testing.assert_allclose(steps, signed(rows)[steps.index], atol=1e-6)


@pytest.mark.parametrize("form", ["signed", "two columns", "label"])
def test_an_account_that_is_never_overdrawn_stays_so(form):
    rng, table, position = ragged(300, longest=20)
    steps, balances = rng.choice([-90, -50, -20, 20, 50, 90], len(table)), []
    for row, is_first in enumerate(position == 0):
        last = rng.integers(100) if is_first else balances[-1]
        steps[row] *= -1 if last + steps[row] < 0 else 1
        balances.append(last + steps[row])
    amounts = {
        "signed": {"paid": steps},
        "two columns": {"paid": steps.clip(0), "taken": (-steps).clip(0)},
        "label": {"paid": np.abs(steps), "kind": np.where(steps < 0, "debit", "credit")},
    }[form]
    rows = resampled(table.assign(**amounts, balance=balances), 3000)
    made = rows["paid"] - rows.get("taken", 0)
    made *= np.where(rows.get("kind") == "debit", -1, 1)
    assert (rows.groupby("id")["balance"].diff() - made).abs().max() == 0
    assert rows["balance"].between(0, max(balances)).all()
    assert set(rows["paid"][rows["id"].duplicated()]) == set(amounts["paid"])
    assert (rows["balance"] == 0).mean() < 0.03


@pytest.mark.parametrize("time", ["start", "stop", None])
def test_intervals_follow_each_other(time):
    rng, table, _ = ragged()
    spell = pd.Series(rng.integers(1, 200, len(table)))
    table["stop"] = spell.groupby(table["id"]).cumsum()
    rows = resampled(table.assign(start=table["stop"] - spell), time=time)
    assert (rows["start"] == rows.groupby("id")["stop"].shift(fill_value=0)).all()
    assert (rows["stop"] > rows["start"]).all()


def test_a_state_that_is_never_left_and_one_that_ends_a_history():
    rng, table, position = ragged()
    retired = pd.Series(rng.random(len(table)) < 0.15).groupby(table["id"]).cummax()
    table["work"] = np.where(retired, "retired", rng.choice(["employed", "idle"], len(table)))
    is_last = position == table.groupby("id")["id"].transform("size") - 1
    table["died"] = is_last & (rng.random(len(table)) < 0.4)
    rows = resampled(table, 20_000)
    after = rows.groupby("id")["work"].shift(-1)
    assert set(after[rows["work"] == "retired"].dropna()) == {"retired"}
    assert after[rows["died"]].isna().all()
    assert rows["died"].sum() / 20_000 == pytest.approx(table["died"].sum() / 200, abs=0.03)


def test_a_label_among_many_stays_for_as_long_as_it_really_does():
    rng, table, _ = ragged(600)
    moves = pd.Series(rng.random(len(table)) < 0.2) | ~table["id"].duplicated()
    table["town"] = (
        pd.Series(rng.integers(60, size=len(table))).where(moves).ffill().map("t{:.0f}".format)
    )
    rows = resampled(table, 2000)
    before = rows.groupby("id")["town"].shift().dropna()
    assert (before == rows["town"][before.index]).mean() == pytest.approx(0.8, abs=0.04)


def test_heaped_numbers_repeat_as_often_as_they_really_do():
    rng, table, position = ragged(500)
    hours = pd.Series(rng.normal(40, 6, 500)[table["id"]] + rng.normal(0, 3, len(table))).round()
    table["hours"] = hours.where((position == 0) | (rng.random(len(table)) < 0.85)).ffill()
    real, made = (
        (x.groupby("id")["hours"].diff().dropna() == 0).mean()
        for x in (table, resampled(table, 3000))
    )
    assert made == pytest.approx(real, abs=0.02)


def test_calm_subjects_stay_calm_and_slow_columns_move_together():
    rng, table = np.random.default_rng(0), pd.DataFrame({"id": np.arange(4000) // 10})
    sizes = np.exp(rng.normal(-2, 0.7, 400))[table["id"]]
    shocks = pd.Series(rng.normal(size=4000) * sizes).groupby(table["id"]).cumsum()
    table["x"] = rng.normal(0, 2, 400)[table["id"]] + shocks
    table["y"] = rng.normal(0, 2, 400)[table["id"]] + shocks + rng.normal(0, 0.03, 4000)

    def description(rows):
        steps = rows.groupby("id").diff().dropna()
        sizes = steps["x"].abs().groupby(rows["id"]).mean()
        return steps["x"].corr(steps["y"], "spearman"), np.log(sizes).std()

    real, made = description(table), description(resampled(table, 2000))
    assert made[0] == pytest.approx(real[0], abs=0.12)
    assert made[1] == pytest.approx(real[1], rel=0.25)  # equal spreads would give a third of it


def test_a_holiday_and_the_weekend_are_kept():
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-10-01", periods=120)
    table = pd.DataFrame({"id": np.arange(40).repeat(120), "day": np.tile(days, 40)})
    effect = 25 * (table["day"].dt.dayofweek >= 5) - 60 * (table["day"] == "2023-12-25")
    table["sales"] = (
        rng.normal(100, 10, 40)[table["id"]] + effect + rng.normal(0, 4, 4800)
    ).round()
    real, made = (
        x.groupby("day")["sales"].mean() for x in (table, resampled(table, 200, time="day"))
    )
    assert made["2023-12-25"] == pytest.approx(real["2023-12-25"], abs=10)
    assert (made - real).abs().mean() < 3
