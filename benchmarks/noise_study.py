"""Noise studies of Adult10.

`speed` times a 20-point, 3-seed study against the plain loop that a user would write. The loop
transpiles the model's circuit, runs it on `AerSimulator` and scores it with SDMetrics, 60 times.
Its runs are alike, so only `--plain-runs` of them, spread over the range, are timed.

`methods` compares the methods of mitigation on FakeFez, at equal shots.
"""

import argparse
import tempfile
from functools import partial

import numpy as np
from qiskit import transpile
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from sdmetrics.reports import QualityReport

from benchmarks.datasets import load
from benchmarks.timing import timed, verdict
from qtabq import QuantumSynthesizer
from qtabq.studies.noise.study import noise_study

ERRORS = np.geomspace(1e-4, 3e-2, 20)
SEEDS, SHOTS = 3, 4096


def plain_run(model, table, error: float, seed: int, shots: int = SHOTS) -> float:
    noise = NoiseModel(["rz", "sx", "x", "cz"])
    noise.add_all_qubit_quantum_error(depolarizing_error(error * 4 / 3, 2), "cz")
    circuit = transpile(model.circuit(), basis_gates=["rz", "sx", "x", "cz"], seed_transpiler=0)
    job = AerSimulator(noise_model=noise).run(circuit, shots=shots, seed_simulator=seed)
    rows = model.decode(job.result().get_counts(), invalid="drop")
    kinds = {name: {"sdtype": "numerical" if name == "age" else "categorical"} for name in table}
    report = QualityReport()
    report.real_correlation_threshold = report.real_association_threshold = 0
    report.generate({"t": table}, {"t": rows}, {"tables": {"t": {"columns": kinds}}}, verbose=False)
    return report.get_score()


def methods(model, table, shots: int, seeds: int, figure: str | None) -> None:
    options = {"shots": shots, "seeds": seeds, "store": False, "progress": False}
    options["max_seconds"] = float("inf")  # or the slow setting with assumed errors is left out
    report = noise_study(model, table, device="fake_fez", mitigation=True, **options)
    print(f"{report.table['two_qubit_gates'][0]} two-qubit gates")
    print(report, report.methods("joint_total_variation").round(4).to_string(), sep="\n")
    print(report.references.groupby("reference")[list(report.metrics)].mean())
    if figure:
        report.plot().savefig(figure)


def speed(model, table, runs: int) -> None:
    plain_run(model, table, 0.01, 0, shots=16)  # imports are in neither time
    with tempfile.TemporaryDirectory() as store:
        vary = {"two_qubit": ERRORS}
        study = partial(noise_study, model, table, vary, seeds=SEEDS, store=store, progress=False)
        report, ours = timed(study)
        again = timed(study)[1]
    points = np.linspace(0, len(ERRORS) - 1, runs).round().astype(int)
    scores, seconds = timed(lambda: [plain_run(model, table, ERRORS[i], i) for i in points])
    theirs = seconds / runs * len(ERRORS) * SEEDS
    print(f"{model.ansatz_}: study {ours:.3g} s, resumed {again:.3g} s, plain loop {theirs:.3g} s")
    print(
        f"score at the lowest error: study {report.summary['score'][0]:.3f}, loop {scores[0]:.3f}"
    )
    verdict("times faster than the plain loop", theirs / ours, at_least=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "methods"], default="speed")
    parser.add_argument("--plain-runs", type=int, default=6, help="of the loop's 60")
    parser.add_argument("--shots", type=int, default=20_000, help="for each method")
    parser.add_argument("--seeds", type=int, default=3, help="for each method")
    parser.add_argument("--figure", help="a file for the figure of the methods")
    args, table = parser.parse_args(), load("adult10")
    model = QuantumSynthesizer(ansatz="layered", restarts=1, random_state=0).fit(table)
    if args.part == "speed":
        speed(model, table, args.plain_runs)
    else:
        methods(model, table, args.shots, args.seeds, args.figure)


if __name__ == "__main__":
    main()
