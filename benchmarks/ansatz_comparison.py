"""The paper's ansatz against hardware-efficient ones with as many two-qubit gates.

All circuits see the same bins and labels, are trained the same way, and get the same number of
shots on FakeFez, of which the invalid ones are dropped.
"""

import argparse
import sys
from collections.abc import Callable, Sequence

import pandas as pd
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, real_amplitudes

from benchmarks.reproduce_common import parser_for, positive, show
from benchmarks.reproduce_tables import DESIGNS, paper_table
from qtabq import Ansatz, QuantumSynthesizer, TabularQGAN, sweep
from qtabq.circuits import two_qubit_count

TABLES = "adult10", "adult15"
TRAINERS = {"likelihood": QuantumSynthesizer, "qgan": TabularQGAN}
QUICK = {"likelihood": {"restarts": 1, "steps": 5}, "qgan": {"epochs": 5}}
MOST_ONE_HOT_QUBITS = 12  # a wider circuit that may break its registers takes minutes a fit


def with_gates(family: Callable[..., QuantumCircuit], width: int, gates: int) -> QuantumCircuit:
    """Repeat a family's usual layers until they have `gates` CX; the last layer may have fewer."""
    line = [(qubit, qubit + 1) for qubit in reversed(range(width - 1))]
    layers = [line[: gates - done] for done in range(0, gates, len(line))]
    return family(width, reps=len(layers), entanglement=layers.__getitem__)


def rivals(layout: str, depth: int) -> dict[str, Ansatz | QuantumCircuit]:
    paper = Ansatz.layered(layout, depth)
    gates, width = two_qubit_count(paper), sum((count - 1).bit_length() for count in paper.shape)
    found = {
        "layered": paper,
        "efficient_su2": with_gates(efficient_su2, width, gates),
        "real_amplitudes": with_gates(real_amplitudes, width, gates),
    }
    if paper.num_qubits <= MOST_ONE_HOT_QUBITS:
        same_qubits = with_gates(efficient_su2, paper.num_qubits, gates)
        found["efficient_su2, one-hot"] = Ansatz.from_circuit(same_qubits, layout)
    return found


def compare(name: str, depth: int, trainer: str, options: argparse.Namespace) -> pd.DataFrame:
    design, (table, source) = DESIGNS[name], paper_table(name, mimic=None, quick=options.quick)
    settings = QUICK[trainer] if options.quick else {}
    circuits = rivals(design.layout, depth)
    report = sweep(
        TRAINERS[trainer](columns=design.columns, private=False, **settings),
        table,
        {"ansatz": circuits},
        seeds=options.seeds or (1 if options.quick else 3),
        score_on=["exact", "fake_fez"],
        samples=1000 if options.quick else 20_000,
        store=options.store,
        n_jobs=options.jobs,
        progress=sys.stderr.isatty(),
    )
    if len(report.failures):
        raise SystemExit(f"Some fits failed: {report.failures['error'].iloc[0]}")
    exact, chip = (
        report.table[report.table["scored_on"] == place].groupby("ansatz")
        for place in ("exact", "fake_fez")
    )
    columns = {
        "qubits": exact["qubits"].max(),
        "angles": exact["angles"].max(),
        "CZ": chip["two_qubit_gates"].max().astype(int),
        "depth": chip["circuit_depth"].max().astype(int),
    }
    for place, fits in ("exact", exact), ("FakeFez", chip):
        columns[f"{place} score"] = fits["score"].mean()
        variation = fits["joint_total_variation"]
        columns |= {f"{place} TV": variation.mean(), f"{place} TV range": variation.agg(_range)}
    summary = pd.DataFrame(columns | {"valid": chip["valid_share"].mean()}).loc[list(circuits)]
    show(f"{name} ({source}), {depth} layers of the paper's, trained by {trainer}", summary)
    shuffled = report.table[["baseline_score", "baseline_joint_total_variation"]].mean()
    print("Shuffled columns: score {:.3f}, TV {:.3f}".format(*shuffled), flush=True)
    return summary


def _range(values: pd.Series) -> str:
    return f"{values.min():.3f} to {values.max():.3f}"


def main(arguments: Sequence[str] | None = None) -> list[pd.DataFrame]:
    parser = parser_for(__doc__, TABLES, seeds=3)
    parser.add_argument("--depths", nargs="+", type=positive, default=[2, 4], help="the paper's")
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    options = parser.parse_args(arguments)
    return [
        compare(name, depth, trainer, options)
        for trainer in options.trainers
        for name in options.tables or TABLES
        for depth in options.depths
    ]


if __name__ == "__main__":
    main()
