import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Categorical, QuantumSynthesizer

pytestmark = pytest.mark.filterwarnings("ignore::qtabq.QtabqWarning")


def fitted(table, **settings):
    return QuantumSynthesizer(random_state=0, progress=False, **settings).fit(table)


def with_an_outlier(times=False):
    pay = pd.Series(np.append(np.random.default_rng(0).lognormal(10, 0.5, 999).round(), 9876543))
    return pd.Timestamp("1970") + pd.to_timedelta(pay, "min") if times else pay


@pytest.mark.parametrize("form", ["category", object, str])
@pytest.mark.parametrize("cut", [pd.qcut, pd.cut])
def test_an_outlier_does_not_leave_as_the_edge_of_an_interval(cut, form, tmp_path):
    table = pd.DataFrame({"band": cut(with_an_outlier(), 4).astype(form), "x": [0, 1] * 500})
    fitted(table).save(tmp_path / "model.qtabq")
    model = qtabq.load(tmp_path / "model.qtabq")
    column = model.schema_.by_name["band"]
    assert "987654" not in str([column.labels, column.categories])
    assert "7408" not in str([column.labels, column.categories])  # three quarters of the way
    assert np.isfinite(model.score_samples(table)).all()
    shares = model.sample(4000, random_state=0)["band"].value_counts(normalize=True)
    assert shares.max() == pytest.approx(0.25 if cut is pd.qcut else 1, abs=0.04)


def test_nor_does_an_outlying_time():
    bands = pd.qcut(with_an_outlier(times=True), 4)
    sampled = fitted(pd.DataFrame({"band": bands})).sample(100, random_state=0)["band"]
    assert sampled.nunique() == 4 and "1988" in str(bands[999]) and "1988" not in str(set(sampled))


@pytest.mark.parametrize("bins", [[0, 18.5, 25_000, 10**7], 4])
def test_edges_that_were_typed_or_declared_stay(bins):
    table = pd.DataFrame({"band": pd.cut(with_an_outlier()[:999], bins)})
    columns = {"band": Categorical()} if bins == 4 else None
    assert fitted(table, columns=columns).sample(5)["band"].dtype == table["band"].dtype


@pytest.mark.parametrize("form", [pd.Categorical, lambda codes: codes])
def test_rare_labels_that_are_no_text_swell_all_others_alike(form):
    rng = np.random.default_rng(1)
    common = rng.choice([7, 8, 9], 2000, p=[0.5, 0.3, 0.2])
    table = pd.DataFrame(
        {"zip": form(np.where(rng.random(2000) < 0.5, np.arange(2000) + 99, common))}
    )
    table["x"] = table["zip"] == 9
    model = fitted(table, detect_rules=False)
    shares = model.sample(9000, random_state=0)["zip"].value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({7: 0.5, 8: 0.3, 9: 0.2}, abs=0.04)
    assert model.sample(200, conditions={"zip": 9}, random_state=0)["x"].mean() > 0.95


@pytest.mark.parametrize("name", ["postal_code", "where"])
def test_codes_are_not_invented(name):
    rng = np.random.default_rng(2)
    codes, shares = rng.choice(np.arange(10_000, 99_999), 300, replace=False), 1 / np.arange(1, 301)
    table = pd.DataFrame({name: rng.choice(codes, 3000, p=shares / shares.sum())})
    rows = fitted(table.assign(sales=rng.gamma(2, 90, 3000).round(2))).sample(random_state=0)
    assert rows[name].isin(codes).all() and rows[name].nunique() > 50


def test_impute_writes_no_pooled_label_and_no_sentinel():
    rng = np.random.default_rng(3)
    jobs = np.where(rng.random(900) < 0.3, np.arange(900).astype(str), rng.choice(["x", "y"], 900))
    scores = np.where(rng.random(900) < 0.2, -999, rng.integers(0, 100, 900))
    table = pd.DataFrame({"job": np.char.add("job ", jobs), "score": scores})
    table = table.mask(rng.random(table.shape) < 0.2)
    filled = fitted(table).impute(table, random_state=0)
    assert set(filled["job"][table["job"].isna()]) == {"job x", "job y"}
    assert filled["score"][table["score"].isna()].between(0, 99).all()
