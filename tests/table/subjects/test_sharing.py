import numpy as np
import pandas as pd
import pytest

from qtabq import Categorical
from qtabq.table import infer

# Nothing in their text says that these are people.
ALIASES = [f"{a}{b}" for a in ("ka", "mu", "zo", "pe", "wi") for b in ("xan", "yor", "zed")]


def days(rng, count):
    return pd.Timestamp("1940") + pd.to_timedelta(rng.integers(0, 22_000, count), "D")


def stored(column):
    """The numbers that a column holds exactly, or its labels."""
    if column.kind in ("categorical", "identifier"):
        return list(column.labels)
    marginal = column.marginal
    return marginal.points[marginal.upto - marginal.below > 1e-9]


def kept(draft, values):
    column = draft.columns[values.name]
    own = column.read(values) if column.kind in ("numeric", "datetime") else values
    return int(np.isin(pd.unique(own), stored(column)).sum())


def with_visits(rng, people, counts):
    rows = people.loc[people.index.repeat(counts)].sample(frac=1, random_state=0)
    size = len(rows)
    return rows.assign(hours=rng.normal(38, 4, size).round(1), shift=rng.choice(list("abc"), size))


@pytest.mark.parametrize("decimals", [2, 0, -2])
@pytest.mark.parametrize(("size", "most"), [(6, 40), (8, 40), (15, 40), (15, 400)])
@pytest.mark.parametrize("even", [True, False])
def test_a_small_staff_keeps_its_names_and_pay(size, most, decimals, even):
    rng = np.random.default_rng([size, most])
    pay = rng.lognormal(10.5, 0.5, size).round(decimals)
    staff = pd.DataFrame({"who": ALIASES[:size], "pay": pay})
    draft = infer(with_visits(rng, staff, most if even else rng.integers(most // 2, most, size)))
    assert kept(draft, staff["who"]) == kept(draft, staff["pay"]) == 0


def test_a_typo_and_gaps_hide_nobody():
    rng = np.random.default_rng(0)
    staff = pd.DataFrame({"who": ALIASES, "born": days(rng, 15)})
    rows = with_visits(rng, staff, 40)
    rows["born"] = rows["born"].mask(rng.random(600) < 0.2)
    rows.iloc[[50, 300], 0] = "kaxen"
    draft = infer(rows)
    assert kept(draft, staff["who"]) == kept(draft, staff["born"]) == 0


@pytest.mark.parametrize(
    "traits", [["pay"], ["pay", "sex"], ["born", "sex"], ["age", "town", "cm"]]
)
@pytest.mark.parametrize(("returning", "visits"), [(1, 30), (15, 8), (60, 6)])
def test_returning_people_keep_what_is_their_own(traits, returning, visits):
    rng, size = np.random.default_rng(returning), 3000
    people = pd.DataFrame(
        {
            "pay": rng.lognormal(10.5, 0.5, size).round(2),
            "born": days(rng, size),
            "sex": rng.choice(["f", "m"], size),
            "age": rng.integers(18, 90, size),
            "town": rng.choice(list("abcdefghijkl"), size),
            "cm": rng.integers(150, 200, size),
        }
    )[traits].assign(faith=np.where(np.arange(size), rng.choice(["a", "b"], size), "druid"))
    draft = infer(with_visits(rng, people, np.where(np.arange(size) < returning, visits, 1)))
    assert draft.subjects is None and draft.columns["faith"].labels == ("a", "b")
    if traits[0] != "age":
        assert kept(draft, people[traits[0]][:returning]) <= returning // 20


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("postcode", ["LS{} 4XY".format, lambda number: 10_000 + 37 * number])
def test_an_encounter_id_does_not_hide_the_patients(postcode, even):
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"born": days(rng, 200), "hiv": rng.random(200) < 0.2})
    people["postcode"] = list(map(postcode, rng.permutation(2000)[:200]))
    visits = with_visits(rng, people, 7 if even else rng.integers(2, 12, 200))
    labs = with_visits(
        rng, visits.assign(encounter_id=range(len(visits))).reset_index(drop=True), 4
    )
    draft = infer(labs)
    assert kept(draft, people["postcode"]) == 0 and kept(draft, people["born"]) <= 2
    assert draft.subjects.max() + 1 == pytest.approx(200, abs=3)


def test_a_label_needs_three_people_and_not_three_invoices():
    rng = np.random.default_rng(2)
    towns = ["Oslo"] * 2 + ["Rome"] * 3 + ["Bonn"] * 55
    customers = pd.DataFrame({"mail": [f"u{i}@example.org" for i in range(60)], "town": towns})
    invoices = with_visits(rng, customers, 7).assign(invoice_id=range(420)).reset_index(drop=True)
    assert infer(with_visits(rng, invoices, 5)).columns["town"].labels == ("Bonn", "Rome")


def test_what_different_people_share_is_kept():
    rng, size = np.random.default_rng(3), 4000
    grants, item = rng.integers(1000, 30_000, 30), rng.integers(0, 15, size)
    prices = rng.choice(90, 15, replace=False) + rng.choice([0.49, 0.95, 0.99], 15)
    year, shares = rng.integers(0, 8, size), 0.7 ** np.arange(30) + 0.01
    rows = pd.DataFrame(
        {
            "grant": rng.choice(grants, size, p=shares / shares.sum()),
            "price": prices[item],
            "item": [f"item {k}" for k in item],
            "dose": np.log(rng.choice([1, 2, 4, 8, 16, 32], size)),
            "year": 2001 + year,
            "inflation": rng.normal(3, 1, 8).round(3)[year],
            "grade": [f"grade {k}" for k in rng.integers(0, 30, size)],
            "sex": rng.choice(["f", "m"], size),
            "smokes": rng.random(size) < 0.3,
        }
    )
    rows["band"] = rows["grade"].str[-1]
    for columns in list(rows), ["item", "price"], ["dose", "sex"], ["year", "inflation"]:
        draft = infer(rows[columns], detect_rules=False)
        assert {name: kept(draft, rows[name]) for name in columns} == dict(rows[columns].nunique())


def test_what_the_user_declares_is_kept():
    rng = np.random.default_rng(4)
    shops = pd.DataFrame({"shop": ALIASES, "rent": rng.lognormal(8, 0.5, 15).round(2)})
    rows = with_visits(rng, shops, 40)
    assert kept(infer(rows, {"shop": Categorical()}), shops["shop"]) == 15
    draft = infer(rows, subject=False)
    assert kept(draft, shops["shop"]) == kept(draft, shops["rent"]) == 15


def test_the_years_of_a_panel_are_nobody():
    rng, (land, year) = np.random.default_rng(5), np.divmod(np.arange(1200), 25)
    rows = pd.DataFrame({"land": land, "year": 1980 + year, "law": year > 9, "limit": year // 4})
    rows["deaths"] = rng.normal(size=48)[land] + rng.normal(size=1200)
    rows = rows.join(pd.get_dummies(year, prefix="in", dtype=int))
    draft = infer(rows, detect_rules=False)
    assert all(kept(draft, rows[name]) == 2 for name in rows.filter(like="in_"))


def test_a_row_for_each_day_hides_nobody():
    rng = np.random.default_rng(6)
    staff = pd.DataFrame({"who": ALIASES, "pay": rng.lognormal(10.5, 0.5, 15).round(2)})
    draft = infer(with_visits(rng, staff, 40).assign(day=pd.date_range("2020", periods=600)))
    assert kept(draft, staff["who"]) == kept(draft, staff["pay"]) == 0


def test_a_province_of_both_sexes_is_no_person():
    rng = np.random.default_rng(7)
    provinces = pd.DataFrame({"where": ALIASES, "people": rng.integers(10**5, 10**7, 15)})
    rows = with_visits(rng, provinces, 120)
    mixed = infer(rows.assign(sex=rng.choice(["f", "m"], len(rows))))
    assert kept(mixed, provinces["where"]) == 15
    assert kept(infer(rows.assign(sex=rows.index % 2)), provinces["where"]) == 0


def coarse_staff(rng, size):
    return pd.DataFrame(
        {
            "who": [f"{ALIASES[k % 15]}{'ski' * (k // 15)}" for k in range(size)],
            "sex": rng.choice(["f", "m"], size),
            "age": rng.integers(20, 65, size),
            "team": rng.choice(list("abcde"), size),
            "grade": rng.integers(1, 7, size),
            "union": rng.random(size) < 0.4,
            "pay": rng.lognormal(10.5, 0.5, size).round(-2),
        }
    )


def with_labels(rng, rows, count):
    return rows.assign(**{f"v{k}": rng.choice(list("abcd"), len(rows)) for k in range(count)})


@pytest.mark.parametrize("traits", [["sex"], ["age", "team"], ["pay"]])
@pytest.mark.parametrize(("size", "visits", "labels"), [(12, 30, 0), (24, 120, 12), (40, 20, 12)])
def test_a_column_of_names_is_judged_as_a_whole(traits, size, visits, labels):
    rng = np.random.default_rng([size, visits])
    staff = coarse_staff(rng, size)[["who", *traits]]
    rows = with_labels(rng, with_visits(rng, staff, 3 + rng.geometric(1 / visits, size)), labels)
    assert kept(infer(rows, detect_rules=False), staff["who"]) == 0


@pytest.mark.parametrize(
    "traits", [["price", "aisle", "brand"], ["code"], ["aisle", "floor", "north"], ["sex", "band"]]
)
def test_categories_with_traits_are_no_names(traits):
    rng, number = np.random.default_rng(8), np.arange(24)
    items = pd.DataFrame(
        {
            "item": [f"item {k}" for k in number],
            "price": rng.choice(90, 24, replace=False) + 0.99,
            "aisle": [f"aisle {k}" for k in number % 6],
            "floor": number % 6 // 2,
            "north": number % 6 < 3,
            "brand": rng.choice(list("abcde"), 24),
            "code": [f"c{k}" for k in number],
            "sex": np.where(number < 12, "f", "m"),
            "band": [f"band {k}" for k in number % 12],
        }
    )[["item", *traits]]
    rows = with_labels(rng, with_visits(rng, items, rng.integers(110, 200, 24)), 4)
    assert kept(infer(rows, detect_rules=False), items["item"]) == 24


@pytest.mark.parametrize("step", [1, 0.5, 0.25])
def test_stray_values_make_no_measurement_personal(step):
    rng = np.random.default_rng(9)
    pressure = 1001.0 + step * rng.integers(0, 40, 8000)
    rows = pd.DataFrame({"pressure": pressure, "wind": rng.choice(list("nesw"), 8000)})
    rows["heat"] = (rng.normal(0, 1, 8000) - 10 * (pressure > 1001 + 20 * step)).round()
    rows.loc[:3, "pressure"] = 1001 + step * np.array([18.5, 20.6666, 23.3334, 26.5])
    assert kept(infer(rows, detect_rules=False), rows["pressure"][4:]) == 40


def test_a_value_that_is_left_out_keeps_its_weight_nearby():
    rng = np.random.default_rng(10)
    others = np.setdiff1d(np.arange(1000, 1040), [1030, 1034]).repeat(50)
    values = np.r_[others, rng.uniform(1000, 1015, 8).round(2), [1030] * 200, [1034] * 200]
    who = np.r_[np.arange(len(values) - 400), [-1] * 200, [-2] * 200]
    rows = pd.DataFrame({"who": who, "x": values})
    draft = infer(rows, subject="who", detect_rules=False)
    marginal = draft.columns["x"].marginal
    assert not np.isin([1030, 1034], marginal.points).any()
    assert marginal.moments()[0] == pytest.approx(values.mean(), abs=0.25)
    assert np.isin(marginal.quantile(np.linspace(0, 1, 500)), others).mean() > 0.99


@pytest.mark.parametrize("trait", ["pay", "born"])
def test_many_changing_labels_do_not_clear_a_rare_fine_value(trait):
    rng, size = np.random.default_rng(11), 2000
    people = pd.DataFrame({"pay": rng.lognormal(10.5, 0.5, size).round(2), "born": days(rng, size)})
    people = people[[trait]].assign(age=rng.integers(18, 90, size))
    rows = with_labels(rng, with_visits(rng, people, np.where(np.arange(size) < 20, 8, 1)), 20)
    assert kept(infer(rows, detect_rules=False), people[trait][:20]) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_a_mean_counts_rows_where_subjects_have_unequally_many(seed):
    rng = np.random.default_rng(seed)
    level = rng.normal(50, 10, 24).round(3)
    who = np.arange(24).repeat(np.where(level.argsort().argsort() % 6 > 3, 30, 3))
    rows = pd.DataFrame({"who": who, "x": level[who]})
    marginal = infer(rows, subject="who", detect_rules=False).columns["x"].marginal
    assert marginal.moments()[0] == pytest.approx(rows["x"].mean(), abs=0.1 * rows["x"].std())


def test_a_top_code_and_its_flag_are_nobody():
    rng = np.random.default_rng(12)
    pay = rng.choice(rng.lognormal(3, 0.6, 900), 3000).round(4).clip(max=57.1428)
    rows = pd.DataFrame({"pay": pay, "capped": pay == 57.1428, "age": rng.integers(18, 65, 3000)})
    draft = infer(rows, detect_rules=False)
    assert rows["capped"].sum() > 100 and kept(draft, rows["capped"]) == 2


def test_a_large_group_with_related_flags_is_nobody():
    rng = np.random.default_rng(13)
    trained, idle = np.arange(3000) < 200, rng.random((8, 3000)) < 0.2
    idle[:, :120] = True
    rows = pd.DataFrame({f"idle {k}": flags for k, flags in enumerate(idle)})
    rows = rows.assign(trained=trained, both=trained & idle.all(axis=0), pay=rng.normal(size=3000))
    assert kept(infer(rows, detect_rules=False), rows["both"]) == 2


def test_popular_amounts_that_fix_a_label_are_kept_down_to_the_rare_ones():
    rng, amounts = np.random.default_rng(14), np.arange(60)
    gain = np.r_[np.zeros(6000), rng.integers(1000, 30_000, 60).repeat(6 + 400 // (amounts + 1))]
    rows = with_labels(rng, pd.DataFrame({"gain": gain, "rich": gain > 7000}), 9)
    assert kept(infer(rows, detect_rules=False), rows["gain"]) >= 58
