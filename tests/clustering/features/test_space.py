"""Tables of any columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.metrics import adjusted_rand_score

import qtabq
from qtabq import Categorical, Identifier, Numeric, QuantumKMeans
from qtabq.clustering.features import FeatureSpace, scaled_rows
from qtabq.clustering.features.columns import MAX_LABELS

KINDS = np.arange(300) % 3


def customers():
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(KINDS * 300 + rng.integers(0, 60, 300), "D")
    return pd.DataFrame(
        {
            "customer_id": rng.permutation(300) + 1000,
            "mail": [f"user{i}@example.org" for i in range(300)],
            "spend": np.where(rng.random(300) < 0.1, np.nan, rng.normal(KINDS * 10)),
            "price": [f"${x:.2f}" for x in rng.normal(20 + KINDS * 5)],
            "joined": pd.Timestamp("2020-01-01") + days,
            "plan": np.where(rng.random(300) < 0.1, None, np.array(["a", "b", "c"])[KINDS]),
            "member": KINDS == 0,
            "colour": pd.Categorical(rng.choice(["red", "green"], 300)),
            "blank": np.nan,
        }
    )


@pytest.mark.parametrize(
    "options", [{}, {"scaling": "rank"}, {"algorithm": "kernel"}, {"encoding": "hybrid"}]
)
def test_a_mixed_table_is_clustered_as_it_is_and_saved(options, tmp_path):
    table = customers()
    model = QuantumKMeans(3, random_state=0, **options).fit(table)
    assert adjusted_rand_score(KINDS, model.labels_) > 0.95
    assert model.left_out_ == ["customer_id", "mail", "blank"]
    centres = model.cluster_centers_
    assert list(centres) == ["spend", "price", "joined", "plan", "member", "colour"]
    assert list(model.predict(centres)) == [0, 1, 2]
    first = centres.iloc[model.labels_[0]]
    assert (first["plan"], first["member"]) == ("a", True) and 19 < first["price"] < 21
    assert abs(first["joined"] - table["joined"][KINDS == 0].mean()) < pd.Timedelta(days=5)
    model.save(tmp_path / "model.qtabq")
    loaded = qtabq.load(tmp_path / "model.qtabq")
    np.testing.assert_array_equal(loaded.predict(table), model.labels_)
    pd.testing.assert_frame_equal(loaded.cluster_centers_, centres)


def test_any_two_labels_have_one_fidelity_whatever_their_names():
    table = pd.DataFrame({"x": np.r_[0:20, 30:50], "kind": list("abcd") * 10})
    model = QuantumKMeans(2, random_state=0).fit(table)
    rows = model.features_.rows(table.head(4).assign(x=0.5))
    apart = model.encoding_.overlaps(rows, rows)[~np.eye(4, dtype=bool)]
    assert 0 < apart[0] < 1 and apart == pytest.approx(apart[0])
    renamed = table.replace({"kind": dict(zip("abcd", "zxwy", strict=True))})
    assert QuantumKMeans(2, random_state=0).fit(renamed).inertia_ == pytest.approx(model.inertia_)


def test_rare_and_new_labels_favour_no_label_and_are_not_kept():
    counts = np.r_[np.arange(100) + 3, 1]
    table = pd.DataFrame({"town": np.repeat([f"t{i}" for i in range(101)], counts)})
    space, rows = FeatureSpace.fit(table, np.ones(len(table)))
    assert set(space.categories[0].labels) == {f"t{i}" for i in range(100 - MAX_LABELS, 100)}
    assert not rows[-1].any() and not space.rows(pd.DataFrame({"town": ["new"]})).any()


def test_declared_types_override_inference():
    table = pd.DataFrame(
        {"id": np.arange(60), "zip": [10, 20, 30] * 20, "x": np.linspace(0, 1, 60)}
    )
    columns = {"id": Numeric(), "zip": Categorical(), "x": Identifier()}
    model = QuantumKMeans(2, columns=columns, random_state=0).fit(table)
    assert model.features_.feature_names == ["id", "zip=10", "zip=20", "zip=30"]
    with pytest.raises(ValueError, match="columns names 'nope'"):
        QuantumKMeans(2, columns={"nope": Numeric()}).fit(table)
    with pytest.raises(TypeError, match="columns maps names"):
        QuantumKMeans(2, columns={"zip": "categorical"}).fit(table)


def test_columns_are_matched_by_name_even_if_the_names_are_integers():
    table = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=[2020, 2021])
    model = QuantumKMeans(3, random_state=0).fit(table)
    for same in table[[2021, 2020]], table.assign(other="text"), table.to_numpy():
        np.testing.assert_array_equal(model.predict(same), model.labels_)
    with pytest.raises(ValueError, match="no column 2021"):
        model.predict(table.rename(columns={2021: 2022}))
    with pytest.raises(ValueError, match=r"2020 held numbers .* holds 'high'"):
        model.predict(pd.DataFrame({2020: ["high", "low"], 2021: [0.1, 0.2]}))


def test_missing_numbers_are_estimated_from_the_rest_of_the_row():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(500, 1)) * [1, 2, -1, 3] + rng.normal(0, 0.1, (500, 4))
    lost = rng.random(whole.shape) < 0.2
    lost[np.r_[whole.argmin(axis=0), whole.argmax(axis=0)]] = False
    errors = (scaled_rows(np.where(lost, np.nan, whole)) - scaled_rows(whole))[lost]
    assert errors.std() < 0.25 * scaled_rows(whole).std()


def test_ranks_follow_scipy_and_undo_a_long_tail():
    rng = np.random.default_rng(0)
    table = np.c_[np.exp(rng.normal(4 * KINDS, 0.5)), rng.integers(0, 4, 300)]
    ranks = rankdata(table, axis=0)
    expected = (ranks - ranks.min(axis=0)) / np.ptp(ranks, axis=0)
    np.testing.assert_allclose(
        FeatureSpace.fit(table, np.ones(300), "rank")[1], expected, atol=0.011
    )
    plain, ranked = (
        adjusted_rand_score(
            KINDS, QuantumKMeans(3, scaling=name, random_state=0).fit_predict(table[:, :1])
        )
        for name in ("minmax", "rank")
    )
    assert plain < 0.6 and ranked > 0.9


def stored_arrays(path):
    with np.load(path) as archive:
        return [archive[name] for name in archive.files if name != "header.json"]


@pytest.mark.parametrize("options", [{}, {"algorithm": "kernel"}, {"init": "given"}])
@pytest.mark.filterwarnings("ignore:The centres of clusters")
def test_a_saved_model_holds_no_real_row(options, tmp_path):
    rng = np.random.default_rng(0)
    table = np.vstack([rng.normal(size=(60, 3)), [[40, -30, 0.5]]])
    options = {"init": table[[0, 1, -1]]} if "init" in options else options
    model = QuantumKMeans(3, random_state=0, **options).fit(table)
    model.save(tmp_path / "model.qtabq")
    stored = np.vstack([a for a in stored_arrays(tmp_path / "model.qtabq") if a.shape[-1:] == (3,)])
    for real in table, scaled_rows(table):
        assert np.abs(stored[:, None] - real).max(axis=2).min() > 1e-4
    np.testing.assert_array_equal(
        qtabq.load(tmp_path / "model.qtabq").predict(table), model.labels_
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["text", "Boolean", "coded", "array", "five labels"])
def test_labels_that_are_noise_decide_nothing_and_keep_their_share(kind, seed):
    rng, truth = np.random.default_rng(seed), np.repeat([0, 1, 2], 40)
    table = pd.DataFrame(rng.normal(size=(120, 2)) + np.array([[0, 0], [8, 0], [4, 8]])[truth])
    flag = rng.random(120) < 0.5
    cells = {"text": np.where(flag, "yes", "no"), "five labels": rng.choice(list("abcde"), 120)}
    table[2] = (cells | {"coded": flag + 1}).get(kind, flag)
    model = QuantumKMeans(3, random_state=0).fit(
        table.to_numpy(float) if kind == "array" else table
    )
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    if kind not in cells:
        np.testing.assert_allclose(model.cluster_centers_, table.groupby(model.labels_).mean())


def test_a_label_counts_by_the_variance_that_it_explains():
    rng = np.random.default_rng(0)
    group = rng.choice(list("abc"), 300)
    table = pd.DataFrame({"x": (group == "a") / 2 + rng.normal(size=300), "group": group})
    table.loc[:1, "group"] = "rare"  # too few for a feature
    x = (table["x"] - table["x"].min()) / np.ptp(table["x"])
    share = x.groupby(table["group"]).transform("mean").var() / x.var()
    space, _ = FeatureSpace.fit(table, np.ones(300))
    np.testing.assert_allclose(space.heights, [1, *[np.sqrt(8 * share * x.var(ddof=0))] * 3])


def test_a_flag_that_is_declared_a_number_keeps_its_full_range():
    rows = np.random.default_rng(0).random((50, 2))
    rows[:, 1] = rows[:, 1] > 0.5
    plain, declared = (
        FeatureSpace.fit(rows, np.ones(50), "minmax", x)[1] for x in ({}, {1: qtabq.Numeric()})
    )
    assert plain[:, 1].max() < 0.3 and (declared[:, 1] == rows[:, 1]).all()
