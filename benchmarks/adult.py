"""All 15 Adult columns, beside SDV's generators: trained on 32,561 rows, tested on the rest."""

import argparse

import numpy as np
import pandas as pd

import qtabq
from benchmarks import peers
from benchmarks.datasets import ADULT_TRAINING_ROWS, load
from benchmarks.timing import timed, verdict
from qtabq.evaluation import overall_score

SAMPLES = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tvae-epochs", type=int, default=300, help="SDV's default; 0 skips it")
    parser.add_argument("--ctgan-epochs", type=int, default=300, help="SDV's default; 0 skips it")
    args = parser.parse_args()
    table = load("adult")
    train, holdout = table[:ADULT_TRAINING_ROWS], table[ADULT_TRAINING_ROWS:]
    qubits = qtabq.QuantumSynthesizer().fit(train).ansatz_.num_qubits  # compiles numba, too
    models = {
        "qtabq": peers.ours,
        "shuffled": peers.shuffled,
        "GaussianCopula": peers.from_sdv("GaussianCopula"),
    }
    for name, epochs in [("TVAE", args.tvae_epochs), ("CTGAN", args.ctgan_epochs)]:
        if epochs:
            models[name] = peers.from_sdv(name, epochs=epochs)
    results = {}
    for name, fit in models.items():
        sample, seconds = timed(lambda fit=fit: fit(train, 0))
        samples = [sample(len(train)) for _ in range(SAMPLES)]
        report = qtabq.evaluate(train, samples[0], target="income", holdout=holdout)
        results[name] = {
            "score": np.mean([overall_score(train, rows) for rows in samples]),
            "income AUC": report.summary.at["downstream_auc", "synthetic"],
            "detection AUC": report.detection_auc,
            "nearer": report.nearer_to_training,
            "fit seconds": seconds,
        }
        print(name, {k: round(float(v), 4) for k, v in results[name].items()}, flush=True)
    print(pd.DataFrame(results).T.round(4))
    ours = results["qtabq"]
    verdict("overall score", ours["score"], at_least=0.990)
    verdict("income AUC", ours["income AUC"], at_least=0.905)
    verdict("detection AUC", ours["detection AUC"], at_most=0.60)
    verdict("nearer to training", ours["nearer"], at_most=0.52)
    verdict("qubits", qubits, at_most=156)
    for name, factor in [("GaussianCopula", 1), ("TVAE", 100)]:
        if name in results:
            ratio = results[name]["fit seconds"] / ours["fit seconds"]
            verdict(f"times {name}'s speed", ratio, at_least=factor)


if __name__ == "__main__":
    main()
