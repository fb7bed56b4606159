import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale
from sklearn.utils.estimator_checks import check_estimator

from qtabq.clustering import QuantumKMeans
from qtabq.storage import read_document
from tests.clustering import oracle

IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)
ENCODINGS = ["angle", "amplitude", "hybrid"]
PAPER = {"distance": "weighted", "shift": True, "init": "circuit", "n_init": 1}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{}, {"encoding": "amplitude"}, {"encoding": "hybrid"}, PAPER, {"scaling": "rank"}]
)
def test_scikit_learns_checks_pass(options):
    check_estimator(QuantumKMeans(**options))


@pytest.mark.parametrize("distance", ["bures", "trace", "weighted"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_fit_is_a_fixed_point_of_statevector_distances(encoding, distance):
    table, weights = IRIS[::6].to_numpy(), np.arange(25) % 3 + 0.5
    model = QuantumKMeans(3, encoding=encoding, distance=distance, random_state=0)
    model.fit(table, sample_weight=weights)
    rows, centres = (
        minmax_scale(table),
        (model.cluster_centers_ - table.min(0)) / np.ptp(table, axis=0),
    )
    expected = oracle.distances(
        distance, oracle.fidelities(model.encoding_, rows, centres), rows, centres
    )
    np.testing.assert_allclose(model.transform(table), expected, atol=1e-7)
    np.testing.assert_array_equal(model.labels_, expected.argmin(axis=1))
    assert -model.score(table, sample_weight=weights) == model.inertia_
    assert model.inertia_ == pytest.approx(weights @ expected.min(axis=1) ** 2)
    means = [np.average(table, 0, weights * (model.labels_ == cluster)) for cluster in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, means)


@pytest.mark.parametrize(
    ("options", "ari"), [({}, 0.7430), ({"encoding": "hybrid", "shift": False}, 0.8857)]
)
def test_the_papers_iris_figures(options, ari):
    found = [
        QuantumKMeans(3, random_state=s, **PAPER | options).fit_predict(IRIS) for s in range(20)
    ]
    assert max(adjusted_rand_score(SPECIES, labels) for labels in found) == pytest.approx(
        ari, abs=1e-4
    )


def test_more_starts_lower_the_inertia():
    one, many = (
        np.array(
            [
                QuantumKMeans(6, init="random", n_init=n, random_state=s).fit(IRIS).inertia_
                for s in range(5)
            ]
        )
        for n in (1, 8)
    )
    assert (many <= one).all() and (many < one).any()


def test_pair_and_centres_are_given_by_name_in_the_tables_units():
    start = IRIS.iloc[[0, 60, 120], ::-1]
    model = QuantumKMeans(3, encoding="hybrid", pair=IRIS.columns[[3, 1]], init=start).fit(IRIS)
    assert (model.encoding_.amplitude, model.encoding_.angle) == ((3, 1), (0, 2))
    np.testing.assert_allclose(model.initial_centers_, start[IRIS.columns])


def test_pipelines_and_pandas_output():
    steps = make_pipeline(SimpleImputer(), QuantumKMeans(2, random_state=0))
    result = steps.set_output(transform="pandas").fit_transform(IRIS.mask(IRIS > 7.5))
    assert list(result.columns) == ["quantumkmeans0", "quantumkmeans1"]


def test_ties_at_zero_fidelity_go_to_the_nearest_centre():
    corners = np.array([[0, 0, 0, 0], [1, 1, 1, 1.0]])
    model = QuantumKMeans(2, init=corners, bandwidth=1).fit(corners)
    mixed = [[0, 0, 0, 1], [1, 1, 0, 1]]
    np.testing.assert_allclose(model.transform(mixed), np.sqrt(2))
    assert list(model.predict(mixed)) == [0, 1]


@pytest.mark.parametrize("width", [12, 3000])
def test_flags_cluster_although_most_fidelities_are_zero(width):
    rng, groups = np.random.default_rng(0), np.arange(90) % 3
    flags = (groups[:, None] == np.arange(width) % 3) ^ (rng.random((90, width)) < 0.05)
    labels = QuantumKMeans(3, n_init=3, bandwidth=1, random_state=0).fit_predict(flags)
    assert adjusted_rand_score(groups, labels) > 0.8


@pytest.mark.parametrize("width", [6, 40])
def test_the_bandwidth_lets_flags_cluster_as_well_as_classically(width):
    rng = np.random.default_rng(0)
    flags = rng.random((600, width)) < rng.uniform(0.1, 0.9, (4, width))[np.arange(600) % 4]
    two, four = (QuantumKMeans(k, random_state=0).fit(flags) for k in (2, 4))
    classical = [KMeans(k, n_init=10, random_state=0).fit(flags).inertia_ for k in (2, 4)]
    assert 1 - four.inertia_ / two.inertia_ > 0.55 * (1 - classical[1] / classical[0])
    assert np.square(flags - four.cluster_centers_[four.labels_]).sum() < 1.01 * classical[1]
    assert four.bandwidth_ <= 0.5 and QuantumKMeans(3).fit(IRIS).bandwidth_ == 1


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_constant_columns_are_ignored_and_far_rows_clipped(encoding):
    plain = QuantumKMeans(3, encoding=encoding, random_state=0).fit(IRIS)
    model = QuantumKMeans(3, encoding=encoding, init=np.c_[plain.initial_centers_, [7] * 3])
    model.fit(IRIS.assign(fixed=7))
    np.testing.assert_allclose(model.cluster_centers_, np.c_[plain.cluster_centers_, [7] * 3])
    far = IRIS * [3, 1, -1, 1]
    clipped = far.clip(IRIS.min(), IRIS.max(), axis=1)
    np.testing.assert_allclose(model.transform(far.assign(fixed=9)), plain.transform(clipped))


def test_an_all_zero_row_has_equal_amplitudes():
    model = QuantumKMeans(2, encoding="amplitude", random_state=0).fit(
        [[0, 0], [1, 0], [0, 1], [1, 1]]
    )
    np.testing.assert_allclose(*model.transform([[0, 0], [1, 1]]))


def test_too_few_distinct_rows_draw_a_warning():
    with pytest.warns(ConvergenceWarning, match="only 1 of 2 clusters"):
        model = QuantumKMeans(2, random_state=0).fit([[3, 4]] * 5)
    assert model.cluster_centers_.tolist() == [[3, 4]] * 2


def test_nullable_and_boolean_columns_are_numbers():
    table = pd.DataFrame({0: pd.array([1, 2, 8, 9], "Int64"), 5: [True, True, False, False]})
    model = QuantumKMeans(2, random_state=0).fit(table.astype({5: object}))
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), [[1.5, 1], [8.5, 0]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.c_[IRIS, [np.inf] * 150], "infinite values in column 4 .150 of 150"),
        (IRIS.assign(big=np.inf), "'big' holds inf"),
        (IRIS.assign(vast=[1.7e308, -1.7e308] * 75), "'vast' overflows"),
        (pd.DataFrame({"mail": [f"u{i}@example.org" for i in range(50)]}), "nothing to cluster"),
        (IRIS.iloc[:, [0, 0]], "Several columns are named"),
        (IRIS[:2], "n_samples=2 should be >= n_clusters=3"),
    ],
)
def test_bad_tables_are_named_and_leave_the_model_whole(table, message):
    model = QuantumKMeans(3, random_state=0).fit(IRIS)
    with pytest.raises(ValueError, match=message):
        model.fit(table)
    np.testing.assert_array_equal(model.predict(IRIS), model.labels_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift": True}, "cannot cluster with distance='bures'"),
        ({"shift": True, "encoding": "hybrid", "distance": "weighted"}, "only the angle encoding"),
        ({"encoding": "basis"}, "encoding must be one of"),
        ({"encoding": "hybrid", "pair": ["nope", "petal width (cm)"]}, "got .'nope'"),
        ({"init": [[1, 2]]}, r"shape \(3, 4\)"),
        ({"patience": 0}, "patience must be a whole number"),
        ({"tol": -1}, "tol must be"),
        ({"bandwidth": "wide"}, "bandwidth must be a number above 0"),
        ({"bandwidth": 1e9}, "at most 100"),
        ({"scaling": "standard"}, "scaling must be one of"),
        ({"n_landmarks": -5}, "n_landmarks must be"),
        ({"algorithm": "kernel", "n_landmarks": 2}, "Raise n_landmarks"),
        ({"algorithm": "kernel", "distance": "weighted"}, "Leave out distance"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        QuantumKMeans(3, **options).fit(IRIS)


def test_amplitudes_of_one_column_are_refused():
    with pytest.raises(ValueError, match="same state in every row"):
        QuantumKMeans(2, encoding="amplitude").fit([[1, 5], [2, 5], [3, 5]])


@pytest.mark.parametrize(
    "options",
    [
        PAPER | {"random_state": np.random.default_rng(0)},
        {"encoding": "hybrid", "pair": IRIS.columns[:2], "init": IRIS.iloc[[0, 60, 120]]},
    ],
)
def test_a_saved_model_gives_the_same_answers(tmp_path, options):
    model = QuantumKMeans(3, **options).fit(IRIS)
    model.save(tmp_path / "model.qtabq")
    loaded = QuantumKMeans.from_state(read_document(tmp_path / "model.qtabq", "QuantumKMeans")[1])
    np.testing.assert_array_equal(loaded.transform(IRIS), model.transform(IRIS))
    np.testing.assert_array_equal(loaded.labels_, model.labels_)
    assert vars(model).keys() - vars(loaded).keys() == {"initial_centers_"}
    np.testing.assert_array_equal(loaded.predict(IRIS.iloc[:, ::-1]), model.labels_)
