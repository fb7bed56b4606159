"""A compiled circuit in the part of OpenQASM 3 that Qiskit both writes and reads."""

from qiskit import QuantumCircuit
from qiskit.circuit import Measure, Parameter, Qubit
from qiskit.circuit.classical import expr


def portable_circuit(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a circuit with the same outcomes, plain measurements and `if`s on single bits.

    Its parameters have padded names, which keep their order as a ParameterVector's do not.
    """
    digits = len(str(circuit.num_parameters - 1))
    names = [Parameter(f"angle{index:0{digits}}") for index in range(circuit.num_parameters)]
    circuit = circuit.assign_parameters(names)
    plain = circuit.copy_empty_like()
    for item in circuit.data:
        if item.name == "if_else":
            (body,) = item.operation.blocks
            _nest(plain, [(item.operation.condition, True)], body, item.qubits)
        else:
            plain.append(item.replace(operation=Measure()) if item.name == "measure_2" else item)
    return plain


def _nest(
    circuit: QuantumCircuit,
    tests: list[tuple[expr.Expr, bool]],
    body: QuantumCircuit,
    qubits: tuple[Qubit, ...],
) -> None:
    """Add `body` where each of `tests`, which are made of "and" and "not", has its wanted value."""
    if not tests:
        circuit.compose(body, qubits, inplace=True)
        return
    (test, wanted), *rest = tests
    if isinstance(test, expr.Unary):
        _nest(circuit, [(test.operand, not wanted), *rest], body, qubits)
    elif isinstance(test, expr.Binary):
        _nest(circuit, [(test.left, True), (test.right, wanted), *rest], body, qubits)
        if not wanted:
            _nest(circuit, [(test.left, False), *rest], body, qubits)
    else:
        with circuit.if_test((test.var, wanted)):
            _nest(circuit, rest, body, qubits)
