"""A circuit's size and depth."""

from dataclasses import dataclass

from qiskit import QuantumCircuit
from qiskit.converters import circuit_to_dag

from qtabq.noise.chip import arity, is_simple_gate

_NO_GATES = ("measure", "barrier", "delay")


@dataclass(frozen=True)
class GateCounts:
    """A circuit's size, without measurements, barriers and delays.

    Attributes
    ----------
    qubits : int
        The qubits that a gate or a measurement acts on.
    gates, two_qubit_gates : int
        The number of gates, and of those on more than one qubit.
    depth, two_qubit_depth : int
        The longest chain of gates, and of gates on more than one qubit.
    by_name : dict of str to int
        The number of gates of each name.

    Examples
    --------
    >>> circuit = QuantumCircuit(3)
    >>> _ = circuit.h(0), circuit.cx(0, 1)
    >>> counts = GateCounts.of(circuit)
    >>> counts.qubits, counts.gates, counts.two_qubit_depth
    (2, 2, 1)
    """

    qubits: int
    gates: int
    two_qubit_gates: int
    depth: int
    two_qubit_depth: int
    by_name: dict[str, int]

    @classmethod
    def of(cls, circuit: QuantumCircuit) -> "GateCounts":
        """Count the gates of any Qiskit circuit."""
        # A DAG counts in compiled code, where a circuit's own `depth` loops in Python.
        dag = circuit_to_dag(circuit, copy_operations=False)
        for name in _NO_GATES[1:]:
            dag.remove_all_ops_named(name)
        qubits = len(set(circuit.qubits).difference(dag.idle_wires()))
        dag.remove_all_ops_named("measure")
        by_name = {name: n for name, n in circuit.count_ops().items() if name not in _NO_GATES}
        depth = dag.depth()
        for name in by_name:
            if is_simple_gate(name) and arity(name) == 1:
                dag.remove_all_ops_named(name)
        return cls(
            qubits, sum(by_name.values()), circuit.num_nonlocal_gates(), depth, dag.depth(), by_name
        )
