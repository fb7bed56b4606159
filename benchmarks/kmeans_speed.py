"""Exact quantum k-means against scikit-learn's Lloyd, and exact kernels against Qiskit's.

Run one part with ``python -m benchmarks.kmeans_speed fit`` (or ``whole``, ``grid``,
``memory``, ``kernels``, ``feature_map``).
"""

import sys
import tracemalloc
import warnings
from functools import partial
from itertools import product

import numba
import numpy as np
from qiskit.circuit.library import zz_feature_map
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import minmax_scale
from threadpoolctl import threadpool_limits

from benchmarks.timing import best_time, timed, verdict
from qtabq.clustering import EncodingKernel, QuantumKMeans

ENCODINGS = ("angle", "amplitude", "hybrid")
FEW, MANY = 1, 51  # far apart, so that noise in the set-up time hardly counts


def table(rows: int, width: int = 10) -> np.ndarray:
    """Rows without clusters, so that no method converges early."""
    return np.random.default_rng(0).random((rows, width))


def iteration_and_fit(model, rows: np.ndarray, many: int = MANY) -> tuple[float, float]:
    """Return the seconds that one more iteration takes, and those of the whole longer fit."""
    times = []
    for count in FEW, many:
        model.set_params(init=rows[: model.n_clusters], max_iter=count, tol=0)
        times.append(min(timed(lambda: model.fit(rows))[1] for _ in range(3)))
        assert model.n_iter_ == count
    return (times[1] - times[0]) / (many - FEW), times[1]


def fit() -> None:
    rows, threads = table(1_000_000), numba.config.NUMBA_NUM_THREADS
    with threadpool_limits(threads):
        theirs = iteration_and_fit(KMeans(8, n_init=1, algorithm="lloyd"), rows)
    print(f"1,000,000 x 10, k = 8, {threads} threads: one iteration; a whole fit of {MANY}")
    print(f"       scikit-learn: {theirs[0] * 1e3:.1f} ms; {theirs[1]:.2f} s")
    paper = {"distance": "weighted", "shift": True}
    for name, options in [*((e, {"encoding": e}) for e in ENCODINGS), ("paper's angle", paper)]:
        ours = iteration_and_fit(QuantumKMeans(8, **options), rows)
        print(f"       {name}: {ours[0] * 1e3:.1f} ms; {ours[1]:.2f} s")
        verdict(f"{name}: an iteration, times faster", theirs[0] / ours[0], at_least=1)


def whole(count: int = 600_000, width: int = 13, clusters: int = 6, seeds: int = 5) -> None:
    """Fits at default settings. scikit-learn is handed scaled rows, and ours scales them again."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((count, 4)) @ rng.standard_normal((4, width))
    blobs = partial(make_blobs, count, width, centers=clusters)
    tables = {
        "separate clusters": blobs(random_state=0)[0],
        "touching ones": blobs(cluster_std=6, random_state=0)[0],
        "four factors": factors + rng.standard_normal((count, width)),
    }
    QuantumKMeans(clusters).fit(factors[:1000])
    for name, raw in tables.items():
        rows, seconds, squares = minmax_scale(raw), np.zeros(2), np.zeros(2)
        for seed, (own, kind) in product(range(seeds), enumerate((QuantumKMeans, KMeans))):
            model, spent = timed(partial(kind(clusters, random_state=seed).fit, rows))
            seconds[own] += spent / seeds
            squares[own] += np.square(rows - model.cluster_centers_[model.labels_]).sum()
        times = f"{seconds[0]:.2f} against {seconds[1]:.2f} s"
        what = f"{name} ({times}; {squares[0] / squares[1]:.3f} of its inertia): times faster"
        verdict(what, seconds[1] / seconds[0], at_least=1.5)


def grid() -> None:
    """An iteration on 200,000 rows, with as many threads for both."""
    for width, clusters in product((8, 20, 40), (5, 20, 100)):
        rows, many = table(200_000, width), 21 if clusters == 100 else 41
        with threadpool_limits(numba.config.NUMBA_NUM_THREADS):
            theirs = iteration_and_fit(KMeans(clusters, n_init=1, algorithm="lloyd"), rows, many)
        ours = iteration_and_fit(QuantumKMeans(clusters), rows, many)
        times = f"{ours[0] * 1e3:.1f} against {theirs[0] * 1e3:.1f} ms"
        whole = f"{many} take {ours[1]:.2f} against {theirs[1]:.2f} s"
        what = f"{width} columns, k = {clusters} ({times}; {whole}): times faster"
        verdict(what, theirs[0] / ours[0], at_least=1.5)


def memory() -> None:
    for encoding in ENCODINGS:
        peaks = []
        for count in 1_000, 250_000, 1_000_000:
            rows = table(count)
            tracemalloc.start()
            QuantumKMeans(8, encoding=encoding, n_init=1, max_iter=3, random_state=0).fit(rows)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        print(f"       {encoding}: peak {peaks[2] / 1e6:.0f} MB for a table of 80 MB")
        verdict(f"{encoding}: growth of memory with 4x the rows", peaks[2] / peaks[1], at_most=4.1)


def kernels() -> None:
    """Fidelities of 150 rows of 4 features with 3 centres, and of 10,000 of 10 with 8."""
    for count, centres, width in (150, 3, 4), (10_000, 8, 10):
        rows = table(count)[:, :width]
        for encoding in ENCODINGS:
            verdict(
                f"{encoding}, {count} by {centres} fidelities: times faster",
                kernel_speedup(EncodingKernel(width, encoding=encoding), rows, rows[:centres] / 2),
                at_least=200,
            )


def feature_map() -> None:
    """The time of ours includes reading the circuit."""
    rows, circuit = table(10_000, 8), zz_feature_map(8)
    landmarks, theirs = rows[:64] / 2, FidelityStatevectorKernel(feature_map=circuit)

    def ours() -> np.ndarray:
        return EncodingKernel(8, feature_map=circuit).evaluate(rows, landmarks)

    expected, slow = timed(lambda: theirs.evaluate(rows, landmarks))
    np.testing.assert_allclose(ours(), expected, atol=1e-10)
    fast = best_time(ours)
    what = f"ZZ on 8 qubits, 10,000 by 64 ({fast:.3f} against {slow:.1f} s): times faster"
    verdict(what, slow / fast, at_least=100)


def kernel_speedup(ours: EncodingKernel, rows: np.ndarray, centres: np.ndarray) -> float:
    theirs = FidelityStatevectorKernel(feature_map=ours.feature_map)
    values = ours.feature_values(rows), ours.feature_values(centres)
    runs = [timed(lambda: theirs.evaluate(*values)) for _ in range(5 if len(rows) < 1000 else 1)]
    np.testing.assert_allclose(ours.evaluate(rows, centres), runs[0][0], atol=1e-10)
    seconds = min(seconds for _, seconds in runs)
    return seconds / best_time(lambda: ours.evaluate(rows, centres), seconds=0.2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for part in fit, whole, grid, memory, kernels, feature_map:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
