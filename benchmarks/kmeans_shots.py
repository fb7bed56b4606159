"""Quantum k-means by shots: speed on Aer, and agreement and thrift on a simulated Fez.

Run one part with ``python -m benchmarks.kmeans_shots aer`` (or ``fez``, ``feature_map``,
``others``, ``circuits``).
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from qiskit.circuit.library import zz_feature_map
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets import load
from benchmarks.timing import timed, verdict
from qtabq.clustering import EncodingKernel, QuantumKMeans, encoding_resources
from qtabq.hardware import Device

SHOTS = 1024
CLUSTERS = {"iris": 3, "breast_cancer": 2}


def features(name: str) -> pd.DataFrame:
    return load(name).drop(columns="target")


def aer() -> None:
    """The same three iterations from the same start, with 1,024 shots for every pair."""
    iris = features("iris")
    loop = {"init": "random", "n_init": 1, "max_iter": 3, "tol": 0, "random_state": 0}
    fidelity = ComputeUncompute(SamplerV2(default_shots=SHOTS))
    kernel = FidelityQuantumKernel(feature_map=EncodingKernel(4).feature_map, fidelity=fidelity)
    for source in {"kernel": kernel}, {"device": Device("aer")}:  # imports are not timed
        QuantumKMeans(3, **source, **loop).fit(iris[::30])
    theirs, slow = timed(lambda: QuantumKMeans(3, kernel=kernel, **loop).fit(iris))
    print(f"       FidelityQuantumKernel: {slow:.1f} s")
    # Device("aer") works out one-qubit parts itself; the second sends every shot through Aer.
    for name, target in ("Device('aer')", "aer"), ("the same Aer Sampler", SamplerV2()):
        ours = QuantumKMeans(3, device=Device(target), shots=SHOTS, **loop)
        seconds = timed(partial(ours.fit, iris))[1]
        assert ours.n_iter_ == theirs.n_iter_
        error = ours.device_usage_.fidelity_error
        print(f"       {name}: {seconds:.2f} s with transpilation; fidelity error {error:.4f}")
        verdict(f"Iris on {name}: times faster", slow / seconds, at_least=10)


def against_exact(name: str, encoding: str, seeds: int) -> pd.DataFrame:
    table, device, lines = features(name), Device("fake_fez"), []
    for seed in range(seeds):
        # Default settings, but in every other seed a single start, which can be a poor one.
        starts = 1 if seed % 2 else None
        exact = QuantumKMeans(CLUSTERS[name], encoding=encoding, n_init=starts, random_state=seed)
        exact.fit(table)
        noisy = QuantumKMeans(**exact.get_params() | {"device": device}).fit(table)
        np.testing.assert_array_equal(noisy.initial_centers_, exact.initial_centers_)
        usage = noisy.device_usage_
        # The baseline is charged only for the iterations that the exact run needed.
        baseline = len(table) * CLUSTERS[name] * SHOTS * exact.n_iter_
        lines.append(
            {
                "ARI with exact": adjusted_rand_score(exact.labels_, noisy.labels_),
                "fidelity error": usage.fidelity_error,
                "jobs": usage.jobs,
                "executions": usage.executions,
                "times fewer": baseline / usage.executions,
            }
        )
    summary = pd.DataFrame(lines).agg(["min", "mean", "max"])
    print(f"\n{name}, {encoding}, {seeds} seeds on FakeFez", summary.round(3), sep="\n")
    return summary


def fez() -> None:
    for name in CLUSTERS:
        summary = against_exact(name, "angle", 20)
        for seeds, line in ("mean", "mean"), ("worst", "min"):
            ari, fewer = summary.loc[line, ["ARI with exact", "times fewer"]]
            verdict(f"{name}: {seeds} ARI with the exact run", ari, at_least=0.95)
            if name == "iris":
                verdict(f"{name}: {seeds} saving in executions", fewer, at_least=30)


def feature_map(seeds: int = 20) -> None:
    """Kernel k-means on Iris with an entangling map, at the default settings."""
    iris, device, lines = load("iris"), Device("fake_fez"), []
    table = iris.drop(columns="target")
    for seed in range(seeds):
        settings = {"algorithm": "kernel", "feature_map": zz_feature_map(4), "random_state": seed}
        exact = QuantumKMeans(3, **settings).fit(table)
        noisy = QuantumKMeans(3, device=device, **settings).fit(table)
        usage = noisy.device_usage_
        lines.append(
            {
                "ARI with exact": adjusted_rand_score(exact.labels_, noisy.labels_),
                "ARI with species": adjusted_rand_score(iris["target"], noisy.labels_),
                "fidelity error": usage.fidelity_error,
                "jobs": usage.jobs,
                "executions": usage.executions,
            }
        )
    summary = pd.DataFrame(lines).agg(["min", "mean", "max"])
    print(f"\nIris, ZZ, {seeds} seeds on FakeFez", summary.round(3).to_string(), sep="\n")
    print(f"Price: {noisy.estimate_seconds(table):g} QPU seconds")
    verdict("mean ARI with the exact run", summary.at["mean", "ARI with exact"], at_least=0.9)
    verdict("jobs", summary.at["max", "jobs"], at_most=2)


def others() -> None:
    """The encodings that are not the default. They have no target."""
    for name, encoding, seeds in (
        ("iris", "hybrid", 5),
        ("breast_cancer", "hybrid", 5),
        ("iris", "amplitude", 5),
        ("breast_cancer", "amplitude", 1),
    ):
        against_exact(name, encoding, seeds)


def circuits() -> None:
    print("\nOne pair on FakeFez", encoding_resources(Device("fake_fez")).to_string(), sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for part in aer, fez, feature_map, others, circuits:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
