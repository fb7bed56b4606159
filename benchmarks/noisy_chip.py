"""Rows from simulated IBM chips, with gate, readout and idle noise. A few minutes.

Scores are against the table as it is, not a coarsened copy.
"""

import numpy as np
import pandas as pd
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

from benchmarks.datasets import load
from benchmarks.timing import timed, verdict
from qtabq import Device, QuantumSynthesizer
from qtabq.evaluation import Scorer
from qtabq.synthesis import resources

SIX = ["relationship", "marital_status", "sex", "age", "income", "education"]
SEEDS = range(3)


def shuffled_score(table: pd.DataFrame) -> float:
    rng = np.random.default_rng(0)
    columns = {name: rng.permutation(column.to_numpy()) for name, column in table.items()}
    return Scorer(table).overall_score(pd.DataFrame(columns))


def adult10_on_fez() -> None:
    table, device = load("adult10"), Device("fake_fez")
    scorer, found = Scorer(table), []
    for seed in SEEDS:
        model = QuantumSynthesizer(optimize_for=device, progress=False, random_state=seed)
        tuned = model.fit(table).fine_tune(table, device, random_state=seed)
        rows = tuned.sample(len(table), device=device, random_state=seed)
        seconds = resources(tuned, device).costs.loc["fine-tuning", "qpu_seconds"]
        found.append((scorer.overall_score(rows), scorer.joint_total_variation(rows), seconds))
        print(f"Adult10, seed {seed}: {model.ansatz_}, {found[-1][0]:.4f}, {found[-1][1]:.4f}")
    scores, distances, costs = zip(*found, strict=True)
    print(f"Adult10, shuffled columns: {shuffled_score(table):.4f}")
    verdict("Adult10 on FakeFez, worst score", min(scores), at_least=0.975)
    verdict("Adult10 on FakeFez, worst joint total variation", max(distances), at_most=0.08)
    verdict("Adult10 on FakeFez, QPU seconds of training", max(costs), at_most=60)


def six_columns_on_boston() -> None:
    table, device = load("adult")[SIX], Device("fake_boston")
    model = QuantumSynthesizer(optimize_for=device, max_qubits=15, progress=False, random_state=0)
    report = resources(model.fit(table), device)
    print(f"Six columns: {model.ansatz_}, {report.circuit.transpiled.two_qubit_gates} CZ")
    score = Scorer(table).overall_score(model.sample(20_000, device=device, random_state=0))
    shuffled = shuffled_score(table)
    print(f"Six columns: score {score:.4f}, shuffled columns {shuffled:.4f}")
    share = (1 - score) / (1 - shuffled)
    verdict("six columns on FakeBoston, share of the shuffled distance", share, at_most=0.5)


def all_columns_for_boston() -> None:
    from qiskit_ibm_runtime.fake_provider import FakeBoston

    table = load("adult")

    def prepare() -> tuple:
        device = Device("fake_boston")
        model = QuantumSynthesizer(optimize_for=device, progress=False, random_state=0).fit(table)
        return model.placed_on(device).compile(model), resources(model, device)

    (circuit, report), seconds = timed(prepare)
    validate_isa_circuits([circuit], FakeBoston().target)
    print(report)
    verdict("15 columns to an ISA circuit for FakeBoston, seconds", seconds, at_most=60)


if __name__ == "__main__":
    adult10_on_fez()
    six_columns_on_boston()
    all_columns_for_boston()
