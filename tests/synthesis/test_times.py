import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import QuantumSynthesizer
from qtabq.table import infer

RNG = np.random.default_rng(0)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(RNG.integers(0, 700, 900), "D")


def fit(values):
    return QuantumSynthesizer(random_state=0).fit(pd.DataFrame({"at": values}))


def synthesize(values, **conditions):
    return fit(values).sample(3000, conditions=conditions, random_state=0)["at"]


def test_office_hours_and_working_days_survive():
    days = pd.DatetimeIndex(RNG.choice(pd.bdate_range("2020", "2024"), 1000))
    made = synthesize(days + pd.to_timedelta(RNG.integers(540, 1020, 1000), "min"))
    assert (made.dt.day_of_week < 5).mean() > 0.98 and made.dt.hour.between(9, 16).mean() > 0.98
    assert made.nunique() > 2800
    assert (synthesize(days).dt.day_of_week < 5).mean() > 0.98
    assert synthesize(days, at=("2021-03", "2021-04")).dt.month.isin([3, 4]).all()


def test_several_spellings_are_all_read_and_the_commonest_is_written():
    spellings = RNG.choice(["%Y-%m-%d", "%d %b %Y", "%B %d, %Y"], 900, p=[0.6, 0.3, 0.1])
    made = synthesize([day.strftime(x) for day, x in zip(DAYS, spellings, strict=True)])
    assert pd.to_datetime(made, format="%Y-%m-%d").between(DAYS.min(), DAYS.max()).all()


def test_day_first_and_month_first_in_one_column_are_refused():
    with pytest.raises(ValueError, match="ambiguous"):
        fit([day.strftime("%d/%m/%Y" if i % 3 else "%m/%d/%Y") for i, day in enumerate(DAYS)])


def test_the_open_ended_date_is_a_spike():
    made = synthesize([f"{day:%Y-%m-%d}" if i % 3 else "9999-12-31" for i, day in enumerate(DAYS)])
    assert (made == "9999-12-31").mean() == pytest.approx(1 / 3, abs=0.03)
    assert made[made != "9999-12-31"].str.match("202[23]-").all()


@pytest.mark.parametrize("dtype", [int, float])
def test_dates_written_as_numbers_stay_valid(dtype):
    made = synthesize(DAYS.strftime("%Y%m%d").astype(dtype))
    assert made.dtype == dtype
    assert (
        pd.to_datetime(made.astype(int).astype(str), format="%Y%m%d")
        .dt.year.isin([2022, 2023])
        .all()
    )


def test_a_bare_month_or_day_in_a_condition_means_all_of_it():
    at = DAYS + pd.to_timedelta(RNG.integers(0, 86_400, 900), "s")
    assert set(synthesize(at, at="2022-03").dt.day) == set(range(1, 32))
    assert synthesize(at, at=("2022-03-01", "2022-03-04")).max() > pd.Timestamp("2022-03-04 20:00")


def fit_table(table):
    model = QuantumSynthesizer(random_state=0).fit(table)
    return model, model.sample(4000, random_state=0)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_what_follows_the_hour_and_the_weekday_still_does(zone, tmp_path):
    rng = np.random.default_rng(1)
    at = pd.Timestamp("2021", tz=zone) + pd.to_timedelta(rng.integers(0, 8e7, 5000), "s")
    at = pd.Series(at).mask(rng.random(5000) < 0.05)
    table = pd.DataFrame(
        {
            "at": at,
            "day": at.dt.day_name(),
            "lit": at.dt.hour.between(8, 19) ^ (rng.random(5000) < 0.02),
            "sales": rng.normal(100, 5, 5000) + 50 * (at.dt.day_of_week == 5),
        }
    )
    model, rows = fit_table(table)
    assert rows.dtypes.equals(table.dtypes) and rows["at"].dt.day_name().equals(rows.day)
    assert table["at"].min() < rows["at"].min() < rows["at"].max() < table["at"].max()
    assert (rows.lit == rows["at"].dt.hour.between(8, 19)).mean() > 0.95
    assert rows.sales[rows.day == "Saturday"].mean() == pytest.approx(150, abs=4)
    assert qtabq.evaluate(table, rows, model=model).detection_auc < 0.6
    assert np.isfinite(model.score_samples(table)).mean() > 0.999
    model.save(tmp_path / "model")
    assert qtabq.load(tmp_path / "model").sample(4000, random_state=0).equals(rows)
    week = model.sample(3500, conditions={"at": ("2022-05-02", "2022-05-08")}, random_state=0)
    assert week["at"].dt.day.value_counts().between(350, 650).sum() == 7
    assert set(model.sample(50, conditions={"day": "Monday"})["at"].dt.day_of_week) == {0}


def test_seasons_survive_decades():
    rng = np.random.default_rng(2)
    at = pd.Series(pd.DatetimeIndex(rng.choice(pd.bdate_range("1980", "2020"), 4000)))
    warmth = -10 * np.cos(at.dt.day_of_year / 58.1) + rng.normal(size=4000)
    rows = fit_table(pd.DataFrame({"at": at, "warmth": warmth}))[1]
    assert rows.warmth.corr(-np.cos(rows["at"].dt.day_of_year / 58.1)) > 0.9
    assert (rows["at"].dt.day_of_week < 5).mean() > 0.99 and rows["at"].dt.day.nunique() == 31


def test_a_subjects_repeated_date_is_no_evidence_for_a_part():
    rng = np.random.default_rng(5)
    born = pd.Timestamp("1950") + pd.to_timedelta(rng.integers(0, 15_000, 200), "D")
    people = pd.DataFrame({"who": range(200), "born": born, "town": rng.choice(list("abc"), 200)})
    visits = people.loc[people.index.repeat(8)]
    assert list(infer(visits, subject="who", time_parts=True).columns) == ["who", "born", "town"]
    assert len(infer(visits, subject=False, time_parts=True).columns) > 3


def test_a_part_that_nothing_follows_takes_no_qubits():
    model = fit_table(pd.DataFrame({"at": DAYS, "noise": RNG.normal(size=900)}))[0]
    assert list(model.schema_.to_frame().index) == ["at", "noise"]


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS-FEB", "QE", "YS"])
@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_monthly_dates_stay_on_their_day(frequency, ansatz):
    dates = pd.date_range("1950", periods=90, freq=frequency)
    model = QuantumSynthesizer(ansatz=ansatz, restarts=1, random_state=0)
    made = model.fit(pd.DataFrame({"at": dates})).sample(2000, random_state=0)["at"]
    assert made.isin(dates[1:-1]).all() and made.nunique() > 70


def test_detection_sees_a_lost_hour():
    at = DAYS + pd.to_timedelta(RNG.integers(0, 24, 900), "h")
    real = pd.DataFrame({"at": at, "lit": at.hour > 11})
    assert qtabq.evaluate(real, real.assign(lit=RNG.permutation(real.lit))).detection_auc > 0.7


def test_a_sentinel_leaves_months_and_hours_as_they_are():
    rng, end = np.random.default_rng(3), pd.Timestamp.max
    months = pd.date_range("2000", periods=200, freq="MS")
    made = synthesize([*months, *[end] * 50])
    assert made.isin([*months, end]).all() and (made == end).mean() == pytest.approx(0.2, abs=0.04)

    at = pd.Series(pd.Timestamp("2021") + pd.to_timedelta(rng.integers(0, 9000, 2000), "h"))
    table = pd.DataFrame({"at": at.mask(rng.random(2000) < 0.2, end), "lit": at.dt.hour > 11})
    rows = fit_table(table)[1]
    usual = rows[rows["at"] != end]
    assert len(usual) == pytest.approx(3200, abs=200) and usual["at"].max() < at.max()
    assert (usual.lit == (usual["at"].dt.hour > 11)).mean() > 0.95


def test_an_open_end_stays_open_beside_its_start():
    rng, end = np.random.default_rng(4), pd.Timestamp("2199-12-31")
    start = pd.Series(pd.Timestamp("1990") + pd.to_timedelta(rng.integers(0, 9000, 1500), "D"))
    stop = start + pd.to_timedelta(rng.integers(1, 20, 1500), "D")
    rows = fit_table(pd.DataFrame({"start": start, "stop": stop.mask(start.index < 150, end)}))[1]
    closed = rows[rows["stop"] != end]
    assert len(closed) == pytest.approx(3600, abs=120)
    assert (closed["stop"] - closed["start"]).dt.days.between(0, 20).mean() > 0.99


def test_rare_hours_count_as_the_commonest():
    hours = np.append([0, 1, 2, 3, 4], np.random.default_rng(1).choice([9, 14, 14], 895))
    table = pd.DataFrame({"at": DAYS + pd.to_timedelta(hours, "h"), "late": hours > 12})
    rows = QuantumSynthesizer(random_state=0).fit(table).sample(2000, random_state=0)
    assert rows["at"].dt.hour.isin([9, 14]).mean() > 0.99
    assert (rows["at"].dt.hour == 14).mean() == pytest.approx(2 / 3, abs=0.05)
