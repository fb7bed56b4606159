"""Seeding, Lloyd's iteration and the assignment of rows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

from qtabq.clustering import QuantumKMeans
from qtabq.clustering.encodings.built_in import squared_distances
from qtabq.clustering.lloyd.assignment import Assigner, Assignment
from qtabq.clustering.lloyd.fit import iterate
from qtabq.clustering.lloyd.seeding import INITS, Seeder
from tests.clustering.oracle import encoding_of


def on_a_line(rows, centres):
    return squared_distances(
        "bures", encoding_of("angle", 1).overlaps(rows, centres), rows, centres
    )


@pytest.mark.parametrize("grouped", [False, True])
def test_circuit_seeding_follows_weighted_squared_distance(grouped):
    rows, weights = np.array([[0], [0.2], [0.5], [0.7], [1.0]]), np.array([1e9, 3, 1, 2, 1])
    rng = np.random.default_rng(0)
    measure = (lambda masses: rng.choice(2, p=masses / masses.sum())) if grouped else None
    seeder = Seeder(rows, weights, rng, on_a_line, measure, 2)
    _, counts = np.unique(
        [seeder.centres("circuit", 2)[1] for _ in range(2000)], return_counts=True
    )
    masses = (weights * (1 - np.cos(np.pi / 2 * rows[:, 0])))[1:]
    assert chisquare(counts, 2000 * masses / masses.sum()).pvalue > 0.001


@pytest.mark.parametrize("init", INITS)
def test_seeds_are_distinct_among_repeated_rows(init):
    rows = np.array([[0.0]] * 98 + [[0.5], [1.0]])
    seeder = Seeder(rows, np.ones(100), np.random.default_rng(0), on_a_line)
    assert sorted(seeder.centres(init, 3).ravel()) == [0, 0.5, 1]


def follow(path, inertias=None, **options):
    """Iterate a single centre that moves from each place in `path` to the next."""

    def assign(centres):
        place = path.index(centres.item())
        sums = np.array([[path[place + 1], 1.0]])
        return Assignment(
            centres, np.zeros(1, int), np.zeros(1), sums, inertias[place] if inertias else 0
        )

    options = {"max_iter": 50, "tolerance": 0.01, "patience": 3, "exact": True} | options
    return iterate(assign, np.zeros((1, 1)), np.ones(1), np.array([[path[0]]]), **options)


def test_a_large_move_restarts_the_count_of_converged_iterations():
    path = [0.0, 0.01, 0.02, 0.5, 0.51, 0.52, 0.53, 0.54]
    assert follow(path).n_iter == 6
    assert follow(path, patience=2).n_iter == 2
    assert follow(path, max_iter=4).stop == "max_iter"


@pytest.mark.parametrize("exact", [True, False])
def test_a_cycle_ends_on_its_best_member(exact):
    outcome = follow([0.0, 0.3, 0.6, 0.9, 0.3], [0, 5, 4, 6], exact=exact)
    assert (outcome.stop, outcome.assignment.centres.item()) == ("cycle", 0.6)


def test_empty_clusters_restart_on_the_worst_served_rows():
    rows = [[0], [0.1], [5], [5], [10], [10]]
    model = QuantumKMeans(3, init=[[0], [0], [0]]).fit(rows)
    np.testing.assert_allclose(sorted(model.cluster_centers_.ravel()), [0.05, 5, 10])


@pytest.mark.parametrize(("width", "bandwidth"), [(3, 1), (13, 0.4)])
@pytest.mark.parametrize(
    ("kind", "distance"),
    [("angle", "bures"), ("shifted", "weighted"), ("amplitude", "weighted"), ("hybrid", "trace")],
)
def test_labels_are_those_of_double_precision_on_near_ties(kind, distance, width, bandwidth):
    rng = np.random.default_rng(0)
    rows, weights = rng.uniform(0.001, 1, (35_000, width)), rng.random(35_000)
    encoding = replace(encoding_of(kind, width), bandwidth=1 if kind == "shifted" else bandwidth)
    assign, twins = Assigner(rows, weights, distance, encoding), rows[[1, 1, 2]]
    twins[1, 0] += 1e-6
    first = assign(twins).sums
    for centres in rows[[0, 3, 6]], twins:
        squared = squared_distances(distance, encoding.overlaps(rows, centres), rows, centres)
        found, members = assign.finish(assign(centres)), squared.argmin(0) == np.c_[:3]
        np.testing.assert_array_equal(found.labels, squared.argmin(axis=0))
        np.testing.assert_allclose(found.sums, members * weights @ np.c_[rows, np.ones(35_000)])
        assert found.inertia == pytest.approx(weights @ squared.min(axis=0), rel=1e-12)
    np.testing.assert_array_equal(found.sums, first)


def test_an_outlier_that_squeezes_the_other_rows_does_not_blur_them():
    rows = np.r_[np.linspace(0, 1, 20), np.linspace(3, 4, 20), 1e6][:, None]
    labels = QuantumKMeans(3, init=[[0], [1], [1e6]]).fit_predict(rows)
    assert list(labels) == [0] * 20 + [1] * 20 + [2]


def test_a_coreset_has_the_tables_weighted_moments():
    rng = np.random.default_rng(0)
    rows, weights = rng.random((20_000, 3)) ** 3, rng.integers(0, 4, 20_000).astype(float)
    some, shares = Seeder(rows, weights, rng).coreset(2_000)
    assert len(some) <= 2_000 and shares.min() > 0
    for power in 1, 2:
        expected = np.average(rows**power, axis=0, weights=weights)
        np.testing.assert_allclose(np.average(some**power, 0, shares), expected, rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_table_keeps_its_tiny_distant_cluster_in_any_order(seed):
    rng = np.random.default_rng(seed)
    truth = np.r_[rng.integers(0, 3, 60_000), [3] * 6]
    rows = np.array([[0, 0], [1, 0], [0, 1], [40, 40]])[truth] + rng.normal(0, 0.05, (60_006, 2))
    model = QuantumKMeans(4, random_state=seed).fit(rows)
    assert len(set(zip(truth, model.labels_, strict=True))) == len(set(model.labels_)) == 4
    backwards = QuantumKMeans(4, random_state=seed).fit(rows[::-1])
    np.testing.assert_allclose(backwards.cluster_centers_, model.cluster_centers_)
