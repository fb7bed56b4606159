import datetime as dt

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import qtabq
from qtabq import ImpossibleConditionError, QuantumSynthesizer, RareConditionError
from qtabq.engines.chain import engine as chain
from qtabq.engines.chain import engine as conditioning
from tests.synthesis.noisy_tables import distance, weather, weather_model


def fit(table, **settings):
    return QuantumSynthesizer(random_state=0, progress=False, **settings).fit(table)


@pytest.fixture(scope="module")
def model(penguins):
    return fit(penguins)


@pytest.fixture(scope="module")
def orders():
    """A total, two offsets in a row, an ordering, a lookup and an hour that matters."""
    rng, n = np.random.default_rng(0), 1500
    placed = pd.Timestamp("2022") + pd.to_timedelta(rng.integers(0, 9000, n), "h")
    net = rng.gamma(4, 20, n).round(2)
    tax = (net * rng.uniform(0.1, 0.2, n)).round(2)
    town, items = rng.choice(list("abcdef"), n), rng.integers(1, 30, n)
    sent = placed + pd.to_timedelta(rng.integers(1, 48, n), "h")
    columns = {
        "placed": placed,
        "sent": sent,
        "came": sent + pd.to_timedelta(rng.integers(1, 72, n), "h"),
        "night": (placed.hour < 6) ^ (rng.random(n) < 0.05),
        "net": net,
        "tax": tax,
        "total": (net + tax).round(2),
        "items": items,
        "returned": rng.binomial(items, 0.7),
        "town": town,
        "region": np.where(town < "c", "north", "south"),
    }
    table = pd.DataFrame(columns)
    rules = [qtabq.Sum("total", ["net", "tax"]), qtabq.Ordering("returned", "items")]
    return table, fit(table, rules=rules)


def assert_rules_hold(rows):
    np.testing.assert_allclose(rows.total, rows.net + rows.tax, atol=1e-9)
    assert len(rows.query("placed <= sent <= came and returned <= items and tax >= 0")) == len(rows)
    assert ((rows.town < "c") == (rows.region == "north")).all()


@pytest.mark.parametrize("method", ["enumeration", "rejection", "particles"])
@pytest.mark.parametrize(
    ("conditions", "query"),
    [
        ({"species": "Gentoo"}, "species == 'Gentoo'"),
        (
            {"body_mass_g": (3310, 4020), "sex": "male"},
            "3310 <= body_mass_g <= 4020 and sex == 'male'",
        ),
        ({"bill_length_mm": slice(50, None)}, "bill_length_mm >= 50"),
        ({"sex": None, "year": [2007, 2009]}, "sex.isna() and year != 2008"),
        ({"flipper_length_mm": pd.Interval(190, 195)}, "190 < flipper_length_mm <= 195"),
        ({"flipper_length_mm": 190}, "flipper_length_mm == 190"),
    ],
)
def test_conditions_match_filtering_a_large_sample(
    model, many, conditions, query, method, monkeypatch
):
    if method == "rejection":
        monkeypatch.setattr(chain, "_MAX_ENUMERATED_ENTRIES", 0)
    elif method == "particles":
        monkeypatch.setattr(conditioning, "_reject", lambda *_: 0)
    rows, filtered = model.sample(1000, conditions=conditions, random_state=0), many.query(query)
    assert len(rows.query(query)) == 1000 and rows.dtypes.equals(many.dtypes)
    for name in rows.select_dtypes("number"):
        assert ks_2samp(rows[name].dropna(), filtered[name].dropna()).pvalue > 1e-4, name


@pytest.fixture(scope="module")
def many(model):
    return model.sample(100_000, random_state=1)


def test_only_a_true_zero_is_impossible(model):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 14)).cumsum(axis=1).round(2))
    fitted = fit(wide)
    for row in 0, wide[5].idxmax(), wide[13].idxmin():
        given = wide.iloc[row].drop([0, 7])
        rows = fitted.sample(2, conditions=given.to_dict(), random_state=0)
        assert (rows[given.index] == given).all(axis=None)
    assert fitted.sample(conditions=wide[[2, 13]][:9], particles=1).attrs["approximate_share"] == 1
    for impossible in (
        {"body_mass_g": (9000, None)},
        {"body_mass_g": 90_000},
        {"year": 2007.5},
        {"year": None},
        {"species": "Emperor"},
    ):
        with pytest.raises(ImpossibleConditionError):
            model.sample(5, conditions=impossible)
    never = weather_model().with_angles(np.zeros_like(weather_model().angles_))
    only = never.sample(1).iloc[0]
    for conditions in {"wet": not only.wet}, pd.DataFrame({"wet": [True, False]}):
        with pytest.raises(ImpossibleConditionError, match="no probability"):
            never.sample(2, conditions=conditions)
    assert never.impute(pd.DataFrame({"wet": [True, False], "sky": None})).notna().all(axis=None)


def test_a_range_on_a_total_is_met_by_rejection_up_to_the_limit(orders):
    assert orders[1].sample(50, conditions={"total": (100, 110)}).total.between(100, 110).all()
    with pytest.raises(RareConditionError, match="rarer than the limit"):
        orders[1].sample(1000, conditions={"total": (100, 100.05)}, max_tries=20_000)


def test_a_period_is_its_whole_span(orders):
    for span in pd.Period("2022-03"), "2022-03", slice(pd.Period("2022-03-01"), "2022-03-31"):
        days = orders[1].sample(600, conditions={"placed": span}, random_state=0).placed
        assert set(days.dt.strftime("%Y-%m")) == {"2022-03"} and days.dt.day.nunique() == 31


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"mass": 1}, "names 'mass'"),
        ({"year": "soon"}, "cannot read 'soon'"),
        ({"year": (2009, 2007)}, "backwards"),
        ({"year": slice(2007, 2009, 2)}, "takes no step"),
        ({"species": ("Adelie", "Gentoo")}, "use a list"),
        ({"species": "gentoo"}, r"nearest are \['Gentoo'"),
        ({"species": {"Adelie": 0.5, "Gentoo": 0.2}}, "add up to 1"),
        ({"species": {"Adelie": 1, "gentoo": 0}}, "nearest are"),
        (pd.DataFrame({"mass": [1]}), "names 'mass'"),
        (pd.DataFrame({"year": ["soon"]}), "cannot read 'soon'"),
        (pd.DataFrame({"year": [np.nan]}, index=["x"]), r"row 'x'.*call impute"),
        (pd.DataFrame({"year": [2007, 2008]}), "Leave n out"),
        ([("year", 2007)], "must be a dict"),
    ],
)
def test_bad_conditions_are_explained(model, conditions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.sample(1, conditions=conditions)


def test_the_default_length_is_the_tables_and_a_huge_one_is_refused(penguins):
    model = fit(penguins[["species"]])
    assert len(model.sample()) == len(model.with_angles(model.angles_).sample()) == len(penguins)
    with pytest.raises(ValueError, match="over the limit"):
        model.sample(9 * 10**8)


@pytest.mark.parametrize("device", [None, "aer"])
def test_shares_are_met_to_the_row_and_keep_the_odds_ratio(device):
    model, table = weather_model(), weather()
    shares = {"wet": {True: 0.75, False: 0.25}, "coat": pd.Series({True: 0.3, False: 0.7})}
    rows = model.sample(4001, conditions=shares, device=device, random_state=0)
    assert (rows.wet.sum(), rows.coat.sum()) == (3001, 1200)
    assert rows.wet[:500].mean() == pytest.approx(0.75, abs=0.06)
    real, made = (np.log(pd.crosstab(x.wet, x.coat).to_numpy()) for x in (table, rows))
    assert np.diff(np.diff(made, axis=0)) == pytest.approx(np.diff(np.diff(real, axis=0)), abs=0.3)


def test_shares_take_ranges_and_avoid_what_never_occurs(model):
    mass = {(None, 3500): 0.2, (5000, None): 0.7, None: 0.1}
    rows = model.sample(100, conditions={"body_mass_g": mass}).body_mass_g
    assert [(rows <= 3500).sum(), (rows >= 5000).sum(), rows.isna().sum()] == [20, 70, 10]
    shares = {"species": {"Gentoo": 0.4, "Adelie": 0.6}, "island": {"Biscoe": 0.5, "Dream": 0.5}}
    counts = model.sample(101, conditions=shares, random_state=0).value_counts(
        ["species", "island"]
    )
    assert sorted(counts) == [11, 40, 50]


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_imputed_rows_follow_the_enumerated_conditional(ansatz):
    model, every = weather_model(ansatz), weather().drop_duplicates()
    chances = pd.Series(np.exp(model.score_samples(every)), pd.MultiIndex.from_frame(every))
    holes = pd.DataFrame({"sky": [None, "grey"], "wet": None, "coat": [True, None]})
    rows = model.impute(holes.iloc[[0, 1] * 5000], random_state=0)
    assert rows.attrs["approximate_share"] == 0
    for label, level, value in (0, "coat", True), (1, "sky", "grey"):
        expected = chances.xs(value, level=level, drop_level=False)
        shares = rows.loc[label].value_counts(normalize=True)
        assert shares.sub(expected / expected.sum(), fill_value=0).abs().sum() / 2 < 0.025


def test_a_table_of_real_conditions_gives_the_models_rows_back():
    model = weather_model()
    real = model.sample(20_000, random_state=0).set_axis(np.arange(20_000)[::-1])
    rows = model.sample(conditions=real[["coat", "sky"]], random_state=1)
    assert rows[["coat", "sky"]].equals(real[["coat", "sky"]]) and distance(rows, real) < 0.02
    with pytest.raises(ValueError, match="takes a dict"):
        model.sample(conditions=real[["coat"]], device="aer")


@pytest.mark.parametrize("seed", range(3))
def test_impute_changes_only_missing_cells_and_keeps_the_rules(orders, seed):
    table, model = orders
    table = table[seed * 200 :][:200].astype(
        {"items": "Int64", "town": "category", "night": "boolean"}
    )
    holes = np.random.default_rng(seed).random(table.shape) < 0.2 * (seed + 1)
    given = table.mask(holes).assign(note="mine")
    rows = model.impute(given, random_state=0)
    assert rows.notna().all(axis=None) and rows.dtypes.equals(given.dtypes)
    pd.testing.assert_frame_equal(rows.where(given.notna()), given)
    assert_rules_hold(rows.astype({"town": str}))
    assert rows.equals(model.impute(given, random_state=0))


def test_known_totals_and_offsets_inform_the_rest(orders):
    table, model = orders
    rows = model.sample(conditions=table[["total", "came", "items", "region"]], random_state=0)
    assert_rules_hold(rows)
    assert rows.attrs["approximate_share"] == 1 and rows.dtypes.equals(table.dtypes)
    assert (rows.tax / rows.net).between(0.07, 0.25).mean() > 0.9
    hours = [(x.came - x.placed) / pd.Timedelta("1h") for x in (rows, table)]
    assert hours[0].mean() == pytest.approx(hours[1].mean(), rel=0.1)
    assert model.sample(conditions=table).equals(table)
    for broken in {"net": 90, "total": 50}, {"town": "a", "region": "south"}:
        with pytest.raises(ImpossibleConditionError, match="break one of the rules"):
            model.sample(3, conditions=broken)


def test_a_total_below_every_real_one_shrinks_its_terms_alike():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"small": rng.integers(300, 400, 300), "large": rng.integers(2e4, 3e4, 300)}
    )
    model = fit(table.assign(total=table.sum(axis=1)))
    rows = model.impute(pd.DataFrame({"small": np.nan, "large": np.nan, "total": [17_000] * 50}))
    assert rows.eval("small + large == total").all() and rows["small"].between(200, 300).all()


def test_a_sentinel_says_nothing_about_its_offsets_source():
    rng = np.random.default_rng(0)
    start = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, 600), "D"))
    end = (start + pd.to_timedelta(rng.integers(1, 9, 600), "D")).dt.date
    table = pd.DataFrame({"start": start.dt.date, "end": end.mask(end.index % 3 == 0, dt.date.max)})
    rows = fit(table).sample(conditions=table[["end"]], random_state=0)
    ended = rows[rows.end != dt.date.max]
    assert rows.start.max() < dt.date(2023, 1, 1) and len(ended) == 400
    assert pd.to_timedelta(ended.end - ended.start).dt.days.between(1, 8).all()


def test_words_among_numbers_are_values_and_not_missing():
    ages = pd.Series([x if x % 5 else "refused" for x in range(600)], dtype=object).mask(
        np.arange(600) % 7 == 1
    )
    table = pd.DataFrame({"age": ages, "even": np.arange(600) % 2 == 0})
    model = fit(table)
    assert set(model.sample(20, conditions={"age": "refused"}).age) == {"refused"}
    assert model.sample(20, conditions={"age": None}).age.isna().all()
    filled = model.impute(table, random_state=0).age
    assert filled.notna().all() and (filled == "refused").equals(ages == "refused")


def test_cells_that_the_model_lacks_are_kept(model):
    given = pd.DataFrame({"species": ["Emperor", None], "body_mass_g": [np.nan, 30_000.5]})
    with pytest.warns(UserWarning, match="'species': 'Emperor'"):
        rows = model.impute(given, random_state=0)
    assert rows.species.tolist() == ["Emperor", "Gentoo"] and rows.body_mass_g[1] == 30_000.5
    assert model.sample(conditions=given[["body_mass_g"]]).body_mass_g.equals(given.body_mass_g)
    narrow = model.impute(pd.DataFrame({"body_mass_g": pd.array([None, 100], "Int8")}))
    assert narrow.body_mass_g[0] > 2000
    with pytest.raises(ValueError, match="none of the model's columns"):
        model.impute(np.zeros((2, 8)))
