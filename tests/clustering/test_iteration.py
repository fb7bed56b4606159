"""Seeding, Lloyd's iteration and the single-precision screen."""

import numpy as np
import pytest
from scipy.stats import chisquare

from qtabq.clustering import QuantumKMeans, fitting
from qtabq.clustering.distances import Assignment, Metric
from qtabq.clustering.lloyd import iterate
from qtabq.clustering.screen import Screen
from qtabq.clustering.seeding import INITS, Seeder
from tests.clustering.oracle import encoding_of

LINE = Metric("bures", encoding_of("angle", 1).overlaps)


@pytest.mark.parametrize("grouped", [False, True])
def test_circuit_seeding_follows_weighted_squared_distance(grouped):
    rows, weights = np.array([[0], [0.2], [0.5], [0.7], [1.0]]), np.array([1e9, 3, 1, 2, 1])
    rng = np.random.default_rng(0)
    measure = (lambda masses: rng.choice(2, p=masses / masses.sum())) if grouped else None
    seeder = Seeder(rows, weights, rng, LINE.squared, measure, 2)
    _, counts = np.unique(
        [seeder.centres("circuit", 2)[1] for _ in range(2000)], return_counts=True
    )
    masses = (weights * (1 - np.cos(np.pi / 2 * rows[:, 0])))[1:]
    assert chisquare(counts, 2000 * masses / masses.sum()).pvalue > 0.001


@pytest.mark.parametrize("init", INITS)
def test_seeds_are_distinct_among_repeated_rows(init):
    rows = np.array([[0.0]] * 98 + [[0.5], [1.0]])
    seeder = Seeder(rows, np.ones(100), np.random.default_rng(0), LINE.squared)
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


@pytest.mark.parametrize("width", [3, 12])
@pytest.mark.parametrize(
    ("kind", "distance"),
    [("angle", "bures"), ("shifted", "weighted"), ("amplitude", "weighted"), ("hybrid", "trace")],
)
def test_the_screen_agrees_with_double_precision_on_near_ties(kind, distance, width):
    rng = np.random.default_rng(0)
    rows, weights = rng.random((70_000, width)), rng.random(70_000)
    rows[::3] = rows[::3].round()
    encoding = encoding_of(kind, width)
    metric = Metric(distance, encoding.overlaps, threaded=True)
    screen, twins = Screen(metric, encoding, rows, weights), rows[[1, 1, 2]] + [[0], [1e-7], [0]]
    first = screen(twins).sums
    for centres in rows[[0, 3, 6]], rows[[1, 2, 4]], twins:
        found, expected = screen(centres), metric.assign(rows, weights, centres)
        np.testing.assert_array_equal(found.labels, expected.labels)
        np.testing.assert_allclose(found.sums, expected.sums, atol=1e-7)
    np.testing.assert_array_equal(found.sums, first)


def test_a_long_table_fits_as_it_would_without_the_screen(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(30_000, 4)) + np.arange(30_000)[:, None] % 3 * 2
    fast = QuantumKMeans(3, n_init=2, random_state=0).fit(rows)
    monkeypatch.setattr(fitting, "MIN_ROWS", np.inf)
    plain = QuantumKMeans(3, n_init=2, random_state=0).fit(rows)
    np.testing.assert_array_equal(fast.labels_, plain.labels_)
    assert fast.inertia_ == pytest.approx(plain.inertia_, rel=1e-9)
