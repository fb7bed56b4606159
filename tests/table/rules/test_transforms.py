import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import qtabq
from qtabq.table import infer
from qtabq.table.rules.computed import Equation
from tests.table.rules.tables import independent_rows

AMOUNTS = np.random.default_rng(0).gamma(3, 9, 600).round(2) + 1
FORMULAS = {
    "= log(x)": np.log,
    "= log1p(x)": lambda x: np.log1p(x).round(6),
    "= x**2": lambda x: (x**2).round(4),
    "= 0.001 * x**3": lambda x: x**3 / 1000,
    "= 32 + 1.8 * x": lambda x: (32 + 1.8 * x + 1e-9).round(1),
    "= 2.54 * x": lambda x: (2.54 * x + 1e-9).round(),
    "= 235 * x**-1": lambda x: (235 / x).round(3),
    "= 100 - 3 * sqrt(x)": lambda x: (100 - 3 * np.sqrt(x)).round(2),
}


def transforms(table, **options):
    return {r.target: str(r) for r in infer(table, **options).rules if isinstance(r, Equation)}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_transform_is_named_and_holds_in_every_row(formula):
    table = pd.DataFrame({"x": AMOUNTS, "y": FORMULAS[formula](AMOUNTS)})
    assert transforms(table) == {"y": formula}
    rows = independent_rows(table)
    off = ~np.isclose(rows["y"], FORMULAS[formula](rows["x"]), rtol=1e-9)
    assert off.mean() < 0.02 and rows["y"].between(table["y"].min(), table["y"].max()).all()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0.2, 50), st.floats(-50, 50), st.integers(0, 4), st.integers(0, 99))
def test_any_unit_is_found_to_within_its_rounding(factor, constant, decimals, seed):
    x = np.random.default_rng(seed).normal(0, 40, 300)
    rows = independent_rows(pd.DataFrame({"y": (constant + factor * x).round(decimals), "x": x}))
    np.testing.assert_allclose(rows["y"], constant + factor * rows["x"], atol=0.02 + 10**-decimals)


def test_the_finer_column_is_the_source_in_any_order_and_precision():
    exact = np.random.default_rng(1).lognormal(2, 0.5, 500)
    assert transforms(pd.DataFrame({"y": np.log(exact), "x": exact})) == {"y": "= log(x)"}
    assert transforms(pd.DataFrame({"y": np.log(exact), "x": exact.round(2)})) == {"x": "= exp(y)"}
    single = pd.DataFrame({"x": exact, "y": np.log(exact)}).astype("float32").astype(float)
    assert transforms(single.round(9)) == {"y": "= log(x)"}


def test_near_misses_are_left_to_the_circuit():
    rng, x = np.random.default_rng(2), AMOUNTS
    stamps = rng.integers(1.5e9, 1.7e9, len(x))
    table = pd.DataFrame(
        {
            "x": x,
            "noisy": (np.log(x) + rng.normal(0, 0.01, len(x))).round(3),
            "but for many": np.where(np.arange(len(x)) % 20, x**2, 5),
            "begun": stamps,
            "ended, in ms": 1000 * stamps + rng.integers(0, 60_000, len(x)),
            "sent": (sent := rng.uniform(1.7e9, 1.7e9 + 3600, len(x)).round(3)),
            "answered": (sent + rng.gamma(2, 0.01, len(x))).round(3),
            "latitude": (north := rng.uniform(40.7, 40.71, len(x)).round(5)),
            "snapped to a road": (north + rng.uniform(-2e-5, 2e-5, len(x))).round(5),
        }
    )
    assert not transforms(table)
    logged = pd.DataFrame({"x": x, "y": np.log(x)})
    assert not transforms(logged.head(20)) and not transforms(logged, detect_rules=False)
    assert transforms(logged, specs={"y": qtabq.Numeric()}) == {"x": "= exp(y)"}


def test_a_declared_ordering_outranks_a_transform():
    kilos = (AMOUNTS * 0.4536).round(1)
    limit = kilos + np.random.default_rng(0).integers(0, 30, len(kilos))
    table = pd.DataFrame({"pounds": AMOUNTS, "kilos": kilos, "limit": limit})
    assert list(transforms(table)) == ["kilos"]
    rows = independent_rows(table, rules=[qtabq.Ordering("kilos", "limit")])
    assert (rows["kilos"] <= rows["limit"]).all()


@pytest.fixture(scope="module")
def wages():
    rng, n = np.random.default_rng(3), 2000
    school, work = rng.integers(8, 19, n), rng.gamma(2, 7, n).astype(int)
    wage = np.exp(0.1 * school + 0.01 * work + rng.normal(1, 0.3, n)).round(2)
    table = pd.DataFrame({"school": school, "work": work, "age": 6 + school + work})
    table = table.assign(squared=table["age"] ** 2, wage=wage * (rng.random(n) < 0.8))
    table["logged"] = np.log(table["wage"].where(table["wage"] > 0))
    return table, qtabq.QuantumSynthesizer(random_state=0, progress=False).fit(table)


def assert_transforms_hold(rows, atol=0):
    assert rows.eval("squared == age ** 2 and age == 6 + school + work").all()
    logged = rows["logged"].notna()
    np.testing.assert_allclose(rows["wage"][logged], np.exp(rows["logged"][logged]), atol=atol)


def test_samples_scores_and_saved_models_keep_transforms(wages, tmp_path):
    table, model = wages
    model.save(tmp_path / "wages.qtabq")
    rows = qtabq.load(tmp_path / "wages.qtabq").sample(random_state=0)
    assert_transforms_hold(rows)
    assert (rows["logged"].isna() == (rows["wage"] == 0)).mean() > 0.995
    assert not model.schema_.qubits("squared") and rows.dtypes.equals(table.dtypes)
    assert np.isfinite(model.score_samples(pd.concat([table, rows]))).all()
    wrong = table.dropna().assign(logged=lambda rows: rows["logged"] + 0.01)
    assert np.isneginf(model.score_samples(wrong)).all()


@pytest.mark.parametrize("limits", [(3.4, None), (None, 1.7), (2.5, 2.51)])
def test_a_range_of_a_transform_is_one_of_its_source(wages, limits):
    model = wages[1]
    rows = model.sample(1500, conditions={"logged": limits}, random_state=0)
    many = model.sample(150_000, random_state=1)
    inside = many["logged"].between(limits[0] or -np.inf, limits[1] or np.inf)
    assert_transforms_hold(rows)
    assert rows["logged"].between(limits[0] or -np.inf, limits[1] or np.inf).all()
    for name in ("school", "wage"):
        assert ks_2samp(rows[name], many[name][inside]).pvalue > 1e-3


@pytest.mark.parametrize("conditions", [{"squared": None}, {"age": None}, {"logged": (9, None)}])
def test_what_a_computed_column_never_is_gets_refused_at_once(wages, conditions):
    with pytest.raises(qtabq.ImpossibleConditionError):
        wages[1].sample(3, conditions=conditions, max_tries=1000)


def test_a_known_transform_gives_its_source(wages):
    table, model = wages
    given = table.dropna()
    rows = model.sample(conditions=given[["logged", "squared"]], random_state=0)
    assert_transforms_hold(rows)
    assert rows[["age", "wage"]].equals(given[["age", "wage"]])
    filled = model.impute(
        given.mask(np.random.default_rng(0).random(given.shape) < 0.3), random_state=0
    )
    assert_transforms_hold(filled)
    assert_transforms_hold(model.sample(9, conditions={"logged": 2.5}, random_state=0), atol=0.005)
    with pytest.raises(qtabq.ImpossibleConditionError, match="break one of the rules"):
        model.sample(3, conditions={"wage": 10, "logged": 3})


def test_several_transforms_of_one_column_agree_on_it():
    width = np.random.default_rng(4).gamma(9, 3, 800)
    table = pd.DataFrame({"width": width, "skin": np.pi * width**2, "bulk": np.pi / 6 * width**3})
    table["dozens"] = (table["skin"] / 12).round()
    model = qtabq.QuantumSynthesizer(random_state=0, progress=False).fit(table)
    filled = model.impute(table.assign(width=np.nan, skin=np.nan), random_state=0)
    np.testing.assert_allclose(filled, table, rtol=1e-4)
    rows = model.sample(conditions=table[["dozens"]], random_state=0)
    assert ((rows["skin"] / 12 - table["dozens"]).abs() < 0.51).all()
