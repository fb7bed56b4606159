"""What one fidelity costs on a chip, for each encoding and each way of measuring it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd
from qiskit import QuantumCircuit

from qtabq.arguments import whole_number
from qtabq.circuits.template import Program
from qtabq.clustering.circuits import OverlapProgram, SwapTestProgram
from qtabq.clustering.encodings import ENCODINGS, Encoding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qtabq.hardware import Device

_NOT_GATES = ("measure", "barrier", "delay")
_MEASURES = {
    "qubits": "qubits",
    "gates": "gates",
    "two_qubit_gates": "two-qubit gates",
    "depth": "depth",
}


def encoding_resources(
    device: "Device", *, features: Iterable[int] = (2, 4, 8, 16, 32)
) -> pd.DataFrame:
    """Return qubits, gates and depth after transpilation, for one row against one centre.

    There is a line for each encoding, method ("compute-uncompute" or "swap test") and number of
    features. Circuits wider than the device are left out. Nothing is run.
    """
    lines, counts = [], list(features)
    for name in ENCODINGS:
        for count in counts:
            whole_number("features", count)
            encoding = Encoding.named(name, range(count), pair=(0, 1))
            programs: list[tuple[str, Program, int]] = [
                ("compute-uncompute", OverlapProgram.for_one_pair(encoding), encoding.num_qubits),
                ("swap test", SwapTestProgram(encoding), 2 * encoding.num_qubits + 1),
            ]
            lines += [
                (name, method, count, *_count(device.compile(program)))
                for method, program, qubits in programs
                if qubits <= (device.num_qubits or qubits)
            ]
    table = pd.DataFrame(lines, columns=["encoding", "method", "features", *_MEASURES])
    return table.sort_values("method", kind="stable", ignore_index=True)


def _count(circuit: QuantumCircuit) -> tuple[int, int, int, int]:
    gates = [step for step in circuit.data if step.name not in _NOT_GATES]
    # Decoupling pulses can fall on idle qubits, so only measured and entangled ones count.
    used = [s.qubits for s in circuit.data if s.name == "measure"]
    pairs = [gate.qubits for gate in gates if len(gate.qubits) == 2]
    depth = circuit.depth(lambda step: step.name not in _NOT_GATES)
    return len(set().union(*used, *pairs)), len(gates), len(pairs), depth


def plot_encoding_resources(table: pd.DataFrame) -> "Figure":
    """Draw the result of `encoding_resources` against the number of features."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    ticks = sorted(set(table["features"]))
    for axes, (column, title) in zip(figure.subplots(1, 4), _MEASURES.items(), strict=True):
        for (name, method), part in table.groupby(["encoding", "method"], sort=False):
            index = ENCODINGS.index(str(name))
            style = "osx"[index] + ("--" if method == "swap test" else "-")
            label = f"{name}, {method}"
            axes.plot(
                part["features"], part[column], style, color=f"C{index}", label=label, mfc="none"
            )
        axes.set_xscale("log")
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set(title=title, xlabel="features", ylim=(-0.2, 2 * max(table[column].max(), 1)))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
