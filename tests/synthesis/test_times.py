import numpy as np
import pandas as pd
import pytest

from qtabq import QuantumSynthesizer

RNG = np.random.default_rng(0)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(RNG.integers(0, 700, 900), "D")


def fit(values):
    return QuantumSynthesizer(random_state=0).fit(pd.DataFrame({"at": values}))


def synthesize(values, **conditions):
    return fit(values).sample(3000, conditions=conditions, random_state=0)["at"]


def test_office_hours_and_working_days_survive():
    days = pd.DatetimeIndex(RNG.choice(pd.bdate_range("2020", "2024"), 1000))
    made = synthesize(days + pd.to_timedelta(RNG.integers(540, 1020, 1000), "min"))
    assert (made.dt.dayofweek < 5).mean() > 0.98 and made.dt.hour.between(9, 16).mean() > 0.98
    assert made.nunique() > 2800
    assert (synthesize(days).dt.dayofweek < 5).mean() > 0.98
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
